"""The ground truth as oriented boxes or masks, for the models that output those."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.shapes import AxisAlignedBoxes, Geometry, Masks, OrientedBoxes, Shapes
from auditor.datasets.dataset import Sample
from auditor.datasets.masks import rasterize_segmentations
from auditor.datasets.segmentation import (
    SEGMENTATION_ERRORS,
    Segmentation,
    decode_polygons,
    find_quadrilateral,
    is_copy_of_box,
)

_MIN_COPY_FRACTION = 0.9


class LabelShapes(NamedTuple):
    shapes: Shapes
    """One for each annotation of each sample, in order."""
    has_shape: Bools
    """False where the label has no such shape, or a corrupt one. Its entry in `shapes` is then its box."""


def build_label_shapes(samples: Sequence[Sample], geometry: Geometry) -> LabelShapes:
    """Decode the labels in `geometry`. A polygon or mask gives an oriented box: the smallest rectangle around it."""
    boxes = AxisAlignedBoxes.concatenate([AxisAlignedBoxes(sample.annotations.boxes_xyxy) for sample in samples])
    if geometry is Geometry.BOX:
        return LabelShapes(boxes, np.ones(len(boxes), bool))
    segmentations = [
        segmentation if segmentation and segmentation.geometry in (geometry, Geometry.MASK) else None
        for sample in samples
        for segmentation in _list_segmentations(sample)
    ]
    image_sizes = [sample.size for sample in samples for _ in range(len(sample.annotations))]
    corners_xy = OrientedBoxes.from_boxes(boxes.boxes_xyxy).corners_xy
    if geometry is Geometry.ORIENTED:
        has_shape = np.zeros(len(boxes), bool)
        for index, segmentation in enumerate(segmentations):
            if segmentation and (corners := _find_corners(segmentation, image_sizes[index])) is not None:
                corners_xy[index] = corners
                has_shape[index] = True
        return LabelShapes(OrientedBoxes.from_corners(corners_xy), has_shape)
    masks, has_shape = rasterize_segmentations(segmentations, image_sizes)
    box_indexes = np.flatnonzero(~has_shape)
    box_masks = Masks.from_polygons([[corners] for corners in corners_xy[box_indexes]], masks.image_sizes[box_indexes])
    indexes = np.arange(len(masks))
    indexes[box_indexes] = len(masks) + np.arange(len(box_indexes))
    return LabelShapes(Masks.concatenate([masks, box_masks])[indexes], has_shape)


def assign_geometries(samples: tuple[Sample, ...]) -> tuple[Sample, ...]:
    """Settle what only the whole dataset shows, so that it holds for any subset of the images.

    If nearly every polygon only traces its box, those are not masks. If any box is rotated, the others have angle 0.
    """
    if not any(sample.annotations.segmentations for sample in samples):
        return samples
    are_copies = [
        [
            segmentation is not None and is_copy_of_box(segmentation, sample.annotations.boxes_xyxy[index])
            for index, segmentation in enumerate(sample.annotations.segmentations)
        ]
        for sample in samples
    ]
    geometry_counts = Counter(item.geometry for sample in samples for item in sample.annotations.segmentations if item)
    if Geometry.ORIENTED in geometry_counts and sum(map(sum, are_copies)) < geometry_counts.total():
        return tuple(_replace_segmentations(sample, _add_axis_aligned_boxes(sample)) for sample in samples)
    if sum(map(sum, are_copies)) < _MIN_COPY_FRACTION * geometry_counts.total():
        return samples
    return tuple(
        _replace_segmentations(sample, _mark_boxes(sample, flags))
        for sample, flags in zip(samples, are_copies, strict=True)
    )


def _add_axis_aligned_boxes(sample: Sample) -> Iterator[Segmentation]:
    corners = OrientedBoxes.from_boxes(sample.annotations.boxes_xyxy).corners_xy.reshape(-1, 1, 8)
    for index, segmentation in enumerate(_list_segmentations(sample)):
        yield segmentation or Segmentation(msgspec.json.encode(corners[index].tolist()), geometry=Geometry.ORIENTED)


def _mark_boxes(sample: Sample, are_boxes: list[bool]) -> Iterator[Segmentation | None]:
    for segmentation, is_box in zip(sample.annotations.segmentations, are_boxes, strict=True):
        yield segmentation._replace(geometry=Geometry.BOX) if segmentation and is_box else segmentation


def _replace_segmentations(sample: Sample, segmentations: Iterator[Segmentation | None]) -> Sample:
    return replace(sample, annotations=replace(sample.annotations, segmentations=tuple(segmentations)))


def _list_segmentations(sample: Sample) -> Sequence[Segmentation | None]:
    return sample.annotations.segmentations or [None] * len(sample.annotations)


def _find_corners(segmentation: Segmentation, image_size: tuple[int, int] | None) -> Floats | None:
    """Return the `[4, 2]` corners of the oriented box, or None for a corrupt or empty segmentation."""
    try:
        polygons = decode_polygons(segmentation)
    except SEGMENTATION_ERRORS:
        return None
    if polygons is None:
        (outlines,) = rasterize_segmentations([segmentation], [image_size]).masks.compute_outlines()
        # An outline passes through the centers of the border pixels.
        polygons = [outline + offset for outline in outlines for offset in np.mgrid[:2, :2].reshape(2, 4).T - 0.5]
    points_xy = np.concatenate([np.zeros((0, 2)), *polygons])
    if len(points_xy) < 3 or not (np.abs(points_xy) <= np.iinfo(np.int32).max).all():
        return None
    corners_xy = find_quadrilateral(polygons)
    return (
        np.asarray(cv2.boxPoints(cv2.minAreaRect(points_xy.astype(np.float32)))) if corners_xy is None else corners_xy
    )
