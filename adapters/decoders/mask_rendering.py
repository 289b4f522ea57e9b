"""Converts proposals' masks to binary masks in the image's pixels.

A map is interpolated bilinearly at the pixel centers, and only then thresholded. Only the pixels in a mask's *window*
are computed, so the cost follows the size of the object and not that of the image.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np

from auditor.adapters.resizing import ResizeTransform
from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.instances import Proposals
from auditor.core.jit import compile_kernel
from auditor.core.shapes import Masks

_PROBABILITY_THRESHOLD = 0.5


class MaskSampler(NamedTuple):
    """The masks of some proposals, on a lattice of the image's pixels."""

    maps: Floats
    coefficients: Floats
    first_map_indexes: Ints
    threshold: float
    frames_xyxy: Floats
    """Shape `[A, 4]`: the region of the lattice that each proposal's maps cover."""
    windows_xyxy: Ints
    """Shape `[A, 4]`: the lattice points outside which each mask is empty."""

    @classmethod
    def from_proposals(cls, proposals: Proposals, transform: ResizeTransform, stride: int = 1) -> Self:
        """Use the lattice whose point `i` is the pixel `i * stride + stride // 2` along each axis."""
        masks = proposals.masks
        assert masks is not None
        height, width = transform.input_size
        maps = np.ascontiguousarray(masks.maps, np.float32)
        threshold = 0.0 if masks.are_logits else _PROBABILITY_THRESHOLD
        windows_xyxy = transform.map_boxes_to_image(proposals.boxes_xyxy)
        frames_xyxy = np.tile(
            transform.map_points_to_image(np.array([[0, 0], [width, height]])).ravel(), (len(proposals), 1)
        )
        if masks.is_box_relative:
            # A box includes the pixel of its last coordinate, as in maskrcnn-benchmark.
            corners_xy = transform.map_points_to_image(proposals.boxes_xyxy.reshape(-1, 2, 2))
            frames_xyxy = np.floor(corners_xy).reshape(-1, 4) + np.array([0, 0, 1, 1])
            visible_xy = transform.map_points_to_image(np.reshape(transform.content_xyxy, (2, 2)))
            windows_xyxy = np.clip(frames_xyxy, np.tile(visible_xy[0], 2), np.tile(visible_xy[1], 2))
        elif not masks.are_logits:
            # The graph has pasted these masks, and they can extend beyond their boxes.
            extents_xyxy = [_find_extent(maps[index] > threshold) for index in masks.first_map_indexes]
            windows_xyxy = transform.map_boxes_to_image(np.reshape(extents_xyxy, (-1, 4)))
        first_center = stride // 2 + 0.5
        return cls(
            maps,
            np.ascontiguousarray(masks.coefficients, np.float32),
            masks.first_map_indexes,
            threshold,
            np.ascontiguousarray((frames_xyxy - first_center) / stride),
            np.ascontiguousarray(np.ceil((windows_xyxy - first_center) / stride), np.int64),
        )


def render_masks(proposals: Proposals, transform: ResizeTransform) -> Masks:
    """Return the mask of each of `proposals`, at the size of the image."""
    sampler = MaskSampler.from_proposals(proposals, transform)
    patches = (render_window(sampler, index) for index in range(len(proposals)))
    return Masks.from_patches(patches, sampler.windows_xyxy[:, :2], transform.image_size[::-1])


def _find_extent(mask: Bools) -> tuple[int, int, int, int]:
    """Return the bounding box of `mask`, with a margin of one pixel for the interpolation."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (left - 1, top - 1, left + width + 1, top + height + 1) if width else (0, 0, 0, 0)


@compile_kernel(fastmath=True)
def render_window(sampler: MaskSampler, index: int) -> Bools:
    """Return one proposal's mask inside its window, as `[height, width]`."""
    left, top, right, bottom = sampler.windows_xyxy[index]
    window = np.zeros((max(bottom - top, 0), max(right - left, 0)), np.bool_)
    if not window.size:
        return window
    frame_xyxy = sampler.frames_xyxy[index]
    _, map_height, map_width = sampler.maps.shape
    first_row, rows, row_weights = _locate_samples(top, bottom, frame_xyxy[1], frame_xyxy[3], map_height)
    first_column, columns, column_weights = _locate_samples(left, right, frame_xyxy[0], frame_xyxy[2], map_width)
    row_count, column_count = rows[-1] + 2, columns[-1] + 2
    stop_column = min(first_column + column_count, map_width)

    # Rows of the map are combined and then widened once each, so that the work for each pixel can be vectorized.
    combined_row = np.empty(column_count, np.float32)
    widened_rows = np.empty((row_count, len(columns)), np.float32)
    for row in range(row_count):
        combined_row[:] = 0
        for offset, coefficient in enumerate(sampler.coefficients[index]):
            map_row = sampler.maps[sampler.first_map_indexes[index] + offset, min(first_row + row, map_height - 1)]
            values = map_row[first_column:stop_column]
            for column in range(len(values)):
                combined_row[column] += coefficient * values[column]
        for x in range(len(columns)):
            value = combined_row[columns[x]]
            widened_rows[row, x] = value + column_weights[x] * (combined_row[columns[x] + np.uint32(1)] - value)
    threshold = np.float32(sampler.threshold)
    for y in range(len(rows)):
        above, below, weight, window_row = widened_rows[rows[y]], widened_rows[rows[y] + 1], row_weights[y], window[y]
        for x in range(len(window_row)):
            window_row[x] = above[x] + weight * (below[x] - above[x]) > threshold
    return window


@compile_kernel(fastmath=False)
def _locate_samples(
    start: int, stop: int, frame_start: float, frame_stop: float, cell_count: int
) -> tuple[int, Array, Array]:
    """Return the first cell that the points `start:stop` read, each one's cell after it, and the next cell's weight."""
    positions = (np.arange(start, stop) - frame_start) * (cell_count / (frame_stop - frame_start)) - 0.5
    cells = np.empty(len(positions), np.uint32)
    weights = np.empty(len(positions), np.float32)
    first_cell = 0
    for index, position in enumerate(positions):
        clamped = min(position, cell_count - 1.0) if position > 0 else 0.0
        if index == 0:
            first_cell = int(clamped)
        cells[index] = max(int(clamped) - first_cell, 0)
        weights[index] = clamped - int(clamped)
    return first_cell, cells, weights
