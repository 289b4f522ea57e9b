"""Erases the context of detected objects, a few images at a time, within a query budget."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.co_occurrence import ClassPair
from auditor.checks.subjects import Subject, SubjectsByClass
from auditor.core.arrays import Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.geometry import compute_areas, compute_ioa, compute_iou
from auditor.datasets.dataset import Annotations
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.interventions.context_removal import MIN_CONTAINMENT, ContextRemovalItem, ContextRemovalScores, Fill
from auditor.stats.significance import run_paired_t_test

MIN_SHARED_IMAGE_COUNT = 4
_MIN_CONTEXT_SCORE_FRACTION = 0.75
"""Of the threshold. Above it, an unlabeled detection of the context is erased too, and a flat fill has failed."""
_MAX_IOU_WITH_ANNOTATION = 0.5
_MAX_ROUND_COUNT = 3


@dataclass(frozen=True, eq=False)
class ContextRemovalResult:
    """One pair's scores, in the images where the model no longer detected the erased context."""

    pair: ClassPair
    scores: Mapping[Subject, ContextRemovalScores]
    fills: Mapping[Subject, Fill]

    @property
    def drops(self) -> Floats:
        return np.array([scores.control - scores.without_context for scores in self.scores.values()])

    @property
    def context_only_effects(self) -> Floats:
        """The score that the context gives an erased subject, beyond what the erased region itself gets."""
        return np.array([scores.without_subject - scores.without_both for scores in self.scores.values()])

    @functools.cached_property
    def mean_drop(self) -> Estimate:
        return run_paired_t_test(self.drops).mean

    @functools.cached_property
    def mean_context_only_effect(self) -> Estimate:
        return run_paired_t_test(self.context_only_effects).mean

    @functools.cached_property
    def mean_scores(self) -> ContextRemovalScores:
        return ContextRemovalScores(*(float(np.mean(values)) for values in zip(*self.scores.values(), strict=True)))

    @property
    def relative_drop(self) -> float:
        return self.mean_drop.value / max(self.mean_scores.control, 1e-9)


def find_candidate_pairs(evaluation: Evaluation, subjects: SubjectsByClass) -> dict[ClassPair, list[Subject]]:
    """Return the subjects of each pair that has enough, starting with those whose context the model detects too.

    Pairs are in order of priority: every class's most frequent context, then every class's second, and so on.
    An image is omitted where the model detects the context only away from its labels, since those may then be wrong.
    """
    is_mismatched = evaluation.thresholds.is_reached(evaluation.image_scores)
    for class_index, class_subjects in subjects.items():
        is_mismatched[[subject.image_index for subject in class_subjects], class_index] = False
    subjects_by_pair = {}
    priorities = {}
    for class_index, class_subjects in subjects.items():
        shared: dict[int, list[Subject]] = {}
        for subject in filter(lambda subject: subject.annotation_indexes, class_subjects):
            labels = evaluation.dataset.samples[subject.image_index].annotations.labels
            is_context = (labels != class_index) & ~is_mismatched[subject.image_index, labels]
            for context_index in np.unique(labels[is_context]).tolist():
                shared.setdefault(context_index, []).append(subject)
        for rank, context_index in enumerate(sorted(shared, key=lambda index: (-len(shared[index]), index))):
            count = len(shared[context_index])
            if count >= MIN_SHARED_IMAGE_COUNT:
                pair = ClassPair(class_index, context_index)
                image_indexes = [subject.image_index for subject in shared[context_index]]
                threshold = evaluation.thresholds.get_value(context_index)
                is_missed = evaluation.image_scores[image_indexes, context_index] < threshold
                subjects_by_pair[pair] = [shared[context_index][i] for i in np.argsort(is_missed, kind="stable")]
                priorities[pair] = (rank, -count / len(class_subjects) * np.sqrt(count), pair)
    return {pair: subjects_by_pair[pair] for pair in sorted(priorities, key=priorities.__getitem__)}


def select_separable_subjects(evaluation: Evaluation, subjects: SubjectsByClass, pair: ClassPair) -> list[Subject]:
    """Return the subjects whose image has a context object that neither contains them nor is a part of them."""

    def is_separable(subject: Subject) -> bool:
        annotations = evaluation.dataset.samples[subject.image_index].annotations
        subject_boxes = annotations.boxes_xyxy[list(subject.annotation_indexes)]
        context_boxes = annotations.boxes_xyxy[annotations.labels == pair.context_class_index]
        if not len(subject_boxes) or not len(context_boxes):
            return False
        return bool(
            compute_ioa(subject_boxes, context_boxes).max() < MIN_CONTAINMENT
            and compute_ioa(context_boxes, subject_boxes).max(axis=1).min() < MIN_CONTAINMENT
        )

    return list(filter(is_separable, subjects.get(pair.subject_class_index, ())))


def _append_boxes(annotations: Annotations, boxes_xyxy: Floats, class_index: int) -> Annotations:
    """Return the boxes, labels and segmentations of `annotations`, followed by `boxes_xyxy`."""
    all_boxes = np.concatenate([annotations.boxes_xyxy, boxes_xyxy])
    labels = np.concatenate([annotations.labels, np.full(len(boxes_xyxy), class_index)])
    flags = np.zeros(len(labels), bool)
    segmentations = annotations.segmentations and (*annotations.segmentations, *[None] * len(boxes_xyxy))
    return Annotations(all_boxes, labels, compute_areas(all_boxes), flags, flags, segmentations)


def _get_min_context_score(evaluation: Evaluation, context_class_index: int) -> float:
    return _MIN_CONTEXT_SCORE_FRACTION * evaluation.thresholds.get_value(context_class_index)


def _find_unlabeled_context(evaluation: Evaluation, subject: Subject, context_class_index: int) -> Floats:
    """Return the detections of the context class that are neither labeled nor the subject under another name."""
    if not isinstance(evaluation, DetectionEvaluation):
        return np.zeros((0, 4))
    annotations = evaluation.dataset.samples[subject.image_index].annotations
    detections = evaluation.evaluator.detections
    rows = detections.get_image_slice(subject.image_index)
    is_confident = detections.scores[rows] >= _get_min_context_score(evaluation, context_class_index)
    boxes_xyxy = detections.boxes_xyxy[rows][is_confident & (detections.labels[rows] == context_class_index)]
    known_indexes: Ints = np.r_[subject.annotation_indexes, np.flatnonzero(annotations.labels == context_class_index)]
    ious = compute_iou(boxes_xyxy, annotations.boxes_xyxy[known_indexes])
    return np.asarray(boxes_xyxy[ious.max(axis=1) < _MAX_IOU_WITH_ANNOTATION])


def build_removal_item(
    context: CheckContext,
    pair: ClassPair,
    subject: Subject,
    *,
    has_reverse_test: bool = False,
    is_adaptive: bool = True,
) -> ContextRemovalItem:
    """`is_adaptive` lets the edit depend on the model: on its unlabeled detections, and on the fill that it needs."""
    evaluation = context.evaluation
    annotations = evaluation.dataset.samples[subject.image_index].annotations
    if is_adaptive:
        boxes_xyxy = _find_unlabeled_context(evaluation, subject, pair.context_class_index)
        annotations = _append_boxes(annotations, boxes_xyxy, pair.context_class_index)
    return ContextRemovalItem(
        context.require_image(subject.image_index),
        evaluation.class_map,
        annotations,
        subject.annotation_indexes,
        tuple(np.flatnonzero(annotations.labels == pair.context_class_index).tolist()),
        has_reverse_test,
        _get_min_context_score(evaluation, pair.context_class_index) if is_adaptive else np.inf,
    )


class RemovalSampler:
    """Accumulates the removals of each pair.

    Args:
        context: Runs the model.
        subjects_by_pair: The subjects to use, in order.
        reverse_pairs: The pairs that also get the reverse test.
    """

    def __init__(
        self,
        context: CheckContext,
        subjects_by_pair: Mapping[ClassPair, Sequence[Subject]],
        reverse_pairs: Collection[ClassPair] = (),
    ) -> None:
        self.results = {pair: ContextRemovalResult(pair, {}, {}) for pair in subjects_by_pair}
        self.query_count = 0
        self._context = context
        self._subjects_by_pair = subjects_by_pair
        self._reverse_pairs = reverse_pairs
        self._used_counts = dict.fromkeys(subjects_by_pair, 0)

    def extend_pairs(self, pairs: Sequence[ClassPair], image_count: int, max_query_count: float) -> None:
        """Bring each pair, in order, up to `image_count` valid images, while `query_count <= max_query_count`."""
        for _ in range(_MAX_ROUND_COUNT):
            trials = []
            planned_count = self.query_count
            for pair in pairs:
                start = self._used_counts[pair]
                missing_count = max(image_count - len(self.results[pair].scores), 0)
                for subject in self._subjects_by_pair[pair][start : start + missing_count]:
                    item = build_removal_item(
                        self._context, pair, subject, has_reverse_test=pair in self._reverse_pairs
                    )
                    planned_count += item.query_count
                    if planned_count <= max_query_count:
                        trials.append((pair, subject, item))
                if planned_count > max_query_count:
                    break
            if not trials:
                return
            self.run_trials(trials)

    def run_trials(self, trials: Sequence[tuple[ClassPair, Subject, ContextRemovalItem]]) -> None:
        """Omit a subject if there is nothing to erase, or if the erased context is still detected."""
        context = self._context
        results = context.executor.run(context.require_engine(), [item for *_, item in trials], "Removing context")
        for (pair, subject, _), (query_count, fill, *values) in zip(trials, results, strict=True):
            self.query_count += int(query_count)
            self._used_counts[pair] += 1
            scores = ContextRemovalScores(*values) if values else None
            threshold = context.evaluation.thresholds.get_value(pair.context_class_index)
            if scores and scores.context_after < max(threshold, scores.context_before / 3):
                previous = self.results[pair]
                fills = {**previous.fills, subject: Fill(int(fill))}
                self.results[pair] = ContextRemovalResult(pair, {**previous.scores, subject: scores}, fills)


def remove_context(
    context: CheckContext, subjects_by_pair: Mapping[ClassPair, Sequence[Subject]]
) -> dict[ClassPair, ContextRemovalResult]:
    """Erase the labeled context of every subject, so that any two models get the same edits."""
    sampler = RemovalSampler(context, subjects_by_pair)
    sampler.run_trials(
        [
            (pair, subject, build_removal_item(context, pair, subject, is_adaptive=False))
            for pair, subjects in subjects_by_pair.items()
            for subject in subjects
        ]
    )
    return sampler.results
