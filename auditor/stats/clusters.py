"""Groups of duplicate images, each of which counts as one observation."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.core.arrays import Array, Bools, Ints
from auditor.core.estimate import Estimate
from auditor.stats.bootstrap import compute_wilson_interval, draw_bootstrap_weights


@dataclass(frozen=True, eq=False)
class ImageClusters:
    cluster_indexes: Ints
    """Shape `[image_count]`. Clusters are numbered in order of their first image."""

    @classmethod
    def from_keys(cls, keys: Iterable[Hashable]) -> Self:
        """Take one key for each image. Duplicates have equal keys."""
        index_by_key: dict[Hashable, int] = {}
        return cls(np.array([index_by_key.setdefault(key, len(index_by_key)) for key in keys], np.int64))

    @property
    def cluster_count(self) -> int:
        return int(self.cluster_indexes.max(initial=-1)) + 1

    def draw_weights(self, seed: int) -> Array:
        """Resample whole clusters, and return the weights of the images, shaped as by `draw_bootstrap_weights`."""
        return draw_bootstrap_weights(self.cluster_count, seed)[self.cluster_indexes]

    def count_distinct(self, image_indexes: Ints | Bools) -> int:
        """Return the number of clusters among `image_indexes`, which may repeat or be a mask of the images."""
        return int(np.count_nonzero(np.bincount(self.cluster_indexes[image_indexes])))

    def select_distinct(self, image_indexes: Ints) -> Ints:
        """Return the first of `image_indexes` in each cluster, in their order."""
        _, first_indexes = np.unique(self.cluster_indexes[image_indexes], return_index=True)
        return image_indexes[np.sort(first_indexes)]

    def estimate_proportion(self, is_hit: Bools, is_included: Bools) -> Estimate:
        """Return the fraction of included images that are hits, with Wilson's interval. Both have shape `[images]`.

        The number of trials is Kish's effective size, which is the number of clusters if they have equal sizes.
        """
        cluster_sizes = np.bincount(self.cluster_indexes[is_included]).astype(float)
        trial_count = float(cluster_sizes.sum() ** 2 / (cluster_sizes**2).sum())
        return compute_wilson_interval(float(is_hit[is_included].mean()) * trial_count, trial_count)
