"""Locates and reads the weights that an ONNX file stores in other files, wherever onnxruntime accepts them.

The onnx package's own loader rejects every symbolic or hard link, of which the Hugging Face cache consists.
"""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import Message

from auditor.adapters.protobuf import iterate_nodes_and_tensors, parse_entries
from auditor.core.errors import ModelError

_BYTE_COUNT_PATTERN = re.compile(r"[0-9]{1,19}")


class _Extent(NamedTuple):
    location: str
    offset: int
    length: int
    """0 if it is not recorded."""


def resolve_external_data(model_path: Path, tensors: Iterable[onnx.TensorProto]) -> dict[str, Path]:
    """Validate the external data files of `tensors`, and return their paths by location, in order of location.

    Each must resolve to the directory of `model_path`, or to that of its target if it is a symbolic link.
    """
    required_sizes: dict[str, int] = {}
    for location, offset, length in filter(None, map(_parse_extent, tensors)):
        required_sizes[location] = max(offset + length, required_sizes.get(location, 0))
    allowed_directories = (model_path.parent.resolve(), model_path.resolve().parent)
    paths = {}
    for location, required_bytes in sorted(required_sizes.items()):
        is_relative = "\0" not in location and not Path(location).is_absolute()
        data_path = (model_path.parent / location).resolve() if is_relative else None
        if data_path is None or not any(map(data_path.is_relative_to, allowed_directories)):
            cause = f"the external data file {location!r} is outside the model's directory"
            raise ModelError(model_path, cause, "Copy the weights to that directory.")
        if not data_path.is_file():
            cause = f"the external data file {location!r}, which contains the weights, is missing"
            raise ModelError(model_path, cause, "Put that file in the model's directory.")
        actual_bytes = data_path.stat().st_size
        if actual_bytes < required_bytes:
            raise ModelError(
                model_path,
                f"the external data file {location!r} is truncated: "
                f"expected {required_bytes:,} bytes, got {actual_bytes:,}",
                "Get that file from the vendor again, or run `git lfs pull`.",
            )
        paths[location] = data_path
    return paths


def inline_external_data(message: Message, paths: Mapping[str, Path]) -> None:
    """Read each external tensor in `message` into the tensor itself. `paths` is from `resolve_external_data`."""
    for tensor in iterate_nodes_and_tensors(message):
        if isinstance(tensor, onnx.TensorProto) and (extent := _parse_extent(tensor)) and extent.location in paths:
            with paths[extent.location].open("rb") as data_file:
                data_file.seek(extent.offset)
                tensor.raw_data = data_file.read(extent.length or _compute_byte_count(tensor))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def _compute_byte_count(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _parse_extent(tensor: onnx.TensorProto) -> _Extent | None:
    entries = parse_entries(tensor.external_data)
    if "location" not in entries:
        return None
    byte_counts = (entries.get(key, "") for key in ("offset", "length"))
    return _Extent(
        entries["location"], *(int(text) if _BYTE_COUNT_PATTERN.fullmatch(text) else 0 for text in byte_counts)
    )
