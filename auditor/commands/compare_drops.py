"""Decides the `[max_drop]` rules on metrics of the predictions, for every combination of two models' scenarios."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from auditor.checks.base import CheckContext
from auditor.commands.audit_policy import PolicyGate
from auditor.commands.compare_scenarios import build_pairing_key, find_shared_aspects, merge_scenarios
from auditor.commands.scenario_runner import run_scenario_checks
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison, find_known_classes, restrict_classes
from auditor.core.arrays import Ints
from auditor.evaluation.scenarios import Scenario
from auditor.policy.drops import Measurements, compute_losses, evaluate_drops, merge_coverages
from auditor.policy.evaluation import PolicyInputs, build_policy_result
from auditor.policy.loading import Policy
from auditor.policy.metric_keys import PER_CLASS_METRICS
from auditor.policy.sensitivity import ScenarioResult, combine_scenarios
from auditor.reports.records.audit import PolicyResult

_SHARED_SUFFIX = "_shared"
_THRESHOLD_FREE_PREFIXES = ("top1", "top5", "auroc", "latency_ms")


class _ScenarioMeasurements(NamedTuple):
    scenario: Scenario
    on_all_classes: Measurements
    on_shared_classes: Measurements


@dataclass(frozen=True, eq=False)
class DropGate:
    """One candidate against the baseline. The other candidates' classes and geometries do not affect it."""

    policy: Policy
    """The result of `select_drops`."""
    context: ComparisonContext
    """Of these two models."""
    candidate: ModelUnderComparison
    baseline_gate: PolicyGate
    candidate_gate: PolicyGate
    inputs: PolicyInputs
    """The result of `merge_inputs`."""

    def decide(self) -> PolicyResult:
        shared_aspects = find_shared_aspects(self.baseline_gate.runner, self.candidate_gate.runner)
        candidate_entries = defaultdict[object, list[_ScenarioMeasurements]](list)
        for entry in self._measure_scenarios(self.candidate_gate):
            candidate_entries[build_pairing_key(entry.scenario, shared_aspects)].append(entry)
        pairs = (
            (first, second)
            for first in self._measure_scenarios(self.baseline_gate)
            for second in candidate_entries[build_pairing_key(first.scenario, shared_aspects)]
        )
        nominal = self._evaluate(*next(pairs), with_intervals=True)
        statuses = {rule.key: rule.status for rule in nominal.rules}
        results = []
        for first, second in pairs:
            result = self._evaluate(first, second, with_intervals=self.policy.config.comparison_mode == "interval")
            if rules := [rule for rule in result.rules if rule.status != statuses.get(rule.key)]:
                scenarios = {self.context.baseline: first.scenario, self.candidate: second.scenario}
                scenario = merge_scenarios(scenarios, shared_aspects)
                results.append(ScenarioResult(scenario, build_policy_result(self.policy, rules)))
        return combine_scenarios(self.policy, nominal, results)

    @functools.cached_property
    def _known_classes(self) -> tuple[Ints, Ints]:
        """The labeled classes that the baseline has, and those that the candidate has."""
        runners = (self.baseline_gate.runner, self.candidate_gate.runner)
        first, second = (find_known_classes(runner.context.evaluation) for runner in runners)
        return first, second

    @functools.cached_property
    def _new_class_keys(self) -> frozenset[str]:
        """The metrics of the classes that only the candidate has. The baseline gives nothing to compare them with."""
        class_names = self.candidate.evaluation.dataset.class_names
        class_indexes = np.setdiff1d(self._known_classes[1], self._known_classes[0])
        return frozenset(f"{metric}/{class_names[index]}" for metric in PER_CLASS_METRICS for index in class_indexes)

    @functools.cached_property
    def _keys(self) -> frozenset[str]:
        measured_keys = self.candidate.evaluation.resampled_metrics.keys()
        keys = (self.policy.metric_keys.expand_wildcard(pattern, measured_keys) for pattern in self.policy.config.max)
        return frozenset(itertools.chain(*keys)) - self._new_class_keys

    def _measure_scenarios(self, gate: PolicyGate) -> Iterator[_ScenarioMeasurements]:
        """The first is under the comparison's own settings."""
        shared_classes = np.intersect1d(*self._known_classes)
        has_equal_classes = np.array_equal(*self._known_classes)
        for scenario, context in itertools.chain([(Scenario(), gate.runner.context)], gate.runner.iterate_contexts()):
            on_all = self._measure(gate, context)
            on_shared = on_all if has_equal_classes else self._measure(gate, restrict_classes(context, shared_classes))
            yield _ScenarioMeasurements(scenario, on_all, on_shared)

    def _measure(self, gate: PolicyGate, context: CheckContext) -> Measurements:
        evaluation = self.context.convert_evaluation(context.evaluation)
        check_names = {"accuracy", *filter(None, map(self.policy.metric_keys.find_check, self.policy.config.max))}
        inputs = gate.build_inputs(
            Scenario(), run_scenario_checks(replace(context, evaluation=evaluation), check_names)
        )
        metrics = inputs.metrics
        resampled = evaluation.resampled_metrics
        keys = self._keys
        if evaluation.task_type is not context.evaluation.task_type:
            # The converted evaluation decides by the top class, whereas the model is deployed with a threshold.
            keys = frozenset(key for key in keys if key.startswith(_THRESHOLD_FREE_PREFIXES))
        source_keys = {key: key if key in resampled else key.removesuffix(_SHARED_SUFFIX) for key in keys}
        return Measurements(
            {key: metrics[key] for key in keys if key in metrics},
            {key: resampled[source] for key, source in source_keys.items() if source in resampled},
            inputs.coverage,
        )

    def _evaluate(
        self, baseline: _ScenarioMeasurements, candidate: _ScenarioMeasurements, *, with_intervals: bool
    ) -> PolicyResult:
        """A gain on a class that only the candidate has must not hide a loss on the others."""
        is_same_model = self.candidate.is_same_model(self.context.baseline)
        measure_losses = functools.partial(compute_losses, with_intervals=with_intervals, is_same_model=is_same_model)
        losses = shared_losses = measure_losses(baseline.on_all_classes, candidate.on_all_classes)
        if baseline.on_shared_classes is not baseline.on_all_classes:
            shared_losses = measure_losses(baseline.on_shared_classes, candidate.on_shared_classes)
            losses = {key: loss for key, loss in losses.items() if not key.endswith(_SHARED_SUFFIX)}
            losses |= {key: loss for key, loss in shared_losses.items() if key.endswith(_SHARED_SUFFIX)}
        inputs = replace(
            self.inputs,
            coverage=merge_coverages(baseline.on_all_classes.coverage, candidate.on_all_classes.coverage),
            empty_slice_keys={*self.inputs.empty_slice_keys, *self._new_class_keys},
        )
        rules = {rule.key: rule for rule in evaluate_drops(self.policy, inputs, losses).rules}
        if self._new_class_keys:
            for rule in evaluate_drops(self.policy, inputs, losses | shared_losses).rules:
                if rule.key in self._new_class_keys:
                    reason = "The baseline lacks this class. Pair it with `--map`, or bound it under `[min]`."
                    rules[rule.key] = msgspec.structs.replace(rule, reason=reason)
                elif rules[rule.key].status == "passed" and rule.status != "passed":
                    reason = f"Measured on the classes that both models have. {rule.reason}".strip()
                    rules[rule.key] = msgspec.structs.replace(rule, reason=reason)
        return build_policy_result(self.policy, rules.values())
