"""Boxes and polygons: area, overlap and non-maximum suppression."""

import numpy as np

from auditor.core.arrays import Array, Floats, Ints
from auditor.core.jit import compile_kernel

_UNBOUNDED_XYXY = (-np.inf, -np.inf, np.inf, np.inf)
_RELATIVE_ROUNDING_ERROR = 1e-13


def compute_areas(boxes_xyxy: Floats) -> Floats:
    """Return shape `[N]` for boxes of shape `[N, 4]`."""
    return (boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) * (boxes_xyxy[:, 3] - boxes_xyxy[:, 1])


def compute_iou(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """Return the intersection over union of every pair of boxes, with shape `[len(first), len(second)]`."""
    return _compute_overlap_matrix(_to_contiguous(first_xyxy), _to_contiguous(second_xyxy), False)


def compute_ioa(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """Return the fraction of each first box that lies in each second box, with shape `[len(first), len(second)]`."""
    return _compute_overlap_matrix(_to_contiguous(first_xyxy), _to_contiguous(second_xyxy), True)


def suppress_overlaps(
    boxes_xyxy: Floats,
    labels: Ints,
    iou_threshold: float,
    max_count: int,
    visible_xyxy: tuple[float, float, float, float] = _UNBOUNDED_XYXY,
    corners_xy: Floats | None = None,
) -> Ints:
    """Return the indexes of the boxes that survive greedy NMS within each class.

    Args:
        boxes_xyxy: Shape `[N, 4]`, in order of descending score.
        labels: Shape `[N]`.
        iou_threshold: A box is suppressed if its IoU with a retained box of its class exceeds this.
        max_count: The search stops once it has retained this many boxes.
        visible_xyxy: A box with no area inside this region is dropped.
        corners_xy: Shape `[N, 4, 2]`: oriented boxes that `boxes_xyxy` enclose. If given, the IoU is theirs.
    """
    return _suppress(
        _to_contiguous(boxes_xyxy),
        labels,
        iou_threshold,
        max_count,
        np.array(visible_xyxy, np.float64),
        None if corners_xy is None else _to_contiguous(corners_xy),
    )


@compile_kernel(inline="always")
def compute_box_overlap(first_xyxy: Array, second_xyxy: Array, use_first_area: bool = False) -> float:
    """Return the IoU of two boxes, inside a numba kernel. With `use_first_area`, divide by the first box's area."""
    width = min(first_xyxy[2], second_xyxy[2]) - max(first_xyxy[0], second_xyxy[0])
    height = min(first_xyxy[3], second_xyxy[3]) - max(first_xyxy[1], second_xyxy[1])
    if not (width > 0 and height > 0):
        return 0.0
    intersection = width * height
    first_area = (first_xyxy[2] - first_xyxy[0]) * (first_xyxy[3] - first_xyxy[1])
    second_area = (second_xyxy[2] - second_xyxy[0]) * (second_xyxy[3] - second_xyxy[1])
    return float(intersection / (first_area if use_first_area else first_area + second_area - intersection))


@compile_kernel()
def compute_oriented_overlap(first_xy: Array, second_xy: Array) -> float:
    """Return the exact IoU of two oriented boxes, each as `[4, 2]` corners. It allocates nothing."""
    intersection = compute_polygon_intersection(first_xy, second_xy)
    if intersection == 0:
        return 0.0
    return intersection / (_compute_polygon_area(first_xy) + _compute_polygon_area(second_xy) - intersection)


@compile_kernel()
def compute_polygon_intersection(first_xy: Array, second_xy: Array) -> float:
    """Return the area that two simple polygons share. Each is `[vertex_count, 2]`, convex or not, in either direction.

    A polygon is the signed sum of the trapezoids under its edges, so the intersection is the signed sum of the areas
    under the lower of each pair of edges. Unlike clipping, this has no special case for collinear edges.
    """
    origin_y = np.float64(first_xy[0, 1])
    total = 0.0
    magnitude = 0.0
    for first_index in range(len(first_xy)):
        ax1, ay1 = np.float64(first_xy[first_index - 1, 0]), first_xy[first_index - 1, 1] - origin_y
        ax2, ay2 = np.float64(first_xy[first_index, 0]), first_xy[first_index, 1] - origin_y
        for second_index in range(len(second_xy)):
            bx1, by1 = np.float64(second_xy[second_index - 1, 0]), second_xy[second_index - 1, 1] - origin_y
            bx2, by2 = np.float64(second_xy[second_index, 0]), second_xy[second_index, 1] - origin_y
            left = max(min(ax1, ax2), min(bx1, bx2))
            right = min(max(ax1, ax2), max(bx1, bx2))
            if not left < right:
                continue
            a_left = ay1 + (ay2 - ay1) * ((left - ax1) / (ax2 - ax1))
            a_right = ay1 + (ay2 - ay1) * ((right - ax1) / (ax2 - ax1))
            b_left = by1 + (by2 - by1) * ((left - bx1) / (bx2 - bx1))
            b_right = by1 + (by2 - by1) * ((right - bx1) / (bx2 - bx1))
            mean_height = (min(a_left, b_left) + min(a_right, b_right)) / 2
            if (a_left < b_left) != (a_right < b_right):  # The edges cross, which adds a triangle.
                left_gap, right_gap = abs(a_left - b_left), abs(a_right - b_right)
                mean_height += left_gap * right_gap / (left_gap + right_gap) / 2
            area = mean_height * (right - left)
            total += area if (ax1 < ax2) == (bx1 < bx2) else -area
            magnitude += abs(area)
    if not abs(total) > _RELATIVE_ROUNDING_ERROR * magnitude:
        return 0.0
    return min(abs(total), _compute_polygon_area(first_xy), _compute_polygon_area(second_xy))


@compile_kernel()
def _compute_polygon_area(polygon_xy: Array) -> float:
    origin_y = np.float64(polygon_xy[0, 1])
    total = 0.0
    for index in range(len(polygon_xy)):
        width = np.float64(polygon_xy[index, 0]) - polygon_xy[index - 1, 0]
        total += width * ((polygon_xy[index, 1] - origin_y) + (polygon_xy[index - 1, 1] - origin_y))
    return abs(total) / 2


def _to_contiguous(boxes_xyxy: Floats) -> Floats:
    return np.ascontiguousarray(boxes_xyxy, np.float64)


@compile_kernel()
def _compute_overlap_matrix(first_xyxy: Array, second_xyxy: Array, use_first_area: bool) -> Floats:
    overlaps = np.empty((len(first_xyxy), len(second_xyxy)))
    for row in range(len(first_xyxy)):
        for column in range(len(second_xyxy)):
            overlaps[row, column] = compute_box_overlap(first_xyxy[row], second_xyxy[column], use_first_area)
    return overlaps


@compile_kernel()
def _suppress(
    boxes_xyxy: Array,
    labels: Array,
    iou_threshold: float,
    max_count: int,
    visible_xyxy: Array,
    corners_xy: Array | None,
) -> Ints:
    retained_indexes = np.empty(min(max_count, len(boxes_xyxy)), np.int64)
    count = 0
    for index in range(len(boxes_xyxy)):
        if count == max_count:
            break
        box = boxes_xyxy[index]
        if not compute_box_overlap(box, visible_xyxy, True) > 0:
            continue
        for retained in retained_indexes[:count]:
            if labels[retained] != labels[index]:
                continue
            iou = compute_box_overlap(boxes_xyxy[retained], box)
            if corners_xy is not None and iou > 0:
                iou = compute_oriented_overlap(corners_xy[retained], corners_xy[index])
            if iou > iou_threshold:
                break
        else:
            retained_indexes[count] = index
            count += 1
    return retained_indexes[:count]
