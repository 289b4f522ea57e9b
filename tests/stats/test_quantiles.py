import numpy as np
import pytest
from scipy.stats import quantile_test

from auditor.stats.quantiles import estimate_median


@pytest.mark.parametrize("count", [6, 7, 30])
def test_estimate_median_equals_scipy(count):
    values = np.random.default_rng(0).lognormal(size=count)

    estimate = estimate_median(values)

    assert (estimate.low, estimate.high) == pytest.approx(tuple(quantile_test(values).confidence_interval()), abs=1e-6)


def test_estimate_median_has_no_interval_under_six_values():
    assert estimate_median(np.arange(5.0)).low is None
