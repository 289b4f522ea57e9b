"""Runs a Python function in place of an ONNX graph."""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from auditor.adapters.graph_facts import GraphFacts
from auditor.adapters.model_file import ModelFile, TensorSpec
from auditor.adapters.runtime.device import Device
from auditor.adapters.runtime.runner import Outputs, Runner
from auditor.core.arrays import Array, Pixels
from auditor.core.errors import ModelError, ParameterError, format_parameter

ModelFunction = Callable[[list[Pixels]], Any]
"""Maps a list of RGB images, each `[height, width, 3]` uint8, to one result for each."""

_INPUT_NAME = "images"
_ROW_LENGTH = 6
_CONTRACT = (
    "The function takes a list of RGB uint8 arrays. It returns, for each, a vector of class scores, a mapping with "
    "`boxes`, `scores` and `labels`, or rows of x1, y1, x2, y2, score and class index."
)


def get_function_path(function: ModelFunction) -> Path:
    """Return the name that stands for `function` wherever a model's path is shown."""
    return Path(f"{getattr(function, '__name__', type(function).__name__)}()")


class FunctionRunner(Runner):
    """Presents a function as a graph with one uint8 input of any size. Only one thread calls it at a time."""

    def __init__(self, function: ModelFunction) -> None:
        file = ModelFile(
            path=get_function_path(function),
            # A function's behavior cannot be hashed, so no cached result of another run may match.
            sha256=secrets.token_hex(32),
            external_paths={},
            size_bytes=0,
            weight_count=0,
            is_float16=False,
            opset=0,
            producer="",
            inputs=(TensorSpec(_INPUT_NAME, "uint8", (None, None, None, 3)),),
            outputs=(),
            metadata={},
            operator_types=frozenset(),
            output_info={},
            graph_facts=GraphFacts(),
            has_graph=False,
        )
        super().__init__(file, Device())
        self._function = function
        self._call_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        cause = "a Python function runs only in this process"
        raise ParameterError(format_parameter("scheduler"), cause, "Omit it.")

    def run(self, inputs: Mapping[str, Array], thread_count: int = 1) -> Outputs:
        return self.call_function(list(inputs[_INPUT_NAME]))

    def call_function(self, images: list[Pixels]) -> Outputs:
        """Return `scores` of shape `[len(images), C]`, or the arrays of the detections in a single image.

        Raises:
            ModelError: If the function raises, or its result has another form. Neither depends on the image alone, so
                neither is counted as a failed inference.
        """
        with self._call_lock:
            results = self._invoke_function(list(images))
            try:
                outputs = _convert_results(results, images)  # it copies, before a later call can reuse a buffer
                self.output_names = self.output_names or list(outputs)
                if self.output_names != list(outputs):
                    raise ValueError(f"expected {self.output_names} for every image, got {list(outputs)}")
            except (KeyError, TypeError, ValueError) as error:
                raise ModelError(self.file.path, f"its result cannot be read ({error!r})", _CONTRACT) from None
        return outputs

    def measure_call_seconds(self, image: Pixels) -> float:
        """Return the duration of one call, without the conversions that only an audit needs."""
        images = [image.copy()]
        with self._call_lock:
            start_time = time.perf_counter()
            (result,) = self._invoke_function(images)
            _to_array(result["scores"] if isinstance(result, Mapping) else result)  # a GPU tensor may still be pending
            return time.perf_counter() - start_time

    def _invoke_function(self, images: list[Pixels]) -> Any:
        try:
            return self._function(images)
        except Exception as error:
            raise ModelError(self.file.path, f"it raised {error!r}", _CONTRACT) from error


def _convert_results(results: Any, images: list[Pixels]) -> Outputs:
    if isinstance(results, Mapping) or len(results) != len(images):
        actual = f"a {type(results).__name__} of {len(results)}"
        raise ValueError(f"expected a sequence of length {len(images)}, got {actual}")
    outputs = [_convert_result(result, image) for result, image in zip(results, images, strict=True)]
    if "labels" in outputs[0]:
        (detections,) = outputs
        return detections
    return {"scores": np.stack([image_outputs["scores"] for image_outputs in outputs])}


def _convert_result(result: Any, image: Pixels) -> Outputs:
    if not isinstance(result, Mapping):
        values = _to_array(result)
        if values.size and values.ndim <= 1:
            return {"scores": values.ravel()}
        if values.size and values.shape[1:] != (_ROW_LENGTH,):
            raise ValueError(f"expected the shape [C] or [N, {_ROW_LENGTH}] for an image, got {list(values.shape)}")
        result = dict(
            zip(("boxes", "scores", "labels"), np.hsplit(values.reshape(-1, _ROW_LENGTH), (4, 5)), strict=True)
        )
    row_shapes: dict[str, tuple[int, ...]] = {"scores": (), "labels": ()}
    row_shapes |= {"oriented_boxes": (5,)} if "oriented_boxes" in result else {"boxes": (4,)}
    row_shapes |= {"masks": image.shape[:2]} if "masks" in result else {}
    arrays = {key: _to_array(result[key]) for key in row_shapes}
    for key, row_shape in row_shapes.items():
        # A transposed array has the right size too.
        if row_shape and arrays[key].size and arrays[key].shape[-len(row_shape) :] != row_shape:
            raise ValueError(f"expected `{key}` to end in the axes {list(row_shape)}, got {list(arrays[key].shape)}")
    return {key: array.reshape(arrays["scores"].size, *row_shapes[key]) for key, array in arrays.items()}


def _to_array(values: Any) -> Array:
    """NumPy cannot read a PyTorch tensor that is on a GPU, requires a gradient or is bfloat16."""
    return np.array(values.detach().cpu().float().numpy() if hasattr(values, "detach") else values, np.float32)
