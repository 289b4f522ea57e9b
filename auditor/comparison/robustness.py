"""Paired differences in the accuracy that models retain on the same corrupted images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from auditor.checks.base import Check
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.robustness import (
    Condition,
    RetentionMeasurement,
    Strength,
    measure_retention,
    predict_corrupted_images,
    select_images_to_corrupt,
)
from auditor.comparison.base import (
    ComparedMetric,
    ComparisonContext,
    PairedResult,
    SignificantDifference,
    group_differences,
)
from auditor.comparison.compared_model import ModelUnderComparison, find_labeled_classes
from auditor.core.arrays import Ints
from auditor.evaluation.base import Evaluation
from auditor.interventions.corruptions import CORRUPTIONS
from auditor.stats.paired_metric import find_significant_differences

_CONDITIONS = tuple(Condition(name, Strength.MODERATE) for name in CORRUPTIONS)
"""One strength only, since a difference needs more images than a single estimate does."""


@dataclass(frozen=True)
class ZeroCleanAccuracy:
    model: ModelUnderComparison


@dataclass(frozen=True, eq=False)
class RobustnessComparison(PairedResult):
    image_count: int
    retentions: Mapping[str | None, ComparedMetric]
    """By corruption name. The first key is None, for the mean over the corruptions."""
    differences: tuple[SignificantDifference[str | None], ...]

    @property
    def metrics(self) -> Sequence[ComparedMetric]:
        return list(self.retentions.values())


def compare_robustness(context: ComparisonContext) -> RobustnessComparison:
    models = context.runnable_models
    max_image_count = context.get_query_budget("robustness") // (1 + len(_CONDITIONS))
    image_indexes = select_images_to_corrupt(models[0].evaluation, max_image_count)
    image_count = len(image_indexes)
    measurements = {model: _measure_retentions(model, context.evaluations[model], image_indexes) for model in models}
    resampled = {model: measurements[model].retentions for model in models}
    resolutions = {model: measurements[model].resolution for model in models}
    means = {model: resampled[model].mean(axis=0) for model in models}
    retentions: dict[str | None, ComparedMetric] = {
        None: ComparedMetric("robustness", means, image_count, is_bounded=False, resolutions=resolutions)
    }
    for condition_index, name in enumerate(CORRUPTIONS):
        values = {model: resampled[model][condition_index] for model in models}
        retentions[name] = ComparedMetric(
            f"robustness/{name}/moderate", values, image_count, is_bounded=False, resolutions=resolutions
        )
    differences = tuple(
        difference
        for candidate in models[1:]
        for difference in group_differences(candidate, find_significant_differences(retentions, candidate), retentions)
    )
    return RobustnessComparison(image_count, retentions, differences)


def _measure_retentions(
    model: ModelUnderComparison, evaluation: Evaluation, image_indexes: Ints
) -> RetentionMeasurement:
    description = f"Corrupting images for {model.model_id}"
    predictions = predict_corrupted_images(model.context, image_indexes, _CONDITIONS, description)
    if model.is_restricted:
        class_indexes = find_labeled_classes(evaluation)
        predictions = [
            replace(
                variants,
                classifier_predictions=tuple(
                    variant.select_classes(class_indexes) for variant in variants.classifier_predictions
                ),
            )
            for variants in predictions
        ]
    measurement = measure_retention(evaluation, image_indexes, predictions, len(_CONDITIONS))
    if not measurement.clean_accuracy > 0:
        raise NotAssessedError(ZeroCleanAccuracy(model))
    return measurement


CHECK = Check("robustness", compare_robustness, requirements=(ComparisonContext.require_runnable_models,))
