"""Presents a detector as a classifier, so that it can be judged on image-level labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.adapters.decoders.registry import BoxDecoder
from auditor.adapters.onnx_model import OnnxClassifier, OnnxDetector
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Floats, Ints
from auditor.core.errors import ModelError, format_parameter
from auditor.core.instances import Detections


@dataclass(frozen=True, eq=False)
class ImageLevelDetector(OnnxClassifier):
    """An image's score for a class is that of its top detection.

    It is either multi-label, with the detector's classes, or binary: class 1 has the top score among the detections of
    every class that is not in `ignored_classes`, and class 0 its complement.
    """

    decoder: BoxDecoder  # type: ignore[assignment]  # its users test `has_classification_head`
    detector_class_count: int | None = None
    detector_class_names: tuple[str, ...] = ()
    ignored_classes: tuple[int, ...] | None = None
    """The detector's class indexes that do not make an image positive. None if the model is multi-label.
    If its classes are unnamed, the length of `detector_class_names` stands for that index and all higher ones."""

    @classmethod
    def from_detector(
        cls, detector: OnnxDetector, class_names: tuple[str, ...], ignored_classes: tuple[int, ...] | None
    ) -> Self:
        return cls(
            detector.runner,
            detector.preprocessor,
            detector.recipe,
            len(class_names),
            class_names,
            detector.decoder,
            detector_class_count=detector.class_count,
            detector_class_names=detector.class_names,
            ignored_classes=ignored_classes,
        )

    @property
    def detector(self) -> OnnxDetector:
        classes = (self.detector_class_count, self.detector_class_names)
        return OnnxDetector(self.runner, self.preprocessor, self.recipe, *classes, self.decoder)

    @property
    def has_classification_head(self) -> bool:
        return False

    @property
    def is_multi_label(self) -> bool:
        return self.ignored_classes is None

    def _decode(self, outputs: Outputs, transform: ResizeTransform) -> Floats:
        return self.score_detections(self.detector.postprocess_boxes(transform, outputs).detections)

    def score_detections(self, detections: Detections) -> Floats:
        """Return the class scores of an image with `detections`."""
        if self.ignored_classes != ():
            self._require_named_labels(detections.labels)
        if self.ignored_classes is None:
            # A detector with neither names nor a known class count has one class here, for all that it detects.
            has_classes = self.detector_class_names or self.detector_class_count
            labels = detections.labels if has_classes else np.zeros_like(detections.labels)
            scores = np.zeros(max(len(self.class_names), labels.max(initial=0) + 1))
            np.maximum.at(scores, labels, detections.scores)
            return scores[: len(self.class_names)]
        labels = np.minimum(detections.labels, self.detector_class_count or len(self.detector_class_names))
        score = detections.scores[~np.isin(labels, self.ignored_classes)].max(initial=0)
        return np.array([1 - score, score])

    def _require_named_labels(self, labels: Ints) -> None:
        """Labels without boxes cannot verify the class order, and an index past the names shows that it is wrong."""
        name_count = len(self.detector_class_names)
        if any(self.detector_class_names) and (max_label := labels.max(initial=0)) >= name_count:
            cause = f"expected class indexes below {name_count}, the number of class names, got {max_label}"
            fix = f"Name every index in {format_parameter('names')}. If they start at 1, put `background` first."
            raise ModelError(self.file.path, cause, fix)
