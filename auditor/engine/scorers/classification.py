"""Scorers for classifiers."""

from collections.abc import Mapping, Sequence

import numpy as np

from auditor.adapters.graph.analysis import AnalyzedGraph
from auditor.adapters.onnx_model import OnnxClassifier
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array, Floats, Ints
from auditor.engine.scorers.base import ClassGroups, Scorer
from auditor.engine.target import Target

_MIN_PROBABILITY = 1e-30


class ProbabilityScorer(Scorer):
    """A target's probability: the sum over its classes or, for a multi-label model, the maximum.

    Args:
        model: The classifier.
        transform: How the image was resized.
        class_groups: For each target, the model's class indexes.
    """

    model: OnnxClassifier

    def __init__(self, model: OnnxClassifier, transform: ResizeTransform, class_groups: list[Ints]) -> None:
        self._transform = transform
        self._groups = ClassGroups.from_groups(class_groups)
        super().__init__(model, {"class_indexes": self._groups.class_indexes})

    @property
    def is_traceable(self) -> bool:
        return self.model.has_classification_head

    def compute_values(self, outputs: Outputs, arrays: Mapping[str, Array]) -> Floats:
        return self.model.decoder.compute_probabilities(outputs)[arrays["class_indexes"]]

    def compute_host_values(self, outputs: Outputs) -> Floats:
        return self.model.decode_outputs(outputs, self._transform)[self._groups.class_indexes]

    def reduce_values(self, values: Floats) -> Floats:
        self._require_no_nan(values)
        return self._groups.reduce(np.maximum if self.model.is_multi_label else np.add, values)


class LogitScorer(Scorer):
    """A target's score before the softmax or sigmoid. Several classes have the logit of their summed probability.

    Args:
        model: The classifier.
        graph: Names the tensor that holds the logits.
        targets: The classes to score.
    """

    def __init__(self, model: OnnxClassifier, graph: AnalyzedGraph, targets: Sequence[Target]) -> None:
        self._groups = ClassGroups.from_groups([np.flatnonzero(target.class_vector) for target in targets])
        (self._tensor_name,) = graph.score_tensor_names
        self._has_only_probabilities = (
            model.decoder.activation == "none" and graph.score_tensor_names == graph.output_names
        )
        class_indexes = self._groups.class_indexes
        # A single output is the second class's logit, and the negative of the first's.
        self.column_indexes = np.zeros_like(class_indexes) if model.decoder.is_binary else class_indexes
        self._signs = np.where(model.decoder.is_binary & (class_indexes == 0), -1, 1)
        super().__init__(model, {"column_indexes": self.column_indexes})

    def compute_values(self, outputs: Outputs, arrays: Mapping[str, Array]) -> Floats:
        return outputs[self._tensor_name].ravel()[arrays["column_indexes"]]

    def reduce_values(self, values: Floats) -> Floats:
        logits = np.log(np.maximum(values, _MIN_PROBABILITY)) if self._has_only_probabilities else values
        return self._groups.reduce(np.logaddexp, logits * self._signs)
