"""The numba kernels of the CPU backend. Each makes one pass and allocates no full-size temporary."""

import numpy as np

from auditor.core.arrays import Array
from auditor.core.geometry import compute_box_overlap
from auditor.core.jit import compile_kernel
from auditor.engine.interpolation import AxisInterpolation

_MATRIX = "Array(float32, 2, 'A', readonly=True)"
_VECTOR = "Array(float32, 1, 'A', readonly=True)"


@compile_kernel(fastmath=True)
def blend_with_grid(
    grid: Array,
    y_axis: AxisInterpolation,
    x_axis: AxisInterpolation,
    planes: Array,
    background: Array,
    gain: Array,
    bias: Array,
    output: Array,
) -> None:
    """Write `(mask * planes + (1 - mask) * background) * gain + bias`, where `mask` is `grid` upsampled."""
    plane_count, height, row_length = planes.shape
    mask_rows = np.empty((len(grid), row_length), np.float32)
    for grid_y in range(len(grid)):
        for x in range(row_length):
            left = np.float32(grid[grid_y, x_axis.lower_indexes[x]])
            right = np.float32(grid[grid_y, x_axis.upper_indexes[x]])
            mask_rows[grid_y, x] = left + x_axis.upper_weights[x] * (right - left)
    for plane_index in range(plane_count):
        gain_row = gain[plane_index, 0]
        bias_row = bias[plane_index, 0]
        for y in range(height):
            above = mask_rows[y_axis.lower_indexes[y]]
            below = mask_rows[y_axis.upper_indexes[y]]
            below_weight = y_axis.upper_weights[y]
            image_row = planes[plane_index, y]
            background_row = background[plane_index, y]
            output_row = output[plane_index, y]
            for x in range(row_length):
                mask = above[x] + below_weight * (below[x] - above[x])
                base = np.float32(background_row[x])
                output_row[x] = (base + mask * (np.float32(image_row[x]) - base)) * gain_row[x] + bias_row[x]


@compile_kernel(f"({_MATRIX}, {_VECTOR}, {_MATRIX}, {_VECTOR}, {_MATRIX}, {_MATRIX}, boolean[::1])")
def compute_max_similarities(
    boxes_xyxy: Array,
    objectness: Array,
    class_scores: Array,
    visible_xyxy: Array,
    target_boxes_xyxy: Array,
    target_vectors: Array,
    use_cosine: Array,
) -> Array:
    """Return each target's greatest D-RISE similarity to a proposal, or NaN if a proposal that matters holds NaN."""
    similarities = np.zeros(len(target_boxes_xyxy), np.float32)
    min_similarity = np.float32(0)
    box = np.empty(4, np.float32)
    shared_class_count = min(class_scores.shape[1], target_vectors.shape[1])
    # The last proposals are the coarsest, so starting there soon raises the bound that skips most others.
    for index in range(len(boxes_xyxy) - 1, -1, -1):
        if objectness[index] <= min_similarity:
            continue
        total = objectness[index]
        for side in range(4):
            total += boxes_xyxy[index, side]
            box[side] = min(max(boxes_xyxy[index, side], visible_xyxy[side % 2]), visible_xyxy[2 + side % 2])
        if np.isnan(total):
            return np.full_like(similarities, np.nan)
        for target_index in range(len(target_boxes_xyxy)):
            if objectness[index] <= similarities[target_index]:
                continue
            upper_bound = objectness[index] * compute_box_overlap(box, target_boxes_xyxy[target_index])
            if upper_bound <= similarities[target_index]:
                continue
            squared_norm = 0.0
            for class_index in range(class_scores.shape[1]):
                squared_norm += np.float64(class_scores[index, class_index]) ** 2
            if np.isnan(squared_norm):
                return np.full_like(similarities, np.nan)
            dot = 0.0
            for class_index in range(shared_class_count):
                dot += np.float64(class_scores[index, class_index]) * target_vectors[target_index, class_index]
            if squared_norm > 0:
                class_similarity = dot / np.sqrt(squared_norm) if use_cosine[target_index] else min(dot, 1.0)
                similarities[target_index] = max(similarities[target_index], upper_bound * class_similarity)
                min_similarity = similarities.min()
    return similarities
