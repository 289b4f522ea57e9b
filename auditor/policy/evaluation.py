"""Evaluates a policy's rules against the metrics and findings of an audit."""

import math
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from auditor.core.estimate import Estimate
from auditor.core.text import format_list
from auditor.datasets.unusable_labels import is_placeholder_class
from auditor.policy.coverage import MAX_LOST_FRACTION, MAX_LOST_FRACTION_FOR_FINDINGS, Coverage
from auditor.policy.loading import Policy
from auditor.policy.metric_keys import filter_keys, get_metric_name, has_interval, is_exact, is_fraction
from auditor.policy.reliability import Unreliability
from auditor.reports.records.audit import PolicyResult, RuleResult, RuleStatus
from auditor.reports.records.record import SEVERITIES, Finding

type _BoundType = Literal["min", "max"]

_MAX_LOST_FRACTION_FOR_FAILURE = 0.5
_COVERAGE_FIX = "Repair them, give their directory with `--images`, or remove them from the labels."


@dataclass(frozen=True)
class PolicyInputs:
    """The audit results that a policy is evaluated against."""

    metrics: Mapping[str, Estimate]
    findings: Sequence[Finding]
    not_run_reasons: Mapping[str, str]
    """The reason for each check that gave no result, by check name."""
    inapplicable_checks: Collection[str] = ()
    """Names of the checks that do not apply to the model's task type."""
    duplicate_class_names: Collection[str] = ()
    """Each is the name of several labeled classes, so a metric key that contains it describes only one of them."""
    coverage: Coverage = field(default_factory=Coverage)
    unreliability: Unreliability | None = None
    empty_slice_keys: Collection[str] = ()
    """The built-in slices that have no item. Wildcards omit them, unless lost inputs could belong to them."""
    vacuous_metric_reasons: Mapping[str, str] = field(default_factory=dict)
    """The reason, by key, for each metric that a useless model maximizes too. `METRIC/*` covers all qualifiers."""
    negative_class_names: Collection[str] = ()
    """As in `Dataset`. Wildcards omit them."""


def evaluate_policy(policy: Policy, inputs: PolicyInputs) -> PolicyResult:
    """Evaluate every rule. The policy passes only if all rules pass: a rule that is not assessed does not."""
    rules = [
        *_evaluate_metric_rules(policy, "min", inputs),
        *_evaluate_metric_rules(policy, "max", inputs),
        *_evaluate_finding_rules(policy, inputs),
    ]
    return build_policy_result(policy, rules)


def build_policy_result(policy: Policy, rules: Iterable[RuleResult]) -> PolicyResult:
    sorted_rules = tuple(sorted(rules, key=lambda rule: get_args(RuleStatus).index(rule.status)))
    has_passed = all(rule.status == "passed" for rule in sorted_rules)
    return PolicyResult(name=policy.name, text=policy.text, passed=has_passed, rules=sorted_rules)


def _evaluate_metric_rules(policy: Policy, bound_type: _BoundType, inputs: PolicyInputs) -> Iterator[RuleResult]:
    """A literal key overrides a wildcard. A wildcard that matches no key becomes one rule that is not assessed."""
    bounds = policy.config.min if bound_type == "min" else policy.config.max
    for pattern, bound in bounds.items():
        keys = policy.metric_keys.expand_wildcard(pattern, inputs.metrics)
        if keys != [pattern]:
            skipped_keys = {key for skip_pattern in policy.config.skip for key in filter_keys(skip_pattern, keys)}
            skipped_keys |= {
                key for key in keys if key not in inputs.metrics and is_placeholder_class(key.partition("/")[2])
            }
            skipped_keys |= {key for key in keys if key.partition("/")[2] in inputs.negative_class_names}
            if not inputs.coverage.lost_fraction:
                skipped_keys.update(inputs.empty_slice_keys)
            keys = [key for key in keys if key not in skipped_keys] or [pattern]
        for key in keys:
            if key == pattern or key not in bounds:
                yield _evaluate_bound(policy, bound_type, key, bound, inputs)


def _evaluate_bound(policy: Policy, bound_type: _BoundType, key: str, bound: float, inputs: PolicyInputs) -> RuleResult:
    for class_name in inputs.duplicate_class_names:
        if f"/{class_name}/" in f"{key}/":
            reason = f"Several classes are named “{class_name}”. Give each its own name in the labels."
            return RuleResult(bound_type, key, bound, "not assessed", reason=reason)
    estimate = inputs.metrics.get(key)
    if estimate is None or not math.isfinite(estimate.value):
        return RuleResult(bound_type, key, bound, "not assessed", reason=_describe_missing_metric(policy, key, inputs))

    def build_result(status: RuleStatus, reason: str = "") -> RuleResult:
        return RuleResult(bound_type, key, bound, status, estimate, reason)

    is_violation = operator.lt if bound_type == "min" else operator.gt
    is_violated = is_violation(estimate.value, bound)
    unreliability = _find_unreliability(inputs, MAX_LOST_FRACTION)
    # A count of images or problems stays a fact, however little the model's metrics can be trusted.
    if unreliability and (not is_violated or (unreliability.excuses_failures and not is_exact(key))):
        return build_result("not assessed", unreliability.reason)
    if is_violated:
        is_unreachable = bound > 1 and is_fraction(key)
        return build_result("failed", "No figure passes 1: write 60% as 0.6." if is_unreachable else "")
    for pattern in (key, f"{get_metric_name(key)}/*") if "/" in key else (key,):
        if pattern in inputs.vacuous_metric_reasons:
            return build_result("not assessed", inputs.vacuous_metric_reasons[pattern])

    is_interval_required = policy.config.comparison_mode == "interval" and has_interval(key)
    interval_endpoint = estimate.low if bound_type == "min" else estimate.high
    if interval_endpoint is None and is_interval_required:
        return build_result("not assessed", "Too few images for an interval.")
    is_crossed = interval_endpoint is not None and is_violation(interval_endpoint, bound)
    note = "The 95% interval crosses the bound." if is_crossed else ""
    if is_crossed and is_interval_required:
        return build_result("failed", note)

    judged_value = interval_endpoint if is_interval_required and interval_endpoint is not None else estimate.value
    worst_case = inputs.coverage.compute_worst_case(key, judged_value, is_minimum=bound_type == "min")
    if not is_exact(key) and is_violation(worst_case, bound):
        reason = f"{inputs.coverage.description}, and could bring it to {worst_case:.3f}. {_COVERAGE_FIX}"
        return build_result("not assessed", reason)
    return build_result("passed", note)


def _find_unreliability(inputs: PolicyInputs, max_lost_fraction: float) -> Unreliability | None:
    if inputs.coverage.lost_fraction > max_lost_fraction:
        reason = f"{inputs.coverage.description}, and the limit is {max_lost_fraction:.0%}. {_COVERAGE_FIX}"
        return Unreliability(reason, excuses_failures=inputs.coverage.lost_fraction > _MAX_LOST_FRACTION_FOR_FAILURE)
    return inputs.unreliability


def _describe_missing_metric(policy: Policy, key: str, inputs: PolicyInputs) -> str:
    check = policy.metric_keys.find_check(key) or ""
    if check in inputs.not_run_reasons:
        return f"The {check} check did not run. {inputs.not_run_reasons[check]}"
    name, separator, class_name = key.partition("/")
    false_negatives = inputs.metrics.get(f"false_negatives{separator}{class_name}")
    if name in ("precision", "recall") and not class_name and "balanced_accuracy" in inputs.metrics:
        return f"A single-label classifier has a {name} only for each class. Write the rule on `{name}/CLASS`."
    if name == "precision" and false_negatives and false_negatives.value:
        return f"The model never predicts {class_name or 'any class'}, so precision is undefined."
    return f"The {check} check gave no such figure for this model and sample."


def _evaluate_finding_rules(policy: Policy, inputs: PolicyInputs) -> Iterator[RuleResult]:
    """A check that did not run could have produced any finding, so a rule that covers it cannot pass."""
    limits = policy.config.findings
    if limits.checks:
        findings = [finding for finding in inputs.findings if finding.check in limits.checks]
        missing_checks = [check for check in inputs.not_run_reasons if check in limits.checks]
    else:
        findings = list(inputs.findings)
        missing_checks = [check for check in inputs.not_run_reasons if check not in inputs.inapplicable_checks]
    for severity, max_count in limits.max_counts.items():
        counted_severities = SEVERITIES[: SEVERITIES.index(severity) + 1]
        titles = [f"“{finding.title}”" for finding in findings if finding.severity in counted_severities]
        if len(titles) > max_count:
            yield RuleResult(
                "findings", severity, max_count, "failed", Estimate(len(titles)), f"{format_list(titles, 4)}."
            )
        elif missing_checks:
            reason = (
                f"These checks did not run: {format_list(missing_checks, 20)}. "
                "`checks` under `[findings]` can narrow the rule."
            )
            yield RuleResult("findings", severity, max_count, "not assessed", reason=reason)
        elif unreliability := _find_unreliability(inputs, MAX_LOST_FRACTION_FOR_FINDINGS):
            yield RuleResult("findings", severity, max_count, "not assessed", reason=unreliability.reason)
        else:
            yield RuleResult("findings", severity, max_count, "passed", Estimate(len(titles)))
