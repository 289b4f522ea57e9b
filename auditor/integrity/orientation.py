"""Finds boxes that ignore their image's EXIF orientation.

A declared size reveals that only for a quarter turn of an image that is not square. Otherwise only detections can.
"""

from collections.abc import Sequence

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.errors import DataError
from auditor.core.geometry import compute_iou
from auditor.core.images import ImageHeader, read_image_header
from auditor.datasets import Sample
from auditor.datasets.coordinate_transform import DEFAULT_ORIENTATION, CoordinateTransform
from auditor.integrity.cached_map import map_with_progress
from auditor.integrity.faults import FaultEvidence, IntegrityFault
from auditor.metrics.instance_tables import DetectionTable

_FIRST_TRANSPOSED_ORIENTATION = 5
_MIN_MEAN_IOU = 0.4
_MIN_IOU_GAIN = 0.2
_CHANCE_RATE = 0.05
"""An upper bound on how often reorienting correct boxes improves their fit to a weak model's detections."""
_SIGNIFICANCE_LEVEL = 0.01


def find_orientation_mismatch(samples: Sequence[Sample], detections: DetectionTable) -> FaultEvidence | None:
    """Test whether labels and detections agree better if either is taken to be in the pixels as they are stored."""
    from scipy.special import bdtrc

    labeled_indexes = [index for index, sample in enumerate(samples) if len(sample.annotations)]
    headers = map_with_progress("Reading orientations", _read_header, [samples[index] for index in labeled_indexes])
    gains = {
        index: _compute_gain(samples[index], header, detections, detections.get_image_slice(index))
        for index, header in zip(labeled_indexes, headers, strict=True)
        if header is not None and header.orientation != DEFAULT_ORIENTATION
    }
    image_indexes = sorted((index for index in gains if gains[index] >= _MIN_IOU_GAIN), key=lambda index: -gains[index])
    if not image_indexes or bdtrc(len(image_indexes) - 1, len(gains), _CHANCE_RATE) >= _SIGNIFICANCE_LEVEL:
        return None
    return FaultEvidence(
        IntegrityFault.EXIF_ORIENTATION, tuple(image_indexes), len(image_indexes), len(labeled_indexes)
    )


def _read_header(sample: Sample) -> ImageHeader | None:
    try:
        return read_image_header(sample.path) if sample.path else None
    except DataError:
        return None


def _compute_gain(sample: Sample, header: ImageHeader, detections: DetectionTable, rows: slice) -> float:
    """Return the largest increase in the labels' mean IoU with the top detections, or 0 if no fit is good."""
    label_boxes_xyxy = sample.annotations.boxes_xyxy
    detection_count = 2 * len(label_boxes_xyxy)
    detected_boxes_xyxy = detections.boxes_xyxy[rows][:detection_count]
    is_same_class = sample.annotations.labels[:, None] == detections.labels[rows][:detection_count]
    size = (header.width, header.height)
    stored_size = size[::-1] if header.orientation >= _FIRST_TRANSPOSED_ORIENTATION else size
    fits = []
    for annotated_size in {size, stored_size}:  # fractions of the stored image have been scaled by `size`
        transform = CoordinateTransform(annotated_size, size, header.orientation)
        fits.append(_compute_fit(transform.map_boxes(label_boxes_xyxy), detected_boxes_xyxy, is_same_class))
        fits.append(_compute_fit(label_boxes_xyxy, transform.map_boxes(detected_boxes_xyxy), is_same_class))
    if max(fits) < _MIN_MEAN_IOU:
        return 0.0
    return max(fits) - _compute_fit(label_boxes_xyxy, detected_boxes_xyxy, is_same_class)


def _compute_fit(label_boxes_xyxy: Floats, detected_boxes_xyxy: Floats, is_same_class: Bools) -> float:
    ious = compute_iou(label_boxes_xyxy, detected_boxes_xyxy) * is_same_class
    return float(np.max(ious, axis=1, initial=0).mean())
