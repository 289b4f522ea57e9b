"""Measures an audit's metrics over its open assumptions, and decides its policy."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from auditor.checks.data import DataResult
from auditor.commands.audit_policy import PolicyGate
from auditor.commands.scenario_runner import ScenarioRunner, run_scenario_checks
from auditor.core.estimate import Estimate
from auditor.evaluation.scenarios import Scenario, find_subsets
from auditor.policy.loading import Policy
from auditor.policy.metric_keys import has_interval, is_fraction
from auditor.policy.reliability import find_unreliability
from auditor.presentation.assumptions import Sensitivity
from auditor.presentation.audit import collect_metrics
from auditor.presentation.checks.base import PresentedChecks
from auditor.reports.records.audit import PolicyResult


def measure_sensitivity(runner: ScenarioRunner, presented: PresentedChecks) -> Sensitivity:
    """Measure the ranges of the accuracy metrics within the query budget, for an audit with no policy."""
    if not runner.context.evaluation.has_labels:
        return Sensitivity(runner.assumptions)
    metrics = collect_metrics(presented)
    limited_runner = runner.limit_images()
    scenario_checks = limited_runner.run_all_scenarios({"accuracy"})
    if limited_runner is runner:
        return Sensitivity(runner.assumptions, _compute_ranges(metrics, metrics, scenario_checks))
    sample_metrics = collect_metrics(run_scenario_checks(limited_runner.context, {"accuracy"}))
    overall_metrics = {key: metric for key, metric in sample_metrics.items() if "/" not in key}
    ranges = _compute_ranges(metrics, overall_metrics, scenario_checks)
    return Sensitivity(runner.assumptions, ranges, len(limited_runner.context.evaluation.dataset.samples))


def build_gate(
    policy: Policy, runner: ScenarioRunner, presented: PresentedChecks, data_result: DataResult
) -> PolicyGate:
    """Return a gate whose runner has the cleaner samples that `data_result` calls for."""
    context = runner.context
    runner = replace(runner, subsets=find_subsets(context.evaluation.dataset, data_result.leaked_image_indexes))
    return PolicyGate(
        policy, runner, presented, find_unreliability(context.identified_model, data_result, context.evaluation)
    )


def decide_policy(
    policy: Policy, runner: ScenarioRunner, presented: PresentedChecks, data_result: DataResult
) -> tuple[Sensitivity, PolicyResult]:
    """Evaluate the policy in every scenario on all images, and return the ranges that this measures too."""
    gate = build_gate(policy, runner, presented, data_result)
    scenario_checks = []
    if runner.context.evaluation.has_labels:
        scenario_checks = list(gate.runner.run_all_scenarios({"accuracy", *gate.list_prediction_checks()}))
    metrics = collect_metrics(presented)
    ranges = _compute_ranges(metrics, metrics, scenario_checks)
    return Sensitivity(runner.assumptions, ranges), gate.decide(scenario_checks)


def _compute_ranges(
    metrics: Mapping[str, Estimate],
    baseline: Mapping[str, Estimate],
    scenario_checks: Iterable[tuple[Scenario, PresentedChecks]],
) -> dict[str, tuple[float, float]]:
    """Add to each of `metrics` its extreme changes from `baseline`, which is on the same images as the scenarios."""
    ranges: dict[str, tuple[float, float]] = {}
    for scenario, checks in scenario_checks:
        if scenario.subset:
            continue
        for key, estimate in collect_metrics(checks).items():
            if not has_interval(key) or key not in metrics or key not in baseline:
                continue
            change = estimate.value - baseline[key].value
            if change and math.isfinite(change):
                value = metrics[key].value
                shifted_value = round(min(max(value + change, 0), 1 if is_fraction(key) else math.inf), 6)
                low, high = ranges.get(key, (value, value))
                ranges[key] = (min(low, shifted_value), max(high, shifted_value))
    return {key: ranges[key] for key in metrics if key in ranges}
