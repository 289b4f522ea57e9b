"""The metric keys that a particular model and sample leave without meaning, or make equal to another key."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from auditor.adapters.image_level import ImageLevelDetector
from auditor.checks.error_analysis import COST_METRIC_KEYS
from auditor.checks.slices import SLICE_BINS
from auditor.core.arrays import Bools
from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.core.shapes import Geometry
from auditor.evaluation.base import Evaluation
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.metric_table import COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.outcomes import BACKGROUND
from auditor.policy.coverage import TOP_K_KEYS

_KEYS_WITH_SHARED_VARIANT = ("AP", "AP50", "top1")
_CLASSIFIER_ATTRIBUTES = ("brightness",)
_FALSE_POSITIVE_METRICS = ("specificity", "false_positives", FALSE_POSITIVE_RATE_METRIC)
_FALSE_NEGATIVE_METRICS = ("recall", "false_negatives", "true_positives")
_SHAPE_MATCHED_METRICS = (
    *("precision", "recall", "f1", "f1_macro", "calibration_error", FALSE_POSITIVE_RATE_METRIC),
    *(*COUNT_METRICS, *COST_METRIC_KEYS.values()),
)
"""They follow the model's own geometry where the labels have it."""


def add_shared_metrics(metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Add the `_shared` metrics that an audit omits if the model has every class, since they equal the plain ones."""
    return {f"{key}_shared": metrics[key] for key in _KEYS_WITH_SHARED_VARIANT if key in metrics} | dict(metrics)


def find_empty_slice_keys(evaluation: Evaluation, measured_keys: Collection[str]) -> set[str]:
    """Return the keys of the built-in slices that have no item. An attribute that was not measured has no such key."""
    empty_keys: set[str] = set()
    for attribute, bin_names in SLICE_BINS.items():
        keys = {f"{evaluation.item_metric_key}/{attribute}={bin_name}" for bin_name in bin_names}
        is_applicable = evaluation.task_type is TaskType.DETECTION or attribute in _CLASSIFIER_ATTRIBUTES
        if not is_applicable or not keys.isdisjoint(measured_keys):
            empty_keys |= keys.difference(measured_keys)
    return empty_keys


def find_vacuous_metrics(evaluation: Evaluation) -> dict[str, str]:
    """Return the reason, by key, for each metric whose best value would say nothing about the model."""
    class_names = np.array(evaluation.dataset.class_names, object)
    is_labeled = evaluation.class_support > 0
    reasons = _find_constant_model_metrics(evaluation)

    def add_class_reasons(metric_names: Iterable[str], is_affected: Bools, reason: str) -> None:
        reasons.update({f"{metric}/{name}": reason for metric in metric_names for name in class_names[is_affected]})

    is_unlabeled = ~np.isin(class_names, class_names[is_labeled])
    add_class_reasons(["false_negatives"], is_unlabeled, "The class has no ground truth, so it has no false negative.")
    add_class_reasons(
        _FALSE_POSITIVE_METRICS,
        ~np.isin(np.arange(len(class_names)), evaluation.class_map.shared_class_indexes),
        "The model has no such class, so it has no false positive. Pair the classes with `--map`.",
    )
    if evaluation.uses_threshold and evaluation.class_thresholds:
        reasons["threshold"] = "Some classes have their own threshold. Write the rule on `threshold/*`."
    if isinstance(evaluation, DetectionEvaluation) and evaluation.is_federated:
        reason = "Each image is labeled for only some classes, so false positives go uncounted. Bound `precision`."
        reasons |= dict.fromkeys(("false_positives", FALSE_POSITIVE_RATE_METRIC), reason)
        add_class_reasons(("false_positives", FALSE_POSITIVE_RATE_METRIC), np.ones_like(is_labeled), reason)
    if evaluation.dataset.has_unusable_result_shapes and _has_label_shapes(evaluation):
        reason = "Too many shapes in the results file are absent or corrupt, so only boxes were matched. Repair them."
        reasons |= {metric + suffix: reason for metric in _SHAPE_MATCHED_METRICS for suffix in ("", "/*")}
    if isinstance(evaluation, MultiLabelEvaluation) and isinstance(evaluation.model, ImageLevelDetector):
        reason = "Top-k accuracy ignores a detector’s threshold and false positives. Write the rule on `f1`."
        reasons |= dict.fromkeys(TOP_K_KEYS, reason)
    if isinstance(evaluation, MultiLabelEvaluation) and evaluation.is_binary:
        reason = "The task has one class, so top-k accuracy counts no false positive. Write the rule on `mAP`."
        reasons |= dict.fromkeys(TOP_K_KEYS, reason)
    if isinstance(evaluation, ClassificationEvaluation):
        lacks_negatives = ~evaluation.is_negative.any(axis=0)
        reason = "No image is a negative, so no false positive is possible. Add images without the class."
        add_class_reasons(("AP", "precision", "f1", "false_positives"), lacks_negatives, reason)
        if lacks_negatives[is_labeled].all():
            reasons |= dict.fromkeys(("mAP", "precision", "f1", "f1_macro"), reason)
        if lacks_negatives.all() and isinstance(evaluation, MultiLabelEvaluation):
            reasons["false_positives"] = reason
    return reasons


def _find_constant_model_metrics(evaluation: Evaluation) -> dict[str, str]:
    """A model that never predicts a class has no false positive, and one that always does has no false negative."""
    if not evaluation.has_labels:
        return {}
    outcomes = evaluation.outcomes
    class_names = evaluation.dataset.class_names
    predicted_indexes = outcomes.predicted_class_indexes[outcomes.predicted_class_indexes != BACKGROUND]
    prediction_counts = np.bincount(predicted_indexes, minlength=len(class_names))[: len(class_names)]
    reasons: dict[str, str] = {}
    if not len(predicted_indexes):
        reason = "The model predicts nothing, so it has no false positive."
        reasons |= dict.fromkeys((*_FALSE_POSITIVE_METRICS, *COST_METRIC_KEYS.values()), reason)
    for index in np.flatnonzero((evaluation.class_support > 0) & (prediction_counts == 0)):
        reason = f"The model never predicts {class_names[index]}, so it has no false positive."
        reasons |= {f"{metric}/{class_names[index]}": reason for metric in _FALSE_POSITIVE_METRICS}
    if isinstance(evaluation, ClassificationEvaluation):
        is_constant = evaluation.is_negative.any(axis=0) & (prediction_counts == len(evaluation.dataset.samples))
        for index in np.flatnonzero(is_constant):
            reason = f"The model predicts {class_names[index]} for every image, so it has no false negative."
            reasons |= {f"{metric}/{class_names[index]}": reason for metric in _FALSE_NEGATIVE_METRICS}
        if isinstance(evaluation, MultiLabelEvaluation) and is_constant[evaluation.class_support > 0].all():
            reason = "The model predicts every class for every image, so it has no false negative."
            reasons |= dict.fromkeys(_FALSE_NEGATIVE_METRICS, reason)
    return reasons


def _has_label_shapes(evaluation: Evaluation) -> bool:
    segmentations = (item for sample in evaluation.dataset.samples for item in sample.annotations.segmentations)
    return any(item and item.geometry is not Geometry.BOX for item in segmentations)
