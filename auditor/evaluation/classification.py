"""What the evaluations of single-label and multi-label classifiers share."""

import abc
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from auditor.adapters.image_level import ImageLevelDetector
from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.model import TaskType
from auditor.datasets.formats import open_images
from auditor.evaluation.base import Evaluation
from auditor.evaluation.decision_metrics import DecisionMetrics
from auditor.evaluation.metric_table import MetricId, MetricTable, format_recall_key
from auditor.evaluation.operating_curves import CountCurve, compute_count_curve
from auditor.metrics import classification
from auditor.stats.bootstrap import ResampledMetric, compute_resampled_mean
from auditor.stats.class_means import RANKING_AP_BIAS, UNBIASED, ClassItems

_MIN_DETECTION_SCORE = float(np.finfo(np.float32).tiny)


class ClassificationEvaluation(Evaluation):
    """The metrics that apply to both types of classifier."""

    @functools.cached_property
    def has_labels(self) -> bool:
        return bool(self.class_presence.any())

    @property
    def min_predicted_score(self) -> float:
        """A detector's score of 0 stands for no detection, which is not a prediction at any threshold."""
        return _MIN_DETECTION_SCORE if isinstance(self.model, ImageLevelDetector) else 0.0

    @functools.cached_property
    def labeled_image_indexes(self) -> Ints:
        return np.flatnonzero(self.class_presence.any(axis=1))

    @functools.cached_property
    def class_items(self) -> ClassItems:
        image_indexes, class_indexes = np.nonzero(self.class_presence)
        bias_model = RANKING_AP_BIAS if self.task_type is TaskType.MULTI_LABEL else UNBIASED
        return ClassItems(image_indexes, class_indexes, len(self.dataset.class_names), self.clusters, bias_model)

    @functools.cached_property
    def class_support(self) -> Ints:
        return np.asarray(self.class_presence.sum(axis=0))

    @functools.cached_property
    def image_scores(self) -> Floats:
        scores = np.stack([prediction.probabilities for prediction in self.predictions.classifier_predictions])
        return np.maximum(scores, 0, out=scores)

    @functools.cached_property
    def is_verified(self) -> Bools:
        """`[images, classes]`: False where the labels do not state whether the class is present."""
        is_verified = np.ones(self.class_presence.shape, bool)
        for row, sample in zip(is_verified, self.dataset.samples, strict=True):
            if sample.unverified_classes is not None:
                row[:] = False
                row[list(sample.present_classes | sample.absent_classes)] = True
            row[list(sample.unknown_classes - sample.present_classes - sample.absent_classes)] = False
        if self.dataset.format_name == open_images.FORMAT_NAME:
            is_absent = np.zeros_like(is_verified)
            for row, sample in zip(is_absent, self.dataset.samples, strict=True):
                row[list(sample.absent_classes)] = True
            # A class with no verified negative keeps its unverified images as negatives, or its AP would always be 1.
            is_verified &= self.class_presence | is_absent | ~is_absent.any(axis=0)
        return is_verified

    @property
    @abc.abstractmethod
    def is_negative(self) -> Bools:
        """`[images, classes]`: whether a prediction of the class is a false positive."""

    @functools.cached_property
    def negatives_by_class(self) -> dict[int, ResampledMetric]:
        """The resampled number of images without each class, for the classes that have any."""
        weights = self.bootstrap_weights
        total_counts = weights.sum(axis=0, dtype=np.int64)
        negatives = {}
        for class_index, is_negative in enumerate(np.ascontiguousarray(self.is_negative.T)):
            if is_negative.any():
                is_majority = 2 * np.count_nonzero(is_negative) > len(is_negative)  # the minority is cheaper to add
                counts = weights[is_negative ^ is_majority].sum(axis=0, dtype=np.int64)
                counts = (total_counts - counts if is_majority else counts).astype(np.float64)
                negatives[class_index] = ResampledMetric(counts, self.clusters.count_distinct(is_negative))
        return negatives

    @functools.cached_property
    def auroc_table(self) -> MetricTable:
        """The one-vs-rest AUROC of each class that has both positives and negatives, and their mean.

        An image whose inference failed is misordered in all its pairs.
        """
        image_counts = self.class_items.image_counts
        class_indexes = [class_index for class_index in self.negatives_by_class if image_counts[class_index]]
        class_auroc = np.full((len(image_counts), self.bootstrap_weights.shape[1]), np.nan)
        table = {}
        for class_index in class_indexes:
            negative_counts, negative_image_count = self.negatives_by_class[class_index]
            is_positive = self.class_presence[:, class_index].copy()
            scores = self.image_scores[:, class_index].copy()
            scores[~self.has_prediction] = np.where(is_positive[~self.has_prediction], -1, 2)
            class_auroc[class_index] = classification.compute_auroc(
                scores,
                is_positive,
                self.is_negative[:, class_index],
                negative_counts,
                self.bootstrap_weights,
            )
            image_count = min(int(image_counts[class_index]), negative_image_count)
            table[MetricId("auroc", class_index)] = ResampledMetric(class_auroc[class_index], image_count)
        if not table:
            return {}
        mean = replace(self.class_items, bias_model=UNBIASED).compute_mean(class_auroc, class_indexes)
        # The two classes of a binary task have the same AUROC, so their mean has no more evidence than one of them.
        class_image_counts = [metric.image_count for metric in table.values()]
        max_image_count = max(class_image_counts) if len(table) == 2 else sum(class_image_counts)
        return {MetricId("auroc"): mean._replace(image_count=min(mean.image_count, max_image_count))} | table

    @functools.cached_property
    def count_curves(self) -> dict[int | None, CountCurve]:
        """Each class is scored against the rest."""
        labeled_classes = np.flatnonzero(self.class_support).tolist()
        return {class_index: self._compute_count_curve([class_index]) for class_index in labeled_classes}

    def _compute_count_curve(self, class_indexes: Sequence[int]) -> CountCurve:
        """A class that the model lacks, or an image whose inference failed, has no score to accept."""

        def iterate_scores(is_selected: Bools) -> Iterator[Floats]:
            for class_index in np.intersect1d(class_indexes, self.class_map.shared_class_indexes).tolist():
                yield self.image_scores[is_selected[:, class_index] & self.has_prediction, class_index]

        true_scores = np.concatenate([self.image_scores[:0, 0], *iterate_scores(self.class_presence)])
        return compute_count_curve(true_scores, iterate_scores(self.is_negative))

    @functools.cached_property
    def has_prediction(self) -> Bools:
        """`[images]`: False where inference failed, unless that shows that a detector detected nothing."""
        predictions = self.predictions.classifier_predictions
        return np.array([not item.inference_error or item.is_empty_selection for item in predictions])

    @functools.cached_property
    def class_hits(self) -> Bools:
        """`[images, classes]`: whether the class is both labeled and the top-1 prediction."""
        return classification.compute_class_hits(self._rankings, self.class_presence)

    @functools.cached_property
    def class_recall(self) -> Floats:
        """`[classes, 1 + resample_count]`, of the top-1 prediction."""
        return classification.compute_class_recall(self.class_hits, self.class_presence, self.bootstrap_weights)

    @functools.cached_property
    def class_ap(self) -> Floats:
        """`[classes, 1 + resample_count]`. 0 for a labeled class that the model lacks."""
        return classification.compute_class_ap(
            np.where(self.is_verified, self.image_scores, -1),  # ranked last, where they do not affect AP
            self.class_presence,
            self.bootstrap_weights,
            self.class_map.shared_class_indexes,
        )

    @property
    def _rankings(self) -> list[Ints]:
        predictions = self.predictions.classifier_predictions
        if isinstance(self.model, ImageLevelDetector) and self.model.is_multi_label:
            return [item.top_class_indexes[item.top_probabilities >= self.min_predicted_score] for item in predictions]
        return [item.top_class_indexes for item in predictions]

    def compute_top_k_hits(self, k: int = 1) -> Bools:
        """Return `[images]`: whether a labeled class is among the `k` most probable."""
        true_classes = [sample.present_classes for sample in self.dataset.samples]
        return classification.compute_top_k_hits(self._rankings, true_classes, k)

    def compute_top_k_accuracy(self, k: int = 1) -> Floats:
        """Return the resampled top-`k` accuracy over the labeled images."""
        return classification.compute_accuracy(self.compute_top_k_hits(k), self.class_presence, self.bootstrap_weights)

    def list_top_k_trials(self) -> dict[str, tuple[Bools, Bools]]:
        """Return, by the key of each top-k accuracy, whether each image is a hit and whether it counts."""
        is_hit = self.compute_top_k_hits()
        is_labeled = self.class_presence.any(axis=1)
        is_shared = self.class_presence[:, self.class_map.shared_class_indexes].any(axis=1)
        trials = {"top1": (is_hit, is_labeled), "top5": (self.compute_top_k_hits(5), is_labeled)}
        if 0 < is_shared.sum() < is_labeled.sum():
            trials["top1_shared"] = (is_hit, is_shared)
        return trials

    def list_subclass_trials(self) -> dict[str, tuple[Bools, Bools]]:
        """Return the same for the recall of each of `Dataset.subclasses`. A hit is a prediction of the merged class."""
        trials = {}
        for subclass in self.dataset.subclasses:
            is_included = np.array([sample.id in subclass.image_ids for sample in self.dataset.samples])
            class_index = self.dataset.class_names.index(subclass.merged_class_name)
            if is_included.any():
                trials[format_recall_key(subclass.name)] = (self.class_hits[:, class_index], is_included)
        return trials

    def _count_failed_negatives(self) -> Floats:
        """Return `[classes, 1 + resample_count]`: the number of images without the class whose inference failed."""
        has_failed = ~self.has_prediction
        return np.asarray(self.is_negative[has_failed].T.astype(np.float64) @ self.bootstrap_weights[has_failed])

    def _build_shared_table(self, decisions: DecisionMetrics) -> MetricTable:
        """Return the part of `metric_table` that both types of classifier have."""
        proportion_table = {
            MetricId(name): ResampledMetric(
                compute_resampled_mean(np.flatnonzero(is_included), self.bootstrap_weights, is_hit[is_included]),
                self.clusters.count_distinct(is_included),
            )
            for name, (is_hit, is_included) in (self.list_top_k_trials() | self.list_subclass_trials()).items()
        }
        return (
            proportion_table
            | {MetricId("f1_macro"): decisions.compute_macro_f1()}
            | self.auroc_table
            | decisions.compute_specificities(self.negatives_by_class, self._count_failed_negatives())
            | decisions.compute_class_metrics()
        )
