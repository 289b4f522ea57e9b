"""Detection AP with COCO's 101-point interpolation, for all bootstrap resamples in one pass."""

import numpy as np

from auditor.core.arrays import Array, Floats, Ints
from auditor.core.jit import compile_kernel
from auditor.metrics.matching import MatchStatus

_RECALL_STEP_COUNT = 100


def compute_average_precision(
    ranking: Ints, labels: Ints, image_indexes: Ints, statuses: Array, positive_counts: Floats, weights: Array
) -> Floats:
    """Return the AP with shape `[class_count, 1 + resample_count]`. It is NaN where a class has no annotation.

    Args:
        ranking: Detection indexes, in order of descending score.
        labels: Shape `[detection_count]`: class indexes.
        image_indexes: Shape `[detection_count]`.
        statuses: Shape `[iou_threshold_count, detection_count]`. The result is the mean over the thresholds.
        positive_counts: Shape `[class_count, 1 + resample_count]`: the number of evaluated annotations.
        weights: From `draw_bootstrap_weights`.
    """
    # Only the annotated classes are integrated, since a dataset may list thousands of others.
    class_indexes = np.flatnonzero(positive_counts.any(axis=1))
    is_counted = np.isin(labels, class_indexes) & (statuses != MatchStatus.IGNORED.value).any(axis=0)
    ranking = ranking[is_counted[ranking]]
    ranked_labels = labels[ranking].astype(np.min_scalar_type(len(positive_counts)))  # 16 bits get a radix sort
    order = ranking[np.argsort(ranked_labels, kind="stable")]
    class_sizes = np.bincount(ranked_labels, minlength=len(positive_counts))[class_indexes]
    is_always_false = (statuses == MatchStatus.FALSE_POSITIVE.value).all(axis=0)
    counts = positive_counts[class_indexes]
    ap_sums = _integrate_precision(
        np.cumulative_sum(class_sizes, include_initial=True),
        order,
        image_indexes[order],
        is_always_false[order],
        np.ascontiguousarray(statuses),
        counts,
        weights,
    )
    class_ap = np.full(positive_counts.shape, np.nan)
    class_ap[class_indexes] = np.where(counts > 0, ap_sums / len(statuses), np.nan)
    return class_ap


@compile_kernel(error_model="numpy")
def _integrate_precision(
    class_offsets: Array,
    order: Array,
    image_indexes: Array,
    is_always_false: Array,
    statuses: Array,
    positive_counts: Array,
    weights: Array,
) -> Floats:
    """Return the area under each class's interpolated precision-recall curve, summed over the IoU thresholds.

    `order` lists the columns of `statuses` by class and then by descending score, and `image_indexes` and
    `is_always_false` are parallel to it. Most detections are false positives at every threshold, and are counted once
    for all thresholds. The second loop runs backward, so the running maximum of the precision is its envelope. The
    loops over resamples have no branch, and vectorize.
    """
    threshold_count = len(statuses)
    column_count = weights.shape[1]
    area_sums = np.zeros(positive_counts.shape)
    for class_index in range(len(positive_counts)):
        start = class_offsets[class_index]
        stop = class_offsets[class_index + 1]
        while stop > start and is_always_false[stop - 1]:
            stop -= 1
        shared_counts = np.zeros(column_count, np.int32)
        detection_counts = np.zeros((threshold_count, column_count), np.int32)
        true_positive_counts = np.zeros((threshold_count, column_count), np.int32)
        for rank in range(start, stop):
            image_index = image_indexes[rank]
            if is_always_false[rank]:
                for column in range(column_count):
                    shared_counts[column] += weights[image_index, column]
                continue
            for row in range(threshold_count):
                status = statuses[row, order[rank]]
                if status != MatchStatus.IGNORED.value:
                    for column in range(column_count):
                        detection_counts[row, column] += weights[image_index, column]
                if status == MatchStatus.TRUE_POSITIVE.value:
                    for column in range(column_count):
                        true_positive_counts[row, column] += weights[image_index, column]

        annotation_counts = np.empty(column_count)
        recall_steps = np.empty((threshold_count, column_count))
        for column in range(column_count):
            annotation_counts[column] = max(positive_counts[class_index, column], 1)
            for row in range(threshold_count):
                recall = true_positive_counts[row, column] / annotation_counts[column]
                recall_steps[row, column] = _count_recall_steps(recall)
        envelopes = np.zeros((threshold_count, column_count))
        areas = np.zeros((threshold_count, column_count))
        for rank in range(stop - 1, start - 1, -1):
            image_index = image_indexes[rank]
            if is_always_false[rank]:
                for column in range(column_count):
                    shared_counts[column] -= weights[image_index, column]
                continue
            for row in range(threshold_count):
                status = statuses[row, order[rank]]
                if status == MatchStatus.TRUE_POSITIVE.value:
                    for column in range(column_count):
                        hit_count = true_positive_counts[row, column]
                        precision = hit_count / max(shared_counts[column] + detection_counts[row, column], 1)
                        envelope = max(envelopes[row, column], precision)
                        hit_count -= weights[image_index, column]
                        previous_steps = _count_recall_steps(hit_count / annotation_counts[column])
                        areas[row, column] += envelope * (recall_steps[row, column] - previous_steps)
                        envelopes[row, column] = envelope
                        true_positive_counts[row, column] = hit_count
                        recall_steps[row, column] = previous_steps
                if status != MatchStatus.IGNORED.value:
                    for column in range(column_count):
                        detection_counts[row, column] -= weights[image_index, column]

        for row in range(threshold_count):
            for column in range(column_count):
                area = areas[row, column] + envelopes[row, column]  # the second term is the point at zero recall
                area_sums[class_index, column] += area / (_RECALL_STEP_COUNT + 1)
    return area_sums


@compile_kernel()
def _count_recall_steps(recall: float) -> float:
    """Return how many of COCO's nonzero recall thresholds are at most `recall`, with the rounding of `np.linspace`."""
    nearest_step: float = min(np.floor(recall * _RECALL_STEP_COUNT + 0.5), _RECALL_STEP_COUNT)
    # Subtracting the comparison keeps the callers' loops free of branches.
    return nearest_step - (nearest_step * (1 / _RECALL_STEP_COUNT) > recall)
