"""A classifier's last layer during fine-tuning: its current matrix and features, and their gradients."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import get_attribute
from auditor.adapters.graph.weights import WeightDelta
from auditor.core.arrays import Floats, Ints
from auditor.core.errors import format_parameter
from auditor.remedies.fine_tuning.objective import Tensors


@dataclass(frozen=True, eq=False)
class ClassLayer:
    """`logits = mean(cells) @ matrix.T + constant`, for some classes."""

    kernel_name: str
    is_kernel_transposed: bool
    channel_indexes: Ints
    gains: Floats
    feature_name: str
    """The feature map, or else the layer's own input, which then counts as one cell."""
    is_channels_first: bool

    @classmethod
    def from_head(
        cls, head: ClassHead, class_indexes: Ints, weight_names: Collection[str], *, uses_feature_map: bool
    ) -> Self:
        """Find the tensors of the model's `class_indexes`. `weight_names` are the initializers that are trained.

        Raises:
            GraphRewriteError: If the layer has a spatial kernel, or its weights are computed in the graph.
        """
        branch = head.branches[0]
        layer = branch.layers[0]
        is_conv = layer.node.op_type == "Conv"
        kernel_name = layer.node.input[1]
        if kernel_name not in weight_names or (is_conv and layer.kernel.shape[1] != layer.feature_count):
            raise GraphRewriteError(
                head.model.file.path,
                "expected a last layer that multiplies each feature vector by one stored matrix",
                f"Give {format_parameter('layers', 'last')}.",
                code=RewriteFailure.NO_LINEAR_LAYER,
            )
        feature_name, is_channels_first = layer.input_name, is_conv
        if uses_feature_map and head.pooling_input_names:
            feature_name = head.pooling_input_names[0]
            is_channels_first = _is_pooled_over_last_axis(head.network, feature_name)
        return cls(
            kernel_name,
            not (is_conv or get_attribute(layer.node, "transB")),
            branch.channel_indexes[class_indexes],
            get_attribute(layer.node, "alpha", 1) * branch.gains[class_indexes],
            feature_name,
            is_channels_first,
        )

    @property
    def tensor_names(self) -> tuple[str, str]:
        return self.feature_name, self.kernel_name

    def get_matrix(self, tensors: Tensors) -> Floats:
        """Return `[classes, features]`."""
        return np.asarray(self.gains[:, None] * self._view_as_matrix(tensors[self.kernel_name])[self.channel_indexes])

    def get_cells(self, tensors: Tensors) -> Floats:
        """Return `[images, cells, features]`."""
        channels_last = self._move_channels_last(tensors[self.feature_name])
        return channels_last.reshape(len(channels_last), -1, channels_last.shape[-1])

    def to_gradients(self, tensors: Tensors, cell_gradient: Floats, matrix_gradient: Floats) -> dict[str, Floats]:
        """Map gradients with respect to `get_cells` and `get_matrix` to those with respect to `tensor_names`."""
        gradients: dict[str, Floats] = {name: np.zeros(tensors[name].shape) for name in self.tensor_names}
        channels_last = self._move_channels_last(gradients[self.feature_name])
        channels_last[:] = cell_gradient.reshape(channels_last.shape)
        self._view_as_matrix(gradients[self.kernel_name])[self.channel_indexes] = self.gains[:, None] * matrix_gradient
        return gradients

    def to_initializer_deltas(self, head: ClassHead, delta: WeightDelta, weight_names: Collection[str]) -> Tensors:
        """Return the changes to `weight_names` that apply `delta`, without its bias if the layer has none."""
        network, branch = head.network, head.branches[0]
        kernel_delta = np.zeros(network.initializers[self.kernel_name].dims)
        self._view_as_matrix(kernel_delta)[self.channel_indexes] = delta.matrix.T / self.gains[:, None]
        node = branch.layers[0].node
        additions = (entry for entry in network.find_consumers(node.output[0]) if entry.op_type == "Add")
        factors = dict.fromkeys(node.input[2:], get_attribute(node, "beta", 1))
        factors |= {name: 1 for entry in additions for name in entry.input}
        for name, factor in factors.items():
            if (
                name in weight_names
                and math.prod(shape := network.initializers[name].dims) == branch.layers[0].channel_count
            ):
                bias_delta = np.zeros(math.prod(shape))
                bias_delta[self.channel_indexes] = delta.bias / (factor * branch.gains[delta.class_indexes])
                return {self.kernel_name: kernel_delta, name: bias_delta.reshape(shape)}
        return {self.kernel_name: kernel_delta}

    def _view_as_matrix(self, kernel: Floats) -> Floats:
        return kernel.T if self.is_kernel_transposed else kernel.reshape(len(kernel), -1)

    def _move_channels_last(self, tensor: Floats) -> Floats:
        """Axis 0 is the image, and axis 1 the graph's own batch axis."""
        return np.moveaxis(tensor, 2, -1) if self.is_channels_first else tensor


def _is_pooled_over_last_axis(network: Network, name: str) -> bool:
    """ONNX's pooling operators take channels first. ReduceMean has its axes in an attribute or, later, an input."""
    for node in network.find_consumers(name):
        if node.op_type == "ReduceMean":
            axes = get_attribute(node, "axes") or network.read_initializer(node.input[1]).tolist()
            return not {3, -1}.isdisjoint(axes)
    return True
