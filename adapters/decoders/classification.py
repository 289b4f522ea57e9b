"""Decodes a classifier's logits or probabilities."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.decoders.output_selection import bind_selectors, is_in_unit_range, require_unit_range
from auditor.adapters.output_info import OutputInfo
from auditor.adapters.recipe import Activation, ClassificationDecoderConfig
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array, Floats
from auditor.core.errors import RecipeMismatchError

_MAX_SUM_ERROR = 0.02
_EMBEDDING_NAME_PATTERN = re.compile("embed|feat|hidden", re.IGNORECASE)


class ClassificationDecoder:
    """Returns probabilities, and applies the recipe's activation only if the graph does not.

    Args:
        config: The recipe's `output` table.
        example_outputs: One image's outputs, against which the recipe's selector is resolved.
        get_activation: Returns the activation that the graph applies to the output with a given name.
    """

    def __init__(
        self, config: ClassificationDecoderConfig, example_outputs: Outputs, get_activation: Callable[[str], Activation]
    ) -> None:
        selectors = bind_selectors({"scores": config.scores}, example_outputs, has_levels=False)
        self.output_name = selectors["scores"].output_names[0]
        scores = example_outputs[self.output_name]
        if not _is_float_vector(scores):
            raise RecipeMismatchError(f"its output {list(scores.shape)} is not one score for each class")
        self.is_binary = scores.size == 1 and config.activation == "softmax"
        """A single score under a softmax recipe is the second of two classes."""
        expected: Activation = "sigmoid" if self.is_binary else config.activation
        actual = get_activation(self.output_name)
        # One column of a softmax is the probability of that class, as a sigmoid is.
        if actual not in ("none", expected) and scores.size > 1:
            raise RecipeMismatchError(f"the graph ends in a {actual}, where the recipe expects a {expected} or logits")
        self.activation: Activation = expected if actual == "none" else "none"

    def __call__(self, outputs: Outputs) -> Floats:
        """Return probabilities of shape `[C]`, after validating their range."""
        if not outputs[self.output_name].size:
            return np.zeros(0)
        probabilities = self.compute_probabilities(outputs)
        require_unit_range(probabilities, "class probabilities")
        return probabilities

    def compute_probabilities(self, outputs: Outputs) -> Floats:
        """Return probabilities of shape `[C]`. This method can be traced."""
        probabilities = apply_activation(outputs[self.output_name].ravel().astype(np.float64), self.activation)
        return np.concatenate([1 - probabilities, probabilities]) if self.is_binary else probabilities


def find_score_outputs(outputs: Outputs, output_infos: Mapping[str, OutputInfo]) -> list[str]:
    """Return the names of the outputs that could be a classifier's scores, or none if there is only one to choose."""
    float_names = [name for name, tensor in outputs.items() if tensor.dtype.kind == "f"]
    names = [
        name
        for name in float_names
        if not output_infos[name].is_intermediate and not _EMBEDDING_NAME_PATTERN.search(name)
    ]
    names = [name for name in names if not output_infos[name].is_maximum or len(names) == 1]
    return names if len(float_names) > 1 and all(_is_float_vector(outputs[name]) for name in names) else []


def _is_float_vector(tensor: Array) -> bool:
    return tensor.dtype.kind == "f" and 0 < tensor.size == max(tensor.shape, default=1)


def detect_activation(probe_scores: Sequence[Array]) -> Activation:
    """Infer the graph's activation from one output's values for several probes, ignoring any that are not finite."""
    vectors = [
        scores.astype(np.float64).ravel() for scores in probe_scores if scores.size and np.isfinite(scores).all()
    ]
    if not vectors or not all(map(is_in_unit_range, vectors)):
        return "none"
    sums_to_one = all(len(vector) > 1 and abs(vector.sum() - 1) < _MAX_SUM_ERROR for vector in vectors)
    return "softmax" if sums_to_one else "sigmoid"
