"""Top-k accuracy, per-class recall, average precision and AUROC of a classifier.

Every `weights` argument comes from `draw_bootstrap_weights`, with shape `[image_count, 1 + resample_count]`.
"""

from collections.abc import Sequence, Set

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.jit import compile_kernel
from auditor.stats.bootstrap import compute_resampled_mean, divide_or_nan, sum_by_group


def compute_top_k_hits(rankings: Sequence[Ints], true_classes: Sequence[Set[int]], k: int = 1) -> Bools:
    """Return whether a ground-truth class is among the `k` most probable, with shape `[image_count]`.

    Args:
        rankings: For each image, class indexes in order of descending probability. Empty if inference failed.
        true_classes: For each image, the indexes of its ground-truth classes.
        k: Number of predictions that count.
    """
    pairs = zip(rankings, true_classes, strict=True)
    return np.array([not class_indexes.isdisjoint(ranking[:k].tolist()) for ranking, class_indexes in pairs], bool)


def compute_accuracy(is_hit: Bools, class_presence: Bools, weights: Array) -> Floats:
    """Return the resampled fraction of labeled images that are hits, with shape `[1 + resample_count]`.

    Args:
        is_hit: Shape `[image_count]`. With the result of `compute_top_k_hits`, this is top-k accuracy.
        class_presence: Shape `[image_count, class_count]`. An image with no class is excluded.
        weights: The bootstrap weights.
    """
    image_indexes = np.flatnonzero(class_presence.any(axis=1))
    return compute_resampled_mean(image_indexes, weights, is_hit[image_indexes])


def compute_class_hits(rankings: Sequence[Ints], class_presence: Bools) -> Bools:
    """Return whether each class is both present and the top-1 prediction, with shape `[image_count, class_count]`.

    Args:
        rankings: As in `compute_top_k_hits`.
        class_presence: Shape `[image_count, class_count]`.
    """
    top_class_indexes = np.array([ranking[0] if len(ranking) else -1 for ranking in rankings])
    return np.asarray(class_presence & (top_class_indexes[:, None] == np.arange(class_presence.shape[1])))


def compute_class_recall(class_hits: Bools, class_presence: Bools, weights: Array) -> Floats:
    """Return the recall with shape `[class_count, 1 + resample_count]`. It is NaN where a class has no image.

    Args:
        class_hits: Shape `[image_count, class_count]`: whether the class is predicted.
        class_presence: The ground truth, with the same shape.
        weights: The bootstrap weights.
    """
    image_indexes, class_indexes = np.nonzero(class_presence)
    class_count = class_presence.shape[1]
    is_hit = class_hits[image_indexes, class_indexes]
    hit_counts = sum_by_group(class_indexes, image_indexes, weights, class_count, is_hit)
    return divide_or_nan(hit_counts, sum_by_group(class_indexes, image_indexes, weights, class_count))


def compute_class_ap(scores: Floats, class_presence: Bools, weights: Array, shared_class_indexes: Ints) -> Floats:
    """Return the AP with shape `[class_count, 1 + resample_count]`. It is NaN where a class has no image.

    Args:
        scores: Shape `[image_count, class_count]`. Further columns are ignored.
        class_presence: The ground truth, with shape `[image_count, class_count]`.
        weights: The bootstrap weights.
        shared_class_indexes: The columns of the classes that the model can predict. Any other class has an AP of 0.
    """
    class_ap = np.full((class_presence.shape[1], weights.shape[1]), np.nan)
    for class_index in np.flatnonzero(class_presence.any(axis=0)):
        ap = compute_ranking_ap(scores[:, class_index], class_presence[:, class_index], weights)
        class_ap[class_index] = ap if class_index in shared_class_indexes else np.where(np.isnan(ap), np.nan, 0)
    return class_ap


def compute_ranking_ap(scores: Floats, is_positive: Array, weights: Array) -> Floats:
    """Return the non-interpolated AP of one class, with shape `[1 + resample_count]`. It is NaN with no positive.

    Args:
        scores: Shape `[image_count]`. Tied scores share one threshold.
        is_positive: Shape `[image_count]`.
        weights: The bootstrap weights.
    """
    is_positive = is_positive.astype(bool)
    order, is_threshold = _rank_images(scores, is_positive, ~is_positive)
    return np.asarray(_average_ranked_precision(order, is_threshold, is_positive, weights))


def compute_auroc(
    scores: Floats, is_positive: Bools, is_negative: Bools, negative_counts: Floats, weights: Array
) -> Floats:
    """Return the area under one class's ROC curve, with shape `[1 + resample_count]`. A tie counts as half.

    Args:
        scores: Shape `[image_count]`.
        is_positive: Shape `[image_count]`, with at least one True.
        is_negative: Shape `[image_count]`. An image that is neither positive nor negative is excluded.
        negative_counts: The resampled number of negatives.
        weights: The bootstrap weights.
    """
    order, is_threshold = _rank_images(scores, is_positive, is_negative)
    misordered_counts, positive_counts = _count_misordered_pairs(order, is_threshold, is_positive, weights)
    return 1 - divide_or_nan(misordered_counts, positive_counts * negative_counts)


def _rank_images(scores: Floats, is_positive: Bools, is_negative: Bools) -> tuple[Ints, Bools]:
    """Return image indexes in descending order of score, and whether each is the last of a run of tied scores.

    The negatives under every positive are omitted. They affect no precision or misordered pair, and they are the
    majority if there are many classes.
    """
    image_indexes = np.flatnonzero(is_positive | (is_negative & (scores >= scores[is_positive].min(initial=np.inf))))
    order = image_indexes[np.argsort(-scores[image_indexes])]
    return order, np.diff(scores[order], append=-np.inf) != 0


@compile_kernel()
def _count_misordered_pairs(
    order: Array, is_threshold: Array, is_positive: Array, weights: Array
) -> tuple[Floats, Floats]:
    """Return the resampled numbers of pairs in which the negative outscores the positive, and of positives."""
    column_count = weights.shape[1]
    negative_counts = np.zeros(column_count, np.int32)
    tied_positive_counts = np.zeros(column_count, np.int32)
    tied_negative_counts = np.zeros(column_count, np.int32)
    misordered_counts = np.zeros(column_count)
    positive_counts = np.zeros(column_count)
    start = 0
    for end in np.flatnonzero(is_threshold) + 1:
        has_positive = False
        for rank in range(start, end):
            has_positive |= is_positive[order[rank]]
        for rank in range(start, end):
            image_weights = weights[order[rank]]
            counts = negative_counts
            if has_positive:
                counts = tied_positive_counts if is_positive[order[rank]] else tied_negative_counts
            for column in range(column_count):
                counts[column] += image_weights[column]
        if has_positive:
            misordered_counts += tied_positive_counts * (negative_counts + tied_negative_counts / 2)
            positive_counts += tied_positive_counts
            negative_counts += tied_negative_counts
            tied_positive_counts[:] = 0
            tied_negative_counts[:] = 0
        start = int(end)
    return misordered_counts, positive_counts


@compile_kernel(error_model="numpy")
def _average_ranked_precision(order: Array, is_threshold: Array, is_positive: Array, weights: Array) -> Floats:
    """`is_threshold` marks the last of each run of tied scores in `order`. The loops over resamples vectorize."""
    column_count = weights.shape[1]
    predicted_counts = np.zeros(column_count, np.int32)
    hit_counts = np.zeros(column_count, np.int32)
    previous_hit_counts = np.zeros(column_count, np.int32)
    precision_sums = np.zeros(column_count)
    has_new_hit = False
    for rank in range(len(order)):
        image_weights = weights[order[rank]]
        for column in range(column_count):
            predicted_counts[column] += image_weights[column]
        if is_positive[order[rank]]:
            has_new_hit = True
            for column in range(column_count):
                hit_counts[column] += image_weights[column]
        if has_new_hit and is_threshold[rank]:
            has_new_hit = False
            for column in range(column_count):
                precision = hit_counts[column] / max(predicted_counts[column], 1)
                precision_sums[column] += (hit_counts[column] - previous_hit_counts[column]) * precision
                previous_hit_counts[column] = hit_counts[column]
    for column in range(column_count):
        precision_sums[column] /= hit_counts[column]  # NaN without a positive
    return precision_sums
