"""The `[max_drop]` table of a comparison's policy: a maximum on a candidate's loss against the baseline."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from auditor.core.errors import DataError
from auditor.core.estimate import Estimate
from auditor.policy.coverage import Coverage
from auditor.policy.evaluation import PolicyInputs, evaluate_policy
from auditor.policy.loading import Policy, PolicyConfig
from auditor.policy.metric_keys import has_interval, is_exact, is_fraction, is_lower_better
from auditor.reports.records.audit import PolicyResult
from auditor.stats.bootstrap import ResampledMetric, compute_difference_interval, compute_paired_interval

PREDICTION_DROP_CHECKS = frozenset({"accuracy", "errors", "slices", "calibration"})
"""Their metrics follow from the predictions alone."""
ROBUSTNESS_CHECK = "robustness"
LATENCY_CHECK = "latency"
_DROP_CHECKS = PREDICTION_DROP_CHECKS | {ROBUSTNESS_CHECK, LATENCY_CHECK}


@dataclass(frozen=True, eq=False)
class Measurements:
    """The metrics of one model under one scenario, by key."""

    estimates: Mapping[str, Estimate]
    resampled: Mapping[str, ResampledMetric] = field(default_factory=dict)
    """For the metrics whose differences can be paired."""
    coverage: Coverage = field(default_factory=Coverage)


def validate_drops(path: Path, policy: Policy) -> None:
    """Raise `DataError` for a rule of `[max_drop]` that cannot be evaluated or cannot fail."""
    for key, bound in policy.config.max_drop.items():
        if is_exact(key) or policy.metric_keys.find_check(key) not in _DROP_CHECKS:
            cause = f"{key!r} under [max_drop] is not a metric that two models have on the same items"
            raise DataError(path, cause, "Bound it under [min] or [max], or use [findings].")
        if bound < 0:
            cause = f"expected a non-negative bound for {key!r} under [max_drop], got {bound:g}"
            raise DataError(path, cause, "Write the largest loss that you accept as a positive number, such as 0.02.")
        if bound == 1 and is_fraction(key):
            cause = f"{key!r} under [max_drop] cannot fail with a bound of 1"
            raise DataError(path, cause, "Write one percentage point as 0.01.")


def select_drops(policy: Policy, check_names: Container[str]) -> Policy:
    """Return a policy that has, as its maxima, the rules of `[max_drop]` on the metrics of `check_names`."""
    config = policy.config
    bounds = {key: bound for key, bound in config.max_drop.items() if policy.metric_keys.find_check(key) in check_names}
    return replace(policy, config=PolicyConfig(max=bounds, comparison_mode=config.comparison_mode, skip=config.skip))


def compute_losses(
    baseline: Measurements, candidate: Measurements, *, with_intervals: bool, is_same_model: bool = False
) -> dict[str, Estimate]:
    """Return how much worse `candidate` is on each metric that both have. A gain is negative.

    Args:
        baseline: On the same images and resamples as `candidate`.
        candidate: The model that the rules bound.
        with_intervals: False saves their cost.
        is_same_model: Whether the two cannot differ on other images either.
    """
    losses = {}
    for key in baseline.estimates.keys() & candidate.estimates.keys():
        minuend, subtrahend = (candidate, baseline) if is_lower_better(key) else (baseline, candidate)
        first, second = minuend.estimates[key], subtrahend.estimates[key]
        value = first.value - second.value
        loss = Estimate(round(value, 6))
        if key in minuend.resampled and key in subtrahend.resampled:
            metrics = (minuend.resampled[key], subtrahend.resampled[key])
            loss = _subtract_paired(
                *metrics,
                with_interval=with_intervals and has_interval(key),
                is_same_model=is_same_model,
                is_bounded=is_fraction(key),
            )
        elif with_intervals and (first.low, first.high, second.low, second.high).count(None) == 0:
            loss = _subtract_unpaired(first, second)
        losses[key] = loss
    return losses


def _subtract_paired(
    first: ResampledMetric, second: ResampledMetric, *, with_interval: bool, is_same_model: bool, is_bounded: bool
) -> Estimate:
    differences = first.values - second.values
    if not with_interval:
        return Estimate(round(float(differences[0]), 6))
    image_count = min(first.image_count, second.image_count)
    if is_bounded and not is_same_model:
        return compute_paired_interval(first.values, second.values, image_count)
    return compute_difference_interval(differences, image_count, 0 if is_same_model else 1 / image_count)


def _subtract_unpaired(first: Estimate, second: Estimate) -> Estimate:
    """Newcombe's (1998) interval for independent samples. It is too wide for models whose errors correlate."""
    margins = [(entry.value - (entry.low or 0), (entry.high or 0) - entry.value) for entry in (first, second)]
    value = first.value - second.value
    return Estimate.from_interval(
        value, value - math.hypot(margins[0][0], margins[1][1]), value + math.hypot(margins[0][1], margins[1][0])
    )


def merge_inputs(baseline: PolicyInputs, candidate: PolicyInputs) -> PolicyInputs:
    """A loss is in doubt whenever either model's metric is."""
    return replace(
        candidate,
        not_run_reasons={**baseline.not_run_reasons, **candidate.not_run_reasons},
        coverage=merge_coverages(baseline.coverage, candidate.coverage),
        unreliability=candidate.unreliability or baseline.unreliability,
        vacuous_metric_reasons={**baseline.vacuous_metric_reasons, **candidate.vacuous_metric_reasons},
    )


def merge_coverages(first: Coverage, second: Coverage) -> Coverage:
    """Return the larger bound for each metric."""

    def merge_maxima(left: Mapping[str, float], right: Mapping[str, float]) -> dict[str, float]:
        return {key: max(left.get(key, 0), right.get(key, 0)) for key in left.keys() | right.keys()}

    return replace(
        max(first, second, key=lambda coverage: (coverage.lost_fraction, bool(coverage.description))),
        lost_fraction_by_key=merge_maxima(first.lost_fraction_by_key, second.lost_fraction_by_key),
        increase_by_key=merge_maxima(first.increase_by_key, second.increase_by_key),
    )


def evaluate_drops(drop_policy: Policy, inputs: PolicyInputs, losses: Mapping[str, Estimate]) -> PolicyResult:
    """Evaluate the result of `select_drops`.

    If the baseline were right and the candidate wrong on every lost input, a loss would rise as the worst case of any
    maximum does, so `evaluate_policy` applies unchanged.
    """
    result = evaluate_policy(drop_policy, replace(inputs, metrics=losses))
    rules = tuple(msgspec.structs.replace(rule, table="max_drop") for rule in result.rules)
    return msgspec.structs.replace(result, rules=rules)
