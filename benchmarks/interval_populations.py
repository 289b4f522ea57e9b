"""Simulated populations of labeled images and predictions, for `intervals.py`.

Each population has one `Predictions` for each model variant, on the same images.
"""

from pathlib import Path

import numpy as np

from auditor.core.instances import Detections
from auditor.datasets import Dataset, Sample
from auditor.datasets.dataset import Annotations
from auditor.evaluation.image_predictions import ClassifierPrediction, DetectorPrediction
from auditor.evaluation.predictions import Predictions

BOX_SIDE = 50.0
BOX_PITCH = 100.0


def build_single_label_population(rng, image_count, accuracy, frequencies):
    """Return classes with the relative `frequencies`, and a calibrated baseline with a top-1 near `accuracy`."""
    class_count = len(frequencies)
    labels = rng.choice(class_count, image_count, p=np.divide(frequencies, np.sum(frequencies)))
    scores = rng.beta(10 * accuracy, 10 * (1 - accuracy), image_count)
    is_correct = rng.random(image_count) < scores
    dataset = build_dataset([build_sample(index, [label]) for index, label in enumerate(labels)], class_count)

    def build_predictions(is_hit, top_scores=scores):
        predicted_classes = np.where(is_hit, labels, (labels + 1) % class_count)
        probabilities = np.eye(class_count)[predicted_classes] * top_scores[:, None]
        predictions = (
            ClassifierPrediction(probabilities=row, top_class_indexes=ranking, top_probabilities=top_score)
            for row, ranking, top_score in zip(
                probabilities, predicted_classes[:, None], top_scores[:, None], strict=True
            )
        )
        return Predictions(dataset, (None,) * image_count, (), tuple(predictions))

    def drop_hits(probability):
        return is_correct & (rng.random(image_count) >= probability)

    return {
        "baseline": build_predictions(is_correct),
        "equal": build_predictions(np.where(rng.random(image_count) < 0.1, rng.permutation(is_correct), is_correct)),
        "slightly worse": build_predictions(drop_hits(0.03)),
        "corrupted": build_predictions(drop_hits(0.4)),
        "overconfident": build_predictions(is_correct, scores**0.4),
    }


def build_multi_label_population(rng, image_count, prevalences):
    """Return independent classes, each in the fraction of the images that `prevalences` gives."""
    presence = rng.random((image_count, len(prevalences))) < prevalences
    logits = 2.0 * presence + rng.normal(-1.5, 1, presence.shape)
    dataset = build_dataset(
        [build_sample(index, np.flatnonzero(row)) for index, row in enumerate(presence)], len(prevalences)
    )

    def build_predictions(variant_logits):
        predictions = tuple(ClassifierPrediction(probabilities=row) for row in 1 / (1 + np.exp(-variant_logits)))
        return Predictions(dataset, (None,) * image_count, (), predictions)

    return {
        "baseline": build_predictions(logits),
        "slightly worse": build_predictions(logits + rng.normal(0, 0.3, logits.shape)),
    }


def build_detection_population(rng, image_count, class_count, quality, variants):
    """Return one to about ten objects an image, in Zipf-distributed classes. Errors are correlated within an image.

    Args:
        rng: The random generator.
        image_count: The size of the population.
        class_count: The number of classes.
        quality: The mean logit of an object's score.
        variants: By name, the scale of extra noise in the logits, and the probability of losing a detection.
    """
    frequencies = 1 / np.arange(1, class_count + 1)
    frequencies /= frequencies.sum()
    samples = []
    predictions = {name: [] for name in variants}
    for image_index in range(image_count):
        object_count = min(rng.geometric(1 / 3), 12)
        false_positive_count = rng.poisson(1.0)
        total_count = object_count + false_positive_count
        labels = rng.choice(class_count, total_count, p=frequencies)
        boxes = np.arange(total_count)[:, None] * [BOX_PITCH, 0, BOX_PITCH, 0] + [0, 0, BOX_SIDE, BOX_SIDE]
        flags = np.zeros(object_count, bool)
        annotations = Annotations(
            boxes[:object_count], labels[:object_count], np.full(object_count, BOX_SIDE**2), flags, flags
        )
        samples.append(build_sample(image_index, annotations.labels, annotations))

        logits = np.r_[rng.normal(quality + rng.normal(), 1, object_count), rng.normal(-1.5, 1.2, false_positive_count)]
        error_scale = 2 / (1 + quality**2)
        predicted_boxes = boxes + rng.normal(0, 2.5 + 2.5 * error_scale, boxes.shape)
        predicted_labels = np.where(rng.random(total_count) < 0.05 * error_scale, (labels + 1) % class_count, labels)
        for name, (noise_scale, loss_probability) in variants.items():
            variant_logits = logits + rng.normal(0, noise_scale, total_count)
            detections = Detections(predicted_boxes, 1 / (1 + np.exp(-variant_logits)), predicted_labels)
            is_retained = (variant_logits > -1.5) & (rng.random(total_count) >= loss_probability)
            predictions[name].append(DetectorPrediction(detections=detections[is_retained]))
    dataset = build_dataset(samples, class_count)
    return {name: Predictions(dataset, (None,) * image_count, tuple(values)) for name, values in predictions.items()}


def build_sample(image_index, class_indexes, annotations=None):
    present_classes = frozenset(map(int, class_indexes))
    return Sample(image_index, "", None, annotations or Annotations(), present_classes)


def build_dataset(samples, class_count):
    class_names = tuple(map(str, range(class_count)))
    return Dataset(Path("simulation"), "COCO", "boxes", class_names, tuple(range(class_count)), tuple(samples))
