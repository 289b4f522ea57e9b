"""Decodes image files to EXIF-oriented 8-bit RGB."""

import base64
import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import msgspec
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from auditor.core.arrays import Array, Pixels
from auditor.core.errors import DataError
from auditor.core.pixel_formats import (
    FULL_16_BIT_LEVEL,
    SampleType,
    convert_to_rgb,
    get_sample_type,
    get_white_level,
    scale_to_rgb,
    select_white_level,
)

MAX_PIXEL_COUNT = 150_000_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".avif", ".heic", ".heif", ".hif"}
)

# An explicit list prevents Pillow from passing a PostScript file to Ghostscript.
_ALLOWED_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000")
_STRIP_PIXEL_COUNT = 1 << 17
_DEFAULT_ORIENTATION = 1
_AXIS_SWAPPING_ORIENTATIONS = frozenset({5, 6, 7, 8})
_FLIP_CODE_BY_ORIENTATION = {1: None, 2: 1, 3: -1, 4: 0, 5: None, 6: 1, 7: -1, 8: 0}
"""The argument of `cv2.flip`, after any swap of the axes."""

# Pillow's default limit would warn about images that are below `MAX_PIXEL_COUNT`.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXEL_COUNT)


class ImageHeader(NamedTuple):
    """The size of the EXIF-oriented image, and the EXIF orientation (1 to 8) in which it is stored."""

    width: int
    height: int
    orientation: int


class PixelFormat(NamedTuple):
    sample_type: SampleType
    has_alpha: bool


class _LabelMeFile(msgspec.Struct, rename="camel"):
    image_data: str


def read_image(path: Path, min_long_side: int | None = None) -> Pixels:
    """Decode an image and apply its EXIF orientation. An alpha channel is dropped.

    Args:
        path: The image file. A `ScaledImagePath` sets the range of a high-depth image.
        min_long_side: Allows a JPEG to be decoded at a scale of 1/2, 1/4 or 1/8, if its longer side keeps at least
            this many pixels.

    Raises:
        DataError: If the file is unreadable or corrupt, has an unsupported format, or exceeds `MAX_PIXEL_COUNT`.
    """
    with _open_image(path) as image:
        if min_long_side:
            image.draft(None, (min_long_side, 1) if image.width > image.height else (1, min_long_side))
        orientation = _DEFAULT_ORIENTATION if _is_oriented_by_decoder(image) else _read_orientation(image)
        if image.format in ("JPEG", "MPO") and image.mode == "RGB":
            pixels = _decode_rgb_jpeg(image)
        elif get_sample_type(image) is SampleType.BYTE:
            pixels = _convert_to_array(convert_to_rgb(image))
        else:
            pixels = _convert_to_array(_decode_high_depth_image(image, path))
    return _apply_orientation(pixels, orientation)


def read_image_header(path: Path) -> ImageHeader:
    """Return the size of the image that `read_image` returns, without decoding any pixels."""
    with _open_image(path) as image:
        orientation = _read_orientation(image)
        if orientation in _AXIS_SWAPPING_ORIENTATIONS and not _is_oriented_by_decoder(image):
            return ImageHeader(image.height, image.width, orientation)
        return ImageHeader(image.width, image.height, orientation)


def read_pixel_format(path: Path) -> PixelFormat:
    """Return how an image's pixels are stored, without decoding them."""
    with _open_image(path) as image:
        return PixelFormat(get_sample_type(image), image.has_transparency_data)


def read_max_value(path: Path) -> float:
    """Return the largest finite value in the color channels of a high-depth image."""
    with _open_image(path) as image:
        return float(_decode_high_depth_values(image, path).max())


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image, and translate Pillow's errors within the context to `DataError`."""
    try:
        with _open_file(path) as file, Image.open(file, formats=_select_formats(file)) as image:
            if image.width * image.height > MAX_PIXEL_COUNT:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        cause = f"the image has more than {MAX_PIXEL_COUNT // 10**6} million pixels"
        raise DataError(path, cause, "Downscale it, or split it into tiles.") from None
    except UnidentifiedImageError:
        raise DataError(path, "not an image in a known format", "Save it as JPEG, PNG, WebP, TIFF or BMP.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, msgspec.DecodeError) as error:
        detail = getattr(error, "strerror", None) or error
        raise DataError(path, f"the image cannot be read: {detail}", "Check the path, or copy it again.") from error


def _open_file(path: Path) -> BinaryIO:
    """A LabelMe file stands for the image that it embeds."""
    if path.suffix.lower() != ".json":
        return path.open("rb")
    label_file = msgspec.json.decode(path.read_text("utf-8-sig"), type=_LabelMeFile)
    return io.BytesIO(base64.b64decode(label_file.image_data))


def _select_formats(file: BinaryIO) -> tuple[str, ...]:
    """HEIF and AVIF share a container. The HEIF plugin is slow to import, so only such a file loads it."""
    is_heif_container = file.read(8)[4:] == b"ftyp"
    file.seek(0)
    return ("AVIF", _register_heif_format()) if is_heif_container else _ALLOWED_FORMATS


@functools.cache
def _register_heif_format() -> str:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"


def _decode_rgb_jpeg(image: Image.Image) -> Pixels:
    """Decode into an array, in Pillow's layout of four bytes a pixel. That halves the time for a large image."""
    buffer = np.zeros((image.height, image.width, 4), np.uint8)
    storage = image.im = Image.frombuffer("RGBX", image.size, buffer, "raw", "RGBX", 0, 1).im
    image.load()
    if image.im is not storage:  # Pillow does not promise to use existing storage
        return _convert_to_array(image)
    return np.asarray(cv2.cvtColor(buffer, cv2.COLOR_RGBA2RGB), np.uint8)


def _apply_orientation(pixels: Array, orientation: int) -> Pixels:
    if orientation in _AXIS_SWAPPING_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    flip_code = _FLIP_CODE_BY_ORIENTATION[orientation]
    return np.asarray(pixels if flip_code is None else cv2.flip(pixels, flip_code), np.uint8)


def _convert_to_array(image: Image.Image) -> Pixels:
    """Copy in strips that fit the CPU cache.

    For a whole large image, Pillow's two intermediate copies take longer than decoding does.
    """
    array = np.empty((image.height, image.width, 3), np.uint8)
    strip_height = max(_STRIP_PIXEL_COUNT // image.width, 1)
    for top in range(0, image.height, strip_height):
        bottom = min(top + strip_height, image.height)
        array[top:bottom] = np.asarray(image.crop((0, top, image.width, bottom)))
    return array


def _is_oriented_by_decoder(image: Image.Image) -> bool:
    return image.format == "TIFF"


def _read_orientation(image: Image.Image) -> int:
    try:
        # The PNG subclass's `getexif` decodes the whole image, to search for a tag after the pixel data.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, IndexError:  # Image viewers also ignore corrupt EXIF data.
        return _DEFAULT_ORIENTATION
    if isinstance(orientation, int) and orientation in _FLIP_CODE_BY_ORIENTATION:
        return orientation
    return _DEFAULT_ORIENTATION


def _decode_high_depth_image(image: Image.Image, path: Path) -> Image.Image:
    sample_type = get_sample_type(image)
    values = _decode_high_depth_values(image, path)
    min_level = FULL_16_BIT_LEVEL if sample_type is SampleType.INTEGER else 0
    return scale_to_rgb(
        values, get_white_level(path) or select_white_level(max(float(values.max()), min_level), sample_type)
    )


def _decode_high_depth_values(image: Image.Image, path: Path) -> Array:
    """Return shape `[H, W]` or `[H, W, 3]`. OpenCV decodes 16-bit color, whose low byte Pillow would discard."""
    if image.mode.startswith(("I", "F")):
        return np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    with _open_file(path) as file:
        values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("the 16-bit pixel data are corrupt")
    return values[..., 2::-1]
