"""Finds the slices that are too small for the observational search, and that edits of the input confirm."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.core.arrays import Ints
from auditor.slicing.baseline import BaselineModel
from auditor.slicing.candidates import AttributeTail, Orientation
from auditor.slicing.experiments import confirm_hypotheses
from auditor.slicing.hypotheses import list_scopes, rank_hypotheses
from auditor.slicing.items import DescribedItems
from auditor.slicing.orientations import confirm_orientations
from auditor.slicing.search import MIN_GAP, SliceMatch
from auditor.slicing.summary import rank_examples
from auditor.slicing.trials import Confirmation, TrialRunner, is_contained

_COMPARED_EXAMPLE_COUNT = 10
_MIN_EXAMPLE_COUNT = 2
_MAX_CLASS_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class ConfirmationResult:
    matches: list[tuple[SliceMatch, Confirmation]]
    observed_matches: list[SliceMatch]
    """The slices of the observational search that none of `matches` repeats."""
    hypothesis_counts: dict[int | None, int]
    """By class, or None for all classes: the number of attribute tails that edits tested."""


def confirm_slices(runner: TrialRunner, observed_matches: Sequence[SliceMatch]) -> ConfirmationResult:
    """Test every scope. Of two slices that repeat each other, one is kept."""
    items = runner.items
    scopes = list_scopes(runner)
    rotations = confirm_orientations(runner, scopes)
    transfers, screened = confirm_hypotheses(runner, rank_hypotheses(runner, scopes))
    confirmations = [
        replace(confirmation, example_rows=rows)
        for confirmation in (*rotations, *transfers)
        if len(rows := confirmation.example_rows[~items.is_correct[confirmation.example_rows]]) >= _MIN_EXAMPLE_COUNT
    ]
    observed_examples = {match: rank_examples(items, match)[:_COMPARED_EXAMPLE_COUNT] for match in observed_matches}

    def compute_rank(confirmation: Confirmation) -> tuple[bool, bool, int]:
        """Put first the slices that span classes, which may explain those within one, then those of one class."""
        effects = (confirmation.removal, confirmation.insertion)
        response_count = sum(effect.response_count for effect in effects if effect)
        return not _spans_classes(items, confirmation.example_rows), confirmation.class_index is None, -response_count

    matches: list[tuple[SliceMatch, Confirmation]] = []
    for confirmation in sorted(confirmations, key=compute_rank):
        match = _build_match(items, confirmation)
        is_explained = any(is_contained(confirmation.example_rows, earlier.member_rows) for earlier, _ in matches)
        if _has_gap(items, match) and not is_explained:
            matches.append((match, confirmation))
    remaining_matches = [
        observed
        for observed, rows in observed_examples.items()
        if not any(is_contained(rows, match.member_rows) for match, _ in matches)
    ]
    hypothesis_counts = Counter(hypothesis.scope.class_index for hypothesis in screened)
    return ConfirmationResult(matches, remaining_matches, dict(hypothesis_counts))


def _has_gap(items: DescribedItems, match: SliceMatch) -> bool:
    """Whether the members fail more than expected. A class with a low recall has no room for `MIN_GAP`."""
    expected_count, correct_count = match.expected_correctness.sum(), items.is_correct[match.member_rows].sum()
    if isinstance(match.criterion, Orientation):  # its members include upright images whose edges are diagonal
        return bool(correct_count < expected_count)
    min_difference = min(MIN_GAP * len(match.member_rows), max(float(expected_count) / 2, 1))
    return bool(expected_count - correct_count >= min_difference)


def _spans_classes(items: DescribedItems, rows: Ints) -> bool:
    return bool(np.bincount(items.class_indexes[rows]).max() < _MAX_CLASS_FRACTION * len(rows))


def _build_match(items: DescribedItems, confirmation: Confirmation) -> SliceMatch:
    class_index, criterion = confirmation.class_index, confirmation.criterion
    is_in_scope = np.full(len(items), True) if class_index is None else items.class_indexes == class_index
    member_rows: Ints = confirmation.member_rows
    if isinstance(criterion, AttributeTail):
        # The experiment used one item of each image.
        keys = items.get_attribute(*criterion.attribute) * (1 if criterion.is_high else -1)
        member_rows = np.flatnonzero(is_in_scope & (keys >= keys[member_rows].min()))
    is_other = np.ones(len(items), bool)
    is_other[member_rows] = False
    expected = BaselineModel(items).predict_outcomes(items.is_correct, is_other)[member_rows]
    other_rows = np.flatnonzero(is_in_scope & is_other)
    return SliceMatch(class_index, criterion, member_rows, other_rows, expected, confirmation.p_value)
