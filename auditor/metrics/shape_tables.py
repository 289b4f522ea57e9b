"""Decides the geometry in which detections are matched, and builds both tables in it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools
from auditor.core.instances import Detections
from auditor.core.shapes import Geometry, Masks, OrientedBoxes, Shapes
from auditor.datasets import Sample, build_label_shapes
from auditor.metrics.instance_tables import AnnotationTable, DetectionTable

_MAX_MEAN_BOX_ONLY_FRACTION = 0.02
_MAX_CLASS_BOX_ONLY_FRACTION = 0.05


class GeometrySelection(NamedTuple):
    """Why the detections are matched in `geometry`."""

    geometry: Geometry = Geometry.BOX
    model_geometry: Geometry = Geometry.BOX
    label_count: int = 0
    """The number of evaluated labels."""
    box_only_count: int = 0
    """The number of those that lack `model_geometry`."""
    ap_geometry: Geometry = Geometry.BOX
    """The geometry of `AP_mask` or `AP_oriented`, or boxes if too few labels have it."""


class ShapeTables(NamedTuple):
    annotations: AnnotationTable
    detections: DetectionTable
    selection: GeometrySelection


def _find_geometry(detections: Sequence[Detections]) -> Geometry:
    """Return the geometry of a model's output. An image whose inference failed has no shapes."""
    return next((table.geometry for table in detections if table.shapes is not None), Geometry.BOX)


def build_shape_tables(
    samples: Sequence[Sample], detections: Sequence[Detections], *, uses_boxes: bool = False
) -> ShapeTables:
    """Build the tables in the model's geometry if any label has it too, and otherwise as axis-aligned boxes.

    Args:
        samples: The ground truth. No segmentation is decoded for a model that outputs only boxes.
        detections: One for each of `samples`.
        uses_boxes: Treats the model as one that outputs only boxes.
    """
    annotation_table = AnnotationTable.from_annotations([sample.annotations for sample in samples])
    geometry = Geometry.BOX if uses_boxes else _find_geometry(detections)
    selection = GeometrySelection(Geometry.BOX, geometry, int(annotation_table.is_evaluated.sum()))
    if geometry is Geometry.BOX:
        return ShapeTables(annotation_table, DetectionTable.from_detections(detections, samples), selection)
    if any(sample.annotations.segmentations for sample in samples):
        label_shapes, has_shape = build_label_shapes(samples, geometry)
    else:
        label_shapes, has_shape = None, np.zeros(len(annotation_table), bool)
    selection = selection._replace(box_only_count=int((annotation_table.is_evaluated & ~has_shape).sum()))
    if not has_shape[annotation_table.is_evaluated].any():
        return ShapeTables(annotation_table, DetectionTable.from_detections(detections, samples), selection)
    shape_type: type[Shapes] = Masks if geometry is Geometry.MASK else OrientedBoxes
    shapes = shape_type.concatenate([table.get_shapes() for table in detections if len(table)])
    has_shape_ap = _are_box_only_labels_rare(annotation_table, has_shape)
    is_box_only = None if has_shape.all() else ~has_shape
    return ShapeTables(
        replace(annotation_table, exact_shapes=label_shapes, is_box_only=is_box_only, has_shape_ap=has_shape_ap),
        DetectionTable.from_detections(detections, samples, shapes),
        selection._replace(geometry=geometry, ap_geometry=geometry if has_shape_ap else Geometry.BOX),
    )


def _are_box_only_labels_rare(annotations: AnnotationTable, has_shape: Bools) -> bool:
    """Test whether such labels barely affect the AP of any class, and its mean. One in a class is always rare."""
    _, class_indexes, label_counts = np.unique(
        annotations.labels[annotations.is_evaluated], return_inverse=True, return_counts=True
    )
    box_only_counts = np.bincount(class_indexes, ~has_shape[annotations.is_evaluated])
    is_rare = box_only_counts <= np.maximum(1, _MAX_CLASS_BOX_ONLY_FRACTION * label_counts)
    return bool(is_rare.all() and (box_only_counts / label_counts).sum() <= _MAX_MEAN_BOX_ONLY_FRACTION * len(is_rare))
