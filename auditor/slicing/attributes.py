"""Image statistics of a box, of its background and of its image. They need no model."""

import enum
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Array, Floats, Pixels


class Region(enum.Enum):
    OBJECT = enum.auto()
    BACKGROUND = enum.auto()
    IMAGE = enum.auto()


class Color(enum.Enum):
    """Its statistic is the fraction of a region's pixels that have this color."""

    RED = enum.auto()
    ORANGE = enum.auto()
    YELLOW = enum.auto()
    GREEN = enum.auto()
    CYAN = enum.auto()
    BLUE = enum.auto()
    PURPLE = enum.auto()
    PINK = enum.auto()
    BLACK = enum.auto()
    GRAY = enum.auto()
    WHITE = enum.auto()


class Measure(enum.Enum):
    BRIGHTNESS = enum.auto()
    SATURATION = enum.auto()
    CONTRAST = enum.auto()
    """The standard deviation of the lightness."""
    TEXTURE = enum.auto()
    """The mean magnitude of the lightness gradient."""
    SHARPNESS = enum.auto()
    """The reciprocal of the edges' Gaussian width, in pixels of an image whose longer side is `SHARPNESS_SIDE`."""
    REDNESS = enum.auto()
    """CIELAB's a*."""
    YELLOWNESS = enum.auto()
    """CIELAB's b*."""
    VERTICAL_EDGES = enum.auto()
    """From -1 if all edges are horizontal to 1 if all are vertical."""
    DIAGONAL_EDGES = enum.auto()
    """From -1 if all edges are parallel to an axis to 1 if all are diagonal."""
    TOP_LIGHTING = enum.auto()
    """The lightness of the upper half less that of the lower half."""
    ASPECT_RATIO = enum.auto()
    """Width over height."""
    SEPARATION = enum.auto()
    """The CIELAB distance between the mean colors of the object and of its background."""


class Attribute(NamedTuple):
    region: Region
    statistic: Color | Measure


_BOX_MEASURES = (Measure.ASPECT_RATIO, Measure.SEPARATION)
_LAYOUT_MEASURES = (Measure.VERTICAL_EDGES, Measure.DIAGONAL_EDGES, Measure.TOP_LIGHTING)
_REGION_STATISTICS = (*Color, *(measure for measure in Measure if measure not in (*_BOX_MEASURES, Measure.SHARPNESS)))
ATTRIBUTES = (
    *(Attribute(region, statistic) for region in Region for statistic in _REGION_STATISTICS),
    *(Attribute(region, Measure.SHARPNESS) for region in Region),
    *(Attribute(Region.OBJECT, measure) for measure in _BOX_MEASURES),
)
"""The columns that `measure_attributes` returns."""

MIN_VISIBLE_COLOR_FRACTION = 0.1
SHARPNESS_SIDE = 448
_DENOISING_SIGMA = 0.8
"""Without it, JPEG artifacts would make a heavily blurred image measure as sharp as a slightly blurred one."""
_CROP_SIDE = 40
_IMAGE_SIDE = 192
_BACKGROUND_MARGIN = 0.5
"""On each side of a box, as a fraction of the geometric mean of its sides."""
_MAX_BOX_FRACTION = 0.9
"""The border of a background crop counts as background even if the box covers it."""
_HUE_CENTERS = (0, 28, 56, 115, 180, 220, 275, 320, 360)
"""In degrees, for the chromatic members of `Color`, and for red again."""
_HUE_WEIGHTS = np.array(
    [np.interp(np.arange(256) * 360 / 256, _HUE_CENTERS, np.append(row, row[0])) for row in np.eye(8)], np.float32
).T
_CELL_CENTERS = (np.arange(_CROP_SIDE) + 0.5) / _CROP_SIDE
_OBJECT_WEIGHTS = np.clip(1.1 - np.hypot(*np.meshgrid(2 * _CELL_CENTERS - 1, 2 * _CELL_CENTERS - 1)) ** 2, 0, None)
"""The corners of a box seldom belong to its object."""


def is_descriptive(attribute: Attribute, *, is_high: bool) -> bool:
    """Whether the items with high, or low, values of `attribute` look alike.

    The absence of a color or of diagonal edges does not describe a group. The layout of a background follows whichever
    objects lie in it.
    """
    if attribute.region is Region.BACKGROUND and attribute.statistic in _LAYOUT_MEASURES:
        return False
    return is_high or not (isinstance(attribute.statistic, Color) or attribute.statistic is Measure.DIAGONAL_EDGES)


def measure_attributes(pixels: Pixels, boxes_xyxy: Floats) -> Floats:
    """Return shape `[len(boxes_xyxy), len(ATTRIBUTES)]`. The boxes are in fractions of the image's width and height."""
    image_size = np.array(pixels.shape[1::-1])
    boxes_xyxy = boxes_xyxy.clip(0, 1) * np.tile(image_size, 2)
    box_sizes = np.maximum(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 1)
    margins = _BACKGROUND_MARGIN * np.sqrt(box_sizes.prod(axis=1, keepdims=True))
    windows_xyxy = (boxes_xyxy + margins * [-1, -1, 1, 1]).clip(0, np.tile(image_size, 2))

    objects = _measure_regions(_crop_boxes(pixels, boxes_xyxy), _OBJECT_WEIGHTS[None])
    backgrounds = _measure_regions(_crop_boxes(pixels, windows_xyxy), _mask_backgrounds(boxes_xyxy, windows_xyxy))
    thumbnail = cv2.resize(pixels, (_IMAGE_SIDE, _IMAGE_SIDE), interpolation=cv2.INTER_AREA)
    image = _measure_regions(thumbnail[None], np.ones((1, _IMAGE_SIDE, _IMAGE_SIDE)))

    lab_columns = [_REGION_STATISTICS.index(name) for name in (Measure.BRIGHTNESS, Measure.REDNESS, Measure.YELLOWNESS)]
    separations = np.linalg.norm((objects - backgrounds)[:, lab_columns], axis=1)
    sharpness = _measure_sharpness(pixels, boxes_xyxy, windows_xyxy)
    columns = [objects, backgrounds, image.repeat(len(objects), axis=0), sharpness]
    return np.column_stack([*columns, box_sizes[:, 0] / box_sizes[:, 1], separations]).astype(np.float32)


def _measure_sharpness(pixels: Pixels, boxes_xyxy: Floats, windows_xyxy: Floats) -> Floats:
    """Return `[boxes, len(Region)]`. The crops of the other statistics are too small to show blur.

    Across an edge of Gaussian width w, the energy of the second derivative is that of the first divided by 2w².
    """
    scale = SHARPNESS_SIDE / max(pixels.shape[:2])
    size = [max(round(side * scale), 2) for side in pixels.shape[1::-1]]
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    resized = cv2.resize(gray, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    resized = cv2.GaussianBlur(resized, (0, 0), _DENOISING_SIGMA)
    gradient_x, gradient_y = (cv2.Sobel(resized, cv2.CV_32F, *axes, ksize=1, scale=0.5) for axes in ((1, 0), (0, 1)))
    first_energies = gradient_x**2 + gradient_y**2
    integral = cv2.integral(cv2.merge([first_energies, cv2.Laplacian(resized, cv2.CV_32F) ** 2]), sdepth=cv2.CV_64F)

    def sum_energies(regions_xyxy: Floats) -> Floats:
        left, top, right, bottom = np.rint(regions_xyxy * scale).clip(0, size * 2).astype(int).T
        return np.asarray(integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left])

    objects = sum_energies(boxes_xyxy)
    sums = np.stack(
        [objects, sum_energies(windows_xyxy) - objects, np.broadcast_to(integral[-1, -1], objects.shape)], 1
    )
    sums += 1e-4 * integral[-1, -1] + 1e-6  # an empty region gets its image's value
    return np.asarray(np.sqrt(2 * sums[..., 1] / sums[..., 0]))


def _crop_boxes(pixels: Pixels, boxes_xyxy: Floats) -> Pixels:
    height, width = pixels.shape[:2]
    starts = np.minimum(boxes_xyxy[:, :2], [width - 1, height - 1]).astype(int)
    stops = np.maximum(np.ceil(boxes_xyxy[:, 2:]).astype(int), starts + 1)
    crops = [pixels[top:bottom, left:right] for (left, top), (right, bottom) in zip(starts, stops, strict=True)]
    return np.stack([cv2.resize(crop, (_CROP_SIDE, _CROP_SIDE), interpolation=cv2.INTER_AREA) for crop in crops])


def _mask_backgrounds(boxes_xyxy: Floats, windows_xyxy: Floats) -> Floats:
    """Return `[boxes, side, side]`: 1 where the crop of a window is outside its box."""
    window_sizes = np.maximum(windows_xyxy[:, 2:] - windows_xyxy[:, :2], 1e-6)
    fractions = (boxes_xyxy - np.tile(windows_xyxy[:, :2], 2)) / np.tile(window_sizes, 2)
    is_inside = (fractions[:, :2, None] < _CELL_CENTERS) & (fractions[:, 2:, None] > _CELL_CENTERS)
    is_box = is_inside[:, 1, :, None] & is_inside[:, 0, None, :]
    is_interior = np.abs(2 * _CELL_CENTERS - 1) < _MAX_BOX_FRACTION
    is_box[is_box.mean(axis=(1, 2)) > _MAX_BOX_FRACTION] &= np.outer(is_interior, is_interior)
    return np.asarray(~is_box, np.float32)


def _measure_regions(crops: Array, weights: Floats) -> Floats:
    """Return `[crops, len(_REGION_STATISTICS)]`, for RGB `crops` and pixel `weights` of shape `[crops or 1, h, w]`."""
    weights = (weights / weights.sum(axis=(1, 2), keepdims=True)).astype(np.float32)

    def compute_mean(values: Array) -> Floats:
        return np.asarray((values * weights).sum(axis=(1, 2)))

    def convert_colors(code: int) -> Array:
        return np.moveaxis(cv2.cvtColor(np.concatenate(crops), code).reshape(crops.shape), -1, 0)

    hue, saturation, value = convert_colors(cv2.COLOR_RGB2HSV_FULL)
    lightness, redness, yellowness = convert_colors(cv2.COLOR_RGB2LAB) / np.float32(255)
    chroma = saturation * (value / np.float32(255**2))
    chromatic_weights = np.clip((chroma - 0.06) / 0.24, 0, 1)
    hue_fractions = np.einsum("nhw,nhwc->cn", chromatic_weights * weights, _HUE_WEIGHTS[hue])
    black, white = np.clip((0.35 - lightness) / 0.2, 0, 1), np.clip((lightness - 0.65) / 0.2, 0, 1)
    neutral_fractions = [compute_mean((1 - chromatic_weights) * level) for level in (black, 1 - black - white, white)]

    gradient_y, gradient_x = np.gradient(lightness, axis=(1, 2))
    magnitudes = np.hypot(gradient_x, gradient_y) + np.float32(1e-6)
    cosines = (gradient_x**2 - gradient_y**2) / magnitudes**2  # of twice the gradient's angle
    brightness = compute_mean(lightness)
    deviations = lightness - brightness[:, None, None]
    texture = compute_mean(magnitudes)
    row_signs = np.sign(np.linspace(1, -1, crops.shape[1], dtype=np.float32))[:, None]
    measures = {
        Measure.BRIGHTNESS: brightness,
        Measure.SATURATION: compute_mean(chroma),
        Measure.CONTRAST: np.sqrt(compute_mean(deviations**2)),
        Measure.TEXTURE: texture,
        Measure.REDNESS: 2.55 * (compute_mean(redness) - 128 / 255),
        Measure.YELLOWNESS: 2.55 * (compute_mean(yellowness) - 128 / 255),
        Measure.VERTICAL_EDGES: compute_mean(magnitudes * cosines) / texture,
        Measure.DIAGONAL_EDGES: compute_mean(magnitudes * (1 - 2 * cosines**2)) / texture,
        Measure.TOP_LIGHTING: 2 * compute_mean(deviations * row_signs),
    }
    statistics = dict(zip(Color, [*hue_fractions, *neutral_fractions], strict=True)) | measures
    return np.column_stack([statistics[statistic] for statistic in _REGION_STATISTICS])
