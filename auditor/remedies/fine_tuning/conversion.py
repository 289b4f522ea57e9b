"""Runs part of an ONNX graph in PyTorch, as a function of its inputs and of weights that keep their ONNX layout.

onnx2pytorch copies each layer's weights into its own modules, some transposed, and unties those that layers share. So
its copies are never trained: each call substitutes tensors that are derived from the initializers.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx
import torch
from onnx import NodeProto, TensorProto
from onnx2pytorch import ConvertModel
from torch import Tensor

from auditor.adapters.external_data import inline_external_data
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import RESHAPE_OPS, WEIGHTED_OPS, get_attribute
from auditor.adapters.graph.subgraph import extract_subgraph
from auditor.adapters.protobuf import iterate_nodes_and_tensors

type TorchTensors = Mapping[str, Tensor]

_MODULE_OPS = WEIGHTED_OPS - {"MatMul"}
"""onnx2pytorch needs initializers for these. Every other operator takes its weights as inputs."""
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
_MIN_BIAS_SIZE = 2


def find_trainable_weights(network: Network, nodes: Sequence[NodeProto]) -> dict[str, int | None]:
    """Return the kernels and biases of the weighted layers among `nodes`, each with its output channel axis.

    Normalization layers stay frozen, as do constants such as anchors and the bins of a box distribution.
    """
    axes: dict[str, int | None] = {}
    for node in nodes:
        if node.op_type not in WEIGHTED_OPS:
            continue
        kernel_name = _find_initializer(network, node.input[1])
        if kernel_name is None or _is_index_ramp(network, kernel_name):
            continue
        has_leading_channels = node.op_type == "Conv" or get_attribute(node, "transB")
        axes[kernel_name] = (0 if has_leading_channels else 1) if kernel_name == node.input[1] else None
        bias_names = list(filter(None, node.input[2:])) or [
            name
            for consumer in network.find_consumers(node.output[0])
            if consumer.op_type == "Add" and consumer in nodes
            for name in consumer.input
            if name in network.initializers and np.prod(network.initializers[name].dims) >= _MIN_BIAS_SIZE
        ]
        axes |= dict.fromkeys(filter(None, (_find_initializer(network, name) for name in bias_names)))
    return axes


class TorchGraph:
    """Calls a converted graph.

    Args:
        proto: A model without external data. It is modified.
        device: Where the graph runs.
        weight_names: The initializers whose values each call supplies.
    """

    def __init__(self, proto: onnx.ModelProto, device: torch.device, weight_names: Collection[str] = ()) -> None:
        graph = proto.graph
        module_nodes = [node for node in graph.node if node.op_type in _MODULE_OPS]
        self._weight_input_names = _expose_weights(graph, weight_names)
        _copy_constant_outputs(graph)
        _rename_activations(graph)
        _convert_to_float32(proto)
        with warnings.catch_warnings(action="ignore"):  # the outputs are compared with onnxruntime's instead
            self._module = ConvertModel(proto).eval().requires_grad_(False).to(device)
        self._bindings = dict(binding for node in module_nodes for binding in self._bind_node(node, weight_names))

    @classmethod
    def from_network(
        cls, network: Network, output_names: Sequence[str], device: torch.device, weight_names: Collection[str]
    ) -> TorchGraph:
        proto = extract_subgraph(network, network.file.inputs, output_names)
        inline_external_data(proto, network.file.external_paths)
        return cls(proto, device, weight_names)

    def run(self, inputs: TorchTensors, weights: TorchTensors) -> list[Tensor]:
        """Return the graph's outputs, in order."""
        arguments = {**inputs, **{alias: weights[name] for alias, name in self._weight_input_names.items()}}
        parameters = {path: bind(weights) for path, bind in self._bindings.items()}
        with warnings.catch_warnings(action="ignore"):
            outputs = torch.func.functional_call(self._module, parameters, (), arguments, tie_weights=False)
        return list(outputs) if isinstance(outputs, list) else [outputs]

    def _bind_node(
        self, node: NodeProto, weight_names: Collection[str]
    ) -> Iterator[tuple[str, Callable[[TorchTensors], Tensor]]]:
        """Yield the path of each parameter of the node's module, with the function that derives its value."""
        module_name = self._module.mapping[node.output[0]]
        paths = [path for path, _ in getattr(self._module, module_name).named_parameters(module_name)]
        is_transposed = node.op_type == "Gemm" and not get_attribute(node, "transB")
        for path, name, factor_name in zip(paths, node.input[1:], ("alpha", "beta"), strict=False):
            if name in weight_names:
                factor = get_attribute(node, factor_name, 1)
                yield path, _build_binding(name, factor, is_transposed=is_transposed and factor_name == "alpha")


def _build_binding(name: str, factor: float, *, is_transposed: bool) -> Callable[[TorchTensors], Tensor]:
    def bind(weights: TorchTensors) -> Tensor:
        weight = weights[name].T if is_transposed else weights[name]
        return weight if factor == 1 else factor * weight

    return bind


def _expose_weights(graph: onnx.GraphProto, weight_names: Collection[str]) -> dict[str, str]:
    """Make the nodes outside `_MODULE_OPS` read their weights from new inputs, and return the weight of each input."""
    names_by_alias = {}
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in weight_names and node.op_type not in _MODULE_OPS:
                node.input[index] = f"#weight/{name}"
                names_by_alias[node.input[index]] = name
    graph.input.extend(onnx.ValueInfoProto(name=alias) for alias in names_by_alias)
    return names_by_alias


def _copy_constant_outputs(graph: onnx.GraphProto) -> None:
    """onnx2pytorch returns only what a node computes, and a detector may output its anchors."""
    initializer_names = {tensor.name for tensor in graph.initializer}
    for output in graph.output:
        if output.name in initializer_names:
            graph.node.append(onnx.helper.make_node("Identity", [output.name], [f"#output/{output.name}"]))
            output.name = graph.node[-1].output[0]


def _rename_activations(graph: onnx.GraphProto) -> None:
    """onnx2pytorch names each module after its output, and PyTorch reads a dot in that name as a separator."""
    new_names = {node.output[0]: f"#node_{index}" for index, node in enumerate(graph.node)}
    for node in iterate_nodes_and_tensors(graph):
        if isinstance(node, NodeProto):
            node.input[:] = [new_names.get(name, name) for name in node.input]
            node.output[:] = [new_names.get(name, name) for name in node.output]
    for output in graph.output:
        output.name = new_names.get(output.name, output.name)


def _convert_to_float32(proto: onnx.ModelProto) -> None:
    """Gradients underflow in float16."""
    for message in list(iterate_nodes_and_tensors(proto)):
        if isinstance(message, TensorProto):
            if message.data_type == TensorProto.FLOAT16:
                values = onnx.numpy_helper.to_array(message).astype(np.float32)
                message.CopyFrom(onnx.numpy_helper.from_array(values, message.name))
        elif message.op_type == "Cast":
            for attribute in message.attribute:
                if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                    attribute.i = TensorProto.FLOAT


def _find_initializer(network: Network, name: str) -> str | None:
    """Return the float initializer of which the tensor `name` is a rearrangement."""
    while (node := network.producers.get(name)) is not None and node.op_type in RESHAPE_OPS | {"Cast", "Transpose"}:
        name = node.input[0]
    return name if name in network.initializers and network.initializers[name].data_type in _FLOAT_TYPES else None


def _is_index_ramp(network: Network, name: str) -> bool:
    """A kernel of 0, 1, 2, ... takes the expectation of a distribution, as in distribution focal loss."""
    size = int(np.prod(network.initializers[name].dims))
    return size == max(network.initializers[name].dims, default=0) and np.array_equal(
        network.read_initializer(name).ravel(), np.arange(size)
    )
