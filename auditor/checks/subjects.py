"""The objects that interventions are applied to. Only an object that the model detects has a score to lose."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.core.class_map import ClassMap
from auditor.core.geometry import compute_areas
from auditor.core.image_file import ImageFile
from auditor.core.thresholds import Thresholds
from auditor.datasets import Annotations, Sample
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.interventions.annotated_image import AnnotatedImage

_MIN_CLASSIFIER_SCORE = 0.3
_PREFERRED_AREA_FRACTION = 0.1
_MIN_LOW_SCORE = 0.03
_MIN_DETECTED_COUNT = 3


class Subject(NamedTuple):
    image_index: int
    annotation_indexes: tuple[int, ...]
    """Within the image. A detector's subject is one object, and a classifier's is every object of the class."""


type SubjectsByClass = Mapping[int, Sequence[Subject]]


def find_subjects(evaluation: Evaluation, min_score: float | None = None) -> dict[int, list[Subject]]:
    """Return, by class index, one subject of each distinct image in which the class is detected, in a seeded order.

    `min_score` replaces the score from which a class counts as detected.
    """
    samples = evaluation.dataset.samples
    annotation_indexes: dict[tuple[int, int], tuple[int, ...]] = {}
    if isinstance(evaluation, DetectionEvaluation):
        annotations = evaluation.evaluator.annotations
        best_scores = evaluation.best_scores
        thresholds = Thresholds(min_score) if min_score else evaluation.thresholds
        is_detected = (best_scores > 0) & thresholds.is_reached(best_scores, annotations.labels)
        indexes = np.flatnonzero(annotations.is_evaluated & is_detected)
        # In order of increasing area, so that the largest object of a class overwrites the others in its image.
        for index in indexes[np.argsort(compute_areas(annotations.boxes_xyxy[indexes]), kind="stable")]:
            image_index = int(annotations.image_indexes[index])
            index_in_image = int(index - annotations.image_offsets[image_index])
            annotation_indexes[image_index, int(annotations.labels[index])] = (index_in_image,)
    else:
        is_detected = evaluation.class_presence & (evaluation.image_scores >= (min_score or _MIN_CLASSIFIER_SCORE))
        for image_index, class_index in np.argwhere(is_detected).tolist():
            indexes = np.flatnonzero(samples[image_index].annotations.labels == class_index)
            annotation_indexes[image_index, class_index] = tuple(indexes.tolist())
    image_ranks = np.random.default_rng(evaluation.seed).permutation(len(samples))
    subjects: dict[int, list[Subject]] = {}
    used_keys = set[tuple[int, int]]()
    for image_index, class_index in sorted(annotation_indexes, key=lambda key: (image_ranks[key[0]], key[1])):
        cluster_key = (int(evaluation.clusters.cluster_indexes[image_index]), class_index)
        if cluster_key in used_keys:
            continue
        used_keys.add(cluster_key)
        subjects.setdefault(class_index, []).append(Subject(image_index, annotation_indexes[image_index, class_index]))
    return subjects


def get_scored_annotation_index(evaluation: Evaluation, subject: Subject) -> int | None:
    """Return the annotation whose score a detector is asked for. None for a classifier, which scores the image."""
    return subject.annotation_indexes[0] if isinstance(evaluation, DetectionEvaluation) else None


def load_annotated_image(context: CheckContext, image_index: int) -> AnnotatedImage:
    annotations = context.evaluation.dataset.samples[image_index].annotations
    return AnnotatedImage(context.require_engine().model, context.require_image(image_index), annotations)


def get_item_arguments(
    context: CheckContext, class_index: int, subject: Subject
) -> tuple[ImageFile, ClassMap, Annotations, int, tuple[int, ...]]:
    """Return the fields of a `SubjectItem`."""
    evaluation = context.evaluation
    annotations = evaluation.dataset.samples[subject.image_index].annotations
    image = context.require_image(subject.image_index)
    return image, evaluation.class_map, annotations, class_index, subject.annotation_indexes


def measure_area_fraction(sample: Sample, subject: Subject) -> float | None:
    """Return the fraction of the image that the subject's largest box covers, or None if that is unknown."""
    if not subject.annotation_indexes or sample.size is None:
        return None
    area = compute_areas(sample.annotations.boxes_xyxy[list(subject.annotation_indexes)]).max()
    return max(float(area), 1) / float(np.prod(sample.size))


def rank_subjects(evaluation: Evaluation, subjects: SubjectsByClass) -> dict[int, list[Subject]]:
    """Put first the distinct subjects that show a cue best: confident, and neither tiny nor filling the image."""
    samples = evaluation.dataset.samples

    def compute_suitability(class_index: int, subject: Subject) -> float:
        area_fraction = measure_area_fraction(samples[subject.image_index], subject)
        if area_fraction is None:
            return 0
        size_mismatch = abs(np.log(area_fraction / _PREFERRED_AREA_FRACTION))
        return float(evaluation.image_scores[subject.image_index, class_index] - 0.2 * size_mismatch)

    return {
        class_index: sorted(
            (subject for subject in class_subjects if samples[subject.image_index].duplicate_of is None),
            key=lambda subject: -compute_suitability(class_index, subject),
        )
        for class_index, class_subjects in subjects.items()
    }


def append_low_score_subjects(
    evaluation: Evaluation, subjects: SubjectsByClass, subject_count: int
) -> dict[int, list[Subject]]:
    """Extend each class that has a few subjects to `subject_count`, with objects that score under the threshold.

    A cue such as blur can itself lower the scores, and its effect on a low score is as measurable in log-odds.
    """
    low_score_subjects = rank_subjects(evaluation, find_subjects(evaluation, _MIN_LOW_SCORE))
    cluster_indexes = evaluation.clusters.cluster_indexes
    extended = {index: list(entries) for index, entries in subjects.items()}
    for class_index, entries in extended.items():
        if _MIN_DETECTED_COUNT <= len(entries) < subject_count:
            used = {cluster_indexes[subject.image_index] for subject in entries}
            candidates = low_score_subjects.get(class_index, [])
            unused = [subject for subject in candidates if cluster_indexes[subject.image_index] not in used]
            entries += unused[: subject_count - len(entries)]
    return extended


def select_negative_images(evaluation: Evaluation, class_index: int) -> list[int]:
    """Return the indexes of the distinct images without the class, in a seeded order."""
    samples = evaluation.dataset.samples
    return [
        index
        for index in np.random.default_rng(evaluation.seed).permutation(len(samples)).tolist()
        if class_index not in samples[index].present_classes and samples[index].duplicate_of is None
    ]
