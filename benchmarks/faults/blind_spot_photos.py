"""Edits the color, background and pose of objects, independently of the auditor's own edits.

Each `draw_` function returns a function from the pixels, the sample and a class index or None to the edited pixels and
sample, and the `PixelStatistic` that the edit raises.
"""

from dataclasses import replace

import cv2
import numpy as np

from auditor.datasets.masks import build_object_mask

from .blind_spot_gate import CENTRAL_BOX_XYXY, DARKNESS, PixelStatistic, compute_hue_weights

_ANGLES = (-90, -45, -30, 30, 45, 90, 180, 180)


def get_boxes(sample):
    """Without box labels, the object is taken to fill the center of the photo."""
    return sample.annotations.boxes_xyxy if len(sample.annotations) else CENTRAL_BOX_XYXY * np.tile(sample.size, 2)


def _build_mask(sample, annotation_index):
    """Return the object's segmentation or, without one, the ellipse in its box."""
    if sample.annotations.segmentations and sample.annotations.segmentations[annotation_index]:
        return build_object_mask(sample, annotation_index)
    corner, opposite_corner = get_boxes(sample)[annotation_index].reshape(2, 2)
    ellipse = (tuple((corner + opposite_corner) / 2), tuple(np.maximum(opposite_corner - corner, 2)), 0)
    return cv2.ellipse(np.zeros(sample.size[::-1], np.uint8), ellipse, 1, -1).astype(bool)


def _build_class_mask(sample, class_index):
    is_filtered = class_index is not None and len(sample.annotations)
    indexes = np.flatnonzero(sample.annotations.labels == class_index) if is_filtered else range(len(get_boxes(sample)))
    return np.any([_build_mask(sample, index) for index in indexes], axis=0)


def _draw_tint(rng, opacity_range):
    """Move the pixels toward a random hue, and keep their shading."""
    hue = rng.uniform(0, 360)
    color = cv2.cvtColor(np.float32([[[hue, rng.uniform(0.5, 1), 1]]]), cv2.COLOR_HSV2RGB)[0, 0]
    opacity = rng.uniform(*opacity_range)

    def apply_tint(pixels):
        shades = 50 + 0.8 * cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        return cv2.addWeighted(pixels, 1 - opacity, (shades[..., None] * color).astype(np.uint8), opacity, 0)

    return apply_tint, PixelStatistic("color", compute_hue_weights(hue))


def _draw_darkening(rng, gain_range):
    gain = rng.uniform(*gain_range)
    return lambda pixels: cv2.convertScaleAbs(pixels, alpha=gain), DARKNESS


def _draw_blur(rng, sigma_range):
    sigma = rng.uniform(*sigma_range) / 640
    return lambda pixels: cv2.GaussianBlur(pixels, (0, 0), sigma * max(pixels.shape)), PixelStatistic("detail", sign=-1)


def _draw_pattern(rng):
    """Cover the pixels with stripes or a checkerboard."""
    period_fraction, is_checkerboard = rng.uniform(8, 24) / 640, rng.integers(2)

    def apply_pattern(pixels):
        period = max(round(period_fraction * max(pixels.shape)), 2)
        rows, columns = np.ogrid[: len(pixels), : pixels.shape[1]]
        is_covered = (rows // period + is_checkerboard * columns // period) % 2 == 0
        return np.where(is_covered[..., None], pixels // 4, pixels)

    return apply_pattern, PixelStatistic("detail")


def draw_object_edit(rng):
    change, statistic = _draw_tint(rng, (0.5, 0.9)) if rng.random() < 0.7 else _draw_darkening(rng, (0.15, 0.4))

    def edit_image(pixels, sample, class_index):
        return np.where(_build_class_mask(sample, class_index)[..., None], change(pixels), pixels), sample

    return edit_image, statistic


def draw_background_edit(rng):
    change, statistic = _draw_tint(rng, (0.5, 0.9)) if rng.random() < 0.7 else _draw_pattern(rng)

    def edit_image(pixels, sample, class_index):
        return np.where(_build_class_mask(sample, None)[..., None], pixels, change(pixels)), sample

    return edit_image, statistic


def draw_photo_edit(rng, is_severe=False):
    """Tint, darken or blur the whole photo. A severe edit can make the untouched model fail."""
    draw_change, ranges = (
        (_draw_tint, ((0.25, 0.6), (0.7, 1))),
        (_draw_darkening, ((0.25, 0.5), (0.05, 0.2))),
        (_draw_blur, ((2, 4), (4, 10))),
    )[rng.integers(3)]
    change, statistic = draw_change(rng, ranges[is_severe])
    return lambda pixels, sample, class_index: (change(pixels), sample), statistic


def draw_rotation(rng):
    """Rotate the photo and shrink it to fit, with reflected corners. A box follows the ellipse that it encloses."""
    angle = rng.choice(_ANGLES)

    def edit_image(pixels, sample, class_index):
        rotation = cv2.getRotationMatrix2D((0, 0), float(angle), 1)[:, :2]
        extent = np.abs(rotation) @ sample.size
        scale = max(sample.size) / extent.max()
        size = np.rint(scale * extent).astype(int)
        matrix = np.column_stack([scale * rotation, (size - scale * rotation @ sample.size) / 2])
        rotated = cv2.warpAffine(pixels, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT)
        corners = sample.annotations.boxes_xyxy.reshape(-1, 2, 2)
        centers = corners.mean(axis=1) @ matrix[:, :2].T + matrix[:, 2]
        radii = np.sqrt((np.diff(corners, axis=1)[:, 0] / 2) ** 2 @ matrix[:, :2].T ** 2)
        boxes_xyxy = np.hstack([centers - radii, centers + radii])
        annotations = replace(sample.annotations, boxes_xyxy=boxes_xyxy, segmentations=())
        return rotated, replace(sample, annotations=annotations, size=tuple(size.tolist()))

    return edit_image, PixelStatistic(f"rotation by {angle}")
