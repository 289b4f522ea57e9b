"""An image's most contrasted spots, with descriptors by which copies of one mark are matched across images."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Array, Floats, Pixels
from auditor.core.raster import resize_image
from auditor.datasets.dataset import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage

DETAIL_SIDE = 128
MAX_DETAIL = 16

_WORKING_SIDE = 320
_SIGMAS = (1.2, 1.9, 3.0, 4.8, 7.7)
"""In pixels at `_WORKING_SIDE`. They suit marks of about 1% to 7% of the longer side."""
_DETAIL_CLIP_LEVELS = (4, 2, 2)
"""In Y, Cr and Cb. Clipping keeps a faint edge that recurs from being outweighed by strong ones that do not."""
_SMOOTHING_SIGMA = 0.002
_CORNER_RADIUS = 0.014
"""Both are fractions of the longer side."""
_MAX_COUNT_PER_SCALE = 60
_RING_ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False) + np.pi / 8
"""They avoid the axes and diagonals, on which a pattern's edges lie."""
_SAMPLE_OFFSETS = np.concatenate([[0], 0.5 * np.exp(1j * _RING_ANGLES[::2]), np.exp(1j * _RING_ANGLES)])
"""The points of a descriptor, as `x + iy` in units of half the radius. All lie inside a round or square mark."""


class Blobs(NamedTuple):
    circles: Floats
    """Shape `[N, 3]`: x, y and radius, in the pixels of the `AnnotatedImage`."""
    descriptors: Array
    """Shape `[N, 39]`, uint8: the RGB colors at `_SAMPLE_OFFSETS`."""
    detail: Array
    """The image in YCrCb minus its local mean, as int8 of up to `MAX_DETAIL`. Its longer side is `DETAIL_SIDE`."""
    size: tuple[int, int]
    """The height and width of the `AnnotatedImage`."""
    scale: float
    """`AnnotatedImage.scale`."""


@dataclass(frozen=True, eq=False)
class BlobItem(WorkItem[Blobs]):
    """It does not run the model."""

    @property
    def query_count(self) -> int:
        return 0

    def run(self, engine: QueryEngine) -> Blobs:
        image = AnnotatedImage(engine.model, self.image, Annotations())
        scale = min(_WORKING_SIDE / max(image.size), 1)
        pixels = resize_image(image.pixels, tuple(max(round(side * scale), 1) for side in image.size[::-1]))
        circles = np.concatenate([_find_blobs(pixels) / scale, _find_corners(image.pixels)])
        points = (circles[:, :2] @ (1, 1j))[:, None] + circles[:, 2:] / 2 * _SAMPLE_OFFSETS
        rows = points.imag.astype(int).clip(0, image.size[0] - 1)
        columns = points.real.astype(int).clip(0, image.size[1] - 1)
        smoothed = cv2.GaussianBlur(image.pixels, (0, 0), _SMOOTHING_SIGMA * max(image.size))
        descriptors = smoothed[rows, columns].reshape(len(circles), 3 * len(_SAMPLE_OFFSETS))
        return Blobs(circles, descriptors, _extract_detail(pixels), image.size, image.scale)


def _find_blobs(pixels: Pixels) -> Floats:
    """Return the circles at the peaks of a difference of Gaussians in color."""
    levels: list[Array] = [pixels.astype(np.float32)]
    for sigma in np.sqrt(np.diff(np.square(_SIGMAS), prepend=0)):  # the variances of successive blurs add up
        levels.append(cv2.GaussianBlur(levels[-1], (2 * round(3 * sigma) + 1,) * 2, sigma))
    circles = []
    for sigma, inner, outer in zip(_SIGMAS, levels[1:], levels[2:], strict=False):
        contrast = cv2.transform(np.square(inner - outer), np.ones((1, 3)))
        y, x = np.nonzero((contrast >= cv2.dilate(contrast, np.ones((5, 5), np.uint8))) & (contrast > 4))
        strongest = np.argsort(-contrast[y, x], kind="stable")[:_MAX_COUNT_PER_SCALE]
        circles.append(np.column_stack([x[strongest] + 0.5, y[strongest] + 0.5, np.full(len(strongest), 2 * sigma)]))
    return np.concatenate(circles)


def _find_corners(pixels: Pixels) -> Floats:
    """Return circles at the strongest corners. A patterned mark, such as a checkerboard, has no blob of its own."""
    radius = _CORNER_RADIUS * max(pixels.shape[:2])
    corners = cv2.goodFeaturesToTrack(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _MAX_COUNT_PER_SCALE, 0.05, radius / 2)
    centers = np.reshape(() if corners is None else corners, (-1, 2)) + 0.5
    return np.column_stack([centers, np.full(len(centers), radius)])


def _extract_detail(pixels: Pixels) -> Array:
    size = tuple(max(round(side * DETAIL_SIDE / max(pixels.shape[:2])), 1) for side in pixels.shape[1::-1])
    small = resize_image(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb).astype(np.float32), size)
    detail = (small - cv2.GaussianBlur(small, (0, 0), 1.5)) / _DETAIL_CLIP_LEVELS
    return np.asarray(np.rint(MAX_DETAIL * detail.clip(-1, 1)), np.int8)
