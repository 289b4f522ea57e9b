"""Finds the layer, row and channel that each of a model's class logits comes from.

Exporters put arbitrary reshaping, splitting and scaling after those layers, so those nodes are not parsed. The layers'
outputs are replaced by their own element indexes, and each class score then identifies the element that it came from.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.adapters.graph.errors import RewriteFailure
from auditor.adapters.graph.head_errors import build_head_error, build_nonlinear_error
from auditor.adapters.graph.linear_layer import LinearLayer
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array, Floats, Ints

_INDEX_RADIX = 16
"""Each digit of an index is encoded as a value from 0 to 1. This many levels remain distinct in float16."""
_MIN_GAIN = 1e-3
"""A logit that changes by less than this when the layer outputs change by 1 does not depend on them."""


@dataclass(frozen=True, eq=False)
class ProposalGroup:
    """The proposals that one layer scores through one branch: `logits = gains * output + offsets`."""

    layer: LinearLayer
    channel_indexes: Ints
    gains: Floats
    offsets: Floats
    proposal_indexes: Ints
    row_indexes: Ints
    """Each proposal's row in `layer.flatten_output`."""

    @functools.cached_property
    def branch_key(self) -> tuple[bytes, int]:
        return self.layer.kernel.tobytes(), int(self.channel_indexes[0])


def trace_proposal_groups(
    model: AnyModel, layers: Sequence[LinearLayer], tensors: Outputs, compute_logits: Callable[[Outputs], Floats]
) -> list[ProposalGroup]:
    """Return the source of each logit, with its gain and offset.

    Args:
        model: The model that `layers` belong to.
        layers: Its final layers.
        tensors: Their outputs for one input, which give the shapes.
        compute_logits: Runs the rest of the graph on other outputs of `layers`, and returns `[proposals, classes]`.

    Raises:
        GraphRewriteError: If a logit is not an affine function of one channel of a layer.
    """
    is_classifier = isinstance(model, OnnxClassifier)
    channel_counts = np.array([layer.channel_count for layer in layers])
    # A classifier averages its rows, so all rows of a channel count as one element.
    element_counts = channel_counts if is_classifier else [tensors[layer.output_name].size for layer in layers]
    layer_starts = np.cumsum([0, *element_counts])
    element_count = int(layer_starts[-1])

    def run_suffix(elements: Array) -> Floats:
        layer_outputs = {
            layer.output_name: layer.unflatten_output(
                values.reshape(-1, layer.channel_count), tensors[layer.output_name]
            )
            for layer, values in zip(layers, np.split(elements, layer_starts[1:-1]), strict=True)
        }
        return compute_logits(layer_outputs)

    offsets = run_suffix(np.zeros(element_count))
    gains = run_suffix(np.ones(element_count)) - offsets
    # A softmax is invariant to a uniform shift of its inputs, but not to a nonuniform one.
    is_shift_invariant = not is_classifier and np.abs(gains).max() < _MIN_GAIN
    if is_shift_invariant and np.abs(run_suffix(np.arange(element_count) % 7) - offsets).max() > _MIN_GAIN:
        raise build_head_error(
            model.file,
            RewriteFailure.SOFTMAX_DETECTOR,
            "its class scores come from a softmax, and the masked loss needs a sigmoid for each class",
            "Train it again with the ignore regions that `onnx-audit labels` writes.",
        )
    if not (np.abs(gains) > _MIN_GAIN).all():
        raise build_nonlinear_error(model.file, "some class scores do not depend on any of its final layers")

    element_indexes = _trace_element_indexes(run_suffix, element_count, gains, offsets)
    layer_indexes = np.searchsorted(layer_starts, element_indexes[:, 0], "right").clip(1, len(layers)) - 1
    row_indexes, channel_indexes = np.divmod(
        element_indexes - layer_starts[layer_indexes, None], channel_counts[layer_indexes, None]
    )
    if element_indexes.max() >= element_count or np.ptp(row_indexes, axis=1).any():
        raise build_nonlinear_error(model.file, "its class scores do not each come from one channel of a final layer")
    groups = []
    group_keys = np.column_stack([layer_indexes, channel_indexes[:, 0]])
    for group_key in np.unique(group_keys, axis=0):
        proposal_indexes = np.flatnonzero((group_keys == group_key).all(axis=1))
        groups.append(
            ProposalGroup(
                layer=layers[group_key[0]],
                channel_indexes=channel_indexes[proposal_indexes[0]].copy(),
                gains=gains[proposal_indexes].mean(axis=0).astype(np.float32),
                offsets=offsets[proposal_indexes].mean(axis=0).astype(np.float32),
                proposal_indexes=proposal_indexes,
                row_indexes=row_indexes[proposal_indexes, 0],
            )
        )
    return groups


def _trace_element_indexes(
    run_suffix: Callable[[Floats], Floats], element_count: int, gains: Floats, offsets: Floats
) -> Ints:
    """Return `[proposals, classes]`: each logit's source element, by running one digit of all indexes at a time."""
    max_digit = _INDEX_RADIX - 1
    element_indexes = np.zeros(gains.shape, np.int64)
    for digit_weight in _INDEX_RADIX ** np.arange(math.ceil(math.log(element_count, _INDEX_RADIX))):
        digits = np.arange(element_count) // digit_weight % _INDEX_RADIX
        encoded_digits = (run_suffix(digits / max_digit) - offsets) / gains
        element_indexes += digit_weight * np.rint(encoded_digits.clip(0, 1) * max_digit).astype(np.int64)
    return element_indexes
