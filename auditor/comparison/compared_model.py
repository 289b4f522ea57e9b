"""The models of a comparison, restricted to the images and classes that they share."""

import functools
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from auditor.checks.base import CheckContext
from auditor.comparison.names import qualify_file_names, remove_suffixes
from auditor.core.arrays import Ints
from auditor.core.errors import DataError, ModelError, format_parameter
from auditor.core.files import get_display_name
from auditor.core.model import TaskType
from auditor.datasets import ExclusionReason
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.predictions import Predictions


@dataclass(frozen=True, eq=False)
class ModelUnderComparison:
    model_id: str
    """A letter. The baseline's is `A`."""
    name: str
    """Unique within the comparison."""
    file_stem: str
    """With a directory, if another file has the same name."""
    path: Path
    context: CheckContext
    """On the classes that every model has."""
    unrestricted_context: CheckContext
    """On all the dataset's classes. It is `context` itself if the models have the same classes."""
    native_context: CheckContext
    """The same, but in the model's own geometry even if the models are compared as boxes."""

    @property
    def evaluation(self) -> Evaluation:
        return self.context.evaluation

    @property
    def is_restricted(self) -> bool:
        return self.context is not self.unrestricted_context

    def is_same_model(self, other: ModelUnderComparison) -> bool:
        """Test whether both have the same file content, recipe, class mapping and threshold."""
        first, second = self.context.identified_model, other.context.identified_model
        return bool(
            first
            and second
            and first.model.file.sha256 == second.model.file.sha256
            and first.model.recipe == second.model.recipe
            and self.evaluation.thresholds == other.evaluation.thresholds
            and np.array_equal(
                self.evaluation.class_map.dataset_class_indexes, other.evaluation.class_map.dataset_class_indexes
            )
        )


def align_models(paths: Sequence[Path], contexts: Sequence[CheckContext]) -> tuple[ModelUnderComparison, ...]:
    """Give the models the same images, classes and bootstrap resamples, so that their differences are paired.

    Args:
        paths: The model or results files, starting with the baseline.
        contexts: One for each path, from the same `Dataset` and seed.

    Raises:
        ModelError: If detectors are mixed with classifiers.
        DataError: If the models share no labeled class.
    """
    is_detector = [context.evaluation.task_type is TaskType.DETECTION for context in contexts]
    if any(is_detector) and not all(is_detector):
        raise ModelError(
            paths[is_detector.index(False)],
            f"this is a classifier, but {get_display_name(paths[is_detector.index(True)])} is a detector",
            "Compare detectors with detectors, and classifiers with classifiers.",
        )
    contexts = _select_shared_images(contexts)
    class_sets = [find_known_classes(context.evaluation) for context in contexts]
    shared_classes = functools.reduce(np.intersect1d, class_sets)
    if not len(shared_classes):
        raise DataError(
            contexts[0].evaluation.dataset.source,
            "no labelled class is known to every model",
            f"Pair their classes with {format_parameter('class_map', 'B:MODEL_CLASS=DATA_CLASS')}.",
        )
    has_equal_classes = all(len(class_indexes) == len(shared_classes) for class_indexes in class_sets)
    stems = remove_suffixes(qualify_file_names(paths))
    models = []
    uses_boxes = has_mixed_geometries(context.evaluation for context in contexts)
    for model_id, stem, path, native_context in zip(string.ascii_uppercase, stems, paths, contexts, strict=False):
        context = native_context
        if uses_boxes:
            context = replace(context, evaluation=convert_to_boxes(context.evaluation))
        restricted_context = context if has_equal_classes else restrict_classes(context, shared_classes)
        name = stem if stems.count(stem) == 1 else f"{stem} ({model_id})"
        models.append(ModelUnderComparison(model_id, name, stem, path, restricted_context, context, native_context))
    return tuple(models)


def has_mixed_geometries(evaluations: Iterable[Evaluation]) -> bool:
    """Test whether detectors are matched to the labels in different geometries, such as masks and boxes."""
    return len({entry.evaluator.geometry for entry in evaluations if isinstance(entry, DetectionEvaluation)}) > 1


def convert_to_boxes(evaluation: Evaluation) -> Evaluation:
    assert isinstance(evaluation, DetectionEvaluation)
    return evaluation if evaluation.uses_boxes else replace(evaluation, uses_boxes=True)


def find_labeled_classes(evaluation: Evaluation) -> Ints:
    return np.flatnonzero(evaluation.class_presence.any(axis=0))


def find_known_classes(evaluation: Evaluation) -> Ints:
    """Return the labeled classes that the model has."""
    return np.intersect1d(find_labeled_classes(evaluation), evaluation.class_map.shared_class_indexes)


def restrict_classes(context: CheckContext, class_indexes: Ints) -> CheckContext:
    """Evaluate the model as if it and the labels had only `class_indexes`."""
    predictions = context.evaluation.predictions.select_classes(class_indexes)
    if context.evaluation.task_type is TaskType.MULTI_LABEL:  # the other classes would be false positives
        is_selected = np.isin(np.arange(len(predictions.dataset.class_names)), class_indexes)
        entries = (
            replace(entry, probabilities=np.where(is_selected, entry.probabilities, -1))
            for entry in predictions.classifier_predictions
        )
        predictions = replace(predictions, classifier_predictions=tuple(entries))
    return _replace_predictions(context, predictions)


def _select_shared_images(contexts: Sequence[CheckContext]) -> list[CheckContext]:
    """Count an image that any model lacks as lost for all of them.

    A model excludes an image that cannot be decoded, whereas a results file includes it. Which image-level labels are
    usable depends on each classifier.
    """
    datasets = [context.evaluation.dataset for context in contexts]
    if any(dataset.class_names != datasets[0].class_names for dataset in datasets):
        cause = "a detector is judged on these labels as a binary task, and another model is not"
        raise DataError(datasets[0].source, cause, "Label the images with exactly two classes.")
    shared_ids = set.intersection(*({sample.id for sample in dataset.samples} for dataset in datasets))
    if not shared_ids:
        raise DataError(datasets[0].source, "the models have no usable image in common", "Repair the labels.")
    is_detection = contexts[0].evaluation.task_type is TaskType.DETECTION
    reason = ExclusionReason.UNREADABLE_IMAGE if is_detection else ExclusionReason.UNLABELED_IMAGE
    problems = tuple(dict.fromkeys(problem for dataset in datasets for problem in dataset.problems))
    aligned_contexts = []
    for context, dataset in zip(contexts, datasets, strict=True):
        is_shared = np.array([sample.id in shared_ids for sample in dataset.samples])
        predictions = context.evaluation.predictions.select_images(np.flatnonzero(is_shared))
        if not is_shared.all():
            predictions = replace(
                predictions, dataset=dataset.exclude_images(np.flatnonzero(~is_shared).tolist(), reason)
            )
        aligned_contexts.append(_replace_predictions(context, predictions.with_problems(problems)))
    return aligned_contexts


def _replace_predictions(context: CheckContext, predictions: Predictions) -> CheckContext:
    return replace(context, evaluation=context.evaluation.with_predictions(predictions))
