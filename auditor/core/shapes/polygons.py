"""Rasterizes polygons to run lengths by COCO's rule, which mask AP is defined on.

Vertices are rounded to a grid of a fifth of a pixel, and each edge is drawn as a digital line on that grid. The mask
toggles wherever such a line steps across the center of a pixel column. The crossings are computed directly, so the cost
follows an edge's width in pixels, and not its length on the grid.
"""

import numpy as np

from auditor.core.arrays import Array, Ints
from auditor.core.jit import compile_kernel

_GRID_SCALE = 5
_CENTER_OFFSET = 2
"""The center of pixel `i` lies between the grid positions `5 * i + 2` and `5 * i + 3`."""
_MAX_COORDINATE = 1e8


@compile_kernel()
def rasterize_polygons(
    vertices_xy: Array, polygon_offsets: Array, mask_offsets: Array, image_sizes: Array
) -> tuple[Ints, Ints]:
    """Return the run lengths of all masks, and the offsets that delimit each mask's.

    Args:
        vertices_xy: Shape `[vertex_count, 2]`.
        polygon_offsets: Delimits each polygon's vertices.
        mask_offsets: Delimits each mask's polygons. A mask is their union.
        image_sizes: Shape `[mask_count, 2]`: width and height.
    """
    run_lengths = np.empty(1024, np.int64)
    run_offsets = np.zeros(len(mask_offsets), np.int64)
    for mask_index in range(len(image_sizes)):
        width, height = image_sizes[mask_index, 0], image_sizes[mask_index, 1]
        toggles: Array = np.empty(0, np.int64)
        for polygon_index in range(mask_offsets[mask_index], mask_offsets[mask_index + 1]):
            polygon_xy = vertices_xy[polygon_offsets[polygon_index] : polygon_offsets[polygon_index + 1]]
            toggles = _unite_intervals(toggles, _find_toggles(polygon_xy, width, height))
        count = run_offsets[mask_index]
        if count + len(toggles) >= len(run_lengths):
            run_lengths = np.concatenate((run_lengths, np.empty(count + len(toggles), np.int64)))
        position = 0
        for toggle in toggles:
            run_lengths[count] = toggle - position
            position = toggle
            count += 1
        if position < width * height:
            run_lengths[count] = width * height - position
            count += 1
        run_offsets[mask_index + 1] = count
    return run_lengths[: run_offsets[-1]], run_offsets


@compile_kernel()
def _unite_intervals(first: Array, second: Array) -> Ints:
    """Return the union of two ascending sequences of starts and ends, with no empty interval and no empty gap."""
    united = np.empty(len(first) + len(second), np.int64)
    count = 0
    first_index = 0
    second_index = 0
    while first_index + 1 < len(first) or second_index + 1 < len(second):
        if second_index + 1 >= len(second) or (
            first_index + 1 < len(first) and first[first_index] <= second[second_index]
        ):
            start, end = first[first_index], first[first_index + 1]
            first_index += 2
        else:
            start, end = second[second_index], second[second_index + 1]
            second_index += 2
        if count and start <= united[count - 1]:
            united[count - 1] = max(united[count - 1], end)
        elif start < end:
            united[count] = start
            united[count + 1] = end
            count += 2
    return united[:count]


@compile_kernel()
def _find_toggles(polygon_xy: Array, width: int, height: int) -> Ints:
    """Return the column-major positions at which one polygon's mask toggles, in ascending order."""
    vertex_count = len(polygon_xy)
    grid_xy = np.empty((vertex_count, 2), np.int64)
    columns = np.empty(vertex_count, np.int64)  # The first column whose center is to the right of each vertex.
    first_column, last_column = width, 0
    for index in range(vertex_count):
        for axis in range(2):
            value = polygon_xy[index, axis]
            value = min(value, _MAX_COORDINATE) if value > -_MAX_COORDINATE else -_MAX_COORDINATE
            grid_xy[index, axis] = int(_GRID_SCALE * value + 0.5)
        columns[index] = min(max((grid_xy[index, 0] + _CENTER_OFFSET) // _GRID_SCALE, 0), width)
        first_column = min(first_column, columns[index])
        last_column = max(last_column, columns[index])

    # A counting sort by column, followed by an insertion sort within each column.
    offsets = np.zeros(max(last_column - first_column, 0) + 1, np.int64)
    for index in range(vertex_count):
        for column in range(min(columns[index - 1], columns[index]), max(columns[index - 1], columns[index])):
            offsets[column - first_column + 1] += 1
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    toggles = np.empty(offsets[-1], np.int64)
    ends = offsets.copy()
    for index in range(vertex_count):
        x1, y1, x2, y2 = grid_xy[index - 1, 0], grid_xy[index - 1, 1], grid_xy[index, 0], grid_xy[index, 1]
        for column in range(min(columns[index - 1], columns[index]), max(columns[index - 1], columns[index])):
            grid_y = _find_crossing(x1, y1, x2, y2, _GRID_SCALE * column + _CENTER_OFFSET)
            toggle = column * height + min(max((grid_y + _CENTER_OFFSET) // _GRID_SCALE, 0), height)
            slot = ends[column - first_column]
            ends[column - first_column] += 1
            while slot > offsets[column - first_column] and toggles[slot - 1] > toggle:
                toggles[slot] = toggles[slot - 1]
                slot -= 1
            toggles[slot] = toggle
    return toggles


@compile_kernel()
def _find_crossing(x1: int, y1: int, x2: int, y2: int, grid_x: int) -> int:
    """Return the smaller y of the two points at which a digital line steps between `grid_x` and `grid_x + 1`."""
    is_shallow = abs(x2 - x1) >= abs(y2 - y1)
    if x1 > x2 if is_shallow else y1 > y2:
        x1, y1, x2, y2 = x2, y2, x1, y1
    if is_shallow:
        slope = (y2 - y1) / (x2 - x1)
        return min(int(y1 + slope * (grid_x - x1) + 0.5), int(y1 + slope * (grid_x + 1 - x1) + 0.5))
    slope = (x2 - x1) / (y2 - y1)
    # Start before the exact crossing, and let the line's own rounding decide the step.
    step = max(int((grid_x + 0.5 - x1) / slope) - 1, 0)
    while step + 1 < y2 - y1 and (int(x1 + slope * (step + 1) + 0.5) > grid_x) == (x1 > grid_x):
        step += 1
    return y1 + step
