"""How far the output tensors of two graphs differ, before any decoding."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.arrays import Array
from auditor.core.errors import InferenceError


@dataclass(frozen=True)
class OutputDifference:
    name: str
    """In the baseline."""
    image_count: int
    """The images on which both tensors have the same shape, and finite values."""
    max_difference: float
    mean_difference: float
    relative_error: float
    """The norm of the differences divided by that of the baseline's values, over all images."""


def compare_raw_outputs(
    baseline: ModelUnderComparison, candidate: ModelUnderComparison, image_indexes: Sequence[int]
) -> tuple[OutputDifference, ...]:
    """Run each model with its own preprocessing. Outputs are paired by name or, if the names differ, by index."""
    statistics = defaultdict[str, list[tuple[float, ...]]](list)
    for image_index in image_indexes:
        pixels = baseline.context.require_image(image_index).read()
        with contextlib.suppress(InferenceError):  # the setup section reports inference failures
            first, second = (
                model.context.require_engine().run_image(pixels).outputs for model in (baseline, candidate)
            )
            if first.keys() != second.keys() and len(first) == len(second):
                second = dict(zip(first, second.values(), strict=True))
            for name in first:
                if name in second and (entry := _compare_tensors(first[name], second[name])):
                    statistics[name].append(entry)
    differences = []
    for name, entries in statistics.items():
        maxima, means, squared_errors, squared_values = np.array(entries).T
        relative_error = np.sqrt(squared_errors.sum() / (squared_values.sum() or 1))
        differences.append(
            OutputDifference(name, len(entries), float(maxima.max()), float(means.mean()), float(relative_error))
        )
    return tuple(differences)


def _compare_tensors(first: Array, second: Array) -> tuple[float, ...] | None:
    if first.shape != second.shape or not first.size:
        return None
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.subtract(first, second, dtype=np.float64))
    if not np.isfinite(differences).all():
        return None
    squared_norms = (float(np.square(values, dtype=np.float64).sum()) for values in (differences, first))
    return float(differences.max()), float(differences.mean()), *squared_norms
