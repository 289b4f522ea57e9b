"""Divides the family-wise error rate among the candidates, from their descriptors alone.

With equal shares, a slice of ten images could not be significant among a hundred thousand candidates. Most of those are
arbitrary cuts of a continuum, so the few that form a distinct cluster get larger shares.
"""

from collections.abc import Sequence

import numpy as np

from auditor.core.arrays import Floats
from auditor.slicing.candidates import CandidateFamily

_RANK_EXPONENT = 0.8


def compute_log_weights(families: Sequence[CandidateFamily], item_count: int) -> list[Floats]:
    """Return `[orderings, sizes]` for each family: the logarithm of each candidate's relative share.

    The share falls as a power of the candidate's rank by separation. It is ranked among the candidates of all classes,
    and also within its family, whose share is proportional to the items that it searches. The larger result applies.
    """
    class_separations = [family.separations.ravel() for family in families if family.class_index is not None]
    pooled_separations = np.concatenate([np.zeros(0), *class_separations])
    pooled_separations.sort()
    all_log_weights = []
    for family in families:
        log_weights = _weigh_by_rank(family.separations, np.sort(family.separations, axis=None))
        log_weights += np.log(len(family.scope_rows) / item_count)
        if family.class_index is not None:
            log_weights = np.maximum(log_weights, _weigh_by_rank(family.separations, pooled_separations))
        all_log_weights.append(log_weights.astype(np.float32))
    return all_log_weights


def _weigh_by_rank(separations: Floats, sorted_separations: Floats) -> Floats:
    ranks = len(sorted_separations) - np.searchsorted(sorted_separations, separations)
    return np.asarray(-_RANK_EXPONENT * np.log(ranks))
