"""The counts of true and false positives as a function of the score threshold."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Floats, Ints

_MAX_DECIMAL_COUNT = 15
_LOWEST_SCORE_MARGIN = 0.1
"""The last threshold stays within this fraction of its score, since the decoder may have discarded lower ones."""


class CountCurve(NamedTuple):
    """Parallel arrays with one entry for each distinct score of a true positive, in descending order."""

    thresholds: Floats
    """The shortest decimals that accept exactly the predictions counted at their index."""
    true_positives: Ints
    false_positives: Ints


def compute_count_curve(true_scores: Floats, false_score_batches: Iterable[Floats]) -> CountCurve:
    """Return the curve of predictions that are accepted as by `Thresholds.is_reached`.

    Args:
        true_scores: The scores of the correct predictions.
        false_score_batches: The scores of the incorrect ones, in batches so that only one is in memory at a time.
    """
    scores, counts = np.unique(true_scores, return_counts=True)
    lower_scores = np.concatenate([scores[:1] - _LOWEST_SCORE_MARGIN * np.abs(scores[:1]), scores[:-1]])
    false_positives = np.zeros(len(scores), np.int64)
    for batch in false_score_batches:
        false_scores = np.sort(batch[batch >= lower_scores.min(initial=np.inf)])
        if len(false_scores):
            lower_counts = np.searchsorted(false_scores, scores)
            false_positives += len(false_scores) - lower_counts
            np.maximum(lower_scores, false_scores[lower_counts - 1], out=lower_scores, where=lower_counts > 0)
    thresholds = _find_shortest_decimals(lower_scores, scores)
    return CountCurve(thresholds[::-1], np.cumsum(counts[::-1]), false_positives[::-1])


def _find_shortest_decimals(lower_scores: Floats, scores: Floats) -> Floats:
    """Return numbers with few decimals that lie in `(lower_scores, scores]` after a cast to the dtype of `scores`."""
    exact_scores = scores.astype(np.float64)
    decimals = exact_scores.copy()
    pending_indexes = np.arange(len(scores))
    for decimal_count in range(_MAX_DECIMAL_COUNT + 1):
        scale = 10.0**decimal_count
        # A score such as float32(0.7) lies just under its own shortest decimal, so rounding down would skip that.
        for round_values in (np.round, np.floor):
            candidates = round_values(exact_scores[pending_indexes] * scale) / scale
            cast_candidates = candidates.astype(scores.dtype)
            is_valid = (lower_scores[pending_indexes] < cast_candidates) & (cast_candidates <= scores[pending_indexes])
            decimals[pending_indexes[is_valid]] = candidates[is_valid]
            pending_indexes = pending_indexes[~is_valid]
    return decimals
