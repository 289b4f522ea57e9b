"""Whether scores match the observed accuracy, and how precision and recall vary with the threshold."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.not_assessed import NotAssessedError
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.metrics.calibration import estimate_calibration_error
from auditor.stats.bootstrap import clip_interval, compute_bootstrap_interval, divide_or_nan, sum_by_group
from auditor.stats.bounds import estimate_resolution

MIN_PREDICTION_COUNT = 30
_BIN_COUNT = 10
_MIN_BIN_SIZE = 5
_MIN_THRESHOLDED_SCORE = 0.1
"""Detectors and multi-label classifiers output many scores near zero, which would dominate the error."""
_MAX_SCORE = 1.01
_MIN_REPORTED_GAP = 0.1
_MAJOR_GAP = 0.4


class CalibrationReason(enum.Enum):
    SCORES_OUT_OF_RANGE = enum.auto()
    TOO_FEW_PREDICTIONS = enum.auto()


class Miscalibration(enum.Enum):
    OVERCONFIDENT = enum.auto()
    UNDERCONFIDENT = enum.auto()
    MIXED = enum.auto()
    """The bins' gaps are large, but cancel in the mean."""


class ReliabilityBin(NamedTuple):
    mean_score: float
    accuracy: float


class OperatingPoint(NamedTuple):
    threshold: float
    precision: float | None
    """None if no prediction reaches the threshold."""
    recall: float


@dataclass(frozen=True)
class CalibrationResult:
    calibration_error: Estimate
    """The expected calibration error over `_BIN_COUNT` bins of equal width."""
    confidence_gap: Estimate
    """`mean_score - accuracy`: positive if the model is overconfident."""
    miscalibration: Miscalibration | None
    """None unless it is both large and significant."""
    severity: Severity | None
    mean_score: float
    accuracy: float
    prediction_count: int
    image_count: int
    reliability_bins: tuple[ReliabilityBin, ...]
    """Those with at least `_MIN_BIN_SIZE` predictions."""
    operating_points: tuple[OperatingPoint, ...]


def check_calibration(context: CheckContext) -> CalibrationResult:
    evaluation = context.evaluation
    predictions = evaluation.scored_predictions
    if len(predictions.scores) and not 0 <= predictions.scores.min() <= predictions.scores.max() <= _MAX_SCORE:
        raise NotAssessedError(CalibrationReason.SCORES_OUT_OF_RANGE)
    is_included = predictions.scores >= (_MIN_THRESHOLDED_SCORE if evaluation.uses_threshold else 0)
    scores = predictions.scores[is_included]
    is_correct = predictions.is_correct[is_included]
    image_indexes = predictions.image_indexes[is_included]
    distinct_image_indexes = evaluation.clusters.select_distinct(image_indexes)
    if np.isin(image_indexes, distinct_image_indexes).sum() < MIN_PREDICTION_COUNT:
        raise NotAssessedError(CalibrationReason.TOO_FEW_PREDICTIONS)
    image_count = len(distinct_image_indexes)

    bin_indexes = np.minimum(scores * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    weights = evaluation.bootstrap_weights
    bin_sizes = sum_by_group(bin_indexes, image_indexes, weights, _BIN_COUNT)
    score_sums = sum_by_group(bin_indexes, image_indexes, weights, _BIN_COUNT, scores)
    correct_counts = sum_by_group(bin_indexes, image_indexes, weights, _BIN_COUNT, is_correct)
    bin_gaps = divide_or_nan(score_sums - correct_counts, bin_sizes.sum(axis=0))
    resolution = estimate_resolution(divide_or_nan(correct_counts.sum(axis=0), bin_sizes.sum(axis=0)), image_count)
    confidence_gap = clip_interval(
        compute_bootstrap_interval(bin_gaps.sum(axis=0), image_count, is_bounded=False, resolution=resolution), -1, 1
    )
    calibration_error = estimate_calibration_error(bin_gaps, image_count, resolution)
    miscalibration, severity = _assess_calibration(confidence_gap, calibration_error)

    is_populated = bin_sizes[:, 0] >= _MIN_BIN_SIZE
    bin_scores = score_sums[is_populated, 0] / bin_sizes[is_populated, 0]
    bin_accuracies = correct_counts[is_populated, 0] / bin_sizes[is_populated, 0]
    return CalibrationResult(
        calibration_error=calibration_error,
        confidence_gap=confidence_gap,
        miscalibration=miscalibration,
        severity=severity,
        mean_score=float(scores.mean()),
        accuracy=float(is_correct.mean()),
        prediction_count=len(scores),
        image_count=image_count,
        reliability_bins=tuple(map(ReliabilityBin, bin_scores.tolist(), bin_accuracies.tolist(), strict=True)),
        operating_points=_compute_operating_points(evaluation),
    )


def _assess_calibration(gap: Estimate, error: Estimate) -> tuple[Miscalibration | None, Severity | None]:
    """The calibration error is biased upward on small samples, so only its lower bound is used."""
    is_significant = gap.low is not None and gap.high is not None and gap.low * gap.high > 0
    if is_significant and gap.value >= _MIN_REPORTED_GAP:
        return Miscalibration.OVERCONFIDENT, Severity.MAJOR if gap.value >= _MAJOR_GAP else Severity.MINOR
    if is_significant and gap.value <= -_MIN_REPORTED_GAP:
        return Miscalibration.UNDERCONFIDENT, Severity.INFO
    cancelled_error = (error.low or 0) - abs(gap.value)
    if cancelled_error >= _MIN_REPORTED_GAP:
        return Miscalibration.MIXED, Severity.MAJOR if cancelled_error >= _MAJOR_GAP else Severity.MINOR
    return None, None


def _compute_operating_points(evaluation: Evaluation) -> tuple[OperatingPoint, ...]:
    predictions = evaluation.scored_predictions
    item_count = len(evaluation.item_outcomes.is_correct)
    points = []
    for threshold in sorted({evaluation.thresholds.default, *(step / 10 for step in range(1, 10))}):
        is_correct = predictions.is_correct[predictions.scores >= threshold]
        true_positive_count = int(is_correct.sum())
        precision = true_positive_count / len(is_correct) if len(is_correct) else None
        points.append(OperatingPoint(threshold, precision, true_positive_count / item_count))
    return tuple(points)


CHECK = Check("calibration", check_calibration, requirements=(CheckContext.require_labels,))
