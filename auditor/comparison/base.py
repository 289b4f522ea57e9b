"""The inputs and result types that the sections of a comparison share."""

import abc
import enum
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.checks.not_assessed import NotAssessedError
from auditor.comparison.compared_model import ModelUnderComparison, convert_to_boxes, has_mixed_geometries
from auditor.comparison.items import ComparedItems, build_compared_items
from auditor.core.arrays import Floats
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.stats.paired_metric import Direction, PairedMetric

_MAJOR_METRIC_RATIO = 0.5
"""A regression is major if a metric falls below this fraction of the baseline's."""


class ComparedMetric(PairedMetric[ModelUnderComparison]):
    def _get_difference_resolution(self, model: ModelUnderComparison, reference: ModelUnderComparison) -> float:
        """Models that agree on these images may differ on others, unless they are the same model."""
        return 0.0 if model.is_same_model(reference) else super()._get_difference_resolution(model, reference)


class ComparisonReason(enum.Enum):
    TOO_FEW_RUNNABLE_MODELS = enum.auto()


@dataclass(frozen=True, eq=False)
class ComparisonContext:
    """The argument of each section's `Check`."""

    models: tuple[ModelUnderComparison, ...]
    """The first is the baseline."""
    latencies_ms: Mapping[ModelUnderComparison, Floats]
    """For each runnable model, one value for each timed image."""

    @property
    def baseline(self) -> ModelUnderComparison:
        return self.models[0]

    @property
    def candidates(self) -> tuple[ModelUnderComparison, ...]:
        return self.models[1:]

    @property
    def runnable_models(self) -> tuple[ModelUnderComparison, ...]:
        """Those that are not results files."""
        return tuple(model for model in self.models if model.context.engine)

    @property
    def task_type(self) -> TaskType:
        """A mixture of single-label and multi-label classifiers is compared on top-1 predictions."""
        task_types = {model.evaluation.task_type for model in self.models}
        return task_types.pop() if len(task_types) == 1 else TaskType.SINGLE_LABEL

    @functools.cached_property
    def evaluations(self) -> Mapping[ModelUnderComparison, Evaluation]:
        """Each model's evaluation on the shared classes, converted to `task_type`."""
        return {model: self.convert_evaluation(model.evaluation) for model in self.models}

    @functools.cached_property
    def items(self) -> ComparedItems:
        return build_compared_items(self.evaluations)

    def convert_evaluation(self, evaluation: Evaluation) -> Evaluation:
        """Return `evaluation` as one of `task_type`, and of boxes if the models' geometries differ."""
        if has_mixed_geometries(model.native_context.evaluation for model in self.models):
            return convert_to_boxes(evaluation)
        if isinstance(evaluation, ClassificationEvaluation) and evaluation.task_type is not self.task_type:
            return SingleLabelEvaluation.from_evaluation(evaluation)
        return evaluation

    def get_query_budget(self, check_name: str) -> int:
        """Return the smallest of the runnable models' budgets, since all get the same queries."""
        return min(model.context.get_query_budget(check_name) for model in self.runnable_models)

    def require_runnable_models(self) -> None:
        if len(self.runnable_models) < 2:
            raise NotAssessedError(ComparisonReason.TOO_FEW_RUNNABLE_MODELS)


class PairedResult(abc.ABC):
    """A section's result that contributes to the record's `metrics` and `differences`."""

    @property
    @abc.abstractmethod
    def metrics(self) -> Sequence[ComparedMetric]: ...


@dataclass(frozen=True)
class SignificantDifference[Key]:
    """The metrics on which a candidate differs from the baseline in one direction."""

    candidate: ModelUnderComparison
    direction: Direction
    keys: tuple[Key, ...]
    """Into the result's mapping of metrics."""
    severity: Severity


def group_differences[Key](
    candidate: ModelUnderComparison, directions: Mapping[Key, Direction], metrics: Mapping[Key, ComparedMetric]
) -> list[SignificantDifference[Key]]:
    """Group the metrics in `directions`, for which higher is better, into regressions and then improvements."""
    has_major_loss = any(
        metrics[key].get_observed_value(candidate)
        < _MAJOR_METRIC_RATIO * metrics[key].get_observed_value(metrics[key].baseline)
        for key in directions
    )
    severities = {
        Direction.LOWER: Severity.MAJOR if has_major_loss else Severity.MINOR,
        Direction.HIGHER: Severity.INFO,
    }
    return [
        SignificantDifference(candidate, direction, keys, severity)
        for direction, severity in severities.items()
        if (keys := tuple(key for key in directions if directions[key] is direction))
    ]
