"""Evaluates a policy against the results of an audit, in every scenario that its assumptions leave open."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from auditor.checks.registry import CHECKS
from auditor.commands.scenario_runner import ScenarioRunner, run_scenario_checks
from auditor.core.assumptions import Aspect
from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.evaluation.scenarios import Scenario
from auditor.policy.applicability import add_shared_metrics, find_empty_slice_keys, find_vacuous_metrics
from auditor.policy.coverage import measure_coverage
from auditor.policy.evaluation import PolicyInputs, evaluate_policy
from auditor.policy.loading import Policy
from auditor.policy.metric_keys import LATENCY_KEY
from auditor.policy.reliability import Unreliability
from auditor.policy.sensitivity import ScenarioResult, combine_scenarios
from auditor.presentation.audit import collect_findings, collect_metrics
from auditor.presentation.checks.base import PresentedChecks
from auditor.reports.records.audit import PolicyResult, RuleResult

_INAPPLICABLE_CHECKS = {
    TaskType.DETECTION: {"explanations"},
    TaskType.SINGLE_LABEL: {"explanations", "labels", "context"},
    TaskType.MULTI_LABEL: {"explanations", "labels", "errors"},
}
"""The checks that cannot produce a finding for the task type, on any dataset."""
_PREDICTION_CHECKS = frozenset({"accuracy", "errors", "slices", "calibration", "labels"})
"""They need only the predictions, so they are cheap to repeat."""
_QUERY_CHECKS = frozenset({"shortcuts", "context", "robustness"})
"""They run the model on edited images."""
_LATENCY_CHECK = "latency"
"""It has no findings."""


@dataclass(frozen=True, eq=False)
class PolicyGate:
    policy: Policy
    runner: ScenarioRunner
    presented: PresentedChecks
    """The audit's own results."""
    unreliability: Unreliability | None = None

    @functools.cached_property
    def _common_inputs(self) -> PolicyInputs:
        """The inputs that describe the whole sample, and so are the same in every scenario."""
        evaluation = self.runner.context.evaluation
        reports = self.presented.reports.values()
        item_counts = {key: count for report in reports for key, count in report.item_counts.items()}
        name_counts = Counter(itertools.compress(evaluation.dataset.class_names, evaluation.class_support > 0))
        return PolicyInputs(
            metrics={},
            findings=(),
            not_run_reasons={},
            inapplicable_checks={*_INAPPLICABLE_CHECKS[evaluation.task_type], _LATENCY_CHECK},
            duplicate_class_names=[name for name, count in name_counts.items() if count > 1],
            coverage=measure_coverage(evaluation, item_counts),
            unreliability=self.unreliability,
            # A slice that only a scenario's subset leaves empty must still withdraw a pass.
            empty_slice_keys=find_empty_slice_keys(evaluation, collect_metrics(self.presented)),
            vacuous_metric_reasons=find_vacuous_metrics(evaluation),
            negative_class_names=evaluation.dataset.negative_class_names,
        )

    @functools.cached_property
    def _nominal_result(self) -> PolicyResult:
        """The result under the audit's own settings, on the whole sample."""
        return self._evaluate(Scenario(), self.presented)

    def list_prediction_checks(self) -> set[str]:
        """Return the cheap checks that the rules depend on."""
        return self._find_checks(self._nominal_result.rules) & _PREDICTION_CHECKS

    def decide(self, scenario_checks: Iterable[tuple[Scenario, PresentedChecks]]) -> PolicyResult:
        """Evaluate the policy.

        Args:
            scenario_checks: The checks of `list_prediction_checks` in every scenario. The costly checks are repeated
                here, and only while a rule that depends on them still passes.
        """
        results = [ScenarioResult(scenario, self._evaluate(scenario, checks)) for scenario, checks in scenario_checks]
        if any(rule.key == LATENCY_KEY and rule.measured for rule in self._nominal_result.rules):
            results += self._repeat_latency()
        result = combine_scenarios(self.policy, self._nominal_result, results)
        if check_names := self._find_passing_query_checks(result):
            for scenario, checks in self.runner.run_single_changes(check_names):
                results.append(ScenarioResult(scenario, self._evaluate(scenario, checks)))
                result = combine_scenarios(self.policy, self._nominal_result, results)
                if not self._find_passing_query_checks(result):
                    break
        return result

    def _repeat_latency(self) -> Iterator[ScenarioResult]:
        """Of the open assumptions, only the input size changes the latency by more than the timer's noise."""
        for choices in self.runner.model_choices:
            if [choice.aspect for choice in choices] == [Aspect.INPUT_SIZE]:
                scenario = Scenario(choices)
                checks = run_scenario_checks(self.runner.build_context(scenario), {"accuracy", _LATENCY_CHECK})
                yield ScenarioResult(scenario, self._evaluate(scenario, checks))

    def _find_passing_query_checks(self, result: PolicyResult) -> set[str]:
        return self._find_checks([rule for rule in result.rules if rule.status == "passed"]) & _QUERY_CHECKS

    def _find_checks(self, rules: Collection[RuleResult]) -> set[str]:
        """Return the checks that ran, and that `rules` depend on."""
        names = {self.policy.metric_keys.find_check(rule.key) for rule in rules if rule.table != "findings"}
        if any(rule.table == "findings" for rule in rules):
            names.update(self.policy.config.findings.checks or (check.name for check in CHECKS))
        return {name for name in self.presented.reports if name in names}

    def _evaluate(self, scenario: Scenario, repeated: PresentedChecks) -> PolicyResult:
        return evaluate_policy(self.policy, self.build_inputs(scenario, repeated))

    def build_inputs(self, scenario: Scenario, repeated: PresentedChecks) -> PolicyInputs:
        """A check counts as not run if it was skipped, or was inconclusive, or the dataset has no labels."""
        evaluation = self.runner.context.evaluation
        presented = self.presented.replace_checks(repeated)
        conclusive_checks = {
            name for name, report in presented.reports.items() if report.is_conclusive and evaluation.has_labels
        }
        metrics = add_shared_metrics(collect_metrics(presented))
        inputs = replace(
            self._common_inputs,
            metrics=metrics,
            findings=collect_findings(presented),
            not_run_reasons={
                entry.check: entry.reason for entry in presented.not_assessed if entry.check not in conclusive_checks
            },
            coverage=self._common_inputs.coverage.apply_counts(metrics),
        )
        if scenario.subset:
            image_count = Estimate(len(self.runner.subsets[scenario.subset]))
            inputs = replace(inputs, metrics={**inputs.metrics, "images": image_count})
        return inputs
