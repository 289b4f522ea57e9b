"""Whether a remedy helps: it must beat the original and the baseline, on images that neither was trained on."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from auditor.remedies.base import HoldoutMetric, MetricRole, ModelVariant
from auditor.stats.paired_metric import Direction, PairedMetric
from auditor.stats.significance import MIN_IMAGE_COUNT

MIN_GAIN = 0.002
MIN_REGRESSION = 0.01


class Verdict(enum.Enum):
    IMPROVED = enum.auto()
    NO_GAIN_OVER_BASELINE = enum.auto()
    NO_GAIN = enum.auto()
    REGRESSED = enum.auto()
    NOT_ASSESSED = enum.auto()


@dataclass(frozen=True, eq=False)
class MetricComparison:
    metric: HoldoutMetric
    """The remedy's. Its key, type and role are those of every variant."""
    paired: PairedMetric[ModelVariant]

    @classmethod
    def from_variants(cls, metrics: Mapping[ModelVariant, HoldoutMetric]) -> Self:
        metric = metrics[ModelVariant.REMEDY]
        resampled = {variant: value.resampled for variant, value in metrics.items()}
        hits = {variant: value.hits for variant, value in metrics.items() if value.hits is not None}
        return cls(metric, PairedMetric(metric.key, resampled, metric.image_count, hits=hits or None))

    def is_better(self, variant: ModelVariant, reference: ModelVariant, min_difference: float = MIN_GAIN) -> bool:
        """Test whether `variant` exceeds `reference` both by `min_difference` and significantly."""
        difference = self.paired.get_observed_value(variant) - self.paired.get_observed_value(reference)
        return difference >= min_difference and self.paired.compute_direction(variant, reference) is Direction.HIGHER

    def is_regression(self, variant: ModelVariant) -> bool:
        is_watched = self.metric.role in (MetricRole.GUARDRAIL, MetricRole.COST)
        return is_watched and self.is_better(ModelVariant.ORIGINAL, variant, MIN_REGRESSION)


@dataclass(frozen=True, eq=False)
class RemedyEvaluation:
    verdict: Verdict
    primary: MetricComparison
    comparisons: tuple[MetricComparison, ...]
    """Those that are defined on the holdout images."""
    regressions: tuple[MetricComparison, ...]
    """The guardrail and cost metrics that the remedy lowers."""
    is_baseline_best: bool

    def is_rejected(self, variant: ModelVariant) -> bool:
        """Test whether `variant` fails to raise the primary metric, or lowers a guardrail for no clear gain."""
        paired = self.primary.paired
        if paired.is_defined and paired.image_count >= MIN_IMAGE_COUNT:
            if self.primary.is_better(variant, ModelVariant.ORIGINAL):
                return False
            if paired.get_observed_value(variant) <= paired.get_observed_value(ModelVariant.ORIGINAL):
                return True
        return any(comparison.is_regression(variant) for comparison in self.comparisons)


def evaluate_remedy(metrics_by_variant: Mapping[ModelVariant, Sequence[HoldoutMetric]]) -> RemedyEvaluation:
    """Compare the variants. Each has the same metrics in the same order, with the primary one first."""
    comparisons = [
        MetricComparison.from_variants(dict(zip(metrics_by_variant, metrics, strict=True)))
        for metrics in zip(*metrics_by_variant.values(), strict=True)
    ]
    primary = comparisons[0]
    defined = tuple(comparison for comparison in comparisons if comparison.paired.is_defined)
    regressions = tuple(comparison for comparison in defined if comparison.is_regression(ModelVariant.REMEDY))
    is_baseline_best = primary.paired.is_defined and all(
        primary.is_better(ModelVariant.BASELINE, other) for other in (ModelVariant.REMEDY, ModelVariant.ORIGINAL)
    )
    return RemedyEvaluation(_decide_verdict(primary), primary, defined, regressions, is_baseline_best)


def _decide_verdict(primary: MetricComparison) -> Verdict:
    if not primary.paired.is_defined or primary.metric.image_count < MIN_IMAGE_COUNT:
        return Verdict.NOT_ASSESSED
    if primary.is_better(ModelVariant.REMEDY, ModelVariant.ORIGINAL):
        beats_baseline = primary.is_better(ModelVariant.REMEDY, ModelVariant.BASELINE)
        return Verdict.IMPROVED if beats_baseline else Verdict.NO_GAIN_OVER_BASELINE
    return Verdict.REGRESSED if primary.is_better(ModelVariant.ORIGINAL, ModelVariant.REMEDY) else Verdict.NO_GAIN
