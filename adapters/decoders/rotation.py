"""Oriented boxes: decoding them, and the NMS that Ultralytics applies to them."""

import numpy as np

from auditor.core.arrays import Array, Floats, Ints
from auditor.core.errors import RecipeMismatchError
from auditor.core.geometry import compute_box_overlap
from auditor.core.jit import compile_kernel

_EPSILON = 1e-7


def rotate_boxes(boxes_xyxy: Floats, angles: Floats) -> tuple[Floats, Floats]:
    """Rotate each box about its center. This function can be traced.

    Args:
        boxes_xyxy: Shape `[A, 4]`.
        angles: Shape `[A, 1]`, in radians, clockwise in the image.

    Returns:
        The axis-aligned boxes that enclose the results, `[A, 4]`, and their centers, sizes and angles, `[A, 5]`.
    """
    if angles.shape[1] != 1:
        raise RecipeMismatchError(f"`output.rotation.angles` must select one column, got {angles.shape[1]}")
    sides = boxes_xyxy.T
    angle_row = angles.T.astype(np.float32)
    centers = (sides[:2] + sides[2:]) / 2
    sizes = sides[2:] - sides[:2]
    swapped_sizes = np.concatenate([sizes[1:], sizes[:1]])
    half_extents = (sizes * abs(np.cos(angle_row)) + swapped_sizes * abs(np.sin(angle_row))) / 2
    enclosing_sides = np.concatenate([centers - half_extents, centers + half_extents])
    return enclosing_sides.T, np.concatenate([centers, sizes, angle_row]).T


def suppress_by_probiou(
    boxes_xywhr: Floats,
    boxes_xyxy: Floats,
    labels: Ints,
    iou_threshold: float,
    max_count: int,
    visible_xyxy: tuple[float, float, float, float],
) -> Ints:
    """Return the indexes of the oriented boxes that survive Fast NMS by ProbIoU within each class.

    ProbIoU is one minus the Hellinger distance between the Gaussians that have the boxes' means and covariances. In
    Fast NMS, unlike greedy NMS, a suppressed box still suppresses others.

    Args:
        boxes_xywhr: Shape `[N, 5]`, in order of descending score.
        boxes_xyxy: The boxes that enclose them.
        labels: Shape `[N]`.
        iou_threshold: A box is suppressed if its ProbIoU with an earlier box of its class exceeds this.
        max_count: The search stops once it has retained this many boxes.
        visible_xyxy: A box with no area inside this region is dropped.
    """
    x, y, width, height, angle = boxes_xywhr.T.astype(np.float64)
    cosine, sine = np.cos(angle), np.sin(angle)
    width_variance, height_variance = width**2 / 12, height**2 / 12
    gaussians = np.column_stack(
        [
            x,
            y,
            width_variance * cosine**2 + height_variance * sine**2,
            width_variance * sine**2 + height_variance * cosine**2,
            (width_variance - height_variance) * cosine * sine,
            np.sqrt(width_variance * height_variance),
        ]
    )
    max_distance = -np.log(1 + _EPSILON - (1 - iou_threshold) ** 2)
    return _suppress_gaussians(gaussians, boxes_xyxy, labels, max_distance, max_count, np.array(visible_xyxy, float))


@compile_kernel()
def _suppress_gaussians(
    gaussians: Array, boxes_xyxy: Array, labels: Array, max_distance: float, max_count: int, visible_xyxy: Array
) -> Ints:
    """Suppress below the Bhattacharyya distance `max_distance`.

    A row of `gaussians` holds the mean's x and y, the covariance's xx, yy and xy, and the root of its determinant.
    """
    retained_indexes = np.empty(min(max_count, len(labels)), np.int64)
    count = 0
    for index in range(len(labels)):
        if count == max_count:
            break
        if not compute_box_overlap(boxes_xyxy[index], visible_xyxy, True) > 0:
            continue
        for earlier in range(index):
            if labels[earlier] != labels[index]:
                continue
            dx = gaussians[index, 0] - gaussians[earlier, 0]
            dy = gaussians[index, 1] - gaussians[earlier, 1]
            xx = gaussians[index, 2] + gaussians[earlier, 2]
            yy = gaussians[index, 3] + gaussians[earlier, 3]
            xy = gaussians[index, 4] + gaussians[earlier, 4]
            determinant = max(xx * yy - xy * xy, 0.0) + _EPSILON
            scaled_mean_term = (xx * dy * dy + yy * dx * dx) / 4 - xy * dx * dy / 2
            if scaled_mean_term >= max_distance * determinant:  # The covariance term is never negative.
                continue
            covariance_term = np.log(determinant / (4 * gaussians[index, 5] * gaussians[earlier, 5] + _EPSILON)) / 2
            if max(scaled_mean_term / determinant + covariance_term, _EPSILON) < max_distance:
                break
        else:
            retained_indexes[count] = index
            count += 1
    return retained_indexes[:count]
