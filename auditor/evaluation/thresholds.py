"""The score threshold of an evaluation. It is never chosen by its score on the evaluated images."""

import math
from typing import NamedTuple, cast

import numpy as np
from msgspec import UNSET

from auditor.adapters.image_level import ImageLevelDetector
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.recipe import DEFAULT_DETECTION_THRESHOLD
from auditor.core.assumptions import Alternative, Aspect, Assumption, Basis, Source
from auditor.core.model import TaskType
from auditor.core.thresholds import Thresholds
from auditor.evaluation.base import DEFAULT_THRESHOLD, Evaluation
from auditor.evaluation.predictions import Predictions

_COMMON_DETECTION_THRESHOLDS = (0.25, 0.5)
"""The defaults of most detection frameworks lie between these."""
_SCORE_SCALES = (100, 255)
"""The maxima of percentages and of quantized scores."""
_SCORE_TOLERANCE = 0.01
"""Rounding and dequantization can move a probability this far outside 0..1."""
_MAX_OUTLIER_FRACTION = 0.01


class ThresholdSetting(NamedTuple):
    value: float
    source: Source
    alternatives: tuple[float, ...] = ()
    """The other thresholds that the deployment plausibly uses."""

    def to_assumption(self) -> Assumption:
        alternatives = tuple(Alternative(f"{value:g}", {"threshold": value}) for value in self.alternatives)
        return Assumption(Aspect.THRESHOLD, self.source, f"{self.value:g}", alternatives)


def select_threshold(
    predictions: Predictions, model: AnyModel | None, requested_threshold: float | None
) -> ThresholdSetting | None:
    """Return the threshold, or None for a single-label classifier, which has none.

    Args:
        predictions: A results file's scores determine the scale of its threshold.
        model: None for a results file.
        requested_threshold: The user's option, which overrides the recipe.
    """
    if isinstance(model, ImageLevelDetector):
        model = model.detector
    if model is not None and model.task_type is TaskType.SINGLE_LABEL:
        return None
    if requested_threshold is not None:
        return ThresholdSetting(requested_threshold, Source.USER)
    if isinstance(model, OnnxClassifier):
        return ThresholdSetting(DEFAULT_THRESHOLD, Source.DEFAULT)
    nominal = DEFAULT_DETECTION_THRESHOLD
    source = Source.DEFAULT
    if model is not None and model.decoder_config.threshold is not UNSET:
        nominal = model.decoder_config.threshold
        source = model.recipe.get_key_source("output.threshold")
    if source.basis is not Basis.ASSUMED:
        return ThresholdSetting(nominal, source)
    thresholds = [nominal, *(value for value in _COMMON_DETECTION_THRESHOLDS if value != nominal)]
    if model is None:
        thresholds = _convert_to_score_scale(thresholds, predictions)
    return ThresholdSetting(thresholds[0], source, tuple(thresholds[1:]))


def _convert_to_score_scale(probabilities: list[float], predictions: Predictions) -> list[float]:
    """A results file may hold logits or percentages. Padding and a few outliers do not determine its scale."""
    scores = np.concatenate([[], *(prediction.detections.scores for prediction in predictions.detector_predictions)])
    is_negative = scores < -_SCORE_TOLERANCE
    if len(np.unique(scores[is_negative])) == 1:  # a constant such as -1 marks the padding of a fixed-size output
        scores = scores[~is_negative]
    max_outlier_count = _MAX_OUTLIER_FRACTION * len(scores)
    logits = [round(math.log(probability / (1 - probability)), 3) for probability in probabilities]
    if np.count_nonzero(scores < -_SCORE_TOLERANCE) > max_outlier_count:
        return logits
    if np.count_nonzero(scores > 1 + _SCORE_TOLERANCE) <= max_outlier_count:
        return probabilities
    max_score = float(scores.max())
    scale = next((scale for scale in _SCORE_SCALES if max_score <= scale * (1 + _SCORE_TOLERANCE)), max_score)
    scaled_thresholds = [round(scale * probability, 3) for probability in probabilities]
    # Such scores are either low percentages, or logits of which the negative ones were discarded.
    return [*logits, *scaled_thresholds] if max_score < min(scaled_thresholds) else scaled_thresholds


def apply_threshold_alternative(evaluation: Evaluation, alternative: Alternative) -> Evaluation:
    """Evaluate at an alternative of the threshold's assumption: another default, or other `Thresholds`."""
    threshold = alternative.changes["threshold"]
    if isinstance(threshold, Thresholds):
        return evaluation.with_thresholds(threshold)
    return evaluation.with_threshold(cast(float, threshold))
