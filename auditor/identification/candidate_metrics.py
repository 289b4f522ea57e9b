"""The metrics by which candidates are compared, each on the same bootstrap resamples."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier, OnnxDetector
from auditor.core.arrays import Array, Floats
from auditor.core.class_map import UNMATCHED, ClassMap
from auditor.core.instances import Detections
from auditor.datasets import Sample
from auditor.identification.prediction_cache import RawPrediction
from auditor.metrics.average_precision import compute_average_precision
from auditor.metrics.instance_tables import AnnotationTable, DetectionTable
from auditor.metrics.matching import match_detections
from auditor.stats.bootstrap import compute_resampled_sum, draw_bootstrap_weights
from auditor.stats.significance import compute_z_score

RawPredictions = Sequence[RawPrediction | None]
"""One for each image. None if reading, inference or decoding failed."""

_RESAMPLE_COUNT = 200
_MULTI_LABEL_THRESHOLD = 0.5
_MIN_LIKELIHOOD = 1e-6


def compute_corrected_z_score(differences: Floats, image_count: int) -> float:
    """The bootstrap underestimates the error of a small sample, so scale the z-score by `sqrt(1 - 2 / image_count)`."""
    return compute_z_score(differences) * math.sqrt(max(1 - 2 / image_count, 0))


def compute_pooled_ap(
    model: OnnxDetector,
    predictions: RawPredictions,
    samples: Sequence[Sample],
    class_map: ClassMap,
    weights: Array,
    *,
    is_lenient: bool = False,
) -> Floats:
    """Compute AP with all classes in one ranking, which has less variance on few images than a mean over classes.

    Args:
        model: Supplies the NMS parameters for merged classes.
        predictions: One for each of `samples`.
        samples: The ground truth.
        class_map: Maps the predicted classes to the dataset's.
        weights: Bootstrap weights of shape `[image_count, 1 + resample_count]`.
        is_lenient: Whether to use only IoU 0.5, and only the classes that the model has.

    Returns:
        Shape `[1 + resample_count]`.
    """
    mapped_detections = [
        class_map.map_detections(prediction, model.decoder_config)
        if isinstance(prediction, Detections)
        else Detections()
        for prediction in predictions
    ]
    annotations = AnnotationTable.from_annotations([sample.annotations for sample in samples])
    detections = DetectionTable.from_detections(mapped_detections, samples)
    is_evaluated = annotations.is_evaluated
    match_statuses = match_detections(annotations, detections).statuses
    if is_lenient:
        is_evaluated = is_evaluated & np.isin(annotations.labels, class_map.shared_class_indexes)
        match_statuses = match_statuses[:1]
    positive_counts = compute_resampled_sum(annotations.image_indexes[is_evaluated], weights)
    pooled_labels = np.zeros_like(detections.labels)
    pooled_ap = compute_average_precision(
        detections.ranking, pooled_labels, detections.image_indexes, match_statuses, positive_counts[None], weights
    )
    return np.asarray(np.nan_to_num(pooled_ap[0]))


def map_probabilities(model: OnnxClassifier, prediction: RawPrediction | None, class_map: ClassMap) -> Floats:
    """Return a probability for each dataset class, or -1 if the model lacks it. A failed prediction gives zeros."""
    scores = prediction if isinstance(prediction, np.ndarray) else np.zeros(model.class_count or 0)
    return class_map.map_probabilities(scores, multi_label=model.is_multi_label)[: class_map.dataset_class_count]


def compute_top1_accuracy(
    model: OnnxClassifier, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap
) -> Floats:
    """Return the fraction of images whose top class is a label, with shape `[1 + resample_count]`."""
    top_classes = _find_top_classes(model, predictions, class_map)
    is_correct = np.array(
        list(map(frozenset.__contains__, _list_correct_classes(model, samples, class_map), top_classes, strict=True))
    )
    image_count = len(samples)
    weights = draw_shared_weights(image_count)
    return compute_resampled_sum(np.arange(image_count), weights, is_correct.astype(float)) / image_count


def compute_kappa(
    model: OnnxClassifier, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap
) -> Floats:
    """Return the top-1 accuracy above that of the same predictions in a random order, scaled to a maximum of 1."""
    label_counts = Counter(itertools.chain.from_iterable(_list_correct_classes(model, samples, class_map)))
    top_classes = _find_top_classes(model, predictions, class_map)
    chance_accuracy = sum(label_counts[top_class] for top_class in top_classes) / len(samples) ** 2
    if max(label_counts.values(), default=0) == len(samples):  # One constant prediction would be perfect.
        chance_accuracy = 0
    return (compute_top1_accuracy(model, predictions, samples, class_map) - chance_accuracy) / (1 - chance_accuracy)


def _find_top_classes(model: OnnxClassifier, predictions: RawPredictions, class_map: ClassMap) -> list[int]:
    """Return each image's top dataset class. `UNMATCHED` stands for any other class, and for no label."""
    top_classes = []
    for prediction in predictions:
        top_class = UNMATCHED
        if isinstance(prediction, np.ndarray):
            probabilities = class_map.map_probabilities(prediction, multi_label=model.is_multi_label)
            if model.is_multi_label:
                probabilities = np.append(probabilities[: class_map.dataset_class_count], _MULTI_LABEL_THRESHOLD)
            if probabilities.argmax() < class_map.dataset_class_count:
                top_class = int(probabilities.argmax())
        top_classes.append(top_class)
    return top_classes


def _list_correct_classes(
    model: OnnxClassifier, samples: Sequence[Sample], class_map: ClassMap
) -> list[frozenset[int]]:
    shared_classes = frozenset(class_map.shared_class_indexes.tolist())
    negative_classes = frozenset({UNMATCHED} if model.is_multi_label else ())
    return [(sample.present_classes & shared_classes) or negative_classes for sample in samples]


def compute_log_likelihood(
    model: OnnxClassifier, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap, weights: Array
) -> Floats:
    log_likelihoods = np.empty(len(samples))
    for image_index, (sample, prediction) in enumerate(zip(samples, predictions, strict=True)):
        probabilities = map_probabilities(model, prediction, class_map).clip(0, 1)
        is_present = np.isin(np.arange(len(probabilities)), list(sample.present_classes))
        if model.is_multi_label:
            likelihoods = np.where(is_present, probabilities, 1 - probabilities)
        else:
            likelihoods = probabilities[is_present].sum()
        log_likelihoods[image_index] = np.log(np.maximum(likelihoods, _MIN_LIKELIHOOD)).sum()
    return compute_resampled_sum(np.arange(len(samples)), weights, log_likelihoods) / len(samples)


@functools.lru_cache(maxsize=16)
def draw_shared_weights(image_count: int) -> Array:
    return draw_bootstrap_weights(image_count, 0, _RESAMPLE_COUNT)
