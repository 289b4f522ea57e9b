"""The metrics that derive from an evaluation's `outcomes`: counts, precision, recall, F1 and specificity."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.evaluation.base import Evaluation
from auditor.evaluation.metric_table import COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC, MetricId, MetricTable
from auditor.evaluation.outcomes import BACKGROUND
from auditor.stats.bootstrap import ResampledMetric, divide_or_nan, sum_by_group
from auditor.stats.class_means import UNBIASED, ClassItems


class _Counts(NamedTuple):
    """Resampled counts, in the order of `COUNT_METRICS`."""

    true_positives: Floats
    false_positives: Floats
    false_negatives: Floats

    def compute_rates(self) -> dict[str, Floats]:
        true_positives, false_positives, false_negatives = self
        return {
            "precision": divide_or_nan(true_positives, true_positives + false_positives),
            "recall": divide_or_nan(true_positives, true_positives + false_negatives),
            "f1": divide_or_nan(2 * true_positives, 2 * true_positives + false_positives + false_negatives),
        }


@dataclass(frozen=True, eq=False)
class DecisionMetrics:
    """Builds parts of the `metric_table` of `evaluation`."""

    evaluation: Evaluation

    def compute_pooled_metrics(self) -> MetricTable:
        """Return the counts, precision, recall and F1 of all classes together (the micro average)."""
        table = self.compute_total_counts()
        for name, values in self._total_counts.compute_rates().items():
            image_count = self.evaluation.clusters.count_distinct(self._items_by_rate[name].image_indexes)
            if image_count:
                table[MetricId(name)] = ResampledMetric(values, image_count)
        return table

    def compute_total_counts(self) -> MetricTable:
        return {
            MetricId(name): ResampledMetric(values, self._image_count)
            for name, values in zip(COUNT_METRICS, self._total_counts, strict=True)
        }

    def compute_class_metrics(self) -> MetricTable:
        """Return the counts of every class, and the precision, recall and F1 of those with ground truth.

        A class without ground truth may never have been annotated, so a precision of 0 would not describe the model.
        """
        is_labeled = self.evaluation.class_support > 0
        table: MetricTable = {}
        # If two classes share a name, the later entry supplies the key, so the labeled classes come last.
        for class_index in np.argsort(is_labeled, kind="stable").tolist():
            for name, values in zip(COUNT_METRICS, self._class_counts, strict=True):
                table[MetricId(name, class_index)] = ResampledMetric(values[class_index], self._image_count)
        for name, values in self._class_rates.items():
            image_counts = self._items_by_rate[name].image_counts
            for class_index in np.flatnonzero(is_labeled & (image_counts[: len(is_labeled)] > 0)).tolist():
                table[MetricId(name, class_index)] = ResampledMetric(
                    values[class_index], int(image_counts[class_index])
                )
        return table

    def compute_macro_f1(self) -> ResampledMetric:
        """Return the mean F1 of the classes with ground truth."""
        items = replace(self.evaluation.class_items, bias_model=UNBIASED)
        has_item = self._class_counts.true_positives + self._class_counts.false_negatives > 0
        return items.compute_mean(np.where(has_item, self._class_rates["f1"], np.nan))

    def compute_false_positive_rates(self) -> MetricTable:
        """Return the mean number of false positives in an image, overall and of each class."""
        image_counts = self.evaluation.bootstrap_weights.sum(axis=0)
        counts = {None: self._total_counts.false_positives} | dict(enumerate(self._class_counts.false_positives[:-1]))
        return {
            MetricId(FALSE_POSITIVE_RATE_METRIC, class_index): ResampledMetric(values / image_counts, self._image_count)
            for class_index, values in counts.items()
        }

    def compute_specificities(
        self, negatives_by_class: dict[int, ResampledMetric], failed_counts: Floats
    ) -> MetricTable:
        """Return the fraction of each class's negatives that are true negatives.

        Args:
            negatives_by_class: The resampled number of images without each class.
            failed_counts: `[classes, 1 + resample_count]`: those whose inference failed, which are not true negatives.
        """
        error_counts = self._class_counts.false_positives[:-1] + failed_counts
        return {
            MetricId("specificity", class_index): ResampledMetric(
                1 - divide_or_nan(error_counts[class_index], negative_counts), image_count
            )
            for class_index, (negative_counts, image_count) in negatives_by_class.items()
        }

    @functools.cached_property
    def _image_count(self) -> int:
        return self.evaluation.clusters.count_distinct(np.arange(len(self.evaluation.dataset.samples)))

    @functools.cached_property
    def _group_count(self) -> int:
        """The dataset's classes, and one group for the model's classes that the dataset lacks."""
        return len(self.evaluation.dataset.class_names) + 1

    @functools.cached_property
    def _predicted_groups(self) -> Ints:
        return np.minimum(self.evaluation.outcomes.predicted_class_indexes, self._group_count - 1)

    @functools.cached_property
    def _class_counts(self) -> _Counts:
        """Each has shape `[_group_count, 1 + resample_count]`."""
        outcomes = self.evaluation.outcomes

        def count_rows(group_indexes: Ints, is_counted: Bools) -> Floats:
            image_indexes = outcomes.image_indexes[is_counted]
            weights = self.evaluation.bootstrap_weights
            return sum_by_group(group_indexes[is_counted], image_indexes, weights, self._group_count)

        return _Counts(
            count_rows(outcomes.true_class_indexes, outcomes.is_true_positive),
            count_rows(self._predicted_groups, outcomes.is_false_positive),
            count_rows(outcomes.true_class_indexes, outcomes.is_false_negative),
        )

    @functools.cached_property
    def _total_counts(self) -> _Counts:
        return _Counts(*(counts.sum(axis=0) for counts in self._class_counts))

    @functools.cached_property
    def _class_rates(self) -> dict[str, Floats]:
        return self._class_counts.compute_rates()

    @functools.cached_property
    def _items_by_rate(self) -> dict[str, ClassItems]:
        """The rows in the denominator of each rate, whose distinct images are its sample size."""
        outcomes = self.evaluation.outcomes

        def select_items(*columns: Ints) -> ClassItems:
            group_indexes = np.concatenate(columns)
            image_indexes = np.tile(outcomes.image_indexes, len(columns))
            is_item = group_indexes != BACKGROUND
            clusters = self.evaluation.clusters
            return ClassItems(image_indexes[is_item], group_indexes[is_item], self._group_count, clusters)

        return {
            "precision": select_items(self._predicted_groups),
            "recall": select_items(outcomes.true_class_indexes),
            "f1": select_items(self._predicted_groups, outcomes.true_class_indexes),
        }
