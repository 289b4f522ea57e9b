"""Builds a `RawBox` from a polygon, a rotated box, an ellipse or a mask."""

from collections.abc import Hashable, Iterable, Sequence
from math import isnan, nan

import msgspec
import numpy as np

from auditor.core.arrays import Array, Bools
from auditor.core.shapes import Geometry, Masks
from auditor.datasets.raw import RawBox

_ELLIPSE_VERTEX_COUNT = 64


def build_bounding_box(label: Hashable, coordinates: Sequence[float]) -> RawBox:
    """Return the box around `coordinates`, which alternate x and y. It is NaN if they are incomplete or hold NaN."""
    xs = coordinates[0::2]
    ys = coordinates[1::2]
    if not ys or len(xs) != len(ys) or any(map(isnan, coordinates)):
        return RawBox(label, nan, nan, nan, nan)
    return RawBox(label, min(xs), min(ys), max(xs), max(ys))


def build_polygon_box(label: Hashable, coordinates: list[float], geometry: Geometry = Geometry.MASK) -> RawBox:
    """Return the box around `coordinates`, which alternate x and y, with that polygon as its segmentation."""
    segmentation = msgspec.json.encode([coordinates])
    return build_bounding_box(label, coordinates)._replace(segmentation=segmentation, geometry=geometry)


@np.errstate(all="ignore")  # Validation reports a box that overflows.
def build_ellipse_box(label: Hashable, center_xy: Sequence[float], radii_xy: Sequence[float], degrees: float) -> RawBox:
    """Return the box around an ellipse that is rotated clockwise about its center, with its outline."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    offsets = radii_xy[0] * np.cos(angles) + 1j * radii_xy[1] * np.sin(angles)
    return build_polygon_box(label, _rotate_offsets(offsets, complex(*center_xy), degrees))


def build_mask_box(label: Hashable, patch: Bools, origin_xy: Sequence[int], image_size: tuple[int, int]) -> RawBox:
    """Return the box around a mask that is empty outside `patch`, whose top left pixel is at `origin_xy`."""
    masks = Masks.from_patches([patch], np.array([origin_xy]), image_size)
    x1, y1, x2, y2 = masks.boxes_xyxy[0].tolist()
    return RawBox(label, x1, y1, x2, y2, segmentation=msgspec.json.encode(masks.to_coco()[0]))


@np.errstate(all="ignore")
def rotate_box(box: RawBox, degrees: float, pivot_xy: tuple[float, float] | None = None) -> RawBox:
    """Return `box` rotated clockwise about `pivot_xy`, which defaults to its center."""
    if not degrees:
        return box
    corners = np.array([box.x1, box.x2, box.x2, box.x1]) + 1j * np.array([box.y1, box.y1, box.y2, box.y2])
    pivot = complex(*pivot_xy) if pivot_xy else corners.mean()
    rotated = build_polygon_box(box.label, _rotate_offsets(corners - pivot, pivot, degrees), Geometry.ORIENTED)
    return rotated._replace(area=box.area, is_crowd=box.is_crowd, is_difficult=box.is_difficult)


def apply_flags(box: RawBox, flag_names: Iterable[str]) -> RawBox:
    """Mark `box` as a crowd or as difficult, by the names of the flags that are set on it in an annotation tool."""
    names = {name.strip().lower() for name in flag_names}
    return box._replace(is_crowd=bool(names & {"iscrowd", "is_crowd"}), is_difficult="difficult" in names)


def _rotate_offsets(offsets: Array, pivot: complex, degrees: float) -> list[float]:
    """Return alternating x and y values. `offsets` and `pivot` hold each point as `x + iy`."""
    points = pivot + offsets * np.exp(1j * np.radians(degrees))
    coordinates: list[float] = np.column_stack([points.real, points.imag]).ravel().tolist()
    return coordinates
