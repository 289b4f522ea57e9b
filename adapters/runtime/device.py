"""Selects the device that runs a model, and verifies that it works."""

import contextlib
import functools
import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort

from auditor.adapters.runtime import cuda_driver
from auditor.adapters.runtime.errors import USE_CPU, summarize_error
from auditor.core.errors import DeviceError, ParameterError, format_parameter

Provider = tuple[str, Mapping[str, object]]

CPU_PROVIDER_NAME = "CPUExecutionProvider"
CUDA_PROVIDER_NAME = "CUDAExecutionProvider"

_TRIAL_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[1,1,3,3] x) => (float[1,1,1,1] y) { y = Conv(x, x) }'


@dataclass(frozen=True)
class Device:
    """The CPU, or one or more CUDA devices."""

    gpu_indexes: tuple[int, ...] = ()
    reason: str = "as asked"

    def __str__(self) -> str:
        return ", ".join(f"cuda:{gpu_index}" for gpu_index in self.gpu_indexes) or "cpu"

    @property
    def device_type(self) -> str:
        return "cuda" if self.gpu_indexes else "cpu"


def get_providers(gpu_index: int | None, is_float16: bool = False) -> list[Provider]:
    """Return the execution providers of a session, in order of priority.

    Args:
        gpu_index: None for the CPU.
        is_float16: Whether the graph computes in float16. `use_tf32=0` excludes every Tensor Core convolution, whatever
            its type, so it is set only for other graphs, whose precision TF32 would lower.
    """
    if gpu_index is None:
        return [(CPU_PROVIDER_NAME, {})]
    options = {"device_id": gpu_index, "use_tf32": int(is_float16), "cudnn_conv_algo_search": "HEURISTIC"}
    return [(CUDA_PROVIDER_NAME, options), (CPU_PROVIDER_NAME, {})]


def select_device(request: str) -> Device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. Without N, select every GPU that works.

    Raises:
        DeviceError: If no requested GPU works. Only `auto` falls back to the CPU.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,3}))?", request.strip().lower())
    subject = format_parameter("device", request)
    if match is None:
        raise ParameterError(subject, "there is no such device", "Use auto, cpu, cuda or cuda:N.")
    if match[0] == "cpu":
        return Device()
    requested_indexes = [int(match[1])] if match[1] else range(max(cuda_driver.count_gpus(), 1))
    if working_indexes := tuple(index for index in requested_indexes if not _diagnose_gpu(index)):
        return Device(working_indexes, "CUDA works here" if match[0] == "auto" else "as asked")
    cause = _diagnose_gpu(requested_indexes[0])
    if match[0] == "auto":
        return Device((), cause)
    raise DeviceError(subject, cause, f"CUDA needs NVIDIA's driver and `onnxruntime-gpu[cuda,cudnn]`. {USE_CPU}")


@functools.cache
def _diagnose_gpu(gpu_index: int) -> str:
    """Return why a GPU cannot be used, or an empty string if it can.

    The provider list describes the build and not the machine, and cuDNN loads lazily, so this runs a convolution.
    """
    if CUDA_PROVIDER_NAME not in ort.get_available_providers():
        return "this onnxruntime was built without CUDA"
    gpu_count = cuda_driver.count_gpus()
    if gpu_index >= gpu_count:
        return f"the last GPU is cuda:{gpu_count - 1}" if gpu_count else "no NVIDIA GPU was found"
    # onnxruntime retries a convolution with TF32 where no other engine fits. cuDNN and cuBLAS obey this regardless.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    model = onnx.parser.parse_model(_TRIAL_MODEL).SerializeToString()
    try:
        with contextlib.redirect_stdout(io.StringIO()) as loader_output:
            ort.preload_dlls()
        session = ort.InferenceSession(model, providers=get_providers(gpu_index), enable_fallback=0)
        session.run(None, {"x": np.ones((1, 1, 3, 3), np.float32)})
    except Exception as error:
        return f"CUDA failed a trial run ({summarize_error(error)})"
    if CUDA_PROVIDER_NAME not in session.get_providers():
        return ": ".join(["the CUDA libraries did not load", *loader_output.getvalue().splitlines()[:1]])
    return ""
