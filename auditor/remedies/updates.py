"""The change that training makes to a model's weights, of which any fraction can be written to a new file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.weights import WeightDelta, build_model_proto, write_updated_model
from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.runtime.runner import Runner
from auditor.core.arrays import Floats, Ints, Pixels


class WeightUpdate(ABC):
    @abstractmethod
    def write_model(self, mixing: float, path: Path, description: str, metadata: Mapping[str, str]) -> AnyModel:
        """Write and load a model with the weights `(1 - mixing) * original + mixing * trained`.

        Args:
            mixing: From 0, which keeps the original weights bit for bit, to 1.
            path: The file to write.
            description: Text to prepend to the model's `doc_string`.
            metadata: Entries to add to the model's metadata.
        """


@dataclass(frozen=True, eq=False)
class HeadUpdate(WeightUpdate):
    head: ClassHead
    deltas: Sequence[WeightDelta]
    example_image: Pixels
    """Each written file is verified on it."""

    def write_model(self, mixing: float, path: Path, description: str, metadata: Mapping[str, str]) -> AnyModel:
        deltas = [replace(delta, matrix=mixing * delta.matrix, bias=mixing * delta.bias) for delta in self.deltas]
        return write_updated_model(self.head, deltas if mixing else [], path, description, metadata, self.example_image)


@dataclass(frozen=True, eq=False)
class NetworkUpdate(WeightUpdate):
    model: AnyModel
    network: Network
    deltas: Mapping[str, Floats]
    """By initializer name, in float32. The sum is rounded to the initializer's own type."""

    def write_model(self, mixing: float, path: Path, description: str, metadata: Mapping[str, str]) -> AnyModel:
        initializers = dict(self.network.initializers)
        for name, delta in self.deltas.items() if mixing else ():
            original = self.network.read_initializer(name)
            initializers[name] = onnx.numpy_helper.from_array((original + mixing * delta).astype(original.dtype))
        proto = build_model_proto(replace(self.network, initializers=initializers), description, metadata)
        path.write_bytes(proto.SerializeToString())
        return replace(self.model, runner=Runner(ModelFile.from_path(path), self.model.runner.device))


def to_weight_delta(branch_index: int, model_class_indexes: Ints, delta: Floats) -> WeightDelta:
    """`delta` is from `HeadSolver.fit_delta`, with the bias in its last row."""
    return WeightDelta(branch_index, model_class_indexes, delta[:-1], delta[-1])
