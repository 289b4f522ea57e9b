"""Converts an evaluation's outcomes to the explorer's tables."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec import structs

from auditor.checks.error_listing import ErrorListing, list_errors
from auditor.core.arrays import Floats, Ints
from auditor.core.geometry import compute_areas
from auditor.evaluation.base import Evaluation, ItemType
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.outcomes import OutcomeTable
from auditor.evaluation.target_shapes import get_row_shape
from auditor.presentation.error_types import ERROR_TYPE_LABELS
from auditor.presentation.miss_reasons import MISS_REASON_LABELS
from auditor.presentation.outlines import list_polygons
from auditor.reports.records.explorer import (
    NO_INDEX,
    EntryColumns,
    ErrorExplorer,
    ErrorKind,
    ImageColumns,
    ShapeColumns,
)

MAX_TRUE_POSITIVE_COUNT = 100_000
DIGEST_LENGTH = 16
_UNLABELED_INTRODUCTION = "Without labels there are no errors to list. A finding’s link shows its images here."
_DETECTOR_KINDS = tuple(
    [ErrorKind("TIDE error type", label.title, label.definition) for label in ERROR_TYPE_LABELS.values()]
    + [ErrorKind("Cause of a false negative", label.title, label.note) for label in MISS_REASON_LABELS.values()]
)


class ExplorerTables(NamedTuple):
    explorer: ErrorExplorer
    """It has no tiles and no polygons."""
    annotation_indexes: Ints
    """The evaluator's annotation for each of the first rows of `explorer.shapes`."""
    detection_indexes: Ints
    """The evaluator's detection for each of the remaining rows."""


def build_explorer_tables(evaluation: Evaluation) -> ExplorerTables:
    """Without labels there is no entry, and the explorer shows only the images that findings name."""
    if not evaluation.has_labels:
        no_entries = EntryColumns(*([] for _ in structs.fields(EntryColumns)))
        images = _build_image_columns(evaluation)
        explorer = ErrorExplorer(_UNLABELED_INTRODUCTION, (), (), images, ShapeColumns([], []), no_entries)
        return ExplorerTables(explorer, np.zeros(0, np.int64), np.zeros(0, np.int64))
    listing = list_errors(evaluation)
    outcomes = listing.outcomes
    rows = _sort_by_clarity(outcomes, evaluation)
    is_true_positive = outcomes.is_true_positive[rows]
    is_omitted = is_true_positive & (is_true_positive.cumsum() > MAX_TRUE_POSITIVE_COUNT)
    omitted_counts = Counter(outcomes.true_class_indexes[rows[is_omitted]].tolist())
    rows = rows[~is_omitted]

    annotation_indexes = np.setdiff1d(listing.annotation_indexes[rows], [NO_INDEX])
    detection_indexes = np.setdiff1d(outcomes.detection_indexes[rows], [NO_INDEX])
    class_count = max(len(evaluation.dataset.class_names), outcomes.predicted_class_indexes[rows].max(initial=-1) + 1)
    explorer = ErrorExplorer(
        introduction=_describe_entries(evaluation),
        class_names=tuple(map(evaluation.get_class_name, range(class_count))),
        kinds=_DETECTOR_KINDS if isinstance(evaluation, DetectionEvaluation) else (),
        images=_build_image_columns(evaluation),
        shapes=_build_shape_columns(evaluation, annotation_indexes, detection_indexes),
        entries=EntryColumns(
            image_indexes=outcomes.image_indexes[rows].tolist(),
            true_class_indexes=outcomes.true_class_indexes[rows].tolist(),
            predicted_class_indexes=outcomes.predicted_class_indexes[rows].tolist(),
            scores=outcomes.scores[rows].astype(np.float64).round(4).tolist(),
            error_type_indexes=_find_positions(listing.error_types[rows], np.array(list(ERROR_TYPE_LABELS))),
            cause_indexes=_find_positions(
                listing.miss_reasons[rows], np.array(list(MISS_REASON_LABELS)), len(ERROR_TYPE_LABELS)
            ),
            item_indexes=_find_item_indexes(listing, rows, evaluation),
            true_shape_indexes=_find_positions(listing.annotation_indexes[rows], annotation_indexes),
            predicted_shape_indexes=_find_positions(
                outcomes.detection_indexes[rows], detection_indexes, len(annotation_indexes)
            ),
        ),
        omitted_true_positives=dict(omitted_counts),
    )
    return ExplorerTables(explorer, annotation_indexes, detection_indexes)


def add_polygons(tables: ExplorerTables, evaluation: Evaluation, image_indexes: list[int]) -> ShapeColumns:
    """Return the shapes with the oriented boxes or mask outlines of those in `image_indexes`."""
    if not isinstance(evaluation, DetectionEvaluation) or not evaluation.has_labels:
        return tables.explorer.shapes
    polygons = {}
    for table, indexes, offset in (
        (evaluation.evaluator.annotations, tables.annotation_indexes, 0),
        (evaluation.evaluator.detections, tables.detection_indexes, len(tables.annotation_indexes)),
    ):
        for row in np.flatnonzero(np.isin(table.image_indexes[indexes], image_indexes)).tolist():
            if outlines := list_polygons(get_row_shape(table, indexes[row])):
                polygons[offset + row] = outlines
    return structs.replace(tables.explorer.shapes, polygons=polygons)


def _describe_entries(evaluation: Evaluation) -> str:
    if evaluation.item_type is ItemType.IMAGE:
        return (
            "Every image whose top-1 prediction differs from its ground truth. Each is a false negative of its "
            "ground-truth class, and a false positive of the predicted class."
        )
    if evaluation.item_type is ItemType.LABEL:
        return (
            "Every false positive (a class predicted but not labelled) and false negative (a class labelled but not "
            f"predicted), at a threshold of {evaluation.format_thresholds()}."
        )
    return (
        "Every false positive (a prediction that matches no ground truth) and false negative (an undetected object), "
        f"at a threshold of {evaluation.format_thresholds()} and an IoU of 0.5. An object that is predicted as "
        "another class is one error, and counts as both."
    )


def _sort_by_clarity(outcomes: OutcomeTable, evaluation: Evaluation) -> Ints:
    """Alternate the predictions, by descending score, with the rows that have none, the largest objects first."""
    has_prediction = outcomes.predicted_class_indexes != NO_INDEX
    clarities: Floats = np.where(has_prediction, outcomes.scores, -outcomes.scores)
    if isinstance(evaluation, DetectionEvaluation):
        boxes_xyxy = evaluation.evaluator.annotations.boxes_xyxy[outcomes.annotation_indexes[~has_prediction]]
        clarities[~has_prediction] = compute_areas(boxes_xyxy)
    ranks = np.zeros(len(outcomes))
    for is_member in (outcomes.is_false_positive, ~has_prediction, outcomes.is_true_positive):
        rows = np.flatnonzero(is_member)
        ranks[rows[np.argsort(-clarities[rows], kind="stable")]] = np.arange(len(rows))
    return np.lexsort((ranks, outcomes.is_true_positive))


def _find_positions(values: Ints, distinct_values: Ints, offset: int = 0) -> list[int]:
    """Return `offset` plus the index of each of `values` in `distinct_values`, or `NO_INDEX` if it is absent."""
    position_by_value = {value: position for position, value in enumerate(distinct_values.tolist(), offset)}
    return [position_by_value.get(value, NO_INDEX) for value in values.tolist()]


def _find_item_indexes(listing: ErrorListing, rows: Ints, evaluation: Evaluation) -> list[int]:
    outcomes = listing.outcomes
    items = evaluation.item_outcomes
    if items.annotation_indexes is not None:
        return _find_positions(outcomes.annotation_indexes[rows], items.annotation_indexes)
    stride = len(evaluation.dataset.class_names) + 1
    keys = outcomes.image_indexes[rows] * stride + outcomes.true_class_indexes[rows]
    return _find_positions(keys, items.image_indexes * stride + items.class_indexes)


def _build_image_columns(evaluation: Evaluation) -> ImageColumns:
    samples = evaluation.dataset.samples
    sizes = [sample.size or (0, 0) for sample in samples]
    return ImageColumns(
        names=tuple(sample.name for sample in samples),
        widths=[int(width) for width, _ in sizes],
        heights=[int(height) for _, height in sizes],
        digests=[
            image.sha256[:DIGEST_LENGTH] if image and image.is_readable else ""
            for image in evaluation.predictions.images
        ],
    )


def _build_shape_columns(evaluation: Evaluation, annotation_indexes: Ints, detection_indexes: Ints) -> ShapeColumns:
    if not isinstance(evaluation, DetectionEvaluation):
        return ShapeColumns([], [])
    annotations = evaluation.evaluator.annotations
    detections = evaluation.evaluator.detections
    labels = np.concatenate([annotations.labels[annotation_indexes], detections.labels[detection_indexes]])
    boxes_xyxy = np.concatenate([annotations.boxes_xyxy[annotation_indexes], detections.boxes_xyxy[detection_indexes]])
    return ShapeColumns(labels.tolist(), boxes_xyxy.astype(np.float64).round(1).ravel().tolist())
