"""An ONNX file's signature, metadata and hash, read without running it."""

import contextlib
import hashlib
import math
import mmap
from collections import Counter
from collections.abc import Buffer, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import onnx
from google.protobuf.message import DecodeError

from auditor.adapters.dataflow import Dataflow
from auditor.adapters.external_data import resolve_external_data
from auditor.adapters.graph_facts import GraphFacts, analyze_graph
from auditor.adapters.output_info import OutputInfo, analyze_outputs
from auditor.adapters.protobuf import decode_text, iterate_nodes_and_tensors, parse_entries
from auditor.adapters.runtime.errors import to_device_error, translate_memory_errors
from auditor.core.errors import ModelError

MAX_FILE_BYTES = 2**31
"""The limit of Protocol Buffers. Larger models store their weights as external data."""
MAX_MODEL_BYTES = 2**35
"""The limit on a file plus its external data."""
MAX_OUTPUT_VALUES = 2**28
"""The limit on the element count of all outputs for one image."""

_HEADER_BYTES = 32
_CORRUPT_FILE_FIX = "Get the .onnx file from the vendor again."


@dataclass(frozen=True)
class TensorSpec:
    """A graph input or output, as the file declares it."""

    name: str
    dtype: str
    """A NumPy dtype name, or `other` for a value that is not a tensor."""
    shape: tuple[int | None, ...] | None
    """A dynamic dimension is None. The shape is None if the rank is unknown."""

    def __str__(self) -> str:
        dimensions = "..." if self.shape is None else ", ".join(str(dimension or "?") for dimension in self.shape)
        return f"{self.name}: {self.dtype} [{dimensions}]"


@dataclass(frozen=True, eq=False)
class ModelFile:
    """An ONNX file's signature, metadata and hash."""

    path: Path
    sha256: str
    """The hash of the file, followed by its external data files in order of name."""
    external_paths: Mapping[str, Path]
    """The resolved path of each external data file, by its location in the model."""
    size_bytes: int
    """Includes external data."""
    weight_count: int
    is_float16: bool
    opset: int
    producer: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    metadata: Mapping[str, str]
    operator_types: frozenset[str]
    """The operator types of all nodes, including those in subgraphs and functions."""
    output_info: Mapping[str, OutputInfo]
    """By output name."""
    graph_facts: GraphFacts
    has_graph: bool = True
    """False for the stand-in that describes a Python function."""

    @classmethod
    @translate_memory_errors()
    def from_path(cls, path: Path) -> Self:
        """Read and validate the file at `path`.

        Raises:
            ModelError: If it is corrupt, exceeds a size limit, or refers to data outside its directory.
        """
        with _map_model_file(path) as content, ThreadPoolExecutor(1) as pool:
            digest = pool.submit(hashlib.sha256, content)
            model = _parse_model(path, content)
            size_bytes = len(content)
        outputs = tuple(_parse_tensor_spec(value_info) for value_info in model.graph.output)
        validate_output_size(path, sum(_count_values_per_image(spec) for spec in outputs))

        messages = list(iterate_nodes_and_tensors(model))
        tensors = [message for message in messages if isinstance(message, onnx.TensorProto)]
        nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
        external_paths = resolve_external_data(path, tensors)
        size_bytes += sum(external_path.stat().st_size for external_path in external_paths.values())
        if size_bytes > MAX_MODEL_BYTES:
            raise ModelError(
                path,
                f"expected at most {MAX_MODEL_BYTES >> 30} GiB including external data, got {size_bytes:,} bytes",
                "Check that the external data files belong to this model.",
            )

        initializer_names = {tensor.name for tensor in model.graph.initializer}
        dataflow = Dataflow(_inline_functions(model).graph)
        return cls(
            path=path,
            sha256=_extend_digest(digest.result(), external_paths.values()),
            external_paths=external_paths,
            size_bytes=size_bytes,
            weight_count=sum(math.prod(tensor.dims) for tensor in tensors),
            is_float16=are_mostly_float16(tensors),
            opset=next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0),
            producer=f"{decode_text(model.producer_name)} {decode_text(model.producer_version)}".strip(),
            inputs=tuple(
                _parse_tensor_spec(value) for value in model.graph.input if value.name not in initializer_names
            ),
            outputs=outputs,
            metadata=parse_entries(model.metadata_props),
            operator_types=frozenset(decode_text(node.op_type) for node in nodes),
            output_info={decode_text(name): output_info for name, output_info in analyze_outputs(dataflow).items()},
            graph_facts=analyze_graph(dataflow),
        )

    @property
    def is_quantized(self) -> bool:
        return any("Quantize" in operator or operator.startswith("QLinear") for operator in self.operator_types)

    def read_proto(self) -> onnx.ModelProto:
        """Parse the file again, without its external data. This object does not hold the weights."""
        with _map_model_file(self.path) as content:
            return _parse_model(self.path, content)

    def format_outputs(self) -> str:
        """List the outputs for an error message."""
        return "; ".join(map(str, self.outputs))


def are_mostly_float16(tensors: Iterable[onnx.TensorProto]) -> bool:
    """Test whether `tensors` hold more float16 values than float32 values."""
    value_counts = Counter[int]()
    for tensor in tensors:
        value_counts[tensor.data_type] += math.prod(tensor.dims)
    return value_counts[onnx.TensorProto.FLOAT16] > value_counts[onnx.TensorProto.FLOAT]


def validate_output_size(path: Path, value_count: int) -> None:
    """Raise `ModelError` for the model at `path` if its `value_count` for one image exceeds `MAX_OUTPUT_VALUES`."""
    if value_count > MAX_OUTPUT_VALUES:
        raise ModelError(
            path,
            f"expected at most {MAX_OUTPUT_VALUES:,} output values per image, got {value_count:,}",
            "Ask the vendor for an export that outputs only boxes and scores.",
        )


def _count_values_per_image(spec: TensorSpec) -> int:
    """Return a lower bound, in which a dynamic dimension counts as 1."""
    return math.prod(dimension or 1 for dimension in (spec.shape or ())[1:])


@contextlib.contextmanager
def _map_model_file(path: Path) -> Iterator[memoryview]:
    """Yield the file's content. Copying it into new memory would take as long as parsing it."""
    with contextlib.ExitStack() as resources:
        try:
            size_bytes = path.stat().st_size
            if size_bytes >= MAX_FILE_BYTES:
                cause = f"expected an ONNX file smaller than 2 GiB, got {size_bytes:,} bytes"
                raise ModelError(path, cause, "Export it with external data.")
            file = resources.enter_context(path.open("rb"))
            try:
                content: Buffer = resources.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            except OSError, ValueError:  # the file is empty, or its file system cannot map it
                content = file.read()
        except OSError as error:
            cause = f"cannot read the model ({error.strerror})"
            raise ModelError(path, cause, "Pass the path of an .onnx file.") from None
        yield resources.enter_context(memoryview(content))


def _parse_model(path: Path, content: memoryview) -> onnx.ModelProto:
    header = bytes(content[:_HEADER_BYTES])
    if header.startswith(b"version https://git-lfs"):
        raise ModelError(path, "expected an ONNX model, got a Git LFS pointer", "Run `git lfs pull` in its repository.")
    if header.startswith(b"PK\x03\x04"):
        cause = "expected an ONNX model, got a zip archive or a PyTorch file"
        raise ModelError(path, cause, "Extract it, or export it to ONNX.")
    try:
        model = onnx.ModelProto.FromString(content)  # type: ignore[arg-type]
    except DecodeError as error:
        cause = "the file is truncated, or is not an ONNX model"
        raise to_device_error(error, "cpu") or ModelError(path, cause, _CORRUPT_FILE_FIX) from None
    if not (model.graph.input and model.graph.output and model.opset_import):
        raise ModelError(path, "the file is empty or truncated: it contains no complete graph", _CORRUPT_FILE_FIX)
    return model


def _inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` unchanged if its functions are invalid, which onnxruntime reports when it loads the file."""
    if model.functions:
        from onnx import inliner

        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            return inliner.inline_local_functions(model)
    return model


def _extend_digest(digest: hashlib._Hash, external_paths: Iterable[Path]) -> str:
    for external_path in external_paths:
        with external_path.open("rb") as external_file:
            hashlib.file_digest(external_file, lambda: digest)
    return digest.hexdigest()


def _parse_tensor_spec(value_info: onnx.ValueInfoProto) -> TensorSpec:
    name = decode_text(value_info.name)
    tensor_type = value_info.type.tensor_type
    if tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return TensorSpec(name, "other", None)
    shape = tuple(dimension.dim_value if dimension.dim_value > 0 else None for dimension in tensor_type.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type).name
    return TensorSpec(name, dtype, shape if tensor_type.HasField("shape") else None)
