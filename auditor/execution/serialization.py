"""Content digests, and a MessagePack encoding of results that is safe to decode from an untrusted file."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
import onnxruntime

from auditor.adapters import recipe
from auditor.core.arrays import Array
from auditor.core.image_file import ImageFile


def compute_digest(*content: object) -> str:
    """Return the SHA-256 of `content`. An object with a `sha256` attribute contributes only that."""
    return hashlib.sha256(msgspec.msgpack.encode(content, enc_hook=_encode_for_digest, order="sorted")).hexdigest()


@functools.cache
def compute_code_digest() -> str:
    """Hash this package's source and its numerical libraries' versions. A version alone would miss a local edit."""
    # In an editable install, `auditor.adapters` lies outside the directory of `auditor`.
    directories = (Path(__file__).parents[1], Path(recipe.__file__).parent)
    paths = {path for directory in directories for path in directory.rglob("*.py")}
    source_digests = sorted(compute_digest(path.read_text("utf-8")) for path in paths)
    versions = [
        metadata.version(name) for name in ("numba", "numpy", "onnx", "pillow", "pillow-heif", "scikit-learn", "scipy")
    ]
    return compute_digest(source_digests, versions, onnxruntime.__version__, cv2.__version__)


def serialize(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_numpy)


def deserialize[Value](payload: bytes, value_type: type[Value]) -> Value:
    """Construct only a `value_type`, and raise `msgspec.DecodeError` if `payload` holds anything else."""
    return msgspec.msgpack.decode(payload, type=value_type, dec_hook=_decode_array)


def _encode_for_digest(value: Any) -> Any:
    if isinstance(value, ImageFile):
        return value.content_key
    return _encode_array(value) if isinstance(value, np.ndarray | np.generic) else value.sha256


def _encode_numpy(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else _encode_array(value)


def _encode_array(array: Any) -> Any:
    return array.dtype.str, array.shape, array.tobytes()


def _decode_array(_array_type: type, fields: Any) -> Array:
    dtype, shape, content = fields
    return np.frombuffer(content, dtype).reshape(shape).copy()
