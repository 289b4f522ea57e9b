"""Finds the image-level labels that cannot be the ground truth for a particular classifier."""

import re
from collections.abc import Collection
from dataclasses import replace

from auditor.datasets.accounting import ExclusionReason
from auditor.datasets.dataset import Dataset
from auditor.datasets.raw import Exclusion

_PLACEHOLDER_CLASS_PATTERN = re.compile(r"(?i)_*(un|not[ _-]?)(labell?ed|annotated)_*")
_MAX_CONFLICT_FRACTION = 0.05
"""Above it, differing entries may be a multi-label table with one row for each label."""


def is_placeholder_class(class_name: str) -> bool:
    """Test for a name such as `Unlabeled`, under which Roboflow exports the images that have no label."""
    return bool(_PLACEHOLDER_CLASS_PATTERN.fullmatch(class_name))


def drop_rare_conflicts(dataset: Dataset) -> Dataset:
    """Omit the images with differing entries if they are rare, so that they do not imply a multi-label task."""
    samples = tuple(sample for sample in dataset.samples if not sample.has_differing_entries)
    conflict_count = len(dataset.samples) - len(samples)
    is_rare = 0 < conflict_count <= _MAX_CONFLICT_FRACTION * len(dataset.samples)
    return replace(dataset, samples=samples) if is_rare else dataset


def find_unusable_labels(
    dataset: Dataset, shared_class_indexes: Collection[int], *, is_single_label: bool
) -> dict[int, Exclusion]:
    """Return the reason to exclude each image whose labels are unusable, by sample index.

    Args:
        dataset: The labeled images.
        shared_class_indexes: The dataset classes that the model has. A placeholder among them is a real class.
        is_single_label: Whether the model predicts one class, so that separate entries of an image must agree.
    """
    placeholder_indexes = {
        class_index
        for class_index, class_name in enumerate(dataset.class_names)
        if is_placeholder_class(class_name) and class_index not in shared_class_indexes
    }
    exclusions = {}
    for sample_index, sample in enumerate(dataset.samples):
        class_names = " and ".join(repr(dataset.class_names[index]) for index in sorted(sample.present_classes))
        if sample.present_classes and sample.present_classes <= placeholder_indexes:
            detail = f"its class {class_names} marks an image that has no label"
            exclusions[sample_index] = Exclusion(ExclusionReason.UNLABELED_IMAGE, detail)
        elif sample.has_differing_entries and (
            (is_single_label and len(sample.present_classes) > 1) or sample.present_classes & sample.absent_classes
        ):
            detail = f"its entries disagree about {class_names} (keep one entry, with every label that applies)"
            exclusions[sample_index] = Exclusion(ExclusionReason.CONFLICTING_LABELS, detail)
    return exclusions
