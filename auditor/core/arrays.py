"""Aliases for the array types that cross module boundaries, and functions that NumPy lacks."""

from collections.abc import Collection, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]
"""An EXIF-oriented RGB image, `[height, width, 3]`."""


def are_close(actual: Array, expected: Array) -> bool:
    """Test whether two tensors are equal up to floating-point error, with a tolerance that follows their dtype."""
    if actual.shape != expected.shape:
        return False
    tolerance = 2e-2 if expected.dtype == np.float16 else 1e-3
    magnitude = min(float(np.abs(expected, dtype=np.float64).max(initial=0)), 1.0)
    return bool(np.allclose(actual, expected, rtol=tolerance, atol=tolerance * magnitude))


def compute_offsets(sequences: Collection[Sized]) -> Ints:
    """Return the index at which each sequence starts in their concatenation, and then the total length."""
    return np.cumulative_sum(np.fromiter(map(len, sequences), np.int64, len(sequences)), include_initial=True)


def argsort_stable(values: Array) -> Ints:
    """Return `np.argsort(values, kind="stable")` for a vector, several times faster if it is long.

    NumPy vectorizes only its unstable sort, so a second unstable sort restores the order within each run of ties.
    """
    order = np.argsort(values)
    sorted_values = values[order]
    # NaNs sort last, and are ties of each other.
    is_run_start = (sorted_values[1:] != sorted_values[:-1]) & (sorted_values[:-1] == sorted_values[:-1])
    run_offsets = np.cumulative_sum(is_run_start, dtype=np.int64, include_initial=True)[: len(order)] * len(order)
    return np.sort(run_offsets + order) - run_offsets
