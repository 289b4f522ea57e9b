"""Edits of an image's color, detail and geometry, each with control edits of the same magnitude."""

from dataclasses import dataclass, field, replace
from typing import Self

import cv2
import numpy as np

from auditor.core.arrays import Array, Floats, Pixels
from auditor.slicing.attributes import SHARPNESS_SIDE, Region

type Triple = tuple[float, float, float]

_CONTROL_DEGREES = (120, 150, 180, 210, 240)
"""A blind spot spans a range of hues, which a control at 90 degrees would often enter."""
_CHROMA_PER_INTENSITY = 0.4
"""A step of this length across the gray axis of RGB is about as large in CIELAB as a unit step along it."""
_ROTATION_CODES = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
_OPPONENT_AXES = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / np.sqrt([[3], [2], [6]])
"""An orthonormal basis of RGB: intensity, red against green, and yellow against blue."""


@dataclass(frozen=True)
class PixelEdit:
    """Changes the values of a region's pixels. A control rotates each pixel's change to another direction in RGB."""

    region: Region
    control_degrees: int = field(default=0, kw_only=True)
    is_chromatic: bool = field(default=False, kw_only=True)
    """Whether controls rotate the change's hue and keep its intensity. Otherwise they rotate intensity into hue."""

    def list_controls(self) -> list[Self]:
        return [replace(self, control_degrees=degrees) for degrees in _CONTROL_DEGREES]

    def apply(self, pixels: Pixels, boxes_xyxy: Floats) -> Pixels:
        """Return the edited image. `Region.OBJECT` is the union of those boxes, in pixels."""
        is_edited = np.full(pixels.shape[:2], self.region is not Region.OBJECT, np.uint8)
        for left, top, right, bottom in np.rint(boxes_xyxy).clip(0).astype(int):
            is_edited[top:bottom, left:right] = self.region is not Region.BACKGROUND
        edited = self._change_pixels(pixels, boxes_xyxy[0])
        if self.control_degrees:
            rotation = np.eye(3)
            plane = slice(1, 3) if self.is_chromatic else slice(0, 2)
            rotation[plane, plane] = _build_rotation_matrix(self.control_degrees)
            if not self.is_chromatic:
                rotation[1, 0] *= _CHROMA_PER_INTENSITY
            changes = cv2.subtract(edited, pixels, dtype=cv2.CV_32F)
            rotated_changes = cv2.transform(changes, _OPPONENT_AXES.T @ rotation @ _OPPONENT_AXES)
            edited = cv2.add(pixels, rotated_changes, dtype=cv2.CV_8U)
        return np.asarray(cv2.copyTo(edited, is_edited, pixels.copy()), np.uint8)

    def _change_pixels(self, pixels: Pixels, box_xyxy: Floats) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class ColorTransfer(PixelEdit):
    """Maps each CIELAB channel to `target + gain * (value - source)` (Reinhard et al., 2001), in OpenCV's 8 bits."""

    sources: Triple
    targets: Triple
    gains: Triple

    def _change_pixels(self, pixels: Pixels, box_xyxy: Floats) -> Array:
        table = np.rint(self.targets + self.gains * (np.arange(256.0)[:, None, None] - self.sources))
        lab = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB), table.clip(0, 255).astype(np.uint8))
        return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


@dataclass(frozen=True)
class DetailGain(PixelEdit):
    """Multiplies the detail that a Gaussian blur removes by `gain`, so that 0 blurs and more than 1 sharpens."""

    sigmas_xy: tuple[float, float]
    """In pixels of an image whose longer side is `SHARPNESS_SIDE`."""
    gain: float

    def _change_pixels(self, pixels: Pixels, box_xyxy: Floats) -> Array:
        return _scale_detail(pixels, self.sigmas_xy, self.gain)


@dataclass(frozen=True)
class DirectionalDetail(PixelEdit):
    """Multiplies the fine edges of one orientation by `gain`, and blurs those of the other."""

    sigma: float
    """As in `DetailGain`."""
    gain: float
    is_vertical: bool
    """Whether the vertical edges are the ones that are amplified."""

    def _change_pixels(self, pixels: Pixels, box_xyxy: Floats) -> Array:
        sigmas_xy = (self.sigma, 0.0) if self.is_vertical else (0.0, self.sigma)
        return _scale_detail(_scale_detail(pixels, sigmas_xy[::-1], 0), sigmas_xy, self.gain)


@dataclass(frozen=True)
class LightingRamp(PixelEdit):
    """Brightens the top of the image, or of the first box, by `level_count` and darkens the bottom equally."""

    level_count: float

    def _change_pixels(self, pixels: Pixels, box_xyxy: Floats) -> Array:
        extent = (0, len(pixels)) if self.region is Region.IMAGE else box_xyxy[1::2]
        ramp = np.rint(np.interp(np.arange(len(pixels)), extent, (self.level_count, -self.level_count)))
        rows = pixels.reshape(len(pixels), -1) + ramp.astype(np.int16)[:, None]
        return rows.clip(0, 255).astype(np.uint8).reshape(pixels.shape)


@dataclass(frozen=True)
class Warp:
    """Scales the axes, and then rotates, about the image's center. A negative scale mirrors."""

    scales_xy: tuple[float, float] = (1.0, 1.0)
    degrees: int = 0
    """Counterclockwise."""

    def list_controls(self) -> list[Self]:
        """Return the scalings of equal area that do not change the aspect ratio in the same direction."""
        scale_x, scale_y = self.scales_xy
        uniform = (scale_x * scale_y) ** 0.5
        scales = [(scale_y, scale_x), (-scale_y, scale_x), (uniform, uniform), (-uniform, uniform), (-1.0, 1.0)]
        return [replace(self, scales_xy=scales_xy) for scales_xy in scales]

    @property
    def follows_object(self) -> bool:
        """Whether it is shifted to keep one object visible. A rotation serves all objects of its image."""
        return max(map(abs, self.scales_xy)) > 1 and not self.degrees

    def apply(self, pixels: Pixels, boxes_xyxy: Floats, visible_box_index: int | None = None) -> tuple[Pixels, Floats]:
        """Return the warped image, and the boxes of the warped ellipses that `boxes_xyxy` enclose.

        With `follows_object`, the box at `visible_box_index` stays inside the image.
        """
        size = np.array(pixels.shape[1::-1])
        warped_size = size[::-1] if self.degrees % 180 == 90 else size
        linear = _build_rotation_matrix(self.degrees) * self.scales_xy
        centers = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:] - size) / 2 @ linear.T + warped_size / 2
        radii = np.sqrt(((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) / 2) ** 2 @ linear.T**2)
        shift = np.zeros(2)
        if self.follows_object and visible_box_index is not None:
            margins = np.minimum(radii[visible_box_index], warped_size / 2)
            shift = centers[visible_box_index].clip(margins, warped_size - margins) - centers[visible_box_index]
        matrix = np.column_stack([linear, (warped_size - 1 - linear @ (size - 1)) / 2 + shift])
        warped: Array = pixels
        if self.scales_xy != IDENTITY.scales_xy or self.degrees not in (0, *_ROTATION_CODES):
            warped = cv2.warpAffine(pixels, matrix, warped_size.tolist(), borderMode=cv2.BORDER_REFLECT)
        elif self.degrees:
            warped = cv2.rotate(pixels, _ROTATION_CODES[self.degrees])
        warped_boxes_xyxy = np.hstack([centers + shift - radii, centers + shift + radii]).clip(
            0, np.tile(warped_size, 2)
        )
        return np.asarray(warped, np.uint8), warped_boxes_xyxy


type Edit = PixelEdit | Warp

IDENTITY = Warp()


def _scale_detail(pixels: Array, sigmas_xy: tuple[float, float], gain: float) -> Array:
    sigmas = np.maximum(np.array(sigmas_xy) * max(pixels.shape[:2]) / SHARPNESS_SIDE, 0.1)
    # On 8-bit pixels, `GaussianBlur` uses fixed-point arithmetic, which is up to twice as slow.
    x_kernel, y_kernel = (cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F) for sigma in sigmas)
    blurred = cv2.sepFilter2D(pixels, -1, x_kernel, y_kernel)
    return cv2.addWeighted(pixels, gain, blurred, 1 - gain, 0)


def _build_rotation_matrix(degrees: float) -> Floats:
    return np.asarray(cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2])
