"""Evaluations of random, imperfect predictions, for comparison with other implementations."""

from pathlib import Path

import numpy as np

from auditor.core.class_map import ClassMap
from auditor.core.instances import Detections
from auditor.core.model import TaskType
from auditor.datasets import Dataset, Sample
from auditor.datasets.dataset import Annotations
from auditor.evaluation.factory import build_evaluation
from auditor.evaluation.image_predictions import ClassifierPrediction, DetectorPrediction
from auditor.evaluation.predictions import Predictions
from support.evaluations import StubModel


def build_classifier_evaluation(task_type, is_present, scores, threshold=None):
    """Both arrays have shape `[images, classes]`."""
    samples = [
        Sample(index, f"{index}.jpg", None, present_classes=frozenset(np.flatnonzero(row).tolist()))
        for index, row in enumerate(is_present)
    ]
    predictions = []
    for row in np.asarray(scores, np.float32):
        ranking = np.argsort(-row, kind="stable")[:5]
        predictions.append(
            ClassifierPrediction(probabilities=row, top_class_indexes=ranking, top_probabilities=row[ranking])
        )
    return _build_evaluation(task_type, samples, predictions, np.shape(scores)[1], threshold)


def draw_evaluation(task_type, image_count=120, class_count=4, seed=0, threshold=None):
    """Scores have two decimals, so that many are tied."""
    rng = np.random.default_rng(seed)
    if task_type is TaskType.DETECTION:
        pairs = [_draw_detection_sample(rng, index, class_count) for index in range(image_count)]
        return _build_evaluation(task_type, *zip(*pairs, strict=True), class_count, threshold)
    if task_type is TaskType.SINGLE_LABEL:
        is_present = np.eye(class_count, dtype=bool)[rng.integers(class_count, size=image_count)]
        scores = np.exp(1.5 * is_present + rng.normal(size=is_present.shape))
        scores /= scores.sum(axis=1, keepdims=True)
    else:
        is_present = rng.random((image_count, class_count)) < 0.3
        scores = 1 / (1 + np.exp(1 - 2 * is_present + rng.normal(size=is_present.shape)))
    return build_classifier_evaluation(task_type, is_present, scores.round(2), threshold)


def _draw_detection_sample(rng, image_index, class_count):
    object_count = rng.integers(5)
    corners = rng.uniform(0, 150, (object_count, 2))
    boxes = np.hstack([corners, corners + 50])
    labels = rng.integers(class_count, size=object_count)
    annotations = Annotations(
        boxes, labels, np.full(object_count, 2500.0), rng.random(object_count) < 0.1, np.zeros(object_count, bool)
    )
    sample = Sample(image_index, f"{image_index}.jpg", None, annotations, frozenset(labels.tolist()))
    sources = rng.integers(max(object_count, 1), size=2 * object_count)
    is_relabeled = rng.random(len(sources)) < 0.25
    detections = Detections(
        boxes[sources] + rng.normal(0, 8, (len(sources), 1)),
        np.sort(rng.uniform(0.05, 1, len(sources)).round(2))[::-1],
        np.where(is_relabeled, rng.integers(class_count, size=len(sources)), labels[sources]),
    )
    return sample, DetectorPrediction(
        detections=detections, best_scores=np.zeros(object_count), is_outranked=np.zeros(object_count, bool)
    )


def _build_evaluation(task_type, samples, image_predictions, class_count, threshold):
    class_names = tuple(f"c{index}" for index in range(class_count))
    dataset = Dataset(Path("dataset"), "COCO", "boxes", class_names, tuple(range(class_count)), tuple(samples))
    entries = (tuple(image_predictions), ())
    predictions = Predictions(
        dataset, (None,) * len(samples), *entries[:: 1 if task_type is TaskType.DETECTION else -1]
    )
    class_map = ClassMap(np.arange(class_count), class_count)
    return build_evaluation(predictions, StubModel(task_type, class_count), class_map, threshold=threshold)
