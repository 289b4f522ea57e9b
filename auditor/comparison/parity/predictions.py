"""How far two models' decoded predictions differ on each image. It needs no graph, and no further inference."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.instances import Detections
from auditor.core.shapes import Geometry
from auditor.core.thresholds import Thresholds
from auditor.evaluation.base import Evaluation
from auditor.evaluation.image_predictions import ClassifierPrediction

MAX_EQUAL_SCORE_DIFFERENCE = 0.001
MIN_EQUAL_IOU = 0.99
_MIN_MATCH_IOU = 0.5


class _ImageDifference(NamedTuple):
    score_difference: float
    min_iou: float
    has_changed_decision: bool
    prediction_count: int


@dataclass(frozen=True, eq=False)
class PredictionDifferences:
    """Parallel arrays with one entry for each image."""

    score_differences: Floats
    """The largest change in a score. A positive detection without a counterpart changes by its whole score."""
    min_ious: Floats
    """The lowest IoU of a positive detection with its counterpart. 1 without any."""
    has_changed_decision: Bools
    """Whether the top-1 class differs, or a prediction is positive for only one model."""
    prediction_counts: Ints

    @property
    def is_equal(self) -> bool:
        """Whether there are predictions, and they differ by no more than float32 arithmetic explains."""
        return bool(self.prediction_counts.any() and not len(self.rank_images()))

    def rank_images(self) -> Ints:
        """Return the indexes of the images on which the predictions are not equal, the largest difference first."""
        indexes = np.flatnonzero(
            (self.score_differences > MAX_EQUAL_SCORE_DIFFERENCE) | (self.min_ious < MIN_EQUAL_IOU)
        )
        return indexes[np.lexsort((self.min_ious[indexes], -self.score_differences[indexes]))]


def compare_predictions(first: Evaluation, second: Evaluation) -> PredictionDifferences:
    """Compare the predictions of the shared classes. Both models are judged at the thresholds of `first`."""
    predictions = (first.predictions, second.predictions)
    differences = [
        _compare_detections(prediction.detections, other.detections, first.thresholds)
        for prediction, other in zip(*(entry.detector_predictions for entry in predictions), strict=True)
    ]
    class_indexes = np.intersect1d(first.class_map.shared_class_indexes, second.class_map.shared_class_indexes)
    thresholds = first.thresholds if first.uses_threshold else None
    differences += [
        _compare_class_scores(prediction, other, class_indexes, thresholds)
        for prediction, other in zip(*(entry.classifier_predictions for entry in predictions), strict=True)
    ]
    return PredictionDifferences(*map(np.array, zip(*differences, strict=True)))


def _compare_class_scores(
    first: ClassifierPrediction, second: ClassifierPrediction, class_indexes: Ints, thresholds: Thresholds | None
) -> _ImageDifference:
    """The top score is compared too, since its class may be one that the dataset lacks."""
    scores = [
        np.append(entry.probabilities[class_indexes], entry.top_probabilities[:1].sum()) for entry in (first, second)
    ]
    if thresholds:
        decisions = [thresholds.is_reached(values[:-1], class_indexes).tolist() for values in scores]
    else:
        decisions = [entry.top_class_indexes[:1].tolist() for entry in (first, second)]
    return _ImageDifference(float(np.abs(scores[0] - scores[1]).max()), 1.0, decisions[0] != decisions[1], 1)


def _compare_detections(first: Detections, second: Detections, thresholds: Thresholds) -> _ImageDifference:
    """The counterpart of a positive detection is the one of its class, at any score, that overlaps it most."""
    geometry = first.geometry if first.geometry is second.geometry else Geometry.BOX
    score_differences, match_ious, has_changed_decision, count = [0.0], [1.0], False, 0
    for detections, other in ((first, second), (second, first)):
        positives = detections[thresholds.is_reached(detections.scores, detections.labels)]
        candidates = other[np.isin(other.labels, positives.labels)]
        ious = np.zeros((len(positives), len(candidates) + 1))  # the last column stands for no counterpart
        if len(candidates):
            is_same_class = positives.labels[:, None] == candidates.labels
            ious[:, :-1] = positives.get_shapes(geometry).compute_iou(candidates.get_shapes(geometry)) * is_same_class
            # An empty box or mask has no IoU, even with itself.
            is_same_box = np.isclose(positives.boxes_xyxy[:, None], candidates.boxes_xyxy, atol=0.01).all(axis=2)
            is_empty = (positives.get_shapes(geometry).compute_areas() == 0)[:, None]
            ious[:, :-1][is_same_class & is_same_box & is_empty] = 1
        ious[:, -1] = np.nextafter(_MIN_MATCH_IOU, 0)
        indexes = ious.argmax(axis=1)
        is_matched = indexes < len(candidates)
        scores = np.append(candidates.scores, 0)[indexes]
        score_differences += np.abs(positives.scores - scores).tolist()
        match_ious += ious.max(axis=1)[is_matched].tolist()
        has_changed_decision |= not (is_matched & thresholds.is_reached(scores, positives.labels)).all()
        count += len(positives)
    return _ImageDifference(max(score_differences), min(match_ious), has_changed_decision, count)
