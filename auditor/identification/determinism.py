"""Tests whether a model gives the same outputs for the same input."""

import contextlib
from collections.abc import Sequence

import numpy as np

from auditor.adapters.onnx_model import AnyModel
from auditor.core.arrays import Array, Pixels
from auditor.core.errors import InferenceError

_RELATIVE_TOLERANCE = 1e-4


def detect_nondeterminism(model: AnyModel, images: Sequence[Pixels]) -> bool:
    """Run each image twice, unless the model is a graph without a random operator. Such an operator may be inert."""
    if model.file.has_graph:
        if not model.file.graph_facts.random_operators:
            return False
        images = (*images, np.random.default_rng(0).integers(0, 256, (*model.recipe.input.size, 3), np.uint8))
    for image in images:
        with contextlib.suppress(InferenceError):
            first, second = (model.run_image(image).outputs for _ in range(2))
            if not all(_are_tensors_close(first[name], second[name]) for name in first):
                return True
    return False


def _are_tensors_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, _RELATIVE_TOLERANCE, equal_nan=True)
