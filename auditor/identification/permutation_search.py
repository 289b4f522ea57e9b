"""Finds a candidate under which a classifier separates the classes, but in another order than its names have.

A wrong order hides the correct preprocessing from the search, since confident answers then score worst. The order that
fits is only reported: selecting it would pass a model whose outputs are inverted.
"""

from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Ints
from auditor.identification.candidate_scoring import CandidateScorer, RecipeCandidate

_SCREENING_IMAGE_COUNT = 8
_MAX_FINALIST_COUNT = 3
_MAX_IMAGE_COUNT = 64
_MAX_CLASS_COUNT = 100


class ClassAssignment(NamedTuple):
    """The one-to-one pairing of model classes and dataset classes that agrees with the most labels."""

    model_class_indexes: Ints
    dataset_class_indexes: Ints
    correct_count: int


def find_best_separating_candidate(scorer: CandidateScorer) -> RecipeCandidate | None:
    """Return the classifier candidate that is most accurate under its best assignment. The earliest wins a tie."""
    screening_count = min(_SCREENING_IMAGE_COUNT, len(scorer.samples))
    candidates = [
        candidate
        for candidate, image_count in scorer.image_counts.items()
        if image_count >= screening_count
        and not candidate.model.recipe.input.invert
        and (candidate.model.class_count or 0) <= _MAX_CLASS_COUNT
    ]
    for image_count in (screening_count, min(_MAX_IMAGE_COUNT, len(scorer.samples))):
        counts = {other: assign_classes(scorer, other, image_count).correct_count for other in candidates}
        candidates = sorted(candidates, key=counts.__getitem__, reverse=True)[:_MAX_FINALIST_COUNT]
    return candidates[0] if candidates else None


def assign_classes(scorer: CandidateScorer, candidate: RecipeCandidate, image_count: int) -> ClassAssignment:
    """Solve the assignment problem on a classifier's confusion matrix for the first `image_count` images."""
    from scipy.optimize import linear_sum_assignment

    pairs = [
        (int(prediction.argmax()), class_index)
        for sample, prediction in zip(scorer.samples, scorer.compute_predictions(candidate, image_count), strict=False)
        if isinstance(prediction, np.ndarray)
        for class_index in sample.present_classes
    ]
    model_indexes, dataset_indexes = np.array(pairs, int).reshape(-1, 2).T
    model_classes, rows = np.unique(model_indexes, return_inverse=True)
    dataset_classes, columns = np.unique(dataset_indexes, return_inverse=True)
    counts = np.zeros((len(model_classes), len(dataset_classes)), int)
    np.add.at(counts, (rows, columns), 1)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    return ClassAssignment(model_classes[rows], dataset_classes[columns], int(counts[rows, columns].sum()))
