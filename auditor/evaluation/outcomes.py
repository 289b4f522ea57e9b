"""The true positives, false positives and false negatives of an evaluation, as one table."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints

BACKGROUND = -1
"""In place of a class index: no ground truth, or no prediction."""
NO_INDEX = -1
"""In place of the index of an annotation or a detection."""


class ConfusionCells(NamedTuple):
    """The cells of a confusion matrix that are not zero, as parallel arrays. A class may be `BACKGROUND`."""

    true_class_indexes: Ints
    predicted_class_indexes: Ints
    counts: Ints


@dataclass(frozen=True, eq=False)
class OutcomeTable:
    """Parallel arrays with one row for each entry of the confusion matrix, ordered by image.

    Each ground-truth item and each prediction that reaches its threshold is in exactly one row.

    | True class | Predicted class | The row is |
    |---|---|---|
    | a | a | a true positive of a |
    | a | b | a false negative of a, and a false positive of b |
    | a | `BACKGROUND` | a false negative of a |
    | `BACKGROUND` | b | a false positive of b |
    """

    image_indexes: Ints
    true_class_indexes: Ints
    predicted_class_indexes: Ints
    """A single-label classifier's may be past the dataset's classes: see `Evaluation.get_class_name`."""
    scores: Floats
    """The prediction's score or, without a prediction, the best score of the true class."""
    annotation_indexes: Ints
    """Rows of a detection evaluator's annotation table, and otherwise `NO_INDEX`."""
    detection_indexes: Ints
    """Rows of a detection evaluator's detection table, and otherwise `NO_INDEX`."""

    def __len__(self) -> int:
        return len(self.image_indexes)

    @classmethod
    def from_columns(
        cls,
        image_indexes: Ints,
        true_class_indexes: Ints | int,
        predicted_class_indexes: Ints | int,
        scores: Floats,
        annotation_indexes: Ints | int = NO_INDEX,
        detection_indexes: Ints | int = NO_INDEX,
    ) -> Self:
        """Build a table in which a scalar argument fills its column."""
        columns = (true_class_indexes, predicted_class_indexes, scores, annotation_indexes, detection_indexes)
        return cls(*np.broadcast_arrays(image_indexes, *columns))

    @classmethod
    def concatenate(cls, tables: Iterable[Self]) -> Self:
        """Join `tables`, and sort the rows by image."""
        columns_by_table = [[getattr(table, column.name) for column in fields(cls)] for table in tables]
        columns = [np.concatenate(parts) for parts in zip(*columns_by_table, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return cls(*(column[order] for column in columns))

    @functools.cached_property
    def is_true_positive(self) -> Bools:
        return np.asarray(self.true_class_indexes == self.predicted_class_indexes)

    @functools.cached_property
    def is_false_positive(self) -> Bools:
        return np.asarray(~self.is_true_positive & (self.predicted_class_indexes != BACKGROUND))

    @functools.cached_property
    def is_false_negative(self) -> Bools:
        return np.asarray(~self.is_true_positive & (self.true_class_indexes != BACKGROUND))

    def count_cells(self) -> ConfusionCells:
        """Return the confusion matrix, sorted by true class and then by predicted class."""
        column_count = int(self.predicted_class_indexes.max(initial=0)) + 2
        keys = (self.true_class_indexes + 1) * column_count + self.predicted_class_indexes + 1
        cell_keys, counts = np.unique(keys, return_counts=True)
        return ConfusionCells(cell_keys // column_count - 1, cell_keys % column_count - 1, counts)
