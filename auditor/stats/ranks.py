"""Ranks. Importing `scipy.stats` for its `rankdata` would add half a second to every audit."""

import numpy as np

from auditor.core.arrays import Array, Floats


def compute_ranks(values: Array) -> Floats:
    """Return the ranks along axis 0, from 1. Tied values share their mean rank."""
    return np.apply_along_axis(_rank_vector, 0, values) if values.size else np.zeros(values.shape)


def _rank_vector(values: Array) -> Floats:
    _, tie_indexes, tie_counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(tie_counts) - (tie_counts - 1) / 2)[tie_indexes])
