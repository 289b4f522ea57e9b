"""Confidence intervals from a bootstrap over images, because the errors within one image are correlated.

A *resampled* metric is an array whose last axis has length `1 + resample_count`. Index 0 holds the metric on the
observed sample, and the other indexes hold it on each resample.
"""

from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Array, Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.jit import compile_kernel
from auditor.stats.bounds import (
    compute_difference_bounds,
    compute_event_rate_bounds,
    compute_rate_bounds,
    compute_unrestricted_bounds,
    compute_wilson_bounds,
    estimate_resolution,
    select_replicates,
)
from auditor.stats.significance import MIN_IMAGE_COUNT

RESAMPLE_COUNT = 500


class ResampledMetric(NamedTuple):
    values: Floats
    """Shape `[1 + resample_count]`."""
    image_count: int
    """Number of distinct images that contribute to the metric."""


def draw_bootstrap_weights(image_count: int, seed: int, resample_count: int = RESAMPLE_COUNT) -> Array:
    """Return how often each resample draws each image, as uint8 of shape `[image_count, 1 + resample_count]`.

    Column 0 is all ones, and stands for the observed sample.
    """
    rng = np.random.default_rng(seed)
    weights = np.ones((1 + resample_count, image_count), np.uint8)
    for resample_weights in weights[1:]:
        resample_weights[:] = np.bincount(rng.integers(max(image_count, 1), size=image_count), minlength=image_count)
    return np.ascontiguousarray(weights.T)


def sum_by_group(
    group_indexes: Ints, image_indexes: Ints, weights: Array, group_count: int, values: Array | None = None
) -> Floats:
    """Return the resampled sum of the items in each group, with shape `[group_count, 1 + resample_count]`.

    Args:
        group_indexes: Shape `[item_count]`, each below `group_count`.
        image_indexes: Shape `[item_count]`: the row of `weights` for each item.
        weights: From `draw_bootstrap_weights`.
        group_count: Number of groups.
        values: Shape `[item_count]`. Defaults to ones, which counts the items.
    """
    values = np.ones(len(image_indexes)) if values is None else values
    return _sum_by_group(
        group_indexes.astype(np.int64), image_indexes.astype(np.int64), values.astype(np.float64), weights, group_count
    )


def compute_resampled_sum(image_indexes: Ints, weights: Array, values: Array | None = None) -> Floats:
    """Return `sum_by_group` for a single group, with shape `[1 + resample_count]`."""
    return np.asarray(sum_by_group(np.zeros_like(image_indexes), image_indexes, weights, 1, values)[0])


def compute_resampled_mean(image_indexes: Ints, weights: Array, values: Array) -> Floats:
    """Return the mean of the items that `compute_resampled_sum` adds. It is NaN for a resample with no item."""
    sums = compute_resampled_sum(image_indexes, weights, values)
    return divide_or_nan(sums, compute_resampled_sum(image_indexes, weights))


def divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    """Divide with broadcasting. The result is NaN where `denominator` is not positive."""
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.asarray(np.divide(numerator, denominator, out=np.full(shape, np.nan), where=denominator > 0))


def compute_nanmean(values: Floats, axis: int = 0) -> Floats:
    """Return the mean without the NaNs. Unlike `np.nanmean`, it does not warn where all values are NaN."""
    return divide_or_nan(np.nansum(values, axis=axis), np.isfinite(values).sum(axis=axis))


def compute_bootstrap_interval(
    resampled: Floats, image_count: int, *, is_bounded: bool = True, resolution: float = 0.0
) -> Estimate:
    """Return the observed value with its 95% interval.

    Args:
        resampled: Shape `[1 + resample_count]`.
        image_count: The number of distinct images. There is no interval below `MIN_IMAGE_COUNT`.
        is_bounded: Whether the metric is a rate, or a mean of rates, in [0, 1].
        resolution: For any other metric, its change if one item's outcome changes.
    """
    value = float(resampled[0])
    if not _has_interval(resampled, image_count):
        return Estimate(round(value, 6))
    if is_bounded:
        return Estimate.from_interval(value, *compute_rate_bounds(resampled, image_count))
    return Estimate.from_interval(value, *compute_unrestricted_bounds(resampled, image_count, resolution))


def compute_event_rate_interval(resampled: Floats, image_count: int) -> Estimate:
    """Return a mean number of events in an image with its 95% interval. See `compute_bootstrap_interval`."""
    if not _has_interval(resampled, image_count):
        return Estimate(round(float(resampled[0]), 6))
    return Estimate.from_interval(resampled[0], *compute_event_rate_bounds(resampled, image_count))


def compute_paired_interval(resampled: Floats, reference: Floats, image_count: int) -> Estimate:
    """Return the interval of `resampled - reference`: two metrics in [0, 1] on the same resamples."""
    resolution = max(estimate_resolution(values, image_count) for values in (resampled, reference))
    return clip_interval(compute_difference_interval(resampled - reference, image_count, resolution), -1, 1)


def compute_difference_interval(differences: Floats, image_count: int, resolution: float) -> Estimate:
    """Return the interval of any paired difference. The arguments are those of `compute_bootstrap_interval`."""
    if not _has_interval(differences, image_count):
        return Estimate(round(float(differences[0]), 6))
    return Estimate.from_interval(differences[0], *compute_difference_bounds(differences, image_count, resolution))


def compute_wilson_interval(success_count: float, trial_count: float) -> Estimate:
    """Return a proportion with Wilson's score interval. The trials must be independent, such as distinct images."""
    success_rate = success_count / trial_count
    return Estimate.from_interval(success_rate, *compute_wilson_bounds(success_rate, trial_count))


def clip_interval(estimate: Estimate, min_value: float, max_value: float = np.inf) -> Estimate:
    """Restrict the interval, if there is one, to the values that the metric can take."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return Estimate.from_interval(estimate.value, max(estimate.low, min_value), min(estimate.high, max_value))


def _has_interval(resampled: Floats, image_count: int) -> bool:
    return bool(image_count >= MIN_IMAGE_COUNT and np.isfinite(resampled[0]) and len(select_replicates(resampled)))


@compile_kernel()
def _sum_by_group(
    group_indexes: Array, image_indexes: Array, values: Array, weights: Array, group_count: int
) -> Floats:
    sums = np.zeros((group_count, weights.shape[1]))
    for item_index in range(len(group_indexes)):
        group_sums = sums[group_indexes[item_index]]
        image_weights = weights[image_indexes[item_index]]
        for resample_index in range(len(group_sums)):
            group_sums[resample_index] += values[item_index] * image_weights[resample_index]
    return sums
