"""Score thresholds that can differ by class."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Thresholds:
    """The minimum score of a positive prediction of each class.

    It does not convert to a number, so that code that ignores the class fails the type check.
    """

    default: float
    """For the classes that `value_by_class` lacks."""
    value_by_class: Mapping[int, float] = field(default_factory=dict)
    """By class index."""

    def get_value(self, class_index: int) -> float:
        return self.value_by_class.get(class_index, self.default)

    def get_values(self, class_indexes: Ints) -> Floats:
        """Return the threshold of each of `class_indexes`, with the same shape."""
        values = np.full(max(self.value_by_class, default=-1) + 2, self.default, np.float64)
        values[list(self.value_by_class)] = list(self.value_by_class.values())
        return values[np.minimum(class_indexes, len(values) - 1)]

    def is_reached(self, scores: Floats, class_indexes: Ints | None = None) -> Bools:
        """Return whether each score is a positive prediction, compared in the precision of `scores`.

        Args:
            scores: Any shape.
            class_indexes: The class of each score. By default, the last axis of `scores` is the class.
        """
        values = self.get_values(np.arange(scores.shape[-1]) if class_indexes is None else class_indexes)
        return np.asarray(scores >= values.astype(np.result_type(scores, 0.0)))

    def limit_values(self, max_value: float) -> Self:
        """Lower every threshold that exceeds `max_value` to it."""
        value_by_class = {class_index: min(value, max_value) for class_index, value in self.value_by_class.items()}
        return type(self)(min(self.default, max_value), value_by_class)
