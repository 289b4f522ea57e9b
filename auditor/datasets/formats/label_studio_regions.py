"""Converts a Label Studio region, whose coordinates are percentages of the image's size, to pixels."""

import math

import msgspec
import numpy as np

from auditor.core.arrays import Array, Bools
from auditor.core.images import MAX_PIXEL_COUNT
from auditor.core.jit import compile_kernel
from auditor.datasets.raw import RawBox
from auditor.datasets.raw_shapes import (
    build_bounding_box,
    build_ellipse_box,
    build_mask_box,
    build_polygon_box,
    rotate_box,
)

_CHANNEL_COUNT = 4
_HEADER_BIT_COUNT = 32 + 5 + 4 * 4


class Region(msgspec.Struct, frozen=True):
    """The geometry in a result's `value`. Which fields are set shows the type of the region."""

    original_width: float | None = None
    original_height: float | None = None
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float | None = None
    points: tuple[tuple[float, float], ...] | None = None
    rle: tuple[int, ...] | None = None

    @property
    def image_size(self) -> tuple[float, float]:
        return self.original_width or 0, self.original_height or 0

    @property
    def has_area(self) -> bool:
        """A keypoint has `x`, `y` and `width`, but no `height`."""
        return any(value is not None for value in (self.height, self.radius_x, self.points, self.rle))

    def build_box(self) -> RawBox:
        """Return the region in pixels, without a label.

        Raises:
            ValueError: If a brush mask is corrupt.
        """
        scale_xy = np.divide(self.image_size, 100)
        if self.rle is not None:
            width, height = map(round, self.image_size)
            return build_mask_box("", decode_brush_mask(self.rle, width, height), (0, 0), (width, height))
        if self.points is not None:
            return build_polygon_box("", (np.reshape(self.points, (-1, 2)) * scale_xy).ravel().tolist())
        values = [[self.x, self.y], [self.width, self.height], [self.radius_x, self.radius_y]]
        (x, y), (box_width, box_height), radii_xy = (np.array(values, np.float64) * scale_xy).tolist()
        if self.radius_x is not None:
            # The tag's documentation calls x and y a corner, but the editor draws the ellipse around them.
            return build_ellipse_box("", (x, y), radii_xy, self.rotation or 0)
        box = build_bounding_box("", [x, y, x + box_width, y + box_height])
        return rotate_box(box, self.rotation or 0, (x, y)) if math.isfinite(box.x1) else box


def decode_brush_mask(rle: tuple[int, ...], width: int, height: int) -> Bools:
    """Return `[height, width]`: the pixels with at least half the highest opacity. A stroke's edge is antialiased.

    Raises:
        ValueError: If `rle` is not the encoding of an RGBA image of that size.
    """
    content = bytes(rle)
    value_count = int.from_bytes(content[:4])
    if min(width, height) < 1 or width * height > MAX_PIXEL_COUNT or value_count != _CHANNEL_COUNT * width * height:
        raise ValueError(f"expected {_CHANNEL_COUNT} values for each of {width}×{height} pixels, got {value_count:,}")
    alpha = np.zeros(width * height, np.uint8)
    if not _decode_alpha(np.unpackbits(np.frombuffer(content, np.uint8)), alpha):
        raise ValueError(f"the data end before the last of {width}×{height} pixels")
    return np.asarray(alpha > alpha.max() // 2).reshape(height, width)


@compile_kernel()
def _decode_alpha(bits: Array, alpha: Array) -> bool:
    """Fill `alpha` with every fourth value, and return whether `bits` holds them all.

    The header has the value count, the bits in a value, and four alternative widths of a length field. Each block then
    has a repetition flag, the index of a width, the length, and either one repeated value or that many values.
    """
    if len(bits) < _HEADER_BIT_COUNT:
        return False
    value_width = _read_bits(bits, 32, 5) + 1
    position = _HEADER_BIT_COUNT
    start = 0
    while start < _CHANNEL_COUNT * len(alpha):
        if position + 3 > len(bits):
            return False
        is_repeated = bits[position]
        length_width = _read_bits(bits, 37 + 4 * _read_bits(bits, position + 1, 2), 4) + 1
        end = start + _read_bits(bits, position + 3, length_width) + 1
        position += 3 + length_width
        if is_repeated:
            alpha[start // _CHANNEL_COUNT : end // _CHANNEL_COUNT] = _read_bits(bits, position, value_width)
            position += value_width
        else:
            for pixel_index in range(start // _CHANNEL_COUNT, min(end // _CHANNEL_COUNT, len(alpha))):
                offset = _CHANNEL_COUNT * (pixel_index + 1) - 1 - start
                alpha[pixel_index] = _read_bits(bits, position + offset * value_width, value_width)
            position += (end - start) * value_width
        start = end
    return position <= len(bits)


@compile_kernel()
def _read_bits(bits: Array, position: int, count: int) -> int:
    value = 0
    for bit in bits[position : position + count]:
        value = 2 * value + bit
    return value
