"""Feature splitting."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.remedies.base import RemedyInputs
from auditor.remedies.fine_tuning.class_layer import ClassLayer
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.fine_tuning.objective import LOGITS, Batch, BatchLoss
from auditor.remedies.head_training.features import LabeledFeatures, extract_features
from auditor.remedies.head_training.solver import HeadSolver, regularize_variances
from auditor.remedies.losses import Loss, LossValue, compute_masked_sigmoid_loss, to_signs
from auditor.remedies.methods.context_balancing import compute_sampling_weights, fit_initial_delta
from auditor.remedies.methods.context_pairs import select_biased_pairs
from auditor.remedies.methods.context_training import (
    ContextRemedyResult,
    ContextTrainer,
    HeadState,
    TunedUpdates,
    fine_tune_pairs,
    measure_biases,
)

MIN_EXCLUSIVE_WEIGHT = 3
STRENGTHS = (1, 3, 9)
"""Multiples of the paper's weight."""
_MAX_ITERATION_COUNT = 12
_HISTORY_LENGTH = 160
"""The images over which m is averaged: ten batches."""


@dataclass(frozen=True, eq=False)
class FeatureSplitResult(ContextRemedyResult):
    exclusive_weights: Floats
    """Shape `[pair_count]`: the weight of an exclusive image's loss."""
    split: FeatureSplit | None
    """That of a refit. None after fine-tuning, whose object features are the first half of the channels."""

    def _compute_maps(self, pair_index: int, original: HeadState, trained: HeadState) -> Floats:
        """Return what the object part and the context part add to the logit, on one scale."""
        feature_map = trained.feature_map
        weights = trained.weights[self.pairs[pair_index].subject_class_index]
        if self.split is None:
            context_map = feature_map @ (weights * _is_context_channel(len(weights)))
        else:
            context_gain = weights @ self.split.context_directions[:, pair_index]
            context_map = feature_map @ self.split.context_probes[:, pair_index] * context_gain
        maps = np.stack([feature_map @ weights - context_map, context_map])
        maps -= np.median(maps, axis=(1, 2), keepdims=True)
        return np.asarray(maps / max(maps.max(), 1e-30))


def train_feature_split(inputs: RemedyInputs) -> FeatureSplitResult:
    """Where a subject appears without its context, learn it from the object features alone (Singh et al., 2020).

    There its logit is W_o x_o + W_s m + b, with m the other images' mean x_s and no gradient to W_s, and its loss is
    weighted by max(3, sqrt(n_co-occur / n_exclusive)). Inference is unchanged.
    """
    pairs = sorted(select_biased_pairs(inputs, requires_context_class=False))
    subject_indexes, context_indexes = np.array(pairs).T
    has_subject = inputs.evaluation.class_presence[:, subject_indexes]
    has_context = inputs.evaluation.class_presence[:, context_indexes]
    split = None
    if inputs.fine_tuner is None:
        trainer = ContextTrainer(inputs, pairs, subject_indexes, extract_features(inputs))
        weights = trainer.original_weights

        def fit_delta(indexes: Ints, solver: HeadSolver, strength: float) -> Floats:
            training_set = trainer.training_set[indexes]
            return FeatureSplit.from_features(training_set, weights, has_context[indexes], strength).fit_delta(solver)

        tuned = trainer.tune_strength(fit_delta, STRENGTHS)
        split = FeatureSplit.from_features(trainer.training_set, weights, has_context, tuned.strength)
    else:
        model = inputs.model
        assert isinstance(model, OnnxClassifier)
        class_indexes = inputs.get_model_classes(subject_indexes)
        layer = ClassLayer.from_head(inputs.head, class_indexes, inputs.fine_tuner.weight_names, uses_feature_map=False)
        image_weights = compute_sampling_weights(inputs.evaluation.class_presence, pairs)[:, None]
        targets = inputs.build_class_targets()
        objective = FeatureSplitObjective(model, targets, class_indexes, has_context, layer, image_weights)
        delta = fit_initial_delta(inputs, pairs, subject_indexes)
        tuned = TunedUpdates(1, *fine_tune_pairs(inputs, pairs, objective, layer, delta))
    return FeatureSplitResult(
        tuned.remedy,
        tuned.baseline,
        measure_biases(inputs, pairs),
        tuned.strength,
        compute_loss_weights(has_subject, has_context, tuned.strength).max(axis=0),
        split,
        cross_validation=tuned.cross_validation,
    )


def compute_loss_weights(has_subject: Bools, has_context: Bools, strength: float = 1) -> Floats:
    """Return `[image_count, subject_count]`, like both arguments: the paper's weight times `strength`, or else 1."""
    is_exclusive = has_subject & ~has_context
    imbalance = (has_subject & has_context).sum(axis=0) / np.maximum(is_exclusive.sum(axis=0), 1)
    return np.asarray(np.where(is_exclusive, strength * np.maximum(np.sqrt(imbalance), MIN_EXCLUSIVE_WEIGHT), 1))


def _is_context_channel(feature_count: int) -> Bools:
    return np.arange(feature_count) >= feature_count // 2


class FeatureSplitObjective(ClassifierObjective):
    """The paper's method, in which the backbone learns to put the context in the second half of the channels.

    Args:
        model: The original model.
        targets: As in `ClassifierObjective`.
        class_indexes: The model's class of each subject.
        has_context: Shape `[image_count, subject_count]`.
        layer: The last layer, for `class_indexes`.
        image_weights: How often each image is drawn, `[image_count, 1]`. The split loss keeps the paper's weight in
            total, and any excess goes to the plain loss: more stopped gradient makes the two halves diverge.
    """

    def __init__(
        self,
        model: OnnxClassifier,
        targets: Array,
        class_indexes: Ints,
        has_context: Bools,
        layer: ClassLayer,
        image_weights: Floats | float = 1.0,
    ) -> None:
        super().__init__(model, targets, class_indexes, layer.tensor_names)
        self._class_indexes = class_indexes
        self._layer = layer
        has_subject = targets[:, class_indexes] > 0
        self._is_exclusive = has_subject & ~has_context
        split_weights = compute_loss_weights(has_subject, has_context) / image_weights
        self._loss_weights = np.where(self._is_exclusive, split_weights, 1)
        self._unsplit_weights = np.maximum(1 - self._loss_weights, 0)

    def compute_loss(self, batch: Batch) -> BatchLoss:
        cells = self._layer.get_cells(batch.tensors)
        is_context = _is_context_channel(cells.shape[-1])
        context_features = cells.mean(axis=1) * is_context
        context_matrix = self._layer.get_matrix(batch.tensors) * is_context
        is_exclusive = self._is_exclusive[batch.image_indexes]
        history = np.vstack(
            [self.state.get("history", context_features[:0]), context_features[~is_exclusive.any(axis=1)]]
        )
        self.state["history"] = history = history[-_HISTORY_LENGTH:]
        mean_context = (history if len(history) else context_features).mean(axis=0)

        logits = batch.tensors[LOGITS].copy()
        logits[:, self._class_indexes] += is_exclusive * ((mean_context - context_features) @ context_matrix.T)
        weights = np.ones(logits.shape)
        weights[:, self._class_indexes] = self._loss_weights[batch.image_indexes]
        value, logit_gradient = self._compute_logit_loss(batch, logits, weights)
        # These cancel what `logit_gradient` sends to W_s and x_s through the graph's own logits.
        stopped = -logit_gradient[:, self._class_indexes] * is_exclusive
        cell_gradient = np.broadcast_to((stopped @ context_matrix)[:, None] / cells.shape[1], cells.shape)
        gradients = self._layer.to_gradients(batch.tensors, cell_gradient, stopped.T @ context_features)
        offset_logits = batch.tensors[LOGITS] + self.logit_offsets[batch.image_indexes]
        unsplit = compute_masked_sigmoid_loss(
            offset_logits[:, self._class_indexes], to_signs(is_exclusive), self._unsplit_weights[batch.image_indexes]
        )
        logit_gradient[:, self._class_indexes] += unsplit.gradient
        return BatchLoss(value + unsplit.value, gradients | {LOGITS: logit_gradient})


@dataclass(frozen=True, eq=False)
class FeatureSplit:
    """For each subject, the features as x = x_o + x_s, where x_s = direction * (probe . x).

    The paper splits the channels in two and trains the backbone to specialize them. A frozen backbone cannot: both
    halves encode the context, and the head learns to detect their disagreement. So this split follows the context.
    """

    training_set: LabeledFeatures
    original_weights: Floats
    """Shape `[feature_count, subject_count]`, as are the next two."""
    context_directions: Floats
    """What the context adds to the features, by least squares."""
    context_probes: Floats
    """They measure the context's direction, and are orthogonal to the subject's."""
    is_exclusive: Bools
    """Shape `[image_count, subject_count]`, as are the next two."""
    loss_weights: Floats
    context_offsets: Floats
    """The multiple of the direction that moves an exclusive image's x_s to m. It is 0 for other images."""
    mean_contexts: Floats
    """Shape `[subject_count]`: m, as a multiple of the direction."""

    @classmethod
    def from_features(
        cls, training_set: LabeledFeatures, original_weights: Floats, has_context: Bools, strength: float
    ) -> Self:
        """`has_context` has shape `[image_count, subject_count]`. `strength` scales the exclusive images' weight."""
        features = training_set.features
        is_exclusive = training_set.is_present & ~has_context
        scales = np.sqrt(regularize_variances(features.var(axis=0)))
        directions = np.empty(original_weights.shape)
        probes = np.empty(original_weights.shape)
        contexts = np.empty(has_context.shape)
        for column in range(original_weights.shape[1]):
            design = np.column_stack(
                [np.ones(len(features)), training_set.is_present[:, column], has_context[:, column]]
            )
            effects = np.linalg.pinv(design) @ features
            directions[:, column] = effects[2]
            probes[:, column] = np.linalg.pinv((effects[1:] / scales).T)[1] / scales
            contexts[:, column] = (features - effects[0]) @ probes[:, column]
        mean_contexts = np.where(is_exclusive, 0, contexts).sum(axis=0) / np.maximum((~is_exclusive).sum(axis=0), 1)
        loss_weights = compute_loss_weights(training_set.is_present, has_context, strength)
        offsets = np.where(is_exclusive, mean_contexts - contexts, 0)
        return cls(
            training_set, original_weights, directions, probes, is_exclusive, loss_weights, offsets, mean_contexts
        )

    def build_loss(self, stopped_gradient: Floats) -> Loss:
        """Return the weighted loss minus `stopped_gradient` times W_s m, which stops that gradient at convergence."""

        def compute_loss(delta: Floats) -> LossValue:
            value, logit_gradient = self._compute_logit_loss(delta)
            direction_gradient = (self.context_offsets * logit_gradient).sum(
                axis=0
            ) - stopped_gradient * self.mean_contexts
            value -= float(np.sum(stopped_gradient * self.mean_contexts * self.context_directions * delta[:-1]))
            features = self.training_set.features
            gradient = features.T @ logit_gradient.astype(features.dtype) + direction_gradient * self.context_directions
            return LossValue(value, np.vstack([gradient, logit_gradient.sum(axis=0)]))

        return compute_loss

    def compute_stopped_gradient(self, delta: Floats) -> Floats:
        """Return the gradient that the exclusive images send to W_s m, with shape `[subject_count]`."""
        return np.asarray(np.where(self.is_exclusive, self._compute_logit_loss(delta).gradient, 0).sum(axis=0))

    def fit_delta(self, solver: HeadSolver) -> Floats:
        """Return the delta at which the paper's training would converge.

        A stopped gradient is not the gradient of any loss, so its value is found as a fixed point, by false position.
        """
        point = np.zeros(solver.shape)

        def compute_residual(guess: Floats) -> Floats:
            point[:] = solver.find_minimum(self.build_loss(guess), point)
            return self.compute_stopped_gradient(solver.to_delta(point)) - guess

        # Each exclusive image's gradient lies between minus its weight and zero.
        lower = -np.where(self.is_exclusive, self.loss_weights, 0).sum(axis=0)
        upper = np.zeros(len(lower))
        lower_residual = compute_residual(lower)
        upper_residual = compute_residual(upper)
        for _ in range(_MAX_ITERATION_COUNT):
            guess = upper + (lower - upper) * upper_residual / np.minimum(upper_residual - lower_residual, -1e-30)
            residual = compute_residual(guess)
            if np.allclose(guess + residual, guess, rtol=0.01, atol=0.01):
                break
            lower, lower_residual = np.where(residual > 0, (guess, residual), (lower, lower_residual))
            upper, upper_residual = np.where(residual > 0, (upper, upper_residual), (guess, residual))
        return solver.to_delta(point)

    def _compute_logit_loss(self, delta: Floats) -> LossValue:
        context_gains = (self.context_directions * (self.original_weights + delta[:-1])).sum(axis=0)
        logits = self.training_set.compute_logits(delta) + self.context_offsets * context_gains
        return compute_masked_sigmoid_loss(logits, to_signs(self.training_set.is_present), self.loss_weights)
