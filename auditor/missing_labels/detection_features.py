"""The features that indicate whether a detection is an unlabeled object."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.metrics.coco import CocoEvaluator
from auditor.metrics.instance_tables import AnnotationTable, DetectionTable
from auditor.metrics.matching import MatchStatus
from auditor.missing_labels.label_index import LabelIndex
from auditor.missing_labels.overlaps import BoxOverlaps, find_overlaps
from auditor.missing_labels.part_mining import ClassPairs

_SUBJECT_IOA = 0.7
"""Lower than `CONTAINMENT_IOA`, because a detection of a part at its subject's edge often extends beyond it."""
_NEGLIGIBLE_IOU = 0.1
_SAME_OBJECT_OVERLAP = 0.5
_DUPLICATE_IOU = 0.3


@dataclass(frozen=True, eq=False)
class DetectionFeatures:
    """Every array has shape `[detection_count]`. Matches are at IoU 0.5."""

    detections: DetectionTable
    is_true_positive: Bools
    is_false_positive: Bools
    is_verified: Bools
    """Whether the detection's class is verified in its image."""
    explained_fraction: Floats
    """From 0 to 1: how far the labels explain a false positive, as a poor box, a fragment or a class confusion."""
    duplicate_iou: Floats
    """The maximum IoU with a detection of the same class that scores higher."""
    subject_overlaps: BoxOverlaps
    """Pairs of a detection of a part and the annotation of a subject that contains it."""

    @classmethod
    def from_evaluator(cls, evaluator: CocoEvaluator, label_index: LabelIndex, pairs: ClassPairs) -> Self:
        detections = evaluator.detections
        annotations = label_index.annotations
        statuses = evaluator.matches.statuses[0]
        explained_fraction = _compute_explained_fraction(detections, annotations, pairs)
        explained_fraction[label_index.is_absent(detections.image_indexes, detections.labels)] = 1
        overlaps = find_overlaps(detections, annotations, _SUBJECT_IOA, use_ioa=True)
        is_part = pairs.has_pairs(
            annotations.labels[overlaps.second_indexes], detections.labels[overlaps.first_indexes]
        )
        return cls(
            detections,
            statuses == MatchStatus.TRUE_POSITIVE,
            statuses == MatchStatus.FALSE_POSITIVE,
            label_index.is_verified(detections.image_indexes, detections.labels),
            explained_fraction,
            _compute_duplicate_iou(detections),
            overlaps.select_pairs(is_part),
        )

    @functools.cached_property
    def is_unlabeled(self) -> Bools:
        """Whether the detection is a false positive that no annotation and no other detection explains."""
        return (
            self.is_false_positive
            & (self.explained_fraction < _SAME_OBJECT_OVERLAP)
            & (self.duplicate_iou < _DUPLICATE_IOU)
        )

    @functools.cached_property
    def is_in_subject(self) -> Bools:
        return self.subject_overlaps.compute_max_overlaps(len(self.detections)) > 0


def _compute_duplicate_iou(detections: DetectionTable) -> Floats:
    overlaps = find_overlaps(detections, detections, _NEGLIGIBLE_IOU, is_same_class=True)
    is_outscored = overlaps.second_indexes < overlaps.first_indexes
    return overlaps.select_pairs(is_outscored).compute_max_overlaps(len(detections))


def _compute_explained_fraction(detections: DetectionTable, annotations: AnnotationTable, pairs: ClassPairs) -> Floats:
    """Return each detection's maximum overlap with an annotation.

    Within a class, the overlap is the IoU or the intersection over the smaller area. Between classes it is the IoU,
    and a subject and its part do not count.
    """
    overlaps = find_overlaps(detections, annotations, _NEGLIGIBLE_IOU)
    detection_classes = detections.labels[overlaps.first_indexes]
    annotation_classes = annotations.labels[overlaps.second_indexes]
    is_class_confusion = (
        (overlaps.overlaps > _SAME_OBJECT_OVERLAP)
        & ~pairs.has_pairs(annotation_classes, detection_classes)
        & ~pairs.has_pairs(detection_classes, annotation_classes)
    )
    is_explanation = (detection_classes == annotation_classes) | is_class_confusion
    max_overlaps = overlaps.select_pairs(is_explanation).compute_max_overlaps(len(detections))

    for overlaps in (
        find_overlaps(detections, annotations, _SAME_OBJECT_OVERLAP, use_ioa=True),
        find_overlaps(annotations, detections, _SAME_OBJECT_OVERLAP, use_ioa=True).swap_tables(),
    ):
        is_same_class = detections.labels[overlaps.first_indexes] == annotations.labels[overlaps.second_indexes]
        max_ioas = overlaps.select_pairs(is_same_class).compute_max_overlaps(len(detections))
        max_overlaps = np.maximum(max_overlaps, max_ioas)
    return max_overlaps
