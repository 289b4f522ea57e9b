"""The table of subject and part pairs, and the blocks that show the review queue."""

from collections.abc import Iterator, Sequence

import numpy as np

from auditor.checks.missing_labels import MissingLabelsResult
from auditor.core.errors import DataError
from auditor.core.estimate import PartPair
from auditor.core.geometry import compute_iou
from auditor.engine.target import to_box
from auditor.evaluation.base import Evaluation
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Column, Example, ExampleGallery, Panel, PanelBox, Table

_MAX_PAIR_ROW_COUNT = 300
_MAX_QUEUE_ROW_COUNT = 50
_FULL_IMAGE_SIDE = 480
_MIN_COINCIDENT_IOU = 0.5
_QUEUE_TITLE = "The review queue"
_PAIR_SOURCE_LABELS = {"mined": "the boxes", "declared": "the data’s links", "listed": "your list"}


def build_pair_table(pairs: Sequence[PartPair]) -> Table:
    note = (
        "Included: parts that lie inside a subject, where it is labelled. Co-occur: the subject’s images in "
        "which the part is labelled. Holding: subjects with the part inside, in those images. A part with high "
        "Holding and low Co-occur may often have been skipped."
    )
    if len(pairs) > _MAX_PAIR_ROW_COUNT:
        note += f" These are the most frequent {_MAX_PAIR_ROW_COUNT} of {len(pairs):,}."
    return Table(
        id="subjects-and-their-parts",
        title="Subjects and their parts",
        note=note,
        columns=(
            Column("Subject"),
            Column("Part"),
            Column("Included", "share"),
            Column("Co-occur", "share"),
            Column("Holding", "share"),
            Column("Images with both", "count"),
            Column("From"),
        ),
        rows=tuple(
            (
                pair.subject,
                pair.part,
                pair.included,
                pair.co_occur,
                pair.holding,
                pair.images,
                _PAIR_SOURCE_LABELS[pair.source],
            )
            for pair in sorted(pairs, key=lambda pair: -pair.images)[:_MAX_PAIR_ROW_COUNT]
        ),
    )


def build_queue_blocks(
    result: MissingLabelsResult, evaluation: Evaluation, figures: FigureBuilder
) -> Iterator[ExampleGallery | Table]:
    """Yield crops of the selected entries or, if no image is readable, a table. An empty queue yields nothing."""
    analysis = result.analysis
    queue = analysis.review_queue
    note = f"The likeliest unlabelled objects, of {len(queue):,} candidates. None is certain until someone has looked."
    if result.evidence is not None and not result.evidence.affected_class_indexes:
        note += " With no finding, many will be the model’s own mistakes."
    examples = tuple(
        example
        for entry_index in result.example_indexes
        if (example := _build_example(analysis, entry_index, evaluation, figures)) is not None
    )
    if examples:
        yield ExampleGallery(title=_QUEUE_TITLE, note=note, examples=examples)
    elif len(queue):
        yield Table(
            id="the-review-queue",
            title=_QUEUE_TITLE,
            note=f"{note} Crops need the images.",
            columns=(Column("Rank", "count"), Column("Image"), Column("Class"), Column("Why")),
            rows=tuple(
                (
                    entry_index + 1,
                    evaluation.dataset.samples[queue.image_indexes[entry_index]].name,
                    analysis.label_index.class_names[queue.labels[entry_index]],
                    _describe_entry(analysis, entry_index),
                )
                for entry_index in range(min(len(queue), _MAX_QUEUE_ROW_COUNT))
            ),
        )


def _build_example(
    analysis: MissingLabelAnalysis, entry_index: int, evaluation: Evaluation, figures: FigureBuilder
) -> Example | None:
    """Return None if the image is corrupt, which goes unnoticed until here if no model was run."""
    queue = analysis.review_queue
    image_index = int(queue.image_indexes[entry_index])
    image_file = evaluation.predictions.images[image_index]
    assert image_file is not None
    try:
        image = image_file.read()
    except DataError:
        return None

    class_name = analysis.label_index.class_names[queue.labels[entry_index]]
    crop_boxes = _build_reference_boxes(analysis, entry_index)
    if np.isnan(queue.scores[entry_index]):
        title = f"Unlabelled {class_name} in this {crop_boxes[0].label}?"
    else:
        title = f"Unlabelled {class_name}?"
        crop_boxes.append(PanelBox(to_box(queue.boxes_xyxy[entry_index]), "prediction"))

    annotations = analysis.label_index.annotations
    image_rows = annotations.get_image_slice(image_index)
    class_boxes_xyxy = annotations.boxes_xyxy[image_rows][annotations.labels[image_rows] == queue.labels[entry_index]]
    full_image_panel = Panel(
        f"With every {class_name} label" if len(class_boxes_xyxy) else f"No {class_name} is labelled",
        figures.encode_image(image, _FULL_IMAGE_SIDE),
        (
            *(PanelBox(to_box(box_xyxy), "truth") for box_xyxy in class_boxes_xyxy),
            PanelBox(crop_boxes[-1].box_xyxy, crop_boxes[-1].role),
        ),
    )
    return Example(
        title=title,
        text=_describe_entry(analysis, entry_index),
        image=evaluation.dataset.samples[image_index].name,
        panels=(figures.build_crop_panel("Close up", image, *crop_boxes), full_image_panel),
        kind=f"Rank {entry_index + 1:,}",
        class_name=class_name,
    )


def _build_reference_boxes(analysis: MissingLabelAnalysis, entry_index: int) -> list[PanelBox]:
    """Return the box of the entry's subject or, without one, of at most one annotation that coincides with it."""
    queue = analysis.review_queue
    annotations = analysis.label_index.annotations
    subject_index = queue.subject_indexes[entry_index]
    if subject_index >= 0:
        boxes_xyxy = annotations.boxes_xyxy[[subject_index]]
        class_indexes = annotations.labels[[subject_index]]
    else:
        image_rows = annotations.get_image_slice(int(queue.image_indexes[entry_index]))
        ious = compute_iou(queue.boxes_xyxy[[entry_index]], annotations.boxes_xyxy[image_rows])[0]
        coincident_indexes = np.flatnonzero(ious > _MIN_COINCIDENT_IOU)[:1]
        boxes_xyxy = annotations.boxes_xyxy[image_rows][coincident_indexes]
        class_indexes = annotations.labels[image_rows][coincident_indexes]
    return [
        PanelBox(to_box(box_xyxy), "truth", analysis.label_index.class_names[class_index])
        for box_xyxy, class_index in zip(boxes_xyxy, class_indexes, strict=True)
    ]


def _describe_entry(analysis: MissingLabelAnalysis, entry_index: int) -> str:
    score = analysis.review_queue.scores[entry_index]
    subject_index = analysis.review_queue.subject_indexes[entry_index]
    if subject_index < 0:
        return f"The model scores it {score:.2f}."
    subject_name = analysis.label_index.class_names[analysis.label_index.annotations.labels[subject_index]]
    if np.isnan(score):
        return f"Where this part is labelled, most boxes of {subject_name} hold one. Here it has no label."
    return f"The model scores it {score:.2f}, and it lies in a labelled {subject_name}."
