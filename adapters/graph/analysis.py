"""Preparing a model's graph for splitting."""

import difflib
import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from auditor.adapters.graph.default_layers import select_classifier_layers, select_detector_layers
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure, translate_rewrite_errors
from auditor.adapters.graph.feature_maps import Layer, find_layers
from auditor.adapters.graph.input_crop import measure_input_crop
from auditor.adapters.graph.logits import find_logits, find_unclipped_logits
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import WEIGHTED_OPS
from auditor.adapters.graph.passes.class_token import hoist_token_selection
from auditor.adapters.graph.passes.conv_to_gemm import convert_conv_to_gemm
from auditor.adapters.graph.passes.dequantize import dequantize_network
from auditor.adapters.graph.passes.dynamic_batch import make_batch_dynamic
from auditor.adapters.graph.passes.float32 import convert_to_float32, has_float16_initializers
from auditor.adapters.graph.shapes import measure_shapes
from auditor.adapters.graph.subgraph import SubgraphRunner
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.preprocessing import Preprocessor
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.device import Device
from auditor.core.arrays import Array, Floats
from auditor.core.errors import ParameterError, format_parameter


class ReducedPrecision(enum.StrEnum):
    """How a model file computes with less precision than float32. Reports show the value."""

    FLOAT16 = "float16"
    QUANTIZED = "quantised"


class LayerSelectionError(ParameterError):
    """The `layer` parameter names no feature map."""


class UnknownTensorError(LayerSelectionError):
    """The `layer` parameter names no tensor at all."""


@dataclass(frozen=True, eq=False)
class AnalyzedGraph:
    """A float32 copy of a graph, for one image of one input size. `GraphSplit` verifies it against the original."""

    network: Network
    preprocessor: Preprocessor
    device: Device
    output_names: tuple[str, ...]
    """The model outputs that are decoded."""
    score_tensor_names: tuple[str, ...]
    """The tensors at which a suffix ends: a detector's outputs, or a classifier's logits."""
    layers: dict[str, Layer]
    default_layers: tuple[Layer, ...]
    """The target layers if the caller names none. Empty if no layer is suitable."""
    reduced_precision: ReducedPrecision | None
    """The original's reduced precision, which this copy does not reproduce."""
    input_crop: Floats
    """The input region that the layers cover, as `measure_input_crop` returns it."""

    @classmethod
    def from_model(cls, model: AnyModel, planes: Floats, transform: ResizeTransform) -> Self:
        """Rewrite the graph of `model`, run it once and find its feature maps.

        Args:
            model: The model to analyze.
            planes: One normalized image, `[channels, height, width]`.
            transform: How that image was resized.

        Raises:
            GraphRewriteError: If the graph cannot be rewritten.
        """
        if isinstance(model, OnnxClassifier) and not model.has_classification_head:
            cause = "the score of an image is that of its top detection, and no tensor holds it"
            raise GraphRewriteError(model.file.path, cause, code=RewriteFailure.IN_GRAPH_POSTPROCESSING)
        preprocessor = model.preprocessor
        device = model.runner.device
        network = Network.from_file(model.file)
        reduced_precision = _detect_reduced_precision(network)
        output_names = (
            (model.decoder.output_name,) if isinstance(model, OnnxClassifier) else tuple(network.numeric_output_names)
        )
        image = _describe_image_input(preprocessor, transform)

        network = convert_to_float32(network.prune_nodes(output_names))
        if reduced_precision is ReducedPrecision.QUANTIZED:
            network = dequantize_network(network)
        if (batch_size := preprocessor.fixed_batch_size or 1) > 1:
            network = make_batch_dynamic(network, [image.name], batch_size)
        with translate_rewrite_errors(model.file.path):
            inputs = _build_inputs(preprocessor, planes, transform)
            network = measure_shapes(network, inputs, output_names)
            input_crop = measure_input_crop(network, image, inputs, device)

        layers = find_layers(network, image)
        if isinstance(model, OnnxClassifier):
            network = convert_conv_to_gemm(hoist_token_selection(network)).prune_nodes(output_names)
            logits_name = _find_classifier_logits(network, model)
            score_tensor_names: tuple[str, ...] = (logits_name,)
            layers = {name: layer for name, layer in layers.items() if name in network.producers}
            default_layers = select_classifier_layers(network, layers, image.name, logits_name)
        else:
            score_tensor_names = output_names
            default_layers = select_detector_layers(network, layers, image.name)
        return cls(
            network,
            preprocessor,
            device,
            output_names,
            score_tensor_names,
            layers,
            tuple(default_layers),
            reduced_precision,
            input_crop,
        )

    @functools.cached_property
    def unsplit_runner(self) -> SubgraphRunner:
        """The runner of the unsplit graph, from the image to `score_tensor_names`."""
        inputs = [
            replace(spec, dtype=spec.dtype.replace("float16", "float32"), shape=None)
            for spec in self.network.file.inputs
        ]
        return SubgraphRunner(self.network, inputs, self.score_tensor_names, self.device)

    def build_inputs(self, planes: Floats, transform: ResizeTransform) -> dict[str, Array]:
        """Return this copy's input tensors for one normalized image, `[channels, height, width]`."""
        return _build_inputs(self.preprocessor, planes, transform)

    def select_layers(self, names: Sequence[str]) -> tuple[Layer, ...]:
        """Return the layers with these tensor or node names, or `default_layers` if `names` is empty.

        Raises:
            LayerSelectionError: If a name is not that of a feature map.
            GraphRewriteError: If `names` and `default_layers` are both empty.
        """
        if names:
            return tuple(dict.fromkeys(self._find_layer(name) for name in names))
        if not self.default_layers:
            cause = "no inner tensor was found that is a grid of features on which the whole result rests"
            raise GraphRewriteError(self.network.file.path, cause, code=RewriteFailure.NO_FEATURE_MAP)
        return self.default_layers

    def compute_relative_depth(self, layer: Layer) -> float:
        """Return the fraction of the convolutions and matrix products that do not depend on `layer`."""
        dependents = self.network.find_dependents([layer.name]) - {layer.name}
        weighted_nodes = [node for node in self.network.nodes if node.op_type in WEIGHTED_OPS]
        independent_count = sum(node.output[0] not in dependents for node in weighted_nodes)
        return independent_count / max(len(weighted_nodes), 1)

    def _find_layer(self, name: str) -> Layer:
        layers_by_node_name = {self.network.producers[layer.name].name: layer for layer in self.layers.values()}
        if name and (layer := self.layers.get(name) or layers_by_node_name.get(name)):
            return layer
        subject = format_parameter("layer", name)
        fix = f"`inspect` with {format_parameter('layers', True)} lists the valid names."
        if close_matches := difflib.get_close_matches(name, self.layers, 1):
            fix = f"Did you mean {close_matches[0]}? {fix}"
        if any(name in node.output for node in self.network.proto.graph.node):
            raise LayerSelectionError(subject, "this tensor is not a feature map that the scores depend on", fix)
        raise UnknownTensorError(subject, "there is no such tensor", fix)


def _detect_reduced_precision(network: Network) -> ReducedPrecision | None:
    if network.file.is_quantized:
        return ReducedPrecision.QUANTIZED
    return ReducedPrecision.FLOAT16 if has_float16_initializers(network) else None


def _describe_image_input(preprocessor: Preprocessor, transform: ResizeTransform) -> Layer:
    axes = "nhwc" if preprocessor.is_channels_last else "nchw"
    if not preprocessor.has_batch_axis:
        axes = axes.removeprefix("n")
    return Layer(preprocessor.image_spec.name, "", axes, preprocessor.channel_count, transform.input_size)


def _find_classifier_logits(network: Network, model: OnnxClassifier) -> str:
    """Return the name of the logits, or of the output if the graph exposes only probabilities."""
    name = find_logits(network, model.decoder.output_name)
    has_logits = name != model.decoder.output_name or model.decoder.activation != "none"
    return find_unclipped_logits(network, name) if model.file.is_quantized and has_logits else name


def _build_inputs(preprocessor: Preprocessor, planes: Floats, transform: ResizeTransform) -> dict[str, Array]:
    """Return the input tensors for a batch of one image, with float16 converted to float32."""
    batch_size = preprocessor.fixed_batch_size or 1
    inputs = {}
    for name, tensor in preprocessor.build_inputs(planes[None], transform).items():
        if batch_size > 1 and tensor.ndim > 1 and len(tensor) == batch_size:
            tensor = tensor[:1]
        inputs[name] = tensor.astype(np.float32) if tensor.dtype == np.float16 else tensor
    return inputs
