"""Selects the subject and context pairs that the two remedies for contextual bias train on."""

from typing import NamedTuple

import numpy as np

from auditor.checks.co_occurrence import (
    MIN_CO_OCCURRENCE_COUNT,
    ClassPair,
    find_frequent_pairs,
    measure_contextual_bias,
)
from auditor.core.arrays import Array, Bools, Floats
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.text import format_list
from auditor.metrics.classification import compute_ranking_ap
from auditor.remedies.base import RemedyInputs

MAX_PAIR_COUNT = 20
MIN_BIAS_RATIO = 1.1


class PairSubsets(NamedTuple):
    """The images with the subject, without its context and with it."""

    is_exclusive: Bools
    is_co_occurring: Bools


def select_biased_pairs(inputs: RemedyInputs, *, requires_context_class: bool) -> list[ClassPair]:
    """Return the user's pairs or, for each subject, the context with the highest bias ratio (Singh et al., 2020).

    Args:
        inputs: The training set.
        requires_context_class: Whether the model must have the context's class as well as the subject's.
    """
    evaluation = inputs.evaluation
    class_names = evaluation.dataset.class_names

    def diagnose_pair(pair: ClassPair) -> str:
        required_indexes = pair if requires_context_class else pair[:1]
        if missing_names := [class_names[index] for index in required_indexes if index not in inputs.trainable_classes]:
            return f"the model has no single class for {format_list(missing_names)}"
        if not all(subset.any() for subset in split_by_context(evaluation.class_presence, pair)):
            return "the training images must show the subject both with and without its context"
        return ""

    for pair in inputs.pairs:
        if cause := diagnose_pair(pair):
            subject = format_parameter("pairs", "=".join(class_names[index] for index in pair))
            raise ParameterError(subject, cause, "Leave this pair out.")
    if inputs.pairs:
        return list(inputs.pairs)
    biases = (
        measure_contextual_bias(evaluation, pair) for pair in find_frequent_pairs(evaluation) if not diagnose_pair(pair)
    )
    ratios = {bias.pair: bias.bias_ratio.value for bias in biases if bias.bias_ratio is not None}
    ascending_pairs = sorted(ratios, key=ratios.__getitem__)
    best_by_subject = {pair.subject_class_index: pair for pair in ascending_pairs if ratios[pair] >= MIN_BIAS_RATIO}
    if not best_by_subject:
        raise DataError(
            evaluation.dataset.source,
            f"no class has a bias ratio of {MIN_BIAS_RATIO:g} or more, "
            f"with {MIN_CO_OCCURRENCE_COUNT} co-occurring images and one exclusive image",
            f"Name a subject and its context with {format_parameter('pairs')}.",
        )
    return sorted(best_by_subject.values(), key=lambda pair: -ratios[pair])[:MAX_PAIR_COUNT]


def split_by_context(class_presence: Bools, pair: ClassPair) -> PairSubsets:
    has_subject = class_presence[:, pair.subject_class_index]
    has_context = class_presence[:, pair.context_class_index]
    return PairSubsets(has_subject & ~has_context, has_subject & has_context)


def compute_pair_ap(
    scores: Floats, class_presence: Bools, pair: ClassPair, weights: Array, *, is_balanced: bool = False
) -> Floats:
    """Return exclusive and co-occur AP, `[2, weights.shape[1]]`. The negatives are all images without the subject.

    With `is_balanced`, the negatives that have the context are repeated until it is as common among them as overall.
    """
    if is_balanced:
        weights = weights * _compute_repeat_counts(class_presence, pair)[:, None]
    ap = np.full((2, weights.shape[1]), np.nan)
    for row, is_positive in zip(ap, split_by_context(class_presence, pair), strict=True):
        if is_positive.any():
            is_ranked = is_positive | ~class_presence[:, pair.subject_class_index]
            row[:] = compute_ranking_ap(scores[is_ranked], is_positive[is_ranked], weights[is_ranked])
    return ap


def _compute_repeat_counts(class_presence: Bools, pair: ClassPair) -> Array:
    has_subject, has_context = class_presence[:, list(pair)].T
    is_context_only = has_context & ~has_subject
    expected_count = (~has_context & ~has_subject).sum() * has_context.sum() / max((~has_context).sum(), 1)
    repeat_count = max(round(expected_count / max(is_context_only.sum(), 1)), 1)
    return np.where(is_context_only, repeat_count, 1).astype(np.int32)
