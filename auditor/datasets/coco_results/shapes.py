"""The masks and oriented boxes of a results file."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools
from auditor.core.shapes import OrientedBoxes, Shapes
from auditor.datasets.coco_results.table import DetectionTable
from auditor.datasets.coordinate_transform import CoordinateTransform
from auditor.datasets.dataset import Dataset, Problem, ProblemType
from auditor.datasets.formats.coco import CocoId
from auditor.datasets.masks import rasterize_segmentations
from auditor.datasets.segmentation import Segmentation, is_copy_of_box

_MAX_INVALID_FRACTION = 0.5


class _ResultShapes(NamedTuple):
    shapes: Shapes
    is_valid: Bools


class ShapeSelection(NamedTuple):
    shapes: Shapes | None
    """None if the detections are to be evaluated as boxes."""
    has_unusable_shapes: bool = False
    """Whether that is because too many shapes are absent or corrupt."""


def build_result_shapes(
    table: DetectionTable,
    sample_indexes_by_id: Mapping[CocoId, int],
    transforms_by_id: Mapping[CocoId, CoordinateTransform],
    dataset: Dataset,
    is_used: Bools,
    problems: list[Problem],
) -> ShapeSelection:
    """Return the shape of each row of `table`.

    Absent or corrupt shapes are empty, so they match nothing. If they are the majority, no shape is used.

    Args:
        table: The detections.
        sample_indexes_by_id: The index in `dataset.samples` of each image id.
        transforms_by_id: For the images that were resized before inference.
        dataset: Gives each image's size.
        is_used: `[rows]`: whether the detection is evaluated.
        problems: Receives the count of unusable shapes.
    """
    if table.corners_xy is not None:
        result = _build_oriented_boxes(table, transforms_by_id)
    elif (masks := _build_masks(table, sample_indexes_by_id, transforms_by_id, dataset)) is not None:
        result = masks
    else:
        return ShapeSelection(None)
    invalid_count = int((is_used & ~result.is_valid).sum())
    is_usable = invalid_count <= _MAX_INVALID_FRACTION * is_used.sum()
    if invalid_count:
        noun = "mask that fits their image" if table.corners_xy is None else "oriented box"
        consequence = "they match no object" if is_usable else "only the boxes are evaluated"
        detail = f"{invalid_count} of {is_used.sum()} detections have no valid {noun}, so {consequence}"
        problems.append(Problem(ProblemType.UNUSABLE_LABEL, table.path.name, detail))
    return ShapeSelection(result.shapes) if is_usable else ShapeSelection(None, has_unusable_shapes=True)


def _build_oriented_boxes(
    table: DetectionTable, transforms_by_id: Mapping[CocoId, CoordinateTransform]
) -> _ResultShapes:
    assert table.corners_xy is not None
    is_valid = (np.abs(table.corners_xy) <= np.iinfo(np.int32).max).all(axis=(1, 2))
    corners_xy = np.where(is_valid[:, None, None], table.corners_xy, 0)
    for image_id, transform in transforms_by_id.items():
        rows = table.rows_by_image_id[image_id]
        corners_xy[rows] = transform.map_points(corners_xy[rows].reshape(-1, 2)).reshape(-1, 4, 2)
    return _ResultShapes(OrientedBoxes.from_corners(corners_xy), is_valid)


def _build_masks(
    table: DetectionTable,
    sample_indexes_by_id: Mapping[CocoId, int],
    transforms_by_id: Mapping[CocoId, CoordinateTransform],
    dataset: Dataset,
) -> _ResultShapes | None:
    if not any(table.segmentations):
        return None
    segmentations: list[Segmentation | None] = [None] * len(table.scores)
    image_sizes: list[tuple[int, int] | None] = [None] * len(table.scores)
    for image_id, sample_index in sample_indexes_by_id.items():
        transform = transforms_by_id.get(image_id)
        image_size = dataset.samples[sample_index].size
        for row in table.rows_by_image_id.get(image_id, ()):
            image_sizes[row] = image_size
            if encoded := table.segmentations[row]:
                segmentations[row] = Segmentation(encoded, transform)
    if all(is_copy_of_box(item, table.boxes_xyxy[row]) for row, item in enumerate(segmentations) if item):
        return None
    return _ResultShapes(*rasterize_segmentations(segmentations, image_sizes))
