"""Finds the candidates whose outcomes are worse than class and size predict.

A slice must pass two tests. Its statistic must exceed the maximum over all candidates in nearly every permutation,
which controls the family-wise error rate. And the search must replicate: each fold of the images is matched against the
candidate that the other folds select, and those held-out members must do worse too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.slicing.baseline import BaselineModel, draw_null_residuals
from auditor.slicing.candidates import MIN_SLICE_IMAGE_COUNT, CandidateFamily, Criterion, build_families
from auditor.slicing.items import DescribedItems
from auditor.slicing.weights import compute_log_weights

FAMILY_WISE_ERROR_RATE = 0.02
MAX_SLICE_COUNT = 6
FOLD_COUNT = 5
_DRAW_COUNT = 299
_MIN_HELD_OUT_Z_SCORE = 1.645
_POWER_Z_SCORE = 0.84
"""For a power of 80%."""
_EFFECTIVE_SIZE_FRACTION = 0.65
"""Of a slice's images. A fold is held out, and no candidate has exactly the slice's size."""
MIN_GAP = 0.15
_SUFFICIENT_GAP = 0.25
_MAX_METRIC_RATIO = 0.6


@dataclass(frozen=True, eq=False)
class SliceMatch:
    class_index: int | None
    """None for a slice across classes."""
    criterion: Criterion
    member_rows: Ints
    """From the most typical."""
    other_rows: Ints
    """The other items that were searched with them."""
    expected_correctness: Floats
    """For each member, the probability of being correct that the non-members of its class and size predict."""
    p_value: float
    """Adjusted for every candidate."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    matches: list[SliceMatch]
    detectable_image_counts: dict[int | None, int | None]
    """By searched class, or None for all classes: the estimated size of the smallest slice that would be found if the
    model failed on all of it. None if no size is enough."""


def search_slices(items: DescribedItems, seed: int) -> SearchResult:
    """Accept the strongest slice, set its members aside, and repeat until no candidate is significant."""
    rng = np.random.default_rng(seed)
    families = build_families(items, rng)
    if not families:
        return SearchResult([], {})
    baseline = BaselineModel(items)
    outcomes = items.compute_outcomes()
    image_groups = np.unique(items.image_indexes, return_inverse=True)[1]
    fold_indexes = rng.permutation(image_groups.max() + 1)[image_groups] % FOLD_COUNT
    is_active = np.ones(len(items), bool)
    matches: list[SliceMatch] = []
    while True:
        scan = _Scan(items, families, baseline, outcomes, is_active, rng)
        match = scan.find_match(fold_indexes) if len(matches) < MAX_SLICE_COUNT else None
        if match is None:
            return SearchResult(matches, scan.estimate_detectable_image_counts())
        matches.append(match)
        is_active[match.member_rows] = False


def _is_large_gap(metric: float, expected_metric: float) -> bool:
    """A broad slice with a modest gap is significant, but its failures seldom look alike."""
    gap = expected_metric - metric
    return gap >= _SUFFICIENT_GAP or (gap >= MIN_GAP and metric <= _MAX_METRIC_RATIO * expected_metric)


class _Scan:
    """The statistic of every candidate over the active items, and the null distribution of its maximum."""

    def __init__(
        self,
        items: DescribedItems,
        families: list[CandidateFamily],
        baseline: BaselineModel,
        outcomes: Floats,
        is_active: Bools,
        rng: np.random.Generator,
    ) -> None:
        self._items = items
        self._families = families
        self._log_weights = dict(zip(families, compute_log_weights(families, len(items)), strict=True))
        self._baseline = baseline
        self._is_active = is_active
        self._expected = baseline.predict_outcomes(outcomes, is_active)
        self._deficits = np.zeros((len(items), 1 + _DRAW_COUNT), np.float32)
        """How far each outcome is below expectation: as observed, and then in each null draw."""
        self._deficits[is_active] = -draw_null_residuals(
            (outcomes - self._expected)[is_active],
            self._expected[is_active],
            items.class_indexes[is_active],
            items.image_indexes[is_active],
            _DRAW_COUNT,
            rng,
        )
        self._inverse_deviations = []
        self._statistics = []
        null_maxima = []
        for family in families:
            sums = family.sum_values(self._deficits)
            variances = np.einsum("osd,osd->os", sums, sums) / sums.shape[2]
            inverse_deviations = np.where(family.is_valid & (variances > 1e-8), 1 / np.sqrt(variances + 1e-8), 0)
            sums *= inverse_deviations[:, :, None]
            self._inverse_deviations.append(inverse_deviations)
            statistics = self._compute_likelihood_ratios(family, sums) + self._log_weights[family][:, :, None]
            self._statistics.append(statistics[:, :, 0].copy())
            null_maxima.append(statistics[:, :, 1:].max(axis=(0, 1)))
        self._null_maxima = np.sort(np.max(null_maxima, axis=0))
        self._critical_value = self._null_maxima[-int(FAMILY_WISE_ERROR_RATE * (1 + _DRAW_COUNT))]

    def find_match(self, fold_indexes: Ints) -> SliceMatch | None:
        """Return the strongest significant candidate that has a large enough gap and whose search replicates."""
        items, is_active = self._items, self._is_active
        for statistic, family, ordering_index, size_index in sorted(self._list_significant(), key=lambda x: -x[0]):
            rows = family.orderings[ordering_index, : family.sizes[size_index]]
            rows = rows[is_active[rows]]
            is_other = is_active.copy()
            is_other[rows] = False
            expected_correctness = self._baseline.predict_outcomes(items.is_correct, is_other)[rows]
            if (
                items.count_images(rows) >= MIN_SLICE_IMAGE_COUNT
                and _is_large_gap(float(items.is_correct[rows].mean()), float(expected_correctness.mean()))
                and self._test_held_out(family.class_index, fold_indexes) >= _MIN_HELD_OUT_Z_SCORE
            ):
                p_value = (1 + (self._null_maxima >= statistic).sum()) / (1 + _DRAW_COUNT)
                other_rows = family.scope_rows[is_other[family.scope_rows]]
                criterion = family.criteria[ordering_index]
                return SliceMatch(family.class_index, criterion, rows, other_rows, expected_correctness, float(p_value))
        return None

    def estimate_detectable_image_counts(self) -> dict[int | None, int | None]:
        """Apply the two-sample t-test to a slice of outcomes of 0, with one item in each image."""
        counts: dict[int | None, int | None] = {}
        for family in self._families:
            if family.class_index in counts:
                continue
            rows = family.scope_rows[self._is_active[family.scope_rows]]
            sizes = np.arange(MIN_SLICE_IMAGE_COUNT, min(self._items.count_images(rows), family.sizes[-1] + 1))
            counts[family.class_index] = None
            if len(sizes) and self._items.is_correct[rows].mean() >= MIN_GAP:
                # The slice loses the residual variance of its items, and gains the variance of their expectations.
                other_fractions = 1 - sizes / len(rows)
                variances = other_fractions * self._deficits[rows, 0].var()
                variances += (1 - other_fractions) * self._expected[rows].var()
                explained = _EFFECTIVE_SIZE_FRACTION * sizes * other_fractions * self._expected[rows].mean() ** 2
                z_scores = np.sqrt(len(rows) * explained / (explained + len(rows) * variances + 1e-9))
                margins = _POWER_Z_SCORE * np.sqrt(1 - z_scores**2 / len(rows))
                ratios = self._compute_likelihood_ratios(family, z_scores - margins)
                is_detectable = ratios + np.median(self._log_weights[family]) > self._critical_value
                counts[family.class_index] = int(sizes[is_detectable][0]) if is_detectable.any() else None
        return counts

    def _list_significant(self) -> Iterator[tuple[float, CandidateFamily, int, int]]:
        """Yield each family's best significant candidate, among those whose gap may be large enough."""
        if not any(statistics.max() > self._critical_value for statistics in self._statistics):
            return
        items = self._items
        errors = self._baseline.predict_outcomes(items.is_correct, self._is_active) - items.is_correct
        columns = np.column_stack([errors, np.ones(len(items))]) * self._is_active[:, None]
        for family, statistics in zip(self._families, self._statistics, strict=True):
            error_sums, counts = np.moveaxis(family.sum_values(columns), 2, 0)
            other_fractions = 1 - counts / max(self._is_active[family.scope_rows].sum(), 1)
            statistics = np.where(error_sums >= MIN_GAP * counts * other_fractions, statistics, -np.inf)
            ordering_index, size_index = np.unravel_index(statistics.argmax(), statistics.shape)
            if statistics.max() > self._critical_value:
                yield float(statistics.max()), family, int(ordering_index), int(size_index)

    def _test_held_out(self, class_index: int | None, fold_indexes: Ints) -> float:
        """Return the z-score of the items that belong to the candidate that is selected without their fold."""
        training_deficits = self._deficits[:, :1] * (fold_indexes[:, None] != np.arange(FOLD_COUNT))
        selections: list[list[tuple[float, Ints]]] = [[] for _ in range(FOLD_COUNT)]
        for family, inverse_deviations in zip(self._families, self._inverse_deviations, strict=True):
            if family.class_index != class_index:
                continue
            z_scores = family.sum_values(training_deficits) * inverse_deviations[:, :, None]
            all_statistics = self._compute_likelihood_ratios(family, z_scores) + self._log_weights[family][:, :, None]
            for selection, statistics in zip(selections, np.moveaxis(all_statistics, 2, 0), strict=True):
                ordering_index, size_index = np.unravel_index(statistics.argmax(), statistics.shape)
                selection.append((statistics.max(), family.orderings[ordering_index, : family.sizes[size_index]]))
        is_member = np.zeros(len(fold_indexes), bool)
        for fold_index, selection in enumerate(selections):
            _, rows = max(selection, key=lambda entry: entry[0])
            is_member[rows[fold_indexes[rows] == fold_index]] = True
        sums = self._deficits[is_member].sum(axis=0)
        return float(sums[0] / max(sums[1:].std(), 1e-9))

    def _compute_likelihood_ratios(self, family: CandidateFamily, z_scores: Floats) -> Floats:
        """Convert z-scores to log-likelihood ratios, which a small class's item count does not bound."""
        item_count = max(int(self._is_active[family.scope_rows].sum()), 3)
        explained_fractions = np.minimum(np.maximum(z_scores, 0) ** 2 / item_count, 0.99)
        return np.asarray(-(item_count - 2) / 2 * np.log1p(-explained_fractions))
