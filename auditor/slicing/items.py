"""Selects the items that slice discovery searches, and joins their outcomes with their descriptors."""

import weakref
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.geometry import compute_areas
from auditor.datasets import Sample
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.execution.executor import Executor
from auditor.integrity.cached_map import map_with_progress
from auditor.slicing.attributes import ATTRIBUTES, Attribute, Color, Measure, Region
from auditor.slicing.descriptors import BoxDescriptors, DescriptorItem

CENTRAL_BOX_XYXY = (0.2, 0.2, 0.8, 0.8)
"""Stands for the object in an image that has no boxes."""
_MAX_CLASS_ITEMS_PER_IMAGE = 4
_MAX_ITEMS_PER_IMAGE = 12
_SCORE_WEIGHT = 0.85
"""The weight of the score in an item's outcome, against that of being correct."""

_descriptors_by_sample = weakref.WeakKeyDictionary[Sample, dict[tuple[str, bytes], BoxDescriptors]]()
"""By model digest and boxes. A policy's scenarios share the audit's samples, and so reuse its descriptors."""


@dataclass(frozen=True, eq=False)
class DescribedItems:
    """Parallel arrays with one entry for each item, ordered by image. No two images are duplicates."""

    item_indexes: Ints
    """Into the evaluation's `item_outcomes`."""
    image_indexes: Ints
    class_indexes: Ints
    is_correct: Bools
    scores: Floats
    log_sizes: Floats
    """The logarithm of the box's fraction of the image's area."""
    attributes: Floats
    """Shape `[items, len(ATTRIBUTES)]`."""
    features: Floats
    """Shape `[items, 2, channels]`, for the object and its background. NaN for an item without features."""

    def __len__(self) -> int:
        return len(self.item_indexes)

    @property
    def has_features(self) -> Bools:
        return np.asarray(np.isfinite(self.features[:, 0, :1]).any(axis=1))

    def select_rows(self, rows: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def get_attribute(self, region: Region, statistic: Color | Measure) -> Floats:
        return self.attributes[:, ATTRIBUTES.index(Attribute(region, statistic))]

    def compute_outcomes(self) -> Floats:
        """Combine each item's score with being correct, from 0 to 1."""
        scores = np.clip(self.scores / max(float(np.quantile(self.scores, 0.95)), 1e-9), 0, 1)
        return np.asarray((1 - _SCORE_WEIGHT) * self.is_correct + _SCORE_WEIGHT * scores)

    def count_images(self, rows: Ints | Bools | slice = slice(None)) -> int:
        return len(np.unique(self.image_indexes[rows]))


def describe_items(
    evaluation: Evaluation, engine: QueryEngine | None, executor: Executor, image_count: int, feature_image_count: int
) -> DescribedItems | None:
    """Describe the items of a random sample of distinct images. The selection does not depend on any outcome.

    Args:
        evaluation: Provides the images and the outcomes.
        engine: Computes features. None gives only the attributes.
        executor: Runs the work items of `engine`.
        image_count: The maximum number of images.
        feature_image_count: The maximum number of those images that the model runs on.

    Returns:
        None if no image with an item can be read.
    """
    outcomes = evaluation.item_outcomes
    boxes_xyxy = _compute_relative_boxes(evaluation)
    areas = compute_areas(boxes_xyxy)
    images, samples = evaluation.predictions.images, evaluation.dataset.samples
    usable_indexes = [
        image_index
        for image_index in np.unique(outcomes.image_indexes[np.isfinite(areas)]).tolist()
        if images[image_index] and not evaluation.predictions.image_predictions[image_index].inference_error
    ]
    distinct_indexes = evaluation.clusters.select_distinct(np.array(usable_indexes, np.int64))
    image_indexes = np.random.default_rng(evaluation.seed).permutation(distinct_indexes)[:image_count].tolist()

    item_indexes, work_items = {}, {}
    for rank, image_index in enumerate(image_indexes):
        candidates = np.arange(*np.searchsorted(outcomes.image_indexes, [image_index, image_index + 1]))
        item_indexes[image_index] = candidates[_select_largest(outcomes.class_indexes[candidates], areas[candidates])]
        image = images[image_index]
        assert image is not None
        work_items[samples[image_index]] = DescriptorItem(
            image, boxes_xyxy[item_indexes[image_index]], rank < feature_image_count
        )
    descriptors = dict(zip(image_indexes, _compute_descriptors(work_items, engine, executor), strict=True))
    described = [
        (item_indexes[image_index], entry.attributes, entry.features)
        for image_index, entry in sorted(descriptors.items())
        if entry.attributes is not None
    ]
    if not described:
        return None
    channel_count = max(0 if features is None else features.shape[2] for _, _, features in described)
    all_features = [
        np.full((len(indexes), 2, channel_count), np.nan, np.float32) if features is None else features
        for indexes, _, features in described
    ]
    rows = np.concatenate([indexes for indexes, _, _ in described])
    return DescribedItems(
        rows,
        outcomes.image_indexes[rows],
        outcomes.class_indexes[rows],
        outcomes.is_correct[rows],
        outcomes.scores[rows],
        np.log(np.maximum(areas[rows], 1e-8)),
        np.concatenate([attributes for _, attributes, _ in described]),
        np.concatenate(all_features),
    )


def _compute_relative_boxes(evaluation: Evaluation) -> Floats:
    """Return each item's box in fractions of its image's sides, or NaN if those are unknown."""
    outcomes = evaluation.item_outcomes
    if not isinstance(evaluation, DetectionEvaluation):
        return np.tile(CENTRAL_BOX_XYXY, (len(outcomes.image_indexes), 1))
    image_sizes = np.array([sample.size or (np.nan, np.nan) for sample in evaluation.dataset.samples], float)
    boxes_xyxy = evaluation.evaluator.annotations.boxes_xyxy[outcomes.annotation_indexes]
    return np.asarray(boxes_xyxy / np.tile(image_sizes[outcomes.image_indexes], 2))


def _select_largest(class_indexes: Ints, areas: Floats) -> Ints:
    """Select among one image's items: the largest of each class first, so that no crowd dominates a slice."""
    order = np.lexsort((-areas, class_indexes))
    class_ranks = np.arange(len(order)) - np.searchsorted(class_indexes[order], class_indexes[order])
    priorities = np.lexsort((-areas[order], class_ranks))
    priorities = priorities[class_ranks[priorities] < _MAX_CLASS_ITEMS_PER_IMAGE]
    return np.sort(order[priorities[:_MAX_ITEMS_PER_IMAGE]])


def _compute_descriptors(
    work_items: dict[Sample, DescriptorItem], engine: QueryEngine | None, executor: Executor
) -> list[BoxDescriptors]:
    model_digest = engine.model.file.sha256 if engine else ""
    keys = {sample: (model_digest, item.boxes_xyxy.tobytes()) for sample, item in work_items.items()}
    missing_items = {
        sample: item
        for sample, item in work_items.items()
        if keys[sample] not in _descriptors_by_sample.setdefault(sample, {})
    }
    if missing_items:
        description = "Describing the images"
        items = list(missing_items.values())
        if engine:
            results = executor.run(engine, items, description)
        else:
            results = map_with_progress(description, lambda item: item.run(None), items)
        for sample, result in zip(missing_items, results, strict=True):
            _descriptors_by_sample[sample][keys[sample]] = result
    return [_descriptors_by_sample[sample][key] for sample, key in keys.items()]
