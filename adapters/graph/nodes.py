"""Operator categories, and helpers for single ONNX nodes."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from onnx import NodeProto, TensorProto

RESHAPE_OPS = frozenset({"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
"""Operators that change neither the values nor their order."""
ELEMENTWISE_OPS = frozenset(
    {"Abs", "Add", "Cast", "Celu", "Clip", "Div", "Dropout", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"Identity", "LeakyRelu", "Max", "Min", "Mish", "Mul", "Neg", "Pow", "PRelu", "Relu", "Selu", "Sigmoid"}
    | {"Softplus", "Sqrt", "Sub", "Sum", "Swish", "Tanh"}
)
RESAMPLING_OPS = frozenset({"AveragePool", "MaxPool", "Resize", "Upsample"})
WEIGHTED_OPS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
ROW_SELECTION_OPS = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
"""Operators whose output has a length that depends on the values of their input."""
SHAPE_OPS = frozenset({"Shape", "Size"})
"""Operators that read only the shape of their input."""


def iterate_inputs(node: NodeProto) -> Iterator[str]:
    """Yield the names of the node's non-empty inputs, then every name that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            for subgraph_node in attribute.g.node:
                yield from iterate_inputs(subgraph_node)
            yield from (value.name for value in attribute.g.output)


def collect_input_names(nodes: Iterable[NodeProto]) -> set[str]:
    """Return the name of every tensor that `nodes` or their subgraphs read."""
    return {name for node in nodes for name in iterate_inputs(node)}


def get_attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of the node's attribute `name`, or `default` if it has none."""
    for attribute in node.attribute:
        if attribute.name == name:
            return onnx.helper.get_attribute_value(attribute)
    return default


def copy_proto[Message: (NodeProto, TensorProto)](message: Message) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def copy_node(node: NodeProto, inputs: Iterable[str], outputs: Iterable[str]) -> NodeProto:
    """Return an unnamed node with the operator and attributes of `node`, connected to `inputs` and `outputs`."""
    return NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute, input=inputs, output=outputs)
