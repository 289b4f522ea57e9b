"""The array functions that NumPy lacks."""

import numpy as np
import pytest

from auditor.core.arrays import argsort_stable


@pytest.mark.parametrize("length", [0, 1, 2, 17, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_argsort_stable_equals_numpy_with_ties_and_special_values(length, dtype):
    choices = np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, *range(1, 20)], dtype)
    values = np.random.default_rng(length).choice(choices, length)

    assert argsort_stable(values).tolist() == np.argsort(values, kind="stable").tolist()
