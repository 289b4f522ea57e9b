import numpy as np
import pytest
from scipy.stats import binom, binomtest

from auditor.stats.bootstrap import (
    compute_bootstrap_interval,
    compute_paired_interval,
    compute_resampled_mean,
    compute_wilson_interval,
    draw_bootstrap_weights,
)


def test_bootstrap_interval_of_unanimous_sample_is_exact_binomial_interval():
    interval = compute_bootstrap_interval(np.ones(50), image_count=6)

    assert interval.low == pytest.approx(0.025 ** (1 / 6), abs=1e-6)


def test_bootstrap_interval_is_omitted_below_min_image_count():
    assert compute_bootstrap_interval(np.ones(50), image_count=4).low is None


def test_wilson_interval_equals_scipy():
    expected = binomtest(7, 20).proportion_ci(method="wilson")

    interval = compute_wilson_interval(7, 20)

    assert interval.low == pytest.approx(expected.low, abs=1e-6)
    assert interval.high == pytest.approx(expected.high, abs=1e-6)


@pytest.mark.parametrize("trial_count", [20, 100, 1000])
@pytest.mark.parametrize("rate", [0.5, 0.9, 0.97, 0.99])
def test_wilson_interval_has_exact_coverage_of_93_percent(trial_count, rate):
    intervals = [compute_wilson_interval(count, trial_count) for count in range(trial_count + 1)]

    covering_counts = [count for count, interval in enumerate(intervals) if interval.low <= rate <= interval.high]

    assert binom.pmf(covering_counts, trial_count, rate).sum() >= 0.93


@pytest.mark.parametrize("false_positive_count", [1, 5, 200])
def test_paired_interval_includes_zero_if_one_image_differs(false_positive_count):
    weights = draw_bootstrap_weights(18, seed=0)
    image_indexes = np.r_[np.arange(18), np.zeros(false_positive_count, int)]
    precision = compute_resampled_mean(image_indexes, weights, np.arange(len(image_indexes)) < 18)

    interval = compute_paired_interval(precision, np.ones_like(precision), 18)

    assert interval.low < interval.value < 0 <= interval.high


@pytest.mark.parametrize(("image_count", "loss_rate"), [(20, 0.05), (20, 0.16), (100, 0.03), (100, 0.2)])
def test_paired_interval_covers_one_sided_loss(image_count, loss_rate):
    image_indexes = np.arange(image_count)
    weights = draw_bootstrap_weights(image_count, seed=0)
    coverage = 0

    for loss_count in range(image_count + 1):
        accuracy = compute_resampled_mean(image_indexes, weights, image_indexes >= loss_count)
        interval = compute_paired_interval(accuracy, np.ones_like(accuracy), image_count)
        coverage += binom.pmf(loss_count, image_count, loss_rate) * (interval.low <= -loss_rate <= interval.high)

    assert coverage >= 0.93
