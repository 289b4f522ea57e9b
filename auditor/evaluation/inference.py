"""The work items that run a model on one image."""

from dataclasses import dataclass, field, replace

import numpy as np

from auditor.adapters.decoders.postprocessing import DetectorOutput
from auditor.adapters.empty_selection import is_selection_empty
from auditor.adapters.image_level import ImageLevelDetector
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.core.arrays import Floats, Pixels
from auditor.core.class_map import ClassMap
from auditor.core.errors import DataError, InferenceError, OutputError
from auditor.core.instances import Detections
from auditor.datasets.dataset import Annotations, Sample
from auditor.engine.query_engine import QueryEngine
from auditor.engine.scorers.detection import find_best_proposals
from auditor.engine.scorers.shape_matching import create_shape_matcher
from auditor.evaluation.image_predictions import ClassifierPrediction, DetectorPrediction, ImagePrediction
from auditor.evaluation.target_shapes import build_target_shapes
from auditor.execution.retained_output import RetainedOutput, compute_brightness, decode_image_outputs
from auditor.execution.work_item import WorkItem

_SINGLE_LABEL_TOP_K = 5
_MULTI_LABEL_TOP_K = 20


@dataclass(frozen=True, eq=False)
class PredictionItem[Prediction: ImagePrediction](WorkItem[Prediction]):
    """Records an undecodable image or a failed inference in its result, and does not raise."""

    class_map: ClassMap | None
    """None keeps the model's class indexes."""
    retained_output: RetainedOutput | None = field(default=None, kw_only=True)
    """The output of the engine's model for the image, if it has already been computed."""

    def run(self, engine: QueryEngine) -> Prediction:
        if retained := self.retained_output:
            return replace(self._build_prediction(engine.model, retained.output), brightness=retained.brightness)
        try:
            image = self.image.read()
        except DataError as error:
            return replace(self._build_empty_prediction(), decoding_error=error.cause)
        return replace(self.predict_image(engine, image), brightness=compute_brightness(image))

    def compute_key(self, model: AnyModel, device_type: str | None = None) -> str | None:
        return WorkItem.compute_key(replace(self, retained_output=None), model, device_type)

    def is_cacheable(self, result: Prediction) -> bool:
        return not (result.decoding_error or result.inference_error)

    def predict_image(self, engine: QueryEngine, image: Pixels) -> Prediction:
        """Run the model on `image`, which may be an edited copy of this item's file."""
        try:
            return self._build_prediction(engine.model, decode_image_outputs(engine.model, engine.run_image(image)))
        except (InferenceError, OutputError) as error:
            return replace(self._build_empty_prediction(), inference_error=error.cause)

    def _build_prediction(self, model: AnyModel, output: DetectorOutput | Floats) -> Prediction:
        raise NotImplementedError

    def _build_empty_prediction(self) -> Prediction:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class DetectionItem(PredictionItem[DetectorPrediction]):
    annotations: Annotations

    def _build_prediction(self, model: AnyModel, output: DetectorOutput | Floats) -> DetectorPrediction:
        assert isinstance(model, OnnxDetector)
        assert isinstance(output, DetectorOutput)
        if self.class_map is None:
            return replace(self._build_empty_prediction(), detections=output.detections)
        class_groups = [self.class_map.get_model_class_indexes(label) for label in self.annotations.labels]
        sample = Sample(0, "", None, self.annotations, size=output.transform.image_size[::-1])
        shapes = build_target_shapes(model, sample, range(len(self.annotations)))
        matcher = create_shape_matcher(shapes, model.geometry, output.transform)
        boxes_xyxy = self.annotations.boxes_xyxy
        best = find_best_proposals(output.proposals, output.transform, boxes_xyxy, class_groups, matcher)
        is_outranked = np.zeros(len(class_groups), bool)
        if not model.decoder_config.every_class:
            for index in np.flatnonzero(best.proposal_indexes >= 0):
                top_class_index = output.proposals.class_scores[best.proposal_indexes[index]].argmax()
                is_outranked[index] = top_class_index not in class_groups[index]
        return DetectorPrediction(
            detections=self.class_map.map_detections(output.detections, model.decoder_config),
            best_scores=best.scores,
            is_outranked=is_outranked,
        )

    def _build_empty_prediction(self) -> DetectorPrediction:
        annotation_count = len(self.annotations)
        return DetectorPrediction(best_scores=np.zeros(annotation_count), is_outranked=np.zeros(annotation_count, bool))


@dataclass(frozen=True, eq=False)
class ClassificationItem(PredictionItem[ClassifierPrediction]):
    @property
    def _dataset_class_count(self) -> int:
        return self.class_map.dataset_class_count if self.class_map else 0

    def predict_image(self, engine: QueryEngine, image: Pixels) -> ClassifierPrediction:
        prediction = super().predict_image(engine, image)
        model = engine.model
        if not (
            prediction.inference_error and isinstance(model, ImageLevelDetector) and is_selection_empty(model, image)
        ):
            return prediction
        negative = self._build_prediction(model, model.score_detections(Detections()))
        return replace(negative, inference_error=prediction.inference_error, is_empty_selection=True)

    def _build_prediction(self, model: AnyModel, output: DetectorOutput | Floats) -> ClassifierPrediction:
        assert isinstance(model, OnnxClassifier)
        assert isinstance(output, np.ndarray)
        scores = output
        if self.class_map:
            scores = self.class_map.map_probabilities(scores, multi_label=model.is_multi_label)
        top_k = _MULTI_LABEL_TOP_K if model.is_multi_label else _SINGLE_LABEL_TOP_K
        ranking = np.argsort(-scores, kind="stable")[: min(top_k, np.count_nonzero(scores >= 0))]
        return ClassifierPrediction(
            probabilities=scores[: self._dataset_class_count].astype(np.float32),
            top_class_indexes=ranking.copy(),
            top_probabilities=scores[ranking],
        )

    def _build_empty_prediction(self) -> ClassifierPrediction:
        return ClassifierPrediction(probabilities=np.zeros(self._dataset_class_count, np.float32))
