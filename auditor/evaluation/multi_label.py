"""The evaluation of a multi-label classifier."""

import functools

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.model import TaskType
from auditor.evaluation.base import Evaluation, ItemOutcomes, ItemType, ScoredPredictions
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.decision_metrics import DecisionMetrics
from auditor.evaluation.metric_table import MetricId, MetricTable
from auditor.evaluation.operating_curves import CountCurve
from auditor.evaluation.outcomes import BACKGROUND, OutcomeTable
from auditor.stats.bootstrap import ResampledMetric

_MIN_MULTI_LABEL_SCORE = 0.01
"""Lower scores are not predictions: there is one for nearly every image and class."""


class MultiLabelEvaluation(ClassificationEvaluation):
    """Items are the labels: the pairs of an image and a class that is present in it."""

    task_type = TaskType.MULTI_LABEL
    item_type = ItemType.LABEL
    uses_threshold = True
    primary_metric_key = "mAP"
    class_metric_key = "AP"
    item_metric_key = "recall"
    threshold_dependent_properties = Evaluation.threshold_dependent_properties | {"is_predicted"}

    @functools.cached_property
    def is_negative(self) -> Bools:
        return self.is_verified & ~self.class_presence

    @functools.cached_property
    def trivial_class_indexes(self) -> Ints:
        """The model's labeled classes that have no negative image, so that every ranking has an AP of 1."""
        class_indexes = np.flatnonzero((self.class_support > 0) & ~self.is_negative.any(axis=0))
        return np.intersect1d(class_indexes, self.class_map.shared_class_indexes)

    @property
    def comparable_class_indexes(self) -> Ints:
        return np.setdiff1d(self.class_map.shared_class_indexes, self.trivial_class_indexes)

    @functools.cached_property
    def metric_table(self) -> MetricTable:
        decisions = DecisionMetrics(self)
        return (
            {MetricId("mAP"): self._compute_mean_ap(np.flatnonzero(self.class_support))}
            | decisions.compute_pooled_metrics()
            | self._build_shared_table(decisions)
            | self._build_class_table("AP", self.class_ap)
        )

    @functools.cached_property
    def count_curves(self) -> dict[int | None, CountCurve]:
        return {None: self._compute_count_curve(range(len(self.class_support)))} | super().count_curves

    def _compute_mean_ap(self, class_indexes: Ints) -> ResampledMetric:
        """Omit `trivial_class_indexes`, unless no labeled class would remain."""
        ranked_indexes = np.setdiff1d(class_indexes, self.trivial_class_indexes)
        has_ranked_class = self.class_support[ranked_indexes].any()
        return self.class_items.compute_mean(self.class_ap, ranked_indexes if has_ranked_class else class_indexes)

    @functools.cached_property
    def class_presence(self) -> Bools:
        return super().class_presence & ~self._is_difficult

    @functools.cached_property
    def is_verified(self) -> Bools:
        return super().is_verified & ~self._is_difficult

    @functools.cached_property
    def _is_difficult(self) -> Bools:
        """`[images, classes]`: all objects of the class are `difficult`, so Pascal VOC's protocol omits the image."""
        is_difficult = np.zeros((len(self.dataset.samples), len(self.dataset.class_names)), bool)
        for row, sample in zip(is_difficult, self.dataset.samples, strict=True):
            annotations = sample.annotations
            row[annotations.labels[annotations.is_difficult]] = True
            row[annotations.labels[~annotations.is_difficult]] = False
        return is_difficult

    @property
    def is_binary(self) -> bool:
        """Whether the model or the dataset has only one class."""
        return min(len(self.class_map.dataset_class_indexes), len(self.dataset.class_names)) <= 1

    @property
    def primary_metric(self) -> Floats:
        return self._compute_mean_ap(np.flatnonzero(self.class_support)).values

    @property
    def recognition_metric(self) -> Floats:
        return self._compute_mean_ap(self.class_map.shared_class_indexes).values

    @property
    def class_metrics(self) -> Floats:
        return self.class_ap

    @functools.cached_property
    def item_outcomes(self) -> ItemOutcomes:
        image_indexes, class_indexes = np.nonzero(self.class_presence)
        scores = self.image_scores[image_indexes, class_indexes]
        return ItemOutcomes(image_indexes, class_indexes, self.is_predicted[image_indexes, class_indexes], scores)

    @functools.cached_property
    def is_predicted(self) -> Bools:
        """`[images, classes]`: whether the score reaches the threshold."""
        # A score of 0 stands for no prediction too, which must not reach a threshold of 0.
        is_shared = np.isin(np.arange(self.class_presence.shape[1]), self.class_map.shared_class_indexes)
        is_reached = self.thresholds.is_reached(self.image_scores) & (self.image_scores >= self.min_predicted_score)
        return np.asarray(is_reached & self.has_prediction[:, None] & is_shared)

    @functools.cached_property
    def outcomes(self) -> OutcomeTable:
        """Each class is decided alone, so no row has two classes. A prediction of an unverified class has no row."""
        cells = np.nonzero(self.class_presence | (self.is_predicted & self.is_verified))
        image_indexes, class_indexes = cells
        return OutcomeTable.from_columns(
            image_indexes,
            np.where(self.class_presence[cells], class_indexes, BACKGROUND),
            np.where(self.is_predicted[cells], class_indexes, BACKGROUND),
            self.image_scores[cells],
        )

    @functools.cached_property
    def scored_predictions(self) -> ScoredPredictions:
        is_predicted = self.is_verified & (self.image_scores >= _MIN_MULTI_LABEL_SCORE)
        image_indexes = np.nonzero(is_predicted)[0]
        return ScoredPredictions(image_indexes, self.image_scores[is_predicted], self.class_presence[is_predicted])
