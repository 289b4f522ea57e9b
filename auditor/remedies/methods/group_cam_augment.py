"""Fine-tuning on copies that are blurred outside their Group-CAM saliency."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.adapters.graph.class_head import ClassHead, compute_probabilities
from auditor.adapters.graph.weights import WeightDelta
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.resizing import ResizeTransform
from auditor.checks.base import CheckContext
from auditor.core.arrays import Array, Bools, Floats, Ints, Pixels
from auditor.core.errors import DataError, format_parameter
from auditor.core.image_file import ImageFile
from auditor.core.model import Model, TaskType
from auditor.core.raster import resize_image
from auditor.engine.layer_activations import LayerActivations
from auditor.engine.prepared_image import PixelCoordinates, PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.split_cache import run_prefix
from auditor.engine.target import Target
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.execution.work_item import WorkItem
from auditor.remedies.base import (
    STAGE_NAMES,
    HoldoutMetric,
    MetricRole,
    MetricType,
    ModelVariant,
    RemedyInputs,
    RemedyResult,
    evaluate_model,
)
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.fine_tuning.objective import FineTuner
from auditor.remedies.head_training.classifier import ClassifierTrainer
from auditor.remedies.head_training.features import ImageFeatures, extract_features
from auditor.remedies.updates import NetworkUpdate
from auditor.saliency.cam.base import relu
from auditor.saliency.cam.group_cam import BLUR_SIGMA, BLUR_SIZE

GROUP_COUNT = 16
ROUND_COUNT = 2
_MASK_SIDE = 56
_BLUR_REFERENCE_SIDE = 224
_GMAC_BUDGET = 250
"""Billions of multiply-accumulate operations in one run over all the images to blur, each of which takes 20 runs."""
_MIN_AUGMENTED_IMAGE_COUNT = 16


@dataclass(frozen=True, eq=False)
class AugmentationResult(RemedyResult):
    blurred_images: Mapping[int, BlurredImage]
    """By the index of the original among the training images."""

    def measure_model(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        evaluation = evaluate_model(model, images)
        assert isinstance(evaluation, ClassificationEvaluation)
        if evaluation.task_type is TaskType.MULTI_LABEL:
            image_count = len(evaluation.dataset.samples)
            return [
                HoldoutMetric("mAP", MetricType.MEAN_AP, evaluation.primary_metric, image_count, MetricRole.PRIMARY)
            ]
        image_count = len(evaluation.labeled_image_indexes)
        hits = evaluation.compute_top_k_hits()
        metrics = [
            HoldoutMetric(
                "top1", MetricType.TOP_1, evaluation.primary_metric, image_count, MetricRole.PRIMARY, hits=hits
            )
        ]
        if len(evaluation.class_map.dataset_class_indexes) > 5:
            metrics.append(HoldoutMetric("top5", MetricType.TOP_5, evaluation.compute_top_k_accuracy(5), image_count))
        return metrics


def train_group_cam_augment(inputs: RemedyInputs) -> AugmentationResult:
    """Also train on each image with all but its salient region blurred (Zhang et al., 2021).

    The map is Group-CAM's without gradient weights or percentile, M = 1 where it is above its mean, and the copy is
    I * M + B * (1 - M). The maps are remade for each round.
    """
    training = inputs.training
    model = inputs.model
    assert isinstance(model, OnnxClassifier)
    targets = inputs.build_class_targets()
    class_indexes = np.flatnonzero((targets > 0).any(axis=0))
    if model.is_multi_label:
        class_indexes = class_indexes[np.isin(class_indexes, list(inputs.trainable_classes.values()))]
    if not len(class_indexes):
        cause = "no labeled class maps to exactly one class of the model"
        raise DataError(inputs.evaluation.dataset.source, cause, f"Pair them with {format_parameter('class_map')}.")
    image_indexes = np.random.default_rng(training.seed).permutation(np.flatnonzero((targets > 0).any(axis=1)))
    if inputs.fine_tuner is None:
        image_indexes = image_indexes[: get_augmented_image_count(model, inputs.augmented_image_count)]
        return _refit_head(inputs, model, targets > 0, class_indexes, image_indexes)
    image_indexes = image_indexes[: inputs.augmented_image_count]
    return _fine_tune(inputs, inputs.fine_tuner, targets, class_indexes, image_indexes)


def _refit_head(
    inputs: RemedyInputs, model: OnnxClassifier, is_correct: Bools, class_indexes: Ints, image_indexes: Ints
) -> AugmentationResult:
    """The group masks do not depend on the head, so each round only reweights them."""
    training = inputs.training
    engine = _open_engine(model, training)
    image_features = extract_features(inputs)
    masking_items = [GroupMaskingItem(training.require_image(index), inputs.head) for index in image_indexes]
    group_masks = training.executor.run(engine, masking_items, "Masking by groups")
    trainer = ClassifierTrainer(model, class_indexes, image_features)
    delta = trainer.build_zero_delta()
    for _ in range(ROUND_COUNT):
        blurred_images = {
            index: BlurredImage(training.require_image(index), masks.compute_saliency(model, delta, is_correct[index]))
            for index, masks in zip(image_indexes.tolist(), group_masks, strict=True)
        }
        items = [BlurredFeatureItem(entry.image, inputs.head, entry.saliency) for entry in blurred_images.values()]
        blurred_features = training.executor.run(engine, items, "Blurring")
        delta = trainer.fit_delta(image_features + blurred_features, np.vstack([is_correct, is_correct[image_indexes]]))
    baseline_delta = trainer.fit_delta(image_features, is_correct)
    return AugmentationResult(inputs.to_head_update([delta]), inputs.to_head_update([baseline_delta]), blurred_images)


def _fine_tune(
    inputs: RemedyInputs, fine_tuner: FineTuner, targets: Array, class_indexes: Ints, image_indexes: Ints
) -> AugmentationResult:
    """The baseline takes the same steps, with each original in place of its blurred copy."""
    training = inputs.training
    model = inputs.model
    assert isinstance(model, OnnxClassifier)
    objective = ClassifierObjective(model, np.vstack([targets, targets[image_indexes]]), class_indexes)
    originals = inputs.image_readers
    updates: dict[ModelVariant, NetworkUpdate] = {}
    for round_number in range(1, ROUND_COUNT + 1):
        if updates:
            path = inputs.work_directory / f"round-{round_number}.onnx"
            model = updates[ModelVariant.REMEDY].write_model(1, path, "", {})
        items = [GroupSaliencyItem(training.require_image(index), targets[index] > 0) for index in image_indexes]
        maps = training.executor.run(_open_engine(model, training), items, "Masking by groups")
        blurred_images = {
            index: BlurredImage(training.require_image(index), saliency)
            for index, saliency in zip(image_indexes.tolist(), maps, strict=True)
        }
        copies = {
            ModelVariant.REMEDY: [entry.render_image for entry in blurred_images.values()],
            ModelVariant.BASELINE: [originals[index] for index in image_indexes],
        }
        for variant in copies:
            updates[variant] = fine_tuner.train_weights(
                f"{STAGE_NAMES[variant]}, round {round_number}",
                [*originals, *copies[variant]],
                objective,
                epoch_fraction=1 / ROUND_COUNT,
                initial_update=updates.get(variant),
            )
    return AugmentationResult(updates[ModelVariant.REMEDY], updates[ModelVariant.BASELINE], blurred_images)


def _open_engine(model: AnyModel, training: CheckContext) -> QueryEngine:
    """Split the graph first: that fails early if it cannot be split, and the worker threads then share the split."""
    engine = QueryEngine(model)
    run_prefix(PreparedImage(engine, training.require_image(0).read()))
    return engine


def get_augmented_image_count(model: Model, requested_count: int | None) -> int:
    """Return `requested_count`, or else the number of images that `_GMAC_BUDGET` allows on any device."""
    return requested_count or max(int(_GMAC_BUDGET / max(model.estimated_gmacs, 1e-9)), _MIN_AUGMENTED_IMAGE_COUNT)


def blur_outside_saliency(pixels: Pixels, saliency: Floats) -> Pixels:
    """Blur the image wherever `saliency` is not above its mean. A constant map leaves the image unchanged."""
    if not np.ptp(saliency):
        return pixels
    height, width = pixels.shape[:2]
    scale = _BLUR_REFERENCE_SIDE / min(height, width)
    downscaled = resize_image(pixels, (round(width * scale), round(height * scale)))
    blurred = resize_image(cv2.GaussianBlur(downscaled, (BLUR_SIZE, BLUR_SIZE), BLUR_SIGMA), (width, height))
    is_salient = resize_image(saliency, (width, height)) > saliency.mean()
    return np.where(is_salient[..., None], pixels, blurred)


class BlurredImage(NamedTuple):
    image: ImageFile
    saliency: Floats

    def render_image(self) -> Pixels:
        return blur_outside_saliency(self.image.read(), self.saliency)


def _run_group_masks[Result](
    engine: QueryEngine, pixels: Pixels, run_model: Callable[[Floats, ResizeTransform], Result]
) -> tuple[Floats, list[Result]]:
    """Return the masks, `[group_count, height, width]`, and `run_model` of the image under each and last under none."""
    image = PreparedImage(engine, pixels)
    layer = LayerActivations(image, run_prefix(image)[0], [Target(0)])
    groups = np.array_split(layer.activations, min(GROUP_COUNT, len(layer.activations)))
    grids = layer.normalize_grids(relu(np.stack([group.sum(axis=0) for group in groups])))
    blurred = image.blur_planes(BLUR_SIZE, BLUR_SIGMA)
    queries = layer.build_grid_masks(np.stack([*grids, np.zeros_like(grids[0])]), blurred)
    planes = np.empty(queries.shape, np.float32)
    results = []
    for query_index in range(len(queries)):
        queries.write_input(query_index, planes)
        results.append(run_model(planes, image.transform))
        engine.record_queries(1)
    centers = (np.arange(_MASK_SIDE) + 0.5) / _MASK_SIDE
    interpolation = layer.get_interpolation(PixelCoordinates(centers, centers))
    return np.stack([interpolation.upsample(grid) for grid in grids]).astype(np.float16), results


def _combine_masks(masks: Floats, probabilities: Floats, is_correct: Bools) -> Floats:
    """S = ReLU(sum_l a_l M_l), where a_l is what mask l adds to the correct classes' probability."""
    scores = probabilities[:, is_correct].sum(axis=1)
    return relu(np.tensordot(scores[:-1] - scores[-1], masks, 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class GroupSaliencyItem(WorkItem[Floats]):
    is_correct: Bools

    @property
    def query_count(self) -> int:
        return GROUP_COUNT + 2

    def run(self, engine: QueryEngine) -> Floats:
        model = engine.model
        assert isinstance(model, OnnxClassifier)

        def classify_planes(planes: Floats, transform: ResizeTransform) -> Floats:
            (outputs,) = model.run_batch(planes[None], transform, engine.parallel_config.thread_count)
            return model.decode_outputs(outputs, transform)

        masks, probabilities = _run_group_masks(engine, self.image.read(), classify_planes)
        return _combine_masks(masks, np.stack(probabilities), self.is_correct)


@dataclass(frozen=True, eq=False)
class GroupMasks:
    masks: Floats
    masked_features: list[ImageFeatures]

    def compute_saliency(self, model: OnnxClassifier, delta: WeightDelta, is_correct: Bools) -> Floats:
        logits = np.stack([delta.update_logits(image.logits, image.features) for image in self.masked_features])
        return _combine_masks(self.masks, compute_probabilities(model, logits), is_correct)


@dataclass(frozen=True, eq=False)
class GroupMaskingItem(WorkItem[GroupMasks]):
    head: ClassHead

    @property
    def query_count(self) -> int:
        return GROUP_COUNT + 2

    def run(self, engine: QueryEngine) -> GroupMasks:
        def extract_image_features(planes: Floats, transform: ResizeTransform) -> ImageFeatures:
            thread_count = engine.parallel_config.thread_count
            return ImageFeatures.from_activations(
                self.head.compute_preprocessed_activations(planes, transform, thread_count)
            )

        return GroupMasks(*_run_group_masks(engine, self.image.read(), extract_image_features))


@dataclass(frozen=True, eq=False)
class BlurredFeatureItem(WorkItem[ImageFeatures]):
    head: ClassHead
    saliency: Floats

    def run(self, engine: QueryEngine) -> ImageFeatures:
        engine.record_queries(1)
        pixels = blur_outside_saliency(self.image.read(), self.saliency)
        return ImageFeatures.from_activations(
            self.head.compute_activations(pixels, engine.parallel_config.thread_count)
        )
