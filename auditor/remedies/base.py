"""The inputs and the result of every remedy."""

import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.weights import WeightDelta
from auditor.adapters.onnx_model import AnyModel
from auditor.checks.base import CheckContext
from auditor.checks.co_occurrence import ClassPair
from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.base import Evaluation
from auditor.evaluation.predictions import Predictions, predict_dataset
from auditor.remedies.fine_tuning.objective import FineTuner, ImageReader
from auditor.remedies.updates import HeadUpdate, WeightUpdate


class ModelVariant(enum.Enum):
    ORIGINAL = enum.auto()
    BASELINE = enum.auto()
    REMEDY = enum.auto()


STAGE_NAMES = {ModelVariant.BASELINE: "Fine-tuning without the remedy", ModelVariant.REMEDY: "Fine-tuning"}


class AuditFinding(NamedTuple):
    """A finding of an earlier audit, with its classes as indexes into the training data's."""

    id: str
    code: str
    class_indexes: tuple[int, ...]
    """The affected class, and then any context class."""


@dataclass(frozen=True, eq=False)
class RemedyInputs:
    training: CheckContext
    """The original model on the training images. A remedy never sees the validation or holdout images."""
    get_head: Callable[[], ClassHead]
    """Analyzes the model on first use. Fine-tuning also serves models for which that fails."""
    work_directory: Path
    """For temporary files, which last until the record is written."""
    fine_tuner: FineTuner | None = None
    """None to refit the last layer only."""
    pairs: Sequence[ClassPair] = ()
    """The subjects and contexts that the user named."""
    augmented_image_count: int | None = None
    has_complete_holdout: bool = False
    """Whether the holdout set is the user's own test set, whose annotations are assumed to be complete."""
    finding: AuditFinding | None = None

    @property
    def model(self) -> AnyModel:
        return self.training.require_engine().model

    @property
    def head(self) -> ClassHead:
        return self.get_head()

    @property
    def image_readers(self) -> list[ImageReader]:
        return [self.training.require_image(index).read for index in range(len(self.evaluation.dataset.samples))]

    @property
    def evaluation(self) -> Evaluation:
        return self.training.evaluation

    @functools.cached_property
    def trainable_classes(self) -> dict[int, int]:
        """The model's class for each dataset class that has exactly one. Labels cannot separate the others."""
        class_map = self.evaluation.class_map
        groups = {index: class_map.get_model_class_indexes(index) for index in class_map.shared_class_indexes.tolist()}
        return {class_index: int(group[0]) for class_index, group in groups.items() if len(group) == 1}

    def get_model_classes(self, class_indexes: Ints) -> Ints:
        return np.array([self.trainable_classes[index] for index in class_indexes.tolist()], np.int64)

    def build_class_targets(self) -> Array:
        """Return `[images, model classes]`: 1 if present, -1 if absent, and 0 if unknown or not in the dataset."""
        targets = np.where(self.evaluation.class_presence, 1, -1).astype(np.int8)
        for row, sample in zip(targets, self.evaluation.dataset.samples, strict=True):
            row[list(sample.unknown_classes)] = 0
        class_indexes = self.evaluation.class_map.map_class_indexes(np.arange(self.model.class_count or 0))
        return np.asarray(targets[:, class_indexes] * (class_indexes >= 0))

    def with_training(self, training: CheckContext) -> Self:
        return replace(self, training=training)

    def to_head_update(self, deltas: Sequence[WeightDelta]) -> HeadUpdate:
        return HeadUpdate(self.head, deltas, self.training.require_image(0).read())


class MetricRole(enum.Enum):
    PRIMARY = enum.auto()
    """It determines the verdict."""
    GUARDRAIL = enum.auto()
    """The remedy should not lower it."""
    COST = enum.auto()
    """The fault inflates it, so a loss is reported but does not count against the remedy."""
    DETAIL = enum.auto()


class MetricType(enum.Enum):
    TOP_1 = enum.auto()
    TOP_5 = enum.auto()
    MEAN_AP = enum.auto()
    EXCLUSIVE_AP = enum.auto()
    CO_OCCUR_AP = enum.auto()
    PAIR_EXCLUSIVE_AP = enum.auto()
    DETECTION_AP = enum.auto()
    TRAINED_CLASSES_AP = enum.auto()
    TRAINED_CLASSES_AP50 = enum.auto()
    TRAINED_CLASSES_RECALL = enum.auto()
    OTHER_CLASSES_AP = enum.auto()
    CLASS_AP = enum.auto()
    EDITED_SOFT_ACCURACY = enum.auto()
    EDITED_CLASS_AP = enum.auto()
    BALANCED_OVERALL = enum.auto()
    UNEDITED_OVERALL = enum.auto()


@dataclass(frozen=True, eq=False)
class HoldoutMetric:
    """One metric of one model on the holdout images."""

    key: str
    """Its key in the record."""
    metric_type: MetricType
    resampled: Floats
    image_count: int
    role: MetricRole = MetricRole.DETAIL
    class_indexes: tuple[int, ...] = ()
    """The class, or the subject and context, that it is restricted to."""
    hits: Bools | None = None
    """For a metric that counts images, whether each is counted."""


type MetricsByMixing = Mapping[float, Sequence[HoldoutMetric]]
"""Validation metrics by mixing coefficient. The original model's are at 0."""


@dataclass(frozen=True, eq=False)
class RemedyResult(ABC):
    """Subclasses add what the report says about their training."""

    remedy_update: WeightUpdate
    baseline_update: WeightUpdate
    """The same weights, trained on the same images with the same settings, without the remedy."""
    cross_validation: Mapping[ModelVariant, MetricsByMixing] | None = field(default=None, kw_only=True)
    """Out-of-fold metrics on the training set, if the method computes them in place of a validation set."""

    @property
    def updates(self) -> dict[ModelVariant, WeightUpdate]:
        return {ModelVariant.BASELINE: self.baseline_update, ModelVariant.REMEDY: self.remedy_update}

    @abstractmethod
    def measure_model(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        """Evaluate `model` on `images`, which holds the original's results. The primary metric is first."""

    def measure_on_validation_set(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        """As `measure_model`, for images whose annotations have the same gaps as the training set's."""
        return self.measure_model(model, images)


def evaluate_model(model: AnyModel, images: CheckContext) -> Evaluation:
    """Run `model`, which is the original or a written file, on the images of `images`."""
    original = images.evaluation
    if model is images.require_engine().model:
        return original
    predictions = predict_dataset(QueryEngine(model), original.dataset, original.class_map, images.executor)
    return original.with_predictions(predictions)


def with_model(context: CheckContext, model: AnyModel) -> CheckContext:
    """Return the context in which a check tests `model` on the same images."""
    return replace(context, evaluation=replace(evaluate_model(model, context), model=model), engine=QueryEngine(model))


def with_predictions(context: CheckContext, predictions: Predictions) -> CheckContext:
    return replace(context, evaluation=context.evaluation.with_predictions(predictions))
