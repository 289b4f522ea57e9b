"""A mean in which each image has equal weight."""

from collections.abc import Sequence

import numpy as np

from auditor.core.estimate import Estimate
from auditor.stats.bootstrap import clip_interval
from auditor.stats.significance import MIN_IMAGE_COUNT, run_paired_t_test


def estimate_mean_over_images(values_by_image: Sequence[Sequence[float]], max_magnitude: float) -> Estimate:
    """Return the mean of the images' means, with a t-interval that is clipped to `±max_magnitude`."""
    mean, _ = run_paired_t_test(np.array([np.mean(values) for values in values_by_image]))
    if len(values_by_image) < MIN_IMAGE_COUNT:
        return Estimate(mean.value)
    return clip_interval(mean, -max_magnitude, max_magnitude)
