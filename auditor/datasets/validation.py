"""Converts a `RawDataset` to a `Dataset`, with the checks and adjustments that all formats share."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import compress, pairwise
from math import nan
from pathlib import Path

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.box_validation import BoxFormat, find_box_defects, validate_box_format
from auditor.datasets.class_validation import ClassList, build_class_list, exclude_unknown_class_images, validate_labels
from auditor.datasets.dataset import Dataset, Problem, ProblemType
from auditor.datasets.image_validation import RetainedImage, validate_images
from auditor.datasets.label_shapes import assign_geometries
from auditor.datasets.raw import NO_SUBJECT, RawBox, RawDataset
from auditor.datasets.repeated_images import merge_repeated_images
from auditor.datasets.sample_building import UNKNOWN_CLASS, BoxTable, build_sample


def validate_dataset(raw_dataset: RawDataset, source: Path, *, require_images: bool) -> Dataset:
    """Exclude unusable images, boxes and labels, and map the boxes to the pixels of the EXIF-oriented images.

    Args:
        raw_dataset: A reader's output.
        source: The path that the user specified.
        require_images: Exclude each sample whose image is missing or unreadable.

    Raises:
        DataError: If no image or no label is usable, or most boxes are impossible or in the wrong units.
    """
    if not raw_dataset.samples:
        cause = f"the {raw_dataset.format_name} annotations list no images"
        raise DataError(source, cause, "Export the annotations again.")
    ledger = raw_dataset.ledger
    for default_id, sample in enumerate(raw_dataset.samples, 1):
        sample.id = default_id if sample.id is None else sample.id
    merge_repeated_images(raw_dataset)
    problems = list(raw_dataset.problems)
    class_list = build_class_list(raw_dataset, source, problems)
    exclude_unknown_class_images(raw_dataset, class_list)
    is_normalized = raw_dataset.box_format is BoxFormat.NORMALIZED
    can_denormalize = require_images or any(sample.path for sample in raw_dataset.samples)
    images = validate_images(
        raw_dataset, source, class_list, problems, require_images=can_denormalize if is_normalized else require_images
    )

    raw_boxes = [box for image in images for box in image.raw.boxes]
    table = BoxTable.from_boxes(raw_boxes, class_list)
    is_usable = _validate_boxes(raw_dataset, source, images, raw_boxes, table.boxes_xyxy, problems)
    for box in compress(raw_boxes, (~is_usable).tolist()):
        ledger.add_excluded(InputType.LABEL, ExclusionReason.IMPOSSIBLE_BOX, class_name=class_list.get_name(box.label))
    validate_labels(source, [(image.name, image.raw) for image in images], class_list, problems)
    is_unknown = is_usable & (table.class_indexes == UNKNOWN_CLASS) & (table.subject_indexes == NO_SUBJECT)
    for box in compress(raw_boxes, is_unknown.tolist()):
        ledger.add_excluded(InputType.LABEL, ExclusionReason.UNKNOWN_CLASS, class_name=class_list.get_name(box.label))
    is_usable &= ~is_unknown
    # Non-finite coordinates would make the transforms emit floating-point warnings.
    table.boxes_xyxy[~is_usable] = 0

    offsets = np.cumsum([0, *(len(image.raw.boxes) for image in images)]).tolist()
    samples = tuple(
        build_sample(image, table, slice(start, stop), is_usable[start:stop], class_list, problems, ledger)
        for image, (start, stop) in zip(images, pairwise(offsets), strict=True)
    )
    used_paths = {*raw_dataset.annotation_paths, *(sample.path for sample in samples if sample.path)}
    ledger.add_used(InputType.FILE, len(used_paths))
    ledger.add_used(InputType.IMAGE, len(samples))
    ledger.add_used(InputType.LABEL, sum(len(sample.list_label_classes()) + len(sample.parts) for sample in samples))
    return Dataset(
        source=source,
        format_name=raw_dataset.format_name,
        annotation_type=raw_dataset.annotation_type,
        class_names=tuple(category.name for category in class_list.categories),
        category_ids=tuple(category.id for category in class_list.categories),
        samples=assign_geometries(samples),
        problems=tuple(problems),
        annotation_paths=tuple(raw_dataset.annotation_paths),
        parent_classes=_convert_edges(raw_dataset.parent_labels, class_list),
        has_class_names=class_list.has_class_names,
        split=raw_dataset.split,
        has_pixel_coordinates=not is_normalized or can_denormalize,
        part_classes=_convert_edges(raw_dataset.part_labels, class_list),
        accounts=ledger.build_accounts(),
        lost_label_counts=dict(ledger.lost_label_counts),
        training_paths=tuple(raw_dataset.training_paths),
    )


def _convert_edges(edges: Mapping[Hashable, Iterable[Hashable]], class_list: ClassList) -> dict[int, frozenset[int]]:
    return {class_list.indexes_by_label[label]: class_list.get_indexes(targets) for label, targets in edges.items()}


def _validate_boxes(
    raw_dataset: RawDataset,
    source: Path,
    images: list[RetainedImage],
    raw_boxes: list[RawBox],
    boxes_xyxy: Floats,
    problems: list[Problem],
) -> Bools:
    """Return a mask of the boxes that have no defect. They are checked in the coordinates of the annotation file."""
    default_size = (1, 1) if raw_dataset.box_format is BoxFormat.NORMALIZED else (nan, nan)
    annotated_sizes = [
        image.transform.annotated_size if image.transform else image.size or default_size for image in images
    ]
    image_indexes = np.repeat(np.arange(len(images)), [len(image.raw.boxes) for image in images])
    image_sizes = np.array(annotated_sizes, np.float64)[image_indexes]
    validate_box_format(source, boxes_xyxy, image_sizes, raw_dataset.box_format)
    defects = {
        box_index: defect
        for defect, has_defect in find_box_defects(boxes_xyxy, image_sizes).items()
        for box_index in np.flatnonzero(has_defect).tolist()
    }
    names_by_label = {category.label: category.name for category in raw_dataset.categories or ()}
    box_problems = []
    for box_index in sorted(defects):
        box = raw_boxes[box_index]
        detail = (
            f"the {names_by_label.get(box.label, box.label)} box "
            f"from ({box.x1:g}, {box.y1:g}) to ({box.x2:g}, {box.y2:g}) {defects[box_index].value}"
        )
        box_problems.append(Problem(ProblemType.IMPOSSIBLE_BOX, images[image_indexes[box_index]].name, detail))
    if 2 * len(box_problems) > len(raw_boxes):
        example = box_problems[0]
        cause = (
            f"{len(box_problems)} of {len(raw_boxes)} boxes are impossible (in {example.file_name}, {example.detail})"
        )
        fix = f"Check that the coordinates have the order and units of {raw_dataset.format_name}."
        raise DataError(source, cause, fix)
    problems.extend(box_problems)
    is_valid = np.ones(len(raw_boxes), bool)
    is_valid[list(defects)] = False
    return is_valid
