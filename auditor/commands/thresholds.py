"""The `threshold` parameter of `audit` and `compare`: one number, or a number for each class."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.commands.options import validate_threshold
from auditor.core.assumptions import Alternative, Aspect, Assumption, Source
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.thresholds import Thresholds
from auditor.datasets import Dataset
from auditor.datasets.class_merging import MERGED_NAME_SEPARATOR
from auditor.evaluation.base import DEFAULT_THRESHOLD, Evaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.evaluation.thresholds import ThresholdSetting, select_threshold
from auditor.identification.class_matching import find_class_indexes

type ThresholdArgument = float | Mapping[str, float]
"""A mapping is by class name. Its key `DEFAULT_KEY` stands for all other classes."""

DEFAULT_KEY = "*"


class ThresholdedEvaluation(NamedTuple):
    evaluation: Evaluation
    assumption: Assumption | None
    """None for a single-label classifier that predicts its most probable class."""


def validate_thresholds(threshold: ThresholdArgument | None, *, is_unbounded: bool = False) -> None:
    """Apply `validate_threshold` to each value of `threshold`."""
    for value in _to_mapping(threshold).values():
        validate_threshold(value, is_unbounded=is_unbounded)


def validate_threshold_classes(threshold: ThresholdArgument | None, dataset: Dataset) -> None:
    """Raise `ParameterError` for a class that `dataset` lacks. Unlike `apply_thresholds`, it needs no predictions."""
    if not dataset.class_names:
        return
    parameter = format_parameter("threshold")
    for name in _to_mapping(threshold):
        is_merged_name = set(name.split(MERGED_NAME_SEPARATOR)) <= set(dataset.class_names)
        if name != DEFAULT_KEY and not is_merged_name:
            find_class_indexes(name, dataset.class_names, "data", parameter)


def format_threshold_values(threshold: ThresholdArgument | None) -> list[str]:
    """Return the values of the `--threshold` flags that are equivalent to `threshold`."""
    return [str(value) if name == DEFAULT_KEY else f"{name}={value}" for name, value in _to_mapping(threshold).items()]


def apply_thresholds(
    evaluation: Evaluation, model: AnyModel | None, threshold: ThresholdArgument | None
) -> ThresholdedEvaluation:
    """Set the thresholds of `evaluation`.

    Args:
        evaluation: Without thresholds.
        model: None for a results file.
        threshold: The user's option. A class that it omits has the recipe's threshold, or an assumed one.

    Raises:
        ParameterError: If `threshold` names an unknown class, or does not apply to the model.
    """
    value_by_name = _to_mapping(threshold)
    default = value_by_name.pop(DEFAULT_KEY, None)
    setting = select_threshold(evaluation.predictions, model, default)
    if setting is None:
        assert isinstance(evaluation, SingleLabelEvaluation)
        if default is None and not value_by_name:
            return ThresholdedEvaluation(evaluation, None)
        return _apply_binary_threshold(evaluation, default, _resolve_classes(evaluation, value_by_name))
    value_by_class = _resolve_classes(evaluation, value_by_name)
    if isinstance(evaluation, SingleLabelEvaluation):
        return _apply_detection_threshold(evaluation, setting, value_by_class)
    evaluation = evaluation.with_thresholds(Thresholds(setting.value, value_by_class))
    if not value_by_class:
        return ThresholdedEvaluation(evaluation, setting.to_assumption())
    description = evaluation.format_thresholds()
    if value_by_class.keys() >= set(evaluation.class_map.shared_class_indexes.tolist()):
        return ThresholdedEvaluation(evaluation, Assumption(Aspect.THRESHOLD, Source.USER, description))
    return ThresholdedEvaluation(evaluation, replace(setting.to_assumption(), value=description))


def _apply_binary_threshold(
    evaluation: SingleLabelEvaluation, default: float | None, value_by_class: Mapping[int, float]
) -> ThresholdedEvaluation:
    """The positive class is the named one, or else that of the model's last output.

    That is certain for one sigmoid output. For a softmax it is a convention, so the other class is an open alternative.
    """
    candidates = evaluation.candidate_class_indexes.tolist()
    parameter = format_parameter("threshold", default) if default is not None else format_parameter("threshold")
    if len(candidates) != 2:
        cause = f"a single-label classifier of {len(candidates)} classes predicts the most probable one at any score"
        raise ParameterError(
            parameter, cause, "Omit it: it applies to detectors, and to binary and multi-label classifiers."
        )
    names = " or ".join(repr(evaluation.get_class_name(class_index)) for class_index in candidates)
    values = value_by_class if default is None else {candidates[1]: default}
    if len(value_by_class) + (default is not None) > 1 or not values.keys() <= set(candidates):
        cause = f"a binary classifier takes one threshold, on the score of {names}"
        raise ParameterError(parameter, cause, "Give it for the positive class alone.")
    evaluation = evaluation.with_thresholds(Thresholds(DEFAULT_THRESHOLD, values))
    description = evaluation.format_thresholds()
    has_one_output = isinstance(evaluation.model, OnnxClassifier) and evaluation.model.decoder.is_binary
    if default is None or default == DEFAULT_THRESHOLD or has_one_output:
        return ThresholdedEvaluation(evaluation, Assumption(Aspect.THRESHOLD, Source.USER, description))
    other_thresholds = Thresholds(DEFAULT_THRESHOLD, {candidates[0]: default})
    other = Alternative(
        evaluation.with_thresholds(other_thresholds).format_thresholds(), {"threshold": other_thresholds}
    )
    return ThresholdedEvaluation(evaluation, Assumption(Aspect.THRESHOLD, Source.DEFAULT, description, (other,)))


def _apply_detection_threshold(
    evaluation: SingleLabelEvaluation, setting: ThresholdSetting, value_by_class: Mapping[int, float]
) -> ThresholdedEvaluation:
    """Apply a detector's threshold to the positive class of image-level labels, which is its last output."""
    positive_class = int(evaluation.candidate_class_indexes[-1])
    if value_by_class.keys() - {positive_class}:
        cause = f"a detector's threshold applies to the positive class, {evaluation.get_class_name(positive_class)!r}"
        raise ParameterError(format_parameter("threshold"), cause, "Give one number.")
    if value_by_class:
        setting = ThresholdSetting(value_by_class[positive_class], Source.USER)

    def build_thresholds(value: float) -> Thresholds:
        return Thresholds(DEFAULT_THRESHOLD, {positive_class: value})

    alternatives = (Alternative(f"{value:g}", {"threshold": build_thresholds(value)}) for value in setting.alternatives)
    assumption = replace(setting.to_assumption(), alternatives=tuple(alternatives))
    return ThresholdedEvaluation(evaluation.with_thresholds(build_thresholds(setting.value)), assumption)


def _resolve_classes(evaluation: Evaluation, value_by_name: Mapping[str, float]) -> dict[int, float]:
    """Return the thresholds by class index. The names are the dataset's or, if it has no classes, the model's."""
    class_names = evaluation.dataset.class_names
    owner: Literal["model", "data"] = "data"
    if evaluation.model is not None and evaluation.model_class_map is None:
        class_names = tuple(map(evaluation.get_class_name, range(evaluation.model.class_count or 0)))
        owner = "model"
    value_by_class: dict[int, float] = {}
    parameter = format_parameter("threshold")
    for name, value in value_by_name.items():
        for class_index in find_class_indexes(name, class_names, owner, parameter):
            if (other_value := value_by_class.setdefault(class_index, value)) != value:
                cause = f"expected one threshold for {class_names[class_index]!r}, got {other_value:g} and {value:g}"
                raise ParameterError(parameter, cause, "Remove one of them.")
    return value_by_class


def _to_mapping(threshold: ThresholdArgument | None) -> dict[str, float]:
    if threshold is None:
        return {}
    return (
        {str(name): value for name, value in threshold.items()}
        if isinstance(threshold, Mapping)
        else {DEFAULT_KEY: threshold}
    )
