"""Encodes the explorer's images within a budget of bytes."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from auditor.core.arrays import Floats, Pixels
from auditor.core.errors import DataError
from auditor.core.images import read_image, read_image_header
from auditor.engine.parallel import count_cores, map_parallel
from auditor.presentation.figures import FigureBuilder, encode_jpeg
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.explorer import NO_INDEX, ImageColumns, ImageTile
from auditor.reports.renderers.cropping import compute_crop_xyxy

PREFERRED_IMAGE_COUNT = 400
"""More images would each be too small to enlarge, so there are more only if links need them, or if they are small."""
_MIN_SIDE = 96
_MAX_SIDE = 1280
_JPEG_QUALITY = 68
_BYTES_PER_SQUARED_SIDE = 0.09
"""Of a typical 4:3 photo at `_JPEG_QUALITY`."""
_MAX_OVERSHOOT = 1.25
_DETAIL_SIDE = 200
_MAX_DETAIL_COUNT = 6
_DETAIL_BUDGET_FRACTION = 0.4
_MIN_LEGIBLE_SIDE = 32
_MIN_DETAIL_GAIN = 1.8
"""A detail tile is worth its bytes only if it multiplies the resolution by this."""
_MAX_BATCH_SIZE = 32
"""The images of a batch get equal allowances, so the result does not depend on the number of cores."""
_BATCH_FRACTION = 0.125
"""Of the remaining bytes, so that a batch that exceeds its allowance takes little from later images."""
_MAX_WORKER_COUNT = 8
"""Each may hold a whole decoded image."""

type _EncodedTile = tuple[tuple[int, int, int, int], bytes]


def encode_tiles(
    index: EntryIndex, paths: Mapping[int, Path], figures: FigureBuilder, byte_budget: float, planned_count: int
) -> ImageColumns:
    """Return the explorer's images with their tiles. An image that cannot be decoded gets none.

    Args:
        index: The explorer's entries.
        paths: The image files by image index, in descending order of priority.
        figures: Receives the encoded files.
        byte_budget: For all tiles. It may be infinite.
        planned_count: The number of leading images that share `byte_budget`. Later ones get what those leave.
    """
    images = index.explorer.images
    widths = images.widths.copy()
    heights = images.heights.copy()
    boxes_by_image = _collect_error_boxes(index, list(paths))
    tiles = {}
    worker_count = min(count_cores(), _MAX_WORKER_COUNT)
    remaining_bytes = byte_budget
    unplanned_allowance = byte_budget / max(planned_count, PREFERRED_IMAGE_COUNT)

    def encode_image(image_index: int, allowance: float) -> list[_EncodedTile]:
        try:
            width, height, _ = read_image_header(paths[image_index])
            widths[image_index], heights[image_index] = width, height
            boxes_xyxy = boxes_by_image.get(image_index, [])
            return _encode_image(paths[image_index], (width, height), boxes_xyxy, max(allowance, 1))
        except DataError:
            return []

    image_indexes = list(paths)
    rank = 0
    while rank < len(image_indexes):
        if rank < planned_count:
            allowance = remaining_bytes / (planned_count - rank)
            batch_size = max(min(_MAX_BATCH_SIZE, int(_BATCH_FRACTION * (planned_count - rank))), 1)
        elif (allowance := unplanned_allowance) <= remaining_bytes:
            batch_size = max(int(min(_MAX_BATCH_SIZE, _BATCH_FRACTION * remaining_bytes / allowance)), 1)
        else:
            break
        batch = image_indexes[rank : rank + batch_size]
        rank += len(batch)
        encoded = map_parallel(functools.partial(encode_image, allowance=allowance), batch, worker_count)
        for image_index, contents in zip(batch, encoded, strict=True):
            if contents:
                tiles[image_index] = tuple(ImageTile(figures.add_file(data, "jpg"), box) for box, data in contents)
                remaining_bytes -= sum(len(content) for _, content in contents)
    return structs.replace(images, widths=widths, heights=heights, tiles=tiles)


def _collect_error_boxes(index: EntryIndex, image_indexes: Sequence[int]) -> dict[int, list[Floats]]:
    entries = index.explorer.entries
    boxes_xyxy = np.reshape(index.explorer.shapes.boxes_xyxy, (-1, 4))
    boxes_by_image: dict[int, list[Floats]] = {}
    for row in np.flatnonzero(index.is_error & np.isin(index.image_indexes, image_indexes)).tolist():
        shape_index = max(entries.true_shape_indexes[row], entries.predicted_shape_indexes[row])
        if shape_index != NO_INDEX:
            boxes_by_image.setdefault(entries.image_indexes[row], []).append(boxes_xyxy[shape_index])
    return boxes_by_image


def _encode_image(
    path: Path, size: tuple[int, int], boxes_xyxy: Sequence[Floats], allowance: float
) -> list[_EncodedTile]:
    """Return the region and content of each tile: the whole image, then those of `boxes_xyxy` that it would blur."""
    side = float(np.clip(math.sqrt(allowance / _BYTES_PER_SQUARED_SIDE), _MIN_SIDE, _MAX_SIDE))
    scale = side / max(size)
    small_boxes = [
        box
        for box in boxes_xyxy
        if scale * _MIN_DETAIL_GAIN <= 1 and scale * max(box[2:] - box[:2]) < _MIN_LEGIBLE_SIDE
    ]
    pixels = read_image(path, None if small_boxes else round(side))
    details = _encode_details(pixels, small_boxes, allowance * _DETAIL_BUDGET_FRACTION)
    overview_allowance = allowance - sum(len(content) for _, content in details)
    content = encode_jpeg(pixels, side, _JPEG_QUALITY)
    if len(content) > _MAX_OVERSHOOT * overview_allowance:
        side = min(side, max(size)) * math.sqrt(overview_allowance / len(content))
        content = encode_jpeg(pixels, max(side, _MIN_SIDE), _JPEG_QUALITY)
    return [((0, 0, *size), content), *details]


def _encode_details(pixels: Pixels, boxes_xyxy: Sequence[Floats], allowance: float) -> list[_EncodedTile]:
    details: list[_EncodedTile] = []
    for box in boxes_xyxy:
        if any((box[:2] >= region[:2]).all() and (box[2:] <= region[2:]).all() for region, _ in details):
            continue
        left, top, right, bottom = compute_crop_xyxy(box[None], pixels.shape[1], pixels.shape[0])
        content = encode_jpeg(pixels[top:bottom, left:right], _DETAIL_SIDE, _JPEG_QUALITY)
        allowance -= len(content)
        if allowance < 0 or len(details) == _MAX_DETAIL_COUNT:
            break
        details.append(((left, top, right, bottom), content))
    return details
