"""The dataset's statistics, the entries that were excluded from it or adjusted, and its integrity."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.data_integrity import IntegrityResult, assess_integrity
from auditor.core.severity import Severity
from auditor.datasets import Dataset, ProblemType
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.execution.executor import CachingExecutor
from auditor.integrity.faults import IntegrityFault

MIN_CLASS_SUPPORT = 10
"""A class with fewer objects or images is not tested on its own."""
_MAJOR_EXCLUDED_FRACTION = 0.02
_MAJOR_AFFECTED_FRACTION = 0.2


class ClassCount(NamedTuple):
    class_index: int
    item_count: int


class ObjectCounts(NamedTuple):
    evaluated_count: int
    ignored_count: int
    """Crowds and difficult objects."""


@dataclass(frozen=True)
class LabelStatistics:
    class_counts: tuple[ClassCount, ...]
    """The support of each labeled class, in descending order."""
    unlabeled_image_count: int
    object_counts: ObjectCounts | None
    """None if the labels are evaluated for each image and not for each object."""

    @property
    def label_count(self) -> int:
        return sum(class_count.item_count for class_count in self.class_counts)

    @property
    def rare_class_indexes(self) -> list[int]:
        """The labeled classes with less than `MIN_CLASS_SUPPORT`."""
        return [class_index for class_index, count in self.class_counts if count < MIN_CLASS_SUPPORT]


@dataclass(frozen=True)
class ProblemSummary:
    severity: Severity
    count_by_type: dict[str, int]
    affected_file_names: tuple[str, ...]


@dataclass(frozen=True)
class DataResult:
    labels: LabelStatistics | None
    """None if the dataset has no labels."""
    problems: ProblemSummary | None
    """None if the dataset has no problems."""
    integrity: IntegrityResult

    @property
    def integrity_faults(self) -> tuple[IntegrityFault, ...]:
        """If there is any, the metrics do not measure the model, and no rule on them may pass."""
        return self.integrity.invalidating_faults

    @property
    def leaked_image_indexes(self) -> tuple[int, ...]:
        """The samples that are in the training data, in ascending order."""
        leakage = self.integrity.leakage
        return tuple(sorted(image.image_index for image in leakage.images)) if leakage else ()

    @property
    def unchecked_leakage_count(self) -> int:
        """The number of test and training images that the search for leakage could not read."""
        leakage = self.integrity.leakage
        return leakage.unchecked_count + len(leakage.unreadable_training_paths) if leakage else 0


def check_dataset(context: CheckContext) -> DataResult:
    evaluation = context.evaluation
    cache = context.executor.cache if isinstance(context.executor, CachingExecutor) else None
    return DataResult(
        compute_label_statistics(evaluation),
        _summarize_problems(evaluation.dataset),
        assess_integrity(evaluation, context.training_images, cache),
    )


def compute_label_statistics(evaluation: Evaluation) -> LabelStatistics | None:
    """Return None if the dataset has no labels."""
    if not evaluation.has_labels:
        return None
    support = evaluation.class_support
    labeled_classes = np.argsort(-support, kind="stable")[: np.count_nonzero(support)].tolist()
    object_counts = None
    if isinstance(evaluation, DetectionEvaluation):
        is_evaluated = evaluation.evaluator.annotations.is_evaluated
        object_counts = ObjectCounts(int(is_evaluated.sum()), int((~is_evaluated).sum()))
    return LabelStatistics(
        class_counts=tuple(ClassCount(class_index, int(support[class_index])) for class_index in labeled_classes),
        unlabeled_image_count=int((~evaluation.class_presence.any(axis=1)).sum()),
        object_counts=object_counts,
    )


def _summarize_problems(dataset: Dataset) -> ProblemSummary | None:
    if not dataset.problems:
        return None
    count_by_type = Counter[str](problem.problem_type for problem in dataset.problems)
    excluded_image_count = count_by_type[ProblemType.MISSING_IMAGE] + count_by_type[ProblemType.UNREADABLE_IMAGE]
    affected_file_names = tuple(dict.fromkeys(problem.file_name for problem in dataset.problems))
    damaged_file_names = {problem.file_name for problem in dataset.problems if not problem.is_repetition}
    image_count = len(dataset.samples)
    is_major = (
        excluded_image_count > _MAJOR_EXCLUDED_FRACTION * image_count
        or len(damaged_file_names) > _MAJOR_AFFECTED_FRACTION * image_count
    )
    return ProblemSummary(Severity.MAJOR if is_major else Severity.MINOR, dict(count_by_type), affected_file_names)


CHECK = Check("data", check_dataset, is_mandatory=True)
