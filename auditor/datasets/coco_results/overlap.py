"""Overlap between detections and ground truth, as evidence of how a results file is numbered and encoded."""

from collections.abc import Callable, Mapping
from math import ceil
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Floats
from auditor.datasets.coco_results.table import DetectionTable
from auditor.datasets.dataset import Dataset
from auditor.datasets.formats.coco import CocoId

_MAX_IMAGE_COUNT = 200
_MAX_BOX_COUNT = 100
"""For each image, of detections and of ground truth objects."""


class ObjectMatch(NamedTuple):
    """A ground truth object and the highest-scoring detection that overlaps it."""

    detected_category_id: CocoId
    true_class_index: int


class Overlap(NamedTuple):
    matches: list[ObjectMatch]
    object_count: int
    """The number of objects tested, which is at most the number of detections in each image."""


def is_decisively_greater(count: int, other_count: int) -> bool:
    """Test whether one reading of a file explains so many more objects than another that chance is no explanation."""
    return count > 2 * other_count + 2


@np.errstate(all="ignore")  # A box that overflows matches nothing.
def measure_overlap(
    table: DetectionTable,
    sample_indexes_by_id: Mapping[CocoId, int],
    dataset: Dataset,
    convert_boxes: Callable[[Floats], Floats] = lambda boxes_xyxy: boxes_xyxy,
) -> Overlap:
    """Match each object to a detection of any class with an IoU of 0.5 or more, in evenly spaced images.

    Args:
        table: The detections.
        sample_indexes_by_id: The index in `dataset.samples` of each image id.
        dataset: The ground truth.
        convert_boxes: Applied to the detections' boxes first.
    """
    image_ids = [image_id for image_id in sample_indexes_by_id if image_id in table.rows_by_image_id]
    image_ids.sort(key=sample_indexes_by_id.__getitem__)
    matches = []
    object_count = 0
    for image_id in image_ids[:: ceil(len(image_ids) / _MAX_IMAGE_COUNT) or 1]:
        rows = np.array(table.rows_by_image_id[image_id], np.int64)
        rows = rows[np.isfinite(table.boxes_xyxy[rows]).all(axis=1)]
        rows = rows[np.argsort(-table.scores[rows], kind="stable")[:_MAX_BOX_COUNT]]
        annotations = dataset.samples[sample_indexes_by_id[image_id]].annotations
        true_xyxy = annotations.boxes_xyxy[:_MAX_BOX_COUNT, None]
        detected_xyxy = convert_boxes(table.boxes_xyxy[rows])
        intersection_min_xy = np.maximum(true_xyxy[..., :2], detected_xyxy[:, :2])
        intersection_max_xy = np.minimum(true_xyxy[..., 2:], detected_xyxy[:, 2:])
        intersection_areas = (intersection_max_xy - intersection_min_xy).clip(0).prod(-1)
        true_areas = (true_xyxy[..., 2:] - true_xyxy[..., :2]).prod(-1)
        detected_areas = (detected_xyxy[:, 2:] - detected_xyxy[:, :2]).clip(0).prod(-1)
        # IoU >= 0.5, rearranged to have no division.
        is_match = 3 * intersection_areas >= true_areas + detected_areas
        matches += [
            ObjectMatch(table.category_ids[rows[is_match[index].argmax()]], int(annotations.labels[index]))
            for index in np.flatnonzero(is_match.any(axis=1))
        ]
        object_count += min(is_match.shape)
    return Overlap(matches, object_count)
