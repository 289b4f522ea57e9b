"""Kernels for COCO's run-length encoding.

A mask is a sequence of alternating runs of 0 and 1 in column-major order. Its *run ends* are the cumulative sums of the
run lengths. The compressed string holds 5 bits in each character and, from the fourth run on, the difference from the
run two before. Several masks are passed as one array, with `offsets` that delimit each.
"""

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.jit import compile_kernel

_BITS_PER_CHARACTER = 5
_VALUE_MASK = 0b011111
_SIGN_BIT = 0b010000
_CONTINUATION_BIT = 0b100000
_MAX_RUN_BIT_COUNT = 35
MAX_MASK_PIXEL_COUNT = 2**31 - 1
_FIRST_CHARACTER_CODE = ord("0")


@compile_kernel()
def _decode_run_ends(characters: Array, run_ends: Array) -> int:
    """Fill `run_ends`, which is at least as long as `characters`. Return the run count, or -1 for a corrupt string."""
    run_count = 0
    run_end = 0
    previous_length = 0
    second_previous_length = 0
    value = 0
    bit_count = 0
    for character in characters:
        code = character - _FIRST_CHARACTER_CODE
        value |= (code & _VALUE_MASK) << bit_count
        bit_count += _BITS_PER_CHARACTER
        if code >> (_BITS_PER_CHARACTER + 1) or bit_count > _MAX_RUN_BIT_COUNT:
            return -1
        if code & _CONTINUATION_BIT:
            continue
        value -= (code & _SIGN_BIT) << (bit_count - _BITS_PER_CHARACTER + 1)
        if run_count > 2:
            value += second_previous_length
        run_end += value
        if value < 0 or run_end > MAX_MASK_PIXEL_COUNT:
            return -1
        run_ends[np.uint64(run_count)] = run_end
        run_count += 1
        second_previous_length = previous_length
        previous_length = value
        value = 0
        bit_count = 0
    return -1 if bit_count else run_count


@compile_kernel()
def _allocate_run_ends(offsets: Array) -> Array:
    """Return a buffer that can hold the run ends of any one string."""
    max_length = 0
    for index in range(len(offsets) - 1):
        max_length = max(max_length, offsets[index + 1] - offsets[index])
    return np.empty(max_length, np.int32)


@compile_kernel()
def measure_strings(characters: Array, offsets: Array, image_sizes: Array) -> tuple[Floats, Floats]:
    """Return the area and the bounding box of each mask. The area is -1 if the string does not fit its image size."""
    areas = np.zeros(len(image_sizes))
    boxes_xyxy = np.zeros((len(image_sizes), 4))
    run_ends = _allocate_run_ends(offsets)
    for index in range(len(image_sizes)):
        height = image_sizes[index, 1]
        run_count = _decode_run_ends(characters[offsets[index] : offsets[index + 1]], run_ends)
        if run_count < 1 or height < 1 or run_ends[run_count - 1] != image_sizes[index, 0] * height:
            areas[index] = -1
            continue
        area = 0
        first_start = 0
        last_end = 0
        column_start = 0
        y1 = height
        y2 = 0
        for run_index in range(1, run_count, 2):
            start = run_ends[run_index - 1]
            end = run_ends[run_index]
            if start == end:
                continue
            if start - column_start >= height:
                column_start += height
                if start - column_start >= height:  # Most runs are in the next column, which needs no division.
                    column_start = start - start % height
            if area == 0:
                first_start = start
            area += end - start
            last_end = end
            y1 = min(y1, start - column_start)
            y2 = max(y2, end - column_start)
        if area:
            areas[index] = area
            boxes_xyxy[index, 0] = first_start // height
            boxes_xyxy[index, 1] = 0 if y2 > height else y1
            boxes_xyxy[index, 2] = (last_end - 1) // height + 1
            boxes_xyxy[index, 3] = min(y2, height)
    return areas, boxes_xyxy


@compile_kernel()
def intersect_strings(
    first_characters: Array,
    first_offsets: Array,
    second_characters: Array,
    second_offsets: Array,
    first_indexes: Array,
    second_indexes: Array,
) -> Floats:
    """Return the number of pixels that each pair of valid masks shares."""
    second_ends = np.empty(len(second_characters), np.int32)
    second_counts = np.empty(len(second_offsets) - 1, np.int64)
    for index in range(len(second_counts)):
        start, end = second_offsets[index], second_offsets[index + 1]
        second_counts[index] = _decode_run_ends(second_characters[start:end], second_ends[start:end])
    first_ends = _allocate_run_ends(first_offsets)
    first_count = 0
    intersections = np.empty(len(first_indexes))
    for pair_index in range(len(first_indexes)):
        index = first_indexes[pair_index]
        if pair_index == 0 or index != first_indexes[pair_index - 1]:
            first_count = _decode_run_ends(
                first_characters[first_offsets[index] : first_offsets[index + 1]], first_ends
            )
        first_run = 1
        second_run = second_offsets[second_indexes[pair_index]] + 1
        second_stop = second_run - 1 + second_counts[second_indexes[pair_index]]
        intersection = 0
        while first_run < first_count and second_run < second_stop:
            first_end = first_ends[first_run]
            second_end = second_ends[second_run]
            shared_start = max(first_ends[first_run - 1], second_ends[second_run - 1])
            intersection += max(min(first_end, second_end) - shared_start, 0)
            first_run += 2 * (first_end <= second_end)
            second_run += 2 * (second_end <= first_end)
        intersections[pair_index] = intersection
    return intersections


@compile_kernel()
def compress_run_lengths(run_lengths: Array, offsets: Array) -> tuple[Array, Ints]:
    """Return the characters of all strings, and their offsets."""
    characters = np.empty(len(run_lengths) * 2 + 16, np.uint8)
    string_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for index in range(len(offsets) - 1):
        max_count = count + (offsets[index + 1] - offsets[index]) * (64 // _BITS_PER_CHARACTER + 1)
        if max_count > len(characters):
            characters = np.concatenate((characters, np.empty(max_count, np.uint8)))
        count = _compress_mask(run_lengths[offsets[index] : offsets[index + 1]], characters, count)
        string_offsets[index + 1] = count
    return characters[:count], string_offsets


@compile_kernel()
def _compress_mask(run_lengths: Array, characters: Array, count: int) -> int:
    """Write one string at `characters[count:]`, and return the index after it."""
    for run_index in range(len(run_lengths)):
        value = run_lengths[run_index] - (run_lengths[run_index - 2] if run_index > 2 else 0)
        has_more = True
        while has_more:
            code = value & _VALUE_MASK
            value >>= _BITS_PER_CHARACTER
            has_more = value != (-1 if code & _SIGN_BIT else 0)
            characters[count] = _FIRST_CHARACTER_CODE + code + _CONTINUATION_BIT * has_more
            count += 1
    return count


@compile_kernel()
def encode_patch(columns: Array, origin_x: int, origin_y: int, width: int, height: int) -> Ints:
    """Return the run lengths of an image that is empty except for a patch, given as `[patch_width, patch_height]`."""
    run_ends = [0]
    y1 = max(origin_y, 0)
    y2 = min(origin_y + columns.shape[1], height)
    for x in range(max(origin_x, 0), min(origin_x + columns.shape[0], width)):
        column = columns[x - origin_x]
        previous = False
        for y in range(y1, y2 + 1):
            value = y < y2 and column[y - origin_y]
            if value != previous:
                previous = value
                if len(run_ends) > 1 and run_ends[-1] == x * height + y:
                    run_ends.pop()  # The run continues from the previous column.
                else:
                    run_ends.append(x * height + y)
    if run_ends[-1] != width * height:
        run_ends.append(width * height)
    run_lengths = np.empty(len(run_ends) - 1, np.int64)
    for index in range(len(run_lengths)):
        run_lengths[index] = run_ends[index + 1] - run_ends[index]
    return run_lengths


@compile_kernel()
def decode_patch(characters: Array, height: int, box_xyxy: Array) -> Bools:
    """Return the pixels in the bounding box `box_xyxy` of a valid mask, as `[patch_width, patch_height]`."""
    x1, y1, x2, y2 = box_xyxy[0], box_xyxy[1], box_xyxy[2], box_xyxy[3]
    pixels = np.zeros((x2 - x1) * (y2 - y1), np.bool_)
    run_ends = np.empty(len(characters), np.int32)
    for run_index in range(1, _decode_run_ends(characters, run_ends), 2):
        start = run_ends[run_index - 1]
        # A run that spans columns makes the box as tall as the image, so it is contiguous in the patch too.
        patch_start = (start // height - x1) * (y2 - y1) + start % height - y1
        for pixel_index in range(patch_start, patch_start + run_ends[run_index] - start):
            pixels[pixel_index] = True
    return pixels.reshape((x2 - x1, y2 - y1))
