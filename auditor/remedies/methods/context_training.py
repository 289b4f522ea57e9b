"""What the two remedies for contextual bias share: the choice of strength, the metrics and the example maps."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.weights import WeightDelta
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.resizing import resize_and_pad
from auditor.checks.base import CheckContext
from auditor.checks.co_occurrence import ClassPair, ContextualBias, measure_contextual_bias
from auditor.core.arrays import Floats, Ints, Pixels
from auditor.core.progress import track_progress
from auditor.evaluation.base import Evaluation
from auditor.remedies.anchoring import MIXINGS
from auditor.remedies.base import (
    STAGE_NAMES,
    HoldoutMetric,
    MetricRole,
    MetricsByMixing,
    MetricType,
    ModelVariant,
    RemedyInputs,
    RemedyResult,
    evaluate_model,
)
from auditor.remedies.fine_tuning.class_layer import ClassLayer
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.head_training.features import ImageFeatures, LabeledFeatures
from auditor.remedies.head_training.solver import HeadSolver
from auditor.remedies.methods.context_balancing import compute_logit_offsets, compute_sampling_weights
from auditor.remedies.methods.context_pairs import compute_pair_ap, split_by_context
from auditor.remedies.updates import NetworkUpdate, WeightUpdate, to_weight_delta
from auditor.stats.bootstrap import compute_nanmean

MAX_CO_OCCUR_AP_LOSS = 0.01
"""The most that a stronger setting may cost under cross-validation."""
_FOLD_COUNT = 3
_EXAMPLE_COUNT = 3

DeltaFitter = Callable[[Ints, HeadSolver, float], Floats]
"""Maps the indexes of the training images, their solver and a strength to a delta."""


class TunedUpdates(NamedTuple):
    strength: float
    remedy: WeightUpdate
    baseline: WeightUpdate
    cross_validation: Mapping[ModelVariant, MetricsByMixing] | None = None


class HeadState(NamedTuple):
    """One model's last layer on one image."""

    feature_map: Floats
    """Shape `[grid_height, grid_width, feature_count]`."""
    weights: Mapping[int, Floats]
    """By the dataset's class index."""


class MapExample(NamedTuple):
    image_index: int
    pair: ClassPair
    resized_image: Pixels
    maps: Floats
    """Shape `[map_count, grid_height, grid_width]`."""


@dataclass(frozen=True, eq=False)
class ContextRemedyResult(RemedyResult):
    biases: Sequence[ContextualBias]
    """Of the original model on the training images, for each pair."""
    strength: float

    @property
    def pairs(self) -> list[ClassPair]:
        return [bias.pair for bias in self.biases]

    def measure_model(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        evaluation = evaluate_model(model, images)
        subject_indexes = [pair.subject_class_index for pair in self.pairs]
        exclusive, co_occur, *by_pair = _measure_pairs(
            evaluation, self.pairs, evaluation.image_scores[:, subject_indexes]
        )
        image_count = len(evaluation.dataset.samples)
        mean_ap = HoldoutMetric("mAP", MetricType.MEAN_AP, evaluation.primary_metric, image_count, MetricRole.GUARDRAIL)
        return [exclusive, co_occur, mean_ap, *by_pair]

    def measure_on_validation_set(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        """Where a context nearly implies its subject, relying on it raises both classes' AP, which any cure lowers.

        So the pairs are measured on balanced negatives, and mAP on the other classes.
        """
        evaluation = evaluate_model(model, images)
        scores = evaluation.image_scores[:, [pair.subject_class_index for pair in self.pairs]]
        other_ap = compute_nanmean(np.delete(evaluation.class_metrics, np.ravel(self.pairs), axis=0))
        metrics = _measure_pairs(evaluation, self.pairs, scores, is_balanced=True)[:2]
        if np.isfinite(other_ap[0]):
            metric_type, image_count = MetricType.OTHER_CLASSES_AP, len(evaluation.dataset.samples)
            metrics.append(HoldoutMetric("other_AP", metric_type, other_ap, image_count, MetricRole.GUARDRAIL))
        return metrics

    def compute_examples(self, inputs: RemedyInputs, model: AnyModel, holdout: CheckContext) -> list[MapExample]:
        """Return maps of the first co-occurring holdout images, alternating among the pairs.

        Args:
            inputs: Those of the training.
            model: The remedy's written file.
            holdout: The images.
        """
        heads = (inputs.head, ClassHead(model, holdout.require_image(0).read()))
        presence = holdout.evaluation.class_presence
        indexes_by_pair = [np.flatnonzero(split_by_context(presence, pair).is_co_occurring) for pair in self.pairs]
        selections = [
            (pair_index, int(image_indexes[rank]))
            for rank in range(_EXAMPLE_COUNT)
            for pair_index, image_indexes in enumerate(indexes_by_pair)
            if rank < len(image_indexes)
        ]
        examples = []
        for pair_index, image_index in selections[:_EXAMPLE_COUNT]:
            pixels = holdout.require_image(image_index).read()
            states = []
            for head in heads:
                activations = head.compute_activations(pixels)
                if activations.feature_map is None:
                    return []
                matrix = head.branches[0].matrix
                weights = {index: matrix[model_index] for index, model_index in inputs.trainable_classes.items()}
                states.append(HeadState(activations.feature_map, weights))
            resized_image = resize_and_pad(pixels, activations.transform, model.preprocessor.config)
            maps = self._compute_maps(pair_index, *states)
            examples.append(MapExample(image_index, self.pairs[pair_index], resized_image, maps))
        return examples

    @abstractmethod
    def _compute_maps(self, pair_index: int, original: HeadState, trained: HeadState) -> Floats:
        """Return `[map_count, grid_height, grid_width]`."""


def measure_biases(inputs: RemedyInputs, pairs: Sequence[ClassPair]) -> list[ContextualBias]:
    return [measure_contextual_bias(inputs.evaluation, pair) for pair in pairs]


def fine_tune_pairs(
    inputs: RemedyInputs,
    pairs: Sequence[ClassPair],
    objective: ClassifierObjective,
    layer: ClassLayer,
    delta: WeightDelta,
) -> tuple[WeightUpdate, WeightUpdate]:
    """Return the remedy, and the baseline, which has the plain loss of the same classes and knows nothing of `pairs`.

    Args:
        inputs: The training set.
        pairs: The subjects and contexts, which the remedy's batches balance.
        objective: The remedy's loss.
        layer: The last layer, for the classes to train.
        delta: The change to that layer from which the remedy starts.
    """
    model, fine_tuner = inputs.model, inputs.fine_tuner
    assert isinstance(model, OnnxClassifier) and fine_tuner is not None
    presence = inputs.evaluation.class_presence
    for class_index in inputs.trainable_classes.keys() & np.ravel(pairs).tolist():
        offsets = compute_logit_offsets(presence, pairs, class_index)
        objective.logit_offsets[:, inputs.trainable_classes[class_index]] = offsets
    initial_deltas = layer.to_initializer_deltas(inputs.head, delta, fine_tuner.weight_names)
    remedy = fine_tuner.train_weights(
        STAGE_NAMES[ModelVariant.REMEDY],
        inputs.image_readers,
        objective,
        initial_update=NetworkUpdate(model, fine_tuner.network, initial_deltas),
        image_weights=compute_sampling_weights(presence, pairs),
        is_augmented=True,
    )
    plain_objective = ClassifierObjective(model, inputs.build_class_targets(), delta.class_indexes)
    return remedy, fine_tuner.train_weights(
        STAGE_NAMES[ModelVariant.BASELINE], inputs.image_readers, plain_objective, is_augmented=True
    )


def _measure_pairs(
    evaluation: Evaluation, pairs: Sequence[ClassPair], scores: Floats, *, is_balanced: bool = False
) -> list[HoldoutMetric]:
    """Return exclusive and co-occur AP, and then each of several pairs' exclusive AP. `scores` is `[images, pairs]`."""
    presence = evaluation.class_presence
    pair_ap = np.stack(
        [
            compute_pair_ap(pair_scores, presence, pair, evaluation.bootstrap_weights, is_balanced=is_balanced)
            for pair, pair_scores in zip(pairs, scores.T, strict=True)
        ]
    )
    subsets = np.array([split_by_context(presence, pair) for pair in pairs])
    exclusive_count, co_occurring_count = subsets.any(axis=0).sum(axis=1).tolist()
    exclusive_ap, co_occur_ap = compute_nanmean(pair_ap[:, 0]), compute_nanmean(pair_ap[:, 1])
    metrics = [
        HoldoutMetric("exclusive_AP", MetricType.EXCLUSIVE_AP, exclusive_ap, exclusive_count, MetricRole.PRIMARY),
        HoldoutMetric("co_occur_AP", MetricType.CO_OCCUR_AP, co_occur_ap, co_occurring_count, MetricRole.GUARDRAIL),
    ]
    if len(pairs) > 1:
        for pair, (ap, _), (is_exclusive, _) in zip(pairs, pair_ap, subsets, strict=True):
            key = "/".join(["exclusive_AP", *(evaluation.dataset.class_names[index] for index in pair)])
            metrics.append(
                HoldoutMetric(key, MetricType.PAIR_EXCLUSIVE_AP, ap, int(is_exclusive.sum()), class_indexes=pair)
            )
    return metrics


@dataclass(frozen=True, eq=False)
class ContextTrainer:
    """Refits the last layer."""

    inputs: RemedyInputs
    pairs: Sequence[ClassPair]
    class_indexes: Ints
    """The dataset's classes to train, in ascending order."""
    image_features: Sequence[ImageFeatures]

    @functools.cached_property
    def training_set(self) -> LabeledFeatures:
        features = np.stack([image.features for image in self.image_features])
        logits = np.stack([image.logits for image in self.image_features])
        is_present = self.inputs.evaluation.class_presence[:, self.class_indexes]
        return LabeledFeatures(features, logits[:, self._model_class_indexes], is_present)

    @property
    def original_weights(self) -> Floats:
        """Shape `[feature_count, len(class_indexes)]`."""
        return self.inputs.head.branches[0].matrix[self._model_class_indexes].T

    def get_column(self, class_index: int) -> int:
        return int(np.searchsorted(self.class_indexes, class_index))

    def tune_strength(self, fit_delta: DeltaFitter, strengths: Sequence[float]) -> TunedUpdates:
        """Select a strength by cross-validation on the training set, and fit on all of it.

        The best strength has the highest exclusive AP among those that lose at most `MAX_CO_OCCUR_AP_LOSS`. If all lose
        more, it is the first.
        """
        training_set = self.training_set
        all_indexes = np.arange(len(self.image_features))
        strata = np.vstack([split_by_context(self.inputs.evaluation.class_presence, pair) for pair in self.pairs])
        folds = np.argsort(np.lexsort(strata)) % _FOLD_COUNT
        # Index 0 holds the baseline's out-of-fold logits.
        logits = np.empty((1 + len(strengths), *training_set.logits.shape))
        with track_progress("Fitting", _FOLD_COUNT * len(strengths) + 1) as advance:
            for fold in range(_FOLD_COUNT):
                is_validation = folds == fold
                indexes = all_indexes[~is_validation]
                validation_set = training_set[is_validation]
                solver = HeadSolver(training_set.features[indexes], training_set.probabilities[indexes])
                baseline_delta = solver.fit_delta(training_set[indexes].baseline_loss)
                logits[0, is_validation] = validation_set.compute_logits(baseline_delta)
                for strength_logits, strength in zip(logits[1:], strengths, strict=True):
                    strength_logits[is_validation] = validation_set.compute_logits(fit_delta(indexes, solver, strength))
                    advance(1)
            exclusive_ap, co_occur_ap = np.array(
                [[metric.resampled[0] for metric in self._measure_logits(entry)[:2]] for entry in logits]
            ).T
            is_acceptable = co_occur_ap >= co_occur_ap[0] - MAX_CO_OCCUR_AP_LOSS
            strength_index = int(np.argmax(np.where(is_acceptable, exclusive_ap, -1)[1:]))
            solver = HeadSolver(training_set.features, training_set.probabilities)
            return TunedUpdates(
                strengths[strength_index],
                self._to_update(fit_delta(all_indexes, solver, strengths[strength_index])),
                self._to_update(solver.fit_delta(training_set.baseline_loss)),
                {
                    ModelVariant.BASELINE: self._measure_mixings(logits[0]),
                    ModelVariant.REMEDY: self._measure_mixings(logits[1 + strength_index]),
                },
            )

    @property
    def _model_class_indexes(self) -> Ints:
        return self.inputs.get_model_classes(self.class_indexes)

    def _to_update(self, delta: Floats) -> WeightUpdate:
        return self.inputs.to_head_update([to_weight_delta(0, self._model_class_indexes, delta)])

    def _measure_mixings(self, logits: Floats) -> MetricsByMixing:
        """Interpolating a linear layer's weights interpolates its logits."""
        original = self.training_set.logits
        return {mixing: self._measure_logits(original + mixing * (logits - original))[:2] for mixing in (0, *MIXINGS)}

    def _measure_logits(self, logits: Floats) -> list[HoldoutMetric]:
        columns = [self.get_column(pair.subject_class_index) for pair in self.pairs]
        return _measure_pairs(self.inputs.evaluation, self.pairs, logits[:, columns])
