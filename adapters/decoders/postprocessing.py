"""Selects detections among proposals: the score threshold, NMS and the detection limit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from auditor.adapters.decoders.mask_rendering import render_masks
from auditor.adapters.decoders.rotation import suppress_by_probiou
from auditor.adapters.recipe import BoxDecoderConfig, TensorDecoderConfig
from auditor.adapters.resizing import ResizeTransform
from auditor.core.arrays import Floats, Ints
from auditor.core.geometry import suppress_overlaps
from auditor.core.instances import Detections, Proposals
from auditor.core.shapes import OrientedBoxes, Shapes


@dataclass(frozen=True, eq=False)
class DetectorOutput:
    """A detector's proposals for one image, and the detections selected among them."""

    transform: ResizeTransform
    proposals: Proposals
    detections: Detections
    proposal_indexes: Ints
    """Shape `[N]`: each detection's index in `proposals`."""

    def with_shapes(self) -> Self:
        """Give the detections their oriented boxes or masks, if the proposals have any.

        An oriented box is not clipped to the image, and becomes a parallelogram if the image was stretched.
        """
        shapes: Shapes | None = None
        if self.proposals.boxes_xywhr is not None:
            corners_xy = OrientedBoxes.from_xywhr(self.proposals.boxes_xywhr[self.proposal_indexes]).corners_xy
            shapes = OrientedBoxes(self.transform.map_points_to_image(corners_xy))
        elif self.proposals.masks is not None:
            shapes = render_masks(self.proposals[self.proposal_indexes], self.transform)
        return replace(self, detections=replace(self.detections, shapes=shapes))


def select_detections(proposals: Proposals, transform: ResizeTransform, config: BoxDecoderConfig) -> DetectorOutput:
    """Apply `config.min_score`, NMS within each class and `config.max_detections`. The detections have no shapes.

    Args:
        proposals: In the pixels of the model's input.
        transform: Maps the selected boxes to the image's pixels.
        config: The recipe's `output` table.
    """
    if not proposals.class_scores.size:
        return DetectorOutput(transform, proposals, Detections(), np.zeros(0, np.int64))
    objectness_exponent, class_exponent = proposals.score_powers
    if config.every_class:
        proposal_indexes, labels = np.nonzero(proposals.class_scores >= config.min_score ** (1 / class_exponent))
    else:
        proposal_indexes = np.flatnonzero(proposals.objectness**objectness_exponent >= config.min_score)
        labels = proposals.class_scores[proposal_indexes].argmax(axis=1)
    scores = proposals.compute_scores(proposal_indexes, labels).astype(np.float64)
    order = np.flatnonzero((scores >= config.min_score) & (scores > 0))
    order = order[np.argsort(-scores[order], kind="stable")]
    # Exporters' NMS compares unclipped boxes, so they are clipped to the image only afterwards.
    boxes_xyxy = np.ascontiguousarray(proposals.boxes_xyxy[proposal_indexes[order]], np.float64)
    boxes_xywhr = None if proposals.boxes_xywhr is None else proposals.boxes_xywhr[proposal_indexes[order]]
    retained = _apply_nms(boxes_xyxy, boxes_xywhr, labels[order], transform, config)
    selected = order[retained]
    detections = Detections(transform.map_boxes_to_image(boxes_xyxy[retained]), scores[selected], labels[selected])
    return DetectorOutput(transform, proposals, detections, proposal_indexes[selected])


def _apply_nms(
    boxes_xyxy: Floats, boxes_xywhr: Floats | None, labels: Ints, transform: ResizeTransform, config: BoxDecoderConfig
) -> Ints:
    arguments = (boxes_xyxy, labels, config.nms_iou, config.max_detections, transform.content_xyxy)
    if boxes_xywhr is None or config.nms_iou == 1:
        return suppress_overlaps(*arguments)
    if isinstance(config, TensorDecoderConfig) and config.rotation and config.rotation.nms == "probiou":
        return suppress_by_probiou(boxes_xywhr, *arguments)
    return suppress_overlaps(*arguments, corners_xy=OrientedBoxes.from_xywhr(boxes_xywhr).corners_xy)
