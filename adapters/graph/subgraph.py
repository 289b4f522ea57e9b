"""Extracting a subgraph and running it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto

from auditor.adapters.external_data import inline_external_data
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import collect_input_names
from auditor.adapters.model_file import TensorSpec, are_mostly_float16
from auditor.adapters.runtime.device import Device
from auditor.adapters.runtime.runner import Runner
from auditor.core.arrays import Array

_MIN_IR_VERSION = 4
"""Earlier versions require every initializer to be declared as an input."""
_MIN_EXTERNAL_ELEMENT_COUNT = 1024


class SubgraphRunner(Runner):
    """Runs the part of a network between any of its tensors.

    Args:
        network: The graph to extract from.
        inputs: The tensors that `run` is given.
        output_names: The tensors that `run` returns.
        device: Where the subgraph runs.
        optimize: False skips graph optimization and weight prepacking, which save time only over many runs.
    """

    def __init__(
        self,
        network: Network,
        inputs: Sequence[TensorSpec],
        output_names: Sequence[str],
        device: Device,
        *,
        optimize: bool = True,
    ) -> None:
        outputs = tuple(TensorSpec(name, "any", None) for name in output_names)
        is_float16 = are_mostly_float16(network.initializers.values())
        super().__init__(replace(network.file, inputs=tuple(inputs), outputs=outputs, is_float16=is_float16), device)
        self._should_optimize = optimize
        # Large initializers are passed as arrays. Serializing them costs three more copies, and is limited to 2 GB.
        nodes = network.find_required_nodes(output_names, {spec.name for spec in inputs})
        self._external_arrays = {
            name: network.read_initializer(name)
            for name in sorted(collect_input_names(nodes))
            if _should_externalize(network.initializers.get(name))
        }
        self._external_values = [ort.OrtValue.ortvalue_from_numpy(array) for array in self._external_arrays.values()]
        placeholders = {name: _build_placeholder(network.initializers[name]) for name in self._external_arrays}
        network = replace(network, initializers={**network.initializers, **placeholders})
        subgraph = extract_subgraph(network, inputs, output_names)
        inline_external_data(subgraph, network.file.external_paths)
        self._serialized_model = subgraph.SerializeToString()

    def _get_source(self, options: Any) -> bytes:
        if self._external_arrays:
            options.add_external_initializers(list(self._external_arrays), self._external_values)
        if not self._should_optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        return bytes(self._serialized_model)


def build_tensor_specs(tensors: Mapping[str, Array]) -> list[TensorSpec]:
    """Return the name, dtype and fixed shape of each tensor."""
    return [TensorSpec(name, tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()]


def extract_subgraph(network: Network, inputs: Sequence[TensorSpec], output_names: Sequence[str]) -> onnx.ModelProto:
    """Return the model that computes `output_names` from `inputs`. Both may be intermediate tensors.

    Outputs are declared by name only, because many files have no `value_info` and shape inference is incomplete.
    """
    original = network.proto
    nodes = network.find_required_nodes(output_names, {spec.name for spec in inputs})
    used_names = collect_input_names(nodes).union(output_names)
    model = onnx.ModelProto(ir_version=max(original.ir_version, _MIN_IR_VERSION), opset_import=original.opset_import)
    graph = model.graph
    graph.name = "subgraph"
    graph.node.extend(nodes)
    for spec in inputs:
        element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
        graph.input.append(onnx.helper.make_tensor_value_info(spec.name, element_type, spec.shape))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in output_names)
    graph.sparse_initializer.extend(
        tensor for tensor in original.graph.sparse_initializer if tensor.values.name in used_names
    )
    for name in sorted(used_names.intersection(network.initializers)):
        initializer = graph.initializer.add()
        initializer.CopyFrom(network.initializers[name])
        initializer.name = name
    return model


def _should_externalize(tensor: TensorProto | None) -> bool:
    if tensor is None:
        return False
    return tensor.data_type == TensorProto.FLOAT and math.prod(tensor.dims) >= _MIN_EXTERNAL_ELEMENT_COUNT


def _build_placeholder(tensor: TensorProto) -> TensorProto:
    location = onnx.StringStringEntryProto(key="location", value="memory")
    return TensorProto(data_type=tensor.data_type, dims=tensor.dims, data_location="EXTERNAL", external_data=[location])
