"""The expected calibration error, with an interval that allows for its upward bias."""

import numpy as np

from auditor.core.arrays import Floats
from auditor.core.estimate import Estimate
from auditor.stats.bootstrap import compute_bootstrap_interval
from auditor.stats.bounds import TAIL_PROBABILITY

_MIN_SIGN_Z_SCORE = 3.0


def estimate_calibration_error(bin_gaps: Floats, image_count: int, resolution: float) -> Estimate:
    """Return the sum of the absolute values of `bin_gaps`.

    Noise in a bin whose true gap is near zero can only add to the error, so the lower bound subtracts the absolute
    noise of each bin whose sign is uncertain (Fang and Santos, 2019).

    Args:
        bin_gaps: `[bins, 1 + resample_count]`: each bin's sum of score less correctness, divided by the total count.
        image_count: The number of distinct images.
        resolution: From `estimate_resolution`, for the accuracy.
    """
    bin_gaps = bin_gaps[:, np.isfinite(bin_gaps).all(axis=0)]
    observed_gaps = bin_gaps[:, :1]
    signed_gaps = np.sign(observed_gaps) * bin_gaps
    error = compute_bootstrap_interval(signed_gaps.sum(axis=0), image_count, is_bounded=False, resolution=resolution)
    if error.low is None or error.high is None:
        return error
    noise = signed_gaps[:, 1:] - signed_gaps[:, :1]
    has_sign = np.abs(observed_gaps) > _MIN_SIGN_Z_SCORE * noise.std(axis=1, keepdims=True)
    excess = np.quantile(np.where(has_sign, noise, np.abs(noise)).sum(axis=0), 1 - TAIL_PROBABILITY)
    return Estimate.from_interval(error.value, max(min(error.low, error.value - excess), 0), min(error.high, 1))
