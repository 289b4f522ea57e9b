"""Ranks a classifier's labels for review, and decides whether its disagreements are evidence against them."""

from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.integrity.label_noise import (
    compute_multi_label_error_probabilities,
    compute_single_label_error_probabilities,
)

MAX_QUEUE_LENGTH = 10_000
_MIN_PRIORITY = 0.001
_MIN_CONFIRMED_SCORE = 0.999
_MIN_AGREEMENT = 0.5
_MIN_AGREEMENT_FOR_EVIDENCE = 0.78
_MIN_CLASS_AGREEMENT = 0.5
_CONFIDENCE_QUANTILE_BOUNDS = (0.2, 0.5)
_QUANTILE_PER_ERROR_RATE = 4
_MARGIN_TOLERANCE = 0.9
_MIN_SUSPECT_COUNT = 3
_MIN_SUSPECT_FRACTION = 0.25
_CHANCE_SUSPECT_FRACTION = 0.2
"""About the most of a model's own errors that are as confident as its usual correct answer."""
_SIGNIFICANCE_LEVEL = 0.05
_MIN_PROBABILITY = 1e-30
_MAX_LOGIT = 16
"""A float32 sigmoid rounds to 1 beyond it."""


@dataclass(frozen=True, eq=False)
class LabelQueue:
    """Parallel arrays in descending order of priority. An entry is an image or, if multi-label, an image and class."""

    image_indexes: Ints
    given_classes: Ints
    """-1 where a label seems to be missing."""
    suggested_classes: Ints
    """The most probable other class. -1 where a label seems to be spurious."""
    probabilities: Floats
    """The model's probability of the given class or, without one, of the suggested class."""
    priorities: Floats
    is_disputed: Bools
    """The model's prediction differs from the label."""
    is_suspect: Bools
    """The model contradicts the label as confidently as it confirms others, in a class that it mostly gets right."""
    disputed_count: int
    suspect_count: int
    label_count: int
    """The number of given labels that were ranked."""
    agreement: float
    """Top-1 accuracy or, if multi-label, the F1 score at a threshold of 0.5."""
    has_evidence: bool
    """Whether the disagreements look like wrong labels, and not like the errors of a model."""

    def __len__(self) -> int:
        return len(self.image_indexes)

    @property
    def is_model_weak(self) -> bool:
        return self.agreement < _MIN_AGREEMENT


def rank_single_labels(probabilities: Floats, labels: Ints, image_indexes: Ints) -> LabelQueue:
    """Build the queue of a single-label classifier.

    Args:
        probabilities: `[images, classes]`, with at least two classes. A row's remainder belongs to unlisted classes.
        labels: `[images]`.
        image_indexes: `[images]`: the index of each row in the dataset.
    """
    rows = np.arange(len(labels))
    label_probabilities = probabilities[rows, labels]
    other_probabilities = probabilities.copy()
    other_probabilities[rows, labels] = -1
    suggested_classes = other_probabilities.argmax(axis=1)
    margins = _compute_log_ratios(label_probabilities, probabilities[rows, suggested_classes])
    is_agreed = margins > 0
    class_count = probabilities.shape[1]
    predicted_classes = np.where(is_agreed, labels, suggested_classes)
    # Leaving the image itself out keeps a class with one image testable.
    other_counts = np.bincount(labels, minlength=class_count)[labels] - 1
    has_recall = np.bincount(labels, is_agreed, class_count)[labels] >= _MIN_CLASS_AGREEMENT * other_counts
    other_counts = np.bincount(predicted_classes, minlength=class_count)[predicted_classes] - 1
    agreed_counts = np.bincount(predicted_classes, is_agreed, class_count)[predicted_classes]
    is_reliable = has_recall & (agreed_counts >= _MIN_CLASS_AGREEMENT * other_counts)
    return _build_queue(
        (image_indexes, labels, suggested_classes),
        label_probabilities,
        compute_single_label_error_probabilities(probabilities, labels),
        is_suspect=is_reliable & (-margins >= _find_confident_margin(margins)),
        is_disputed=~is_agreed,
        label_count=len(labels),
        agreement=float(is_agreed.mean()),
    )


def rank_multi_labels(probabilities: Floats, is_labeled: Bools, image_indexes: Ints, class_indexes: Ints) -> LabelQueue:
    """Build the queue of a multi-label classifier.

    Args:
        probabilities: `[images, classes]`.
        is_labeled: `[images, classes]`.
        image_indexes: `[images]`: the index of each row in the dataset.
        class_indexes: `[classes]`: the index of each column in the dataset.
    """
    logits = _compute_log_ratios(probabilities, 1 - probabilities).clip(-_MAX_LOGIT, _MAX_LOGIT)
    is_predicted = logits > 0
    hit_counts = 2 * (is_predicted & is_labeled).sum(axis=0)
    total_counts = is_predicted.sum(axis=0) + is_labeled.sum(axis=0)
    is_suspect = (hit_counts >= _MIN_CLASS_AGREEMENT * total_counts) & np.where(
        is_labeled,
        -logits >= _find_confident_margin(-logits[~is_labeled]),
        logits >= _find_confident_margin(logits[is_labeled]),
    )
    columns = (
        np.repeat(image_indexes, len(class_indexes)),
        np.where(is_labeled, class_indexes, -1).ravel(),
        np.where(is_labeled, -1, class_indexes).ravel(),
    )
    return _build_queue(
        columns,
        probabilities.ravel(),
        compute_multi_label_error_probabilities(probabilities, is_labeled).ravel(),
        is_suspect=is_suspect.ravel(),
        is_disputed=(is_predicted != is_labeled).ravel(),
        label_count=int(is_labeled.sum()),
        agreement=float(hit_counts.sum() / max(total_counts.sum(), 1)),
    )


def _compute_log_ratios(numerators: Floats, denominators: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(numerators, _MIN_PROBABILITY) / np.maximum(denominators, _MIN_PROBABILITY)))


def _find_confident_margin(margins: Floats) -> float:
    """Return a quantile of the positive `margins`, which rises with the error rate to exclude the model's errors."""
    is_agreed = margins > 0
    if not is_agreed.any():
        return np.inf
    quantile = np.clip(_QUANTILE_PER_ERROR_RATE * (1 - is_agreed.mean()), *_CONFIDENCE_QUANTILE_BOUNDS)
    return _MARGIN_TOLERANCE * float(np.quantile(margins[is_agreed], quantile))


def _build_queue(
    index_columns: tuple[Ints, Ints, Ints],
    probabilities: Floats,
    priorities: Floats,
    *,
    is_suspect: Bools,
    is_disputed: Bools,
    label_count: int,
    agreement: float,
) -> LabelQueue:
    from scipy.special import bdtrc

    # A model whose scores are all 0 or 1 is as confident in its errors as in its correct predictions.
    is_informative = agreement >= _MIN_AGREEMENT_FOR_EVIDENCE and not np.isin(probabilities, (0, 1)).all()
    is_suspect = is_suspect & is_disputed & is_informative
    suspect_count = int(is_suspect.sum())
    disputed_count = int(is_disputed.sum())
    has_evidence = (
        suspect_count >= max(_MIN_SUSPECT_COUNT, _MIN_SUSPECT_FRACTION * disputed_count)
        and bdtrc(suspect_count - 1, disputed_count, _CHANCE_SUSPECT_FRACTION) < _SIGNIFICANCE_LEVEL
    )
    label_scores = np.where(index_columns[1] >= 0, probabilities, 1 - probabilities)
    rows = np.flatnonzero(is_disputed | (priorities >= _MIN_PRIORITY) | (label_scores < _MIN_CONFIRMED_SCORE))
    # Priorities saturate at 1, where the score still orders the entries.
    rows = rows[np.lexsort((label_scores[rows], -priorities[rows]))][:MAX_QUEUE_LENGTH]
    image_indexes, given_classes, suggested_classes = (column[rows] for column in index_columns)
    return LabelQueue(
        image_indexes,
        given_classes,
        suggested_classes,
        probabilities[rows],
        priorities[rows],
        is_disputed[rows],
        is_suspect[rows],
        disputed_count,
        suspect_count,
        label_count,
        agreement,
        bool(has_evidence),
    )
