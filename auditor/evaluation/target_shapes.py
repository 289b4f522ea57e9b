"""The oriented boxes or masks of labels and detections, for the scorers that match proposals to them."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.adapters.onnx_model import AnyModel, OnnxDetector
from auditor.core.arrays import Ints
from auditor.core.shapes import Geometry, OrientedBoxes, Shapes
from auditor.datasets.dataset import Annotations, Sample
from auditor.datasets.label_shapes import build_label_shapes
from auditor.metrics.instance_tables import AnnotationTable, InstanceTable


def build_target_shapes(
    model: AnyModel, sample: Sample, annotation_indexes: Sequence[int] | Ints, scale: float = 1.0
) -> Shapes | None:
    """Return the oriented boxes or masks of some annotations, or None unless the model and all of them have those.

    Args:
        model: Its geometry is that of the result.
        sample: Holds the annotations, and the image's size.
        annotation_indexes: Into `sample.annotations`.
        scale: The factor by which the image was resized. Masks keep their size, since the scorers resample them.
    """
    if not isinstance(model, OnnxDetector) or model.geometry is Geometry.BOX or not len(annotation_indexes):
        return None
    annotations = sample.annotations
    if not annotations.segmentations:
        return None
    indexes = list(annotation_indexes)
    segmentations = tuple(annotations.segmentations[index] for index in indexes)
    selection = Annotations(annotations.boxes_xyxy[indexes], annotations.labels[indexes], segmentations=segmentations)
    shapes, has_shape = build_label_shapes([replace(sample, annotations=selection)], model.geometry)
    if not has_shape.all():
        return None
    return OrientedBoxes(shapes.corners_xy * scale) if isinstance(shapes, OrientedBoxes) else shapes


def get_row_shape(table: InstanceTable, index: int) -> Shapes | None:
    """Return the oriented box or mask by which one annotation or detection is matched, or None if that is its box."""
    is_box_only = isinstance(table, AnnotationTable) and table.is_box_only is not None and table.is_box_only[index]
    return None if table.exact_shapes is None or is_box_only else table.exact_shapes[index : index + 1]
