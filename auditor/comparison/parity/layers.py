"""Finds a graph's weighted layers, and pairs those of two graphs by their weights.

Quantizers rename tensors, reorder nodes and fold operators into their neighbors, but keep every weighted layer.
"""

import enum
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import SHAPE_OPS, get_attribute, iterate_inputs
from auditor.adapters.protobuf import decode_text
from auditor.core.arrays import Floats

_CONVOLUTION_OPS = ("Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv")
_MATRIX_OPS = (
    *("Gemm", "FusedGemm", "QGemm", "MatMul", "FusedMatMul", "QLinearMatMul"),
    *("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"),
)
_OUTPUT_SCALE_INDEXES = {"QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7}
"""These operators take each operand as three consecutive inputs: values, scale and zero point."""
_CONVERSION_OPS = frozenset({"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"})
_FOLDABLE_OPS = frozenset({"Add", "BatchNormalization", "Clip", "Mul", "QLinearAdd", "Relu"})
"""Exporters fold these into the preceding layer's weights, bias or output range."""
_FUSABLE_ACTIVATION_OPS = frozenset({"HardSigmoid", "LeakyRelu", "Sigmoid", "Tanh"})
_MAX_COMPARED_ROW_COUNT = 32
_MAX_COMPARED_COLUMN_COUNT = 256
_MIN_PAIRED_FRACTION = 0.8
"""Of the smaller graph's layers. In the larger one, half suffice, since an optimizer may have fused whole blocks."""
_MIN_SIMILARITY = 0.9


class Relation(enum.Enum):
    DIFFERENT_ARCHITECTURE = enum.auto()
    DIFFERENT_WEIGHTS = enum.auto()
    SAME_WEIGHTS = enum.auto()
    """In most layers, up to rounding and scale."""


class Activation(NamedTuple):
    """A tensor's name. If it holds integers, also the names of its quantization parameters."""

    name: str
    scale_name: str = ""
    zero_point_name: str = ""


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or a matrix product with constant weights."""

    network: Network
    node: NodeProto
    input: Activation
    outputs: tuple[Activation, ...]
    """The node's result, and then that of each following operator that another graph may have folded into it."""
    weight_name: str
    """The initializer, before any dequantization."""
    is_transposed: bool
    """Whether axis 1 of the initializer holds the output channels."""
    is_per_channel: bool
    """Whether the weights are quantized with a scale for each output channel."""

    @property
    def name(self) -> str:
        """The node's name in the file, or else that of its output."""
        output_name = self.node.output[0].removesuffix("#real")  # from `dequantize_network`, which drops node names
        names = (node.name for node in self.network.proto.graph.node if output_name in node.output)
        return decode_text(next(names, "") or output_name)

    def read_weights(self) -> Floats:
        """Return the stored values, with shape `[output_channel_count, fan_in]`."""
        weights = self.network.read_initializer(self.weight_name).astype(np.float32)
        weights = weights.swapaxes(0, 1) if self.is_transposed else weights
        return weights.reshape(len(weights), -1)


class LayerPair(NamedTuple):
    first: Layer
    second: Layer
    similarity: float
    """The mean absolute correlation of the output channels' weights. Scales and zero points do not affect it."""


def find_relation(first: Network, second: Network) -> Relation:
    """Compare two graphs by the shapes and values of their layers' weights."""
    layers = (find_layers(first), find_layers(second))
    pairs = pair_layers(*layers)
    min_count, max_count = sorted(map(len, layers))
    if len(pairs) < max(_MIN_PAIRED_FRACTION * min_count, max_count / 2, 1):
        return Relation.DIFFERENT_ARCHITECTURE
    similar_count = sum(pair.similarity >= _MIN_SIMILARITY for pair in pairs)
    return Relation.SAME_WEIGHTS if 2 * similar_count >= len(pairs) else Relation.DIFFERENT_WEIGHTS


def find_layers(network: Network) -> list[Layer]:
    """Return the layers that the outputs depend on, in topological order."""
    return list(_LayerFinder(network.prune_nodes(network.numeric_output_names)).iterate_layers())


def pair_layers(first_layers: Sequence[Layer], second_layers: Sequence[Layer]) -> list[LayerPair]:
    """Pair layers of equal weight shape so that their total similarity is highest, in the order of `first_layers`."""
    from scipy.optimize import linear_sum_assignment

    groups = defaultdict[tuple[int, ...], tuple[dict[Layer, Floats], ...]](lambda: ({}, {}))
    for side, layers in enumerate((first_layers, second_layers)):
        for layer in layers:
            weights = layer.read_weights()
            groups[weights.shape][side][layer] = _standardize_rows(weights)
    pairs = {}
    for first_rows, second_rows in groups.values():
        if not (first_rows and second_rows):
            continue
        correlations = np.einsum("irc,jrc->ijr", [*first_rows.values()], [*second_rows.values()], optimize=True)
        similarities = np.abs(correlations).mean(axis=2)
        for first_index, second_index in zip(*linear_sum_assignment(similarities, maximize=True), strict=True):
            first, second = [*first_rows][first_index], [*second_rows][second_index]
            pairs[first] = LayerPair(first, second, float(similarities[first_index, second_index]))
    return [pairs[layer] for layer in first_layers if layer in pairs]


def _standardize_rows(weights: Floats) -> Floats:
    rows = np.nan_to_num(weights[:_MAX_COMPARED_ROW_COUNT, :_MAX_COMPARED_COLUMN_COUNT]).astype(np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(float).tiny))


class _LayerFinder:
    def __init__(self, network: Network) -> None:
        self._network = network

    @functools.cached_property
    def _consumers(self) -> dict[str, list[NodeProto]]:
        consumers = defaultdict[str, list[NodeProto]](list)
        for node in self._network.nodes:
            for name in set(iterate_inputs(node)) if node.op_type not in SHAPE_OPS else ():
                consumers[name].append(node)
        return consumers

    @functools.cached_property
    def _activation_names(self) -> set[str]:
        """The tensors that depend on the input's values, except the parameters of dynamic quantization."""
        names = set(self._network.input_names)
        for node in self._network.nodes:
            if node.op_type not in SHAPE_OPS and not names.isdisjoint(iterate_inputs(node)):
                names.update(node.output[:1] if node.op_type == "DynamicQuantizeLinear" else node.output)
        return names

    def iterate_layers(self) -> Iterator[Layer]:
        for node in self._network.nodes:
            is_weighted = node.op_type in _CONVOLUTION_OPS + _MATRIX_OPS and node.input[0] in self._activation_names
            if is_weighted and (layer := self._build_layer(node)):
                yield layer

    def _build_layer(self, node: NodeProto) -> Layer | None:
        is_qlinear = node.op_type in _OUTPUT_SCALE_INDEXES
        weight_name = node.input[3 if is_qlinear else 1]
        scale_name = node.input[4] if is_qlinear else ""
        is_matrix = node.op_type in _MATRIX_OPS
        is_transposed = node.op_type == "ConvTranspose" or (is_matrix and not get_attribute(node, "transB"))
        while producer := self._network.producers.get(weight_name):
            if producer.op_type == "Transpose" and is_matrix:
                is_transposed = not is_transposed
            elif producer.op_type not in _CONVERSION_OPS:
                return None
            if producer.op_type == "DequantizeLinear":
                scale_name = producer.input[1]
            weight_name = producer.input[0]
        weights = self._network.initializers.get(weight_name)
        if weights is None or len(weights.dims) < 2 or (is_matrix and len(weights.dims) > 2) or 0 in weights.dims:
            return None
        scale = self._network.initializers.get(scale_name)
        return Layer(
            self._network,
            node,
            self._find_input(node),
            tuple(self._iterate_outputs(node)),
            weight_name,
            is_transposed,
            is_per_channel=scale is not None and max(scale.dims, default=1) > 1,
        )

    def _find_input(self, node: NodeProto) -> Activation:
        if node.op_type in _OUTPUT_SCALE_INDEXES:
            return Activation(*node.input[:3])
        producer = self._network.producers.get(node.input[0])
        if producer and producer.op_type == "DynamicQuantizeLinear":
            return Activation(*producer.output)
        if producer and producer.op_type == "QuantizeLinear":
            return Activation(node.input[0], *producer.input[1:])
        return Activation(node.input[0])

    def _iterate_outputs(self, node: NodeProto) -> Iterator[Activation]:
        """Each is taken after its own quantization, so that a wrong output scale counts against the layer."""
        scale_index = _OUTPUT_SCALE_INDEXES.get(node.op_type, len(node.input))
        output = Activation(node.output[0], *node.input[scale_index : scale_index + 2])
        while True:
            consumers = self._consumers[output.name]
            if not (consumers and all(consumer.op_type in _CONVERSION_OPS for consumer in consumers)):
                yield output
                if len(consumers) != 1 or not self._is_foldable(consumers[0]):
                    return
            follower = consumers[0]
            parameter_names = {"QuantizeLinear": follower.input[1:], "QLinearAdd": follower.input[6:]}
            if follower.op_type == "Identity":
                output = output._replace(name=follower.output[0])
            else:
                output = Activation(follower.output[0], *parameter_names.get(follower.op_type, ()))

    def _is_foldable(self, node: NodeProto) -> bool:
        is_unary = sum(name in self._activation_names for name in node.input) == 1
        return is_unary and node.op_type in _FOLDABLE_OPS | _FUSABLE_ACTIVATION_OPS


def list_comparable_outputs(layer: Layer, other: Layer) -> tuple[Activation, ...]:
    """Return the outputs of `layer` up to its first smooth activation, or all if `other` has fused one."""
    if get_attribute(other.node, "activation"):
        return layer.outputs
    for index, output in enumerate(layer.outputs[1:], 1):
        producer = layer.network.producers[output.name]
        while producer.op_type in _CONVERSION_OPS:
            producer = layer.network.producers[producer.input[0]]
        if producer.op_type in _FUSABLE_ACTIVATION_OPS:
            return layer.outputs[:index]
    return layer.outputs
