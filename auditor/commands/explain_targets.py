"""Selects the predictions that `explain` computes maps for."""

from collections.abc import Sequence

import numpy as np

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.shapes import Geometry, OrientedBoxes
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.target import Target, to_box
from auditor.identification.class_matching import find_class_indexes
from auditor.saliency.method_results import ScoredTarget

MAX_TARGET_COUNT = 1000
_MAX_PREDICTED_CLASS_COUNT = 20
_DEFAULT_MULTI_LABEL_THRESHOLD = 0.5
_FALLBACK_CLASS_COUNT = 30_000
"""Bounds a class index if the model's outputs do not reveal its class count."""


def select_targets(
    image: PreparedImage, boxes: Sequence[Sequence[float]], labels: Sequence[str | int], threshold: float | None
) -> list[ScoredTarget]:
    """Return the targets that the user specified, or else the model's predictions.

    Args:
        image: The image and its model.
        boxes: `x1, y1, x2, y2`, or an oriented box's four corners, in the pixels of the EXIF-oriented image.
        labels: Class names or indexes: one for each box, or without boxes the classes to explain.
        threshold: The minimum score of a prediction. By default, the model's own.
    """
    model = image.model
    target_count = max(len(boxes), len(labels))
    if target_count > MAX_TARGET_COUNT:
        subject = format_parameter("boxes" if len(boxes) == target_count else "labels")
        cause = f"expected at most {MAX_TARGET_COUNT:,} targets, got {target_count:,}"
        raise ParameterError(subject, cause, "Explain them in several runs.")
    class_indexes = [_find_class_index(model, label) for label in labels]
    if isinstance(model, OnnxClassifier):
        if boxes:
            cause = "the model is a classifier, which scores the whole image"
            raise ParameterError(format_parameter("boxes"), cause, f"Pass only {format_parameter('labels')}.")
        return _select_classes(image, model, class_indexes, threshold)
    if not boxes:
        return _select_detections(
            image, model, class_indexes, model.decoder_config.nominal_threshold if threshold is None else threshold
        )
    if not labels and model.class_count == 1:
        class_indexes = [0] * len(boxes)
    return _build_box_targets(image, boxes, class_indexes)


def _select_classes(
    image: PreparedImage, model: OnnxClassifier, class_indexes: list[int], threshold: float | None
) -> list[ScoredTarget]:
    probabilities = model.decode_outputs(image.outputs, image.transform)
    if not class_indexes:
        class_count = 1
        if model.is_multi_label or threshold is not None:
            is_predicted = probabilities >= (_DEFAULT_MULTI_LABEL_THRESHOLD if threshold is None else threshold)
            class_count = int(np.clip(np.count_nonzero(is_predicted), 1, _MAX_PREDICTED_CLASS_COUNT))
        class_indexes = np.argsort(-probabilities, kind="stable")[:class_count].tolist()
    return [ScoredTarget(Target(class_index), float(probabilities[class_index])) for class_index in class_indexes]


def _select_detections(
    image: PreparedImage, model: OnnxDetector, class_indexes: list[int], threshold: float
) -> list[ScoredTarget]:
    output = model.postprocess_outputs(image.transform, image.outputs)
    detections = output.detections
    is_selected = detections.scores >= threshold
    if class_indexes:
        is_selected &= np.isin(detections.labels, class_indexes)
    scored_targets = []
    for index in np.flatnonzero(is_selected):
        # Multi-label NMS can report one proposal under several classes, which would share one class vector.
        class_scores = (
            None
            if model.decoder_config.every_class
            else output.proposals.class_scores[output.proposal_indexes[index]].copy()
        )
        shape = detections[index : index + 1].shapes
        target = Target(int(detections.labels[index]), to_box(detections.boxes_xyxy[index]), class_scores, shape=shape)
        scored_targets.append(ScoredTarget(target, float(detections.scores[index])))
    return scored_targets


def _build_box_targets(
    image: PreparedImage, boxes: Sequence[Sequence[float]], class_indexes: list[int]
) -> list[ScoredTarget]:
    if len(boxes) != len(class_indexes):
        cause = f"there are {len(boxes)} boxes and {len(class_indexes)} labels"
        fix = f"Pass one class in {format_parameter('labels')} for each box, in the same order."
        raise ParameterError(format_parameter("boxes"), cause, fix)
    targets = [_parse_box_target(image, index, box) for index, box in zip(class_indexes, boxes, strict=True)]
    return list(map(ScoredTarget, targets, image.score_unperturbed(targets).tolist(), strict=True))


def _find_class_index(model: AnyModel, label: str | int) -> int:
    parameter = format_parameter("labels", label)
    class_count = model.class_count or _FALLBACK_CLASS_COUNT
    class_indexes = find_class_indexes(str(label), model.class_names, "model", parameter, class_count)
    if len(class_indexes) > 1:
        raise ParameterError(
            parameter, f"the classes with indexes {class_indexes} all have that name", "Pass an index."
        )
    return class_indexes[0]


def _parse_box_target(image: PreparedImage, class_index: int, coordinates: Sequence[float]) -> Target:
    """Return the target, with its axis-aligned box clipped to the image."""
    height, width = image.transform.image_size
    parameter = format_parameter("boxes", tuple(map(float, coordinates)))
    fix = f"Pass x1,y1,x2,y2 in the pixels of the EXIF-oriented image, which is {width} wide and {height} high."
    is_oriented_model = isinstance(image.model, OnnxDetector) and image.model.geometry is Geometry.ORIENTED
    if len(coordinates) not in ((4, 8) if is_oriented_model else (4,)) or not np.isfinite(coordinates).all():
        cause = "expected four finite numbers, or eight if the model outputs oriented boxes"
        raise ParameterError(parameter, cause, fix)
    shape = OrientedBoxes.from_corners(np.array(coordinates)) if len(coordinates) == 8 else None
    box_xyxy = np.array(coordinates, float) if shape is None else shape.compute_bounding_boxes()[0]
    box = to_box(np.clip(box_xyxy, 0, [width, height, width, height]))
    left, top, right, bottom = box
    if right <= left or bottom <= top:
        raise ParameterError(parameter, "the box is empty, or lies outside the image", fix)
    if max(coordinates) <= 1 < min(width, height):
        raise ParameterError(parameter, "these look like fractions of the image's size", fix)
    return Target(class_index, box, shape=shape)
