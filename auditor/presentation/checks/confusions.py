"""Presents class confusions."""

from collections.abc import Iterator

from auditor.checks.confusions import Confusion, Confusions
from auditor.evaluation.base import Evaluation
from auditor.reports.records.blocks import Column, ErrorSubset, Table
from auditor.reports.records.record import Evidence, Finding


def build_confusion_tables(confusions: Confusions, evaluation: Evaluation) -> Iterator[Table]:
    """Yield one table, unless there is no confusion."""
    if not confusions.pairs:
        return
    yield Table(
        id="the-commonest-confusions",
        title="Most frequent confusions",
        columns=(
            Column("Ground truth"),
            Column("Predicted"),
            Column("Count", "count"),
            Column("Share of that class", "share"),
        ),
        rows=tuple(
            (
                evaluation.get_class_name(confusion.true_class_index),
                evaluation.get_class_name(confusion.predicted_class_index),
                len(confusion.image_indexes),
                confusion.rate,
            )
            for confusion in confusions.pairs
        ),
        row_errors=tuple(_build_error_subset(confusion, evaluation) for confusion in confusions.pairs),
    )


def build_confusion_findings(confusions: Confusions, evaluation: Evaluation) -> Iterator[Finding]:
    unit = f"{evaluation.item_type.value}s"
    for confusion in confusions.pairs:
        if confusion.severity is None:
            continue
        true_name = evaluation.describe_class(confusion.true_class_index)
        predicted_name = evaluation.describe_class(confusion.predicted_class_index)
        errors = _build_error_subset(confusion, evaluation)
        yield Finding(
            check="errors",
            code="class_confusion",
            severity=confusion.severity.value,
            title=f"Class {true_name} is often misclassified as {predicted_name}",
            detail=f"Of {confusion.true_class_support:,} {unit} labelled {true_name}, "
            f"{len(confusion.image_indexes):,} are predicted as {predicted_name}.",
            evidence=Evidence(
                f"predicted as {predicted_name}",
                confusion.rate,
                confusion.true_class_support,
                unit,
                "share",
                evaluation.get_image_names(confusion.image_indexes),
                (errors.class_name, errors.confused_class_name),
                errors,
            ),
            advice="Check that the labels draw the line between the two where the vendor did. If the difference does "
            "not matter to you, merge them with --map.",
        )


def _build_error_subset(confusion: Confusion, evaluation: Evaluation) -> ErrorSubset:
    return ErrorSubset(
        class_name=evaluation.get_class_name(confusion.true_class_index),
        confused_class_name=evaluation.get_class_name(confusion.predicted_class_index),
    )
