"""One metric of several models on shared bootstrap resamples, and the paired differences between them."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.estimate import Estimate
from auditor.stats.bootstrap import clip_interval, compute_bootstrap_interval, compute_difference_interval
from auditor.stats.bounds import compute_difference_bounds, estimate_resolution
from auditor.stats.clusters import ImageClusters
from auditor.stats.significance import is_significant_gain


class Direction(enum.IntEnum):
    """The sign of a significant difference."""

    LOWER = -1
    NOT_SIGNIFICANT = 0
    HIGHER = 1


@dataclass(frozen=True, eq=False)
class PairedMetric[Model]:
    """`Model` is any hashable value that identifies a model. A `reference` of None means the baseline."""

    key: str
    """The metric's key in a record."""
    resampled: Mapping[Model, Floats]
    """Each has shape `[1 + resample_count]`, from the same resamples. The first model is the baseline."""
    image_count: int
    is_bounded: bool = True
    """Whether the metric lies between 0 and 1."""
    hits: Mapping[Model, Bools] | None = None
    """For a metric that counts images, shape `[images]`: whether each is counted."""
    clusters: ImageClusters | None = None
    """Of the images in `hits`. None if they are all distinct."""
    resolutions: Mapping[Model, float] | None = None
    """Each value's change if one item's outcome changes. It is estimated for a bounded metric, and otherwise 0."""

    @property
    def baseline(self) -> Model:
        return next(iter(self.resampled))

    @property
    def candidates(self) -> list[Model]:
        return list(self.resampled)[1:]

    @property
    def is_defined(self) -> bool:
        """Whether every model's observed value is finite."""
        return all(np.isfinite(values[0]) for values in self.resampled.values())

    def get_observed_value(self, model: Model) -> float:
        return float(self.resampled[model][0])

    def estimate_value(self, model: Model) -> Estimate:
        return compute_bootstrap_interval(
            self.resampled[model], self.image_count, is_bounded=self.is_bounded, resolution=self._get_resolution(model)
        )

    def estimate_difference(self, model: Model, reference: Model | None = None) -> Estimate:
        """Estimate the value of `model` minus that of `reference`."""
        reference = self.baseline if reference is None else reference
        difference = compute_difference_interval(
            self.resampled[model] - self.resampled[reference],
            self.image_count,
            self._get_difference_resolution(model, reference),
        )
        return clip_interval(difference, -1, 1) if self.is_bounded else difference

    def compute_direction(self, model: Model, reference: Model | None = None, *, test_count: int = 1) -> Direction:
        """Test whether `model` differs from `reference`, with a Bonferroni correction for `test_count` tests.

        The interval of a significant difference never includes 0.
        """
        reference = self.baseline if reference is None else reference
        differences = self.resampled[model] - self.resampled[reference]
        direction = Direction.HIGHER if differences[0] > 0 else Direction.LOWER
        gains = direction.value * differences
        is_significant = (
            is_significant_gain(gains, self.image_count, self._count_discordant_images(model, reference), test_count)
            and compute_difference_bounds(
                gains, self.image_count, self._get_difference_resolution(model, reference)
            ).low
            > 0
        )
        return direction if is_significant else Direction.NOT_SIGNIFICANT

    def _count_discordant_images(self, model: Model, reference: Model) -> int:
        if not self.hits:
            return self.image_count
        is_discordant = self.hits[model] != self.hits[reference]
        return self.clusters.count_distinct(is_discordant) if self.clusters else int(is_discordant.sum())

    def _get_difference_resolution(self, model: Model, reference: Model) -> float:
        return max(self._get_resolution(model), self._get_resolution(reference))

    def _get_resolution(self, model: Model) -> float:
        if self.resolutions:
            return self.resolutions[model]
        return estimate_resolution(self.resampled[model], self.image_count) if self.is_bounded else 0.0


def select_defined[Key, Metric: PairedMetric[Any]](metrics: Mapping[Key, Metric]) -> dict[Key, Metric]:
    return {key: metric for key, metric in metrics.items() if metric.is_defined}


def find_significant_differences[Key, Model](
    metrics: Mapping[Key, PairedMetric[Model]], candidate: Model
) -> dict[Key, Direction]:
    """Return the metrics on which `candidate` differs from the baseline, corrected for every metric and candidate."""
    directions = {
        key: metric.compute_direction(candidate, test_count=len(metrics) * len(metric.candidates))
        for key, metric in metrics.items()
    }
    return {key: direction for key, direction in directions.items() if direction is not Direction.NOT_SIGNIFICANT}
