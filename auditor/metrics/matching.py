"""COCO's greedy matching of detections to annotations."""

import enum
from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Array, Floats, Ints
from auditor.core.geometry import compute_areas
from auditor.core.jit import compile_kernel
from auditor.metrics.instance_tables import AnnotationTable, AreaRange, DetectionTable
from auditor.metrics.overlaps import Overlaps, find_overlaps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = {
    "all": AreaRange(0, 1e10),
    "small": AreaRange(0, 32**2),
    "medium": AreaRange(32**2, 96**2),
    "large": AreaRange(96**2, 1e10),
}
MAX_DETECTIONS_PER_CLASS = 100
"""COCO's limit for one image. Only its own metrics ignore the detections with lower scores."""
MAX_FEDERATED_DETECTIONS = 300
"""LVIS's limit for one image, over all classes."""


class MatchStatus(enum.IntEnum):
    TRUE_POSITIVE = 1
    FALSE_POSITIVE = 0
    IGNORED = -1


@dataclass(frozen=True, eq=False)
class Matches:
    statuses: Array
    """Shape `[iou_threshold_count, detection_count]`: `MatchStatus` values, as int8."""
    matched_annotation_indexes: Ints
    """Shape `[detection_count]`: the evaluated annotation that each matches at the first IoU threshold, or -1."""
    ranks: Ints
    """Shape `[detection_count]`: the number of detections of the same image and class that score higher."""


def match_detections(
    annotations: AnnotationTable,
    detections: DetectionTable,
    area_range: AreaRange = AREA_RANGES["all"],
    iou_thresholds: Floats = IOU_THRESHOLDS,
    overlaps: Overlaps | None = None,
) -> Matches:
    """In order of descending score, match each detection to the unmatched annotation of its class with the best IoU.

    The number of detections is not limited. An unmatched detection of an unverified class is ignored.

    Args:
        annotations: The ground truth.
        detections: Of the same images.
        area_range: An annotation outside it is ignored, and so is an unmatched detection outside it.
        iou_thresholds: In ascending order. Each threshold has its own matching.
        overlaps: The pairs of one class at the lowest threshold, if they are already known.
    """
    overlaps = overlaps or find_overlaps(annotations, detections, iou_thresholds[0], is_same_class=True)
    areas = compute_areas(detections.boxes_xyxy)
    is_counted = (areas >= area_range.min_area) & (areas <= area_range.max_area)
    if detections.is_unverified is not None:
        is_counted &= ~detections.is_unverified
    unmatched_statuses = np.where(is_counted, np.int8(MatchStatus.FALSE_POSITIVE), np.int8(MatchStatus.IGNORED))
    return Matches(
        *_match_detections(
            *overlaps,
            annotations.is_evaluated,
            annotations.is_evaluated_within(area_range),
            detections.image_offsets,
            detections.labels,
            np.tile(unmatched_statuses, (len(iou_thresholds), 1)),
            iou_thresholds,
        )
    )


@compile_kernel()
def _match_detections(
    candidate_offsets: Array,
    candidate_indexes: Array,
    candidate_ious: Array,
    is_evaluated: Array,
    is_evaluated_in_range: Array,
    detection_offsets: Array,
    detection_labels: Array,
    statuses: Array,
    iou_thresholds: Array,
) -> tuple[Array, Ints, Ints]:
    """Return the fields of `Matches`, in order. `statuses` has those without a match, and is updated in place."""
    detection_count = len(detection_labels)
    annotation_count = len(is_evaluated)
    matched_annotation_indexes = np.full(detection_count, -1)
    ranks = np.zeros(detection_count, np.int64)
    is_matched = np.zeros((len(iou_thresholds), annotation_count), np.bool_)
    counts_by_class = np.zeros(detection_labels.max() + 1 if detection_count else 0, np.int64)
    for image_index in range(len(detection_offsets) - 1):
        for detection_index in range(detection_offsets[image_index], detection_offsets[image_index + 1]):
            class_index = detection_labels[detection_index]
            ranks[detection_index] = counts_by_class[class_index]
            counts_by_class[class_index] += 1

            if candidate_offsets[detection_index] == candidate_offsets[detection_index + 1]:
                continue
            for threshold_index in range(len(iou_thresholds)):
                best_index = -1
                best_priority = 0.0
                for candidate_index in range(
                    candidate_offsets[detection_index], candidate_offsets[detection_index + 1]
                ):
                    annotation_index = candidate_indexes[candidate_index]
                    iou = candidate_ious[candidate_index]
                    # Every evaluated annotation takes priority over every ignored one.
                    priority = iou + 1 if is_evaluated_in_range[annotation_index] else iou
                    # A crowd or difficult annotation can match any number of detections.
                    is_used = is_matched[threshold_index, annotation_index] and is_evaluated[annotation_index]
                    if iou >= iou_thresholds[threshold_index] and priority >= best_priority and not is_used:
                        best_index = annotation_index
                        best_priority = priority
                if best_index >= 0:
                    is_matched[threshold_index, best_index] = True
                    statuses[threshold_index, detection_index] = MatchStatus.IGNORED.value
                    if is_evaluated_in_range[best_index]:
                        statuses[threshold_index, detection_index] = MatchStatus.TRUE_POSITIVE.value
                        if threshold_index == 0:
                            matched_annotation_indexes[detection_index] = best_index
        for detection_index in range(detection_offsets[image_index], detection_offsets[image_index + 1]):
            counts_by_class[detection_labels[detection_index]] = 0
    return statuses, matched_annotation_indexes, ranks
