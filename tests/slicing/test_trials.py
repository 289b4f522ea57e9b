import numpy as np
from support.slice_datasets import draw_items

from auditor.slicing.edits import Warp
from auditor.slicing.trials import Trial, TrialRunner


def test_run_groups_stops_at_budget_and_repeats_no_trial():
    scored_trials = []

    def score_trials(trials):
        scored_trials.extend(trials)
        return np.zeros(len(trials))

    runner = TrialRunner(draw_items(np.random.default_rng(0), items_per_image=1), score_trials, 10)
    groups = [[Trial(row, Warp(degrees=degrees)) for degrees in (90, 180)] for row in range(20)]

    assert [runner.run_groups(groups, fraction) for fraction in (0.5, 1, 1)] == [2, 5, 5]
    assert scored_trials == [trial for group in groups[:5] for trial in group]
