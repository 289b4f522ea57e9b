"""Images that are repeated within the test set, or shared with the training data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auditor.core.estimate import Estimate
from auditor.core.image_file import ImageFile
from auditor.core.pixel_formats import get_white_level
from auditor.core.severity import Severity
from auditor.core.white_levels import assign_white_levels
from auditor.datasets import Sample
from auditor.evaluation.base import Evaluation
from auditor.execution.cache import ResultCache
from auditor.integrity.duplicates import NO_MATCH, find_overlap, match_images
from auditor.integrity.verification import Match
from auditor.stats.bootstrap import compute_bootstrap_interval

_MAJOR_DUPLICATE_FRACTION = 0.1
_MAJOR_CONFLICT_FRACTION = 0.02
_CRITICAL_LEAKED_FRACTION = 0.1
_MAJOR_LEAKED_FRACTION = 0.01


class DuplicatePair(NamedTuple):
    image_index: int
    original_index: int
    is_identical: bool
    """Whether the files have the same bytes."""


class LeakedImage(NamedTuple):
    image_index: int
    training_path: Path
    is_identical: bool


@dataclass(frozen=True)
class Duplicates:
    pairs: tuple[DuplicatePair, ...]
    """One for each redundant copy. Identical files come first."""
    conflicting_pairs: tuple[DuplicatePair, ...]
    """Those whose labels differ."""
    image_count: int
    unchecked_count: int
    """The number of images without a file."""

    @property
    def severity(self) -> Severity:
        return Severity.MAJOR if len(self.pairs) >= _MAJOR_DUPLICATE_FRACTION * self.image_count else Severity.MINOR

    @property
    def conflict_severity(self) -> Severity:
        is_major = len(self.conflicting_pairs) >= _MAJOR_CONFLICT_FRACTION * self.image_count
        return Severity.MAJOR if is_major else Severity.MINOR


@dataclass(frozen=True)
class Leakage:
    images: tuple[LeakedImage, ...]
    """Identical files come first."""
    image_count: int
    training_image_count: int
    unchecked_count: int
    """The number of test images that are missing or unreadable."""
    unreadable_training_paths: tuple[Path, ...]
    overall_metric: Estimate | None
    """The primary metric. None without labels or leaked images."""
    unleaked_metric: Estimate | None
    """None also if no labeled image remains."""

    @property
    def severity(self) -> Severity:
        if len(self.images) >= _CRITICAL_LEAKED_FRACTION * self.image_count:
            return Severity.CRITICAL
        return Severity.MAJOR if len(self.images) >= _MAJOR_LEAKED_FRACTION * self.image_count else Severity.MINOR


def summarize_duplicates(evaluation: Evaluation, cache: ResultCache | None) -> Duplicates:
    """Describe the groups that `mark_duplicates` has set in the dataset."""
    samples = evaluation.dataset.samples
    images = evaluation.predictions.images
    cluster_indexes = evaluation.clusters.cluster_indexes
    original_indexes = np.unique(cluster_indexes, return_index=True)[1][cluster_indexes].tolist()
    pairs = []
    conflicting_pairs = []
    for image_index, (sample, original_index) in enumerate(zip(samples, original_indexes, strict=True)):
        image, original = images[image_index], images[original_index]
        if original_index == image_index or image is None or original is None:
            continue
        pairs.append(DuplicatePair(image_index, original_index, image.sha256 == original.sha256))
        # A flip can rightly change a class, as from a left arrow to a right arrow.
        if (
            _have_different_labels(sample, samples[original_index])
            and match_images(image, original, cache) is Match.COPY
        ):
            conflicting_pairs.append(pairs[-1])
    pairs.sort(key=lambda pair: not pair.is_identical)
    return Duplicates(tuple(pairs), tuple(conflicting_pairs), len(samples), images.count(None))


def measure_leakage(evaluation: Evaluation, training_paths: Sequence[Path], cache: ResultCache | None) -> Leakage:
    """Search `training_paths` for the evaluated images."""
    image_count = len(evaluation.dataset.samples)
    images = {index: image for index, image in enumerate(evaluation.predictions.images) if image}
    searched_paths = training_paths if images else ()
    scaled_paths = (
        assign_white_levels(searched_paths) if any(get_white_level(image.path) for image in images.values()) else {}
    )
    training_images = [ImageFile(scaled_paths.get(path, path)) for path in searched_paths]
    search = find_overlap(list(images.values()), training_images, cache)
    leaked_images = [
        LeakedImage(index, training_paths[match_index], image.sha256 == training_images[match_index].sha256)
        for (index, image), match_index in zip(images.items(), search.original_indexes.tolist(), strict=True)
        if match_index != NO_MATCH
    ]
    overall_metric = unleaked_metric = None
    if leaked_images:
        overall_metric = _estimate_primary_metric(evaluation)
        unleaked_indexes = np.delete(np.arange(image_count), [image.image_index for image in leaked_images])
        unleaked_predictions = evaluation.predictions.select_images(unleaked_indexes)
        unleaked_metric = _estimate_primary_metric(evaluation.with_predictions(unleaked_predictions))
    return Leakage(
        tuple(sorted(leaked_images, key=lambda image: not image.is_identical)),
        image_count,
        len(training_paths),
        image_count - len(images) + len(search.unreadable_indexes),
        tuple(training_paths[index] for index in search.unreadable_reference_indexes),
        overall_metric,
        unleaked_metric,
    )


def _have_different_labels(sample: Sample, other: Sample) -> bool:
    """An image without an image-level label is unlabeled, whereas one without boxes is stated to be empty."""
    labels, other_labels = sorted(sample.list_label_classes()), sorted(other.list_label_classes())
    has_boxes = len(sample.annotations) > 0 or len(other.annotations) > 0
    return labels != other_labels and (has_boxes or bool(labels and other_labels))


def _estimate_primary_metric(evaluation: Evaluation) -> Estimate | None:
    if not evaluation.has_labels:
        return None
    labeled_image_count = evaluation.clusters.count_distinct(evaluation.item_outcomes.image_indexes)
    return compute_bootstrap_interval(evaluation.primary_metric, labeled_image_count)
