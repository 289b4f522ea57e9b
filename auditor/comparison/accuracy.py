"""Paired differences in accuracy, overall and for each class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check
from auditor.checks.detection_accuracy import MIN_UNCAPPED_DIFFERENCE, CurvePoint, compute_precision_recall_curve
from auditor.comparison.base import (
    ComparedMetric,
    ComparisonContext,
    PairedResult,
    SignificantDifference,
    group_differences,
)
from auditor.comparison.compared_model import ModelUnderComparison, find_labeled_classes
from auditor.comparison.lost_classes import LostClasses, find_lost_classes
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.metric_table import FALSE_POSITIVE_RATE_METRIC
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.metrics.coco import SHAPE_METRIC_KEYS
from auditor.stats.paired_metric import Direction, find_significant_differences, select_defined

_METRIC_NAMES = (
    *SHAPE_METRIC_KEYS,
    *("AP_uncapped", "AP50_uncapped", "AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("mAP", "top1", "top5", "balanced_accuracy", "recall", "precision", "f1", "auroc", FALSE_POSITIVE_RATE_METRIC),
)
"""The first that applies is the primary metric. The uncapped ones apply only if they differ from COCO's."""
_UNRESTRICTED_METRIC_NAMES = (*SHAPE_METRIC_KEYS, "AP", "AP50", "mAP", "top1")
_TOP_K_BY_NAME = {"top1": 1, "top5": 5}
_MAJOR_RELATIVE_LOSS = 0.1


class OverallMetricId(NamedTuple):
    name: str
    is_unrestricted: bool = False
    """True for an additional metric on all classes, if the comparison is restricted to the shared ones."""


@dataclass(frozen=True)
class CandidateAccuracy:
    candidate: ModelUnderComparison
    direction: Direction
    """Of the primary metric."""
    severity: Severity | None
    """None if `direction` is not significant."""
    is_identical: bool
    """Whether every overall metric equals the baseline's in every resample."""
    overall_differences: tuple[SignificantDifference[OverallMetricId], ...]
    """Except those in `direction` that are no more severe. In each, the largest difference comes first."""
    class_differences: tuple[SignificantDifference[int], ...]
    """Except improvements, if the primary metric is higher. In each, the largest difference comes first."""


@dataclass(frozen=True)
class MissingClasses:
    """Labeled classes that `model` lacks and another model has."""

    model: ModelUnderComparison
    class_indexes: tuple[int, ...]
    image_count: int
    severity: Severity
    """A class that only the baseline lacks is no regression."""


@dataclass(frozen=True, eq=False)
class AccuracyComparison(PairedResult):
    overall_metrics: Mapping[OverallMetricId, ComparedMetric]
    """The first is the primary metric."""
    class_metrics: Mapping[int, ComparedMetric]
    """By class index, the most frequent class first."""
    class_metric_name: str
    candidates: tuple[CandidateAccuracy, ...]
    missing_classes: tuple[MissingClasses, ...]
    lost_classes: tuple[LostClasses, ...]
    precision_recall_curves: Mapping[ModelUnderComparison, Sequence[CurvePoint]]
    """Empty for classifiers."""

    @property
    def primary_metric_id(self) -> OverallMetricId:
        return next(iter(self.overall_metrics))

    @property
    def metrics(self) -> Sequence[ComparedMetric]:
        return [*self.overall_metrics.values(), *self.class_metrics.values()]


def compare_accuracy(context: ComparisonContext) -> AccuracyComparison:
    overall_metrics = _compute_overall_metrics(context)
    class_metrics = _compute_class_metrics(context.evaluations)
    return AccuracyComparison(
        overall_metrics,
        class_metrics,
        class_metric_name=context.evaluations[context.baseline].class_metric_key,
        candidates=tuple(_assess_candidate(model, overall_metrics, class_metrics) for model in context.candidates),
        missing_classes=tuple(_find_missing_classes(context.models)),
        lost_classes=tuple(filter(None, (find_lost_classes(context, model) for model in context.candidates))),
        precision_recall_curves={
            model: compute_precision_recall_curve(evaluation.evaluator)
            for model, evaluation in context.evaluations.items()
            if isinstance(evaluation, DetectionEvaluation)
        },
    )


def _compute_overall_metrics(context: ComparisonContext) -> dict[OverallMetricId, ComparedMetric]:
    shared_metrics = _pair_measurements(context.evaluations)
    if not context.baseline.is_restricted:
        return {OverallMetricId(name): metric for name, metric in shared_metrics.items()}
    metrics = {OverallMetricId(name): replace(metric, key=f"{name}_shared") for name, metric in shared_metrics.items()}
    evaluations = {model: context.convert_evaluation(model.unrestricted_context.evaluation) for model in context.models}
    for name, metric in _pair_measurements(evaluations).items():
        if name in _UNRESTRICTED_METRIC_NAMES:
            metrics[OverallMetricId(name, is_unrestricted=True)] = metric
    return metrics


def _pair_measurements(evaluations: Mapping[ModelUnderComparison, Evaluation]) -> dict[str, ComparedMetric]:
    tables = [evaluation.resampled_metrics for evaluation in evaluations.values()]
    has_distinct_uncapped_ap = any(
        abs(table["AP_uncapped"].values[0] - table["AP"].values[0]) >= MIN_UNCAPPED_DIFFERENCE
        for table in tables
        if "AP_uncapped" in table
    )
    min_class_count = min(len(evaluation.class_map.dataset_class_indexes) for evaluation in evaluations.values())
    metrics = {}
    for name in _METRIC_NAMES:
        k = _TOP_K_BY_NAME.get(name)
        is_redundant = (name.endswith("_uncapped") and not has_distinct_uncapped_ap) or (
            name == "top5" and min_class_count <= 5
        )
        if is_redundant or not all(name in table for table in tables):
            continue
        hits = {
            model: evaluation.compute_top_k_hits(k)
            for model, evaluation in evaluations.items()
            if k and isinstance(evaluation, ClassificationEvaluation)
        }
        metrics[name] = ComparedMetric(
            name,
            {model: table[name].values for model, table in zip(evaluations, tables, strict=True)},
            image_count=min(table[name].image_count for table in tables),
            is_bounded=name != FALSE_POSITIVE_RATE_METRIC,
            hits=hits or None,
            clusters=next(iter(evaluations.values())).clusters,
        )
    return select_defined(metrics)


def _compute_class_metrics(evaluations: Mapping[ModelUnderComparison, Evaluation]) -> dict[int, ComparedMetric]:
    baseline = next(iter(evaluations.values()))
    image_counts = baseline.class_items.image_counts
    class_hits = {
        model: evaluation.class_hits
        for model, evaluation in evaluations.items()
        if isinstance(evaluation, SingleLabelEvaluation)
    }
    metrics = {
        class_index: ComparedMetric(
            f"{baseline.class_metric_key}/{baseline.dataset.class_names[class_index]}",
            {
                model: evaluation.class_items.compute_mean(evaluation.class_metrics, [class_index]).values
                for model, evaluation in evaluations.items()
            },
            int(image_counts[class_index]),
            hits={model: hits[:, class_index] for model, hits in class_hits.items()} or None,
            clusters=baseline.clusters,
        )
        for class_index in np.argsort(-image_counts, kind="stable")[: np.count_nonzero(image_counts)].tolist()
    }
    return select_defined(metrics)


def _assess_candidate(
    candidate: ModelUnderComparison,
    overall_metrics: Mapping[OverallMetricId, ComparedMetric],
    class_metrics: Mapping[int, ComparedMetric],
) -> CandidateAccuracy:
    primary_metric = next(iter(overall_metrics.values()))
    baseline = primary_metric.baseline
    direction = primary_metric.compute_direction(candidate, test_count=len(primary_metric.candidates))
    fractions = {metric_id: metric for metric_id, metric in overall_metrics.items() if metric.is_bounded}
    severity = None
    if direction is Direction.HIGHER:
        severity = Severity.INFO
    elif direction is Direction.LOWER:
        loss = -primary_metric.estimate_difference(candidate).value
        is_major = loss >= _MAJOR_RELATIVE_LOSS * primary_metric.estimate_value(baseline).value
        severity = Severity.MAJOR if is_major else Severity.MINOR
    return CandidateAccuracy(
        candidate,
        direction,
        severity,
        is_identical=all(
            np.array_equal(metric.resampled[candidate], metric.resampled[baseline], equal_nan=True)
            for metric in overall_metrics.values()
        ),
        overall_differences=tuple(
            difference
            for difference in _rank_differences(candidate, fractions)
            if difference.direction is not direction
            or (difference.severity is Severity.MAJOR and severity is not Severity.MAJOR)
        ),
        class_differences=tuple(
            difference
            for difference in _rank_differences(candidate, class_metrics)
            if difference.direction is Direction.LOWER or direction is not Direction.HIGHER
        ),
    )


def _rank_differences[Key](
    candidate: ModelUnderComparison, metrics: Mapping[Key, ComparedMetric]
) -> list[SignificantDifference[Key]]:
    directions = find_significant_differences(metrics, candidate)
    ranked_keys = sorted(directions, key=lambda key: -abs(metrics[key].estimate_difference(candidate).value))
    return group_differences(candidate, {key: directions[key] for key in ranked_keys}, metrics)


def _find_missing_classes(models: Sequence[ModelUnderComparison]) -> Iterator[MissingClasses]:
    all_model_classes = np.concatenate([model.evaluation.class_map.shared_class_indexes for model in models])
    for model in models:
        evaluation = model.unrestricted_context.evaluation
        expected_classes = np.intersect1d(find_labeled_classes(evaluation), all_model_classes)
        class_indexes = np.setdiff1d(expected_classes, evaluation.class_map.shared_class_indexes)
        if len(class_indexes):
            image_count = int(evaluation.class_presence[:, class_indexes].any(axis=1).sum())
            severity = Severity.INFO if model is models[0] else Severity.MAJOR
            yield MissingClasses(model, tuple(class_indexes.tolist()), image_count, severity)


CHECK = Check("accuracy", compare_accuracy)
