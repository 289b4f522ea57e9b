"""Faults of the test set itself, for the `data` check and the `labels` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auditor.checks.data_copies import Duplicates, Leakage, measure_leakage, summarize_duplicates
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.evaluation.base import Evaluation
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.execution.cache import ResultCache
from auditor.integrity.absent_labels import find_absent_labels
from auditor.integrity.absent_results import find_absent_results
from auditor.integrity.box_faults import find_box_faults
from auditor.integrity.faults import FaultEvidence, IntegrityFault
from auditor.integrity.label_queue import LabelQueue, rank_multi_labels, rank_single_labels
from auditor.integrity.orientation import find_orientation_mismatch


@dataclass(frozen=True)
class IntegrityResult:
    duplicates: Duplicates
    leakage: Leakage | None
    """None if the training data are unknown."""
    faults: tuple[FaultEvidence, ...]
    label_queue: LabelQueue | None
    """None for a detector, or if no label can be ranked."""

    @property
    def invalidating_faults(self) -> tuple[IntegrityFault, ...]:
        """The faults that affect too much of the data for its metrics to be trusted."""
        return tuple(evidence.fault for evidence in self.faults if evidence.severity is not Severity.MINOR)


def assess_integrity(
    evaluation: Evaluation, training_paths: Sequence[Path] | None = None, cache: ResultCache | None = None
) -> IntegrityResult:
    """Run every test that applies.

    Args:
        evaluation: Its dataset has been passed through `mark_duplicates`. It may have no predictions.
        training_paths: The image files of the training data, if they are known.
        cache: Holds the fingerprints that `mark_duplicates` computed.
    """
    return IntegrityResult(
        summarize_duplicates(evaluation, cache),
        measure_leakage(evaluation, training_paths, cache) if training_paths else None,
        _find_faults(evaluation) if isinstance(evaluation, DetectionEvaluation) else (),
        rank_labels(evaluation) if isinstance(evaluation, ClassificationEvaluation) else None,
    )


def rank_labels(evaluation: ClassificationEvaluation) -> LabelQueue | None:
    """Rank the labels of the model's classes, on the images where inference succeeded."""
    class_indexes = evaluation.class_map.shared_class_indexes
    if not evaluation.has_labels or not len(class_indexes):
        return None
    presence = evaluation.class_presence
    is_usable = np.array([not item.inference_error for item in evaluation.predictions.classifier_predictions])
    if evaluation.task_type is TaskType.MULTI_LABEL:
        image_indexes = np.flatnonzero(is_usable)
        cells = np.ix_(image_indexes, class_indexes)
        if not presence[cells].any():
            return None
        return rank_multi_labels(evaluation.image_scores[cells], presence[cells], image_indexes, class_indexes)
    image_indexes = np.flatnonzero(is_usable & (presence.sum(axis=1) == 1) & presence[:, class_indexes].any(axis=1))
    if not len(image_indexes) or len(class_indexes) < 2:
        return None
    labels = presence[image_indexes].argmax(axis=1)
    return rank_single_labels(evaluation.image_scores[image_indexes], labels, image_indexes)


def _find_faults(evaluation: DetectionEvaluation) -> tuple[FaultEvidence, ...]:
    dataset = evaluation.dataset
    if not evaluation.predictions.detector_predictions or not evaluation.has_labels:
        return tuple(find_box_faults(dataset, evaluation.clusters))
    evaluator = evaluation.evaluator.box_evaluator  # A poor mask is no evidence against a label.
    faults = (
        *find_box_faults(dataset, evaluation.clusters, np.isfinite(evaluator.matched_scores)),
        find_orientation_mismatch(dataset.samples, evaluator.detections),
        find_absent_labels(dataset.samples, evaluator, evaluation.clusters),
        find_absent_results(dataset.samples, evaluator.detections) if evaluation.predictions.may_omit_images else None,
    )
    return tuple(evidence for evidence in faults if evidence is not None)
