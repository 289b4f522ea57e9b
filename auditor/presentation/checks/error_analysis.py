"""Presents the `errors` check."""

from collections.abc import Iterator

from auditor.checks.base import CheckContext
from auditor.checks.error_analysis import (
    COST_METRIC_KEYS,
    ClassifierErrors,
    Coverage,
    DetectorErrors,
    ErrorAnalysisReason,
    ErrorAnalysisResult,
)
from auditor.checks.not_assessed import NotAssessedReason
from auditor.core.estimate import Estimate
from auditor.core.shapes import Geometry
from auditor.core.text import format_count, format_list
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.metrics.tide import TideErrorType
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.confusions import build_confusion_findings, build_confusion_tables
from auditor.presentation.checks.error_table import build_error_tables
from auditor.presentation.checks.geometry import format_metric_title
from auditor.presentation.checks.score_floor import apply_score_floor_advice
from auditor.presentation.error_types import ERROR_TYPE_LABELS
from auditor.presentation.figures import FigureBuilder
from auditor.presentation.miss_reasons import MISS_REASON_LABELS
from auditor.reports.records.blocks import Bar, BarChart, ErrorSubset
from auditor.reports.records.record import Evidence, Finding

_COVERAGE_TITLES = {
    Coverage.MINORITY: "Most false negatives had no proposal",
    Coverage.INCONCLUSIVE: "Some false negatives had a proposal",
    Coverage.MAJORITY: "Most false negatives had a proposal",
}


class ErrorAnalysisPresenter(Presenter[CheckContext, ErrorAnalysisResult]):
    title = "Error analysis"

    def present(self, result: ErrorAnalysisResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        evaluation = context.evaluation
        error_tables = tuple(build_error_tables(result.errors, evaluation))
        if result.confusions is None:
            outcomes = result.errors.outcomes
            return CheckReport(
                introduction=f"The model has {format_count(int(outcomes.is_false_positive.sum()), 'false positive')} "
                f"and {format_count(int(outcomes.is_false_negative.sum()), 'false negative')}. It decides each class "
                "on its own, so it confuses no class with another.",
                blocks=error_tables,
            )
        tables = (*build_confusion_tables(result.confusions, evaluation), *error_tables)
        confusion_findings = tuple(build_confusion_findings(result.confusions, evaluation))
        match result:
            case ClassifierErrors():
                return CheckReport(
                    introduction=f"The top-1 prediction is wrong for {result.confusions.misclassified_count:,} of the "
                    "images with one label.",
                    blocks=tables,
                    findings=confusion_findings,
                )
            case DetectorErrors():
                cost_findings = tuple(_build_cost_findings(result, evaluation))
                if result.costliest_errors and TideErrorType.MISSED in result.costliest_errors.error_types:
                    cost_findings = apply_score_floor_advice(cost_findings, context)
                return CheckReport(
                    introduction="TIDE sorts a detector’s errors into six types. A type’s cost is the mAP@0.5 that "
                    "correcting it alone would gain, so the costs do not add up.",
                    blocks=(_build_cost_chart(result, evaluation), *_build_miss_charts(result, evaluation), *tables),
                    findings=(
                        *cost_findings,
                        *_build_miss_findings(result, evaluation),
                        *confusion_findings,
                    ),
                    metrics={COST_METRIC_KEYS[error_type]: cost for error_type, cost in result.cost_by_type.items()},
                )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is ErrorAnalysisReason.MULTI_LABEL:
            return "A multi-label classifier does not choose between classes, so it has no confusions."
        return super().describe_reason(reason)


def _get_cost_metric_name(evaluation: Evaluation) -> str:
    """TIDE's costs are in the geometry that the detections are matched in."""
    geometry = evaluation.evaluator.geometry if isinstance(evaluation, DetectionEvaluation) else Geometry.BOX
    return format_metric_title("mAP@0.5", geometry)


def _build_cost_chart(result: DetectorErrors, evaluation: Evaluation) -> BarChart:
    bars = []
    for error_type in result.ranked_error_types:
        label = ERROR_TYPE_LABELS[error_type]
        errors = ErrorSubset(kinds=(label.title,))
        bars.append(Bar(label.title, result.cost_by_type[error_type], label.definition, errors))
    note = (
        f"In {_get_cost_metric_name(evaluation)}, which counts predictions at every score. "
        "The explorer lists those that reach the threshold."
    )
    return BarChart(title="Cost of each error type", note=note, bars=tuple(bars), top=None)


def _build_cost_findings(result: DetectorErrors, evaluation: Evaluation) -> Iterator[Finding]:
    costliest_errors = result.costliest_errors
    if costliest_errors is None:
        return
    labels = [ERROR_TYPE_LABELS[error_type] for error_type in costliest_errors.error_types]
    costs = [result.cost_by_type[error_type] for error_type in costliest_errors.error_types]
    metric_name = _get_cost_metric_name(evaluation)
    gains = format_list(
        f"{cost.value:.3f} for {label.plural} ({label.definition})" for label, cost in zip(labels, costs, strict=True)
    )
    yield Finding(
        check="errors",
        code="costliest_error_types",
        severity=costliest_errors.severity.value,
        title=f"The model’s costliest errors are {format_list(label.plural for label in labels)}",
        detail=f"Correcting {'one' if len(labels) > 1 else 'that'} type alone would raise {metric_name} by {gains}.",
        evidence=Evidence(
            f"{metric_name} without {labels[0].plural}",
            costs[0],
            len(evaluation.dataset.samples),
            "images",
            "change",
            evaluation.get_image_names(costliest_errors.image_indexes),
            errors=ErrorSubset(kinds=tuple(label.title for label in labels)),
        ),
        advice=" ".join(label.advice for label in labels[:2]),
    )


def _build_miss_charts(result: DetectorErrors, evaluation: Evaluation) -> Iterator[BarChart]:
    counts = result.miss_count_by_reason
    bars = tuple(
        Bar(label.title, Estimate(counts[reason]), label.note, ErrorSubset(kinds=(label.title,)))
        for reason, label in MISS_REASON_LABELS.items()
        if counts[reason]
    )
    if bars:
        object_count = format_count(sum(counts.values()), "object")
        note = f"The {object_count} not detected at a threshold of {evaluation.format_thresholds()}."
        yield BarChart(title="Causes of false negatives", note=note, bars=bars, style="count", top=None)


def _build_miss_findings(result: DetectorErrors, evaluation: Evaluation) -> Iterator[Finding]:
    proposal_coverage = result.proposal_coverage
    if proposal_coverage is None:
        return
    counts = result.miss_count_by_reason
    miss_count = sum(counts.values())
    class_or_box_count = (
        counts[MissReason.WRONG_CLASS] + counts[MissReason.POOR_LOCALIZATION] + counts[MissReason.OUTRANKED]
    )
    yield Finding(
        check="errors",
        code="miss_reasons",
        severity=proposal_coverage.severity.value,
        title=_COVERAGE_TITLES[proposal_coverage.coverage],
        detail=f"Of {format_count(miss_count, 'false negative')} (undetected objects), "
        f"{counts[MissReason.BELOW_THRESHOLD]:,} had a box below the threshold, "
        f"{counts[MissReason.SUPPRESSED]:,} were suppressed or merged with a neighbour, "
        f"{class_or_box_count:,} got a wrong class or an inaccurate box, "
        f"and {counts[MissReason.NO_PROPOSAL]:,} had no proposal (no candidate box before NMS).",
        evidence=Evidence(
            "had a proposal",
            proposal_coverage.fraction,
            miss_count,
            "false negatives",
            "share",
            evaluation.get_image_names(proposal_coverage.image_indexes),
            errors=ErrorSubset(kinds=tuple(label.title for label in MISS_REASON_LABELS.values())),
        ),
        advice="A lower threshold recovers only what scored too low, and adds false positives.",
    )


PRESENTER = ErrorAnalysisPresenter()
