"""Finds images that a results file seems not to cover. Such a file has no entry for an image without detections."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from auditor.core.arrays import Bools, Ints
from auditor.datasets import Sample
from auditor.integrity.faults import FaultEvidence, IntegrityFault
from auditor.metrics.instance_tables import DetectionTable

_MIN_IMAGE_COUNT = 3
_TAIL_SIGNIFICANCE_LEVEL = 0.005
_SIGNIFICANCE_LEVEL = 0.001


def find_absent_results(samples: Sequence[Sample], detections: DetectionTable) -> FaultEvidence | None:
    """Test whether the labeled images without any detection cluster in one run or one directory.

    An image is not counted if the file has no detection of any of its classes, because a model that is blind to a
    class leaves the same gap in a dataset that is sorted by class.
    """
    has_results = np.diff(detections.image_offsets) > 0
    detected_classes = set(np.unique(detections.labels).tolist())
    is_expected = np.array([not detected_classes.isdisjoint(sample.annotations.labels.tolist()) for sample in samples])
    is_gap = is_expected & ~has_results
    if is_gap.sum() < _MIN_IMAGE_COUNT:
        return None
    from scipy.stats import hypergeom

    tested_indexes = np.flatnonzero(is_expected | has_results)
    is_affected = np.zeros(len(samples), bool)
    for image_indexes, significance_level in _list_clusters(samples, tested_indexes, is_gap):
        count = len(image_indexes)
        if count >= _MIN_IMAGE_COUNT:
            p_value = hypergeom.pmf(count, len(tested_indexes), is_gap.sum(), count)
            is_affected[image_indexes] |= p_value < significance_level
    if not is_affected.any():
        return None
    affected_indexes = tuple(np.flatnonzero(is_affected).tolist())
    return FaultEvidence(IntegrityFault.ABSENT_RESULTS, affected_indexes, len(affected_indexes), len(tested_indexes))


def _list_clusters(samples: Sequence[Sample], tested_indexes: Ints, is_gap: Bools) -> Iterator[tuple[Ints, float]]:
    """Yield each run and directory that consists of gaps, with a significance level that allows for the search."""
    orders = (
        tested_indexes.tolist(),
        sorted(tested_indexes.tolist(), key=lambda index: (isinstance(samples[index].id, str), samples[index].id)),
        sorted(tested_indexes.tolist(), key=lambda index: samples[index].name),
    )
    for order in orders:
        for is_gap_run, indexes in itertools.groupby(order, is_gap.__getitem__):
            if is_gap_run:
                run = np.array(list(indexes))
                window_count = len(order) - len(run) + 1
                yield run, _TAIL_SIGNIFICANCE_LEVEL if run[-1] == order[-1] else _SIGNIFICANCE_LEVEL / window_count

    indexes_by_directory: dict[PurePosixPath, list[int]] = {}
    for index in orders[0]:
        indexes_by_directory.setdefault(PurePosixPath(samples[index].name).parent, []).append(index)
    for directory_indexes in indexes_by_directory.values():
        if is_gap[directory_indexes].all():
            yield np.array(directory_indexes), _SIGNIFICANCE_LEVEL / len(indexes_by_directory)
