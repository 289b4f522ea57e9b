"""The masked sigmoid loss on a detector's decoded scores, with box regression and distillation."""

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.onnx_model import OnnxDetector
from auditor.adapters.resizing import ResizeTransform
from auditor.core.arrays import Array, Floats, Ints
from auditor.core.geometry import compute_iou
from auditor.metrics.instance_tables import InstanceTable
from auditor.missing_labels.ignore_regions import IgnoreRegions
from auditor.remedies.base import RemedyInputs
from auditor.remedies.fine_tuning.objective import BOXES, LOGITS, Batch, BatchLoss, Objective
from auditor.remedies.losses import compute_box_loss, compute_masked_sigmoid_loss, compute_sigmoid_distillation_loss
from auditor.remedies.targets import TargetCounts, apply_ignore_regions, assign_targets


class DetectorObjective(Objective):
    """The score is the product of the objectness and the class probability, so both are trained, and a softmax serves.

    The classes that are not trained keep the original's scores and boxes by distillation.

    Args:
        inputs: The training set.
        class_indexes: The dataset's classes to train, in ascending order.
        regions: Where negatives are ignored, or None to use all.
    """

    def __init__(self, inputs: RemedyInputs, class_indexes: Ints, regions: IgnoreRegions | None = None) -> None:
        super().__init__()
        model = inputs.model
        assert isinstance(model, OnnxDetector)
        self._annotations = [sample.annotations for sample in inputs.evaluation.dataset.samples]
        self._class_indexes = class_indexes
        self._model_class_indexes = inputs.get_model_classes(class_indexes)
        self._nms_iou = model.decoder_config.nms_iou
        self._regions = regions
        self.state["target_counts"] = np.zeros(len(TargetCounts._fields))

    @property
    def target_counts(self) -> TargetCounts:
        """Summed over all epochs."""
        return TargetCounts(*map(int, self.state["target_counts"]))

    def compute_loss(self, batch: Batch) -> BatchLoss:
        logits = batch.tensors[LOGITS]
        boxes = batch.tensors[BOXES]
        logit_gradient = np.zeros_like(logits)
        box_gradient = np.zeros_like(boxes)
        total = 0.0
        is_distilled = np.isin(np.arange(logits.shape[-1]), self._model_class_indexes, invert=True)
        if is_distilled.any():
            original = batch.get_original_tensors()
            score_loss, logit_gradient = compute_sigmoid_distillation_loss(logits, original[LOGITS], is_distilled)
            box_weights = apply_activation(original[LOGITS][..., is_distilled].max(axis=-1), "sigmoid")
            box_loss, box_gradient = compute_box_loss(boxes, original[BOXES], box_weights)
            total += score_loss + box_loss
        for row, (image_index, transform) in enumerate(zip(batch.image_indexes, batch.transforms, strict=True)):
            trained_logits = logits[row][:, self._model_class_indexes]
            targets = self._build_targets(image_index, transform.map_boxes_to_image(boxes[row]), trained_logits)
            score_loss, gradient = compute_masked_sigmoid_loss(trained_logits, targets)
            logit_gradient[row][:, self._model_class_indexes] = gradient
            positives, columns = np.nonzero(targets > 0)
            target_boxes = self._match_boxes(image_index, transform, boxes[row, positives], columns)
            box_loss, gradient = compute_box_loss(boxes[row, positives], target_boxes, np.ones(len(positives)))
            np.add.at(box_gradient[row], positives, gradient)
            total += score_loss + box_loss
        return BatchLoss(total, {LOGITS: logit_gradient, BOXES: box_gradient})

    def _build_targets(self, image_index: int, boxes_xyxy: Floats, logits: Floats) -> Array:
        scores = apply_activation(logits, "sigmoid")
        annotations = self._annotations[image_index]
        targets = assign_targets(boxes_xyxy, scores, annotations, self._class_indexes, self._nms_iou, is_strict=True)
        masked_targets = targets
        if self._regions is not None:
            image_offsets = np.where(np.arange(len(self._annotations) + 1) > image_index, len(targets), 0)
            image_indexes = np.full(len(targets), image_index)
            proposals = InstanceTable(image_offsets, image_indexes, np.zeros_like(image_indexes), boxes_xyxy)
            masked_targets = apply_ignore_regions(targets, proposals, self._regions, self._class_indexes)
        self.state["target_counts"] += TargetCounts.from_targets(targets, masked_targets)
        return masked_targets

    def _match_boxes(self, image_index: int, transform: ResizeTransform, boxes_xyxy: Floats, columns: Ints) -> Floats:
        """Return, in the input's pixels, each positive's best annotation of the class in its column."""
        if not len(columns):
            return boxes_xyxy
        annotations = self._annotations[image_index]
        annotation_boxes = transform.map_boxes_to_input(annotations.boxes_xyxy)
        is_candidate = annotations.is_evaluated & (annotations.labels == self._class_indexes[columns, None])
        overlaps = np.where(is_candidate, compute_iou(boxes_xyxy, annotation_boxes), -1)
        return np.asarray(annotation_boxes[overlaps.argmax(axis=1)])
