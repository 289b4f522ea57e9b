"""An immutable view of an ONNX graph, which each pass takes and returns.

It holds the protobuf messages directly, so passes and subgraphs share them without copying. onnx-ir builds a mutable
object for each node and value, which is several times slower to load, and it drops sparse initializers.
"""

import functools
import graphlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import onnx
from onnx import NodeProto, TensorProto

from auditor.adapters.external_data import inline_external_data
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.graph.nodes import SHAPE_OPS, copy_proto, iterate_inputs
from auditor.adapters.model_file import ModelFile
from auditor.core.arrays import Array

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes and initializers. Passes share those that they do not rewrite, so none may be modified in place."""

    file: ModelFile
    proto: onnx.ModelProto
    """The model as loaded, for its versions and its declared inputs and outputs."""
    nodes: tuple[NodeProto, ...]
    """In topological order."""
    initializers: Mapping[str, TensorProto]
    """Includes the values of Constant nodes. External data stays on disk."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """The shapes that `measure_shapes` recorded, for a batch of one image."""

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Load the graph, inline its local functions, sort its nodes and convert its constants to initializers."""
        if not file.has_graph:
            raise GraphRewriteError(file.path, "a Python function has no graph", code=RewriteFailure.NO_GRAPH)
        proto = file.read_proto()
        if proto.functions:
            from onnx import inliner

            proto = inliner.inline_local_functions(proto)
        initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
        nodes = []
        for node in _sort_topologically(proto.graph.node):
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                initializers[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in initializers:
                initializers[node.output[0]] = initializers[node.input[0]]
            else:
                nodes.append(node)
        return cls(file, proto, tuple(nodes), initializers)

    @functools.cached_property
    def producers(self) -> dict[str, NodeProto]:
        """The node that computes each tensor."""
        return {name: node for node in self.nodes for name in node.output if name}

    @property
    def input_names(self) -> list[str]:
        return [spec.name for spec in self.file.inputs]

    @property
    def numeric_output_names(self) -> list[str]:
        return [spec.name for spec in self.file.outputs if spec.dtype not in ("other", "object")]

    def read_initializer(self, name: str) -> Array:
        """Return an initializer's values, from disk if they are external."""
        tensor = self.initializers[name]
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor = copy_proto(tensor)
            inline_external_data(tensor, self.file.external_paths)
        return onnx.numpy_helper.to_array(tensor)

    def find_consumers(self, name: str) -> list[NodeProto]:
        """Return the nodes that read the tensor `name`."""
        return [node for node in self.nodes if name in iterate_inputs(node)]

    def find_dependents(self, names: Iterable[str], *, values_only: bool = False) -> set[str]:
        """Return `names` and the name of every tensor that depends on them.

        Args:
            names: Tensor names.
            values_only: Exclude tensors that depend only on their shapes.
        """
        dependents = set(names)
        for node in self.nodes:
            if values_only and node.op_type in SHAPE_OPS:
                continue
            if not dependents.isdisjoint(iterate_inputs(node)):
                dependents.update(filter(None, node.output))
        return dependents

    def find_required_nodes(
        self, output_names: Iterable[str], known_names: Collection[str] = ()
    ) -> tuple[NodeProto, ...]:
        """Return, in topological order, the nodes that compute `output_names` from the tensors in `known_names`."""
        required_names = set(output_names).difference(known_names)
        nodes = []
        for node in reversed(self.nodes):
            if not required_names.isdisjoint(node.output):
                nodes.append(node)
                required_names.update(name for name in iterate_inputs(node) if name not in known_names)
        return tuple(reversed(nodes))

    def prune_nodes(self, output_names: Iterable[str]) -> Self:
        """Return a copy without the nodes that `output_names` do not depend on."""
        return replace(self, nodes=self.find_required_nodes(output_names))


def _sort_topologically(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Some converters write unsorted nodes, which onnxruntime accepts. Sorted nodes keep their order."""
    producer_indexes = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    predecessors = {
        index: {producer_indexes[name] for name in iterate_inputs(node) if name in producer_indexes}
        for index, node in enumerate(nodes)
    }
    if all(predecessor < index for index in predecessors for predecessor in predecessors[index]):
        return list(nodes)
    return [nodes[index] for index in graphlib.TopologicalSorter(predecessors).static_order()]
