"""The pairs of classes that the model confuses most often."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Bools, Ints
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_resampled_sum, divide_or_nan

_MAX_PAIR_COUNT = 10
_FREQUENT_PAIR_COUNT = 3
_MIN_IMAGE_COUNT = 4
_MIN_RATE = 0.05
_MAJOR_RATE = 0.25


@dataclass(frozen=True, eq=False)
class Confusion:
    true_class_index: int
    predicted_class_index: int
    image_indexes: Ints
    """The image of each misclassified item, in descending order of score."""
    true_class_support: int
    rate: Estimate
    """The fraction of the true class's items that are predicted as the other class."""
    severity: Severity | None
    """None unless its rate is significant."""


@dataclass(frozen=True)
class Confusions:
    misclassified_count: int
    pairs: tuple[Confusion, ...]
    """The most frequent first, and all that have a severity. Pairs that occur once are listed only if none repeats."""


def find_classifier_confusions(evaluation: SingleLabelEvaluation) -> Confusions:
    """Only an image with exactly one label can be misclassified."""
    has_one_label = evaluation.class_presence.sum(axis=1) == 1
    return _rank_confusions(evaluation, has_one_label[evaluation.outcomes.image_indexes])


def find_detector_confusions(evaluation: DetectionEvaluation) -> Confusions:
    """An undetected object is misclassified as the class of the best-scored class error on it."""
    return _rank_confusions(evaluation, np.ones(len(evaluation.outcomes), bool))


def _rank_confusions(evaluation: Evaluation, is_included: Bools) -> Confusions:
    """`is_included` selects among the rows of `evaluation.outcomes`."""
    outcomes = evaluation.outcomes
    rows = np.flatnonzero(is_included & outcomes.is_false_positive & outcomes.is_false_negative)
    images_by_pair = defaultdict(list)
    for row in rows[np.argsort(-outcomes.scores[rows], kind="stable")].tolist():
        pair = (int(outcomes.true_class_indexes[row]), int(outcomes.predicted_class_indexes[row]))
        images_by_pair[pair].append(outcomes.image_indexes[row])
    class_pairs = [pair for pair in images_by_pair if len(images_by_pair[pair]) > 1] or list(images_by_pair)
    class_pairs.sort(key=lambda pair: (-len(images_by_pair[pair]), pair))

    confusions = []
    weights = evaluation.bootstrap_weights
    for rank, (true_class_index, predicted_class_index) in enumerate(class_pairs):
        image_indexes = np.array(images_by_pair[true_class_index, predicted_class_index])
        image_count = evaluation.clusters.count_distinct(image_indexes)
        if rank >= _MAX_PAIR_COUNT and image_count < _MIN_IMAGE_COUNT:
            continue
        class_image_indexes = outcomes.image_indexes[outcomes.true_class_indexes == true_class_index]
        resampled_rate = divide_or_nan(
            compute_resampled_sum(image_indexes, weights), compute_resampled_sum(class_image_indexes, weights)
        )
        rate = compute_bootstrap_interval(resampled_rate, evaluation.clusters.count_distinct(class_image_indexes))
        severity = _assess_rate(rate, image_count, is_frequent=rank < _FREQUENT_PAIR_COUNT)
        if rank >= _MAX_PAIR_COUNT and severity is None:
            continue
        confusions.append(
            Confusion(true_class_index, predicted_class_index, image_indexes, len(class_image_indexes), rate, severity)
        )
    return Confusions(sum(map(len, images_by_pair.values())), tuple(confusions))


def _assess_rate(rate: Estimate, image_count: int, *, is_frequent: bool) -> Severity | None:
    """A pair that is not among the most frequent is one of many, so its whole interval must be major."""
    if image_count < _MIN_IMAGE_COUNT or (rate.low or 0) < (_MIN_RATE if is_frequent else _MAJOR_RATE):
        return None
    return Severity.MAJOR if rate.value >= _MAJOR_RATE else Severity.MINOR
