"""Problems with the model's preprocessing, decoding or class order. Any of them can invalidate the other checks."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.not_assessed import NotAssessedError
from auditor.core.arrays import Ints
from auditor.core.assumptions import Aspect, Source
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.evaluation.predictions import InferenceFailure, Predictions
from auditor.identification.result import BetterRecipe, IdentifiedModel, LowAccuracy, PermutedClass, ValidationFailure

_MIN_IDENTIFICATION_IMAGE_COUNT = 16
_CRITICAL_GAIN = 0.3
_CRITICAL_AP_RATIO = 0.8
_MAX_HARMLESS_SCORE_FLOOR = 0.05
"""Reference evaluations, such as torchvision's and Detectron2's, discard lower scores too."""
_MAJOR_MISSED_FRACTION = 0.1


class SetupReason(enum.Enum):
    RESULTS_FILE = enum.auto()


@dataclass(frozen=True)
class SuboptimalRecipe:
    """Another recipe scores significantly higher than the declared one."""

    severity: Severity
    better_recipe: BetterRecipe


@dataclass(frozen=True)
class ChanceLevelAccuracy:
    """The best recipe scores no higher than incorrect preprocessing would."""

    failure: ValidationFailure
    severity: Severity = Severity.CRITICAL


@dataclass(frozen=True)
class SuspectPreprocessing:
    """No preprocessing fits the labels well, and nothing states the correct one."""

    low_accuracy: LowAccuracy
    severity: Severity = Severity.MAJOR


@dataclass(frozen=True)
class FittedNormalization:
    severity: Severity = Severity.MINOR


@dataclass(frozen=True)
class NondeterministicOutputs:
    operator_types: tuple[str, ...]
    severity: Severity = Severity.CRITICAL


@dataclass(frozen=True)
class TrainingModeDropout:
    """An active Dropout that onnxruntime's optimizer removed, and that another runtime may execute."""

    severity: Severity = Severity.MAJOR


@dataclass(frozen=True)
class BatchStatistics:
    """A BatchNormalization in training mode makes an image's outputs depend on its batch."""

    severity: Severity = Severity.MAJOR


@dataclass(frozen=True)
class FrozenScoreFloor:
    """The graph discards low scores, and some objects have no detection of their class at all."""

    severity: Severity
    score_floor: float
    object_count: int
    undetected_count: int
    image_indexes: tuple[int, ...]
    """The images with such objects, those with the most first."""


@dataclass(frozen=True)
class FrozenDetectionLimit:
    """The graph outputs fewer detections than some images have objects."""

    detection_limit: int
    image_indexes: tuple[int, ...]
    """Those images, the most crowded first."""
    severity: Severity = Severity.MAJOR


@dataclass(frozen=True)
class UnverifiedRecipe:
    severity: Severity = Severity.MINOR


@dataclass(frozen=True)
class SmallIdentificationSample:
    image_count: int
    severity: Severity = Severity.MINOR


@dataclass(frozen=True)
class UnspecifiedInputSize:
    severity: Severity = Severity.MINOR


@dataclass(frozen=True)
class PermutedClassNames:
    classes: tuple[PermutedClass, ...]
    severity: Severity = Severity.CRITICAL


@dataclass(frozen=True)
class UnmatchedDatasetClasses:
    """Labeled classes that the model lacks."""

    class_indexes: tuple[int, ...]
    image_count: int
    severity: Severity = Severity.MAJOR


@dataclass(frozen=True)
class InferenceFailures:
    failures: tuple[InferenceFailure, ...]
    severity: Severity = Severity.CRITICAL


type SetupProblem = (
    SuboptimalRecipe
    | ChanceLevelAccuracy
    | SuspectPreprocessing
    | FittedNormalization
    | NondeterministicOutputs
    | TrainingModeDropout
    | BatchStatistics
    | FrozenScoreFloor
    | FrozenDetectionLimit
    | UnverifiedRecipe
    | SmallIdentificationSample
    | UnspecifiedInputSize
    | PermutedClassNames
    | UnmatchedDatasetClasses
    | InferenceFailures
)


@dataclass(frozen=True)
class SetupResult:
    identified_model: IdentifiedModel
    problems: tuple[SetupProblem, ...]


def check_model_setup(context: CheckContext) -> SetupResult:
    identified_model = context.identified_model
    if identified_model is None:
        raise NotAssessedError(SetupReason.RESULTS_FILE)
    problems = [
        *_find_recipe_problems(identified_model),
        *_find_class_problems(identified_model, context.evaluation),
        *_find_export_problems(identified_model, context.evaluation.predictions),
    ]
    if failures := context.evaluation.predictions.failures:
        problems.append(InferenceFailures(tuple(failures)))
    return SetupResult(identified_model, tuple(problems))


def _find_recipe_problems(identified_model: IdentifiedModel) -> Iterator[SetupProblem]:
    if better_recipe := identified_model.better_recipe:
        yield SuboptimalRecipe(_assess_better_recipe(better_recipe, identified_model.model.task_type), better_recipe)
    if failure := identified_model.validation_failure:
        if not identified_model.permuted_classes:  # Those explain the failure.
            yield ChanceLevelAccuracy(failure)
    elif identified_model.low_accuracy:
        yield SuspectPreprocessing(identified_model.low_accuracy)
    elif identified_model.is_normalization_fitted:
        yield FittedNormalization()
    elif identified_model.selection_method == "unverified":
        yield UnverifiedRecipe()
    elif identified_model.selection_method == "measured":
        image_count = identified_model.candidates[0].images
        if image_count < _MIN_IDENTIFICATION_IMAGE_COUNT:
            yield SmallIdentificationSample(image_count)
    if identified_model.selection_method == "declared":
        return
    if identified_model.get_assumption(Aspect.INPUT_SIZE).source in (Source.DEFAULT, Source.LABELS):
        yield UnspecifiedInputSize()


def _assess_better_recipe(better_recipe: BetterRecipe, task_type: TaskType) -> Severity:
    """A ratio of scores is meaningful for a detector's AP, and not for a classifier's log-likelihood."""
    candidate = better_recipe.summary
    has_low_ap_ratio = task_type is TaskType.DETECTION and candidate.chosen_score < _CRITICAL_AP_RATIO * candidate.score
    return Severity.CRITICAL if better_recipe.gain.value > _CRITICAL_GAIN or has_low_ap_ratio else Severity.MAJOR


def _find_export_problems(identified_model: IdentifiedModel, predictions: Predictions) -> Iterator[SetupProblem]:
    """Find settings that the export has frozen into the graph."""
    facts = identified_model.model.file.graph_facts
    if identified_model.is_nondeterministic:
        yield NondeterministicOutputs(facts.random_operators)
    elif "Dropout" in facts.random_operators:
        yield TrainingModeDropout()
    if facts.uses_batch_statistics:
        yield BatchStatistics()
    if not (identified_model.model.recipe.output.is_selected_in_graph and predictions.detector_predictions):
        return
    masks = [sample.annotations.is_evaluated for sample in predictions.dataset.samples]
    object_counts = np.array([mask.sum() for mask in masks])
    pairs = zip(predictions.detector_predictions, masks, strict=True)
    undetected_counts = np.array([(prediction.best_scores[mask] == 0).sum() for prediction, mask in pairs])
    if facts.score_floor and round(facts.score_floor, 6) > _MAX_HARMLESS_SCORE_FLOOR and undetected_counts.any():
        object_count, undetected_count = int(object_counts.sum()), int(undetected_counts.sum())
        severity = Severity.MAJOR if undetected_count >= _MAJOR_MISSED_FRACTION * object_count else Severity.MINOR
        image_indexes = _rank_positive_indexes(undetected_counts)
        yield FrozenScoreFloor(severity, facts.score_floor, object_count, undetected_count, image_indexes)
    if facts.detection_limit:
        # A limit for each class can be exceeded in total, and then it has not applied.
        detection_counts = np.array([len(prediction.detections) for prediction in predictions.detector_predictions])
        excess_counts = (object_counts - facts.detection_limit) * (detection_counts == facts.detection_limit)
        if image_indexes := _rank_positive_indexes(excess_counts):
            yield FrozenDetectionLimit(facts.detection_limit, image_indexes)


def _rank_positive_indexes(counts: Ints) -> tuple[int, ...]:
    return tuple(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 0)].tolist())


def _find_class_problems(identified_model: IdentifiedModel, evaluation: Evaluation) -> Iterator[SetupProblem]:
    if identified_model.permuted_classes:
        yield PermutedClassNames(identified_model.permuted_classes)
    if not evaluation.has_labels:
        return
    labeled_classes = np.flatnonzero(evaluation.class_presence.any(axis=0))
    unmatched_classes = np.setdiff1d(labeled_classes, evaluation.class_map.shared_class_indexes)
    if len(unmatched_classes):
        image_count = int(evaluation.class_presence[:, unmatched_classes].any(axis=1).sum())
        yield UnmatchedDatasetClasses(tuple(unmatched_classes.tolist()), image_count)


CHECK = Check("setup", check_model_setup, is_mandatory=True, is_causal=True)
