"""Writing a copy of a model with updated class head weights."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from auditor.adapters.external_data import inline_external_data
from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure, translate_rewrite_errors
from auditor.adapters.graph.linear_layer import LinearLayer
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.subgraph import extract_subgraph
from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.runtime.runner import Runner
from auditor.core.arrays import Floats, Ints, Pixels


@dataclass(frozen=True, eq=False)
class WeightDelta:
    """Adds `features @ matrix + bias` to the logits of some classes in one branch of a head."""

    branch_index: int
    """An index into `ClassHead.branches`."""
    class_indexes: Ints
    matrix: Floats
    """`[features, len(class_indexes)]`."""
    bias: Floats

    def update_logits(self, logits: Floats, features: Floats) -> Floats:
        """Return a copy of `logits`, `[..., all classes]`, updated for `features`, `[..., features]`."""
        updated = logits.copy()
        updated[..., self.class_indexes] += features @ self.matrix + self.bias
        return updated


def write_updated_model(
    head: ClassHead,
    deltas: Sequence[WeightDelta],
    output_path: Path,
    description: str,
    metadata: Mapping[str, str],
    image: Pixels,
) -> AnyModel:
    """Write the model of `head` with `deltas` applied, as one file with the same inputs and outputs, and load it.

    Args:
        head: The class head of the original model.
        deltas: The weight updates.
        output_path: The file to write.
        description: Text to prepend to the model's `doc_string`.
        metadata: Entries to add to the model's metadata.
        image: A real image on which to verify the copy.

    Raises:
        GraphRewriteError: If the copy does not produce the updated logits.
    """
    network = head.network
    for layer in _build_updated_layers(head, deltas):
        # Naming by content hash keeps weights shared between pyramid levels.
        digest = hashlib.sha256(layer.matrix.tobytes() + layer.bias.tobytes()).hexdigest()
        network = layer.replace_node(network, f"refitted_{digest[:12]}")
    output_path.write_bytes(build_model_proto(network, description, metadata).SerializeToString())

    activations = head.compute_activations(image)
    expected_logits = activations.logits.copy()
    for delta in deltas:
        proposal_indexes = np.flatnonzero(activations.branch_indexes == delta.branch_index)
        features = activations.extract_features(proposal_indexes)
        expected_logits[proposal_indexes] = delta.update_logits(expected_logits[proposal_indexes], features)
    with translate_rewrite_errors(network.file.path):
        model = replace(head.model, runner=Runner(ModelFile.from_path(output_path), head.model.runner.device))
        if not head.matches_logits(model, image, expected_logits):
            raise GraphRewriteError(
                network.file.path,
                "a copy with the retrained head does not reproduce the trained scores",
                "Use the full-precision export.",
                code=RewriteFailure.OUTPUT_MISMATCH,
            )
    return model


def _build_updated_layers(head: ClassHead, deltas: Sequence[WeightDelta]) -> list[LinearLayer]:
    layers: dict[str, LinearLayer] = {}
    for delta in deltas:
        branch = head.branches[delta.branch_index]
        channel_indexes = branch.channel_indexes[delta.class_indexes]
        gains = branch.gains[delta.class_indexes]
        for original in branch.layers:
            if original.output_name not in layers:
                layers[original.output_name] = replace(
                    original, matrix=original.matrix.copy(), bias=original.bias.copy()
                )
            updated = layers[original.output_name]
            updated.matrix[channel_indexes] += (delta.matrix / gains).T
            updated.bias[channel_indexes] += delta.bias / gains
    return list(layers.values())


def build_model_proto(network: Network, description: str, metadata: Mapping[str, str]) -> onnx.ModelProto:
    """Return `network` as a model without external data, with the original's signature and producer fields."""
    original = network.proto
    proto = extract_subgraph(network, [], [value.name for value in original.graph.output])
    proto.graph.input.extend(value for value in original.graph.input if value.name not in network.initializers)
    del proto.graph.output[:]
    proto.graph.output.extend(original.graph.output)
    proto.graph.name = original.graph.name or "model"
    proto.doc_string = f"{description}\n{original.doc_string}".strip()
    for field_name in ("producer_name", "producer_version", "domain", "model_version"):
        setattr(proto, field_name, getattr(original, field_name))
    onnx.helper.set_model_props(proto, {**network.file.metadata, **metadata})
    inline_external_data(proto, network.file.external_paths)
    return proto
