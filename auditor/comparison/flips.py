"""The items that a candidate gets correct and the baseline does not, and the reverse."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.items import ComparedItems
from auditor.core.arrays import Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.geometry import compute_iou
from auditor.core.instances import Detections
from auditor.core.severity import Severity
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.metrics.matching import MatchStatus
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_resampled_sum, divide_or_nan

_MAX_EXAMPLE_COUNT = 8
_MIN_CLEAR_AREA_FRACTION = 0.005
_MIN_MATCH_IOU = 0.5
_MIN_NEARBY_IOU = 0.1


class FlipType(enum.Enum):
    NEGATIVE = enum.auto()
    """Only the baseline is correct."""
    POSITIVE = enum.auto()


@dataclass(frozen=True, eq=False)
class Flips:
    flip_type: FlipType
    candidate: ModelUnderComparison
    correct_model: ModelUnderComparison
    incorrect_model: ModelUnderComparison
    item_indexes: Ints
    """The clearest flip first."""
    miss_reasons: tuple[MissReason, ...]
    """For objects, why `incorrect_model` missed each. Otherwise empty."""


@dataclass(frozen=True, eq=False)
class CandidateFlips:
    negative: Flips
    positive: Flips
    both_correct_count: int
    neither_correct_count: int
    negative_flip_rate: Estimate | None
    """Among the items that the baseline gets correct. None if there is no negative flip."""
    severity: Severity = Severity.INFO


class FlipExample(NamedTuple):
    flips: Flips
    rank: int
    """An index into `flips.item_indexes`."""


@dataclass(frozen=True, eq=False)
class FlipComparison:
    candidates: tuple[CandidateFlips, ...]
    nonempty_flips: tuple[Flips, ...]
    examples: tuple[FlipExample, ...]


def compare_flips(context: ComparisonContext) -> FlipComparison:
    items = context.items
    candidates = tuple(_compare_candidate(items, context.baseline, candidate) for candidate in context.candidates)
    nonempty_flips = tuple(
        flips for entry in candidates for flips in (entry.negative, entry.positive) if len(flips.item_indexes)
    )
    examples = tuple(
        example
        for flips in nonempty_flips
        for example in _select_examples(items, flips, max(_MAX_EXAMPLE_COUNT // len(nonempty_flips), 1))
    )
    return FlipComparison(candidates, nonempty_flips, examples)


def find_nearest_detection(items: ComparedItems, item_index: int, model: ModelUnderComparison) -> Detections:
    """Return the detection, if any, that best shows how `model` handles an object.

    A detection of another class needs `_MIN_MATCH_IOU`, and one of the object's class only `_MIN_NEARBY_IOU`.
    """
    detections = model.evaluation.predictions.detector_predictions[items.image_indexes[item_index]].detections
    detections = detections[model.evaluation.thresholds.is_reached(detections.scores, detections.labels)]
    if (shape := items.get_shape(item_index)) is None:
        ious = compute_iou(np.array([items.get_box(item_index)]), detections.boxes_xyxy)[0]
    else:
        ious = shape.compute_iou(detections.get_shapes(shape.geometry))[0] if len(detections) else np.zeros(0)
    is_same_class = detections.labels == items.class_indexes[item_index]
    priorities = np.select(
        [is_same_class & (ious >= _MIN_MATCH_IOU), ious >= _MIN_MATCH_IOU, is_same_class & (ious >= _MIN_NEARBY_IOU)],
        [2 + ious, 1 + ious, ious],
    )
    return detections[np.array([priorities.argmax()])] if priorities.any() else Detections()


def _compare_candidate(
    items: ComparedItems, baseline: ModelUnderComparison, candidate: ModelUnderComparison
) -> CandidateFlips:
    negative = _find_flips(items, FlipType.NEGATIVE, candidate, baseline, candidate)
    negative_flip_rate = None
    if len(negative.item_indexes):
        weights = baseline.evaluation.bootstrap_weights
        correct_image_indexes = items.image_indexes[items.is_correct[baseline]]
        rates = divide_or_nan(
            compute_resampled_sum(items.image_indexes[negative.item_indexes], weights),
            compute_resampled_sum(correct_image_indexes, weights),
        )
        negative_flip_rate = compute_bootstrap_interval(
            rates, baseline.evaluation.clusters.count_distinct(correct_image_indexes)
        )
    return CandidateFlips(
        negative,
        positive=_find_flips(items, FlipType.POSITIVE, candidate, candidate, baseline),
        both_correct_count=int((items.is_correct[baseline] & items.is_correct[candidate]).sum()),
        neither_correct_count=int((~items.is_correct[baseline] & ~items.is_correct[candidate]).sum()),
        negative_flip_rate=negative_flip_rate,
    )


def _find_flips(
    items: ComparedItems,
    flip_type: FlipType,
    candidate: ModelUnderComparison,
    correct_model: ModelUnderComparison,
    incorrect_model: ModelUnderComparison,
) -> Flips:
    indexes = np.flatnonzero(items.is_correct[correct_model] & ~items.is_correct[incorrect_model])

    def compute_relative_scores(model: ModelUnderComparison) -> Floats:
        thresholds = model.evaluation.thresholds.get_values(items.class_indexes[indexes])
        return np.asarray(items.scores[model][indexes] / np.maximum(thresholds, 1e-9))

    margins = compute_relative_scores(correct_model) - np.minimum(compute_relative_scores(incorrect_model), 1)
    indexes = indexes[np.argsort(-margins * _compute_clarity(items, correct_model)[indexes], kind="stable")]
    miss_reasons: tuple[MissReason, ...] = ()
    if isinstance(incorrect_model.evaluation, DetectionEvaluation) and items.annotation_indexes is not None:
        reasons = incorrect_model.evaluation.miss_reasons[items.annotation_indexes[indexes]]
        miss_reasons = tuple(map(MissReason, reasons.tolist()))
    return Flips(flip_type, candidate, correct_model, incorrect_model, indexes, miss_reasons)


def _compute_clarity(items: ComparedItems, model: ModelUnderComparison) -> Floats:
    """Rate each item as an example, from 0 to 1. A tiny object rates low, as does one that is matched at a low IoU."""
    if not isinstance(model.evaluation, DetectionEvaluation) or items.area_fractions is None:
        return np.ones(len(items.image_indexes))
    evaluator = model.evaluation.evaluator
    matches = evaluator.matches
    is_matched = matches.matched_annotation_indexes >= 0
    passed_iou_fractions = np.zeros(len(evaluator.annotations))
    passed_iou_fractions[matches.matched_annotation_indexes[is_matched]] = (
        matches.statuses[:, is_matched] == MatchStatus.TRUE_POSITIVE
    ).mean(axis=0)
    size_factors = np.minimum(items.area_fractions / _MIN_CLEAR_AREA_FRACTION, 1)
    return np.asarray(passed_iou_fractions[items.annotation_indexes] * size_factors)


def _select_examples(items: ComparedItems, flips: Flips, max_count: int) -> Iterator[FlipExample]:
    """The examples have distinct images and classes."""
    image_files = flips.correct_model.evaluation.predictions.images
    used_image_indexes = set[int]()
    used_class_indexes = set[int]()
    for rank, item_index in enumerate(flips.item_indexes.tolist()):
        if len(used_image_indexes) >= max_count:
            return
        image_index = int(items.image_indexes[item_index])
        class_index = int(items.class_indexes[item_index])
        if image_files[image_index] and image_index not in used_image_indexes and class_index not in used_class_indexes:
            used_image_indexes.add(image_index)
            used_class_indexes.add(class_index)
            yield FlipExample(flips, rank)


CHECK = Check("changes", compare_flips)
