"""Presents the `errors` section of a comparison."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from auditor.comparison.base import ComparisonContext
from auditor.comparison.errors import ConfusionComparison, ErrorComparison, ErrorCostComparison, ErrorCountComparison
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.confusions import build_confusion_tables
from auditor.presentation.comparison.base import (
    LabeledMetric,
    build_difference_evidence,
    build_paired_table,
    format_paired_values,
)
from auditor.presentation.error_types import ERROR_TYPE_LABELS
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Column, Table, build_table_id
from auditor.reports.records.record import Finding


class ErrorsPresenter(Presenter[ComparisonContext, ErrorComparison]):
    title = "Error types"

    def present(self, result: ErrorComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        if isinstance(result, ConfusionComparison):
            return CheckReport(
                introduction="Confusions: what each model predicts for a class, where its top-1 prediction is wrong.",
                blocks=tuple(_build_model_confusion_tables(result, context)),
            )
        if isinstance(result, ErrorCountComparison):
            return CheckReport(
                introduction="A false positive is a predicted class that the image lacks, and a false negative a class "
                "of the image that is not predicted. Each model is at its own threshold.",
                blocks=tuple(_build_count_tables(result, context)),
            )
        table = build_paired_table(
            [LabeledMetric(ERROR_TYPE_LABELS[error_type].title, cost) for error_type, cost in result.costs.items()],
            table_id="what-each-kind-costs",
            title="Cost of each error type",
            note="Lower is better.",
            row_title="Error type",
        )
        return CheckReport(
            introduction="An error type’s cost is the mAP@0.5 that repairing it alone would gain (the TIDE method), "
            "so the costs do not add up.",
            blocks=(table,),
            findings=tuple(_build_findings(result)),
        )


def _build_count_tables(result: ErrorCountComparison, context: ComparisonContext) -> Iterator[Table]:
    """Yield one table, unless there is no error."""
    counts = np.column_stack([column for entry in result.counts.values() for column in entry])
    totals = counts.sum(axis=1)
    class_names = context.baseline.evaluation.dataset.class_names
    titles = (
        f"{name} of {model.model_id}" for model in result.counts for name in ("False positives", "False negatives")
    )
    if totals.any():
        yield Table(
            id="errors-by-class",
            title="Errors by class",
            columns=(Column("Class", facet="class"), *(Column(title, "count") for title in titles)),
            rows=tuple(
                (class_names[index], *counts[index].tolist())
                for index in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
            ),
        )


def _build_model_confusion_tables(result: ConfusionComparison, context: ComparisonContext) -> Iterator[Table]:
    for model, confusions in result.confusions.items():
        for table in build_confusion_tables(confusions, context.evaluations[model]):
            table_id = build_table_id(f"{table.id} of {model.name}")
            yield structs.replace(table, id=table_id, title=f"{table.title} of {model.name}")


def _build_findings(result: ErrorCostComparison) -> Iterator[Finding]:
    for increase in result.increases:
        (error_type,) = increase.keys
        label = ERROR_TYPE_LABELS[error_type]
        cost = result.costs[error_type]
        yield Finding(
            check="errors",
            code="higher_error_cost",
            severity=increase.severity.value,
            title=f"{label.plural.capitalize()} cost {increase.candidate.name} more than {cost.baseline.name}",
            detail=f"Repairing that type alone ({label.definition}) would raise mAP@0.5 by "
            f"{format_paired_values(cost, increase.candidate)}.",
            evidence=build_difference_evidence(cost, increase.candidate, "in the cost"),
        )


PRESENTER = ErrorsPresenter()
