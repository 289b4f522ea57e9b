"""Tells a graph that raises because it detected nothing from one that raises for another reason."""

import contextlib
import functools

from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import ROW_SELECTION_OPS
from auditor.adapters.graph.subgraph import SubgraphRunner
from auditor.adapters.onnx_model import OnnxGraph
from auditor.adapters.runtime.runner import Runner
from auditor.core.arrays import Pixels
from auditor.core.errors import InferenceError


def is_selection_empty(graph: OnnxGraph, pixels: Pixels) -> bool:
    """Test whether the last selections of rows that the graph can compute for an RGB image, such as NMS, are empty."""
    if not (graph.fails_when_empty and graph.file.has_graph):
        return False
    for runner in _build_selection_runners(graph.runner):
        with contextlib.suppress(InferenceError):
            outputs = OnnxGraph(runner, graph.preprocessor, graph.recipe).run_image(pixels).outputs
            return not any(tensor.size for tensor in outputs.values())
    return False


@functools.lru_cache(maxsize=1)
def _build_selection_runners(runner: Runner) -> list[SubgraphRunner]:
    """Return a runner for the final selections, then one for those that precede them, and so on."""
    network = Network.from_file(runner.file)
    nodes = [node for node in network.nodes if node.op_type in ROW_SELECTION_OPS]
    runners = []
    while nodes:
        preceding_nodes = network.find_required_nodes(name for node in nodes for name in node.input)
        preceding_names = {name for node in preceding_nodes for name in node.output}
        final_names = [node.output[0] for node in nodes if node.output[0] not in preceding_names]
        runners.append(SubgraphRunner(network, runner.file.inputs, final_names, runner.device))
        nodes = [node for node in nodes if node.output[0] in preceding_names]
    return runners
