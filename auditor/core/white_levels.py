"""Decides one brightness scale for all high-depth images of a dataset, so that a dark frame stays dark."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from auditor.core.errors import DataError
from auditor.core.images import IMAGE_SUFFIXES, PixelFormat, read_max_value, read_pixel_format
from auditor.core.pixel_formats import SampleType, ScaledImagePath, get_white_level, select_white_level

MAX_SAMPLED_IMAGE_COUNT = 500
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
"""They hold neither high-depth samples nor alpha, so their headers are not read."""
_DECODER_THREAD_COUNT = 4


@dataclass(frozen=True)
class ImageConversions:
    """What decoding to 8-bit RGB assumes about a set of images."""

    image_count_by_white_level: Mapping[float, int]
    alpha_image_count: int


def assign_white_levels(paths: Iterable[Path]) -> dict[Path, ScaledImagePath]:
    """Return a replacement for the path of each high-depth image. Integer and float images each share one level."""
    pixel_formats = dict(_read_pixel_formats(paths))
    scaled_paths: dict[Path, ScaledImagePath] = {}
    for sample_type in (SampleType.INTEGER, SampleType.FLOAT):
        if group := [path for path, (path_type, _) in pixel_formats.items() if path_type is sample_type]:
            white_level = select_white_level(_find_max_value(group), sample_type)
            scaled_paths |= {path: ScaledImagePath(path, white_level=white_level) for path in group}
    return scaled_paths


def assign_white_level_from_directory(path: Path) -> Path:
    """Return the path of an image that has no dataset, scaled like the other images in its directory."""
    if read_pixel_format(path).sample_type is SampleType.BYTE:
        return path
    siblings = (sibling for sibling in path.parent.glob("[!.]*") if sibling.suffix.lower() in IMAGE_SUFFIXES)
    return assign_white_levels({path, *siblings}).get(path, path)


def summarize_conversions(paths: Iterable[Path]) -> ImageConversions:
    """Count the images that are rescaled or lose a channel. `paths` are those of `assign_white_levels`."""
    path_list = list(paths)
    return ImageConversions(
        Counter(filter(None, map(get_white_level, path_list))),
        sum(pixel_format.has_alpha for _, pixel_format in _read_pixel_formats(path_list)),
    )


def _read_pixel_formats(paths: Iterable[Path]) -> Iterator[tuple[Path, PixelFormat]]:
    for path in paths:
        if path.suffix.lower() not in _JPEG_SUFFIXES:
            with contextlib.suppress(DataError):  # the code that uses the image reports it
                yield path, read_pixel_format(path)


def _find_max_value(paths: list[Path]) -> float:
    """A large set is sampled evenly by file size, starting with the largest, which has the most significant bits."""
    sorted_paths = sorted(paths, key=lambda path: (-path.stat().st_size, path))
    sampled_paths = sorted_paths[:: math.ceil(len(paths) / MAX_SAMPLED_IMAGE_COUNT)]
    with ThreadPoolExecutor(_DECODER_THREAD_COUNT) as pool:
        return max(pool.map(_try_read_max_value, sampled_paths))


def _try_read_max_value(path: Path) -> float:
    try:
        return read_max_value(path)
    except DataError:
        return 0
