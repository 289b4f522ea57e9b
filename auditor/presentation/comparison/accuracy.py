"""Presents the `accuracy` section of a comparison."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec import structs

from auditor.comparison.accuracy import AccuracyComparison, CandidateAccuracy, MissingClasses, OverallMetricId
from auditor.comparison.base import ComparisonContext, SignificantDifference
from auditor.comparison.compared_model import ModelUnderComparison, has_mixed_geometries
from auditor.comparison.lost_classes import LostClasses
from auditor.core.estimate import Estimate
from auditor.core.shapes import Geometry
from auditor.core.text import format_count, format_list, pluralize_noun
from auditor.metrics.coco import format_metric_key
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.detection_accuracy import build_precision_recall_chart
from auditor.presentation.checks.geometry import format_metric_title
from auditor.presentation.comparison.base import (
    METRIC_LABELS,
    LabeledMetric,
    build_difference_evidence,
    build_paired_table,
    format_model_title,
    format_paired_values,
)
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Bar, BarChart, Line, LineChart
from auditor.reports.records.record import Evidence, Finding, HeadlineMetric
from auditor.stats.paired_metric import Direction

_CLASS_METRIC_LABELS = {"AP": "AP", "recall": "Recall"} | {
    format_metric_key("AP50", geometry): format_metric_title("AP@0.5", geometry) for geometry in Geometry
}
_MAX_HEADLINE_MODEL_COUNT = 4
_MAX_BAR_COUNT = 9
_MAX_LISTED_CLASS_COUNT = 12
_AXIS_MAX_WITHOUT_GAINS = 0.01


class AccuracyPresenter(Presenter[ComparisonContext, AccuracyComparison]):
    title = "Accuracy"

    def present(self, result: AccuracyComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        scope = ""
        if context.baseline.is_restricted:
            scope = f" on the {format_count(len(result.class_metrics), 'class')} that all have"
        class_names = context.baseline.evaluation.dataset.class_names
        geometry_note = ""
        if has_mixed_geometries(model.native_context.evaluation for model in context.models):
            geometry_note = " The models predict different geometries, so all are compared as axis-aligned boxes."
        return CheckReport(
            introduction=f"The models are judged on the same images{scope}. Each range is a 95% interval, from "
            "resampling the images alike for all, so a difference can be clear although the models’ own intervals "
            f"overlap.{geometry_note}",
            blocks=tuple(_build_blocks(result, context)),
            findings=(
                *(finding for entry in result.candidates for finding in _build_primary_findings(result, entry, scope)),
                *(_build_lost_class_finding(entry, context) for entry in result.lost_classes),
                *(finding for entry in result.candidates for finding in _build_detail_findings(result, entry, context)),
                *(_build_missing_class_finding(entry, class_names) for entry in result.missing_classes),
            ),
            headline_metrics=tuple(_build_headline_metrics(result, context.models, scope)),
            summary=" ".join(
                _summarize_candidate(result, entry, scope if index == 0 else "")
                for index, entry in enumerate(result.candidates)
            ),
        )


def _get_labeled_metric(result: AccuracyComparison, metric_id: OverallMetricId) -> LabeledMetric:
    suffix = ", on all classes" if metric_id.is_unrestricted else ""
    return LabeledMetric(METRIC_LABELS[metric_id.name] + suffix, result.overall_metrics[metric_id])


def _build_blocks(result: AccuracyComparison, context: ComparisonContext) -> Iterator[AnyBlock]:
    overall_rows = [_get_labeled_metric(result, metric_id) for metric_id in result.overall_metrics]
    yield _build_difference_chart([row for row in overall_rows if row.metric.is_bounded], context.models)
    note = ""
    if context.evaluations[context.baseline].has_threshold:
        thresholds = (f"{model.model_id}: {model.evaluation.format_thresholds()}" for model in context.models)
        note = (
            "Recall is the share of the ground truth that is found, and precision the share of predictions that are "
            f"correct, at each model’s score threshold ({'; '.join(thresholds)})."
        )
    if result.precision_recall_curves:
        yield _build_curve_chart(result)
    yield build_paired_table(
        overall_rows, table_id="every-measure", title="Every metric", note=note, row_title="Metric"
    )
    class_names = context.baseline.evaluation.dataset.class_names
    yield build_paired_table(
        [LabeledMetric(class_names[class_index], metric) for class_index, metric in result.class_metrics.items()],
        table_id="every-class",
        title="Every class",
        note=f"{_CLASS_METRIC_LABELS[result.class_metric_name]}, the commonest first.",
        row_title="Class",
    )


def _build_difference_chart(metrics: Sequence[LabeledMetric], models: Sequence[ModelUnderComparison]) -> BarChart:
    """Show as many metrics as fit, for every pair of models."""
    model_pairs = list(itertools.combinations(models, 2))
    bars = tuple(
        Bar(f"{label}, {second.model_id} − {first.model_id}", metric.estimate_difference(second, first))
        for label, metric in metrics[: max(_MAX_BAR_COUNT // len(model_pairs), 1)]
        for first, second in model_pairs
    )
    has_gain = any(max(bar.estimate.value, bar.estimate.high or 0) > 0 for bar in bars)
    return BarChart(
        title="Differences",
        note="An interval that crosses zero does not show which model is better.",
        bars=bars,
        style="change",
        top=None if has_gain else _AXIS_MAX_WITHOUT_GAINS,
    )


def _build_curve_chart(result: AccuracyComparison) -> LineChart:
    return structs.replace(
        build_precision_recall_chart(()),
        note="All classes together, as the score threshold falls. Higher is better.",
        lines=tuple(
            Line(format_model_title(model), tuple((point.recall, point.precision) for point in curve))
            for model, curve in result.precision_recall_curves.items()
        ),
    )


def _build_headline_metrics(
    result: AccuracyComparison, models: Sequence[ModelUnderComparison], scope: str
) -> Iterator[HeadlineMetric]:
    label, metric = _get_labeled_metric(result, result.primary_metric_id)
    gloss = " (mean average precision)" if "AP" in result.primary_metric_id.name else ""
    for model in models[:_MAX_HEADLINE_MODEL_COUNT]:
        yield HeadlineMetric(format_model_title(model), metric.estimate_value(model), note=f"{label}{gloss}{scope}.")
    if len(models) == 2:
        yield HeadlineMetric("B − A", metric.estimate_difference(models[1]), "change", "The paired difference.")


def _summarize_candidate(result: AccuracyComparison, accuracy: CandidateAccuracy, scope: str) -> str:
    label, metric = _get_labeled_metric(result, result.primary_metric_id)
    candidate = accuracy.candidate
    values = f"{label} {format_paired_values(metric, candidate)}"
    if accuracy.direction is not Direction.NOT_SIGNIFICANT:
        comparative = "more" if accuracy.direction is Direction.HIGHER else "less"
        return f"{candidate.name} is {comparative} accurate than {metric.baseline.name}{scope} ({values})."
    names = f"{candidate.name} and {metric.baseline.name}"
    if accuracy.is_identical:
        return f"{names} show no difference in accuracy{scope} ({values})."
    caveat = ", though they differ on other metrics" if accuracy.overall_differences else ""
    images = format_count(metric.image_count, "image")
    return f"These {images} do not show which of {names} is more accurate overall{scope} ({values}){caveat}."


def _build_primary_findings(result: AccuracyComparison, accuracy: CandidateAccuracy, scope: str) -> Iterator[Finding]:
    if accuracy.severity is None:
        return
    label, metric = _get_labeled_metric(result, result.primary_metric_id)
    candidate = accuracy.candidate
    is_higher = accuracy.direction is Direction.HIGHER
    yield Finding(
        check="accuracy",
        code="higher_accuracy" if is_higher else "lower_accuracy",
        severity=accuracy.severity.value,
        title=f"{candidate.name} is {'more' if is_higher else 'less'} accurate than {metric.baseline.name}",
        detail=f"{label}{scope} is {format_paired_values(metric, candidate)}, which is too far apart for chance.",
        evidence=build_difference_evidence(metric, candidate, f"in {label}"),
    )


def _build_detail_findings(
    result: AccuracyComparison, accuracy: CandidateAccuracy, context: ComparisonContext
) -> list[Finding]:
    candidate = accuracy.candidate
    class_names = candidate.evaluation.dataset.class_names
    findings = []

    def describe_direction(direction: Direction) -> str:
        comparative = "better" if direction is Direction.HIGHER else "worse"
        return f"{candidate.name} is {comparative} than {context.baseline.name}"

    for difference in accuracy.overall_differences:
        rows = [_get_labeled_metric(result, metric_id) for metric_id in difference.keys]
        findings.append(
            Finding(
                check="accuracy",
                code="higher_metrics" if difference.direction is Direction.HIGHER else "lower_metrics",
                severity=difference.severity.value,
                title=f"{describe_direction(difference.direction)} on {format_count(len(rows), 'metric')} "
                f"of {len(result.overall_metrics)}",
                detail=" ".join(f"{label}: {format_paired_values(metric, candidate)}." for label, metric in rows),
                evidence=build_difference_evidence(rows[0].metric, candidate, rows[0].label),
            )
        )
    metric_name = _CLASS_METRIC_LABELS[result.class_metric_name]
    for class_difference in accuracy.class_differences:
        rows = [LabeledMetric(class_names[index], result.class_metrics[index]) for index in class_difference.keys]
        entries = (f"{format_paired_values(metric, candidate)} for {label}" for label, metric in rows)
        values = format_list(entries, _MAX_LISTED_CLASS_COUNT)
        labels = format_list((row.label for row in rows), 4)
        is_higher = class_difference.direction is Direction.HIGHER
        findings.append(
            Finding(
                check="accuracy",
                code="higher_class_accuracy" if is_higher else "lower_class_accuracy",
                severity=class_difference.severity.value,
                title=f"{describe_direction(class_difference.direction)} at {labels}",
                detail=f"{metric_name} is {values}. "
                f"That allows for having looked at {format_count(len(result.class_metrics), 'class')}.",
                evidence=build_difference_evidence(
                    rows[0].metric,
                    candidate,
                    f"in {metric_name} for {rows[0].label}",
                    (row.label for row in rows),
                    _list_flipped_images(context, class_difference),
                ),
            )
        )
    return findings


def _list_flipped_images(context: ComparisonContext, difference: SignificantDifference[int]) -> tuple[str, ...]:
    """Name the images in which only the better model gets the first class correct, by its descending score."""
    items = context.items
    models = (context.baseline, difference.candidate)
    better, worse = models if difference.direction is Direction.LOWER else reversed(models)
    is_flipped = items.is_correct[better] & ~items.is_correct[worse] & (items.class_indexes == difference.keys[0])
    order = (-items.scores[better][is_flipped]).argsort(kind="stable")
    return better.evaluation.get_image_names(items.image_indexes[is_flipped][order])


def _build_lost_class_finding(lost: LostClasses, context: ComparisonContext) -> Finding:
    evaluation = context.baseline.evaluation
    counts = {evaluation.dataset.class_names[index]: count for index, count in lost.image_count_by_class.items()}
    entries = [f"{name} ({format_count(count, 'image')})" for name, count in counts.items()]
    certain, uncertain = entries[: lost.significant_count], entries[lost.significant_count :]
    detail = (
        f"{lost.candidate.name} has no true positive, where {context.baseline.name} has some, for "
        f"{format_list(certain, len(certain))}."
    )
    if uncertain:
        detail += f" So it is for {format_list(uncertain, len(uncertain))}, on too few images to rule out chance."
    names = list(counts)[: lost.significant_count]
    return Finding(
        check="accuracy",
        code="lost_classes",
        severity=lost.severity.value,
        title=f"{lost.candidate.name} loses {format_count(len(names), 'whole class')}: {format_list(names)}",
        detail=detail,
        evidence=Evidence(
            f"{pluralize_noun(len(names), 'class')} lost",
            Estimate(len(names)),
            evaluation.clusters.count_distinct(lost.image_indexes),
            "images",
            "count",
            evaluation.get_image_names(lost.image_indexes),
            tuple(counts),
        ),
        advice="Check that the class order and the score threshold are those of this model, and then ask the vendor.",
    )


def _build_missing_class_finding(missing: MissingClasses, class_names: Sequence[str]) -> Finding:
    names = tuple(class_names[class_index] for class_index in missing.class_indexes)
    return Finding(
        check="accuracy",
        code="missing_classes",
        severity=missing.severity.value,
        title=f"{missing.model.name} lacks {format_count(len(names), 'class')} that another model has",
        detail=f"No class of {missing.model.name} matches {format_list(names, len(names))}. The comparison leaves them "
        "out, except in the metrics “on all classes”, which count their ground truth as false negatives.",
        evidence=Evidence(
            "classes left out", Estimate(len(names)), missing.image_count, "images", "count", classes=names
        ),
        advice="If it has them under other names, pair them with "
        f"--map {missing.model.model_id}:MODEL_CLASS=DATA_CLASS.",
    )


PRESENTER = AccuracyPresenter()
