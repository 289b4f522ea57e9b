"""A classifier's frozen features on the training images."""

import functools
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.graph.class_head import ClassHead, HeadActivations
from auditor.core.arrays import Bools, Floats, Ints
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.remedies.base import RemedyInputs
from auditor.remedies.losses import Loss, compose_with_linear_layer, compute_masked_sigmoid_loss, to_signs


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    features: Floats
    logits: Floats
    cell_features: Floats = field(default_factory=lambda: np.zeros(0))
    """Shape `[cell_count, feature_count]`, or empty if they were not requested."""

    @classmethod
    def from_activations(cls, activations: HeadActivations, include_cells: bool = False) -> Self:
        features = activations.extract_features(np.zeros(1, np.int64))[0]
        if include_cells and activations.feature_map is not None:
            return cls(features, activations.logits[0], activations.feature_map.reshape(-1, len(features)))
        return cls(features, activations.logits[0])


@dataclass(frozen=True, eq=False)
class FeatureExtractionItem(WorkItem[ImageFeatures]):
    head: ClassHead
    include_cells: bool = False

    def run(self, engine: QueryEngine) -> ImageFeatures:
        engine.record_queries(1)
        activations = self.head.compute_activations(self.image.read(), engine.parallel_config.thread_count)
        return ImageFeatures.from_activations(activations, self.include_cells)


def extract_features(inputs: RemedyInputs, indexes_with_cells: Container[int] = ()) -> list[ImageFeatures]:
    """Return the features of every training image, with the cells of those in `indexes_with_cells`."""
    training = inputs.training
    items = [
        FeatureExtractionItem(training.require_image(index), inputs.head, index in indexes_with_cells)
        for index in range(len(inputs.evaluation.dataset.samples))
    ]
    return training.executor.run(training.require_engine(), items, "Extracting features")


@dataclass(frozen=True, eq=False)
class LabeledFeatures:
    """A training set for some classes of a sigmoid head."""

    features: Floats
    """Shape `[image_count, feature_count]`."""
    logits: Floats
    """The original model's, with shape `[image_count, class_count]`."""
    is_present: Bools

    def __getitem__(self, images: Ints | Bools) -> LabeledFeatures:
        return LabeledFeatures(self.features[images], self.logits[images], self.is_present[images])

    @property
    def probabilities(self) -> Floats:
        return apply_activation(self.logits, "sigmoid")

    @property
    def baseline_loss(self) -> Loss:
        loss = functools.partial(compute_masked_sigmoid_loss, targets=to_signs(self.is_present))
        return compose_with_linear_layer(self.features, self.logits, loss)

    def compute_logits(self, delta: Floats) -> Floats:
        """Return the logits after `delta` is added to the layer."""
        return np.asarray(self.logits + self.features @ delta[:-1].astype(self.features.dtype) + delta[-1])
