"""Tests whether the images show an object that fills a constant box, as under a fixed camera."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.errors import DataError
from auditor.core.images import read_image

_MAX_IMAGE_COUNT = 32
_MIN_IMAGE_COUNT = 8
_DECODED_SIDE = 1024
_BOX_SIDE = 48
"""Each box is resampled to this side, which is the unit of the following lengths."""
_EDGE_DEPTH = 5
"""How far inside the box the object's edge may be."""
_EDGE_SPREAD = 3
"""How far outside the box the object's edge may be."""
_MARGIN = _EDGE_DEPTH + 2 * _EDGE_SPREAD
_CROP_SIDE = _BOX_SIDE + 2 * _MARGIN
_MIN_EDGE_RATIO = 1.5
_MIN_EDGE_GRADIENT = 1.0
"""In 8-bit levels."""
_MIN_TESTED_SIDE_COUNT = 2


def has_object_outline(paths: Sequence[Path | None], normalized_xyxy: Floats) -> bool:
    """Test for an edge at each side of the box that most images have, and that is stronger than any just outside it.

    Objects that move leave no such edge, and a static background has one at every side only by coincidence.

    Args:
        paths: The image of each box. The result is False if too few can be read.
        normalized_xyxy: `[boxes, 4]`, as fractions of the image's size.
    """
    gradients = []
    for index in np.random.default_rng(0).permutation(len(paths))[:_MAX_IMAGE_COUNT]:
        if (path := paths[index]) and np.isfinite(normalized_xyxy[index]).all():
            with contextlib.suppress(DataError):
                gradients.append(_compute_crop_gradients(path, normalized_xyxy[index]))
    if len(gradients) < _MIN_IMAGE_COUNT:
        return False
    gradient_x, gradient_y = np.median(gradients, axis=0)
    along_box = slice(_MARGIN, -_MARGIN)
    profile_x, profile_y = gradient_x[along_box].max(axis=0), gradient_y[:, along_box].max(axis=1)
    profiles = np.array([profile_x, profile_y, profile_x[::-1], profile_y[::-1]])
    edges = profiles[:, _MARGIN - _EDGE_SPREAD : _MARGIN + _EDGE_DEPTH].max(axis=1)
    backgrounds = profiles[:, : _MARGIN - _EDGE_SPREAD].max(axis=1)
    is_outlined = edges > _MIN_EDGE_RATIO * backgrounds + _MIN_EDGE_GRADIENT

    box_xyxy = np.nanmedian(normalized_xyxy, axis=0)
    border_distances = np.concatenate([box_xyxy[:2], 1 - box_xyxy[2:]])
    is_tested = border_distances > np.tile(box_xyxy[2:] - box_xyxy[:2], 2) * _EDGE_DEPTH / _BOX_SIDE
    return bool(is_tested.sum() >= _MIN_TESTED_SIDE_COUNT and is_outlined[is_tested].all())


def _compute_crop_gradients(path: Path, normalized_xyxy: Floats) -> Floats:
    """Return `[2, _CROP_SIDE, _CROP_SIDE]`: the absolute horizontal and vertical gradients around the box."""
    pixels = read_image(path, _DECODED_SIDE)
    origin_xy, end_xy = normalized_xyxy.reshape(2, 2) * pixels.shape[1::-1]
    size = np.maximum(end_xy - origin_xy, 1)
    crop_size = np.round(size * _CROP_SIDE / _BOX_SIDE).clip(max=2 * _DECODED_SIDE).astype(int).tolist()
    patch = cv2.getRectSubPix(pixels, crop_size, ((origin_xy + end_xy - 1) / 2).tolist())
    crop = cv2.resize(patch, (_CROP_SIDE, _CROP_SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    gradients = [cv2.Sobel(crop, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]
    return np.asarray(np.abs(gradients).max(axis=-1), np.float32)
