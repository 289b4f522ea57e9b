"""The CAM overlap loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.checks.co_occurrence import ClassPair
from auditor.core.arrays import Array, Floats, Ints
from auditor.core.errors import ModelError
from auditor.remedies.base import RemedyInputs
from auditor.remedies.fine_tuning.class_layer import ClassLayer
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.fine_tuning.objective import Batch, BatchLoss
from auditor.remedies.head_training.features import extract_features
from auditor.remedies.head_training.solver import HeadSolver
from auditor.remedies.losses import Loss, LossValue, sum_losses
from auditor.remedies.methods.context_balancing import fit_initial_delta
from auditor.remedies.methods.context_pairs import select_biased_pairs, split_by_context
from auditor.remedies.methods.context_training import (
    ContextRemedyResult,
    ContextTrainer,
    HeadState,
    TunedUpdates,
    fine_tune_pairs,
    measure_biases,
)

STRENGTHS = (1, 3, 10)
"""The weight of the overlap term, relative to one image's loss for one class."""
FINE_TUNING_STRENGTH = 1
DRIFT_WEIGHT = 0.1
"""The weight of the distance from the original maps, relative to the overlap term."""
_SMOOTHING = 0.01
"""Smooths |x| at 0, where every fit starts."""
_MAX_VALUE_COUNT = 2**25
_MIN_MAP_COUNT = 8


@dataclass(frozen=True, eq=False)
class CamOverlapResult(ContextRemedyResult):
    def _compute_maps(self, pair_index: int, original: HeadState, trained: HeadState) -> Floats:
        """Return the context's map, and the subject's before and after."""
        subject, context = self.pairs[pair_index]
        sources = ((original, context), (original, subject), (trained, subject))
        activations = np.column_stack([(state.feature_map @ state.weights[index]).ravel() for state, index in sources])
        return _normalize_maps(activations, np.zeros(1, np.int64)).maps.T.reshape(3, *original.feature_map.shape[:2])


class _NormalizedMaps(NamedTuple):
    maps: Floats
    backpropagate: Callable[[Floats], Floats]


def train_cam_overlap(inputs: RemedyInputs) -> CamOverlapResult:
    """Separate the class activation maps of a subject and its context, where both appear (Singh et al., 2020).

    With C = norm(sum_k W_k A_k), the loss is BCE + l1 mean(C_subject C_context) + l2 mean|C - C_original|.
    """
    feature_map = inputs.head.compute_activations(inputs.training.require_image(0).read()).feature_map
    if feature_map is None or feature_map[..., 0].size < 2:
        cause = "its head does not score the mean of a feature map, so it has no class activation maps"
        raise ModelError(inputs.head.model.file.path, cause, "Use feature-split, which needs none.")
    pairs = select_biased_pairs(inputs, requires_context_class=True)
    if inputs.fine_tuner is None:
        tuned = _refit_head(inputs, pairs, feature_map.size)
    else:
        model = inputs.model
        assert isinstance(model, OnnxClassifier)
        model_pairs = inputs.get_model_classes(np.ravel(pairs)).reshape(-1, 2)
        trained_indexes = np.unique(pairs)
        delta = fit_initial_delta(inputs, pairs, trained_indexes[np.argsort(inputs.get_model_classes(trained_indexes))])
        class_indexes = delta.class_indexes
        layer = ClassLayer.from_head(inputs.head, class_indexes, inputs.fine_tuner.weight_names, uses_feature_map=True)
        matrix = inputs.head.branches[0].matrix[class_indexes] + delta.matrix.T
        objective = CamOverlapObjective(model, inputs.build_class_targets(), model_pairs, layer, matrix)
        tuned = TunedUpdates(FINE_TUNING_STRENGTH, *fine_tune_pairs(inputs, pairs, objective, layer, delta))
    biases = measure_biases(inputs, pairs)
    return CamOverlapResult(
        tuned.remedy, tuned.baseline, biases, tuned.strength, cross_validation=tuned.cross_validation
    )


class CamOverlapObjective(ClassifierObjective):
    """Adds the overlap and drift terms to the plain loss of the pairs' classes.

    Args:
        model: The original model.
        targets: As in `ClassifierObjective`.
        pairs: Shape `[pair_count, 2]`: the model's classes of each subject and context.
        layer: The last layer, for the distinct classes of `pairs` in ascending order.
        original_matrix: That layer's matrix at the start of fine-tuning.
    """

    def __init__(
        self, model: OnnxClassifier, targets: Array, pairs: Ints, layer: ClassLayer, original_matrix: Floats
    ) -> None:
        class_indexes = np.unique(pairs)
        super().__init__(model, targets, class_indexes, layer.tensor_names)
        self._layer = layer
        self._columns_by_pair = np.searchsorted(class_indexes, pairs)
        self._co_occurring = (targets[:, pairs] > 0).all(axis=2).T
        self._original_matrix = original_matrix

    def compute_loss(self, batch: Batch) -> BatchLoss:
        total, gradients = super().compute_loss(batch)
        cells = self._layer.get_cells(batch.tensors)
        matrix = self._layer.get_matrix(batch.tensors)
        map_gradient = np.zeros((*cells.shape[:2], len(matrix)), cells.dtype)
        for is_co_occurring, columns in zip(self._co_occurring, self._columns_by_pair, strict=True):
            for row in np.flatnonzero(is_co_occurring[batch.image_indexes]):
                original_cells = self._layer.get_cells(batch.get_original_tensors())[row]
                compute_map_loss = build_map_loss(
                    original_cells @ self._original_matrix[columns].T, np.array([cells.shape[1]]), FINE_TUNING_STRENGTH
                )
                value, gradient = compute_map_loss(cells[row] @ matrix[columns].T)
                total += value
                map_gradient[row][:, columns] += gradient
        matrix_gradient = np.tensordot(map_gradient, cells, ((0, 1), (0, 1)))
        return BatchLoss(
            total, gradients | self._layer.to_gradients(batch.tensors, map_gradient @ matrix, matrix_gradient)
        )


def _refit_head(inputs: RemedyInputs, pairs: Sequence[ClassPair], feature_map_size: int) -> TunedUpdates:
    co_occurring = [split_by_context(inputs.evaluation.class_presence, pair).is_co_occurring for pair in pairs]
    max_map_count = max(_MAX_VALUE_COUNT // (feature_map_size * len(pairs)), _MIN_MAP_COUNT)
    generator = np.random.default_rng(inputs.training.seed)
    sampled_indexes = [generator.permutation(np.flatnonzero(subset))[:max_map_count] for subset in co_occurring]
    image_features = extract_features(inputs, set(np.concatenate(sampled_indexes).tolist()))
    trainer = ContextTrainer(inputs, pairs, np.unique(pairs), image_features)
    weights = trainer.original_weights
    columns_by_pair = [[trainer.get_column(class_index) for class_index in pair] for pair in pairs]

    def fit_delta(image_indexes: Ints, solver: HeadSolver, strength: float) -> Floats:
        losses = [trainer.training_set[image_indexes].baseline_loss]
        for sampled, is_co_occurring, columns in zip(sampled_indexes, co_occurring, columns_by_pair, strict=True):
            if grids := [image_features[index].cell_features for index in np.intersect1d(sampled, image_indexes)]:
                loss_weight = strength * is_co_occurring[image_indexes].sum() / len(grids)
                losses.append(build_overlap_loss(grids, weights, columns, loss_weight))
        return solver.fit_delta(sum_losses(*losses))

    return trainer.tune_strength(fit_delta, STRENGTHS)


def build_map_loss(original_activations: Floats, cell_counts: Ints, loss_weight: float) -> Loss:
    """Return the overlap and drift terms, as a function of two classes' maps before normalization.

    Args:
        original_activations: The original model's maps, `[cell_counts.sum(), 2]`.
        cell_counts: The size of each image's grid.
        loss_weight: For each image.
    """
    image_offsets = np.cumsum(cell_counts) - cell_counts
    cell_weights = (loss_weight / cell_counts).repeat(cell_counts)[:, None]
    original_maps = _normalize_maps(original_activations, image_offsets).maps

    def compute_loss(activations: Floats) -> LossValue:
        maps, backpropagate = _normalize_maps(activations, image_offsets)
        drift = np.hypot(maps - original_maps, _SMOOTHING)
        value = np.sum(cell_weights * (maps * maps[:, ::-1] / 2 + DRIFT_WEIGHT * (drift - _SMOOTHING)))
        gradient = backpropagate(cell_weights * (maps[:, ::-1] + DRIFT_WEIGHT * (maps - original_maps) / drift))
        return LossValue(float(value), gradient)

    return compute_loss


def build_overlap_loss(
    grids: Sequence[Floats], original_weights: Floats, columns: list[int], loss_weight: float
) -> Loss:
    """Return `build_map_loss` as a function of the layer's delta.

    Args:
        grids: For each image, shape `[cell_count, feature_count]`.
        original_weights: Shape `[feature_count, class_count]`.
        columns: The two classes whose maps should not overlap.
        loss_weight: For each image.
    """
    cells = np.concatenate(grids)
    activations = cells @ original_weights[:, columns]
    compute_map_loss = build_map_loss(activations, np.array([len(grid) for grid in grids]), loss_weight)

    def compute_loss(delta: Floats) -> LossValue:
        # NumPy multiplies a large matrix by two vectors faster than by two columns.
        changes = np.column_stack([cells @ delta[:-1, column].astype(cells.dtype) for column in columns])
        value, cell_gradients = compute_map_loss(activations + changes)
        gradient = np.zeros(delta.shape)
        for column, cell_gradient in zip(columns, cell_gradients.T, strict=True):
            gradient[:-1, column] = cell_gradient.astype(cells.dtype) @ cells
        return LossValue(value, gradient)

    return compute_loss


def _normalize_maps(activations: Floats, image_offsets: Ints) -> _NormalizedMaps:
    """Rescale each image's cells to run from 0 to 1. A constant map becomes zeros."""
    cell_counts = np.diff(image_offsets, append=len(activations))

    def reduce_by_image(operation: np.ufunc, values: Floats) -> Floats:
        return np.asarray(operation.reduceat(values, image_offsets).repeat(cell_counts, axis=0))

    minima = reduce_by_image(np.minimum, activations)
    maxima = reduce_by_image(np.maximum, activations)
    ranges = np.where(maxima > minima, maxima - minima, np.inf)
    maps = (activations - minima) / ranges

    def backpropagate(gradients: Floats) -> Floats:
        is_extreme = ((activations == extreme).astype(np.float64) for extreme in (minima, maxima))
        minimum_weights, maximum_weights = (ties / reduce_by_image(np.add, ties) for ties in is_extreme)
        maximum_gradients = maximum_weights * reduce_by_image(np.add, gradients * maps)
        minimum_gradients = minimum_weights * reduce_by_image(np.add, gradients * (1 - maps))
        return np.asarray((gradients - maximum_gradients - minimum_gradients) / ranges)

    return _NormalizedMaps(maps, backpropagate)
