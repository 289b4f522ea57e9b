"""Trains some classes of a classifier's head under its own loss, sigmoid or softmax."""

from collections.abc import Sequence

import numpy as np

from auditor.adapters.graph.class_head import compute_probabilities
from auditor.adapters.graph.weights import WeightDelta
from auditor.adapters.onnx_model import OnnxClassifier
from auditor.core.arrays import Bools, Floats, Ints
from auditor.remedies.head_training.features import ImageFeatures, LabeledFeatures
from auditor.remedies.head_training.solver import HeadSolver
from auditor.remedies.losses import Loss, LossValue, compose_with_linear_layer, compute_cross_entropy
from auditor.remedies.updates import to_weight_delta


class ClassifierTrainer:
    """The prior is set by `images`, and is the same for every fit.

    Args:
        model: The original model.
        class_indexes: The model's classes to train.
        images: The features of the original training images.
    """

    def __init__(self, model: OnnxClassifier, class_indexes: Ints, images: Sequence[ImageFeatures]) -> None:
        self._model = model
        # A binary classifier's single logit is that of its second class.
        self._logit_indexes = np.zeros(1, np.int64) if model.decoder.is_binary else class_indexes
        self._class_indexes = self._logit_indexes + 1 if model.decoder.is_binary else class_indexes
        class_probabilities = compute_probabilities(model, np.stack([image.logits for image in images]))
        features = np.stack([image.features for image in images])
        self._solver = HeadSolver(features, class_probabilities[:, self._class_indexes])

    def build_zero_delta(self) -> WeightDelta:
        return to_weight_delta(0, self._logit_indexes, np.zeros(self._solver.shape))

    def fit_delta(self, images: Sequence[ImageFeatures], is_correct: Bools) -> WeightDelta:
        """`is_correct` has shape `[len(images), model_class_count]`."""
        return to_weight_delta(0, self._logit_indexes, self._solver.fit_delta(self.build_loss(images, is_correct)))

    def build_loss(self, images: Sequence[ImageFeatures], is_correct: Bools) -> Loss:
        is_used = is_correct.any(axis=1) | self._model.is_multi_label
        features = np.stack([image.features for image in images])[is_used]
        logits = np.stack([image.logits for image in images])[is_used]
        trained_logits = logits[:, self._logit_indexes]
        if self._model.is_multi_label or self._model.decoder.is_binary:
            return LabeledFeatures(features, trained_logits, is_correct[is_used][:, self._class_indexes]).baseline_loss

        def compute_softmax_loss(new_logits: Floats) -> LossValue:
            all_logits = logits.astype(new_logits.dtype)
            all_logits[:, self._logit_indexes] = new_logits
            value, gradient = compute_cross_entropy(all_logits, is_correct[is_used])
            return LossValue(value, gradient[:, self._logit_indexes])

        return compose_with_linear_layer(features, trained_logits, compute_softmax_loss)
