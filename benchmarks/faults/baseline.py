"""A real model and its dataset before any fault is planted."""

import functools
import json
from pathlib import Path

import numpy as np
import onnxruntime

from auditor.checks.subjects import find_subjects
from auditor.core.hashing import compute_file_sha256
from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.factory import build_evaluation
from auditor.evaluation.predictions import predict_dataset
from auditor.execution.executor import LocalExecutor
from auditor.identification.identify import ModelOptions, identify_model, open_model

from .graph import build_statistic_model

_CENTRAL_BOX_XYXY = np.array([[0.15, 0.15, 0.85, 0.85]])


class Baseline:
    def __init__(self, model_path, recipe, data_path, cache_directory):
        self.model_path = Path(model_path)
        self.recipe = recipe
        self.data_path = Path(data_path)
        self.dataset = read_dataset(self.data_path)
        options = ModelOptions(recipe=recipe)
        self._identified = identify_model(open_model(self.model_path, options), options, self.dataset)
        self.model = self._identified.model
        cache_path = (
            cache_directory / f"baseline-{compute_file_sha256(self.model_path)[:12]}-{self.data_path.stem}.json"
        )
        if not cache_path.exists():
            cache_path.write_text(json.dumps(self._measure_predictions()))
        predictions = json.loads(cache_path.read_text())
        self.threshold = predictions["threshold"]
        self.image_scores = np.array(predictions["image_scores"])
        self.detections = {int(index): dict(entries) for index, entries in predictions["detections"].items()}
        """By class index and image index, the annotation indexes of the largest object that the model finds."""

    def get_model_class_index(self, class_index):
        return int(self._identified.class_map.get_model_class_indexes(class_index)[0])

    def list_images(self, class_index):
        return [index for index, sample in enumerate(self.dataset.samples) if class_index in sample.present_classes]

    def is_found(self, image_name, class_names):
        """Return whether the model classifies the photo correctly, or detects one of `class_names` in it."""
        samples = self.dataset.samples
        index = next(index for index, sample in enumerate(samples) if sample.path.stem == Path(image_name).stem)
        if not len(samples[index].annotations):
            return self.image_scores[index].argmax() in samples[index].present_classes
        return any(index in self.detections.get(self.dataset.class_names.index(name), ()) for name in class_names)

    def get_boxes(self, image_index, class_index):
        """Return the boxes of a class. Without box labels, the object is taken to fill the center of the photo."""
        sample = self.dataset.samples[image_index]
        if not len(sample.annotations):
            return _CENTRAL_BOX_XYXY * np.tile(sample.size, 2)
        return sample.annotations.boxes_xyxy[sample.annotations.labels == class_index]

    def read_pixels(self, image_index):
        return np.array(read_image(self.dataset.samples[image_index].path))

    @functools.cache  # noqa: B019
    def resize_original(self, image_index):
        return self.model.preprocessor.resize_image(self.read_pixels(image_index))

    def measure_cues(self, cues, resized_images):
        """Return each cue's statistic, with the shape `[image_count, cue_count]`."""
        preprocessor = self.model.preprocessor
        model = build_statistic_model(preprocessor.config, lambda builder: [c.build_statistic(builder) for c in cues])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        tensors = (preprocessor.normalize_planes(image.planes, image.transform)[None] for image in resized_images)
        return np.array([np.ravel(session.run(None, {"image": tensor})) for tensor in tensors])

    def _measure_predictions(self):
        identified = self._identified
        engine = QueryEngine(identified.model)
        predictions = predict_dataset(engine, self.dataset, identified.class_map, LocalExecutor())
        evaluation = build_evaluation(predictions, identified.model, identified.class_map, seed=0)
        return {
            "threshold": evaluation.thresholds.default,
            "image_scores": evaluation.image_scores.astype(float).round(4).tolist(),
            "detections": {index: sorted(subjects) for index, subjects in find_subjects(evaluation).items()},
        }
