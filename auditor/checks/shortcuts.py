"""Whether a model recognizes a class by a cue that is not the object: a marker, a watermark or an image's look."""

import enum
from collections.abc import Container, Iterable, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.class_averages import ClassAverage, compute_class_averages
from auditor.checks.faint_marks import find_faint_marks
from auditor.checks.global_cues import GlobalCueTrial, find_global_cues
from auditor.checks.local_cues import CueTransfer, CueTrial, find_local_cues
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.subjects import (
    Subject,
    append_low_score_subjects,
    find_subjects,
    get_item_arguments,
    rank_subjects,
    select_negative_images,
)
from auditor.core.arrays import Floats
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.interventions.cue_transfer import CueInsertionItem
from auditor.interventions.global_cues import GlobalCueType
from auditor.interventions.subject_probe import to_scores
from auditor.stats.significance import SIGNIFICANCE_LEVEL, run_paired_t_test

_MIN_QUERY_BUDGET = 200
_LOCAL_BUDGET_FRACTION = 0.55
_GLOBAL_BUDGET_FRACTION = 0.15
_MAX_SUBJECT_THRESHOLD = 0.3
_MIN_SUBJECT_COUNT = 10
_MAX_INSERTION_COUNT = 30
_MIN_DROP = 0.1
_CRITICAL_RELATIVE_DROP = 0.6
_RESIDUAL_QUANTILE = 0.9


class ShortcutsReason(enum.Enum):
    BUDGET_TOO_SMALL = enum.auto()
    TOO_FEW_SUBJECTS = enum.auto()


class CuePlacement(enum.Enum):
    OFF_OBJECT = enum.auto()
    ON_OBJECT = enum.auto()
    UNKNOWN = enum.auto()
    """The dataset has no boxes."""


class ScoreDrop(NamedTuple):
    """The scores of some subjects with a cue and without it."""

    with_cue: Floats
    without_cue: Floats

    @property
    def mean(self) -> Estimate:
        return run_paired_t_test(self.with_cue - self.without_cue).mean

    @property
    def is_material(self) -> bool:
        """Whether the scores fall enough to matter, or their higher half does, if the others have little to lose."""
        drops = self.with_cue - self.without_cue
        return bool(max(drops.mean(), drops[self.with_cue >= np.median(self.with_cue)].mean()) >= _MIN_DROP)

    @property
    def severity(self) -> Severity:
        is_critical = self.mean.value >= _CRITICAL_RELATIVE_DROP * self.with_cue.mean()
        return Severity.CRITICAL if is_critical else Severity.MAJOR


@dataclass(frozen=True, eq=False)
class CueInsertion:
    """The effect of pasting a cue into images without its class, against that of a control patch."""

    false_positive_rate: float
    control_false_positive_rate: float
    causes_false_positives: bool
    example_item: CueInsertionItem
    """The image with the largest effect."""
    example_score: float


@dataclass(frozen=True, eq=False)
class LocalShortcut:
    trial: CueTrial
    transfers: tuple[CueTransfer, ...]
    """Those that restored the score, with the clearest first."""
    drop: ScoreDrop
    insertion: CueInsertion | None
    """None if every image has the class."""
    placement: CuePlacement
    severity: Severity


@dataclass(frozen=True, eq=False)
class GlobalShortcut:
    trial: GlobalCueTrial
    drop: ScoreDrop
    severity: Severity


@dataclass(frozen=True, eq=False)
class ShortcutsResult:
    local_shortcuts: tuple[LocalShortcut, ...]
    global_shortcuts: tuple[GlobalShortcut, ...]
    local_trials: tuple[CueTrial, ...]
    covered_class_indexes: tuple[int, ...]
    """The classes without a finding in which either type of cue would have been found."""
    untested_class_indexes: tuple[int, ...]
    """The other labeled classes without a finding."""
    averages: tuple[ClassAverage, ...]


def check_shortcuts(context: CheckContext, class_indexes: Container[int] | None = None) -> ShortcutsResult:
    """With `class_indexes`, test only those classes and omit the class averages, as to repeat a finding's test."""
    query_budget = context.get_query_budget("shortcuts")
    if query_budget < _MIN_QUERY_BUDGET:
        raise NotAssessedError(ShortcutsReason.BUDGET_TOO_SMALL)
    evaluation = context.evaluation
    thresholds = evaluation.thresholds.limit_values(_MAX_SUBJECT_THRESHOLD)
    found_subjects = find_subjects(evaluation.with_thresholds(thresholds))
    subjects = append_low_score_subjects(evaluation, rank_subjects(evaluation, found_subjects), _MIN_SUBJECT_COUNT)
    local_budget = int(_LOCAL_BUDGET_FRACTION * query_budget)
    global_budget = int(_GLOBAL_BUDGET_FRACTION * query_budget)
    if class_indexes is not None:
        subjects = {index: entries for index, entries in subjects.items() if index in class_indexes}
    local_result = find_local_cues(context, subjects, local_budget)
    if not local_result.trials:
        raise NotAssessedError(ShortcutsReason.TOO_FEW_SUBJECTS)
    global_result = find_global_cues(context, subjects, global_budget)

    local_shortcuts = _select_local_shortcuts(context, local_result.confirmed)
    marked_indexes = {shortcut.trial.class_index for shortcut in local_shortcuts}
    global_shortcuts = _select_global_shortcuts(global_result.confirmed, marked_indexes)
    # A faint mark cannot explain the large effect of a global cue, so it is added after those are selected.
    local_shortcuts += _select_local_shortcuts(context, find_faint_marks(context, local_result))
    accused_trials = {shortcut.trial.class_index: shortcut.trial for shortcut in local_shortcuts}
    accused_indexes = {*accused_trials, *(shortcut.trial.class_index for shortcut in global_shortcuts)}
    covered_indexes = {trial.class_index for trial in local_result.trials if trial.is_covered}
    covered_indexes = (covered_indexes & global_result.covered_class_indexes) - accused_indexes
    labeled_indexes = set(np.flatnonzero(evaluation.class_support).tolist())
    average_budget = query_budget - local_budget - global_budget
    return ShortcutsResult(
        local_shortcuts=tuple(local_shortcuts),
        global_shortcuts=tuple(global_shortcuts),
        local_trials=tuple(accused_trials.get(trial.class_index, trial) for trial in local_result.trials),
        covered_class_indexes=tuple(sorted(covered_indexes)),
        untested_class_indexes=tuple(sorted(labeled_indexes - covered_indexes - accused_indexes)),
        averages=tuple(
            compute_class_averages(context, found_subjects, average_budget) if class_indexes is None else ()
        ),
    )


def _select_local_shortcuts(context: CheckContext, trials: Iterable[CueTrial]) -> list[LocalShortcut]:
    """A mark that costs little is reported only if it recurs exactly, as minor."""
    shortcuts = [_assess_local_cue(context, trial) for trial in trials]
    return [
        shortcut if _is_material(shortcut) else replace(shortcut, severity=Severity.MINOR)
        for shortcut in shortcuts
        if _is_material(shortcut) or shortcut.trial.has_distinct_mark
    ]


def _select_global_shortcuts(trials: Iterable[GlobalCueTrial], marked_indexes: Set[int]) -> list[GlobalShortcut]:
    """An edit of the whole image also changes a mark or a border, so a class that has one gets no other global cue."""
    shortcuts = [shortcut for shortcut in map(_assess_global_cue, trials) if shortcut.drop.is_material]
    borders = [shortcut for shortcut in shortcuts if shortcut.trial.cue.cue_type is GlobalCueType.BORDER]
    explained_indexes = marked_indexes | {shortcut.trial.class_index for shortcut in borders}
    return [*borders, *(shortcut for shortcut in shortcuts if shortcut.trial.class_index not in explained_indexes)]


def _is_material(shortcut: LocalShortcut) -> bool:
    return shortcut.drop.is_material or bool(shortcut.insertion and shortcut.insertion.causes_false_positives)


def _assess_global_cue(trial: GlobalCueTrial) -> GlobalShortcut:
    original, edited, _ = np.array(list(trial.removals.values())).T
    drop = ScoreDrop(to_scores(original), to_scores(edited))
    has_boxes = bool(trial.subjects[0].annotation_indexes)
    return GlobalShortcut(trial, drop, drop.severity if has_boxes else Severity.MAJOR)


def _assess_local_cue(context: CheckContext, trial: CueTrial) -> LocalShortcut:
    transfers = sorted(
        trial.restored_transfers,
        key=lambda transfer: (bool(transfer.site.erased_regions), -transfer.result.similarity),
    )
    log_odds = np.array([(entry.site.with_cue, entry.site.without_cue) for entry in trial.measured_transfers])
    drop = ScoreDrop(*to_scores(log_odds.T))
    insertion = _measure_insertion(context, trial.class_index, transfers[0])
    if not transfers[0].subject.annotation_indexes:
        # If nothing else in the images supports the class, the spot may be the object itself, such as a defect.
        evaluation = context.evaluation
        other_scores = evaluation.image_scores[select_negative_images(evaluation, trial.class_index), trial.class_index]
        has_other_evidence = len(other_scores) and np.median(drop.without_cue) > np.quantile(
            other_scores, _RESIDUAL_QUANTILE
        )
        placement = CuePlacement.UNKNOWN
        severity = Severity.MAJOR if has_other_evidence or trial.is_peripheral else Severity.MINOR
    elif trial.is_on_object:
        placement = CuePlacement.ON_OBJECT
        severity = Severity.MAJOR if trial.has_distinct_mark else Severity.MINOR
    else:
        placement = CuePlacement.OFF_OBJECT
        severity = Severity.CRITICAL if insertion and insertion.causes_false_positives else drop.severity
    return LocalShortcut(trial, tuple(transfers), drop, insertion, placement, severity)


def _measure_insertion(context: CheckContext, class_index: int, transfer: CueTransfer) -> CueInsertion | None:
    site = transfer.site
    items = [
        CueInsertionItem(
            *get_item_arguments(context, class_index, Subject(image_index, ())),
            (site.patch, site.control_patches[0]),
            site.center_xy,
            context.seed,
        )
        for image_index in select_negative_images(context.evaluation, class_index)[:_MAX_INSERTION_COUNT]
    ]
    if not items:
        return None
    scores, control_scores = to_scores(
        np.array(context.executor.run(context.require_engine(), items, "Pasting a cue")).T
    )
    threshold = context.evaluation.thresholds.get_value(class_index)
    is_false_positive = scores >= threshold
    is_control_false_positive = control_scores >= threshold
    _, p_value = run_paired_t_test(is_false_positive.astype(float) - is_control_false_positive)
    example_index = int((scores - control_scores).argmax())
    return CueInsertion(
        false_positive_rate=float(is_false_positive.mean()),
        control_false_positive_rate=float(is_control_false_positive.mean()),
        causes_false_positives=p_value <= SIGNIFICANCE_LEVEL,
        example_item=items[example_index],
        example_score=float(scores[example_index]),
    )


CHECK = Check(
    "shortcuts",
    check_shortcuts,
    requirements=(CheckContext.require_labels, CheckContext.require_engine),
    is_causal=True,
)
