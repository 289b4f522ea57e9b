"""Classes whose metric is significantly lower than the mean of the others."""

from dataclasses import dataclass, replace

import numpy as np

from auditor.checks.data import MIN_CLASS_SUPPORT
from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.stats.bootstrap import ResampledMetric, compute_bootstrap_interval, divide_or_nan
from auditor.stats.class_means import UNBIASED, ClassItems, count_class_mean_images
from auditor.stats.gaps import MIN_SUBSET_IMAGE_COUNT, is_significantly_lower

NEAR_ZERO_METRIC = 0.05
"""An overall metric under this is a critical finding."""
_MIN_GAP = 0.1
_NEAR_ZERO_RECALL = 0.1
_MAJOR_METRIC_RATIO = 0.5


@dataclass(frozen=True, eq=False)
class WeakClasses:
    """Values are in the evaluation's `class_metrics` or, for unreported classes, are recalls."""

    severity: Severity
    value_by_class: dict[int, float]
    """By class index, in ascending order of value."""
    mean: Estimate
    other_class_mean: float
    image_indexes: Ints
    """The images that contain any of the classes."""


def find_weak_classes(evaluation: Evaluation) -> WeakClasses | None:
    """Return the classes whose gap in `class_metrics` is significant after correction for the class count, if any."""
    is_candidate = np.ones(len(evaluation.dataset.class_names), bool)
    return _find_low_classes(
        evaluation, evaluation.class_items, evaluation.class_metrics, evaluation.comparable_class_indexes, is_candidate
    )


def find_unreported_classes(evaluation: Evaluation, weak_classes: WeakClasses | None) -> WeakClasses | None:
    """Return the classes whose recall at the threshold is near zero, which AP does not show if they rank well.

    Those that `weak_classes` already reports as major are omitted.
    """
    class_recall = evaluation.compute_item_recall_by_class()
    is_candidate = class_recall[:, 0] <= _NEAR_ZERO_RECALL
    if weak_classes and weak_classes.severity is Severity.MAJOR:
        is_candidate[list(weak_classes.value_by_class)] = False
    class_items = replace(evaluation.class_items, bias_model=UNBIASED)
    return _find_low_classes(
        evaluation, class_items, class_recall, evaluation.class_map.shared_class_indexes, is_candidate
    )


def _find_low_classes(
    evaluation: Evaluation, class_items: ClassItems, class_values: Floats, class_indexes: Ints, is_candidate: Bools
) -> WeakClasses | None:
    """Compare each of `class_indexes` that `is_candidate` with the mean of the others."""
    image_counts = class_items.image_counts
    measured_classes = np.intersect1d(class_indexes, np.flatnonzero(image_counts))
    tested_classes = measured_classes[image_counts[measured_classes] >= MIN_SUBSET_IMAGE_COUNT]
    # Small classes are corrected for separately, so that many of them do not mask a gap in a large class.
    large_class_count = int((image_counts[tested_classes] >= MIN_CLASS_SUPPORT).sum())
    value_sums = np.nansum(class_values[measured_classes], axis=0)
    defined_counts = np.isfinite(class_values[measured_classes]).sum(axis=0)
    image_count = evaluation.clusters.count_distinct(evaluation.class_presence[:, measured_classes].any(axis=1))

    weak_class_indexes = []
    for class_index in sorted(tested_classes.tolist(), key=lambda class_index: class_values[class_index, 0]):
        values = class_values[class_index]
        other_mean = divide_or_nan(value_sums - np.nan_to_num(values), defined_counts - np.isfinite(values))
        if not (is_candidate[class_index] and other_mean[0] - values[0] >= _MIN_GAP):
            continue
        other_image_counts = image_counts[measured_classes[measured_classes != class_index]]
        if is_significantly_lower(
            ResampledMetric(values, int(image_counts[class_index])),
            ResampledMetric(other_mean, count_class_mean_images(other_image_counts, image_count)),
            large_class_count if image_counts[class_index] >= MIN_CLASS_SUPPORT else len(tested_classes),
        ):
            weak_class_indexes.append(class_index)
    if not weak_class_indexes:
        return None

    weak_classes = np.array(weak_class_indexes)
    other_class_mean = float(class_values[np.setdiff1d(measured_classes, weak_classes), 0].mean())
    # The worst class sets the severity, so that milder gaps do not dilute a total failure.
    is_major = class_values[weak_classes[0], 0] < _MAJOR_METRIC_RATIO * other_class_mean
    return WeakClasses(
        severity=Severity.MAJOR if is_major else Severity.MINOR,
        value_by_class={class_index: float(class_values[class_index, 0]) for class_index in weak_class_indexes},
        mean=compute_bootstrap_interval(*class_items.compute_mean(class_values, weak_classes)),
        other_class_mean=other_class_mean,
        image_indexes=np.flatnonzero(evaluation.class_presence[:, weak_classes].any(axis=1)),
    )
