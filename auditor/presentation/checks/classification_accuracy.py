"""Presents a classifier's accuracy."""

from collections.abc import Iterator, Sequence

from auditor.checks.classification_accuracy import (
    ClassifierAccuracy,
    MultiLabelAccuracy,
    NearZeroMetric,
    SingleLabelAccuracy,
)
from auditor.core.text import format_count, format_list
from auditor.evaluation.base import Evaluation
from auditor.evaluation.metric_table import MetricId, format_recall_key
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.checks.class_metrics import (
    F1,
    PRECISION,
    RECALL,
    MetricLabel,
    build_class_table,
    build_confusion_matrix,
    build_count_list,
    build_headlines,
    build_metric_entries,
    build_operating_points,
    describe_decisions,
)
from auditor.presentation.checks.weak_classes import build_unreported_class_findings, build_weak_class_findings
from auditor.reports.records.blocks import Bar, BarChart
from auditor.reports.records.record import Evidence, Finding

_INTRODUCTION = "Thin lines on the bars are 95% confidence intervals."
_CLASS_TABLE_NOTE = (
    "The weakest class is first. Specificity is the share of the images without a class in which it is not predicted."
)
_TOP1 = MetricLabel("top1", "Top-1 accuracy", "share", "The predicted class is a ground-truth class.")
_TOP5 = MetricLabel("top5", "Top-5 accuracy", "share", "One of the five highest scores is a ground-truth class.")
_SHARED_TOP1 = MetricLabel("top1_shared", "Top-1 accuracy on the model’s classes", "share")
_BALANCED_ACCURACY = MetricLabel("balanced_accuracy", "Balanced accuracy", "share", "The mean recall of the classes.")
_MACRO_F1 = MetricLabel("f1_macro", "Macro F1", "score", "The mean F1 of the classes.")
_AUROC = MetricLabel("auroc", "AUROC", "score", "Area under the ROC curve, over the classes; 0.5 is chance.")
_MEAN_AP = MetricLabel("mAP", "mAP", "score", "Mean average precision of the classes; 1 is perfect.")
_CLASS_LABELS = (RECALL, PRECISION, F1, MetricLabel("specificity", "Specificity", "share"), _AUROC)


def present_single_label_accuracy(result: SingleLabelAccuracy, evaluation: Evaluation) -> CheckReport:
    metrics = result.metrics
    labels = (_TOP1, *([_TOP5] if result.is_top5_informative else []), _BALANCED_ACCURACY, _MACRO_F1, _AUROC)
    decision = "".join(
        f" The positive class is {evaluation.describe_class(class_index)}, which is predicted if its score is "
        f"{threshold:g} or more."
        for class_index, threshold in evaluation.class_thresholds.items()
    )
    return CheckReport(
        introduction=_INTRODUCTION + decision,
        blocks=(
            _build_overall_chart(result, labels),
            *_build_subclass_charts(result, evaluation),
            build_confusion_matrix(evaluation),
            build_operating_points(metrics, evaluation),
            build_class_table(metrics, evaluation, result.labeled_class_indexes, _CLASS_LABELS, _CLASS_TABLE_NOTE),
        ),
        findings=(
            *_build_near_zero_findings(result.near_zero_metric, evaluation),
            *build_weak_class_findings(result.weak_classes, evaluation, "Recall"),
        ),
        metrics=build_metric_entries(metrics, evaluation),
        headline_metrics=tuple(build_headlines(metrics, *labels)),
        summary=_describe_top1(result) + decision,
    )


def present_multi_label_accuracy(result: MultiLabelAccuracy, evaluation: Evaluation) -> CheckReport:
    metrics = result.metrics
    headline_labels = (_MEAN_AP, PRECISION, RECALL, F1, _AUROC)
    top_k_labels = (*([_TOP1] if result.is_top1_informative else []), *([_TOP5] if result.is_top5_informative else []))
    class_labels = (MetricLabel("AP", "AP", "score"), *_CLASS_LABELS)
    return CheckReport(
        introduction=_INTRODUCTION + _describe_trivial_classes(result, evaluation),
        blocks=(
            _build_overall_chart(result, (*headline_labels, _MACRO_F1, *top_k_labels)),
            build_count_list(metrics, evaluation),
            build_confusion_matrix(evaluation),
            build_operating_points(metrics, evaluation),
            build_class_table(metrics, evaluation, result.labeled_class_indexes, class_labels, _CLASS_TABLE_NOTE),
        ),
        findings=(
            *_build_near_zero_findings(result.near_zero_metric, evaluation),
            *build_weak_class_findings(result.weak_classes, evaluation, "AP"),
            *build_unreported_class_findings(result.unreported_classes, evaluation),
        ),
        metrics=build_metric_entries(metrics, evaluation),
        headline_metrics=tuple(build_headlines(metrics, *headline_labels)),
        summary=f"mAP is {metrics[MetricId('mAP')].value:.3f} on "
        f"{format_count(len(evaluation.dataset.samples), 'image')}. {describe_decisions(metrics, evaluation)}",
    )


def _describe_trivial_classes(result: MultiLabelAccuracy, evaluation: Evaluation) -> str:
    if not result.trivial_class_indexes:
        return ""
    names = format_list(map(evaluation.describe_class, result.trivial_class_indexes))
    is_omitted = len(result.trivial_class_indexes) < len(result.labeled_class_indexes)
    consequence = "mAP omits such classes." if is_omitted else "mAP therefore says nothing about the model."
    return f" No image is a negative for {names}, so any scores give an AP of 1. {consequence}"


def _build_near_zero_findings(metric: NearZeroMetric | None, evaluation: Evaluation) -> Iterator[Finding]:
    if metric is None:
        return
    name = "Recall" if evaluation.uses_threshold else "Top-1 accuracy"
    condition = f" at a threshold of {evaluation.format_thresholds()}" if evaluation.has_threshold else ""
    yield Finding(
        check="accuracy",
        code=f"near_zero_{evaluation.item_metric_key}",
        severity=metric.severity.value,
        title=f"{name} is near zero{condition}",
        detail=f"On the classes that the model has, {name.lower()} is {metric.value.value:.0%}.",
        evidence=Evidence(name.lower(), metric.value, metric.item_count, f"{evaluation.item_type.value}s", "share"),
        advice="Check the class order, the preprocessing and any threshold.",
    )


def _build_subclass_charts(result: ClassifierAccuracy, evaluation: Evaluation) -> Iterator[BarChart]:
    bars = tuple(
        Bar(subclass.name, recall, f"Predicted as {subclass.merged_class_name}")
        for subclass in evaluation.dataset.subclasses
        if (recall := result.metrics.get(MetricId(format_recall_key(subclass.name))))
    )
    if bars:
        yield BarChart(title="Recall of the merged classes", bars=bars)


def _describe_top1(result: ClassifierAccuracy) -> str:
    top1 = result.metrics[MetricId("top1")]
    return f"Top-1 accuracy is {top1.value:.1%} on {format_count(result.labeled_image_count, 'labelled image')}."


def _build_overall_chart(result: ClassifierAccuracy, labels: Sequence[MetricLabel]) -> BarChart:
    headlines = build_headlines(result.metrics, *labels, _SHARED_TOP1)
    bars = tuple(Bar(headline.label, headline.estimate, headline.note.removesuffix(".")) for headline in headlines)
    return BarChart(title="Overall", bars=bars)
