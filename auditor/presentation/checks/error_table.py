"""The table with one row for each error."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from auditor.checks.error_listing import ErrorListing
from auditor.core.text import format_count
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.evaluation.outcomes import BACKGROUND
from auditor.presentation.error_types import ERROR_TYPE_LABELS
from auditor.presentation.miss_reasons import MISS_REASON_LABELS
from auditor.reports.records.blocks import MAX_RENDERED_ROW_COUNT, Cell, Column, Table

type _Row = tuple[Cell, ...]


def build_error_tables(listing: ErrorListing, evaluation: Evaluation) -> Iterator[Table]:
    """Yield one table, unless there is no error."""
    rows = [_build_row(listing, row_index, evaluation) for row_index in listing.sort_error_rows().tolist()]
    if not rows:
        return
    note = f"All {format_count(len(rows), 'error')}"
    note += f", at a threshold of {evaluation.format_thresholds()}. " if evaluation.uses_threshold else ". "
    if len(rows) > MAX_RENDERED_ROW_COUNT:
        note += (
            f"The first {MAX_RENDERED_ROW_COUNT:,} are taken in turn from every class and type, "
            "and errors.csv has them all. "
        )
    yield Table(
        id="errors",
        title="Errors",
        note=note + "The most confident come first.",
        columns=(
            Column("Kind", facet="kind"),
            Column("Class", facet="class"),
            Column("Image"),
            Column("Score", "score"),
            Column("What happened"),
            *([Column("Box (x1, y1, x2, y2)")] if isinstance(evaluation, DetectionEvaluation) else []),
            Column("Ground truth"),
            Column("Prediction"),
        ),
        rows=tuple(_stratify_rendered_rows(rows)),
    )


def _stratify_rendered_rows(rows: Sequence[_Row]) -> list[_Row]:
    """Move a round-robin sample of each error type and class to the front, so that the page shows rare classes too."""
    count_by_stratum = Counter[_Row]()
    stratum_ranks = []
    for row in rows:
        count_by_stratum[row[:2]] += 1
        stratum_ranks.append(count_by_stratum[row[:2]])
    partitions = np.split(np.argsort(stratum_ranks, kind="stable"), [MAX_RENDERED_ROW_COUNT])
    return [rows[row_index] for partition in partitions for row_index in np.sort(partition).tolist()]


def _build_row(listing: ErrorListing, row_index: int, evaluation: Evaluation) -> _Row:
    outcomes = listing.outcomes
    true_name, predicted_name = (
        None if class_index == BACKGROUND else evaluation.get_class_name(int(class_index))
        for class_index in (outcomes.true_class_indexes[row_index], outcomes.predicted_class_indexes[row_index])
    )
    type_label = ERROR_TYPE_LABELS.get(int(listing.error_types[row_index]))
    if predicted_name is None:
        kind = "False negative"
        reason_label = MISS_REASON_LABELS.get(MissReason(listing.miss_reasons[row_index]))
        description = reason_label.title if reason_label else "Labelled, but not predicted"
    elif true_name is not None:
        kind = type_label.title if type_label else "Misclassification"
        description = f"Predicted as {predicted_name}"
    elif type_label:
        kind = type_label.title
        description = type_label.definition[0].upper() + type_label.definition[1:]
    else:
        kind = "False positive"
        description = "Predicted, but not labelled"
    cells: list[Cell] = [
        kind,
        true_name or predicted_name,
        evaluation.dataset.samples[outcomes.image_indexes[row_index]].name,
        None if predicted_name is None else round(float(outcomes.scores[row_index]), 4),
        description,
    ]
    if isinstance(evaluation, DetectionEvaluation):
        if predicted_name is None:
            box_xyxy = evaluation.evaluator.annotations.boxes_xyxy[outcomes.annotation_indexes[row_index]]
        else:
            box_xyxy = evaluation.evaluator.detections.boxes_xyxy[outcomes.detection_indexes[row_index]]
        cells.append(", ".join(map(str, box_xyxy.round().astype(int).tolist())))
    return (*cells, true_name, predicted_name)
