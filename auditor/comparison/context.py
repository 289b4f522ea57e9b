"""Paired differences in how much of its score an object loses when its context or background is erased."""

import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.checks.background import remove_backgrounds
from auditor.checks.base import Check
from auditor.checks.co_occurrence import ClassPair, find_frequent_pairs
from auditor.checks.context_removals import remove_context, select_separable_subjects
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.subjects import Subject, SubjectsByClass, find_subjects
from auditor.comparison.base import ComparedMetric, ComparisonContext, PairedResult, SignificantDifference
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.arrays import Floats
from auditor.core.severity import Severity
from auditor.stats.bootstrap import compute_resampled_sum, divide_or_nan
from auditor.stats.paired_metric import find_significant_differences
from auditor.stats.significance import MIN_IMAGE_COUNT

_MAJOR_LOSS_INCREASE = 0.35
_MIN_IMAGES_PER_PAIR = 8
_MAX_IMAGES_PER_PAIR = 32
_MAX_BACKGROUND_COUNT = 200
_QUERIES_PER_CONTEXT_REMOVAL = 5
_QUERIES_PER_BACKGROUND_REMOVAL = 2


class ContextComparisonReason(enum.Enum):
    NO_BOXES = enum.auto()
    TOO_FEW_SHARED_SUBJECTS = enum.auto()


@dataclass(frozen=True, eq=False)
class ContextComparison(PairedResult):
    """Score scales differ between models, so each loss is a fraction of the model's own score."""

    background_loss: ComparedMetric | None
    context_losses: Mapping[ClassPair, ComparedMetric]
    differences: tuple[SignificantDifference[ClassPair], ...]
    """Each has one key. A flat background has no valid control, so `background_loss` is not tested."""

    @property
    def metrics(self) -> Sequence[ComparedMetric]:
        return [metric for metric in (self.background_loss, *self.context_losses.values()) if metric]


def compare_context(context: ComparisonContext) -> ContextComparison:
    models = context.runnable_models
    if models[0].evaluation.dataset.annotation_type != "boxes":
        raise NotAssessedError(ContextComparisonReason.NO_BOXES)
    subjects = _find_shared_subjects(models)
    query_budget = context.get_query_budget("context")
    context_losses = _measure_context_losses(models, subjects, query_budget * 2 // 3 // _QUERIES_PER_CONTEXT_REMOVAL)
    background_count = min(query_budget // 3 // _QUERIES_PER_BACKGROUND_REMOVAL, _MAX_BACKGROUND_COUNT)
    background_loss = _measure_background_loss(models, subjects, background_count)
    if not background_loss and not context_losses:
        raise NotAssessedError(ContextComparisonReason.TOO_FEW_SHARED_SUBJECTS)
    differences = tuple(
        SignificantDifference(candidate, direction, (pair,), _assess_increase(context_losses[pair], candidate))
        for candidate in models[1:]
        for pair, direction in find_significant_differences(context_losses, candidate).items()
    )
    return ContextComparison(background_loss, context_losses, differences)


def _assess_increase(loss: ComparedMetric, candidate: ModelUnderComparison) -> Severity:
    increase = loss.estimate_difference(candidate).value
    if increase <= 0:
        return Severity.INFO
    return Severity.MAJOR if increase >= _MAJOR_LOSS_INCREASE else Severity.MINOR


def _find_shared_subjects(models: Sequence[ModelUnderComparison]) -> dict[int, list[Subject]]:
    """Return the subjects that have a box and that every model detects, in the first model's order."""
    first_subjects, *other_subjects = (find_subjects(model.evaluation) for model in models)
    shared_subjects = {}
    for class_index, subjects in first_subjects.items():
        shared = set(subjects).intersection(*(other.get(class_index, ()) for other in other_subjects))
        shared_subjects[class_index] = [entry for entry in subjects if entry.annotation_indexes and entry in shared]
    return shared_subjects


def _measure_background_loss(
    models: Sequence[ModelUnderComparison], subjects: SubjectsByClass, max_count: int
) -> ComparedMetric | None:
    """Subjects are selected round-robin over the classes."""
    rounds = itertools.zip_longest(*subjects.values())
    selected = [subject for round_subjects in rounds for subject in round_subjects if subject][:max_count]
    scores = {
        model: np.array(remove_backgrounds(model.context, selected, f"Removing backgrounds for {model.model_id}"))
        for model in models
    }
    return _compute_relative_loss("background_loss", selected, scores)


def _measure_context_losses(
    models: Sequence[ModelUnderComparison], subjects: SubjectsByClass, image_budget: int
) -> dict[ClassPair, ComparedMetric]:
    evaluation = models[0].evaluation
    separable = {
        pair: select_separable_subjects(evaluation, subjects, pair) for pair in find_frequent_pairs(evaluation)
    }
    pairs = [pair for pair in separable if len(separable[pair]) >= MIN_IMAGE_COUNT]
    pairs = pairs[: image_budget // _MIN_IMAGES_PER_PAIR]
    selected = {pair: separable[pair][: min(image_budget // len(pairs), _MAX_IMAGES_PER_PAIR)] for pair in pairs}
    removals = {model: remove_context(model.context, selected) for model in models}
    losses = {}
    for pair in pairs:
        valid = [entry for entry in selected[pair] if all(entry in removals[model][pair].scores for model in models)]
        scores = {}
        for model in models:
            subject_scores = [removals[model][pair].scores[subject] for subject in valid]
            scores[model] = np.array([(entry.control, entry.without_context) for entry in subject_scores])
        key = "/".join(["context_loss", *(evaluation.dataset.class_names[class_index] for class_index in pair)])
        if loss := _compute_relative_loss(key, valid, scores):
            losses[pair] = loss
    return losses


def _compute_relative_loss(
    key: str, subjects: Sequence[Subject], scores: Mapping[ModelUnderComparison, Floats]
) -> ComparedMetric | None:
    """`scores` have shape `[len(subjects), 2]`: before and after. None if undefined, or on too few images."""
    image_indexes = np.array([subject.image_index for subject in subjects])
    image_count = next(iter(scores)).evaluation.clusters.count_distinct(image_indexes) if subjects else 0
    if image_count < MIN_IMAGE_COUNT:
        return None
    losses = {}
    for model, model_scores in scores.items():
        before, after = (
            compute_resampled_sum(image_indexes, model.evaluation.bootstrap_weights, column)
            for column in model_scores.T
        )
        losses[model] = 1 - divide_or_nan(after, before)
    metric = ComparedMetric(key, losses, image_count, is_bounded=False)
    return metric if metric.is_defined else None


CHECK = Check("context", compare_context, requirements=(ComparisonContext.require_runnable_models,))
