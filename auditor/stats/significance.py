"""Significance tests, and corrections for multiple comparisons.

`scipy.special` is imported on first use. `scipy.stats` offers the same distributions, but is much slower to import.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.estimate import Estimate

SIGNIFICANCE_LEVEL = 0.05
MIN_IMAGE_COUNT = 5
"""A smaller sample gets no bootstrap interval, and no bootstrapped difference in it is significant."""
_MIN_STANDARD_ERROR = 1e-9


class PairedTestResult(NamedTuple):
    mean: Estimate
    """The mean difference, with its t-interval."""
    p_value: float
    """One-sided, for the alternative that the mean exceeds zero."""


def run_paired_t_test(differences: Floats) -> PairedTestResult:
    """Test whether the mean of paired differences exceeds zero.

    Args:
        differences: Shape `[image_count]`. With fewer than two, the mean has no interval and the p-value is 1.
    """
    from scipy.special import stdtr, stdtrit

    count = len(differences)
    mean = float(np.mean(differences))
    if count < 2:
        return PairedTestResult(Estimate(round(mean, 6)), 1.0)
    standard_error = max(float(np.std(differences, ddof=1) / np.sqrt(count)), _MIN_STANDARD_ERROR)
    margin = standard_error * float(stdtrit(count - 1, 1 - SIGNIFICANCE_LEVEL / 2))
    t_test_p_value = float(stdtr(count - 1, -mean / standard_error))
    # The t-test's p-value approaches zero with the variance, however few the differences are.
    p_value = max(t_test_p_value, _compute_min_sign_test_p_value(int(np.count_nonzero(differences))))
    return PairedTestResult(Estimate.from_interval(mean, mean - margin, mean + margin), p_value)


def run_savage_test(values: Floats, is_member: Bools) -> float:
    """Return the one-sided p-value for members that are higher than the other `values`, of which there must be some.

    Savage's rank scores weight the highest values most, so the test also responds if only some members are high. The
    permutation distribution of their sum is approximated by the gamma distribution with its mean and variance.
    """
    from scipy.special import gammaincc

    count, member_count = len(values), int(is_member.sum())
    _, tie_indexes, tie_counts = np.unique(values, return_inverse=True, return_counts=True)
    scores_by_rank = np.cumsum(1 / np.arange(count, 0, -1))
    scores = (np.add.reduceat(scores_by_rank, np.cumsum(tie_counts) - tie_counts) / tie_counts)[tie_indexes]
    variance = float(scores.var()) * member_count * (count - member_count) / (count - 1)
    if variance < _MIN_STANDARD_ERROR:
        return 1.0
    return float(gammaincc(member_count**2 / variance, scores[is_member].sum() * member_count / variance))


def is_significant(p_value: float, comparison_count: int = 1) -> bool:
    """Test a one-sided p-value against one tail of `SIGNIFICANCE_LEVEL`, with the Bonferroni correction.

    Args:
        p_value: One-sided. The test is two-sided if the caller chose the direction from the data.
        comparison_count: Number of tests that share `SIGNIFICANCE_LEVEL`.
    """
    return bool(p_value < SIGNIFICANCE_LEVEL / 2 / max(comparison_count, 1))


def apply_holm_correction(p_values: Sequence[float]) -> list[bool]:
    """Return whether each test is significant, at a family-wise error rate of `SIGNIFICANCE_LEVEL`."""
    order = np.argsort(p_values, kind="stable")
    thresholds = SIGNIFICANCE_LEVEL / np.arange(len(order), 0, -1)
    is_rejected = np.logical_and.accumulate(np.array(p_values)[order] <= thresholds)
    return [bool(value) for value in is_rejected[np.argsort(order)]]


def compute_z_score(differences: Floats) -> float:
    """Return the observed difference divided by its bootstrap standard error, or 0 if either is undefined.

    Args:
        differences: Shape `[1 + resample_count]`. Index 0 holds the observed difference.
    """
    replicates = differences[1:][np.isfinite(differences[1:])]
    if not len(replicates) or not np.isfinite(differences[0]):
        return 0.0
    return float(differences[0] / max(float(replicates.std()), _MIN_STANDARD_ERROR))


def is_significantly_positive(differences: Floats, image_count: int, comparison_count: int = 1) -> bool:
    """Test whether a bootstrapped difference exceeds zero, with a Bonferroni-corrected one-sided t-test.

    Args:
        differences: Shape `[1 + resample_count]`. Index 0 holds the observed difference.
        image_count: Sample size. The result is False below `MIN_IMAGE_COUNT`.
        comparison_count: Number of tests that share `SIGNIFICANCE_LEVEL`.
    """
    from scipy.special import stdtr

    if image_count < MIN_IMAGE_COUNT:
        return False
    t_statistic = compute_z_score(differences) * np.sqrt(1 - 1 / image_count)
    return is_significant(float(stdtr(image_count - 1, -t_statistic)), comparison_count)


def has_min_discordant_count(discordant_count: int, comparison_count: int = 1) -> bool:
    """Test whether a sign test could be significant. The bootstrap is anticonservative with fewer discordant images.

    Args:
        discordant_count: Number of images on which the two models differ.
        comparison_count: Number of tests that share `SIGNIFICANCE_LEVEL`.
    """
    return is_significant(_compute_min_sign_test_p_value(discordant_count), comparison_count)


def is_significant_gain(
    differences: Floats, image_count: int, discordant_count: int | None = None, comparison_count: int = 1
) -> bool:
    """Test whether one model's metric exceeds another's, by both the bootstrap and the count of discordant images.

    Args:
        differences: Shape `[1 + resample_count]`: the first model's metric minus the second's, on shared resamples.
        image_count: Sample size.
        discordant_count: Number of images on which the models differ. Defaults to `image_count`, for a metric that
            has no outcome for each image.
        comparison_count: Number of tests that share `SIGNIFICANCE_LEVEL`.
    """
    if not has_min_discordant_count(image_count if discordant_count is None else discordant_count, comparison_count):
        return False
    return is_significantly_positive(differences, image_count, comparison_count)


def _compute_min_sign_test_p_value(discordant_count: int) -> float:
    """Return the probability that `discordant_count` random signs are all positive."""
    return 0.5**discordant_count
