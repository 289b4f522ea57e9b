"""A rule is decided only if it has the same result in every scenario that is still open."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from auditor.core.assumptions import Aspect
from auditor.core.text import format_list
from auditor.evaluation.scenarios import Scenario, Subset
from auditor.policy.evaluation import build_policy_result
from auditor.policy.loading import Policy
from auditor.reports.records.audit import PolicyResult, RuleResult

_SUBSET_CONDITIONS = {
    Subset.DISTINCT: "duplicate images count once",
    Subset.UNSEEN: "the images that are also in the training data are left out",
    Subset.IN_BASELINE: "the labelled images without any detection in the baseline’s file are left out",
}
_OPTION_BY_ASPECT = {Aspect.THRESHOLD: "`--threshold`", Aspect.CLASS_ORDER: "`--names`"}


class ScenarioResult(NamedTuple):
    scenario: Scenario
    policy_result: PolicyResult


def combine_scenarios(policy: Policy, nominal: PolicyResult, results: Iterable[ScenarioResult]) -> PolicyResult:
    """Mark each rule of `nominal` as not assessed if a scenario contradicts it. The simplest scenario is the reason.

    A cleaner sample can withdraw a pass, but not a failure.
    """
    rules = {(rule.table, rule.key): rule for rule in nominal.rules}
    for scenario, policy_result in sorted(results, key=lambda result: result.scenario.difference_count):
        for other in policy_result.rules:
            # A wildcard can match a key that only this scenario measured.
            rule = rules.get((other.table, other.key), replace(other, status="passed"))
            if rule.status == "passed" and other.status != "passed":
                reason = _describe_contradiction("It does not pass", scenario, other)
            elif rule.status == "failed" and other.status == "passed" and scenario.subset is None:
                reason = _describe_contradiction("It fails as assumed, but passes", scenario, other)
            else:
                continue
            rules[rule.table, rule.key] = replace(rule, status="not assessed", reason=reason)
    return build_policy_result(policy, rules.values())


def _describe_contradiction(statement: str, scenario: Scenario, rule: RuleResult) -> str:
    conditions = [f"the {aspect} is {alternative.value}" for aspect, alternative in scenario.choices]
    if scenario.subset:
        conditions.append(_SUBSET_CONDITIONS[scenario.subset])
    measurement = f" (measured {rule.formatted_value})" if rule.measured else ""
    options = dict.fromkeys(_OPTION_BY_ASPECT.get(aspect, "`--recipe`") for aspect, _ in scenario.choices)
    fix = f"State the deployment’s with {format_list(options)}." if options else "Remove those images from the data."
    if scenario.subset is Subset.IN_BASELINE:
        fix = "List every image that the baseline was run on under `images` in its file."
    return f"{statement} if {format_list(conditions)}{measurement}. {fix}"
