"""Tests whether the model needs a color cast, brightness, sharpness or border that is typical of a class's images."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.subjects import (
    Subject,
    SubjectsByClass,
    get_item_arguments,
    measure_area_fraction,
    select_negative_images,
)
from auditor.core.arrays import Bools, Floats
from auditor.datasets import Sample
from auditor.interventions.global_cues import (
    GlobalCue,
    GlobalCueItem,
    GlobalCueScores,
    GlobalCueType,
    ImageStatistics,
    ImageStatisticsItem,
)
from auditor.interventions.subject_probe import to_scores
from auditor.stats.significance import SIGNIFICANCE_LEVEL, apply_holm_correction, run_paired_t_test

_MIN_EFFECT = 0.65
"""The fall in the logarithm of the score. Log-odds would also count a harmless fall from 0.999 to 0.99."""
_MIN_CLEAR_CUE_EFFECT = 0.45
"""For a cue with `_CLEAR_SEPARATION`, if boxes keep the edit off the object."""
_MIN_SHARPNESS_EFFECT_WITHOUT_BOXES = 0.8
"""No edit restores blurred detail or undoes clipping, so removal leaves artifacts on the object."""
_MAX_LOW_SCORE = 0.5
_MIN_SUBJECT_COUNT = 5
_MAX_SUBJECT_COUNT = 14
_MAX_SUBJECT_FRACTION = 0.5
"""Of the image's area."""
_SCREENING_COUNT = 2
_MIN_REFERENCE_COUNT = 5
_MAX_REFERENCE_COUNT = 100
_MIN_SEPARATION = 0.8
"""The fraction of other images that the class's median level must exceed."""
_MIN_SEPARATION_WITHOUT_BOXES = 0.9
_CLEAR_SEPARATION = 0.97
"""Above it, a cue is tested in full whatever the screening shows."""
_REMOVAL_QUANTILE = 0.4
_INSERTION_COUNT = 40
_MIN_INSERTION_EFFECT = 0.3
_MAX_INSERTION_EFFECT = 2.0
"""In log-odds. Effects are clipped to it, since a detection that appears or vanishes is an outlier."""
_MIN_RESPONSIVE_COUNT = 15
_MAX_CONTROL_FRACTION = 0.25
_MIN_TWO_WAY_REMOVAL_EFFECT = 0.9
_MIN_TWO_WAY_INSERTION_EFFECT = 0.6
"""Both are in log-odds."""
_MAX_TWO_WAY_SCORE_RATIO = 2 / 3
"""Of the mean score without the cue to that with it. A model with no shortcut can lose a quarter to such an edit."""


@dataclass(eq=False)
class GlobalCueTrial:
    """The evidence on one class and cue, as it accumulates."""

    class_index: int
    cue: GlobalCue
    subjects: Sequence[Subject]
    separation: float
    class_level: float
    reference_level: float
    removals: dict[Subject, GlobalCueScores] = field(default_factory=dict)
    insertions: dict[Subject, GlobalCueScores] = field(default_factory=dict)

    @property
    def is_clear(self) -> bool:
        return self.separation >= _CLEAR_SEPARATION

    @property
    def min_effect(self) -> float:
        if self.subjects[0].annotation_indexes:
            return _MIN_CLEAR_CUE_EFFECT if self.is_clear else _MIN_EFFECT
        return _MIN_SHARPNESS_EFFECT_WITHOUT_BOXES if self.cue.cue_type is GlobalCueType.SHARPNESS else _MIN_EFFECT

    @property
    def removal_effects(self) -> Floats:
        """The fall in the logarithm of each subject's score."""
        return _compute_log_ratios([(scores.original, scores.edited) for scores in self.removals.values()])

    @property
    def control_effects(self) -> Floats:
        return _compute_log_ratios([(scores.original, scores.control) for scores in self.removals.values()])

    @property
    def has_large_effect(self) -> bool:
        """Whether removing the cue costs much, and more than the control, which degrades the image as much."""
        # Doubling an extreme cue ruins the image, so that the control says nothing.
        is_specific = np.median(self.removal_effects - self.control_effects) > 0 or self.is_clear
        # Any edit moves a low score by a large factor, so the effect must also hold without the low scores.
        effect = min(np.median(self.removal_effects), np.median(self.removal_effects[self._is_high_score]))
        return bool(effect >= self.min_effect and is_specific)

    @property
    def has_log_odds_effect(self) -> bool:
        """Whether removing a clear cue lowers the log-odds of the high scores. That counts only with an insertion.

        It is the only sign where many scores are saturated, or where removing the cue reveals the objects that it hid.
        """
        original, edited, _ = np.array(list(self.removals.values())).T
        effects = (original - edited)[self._is_high_score]
        return bool(
            self.is_clear
            and to_scores(edited).mean() <= _MAX_TWO_WAY_SCORE_RATIO * to_scores(original).mean()
            and np.median(effects) >= _MIN_TWO_WAY_REMOVAL_EFFECT
            and run_paired_t_test(effects).p_value <= SIGNIFICANCE_LEVEL
        )

    @property
    def two_way_p_value(self) -> float:
        """For a rise on insertion above both the original and the control. It is 1 if either rise is small."""
        tests = [run_paired_t_test(effects) for effects in self._list_insertion_effects()]
        is_large = tests and min(test.mean.value for test in tests) >= _MIN_TWO_WAY_INSERTION_EFFECT
        return max(test.p_value for test in tests) if is_large else 1.0

    @property
    def _is_high_score(self) -> Bools:
        originals = to_scores([scores.original for scores in self.removals.values()])
        return np.asarray(originals >= min(float(np.median(originals)), _MAX_LOW_SCORE))

    @property
    def is_insertion_effective(self) -> bool:
        """Whether the cue raises the class's score in other images, above the original's or the control's.

        The edit also degrades those images, so a decisive removal needs only a rise and not a significant one. A
        detector that proposes the class in few of them, as after NMS, cannot contradict a removal.
        """
        all_effects = self._list_insertion_effects()
        has_inert_control = np.median(self.control_effects) <= _MAX_CONTROL_FRACTION * np.median(self.removal_effects)
        is_decisive = has_inert_control and self.is_clear
        for mean, p_value in map(run_paired_t_test, all_effects):
            if mean.value > 0 if is_decisive else mean.value >= _MIN_INSERTION_EFFECT and p_value < SIGNIFICANCE_LEVEL:
                return True
        return not all_effects

    def _list_insertion_effects(self) -> list[Floats]:
        """Return the rises in log-odds above the original and above the control, or neither if few images respond."""
        if len(self.insertions) < _MIN_SUBJECT_COUNT:
            return []
        original, edited, control = np.array(list(self.insertions.values())).T
        is_responsive = (edited != original) | (edited != control)
        if is_responsive.sum() < min(_MIN_RESPONSIVE_COUNT, len(edited) / 2):
            return []
        return list(
            (edited - [original, control])[:, is_responsive].clip(-_MAX_INSERTION_EFFECT, _MAX_INSERTION_EFFECT)
        )

    def build_item(self, context: CheckContext, subject: Subject, *, is_insertion: bool = False) -> GlobalCueItem:
        level = self.class_level if is_insertion else self.reference_level
        return GlobalCueItem(*get_item_arguments(context, self.class_index, subject), self.cue, level, is_insertion)


class GlobalCueResult(NamedTuple):
    trials: tuple[GlobalCueTrial, ...]
    confirmed: tuple[GlobalCueTrial, ...]
    covered_class_indexes: frozenset[int]


def find_global_cues(context: CheckContext, subjects: SubjectsByClass, query_budget: int) -> GlobalCueResult:
    """Test the statistics that set a class's images apart, the clearest first, as far as `query_budget` allows."""
    samples = context.evaluation.dataset.samples
    selected = {
        index: select_editable_subjects(samples, entries)
        for index, entries in subjects.items()
        if len(entries) >= _MIN_SUBJECT_COUNT
    }
    random_indexes = np.random.default_rng(context.seed).permutation(len(samples))[:_MAX_REFERENCE_COUNT].tolist()
    image_indexes = sorted(
        {*random_indexes, *(entry.image_index for entries in selected.values() for entry in entries)}
    )
    items = [ImageStatisticsItem(context.require_image(index)) for index in image_indexes]
    results = context.executor.run(context.require_engine(), items, "Measuring images")
    statistics = dict(zip(image_indexes, results, strict=True))

    candidates: list[GlobalCueTrial] = []
    covered_class_indexes = set()
    for class_index, entries in selected.items():
        references = [
            statistics[index] for index in random_indexes if class_index not in samples[index].present_classes
        ]
        if len(references) >= _MIN_REFERENCE_COUNT:
            covered_class_indexes.add(class_index)
            candidates += _propose_cues(class_index, entries, statistics, references)
    candidates.sort(key=lambda trial: -trial.separation)
    trials = candidates[: query_budget // 2 // (3 * _SCREENING_COUNT)]
    _run_edits(context, {trial: trial.subjects[:_SCREENING_COUNT] for trial in trials})

    suspects = [trial for trial in trials if trial.removal_effects.max() >= trial.min_effect or trial.is_clear]
    suspects.sort(key=lambda trial: (not trial.is_clear, -trial.removal_effects.mean()))
    tested = suspects[: (query_budget - 3 * _SCREENING_COUNT * len(trials)) // (4 * _MAX_SUBJECT_COUNT)]
    _run_edits(context, {trial: trial.subjects[_SCREENING_COUNT:] for trial in tested})
    large = [trial for trial in tested if trial.has_large_effect]
    significance = apply_holm_correction([run_paired_t_test(trial.removal_effects).p_value for trial in large])
    significant = list(itertools.compress(large, significance))
    sensitive = [trial for trial in tested if trial.has_log_odds_effect]
    negatives = {trial: _select_negatives(context, trial, statistics) for trial in (*significant, *sensitive)}
    _run_edits(context, negatives, is_insertion=True)
    two_way = tuple(itertools.compress(sensitive, apply_holm_correction([x.two_way_p_value for x in sensitive])))
    confirmed = tuple(dict.fromkeys([*(trial for trial in significant if trial.is_insertion_effective), *two_way]))

    undecided = [*candidates[len(trials) :], *suspects[len(tested) :], *large, *sensitive]
    covered_class_indexes.difference_update(trial.class_index for trial in undecided)
    return GlobalCueResult(tuple(trials), confirmed, frozenset(covered_class_indexes))


def select_editable_subjects(samples: Sequence[Sample], subjects: Sequence[Subject]) -> list[Subject]:
    """Omit the subjects that cover most of their image, if enough others remain, since edits spare their boxes."""
    fractions = [measure_area_fraction(samples[subject.image_index], subject) or 0 for subject in subjects]
    max_fraction = max(_MAX_SUBJECT_FRACTION, sorted(fractions)[:_MIN_SUBJECT_COUNT][-1])
    return list(itertools.compress(subjects, np.less_equal(fractions, max_fraction)))[:_MAX_SUBJECT_COUNT]


def _compute_log_ratios(log_odds_pairs: Sequence[tuple[float, float]]) -> Floats:
    first, second = to_scores(np.array(log_odds_pairs).T)
    return np.asarray(np.log(first / second))


def _propose_cues(
    class_index: int,
    subjects: Sequence[Subject],
    statistics: Mapping[int, ImageStatistics],
    references: Sequence[ImageStatistics],
) -> Iterator[GlobalCueTrial]:
    class_statistics = [statistics[subject.image_index] for subject in subjects]
    class_color, reference_color = (
        np.median([entry.mean_color for entry in group], axis=0) for group in (class_statistics, references)
    )
    chroma = class_color - reference_color - (class_color - reference_color).mean()
    cues = [
        GlobalCue(GlobalCueType.COLOR_CAST, tuple((chroma / max(float(np.linalg.norm(chroma)), 1e-6)).tolist())),
        *(GlobalCue(GlobalCueType.BRIGHTNESS, (sign / 3**0.5,) * 3) for sign in (1, -1)),
        *(GlobalCue(GlobalCueType.SHARPNESS, (sign,)) for sign in (1, -1)),
        GlobalCue(
            GlobalCueType.BORDER,
            tuple(np.median([entry.ring_color for entry in class_statistics], axis=0).tolist()),
            tuple(np.median([entry.border_widths for entry in class_statistics], axis=0).tolist()),
        ),
    ]
    min_separation = _MIN_SEPARATION if subjects[0].annotation_indexes else _MIN_SEPARATION_WITHOUT_BOXES
    for cue in cues:
        class_level = float(np.median(list(map(cue.get_level, class_statistics))))
        reference_levels = np.array(list(map(cue.get_level, references)))
        if (separation := float(np.mean(reference_levels < class_level))) >= min_separation:
            reference_level = float(np.quantile(reference_levels, _REMOVAL_QUANTILE))
            yield GlobalCueTrial(class_index, cue, subjects, separation, class_level, reference_level)


def _select_negatives(
    context: CheckContext, trial: GlobalCueTrial, statistics: Mapping[int, ImageStatistics]
) -> list[Subject]:
    """Return images that have neither the class nor the cue."""
    max_level = (trial.class_level + 2 * trial.reference_level) / 3
    return [
        Subject(index, ())
        for index in select_negative_images(context.evaluation, trial.class_index)
        if index in statistics and trial.cue.get_level(statistics[index]) <= max_level
    ][:_INSERTION_COUNT]


def _run_edits(
    context: CheckContext, subjects: Mapping[GlobalCueTrial, Sequence[Subject]], *, is_insertion: bool = False
) -> None:
    requests = [(trial, subject) for trial, entries in subjects.items() for subject in entries]
    items = [trial.build_item(context, subject, is_insertion=is_insertion) for trial, subject in requests]
    results = context.executor.run(context.require_engine(), items, "Testing global cues")
    for (trial, subject), scores in zip(requests, results, strict=True):
        (trial.insertions if is_insertion else trial.removals)[subject] = scores
