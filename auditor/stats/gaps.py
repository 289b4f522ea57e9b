"""Tests whether a metric in [0, 1] is lower on one subset of the data than on another."""

import numpy as np

from auditor.stats.bootstrap import ResampledMetric
from auditor.stats.bounds import TAIL_PROBABILITY, compute_rate_bounds
from auditor.stats.significance import is_significantly_positive

MIN_SUBSET_IMAGE_COUNT = 3
_MIN_T_TEST_IMAGE_COUNT = 10


def is_significantly_lower(subset: ResampledMetric, other: ResampledMetric, comparison_count: int = 1) -> bool:
    """Test whether `subset` is lower than `other`, with a Bonferroni correction for `comparison_count` tests.

    Either the corrected intervals are disjoint, which shows a total failure on very few images, or the bootstrap t-test
    is significant. A subset that always fails has no variance, so the t-test also needs Newcombe's interval to agree.
    """
    image_count = min(subset.image_count, other.image_count)
    gap = other.values - subset.values
    if image_count < MIN_SUBSET_IMAGE_COUNT or not gap[0] > 0:
        return False

    def compute_margins(tail_probability: float) -> tuple[float, float]:
        return (
            compute_rate_bounds(*subset, tail_probability).high - subset.values[0],
            other.values[0] - compute_rate_bounds(*other, tail_probability).low,
        )

    return bool(
        gap[0] > sum(compute_margins(TAIL_PROBABILITY / max(comparison_count, 1)))
        or (
            image_count >= _MIN_T_TEST_IMAGE_COUNT
            and gap[0] > np.hypot(*compute_margins(TAIL_PROBABILITY))
            and is_significantly_positive(gap, image_count, comparison_count)
        )
    )
