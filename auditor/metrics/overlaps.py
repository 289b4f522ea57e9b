"""The pairs of a detection and an annotation that overlap, in any geometry."""

from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.jit import compile_kernel
from auditor.core.shapes import Geometry
from auditor.metrics.instance_tables import AnnotationTable, DetectionTable

_BOUND_TOLERANCE = 1e-9
"""An upper bound and the exact value are rounded differently."""


class Overlaps(NamedTuple):
    """Pairs in order of detection, and then of annotation."""

    detection_offsets: Ints
    """Shape `[detection_count + 1]`: the index of each detection's first pair, and then the pair count."""
    annotation_indexes: Ints
    ious: Floats
    """For a crowd, the fraction of the detection that lies in it."""

    def select_annotations(self, is_selected: Bools) -> Overlaps:
        """Return the pairs of some annotations, for `is_selected` of shape `[annotation_count]`."""
        is_retained = is_selected[self.annotation_indexes]
        offsets = np.cumulative_sum(is_retained, dtype=np.int64, include_initial=True)[self.detection_offsets]
        return Overlaps(offsets, self.annotation_indexes[is_retained], self.ious[is_retained])


def find_overlaps(
    annotations: AnnotationTable,
    detections: DetectionTable,
    min_iou: float,
    *,
    is_same_class: bool,
    is_selected: Bools | None = None,
) -> Overlaps:
    """Return the pairs within an image whose IoU is at least `min_iou`, which is positive.

    Bounding boxes and areas bound each IoU from above, so the shapes of most pairs are never compared.

    Args:
        annotations: In the geometry of `detections`.
        detections: Of the same images.
        min_iou: The smallest IoU to return.
        is_same_class: Whether to return only the pairs of one class.
        is_selected: Shape `[detection_count]`. Restricts the pairs to these detections.
    """
    selected_indexes = np.arange(len(detections)) if is_selected is None else np.flatnonzero(is_selected)
    pairs = _measure_pairs(annotations, detections, selected_indexes, min_iou, is_same_class)
    if annotations.is_box_only is not None:
        box_pairs = _measure_pairs(
            annotations.without_shapes(), detections.without_shapes(), selected_indexes, min_iou, is_same_class
        )
        is_retained = np.concatenate([~annotations.is_box_only[pairs[1]], annotations.is_box_only[box_pairs[1]]])
        columns = [np.concatenate(column)[is_retained] for column in zip(pairs, box_pairs, strict=True)]
        order = np.lexsort((columns[1], columns[0]))
        pairs = columns[0][order], columns[1][order], columns[2][order]
    detection_indexes, annotation_indexes, ious = pairs
    offsets = np.cumulative_sum(np.bincount(detection_indexes, minlength=len(detections)), include_initial=True)
    return Overlaps(offsets, annotation_indexes, ious)


def _measure_pairs(
    annotations: AnnotationTable,
    detections: DetectionTable,
    selected_indexes: Ints,
    min_iou: float,
    is_same_class: bool,
) -> tuple[Array, Array, Array]:
    """Return the detection index, the annotation index and the IoU of each pair."""
    detection_areas = detections.shapes.compute_areas()
    annotation_areas = annotations.shapes.compute_areas()
    detection_indexes, annotation_indexes, ious = _find_candidates(
        annotations.image_offsets,
        annotations.labels,
        annotations.shapes.compute_bounding_boxes(),
        annotation_areas,
        annotations.is_crowd,
        selected_indexes,
        detections.image_indexes,
        detections.labels,
        detections.shapes.compute_bounding_boxes(),
        detection_areas,
        min_iou - _BOUND_TOLERANCE,
        is_same_class,
    )
    if detections.shapes.geometry is not Geometry.BOX:
        intersections = detections.shapes.compute_intersections(
            annotations.shapes, detection_indexes, annotation_indexes
        )
        areas = detection_areas[detection_indexes]
        unions = areas + annotation_areas[annotation_indexes] - intersections
        ious = intersections / np.where(annotations.is_crowd[annotation_indexes], areas, unions)
    is_retained = ious >= min_iou
    return detection_indexes[is_retained], annotation_indexes[is_retained], ious[is_retained]


@compile_kernel()
def _find_candidates(
    annotation_offsets: Array,
    annotation_labels: Array,
    annotation_boxes: Array,
    annotation_areas: Array,
    is_crowd: Array,
    selected_indexes: Array,
    detection_image_indexes: Array,
    detection_labels: Array,
    detection_boxes: Array,
    detection_areas: Array,
    min_iou: float,
    is_same_class: bool,
) -> tuple[Array, Array, Array]:
    """Return the pairs whose upper bound on the IoU reaches `min_iou`, and that bound. For boxes it is exact."""
    pairs = []
    for detection_index in selected_indexes:
        image_index = detection_image_indexes[detection_index]
        x1, y1, x2, y2 = detection_boxes[detection_index]
        area = detection_areas[detection_index]
        for index in range(annotation_offsets[image_index], annotation_offsets[image_index + 1]):
            if is_same_class and annotation_labels[index] != detection_labels[detection_index]:
                continue
            width = min(x2, annotation_boxes[index, 2]) - max(x1, annotation_boxes[index, 0])
            height = min(y2, annotation_boxes[index, 3]) - max(y1, annotation_boxes[index, 1])
            intersection = min(width * height, area, annotation_areas[index])
            if width > 0 and height > 0 and intersection > 0:
                bound = intersection / (area if is_crowd[index] else area + annotation_areas[index] - intersection)
                if bound >= min_iou:
                    pairs.append((detection_index, index, bound))
    detection_indexes = np.empty(len(pairs), np.int64)
    annotation_indexes = np.empty(len(pairs), np.int64)
    bounds = np.empty(len(pairs))
    for index in range(len(pairs)):
        detection_indexes[index], annotation_indexes[index], bounds[index] = pairs[index]
    return detection_indexes, annotation_indexes, bounds
