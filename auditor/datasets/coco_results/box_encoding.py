"""Rejects a results file whose boxes are evidently not COCO's x, y, width, height in the image's pixels."""

from collections.abc import Callable, Mapping
from math import nan

import numpy as np

from auditor.core.arrays import Floats
from auditor.core.errors import DataError
from auditor.datasets.box_validation import XYWH_FIX, BoxFormat, validate_box_format
from auditor.datasets.coco_results.overlap import Overlap, is_decisively_greater, measure_overlap
from auditor.datasets.coco_results.table import DetectionTable
from auditor.datasets.dataset import Dataset
from auditor.datasets.formats.coco import CocoId

_MIN_MATCH_FRACTION = 0.2
"""Another encoding must explain this fraction of the objects."""
_MIN_OUTSIDE_FRACTION = 0.25
_MIN_OUTSIDE_COUNT = 5


def _convert_from_center(boxes_xyxy: Floats) -> Floats:
    return boxes_xyxy - np.tile(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 2) / 2


def _convert_from_corners(boxes_xyxy: Floats) -> Floats:
    return np.hstack([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]])


def _swap_axes(boxes_xyxy: Floats) -> Floats:
    return boxes_xyxy[:, [1, 0, 3, 2]]


_CONVERTERS_BY_ENCODING: dict[str, Callable[[Floats], Floats]] = {
    "centre coordinates (x_center, y_center, width, height)": _convert_from_center,
    "corners (x1, y1, x2, y2)": _convert_from_corners,
    "corners (y1, x1, y2, x2)": lambda boxes_xyxy: _swap_axes(_convert_from_corners(boxes_xyxy)),
    "y, x, height, width": _swap_axes,
}
"""Each takes boxes that were decoded as COCO specifies, and returns their corners under that encoding."""


def validate_box_encoding(table: DetectionTable, sample_indexes_by_id: Mapping[CocoId, int], dataset: Dataset) -> None:
    """Raise `DataError` if another encoding or scale fits the images or the ground truth far better than COCO's."""
    image_sizes = np.full((len(table.scores), 2), nan)
    is_joined = np.zeros(len(table.scores), bool)
    for image_id, sample_index in sample_indexes_by_id.items():
        rows = table.rows_by_image_id.get(image_id, [])
        image_sizes[rows] = dataset.samples[sample_index].size or nan
        is_joined[rows] = True

    overlap = measure_overlap(table, sample_indexes_by_id, dataset)
    match_counts = {
        encoding: len(measure_overlap(table, sample_indexes_by_id, dataset, convert_boxes).matches)
        for encoding, convert_boxes in _CONVERTERS_BY_ENCODING.items()
    }
    encoding = max(match_counts, key=match_counts.__getitem__)
    if _is_better_encoding(match_counts[encoding], overlap):
        cause = (
            f"the boxes appear to be {encoding}: read that way they overlap {match_counts[encoding]} objects, "
            f"and read as COCO's x, y, width, height they overlap {len(overlap.matches)}"
        )
        raise DataError(table.path, cause, f"{XYWH_FIX} x and y are the top left corner.")

    boxes_xyxy = table.boxes_xyxy[is_joined]
    validate_box_format(table.path, boxes_xyxy, image_sizes[is_joined], BoxFormat.XYWH)
    outside_count = int((boxes_xyxy[:, :2] >= image_sizes[is_joined]).any(axis=1).sum())
    has_little_overlap = len(overlap.matches) < _MIN_MATCH_FRACTION * overlap.object_count
    if has_little_overlap and outside_count >= max(_MIN_OUTSIDE_COUNT, _MIN_OUTSIDE_FRACTION * len(boxes_xyxy)):
        cause = f"{outside_count} of {len(boxes_xyxy)} boxes lie outside their image, as if it had been resized"
        raise DataError(table.path, cause, "Write the boxes in the pixels of the original image.")


def _is_better_encoding(match_count: int, coco_overlap: Overlap) -> bool:
    if not coco_overlap.matches and match_count >= max(2, coco_overlap.object_count):
        return True
    is_substantial = match_count >= _MIN_MATCH_FRACTION * coco_overlap.object_count
    return is_substantial and is_decisively_greater(match_count, len(coco_overlap.matches))
