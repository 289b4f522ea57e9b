"""A detector's overall accuracy, and its accuracy by object size and by class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.data import MIN_CLASS_SUPPORT
from auditor.checks.weak_classes import NEAR_ZERO_METRIC, WeakClasses, find_unreported_classes, find_weak_classes
from auditor.core.arrays import Ints
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.metric_table import MetricId, estimate_metrics
from auditor.metrics.coco import CocoEvaluator
from auditor.metrics.matching import AREA_RANGES
from auditor.metrics.shape_tables import GeometrySelection
from auditor.stats.bootstrap import ResampledMetric, compute_bootstrap_interval, compute_nanmean
from auditor.stats.gaps import is_significantly_lower

MIN_UNCAPPED_DIFFERENCE = 0.001
"""A report shows the uncapped AP beside COCO's if they differ by at least this."""
_MAJOR_RECALL_RATIO = 0.5
_CURVE_POINT_COUNT = 120


class CurvePoint(NamedTuple):
    recall: float
    precision: float


class BestF1Point(NamedTuple):
    """The threshold with the highest F1 on the audited images. It is advice: no metric or finding depends on it."""

    threshold: float
    recall: float
    precision: float


@dataclass(frozen=True)
class NearZeroAccuracy:
    """AP50 or recall is near zero on the classes that the model has."""

    severity: Severity
    is_ap_near_zero: bool
    """False if only the recall is, so that the threshold is the likely cause."""
    ap50: float
    recall: Estimate
    object_count: int


@dataclass(frozen=True, eq=False)
class SmallObjectGap:
    """Recall is significantly lower on small objects than on the others."""

    severity: Severity
    small_recall: Estimate
    other_recall: float
    small_object_count: int
    small_object_fraction: float
    item_indexes: Ints
    """The small false negatives, as indexes into `item_outcomes`."""


@dataclass(frozen=True)
class DetectionAccuracy:
    """Recall and precision are at IoU 0.5 and the evaluation's thresholds."""

    metrics: dict[MetricId, Estimate]
    over_limit_count: int
    """The number of detections that COCO's keys exclude. No other metric does."""
    flagged_object_count: int
    """The number of objects flagged `ignore`."""
    is_federated: bool
    geometry_selection: GeometrySelection
    object_count: int
    best_f1_point: BestF1Point | None
    """None if there is no true positive at any threshold."""
    object_count_by_size: dict[str, int]
    """By the keys of `AREA_RANGES`, as COCO's keys count them."""
    labeled_class_indexes: tuple[int, ...]
    """In descending order of object count."""
    ranked_class_indexes: tuple[int, ...]
    """The classes with at least `MIN_CLASS_SUPPORT` objects, in ascending order of AP50."""
    near_zero_accuracy: NearZeroAccuracy | None
    small_object_gap: SmallObjectGap | None
    weak_classes: WeakClasses | None
    unreported_classes: WeakClasses | None


def compute_detection_accuracy(evaluation: DetectionEvaluation) -> DetectionAccuracy:
    evaluator = evaluation.evaluator
    object_counts = evaluation.class_support
    labeled_classes = np.argsort(-object_counts, kind="stable")[: np.count_nonzero(object_counts)]
    ap50_ranking = np.argsort(evaluation.class_metrics[:, 0])
    weak_classes = find_weak_classes(evaluation)
    return DetectionAccuracy(
        metrics=estimate_metrics(evaluation.metric_table),
        over_limit_count=int(evaluation.is_over_limit.sum()),
        flagged_object_count=sum(int(sample.annotations.is_ignored.sum()) for sample in evaluation.dataset.samples),
        is_federated=evaluation.is_federated,
        geometry_selection=evaluation.shape_tables.selection,
        object_count=int(evaluator.is_evaluated.sum()),
        best_f1_point=_find_best_f1_point(evaluator),
        object_count_by_size={
            size_name: int(size_evaluator.is_evaluated.sum())
            for size_name, size_evaluator in evaluation.evaluator_by_size.items()
        },
        labeled_class_indexes=tuple(labeled_classes.tolist()),
        ranked_class_indexes=tuple(ap50_ranking[object_counts[ap50_ranking] >= MIN_CLASS_SUPPORT].tolist()),
        near_zero_accuracy=_find_near_zero_accuracy(evaluation),
        small_object_gap=find_small_object_gap(evaluation),
        weak_classes=weak_classes,
        unreported_classes=find_unreported_classes(evaluation, weak_classes),
    )


def compute_precision_recall_curve(evaluator: CocoEvaluator) -> tuple[CurvePoint, ...]:
    """Sample the curve of all classes together at evenly spaced recall values, rounded to four decimals."""
    _, precisions, recalls = evaluator.compute_precision_recall_curve()
    sampled_recalls = np.linspace(0, recalls.max(initial=0), _CURVE_POINT_COUNT)
    point_indexes = np.unique(np.searchsorted(recalls, sampled_recalls))[: len(recalls)]
    points = np.column_stack([recalls[point_indexes], precisions[point_indexes]]).round(4)
    return tuple(CurvePoint(recall, precision) for recall, precision in points.tolist())


def _find_best_f1_point(evaluator: CocoEvaluator) -> BestF1Point | None:
    threshold = evaluator.find_best_threshold()
    if threshold is None:
        return None
    recall = evaluator.compute_recall(threshold)
    return BestF1Point(threshold, float(recall[0]), float(evaluator.compute_precision(threshold).values[0]))


def _find_near_zero_accuracy(evaluation: DetectionEvaluation) -> NearZeroAccuracy | None:
    """The other tests compare subsets of the data, so they find nothing if the model fails on all of it."""
    evaluator = evaluation.evaluator
    is_shared = evaluator.is_evaluated & np.isin(
        evaluator.annotations.labels, evaluation.class_map.shared_class_indexes
    )
    ap50 = float(compute_nanmean(evaluator.class_ap50[evaluation.class_map.shared_class_indexes])[0])
    recall = evaluation.compute_recall(is_shared)
    if not (is_shared.any() and min(ap50, recall[0]) < NEAR_ZERO_METRIC):
        return None
    return NearZeroAccuracy(
        severity=Severity.CRITICAL,
        is_ap_near_zero=ap50 < NEAR_ZERO_METRIC,
        ap50=ap50,
        recall=compute_bootstrap_interval(recall, evaluator.count_images(is_shared)),
        object_count=int(is_shared.sum()),
    )


def find_small_object_gap(evaluation: DetectionEvaluation) -> SmallObjectGap | None:
    evaluator = evaluation.evaluator
    is_small = evaluator.annotations.is_evaluated_within(AREA_RANGES["small"])
    is_other = evaluator.is_evaluated & ~is_small
    small_image_count = evaluator.count_images(is_small)
    small_recall = evaluation.compute_recall(is_small)
    other_recall = evaluation.compute_recall(is_other)
    if not is_significantly_lower(
        ResampledMetric(small_recall, small_image_count),
        ResampledMetric(other_recall, evaluator.count_images(is_other)),
    ):
        return None
    return SmallObjectGap(
        severity=Severity.MAJOR if small_recall[0] < _MAJOR_RECALL_RATIO * other_recall[0] else Severity.MINOR,
        small_recall=compute_bootstrap_interval(small_recall, small_image_count),
        other_recall=float(other_recall[0]),
        small_object_count=int(is_small.sum()),
        small_object_fraction=float(is_small.sum() / evaluator.is_evaluated.sum()),
        item_indexes=np.flatnonzero((is_small & ~evaluation.is_detected)[evaluator.is_evaluated]),
    )
