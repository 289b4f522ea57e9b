"""Converts decoded pixels of any depth and channel count to 8-bit RGB."""

import os
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image

from auditor.core.arrays import Array

FULL_16_BIT_LEVEL = 65535
_INTEGER_WHITE_LEVELS = (255, 1023, 4095, 16383, FULL_16_BIT_LEVEL)
_MAX_UNIT_RANGE_VALUE = 2
"""Floats that are nominally from 0 to 1 overshoot after resampling or calibration."""
_MAX_INK_VALUE = 16


class SampleType(Enum):
    """How an image file stores each channel of a pixel."""

    BYTE = auto()
    INTEGER = auto()
    """16 or 32 bits, of which a camera may use only the lowest 10, 12 or 14."""
    FLOAT = auto()


class ScaledImagePath(Path):
    """The path of a high-depth image, with the stored value that `read_image` converts to 255.

    The white level is decided for a whole dataset. As part of the path, it reaches every reader and cluster worker.
    """

    white_level: float

    def __init__(self, *segments: str | os.PathLike[str], white_level: float) -> None:
        super().__init__(*segments)
        self.white_level = white_level

    def with_segments(self, *segments: str | os.PathLike[str]) -> Self:
        return type(self)(*segments, white_level=self.white_level)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_path, (str(self), self.white_level)


def get_white_level(path: Path) -> float | None:
    return path.white_level if isinstance(path, ScaledImagePath) else None


def get_sample_type(image: Image.Image) -> SampleType:
    """Return the type in the file, which for 16-bit color differs from the mode that Pillow decodes to."""
    if image.mode == "F":
        return SampleType.FLOAT
    return SampleType.INTEGER if image.mode.startswith("I") or _is_16_bit_color(image) else SampleType.BYTE


def select_white_level(max_value: float, sample_type: SampleType) -> float:
    """Return the smallest standard range that holds `max_value`: 0 to 1 for floats, or 8, 10, 12, 14 or 16 bits."""
    if sample_type is SampleType.FLOAT and max_value <= _MAX_UNIT_RANGE_VALUE:
        return 1
    return next((level for level in _INTEGER_WHITE_LEVELS if max_value <= level), max_value)


def scale_to_rgb(values: Array, white_level: float) -> Image.Image:
    """Map 0 to `white_level` linearly to 8 bits, and clip the rest. `values` has shape `[H, W]` or `[H, W, 3]`."""
    scaled_values = np.rint(values.clip(0, white_level) * np.float32(255 / white_level))
    return Image.fromarray(scaled_values.astype(np.uint8)).convert("RGB")


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Drop a fourth channel, as OpenCV's `imread` and Pillow's `convert("RGB")` do. It may hold data, such as infrared.

    A drawing in black on a transparent background exists only in its alpha channel, so it is composited on white.
    """
    if not image.has_transparency_data:
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba_image = image.convert("RGBA")
    rgb_image = rgba_image.convert("RGB")
    color_counts = rgb_image.getcolors(maxcolors=1)
    if color_counts and np.max(color_counts[0][1]) <= _MAX_INK_VALUE:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba_image).convert("RGB")
    return rgb_image


def _is_16_bit_color(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16)
    decoder_arguments = [tile.args for tile in getattr(image, "tile", ())]
    if image.format == "PNG":
        return any(";16" in str(arguments) for arguments in decoder_arguments)
    return image.format == "PPM" and ("RGB", FULL_16_BIT_LEVEL) in decoder_arguments


def _restore_path(text: str, white_level: float) -> ScaledImagePath:
    return ScaledImagePath(text, white_level=white_level)
