"""Finds, without the model, a small area in which one class's images have the same edges.

A translucent watermark has no color of its own, but its edges recur at one position.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.raster import resize_image
from auditor.interventions.blobs import DETAIL_SIDE, MAX_DETAIL, Blobs
from auditor.interventions.subject_probe import Region

type Anchor = tuple[int, int] | None
"""The corner at which images are aligned, as x and y of 0 or 1. None stretches them to one size."""

_ANCHORS: tuple[Anchor, ...] = (None, (0, 0), (1, 0), (0, 1), (1, 1))
_CORNER_SIDE = DETAIL_SIDE // 2
_WINDOW_SIDE = 7
_MIN_AGREEMENT = 0.33
_MIN_TOTAL_AGREEMENT = 3.0
"""The agreement times the image count. Unrelated photos seldom reach both."""
_MIN_CHANCE_RATIO = 1.5
_MIN_DISTINCT_RATIO = 1.5
"""Of the agreement to the least that gives a hint."""
_OUTLINE_FRACTION = 0.3
"""Of the peak agreement."""
_MAX_AREA = 0.12


class Watermark(NamedTuple):
    agreement: float
    is_distinct: bool
    anchor: Anchor
    box_xyxy: Floats
    """In the pixels of an aligned detail map."""

    def get_region(self, image: Blobs) -> Region:
        size = np.array(image.size[::-1])
        corners = self.box_xyxy.reshape(2, 2)
        if self.anchor is None:
            corners = corners * size / DETAIL_SIDE
        else:
            corners = np.sort(np.abs(self.anchor * size - corners * size.max() / DETAIL_SIDE), axis=0)
        left, top, right, bottom = np.rint(corners).astype(int).ravel().tolist()
        return left, top, right, bottom


class WatermarkFinder:
    """Keeps each image's aligned detail maps, since an image serves as a reference for many classes."""

    def __init__(self, references: Sequence[Blobs]) -> None:
        self._references = {anchor: _align_details(references, anchor) for anchor in _ANCHORS}

    def find_watermark(self, images: Sequence[Blobs], reference_indexes: Sequence[int]) -> Watermark | None:
        """`reference_indexes` are those of the references without the class."""
        watermarks = (self._find_aligned(images, list(reference_indexes), anchor) for anchor in _ANCHORS)
        return max(filter(None, watermarks), key=lambda watermark: watermark.agreement, default=None)

    def _find_aligned(self, images: Sequence[Blobs], reference_indexes: list[int], anchor: Anchor) -> Watermark | None:
        details = _align_details(images, anchor)
        min_agreement = max(_MIN_AGREEMENT, _MIN_TOTAL_AGREEMENT / len(images))
        agreement = _compute_agreement(details)
        if agreement.max() < min_agreement:
            return None
        references = self._references[anchor][reference_indexes]
        baseline = references.mean(axis=0) if len(references) else 0
        agreement = np.minimum(agreement, _compute_agreement(details - baseline))
        # Scenes with a common layout agree by chance more often, as groups of other images show.
        for group in itertools.batched(references, len(images), strict=False):
            if len(group) == len(images):
                chance_agreement = float(_compute_agreement(np.array(group) - baseline).max())
                min_agreement = max(min_agreement, _MIN_CHANCE_RATIO * chance_agreement)
        peak = float(agreement.max())
        if peak < min_agreement:
            return None
        is_high = (agreement >= _OUTLINE_FRACTION * peak).view(np.uint8)
        is_shared = cv2.morphologyEx(is_high, cv2.MORPH_CLOSE, np.ones((1, _WINDOW_SIDE), np.uint8))
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_shared)
        left, top, width, height, _ = statistics[int(labels.flat[agreement.argmax()])]
        if max(width * height, is_shared.sum()) > _MAX_AREA * DETAIL_SIDE**2:
            return None
        box_xyxy = np.array([left, top, left + width, top + height], float)
        return Watermark(peak, peak >= _MIN_DISTINCT_RATIO * min_agreement, anchor, box_xyxy)


def _align_details(images: Sequence[Blobs], anchor: Anchor) -> Floats:
    """Return shape `[len(images), side, side, 3]`. An image is flipped so that `anchor` is at its origin."""
    side = DETAIL_SIDE if anchor is None else _CORNER_SIDE
    aligned = np.zeros((len(images), side, side, 3), np.float32)
    for target, image in zip(aligned, images, strict=True):
        if anchor is None:
            target[:] = resize_image(image.detail.astype(np.float32), (side, side))
        else:
            corner = image.detail[:: 1 - 2 * anchor[1], :: 1 - 2 * anchor[0]][:side, :side]
            target[: corner.shape[0], : corner.shape[1]] = corner
    aligned /= MAX_DETAIL
    return aligned


def _compute_agreement(details: Floats) -> Floats:
    """Return the mean product of two different images' detail, summed over channels and averaged in a window."""
    count = len(details)
    products = details.sum(axis=0) ** 2 - np.einsum("nyxc,nyxc->yxc", details, details)
    return np.asarray(cv2.blur(products.sum(axis=2) / (count * (count - 1)), (_WINDOW_SIDE, _WINDOW_SIDE)))
