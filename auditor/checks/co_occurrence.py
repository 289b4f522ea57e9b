"""Which classes co-occur, and how a model's scores differ when they do (Singh et al., 2020).

These statistics are observational. Object size and scene confound them, so they produce no finding.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.estimate import Estimate
from auditor.evaluation.base import Evaluation
from auditor.metrics.classification import compute_ranking_ap
from auditor.stats.bootstrap import clip_interval, compute_bootstrap_interval, compute_resampled_sum, divide_or_nan

MIN_CO_OCCURRENCE_COUNT = 8
_MIN_CO_OCCURRENCE_FRACTION = 0.2


class ClassPair(NamedTuple):
    subject_class_index: int
    context_class_index: int


class SubsetMetrics(NamedTuple):
    """Some of a class's images, ranked against all images without the class. None if either set is empty."""

    image_count: int
    ap: float | None
    auroc: float | None


@dataclass(frozen=True)
class ContextualBias:
    pair: ClassPair
    co_occurring: SubsetMetrics
    exclusive: SubsetMetrics
    bias_ratio: Estimate | None
    """The subject's mean score in co-occurring images, divided by that in exclusive ones. None if undefined."""


def find_frequent_pairs(evaluation: Evaluation) -> list[ClassPair]:
    """Return the pairs whose context is in at least a fifth of the subject's images, the most consistent first."""
    from scipy.sparse import csr_array

    distinct_indexes = evaluation.clusters.select_distinct(np.arange(len(evaluation.dataset.samples)))
    class_indexes = np.flatnonzero(evaluation.class_presence.sum(axis=0) >= MIN_CO_OCCURRENCE_COUNT)
    presence = csr_array(evaluation.class_presence[np.ix_(distinct_indexes, class_indexes)], dtype=np.int64)
    counts = (presence.T @ presence).tocoo()
    fractions = counts.data / counts.diagonal()[counts.row]
    subject_indexes, context_indexes = class_indexes[counts.row], class_indexes[counts.col]
    pair_indexes = np.flatnonzero(
        (subject_indexes != context_indexes)
        & (counts.data >= MIN_CO_OCCURRENCE_COUNT)
        & (fractions >= _MIN_CO_OCCURRENCE_FRACTION)
        & np.isin(subject_indexes, evaluation.class_map.shared_class_indexes)
    )
    keys = np.array([context_indexes, subject_indexes, -fractions * np.sqrt(counts.data)])
    pair_indexes = pair_indexes[np.lexsort(keys[:, pair_indexes])]
    return [ClassPair(int(subject_indexes[index]), int(context_indexes[index])) for index in pair_indexes]


def measure_contextual_bias(evaluation: Evaluation, pair: ClassPair) -> ContextualBias:
    scores = evaluation.image_scores[:, pair.subject_class_index]
    has_subject = evaluation.class_presence[:, pair.subject_class_index]
    has_context = evaluation.class_presence[:, pair.context_class_index]
    weights = evaluation.bootstrap_weights

    def compute_mean_score(is_in_subset: Bools) -> Floats:
        image_indexes = np.flatnonzero(is_in_subset)
        return divide_or_nan(
            compute_resampled_sum(image_indexes, weights, scores[image_indexes]),
            compute_resampled_sum(image_indexes, weights),
        )

    def measure_subset(is_in_subset: Bools) -> SubsetMetrics:
        image_count = int(is_in_subset.sum())
        if not image_count or has_subject.all():
            return SubsetMetrics(image_count, None, None)
        is_ranked = is_in_subset | ~has_subject
        is_positive = is_in_subset[is_ranked]
        ap = compute_ranking_ap(scores[is_ranked], is_positive, np.ones((len(is_positive), 1), np.uint8))
        return SubsetMetrics(image_count, float(ap[0]), compute_auroc(scores[is_ranked], is_positive))

    is_co_occurring = has_subject & has_context
    is_exclusive = has_subject & ~has_context
    co_occurring = measure_subset(is_co_occurring)
    exclusive = measure_subset(is_exclusive)
    ratios = divide_or_nan(compute_mean_score(is_co_occurring), compute_mean_score(is_exclusive))
    image_count = min(map(evaluation.clusters.count_distinct, (is_co_occurring, is_exclusive)))
    bias_ratio = compute_bootstrap_interval(ratios, image_count, is_bounded=False) if np.isfinite(ratios[0]) else None
    return ContextualBias(pair, co_occurring, exclusive, bias_ratio and clip_interval(bias_ratio, 0))


def compute_auroc(scores: Floats, is_positive: Bools) -> float:
    """Return the probability that a positive outscores a negative. A tie counts half."""
    negative_scores = np.sort(scores[~is_positive])
    lower_counts = np.searchsorted(negative_scores, scores[is_positive], "left")
    lower_or_equal_counts = np.searchsorted(negative_scores, scores[is_positive], "right")
    return float((lower_counts + lower_or_equal_counts).mean() / 2 / len(negative_scores))
