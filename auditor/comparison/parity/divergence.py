"""Finds the steps at which a graph departs from another form of itself by more than its precision explains."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.adapters.graph.errors import GraphRewriteError
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import WEIGHTED_OPS, get_attribute
from auditor.adapters.graph.passes.dequantize import dequantize_network
from auditor.adapters.graph.passes.float32 import convert_to_float32, has_float16_initializers
from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import OnnxGraph
from auditor.comparison.parity.layers import Layer, LayerPair, find_layers, pair_layers
from auditor.comparison.parity.local_errors import ProbeInputs, Step, compute_relative_error, measure_steps
from auditor.core.arrays import Array, Floats, Pixels

_ACTIVATION_STEP_COUNT = 255
_WEIGHT_STEP_COUNT = 127
_REDUCED_WEIGHT_RANGE = 128
"""Quantizers offer 7-bit weights, which span no more than this."""
_WEIGHT_NOISE_MARGIN = 2.5
_ACTIVATION_NOISE_MARGIN = 5.0
"""Covers symmetric ranges, and calibration on images with a wider range."""
_MIN_QUANTIZED_CONNECTION_TOLERANCE = 0.25
_MAX_RETAINED_FRACTION = 0.35
"""Any calibration clips some unseen values. That is a fault only if no image retains this fraction of its range."""
_MAX_DIVERGENT_FRACTION = 1 / 3
_DISCRETE_OPS = frozenset(
    {"ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "If", "Less", "LessOrEqual", "Loop", "NonMaxSuppression"}
    | {"NonZero", "TopK"}
)
"""A rounding error can change their results entirely."""
_AMPLIFYING_OPS = frozenset(
    {"Attention", "Div", "Einsum", "Exp", "GridSample", "GroupNormalization", "InstanceNormalization"}
    | {"LayerNormalization", "Log", "LogSoftmax", "Pow", "Softmax", "Sqrt"}
)
"""The quantization error within them has no simple bound."""


class Precision(enum.IntEnum):
    """In descending order of resolution."""

    FLOAT32 = enum.auto()
    FLOAT16 = enum.auto()
    INT8 = enum.auto()

    @classmethod
    def from_file(cls, file: ModelFile) -> Precision:
        if file.is_quantized:
            return cls.INT8
        return cls.FLOAT16 if file.is_float16 else cls.FLOAT32


_MIN_TOLERANCES = {Precision.FLOAT32: 0.001, Precision.FLOAT16: 0.02, Precision.INT8: 0.08}


@dataclass(frozen=True, eq=False)
class JudgedStep:
    """The errors are fractions of the standard deviation of the reference tensor."""

    step: Step
    error: float
    unclipped_error: float
    tolerance: float
    """The error that the precision can explain. Infinite if that has no bound."""
    is_divergent: bool


@dataclass(frozen=True, eq=False)
class Trace:
    steps: tuple[JudgedStep, ...]
    """In topological order."""
    divergences: tuple[JudgedStep, ...]
    """The divergent steps that are not the consequence of an earlier one."""
    is_widespread: bool
    """Whether so many layers diverge that the weights were changed throughout, as by training."""

    @classmethod
    def from_steps(cls, steps: Sequence[Step], precision: Precision, *, has_equal_inputs: bool) -> Self:
        """Judge `steps`.

        Args:
            steps: The result of `measure_steps`.
            precision: Of the tested graph.
            has_equal_inputs: Whether both graphs were given the same preprocessing.
        """
        judged_steps = tuple(_judge_step(step, precision, has_equal_inputs=has_equal_inputs) for step in steps)
        layers = [entry for entry in judged_steps if entry.step.is_layer]
        changed_count = sum(entry.unclipped_error > entry.tolerance for entry in layers)
        return cls(
            judged_steps,
            _select_causes(judged_steps),
            is_widespread=changed_count > max(_MAX_DIVERGENT_FRACTION * len(layers), min(len(layers) - 1, 1)),
        )

    @functools.cached_property
    def median_layer_error(self) -> float:
        return float(np.median([entry.error for entry in self.steps if entry.step.is_layer]))


def is_reference(file: ModelFile, other: ModelFile) -> bool:
    """Test whether `other` can be measured against `file`, which needs at least its precision."""
    return Precision.from_file(file) <= Precision.from_file(other)


def trace_divergence(reference: OnnxGraph, tested: OnnxGraph, images: Sequence[Pixels]) -> Trace:
    """Measure and judge every step of `tested` on `images`.

    Raises:
        ModelError: If a graph cannot be rewritten or run, or no layer's tensors correspond.
    """
    pairs = pair_layers(
        find_layers(_convert_to_float(Network.from_file(reference.file))), find_layers(Network.from_file(tested.file))
    )
    probes = []
    for pixels in images:
        reference_inputs = {
            name: tensor.astype(np.float32) if tensor.dtype == np.float16 else tensor
            for name, tensor in _preprocess_image(reference, pixels).items()
        }
        probes.append(ProbeInputs(reference_inputs, _preprocess_image(tested, pixels)))
    steps = measure_steps(pairs, probes) if pairs else []
    if not any(step.is_layer for step in steps):
        raise GraphRewriteError(tested.file.path, "no layer has tensors of the same shape in both graphs")
    has_equal_inputs = reference.recipe.input == tested.recipe.input
    return Trace.from_steps(steps, Precision.from_file(tested.file), has_equal_inputs=has_equal_inputs)


def _preprocess_image(graph: OnnxGraph, pixels: Pixels) -> dict[str, Array]:
    preprocessor = graph.preprocessor
    transform, planes = preprocessor.resize_image(pixels)
    batch = preprocessor.normalize_planes(planes, transform)[None].repeat(preprocessor.fixed_batch_size or 1, axis=0)
    return preprocessor.build_inputs(batch, transform)


def _convert_to_float(network: Network) -> Network:
    if network.file.is_quantized:
        network = dequantize_network(network)
    return convert_to_float32(network) if has_float16_initializers(network) else network


def _judge_step(step: Step, precision: Precision, *, has_equal_inputs: bool) -> JudgedStep:
    _, unclipped_error, deviation, _, _, input_magnitude = np.median(step.errors, axis=0).tolist()
    tolerance = _MIN_TOLERANCES[precision]
    if precision is Precision.INT8:
        step_size = _ACTIVATION_NOISE_MARGIN * max(entry.value_range for entry in step.errors) / _ACTIVATION_STEP_COUNT
        if step.is_layer and step.pair:
            weight_step_size = _WEIGHT_NOISE_MARGIN * _estimate_weight_step(step.pair) * input_magnitude
            step_size = float(np.hypot(step_size, weight_step_size))
        else:
            tolerance = (
                np.inf
                if step.operator_types & (_AMPLIFYING_OPS | WEIGHTED_OPS)
                else _MIN_QUANTIZED_CONNECTION_TOLERANCE
            )
        tolerance = max(tolerance, step_size / np.sqrt(12) / deviation)
    if step.operator_types & _DISCRETE_OPS or (step.reads_graph_input and not has_equal_inputs):
        tolerance = np.inf
    error = compute_relative_error(step.errors)
    is_ordinary_clipping = (
        precision is Precision.INT8
        and unclipped_error <= tolerance * deviation
        and max(entry.retained_fraction for entry in step.errors) > _MAX_RETAINED_FRACTION
    )
    is_divergent = bool(error > tolerance and not is_ordinary_clipping)
    return JudgedStep(step, error, float(unclipped_error / deviation), float(tolerance), is_divergent)


def _estimate_weight_step(pair: LayerPair) -> float:
    """Return the 8-bit step of the reference weights, times the gain with which its rounding reaches the output."""
    weights = pair.first.read_weights()
    maxima = np.abs(weights).max(axis=1)
    gains = _find_normalization_gains(pair.first, len(weights))
    if pair.second.is_per_channel:
        step = float(np.sqrt(np.mean((gains * maxima) ** 2)))
    else:  # the quantizer may or may not have folded the normalization into the weights
        step = max(float((gains * maxima).max()), float(maxima.max() * np.sqrt(np.mean(gains**2))))
    if np.ptp(pair.second.read_weights()) <= _REDUCED_WEIGHT_RANGE:
        step *= 2
    return step / _WEIGHT_STEP_COUNT * float(np.sqrt(weights.shape[1]))


def _find_normalization_gains(layer: Layer, channel_count: int) -> Floats:
    network = layer.network
    for node in (network.producers[output.name] for output in layer.outputs):
        if node.op_type == "BatchNormalization" and {node.input[1], node.input[4]} <= network.initializers.keys():
            scale, variance = (network.read_initializer(node.input[index]) for index in (1, 4))
            if scale.shape == (channel_count,):
                return np.asarray(np.abs(scale) / np.sqrt(variance + get_attribute(node, "epsilon", 1e-5)))
    return np.ones(channel_count)


def _select_causes(steps: Sequence[JudgedStep]) -> tuple[JudgedStep, ...]:
    """After a divergence, activations leave their calibrated ranges, so clipping there is only a consequence."""
    causes = []
    affected_pairs = set[LayerPair | None]()
    for entry in steps:
        step = entry.step
        is_affected = step.pair in affected_pairs or not affected_pairs.isdisjoint(step.source_pairs)
        if entry.is_divergent and (not is_affected or (step.is_layer and entry.unclipped_error > entry.tolerance)):
            causes.append(entry)
        if step.pair and (is_affected or entry.is_divergent):
            affected_pairs.add(step.pair)
    return tuple(causes)
