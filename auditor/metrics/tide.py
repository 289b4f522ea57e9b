"""The six types of detection error, and the cost of each in AP50 (TIDE: Bolya et al., 2020)."""

import enum
from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.jit import compile_kernel
from auditor.metrics.coco import CocoEvaluator
from auditor.metrics.matching import MatchStatus
from auditor.metrics.overlaps import find_overlaps

NO_ERROR = -1
"""The value in `TideErrors.error_types` of a detection that has no `TideErrorType`."""
_FOREGROUND_IOU = 0.5
_BACKGROUND_IOU = 0.1


class TideErrorType(enum.IntEnum):
    CLASSIFICATION = 0
    """An IoU of at least 0.5 with an annotation of another class."""
    LOCALIZATION = 1
    """An IoU from 0.1 to 0.5 with an annotation of the same class."""
    BOTH = 2
    """An IoU between 0.1 and 0.5 with an annotation of another class."""
    DUPLICATE = 3
    """A detection with a higher score already matches the annotation."""
    BACKGROUND = 4
    """An IoU of at most 0.1 with every annotation."""
    MISSED = 5
    """An unmatched annotation that no classification or localization error refers to."""


@dataclass(frozen=True, eq=False)
class TideErrors:
    error_types: Ints
    """Shape `[detection_count]`: the `TideErrorType` of each unmatched detection, and otherwise `NO_ERROR`."""
    annotation_indexes: Ints
    """Shape `[detection_count]`: the annotation that the error refers to, or -1."""
    is_correctable: Bools
    """Shape `[detection_count]`: the best-scored classification or localization error on each unmatched annotation."""
    is_missed: Bools
    """Shape `[annotation_count]`: whether the annotation is a `TideErrorType.MISSED` error."""


def classify_errors(evaluator: CocoEvaluator) -> TideErrors:
    """Assign an error type to each detection and annotation that is unmatched at IoU 0.5."""
    annotations = evaluator.annotations
    detections = evaluator.detections
    is_unmatched = evaluator.matches.matched_annotation_indexes < 0
    if detections.is_unverified is not None:
        is_unmatched &= ~detections.is_unverified
    error_types, annotation_indexes = _classify_detections(
        *find_overlaps(annotations, detections, _BACKGROUND_IOU, is_same_class=False, is_selected=is_unmatched),
        annotations.labels,
        annotations.is_evaluated,
        detections.labels,
        is_unmatched,
    )
    is_missed = annotations.is_evaluated & np.isneginf(evaluator.matched_scores)
    candidate_indexes = np.flatnonzero(
        (error_types == TideErrorType.CLASSIFICATION) | (error_types == TideErrorType.LOCALIZATION)
    )
    candidate_indexes = candidate_indexes[is_missed[annotation_indexes[candidate_indexes]]]
    recovered_annotation_indexes, first_indexes = np.unique(annotation_indexes[candidate_indexes], return_index=True)
    is_correctable = np.zeros(len(detections), bool)
    is_correctable[candidate_indexes[first_indexes]] = True
    is_missed[recovered_annotation_indexes] = False
    return TideErrors(error_types, annotation_indexes, is_correctable, is_missed)


def compute_error_costs(evaluator: CocoEvaluator, errors: TideErrors) -> list[Floats]:
    """Return the resampled gain in AP50 from correcting each error type alone, indexed by `TideErrorType`.

    The gains are not additive.
    """
    baseline_ap50 = evaluator.class_items.compute_mean(evaluator.class_ap50).values
    costs: list[Floats] = []
    for error_type in TideErrorType:
        if error_type is TideErrorType.MISSED:
            class_ap50 = _compute_ap50_without_misses(evaluator, errors)
        else:
            class_ap50 = _compute_corrected_ap50(evaluator, errors, error_type)
        cost = evaluator.class_items.compute_mean(class_ap50).values - baseline_ap50
        cost[0] = max(cost[0], 0)
        costs.append(cost)
    return costs


def _compute_corrected_ap50(evaluator: CocoEvaluator, errors: TideErrors, error_type: TideErrorType) -> Floats:
    """Count the correctable detections of `error_type` as true positives, and ignore the others of that type."""
    has_error_type = errors.error_types == error_type
    is_corrected = has_error_type & errors.is_correctable
    statuses = evaluator.matches.statuses[:1].copy()
    statuses[0, has_error_type] = MatchStatus.IGNORED
    statuses[0, is_corrected] = MatchStatus.TRUE_POSITIVE
    labels = evaluator.detections.labels.copy()
    labels[is_corrected] = evaluator.annotations.labels[errors.annotation_indexes[is_corrected]]
    return evaluator.compute_class_ap(statuses, labels)


def _compute_ap50_without_misses(evaluator: CocoEvaluator, errors: TideErrors) -> Floats:
    """Remove the missed annotations. A class that has no other is then free of errors, with an AP50 of 1.

    tidecv gives such a class 0 or omits it, so that the total failure of a class can cost nothing.
    """
    positive_counts = evaluator.positive_counts - evaluator.count_annotations_by_class(errors.is_missed)
    class_ap50 = evaluator.compute_class_ap(evaluator.matches.statuses[:1], positive_counts=positive_counts)
    class_ap50[(evaluator.positive_counts > 0) & (positive_counts == 0)] = 1
    return class_ap50


@compile_kernel()
def _classify_detections(
    pair_offsets: Array,
    pair_annotation_indexes: Array,
    pair_ious: Array,
    annotation_labels: Array,
    is_evaluated: Array,
    detection_labels: Array,
    is_unmatched: Array,
) -> tuple[Ints, Ints]:
    """Return `TideErrors.error_types` and `TideErrors.annotation_indexes`."""
    error_types = np.full(len(detection_labels), NO_ERROR)
    annotation_indexes = np.full(len(detection_labels), -1)
    for detection_index in np.flatnonzero(is_unmatched):
        same_class_annotation_index = -1
        same_class_iou = 0.0
        other_class_annotation_index = -1
        other_class_iou = 0.0
        for pair_index in range(pair_offsets[detection_index], pair_offsets[detection_index + 1]):
            annotation_index = pair_annotation_indexes[pair_index]
            if not is_evaluated[annotation_index]:
                continue
            iou = pair_ious[pair_index]
            is_same_class = annotation_labels[annotation_index] == detection_labels[detection_index]
            if is_same_class and iou > same_class_iou:
                same_class_annotation_index = annotation_index
                same_class_iou = iou
            elif not is_same_class and iou > other_class_iou:
                other_class_annotation_index = annotation_index
                other_class_iou = iou

        if _BACKGROUND_IOU <= same_class_iou <= _FOREGROUND_IOU:
            error_types[detection_index] = TideErrorType.LOCALIZATION.value
            annotation_indexes[detection_index] = same_class_annotation_index
        elif other_class_iou >= _FOREGROUND_IOU:
            error_types[detection_index] = TideErrorType.CLASSIFICATION.value
            annotation_indexes[detection_index] = other_class_annotation_index
        elif same_class_iou >= _FOREGROUND_IOU:
            error_types[detection_index] = TideErrorType.DUPLICATE.value
            annotation_indexes[detection_index] = same_class_annotation_index
        elif max(same_class_iou, other_class_iou) <= _BACKGROUND_IOU:
            error_types[detection_index] = TideErrorType.BACKGROUND.value
        else:
            error_types[detection_index] = TideErrorType.BOTH.value
            annotation_indexes[detection_index] = other_class_annotation_index
    return error_types, annotation_indexes
