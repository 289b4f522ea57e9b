"""Presents the `context` section of a comparison."""

from collections.abc import Sequence

from auditor.checks.co_occurrence import ClassPair
from auditor.checks.not_assessed import NotAssessedReason
from auditor.comparison.base import ComparedMetric, ComparisonContext, SignificantDifference
from auditor.comparison.context import ContextComparison, ContextComparisonReason
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.context import get_pair_names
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
from auditor.stats.significance import MIN_IMAGE_COUNT


class ContextPresenter(Presenter[ComparisonContext, ContextComparison]):
    title = "Context"

    def present(self, result: ContextComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        class_names = context.baseline.evaluation.dataset.class_names
        pair_rows = {
            pair: LabeledMetric(" without ".join(get_pair_names(pair, class_names)), metric)
            for pair, metric in result.context_losses.items()
        }
        rows = list(pair_rows.values())
        if result.background_loss:
            rows.insert(0, LabeledMetric("objects without their background", result.background_loss))
        table = build_paired_table(
            rows,
            table_id="share-of-score-lost",
            title="Share of score lost",
            note="A pair is judged against painting out as much else. A flat background has no fair control, so it "
            "makes no finding: any model loses something on so unnatural an image.",
            row_title="Test",
        )
        not_assessed_reasons = describe_excluded_models(context)
        if not pair_rows:
            not_assessed_reasons.append(
                "No two classes appear together in enough usable images to test them as a pair."
            )
        return CheckReport(
            introduction="The same objects, which every model finds, were left alone while their surroundings were "
            "painted out. A model that loses more of its score depends more on them.",
            blocks=(table,),
            findings=[
                _build_finding(difference, *pair_rows[difference.keys[0]], class_names)
                for difference in result.differences
            ],
            not_assessed_reasons=not_assessed_reasons,
            is_conclusive=not not_assessed_reasons,
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        match reason:
            case ContextComparisonReason.NO_BOXES:
                return "Removing the context needs boxes."
            case ContextComparisonReason.TOO_FEW_SHARED_SUBJECTS:
                return f"It needs {MIN_IMAGE_COUNT} images or more with an object that every model finds."
        return describe_comparison_reason(reason)


def _build_finding(
    difference: SignificantDifference[ClassPair], label: str, metric: ComparedMetric, class_names: Sequence[str]
) -> Finding:
    candidate = difference.candidate
    is_higher = difference.direction is Direction.HIGHER
    comparative = "more" if is_higher else "less"
    values = format_paired_values(metric, candidate, ".0%")
    return Finding(
        check="context",
        code="higher_context_dependence" if is_higher else "lower_context_dependence",
        severity=difference.severity.value,
        title=f"{candidate.name} depends {comparative} on context than {metric.baseline.name}: {label}",
        detail=f"With the context painted out, {candidate.name} loses {values} of its own score.",
        evidence=build_difference_evidence(
            metric, candidate, "in the share lost", get_pair_names(difference.keys[0], class_names)
        ),
    )


PRESENTER = ContextPresenter()
