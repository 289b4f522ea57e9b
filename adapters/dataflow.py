"""A read-only index of a graph's dataflow, including that of its subgraphs. It tolerates an invalid graph."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import onnx
from onnx import NodeProto

from auditor.adapters.graph.nodes import RESHAPE_OPS, SHAPE_OPS
from auditor.core.arrays import Array

LAYOUT_OPS = RESHAPE_OPS | {"Transpose"}
CONVERSION_OPS = frozenset({"Cast", "CastLike", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"})
SELECTION_OPS = frozenset({"Compress", "Gather", "GatherElements", "GatherND", "Slice", "Split"})
"""Operators that output a subset of the values of their first input."""

_CONSTANT_PRESERVING_OPS = RESHAPE_OPS | {"Cast", "CastLike", "Expand"}


class Dataflow:
    """The nodes that the outputs of `graph` depend on. An `If` becomes its branches and a `Concat` of their outputs."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._initializers: dict[str, onnx.TensorProto] = {}
        all_nodes = list(self._flatten_graph(graph))
        self.output_names = [output.name for output in graph.output]
        self.input_names = [value.name for value in graph.input if value.name not in self._initializers]
        self.producers = {name: node for node in all_nodes for name in node.output if name}
        required_names = self.find_ancestors(self.output_names)
        self.nodes = [node for node in all_nodes if not required_names.isdisjoint(node.output)]
        """In the file's order, which is usually topological."""
        self.consumers = defaultdict[str, list[NodeProto]](list)
        for node in self.nodes:
            if node.op_type not in SHAPE_OPS:
                for name in filter(None, node.input):
                    self.consumers[name].append(node)
        self.variable_names = self.find_descendants(self.input_names)
        """The tensors that depend on the values of an input."""

    def find_ancestors(
        self, names: Iterable[str], get_inputs: Callable[[NodeProto], Iterable[str]] = lambda node: node.input
    ) -> set[str]:
        """Return `names` and every tensor upstream of them, following the inputs that `get_inputs` returns."""
        return _find_reachable(names, lambda name: get_inputs(self.producers[name]) if name in self.producers else ())

    def find_descendants(self, names: Iterable[str], operator_types: Collection[str] | None = None) -> set[str]:
        """Return `names` and every tensor that depends on their values, only through `operator_types` if it is set."""

        def iterate_successors(name: str) -> Iterator[str]:
            for node in self.consumers[name]:
                if operator_types is None or node.op_type in operator_types:
                    yield from node.output

        return _find_reachable(names, iterate_successors)

    def read_constant(self, name: str) -> Array | None:
        """Return the numeric values of a tensor, or None if they are computed or stored externally.

        The shape is the stored one, before any reshaping node.
        """
        for _ in range(len(self.producers) + 1):
            node = self.producers.get(name)
            if node is None or not node.input or node.op_type not in _CONSTANT_PRESERVING_OPS:
                break
            name = node.input[0]
        value = self._initializers.get(name)
        try:
            if node is not None and node.op_type == "Constant":
                value = onnx.helper.get_attribute_value(node.attribute[0])
            if value is None or getattr(value, "data_location", None) == onnx.TensorProto.EXTERNAL:
                return None
            array = np.asarray(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)
        except IndexError, KeyError, TypeError, ValueError:
            return None
        return array if array.size and array.dtype.kind in "biuf" else None

    def read_scalar(self, node: NodeProto, input_index: int) -> float | None:
        """Return the value of an input of `node` if it is a constant with one element."""
        array = self.read_constant(node.input[input_index]) if input_index < len(node.input) else None
        # The string of a float32 is its shortest decimal, so 0.3 is not returned as 0.30000001.
        return None if array is None or array.size != 1 else float(str(array.ravel()[0] + 0))

    def _flatten_graph(self, graph: onnx.GraphProto) -> Iterator[NodeProto]:
        self._initializers.update((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            subgraphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            for subgraph in subgraphs:
                yield from self._flatten_graph(subgraph)
            if not subgraphs:
                yield node
                continue
            result_names = [[output.name for output in subgraph.output] for subgraph in subgraphs]
            if node.op_type == "If":
                for output_name, *branch_names in zip(node.output, *result_names, strict=False):
                    yield NodeProto(op_type="Concat", input=branch_names, output=[output_name])
            else:
                input_names = [*node.input, *(name for names in result_names for name in names)]
                yield NodeProto(op_type=node.op_type, input=input_names, output=node.output)


def _find_reachable(names: Iterable[str], get_neighbors: Callable[[str], Iterable[str]]) -> set[str]:
    reached_names = set[str]()
    pending_names = list(names)
    while pending_names:
        name = pending_names.pop()
        if name and name not in reached_names:
            reached_names.add(name)
            pending_names.extend(get_neighbors(name))
    return reached_names
