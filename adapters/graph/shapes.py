"""Measuring the shape of every intermediate tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx.helper import make_node

from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import collect_input_names
from auditor.adapters.graph.subgraph import SubgraphRunner, build_tensor_specs
from auditor.adapters.runtime.device import Device
from auditor.core.arrays import Array

_NON_TENSOR_OP_PREFIXES = ("If", "Loop", "Optional", "Scan", "Sequence", "SplitToSequence", "ZipMap")
"""Operators whose outputs may be sequences, maps or optionals, which Shape does not accept."""


def measure_shapes(network: Network, inputs: Mapping[str, Array], output_names: Sequence[str]) -> Network:
    """Return `network` with its `shapes` measured in one run, since declared and inferred shapes are often missing.

    onnxruntime folds each shape that it can infer into a constant, so the run computes only what the others need.

    Args:
        network: The graph to measure.
        inputs: The graph's input tensors for one image.
        output_names: Tensors to measure even if no node reads them.
    """
    used_names = collect_input_names(network.nodes).union(output_names)
    names = [
        name
        for node in network.nodes
        if not node.op_type.startswith(_NON_TENSOR_OP_PREFIXES)
        for name in node.output
        if name in used_names
    ]
    shape_nodes = tuple(make_node("Shape", [name], [f"{name}#shape"]) for name in names)
    runner = SubgraphRunner(
        replace(network, nodes=network.nodes + shape_nodes),
        build_tensor_specs(inputs),
        [node.output[0] for node in shape_nodes],
        Device(),
    )
    shapes = {name: tuple(shape.tolist()) for name, shape in zip(names, runner.run(inputs).values(), strict=True)}
    return replace(network, shapes=shapes | {name: tensor.shape for name, tensor in inputs.items()})
