"""Presents the queue of a classifier's likely wrong labels."""

from collections.abc import Sequence

from auditor.core.estimate import Estimate
from auditor.core.text import format_count
from auditor.datasets import Dataset
from auditor.integrity.box_faults import rank_by_frequency
from auditor.integrity.label_queue import LabelQueue
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.checks.data_panels import (
    MAX_EVIDENCE_IMAGE_COUNT,
    build_example,
    build_galleries,
    build_image_panel,
)
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Column, Example, Table
from auditor.reports.records.labels import LabelQueueEntry
from auditor.reports.records.record import Evidence, Finding

_MAX_ROW_COUNT = 100
_MAX_EXAMPLE_COUNT = 8
_MAX_CLASS_COUNT = 6


def present_label_queue(
    queue: LabelQueue, dataset: Dataset, figures: FigureBuilder, *, is_requested: bool = False
) -> CheckReport:
    """Show the labels that the model contradicts.

    Args:
        queue: From `rank_labels`.
        dataset: Provides the names and images.
        figures: Collects the encoded images.
        is_requested: Show the queue and its images even if nothing suggests that a label is wrong.
    """
    rows = queue.is_disputed.nonzero()[0].tolist()
    if not rows or (queue.is_model_weak and not is_requested):
        return CheckReport()
    entries = list_queue_entries(queue, dataset, rows[:_MAX_ROW_COUNT])
    note = f"The model contradicts {format_count(queue.disputed_count, 'label')}. {describe_queue_evidence(queue)}"
    examples = [
        _build_queue_example(entry, rank, dataset, int(queue.image_indexes[row]), figures)
        for rank, (entry, row) in enumerate(zip(entries[:_MAX_EXAMPLE_COUNT], rows, strict=False), 1)
        if is_requested or queue.has_evidence
    ]
    return CheckReport(
        blocks=(*build_galleries("The first labels to review", examples), build_queue_table(entries, note)),
        findings=[_build_finding(queue, dataset)] if queue.has_evidence else [],
    )


def describe_queue_evidence(queue: LabelQueue) -> str:
    if queue.has_evidence:
        return "Some look wrong, but none is certain until someone has looked."
    if queue.is_model_weak:
        return "The model disagrees with too many labels to be evidence against any of them."
    return "Nothing sets the disagreements apart from the model’s own errors."


def list_queue_entries(queue: LabelQueue, dataset: Dataset, rows: Sequence[int]) -> tuple[LabelQueueEntry, ...]:
    """Convert `rows` of `queue` to record entries."""
    class_names = (*dataset.class_names, None)  # the index -1 means no class
    return tuple(
        LabelQueueEntry(
            image_id=dataset.samples[queue.image_indexes[row]].id,
            image=dataset.samples[queue.image_indexes[row]].name,
            label=class_names[queue.given_classes[row]],
            suggestion=class_names[queue.suggested_classes[row]],
            probability=round(float(queue.probabilities[row]), 6),
            priority=round(float(queue.priorities[row]), 6),
        )
        for row in rows
    )


def build_queue_table(entries: Sequence[LabelQueueEntry], note: str = "") -> Table:
    return Table(
        id="label-queue",
        title="Labels to review",
        note=note,
        columns=(
            Column("Rank", "count"),
            Column("Image"),
            Column("Label"),
            Column("Suggestion"),
            Column("Probability", "score"),
            Column("Priority", "score"),
        ),
        rows=tuple(
            (rank, entry.image, entry.label, entry.suggestion, entry.probability, entry.priority)
            for rank, entry in enumerate(entries, 1)
        ),
    )


def _build_finding(queue: LabelQueue, dataset: Dataset) -> Finding:
    is_suspect = queue.is_suspect
    names = dict.fromkeys(dataset.samples[index].name for index in queue.image_indexes[is_suspect].tolist())
    class_indexes = queue.given_classes.copy()
    class_indexes[class_indexes < 0] = queue.suggested_classes[class_indexes < 0]
    class_names = [dataset.class_names[index] for index in rank_by_frequency(class_indexes[is_suspect])]
    return Finding(
        check="data",
        code="likely_wrong_labels",
        severity="minor",
        title=f"{format_count(queue.suspect_count, 'label')} may be wrong",
        detail="The model contradicts them as confidently as it confirms other labels, in classes that it mostly gets "
        "right. A confident error of the model looks the same, so every metric still counts them as errors.",
        evidence=Evidence(
            "labels to review",
            Estimate(queue.suspect_count),
            queue.label_count,
            "labels",
            "count",
            tuple(names)[:MAX_EVIDENCE_IMAGE_COUNT],
            tuple(class_names[:_MAX_CLASS_COUNT]),
        ),
        advice="Review them in order of rank. Correcting only the labels that this model disputes biases the test set "
        "in its favour, so review a random sample too.",
    )


def _build_queue_example(
    entry: LabelQueueEntry, rank: int, dataset: Dataset, image_index: int, figures: FigureBuilder
) -> Example | None:
    if entry.label is None:
        title = f"Unlabelled {entry.suggestion}?"
    else:
        title = f"{entry.suggestion}, not {entry.label}?" if entry.suggestion else f"No {entry.label}?"
    class_name = entry.label or entry.suggestion or ""
    text = f"The model gives {class_name} a probability of {entry.probability:.3f}."
    caption = f"Labelled {entry.label}" if entry.label else f"Not labelled {entry.suggestion}"
    panel = build_image_panel(caption, dataset.samples[image_index].path, figures)
    return build_example(title, text, entry.image, panel, kind=f"Rank {rank:,}", class_name=class_name)
