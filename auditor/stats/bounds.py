"""Confidence bounds at any tail probability, for both intervals and tests. `docs/intervals.md` gives the method.

A `resampled` argument has shape `[1 + resample_count]`, and an `image_count` counts distinct images.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Floats
from auditor.stats.significance import SIGNIFICANCE_LEVEL

TAIL_PROBABILITY = SIGNIFICANCE_LEVEL / 2
_PSEUDO_COUNT = 2.5
"""The variance of this many unobserved items is added, so that no observed event gives a bound of about 3 events."""
_MAX_POISSON_COUNT = 3
_MIN_VARIANCE = 1e-14


class Bounds(NamedTuple):
    low: float
    high: float


def select_replicates(resampled: Floats) -> Floats:
    """Return the values of the resamples on which the metric is defined."""
    return np.asarray(resampled[1:][np.isfinite(resampled[1:])])


def compute_wilson_bounds(rate: float, trial_count: float, tail_probability: float = TAIL_PROBABILITY) -> Bounds:
    """Return Wilson's score bounds, with the Poisson bound near 0 and 1 (Brown, Cai and DasGupta, 2001)."""
    from scipy.special import gammaincinv

    z_score = NormalDist().inv_cdf(1 - tail_probability)

    def compute_lower_bound(count: float) -> float:
        margin = z_score * np.sqrt(count * (1 - count / trial_count) + z_score**2 / 4)
        bound = (count + z_score**2 / 2 - margin) / (trial_count + z_score**2)
        if 0 < count <= min(_MAX_POISSON_COUNT, trial_count / 4) + 1e-9:
            bound = min(bound, gammaincinv(count, 2 * tail_probability) / trial_count)
        return max(float(bound), 0.0)

    return Bounds(compute_lower_bound(rate * trial_count), 1 - compute_lower_bound((1 - rate) * trial_count))


def compute_score_bounds(resampled: Floats, image_count: int, tail_probability: float = TAIL_PROBABILITY) -> Bounds:
    """Return Wilson's bounds at the effective sample size (Korn and Graubard, 1998), extended by the bias.

    Both equal the observed value if it is 0 or 1, or has no variance.
    """
    value = float(np.clip(resampled[0], 0, 1))
    effective_count = _compute_effective_count(resampled, image_count)
    if effective_count is None:
        return Bounds(value, value)
    # Beyond `image_count`, the size rests on an estimated variance, so it shrinks as a t-interval widens.
    t_ratio = NormalDist().inv_cdf(1 - tail_probability) / _compute_t_quantile(image_count, tail_probability)
    trial_count = max(effective_count * t_ratio**2, min(effective_count, image_count))
    low, high = compute_wilson_bounds(value, trial_count, tail_probability)
    bias = estimate_bias(resampled)
    return Bounds(max(low - max(bias, 0), 0.0), min(high - min(bias, 0), 1.0))


def compute_rate_bounds(resampled: Floats, image_count: int, tail_probability: float = TAIL_PROBABILITY) -> Bounds:
    """Return the bounds of a rate, or of a mean of rates."""
    value = float(np.clip(resampled[0], 0, 1))
    low, high = compute_score_bounds(resampled, image_count, tail_probability)
    # If all images have the same outcome, the bootstrap has no variance, and this is the exact binomial bound.
    unanimous_bound = tail_probability ** (1 / image_count)
    return Bounds(min(low, value * unanimous_bound), max(high, 1 - (1 - value) * unanimous_bound))


def compute_event_rate_bounds(resampled: Floats, image_count: int) -> Bounds:
    """Return the exact Poisson bounds of a mean count in an image, at the effective number of events.

    Events that gather in few images count as fewer and larger ones. No event gives a bound of 3.7 events.
    """
    from scipy.special import gammaincinv

    value = float(resampled[0])
    variance = float(select_replicates(resampled).var()) * image_count / (image_count - 1)
    event_size = max(variance / value if value else 0, 1 / image_count)
    event_count = value / event_size
    low = gammaincinv(event_count, TAIL_PROBABILITY) if value else 0
    return Bounds(float(low * event_size), float(gammaincinv(event_count + 1, 1 - TAIL_PROBABILITY) * event_size))


def compute_unrestricted_bounds(resampled: Floats, image_count: int, resolution: float = 0.0) -> Bounds:
    """Return the union of a t-interval and the percentile interval, for a metric that is not a rate.

    Args:
        resampled: Must have a finite replicate.
        image_count: At least 2.
        resolution: The change in the metric if one item's outcome changes. See `estimate_resolution`.
    """
    value = float(resampled[0])
    replicates = select_replicates(resampled)
    variance = replicates.var() * image_count / (image_count - 1) + _PSEUDO_COUNT * resolution**2
    margin = _compute_t_quantile(image_count, TAIL_PROBABILITY) * float(np.sqrt(variance))
    low, high = np.quantile(replicates, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    bias = estimate_bias(resampled)
    return Bounds(min(low, value - margin - max(bias, 0)), max(high, value + margin - min(bias, 0)))


def compute_difference_bounds(differences: Floats, image_count: int, resolution: float) -> Bounds:
    """Return `compute_unrestricted_bounds` for a paired difference, but tighter on the side of zero.

    The variance of a difference falls with its magnitude, so on that side the pseudo-count is only a minimum.
    """
    value = float(differences[0])
    outer = compute_unrestricted_bounds(differences, image_count, resolution)
    inner = compute_unrestricted_bounds(differences, image_count)
    min_margin = _compute_t_quantile(image_count, TAIL_PROBABILITY) * _PSEUDO_COUNT**0.5 * resolution
    if value > 0:
        return Bounds(min(inner.low, value - min_margin), outer.high)
    return Bounds(outer.low, max(inner.high, value + min_margin))


def estimate_resolution(resampled: Floats, image_count: int) -> float:
    """Return the weight of one independent item in a metric in [0, 1]: the inverse of its effective sample size."""
    return 1 / max(_compute_effective_count(resampled, image_count) or 1, image_count, 1)


def _compute_effective_count(resampled: Floats, image_count: int) -> float | None:
    """Return the number of Bernoulli trials with the metric's mean and variance, or None if there is none."""
    value = float(resampled[0])
    replicates = select_replicates(resampled)
    if not 0 < value < 1 or len(replicates) < 2 or replicates.var() < _MIN_VARIANCE or image_count < 2:
        return None
    return value * (1 - value) / float(replicates.var())


def estimate_bias(resampled: Floats) -> float:
    """Return the shift of the resamples from the observed value, less its Monte Carlo error."""
    replicates = select_replicates(resampled)
    shift = float(replicates.mean() - resampled[0])
    monte_carlo_error = float(replicates.std() / np.sqrt(len(replicates)))
    return float(np.sign(shift)) * max(abs(shift) - monte_carlo_error, 0)


def _compute_t_quantile(image_count: int, tail_probability: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(image_count - 1, 1 - tail_probability))
