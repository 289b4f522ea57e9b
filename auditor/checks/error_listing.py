"""The type and cause of each of a model's errors."""

from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Ints
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.evaluation.outcomes import NO_INDEX, OutcomeTable
from auditor.metrics.tide import NO_ERROR, TideErrorType


@dataclass(frozen=True, eq=False)
class ErrorListing:
    """Arrays that are parallel to the rows of `outcomes`, so that the list and the confusion matrix agree."""

    outcomes: OutcomeTable
    error_types: Ints
    """A detector's `TideErrorType`, or `NO_ERROR`. A false negative has one only if TIDE counts it as an error."""
    miss_reasons: Ints
    """The `MissReason` of a detector's false negative, and otherwise `MissReason.DETECTED`."""
    annotation_indexes: Ints
    """The row's own annotation or, for a false positive, the one that its type refers to. Otherwise `NO_INDEX`."""

    def sort_error_rows(self) -> Ints:
        """Return the rows of the false positives in descending order of score, then the other errors."""
        outcomes = self.outcomes
        rows = np.argsort(np.where(outcomes.is_false_positive, -outcomes.scores, np.inf), kind="stable")
        return rows[~outcomes.is_true_positive[rows]]


def list_errors(evaluation: Evaluation) -> ErrorListing:
    outcomes = evaluation.outcomes
    error_types = np.full(len(outcomes), NO_ERROR)
    miss_reasons = np.full(len(outcomes), MissReason.DETECTED)
    annotation_indexes = outcomes.annotation_indexes.copy()
    if isinstance(evaluation, DetectionEvaluation):
        errors = evaluation.tide_errors
        rows = np.flatnonzero(outcomes.is_false_negative)
        miss_reasons[rows] = evaluation.miss_reasons[annotation_indexes[rows]]
        error_types[rows[errors.is_missed[annotation_indexes[rows]]]] = TideErrorType.MISSED
        rows = np.flatnonzero(outcomes.is_false_positive)
        error_types[rows] = errors.error_types[outcomes.detection_indexes[rows]]
        rows = rows[(annotation_indexes[rows] == NO_INDEX) & (error_types[rows] != TideErrorType.BACKGROUND)]
        annotation_indexes[rows] = errors.annotation_indexes[outcomes.detection_indexes[rows]]
    return ErrorListing(outcomes, error_types, miss_reasons, annotation_indexes)
