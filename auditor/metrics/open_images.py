"""The AP of the Open Images challenge, which evaluates a class only in the images where it was verified."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Array, Floats
from auditor.core.geometry import compute_ioa, compute_iou
from auditor.core.instances import Detections
from auditor.datasets import Dataset, Sample
from auditor.datasets.hierarchy import compute_transitive_closure
from auditor.stats.bootstrap import ResampledMetric, sum_by_group
from auditor.stats.class_means import INTERPOLATED_AP_BIAS, ClassItems
from auditor.stats.clusters import ImageClusters

_MIN_OVERLAP = 0.5
"""The IoU with a single object, or the IoA with a group-of box."""


class _EvaluatedDetection(NamedTuple):
    image_index: int
    class_index: int
    score: float
    is_true_positive: bool


def compute_open_images_ap(
    dataset: Dataset, detections: Sequence[Detections], weights: Array, clusters: ImageClusters
) -> ResampledMetric:
    """Return the resampled mAP at IoU 0.5 with all-point interpolation, over the classes that have annotations.

    Args:
        dataset: The ground truth and its class hierarchy.
        detections: One for each of `dataset.samples`.
        weights: From `draw_bootstrap_weights`.
        clusters: The groups of duplicate images.
    """
    class_count = len(dataset.class_names)
    ancestors = [
        compute_transitive_closure({class_index}, dataset.parent_classes) for class_index in range(class_count)
    ]
    detections_by_class: defaultdict[int, list[_EvaluatedDetection]] = defaultdict(list)
    positives = []
    for image_index, (sample, image_detections) in enumerate(zip(dataset.samples, detections, strict=True)):
        positives += [
            (ancestor_index, image_index)
            for class_index in sample.annotations.labels.tolist()
            for ancestor_index in ancestors[class_index]
        ]
        for detection in _evaluate_image(image_index, sample, image_detections, ancestors):
            detections_by_class[detection.class_index].append(detection)

    class_indexes, image_indexes = np.array(positives, np.int64).reshape(-1, 2).T
    positive_counts = sum_by_group(class_indexes, image_indexes, weights, class_count)
    class_ap = np.where(positive_counts > 0, 0.0, np.nan)
    for class_index, class_detections in detections_by_class.items():
        precision_sums = _sum_interpolated_precision(class_detections, weights)
        class_ap[class_index] += precision_sums / np.maximum(positive_counts[class_index], 1)
    return ClassItems(image_indexes, class_indexes, class_count, clusters, INTERPOLATED_AP_BIAS).compute_mean(class_ap)


def _sum_interpolated_precision(detections: Sequence[_EvaluatedDetection], weights: Array) -> Floats:
    """Return the sum of the precision envelope over the true positives, with shape `[1 + resample_count]`."""
    ranked_detections = sorted(detections, key=lambda detection: -detection.score)
    detection_weights = weights[[detection.image_index for detection in ranked_detections]]
    is_true_positive = np.array([detection.is_true_positive for detection in ranked_detections])
    hit_weights = np.where(is_true_positive[:, None], detection_weights, 0).astype(np.float32)
    precision = hit_weights.cumsum(axis=0) / np.maximum(detection_weights.cumsum(axis=0, dtype=np.float32), 1)
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    return np.asarray((hit_weights * envelope).sum(axis=0, dtype=np.float64))


def _evaluate_image(
    image_index: int, sample: Sample, detections: Detections, ancestors: Sequence[Set[int]]
) -> Iterator[_EvaluatedDetection]:
    """Yield the detections that are not ignored.

    Positive labels propagate up the hierarchy, and negative labels down it. Detections do not propagate. A group-of
    box gives one true positive, and further detections inside it are ignored.

    Args:
        image_index: The index of `sample`.
        sample: The ground truth.
        detections: In any order.
        ancestors: For each class, itself and all its superclasses.
    """
    annotations = sample.annotations
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    present_classes = {
        ancestor_index for class_index in sample.present_classes for ancestor_index in ancestors[class_index]
    }
    for class_index in set(detections.labels.tolist()):
        if class_index not in present_classes and ancestors[class_index].isdisjoint(sample.absent_classes):
            continue
        class_detections = detections[detections.labels == class_index]
        is_in_class = np.array([class_index in ancestors[label] for label in annotations.labels.tolist()], bool)
        iou_matrix = compute_iou(
            class_detections.boxes_xyxy, annotations.boxes_xyxy[is_in_class & ~annotations.is_crowd]
        )
        ioa_matrix = compute_ioa(
            class_detections.boxes_xyxy, annotations.boxes_xyxy[is_in_class & annotations.is_crowd]
        )
        matched_object_indexes = set()
        matched_group_indexes = set()
        for score, ious, ioas in zip(class_detections.scores.tolist(), iou_matrix, ioa_matrix, strict=True):
            if ious.max(initial=0) >= _MIN_OVERLAP and ious.argmax() not in matched_object_indexes:
                matched_object_indexes.add(ious.argmax())
                yield _EvaluatedDetection(image_index, class_index, score, is_true_positive=True)
            elif ioas.max(initial=0) < _MIN_OVERLAP:
                yield _EvaluatedDetection(image_index, class_index, score, is_true_positive=False)
            elif ioas.argmax() not in matched_group_indexes:
                matched_group_indexes.add(ioas.argmax())
                yield _EvaluatedDetection(image_index, class_index, score, is_true_positive=True)
