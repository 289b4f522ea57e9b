"""Rasterizes segmentations: many at once to run lengths, or one object's to pixels."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats
from auditor.core.errors import DataError
from auditor.core.images import MAX_PIXEL_COUNT
from auditor.core.shapes import Masks
from auditor.core.shapes.masks import MaskError
from auditor.datasets.coordinate_transform import (
    DEFAULT_ORIENTATION,
    CoordinateTransform,
    format_size,
    has_same_aspect_ratio,
)
from auditor.datasets.dataset import Sample
from auditor.datasets.image_lookup import IMAGE_DIRECTORY_FIX
from auditor.datasets.parsing import pause_garbage_collection
from auditor.datasets.segmentation import (
    SEGMENTATION_ERRORS,
    RunLengthEncoding,
    Segmentation,
    decode_polygons,
    decode_segmentation,
)

_PLACEHOLDER_SIZE = (1, 1)


class RasterizedMasks(NamedTuple):
    masks: Masks
    is_valid: Bools
    """False where the segmentation is absent or corrupt, or the image size is unknown. That mask is empty."""


@pause_garbage_collection()
def rasterize_segmentations(
    segmentations: Sequence[Segmentation | None], image_sizes: Sequence[tuple[int, int] | None]
) -> RasterizedMasks:
    """Return a mask for each segmentation, with the width and height at the same index of `image_sizes`."""
    sizes = [
        size if size and min(size) > 0 and size[0] * size[1] <= MAX_PIXEL_COUNT else _PLACEHOLDER_SIZE
        for size in image_sizes
    ]
    strings = [b""] * len(sizes)  # An empty string is corrupt.
    polygons_by_index: dict[int, list[Floats]] = {}
    for index, (segmentation, size) in enumerate(zip(segmentations, sizes, strict=True)):
        if segmentation is None or size is _PLACEHOLDER_SIZE:
            continue
        try:
            if (polygons := decode_polygons(segmentation)) is None:
                strings[index] = _convert_encoding(segmentation, size)
            elif any(len(polygon) for polygon in polygons):
                polygons_by_index[index] = polygons
        except SEGMENTATION_ERRORS:
            continue

    def set_polygons(mask_polygons: dict[int, list[Floats]]) -> None:
        masks = Masks.from_polygons(list(mask_polygons.values()), [sizes[index] for index in mask_polygons])
        for index, string in zip(mask_polygons, masks.strings, strict=True):
            strings[index] = string

    set_polygons(polygons_by_index)
    is_valid = np.ones(len(sizes), bool)
    try:
        return RasterizedMasks(Masks.from_strings(strings, sizes), is_valid)
    except MaskError as error:
        is_valid[error.mask_indexes] = False
        set_polygons({index: [] for index in error.mask_indexes.tolist()})
        return RasterizedMasks(Masks.from_strings(strings, sizes), is_valid)


def measure_bounding_boxes(encodings: Sequence[bytes]) -> Floats:
    """Return the `[N, 4]` boxes around segmentations, in their own coordinates. A corrupt one gives NaN."""
    boxes_xyxy = np.full((len(encodings), 4), np.nan)
    sizes_by_index = {}
    for index, encoded in enumerate(encodings):
        with contextlib.suppress(*SEGMENTATION_ERRORS):
            decoded = decode_segmentation(encoded)
            if isinstance(decoded, RunLengthEncoding):
                sizes_by_index[index] = decoded.size[::-1]
            else:
                points_xy = np.concatenate(decoded)
                boxes_xyxy[index] = *points_xy.min(axis=0), *points_xy.max(axis=0)
    segmentations = [Segmentation(encodings[index]) for index in sizes_by_index]
    masks, is_valid = rasterize_segmentations(segmentations, list(sizes_by_index.values()))
    boxes_xyxy[list(sizes_by_index)] = np.where(is_valid[:, None], masks.boxes_xyxy, np.nan)
    return boxes_xyxy


def build_object_mask(sample: Sample, annotation_index: int) -> Bools:
    """Return the mask of one object in the EXIF-oriented image, with shape `[height, width]`.

    If the object has no segmentation, or one that covers no pixel, the mask is its box and has at least one pixel.

    Raises:
        DataError: If the image size is unknown or the segmentation is corrupt.
    """
    if sample.size is None:
        raise DataError(sample.name, "the image size is unknown", IMAGE_DIRECTORY_FIX)
    segmentation = sample.annotations.segmentations[annotation_index] if sample.annotations.segmentations else None
    try:
        mask = _rasterize_segmentation(segmentation, sample.size) if segmentation else np.zeros(sample.size[::-1], bool)
    except SEGMENTATION_ERRORS as error:
        cause = f"the segmentation of object {annotation_index + 1} cannot be decoded: {error}"
        raise DataError(sample.name, cause, "Correct the segmentation, or export the annotations again.") from error
    if not mask.any():
        min_xy, max_xy = np.rint(sample.annotations.boxes_xyxy[annotation_index]).reshape(2, 2)
        x1, y1 = min_xy.clip(0, np.subtract(sample.size, 1)).astype(int)
        x2, y2 = max_xy.clip((x1 + 1, y1 + 1), sample.size).astype(int)
        mask[y1:y2, x1:x2] = True
    return mask


def _rasterize_segmentation(segmentation: Segmentation, image_size: tuple[int, int]) -> Bools:
    if (polygons := decode_polygons(segmentation)) is None:
        return Masks.from_strings([_convert_encoding(segmentation, image_size)], image_size).rasterize(0, image_size)
    return Masks.from_polygons([polygons], image_size).rasterize(0, image_size)


def _convert_encoding(segmentation: Segmentation, image_size: tuple[int, int]) -> bytes:
    """Return a run-length encoding as a compressed string for `image_size`. One that already is that is not checked."""
    encoding = decode_segmentation(segmentation.encoded)
    assert isinstance(encoding, RunLengthEncoding)
    transform = segmentation.transform
    is_upright = transform is None or transform.orientation == DEFAULT_ORIENTATION
    if is_upright and encoding.size[::-1] == image_size and not encoding.patch_origin_xy:
        return encoding.counts.encode() if isinstance(encoding.counts, str) else encoding.to_masks().strings[0]

    annotated_size = transform.annotated_size if transform else image_size
    height, width = encoding.size
    if max(height * width, annotated_size[0] * annotated_size[1]) > MAX_PIXEL_COUNT:
        raise ValueError(f"expected at most {MAX_PIXEL_COUNT:,} pixels, got {width}×{height}")
    masks = encoding.to_masks()
    if encoding.patch_origin_xy:
        patch = masks.rasterize(0, encoding.size).T
        size = (round(annotated_size[0]), round(annotated_size[1]))
        masks = Masks.from_patches([patch], np.clip([encoding.patch_origin_xy], 0, size), size)
        if transform is None:
            return masks.strings[0]
        width, height = size
    elif not has_same_aspect_ratio((width, height), annotated_size):
        raise ValueError(f"expected the aspect ratio of {format_size(annotated_size)}, got {width}×{height}")
    mask = (transform or CoordinateTransform(image_size, image_size)).map_mask(masks.rasterize(0, (width, height)))
    return Masks.from_dense(mask[None]).strings[0]
