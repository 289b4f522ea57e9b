"""Axis-aligned and oriented boxes as `Shapes`."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import field, structs

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.geometry import compute_areas, compute_polygon_intersection
from auditor.core.jit import compile_kernel
from auditor.core.shapes.base import Geometry, Shapes
from auditor.core.shapes.masks import Masks

_CORNER_COLUMNS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
"""Indexes into `xyxy` that give the corners clockwise from the top left."""
_CORNER_ORDERS = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3]])
"""The three distinct cycles through four points."""


class AxisAlignedBoxes(Shapes, frozen=True):
    geometry = Geometry.BOX

    boxes_xyxy: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """Shape `[N, 4]`."""

    @classmethod
    def concatenate(cls, collections: Sequence[Self]) -> Self:
        return cls(np.concatenate([boxes.boxes_xyxy for boxes in (cls(), *collections)]))

    def __len__(self) -> int:
        return len(self.boxes_xyxy)

    def __getitem__(self, indexes: Bools | Ints | slice) -> Self:
        return type(self)(self.boxes_xyxy[indexes])

    def compute_areas(self) -> Floats:
        return compute_areas(self.compute_bounding_boxes())

    def compute_bounding_boxes(self) -> Floats:
        return np.ascontiguousarray(self.boxes_xyxy, np.float64)

    def compute_intersections(self, other: Self, indexes: Ints, other_indexes: Ints) -> Floats:
        first_xyxy = self.compute_bounding_boxes()[indexes]
        second_xyxy = other.compute_bounding_boxes()[other_indexes]
        sides = np.minimum(first_xyxy[:, 2:], second_xyxy[:, 2:]) - np.maximum(first_xyxy[:, :2], second_xyxy[:, :2])
        return np.asarray(sides.clip(min=0).prod(axis=1))

    def compute_outlines(self) -> list[list[Floats]]:
        return OrientedBoxes.from_boxes(self.boxes_xyxy).compute_outlines()

    def rasterize(self, index: int, image_size: tuple[int, int]) -> Bools:
        return OrientedBoxes.from_boxes(self.boxes_xyxy[[index]]).rasterize(0, image_size)


class OrientedBoxes(Shapes, frozen=True):
    """Quadrilaterals. They need not be rectangles: DOTA's labels are not, nor is a box in a stretched image."""

    geometry = Geometry.ORIENTED

    corners_xy: Floats = field(default_factory=lambda: np.zeros((0, 4, 2)))
    """Shape `[N, 4, 2]`, in order around each outline, in either direction."""

    def __post_init__(self) -> None:
        structs.force_setattr(self, "corners_xy", np.ascontiguousarray(self.corners_xy, np.float64))

    @classmethod
    def from_corners(cls, corners_xy: Array) -> Self:
        """Accept `[N, 4, 2]` or `[N, 8]`. Corners whose edges would cross each other are reordered."""
        candidates_xy = np.asarray(corners_xy, np.float64).reshape(-1, 4, 2)[:, _CORNER_ORDERS]
        edges_xy = np.roll(candidates_xy[:, 0], -1, axis=1) - candidates_xy[:, 0]
        turns = _compute_cross_products(edges_xy, np.roll(edges_xy, -1, axis=1))
        is_crossed = ((turns > 0).sum(axis=1) == 2) & ((turns < 0).sum(axis=1) == 2)
        order_indexes = np.where(is_crossed, _compute_quadrilateral_areas(candidates_xy).argmax(axis=1), 0)
        return cls(candidates_xy[np.arange(len(candidates_xy)), order_indexes])

    @classmethod
    def from_xywhr(cls, boxes_xywhr: Array) -> Self:
        """Accept `[N, 5]`: the center, the size, and a rotation in radians that is clockwise in the image."""
        rows = np.asarray(boxes_xywhr, np.float64).reshape(-1, 5)
        offsets_xy = np.hstack([-rows[:, 2:4], rows[:, 2:4]])[:, _CORNER_COLUMNS] / 2
        cosines, sines = np.cos(rows[:, 4]), np.sin(rows[:, 4])
        rotations = np.stack([cosines, sines, -sines, cosines], axis=1).reshape(-1, 2, 2)
        return cls(rows[:, None, :2] + offsets_xy @ rotations)

    @classmethod
    def from_boxes(cls, boxes_xyxy: Floats) -> Self:
        return cls(boxes_xyxy[:, _CORNER_COLUMNS])

    @classmethod
    def concatenate(cls, collections: Sequence[Self]) -> Self:
        return cls(np.concatenate([boxes.corners_xy for boxes in (cls(), *collections)]))

    def __len__(self) -> int:
        return len(self.corners_xy)

    def __getitem__(self, indexes: Bools | Ints | slice) -> Self:
        return type(self)(self.corners_xy[indexes])

    def compute_areas(self) -> Floats:
        return _compute_quadrilateral_areas(self.corners_xy)

    def compute_bounding_boxes(self) -> Floats:
        return np.hstack([self.corners_xy.min(axis=1), self.corners_xy.max(axis=1)])

    def compute_intersections(self, other: Self, indexes: Ints, other_indexes: Ints) -> Floats:
        return _intersect_pairs(self.corners_xy, other.corners_xy, indexes, other_indexes)

    def compute_outlines(self) -> list[list[Floats]]:
        return [[corners_xy] for corners_xy in self.corners_xy]

    def rasterize(self, index: int, image_size: tuple[int, int]) -> Bools:
        return Masks.from_polygons([[self.corners_xy[index]]], image_size).rasterize(0, image_size)


def _compute_cross_products(first_xy: Floats, second_xy: Floats) -> Floats:
    return first_xy[..., 0] * second_xy[..., 1] - first_xy[..., 1] * second_xy[..., 0]


def _compute_quadrilateral_areas(corners_xy: Floats) -> Floats:
    """Return half the cross product of the diagonals, for shape `[..., 4, 2]`."""
    diagonals_xy = corners_xy[..., 2:, :] - corners_xy[..., :2, :]
    return np.asarray(np.abs(_compute_cross_products(diagonals_xy[..., 0, :], diagonals_xy[..., 1, :])) / 2)


@compile_kernel()
def _intersect_pairs(first_xy: Array, second_xy: Array, first_indexes: Array, second_indexes: Array) -> Floats:
    intersections = np.empty(len(first_indexes))
    for pair_index in range(len(first_indexes)):
        intersections[pair_index] = compute_polygon_intersection(
            first_xy[first_indexes[pair_index]], second_xy[second_indexes[pair_index]]
        )
    return intersections
