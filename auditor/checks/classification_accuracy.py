"""A classifier's overall and per-class accuracy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.weak_classes import NEAR_ZERO_METRIC, WeakClasses, find_unreported_classes, find_weak_classes
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.metric_table import MetricId, estimate_metrics
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_resampled_mean


class NearZeroMetric(NamedTuple):
    """Top-1 accuracy, or multi-label recall at the threshold, is near zero on the classes that the model has."""

    severity: Severity
    value: Estimate
    item_count: int


@dataclass(frozen=True)
class ClassifierAccuracy:
    metrics: dict[MetricId, Estimate]
    labeled_class_indexes: tuple[int, ...]
    """In ascending order of the evaluation's `class_metrics`."""
    labeled_image_count: int
    is_top5_informative: bool
    """Whether the model has more than five classes, and ranks at least five."""
    weak_classes: WeakClasses | None
    near_zero_metric: NearZeroMetric | None


@dataclass(frozen=True)
class SingleLabelAccuracy(ClassifierAccuracy):
    pass


@dataclass(frozen=True)
class MultiLabelAccuracy(ClassifierAccuracy):
    is_top1_informative: bool
    """False if the model or the dataset has only one class, so that the task is binary."""
    trivial_class_indexes: tuple[int, ...]
    """The classes without a negative image. mAP omits them, unless there is no other."""
    unreported_classes: WeakClasses | None


def compute_single_label_accuracy(evaluation: SingleLabelEvaluation) -> SingleLabelAccuracy:
    accuracy = _compute_classifier_accuracy(evaluation)
    for class_index in accuracy.labeled_class_indexes:
        accuracy.metrics[MetricId("recall", class_index)] = evaluation.clusters.estimate_proportion(
            evaluation.class_hits[:, class_index], evaluation.class_presence[:, class_index]
        )
    return SingleLabelAccuracy(**vars(accuracy))


def compute_multi_label_accuracy(evaluation: MultiLabelEvaluation) -> MultiLabelAccuracy:
    accuracy = _compute_classifier_accuracy(evaluation)
    return MultiLabelAccuracy(
        **vars(accuracy),
        is_top1_informative=not evaluation.is_binary,
        trivial_class_indexes=tuple(evaluation.trivial_class_indexes.tolist()),
        unreported_classes=find_unreported_classes(evaluation, accuracy.weak_classes),
    )


def _compute_classifier_accuracy(evaluation: ClassificationEvaluation) -> ClassifierAccuracy:
    metrics = estimate_metrics(evaluation.metric_table)
    # A proportion of images has Wilson's interval, which needs no minimum sample size.
    for name, (is_hit, is_included) in (evaluation.list_top_k_trials() | evaluation.list_subclass_trials()).items():
        metrics[MetricId(name)] = evaluation.clusters.estimate_proportion(is_hit, is_included)
    ranking = np.argsort(evaluation.class_metrics[:, 0], kind="stable")  # unlabeled classes are NaN, which sorts last
    ranked_class_count = max(
        len(prediction.top_class_indexes) for prediction in evaluation.predictions.classifier_predictions
    )
    return ClassifierAccuracy(
        metrics=metrics,
        labeled_class_indexes=tuple(ranking[: np.count_nonzero(evaluation.class_support)].tolist()),
        labeled_image_count=len(evaluation.labeled_image_indexes),
        is_top5_informative=ranked_class_count >= 5 and len(evaluation.class_map.dataset_class_indexes) > 5,
        weak_classes=find_weak_classes(evaluation),
        near_zero_metric=_find_near_zero_metric(evaluation),
    )


def _find_near_zero_metric(evaluation: ClassificationEvaluation) -> NearZeroMetric | None:
    """The other tests compare subsets of the data, so they find nothing if the model fails on all of it."""
    items = evaluation.item_outcomes
    is_shared = np.isin(items.class_indexes, evaluation.class_map.shared_class_indexes)
    if not is_shared.any() or items.is_correct[is_shared].mean() >= NEAR_ZERO_METRIC:
        return None
    image_indexes = items.image_indexes[is_shared]
    resampled = compute_resampled_mean(image_indexes, evaluation.bootstrap_weights, items.is_correct[is_shared])
    value = compute_bootstrap_interval(resampled, evaluation.clusters.count_distinct(image_indexes))
    return NearZeroMetric(Severity.CRITICAL, value, len(image_indexes))
