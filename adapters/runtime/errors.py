"""Classifies onnxruntime's exceptions, which share no base class, as faults of the device or of the model."""

import contextlib
import re
from collections.abc import Iterator

from auditor.core.errors import DeviceError, OutOfMemoryError, format_parameter

USE_CPU = f"Use {format_parameter('device', 'cpu')}."

_OUT_OF_MEMORY_PATTERN = re.compile(
    r"Failed to allocate memory|Available memory of|out of memory|ALLOC\w*_FAILED|bad.alloc"
    r"|[Aa]rena alloc failed|Cannot allocate memory|Unable to allocate|pthread_create failed"
)
_DEVICE_FAULT_PATTERN = re.compile(r"(CUDA|CUDNN\w*|CUBLAS) (failure|error)")
_MAX_SUMMARY_LENGTH = 400


def to_device_error(error: Exception, device: object) -> DeviceError | None:
    """Return the error to raise if `device` caused `error`, or None if the model did."""
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY_PATTERN.search(str(error)):
        return _build_out_of_memory_error(device)
    if _DEVICE_FAULT_PATTERN.search(str(error)):
        return DeviceError(device, f"the device failed ({summarize_error(error)})", USE_CPU)
    return None


@contextlib.contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert a failed allocation of host memory to a `DeviceError`."""
    try:
        yield
    except MemoryError:
        raise _build_out_of_memory_error("cpu") from None


def _build_out_of_memory_error(device: object) -> OutOfMemoryError:
    fix = f"Free some memory, or change {format_parameter('device')}."
    return OutOfMemoryError(device, "the device ran out of memory", fix)


def summarize_error(error: Exception) -> str:
    """Return onnxruntime's message without its status code, and without the paths and signatures of its source."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?", "", text)
    return re.sub(r"\S+\.(?:cc|h|cu):\d+ [^(]*\(.*?\)( const)? ", "", text)[:_MAX_SUMMARY_LENGTH]
