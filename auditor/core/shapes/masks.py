"""Instance masks as `Shapes`."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Self

import cv2
import numpy as np
from msgspec import field

from auditor.core.arrays import Array, Bools, Floats, Ints, compute_offsets
from auditor.core.shapes import run_lengths as kernels
from auditor.core.shapes.base import Geometry, Shapes
from auditor.core.shapes.polygons import rasterize_polygons

ImageSizes = tuple[int, int] | Sequence[tuple[int, int]] | Ints
"""The width and height of all masks, or of each."""


class MaskError(ValueError):
    """The encoded masks at `mask_indexes` are corrupt."""

    def __init__(self, mask_indexes: Ints, image_size: Ints) -> None:
        super().__init__(
            f"expected non-negative run lengths that sum to {image_size[0]}×{image_size[1]} pixels, "
            f"and to between 1 and {kernels.MAX_MASK_PIXEL_COUNT:,}"
        )
        self.mask_indexes = mask_indexes


class Masks(Shapes, frozen=True):
    """Binary masks, held as COCO's compressed run-length strings: a few hundred bytes each at any image size.

    Build them with a `from_` method, which validates and measures each string once.
    """

    geometry = Geometry.MASK

    strings: tuple[bytes, ...] = ()
    """The `counts` of each mask. A selection shares them with its source."""
    image_sizes: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Shape `[N, 2]`: width and height."""
    areas: Floats = field(default_factory=lambda: np.zeros(0))
    boxes_xyxy: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """Shape `[N, 4]`. All zero for an empty mask."""

    @classmethod
    def from_strings(cls, strings: Sequence[bytes], image_sizes: ImageSizes) -> Self:
        """Accept COCO's compressed `counts`.

        Raises:
            MaskError: If a string does not describe an image of its size.
        """
        sizes = _broadcast_sizes(image_sizes, len(strings))
        areas, boxes_xyxy = kernels.measure_strings(*_join_strings(strings), sizes)
        is_corrupt = (areas < 0) | (sizes.min(axis=1) < 1) | (sizes.max(axis=1) > kernels.MAX_MASK_PIXEL_COUNT)
        if is_corrupt.any():
            raise MaskError(np.flatnonzero(is_corrupt), sizes[is_corrupt.argmax()])
        return cls(tuple(strings), sizes, areas, boxes_xyxy)

    @classmethod
    def from_run_lengths(cls, run_lengths: Sequence[Ints], image_sizes: ImageSizes) -> Self:
        """Accept COCO's uncompressed `counts`: alternating runs of 0 and 1 in column-major order."""
        joined = np.concatenate([np.zeros(0, np.int64), *run_lengths])
        return cls._from_joined_run_lengths(joined, compute_offsets(run_lengths), image_sizes)

    @classmethod
    def from_dense(cls, masks: Array) -> Self:
        """Accept `[N, height, width]`, in which any value but 0 is foreground."""
        return cls.from_patches(masks, np.zeros((len(masks), 2), np.int64), (masks.shape[2], masks.shape[1]))

    @classmethod
    def from_patches(cls, patches: Iterable[Array], origins_xy: Ints, image_size: tuple[int, int]) -> Self:
        """Accept a `[height, width]` crop of each mask and its top left pixel. Pixels outside the image are dropped."""
        width, height = map(int, image_size)
        run_lengths = [
            kernels.encode_patch(np.ascontiguousarray(np.asarray(patch).T, bool), int(x), int(y), width, height)
            for patch, (x, y) in zip(patches, origins_xy, strict=True)
        ]
        return cls.from_run_lengths(run_lengths, image_size)

    @classmethod
    def from_polygons(cls, polygons: Sequence[Sequence[Floats]], image_sizes: ImageSizes) -> Self:
        """Rasterize the union of each mask's `[vertex_count, 2]` polygons, to the same pixels as pycocotools."""
        sizes = _broadcast_sizes(image_sizes, len(polygons))
        parts = [part for mask_parts in polygons for part in mask_parts]
        vertices_xy = np.concatenate([np.zeros((0, 2)), *parts])
        run_lengths, offsets = rasterize_polygons(vertices_xy, compute_offsets(parts), compute_offsets(polygons), sizes)
        return cls._from_joined_run_lengths(run_lengths, offsets, sizes)

    @classmethod
    def _from_joined_run_lengths(cls, run_lengths: Ints, offsets: Ints, image_sizes: ImageSizes) -> Self:
        characters, string_offsets = kernels.compress_run_lengths(run_lengths, offsets)
        text = characters.tobytes()
        bounds = string_offsets.tolist()
        return cls.from_strings([text[start:end] for start, end in pairwise(bounds)], image_sizes)

    @classmethod
    def concatenate(cls, collections: Sequence[Self]) -> Self:
        strings = tuple(chain.from_iterable(masks.strings for masks in collections))
        columns = zip(*(masks._columns for masks in (cls(), *collections)), strict=True)
        return cls(strings, *(np.concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.areas)

    def __getitem__(self, indexes: Bools | Ints | slice) -> Self:
        return type(self)(self._select_strings(indexes), *(column[indexes] for column in self._columns))

    @property
    def _columns(self) -> tuple[Array, ...]:
        return self.image_sizes, self.areas, self.boxes_xyxy

    def _select_strings(self, indexes: Bools | Ints | slice) -> tuple[bytes, ...]:
        if isinstance(indexes, slice):
            return self.strings[indexes]
        rows = np.asarray(indexes)
        return tuple(map(self.strings.__getitem__, (np.flatnonzero(rows) if rows.dtype == bool else rows).tolist()))

    def compute_areas(self) -> Floats:
        return self.areas

    def compute_bounding_boxes(self) -> Floats:
        return np.ascontiguousarray(self.boxes_xyxy)

    def compute_intersections(self, other: Self, indexes: Ints, other_indexes: Ints) -> Floats:
        """Each mask is decoded once if equal `indexes` are adjacent.

        Raises:
            ValueError: If the masks of a pair have different image sizes.
        """
        is_mismatched = (self.image_sizes[indexes] != other.image_sizes[other_indexes]).any(axis=1)
        if is_mismatched.any():
            pair_index = is_mismatched.argmax()
            sizes = self.image_sizes[indexes[pair_index]], other.image_sizes[other_indexes[pair_index]]
            raise ValueError(f"expected masks of one image size, got {sizes[0].tolist()} and {sizes[1].tolist()}")
        used_indexes, indexes = np.unique(indexes, return_inverse=True)
        other_used_indexes, other_indexes = np.unique(other_indexes, return_inverse=True)
        return kernels.intersect_strings(
            *_join_strings(self._select_strings(used_indexes)),
            *_join_strings(other._select_strings(other_used_indexes)),
            indexes,
            other_indexes,
        )

    def compute_outlines(self) -> list[list[Floats]]:
        """The vertices are the centers of the border pixels. A hole has an outline of its own."""
        outlines: list[list[Floats]] = []
        for index in range(len(self)):
            patch = self.decode_patch(index).view(np.uint8)
            contours = cv2.findContours(patch, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0] if patch.size else ()
            outlines.append([contour.reshape(-1, 2) + self.boxes_xyxy[index, :2] + 0.5 for contour in contours])
        return outlines

    def rasterize(self, index: int, image_size: tuple[int, int]) -> Bools:
        """A mask of another image size is resized to `image_size`."""
        width, height = self.image_sizes[index].tolist()
        x1, y1, x2, y2 = self.boxes_xyxy[index].astype(int)
        mask = np.zeros((height, width), bool)
        mask[y1:y2, x1:x2] = self.decode_patch(index)
        if (width, height) == tuple(image_size):
            return mask
        return np.asarray(cv2.resize(mask.view(np.uint8), image_size, interpolation=cv2.INTER_NEAREST_EXACT), bool)

    def decode_patch(self, index: int) -> Bools:
        """Return the part of one mask that lies in its bounding box, as `[height, width]`."""
        characters = np.frombuffer(self.strings[index], np.uint8)
        columns = kernels.decode_patch(characters, self.image_sizes[index, 1], self.boxes_xyxy[index].astype(np.int64))
        return np.ascontiguousarray(columns.T)

    def to_coco(self) -> list[dict[str, object]]:
        """Return each mask as the `segmentation` of a COCO results file."""
        return [
            {"size": [height, width], "counts": string.decode()}
            for string, (width, height) in zip(self.strings, self.image_sizes.tolist(), strict=True)
        ]


def _broadcast_sizes(image_sizes: ImageSizes, mask_count: int) -> Ints:
    return np.broadcast_to(np.asarray(image_sizes, np.int64).reshape(-1, 2), (mask_count, 2)).copy()


def _join_strings(strings: Sequence[bytes]) -> tuple[Array, Ints]:
    return np.frombuffer(b"".join(strings), np.uint8), compute_offsets(strings)
