"""Writes `saliency.npz`."""

import zipfile
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

from auditor.adapters.resizing import Size
from auditor.core.files import SIGNATURE
from auditor.saliency.saliency_map import SaliencyMap

ARCHIVE_FILE_NAME = "saliency.npz"
MAX_MAP_PIXEL_COUNT = 1024 * 768
"""3 MB in float32. A map has no more detail than the model's input, so a larger one would only be interpolated."""
_DTYPE = np.dtype("<f4")


def compute_archive_size(image_size: Size) -> Size:
    """Return the height and width of the stored maps: `image_size`, reduced to at most `MAX_MAP_PIXEL_COUNT` pixels."""
    height, width = image_size
    scale = min((MAX_MAP_PIXEL_COUNT / (height * width)) ** 0.5, 1)
    return max(int(height * scale), 1), max(int(width * scale), 1)


def write_saliency_archive(maps_by_name: Mapping[str, Sequence[SaliencyMap]], image_size: Size, file: BinaryIO) -> None:
    """Write a compressed NumPy archive, with only one resized map in memory at a time.

    Args:
        maps_by_name: The maps of each array. An array is float32, with shape `[target_count, height, width]`.
        image_size: The height and width of the image that each map covers.
        file: The `.npz` file.
    """
    map_size = compute_archive_size(image_size)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = SIGNATURE.encode()
        for name, saliency_maps in maps_by_name.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": _DTYPE.str, "fortran_order": False, "shape": (len(saliency_maps), *map_size)}
                np.lib.format.write_array_header_1_0(member, header)
                for saliency_map in saliency_maps:
                    member.write(np.ascontiguousarray(saliency_map.resize_values(map_size), _DTYPE).data)
