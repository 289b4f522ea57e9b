"""Scores edited copies of an annotated image, through the query engine."""

from collections.abc import Sequence

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.core.arrays import Floats, Pixels
from auditor.core.class_map import ClassMap
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.scorers.base import Scorer
from auditor.engine.scorers.classification import ProbabilityScorer
from auditor.engine.scorers.detection import ObjectScorer, TopDetectionScorer
from auditor.interventions.annotated_image import AnnotatedImage


class EditScorer:
    """A classifier gives each object, and each class, that class's probability. A class that the model lacks gets 0.

    Args:
        engine: Runs the queries.
        image: The unedited image.
        class_map: From the model's classes to the dataset's.
    """

    def __init__(self, engine: QueryEngine, image: AnnotatedImage, class_map: ClassMap) -> None:
        self._image = image
        self._class_map = class_map
        self._prepared = PreparedImage(engine, image.pixels)

    def score_objects(self, edits: Sequence[Pixels], annotation_indexes: Sequence[int]) -> Floats:
        """Return each object's score before any threshold, with shape `[len(edits), len(annotation_indexes)]`."""
        model = self._prepared.model
        transform = self._prepared.transform
        indexes = list(annotation_indexes)
        class_groups = [
            self._class_map.get_model_class_indexes(label) for label in self._image.annotations.labels[indexes]
        ]
        if isinstance(model, OnnxClassifier):
            return self._score_edits(edits, ProbabilityScorer(model, transform, class_groups))
        boxes_xyxy = self._image.boxes_xyxy[indexes]
        shapes = self._image.build_shapes(indexes)
        return self._score_edits(edits, ObjectScorer(model, transform, boxes_xyxy, class_groups, shapes))

    def score_class(self, edits: Sequence[Pixels], class_index: int) -> Floats:
        """Return the top score of one of the dataset's classes anywhere in each edit, with shape `[len(edits)]`."""
        model = self._prepared.model
        model_classes = self._class_map.get_model_class_indexes(class_index)
        if isinstance(model, OnnxClassifier):
            return self._score_edits(edits, ProbabilityScorer(model, self._prepared.transform, [model_classes]))[:, 0]
        return self._score_edits(edits, TopDetectionScorer(model, self._prepared.transform, model_classes))[:, 0]

    def _score_edits(self, edits: Sequence[Pixels], scorer: Scorer) -> Floats:
        """An edit is resized on the host, by the recipe's own rule, as a deployment would resize such an image."""
        prepared = self._prepared
        planes = [
            prepared.planes if edit is prepared.pixels else prepared.model.preprocessor.resize_image(edit).planes
            for edit in edits
        ]
        return prepared.score_queries(prepared.build_images(planes), scorer).astype(np.float64)
