"""Tests a mark that recurs exactly, and whose effect is too small to show in one image, by its mean effect."""

import itertools
import math
from typing import ClassVar

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.local_cues import (
    MIN_SUBJECT_COUNT,
    CueTransfer,
    CueTrial,
    LocalCueResult,
    run_searches,
    run_transfers,
)
from auditor.core.arrays import Floats
from auditor.interventions.cue_search import CueSearchItem, MarkErasureItem
from auditor.stats.significance import apply_holm_correction, run_paired_t_test

_MIN_MEAN_EFFECT = math.log(2)
"""In log-odds. A mark that a model was never trained on has an effect too, with a standard deviation of about 0.3."""
_MAX_EFFECT = 2.0
"""Effects are clipped to it, so that a few images cannot carry the mean."""
_SUBJECT_QUERY_COUNT = 8
"""For an erasure, a transfer and its controls."""


class FaintMarkTrial(CueTrial):
    """Its sites are not selected for their effect."""

    search_item_type: ClassVar[type[CueSearchItem]] = MarkErasureItem

    @property
    def effects(self) -> Floats:
        """For each transfer, the mean of the loss from erasing the mark and the gain from another copy of it."""
        effects = [
            (site.effect + result.with_cue - np.mean(result.with_controls)) / 2
            for _, site, _, result in self.transfers.values()
        ]
        return np.clip(effects, -_MAX_EFFECT, _MAX_EFFECT)

    @property
    def p_value(self) -> float:
        return run_paired_t_test(self.effects).p_value

    @property
    def restored_transfers(self) -> list[CueTransfer]:
        return list(itertools.compress(self.transfers.values(), self.effects > 0))

    @property
    def measured_transfers(self) -> list[CueTransfer]:
        return list(self.transfers.values())


def find_faint_marks(context: CheckContext, result: LocalCueResult) -> list[FaintMarkTrial]:
    """Test the distinct marks that `result` does not confirm, within its remaining budget."""
    trials = []
    query_budget = result.remaining_query_count
    for trial in result.trials:
        marks = [mark for mark in trial.marks if mark.is_distinct]
        query_count = _SUBJECT_QUERY_COUNT * len(trial.subjects)
        if marks and trial not in result.confirmed and query_count <= query_budget:
            trials.append(FaintMarkTrial(trial.class_index, trial.subjects, marks))
            query_budget -= query_count
    run_searches(context, {trial: len(trial.subjects) for trial in trials}, "Erasing recurring marks")
    run_transfers(context, trials)
    # Another class's objects can recur exactly too, and a dependence on them is a matter for `context`.
    trials = [trial for trial in trials if len(trial.transfers) >= MIN_SUBJECT_COUNT and not trial.is_hosted]
    significant = itertools.compress(trials, apply_holm_correction([trial.p_value for trial in trials]))
    return [trial for trial in significant if trial.effects.mean() >= _MIN_MEAN_EFFECT]
