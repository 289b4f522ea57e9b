"""Builds a `Sample` from validated boxes, in the pixels of the EXIF-oriented image."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.class_validation import ClassList
from auditor.datasets.dataset import Annotations, PartAnnotations, Problem, ProblemType, Sample
from auditor.datasets.image_validation import RetainedImage
from auditor.datasets.raw import NO_SUBJECT, RawBox
from auditor.datasets.segmentation import Segmentation

UNKNOWN_CLASS = -1


@dataclass(frozen=True, eq=False)
class BoxTable:
    """The numeric fields of `RawBox` as parallel arrays."""

    boxes_xyxy: Floats
    class_indexes: Ints
    areas: Floats
    is_crowd: Bools
    is_difficult: Bools
    subject_indexes: Ints
    is_ignored: Bools

    @classmethod
    def from_boxes(cls, boxes: list[RawBox], class_list: ClassList) -> Self:
        return cls(
            np.array([(box.x1, box.y1, box.x2, box.y2) for box in boxes], np.float64).reshape(-1, 4),
            np.array([class_list.indexes_by_label.get(box.label, UNKNOWN_CLASS) for box in boxes], np.int64),
            np.array([box.area for box in boxes], np.float64),
            np.array([box.is_crowd for box in boxes], bool),
            np.array([box.is_difficult for box in boxes], bool),
            np.array([box.subject_index for box in boxes], np.int64),
            np.array([box.is_ignored for box in boxes], bool),
        )


def build_sample(
    image: RetainedImage,
    table: BoxTable,
    rows: slice,
    is_usable: Bools,
    class_list: ClassList,
    problems: list[Problem],
    ledger: Ledger,
) -> Sample:
    """Build the sample whose boxes are `rows` of `table`. `is_usable` has one value for each of those rows."""
    boxes_xyxy = table.boxes_xyxy[rows]
    declared_areas = table.areas[rows]
    if image.transform:
        boxes_xyxy = image.transform.map_boxes(boxes_xyxy)
        declared_areas = declared_areas * image.transform.area_ratio
    is_object = is_usable & (table.subject_indexes[rows] == NO_SUBJECT)
    box_areas = (boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) * (boxes_xyxy[:, 3] - boxes_xyxy[:, 1])
    annotations = Annotations(
        boxes_xyxy[is_object],
        table.class_indexes[rows][is_object],
        np.where(declared_areas > 0, declared_areas, box_areas)[is_object],
        table.is_crowd[rows][is_object],
        table.is_difficult[rows][is_object],
        _build_segmentations(image, is_object),
        table.is_ignored[rows][is_object],
    )
    present_classes = set(annotations.labels.tolist())
    for label in image.raw.present_labels:
        class_index = class_list.indexes_by_label.get(label)
        if class_index is None:
            ledger.add_excluded(InputType.LABEL, ExclusionReason.UNKNOWN_CLASS, class_name=str(label))
        elif class_index in present_classes:
            ledger.add_excluded(InputType.LABEL, ExclusionReason.DUPLICATE)
        else:
            present_classes.add(class_index)
    unverified_labels = image.raw.unverified_labels
    return Sample(
        image.id,
        image.name,
        image.path,
        annotations,
        frozenset(present_classes),
        class_list.get_indexes(image.raw.absent_labels) - present_classes,
        _build_parts(image, boxes_xyxy, is_usable, is_object, problems, ledger),
        image.size,
        unverified_classes=None if unverified_labels is None else class_list.get_indexes(unverified_labels),
        alias_ids=tuple(image.raw.alias_ids),
        has_label_file=image.raw.has_label_file,
        unknown_classes=class_list.get_indexes(image.raw.unknown_labels),
        has_differing_entries=image.raw.has_differing_entries,
    )


def _build_segmentations(image: RetainedImage, is_object: Bools) -> tuple[Segmentation | None, ...]:
    boxes = list(compress(image.raw.boxes, is_object.tolist()))
    if not any(box.segmentation for box in boxes):
        return ()
    return tuple(
        Segmentation(box.segmentation, image.transform, box.geometry) if box.segmentation else None for box in boxes
    )


def _build_parts(
    image: RetainedImage,
    boxes_xyxy: Floats,
    is_usable: Bools,
    is_object: Bools,
    problems: list[Problem],
    ledger: Ledger,
) -> PartAnnotations:
    part_indexes = []
    for box_index, box in enumerate(image.raw.boxes):
        if box.subject_index == NO_SUBJECT or not is_usable[box_index]:
            continue
        if is_object[box.subject_index]:
            part_indexes.append(box_index)
        else:
            ledger.add_excluded(InputType.LABEL, ExclusionReason.IMPOSSIBLE_BOX)
            detail = f"the {box.label} is part of a box left out"
            problems.append(Problem(ProblemType.UNUSABLE_LABEL, image.name, detail))
    if not part_indexes:
        return PartAnnotations()
    parts = [image.raw.boxes[box_index] for box_index in part_indexes]
    annotation_indexes = np.cumsum(is_object) - 1
    return PartAnnotations(
        boxes_xyxy[part_indexes],
        tuple(str(part.label) for part in parts),
        annotation_indexes[[part.subject_index for part in parts]],
    )
