"""Presents the `robustness` section of a comparison."""

from auditor.checks.not_assessed import NotAssessedReason
from auditor.comparison.base import ComparisonContext, SignificantDifference
from auditor.comparison.robustness import RobustnessComparison, ZeroCleanAccuracy
from auditor.core.text import format_count, format_list
from auditor.interventions.corruptions import CORRUPTIONS
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.robustness import RECOGNITION_METRIC_LABELS, format_corruption
from auditor.presentation.comparison.base import (
    LabeledMetric,
    build_difference_evidence,
    build_paired_table,
    describe_comparison_reason,
    describe_excluded_models,
    format_paired_values,
)
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.record import Finding
from auditor.stats.paired_metric import Direction


class RobustnessPresenter(Presenter[ComparisonContext, RobustnessComparison]):
    title = "Robustness"

    def present(self, result: RobustnessComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        table = build_paired_table(
            [
                LabeledMetric("Mean" if name is None else CORRUPTIONS[name].title, metric)
                for name, metric in result.retentions.items()
            ],
            table_id="share-of-accuracy-kept",
            title="Relative robustness: the share of accuracy kept",
            note=f"Of the model’s own {RECOGNITION_METRIC_LABELS[context.task_type]} on those images when clean.",
            row_title="Corruption",
        )
        return CheckReport(
            introduction=f"{format_count(result.image_count, 'image')} were corrupted in {len(CORRUPTIONS)} ways, "
            "at moderate strength, alike for all.",
            blocks=(table,),
            findings=tuple(_build_finding(result, difference) for difference in result.differences),
            not_assessed_reasons=describe_excluded_models(context),
            is_conclusive=context.runnable_models == context.models,
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if isinstance(reason, ZeroCleanAccuracy):
            return f"{reason.model.name} gets nothing right in the clean images, so it has nothing to lose."
        return describe_comparison_reason(reason)


def _build_finding(result: RobustnessComparison, difference: SignificantDifference[str | None]) -> Finding:
    candidate = difference.candidate
    rows = [
        LabeledMetric("on average" if name is None else f"under {format_corruption(name)}", result.retentions[name])
        for name in difference.keys
    ]
    retentions = (f"{format_paired_values(metric, candidate, '.0%')} {label}" for label, metric in rows)
    is_higher = difference.direction is Direction.HIGHER
    comparative = "more" if is_higher else "less"
    scope = "" if None in difference.keys else " in some ways"
    return Finding(
        check="robustness",
        code="higher_robustness" if is_higher else "lower_robustness",
        severity=difference.severity.value,
        title=f"{candidate.name} is {comparative} robust than {rows[0].metric.baseline.name}{scope}",
        detail=f"Of its own accuracy, {candidate.name} keeps {format_list(retentions, 8)}.",
        evidence=build_difference_evidence(rows[0].metric, candidate, f"in the share kept {rows[0].label}"),
    )


PRESENTER = RobustnessPresenter()
