"""Converts oriented boxes and masks to the polygons that a report draws."""

import cv2
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.shapes import Shapes
from auditor.reports.records.blocks import Polygon

_MAX_POLYGON_COUNT = 8
_RELATIVE_TOLERANCE = 0.008
"""The maximum deviation of a simplified outline, as a fraction of its longer side."""


def list_polygons(shape: Shapes | None) -> tuple[Polygon, ...]:
    """Return the longest outlines of one shape. None stands for an axis-aligned box, which needs no polygon."""
    polygons = [] if shape is None else shape.compute_outlines()[0]
    return tuple(map(_simplify_polygon, sorted(polygons, key=len, reverse=True)[:_MAX_POLYGON_COUNT]))


def _simplify_polygon(vertices_xy: Floats) -> Polygon:
    if len(vertices_xy) > 4:
        tolerance = max(_RELATIVE_TOLERANCE * float(np.ptp(vertices_xy, axis=0).max()), 0.7)
        vertices_xy = cv2.approxPolyDP(vertices_xy.astype(np.float32), tolerance, closed=True)[:, 0].astype(np.float64)
    return tuple((round(x, 1), round(y, 1)) for x, y in vertices_xy.tolist())
