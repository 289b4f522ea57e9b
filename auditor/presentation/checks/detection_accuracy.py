"""Presents a detector's accuracy."""

from collections.abc import Iterator, Sequence

from auditor.checks.detection_accuracy import (
    MIN_UNCAPPED_DIFFERENCE,
    BestF1Point,
    CurvePoint,
    DetectionAccuracy,
    NearZeroAccuracy,
    SmallObjectGap,
)
from auditor.core.severity import Severity
from auditor.core.shapes import Geometry
from auditor.core.text import format_count
from auditor.evaluation.base import Evaluation
from auditor.evaluation.metric_table import FALSE_POSITIVE_RATE_METRIC, MetricId
from auditor.metrics.matching import MAX_DETECTIONS_PER_CLASS, MAX_FEDERATED_DETECTIONS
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
from auditor.presentation.checks.geometry import (
    build_geometry_findings,
    build_shape_labels,
    describe_geometry,
    format_metric_title,
)
from auditor.presentation.checks.weak_classes import (
    build_unreported_class_findings,
    build_weak_class_findings,
    list_example_images,
)
from auditor.reports.records.blocks import Bar, BarChart, ErrorSubset, Line, LineChart
from auditor.reports.records.record import Evidence, Finding, HeadlineMetric

_MAX_WEAKEST_CLASS_COUNT = 9
_SIZE_NOTES = {"small": "under 32 × 32 pixels", "medium": "32 × 32 to 96 × 96", "large": "over 96 × 96"}
_MEAN_AP = MetricLabel("AP", "mAP@0.5:0.95", "score", "Mean average precision, over IoU 0.5 to 0.95")
_MEAN_AP50 = MetricLabel("AP50", "mAP@0.5", "score", "At IoU 0.5: loose boxes count")
_UNCAPPED_AP = MetricLabel("AP_uncapped", "mAP@0.5:0.95, uncapped", "score", "With no limit on detections")
_SUMMARY_LABELS = (
    _MEAN_AP,
    _MEAN_AP50,
    MetricLabel("AP75", "mAP@0.75", "score", "At IoU 0.75: only tight boxes count"),
    _UNCAPPED_AP,
    MetricLabel("AP50_uncapped", "mAP@0.5, uncapped", "score", "With no limit on detections"),
    MetricLabel("AP50_shared", "mAP@0.5, shared classes", "score", "Over the classes that the model has"),
    MetricLabel("AP50_open_images", "mAP@0.5, Open Images", "score", "By that challenge’s protocol"),
    MetricLabel("AR100", "AR@100", "score", "Average recall, with 100 detections"),
    MetricLabel("f1_macro", "Macro F1", "score", "At the score threshold"),
)
_CLASS_LABELS = (MetricLabel("AP", "AP", "score"), MetricLabel("AP50", "AP50", "score"), RECALL, PRECISION, F1)
_CLASS_TABLE_NOTE = "AP is over IoU 0.5 to 0.95, and AP50 is at IoU 0.5. No interval is given under five images."


def present_detection_accuracy(result: DetectionAccuracy, evaluation: Evaluation) -> CheckReport:
    metrics = result.metrics
    findings = []
    if result.near_zero_accuracy is not None:
        findings.append(
            _build_near_zero_finding(result.near_zero_accuracy, evaluation, result.geometry_selection.geometry)
        )
    if result.small_object_gap is not None:
        findings.append(_build_small_object_finding(result.small_object_gap, evaluation))
    selection = result.geometry_selection
    class_metric_title = format_metric_title("AP50", selection.ap_geometry)
    class_labels = (*build_shape_labels(selection.ap_geometry, _CLASS_LABELS[:2]), *_CLASS_LABELS)
    findings += build_geometry_findings(selection)
    findings += build_weak_class_findings(result.weak_classes, evaluation, class_metric_title)
    findings += build_unreported_class_findings(result.unreported_classes, evaluation)
    return CheckReport(
        introduction="A detection is a true positive if it has the class of a ground-truth object and overlaps it by "
        "half (an IoU of 0.5). Thin lines on the bars are 95% confidence intervals, from resampling the images."
        + describe_geometry(selection)
        + _describe_best_f1_point(result.best_f1_point),
        blocks=(
            _build_overall_chart(result),
            _build_size_chart(result),
            build_count_list(metrics, evaluation, [("False positives per image", _format_false_positive_rate(result))]),
            *_build_weakest_class_charts(result, evaluation),
            build_operating_points(metrics, evaluation),
            build_confusion_matrix(evaluation),
            build_class_table(metrics, evaluation, result.labeled_class_indexes, class_labels, _CLASS_TABLE_NOTE),
        ),
        findings=findings,
        metrics=build_metric_entries(metrics, evaluation),
        headline_metrics=tuple(_build_headline_metrics(result, evaluation)),
        summary=f"mAP@0.5 is {metrics[MetricId('AP50')].value:.3f} on "
        f"{format_count(result.object_count, 'ground-truth object')} in "
        f"{format_count(len(evaluation.dataset.samples), 'image')}. {describe_decisions(metrics, evaluation)}",
    )


def build_precision_recall_chart(curve: Sequence[CurvePoint]) -> LineChart:
    return LineChart(
        title="Precision-recall curve",
        note="All classes together, as the score threshold falls.",
        x_label="Recall",
        y_label="Precision",
        lines=(Line("All classes", tuple((point.recall, point.precision) for point in curve)),),
    )


def _build_headline_metrics(result: DetectionAccuracy, evaluation: Evaluation) -> Iterator[HeadlineMetric]:
    scope = f", with {_describe_limit(result)}" if result.over_limit_count else ""
    labels = [_MEAN_AP._replace(gloss=f"Mean average precision{scope}; 1 is perfect.")]
    labels[:0] = build_shape_labels(result.geometry_selection.ap_geometry, [_MEAN_AP])
    if _has_distinct_uncapped_ap(result):
        labels.append(_UNCAPPED_AP._replace(gloss="On the detections and objects that recall counts."))
    labels += [
        _MEAN_AP50._replace(gloss="The same, but loose boxes count."),
        RECALL._replace(gloss=f"The share of objects detected, at a threshold of {evaluation.format_thresholds()}."),
        PRECISION._replace(gloss="The share of detections that are correct."),
        F1,
    ]
    return build_headlines(result.metrics, *labels)


def _format_false_positive_rate(result: DetectionAccuracy) -> str:
    rate = result.metrics[MetricId(FALSE_POSITIVE_RATE_METRIC)]
    interval = "" if rate.low is None else f" (95% interval: {rate.low:,.3f} to {rate.high:,.3f})"
    return f"{rate.value:,.3f}{interval}"


def _describe_best_f1_point(point: BestF1Point | None) -> str:
    if point is None:
        return ""
    return (
        f" Advice only: F1 on these images is highest at a threshold of {point.threshold:g}, with recall "
        f"{point.recall:.0%} and precision {point.precision:.0%}. That is optimistic, since the same images selected "
        "it, so no metric uses it."
    )


def _build_overall_chart(result: DetectionAccuracy) -> BarChart:
    labels = (
        label for label in _SUMMARY_LABELS if _has_distinct_uncapped_ap(result) or not label.name.endswith("_uncapped")
    )
    shape_labels = build_shape_labels(result.geometry_selection.ap_geometry, [_MEAN_AP, _MEAN_AP50])
    bars = tuple(
        Bar(entry.label, entry.estimate, entry.note)
        for entry in build_headlines(result.metrics, *shape_labels, *labels)
    )
    note = f"Means over the classes, each counting equally. {_describe_protocol(result)}"
    return BarChart(title="Overall", note=note, bars=bars)


def _has_distinct_uncapped_ap(result: DetectionAccuracy) -> bool:
    difference = result.metrics[MetricId("AP_uncapped")].value - result.metrics[MetricId("AP")].value
    return abs(difference) >= MIN_UNCAPPED_DIFFERENCE


def _describe_limit(result: DetectionAccuracy) -> str:
    if result.is_federated:
        return f"LVIS’s limit of {MAX_FEDERATED_DETECTIONS} detections an image"
    return f"COCO’s limit of {MAX_DETECTIONS_PER_CLASS} detections of a class in an image"


def _describe_protocol(result: DetectionAccuracy) -> str:
    sentences = [f"mAP and AR apply {_describe_limit(result)}."]
    if result.over_limit_count:
        sentences.append(
            f"It excludes {format_count(result.over_limit_count, 'detection')}, which every other metric counts."
        )
    if result.is_federated:
        sentences.append("An unmatched detection is ignored where its class was not exhaustively annotated.")
    if result.flagged_object_count:
        scope = "Every metric omits" if result.is_federated else "As in pycocotools they count, but other metrics omit,"
        sentences.append(f"{scope} the {format_count(result.flagged_object_count, 'object')} flagged “ignore”.")
    return " ".join(sentences)


def _build_size_chart(result: DetectionAccuracy) -> BarChart:
    bars = tuple(
        Bar(
            size_name.capitalize(),
            result.metrics[MetricId(f"AP_{size_name}")],
            f"{note}: {format_count(count, 'object')}",
        )
        for size_name, note in _SIZE_NOTES.items()
        if (count := result.object_count_by_size[size_name])
    )
    return BarChart(title="mAP@0.5:0.95 by object size", note="By area in the original image.", bars=bars)


def _build_weakest_class_charts(result: DetectionAccuracy, evaluation: Evaluation) -> Iterator[BarChart]:
    if len(result.ranked_class_indexes) < 2:
        return
    bars = tuple(
        Bar(
            evaluation.describe_class(class_index),
            result.metrics[MetricId(evaluation.class_metric_key, class_index)],
            errors=ErrorSubset(class_name=evaluation.get_class_name(class_index)),
        )
        for class_index in result.ranked_class_indexes[:_MAX_WEAKEST_CLASS_COUNT]
    )
    title = f"Classes with the lowest {format_metric_title('AP50', result.geometry_selection.ap_geometry)}"
    yield BarChart(title=title, note="Among those with ten objects or more.", bars=bars)


def _build_near_zero_finding(accuracy: NearZeroAccuracy, evaluation: Evaluation, geometry: Geometry) -> Finding:
    thresholds = evaluation.format_thresholds()
    if accuracy.is_ap_near_zero:
        code = "near_zero_ap"
        title = f"{format_metric_title('mAP', geometry)} is near zero on these images"
    else:
        code = "near_zero_recall"
        title = f"Recall is near zero at a threshold of {thresholds}"
    return Finding(
        check="accuracy",
        code=code,
        severity=accuracy.severity.value,
        title=title,
        detail=f"On the classes that the model has, {format_metric_title('mAP@0.5', geometry)} is {accuracy.ap50:.3f}, "
        f"and recall is {accuracy.recall.value:.0%} at a score threshold of {thresholds}.",
        evidence=Evidence("recall", accuracy.recall, accuracy.object_count, "objects", "share"),
        advice="Check the threshold, and that the labels and the detections share their images, classes and units.",
    )


def _build_small_object_finding(gap: SmallObjectGap, evaluation: Evaluation) -> Finding:
    return Finding(
        check="accuracy",
        code="low_small_object_recall",
        severity=gap.severity.value,
        title=f"Recall is {'far lower' if gap.severity is Severity.MAJOR else 'lower'} on small objects",
        detail=f"Recall is {gap.small_recall.value:.0%} on the objects under 32 × 32 pixels, against "
        f"{gap.other_recall:.0%} on the rest. They are {gap.small_object_fraction:.0%} of this sample.",
        evidence=Evidence(
            "recall on small objects",
            gap.small_recall,
            gap.small_object_count,
            "small objects",
            "share",
            list_example_images(evaluation, gap.item_indexes),
            errors=ErrorSubset("Small objects", item_indexes=tuple(gap.item_indexes.tolist())),
        ),
        advice="If they matter, ask for an export with a larger input, run it on tiles, or move the camera closer.",
    )
