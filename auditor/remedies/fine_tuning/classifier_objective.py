"""A classifier's own loss on the trained classes, with distillation from the original on all others."""

from collections.abc import Sequence

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.remedies.fine_tuning.objective import LOGITS, Batch, BatchLoss, Objective
from auditor.remedies.losses import (
    LossValue,
    compute_cross_entropy,
    compute_masked_sigmoid_loss,
    compute_sigmoid_distillation_loss,
    compute_softmax_distillation_loss,
)


class ClassifierObjective(Objective):
    """Without distillation, a class that the data lack would be trained as always absent, and no metric would show it.

    Args:
        model: The original model.
        targets: `[images, model classes]`: 1 if present, -1 if absent, and 0 if unknown.
        class_indexes: The model's classes to train on `targets`.
        tensor_names: As in `Objective`.
    """

    def __init__(
        self, model: OnnxClassifier, targets: Array, class_indexes: Ints, tensor_names: Sequence[str] = ()
    ) -> None:
        super().__init__(tensor_names)
        self._has_softmax = not (model.is_multi_label or model.decoder.is_binary)
        self._is_trained: Bools = np.isin(np.arange(targets.shape[1]), class_indexes)
        if model.decoder.is_binary:  # the single logit is that of the second class
            targets = targets[:, 1:] * (targets > 0).any(axis=1, keepdims=True)
            self._is_trained = np.ones(1, bool)
        self._targets = targets
        self.logit_offsets: Floats = np.zeros(targets.shape, np.float32)
        """Added to the logits in the sigmoid loss of the trained classes."""

    def compute_loss(self, batch: Batch) -> BatchLoss:
        value, gradient = self._compute_logit_loss(batch, batch.tensors[LOGITS])
        return BatchLoss(value, {LOGITS: gradient})

    def _compute_logit_loss(self, batch: Batch, logits: Floats, weights: Floats | float = 1.0) -> LossValue:
        """`weights` scales the sigmoid loss of each image and class."""
        targets = self._targets[batch.image_indexes] * self._is_trained
        if self._has_softmax:
            entries = np.ix_((targets > 0).any(axis=1), self._is_trained)
            gradient = np.zeros_like(logits)
            value, gradient[entries] = compute_cross_entropy(logits[entries], targets[entries] > 0)
        else:
            value, gradient = compute_masked_sigmoid_loss(
                logits + self.logit_offsets[batch.image_indexes], targets, weights
            )
        if self._is_trained.all():
            return LossValue(value, gradient)
        compute_distillation = (
            compute_softmax_distillation_loss if self._has_softmax else compute_sigmoid_distillation_loss
        )
        distillation = compute_distillation(logits, batch.get_original_tensors()[LOGITS], ~self._is_trained)
        return LossValue(value + distillation.value, gradient + distillation.gradient)
