"""Each class's saliency averaged over many images (Petsiuk et al., 2021)."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.subjects import Subject, SubjectsByClass, get_scored_annotation_index
from auditor.core.arrays import Floats
from auditor.interventions.aligned_saliency import (
    MASKS_PER_IMAGE,
    AlignedSaliency,
    AlignedSaliencyItem,
)
from auditor.stats.bootstrap import compute_nanmean

CoordinateFrame = Literal["box", "image"]

MIN_AVERAGED_COUNT = 4
_MAX_AVERAGED_COUNT = 16
_MAX_CANDIDATE_COUNT = 8 * _MAX_AVERAGED_COUNT
_NOISE_Z_SCORE = 1.5


class MeanMap(NamedTuple):
    """Both fields have shape `[ALIGNED_SIDE, ALIGNED_SIDE]`."""

    values: Floats
    """In standard deviations. 0 where too few maps are defined."""
    map_counts: Floats


@dataclass(frozen=True, eq=False)
class ClassAverage:
    class_index: int
    averaged_subjects: tuple[Subject, ...]
    maps: AlignedSaliency
    """Each field has a leading axis over `averaged_subjects`."""

    def compute_mean_map(self, frame: CoordinateFrame) -> MeanMap:
        maps = self.maps.in_box_frame if frame == "box" else self.maps.in_image_frame
        map_counts = np.isfinite(maps).sum(axis=0).astype(np.float64)
        is_defined = map_counts >= max(3, len(maps) / 3)
        return MeanMap(np.where(is_defined, np.nan_to_num(compute_nanmean(maps)), 0), map_counts)

    def compute_denoised_map(self, frame: CoordinateFrame) -> Floats:
        """Return the mean map's excess over `_NOISE_Z_SCORE` standard errors."""
        values, map_counts = self.compute_mean_map(frame)
        return np.asarray(np.maximum(values - _NOISE_Z_SCORE / np.sqrt(np.maximum(map_counts, 1)), 0))

    def compute_off_object_fraction(self) -> float:
        """Return the fraction of the saliency in the box's frame that lies off the object."""
        weights = self.compute_denoised_map("box")
        return float((weights * (1 - self.maps.subject_mask.mean(axis=0))).sum() / max(float(weights.sum()), 1e-9))


def compute_class_averages(context: CheckContext, subjects: SubjectsByClass, query_budget: int) -> list[ClassAverage]:
    """Average the maps of each class that has enough subjects, and return those with the most maps first.

    One set of masks serves all the subjects of an image, so `query_budget` limits only the number of images.
    """
    evaluation = context.evaluation
    subjects_by_image = _select_images(subjects, query_budget // MASKS_PER_IMAGE)
    items = [
        AlignedSaliencyItem(
            context.require_image(image_index),
            evaluation.class_map,
            evaluation.dataset.samples[image_index].annotations,
            tuple(
                (class_index, get_scored_annotation_index(evaluation, subject))
                for class_index, subject in image_subjects.items()
            ),
            context.seed,
        )
        for image_index, image_subjects in subjects_by_image.items()
    ]
    results = context.executor.run(context.require_engine(), items, "Looking for shortcuts")
    maps_by_class = defaultdict[int, dict[Subject, AlignedSaliency]](dict)
    for image_subjects, result in zip(subjects_by_image.values(), results, strict=True):
        for (class_index, subject), *fields in zip(image_subjects.items(), *result, strict=True):
            maps_by_class[class_index][subject] = AlignedSaliency(*fields)
    averages = [
        ClassAverage(
            class_index,
            averaged_subjects=tuple(maps),
            maps=AlignedSaliency(*map(np.stack, zip(*maps.values(), strict=True))),
        )
        for class_index, maps in maps_by_class.items()
        if len(maps) >= MIN_AVERAGED_COUNT
    ]
    return sorted(averages, key=lambda average: -len(average.averaged_subjects))


def _select_images(subjects: SubjectsByClass, max_image_count: int) -> dict[int, dict[int, Subject]]:
    """Greedily select the images with the most classes that lack maps. Return subjects by image, then class index."""
    class_indexes = [index for index in subjects if len(subjects[index]) >= MIN_AVERAGED_COUNT]
    class_indexes.sort(key=lambda index: -len(subjects[index]))
    capacities = {}
    candidates = defaultdict[int, dict[int, Subject]](dict)
    for class_index in class_indexes:
        capacities[class_index] = min(_MAX_AVERAGED_COUNT, len(subjects[class_index]))
        for subject in subjects[class_index][:_MAX_CANDIDATE_COUNT]:
            candidates[subject.image_index][class_index] = subject

    selected: dict[int, dict[int, Subject]] = {}
    selected_counts = Counter[int]()
    requested_counts = Counter[int]()

    def count_deficient_classes(image_index: int) -> int:
        return sum(selected_counts[index] <= MIN_AVERAGED_COUNT for index in candidates[image_index])

    # Every class that the budget can serve gets its minimum before any gets more.
    minimum_requests = [index for index in class_indexes for _ in range(MIN_AVERAGED_COUNT + 1)]
    for class_index in minimum_requests + class_indexes * _MAX_AVERAGED_COUNT:
        if len(selected) >= max_image_count:
            break
        requested_counts[class_index] += 1
        if selected_counts[class_index] >= min(requested_counts[class_index], capacities[class_index]):
            continue
        image_indexes = (subject.image_index for subject in subjects[class_index][:_MAX_CANDIDATE_COUNT])
        if unused_indexes := [index for index in image_indexes if index not in selected]:
            image_index = max(unused_indexes, key=count_deficient_classes)
            selected[image_index] = {
                index: subject
                for index, subject in candidates[image_index].items()
                if selected_counts[index] < capacities[index]
            }
            selected_counts.update(selected[image_index].keys())
    return selected
