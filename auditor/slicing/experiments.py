"""Tests hypotheses by editing the input, so that each image gives evidence of its own.

A *removal* gives an incorrect member the attribute's value in the correct items, and should restore its score. An
*insertion* gives a correct item the members' value, and should lower it. One insertion screens every hypothesis,
since a removal also fails on an item that has another cause of failure. The best are then tested on other images, where
each edit must do more than control edits of the same magnitude.
"""

import functools
from collections.abc import Sequence

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.slicing.edits import IDENTITY
from auditor.slicing.hypotheses import Hypothesis
from auditor.slicing.transfer import Property, build_transfer_edit
from auditor.slicing.trials import MIN_EFFECT, Confirmation, Trial, TrialRunner, is_contained

_ERROR_RATE = 0.03
_DONOR_COUNT = 3
_MAX_TRIAL_COUNT = 8
"""Of removals, and of insertions."""
_SECOND_SCREEN_COUNT = 2
_SCREEN_BUDGET_FRACTIONS = (0.5, 0.62)
_EXTENSION_BUDGET_FRACTION = 0.76
_PRIORITY_FRACTION = 0.04
"""This fraction of the hypotheses, the most plausible, enter the second screen whatever the first shows."""
_MAX_SCOPE_TESTED_COUNT = 5
_LAST_MEMBER_WEIGHT = 0.4
"""For the rank of the removal from the least extreme member."""
_MIN_INSERTION_COUNT = 6
_MIN_INSERTION_SCORE_FRACTION = 0.35
"""Of the passing score, for the items that make up `_MIN_INSERTION_COUNT` where too few have a high score."""
_PRIORITY_WEIGHT = 0.04
"""Against the mean effect in the screens."""
_MAX_EFFECT = 1.2
_EFFECT_STEP = 0.05
_MIN_INSERTION_RATE = 0.6
_MIN_REMOVAL_RATE = 0.2
_MIN_SOLE_REMOVAL_COUNT = 4
_MIN_SOLE_REMOVAL_RATE = 0.6
_MIN_SOLE_INSERTION_COUNT = 5
_MIN_SOLE_INSERTION_RATE = 0.75
_MIN_SOLE_INSERTION_Z_SCORE = 1.5


class _Experiment:
    """The trials of one hypothesis, each list from the most informative."""

    def __init__(self, runner: TrialRunner, hypothesis: Hypothesis) -> None:
        items = runner.items
        self.hypothesis = hypothesis
        self._runner = runner
        members, others = hypothesis.member_rows, hypothesis.other_rows
        self._failure_rows = members[runner.is_failure[members]]
        subject_rows = others[runner.is_subject[others]]
        reference_rows = subject_rows[len(subject_rows) // 3 :]
        donor_rows = self._failure_rows[: max(_DONOR_COUNT, len(self._failure_rows) // 2)]
        removal_rows = runner.rank_failures(members, _LAST_MEMBER_WEIGHT)
        self.removals = self._build_trials(removal_rows, reference_rows) if len(subject_rows) else []
        insertion_rows = others[items.scores[others] >= _MIN_INSERTION_SCORE_FRACTION * runner.passing_score]
        insertion_rows = insertion_rows[np.argsort(-items.scores[insertion_rows], kind="stable")]
        insertion_rows = insertion_rows[: max(len(subject_rows), _MIN_INSERTION_COUNT)]
        if hypothesis.is_distinct:  # the highest scores are saturated, and withstand what typical ones do not
            insertion_rows = np.roll(insertion_rows, -(max(len(insertion_rows) - _MAX_TRIAL_COUNT, 0) * 2 // 3))
        # An amplified hue is not the members' own, so it is not used where insertions alone may suffice.
        neutral_rows = None if hypothesis.is_distinct else others
        self.insertions = self._build_trials(insertion_rows, donor_rows, neutral_rows)

    def list_trials(self, count: int = _MAX_TRIAL_COUNT) -> list[Trial]:
        return self.removals[:count] + self.insertions[:count]

    def measure_screen_effects(self, count: int) -> Floats:
        """Return the effects of `list_trials(count)`, as positive if they agree with the hypothesis."""
        effects = self._runner.compute_effects
        return np.concatenate([effects(self.removals[:count]), -effects(self.insertions[:count])]).clip(0, _MAX_EFFECT)

    def measure_first_effect(self) -> float:
        """Return the fall in the logarithm of the score that the first insertion causes."""
        return -float(self._runner.compute_effects(self.insertions[:1])[0])

    def list_control_trials(self) -> list[Trial]:
        return [Trial(row, x) for row, edit in self.list_trials() for x in (IDENTITY, *edit.list_controls())]

    def count_responses(self) -> int:
        """Count the responses without regard to controls. Return 0 if they could not be sufficient evidence."""
        responses = self._split_responses(self.measure_screen_effects(_MAX_TRIAL_COUNT) >= MIN_EFFECT)
        return int(sum(map(np.sum, responses))) * any(self._assess_responses(*responses))

    def is_explained_by(self, confirmation: Confirmation) -> bool:
        is_in_scope = confirmation.class_index == self.hypothesis.scope.class_index
        return is_in_scope and is_contained(self._failure_rows, confirmation.member_rows)

    def confirm(self, hypothesis_count: int) -> Confirmation | None:
        """Compare each edit with its controls. The p-value omits the trial that the first screen selected on."""
        runner, hypothesis = self._runner, self.hypothesis
        trials = self.list_trials()
        scores = [
            runner.get_scores([Trial(row, x) for x in (IDENTITY, edit, *edit.list_controls())]) for row, edit in trials
        ]
        log_scores = runner.to_log_scores(np.array(scores))
        log_scores[len(self.removals) :] *= -1
        # Only a move beyond both the original and the typical control is evidence.
        references = np.maximum(log_scores[:, 0], np.median(log_scores[:, 1:], axis=1))
        effects = (log_scores[:, 1:] - references[:, None]).clip(0, _MAX_EFFECT)
        is_restored, is_lowered = self._split_responses(log_scores[:, 1] - log_scores[:, 0] >= MIN_EFFECT)
        is_removal_effective, is_insertion_effective = self._assess_responses(is_restored, is_lowered)
        p_value = hypothesis_count * compute_permutation_p_value(np.delete(effects, len(self.removals), axis=0))
        if not (is_removal_effective or is_insertion_effective) or p_value > _ERROR_RATE:
            return None
        restored = [trial for trial, is_response in zip(self.removals, is_restored, strict=True) if is_response]
        lowered = [trial for trial, is_response in zip(self.insertions, is_lowered, strict=True) if is_response]
        restored_rows = np.array([trial.row for trial in restored], np.int64)
        return Confirmation(
            hypothesis.scope.class_index,
            hypothesis.tail,
            hypothesis.member_rows,
            self._rank_examples(restored_rows if is_removal_effective else restored_rows[:0]),
            runner.summarize_responses(restored, len(self.removals)) if is_removal_effective else None,
            runner.summarize_responses(lowered, len(self.insertions)) if is_insertion_effective else None,
            p_value,
        )

    def _rank_examples(self, restored_rows: Ints) -> Ints:
        """Return the restored failures, then the others that have the attribute at least as strongly as one of them."""
        is_restored = np.isin(self._failure_rows, restored_rows)
        is_certain = self.hypothesis.is_distinct or not is_restored.any()
        stop = len(is_restored) if is_certain else np.flatnonzero(is_restored)[-1] + 1
        return np.asarray(self._failure_rows[:stop][np.argsort(~is_restored[:stop], kind="stable")])

    def _split_responses(self, is_response: Bools) -> tuple[Bools, Bools]:
        is_raised, is_lowered = np.split(is_response, [len(self.removals)])
        return is_raised & self._runner.is_passing(self.removals), is_lowered

    def _assess_responses(self, is_restored: Bools, is_lowered: Bools) -> tuple[bool, bool]:
        """Return whether the removals, and whether the insertions, are part of sufficient evidence.

        Strong edits lower the scores of any model, so insertions alone suffice only for a distinct group that fails,
        such as blurred photos, from which no edit can remove the attribute. They also suffice if the members'
        lightness or shape, which is inserted without amplification or artifacts, lowers most scores.
        """
        is_lowering = bool(is_lowered.mean() >= _MIN_INSERTION_RATE)
        if is_lowering and is_restored.sum() >= 2 and is_restored.mean() >= _MIN_REMOVAL_RATE:
            return True, True
        is_restoring = is_restored.sum() >= _MIN_SOLE_REMOVAL_COUNT and is_restored.mean() >= _MIN_SOLE_REMOVAL_RATE
        is_consistent = (
            self.hypothesis.edited_property in (Property.LIGHTNESS, Property.ASPECT_RATIO)
            and self.hypothesis.z_score >= _MIN_SOLE_INSERTION_Z_SCORE
            and is_lowered.sum() >= max(_MIN_SOLE_INSERTION_COUNT, _MIN_SOLE_INSERTION_RATE * len(is_lowered))
        )
        return bool(is_restoring), bool(is_lowering and (self.hypothesis.is_distinct or is_consistent))

    def _build_trials(self, rows: Ints, donor_rows: Ints, neutral_rows: Ints | None = None) -> list[Trial]:
        items, hypothesis = self._runner.items, self.hypothesis
        # Across classes, each class gives one trial before any gives a second.
        class_ranks = _rank_within_groups(items.class_indexes[rows])
        region, edited_property = hypothesis.tail.attribute.region, hypothesis.edited_property
        return [
            Trial(row, build_transfer_edit(items, region, edited_property, row, donor_rows, neutral_rows))
            for row in rows[np.argsort(class_ranks, kind="stable")][:_MAX_TRIAL_COUNT].tolist()
        ]


def confirm_hypotheses(
    runner: TrialRunner, hypotheses: Sequence[Hypothesis]
) -> tuple[list[Confirmation], list[Hypothesis]]:
    """Return the confirmed blind spots, and the hypotheses that the budget allowed to be screened."""
    experiments = [entry for entry in (_Experiment(runner, x) for x in hypotheses) if entry.removals]
    experiments = experiments[: runner.run_groups((x.insertions[:1] for x in experiments), _SCREEN_BUDGET_FRACTIONS[0])]
    screened = [experiment.hypothesis for experiment in experiments]
    plausible = experiments[: int(_PRIORITY_FRACTION * len(experiments))]
    responsive = [x for x in experiments if x.hypothesis.is_distinct or x.measure_first_effect() >= MIN_EFFECT]
    experiments = list(dict.fromkeys(plausible + responsive))
    second_screens = (experiment.list_trials(_SECOND_SCREEN_COUNT) for experiment in experiments)
    experiments = experiments[: runner.run_groups(second_screens, _SCREEN_BUDGET_FRACTIONS[1])]
    hypothesis_count = len(experiments)
    experiments = _interleave_scopes(_select_responsive(experiments))
    tested_count = runner.run_groups((x.list_trials() for x in experiments), _EXTENSION_BUDGET_FRACTION)
    finalists = filter(_Experiment.count_responses, experiments[:tested_count])
    confirmations: list[Confirmation] = []
    for experiment in sorted(finalists, key=lambda x: (-x.count_responses(), -x.hypothesis.priority)):
        if (
            not any(map(experiment.is_explained_by, confirmations))
            and runner.run_groups([experiment.list_control_trials()], 1)
            and (confirmation := experiment.confirm(hypothesis_count))
        ):
            confirmations.append(confirmation)
    return confirmations, screened


def _interleave_scopes(experiments: Sequence[_Experiment]) -> list[_Experiment]:
    """Return the first experiment of each scope, then the second, so that one blind spot cannot use up the budget."""
    scopes = [experiment.hypothesis.scope for experiment in experiments]
    ranks = _rank_within_groups(np.array([scopes.index(scope) for scope in scopes]))
    return [experiments[index] for index in np.argsort(ranks, kind="stable") if ranks[index] < _MAX_SCOPE_TESTED_COUNT]


def _rank_within_groups(group_indexes: Ints) -> Ints:
    """Return the number of earlier entries in each entry's group."""
    order = np.argsort(group_indexes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(group_indexes[order], group_indexes[order])
    return np.asarray(ranks[np.argsort(order)])


def _select_responsive(experiments: Sequence[_Experiment]) -> list[_Experiment]:
    """Return the experiments with a distinct group or a response in half of the first trials, strongest first."""
    effects = {experiment: experiment.measure_screen_effects(_SECOND_SCREEN_COUNT) for experiment in experiments}
    responsive = [x for x in experiments if x.hypothesis.is_distinct or np.mean(effects[x] >= MIN_EFFECT) >= 0.5]
    return sorted(responsive, key=lambda x: -effects[x].mean() - _PRIORITY_WEIGHT * x.hypothesis.priority)


def compute_permutation_p_value(effects: Floats) -> float:
    """Return the exact probability that one random column of each row sums to at least the first column's sum.

    `effects` is not negative, and has shape `[images, edits]`.
    """
    steps = np.rint(effects / _EFFECT_STEP).astype(int)
    distribution = functools.reduce(np.convolve, (np.bincount(row) / len(row) for row in steps), np.ones(1))
    return float(distribution[steps[:, 0].sum() :].sum())
