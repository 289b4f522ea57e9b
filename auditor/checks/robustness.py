"""The fraction of accuracy that a model retains on corrupted images."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.not_assessed import NotAssessedError, TooFewLabeledImages
from auditor.core.arrays import Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.interventions.corruptions import CORRUPTIONS, CorruptedPredictions, CorruptionItem
from auditor.stats.bootstrap import clip_interval, compute_bootstrap_interval, divide_or_nan
from auditor.stats.bounds import estimate_resolution
from auditor.stats.significance import is_significantly_positive

_MIN_IMAGE_COUNT = 12
_MIN_IMAGE_COUNT_FOR_ALL_STRENGTHS = 24
_FRAGILE_RETENTION = 0.7
"""A mild or moderate corruption is a problem if the retention is below this, and significantly below the next."""
_ACCEPTABLE_RETENTION = 0.9
_MAJOR_RETENTION = 0.5
"""A problem is major if less than this fraction of the accuracy above chance remains, at either strength."""


class Strength(enum.IntEnum):
    """An index into a corruption's levels."""

    MILD = 0
    MODERATE = 1
    SEVERE = 2


class Condition(NamedTuple):
    corruption_name: str
    strength: Strength


class RobustnessReason(enum.Enum):
    ZERO_CLEAN_ACCURACY = enum.auto()


@dataclass(frozen=True, eq=False)
class RobustnessResult:
    """*Retention* is `Evaluation.recognition_metric` on corrupted images, divided by its value on the clean ones."""

    image_indexes: Ints
    strengths: tuple[Strength, ...]
    clean_accuracy: float
    retentions: Mapping[Condition, Estimate]
    mean_retention: Estimate
    """Over the corruptions, at moderate strength."""
    ranked_corruption_names: tuple[str, ...]
    """By increasing retention at moderate strength."""
    fragile_conditions: tuple[Condition, ...]
    """The mildest strength at which each corruption has its highest severity, the most severe first."""
    severity: Severity | None
    """None if there is no fragile condition."""
    is_conclusive: bool
    """False if a loss of major size was observed but is not significant, or if none could have been."""


@dataclass(frozen=True, eq=False)
class RetentionMeasurement:
    clean_accuracy: float
    retentions: Floats
    """`[conditions, 1 + resample_count]`. NaN if `clean_accuracy` is not positive."""
    chance_retention: float
    """The retention of the best prediction that ignores the image. 0 if that is no worse than the model."""
    resolution: float
    """The change in a retention if one item's outcome changes."""
    image_count: int

    def estimate_retention(self, resampled: Floats) -> Estimate:
        """Retention can exceed 1, but cannot be negative."""
        interval = compute_bootstrap_interval(resampled, self.image_count, is_bounded=False, resolution=self.resolution)
        return clip_interval(interval, 0)

    def is_major_loss(self, retention: float) -> bool:
        return retention - self.chance_retention < _MAJOR_RETENTION * (1 - self.chance_retention)

    def is_significant_loss(self, resampled: Floats, comparison_count: int) -> bool:
        """Test whether the retention is under `_ACCEPTABLE_RETENTION` of the accuracy above chance."""
        max_retention = self.chance_retention + _ACCEPTABLE_RETENTION * (1 - self.chance_retention)
        # The t-test alone accepts a single correct image that becomes incorrect, which has no variance.
        return (
            is_significantly_positive(max_retention - resampled, self.image_count, comparison_count)
            and (self.estimate_retention(resampled).high or 0) < max_retention
        )


def check_robustness(context: CheckContext) -> RobustnessResult:
    query_budget = context.get_query_budget("robustness")
    can_test_all_strengths = query_budget >= _MIN_IMAGE_COUNT_FOR_ALL_STRENGTHS * len(Strength) * len(CORRUPTIONS)
    strengths = tuple(Strength) if can_test_all_strengths else (Strength.MODERATE,)
    conditions = [Condition(name, strength) for name in CORRUPTIONS for strength in strengths]
    image_indexes = select_images_to_corrupt(context.evaluation, query_budget // (1 + len(conditions)))
    predictions = predict_corrupted_images(context, image_indexes, conditions, "Corrupting images")
    measurement = measure_retention(context.evaluation, image_indexes, predictions, len(conditions))
    if not measurement.clean_accuracy > 0:
        raise NotAssessedError(RobustnessReason.ZERO_CLEAN_ACCURACY)

    resampled = dict(zip(conditions, measurement.retentions, strict=True))
    retentions = {condition: measurement.estimate_retention(values) for condition, values in resampled.items()}
    moderate_conditions = [condition for condition in conditions if condition.strength is Strength.MODERATE]
    moderate_conditions.sort(key=lambda condition: retentions[condition].value)
    mean_retention = np.mean([resampled[condition] for condition in moderate_conditions], axis=0)
    # Severe corruptions degrade every model, so only the milder ones are tested.
    tested = {condition: values for condition, values in resampled.items() if condition.strength < Strength.SEVERE}
    severity_by_condition = _assess_conditions(tested, measurement)
    fragile_conditions = _select_fragile_conditions(severity_by_condition)
    return RobustnessResult(
        image_indexes=image_indexes,
        strengths=strengths,
        clean_accuracy=measurement.clean_accuracy,
        retentions=retentions,
        mean_retention=measurement.estimate_retention(mean_retention),
        ranked_corruption_names=tuple(condition.corruption_name for condition in moderate_conditions),
        fragile_conditions=fragile_conditions,
        severity=severity_by_condition[fragile_conditions[0]] if fragile_conditions else None,
        is_conclusive=Severity.MAJOR in severity_by_condition.values() or _can_exclude_major_loss(tested, measurement),
    )


def select_images_to_corrupt(evaluation: Evaluation, max_count: int) -> Ints:
    """Sample distinct images that contain a class of the model, and return their sorted indexes.

    Multi-label mAP ranks those against negative images, so at most as many negatives are eligible too.

    Args:
        evaluation: Provides the ground truth and the seed.
        max_count: The sample size. A value below `_MIN_IMAGE_COUNT` is raised to it.
    """
    is_eligible = evaluation.class_presence[:, evaluation.class_map.shared_class_indexes].any(axis=1)
    positive_count = evaluation.clusters.count_distinct(is_eligible)
    if positive_count < _MIN_IMAGE_COUNT:
        raise NotAssessedError(TooFewLabeledImages(_MIN_IMAGE_COUNT))
    rng = np.random.default_rng(evaluation.seed)
    if evaluation.task_type is TaskType.MULTI_LABEL:
        is_eligible[rng.permutation(np.flatnonzero(~is_eligible))[:positive_count]] = True
    image_indexes = evaluation.clusters.select_distinct(rng.permutation(np.flatnonzero(is_eligible)))
    return np.sort(image_indexes[: max(max_count, _MIN_IMAGE_COUNT)])


def predict_corrupted_images(
    context: CheckContext, image_indexes: Ints, conditions: Sequence[Condition], description: str
) -> list[CorruptedPredictions]:
    """Run the model on each image, clean and then under each condition. `description` labels the progress bar."""
    class_map = context.evaluation.class_map
    items = [
        CorruptionItem(context.require_image(image_index), class_map, tuple(conditions), context.seed)
        for image_index in image_indexes
    ]
    return context.executor.run(context.require_engine(), items, description)


def measure_retention(
    evaluation: Evaluation, image_indexes: Ints, predictions: Sequence[CorruptedPredictions], condition_count: int
) -> RetentionMeasurement:
    """Evaluate the output of `predict_corrupted_images` against the ground truth of `image_indexes`."""
    subset = evaluation.with_predictions(evaluation.predictions.select_images(image_indexes))

    def compute_accuracy(variant_index: int) -> Floats:
        variant_predictions = replace(
            subset.predictions,
            detector_predictions=tuple(
                variants.detector_predictions[variant_index]
                for variants in predictions
                if variants.detector_predictions
            ),
            classifier_predictions=tuple(
                variants.classifier_predictions[variant_index]
                for variants in predictions
                if variants.classifier_predictions
            ),
        )
        return subset.with_predictions(variant_predictions).recognition_metric

    accuracies = np.array([compute_accuracy(variant_index) for variant_index in range(1 + condition_count)])
    clean_accuracy = float(accuracies[0, 0])
    chance_accuracy = _compute_chance_accuracy(subset)
    image_count = len(image_indexes)
    return RetentionMeasurement(
        clean_accuracy,
        divide_or_nan(accuracies[1:], accuracies[0]),
        chance_retention=chance_accuracy / clean_accuracy if chance_accuracy < clean_accuracy else 0.0,
        resolution=estimate_resolution(accuracies[0], image_count) / max(clean_accuracy, 1e-9),
        image_count=image_count,
    )


def _compute_chance_accuracy(evaluation: Evaluation) -> float:
    """Return the `recognition_metric` of the best constant output."""
    if evaluation.task_type is TaskType.DETECTION:
        return 0.0
    prevalences = evaluation.class_presence[:, evaluation.class_map.shared_class_indexes].mean(axis=0)
    if evaluation.task_type is TaskType.SINGLE_LABEL:
        return float(prevalences.max(initial=0))
    return float(prevalences.sum() / max(int(np.count_nonzero(prevalences)), 1))


def _assess_conditions(
    retentions: Mapping[Condition, Floats], measurement: RetentionMeasurement
) -> dict[Condition, Severity]:
    """Return the severity of each significant loss, ordered by strength and then by retention."""
    severity_by_condition = {}
    for condition in sorted(retentions, key=lambda condition: (condition.strength, retentions[condition][0])):
        retention = float(retentions[condition][0])
        is_major_loss = measurement.is_major_loss(retention)
        if (is_major_loss or retention < _FRAGILE_RETENTION) and measurement.is_significant_loss(
            retentions[condition], len(retentions)
        ):
            is_major = is_major_loss or condition.strength is Strength.MILD
            severity_by_condition[condition] = Severity.MAJOR if is_major else Severity.MINOR
    return severity_by_condition


def _select_fragile_conditions(severity_by_condition: Mapping[Condition, Severity]) -> tuple[Condition, ...]:
    conditions_by_name: dict[str, Condition] = {}
    for condition in sorted(severity_by_condition, key=lambda key: severity_by_condition[key] is not Severity.MAJOR):
        conditions_by_name.setdefault(condition.corruption_name, condition)
    return tuple(conditions_by_name.values())


def _can_exclude_major_loss(retentions: Mapping[Condition, Floats], measurement: RetentionMeasurement) -> bool:
    total_loss = np.zeros(measurement.retentions.shape[1])
    return measurement.is_significant_loss(total_loss, len(retentions)) and not any(
        measurement.is_major_loss(values[0]) for values in retentions.values()
    )


CHECK = Check("robustness", check_robustness, requirements=(CheckContext.require_labels, CheckContext.require_engine))
