"""Finds the classes whose failures a rotation of the image restores.

A rotation lowers the scores of nearly every model, so only raised scores are evidence. Turning an image upright helps
all of its objects, so their gains are summed. A gain is ranked among those of other images and angles.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Floats, Ints
from auditor.slicing.attributes import Measure, Region
from auditor.slicing.candidates import Orientation
from auditor.slicing.edits import IDENTITY, Warp
from auditor.slicing.hypotheses import MIN_FAILURE_COUNT, Scope
from auditor.slicing.trials import MIN_EFFECT, Confirmation, Trial, TrialRunner
from auditor.stats.significance import run_savage_test

_RIGHT_ANGLES = tuple(Warp(degrees=degrees) for degrees in (90, 180, 270))
_TILTS = tuple(Warp((1.25, 1.25), degrees) for degrees in (-38, 38))
"""The enlargement crops most of the empty corners."""
_ERROR_RATE = 0.01
"""For each of those two families."""
_MIN_TILTED_DIAGONAL_EDGES = -0.02
"""Nearly all photos that are tilted by 30 degrees or more exceed it."""
_UPRIGHT_DIAGONAL_FRACTION = 0.2
"""The fraction of upright photos that exceed it too."""
_MIN_TILTED_COUNT = 4
_MAX_TILTED_COUNT = 36
"""Across classes."""
_SCREEN_IMAGE_COUNT = 4
_SCREEN_P_VALUE = 0.15
_MAX_IMAGE_COUNT = 12
_TILT_BUDGET_FRACTION = 0.07
_SCREEN_BUDGET_FRACTION = 0.19
_BUDGET_FRACTION = 0.26
_MIN_RESTORED_COUNT = 2
_MIN_RESPONSE_QUANTILE = 0.75
_MIN_RESPONSE_RATIO = 2
"""Of the responses to an angle, to the mean of those to the other angles."""
_SCORE_OFFSET_FRACTION = 0.02
"""Of the passing score. It bounds the log-odds."""


class _Gains(NamedTuple):
    """Each has the shape `[len(rows), angle_count]`."""

    raw: Floats
    specific: Floats
    """Less half of the image's mean gain at the other angles, since any edit may raise an unusually low score."""


class _RotationTest:
    """Compares one angle on a scope's images with the other angles, and with all angles on other images."""

    def __init__(self, runner: TrialRunner, warps: Sequence[Warp], rows_by_scope: Mapping[Scope, Ints]) -> None:
        self._runner = runner
        self._warps = warps
        self._rows_by_scope = rows_by_scope
        rows = np.concatenate([np.zeros(0, np.int64), *rows_by_scope.values()])
        self._image_indexes, first_indexes = np.unique(runner.items.image_indexes[rows], return_index=True)
        self._rows = rows[first_indexes]
        self._gains = _measure_gains(runner, self._rows, warps)

    def compute_p_value(self, rows: Ints, angle_index: int) -> float:
        """Test one angle on the images of `rows`. The p-value is not adjusted."""
        is_tested = np.zeros(self._gains.specific.shape, bool)
        is_tested[self._find_images(rows), angle_index] = True
        return run_savage_test(self._gains.specific.ravel(), is_tested.ravel())

    def list_confirmations(self) -> Iterator[Confirmation]:
        """A slice across classes replaces those within one if it also holds without their images."""
        class_rows = {scope.class_index: rows for scope, rows in self._rows_by_scope.items()}
        spans_classes = class_rows.pop(None, None) is not None
        for angle_index in range(len(self._warps)):
            within = [x for index, rows in class_rows.items() if (x := self._confirm(index, rows, angle_index))]
            explained_indexes = [index for x in within for index in self._find_images(class_rows[x.class_index])]
            other_rows = np.delete(self._rows, explained_indexes)
            across = self._confirm(None, other_rows, angle_index) if spans_classes else None
            if across and within:
                across = self._confirm(None, self._rows, angle_index)
            yield from [across] if across else within

    def _confirm(self, class_index: int | None, rows: Ints, angle_index: int) -> Confirmation | None:
        runner, warp = self._runner, self._warps[angle_index]
        p_value = self.compute_p_value(rows, angle_index) * len(self._warps) * len(self._rows_by_scope)
        if p_value > _ERROR_RATE:
            return None
        tested_rows, rows = rows, rows[runner.is_failure[rows]]
        raw, specific = (gains[self._find_images(rows)] for gains in self._gains)
        is_response = (raw >= MIN_EFFECT) & (specific >= np.quantile(self._gains.specific, _MIN_RESPONSE_QUANTILE))
        order = np.argsort(-specific[:, angle_index], kind="stable")
        responses = rows[order[is_response[order, angle_index]]]
        min_count = float(MIN_FAILURE_COUNT)
        if class_index is None:  # on many images, even a model's slight preference for one angle is significant
            min_count += _MIN_RESPONSE_RATIO * np.delete(is_response, angle_index, axis=1).sum(axis=0).mean()
        restored = _list_restored_trials(runner, responses, warp) if len(responses) >= min_count else []
        if len(restored) < _MIN_RESTORED_COUNT:
            return None
        removal = runner.summarize_responses(restored, len(rows))
        # Edges identify the tilted images, but only a response identifies one that is sideways or upside down.
        member_rows = tested_rows if warp in _TILTS else responses
        return Confirmation(class_index, Orientation(warp.degrees), member_rows, responses, removal, None, p_value)

    def _find_images(self, rows: Ints) -> Ints:
        return np.searchsorted(self._image_indexes, self._runner.items.image_indexes[rows])


def confirm_orientations(runner: TrialRunner, scopes: Sequence[Scope]) -> list[Confirmation]:
    """Straighten the images whose edges are diagonal. Turn a few failures of each scope, and more if they respond."""
    scopes = sorted(scopes, key=lambda scope: -np.count_nonzero(runner.is_subject[scope.rows]))
    tilted = _run_rotations(runner, _select_tilted_rows(runner, scopes), _TILTS, _TILT_BUDGET_FRACTION)
    failures = {scope: _rank_failures(runner, scope) for scope in scopes}
    screens = {scope: rows[:_SCREEN_IMAGE_COUNT] for scope, rows in failures.items()}
    screens = _run_rotations(runner, screens, _RIGHT_ANGLES, _SCREEN_BUDGET_FRACTION)
    screen_test = _RotationTest(runner, _RIGHT_ANGLES, screens)
    p_values = {
        scope: min(screen_test.compute_p_value(rows, angle_index) for angle_index in range(len(_RIGHT_ANGLES)))
        for scope, rows in screens.items()
    }
    suspects = {
        scope: failures[scope]
        for scope in sorted(screens, key=p_values.__getitem__)
        if p_values[scope] <= _SCREEN_P_VALUE or len(screens) == 1
    }
    turned = screens | _run_rotations(runner, suspects, _RIGHT_ANGLES, _BUDGET_FRACTION)
    return [
        *_RotationTest(runner, _TILTS, tilted).list_confirmations(),
        *_RotationTest(runner, _RIGHT_ANGLES, turned).list_confirmations(),
    ]


def _select_tilted_rows(runner: TrialRunner, scopes: Iterable[Scope]) -> dict[Scope, Ints]:
    """Return the most diagonal images of each scope that has an excess of them, from the largest excess."""
    diagonal_edges = runner.items.get_attribute(Region.IMAGE, Measure.DIAGONAL_EDGES)
    candidates = []
    for scope in scopes:
        rows = scope.rows[diagonal_edges[scope.rows] > _MIN_TILTED_DIAGONAL_EDGES]
        rows = rows[np.argsort(-diagonal_edges[rows], kind="stable")]
        excess = (len(rows) - _UPRIGHT_DIAGONAL_FRACTION * len(scope.rows)) / np.sqrt(len(scope.rows))
        if len(rows) >= _MIN_TILTED_COUNT and scope.class_index is None:
            candidates.append((np.inf, scope, rows[:_MAX_TILTED_COUNT]))
        elif len(rows) >= _MIN_TILTED_COUNT and excess >= 0:
            candidates.append((excess, scope, rows[:_MAX_IMAGE_COUNT]))
    return {scope: rows for _, scope, rows in sorted(candidates, key=lambda candidate: -candidate[0])}


def _rank_failures(runner: TrialRunner, scope: Scope) -> Ints:
    """Return the failures to turn, from those in the images whose items fall furthest below expectation."""
    items = runner.items
    rows = runner.rank_failures(scope.rows)
    if items.count_images() < len(items):
        image_deficits = np.bincount(items.image_indexes, runner.deficits)
        rows = rows[np.argsort(-image_deficits[items.image_indexes[rows]], kind="stable")]
    return rows[:_MAX_IMAGE_COUNT]


def _list_image_rows(runner: TrialRunner, rows: Ints | int) -> list[int]:
    """Return the rows of every item in the images of `rows`."""
    image_indexes = runner.items.image_indexes
    return list(map(int, np.flatnonzero(np.isin(image_indexes, image_indexes[rows]))))


def _list_restored_trials(runner: TrialRunner, rows: Ints, warp: Warp) -> list[Trial]:
    """Return one trial for each image of `rows` in which `warp` restores a failure, if possible that of `rows`."""
    failure_rows = [row for row in (*rows.tolist(), *_list_image_rows(runner, rows)) if runner.is_failure[row]]
    trials, originals = ([Trial(row, edit) for row in failure_rows] for edit in (warp, IDENTITY))
    if not runner.run_groups([originals], 1):
        return []
    # An item's own score is lower than that in its unedited image if NMS or matching took its detection.
    effects = runner.compute_effects(trials) - runner.compute_effects(originals).clip(0)
    restored: dict[int, Trial] = {}
    for trial in itertools.compress(trials, (effects >= MIN_EFFECT) & runner.is_passing(trials)):
        restored.setdefault(int(runner.items.image_indexes[trial.row]), trial)
    return list(restored.values())


def _run_rotations(
    runner: TrialRunner, rows_by_scope: Mapping[Scope, Ints], warps: Sequence[Warp], budget_fraction: float
) -> dict[Scope, Ints]:
    """Return the first entries of `rows_by_scope`, for which the budget allowed every warp."""
    groups = (
        [Trial(row, warp) for row in _list_image_rows(runner, rows) for warp in warps]
        for rows in rows_by_scope.values()
    )
    return dict(list(rows_by_scope.items())[: runner.run_groups(groups, budget_fraction)])


def _measure_gains(runner: TrialRunner, rows: Ints, warps: Sequence[Warp]) -> _Gains:
    """Sum the rises in log-odds over each image's items, and divide by the square root of their number."""
    offset = max(_SCORE_OFFSET_FRACTION * runner.passing_score, 1e-9)
    gains = np.zeros((len(rows), len(warps)))
    for image_gains, row in zip(gains, rows.tolist(), strict=True):
        image_rows = _list_image_rows(runner, row)
        rotated = (runner.get_scores([Trial(image_row, warp) for image_row in image_rows]) for warp in warps)
        scores = np.clip([runner.items.scores[image_rows], *rotated], 0, 1)
        sums = np.log((scores + offset) / (1 + offset - scores)).sum(axis=1) / np.sqrt(len(image_rows))
        image_gains[:] = sums[1:] - sums[0]
    return _Gains(gains, gains - (gains.sum(axis=1, keepdims=True) - gains) / (2 * (len(warps) - 1)))
