"""A model's prediction for one image, in the dataset's class indexes."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.instances import Detections


@dataclass(frozen=True, eq=False)
class ImagePrediction:
    decoding_error: str = ""
    """Why the image could not be decoded. Such an image is excluded."""
    inference_error: str = ""
    """Why inference failed. Such an image counts as having no predictions."""
    brightness: float = 0.0
    """The image's mean intensity, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class DetectorPrediction(ImagePrediction):
    detections: Detections = field(default_factory=Detections)
    best_scores: Floats = field(default_factory=lambda: np.zeros(0))
    """`[annotations]`: the best score of its class among the proposals on it, before any threshold or NMS."""
    is_outranked: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """`[annotations]`: whether that proposal was assigned another class."""

    def select_classes(self, class_indexes: Ints) -> Self:
        """Drop the detections of other classes."""
        return replace(self, detections=self.detections[np.isin(self.detections.labels, class_indexes)])


@dataclass(frozen=True, eq=False)
class ClassifierPrediction(ImagePrediction):
    probabilities: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """`[dataset classes]`, with -1 for a class that the model lacks."""
    top_class_indexes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The most probable classes, in order. Indexes past the dataset's classes denote the model's unmatched ones."""
    top_probabilities: Floats = field(default_factory=lambda: np.zeros(0))
    is_empty_selection: bool = False
    """Whether `inference_error` is a detector's response to detecting nothing, so that the scores are still valid."""

    def select_classes(self, class_indexes: Ints) -> Self:
        """Rank the classes again, as if the model had only `class_indexes`."""
        ranking = class_indexes[np.argsort(-self.probabilities[class_indexes], kind="stable")][
            : len(self.top_class_indexes)
        ]
        return replace(self, top_class_indexes=ranking, top_probabilities=self.probabilities[ranking])
