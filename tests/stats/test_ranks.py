import numpy as np
import pytest
from scipy.stats import rankdata

from auditor.stats.ranks import compute_ranks


@pytest.mark.parametrize("shape", [(1,), (40,), (40, 3), (0, 3), (5, 0)])
def test_compute_ranks_equals_scipy_with_ties(shape):
    values = np.random.default_rng(0).integers(8, size=shape).astype(np.float32)

    np.testing.assert_array_equal(compute_ranks(values), rankdata(values, axis=0))
