"""The final activation and quantization parameters of each graph output."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from auditor.adapters.dataflow import CONVERSION_OPS, LAYOUT_OPS, SELECTION_OPS, Dataflow
from auditor.adapters.recipe import Activation

_ACTIVATIONS: dict[str, Activation] = {
    "HardSigmoid": "sigmoid",
    "QLinearSigmoid": "sigmoid",
    "QLinearSoftmax": "softmax",
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
}
_LOGIT_OPS = frozenset(
    {"BatchNormalization", "ConvInteger", "LayerNormalization", "Log", "LogSoftmax", "MatMulInteger"}
    | {"QGemm", "QLinearConv", "QLinearMatMul"}
)
_ACTIVATION_PRESERVING_OPS = (
    LAYOUT_OPS
    | CONVERSION_OPS
    | SELECTION_OPS
    | {"AveragePool", "GlobalAveragePool", "QLinearGlobalAveragePool", "ReduceMean", "ReduceSum", "Relu"}
)
_HEAD_OPS = frozenset({"Conv", "Dropout", "Gemm", "GlobalAveragePool", "LogSoftmax", "MatMul", "Sigmoid", "Softmax"})


class QuantizationParameters(NamedTuple):
    """The real value of an integer is `(integer - zero_point) * scale`."""

    scale: float
    zero_point: float


@dataclass(frozen=True)
class OutputInfo:
    """How a graph produces one of its outputs."""

    activation: Activation | None
    """What produces the values: "none" for logits. None if the operators do not determine it."""
    is_maximum: bool
    """Whether the output holds only the largest of some scores."""
    is_intermediate: bool
    """Whether later layers consume the output, as they do an embedding."""
    quantization: QuantizationParameters | None
    """Set if the output is left as quantized integers."""


def analyze_outputs(dataflow: Dataflow) -> dict[str, OutputInfo]:
    """Return the `OutputInfo` of each output of a graph, by name."""
    activations: dict[str, Activation | None] = dict.fromkeys(dataflow.input_names, "none")
    for node in dataflow.nodes:
        if node.input:
            activations.update(dict.fromkeys(node.output, _infer_activation(dataflow, node, activations)))
    return {
        name: OutputInfo(
            activation=activations.get(name),
            is_maximum=_find_source_node(dataflow, name, LAYOUT_OPS | CONVERSION_OPS).op_type in ("ReduceMax", "TopK"),
            is_intermediate=any(node.op_type in _HEAD_OPS for node in dataflow.consumers[name]),
            quantization=_find_quantization(dataflow, name),
        )
        for name in dataflow.output_names
    }


def _infer_activation(
    dataflow: Dataflow, node: onnx.NodeProto, activations: Mapping[str, Activation | None]
) -> Activation | None:
    """Return `OutputInfo.activation` for the outputs of `node`, given that of each earlier tensor."""
    operator = node.op_type
    if operator in _ACTIVATIONS:
        return _ACTIVATIONS[operator]
    if operator in _LOGIT_OPS:
        return "none"
    if operator in _ACTIVATION_PRESERVING_OPS:
        return activations.get(node.input[0])
    variable_names = [name for name in node.input if name in dataflow.variable_names]
    input_activations = {activations.get(name) for name in variable_names}
    if operator in ("Conv", "Gemm", "MatMul"):
        if input_activations == {"none"}:
            return "none"
        # Nonnegative weights with no bias can average probabilities, as in an ensemble.
        weights, *biases = [dataflow.read_constant(name) for name in node.input[1:]] or [None]
        has_bias = any(bias is not None and bias.any() for bias in biases)
        return "none" if has_bias or (weights is not None and weights.min() < 0) else None
    if operator in ("Add", "Mean", "Mul", "QLinearAdd", "Sub", "Sum") and "none" in input_activations:
        return "none"
    is_scaling = operator in ("Div", "Mul") and len(variable_names) == 1
    is_summation = operator in ("Add", "Mean", "Sum") and len(variable_names) == len(node.input)
    if len(input_activations) == 1 and (is_scaling or is_summation):
        return input_activations.pop()
    # A Concat of probabilities may or may not sum to 1.
    return "none" if operator == "Concat" and input_activations == {"none"} else None


def _find_source_node(dataflow: Dataflow, name: str, skipped_types: frozenset[str]) -> onnx.NodeProto:
    """Return the nearest node upstream of `name` whose type is not in `skipped_types`, or an empty node."""
    names = dataflow.find_ancestors([name], lambda node: node.input[:1] if node.op_type in skipped_types else ())
    nodes = (dataflow.producers[name] for name in names if name in dataflow.producers)
    return next((node for node in nodes if node.op_type not in skipped_types), onnx.NodeProto())


def _find_quantization(dataflow: Dataflow, name: str) -> QuantizationParameters | None:
    node = _find_source_node(dataflow, name, LAYOUT_OPS)
    if node.op_type != "QuantizeLinear":
        return None
    scale = dataflow.read_scalar(node, 1)
    zero_point = dataflow.read_scalar(node, 2) if any(node.input[2:]) else 0
    return None if scale is None or zero_point is None else QuantizationParameters(scale, zero_point)
