"""The fraction of its score that an object retains when its background is erased."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.subjects import Subject, SubjectsByClass
from auditor.core.estimate import Estimate
from auditor.interventions.context_removal import BackgroundRemovalItem, BackgroundRemovalScores
from auditor.stats.bootstrap import clip_interval, compute_bootstrap_interval, draw_bootstrap_weights

_MIN_IMAGE_COUNT = 8
_MAX_IMAGE_COUNT = 20
_MAX_CLASS_COUNT = 12


class BackgroundRetention(NamedTuple):
    class_index: int
    retention: Estimate
    image_count: int


def measure_background_retention(
    context: CheckContext, subjects: SubjectsByClass, image_budget: int
) -> list[BackgroundRetention]:
    """Measure the most frequent classes on at most `image_budget` subjects, and return the lowest retention first.

    A flat background is out of distribution and has no valid control, so this ranks classes and produces no finding.
    """
    boxed_subjects = {
        class_index: [subject for subject in class_subjects if subject.annotation_indexes]
        for class_index, class_subjects in subjects.items()
    }
    class_indexes = [index for index in boxed_subjects if len(boxed_subjects[index]) >= _MIN_IMAGE_COUNT]
    class_indexes.sort(key=lambda index: -len(boxed_subjects[index]))
    class_indexes = class_indexes[: min(_MAX_CLASS_COUNT, image_budget // _MIN_IMAGE_COUNT)]
    selected = {
        index: boxed_subjects[index][: min(image_budget // len(class_indexes), _MAX_IMAGE_COUNT)]
        for index in class_indexes
    }
    results = iter(remove_backgrounds(context, itertools.chain(*selected.values()), "Removing backgrounds"))
    retentions = []
    for class_index, class_subjects in selected.items():
        image_count = len(class_subjects)
        scores = np.array(list(itertools.islice(results, image_count)))
        original_sums, remaining_sums = scores.T @ draw_bootstrap_weights(image_count, context.seed)
        retention = compute_bootstrap_interval(
            remaining_sums / np.maximum(original_sums, 1e-9), image_count, is_bounded=False
        )
        retentions.append(BackgroundRetention(class_index, clip_interval(retention, 0), image_count))
    return sorted(retentions, key=lambda entry: entry.retention.value)


def remove_backgrounds(
    context: CheckContext, subjects: Iterable[Subject], description: str
) -> list[BackgroundRemovalScores]:
    """Score each subject with and without its background. `description` labels the progress bar."""
    evaluation = context.evaluation
    items = [
        BackgroundRemovalItem(
            context.require_image(subject.image_index),
            evaluation.class_map,
            evaluation.dataset.samples[subject.image_index].annotations,
            subject.annotation_indexes,
        )
        for subject in subjects
    ]
    return context.executor.run(context.require_engine(), items, description)
