"""Scorers for detectors. Proposals are clipped to the part of the input that shows the image, as detections are."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from auditor.adapters.onnx_model import OnnxDetector
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array, Floats, Ints
from auditor.core.geometry import compute_iou
from auditor.core.instances import Proposals
from auditor.core.shapes import Geometry, Shapes
from auditor.engine.kernels import compute_max_similarities
from auditor.engine.scorers.base import ClassGroups, Scorer
from auditor.engine.scorers.shape_matching import BestProposals, ShapeMatcher, create_shape_matcher
from auditor.engine.target import Target

MIN_OBJECT_IOU = 0.5
_TINY = 1e-30


def find_best_proposals(
    proposals: Proposals,
    transform: ResizeTransform,
    boxes_xyxy: Floats,
    class_groups: Sequence[Ints],
    matcher: ShapeMatcher | None = None,
) -> BestProposals:
    """Match objects to proposals at `MIN_OBJECT_IOU`, before any threshold or NMS.

    Args:
        proposals: In the pixels of the model's input.
        transform: How the image was resized.
        boxes_xyxy: Shape `[N, 4]`, in the image's pixels.
        class_groups: For each object, the model's class indexes that count as its class.
        matcher: Holds the objects' shapes. If it is given, their IoU replaces that of the boxes.
    """
    best = BestProposals(np.zeros(len(boxes_xyxy)), np.full(len(boxes_xyxy), -1))
    if not len(boxes_xyxy) or not proposals.class_scores.size:
        return best
    if matcher is not None:
        return matcher.find_best_proposals(
            proposals, lambda candidates: _compute_group_scores(candidates, class_groups), MIN_OBJECT_IOU
        )
    is_overlapping = compute_iou(boxes_xyxy, transform.map_boxes_to_image(proposals.boxes_xyxy)) >= MIN_OBJECT_IOU
    for object_index, group in enumerate(class_groups):
        proposal_indexes = np.flatnonzero(is_overlapping[object_index])
        class_indexes = group[group < proposals.class_scores.shape[1]]
        if len(proposal_indexes) and len(class_indexes):
            scores = proposals.compute_scores(proposal_indexes[:, None], class_indexes[None]).max(axis=1)
            best.scores[object_index] = scores.max()
            best.proposal_indexes[object_index] = proposal_indexes[scores.argmax()]
    return best


def _compute_group_scores(proposals: Proposals, class_groups: Sequence[Ints]) -> Floats:
    """Return shape `[len(class_groups), A]`: each proposal's highest score among the classes of each group."""
    class_scores = proposals.class_scores.T
    group_scores = [class_scores[group[group < len(class_scores)]].max(axis=0, initial=0) for group in class_groups]
    return proposals.combine_scores(proposals.objectness, np.stack(group_scores))


class _DetectionScorer(Scorer):
    model: OnnxDetector

    def __init__(
        self, model: OnnxDetector, transform: ResizeTransform, arrays: dict[str, Array], shapes: Shapes | None = None
    ) -> None:
        super().__init__(model, arrays)
        self._matcher = create_shape_matcher(shapes, model.geometry, transform)
        self._transform = transform
        self._visible_xyxy = np.array(transform.content_xyxy, np.float32)

    @property
    def is_traceable(self) -> bool:
        return self._matcher is None and getattr(self.model.decoder, "is_traceable", False)

    @property
    def trace_key(self) -> Hashable:
        return type(self), self._transform.input_size

    def get_shared_arrays(self) -> dict[str, Array]:
        return {"visible_xyxy": self._visible_xyxy}

    def reduce_values(self, values: Floats) -> Floats:
        self._require_no_nan(values)
        return values

    def _decode(self, outputs: Outputs) -> Proposals:
        return self.model.decoder(outputs, self._transform.input_size)


class SimilarityScorer(_DetectionScorer):
    """A target's greatest IoU x cosine x objectness over the proposals (D-RISE; Petsiuk et al., 2021).

    The IoU is that of oriented boxes or masks if both the model and the target have them, and otherwise that of boxes.
    """

    def __init__(self, model: OnnxDetector, transform: ResizeTransform, targets: Sequence[Target]) -> None:
        vectors = [target.class_vector for target in targets]
        class_count = max(model.class_count or 0, *map(len, vectors))
        padded = np.stack([np.pad(vector, (0, class_count - len(vector))) for vector in vectors]).astype(np.float32)
        unit_vectors = padded / np.maximum(np.linalg.norm(padded, axis=1, keepdims=True), _TINY)
        boxes_xyxy = transform.map_boxes_to_input(np.array([target.box_xyxy for target in targets], float))
        arrays: dict[str, Array] = {
            "boxes_xyxy": boxes_xyxy.astype(np.float32),
            "vectors": unit_vectors[:, : model.class_count],
            "use_cosine": np.array([target.use_cosine for target in targets]),
        }
        geometries = {model.geometry} - {Geometry.BOX}
        self._has_shape = np.array([bool(target.shape and target.shape.geometry in geometries) for target in targets])
        shapes = [target.shape for target in targets if target.shape and target.shape.geometry in geometries]
        super().__init__(model, transform, arrays, type(shapes[0]).concatenate(shapes) if shapes else None)

    def compute_values(self, outputs: Outputs, arrays: Mapping[str, Array]) -> Floats:
        proposals = self._decode(outputs)
        class_scores = proposals.class_scores
        squared_norms = (class_scores * class_scores).sum(axis=1)
        divisors = np.where(arrays["use_cosine"][:, None], np.maximum(np.sqrt(squared_norms), _TINY), 1)
        class_similarities = np.minimum(arrays["vectors"] @ class_scores.T / divisors, 1)
        ious = _compute_ious(arrays["boxes_xyxy"], _clip_boxes(proposals, arrays["visible_xyxy"]))
        similarities = np.maximum((ious * class_similarities * proposals.objectness).max(axis=1), 0)
        return _propagate_nan(similarities, proposals, squared_norms)

    def compute_host_values(self, outputs: Outputs) -> Floats:
        if self._matcher is None:
            return self._compute_box_similarities(self.model.decode_outputs(outputs, self._transform))
        proposals = self.model.decode_and_validate(outputs, self._transform)
        values = np.zeros(self.value_count) if self._has_shape.all() else self._compute_box_similarities(proposals)
        values[self._has_shape] = self._matcher.find_best_proposals(proposals, self._compute_weights).scores
        return values

    def _compute_box_similarities(self, proposals: Proposals) -> Floats:
        return compute_max_similarities(
            np.asarray(proposals.boxes_xyxy, np.float32),
            np.asarray(proposals.objectness, np.float32),
            np.asarray(proposals.class_scores, np.float32),
            self._visible_xyxy,
            self.arrays["boxes_xyxy"],
            self.arrays["vectors"],
            self.arrays["use_cosine"],
        )

    def _compute_weights(self, proposals: Proposals) -> Floats:
        """Return shape `[shape_count, A]`: the factors of the similarity other than the IoU."""
        class_scores = proposals.class_scores
        vectors = self.arrays["vectors"][self._has_shape]
        class_count = min(class_scores.shape[1], vectors.shape[1])
        # Unlike a matrix product, `einsum` starts no BLAS threads beside the workers.
        products = np.einsum("tc,ac->ta", vectors[:, :class_count], class_scores[:, :class_count])
        norms = np.maximum(np.linalg.norm(class_scores, axis=1), _TINY)
        divisors = np.where(self.arrays["use_cosine"][self._has_shape, None], norms, 1)
        return np.asarray(np.minimum(products / divisors, 1) * proposals.objectness)


class ObjectScorer(_DetectionScorer):
    """The score of each object's best proposal. The arguments are those of `find_best_proposals`.

    `shapes` are the objects' oriented boxes or masks, and are ignored unless the model has their geometry.
    """

    def __init__(
        self,
        model: OnnxDetector,
        transform: ResizeTransform,
        boxes_xyxy: Floats,
        class_groups: list[Ints],
        shapes: Shapes | None = None,
    ) -> None:
        self._groups = ClassGroups.from_groups(class_groups)
        self._image_boxes_xyxy = boxes_xyxy.repeat(self._groups.sizes, axis=0)
        input_boxes_xyxy = transform.map_boxes_to_input(self._image_boxes_xyxy).astype(np.float32)
        arrays: dict[str, Array] = {"boxes_xyxy": input_boxes_xyxy, "class_indexes": self._groups.class_indexes}
        object_indexes = np.arange(len(boxes_xyxy)).repeat(self._groups.sizes)
        super().__init__(model, transform, arrays, None if shapes is None else shapes[object_indexes])

    def compute_values(self, outputs: Outputs, arrays: Mapping[str, Array]) -> Floats:
        proposals = self._decode(outputs)
        scores = proposals.combine_scores(proposals.objectness, proposals.class_scores.T[arrays["class_indexes"]])
        ious = _compute_ious(arrays["boxes_xyxy"], _clip_boxes(proposals, arrays["visible_xyxy"]))
        best_scores = np.where(ious >= MIN_OBJECT_IOU, scores, 0).max(axis=1)
        return _propagate_nan(best_scores, proposals, proposals.class_scores.sum(axis=1))

    def compute_host_values(self, outputs: Outputs) -> Floats:
        proposals = self.model.decode_and_validate(outputs, self._transform)
        class_groups = list(self._groups.class_indexes[:, None])
        return find_best_proposals(
            proposals, self._transform, self._image_boxes_xyxy, class_groups, self._matcher
        ).scores

    def reduce_values(self, values: Floats) -> Floats:
        return self._groups.reduce(np.maximum, super().reduce_values(values))


class TopDetectionScorer(_DetectionScorer):
    """The highest score with which a class is detected anywhere, whatever the limit on the number of detections.

    NMS never suppresses a class's top detection, so none is needed.

    Args:
        model: The detector.
        transform: How the image was resized.
        class_indexes: The model's classes that count as the class.
    """

    def __init__(self, model: OnnxDetector, transform: ResizeTransform, class_indexes: Ints) -> None:
        super().__init__(model, transform, {"class_indexes": class_indexes.astype(np.int64)})

    def compute_values(self, outputs: Outputs, arrays: Mapping[str, Array]) -> Floats:
        proposals = self._decode(outputs)
        top_scores = self._compute_top_scores(proposals, arrays["class_indexes"], arrays["visible_xyxy"])
        return _propagate_nan(top_scores, proposals, proposals.class_scores.sum(axis=1))

    def compute_host_values(self, outputs: Outputs) -> Floats:
        proposals = self.model.decode_and_validate(outputs, self._transform)
        class_indexes = self.arrays["class_indexes"]
        values = np.zeros(len(class_indexes))
        if proposals.class_scores.size:
            # A decoder of rows has only as many columns as the highest class index in its output.
            is_present = class_indexes < proposals.class_scores.shape[1]
            values[is_present] = self._compute_top_scores(proposals, class_indexes[is_present], self._visible_xyxy)
        return values

    def reduce_values(self, values: Floats) -> Floats:
        return np.asarray(super().reduce_values(values).max(axis=1, keepdims=True, initial=0))

    def _compute_top_scores(self, proposals: Proposals, class_indexes: Ints, visible_xyxy: Floats) -> Floats:
        class_scores = proposals.class_scores.T[class_indexes]
        scores = proposals.combine_scores(proposals.objectness, class_scores)
        left, top, right, bottom = _clip_boxes(proposals, visible_xyxy)
        is_detected = np.logical_and(
            scores >= self.model.decoder_config.min_score, np.minimum(right - left, bottom - top) > 0
        )
        if not self.model.decoder_config.every_class:
            is_detected = np.logical_and(is_detected, class_scores >= proposals.class_scores.max(axis=1))
        return np.where(is_detected, scores, 0).max(axis=1)


def _clip_boxes(proposals: Proposals, visible_xyxy: Floats) -> list[Floats]:
    """Return the left, top, right and bottom sides, each with shape `[A]`."""
    lower_bounds = np.concatenate([visible_xyxy[:2, None]] * 2)
    upper_bounds = np.concatenate([visible_xyxy[2:, None]] * 2)
    sides = np.minimum(np.maximum(proposals.boxes_xyxy.T, lower_bounds), upper_bounds)
    return [sides[index] for index in range(4)]


def _compute_ious(boxes_xyxy: Floats, proposal_sides: list[Floats]) -> Floats:
    """Return shape `[len(boxes_xyxy), A]`, as `compute_iou` does, with operations that can be traced."""
    left, top, right, bottom = (boxes_xyxy[:, index : index + 1] for index in range(4))
    proposal_left, proposal_top, proposal_right, proposal_bottom = proposal_sides
    widths = np.maximum(np.minimum(right, proposal_right) - np.maximum(left, proposal_left), 0)
    heights = np.maximum(np.minimum(bottom, proposal_bottom) - np.maximum(top, proposal_top), 0)
    intersections = widths * heights
    # Both areas are made positive, so that a degenerate box has an IoU of 0 and not NaN.
    areas = np.maximum((right - left) * (bottom - top), _TINY)
    proposal_areas = abs((proposal_right - proposal_left) * (proposal_bottom - proposal_top))
    return intersections / (areas + proposal_areas - intersections)  # type: ignore[no-any-return]


def _propagate_nan(values: Floats, proposals: Proposals, class_totals: Floats) -> Floats:
    """Return NaN if any proposal holds one. ONNX does not define whether a maximum propagates NaN, but a sum does."""
    totals = abs(proposals.boxes_xyxy.T).sum(axis=0) + proposals.objectness + class_totals
    return np.where(np.isnan(totals.sum(axis=0, keepdims=True)), np.nan, values)
