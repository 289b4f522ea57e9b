"""The error that each step of a graph adds by itself, apart from the error that reaches it from earlier steps.

The reference graph is cut before and after every layer, and each piece is given the tested graph's own activations.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import collect_input_names, copy_node, copy_proto
from auditor.adapters.graph.subgraph import SubgraphRunner
from auditor.adapters.model_file import TensorSpec
from auditor.adapters.runtime.device import Device
from auditor.comparison.parity.layers import Activation, LayerPair, list_comparable_outputs
from auditor.core.arrays import Array, Floats

type Tensors = Mapping[str, Array]

_MAX_SAMPLED_VALUE_COUNT = 8192
"""For each tensor and image."""
_CLIPPED_FRACTION = 0.01
"""Calibration may clip the most extreme values, so this fraction at each end is not compared."""
_MIN_DEVIATION = 1e-4
_MIN_RELATIVE_DEVIATION = 0.05
"""With these, the rounding of a nearly constant tensor is no large relative error."""
_WEIGHT_AND_ZERO_POINT_INDEXES = {
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "MatMulInteger": (1, 3),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
}


class ProbeInputs(NamedTuple):
    """One image, as the inputs of each graph."""

    reference: Tensors
    tested: Tensors


class TensorError(NamedTuple):
    """Statistics of one tensor on one image. All are in the tensor's own units."""

    error: float
    """The root mean square of the tested values minus the reference values."""
    unclipped_error: float
    """The same, after the reference values are clipped to the range of the tested ones."""
    deviation: float
    """The standard deviation of the reference values."""
    value_range: float
    """Of the reference values and zero."""
    retained_fraction: float = 1.0
    """The range of the tested values, divided by that of the reference values."""
    input_magnitude: float = 0.0
    """For a layer, the root mean square of its input."""


@dataclass(frozen=True, eq=False)
class Step:
    """A layer, or the operators between layers that compute a layer's input or a graph output."""

    pair: LayerPair | None
    """The reference layer and the tested one that the step is, or leads to. None for a graph output."""
    is_layer: bool
    reference_name: str
    tested_name: str
    """The step's output tensor in each graph."""
    errors: Sequence[TensorError]
    """One for each image on which it could be measured."""
    operator_types: frozenset[str] = frozenset()
    """Of the reference nodes between layers."""
    source_pairs: tuple[LayerPair, ...] = ()
    """The layers whose outputs those nodes read."""
    reads_graph_input: bool = False


def measure_steps(pairs: Sequence[LayerPair], probes: Sequence[ProbeInputs]) -> list[Step]:
    """Return the steps in the reference graph's topological order.

    Args:
        pairs: The first layer of each is in a float32 reference graph, and the second in the tested graph.
        probes: The images to measure on.

    Raises:
        ModelError: If a rewritten graph cannot be loaded or run.
    """
    graphs = _CutGraphs(pairs, probes)
    layer_steps = {step.pair: step for step in graphs.measure_layers() if step.pair}
    input_steps = graphs.measure_connections(layer_steps)
    steps = [*input_steps, *layer_steps.values()]
    indexes: dict[LayerPair | None, int] = {pair: index for index, pair in enumerate(pairs)}
    return sorted(steps, key=lambda step: (indexes.get(step.pair, len(pairs)), step.is_layer))


class _CutGraphs:
    def __init__(self, pairs: Sequence[LayerPair], probes: Sequence[ProbeInputs]) -> None:
        self._pairs = pairs
        self._probes = probes
        self._reference = pairs[0].first.network
        self._tested = pairs[0].second.network

    def measure_layers(self) -> Iterator[Step]:
        """Measure every two outputs that may correspond, and keep the two that agree best."""
        options = {
            pair: list(
                itertools.product(
                    list_comparable_outputs(pair.second, pair.first),
                    reversed(list_comparable_outputs(pair.first, pair.second)),
                )
            )
            for pair in self._pairs
        }
        names = [reference.name for entries in options.values() for _, reference in entries]
        runner = _LazyRunner(replace(self._reference, nodes=self._cut_nodes), names)
        errors: dict[tuple[Activation, Activation], list[TensorError]] = {
            option: [] for entries in options.values() for option in entries
        }
        for probe, tensors in self._iterate_tested_tensors():
            reference_tensors = runner.run({**probe.reference, **self._select_layer_inputs(tensors)})
            for pair, entries in options.items():
                input_values = _sample_values(tensors[pair.second.input])
                if not np.isfinite(input_values).all():
                    continue
                magnitude = _compute_rms(input_values)
                for tested, reference in entries:
                    if error := _measure_error(reference_tensors[reference.name], tensors[tested]):
                        errors[tested, reference].append(error._replace(input_magnitude=magnitude))
        for pair, entries in options.items():
            if measured_entries := [entry for entry in entries if errors[entry]]:
                best = min(measured_entries, key=lambda entry: compute_relative_error(errors[entry]))
                yield Step(pair, True, best[1].name, best[0].name, errors[best])

    def measure_connections(self, layer_steps: Mapping[LayerPair, Step]) -> list[Step]:
        """Measure the operators that compute each layer's input and each graph output from the layers' outputs."""
        pair_by_output = {step.reference_name: pair for pair, step in layer_steps.items()}
        tested_outputs = {
            step.reference_name: next(output for output in pair.second.outputs if output.name == step.tested_name)
            for pair, step in layer_steps.items()
        }
        targets: list[tuple[LayerPair | None, str, Activation]] = [
            (pair, pair.first.input.name, pair.second.input) for pair in self._pairs
        ]
        targets += [(None, name, Activation(name)) for name in self._shared_output_names]
        network = replace(self._reference, nodes=self._cut_nodes)
        runner = _LazyRunner(network, [name for _, name, _ in targets])
        errors: list[list[TensorError]] = [[] for _ in targets]
        for probe, tensors in self._iterate_tested_tensors():
            outputs = {name: tensors[output] for name, output in tested_outputs.items()}
            reference_tensors = runner.run({**probe.reference, **self._select_layer_inputs(tensors), **outputs})
            for (_, name, tested), target_errors in zip(targets, errors, strict=True):
                target_errors.extend(filter(None, [_measure_error(reference_tensors[name], tensors[tested])]))
        steps = []
        for (pair, name, tested), target_errors in zip(targets, errors, strict=True):
            nodes = network.find_required_nodes([name], pair_by_output)
            read_names = collect_input_names(nodes) | {name}
            step = Step(
                pair,
                False,
                name,
                tested.name,
                target_errors,
                frozenset(node.op_type for node in nodes),
                tuple(source for output_name, source in pair_by_output.items() if output_name in read_names),
                reads_graph_input=not read_names.isdisjoint(network.input_names),
            )
            steps += [step] if target_errors else []
        return steps

    @functools.cached_property
    def _shared_output_names(self) -> list[str]:
        float_names = [spec.name for spec in self._tested.file.outputs if spec.dtype.startswith("float")]
        return [name for name in self._reference.numeric_output_names if name in float_names]

    @functools.cached_property
    def _cut_nodes(self) -> tuple[NodeProto, ...]:
        """The reference nodes, in which each layer reads a graph input of its own."""
        layer_outputs = {pair.first.node.output[0] for pair in self._pairs}
        return tuple(
            copy_node(node, [_get_cut_name(node), *node.input[1:]], node.output)
            if node.output[0] in layer_outputs
            else node
            for node in self._reference.nodes
        )

    @functools.cached_property
    def _activations(self) -> list[Activation]:
        layers = [pair.second for pair in self._pairs]
        activations = [activation for layer in layers for activation in (layer.input, *layer.outputs)]
        return [*activations, *map(Activation, self._shared_output_names)]

    @functools.cached_property
    def _tested_runner(self) -> _LazyRunner:
        return _LazyRunner(_avoid_saturation(self._tested), filter(None, itertools.chain(*self._activations)))

    def _iterate_tested_tensors(self) -> Iterator[tuple[ProbeInputs, dict[Activation, Floats]]]:
        for probe in self._probes:
            tensors = self._tested_runner.run(probe.tested)
            yield probe, {activation: _dequantize_tensor(activation, tensors) for activation in self._activations}

    def _select_layer_inputs(self, tensors: Mapping[Activation, Floats]) -> dict[str, Floats]:
        return {_get_cut_name(pair.first.node): tensors[pair.second.input] for pair in self._pairs}


class _LazyRunner:
    """Computes any tensors of a network, including its inputs and initializers, from the tensors that it is given."""

    def __init__(self, network: Network, output_names: Iterable[str]) -> None:
        self._network = network
        self._output_names = list(dict.fromkeys(output_names))
        self._runner: SubgraphRunner | None = None

    def run(self, inputs: Tensors) -> dict[str, Array]:
        constants = {
            name: self._network.read_initializer(name)
            for name in self._output_names
            if name in self._network.initializers
        }
        names = [name for name in self._output_names if name not in inputs and name not in constants]
        if names and self._runner is None:
            specs = [TensorSpec(name, tensor.dtype.name, None) for name, tensor in inputs.items()]
            network = replace(self._network, file=replace(self._network.file, output_info={}))
            self._runner = SubgraphRunner(network, specs, names, Device(), optimize=False)
        return {**inputs, **constants, **(self._runner.run(inputs) if self._runner else {})}


def compute_relative_error(errors: Sequence[TensorError]) -> float:
    """Return the median over the images of the error, divided by that of the reference's standard deviation."""
    error, deviation = np.median([(entry.error, entry.deviation) for entry in errors], axis=0).tolist()
    return float(error / deviation)


def _get_cut_name(node: NodeProto) -> str:
    return f"{node.output[0]}#input"


def _dequantize_tensor(activation: Activation, tensors: Tensors) -> Floats:
    values = tensors[activation.name].astype(np.float32, copy=False)
    if activation.zero_point_name:
        values = values - tensors[activation.zero_point_name].astype(np.float32)
    return values * tensors[activation.scale_name].astype(np.float32) if activation.scale_name else values


def _sample_values(tensor: Array) -> Floats:
    """Tensors of equal size are sampled at the same indexes."""
    values = tensor.ravel()
    if len(values) > _MAX_SAMPLED_VALUE_COUNT:
        values = values[np.random.default_rng(0).integers(len(values), size=_MAX_SAMPLED_VALUE_COUNT)]
    return values.astype(np.float64)


def _compute_rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _measure_range(tensor: Array) -> float:
    return max(float(tensor.max()), 0) - min(float(tensor.min()), 0)


def _measure_error(reference: Array, tested: Array) -> TensorError | None:
    """Return None if the shapes differ, or the reference is not finite."""
    if not reference.size or reference.squeeze().shape != tested.squeeze().shape:
        return None
    expected, actual = _sample_values(reference), _sample_values(tested)
    if not np.isfinite(expected).all():
        return None
    deviation = max(float(expected.std()), _MIN_RELATIVE_DEVIATION * _compute_rms(expected), _MIN_DEVIATION)
    value_range = _measure_range(reference)
    if not np.isfinite(tested).all():
        return TensorError(np.inf, np.inf, deviation, value_range)
    low, high = np.quantile(expected, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION], method="nearest")
    is_compared = (expected >= low) & (expected <= high)
    expected, actual = expected[is_compared], actual[is_compared]
    clipped = expected.clip(float(tested.min()), float(tested.max()))
    retained_fraction = _measure_range(tested) / (value_range or np.inf)
    errors = (_compute_rms(actual - expected), _compute_rms(actual - clipped))
    return TensorError(*errors, deviation, value_range, retained_fraction)


def _avoid_saturation(network: Network) -> Network:
    """Store int8 weights as uint8, which represents the same values.

    On x86 processors without VNNI, onnxruntime's products of uint8 and int8 saturate at 16 bits. That is a property of
    the processor, and not of any layer. The operators accept uint8 weights only with uint8 activations.
    """
    initializers = dict(network.initializers)
    nodes = []
    for original in network.nodes:
        node = original
        indexes = _WEIGHT_AND_ZERO_POINT_INDEXES.get(node.op_type, ())
        tensors = [initializers.get(node.input[index]) if index < len(node.input) else None for index in indexes]
        input_zero_point = initializers.get(node.input[2]) if node.op_type.startswith("Q") and indexes else None
        has_signed_input = input_zero_point is not None and input_zero_point.data_type == TensorProto.INT8
        if tensors and not has_signed_input and all(item and item.data_type == TensorProto.INT8 for item in tensors):
            node = copy_proto(original)
            for index in indexes:
                values = network.read_initializer(node.input[index]).astype(np.int16) + 128
                node.input[index] += "#uint8"
                initializers[node.input[index]] = onnx.numpy_helper.from_array(np.asarray(values, np.uint8))
        nodes.append(node)
    return replace(network, nodes=tuple(nodes), initializers=initializers)
