import numpy as np
import pytest

from auditor.core.geometry import compute_iou
from auditor.core.image_file import ImageFile
from auditor.datasets import read_dataset
from auditor.demo_data import DETECTOR_PATH
from auditor.engine.query_engine import QueryEngine
from auditor.identification.identify import ModelOptions, identify_model, open_model
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.pair_scorer import PairScorer, _ObjectAndClassScorer


@pytest.mark.parametrize("is_traceable", [True, False])
def test_score_pair_matches_detections_for_subject_and_context_class(scenes, monkeypatch, is_traceable):
    monkeypatch.setattr(_ObjectAndClassScorer, "is_traceable", is_traceable)
    dataset = read_dataset(scenes)
    options = ModelOptions(recipe="yolov8")
    identified = identify_model(open_model(DETECTOR_PATH, options), options, dataset)
    sample = next(sample for sample in dataset.samples if len(sample.present_classes) > 1)
    labels = sample.annotations.labels
    context_index = int(np.flatnonzero(labels != labels[0])[0])
    image = AnnotatedImage(identified.model, ImageFile(sample.path), sample.annotations)
    detections = identified.model.detect_objects(image.pixels)
    is_subject, is_context = (
        np.isin(detections.labels, identified.class_map.get_model_class_indexes(labels[index]))
        for index in (0, context_index)
    )
    is_subject &= compute_iou(image.boxes_xyxy[:1], detections.boxes_xyxy)[0] >= 0.5
    scorer = PairScorer(QueryEngine(identified.model), image, identified.class_map)

    scores = scorer.score_pair([image.pixels], 0, context_index)

    expected = [detections.scores[is_subject].max(), detections.scores[is_context].max()]
    assert scores[0] == pytest.approx(expected, abs=1e-4)
