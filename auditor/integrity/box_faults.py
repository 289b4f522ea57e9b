"""Finds boxes that no annotator drew around an object: placeholders, whole images and single pixels."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.geometry import compute_iou
from auditor.datasets import Dataset
from auditor.integrity.box_outline import has_object_outline
from auditor.integrity.faults import FaultEvidence, IntegrityFault
from auditor.metrics.instance_tables import AnnotationTable
from auditor.stats.clusters import ImageClusters

_MIN_PLACEHOLDER_IMAGE_COUNT = 16
_MIN_PLACEHOLDER_FRACTION = 0.05
_DOMINANT_FRACTION = 0.75
"""A model that was trained on such labels reproduces them, so its agreement does not clear them."""
_MAX_PLACEHOLDER_COUNT = 20
_MIN_SIMILAR_IOU = 0.8
_MIN_IDENTICAL_FRACTION = 0.8
_MAX_BORDER_FRACTION = 0.005
_MIN_WHOLE_IMAGE_COUNT = 10
_MIN_WHOLE_IMAGE_FRACTION = 0.1
_MIN_ONE_PIXEL_FRACTION = 0.01


def find_box_faults(
    dataset: Dataset, clusters: ImageClusters, is_detected: Bools | None = None
) -> Iterator[FaultEvidence]:
    """Yield at most one entry for each type of fault.

    Args:
        dataset: Its evaluated boxes are tested.
        clusters: The groups of duplicate images, which rightly have the same boxes.
        is_detected: `[annotations]`: whether a detection matches the box, which shows that it holds an object. None
            without predictions.
    """
    samples = dataset.samples
    table = AnnotationTable.from_annotations([sample.annotations for sample in samples])
    rows = np.flatnonzero(table.is_evaluated)
    if not len(rows):
        return
    image_indexes = table.image_indexes[rows]
    boxes_xyxy = table.boxes_xyxy[rows]
    labels = table.labels[rows]
    is_confirmed = None if is_detected is None else is_detected[rows]
    default_size = (np.nan, np.nan) if dataset.has_pixel_coordinates else (1, 1)
    sizes = np.array([(dataset.has_pixel_coordinates and sample.size) or default_size for sample in samples], float)
    box_scales = np.tile(sizes[image_indexes], 2)
    normalized_xyxy = boxes_xyxy / box_scales

    max_borders = np.maximum(_MAX_BORDER_FRACTION, dataset.has_pixel_coordinates / box_scales)
    is_whole_image = (np.abs(normalized_xyxy - (0, 0, 1, 1)) <= max_borders + 1e-9).all(axis=1)
    is_reported = is_whole_image.sum() >= _MIN_WHOLE_IMAGE_COUNT and _is_suspect(
        is_whole_image, is_confirmed, _MIN_WHOLE_IMAGE_FRACTION
    )
    is_one_pixel = ((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).min(axis=1) <= 1 + 1e-3) & dataset.has_pixel_coordinates
    group_indexes = clusters.cluster_indexes[image_indexes]

    def is_outlined(is_selected: Bools) -> bool:
        paths = [samples[index].path for index in image_indexes[is_selected]]
        return has_object_outline(paths, normalized_xyxy[is_selected])

    is_placeholder = _find_placeholders(normalized_xyxy.round(3), labels, group_indexes, is_confirmed, is_outlined)
    if dataset.has_pixel_coordinates:
        is_placeholder |= _find_placeholders(boxes_xyxy.round(2), labels, group_indexes, is_confirmed, is_outlined)
    selections = {
        IntegrityFault.PLACEHOLDER_BOXES: is_placeholder & ~is_whole_image & ~is_one_pixel,
        IntegrityFault.WHOLE_IMAGE_BOXES: is_whole_image & is_reported,
        IntegrityFault.ONE_PIXEL_BOXES: is_one_pixel & _is_suspect(is_one_pixel, is_confirmed, _MIN_ONE_PIXEL_FRACTION),
    }
    for fault, is_selected in selections.items():
        if is_selected.any():
            yield FaultEvidence(
                fault,
                rank_by_frequency(image_indexes[is_selected]),
                int(is_selected.sum()),
                len(rows),
                rank_by_frequency(labels[is_selected]),
            )


def rank_by_frequency(indexes: Ints) -> tuple[int, ...]:
    """Return the distinct values of `indexes`, the most frequent first."""
    return tuple(index for index, _ in Counter(indexes.tolist()).most_common())


def _is_suspect(is_selected: Bools, is_confirmed: Bools | None, min_fraction: float) -> bool:
    """Test whether the selected boxes are nearly all boxes, or are frequent and mostly undetected."""
    if is_selected.mean() < min_fraction:
        return False
    return bool(
        is_selected.mean() > _DOMINANT_FRACTION or is_confirmed is None or is_confirmed[is_selected].mean() < 0.5
    )


def _find_placeholders(
    boxes_xyxy: Floats,
    labels: Ints,
    group_indexes: Ints,
    is_confirmed: Bools | None,
    is_outlined: Callable[[Bools], bool],
) -> Bools:
    """Return `[boxes]`: the box recurs exactly. Boxes that are drawn or measured under a fixed camera vary a little."""
    is_placeholder = np.zeros(len(boxes_xyxy), bool)
    boxes_xyxy = np.ascontiguousarray(np.nan_to_num(boxes_xyxy) + 0.0)
    row_keys = boxes_xyxy.view(f"V{boxes_xyxy.itemsize * 4}").ravel()
    _, first_rows, box_indexes, counts = np.unique(row_keys, return_index=True, return_inverse=True, return_counts=True)
    for box_index in np.argsort(-counts, kind="stable")[:_MAX_PLACEHOLDER_COUNT]:
        is_identical = box_indexes == box_index
        if len(np.unique(group_indexes[is_identical])) < _MIN_PLACEHOLDER_IMAGE_COUNT:
            continue
        similar_count = (compute_iou(boxes_xyxy[[first_rows[box_index]]], boxes_xyxy) >= _MIN_SIMILAR_IOU).sum()
        # A static object's box may be copied between frames. Only a model that finds its class elsewhere refutes it.
        is_peer = ~is_identical & np.isin(labels, labels[is_identical])
        is_refutable = is_confirmed is not None and is_peer.any() and is_confirmed[is_peer].mean() >= 0.5
        min_fraction = _MIN_PLACEHOLDER_FRACTION if is_refutable else _DOMINANT_FRACTION
        is_constant = 0 < _MIN_IDENTICAL_FRACTION * similar_count <= counts[box_index]
        if is_constant and _is_suspect(is_identical, is_confirmed, min_fraction) and not is_outlined(is_identical):
            is_placeholder |= is_identical
    return is_placeholder
