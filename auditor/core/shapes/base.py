"""The interface that every geometry implements."""

from abc import abstractmethod
from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar, Self

import msgspec
import numpy as np

from auditor.core.arrays import Bools, Floats, Ints


class Geometry(StrEnum):
    """How the extent of an object is described."""

    BOX = "box"
    ORIENTED = "oriented"
    MASK = "mask"


class Shapes(msgspec.Struct, frozen=True, eq=False, tag=True):
    """An immutable sequence of shapes of one geometry. Pixel `(0, 0)` covers the coordinates from 0 to 1."""

    geometry: ClassVar[Geometry]

    @classmethod
    @abstractmethod
    def concatenate(cls, collections: Sequence[Self]) -> Self: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, indexes: Bools | Ints | slice) -> Self: ...

    @abstractmethod
    def compute_areas(self) -> Floats:
        """Return shape `[N]`, in square pixels."""

    @abstractmethod
    def compute_bounding_boxes(self) -> Floats:
        """Return the smallest axis-aligned box around each shape, as `[N, 4]` corners."""

    @abstractmethod
    def compute_intersections(self, other: Self, indexes: Ints, other_indexes: Ints) -> Floats:
        """Return the area that `self[indexes[k]]` shares with `other[other_indexes[k]]`, for each `k`."""

    @abstractmethod
    def compute_outlines(self) -> list[list[Floats]]:
        """Return the closed polygons of each shape, as `[vertex_count, 2]`. Fill them by the even-odd rule."""

    @abstractmethod
    def rasterize(self, index: int, image_size: tuple[int, int]) -> Bools:
        """Return one shape as `[height, width]`, for an `image_size` of width and height."""

    def compute_iou(self, other: Self) -> Floats:
        """Return the intersection over union of every pair, with shape `[len(self), len(other)]`."""
        intersections = self._compute_intersection_matrix(other)
        unions = self.compute_areas()[:, None] + other.compute_areas() - intersections
        return np.divide(intersections, unions, out=intersections, where=intersections > 0)

    def compute_ioa(self, other: Self) -> Floats:
        """Return the fraction of each shape that lies in each of `other`, with shape `[len(self), len(other)]`."""
        intersections = self._compute_intersection_matrix(other)
        return np.divide(intersections, self.compute_areas()[:, None], out=intersections, where=intersections > 0)

    def _compute_intersection_matrix(self, other: Self) -> Floats:
        indexes, other_indexes = np.indices((len(self), len(other))).reshape(2, -1)
        return self.compute_intersections(other, indexes, other_indexes).reshape(len(self), len(other))
