"""Decides whether two images with similar fingerprints are copies of one picture.

Resizing and compression leave a small residual everywhere. Different images of one scene differ either in one region,
such as a defect, or in their sensor noise. Plain images differ in neither, so a copy must also share enough detail.
Intensities are in 8-bit levels, and lengths in pixels of the common size.
"""

import enum

import cv2
import numpy as np

from auditor.core.arrays import Array, Floats, Pixels
from auditor.core.image_file import ImageFile
from auditor.core.images import read_image
from auditor.integrity.shared_detail import has_shared_detail

_MAX_SIDE = 1024
_THUMBNAIL_SIDE = 64
_RGB_TO_LUMA = np.array([[0.299, 0.587, 0.114]], np.float32)
_RGB_TO_CHROMA = np.array([[-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)

_MAX_GAIN = 1.4
_MAX_MEAN_SHIFT = 48
_CLIPPING_MARGIN = 4
_MIN_FITTED_DEVIATION = 2

_LUMA_SIGMA = 1.2
_ICON_LUMA_SIGMA = 0.9
"""Two handwritten digits of 28 pixels can differ by less than a pixel everywhere."""
_MAX_ICON_SIDE = 32
_LUMA_TOLERANCE = 4.0
_MEDIAN_RESIDUAL_FACTOR = 12.0
_MAX_MEDIAN_RESIDUAL = 2.0
_MEAN_SHIFT_FACTOR = 0.35
_EDGE_FACTOR = 0.05
_RESAMPLED_EDGE_FACTOR = 0.4
_CHROMA_SIGMA = 3.0
_CHROMA_TOLERANCE = 12.0
_CHROMA_EDGE_FACTOR = 0.4

_NOISE_TILE_SIDE = 8
_MIN_NOISE_DEVIATION = 0.25
_NOISE_QUANTILE = 0.25
_MIN_SHARED_NOISE_FRACTION = 0.15


class Match(enum.Enum):
    DIFFERENT = "different"
    COPY = "copy"
    REORIENTED_COPY = "reoriented copy"
    """Flipped, or rotated by a multiple of 90 degrees."""


def compare_images(image: ImageFile, reference: ImageFile) -> Match:
    """Raise `DataError` if either image cannot be decoded."""
    return compare_pixels(read_image(image.path, 2 * _MAX_SIDE), read_image(reference.path, 2 * _MAX_SIDE))


def compare_pixels(pixels: Pixels, reference_pixels: Pixels) -> Match:
    """Compare two RGB images at the smaller of their sizes, in the orientation that fits best."""
    if np.array_equal(pixels, reference_pixels):
        return Match.COPY
    orientation_index = _find_orientation(pixels, reference_pixels)
    pixels = np.ascontiguousarray(_orient_image(pixels, orientation_index))
    common_shape = np.minimum(pixels.shape[:2], reference_pixels.shape[:2])
    height, width = np.ceil(common_shape * min(_MAX_SIDE / common_shape.max(), 1)).astype(int).tolist()
    resized_images = (_resize_image(image, width, height) for image in (pixels, reference_pixels))
    dark, bright = sorted(resized_images, key=np.mean)
    mean_shift = float(bright.mean() - dark.mean())
    gain, offset = _fit_brightness(dark, bright)
    if mean_shift > _MAX_MEAN_SHIFT or not 1 / _MAX_GAIN < gain < _MAX_GAIN:
        return Match.DIFFERENT

    # Either image may have lost the shadows or highlights that the other has.
    shared_range = (max(offset, 0), min(255 * gain + offset, 255))
    first, second = (np.clip(image, *shared_range) for image in (dark * gain + offset, bright))
    lumas = [np.asarray(cv2.transform(image, _RGB_TO_LUMA), np.float32) for image in (first, second)]
    edge_factor = _EDGE_FACTOR if pixels.shape == reference_pixels.shape else _RESAMPLED_EDGE_FACTOR
    if (
        _has_luma_difference(lumas[0], lumas[1], _LUMA_TOLERANCE + _MEAN_SHIFT_FACTOR * mean_shift, edge_factor)
        or _has_independent_noise(lumas[0], lumas[1])
        or _has_chroma_difference(first, second)
        or not has_shared_detail(lumas[0], lumas[1])
    ):
        return Match.DIFFERENT
    return Match.REORIENTED_COPY if orientation_index else Match.COPY


def _orient_image(image: Array, orientation_index: int) -> Array:
    """The three bits of `orientation_index` select a transposition and a flip of each axis."""
    image = image.swapaxes(0, 1) if orientation_index & 4 else image
    return image[:: -1 if orientation_index & 2 else 1, :: -1 if orientation_index & 1 else 1]


def _find_orientation(pixels: Pixels, reference_pixels: Pixels) -> int:
    thumbnail, reference_thumbnail = (
        _resize_image(image, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE) for image in (pixels, reference_pixels)
    )
    return int(np.argmin([(_orient_image(thumbnail, index) - reference_thumbnail).var() for index in range(8)]))


def _fit_brightness(dark: Floats, bright: Floats) -> tuple[float, float]:
    """Return the gain and offset that map `dark` to `bright`, from the values that neither has clipped."""
    step = max(min(dark.shape[:2]) // _THUMBNAIL_SIDE, 1)
    dark_values, bright_values = (_smooth_image(image, 1)[::step, ::step].ravel() for image in (dark, bright))
    neighborhood = np.ones((3, 3), np.uint8)
    is_clipped = (cv2.erode(dark, neighborhood)[::step, ::step] < _CLIPPING_MARGIN) | (
        cv2.dilate(bright, neighborhood)[::step, ::step] > 255 - _CLIPPING_MARGIN
    )
    # In a drawing or a scan, nearly every value is next to a clipped one.
    is_fitted = ~is_clipped.ravel() | (is_clipped.mean() > 0.9)
    dark_values, bright_values = dark_values[is_fitted], bright_values[is_fitted]
    gain = float(bright_values.std() / dark_values.std()) if dark_values.std() > _MIN_FITTED_DEVIATION else 1.0
    return gain, float(bright_values.mean() - gain * dark_values.mean())


def _has_luma_difference(first: Floats, second: Floats, base_tolerance: float, edge_factor: float) -> bool:
    """The tolerance grows with the compression error of the whole image, and along edges that both images have."""
    sigma = _LUMA_SIGMA if min(first.shape) > _MAX_ICON_SIDE else _ICON_LUMA_SIGMA
    residual = _smooth_image(first - second, sigma)
    fine_residual = residual - _smooth_image(residual, 2 * sigma)  # a smooth difference is not compression error
    median_residual = min(float(np.median(np.abs(fine_residual[::3, ::3]))), _MAX_MEDIAN_RESIDUAL)
    edge_tolerance = edge_factor * _compute_shared_contrast(first, second, 5)
    return bool((np.abs(residual) > base_tolerance + _MEDIAN_RESIDUAL_FACTOR * median_residual + edge_tolerance).any())


def _has_chroma_difference(first_rgb: Floats, second_rgb: Floats) -> bool:
    """Codecs subsample chroma, so it is compared at a coarser scale."""
    first, second = (np.asarray(cv2.transform(image, _RGB_TO_CHROMA), np.float32) for image in (first_rgb, second_rgb))
    residual = np.abs(_smooth_image(first - second, _CHROMA_SIGMA))
    return bool((residual > _CHROMA_TOLERANCE + _CHROMA_EDGE_FACTOR * _compute_shared_contrast(first, second, 9)).any())


def _has_independent_noise(first: Floats, second: Floats) -> bool:
    """Test for two exposures of a static scene. In the smooth tiles of a copy, the fine detail is the original's."""
    bands = [_smooth_image(luma, 0.8) - _smooth_image(luma, 2) for luma in (first, second)]
    tile_counts = [max(side // _NOISE_TILE_SIDE, 1) for side in first.shape[::-1]]
    first_variances, second_variances, covariances = (
        np.asarray(cv2.resize(product, tile_counts, interpolation=cv2.INTER_AREA), np.float32)
        for product in (bands[0] ** 2, bands[1] ** 2, bands[0] * bands[1])
    )
    variances = np.minimum(first_variances, second_variances)
    has_detail = variances > _MIN_NOISE_DEVIATION**2
    if has_detail.mean() < _NOISE_QUANTILE:
        return False
    shared_fractions = covariances[has_detail] / variances[has_detail]
    return bool(np.quantile(shared_fractions, _NOISE_QUANTILE) < _MIN_SHARED_NOISE_FRACTION)


def _resize_image(pixels: Pixels, width: int, height: int) -> Floats:
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), np.float32)


def _smooth_image(image: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _compute_shared_contrast(first: Floats, second: Floats, window_side: int) -> Floats:
    """Return the lesser of the two images' ranges around each pixel, so that a defect does not excuse itself."""
    window = np.ones((window_side, window_side), np.uint8)
    first_range, second_range = (cv2.morphologyEx(image, cv2.MORPH_GRADIENT, window) for image in (first, second))
    return np.asarray(np.minimum(first_range, second_range), np.float32)
