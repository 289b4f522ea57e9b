"""The layers that compute a model's class logits, and their input features."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.graph.errors import RewriteFailure, translate_rewrite_errors
from auditor.adapters.graph.head_errors import build_head_error, build_nonlinear_error
from auditor.adapters.graph.linear_layer import LinearLayer, find_final_layers
from auditor.adapters.graph.logit_tracing import ProposalGroup, trace_proposal_groups
from auditor.adapters.graph.logits import find_logits
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import RESHAPE_OPS
from auditor.adapters.graph.subgraph import SubgraphRunner
from auditor.adapters.model_file import TensorSpec
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.resizing import ResizeTransform, Size
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array, Floats, Ints, Pixels

_RECOVERABLE_LOGIT_RANGE = (-8, 4)
"""Outside this range, a rounded sigmoid output does not determine its logit."""
_MEAN_POOLING_OPS = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMean"})


@dataclass(frozen=True, eq=False)
class HeadBranch:
    """One matrix from features to all class logits: a classifier's head, or one anchor at one pyramid level.

    Levels that share their weights share their branches.
    """

    layers: tuple[LinearLayer, ...]
    channel_indexes: Ints
    """`[classes]`: each class's output channel in `layers`."""
    gains: Floats
    """`[classes]`: the factor that the graph applies to that channel, such as a temperature or batch normalization."""

    @property
    def matrix(self) -> Floats:
        """`[classes, features]`."""
        return self.gains[:, None] * self.layers[0].matrix[self.channel_indexes]


@dataclass(frozen=True, eq=False)
class HeadActivations:
    """The head's features and logits for one image. A classifier has one proposal."""

    transform: ResizeTransform
    outputs: Outputs
    logits: Floats
    """`[proposals, classes]`."""
    branch_indexes: Ints
    """`[proposals]`: indexes into `ClassHead.branches`."""
    extract_features: Callable[[Ints], Floats]
    """Maps the indexes of proposals of one branch to their `[proposals, features]`."""
    feature_map: Floats | None = None
    """`[height, width, features]`, if a classifier's features are the spatial mean of a feature map."""


class ClassHead:
    """A model's class layers. Its methods are thread-safe.

    Args:
        model: The model to analyze.
        image: A real image, on which the layers are verified against the model's own scores.

    Raises:
        GraphRewriteError: If the class logits are not an affine function of single channels of the final layers.
    """

    def __init__(self, model: AnyModel, image: Pixels) -> None:
        self.model = model
        self.network = Network.from_file(model.file)
        if model.recipe.output.is_selected_in_graph:
            raise build_head_error(
                self.model.file,
                RewriteFailure.IN_GRAPH_POSTPROCESSING,
                "the graph selects its detections by NMS or top-k",
                "Ask the vendor for an export without postprocessing.",
            )
        if isinstance(model, OnnxClassifier):
            self._score_tensor_names = [find_logits(self.network, model.decoder.output_name)]
        else:
            self._score_tensor_names = self.network.numeric_output_names
        self._is_classifier = isinstance(model, OnnxClassifier)
        self._batch_size = model.preprocessor.fixed_batch_size or 1
        self._groups_by_input_size: dict[Size, list[ProposalGroup]] = {}
        self._lock = threading.Lock()

        with translate_rewrite_errors(model.file.path):
            self._layers = find_final_layers(self.network, self._score_tensor_names)
            if not self._layers:
                cause = "its final layer is not a Gemm, MatMul or ungrouped Conv with constant float weights"
                raise build_nonlinear_error(self.model.file, cause, RewriteFailure.NO_LINEAR_LAYER)
            self.pooling_input_names = _find_pooling_inputs(self.network, self._layers) if self._is_classifier else []
            self._feature_runner = self._build_feature_runner()
            self._suffix_runner = self._build_suffix_runner()
            planes, transform = self._preprocess_image(image)
            inputs = self._build_inputs(planes, transform)
            groups = self._get_groups(inputs, self._feature_runner.run(inputs), transform)

        groups_by_branch: dict[tuple[bytes, int], list[ProposalGroup]] = {}
        for group in groups:
            groups_by_branch.setdefault(group.branch_key, []).append(group)
        self._branch_keys = list(groups_by_branch)
        self.branches = tuple(
            HeadBranch(tuple(group.layer for group in members), members[0].channel_indexes, members[0].gains)
            for members in groups_by_branch.values()
        )
        self._verify_weights(groups, image)

    def compute_activations(self, image: Pixels, thread_count: int = 1) -> HeadActivations:
        """Preprocess `image`, run the model with `thread_count` intra-op threads and return the head's activations."""
        planes, transform = self._preprocess_image(image)
        return self.compute_preprocessed_activations(planes, transform, thread_count)

    def compute_preprocessed_activations(
        self, planes: Floats, transform: ResizeTransform, thread_count: int = 1
    ) -> HeadActivations:
        """Return the head's activations for an image that is already preprocessed.

        Args:
            planes: The normalized image, `[channels, height, width]`.
            transform: How the image was resized.
            thread_count: The number of intra-op threads.
        """
        inputs = self._build_inputs(planes, transform)
        tensors = self._feature_runner.run(inputs, thread_count)
        groups = self._get_groups(inputs, tensors, transform)
        logits = self._gather_logits(groups, tensors)
        outputs = self._select_first_image(tensors)
        if self._is_classifier:
            pooled_features, feature_map = self._extract_pooled_features(groups[0].layer, tensors)
            branch_indexes = np.zeros(1, np.int64)
            return HeadActivations(
                transform, outputs, logits, branch_indexes, lambda _: pooled_features[None], feature_map
            )

        branch_indexes, group_indexes, row_indexes = np.empty((3, len(logits)), np.int64)
        for group_index, group in enumerate(groups):
            branch_indexes[group.proposal_indexes] = self._branch_keys.index(group.branch_key)
            group_indexes[group.proposal_indexes] = group_index
            row_indexes[group.proposal_indexes] = group.row_indexes

        def extract_features(proposal_indexes: Ints) -> Floats:
            selected_group_indexes = group_indexes[proposal_indexes]
            feature_count = groups[selected_group_indexes[0]].layer.feature_count
            features = np.empty((len(proposal_indexes), feature_count), np.float32)
            for group_index in np.unique(selected_group_indexes):
                layer = groups[group_index].layer
                is_in_group = selected_group_indexes == group_index
                features[is_in_group] = layer.extract_features(
                    tensors[layer.input_name],
                    tensors[layer.output_name].shape,
                    row_indexes[proposal_indexes[is_in_group]],
                )
            return features

        return HeadActivations(transform, outputs, logits, branch_indexes, extract_features)

    def matches_logits(self, model: AnyModel, image: Pixels, logits: Floats) -> bool:
        """Test whether the scores of `model` for `image` correspond to `logits`, `[proposals, classes]`.

        `model` is the original or a copy with updated weights.
        """
        transform, outputs = model.run_image(image)
        if isinstance(model, OnnxClassifier):
            actual = model.decode_outputs(outputs, transform)
            expected = compute_probabilities(model, logits)[0]
            return self._are_close(np.log(actual + 1e-3), np.log(expected + 1e-3))
        return self._are_logits_close(self._decode_logits(outputs, transform), logits)

    def _build_feature_runner(self) -> SubgraphRunner:
        """Build the runner from the image to the scores, the final layers' inputs and outputs, and pooling inputs."""
        layer_tensor_names = [name for layer in self._layers for name in (layer.input_name, layer.output_name)]
        names = list(dict.fromkeys(self._score_tensor_names + layer_tensor_names + self.pooling_input_names))
        return SubgraphRunner(self.network, self.model.file.inputs, names, self.model.runner.device)

    def _build_suffix_runner(self) -> SubgraphRunner:
        """Build the runner from the final layers' outputs to the scores."""
        layer_outputs = [TensorSpec(layer.output_name, layer.kernel.dtype.name, None) for layer in self._layers]
        inputs = [*self.model.file.inputs, *layer_outputs]
        return SubgraphRunner(self.network, inputs, self._score_tensor_names, self.model.runner.device, optimize=False)

    def _verify_weights(self, groups: list[ProposalGroup], image: Pixels) -> None:
        activations = self.compute_activations(image)
        logits = np.empty_like(activations.logits)
        for group in groups:
            products = (
                activations.extract_features(group.proposal_indexes) @ group.layer.matrix[group.channel_indexes].T
            )
            layer_outputs = products + group.layer.bias[group.channel_indexes]
            logits[group.proposal_indexes] = group.gains * layer_outputs + group.offsets
        if not self.matches_logits(self.model, image, logits):
            raise build_nonlinear_error(self.model.file, "the weights of its final layers do not reproduce its scores")

    def _preprocess_image(self, image: Pixels) -> tuple[Floats, ResizeTransform]:
        transform, planes = self.model.preprocessor.resize_image(image)
        return self.model.preprocessor.normalize_planes(planes, transform), transform

    def _build_inputs(self, planes: Floats, transform: ResizeTransform) -> dict[str, Array]:
        """Return the input tensors, with copies of the image filling a fixed batch."""
        return self.model.preprocessor.build_inputs(planes[None].repeat(self._batch_size, axis=0), transform)

    def _select_first_image(self, tensors: Outputs) -> Outputs:
        """Return the score tensors for the first image of a batch."""
        return {
            name: tensors[name][:1] if tensors[name].shape[:1] == (self._batch_size,) else tensors[name]
            for name in self._score_tensor_names
        }

    def _decode_logits(self, outputs: Outputs, transform: ResizeTransform) -> Floats:
        """Return `[proposals, classes]`: the logits that the score tensors in `outputs` represent."""
        if isinstance(self.model, OnnxClassifier):
            return outputs[self._score_tensor_names[0]].reshape(1, -1).astype(np.float64)
        scores = self.model.decode_outputs(outputs, transform).class_scores.astype(np.float64).clip(1e-30, 1 - 1e-12)
        return np.asarray(np.log(scores / (1 - scores)))

    def _gather_logits(self, groups: list[ProposalGroup], tensors: Outputs) -> Floats:
        """Return `[proposals, classes]`: the logits computed from the final layers' outputs in `tensors`."""
        proposal_count = sum(len(group.proposal_indexes) for group in groups)
        logits = np.empty((proposal_count, len(groups[0].channel_indexes)), np.float32)
        for group in groups:
            rows = group.layer.flatten_output(tensors[group.layer.output_name])
            if self._is_classifier:
                rows = rows.mean(0, np.float32, keepdims=True)
            layer_outputs = rows[np.ix_(group.row_indexes, group.channel_indexes)]
            logits[group.proposal_indexes] = layer_outputs * group.gains + group.offsets
        return logits

    def _get_groups(
        self, inputs: Mapping[str, Array], tensors: Outputs, transform: ResizeTransform
    ) -> list[ProposalGroup]:
        """Return the proposal groups, which are traced and verified once for each input size."""
        with self._lock:
            if transform.input_size not in self._groups_by_input_size:

                def compute_logits(layer_outputs: Outputs) -> Floats:
                    outputs = self._suffix_runner.run({**inputs, **layer_outputs})
                    return self._decode_logits(self._select_first_image(outputs), transform)

                groups = trace_proposal_groups(self.model, self._layers, tensors, compute_logits)
                expected_logits = self._decode_logits(self._select_first_image(tensors), transform)
                if not self._are_logits_close(self._gather_logits(groups, tensors), expected_logits):
                    raise build_nonlinear_error(
                        self.model.file, "an operator other than a sum or a scale follows its final layer"
                    )
                self._groups_by_input_size[transform.input_size] = groups
            return self._groups_by_input_size[transform.input_size]

    def _extract_pooled_features(self, layer: LinearLayer, tensors: Outputs) -> tuple[Floats, Floats | None]:
        """Return a classifier's features, and the feature map of which they are the mean, if there is one.

        The graph may take that mean before or after `layer`.
        """
        output = tensors[layer.output_name]
        row_count = len(layer.flatten_output(output)) // self._batch_size
        rows = layer.extract_features(tensors[layer.input_name], output.shape, np.arange(row_count))
        features = rows.mean(axis=0)
        if row_count > 1:
            spatial_shape = output.shape[2:] if layer.node.op_type == "Conv" else output.shape[1:-1]
            return features, rows.reshape(*spatial_shape, -1) if len(spatial_shape) == 2 else None
        for name in self.pooling_input_names:
            if tensors[name].ndim != 4:
                continue
            tensor = tensors[name][0].astype(np.float32)
            for feature_map in (np.moveaxis(tensor, 0, -1), tensor):
                if feature_map.shape[-1] == len(features) and self._are_close(feature_map.mean(axis=(0, 1)), features):
                    return features, feature_map
        return features, None

    def _are_logits_close(self, actual: Floats, expected: Floats) -> bool:
        if self._is_classifier:
            return self._are_close(actual, expected)
        return self._are_close(actual.clip(*_RECOVERABLE_LOGIT_RANGE), expected.clip(*_RECOVERABLE_LOGIT_RANGE))

    def _are_close(self, actual: Floats, expected: Floats) -> bool:
        tolerance = 5e-2 if any(layer.kernel.dtype == np.float16 for layer in self._layers) else 5e-3
        return bool(np.allclose(actual, expected, rtol=tolerance, atol=tolerance))


def compute_probabilities(model: OnnxClassifier, logits: Floats) -> Floats:
    """Apply the activation of `model` along the last axis of `logits`.

    A single logit belongs to the second of two classes, unless the recipe specifies a sigmoid.
    """
    if model.decoder.is_binary:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=-1)
    return apply_activation(logits, "sigmoid" if model.is_multi_label else "softmax")


def _find_pooling_inputs(network: Network, layers: list[LinearLayer]) -> list[str]:
    """Return the names of the tensors whose means are the inputs of `layers`."""
    names = []
    for layer in layers:
        node = network.producers.get(layer.input_name)
        while node is not None and node.op_type in RESHAPE_OPS | {"Cast", "Transpose"}:
            node = network.producers.get(node.input[0])
        if node is not None and node.op_type in _MEAN_POOLING_OPS:
            names.append(node.input[0])
    return names
