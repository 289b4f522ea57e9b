"""What every task type's evaluation provides.

A *resampled* array has a last axis of `1 + resample_count`: the observed value, then one for each bootstrap resample.
"""

import abc
import enum
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.class_map import ClassMap
from auditor.core.model import Model, TaskType
from auditor.core.text import format_list
from auditor.core.thresholds import Thresholds
from auditor.datasets import Dataset
from auditor.evaluation.metric_table import MetricId, MetricTable, index_by_key
from auditor.evaluation.operating_curves import CountCurve
from auditor.evaluation.outcomes import OutcomeTable
from auditor.evaluation.predictions import Predictions
from auditor.stats.bootstrap import ResampledMetric, divide_or_nan, sum_by_group
from auditor.stats.class_means import ClassItems
from auditor.stats.clusters import ImageClusters

DEFAULT_THRESHOLD = 0.5
_MAX_LISTED_THRESHOLD_COUNT = 4
_PLACEHOLDER_NAME = re.compile(r"(class|label|item)?[ _-]?\d+", re.IGNORECASE)


class ItemType(enum.Enum):
    """The unit of ground truth that a model gets correct or incorrect."""

    OBJECT = "object"
    LABEL = "label"
    IMAGE = "image"


@dataclass(frozen=True, eq=False)
class ItemOutcomes:
    """Parallel arrays with one entry for each ground-truth item, ordered by image."""

    image_indexes: Ints
    class_indexes: Ints
    is_correct: Bools
    scores: Floats
    """The score of the matching prediction or, without one, the best score of the item's class."""
    annotation_indexes: Ints | None = None
    """For objects, their rows in the evaluator's annotation table."""


@dataclass(frozen=True, eq=False)
class ScoredPredictions:
    """Parallel arrays with one entry for each prediction that is either correct or incorrect, at any score."""

    image_indexes: Ints
    scores: Floats
    is_correct: Bools


@dataclass(frozen=True, eq=False)
class Evaluation(abc.ABC):
    """Predictions against ground truth. Each value is computed on first use, and cached."""

    task_type: ClassVar[TaskType]
    item_type: ClassVar[ItemType]
    uses_threshold: ClassVar[bool]
    """Whether `threshold` decides which predictions count."""
    primary_metric_key: ClassVar[str]
    class_metric_key: ClassVar[str]
    item_metric_key: ClassVar[str]
    """The key of the fraction of `item_outcomes` that are correct."""
    threshold_dependent_properties: ClassVar[frozenset[str]] = frozenset(
        {"item_outcomes", "outcomes", "metric_table", "resampled_metrics"}
    )
    """The cached properties that `with_threshold` must not share."""

    predictions: Predictions
    model: Model | None = None
    """None for a results file."""
    model_class_map: ClassMap | None = None
    """None for a results file, or for a dataset without classes."""
    seed: int = 0
    requested_threshold: float | None = None
    class_thresholds: Mapping[int, float] = field(default_factory=dict, kw_only=True)
    """By class index, the thresholds that override `requested_threshold`."""

    @property
    def dataset(self) -> Dataset:
        return self.predictions.dataset

    @functools.cached_property
    def class_map(self) -> ClassMap:
        """`model_class_map`, or else the identity map on the dataset's classes."""
        class_count = len(self.dataset.class_names)
        return self.model_class_map or ClassMap(np.arange(class_count), class_count)

    @functools.cached_property
    def clusters(self) -> ImageClusters:
        """The groups of duplicate images. Every sample size counts these, and not the images."""
        return self.dataset.build_clusters()

    @functools.cached_property
    def bootstrap_weights(self) -> Array:
        """`[images, 1 + resample_count]`. Every metric uses these, so that differences between metrics are paired."""
        return self.clusters.draw_weights(self.seed)

    @functools.cached_property
    def class_presence(self) -> Bools:
        """`[images, classes]`: whether the ground truth has the class in the image."""
        presence = np.zeros((len(self.dataset.samples), len(self.dataset.class_names)), bool)
        for row, sample in zip(presence, self.dataset.samples, strict=True):
            row[list(sample.present_classes)] = True
        return presence

    @property
    def thresholds(self) -> Thresholds:
        """The minimum scores of positive predictions. They never depend on the predictions or the ground truth."""
        default = self._get_default_threshold() if self.requested_threshold is None else self.requested_threshold
        return Thresholds(default, self.class_thresholds)

    @property
    def has_threshold(self) -> bool:
        """Whether `thresholds` decide the predictions, as they also do for a binary classifier that is given one."""
        return self.uses_threshold or bool(self.class_thresholds)

    @property
    def comparable_class_indexes(self) -> Ints:
        """The model's classes whose `class_metrics` depend on its predictions."""
        return self.class_map.shared_class_indexes

    @functools.cached_property
    def resampled_metrics(self) -> dict[str, ResampledMetric]:
        """`metric_table` by the keys that a policy uses."""
        return index_by_key(self.metric_table, self.dataset.class_names)

    @property
    @abc.abstractmethod
    def has_labels(self) -> bool:
        """Whether there is any item to evaluate."""

    @property
    @abc.abstractmethod
    def primary_metric(self) -> Floats:
        """Resampled: AP without a limit on detections, top-1 accuracy or mAP."""

    @property
    @abc.abstractmethod
    def recognition_metric(self) -> Floats:
        """Resampled: AP50, top-1 accuracy, or mAP over the model's classes. Robustness is measured in it."""

    @property
    @abc.abstractmethod
    def class_metrics(self) -> Floats:
        """`[classes, 1 + resample_count]`: AP50, recall or AP. NaN for a class without ground truth."""

    @property
    @abc.abstractmethod
    def class_items(self) -> ClassItems:
        """The items of `class_metrics`."""

    @property
    @abc.abstractmethod
    def class_support(self) -> Ints:
        """`[classes]`: the number of evaluated objects or, for a classifier, of labeled images."""

    @property
    @abc.abstractmethod
    def image_scores(self) -> Floats:
        """`[images, classes]`: a classifier's probability or a detector's top score. 0 for a class that it lacks."""

    @property
    @abc.abstractmethod
    def item_outcomes(self) -> ItemOutcomes: ...

    @property
    @abc.abstractmethod
    def scored_predictions(self) -> ScoredPredictions: ...

    @property
    @abc.abstractmethod
    def outcomes(self) -> OutcomeTable:
        """Every true positive, false positive and false negative at `thresholds`."""

    @property
    @abc.abstractmethod
    def metric_table(self) -> MetricTable:
        """Every metric of the `accuracy` check. It requires `has_labels`."""

    @property
    @abc.abstractmethod
    def count_curves(self) -> dict[int | None, CountCurve]:
        """By class index, for the labeled classes. None pools all classes, if one threshold can apply to them."""

    def with_predictions(self, predictions: Predictions) -> Self:
        """Evaluate other predictions with the same settings."""
        evaluation = replace(self, predictions=predictions)
        if np.array_equal(evaluation.clusters.cluster_indexes, self.clusters.cluster_indexes):
            vars(evaluation)["bootstrap_weights"] = self.bootstrap_weights  # they depend only on the clusters and seed
        return evaluation

    def with_threshold(self, threshold: float) -> Self:
        """Evaluate at another default `threshold`. The classes that have their own keep it."""
        return self.with_thresholds(replace(self.thresholds, default=threshold))

    def with_thresholds(self, thresholds: Thresholds) -> Self:
        """Evaluate at other `thresholds`, and share the cached values that do not depend on them."""
        evaluation = replace(self, requested_threshold=thresholds.default, class_thresholds=thresholds.value_by_class)
        for name in vars(self).keys() - vars(evaluation).keys() - self.threshold_dependent_properties:
            vars(evaluation)[name] = vars(self)[name]
        return evaluation

    def compute_item_recall_by_class(self) -> Floats:
        """Return `[classes, 1 + resample_count]`: the fraction of each class's `item_outcomes` that are correct."""
        items = self.item_outcomes
        arguments = (items.class_indexes, items.image_indexes, self.bootstrap_weights, len(self.dataset.class_names))
        return divide_or_nan(sum_by_group(*arguments, items.is_correct), sum_by_group(*arguments))

    def get_class_name(self, class_index: int) -> str:
        """Name a predicted class. Indexes past the dataset's classes denote the model's unmatched ones."""
        if self.model is None:
            return self.dataset.class_names[class_index]
        dataset_class_count = len(self.dataset.class_names) if self.model_class_map else 0
        if class_index < dataset_class_count:
            return self.dataset.class_names[class_index]
        return self.model.get_class_name(class_index - dataset_class_count)

    def describe_class(self, class_index: int) -> str:
        """Name a class in a sentence. If the dataset only numbers it, add the model's name for it: `4 (deer)`."""
        name = self.get_class_name(class_index)
        if self.model is None or self.model_class_map is None or not name.isdecimal():
            return name
        model_names = map(self.model.get_class_name, self.class_map.get_model_class_indexes(class_index).tolist())
        descriptive_names = [model_name for model_name in model_names if not _PLACEHOLDER_NAME.fullmatch(model_name)]
        return f"{name} ({format_list(descriptive_names, 3)})" if descriptive_names else name

    def format_thresholds(self) -> str:
        """Return text such as `0.4`, or `0.4 (person: 0.3)` if classes have their own thresholds."""
        thresholds = self.thresholds
        entries = [f"{self.get_class_name(index)}: {value:g}" for index, value in thresholds.value_by_class.items()]
        if len(entries) > _MAX_LISTED_THRESHOLD_COUNT:
            entries = [f"{len(entries)} classes have their own"]
        return f"{thresholds.default:g}" + (f" ({', '.join(entries)})" if entries else "")

    def get_image_names(self, image_indexes: Array, max_count: int = 12) -> tuple[str, ...]:
        """Return the names of the first `max_count` distinct images among `image_indexes`."""
        distinct_indexes = list(dict.fromkeys(image_indexes.tolist()))
        return tuple(self.dataset.samples[image_index].name for image_index in distinct_indexes[:max_count])

    def _build_class_table(self, name: str, class_values: Floats) -> MetricTable:
        """Return the entries of the labeled classes for `class_values`, which is `[classes, 1 + resample_count]`."""
        return {
            MetricId(name, class_index): self.class_items.compute_mean(class_values, [class_index])
            for class_index in np.flatnonzero(self.class_items.image_counts).tolist()
        }

    def _get_default_threshold(self) -> float:
        return DEFAULT_THRESHOLD
