"""Merges the entries of an annotation file that list one image file several times."""

import numpy as np

from auditor.core.arrays import Floats
from auditor.core.geometry import compute_iou
from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.image_lookup import format_image_name, split_path_components
from auditor.datasets.raw import NO_SUBJECT, Exclusion, RawBox, RawDataset, RawSample

_MIN_SAME_OBJECT_IOU = 0.7
"""Boxes of one class in different entries are one object if they overlap this much, as two annotators' boxes do."""


def merge_repeated_images(raw_dataset: RawDataset) -> None:
    """Keep the first entry of each image, with the labels of all of them. Every sample must have its id."""
    entries_by_image: dict[object, list[RawSample]] = {}
    for sample in raw_dataset.samples:
        entries_by_image.setdefault(sample.path or tuple(split_path_components(sample.name)), []).append(sample)
    raw_dataset.samples = []
    for first, *others in entries_by_image.values():
        raw_dataset.samples.append(first)
        if not others:
            continue
        if len({entry.size for entry in (first, *others)} - {(0, 0)}) > 1:
            # The entries describe different images, and at most one of them is the file.
            detail = f"{len(others) + 1} entries with different sizes have this name"
            for entry in (first, *others):
                entry.exclusion = Exclusion(ExclusionReason.AMBIGUOUS_IMAGE, detail)
            raw_dataset.samples += others
            continue
        duplicate_count = sum(_merge_entry(first, other) for other in others)
        raw_dataset.ledger.add_excluded(InputType.IMAGE, ExclusionReason.DUPLICATE, len(others))
        raw_dataset.ledger.add_excluded(InputType.LABEL, ExclusionReason.DUPLICATE, duplicate_count)
        detail = f"the image is listed {len(others) + 1} times, and counts once with the labels of every entry"
        raw_dataset.problems.append(
            Problem(ProblemType.ADJUSTED_LABELS, format_image_name(first.name), detail, is_repetition=True)
        )


def _merge_entry(target: RawSample, entry: RawSample) -> int:
    """Add the labels of `entry` to `target`, and return the number of its boxes that `target` already had."""
    is_duplicate = _find_duplicate_boxes(target.boxes, entry.boxes)
    new_indexes: dict[int, int] = {NO_SUBJECT: NO_SUBJECT}
    for box_index, box in enumerate(entry.boxes):
        if not is_duplicate[box_index] and box.subject_index in new_indexes:
            new_indexes[box_index] = len(target.boxes)
            target.boxes.append(box._replace(subject_index=new_indexes[box.subject_index]))
    if entry.present_labels or entry.absent_labels:
        target.add_entry_labels(entry.present_labels, entry.absent_labels)
    target.unknown_labels += entry.unknown_labels
    target.has_differing_entries |= entry.has_differing_entries
    if entry.unverified_labels is not None:
        target.unverified_labels = [*(target.unverified_labels or ()), *entry.unverified_labels]
    target.size = max(target.size, entry.size)
    target.exclusion = target.exclusion or entry.exclusion
    if entry.id is not None:
        target.alias_ids.append(entry.id)
    return len(entry.boxes) - (len(new_indexes) - 1)


@np.errstate(all="ignore")  # Validation reports a box that is not finite.
def _find_duplicate_boxes(existing_boxes: list[RawBox], new_boxes: list[RawBox]) -> list[bool]:
    is_overlapping = compute_iou(_stack_corners(new_boxes), _stack_corners(existing_boxes)) >= _MIN_SAME_OBJECT_IOU
    return [
        any(existing_boxes[index].label == box.label for index in np.flatnonzero(overlaps))
        for box, overlaps in zip(new_boxes, is_overlapping, strict=True)
    ]


def _stack_corners(boxes: list[RawBox]) -> Floats:
    return np.array([(box.x1, box.y1, box.x2, box.y2) for box in boxes], np.float64).reshape(-1, 4)
