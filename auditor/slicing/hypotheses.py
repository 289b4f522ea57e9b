"""Ranks the attribute tails that may be blind spots. It runs no query and proves nothing: edits test each one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from auditor.core.arrays import Ints
from auditor.slicing.attributes import MIN_VISIBLE_COLOR_FRACTION, Color, Measure, Region
from auditor.slicing.candidates import AttributeTail, compute_separations, rank_by_attributes
from auditor.slicing.transfer import PROPERTIES, Property
from auditor.slicing.trials import TrialRunner

MIN_FAILURE_COUNT = 3
_MIN_SUBJECT_COUNT = 3
_MAX_SLICE_FRACTION = 0.65
_PLAUSIBLE_COUNT = 7
"""The hypotheses of a scope that are selected by priority alone."""
_LOCAL_MEASURES = (Measure.BRIGHTNESS, Measure.REDNESS, Measure.YELLOWNESS)
_SHAPE_MEASURES = (Measure.ASPECT_RATIO, Measure.VERTICAL_EDGES, Measure.TEXTURE)
_MIN_DISTINCT_SEPARATION = 0.8
_MIN_DISTINCT_Z_SCORE = 2.0
_SEPARATION_WEIGHT = 2.0
_RANK_PENALTY = 0.1
_SCOPE_WEIGHT = 2.0
_MAX_OVERLAP = 0.5
"""The Jaccard index from which two tails of one property and region are the same hypothesis."""
_LOG_PRIORS = {Property.CONTRAST: -1, Property.TEXTURE: -0.5, Property.EDGE_ORIENTATION: -0.5, Property.LIGHTING: -1}


@dataclass(frozen=True, eq=False)
class Scope:
    """A class, or all classes. Its items are in distinct images, so each is independent evidence."""

    class_index: int | None
    rows: Ints


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That the model fails on the members of a scope because of their value of an attribute."""

    scope: Scope
    tail: AttributeTail
    member_rows: Ints
    """From the most extreme."""
    other_rows: Ints
    """From the nearest to the members."""
    z_score: float
    """Of the members' deficit, not adjusted for their selection."""
    separation: float
    """The fraction of the attribute's variance that membership explains."""
    priority: float

    @property
    def is_distinct(self) -> bool:
        """Whether the members form a cluster of their own, and do clearly worse."""
        return self.separation >= _MIN_DISTINCT_SEPARATION and self.z_score >= _MIN_DISTINCT_Z_SCORE

    @property
    def edited_property(self) -> Property:
        return PROPERTIES[self.tail.attribute.statistic]


def list_scopes(runner: TrialRunner) -> list[Scope]:
    """Return the scopes with enough failures and high scores. Each has the largest item of an image."""
    items = runner.items
    rows = np.argsort(-items.log_sizes, kind="stable")
    rows_by_class: dict[int | None, Ints] = {
        index: rows[items.class_indexes[rows] == index] for index in np.unique(items.class_indexes[rows]).tolist()
    }
    if len(rows_by_class) > 1:
        rows_by_class[None] = rows
    scopes = []
    for class_index, class_rows in rows_by_class.items():
        scope = Scope(class_index, class_rows[np.unique(items.image_indexes[class_rows], return_index=True)[1]])
        failure_count = np.count_nonzero(runner.is_failure[scope.rows])
        if runner.is_subject[scope.rows].sum() >= _MIN_SUBJECT_COUNT and failure_count >= MIN_FAILURE_COUNT:
            scopes.append(scope)
    return scopes


def rank_hypotheses(runner: TrialRunner, scopes: list[Scope]) -> list[Hypothesis]:
    """Return each scope's hypotheses, in one order that favors the best of every scope."""
    ranked = []
    for scope in scopes:
        selected = _select_hypotheses(_list_hypotheses(runner, scope))
        # A scope with few high scores has few failures that an edit could restore.
        log_weight = _SCOPE_WEIGHT * special.log_expit(runner.is_subject[scope.rows].sum() - 5.0)
        ranked += [(entry.priority + log_weight - _RANK_PENALTY * rank, entry) for rank, entry in enumerate(selected)]
    return [hypothesis for _, hypothesis in sorted(ranked, key=lambda entry: -entry[0])]


def _select_hypotheses(hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
    """Return the most plausible hypotheses, and the best one for each basic edit that those do not include.

    Among a few images with other failures, the true cause often has a smaller deficit than coincidences do.
    """
    selected: list[Hypothesis] = []
    covered_edits = set()
    for hypothesis in sorted(hypotheses, key=lambda entry: -entry.priority):
        (region, statistic), is_high = hypothesis.tail
        basic_edit = (statistic, is_high, region if statistic in _LOCAL_MEASURES else None)
        is_basic = statistic in _SHAPE_MEASURES or (statistic in _LOCAL_MEASURES and region is not Region.IMAGE)
        is_needed = len(selected) < _PLAUSIBLE_COUNT or (is_basic and basic_edit not in covered_edits)
        covered_edits.add(basic_edit)
        if is_needed and not any(_is_same(hypothesis, earlier) for earlier in selected):
            selected.append(hypothesis)
    return selected


def _list_hypotheses(runner: TrialRunner, scope: Scope) -> Iterator[Hypothesis]:
    """Yield the best cut of each tail: a large deficit, in a group that is distinct from the other items."""
    items, deficits = runner.items, runner.deficits
    tails, keys = rank_by_attributes(items, scope.rows)
    item_count = len(scope.rows)
    sizes = np.arange(MIN_FAILURE_COUNT, int(_MAX_SLICE_FRACTION * item_count) + 1)
    order = keys.argsort(axis=1, kind="stable")
    sorted_keys = np.take_along_axis(keys, order, axis=1)
    orderings = scope.rows[order]
    centered = (deficits - deficits[scope.rows].mean()) / max(float(deficits[scope.rows].std(ddof=1)), 1e-6)
    z_scores = centered[orderings].cumsum(axis=1)[:, sizes - 1] / np.sqrt(sizes * (1 - sizes / item_count))
    separations = compute_separations(keys, sorted_keys, sizes)
    priorities = z_scores * np.abs(z_scores) / 2 - _SEPARATION_WEIGHT * np.log1p(-np.minimum(separations, 0.97))
    failure_counts = runner.is_failure[orderings].cumsum(axis=1)[:, sizes - 1]
    priorities[(failure_counts < MIN_FAILURE_COUNT) | (z_scores <= 0) | (separations <= 0)] = -np.inf
    is_color = np.array([isinstance(tail.attribute.statistic, Color) for tail in tails])
    priorities[is_color[:, None] & (-sorted_keys[:, sizes // 2] < MIN_VISIBLE_COLOR_FRACTION)] = -np.inf
    for index, (tail, size_index) in enumerate(zip(tails, priorities.argmax(axis=1), strict=True)):
        if tail.attribute.statistic in PROPERTIES and np.isfinite(priorities[index, size_index]):
            member_rows, other_rows = np.split(orderings[index], [sizes[size_index]])
            priority = priorities[index, size_index] + _LOG_PRIORS.get(PROPERTIES[tail.attribute.statistic], 0)
            z_score, separation = float(z_scores[index, size_index]), float(separations[index, size_index])
            yield Hypothesis(scope, tail, member_rows, other_rows, z_score, separation, float(priority))


def _is_same(first: Hypothesis, second: Hypothesis) -> bool:
    rows = (first.member_rows, second.member_rows)
    return (
        first.edited_property is second.edited_property
        and first.tail.attribute.region is second.tail.attribute.region
        and len(np.intersect1d(*rows)) >= _MAX_OVERLAP * len(np.union1d(*rows))
    )
