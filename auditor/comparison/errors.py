"""Paired differences in the cost of each TIDE error type or, for classifiers, confusions or error counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check
from auditor.checks.confusions import Confusions, find_classifier_confusions
from auditor.checks.error_analysis import COST_METRIC_KEYS
from auditor.comparison.base import ComparedMetric, ComparisonContext, PairedResult, SignificantDifference
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.arrays import Ints
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.metrics.tide import compute_error_costs
from auditor.stats.bounds import estimate_resolution
from auditor.stats.paired_metric import Direction, find_significant_differences


@dataclass(frozen=True, eq=False)
class ErrorCostComparison(PairedResult):
    costs: Mapping[int, ComparedMetric]
    """By TIDE error type, the gain in AP50 from correcting only those errors."""
    increases: tuple[SignificantDifference[int], ...]
    """Each has one key."""

    @property
    def metrics(self) -> Sequence[ComparedMetric]:
        return list(self.costs.values())


@dataclass(frozen=True)
class ConfusionComparison:
    confusions: Mapping[ModelUnderComparison, Confusions]


class ErrorCounts(NamedTuple):
    """Each has one entry for each class of the dataset."""

    false_positives: Ints
    false_negatives: Ints


@dataclass(frozen=True)
class ErrorCountComparison:
    """A multi-label classifier decides each class alone, so it confuses none."""

    counts: Mapping[ModelUnderComparison, ErrorCounts]


type ErrorComparison = ErrorCostComparison | ConfusionComparison | ErrorCountComparison


def compare_errors(context: ComparisonContext) -> ErrorComparison:
    entries = context.evaluations.items()
    if detectors := {model: entry for model, entry in entries if isinstance(entry, DetectionEvaluation)}:
        return _compare_error_costs(detectors)
    if classifiers := {model: entry for model, entry in entries if isinstance(entry, SingleLabelEvaluation)}:
        return ConfusionComparison({model: find_classifier_confusions(entry) for model, entry in classifiers.items()})
    return ErrorCountComparison({model: _count_errors(entry) for model, entry in entries})


def _count_errors(evaluation: Evaluation) -> ErrorCounts:
    outcomes = evaluation.outcomes
    class_count = len(evaluation.dataset.class_names)
    false_positives = np.bincount(outcomes.predicted_class_indexes[outcomes.is_false_positive], minlength=class_count)
    false_negatives = np.bincount(outcomes.true_class_indexes[outcomes.is_false_negative], minlength=class_count)
    return ErrorCounts(false_positives, false_negatives)


def _compare_error_costs(evaluations: Mapping[ModelUnderComparison, DetectionEvaluation]) -> ErrorCostComparison:
    baseline, *candidates = evaluations
    _, image_count = evaluations[baseline].class_items.compute_mean(evaluations[baseline].class_metrics)
    resolutions = {
        model: estimate_resolution(evaluation.recognition_metric, image_count)
        for model, evaluation in evaluations.items()
    }
    resampled = {
        model: compute_error_costs(evaluation.evaluator, evaluation.tide_errors)
        for model, evaluation in evaluations.items()
    }
    costs = {
        error_type: ComparedMetric(
            key,
            {model: resampled[model][error_type] for model in evaluations},
            image_count,
            is_bounded=False,
            resolutions=resolutions,
        )
        for error_type, key in COST_METRIC_KEYS.items()
    }
    increases = tuple(
        SignificantDifference(candidate, direction, (error_type,), Severity.INFO)
        for candidate in candidates
        for error_type, direction in find_significant_differences(costs, candidate).items()
        if direction is Direction.HIGHER
    )
    return ErrorCostComparison(costs, increases)


CHECK = Check("errors", compare_errors)
