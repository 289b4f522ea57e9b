"""The training targets of a detector's proposals. The refit of the last layer and fine-tuning share these rules."""

from typing import NamedTuple, Self

import numpy as np

from auditor.core.arrays import Array, Floats, Ints
from auditor.core.geometry import compute_ioa, compute_iou
from auditor.datasets import Annotations
from auditor.metrics.instance_tables import InstanceTable
from auditor.missing_labels.ignore_regions import IgnoreRegions
from auditor.missing_labels.sampling import ignore_negatives

_MIN_OVERLAP = 0.5
_MIN_RELATIVE_ALIGNMENT = 0.3
_MIN_STRICT_RELATIVE_ALIGNMENT = 0.7


class TargetCounts(NamedTuple):
    proposal_count: int
    positive_count: int
    ignored_count: int
    """The negatives that the ignore regions removed."""

    @classmethod
    def from_targets(cls, targets: Array, masked_targets: Array) -> Self:
        return cls(len(targets), int((targets > 0).sum()), int((targets != masked_targets).sum()))


def assign_targets(
    boxes_xyxy: Floats,
    scores: Floats,
    annotations: Annotations,
    class_indexes: Ints,
    nms_iou: float,
    *,
    is_strict: bool = False,
) -> Array:
    """Return 1 (positive), -1 (negative) or 0 (ignored), with the shape of `scores`.

    The vendor's assigner is unknown, so an object goes to the overlapping proposals that are nearly its best by score
    and IoU together, as in task-aligned assignment. Other overlapping proposals are ignored if NMS would suppress them.
    Without NMS only the best is positive. Nothing in a crowd or a difficult object is negative for its class.

    Args:
        boxes_xyxy: Shape `[proposal_count, 4]`.
        scores: Shape `[proposal_count, len(class_indexes)]`.
        annotations: The image's ground truth.
        class_indexes: The dataset's classes to train.
        nms_iou: The recipe's NMS threshold.
        is_strict: Whether to take fewer positives, and make an object's other proposals negative. Where all layers
            are trained, an ignored proposal's score rises with its neighbors', until its worse box wins NMS.
    """
    min_alignment = _MIN_STRICT_RELATIVE_ALIGNMENT if is_strict else _MIN_RELATIVE_ALIGNMENT
    targets = np.full(scores.shape, -1, np.int8)
    for annotation_index in np.flatnonzero(np.isin(annotations.labels, class_indexes)):
        column = int(np.flatnonzero(class_indexes == annotations.labels[annotation_index])[0])
        compute_overlap = compute_ioa if annotations.is_crowd[annotation_index] else compute_iou
        overlaps = compute_overlap(boxes_xyxy, annotations.boxes_xyxy[[annotation_index]])[:, 0]
        matched = np.flatnonzero(overlaps >= _MIN_OVERLAP)
        matched_targets = np.zeros(len(matched), np.int8)
        if annotations.is_evaluated[annotation_index] and len(matched):
            alignments = np.sqrt(scores[matched, column] + 1e-12) * overlaps[matched] ** 6
            best_box = boxes_xyxy[matched[[alignments.argmax()]]]
            matched_targets[compute_iou(boxes_xyxy[matched], best_box)[:, 0] <= nms_iou] = -1
            matched_targets[(matched_targets == 0) & (alignments >= min_alignment * alignments.max())] = 1
            if is_strict:
                matched_targets[matched_targets == 0] = -1
            matched_targets[alignments.argmax()] = 1
        targets[matched, column] = np.maximum(targets[matched, column], matched_targets)
    return targets


def apply_ignore_regions(
    targets: Array, proposals: InstanceTable, regions: IgnoreRegions, class_indexes: Ints
) -> Array:
    """Return `targets`, `[len(proposals), len(class_indexes)]`, with 0 for the negatives in `regions`.

    `class_indexes` are the dataset's, in ascending order.
    """
    ignored_rows, ignored_classes = regions.find_ignored_entries(proposals)
    is_trained = np.isin(ignored_classes, class_indexes)
    ignored_columns = np.searchsorted(class_indexes, ignored_classes[is_trained])
    return ignore_negatives(targets, ignored_rows[is_trained], ignored_columns)
