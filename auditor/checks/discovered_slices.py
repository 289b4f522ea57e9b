"""The part of the `slices` check that searches for coherent groups of failures."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.budgets import QueryBudget, scale_to_model
from auditor.checks.slice_trials import score_trials
from auditor.core.arrays import Ints
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.engine.query_engine import limit_blas_threads
from auditor.evaluation.base import Evaluation
from auditor.slicing.candidates import Criterion, Orientation
from auditor.slicing.confirmation import ConfirmationResult, confirm_slices
from auditor.slicing.items import DescribedItems, describe_items
from auditor.slicing.search import MAX_SLICE_COUNT, SliceMatch, search_slices
from auditor.slicing.summary import Trait, list_traits, rank_classes, rank_examples
from auditor.slicing.trials import Confirmation, EditEffect, TrialRunner
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_resampled_mean

_IMAGE_BUDGETS = {
    "quick": QueryBudget(300, 50),
    "standard": QueryBudget(1000, 150),
    "thorough": QueryBudget(4000, 1000),
}
"""By effort. `max_count` images are described, and a heavy model computes the features of fewer."""
_EDIT_BUDGETS = {"quick": QueryBudget(0, 0), "standard": QueryBudget(3000, 500), "thorough": QueryBudget(12_000, 3000)}
_MAJOR_GAP = 0.3
_MAJOR_METRIC_RATIO = 1 / 3


@dataclass(frozen=True, eq=False)
class DiscoveredSlice:
    class_index: int | None
    """The class that contains it, or None if it was found across classes."""
    affected_class_indexes: tuple[int, ...]
    """From the most affected."""
    criterion: Criterion
    traits: tuple[Trait, ...]
    """Empty only for an `Orientation`. A group that no attribute describes is not reported."""
    item_count: int
    image_count: int
    metric: Estimate
    """The fraction of its items that are correct."""
    expected_metric: float
    """That fraction for other items of the same classes and sizes."""
    p_value: float
    """Adjusted for every group that was tested."""
    severity: Severity
    example_item_indexes: Ints
    """Its incorrect items in distinct images, from the clearest."""
    incorrect_item_indexes: Ints
    """All of its incorrect items. Both index the evaluation's `item_outcomes`."""
    removal: EditEffect | None = None
    """Set if removing the attribute from its incorrect items restores their scores."""
    insertion: EditEffect | None = None
    """Set if giving the attribute to other items lowers their scores."""

    @property
    def is_selected_by_outcome(self) -> bool:
        """Whether only failures could become members, so that `metric` is no estimate of accuracy.

        No statistic shows a right angle, so such a slice is the failures that respond to a rotation.
        """
        return isinstance(self.criterion, Orientation) and self.criterion.degrees % 90 == 0


class SearchScope(NamedTuple):
    class_index: int | None
    """None for the search across classes."""
    image_count: int
    detectable_image_count: int | None
    """The estimated size of the smallest slice of total failure that would be found. None if no size is enough."""


class EditedScope(NamedTuple):
    class_index: int | None
    """None for all classes."""
    correct_image_count: int
    hypothesis_count: int
    """The number of attributes that edits of the input tested."""


@dataclass(frozen=True)
class DiscoveryResult:
    slices: tuple[DiscoveredSlice, ...]
    scopes: tuple[SearchScope, ...]
    image_count: int
    """The number of distinct images that were searched."""
    feature_image_count: int
    """The number of those that the model's features describe."""
    is_truncated: bool
    """Whether the search stopped at `MAX_SLICE_COUNT`, so that it rules nothing out."""
    edited_scopes: tuple[EditedScope, ...] = ()


def discover_slices(context: CheckContext, *, use_edits: bool = True) -> DiscoveryResult | None:
    """Return None if too few images can be read to form any group. `use_edits` adds the slices that edits confirm."""
    budget = _IMAGE_BUDGETS[context.effort.name]
    engine = context.engine
    feature_image_count = 0
    if engine and engine.model.file.has_graph:
        feature_image_count = scale_to_model(budget.max_count, engine.model, budget.min_count)
    items = describe_items(context.evaluation, engine, context.executor, budget.max_count, feature_image_count)
    if items is None:
        return None
    with limit_blas_threads():
        result = search_slices(items, context.seed)
    if not result.detectable_image_counts:
        return None
    scopes = tuple(
        SearchScope(index, items.count_images(slice(None) if index is None else items.class_indexes == index), count)
        for index, count in result.detectable_image_counts.items()
    )
    confirmed = ConfirmationResult([], result.matches, {})
    if use_edits and (runner := _build_trial_runner(context, items)):
        confirmed = confirm_slices(runner, result.matches)
    slices = [_summarize_confirmation(context.evaluation, items, *entry) for entry in confirmed.matches]
    for match in confirmed.observed_matches:
        entry = _summarize_match(context.evaluation, items, match)
        if entry.traits and not any(_is_remainder(entry, earlier) for earlier in slices):
            slices.append(entry)
    edited_scopes = tuple(
        EditedScope(
            index, items.count_images(items.is_correct & (index is None or items.class_indexes == index)), count
        )
        for index, count in confirmed.hypothesis_counts.items()
    )
    is_truncated = len(result.matches) == MAX_SLICE_COUNT
    feature_image_count = items.count_images(items.has_features)
    return DiscoveryResult(
        tuple(slices), scopes, items.count_images(), feature_image_count, is_truncated, edited_scopes
    )


def _build_trial_runner(context: CheckContext, items: DescribedItems) -> TrialRunner | None:
    budget = _EDIT_BUDGETS[context.effort.name]
    if context.engine is None or not budget.max_count or not items.is_correct.any():
        return None
    query_count = scale_to_model(budget.max_count, context.engine.model, budget.min_count)
    return TrialRunner(items, functools.partial(score_trials, context, items), query_count)


def _is_remainder(entry: DiscoveredSlice, earlier: DiscoveredSlice) -> bool:
    """Whether `entry` only extends `earlier`: it has one of its traits, within its scope, and is no more severe."""
    earlier_traits = {(trait.attribute.statistic, trait.is_high) for trait in earlier.traits}
    return (
        earlier.class_index in (None, entry.class_index)
        and any((trait.attribute.statistic, trait.is_high) in earlier_traits for trait in entry.traits[:1])
        and (earlier.severity is Severity.MAJOR or entry.severity is Severity.MINOR)
    )


def _summarize_match(evaluation: Evaluation, items: DescribedItems, match: SliceMatch) -> DiscoveredSlice:
    rows = match.member_rows
    image_count = items.count_images(rows)
    resampled = compute_resampled_mean(items.image_indexes[rows], evaluation.bootstrap_weights, items.is_correct[rows])
    metric = compute_bootstrap_interval(resampled, image_count)
    expected_metric = float(np.mean(match.expected_correctness))
    is_major = expected_metric - metric.value >= _MAJOR_GAP or metric.value < _MAJOR_METRIC_RATIO * expected_metric
    return DiscoveredSlice(
        class_index=match.class_index,
        affected_class_indexes=rank_classes(items, match),
        criterion=match.criterion,
        traits=list_traits(items, match),
        item_count=len(rows),
        image_count=image_count,
        metric=metric,
        expected_metric=expected_metric,
        p_value=match.p_value,
        severity=Severity.MAJOR if is_major else Severity.MINOR,
        example_item_indexes=items.item_indexes[rank_examples(items, match)],
        incorrect_item_indexes=np.sort(items.item_indexes[rows[~items.is_correct[rows]]]),
    )


def _summarize_confirmation(
    evaluation: Evaluation, items: DescribedItems, match: SliceMatch, confirmation: Confirmation
) -> DiscoveredSlice:
    """An edit changes one attribute, so only that one describes the slice."""
    entry = _summarize_match(evaluation, items, match)
    return replace(
        entry,
        traits=() if isinstance(match.criterion, Orientation) else entry.traits[:1],
        example_item_indexes=items.item_indexes[confirmation.example_rows],
        removal=confirmation.removal,
        insertion=confirmation.insertion,
    )
