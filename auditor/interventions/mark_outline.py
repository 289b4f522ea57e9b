"""Segments a recurring mark by its colors, so that it can be erased and pasted without the pixels around it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Array, Bools, Ints, Pixels
from auditor.core.raster import dilate_mask
from auditor.interventions.subject_probe import Region, SubjectProbe, compute_region_area, measure_box_distances

type Circle = tuple[float, float, float]
type Color = tuple[float, ...]

_COLOR_TOLERANCE = 28
_EXACT_COLOR_TOLERANCE = 10
_MIN_EXACT_PIXEL_COUNT = 8
_MIN_COPY_FRACTION = 0.3
"""Of the exactly colored pixels of the clearest copy."""
_MAX_COLOR_COVERAGE = 0.1
_MAX_MARK_AREA = 0.03
_MAX_GAP = 0.008
"""Between the parts of one mark, as a fraction of the image's longer side."""
MASK_MARGIN = 3
"""In pixels. It covers antialiasing and compression."""


class MarkHint(NamedTuple):
    """Where a recurring mark probably is in one image. It has a `region`, or else `colors` or a `circle`."""

    region: Region | None = None
    """The whole of a watermark."""
    circle: Circle | None = None
    """The center and radius of a spot of the mark."""
    colors: tuple[Color, ...] = ()
    has_rare_colors: bool = False
    """Whether `colors` alone identify the mark."""


class MarkOutline(NamedTuple):
    region: Region
    mask: Bools | None = None
    """The mark's pixels within `region`. None if it fills `region`."""
    copy_regions: tuple[Region, ...] = ()
    """The other copies in the image."""


def outline_mark(probe: SubjectProbe, hint: MarkHint) -> MarkOutline | None:
    """Return the copy of the mark nearest to the subject, or None if no small region has its colors."""
    if hint.region:
        return MarkOutline(probe.pad_region(hint.region, 0))
    # On a plain background, a spot at the mark's edge recurs with the background's color too.
    colors = [color for color in hint.colors if _measure_coverage(probe.pixels, color) <= _MAX_COLOR_COVERAGE]
    if not colors:
        return None
    most_saturated = max(colors, key=lambda color: max(color) - min(color))
    return _segment_mark(probe, hint, colors) or _segment_mark(probe, hint, [most_saturated])


def _segment_mark(probe: SubjectProbe, hint: MarkHint, colors: Sequence[Color]) -> MarkOutline | None:
    kernel = np.ones((2 * round(_MAX_GAP * probe.side / 2) + 1,) * 2, np.uint8)
    is_colored = cv2.morphologyEx(_match_colors(probe.pixels, colors, _COLOR_TOLERANCE), cv2.MORPH_CLOSE, kernel)
    is_colored = cv2.morphologyEx(is_colored, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(is_colored)
    boxes_xyxy = np.hstack([statistics[:, :2], statistics[:, :2] + statistics[:, 2:4]])
    is_exact = _match_colors(probe.pixels, colors, _EXACT_COLOR_TOLERANCE) > 0
    exact_counts = np.bincount(labels[is_exact].astype(np.intp), minlength=count)
    is_candidate = statistics[:, 2:4].prod(axis=1) <= _MAX_MARK_AREA * compute_region_area(probe.bounds)
    is_candidate &= (exact_counts >= _MIN_EXACT_PIXEL_COUNT) & (np.arange(count) > 0)
    indexes: Ints = np.flatnonzero(is_candidate)
    if hint.has_rare_colors:
        indexes = _rank_rare_copies(probe, boxes_xyxy, exact_counts, indexes)
    else:
        indexes = _rank_common_copies(hint.circle, boxes_xyxy, exact_counts, indexes)
    if not len(indexes):
        return None
    region, *copy_regions = (probe.pad_region(box, 2 * MASK_MARGIN) for box in boxes_xyxy[indexes].tolist())
    left, top, right, bottom = region
    mask = np.zeros((bottom - top, right - left), np.uint8)
    points_xy = np.argwhere(indexes[0] == labels[top:bottom, left:right].T).astype(np.int32)
    cv2.fillConvexPoly(mask, cv2.convexHull(points_xy), (1,))
    return MarkOutline(region, dilate_mask(mask > 0, MASK_MARGIN), tuple(copy_regions))


def _rank_rare_copies(probe: SubjectProbe, boxes_xyxy: Array, exact_counts: Ints, indexes: Ints) -> Ints:
    """Return those of `indexes` that are copies, the nearest to the subject first."""
    indexes = indexes[exact_counts[indexes] >= _MIN_COPY_FRACTION * exact_counts[indexes].max(initial=0)]
    centers = (boxes_xyxy[indexes, :2] + boxes_xyxy[indexes, 2:]) / 2
    distances = measure_box_distances(centers, np.array(probe.subject_regions, float))
    return np.asarray(indexes[np.lexsort((-exact_counts[indexes], distances))])


def _rank_common_copies(circle: Circle | None, boxes_xyxy: Array, exact_counts: Ints, indexes: Ints) -> Ints:
    """Return the one of `indexes` at `circle`, then its possible copies. The result is empty if none is there."""
    if circle is None:
        return indexes[:0]
    center, margin = np.array(circle[:2]), circle[2] / 2
    is_at_circle = (boxes_xyxy[indexes, :2] - margin <= center) & (center <= boxes_xyxy[indexes, 2:] + margin)
    hinted_indexes = indexes[is_at_circle.all(axis=1)]
    if not len(hinted_indexes):
        return hinted_indexes
    index = hinted_indexes[exact_counts[hinted_indexes].argmax()]
    is_copy = (exact_counts[indexes] >= _MIN_COPY_FRACTION * exact_counts[index]) & (indexes != index)
    return np.append(index, indexes[is_copy])


def _measure_coverage(pixels: Pixels, color: Color) -> float:
    return np.count_nonzero(_match_colors(pixels, [color], _COLOR_TOLERANCE)) / pixels[..., 0].size


def _match_colors(pixels: Pixels, colors: Sequence[Color], tolerance: float) -> Pixels:
    """Return 255 where every channel is within `tolerance` of one of `colors`, and 0 elsewhere."""
    masks = [cv2.inRange(pixels, np.subtract(color, tolerance), np.add(color, tolerance)) for color in colors]
    return np.asarray(np.max(masks, axis=0), np.uint8)
