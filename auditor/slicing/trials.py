"""Scores edited items within a query budget, and defines what counts as a response to an edit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.slicing.baseline import BaselineModel
from auditor.slicing.candidates import Criterion
from auditor.slicing.edits import Edit
from auditor.slicing.items import DescribedItems

MIN_EFFECT = float(np.log(1.6))
"""The change in the logarithm of a score that counts as a response."""
_MIN_CONTAINED_FRACTION = 0.5
_PASSING_SCORE_QUANTILE = 0.1
_SCORE_OFFSET_FRACTION = 0.15
"""Of the passing score. It is added to every score, so that ratios of negligible scores are not effects."""
_RESTORED_SCORE_FRACTION = 0.7
_MIN_SUBJECT_SCORE_FRACTION = 0.6
_MAX_FAILURE_SCORE_FRACTION = 0.8
_NEAR_PASSING_WEIGHT = 0.3
"""For the rank of a failure whose score is too near the passing score to rise by `MIN_EFFECT`."""


class Trial(NamedTuple):
    row: int
    edit: Edit


class EditExample(NamedTuple):
    item_index: int
    """Into the evaluation's `item_outcomes`."""
    edit: Edit
    edited_score: float


class EditEffect(NamedTuple):
    """How the scores in distinct images responded to an edit."""

    trial_count: int
    response_count: int
    original_score: float
    """The median over the responses, as is `edited_score`."""
    edited_score: float
    example: EditExample


@dataclass(frozen=True, eq=False)
class Confirmation:
    """A blind spot that edits of the input confirm."""

    class_index: int | None
    criterion: Criterion
    member_rows: Ints
    """In distinct images."""
    example_rows: Ints
    """Failures among the members, from the clearest."""
    removal: EditEffect | None
    """Of removing the attribute from incorrect members. None if that does not restore their scores."""
    insertion: EditEffect | None
    """Of giving it to other items. None if that does not lower their scores, or was not tried."""
    p_value: float
    """Adjusted for every hypothesis that was tested on the same images."""


def is_contained(rows: Ints, member_rows: Ints) -> bool:
    """Whether enough of `rows` are members of a slice that they only repeat it."""
    return bool(np.isin(rows, member_rows).mean() >= _MIN_CONTAINED_FRACTION)


class TrialRunner:
    """Runs each trial once.

    Args:
        items: The items that a trial's `row` indexes. At least one must be correct.
        score_trials: Returns the score of each trial's item in its edited image.
        max_query_count: The budget. Trials of one image with equal edits count as one query.
    """

    def __init__(
        self, items: DescribedItems, score_trials: Callable[[Sequence[Trial]], Floats], max_query_count: int
    ) -> None:
        self.items = items
        self.max_query_count = max_query_count
        self.query_count = 0
        self.passing_score = float(np.quantile(items.scores[items.is_correct], _PASSING_SCORE_QUANTILE))
        """About the lowest score of a correct item, also for a classifier that has no threshold."""
        self._offset = max(_SCORE_OFFSET_FRACTION * self.passing_score, 1e-9)
        self.is_subject: Bools = items.scores >= _MIN_SUBJECT_SCORE_FRACTION * self.passing_score
        """Whether each item's score is high enough for an edit to lower it."""
        self.is_failure: Bools = ~items.is_correct | (items.scores < _MAX_FAILURE_SCORE_FRACTION * self.passing_score)
        """It includes a classifier's items that are correct only because no other class has a higher score."""
        baseline, is_training = BaselineModel(items), np.ones(len(items), bool)
        outcomes = items.compute_outcomes()
        self.deficits: Floats = baseline.predict_outcomes(outcomes, is_training) - outcomes
        """How far each item's outcome is below the one that its class and size predict."""
        self._restorability = baseline.predict_outcomes(items.is_correct, is_training)
        self._restorability *= np.sqrt(np.minimum(items.scores, self.passing_score / 2) + self._offset / 4)
        self._restorability[items.scores >= _MAX_FAILURE_SCORE_FRACTION * self.passing_score] *= _NEAR_PASSING_WEIGHT
        self._score_trials = score_trials
        self._scores: dict[Trial, float] = {}

    def run_groups(self, groups: Iterable[Sequence[Trial]], budget_fraction: float) -> int:
        """Run the first `groups` that keep the total within `budget_fraction` of the budget, and return their count."""
        trials: dict[Trial, None] = {}
        queries = set[tuple[int, Edit]]()
        group_count = 0
        for group in groups:
            new_trials = [trial for trial in group if trial not in self._scores]
            new_queries = {(int(self.items.image_indexes[row]), edit) for row, edit in new_trials} - queries
            if self.query_count + len(queries) + len(new_queries) > budget_fraction * self.max_query_count:
                break
            trials |= dict.fromkeys(new_trials)
            queries |= new_queries
            group_count += 1
        if trials:
            self._scores.update(zip(trials, self._score_trials(list(trials)).tolist(), strict=True))
        self.query_count += len(queries)
        return group_count

    def get_scores(self, trials: Sequence[Trial]) -> Floats:
        return np.array([self._scores[trial] for trial in trials])

    def to_log_scores(self, scores: Floats) -> Floats:
        return np.asarray(np.log(scores + self._offset))

    def compute_effects(self, trials: Sequence[Trial]) -> Floats:
        """Return the change in the logarithm of each item's score."""
        original_scores = self.items.scores[[trial.row for trial in trials]]
        return np.asarray(self.to_log_scores(self.get_scores(trials)) - self.to_log_scores(original_scores))

    def is_passing(self, trials: Sequence[Trial]) -> Bools:
        """Return whether each edited score is near or above that of a correct item."""
        return np.asarray(self.get_scores(trials) >= _RESTORED_SCORE_FRACTION * self.passing_score)

    def rank_failures(self, rows: Ints, last_weight: float = 1) -> Ints:
        """Return the failures in `rows`: first those that the model should find, and that it gives some score.

        A `last_weight` under 1 favors the earlier rows, linearly.
        """
        rows = rows[self.is_failure[rows]]
        keys = self._restorability[rows] * np.linspace(1, last_weight, len(rows))
        return np.asarray(rows[np.argsort(-keys, kind="stable")])

    def summarize_responses(self, responses: Sequence[Trial], trial_count: int) -> EditEffect:
        """The first of `responses` is the example."""
        original_score = float(np.median(self.items.scores[[trial.row for trial in responses]]))
        scores = self.get_scores(responses)
        example = EditExample(int(self.items.item_indexes[responses[0].row]), responses[0].edit, float(scores[0]))
        return EditEffect(trial_count, len(responses), original_score, float(np.median(scores)), example)
