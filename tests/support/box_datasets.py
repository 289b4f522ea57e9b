"""Detection evaluations of specified boxes, which need no model."""

from pathlib import Path

import numpy as np

from auditor.core.image_file import ImageFile
from auditor.core.instances import Detections
from auditor.datasets import Dataset, Sample
from auditor.datasets.dataset import Annotations
from auditor.evaluation.factory import build_evaluation
from auditor.evaluation.image_predictions import DetectorPrediction
from auditor.evaluation.predictions import Predictions

IMAGE_SIZE = (320, 240)


def draw_boxes(image_count, box_count=2, seed=0, image_size=IMAGE_SIZE):
    """Return a list of `[box_count, 4]` corners, for objects of a tenth to a quarter of the image's side."""
    rng = np.random.default_rng(seed)
    origins = rng.uniform(0, 0.7, (image_count, box_count, 2))
    corners = np.concatenate([origins, origins + rng.uniform(0.1, 0.25, origins.shape)], axis=2)
    return list(corners * np.tile(image_size, 2))


def build_sample(index, boxes_xyxy, class_index=0, **fields):
    boxes_xyxy = np.array(boxes_xyxy, float).reshape(-1, 4)
    labels = np.full(len(boxes_xyxy), class_index)
    flags = np.zeros(len(labels), bool)
    areas = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).prod(axis=1)
    fields = {"name": f"{index:03d}.jpg", "path": None, "size": IMAGE_SIZE, **fields}
    annotations = Annotations(boxes_xyxy, labels, areas, flags, flags)
    return Sample(index, annotations=annotations, present_classes=frozenset(labels.tolist()), **fields)


def evaluate_boxes(samples, detected_boxes, scores=None):
    """Evaluate a results file. `scores` has one value for each image, and every detection has the class index 0."""
    scores = np.random.default_rng(1).uniform(0.7, 0.95, len(samples)) if scores is None else scores
    predictions = tuple(
        DetectorPrediction(
            detections=Detections(
                np.array(boxes, float).reshape(-1, 4), np.full(len(boxes), score), np.zeros(len(boxes), np.int64)
            )
        )
        for boxes, score in zip(detected_boxes, scores, strict=True)
    )
    dataset = Dataset(Path("dataset"), "COCO", "boxes", ("bolt", "nut"), (1, 2), tuple(samples))
    images = tuple(ImageFile(sample.path) if sample.path else None for sample in samples)
    return build_evaluation(Predictions(dataset, images, predictions, may_omit_images=True), threshold=0.5)
