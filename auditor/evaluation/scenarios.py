"""The other conditions under which a result must hold: each open assumption's alternatives, and cleaner samples."""

import enum
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.assumptions import Alternative, Aspect, Assumption
from auditor.datasets import Dataset
from auditor.evaluation.predictions import Predictions


class Subset(enum.Enum):
    """The images that remain without those that may inflate a metric."""

    DISTINCT = enum.auto()
    """One image of each group of duplicates."""
    UNSEEN = enum.auto()
    """The distinct images that are not in the training data."""
    IN_BASELINE = enum.auto()
    """Of those, the images without the labeled ones that a baseline's results file may not cover."""


class Choice(NamedTuple):
    aspect: Aspect
    alternative: Alternative


@dataclass(frozen=True, eq=False)
class Scenario:
    """The differences from the audit's own settings and sample."""

    choices: tuple[Choice, ...] = ()
    subset: Subset | None = None

    @property
    def difference_count(self) -> int:
        return len(self.choices) + (self.subset is not None)


def enumerate_choices(assumptions: Iterable[Assumption]) -> list[tuple[Choice, ...]]:
    """Return every combination of alternatives. The first is empty, and stands for the assumed values."""
    options: list[list[tuple[Choice, ...]]] = [
        [(), *((Choice(assumption.aspect, alternative),) for alternative in assumption.alternatives)]
        for assumption in assumptions
    ]
    return [tuple(itertools.chain.from_iterable(combination)) for combination in itertools.product(*options)]


def find_subsets(dataset: Dataset, leaked_indexes: Iterable[int]) -> dict[Subset, list[int]]:
    """Return the image indexes of each subset that is not empty, and differs from the larger ones."""
    samples = dataset.samples
    clusters = dataset.build_clusters()
    distinct_indexes = list(map(int, clusters.select_distinct(np.arange(len(samples)))))
    leaked_clusters = {clusters.cluster_indexes[index] for index in leaked_indexes}
    unseen_indexes = [index for index in distinct_indexes if clusters.cluster_indexes[index] not in leaked_clusters]
    subsets = {}
    if len(distinct_indexes) < len(samples):
        subsets[Subset.DISTINCT] = distinct_indexes
    if 0 < len(unseen_indexes) < len(distinct_indexes):
        subsets[Subset.UNSEEN] = unseen_indexes
    return subsets


def add_baseline_subset(subsets: Mapping[Subset, Sequence[int]], baseline: Predictions) -> dict[Subset, Sequence[int]]:
    """Add `Subset.IN_BASELINE` to the result of `find_subsets`, if it is not empty and differs from the others.

    A candidate gains on every image that the baseline was not run on, which can hide its loss on the rest.
    """
    if not baseline.may_omit_images:
        return dict(subsets)
    samples = baseline.dataset.samples
    image_indexes = min((range(len(samples)), *subsets.values()), key=len)
    covered_indexes = [
        index
        for index in image_indexes
        if len(baseline.detector_predictions[index].detections) or not samples[index].annotations.is_evaluated.any()
    ]
    return {
        **subsets,
        **({Subset.IN_BASELINE: covered_indexes} if 0 < len(covered_indexes) < len(image_indexes) else {}),
    }
