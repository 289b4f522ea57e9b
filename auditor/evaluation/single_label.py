"""The evaluation of a single-label classifier."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.class_map import UNMATCHED
from auditor.core.model import TaskType
from auditor.evaluation.base import Evaluation, ItemOutcomes, ItemType, ScoredPredictions
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.decision_metrics import DecisionMetrics
from auditor.evaluation.image_predictions import ClassifierPrediction
from auditor.evaluation.metric_table import MetricId, MetricTable
from auditor.evaluation.outcomes import BACKGROUND, OutcomeTable


@dataclass(frozen=True, eq=False)
class SingleLabelEvaluation(ClassificationEvaluation):
    """Items are the labeled images. The class of an image with several labels is the one with the lowest index.

    The prediction is the most probable class, unless a binary classifier has an entry in `class_thresholds`. That
    class, the positive one, then ranks first in `predictions` exactly where its score reaches the threshold.
    """

    task_type = TaskType.SINGLE_LABEL
    item_type = ItemType.IMAGE
    uses_threshold = False
    primary_metric_key = "top1"
    class_metric_key = "recall"
    item_metric_key = "top1"
    threshold_dependent_properties = Evaluation.threshold_dependent_properties | {
        "class_hits",
        "class_recall",
        "scored_predictions",
    }

    def __post_init__(self) -> None:
        for class_index, threshold in self.class_thresholds.items():
            decided = tuple(
                _apply_binary_threshold(prediction, class_index, max(threshold, self.min_predicted_score))
                for prediction in self.predictions.classifier_predictions
            )
            object.__setattr__(self, "predictions", replace(self.predictions, classifier_predictions=decided))

    @functools.cached_property
    def candidate_class_indexes(self) -> Ints:
        """The classes that the model can predict, in the order of its outputs. A binary classifier has two."""
        if self.model is not None and self.model_class_map is None:
            return np.arange(self.model.class_count or 0)
        mapped_indexes = self.class_map.dataset_class_indexes
        unmatched_indexes = self.class_map.dataset_class_count + np.arange(len(mapped_indexes))
        return np.array(list(dict.fromkeys(np.where(mapped_indexes == UNMATCHED, unmatched_indexes, mapped_indexes))))

    @functools.cached_property
    def is_negative(self) -> Bools:
        return np.asarray(~self.class_presence & self.class_presence.any(axis=1, keepdims=True))

    @functools.cached_property
    def metric_table(self) -> MetricTable:
        """Pooled F1 would equal top-1 accuracy, so `f1` is the mean over the classes."""
        decisions = DecisionMetrics(self)
        table = self._build_shared_table(decisions) | decisions.compute_total_counts()
        return {
            MetricId("balanced_accuracy"): self.class_items.compute_mean(self.class_recall),
            MetricId("f1"): table[MetricId("f1_macro")],
        } | table

    def format_thresholds(self) -> str:
        entries = (
            f"{value:g} on the score of {self.describe_class(index)}" for index, value in self.class_thresholds.items()
        )
        return ", ".join(entries) or super().format_thresholds()

    @classmethod
    def from_evaluation(cls, other: ClassificationEvaluation) -> Self:
        """Evaluate only the top-1 prediction, as a comparison with a single-label classifier requires."""
        return cls(other.predictions, other.model, other.model_class_map, other.seed, other.requested_threshold)

    @property
    def primary_metric(self) -> Floats:
        return self.compute_top_k_accuracy()

    @property
    def recognition_metric(self) -> Floats:
        return self.primary_metric

    @property
    def class_metrics(self) -> Floats:
        return self.class_recall

    @functools.cached_property
    def item_outcomes(self) -> ItemOutcomes:
        image_indexes = self.labeled_image_indexes
        class_indexes = self.class_presence[image_indexes].argmax(axis=1)
        is_correct = self.compute_top_k_hits()[image_indexes]
        return ItemOutcomes(image_indexes, class_indexes, is_correct, self.image_scores[image_indexes, class_indexes])

    @functools.cached_property
    def scored_predictions(self) -> ScoredPredictions:
        image_indexes = self.labeled_image_indexes[self.has_prediction[self.labeled_image_indexes]]
        top_scores = np.array(
            [prediction.top_probabilities[:1].sum() for prediction in self.predictions.classifier_predictions]
        )
        return ScoredPredictions(image_indexes, top_scores[image_indexes], self.compute_top_k_hits()[image_indexes])

    @functools.cached_property
    def outcomes(self) -> OutcomeTable:
        """One row for each label. The prediction is in the row of its own class, or else of the image's first label."""
        items = self.item_outcomes
        predictions = self.predictions.classifier_predictions
        top_classes = np.array([ranking[0] if len(ranking) else BACKGROUND for ranking in self._rankings], np.int64)
        top_scores = np.array([prediction.top_probabilities[:1].sum() for prediction in predictions])
        paired_classes = top_classes.copy()
        paired_classes[items.image_indexes[~items.is_correct]] = items.class_indexes[~items.is_correct]
        image_indexes, class_indexes = np.nonzero(self.class_presence)
        is_paired = class_indexes == paired_classes[image_indexes]
        return OutcomeTable.from_columns(
            image_indexes,
            class_indexes,
            np.where(is_paired, top_classes[image_indexes], BACKGROUND),
            np.where(is_paired, top_scores[image_indexes], self.image_scores[image_indexes, class_indexes]),
        )


def _apply_binary_threshold(
    prediction: ClassifierPrediction, class_index: int, threshold: float
) -> ClassifierPrediction:
    """Rank `class_index` first if its score reaches `threshold`, and otherwise last."""
    is_positive_class = prediction.top_class_indexes == class_index
    if len(is_positive_class) != 2 or not is_positive_class.any():
        return prediction
    # In the precision of `image_scores`, so that the decision agrees with `count_curves`.
    is_reached = prediction.top_probabilities[is_positive_class].astype(np.float32)[0] >= threshold
    if is_reached == is_positive_class[0]:
        return prediction
    return replace(
        prediction,
        top_class_indexes=prediction.top_class_indexes[::-1],
        top_probabilities=prediction.top_probabilities[::-1],
    )
