"""Selects the failures and the correct predictions that the `explanations` check explains."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Ints
from auditor.core.geometry import compute_areas
from auditor.core.shapes import Shapes
from auditor.engine.target import Box, to_box
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.evaluation.target_shapes import get_row_shape
from auditor.metrics.instance_tables import InstanceTable
from auditor.metrics.tide import TideErrorType, compute_error_costs

_EXPLAINED_MISS_REASONS = (
    MissReason.BELOW_THRESHOLD,
    MissReason.SUPPRESSED,
    MissReason.OUTRANKED,
    MissReason.NO_PROPOSAL,
    MissReason.UNKNOWN,
)
"""The other misses are explained through the detection that caused them."""
_MIN_RELATIVE_ERROR_COST = 0.2
_PREFERRED_AREA_FRACTION = 0.12
_DEFAULT_IMAGE_SIZE = (640, 480)
_CANDIDATES_PER_CASE = 20


@dataclass(frozen=True)
class LabeledRegion:
    """A class of the whole image, or in a box."""

    class_index: int
    """Indexes past the dataset's classes denote the model's unmatched ones."""
    box_xyxy: Box | None = None
    score: float | None = None
    """The model's score. For a missed object, the best score of its class among the proposals on it."""
    shape: Shapes | None = None
    """The one oriented box or mask in `box_xyxy`, if the evaluation matches by those."""


@dataclass(frozen=True)
class FailureCase:
    """At least one of `prediction` and `ground_truth` is set, and each that is set gets a saliency map."""

    image_index: int
    error_type: TideErrorType | None
    """The TIDE error type. None for a correct prediction, or if the dataset has no labels."""
    prediction: LabeledRegion | None = None
    ground_truth: LabeledRegion | None = None

    @property
    def regions(self) -> list[LabeledRegion]:
        return [region for region in (self.prediction, self.ground_truth) if region]

    @property
    def class_index(self) -> int:
        """The ground truth's class, or else the prediction's."""
        return self.regions[-1].class_index


@dataclass(frozen=True, kw_only=True)
class MissedObject(FailureCase):
    miss_reason: MissReason


@dataclass(frozen=True, kw_only=True)
class OverlappingFalsePositive(FailureCase):
    """A false positive on or near an annotation. `ground_truth` is None for a duplicate or an unmatched class."""

    annotation_class_index: int
    iou: float
    has_unmatched_class: bool
    """Whether the model lacks the annotation's class."""


@dataclass(frozen=True)
class CorrectPrediction(FailureCase):
    """A true positive, whose map shows whether the model is right for the right reason."""


def select_explained_cases(evaluation: Evaluation, max_count: int) -> list[FailureCase]:
    """Return failures and then correct predictions, which get a quarter of `max_count` and whatever failures leave."""
    reserved_count = max(max_count // 4, 1) if max_count > 1 else 0
    failures = select_failure_cases(evaluation, max_count)
    retained_failures = failures[: max_count - reserved_count]
    queues = [_iterate_correct_predictions(evaluation)] if evaluation.has_labels else []
    correct_cases = _select_diverse_cases(evaluation, queues, max_count - len(retained_failures))
    return failures[: max_count - len(correct_cases)] + correct_cases


def select_failure_cases(evaluation: Evaluation, max_count: int) -> list[FailureCase]:
    """Select round-robin over the error types, the costliest first, or without labels the most confident predictions.

    The cases have distinct images and, as far as possible, distinct classes.
    """
    return _select_diverse_cases(evaluation, _build_queues(evaluation), max_count)


def _select_diverse_cases(
    evaluation: Evaluation, queues: Sequence[Iterator[FailureCase]], max_count: int
) -> list[FailureCase]:
    rounds = itertools.zip_longest(*(itertools.islice(queue, _CANDIDATES_PER_CASE * max_count) for queue in queues))
    candidates = [case for cases in rounds for case in cases if case]
    type_limit = max_count / max(len(queues) - 1, 1)
    selected: list[FailureCase] = []

    def is_diverse(case: FailureCase) -> bool:
        has_new_class = all(other.class_index != case.class_index for other in selected)
        return has_new_class and sum(other.error_type == case.error_type for other in selected) <= type_limit

    for requires_diversity, case in itertools.product((True, False), candidates):
        if len(selected) >= max_count:
            break
        has_new_image = all(other.image_index != case.image_index for other in selected)
        has_image_file = evaluation.predictions.images[case.image_index] is not None
        if has_new_image and has_image_file and (not requires_diversity or is_diverse(case)):
            selected.append(case)
    return selected


def _build_queues(evaluation: Evaluation) -> list[Iterator[FailureCase]]:
    if not evaluation.has_labels:
        return [_iterate_confident_predictions(evaluation)]
    match evaluation:
        case DetectionEvaluation():
            return _build_detection_queues(evaluation)
        case MultiLabelEvaluation():
            return [_iterate_label_errors(evaluation, is_present=is_present) for is_present in (True, False)]
        case SingleLabelEvaluation():
            return [_iterate_misclassifications(evaluation)]
    raise TypeError(f"unsupported evaluation type {type(evaluation).__name__}")


def _build_detection_queues(evaluation: DetectionEvaluation) -> list[Iterator[FailureCase]]:
    costs = [resampled[0] for resampled in compute_error_costs(evaluation.evaluator, evaluation.tide_errors)]
    return [
        _iterate_misses(evaluation)
        if error_type is TideErrorType.MISSED
        else _iterate_false_positives(evaluation, error_type)
        for error_type in sorted(TideErrorType, key=lambda error_type: -costs[error_type])
        if error_type is TideErrorType.MISSED or costs[error_type] >= _MIN_RELATIVE_ERROR_COST * max(costs)
    ]


def _build_region(table: InstanceTable, index: int, score: float | None = None) -> LabeledRegion:
    return LabeledRegion(int(table.labels[index]), to_box(table.boxes_xyxy[index]), score, get_row_shape(table, index))


def _sort_by_visibility(evaluation: DetectionEvaluation, annotation_indexes: Ints) -> Ints:
    """Return the order that puts objects near `_PREFERRED_AREA_FRACTION` first, which are clear and fill no image."""
    annotations = evaluation.evaluator.annotations
    image_areas = np.array([np.prod(sample.size or _DEFAULT_IMAGE_SIZE) for sample in evaluation.dataset.samples])
    area_fractions = compute_areas(annotations.boxes_xyxy) / image_areas[annotations.image_indexes]
    size_deviations = np.abs(np.log(area_fractions[annotation_indexes] / _PREFERRED_AREA_FRACTION + 1e-12))
    return np.argsort(size_deviations, kind="stable")


def _iterate_correct_predictions(evaluation: Evaluation) -> Iterator[FailureCase]:
    """Yield the best true positive of each class first: the most visible object, or else the highest score."""
    outcomes = evaluation.outcomes
    rows = np.flatnonzero(outcomes.is_true_positive)
    if isinstance(evaluation, DetectionEvaluation):
        rows = rows[_sort_by_visibility(evaluation, outcomes.annotation_indexes[rows])]
    else:
        rows = rows[np.argsort(-outcomes.scores[rows], kind="stable")]
    first_rows = rows[np.sort(np.unique(outcomes.true_class_indexes[rows], return_index=True)[1])]
    for row in dict.fromkeys([*first_rows.tolist(), *rows.tolist()]):
        region = LabeledRegion(int(outcomes.true_class_indexes[row]), score=float(outcomes.scores[row]))
        if isinstance(evaluation, DetectionEvaluation):
            region = _build_region(evaluation.evaluator.detections, outcomes.detection_indexes[row], region.score)
        yield CorrectPrediction(int(outcomes.image_indexes[row]), None, region)


def _iterate_misses(evaluation: DetectionEvaluation) -> Iterator[FailureCase]:
    annotations = evaluation.evaluator.annotations
    is_missed = annotations.is_evaluated & np.isin(evaluation.miss_reasons, _EXPLAINED_MISS_REASONS)
    missed_indexes = np.flatnonzero(is_missed & np.isin(annotations.labels, evaluation.class_map.shared_class_indexes))
    for index in missed_indexes[_sort_by_visibility(evaluation, missed_indexes)].tolist():
        region = _build_region(annotations, index, float(evaluation.best_scores[index]))
        miss_reason = MissReason(evaluation.miss_reasons[index])
        yield MissedObject(
            int(annotations.image_indexes[index]), TideErrorType.MISSED, ground_truth=region, miss_reason=miss_reason
        )


def _iterate_false_positives(evaluation: DetectionEvaluation, error_type: TideErrorType) -> Iterator[FailureCase]:
    """In order of descending score."""
    annotations = evaluation.evaluator.annotations
    detections = evaluation.evaluator.detections
    is_selected = evaluation.is_false_positive & (evaluation.tide_errors.error_types == error_type)
    for index in detections.ranking[is_selected[detections.ranking]]:
        image_index = int(detections.image_indexes[index])
        prediction = _build_region(detections, index, float(detections.scores[index]))
        if error_type is TideErrorType.BACKGROUND:
            yield FailureCase(image_index, error_type, prediction)
            continue
        annotation_index = evaluation.tide_errors.annotation_indexes[index]
        class_index = int(annotations.labels[annotation_index])
        has_unmatched_class = class_index not in evaluation.class_map.shared_class_indexes
        ground_truth = None
        if (
            error_type in (TideErrorType.CLASSIFICATION, TideErrorType.LOCALIZATION, TideErrorType.BOTH)
            and not has_unmatched_class
        ):
            ground_truth = _build_region(annotations, annotation_index)
        ious = detections.shapes[np.array([index])].compute_iou(annotations.shapes[np.array([annotation_index])])
        yield OverlappingFalsePositive(
            image_index,
            error_type,
            prediction,
            ground_truth,
            annotation_class_index=class_index,
            iou=ious.item(),
            has_unmatched_class=has_unmatched_class,
        )


def _iterate_misclassifications(evaluation: SingleLabelEvaluation) -> Iterator[FailureCase]:
    """In order of descending top-1 probability."""
    predictions = evaluation.predictions.classifier_predictions
    has_shared_class = evaluation.class_presence[:, evaluation.class_map.shared_class_indexes].any(axis=1)
    incorrect_indexes = np.flatnonzero(~evaluation.compute_top_k_hits() & has_shared_class).tolist()
    image_indexes = [index for index in incorrect_indexes if len(predictions[index].top_class_indexes)]
    for image_index in sorted(image_indexes, key=lambda index: -predictions[index].top_probabilities[0]):
        prediction = predictions[image_index]
        class_index = max(evaluation.dataset.samples[image_index].present_classes, key=prediction.probabilities.item)
        yield FailureCase(
            image_index,
            TideErrorType.CLASSIFICATION,
            LabeledRegion(int(prediction.top_class_indexes[0]), score=float(prediction.top_probabilities[0])),
            LabeledRegion(class_index, score=float(prediction.probabilities[class_index])),
        )


def _iterate_label_errors(evaluation: MultiLabelEvaluation, *, is_present: bool) -> Iterator[FailureCase]:
    """Yield false negatives if `is_present`, or else false positives, the farthest from the threshold first."""
    scores = evaluation.image_scores
    is_shared = np.isin(np.arange(scores.shape[1]), evaluation.class_map.shared_class_indexes)
    is_incorrect = (
        (evaluation.class_presence == is_present) & (evaluation.is_predicted != is_present) & evaluation.is_verified
    )
    errors = np.argwhere(is_incorrect & is_shared)
    margins = np.abs(scores[*errors.T] - evaluation.thresholds.get_values(errors[:, 1]))
    for image_index, class_index in errors[np.argsort(-margins, kind="stable")].tolist():
        region = LabeledRegion(class_index, score=float(scores[image_index, class_index]))
        if is_present:
            yield FailureCase(image_index, TideErrorType.MISSED, ground_truth=region)
        else:
            yield FailureCase(image_index, TideErrorType.BACKGROUND, prediction=region)


def _iterate_confident_predictions(evaluation: Evaluation) -> Iterator[FailureCase]:
    """Yield each image's top prediction, in order of descending score."""
    regions: dict[int, LabeledRegion] = {}
    for image_index, detector_prediction in enumerate(evaluation.predictions.detector_predictions):
        detections = detector_prediction.detections
        detections = detections[evaluation.thresholds.is_reached(detections.scores, detections.labels)]
        if len(detections):
            box = to_box(detections.boxes_xyxy[0])
            regions[image_index] = LabeledRegion(
                int(detections.labels[0]), box, float(detections.scores[0]), detections[:1].shapes
            )
    for image_index, prediction in enumerate(evaluation.predictions.classifier_predictions):
        if len(prediction.top_class_indexes):
            regions[image_index] = LabeledRegion(
                int(prediction.top_class_indexes[0]), score=float(prediction.top_probabilities[0])
            )
    for image_index in sorted(regions, key=lambda index: -(regions[index].score or 0)):
        yield FailureCase(image_index, None, regions[image_index])
