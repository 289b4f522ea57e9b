"""Whether different thresholds or preprocessing, and not the models, explain a difference in accuracy."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.checks.model_variants import apply_model_changes
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison, find_labeled_classes, restrict_classes
from auditor.core.assumptions import Aspect
from auditor.core.errors import DataError, ModelError
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.identification.deployment_settings import get_setting
from auditor.stats.bootstrap import compute_paired_interval

_THRESHOLD_METRIC_KEYS = ("recall", "precision", "f1")
_DEPLOYMENT_ASPECTS = (Aspect.INPUT_SIZE, Aspect.RESIZE, Aspect.INTERPOLATION, Aspect.NMS)
_NETWORK_ASPECTS = (Aspect.CHANNEL_ORDER, Aspect.NORMALIZATION)
_MAX_REMAINING_FRACTION = 0.5


class SettingDifference(NamedTuple):
    aspect: Aspect
    value: str
    other_value: str


@dataclass(frozen=True, eq=False)
class ExplainedDifference:
    """At least half of a difference disappears when `model` takes the settings of `other`."""

    model: ModelUnderComparison
    other: ModelUnderComparison
    settings: tuple[SettingDifference, ...]
    metric_key: str
    before: Estimate
    """The metric of `model` minus that of `other`."""
    after: Estimate
    image_count: int
    severity: Severity = Severity.INFO


def explain_differences(context: ComparisonContext) -> Iterator[ExplainedDifference]:
    for candidate in context.candidates:
        yield from filter(None, (_test_thresholds(context, candidate), _test_preprocessing(context, candidate)))


def _test_thresholds(context: ComparisonContext, candidate: ModelUnderComparison) -> ExplainedDifference | None:
    """Return the metric whose difference is largest among those that the thresholds explain."""
    evaluation, other = context.evaluations[candidate], context.evaluations[context.baseline]
    if not evaluation.uses_threshold or evaluation.thresholds == other.thresholds:
        return None
    settings = (SettingDifference(Aspect.THRESHOLD, evaluation.format_thresholds(), other.format_thresholds()),)
    changed = evaluation.with_thresholds(other.thresholds)
    explanations = (
        _test_change(context, candidate, context.baseline, changed, settings, key) for key in _THRESHOLD_METRIC_KEYS
    )
    # Two models' scores can have different scales, and one threshold for both then only reverses the difference.
    removed = (
        entry
        for entry in explanations
        if entry and abs(entry.after.value) <= _MAX_REMAINING_FRACTION * abs(entry.before.value)
    )
    return max(removed, key=lambda entry: abs(entry.before.value), default=None)


def _test_preprocessing(context: ComparisonContext, candidate: ModelUnderComparison) -> ExplainedDifference | None:
    """Only the less accurate model is changed, since wrong settings would lower the other's accuracy in any case."""
    models = (context.baseline, candidate)
    model, other = sorted(models, key=lambda entry: context.evaluations[entry].primary_metric[0])
    key = context.evaluations[model].primary_metric_key
    engine, other_engine = model.context.engine, other.context.engine
    if not (engine and other_engine and engine.model.file.has_graph and other_engine.model.file.has_graph):
        return None
    if not _excludes_zero(_estimate_difference(context.evaluations[model], context.evaluations[other], key)):
        return None
    settings = {
        aspect: (get_setting(engine.model, aspect), get_setting(other_engine.model, aspect))
        for aspect in (*_DEPLOYMENT_ASPECTS, *_NETWORK_ASPECTS)
        if aspect is not Aspect.INPUT_SIZE or not engine.model.preprocessor.fixed_size
    }
    differing = [aspect for aspect, (old, new) in settings.items() if old.changes and new.changes and old != new]
    deployment_aspects = [aspect for aspect in differing if aspect in _DEPLOYMENT_ASPECTS]
    for aspects in dict.fromkeys(filter(None, map(tuple, (deployment_aspects, differing)))):
        changes = {name: value for aspect in aspects for name, value in settings[aspect][1].changes.items()}
        with contextlib.suppress(DataError, ModelError):  # the graph may not accept the other's settings
            changed = apply_model_changes(model.unrestricted_context, changes)
            if model.is_restricted:
                changed = restrict_classes(changed, find_labeled_classes(model.evaluation))
            differences = [SettingDifference(aspect, *(item.value for item in settings[aspect])) for aspect in aspects]
            evaluation = context.convert_evaluation(changed.evaluation)
            if explanation := _test_change(context, model, other, evaluation, differences, key):
                return explanation
    return None


def _test_change(
    context: ComparisonContext,
    model: ModelUnderComparison,
    other: ModelUnderComparison,
    changed: Evaluation,
    settings: Sequence[SettingDifference],
    key: str,
) -> ExplainedDifference | None:
    reference = context.evaluations[other]
    before = _estimate_difference(context.evaluations[model], reference, key)
    after = _estimate_difference(changed, reference, key)
    if not (before and after and _excludes_zero(before)) or after.value / before.value > _MAX_REMAINING_FRACTION:
        return None
    image_count = reference.resampled_metrics[key].image_count
    return ExplainedDifference(model, other, tuple(settings), key, before, after, image_count)


def _estimate_difference(evaluation: Evaluation, reference: Evaluation, key: str) -> Estimate | None:
    first, second = (entry.resampled_metrics.get(key) for entry in (evaluation, reference))
    if first is None or second is None:
        return None
    return compute_paired_interval(first.values, second.values, min(first.image_count, second.image_count))


def _excludes_zero(estimate: Estimate | None) -> bool:
    return estimate is not None and (estimate.low or 0) * (estimate.high or 0) > 0
