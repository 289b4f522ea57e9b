"""The names of a remedy's metrics."""

from auditor.core.model import TaskType
from auditor.evaluation.detection import DetectionEvaluation
from auditor.remedies.base import HoldoutMetric, MetricType
from auditor.remedies.methods.ignore_regions import IgnoreRegionResult
from auditor.remedies.methods.part_aware import PartAwareResult
from auditor.remedies.pipeline import RemedyRun

_METRIC_LABELS = {
    MetricType.TOP_1: "Top-1 accuracy",
    MetricType.TOP_5: "Top-5 accuracy",
    MetricType.MEAN_AP: "mAP of all classes",
    MetricType.EXCLUSIVE_AP: "Exclusive AP",
    MetricType.CO_OCCUR_AP: "Co-occur AP",
    MetricType.PAIR_EXCLUSIVE_AP: "Exclusive AP, {0} without {1}",
    MetricType.DETECTION_AP: "AP of all classes, as labelled",
    MetricType.TRAINED_CLASSES_AP: "AP of the {classes}",
    MetricType.TRAINED_CLASSES_AP50: "AP50 of the {classes}",
    MetricType.TRAINED_CLASSES_RECALL: "Their recall from a score of {threshold:g}",
    MetricType.OTHER_CLASSES_AP: "AP of the other classes",
    MetricType.CLASS_AP: "AP, {0}",
    MetricType.EDITED_SOFT_ACCURACY: "Soft balanced accuracy of {0} on edited images",
    MetricType.EDITED_CLASS_AP: "AP of {0} on edited images",
    MetricType.BALANCED_OVERALL: "{overall} on unedited and edited images",
    MetricType.UNEDITED_OVERALL: "{overall} on unedited images",
}
_OVERALL_LABELS = {TaskType.DETECTION: "mAP", TaskType.SINGLE_LABEL: "Top-1 accuracy", TaskType.MULTI_LABEL: "mAP"}


def format_metric_label(metric: HoldoutMetric, run: RemedyRun) -> str:
    holdout = run.holdout.evaluation
    class_names = [holdout.dataset.class_names[index] for index in metric.class_indexes]
    template = _METRIC_LABELS[metric.metric_type]
    if not (isinstance(run.result, IgnoreRegionResult) and isinstance(holdout, DetectionEvaluation)):
        return template.format(*class_names, overall=_OVERALL_LABELS[holdout.task_type])
    classes = f"{run.result.metric_prefix} classes"
    if isinstance(run.result, PartAwareResult) and run.result.uses_holdout_regions:
        classes += ", with ignore regions"
    return template.format(*class_names, classes=classes, threshold=holdout.fallback_threshold)
