"""Means over classes, with resamples that correct for the classes that have few items."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Floats, Ints
from auditor.stats.bootstrap import ResampledMetric, compute_nanmean
from auditor.stats.clusters import ImageClusters
from auditor.stats.significance import MIN_IMAGE_COUNT

_VARIANCE_INFLATION = 1.5
"""The bootstrap variance of a class in `n` images is multiplied by `1 + _VARIANCE_INFLATION / n`."""


class BiasModel(NamedTuple):
    """On `m` items, a metric `p` exceeds its population value by `scale * sqrt(p * (1 - p)) / m**exponent`.

    This is the part that the bootstrap cannot estimate. The constants are fitted by simulation.
    """

    scale: float
    exponent: float
    rounding_error: float = 0.0
    """For one class, at any `m`. It is independent between classes."""


UNBIASED = BiasModel(0.0, 1.0)
INTERPOLATED_AP_BIAS = BiasModel(0.27, 0.6, rounding_error=0.007)  # recall is interpolated in steps of 0.01
RANKING_AP_BIAS = BiasModel(0.55, 1.0)


@dataclass(frozen=True, eq=False)
class ClassItems:
    """The ground-truth items that a per-class metric is computed on, as parallel arrays."""

    image_indexes: Ints
    class_indexes: Ints
    class_count: int
    clusters: ImageClusters
    bias_model: BiasModel = UNBIASED

    @functools.cached_property
    def image_counts(self) -> Ints:
        """Shape `[class_count]`: the number of distinct images with an item of the class."""
        return self._count_by_class(self.clusters.cluster_indexes[self.image_indexes])

    @functools.cached_property
    def distinct_item_counts(self) -> Floats:
        """Shape `[class_count]`: the number of items, if duplicate images count once."""
        item_counts = np.bincount(self.class_indexes, minlength=self.class_count)
        return np.asarray(item_counts * self.image_counts / np.maximum(self._count_by_class(self.image_indexes), 1))

    def compute_mean(self, class_values: Floats, class_indexes: Ints | Sequence[int] | None = None) -> ResampledMetric:
        """Return the mean over the classes that have items. The observed value is exact.

        A class in one image has the same value in every resample that draws it, so the resamples are spread further
        from the observed value. They are also shifted by the estimated bias, which an interval then allows for.

        Args:
            class_values: Shape `[class_count, 1 + resample_count]`.
            class_indexes: The classes to average, which may be one. None selects all.
        """
        selected = np.arange(self.class_count) if class_indexes is None else np.asarray(class_indexes, np.int64)
        selected = selected[self.image_counts[selected] > 0]
        mean = compute_nanmean(class_values[selected])
        if not len(selected):
            return ResampledMetric(mean, 0)
        value = mean[0]
        spread = np.sqrt(1 + _VARIANCE_INFLATION * np.mean(1 / self.image_counts[selected]))
        scale, exponent, rounding_error = self.bias_model
        bias = scale * np.sqrt(max(value * (1 - value), 0)) * np.mean(self.distinct_item_counts[selected] ** -exponent)
        bias += rounding_error / np.sqrt(len(selected))
        mean[1:] = value + spread * (mean[1:] - value) + bias
        if len(selected) == 1:
            return ResampledMetric(mean, int(self.image_counts[selected[0]]))
        image_count = self.clusters.count_distinct(self.image_indexes[np.isin(self.class_indexes, selected)])
        return ResampledMetric(mean, count_class_mean_images(self.image_counts[selected], image_count))

    def _count_by_class(self, keys: Ints) -> Ints:
        """Return the number of distinct `keys` among the items of each class."""
        key_count = int(keys.max(initial=0)) + 1
        # With counts, NumPy sorts, which is several times faster than its hash table.
        pairs = np.unique_counts(self.class_indexes.astype(np.int64) * key_count + keys).values
        return np.bincount(pairs // key_count, minlength=self.class_count)


def count_class_mean_images(class_image_counts: Ints, image_count: int) -> int:
    """Return the sample size of a mean over classes, which rare classes reduce below `image_count`.

    Args:
        class_image_counts: The number of distinct images of each class, all positive.
        image_count: The number of distinct images with any of the classes.
    """
    effective_count = round(len(class_image_counts) ** 2 / float((1 / class_image_counts).sum()))
    return min(image_count, max(effective_count, MIN_IMAGE_COUNT))
