"""Tests whether two aligned images share more detail than coincidence explains.

The unit of evidence is a corner (Shi and Tomasi, 1994) of the images' sum that their difference lacks. Flat areas,
gradients, smooth edges and independent noise have none, and a plain shape has a few. Texture and copied noise have
many.
"""

import cv2
import numpy as np

from auditor.core.arrays import Floats

_MIN_CORNER_COUNT = 14
"""More than three rectangles have."""
_MIN_ICON_CORNER_COUNT = 9
_MAX_ICON_SIDE = 48
_MIN_LEVEL_SIDE = 48
_WINDOW_SIGMA = 1.0
_MIN_GRADIENT = 0.8
"""In 8-bit levels per pixel. Rounding and JPEG blocks leave less."""
_MIN_SIGNAL_TO_NOISE_RATIO = 6
_MIN_EIGENVALUE_RATIO = 0.15
_MIN_RELATIVE_ENERGY = 0.02
"""A corner that is this much weaker than an edge in its JPEG block may be the ringing of that edge."""
_RINGING_WINDOW = np.ones((17, 17), np.uint8)
_PEAK_WINDOW = np.ones((3, 3), np.uint8)


def has_shared_detail(first: Floats, second: Floats) -> bool:
    """Test each level of the pyramids of two luma images of equal shape and brightness."""
    min_count = _MIN_CORNER_COUNT if max(first.shape) > _MAX_ICON_SIDE else _MIN_ICON_CORNER_COUNT
    levels: list[tuple[Floats, Floats]] = [((first + second) / 2, (first - second) / 2)]
    while min(levels[-1][0].shape) >= 2 * _MIN_LEVEL_SIDE:
        mean, difference = (np.asarray(cv2.pyrDown(image), np.float32) for image in levels[-1])
        levels.append((mean, difference))
    return any(_count_shared_corners(*level) >= min_count for level in reversed(levels))


def _count_shared_corners(mean: Floats, difference: Floats) -> int:
    min_eigenvalues, max_eigenvalues = _compute_eigenvalues(mean)
    noise_energy = cv2.GaussianBlur(np.add(*_compute_eigenvalues(difference)) / 2, (0, 0), 2 * _WINDOW_SIGMA)
    is_corner = (
        (min_eigenvalues >= cv2.dilate(min_eigenvalues, _PEAK_WINDOW))
        & (min_eigenvalues > _MIN_GRADIENT**2 + _MIN_SIGNAL_TO_NOISE_RATIO * noise_energy)
        & (min_eigenvalues > _MIN_EIGENVALUE_RATIO * max_eigenvalues)
        & (min_eigenvalues > _MIN_RELATIVE_ENERGY * cv2.dilate(max_eigenvalues, _RINGING_WINDOW))
    )
    return int(cv2.connectedComponents(is_corner.astype(np.uint8))[0]) - 1


def _compute_eigenvalues(image: Floats) -> tuple[Floats, Floats]:
    """Return the smaller and the larger eigenvalue of the structure tensor at each pixel."""
    gradient_x, gradient_y = (cv2.Scharr(image, cv2.CV_32F, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (
        np.asarray(cv2.GaussianBlur(product, (0, 0), _WINDOW_SIGMA), np.float32)
        for product in (gradient_x**2, gradient_y**2, gradient_x * gradient_y)
    )
    center, radius = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return center - radius, center + radius
