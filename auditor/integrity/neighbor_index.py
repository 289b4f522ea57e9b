"""Approximate nearest neighbors among fingerprints, from a random projection forest (Dasgupta and Freund, 2008).

Every node is split at its median, so a leaf is small even if all images are alike, unlike the bucket of a hash table.
The number of comparisons is therefore at most `_TREE_COUNT * _MAX_LEAF_SIZE / 2` for each image.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auditor.core.arrays import Floats, Ints
from auditor.integrity.fingerprints import FREQUENCY_COUNT

_TREE_COUNT = 8
_MAX_LEAF_SIZE = 64
_MIN_SIMILARITY = 0.97
_MAX_NEIGHBOR_COUNT = 3

_SIGNS = np.array([np.ones(FREQUENCY_COUNT), (-1) ** np.arange(FREQUENCY_COUNT)], np.float32)
_FLIP_SIGNS = np.einsum("ai,bj->abij", _SIGNS, _SIGNS).reshape(4, 1, FREQUENCY_COUNT, FREQUENCY_COUNT)
"""Reversing an axis of an image negates the odd DCT frequencies along it."""


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Parallel arrays of pairs, ordered by query and then by descending similarity."""

    query_indexes: Ints
    reference_indexes: Ints
    comparison_count: int
    """The number of pairs of fingerprints whose similarity was computed."""


def find_neighbors(coefficients: Floats, ranks: Ints) -> Neighbors:
    """Return, for each image, the few most similar images of a lower rank, in any flip or quarter turn.

    Args:
        coefficients: `[images, FREQUENCY_COUNT, FREQUENCY_COUNT]`, from `Fingerprint`.
        ranks: `[images]`. Distinct ranks search one set for duplicates. Ranks of 0 and 1 search one set for another.
    """
    distinctive_indexes = np.flatnonzero(coefficients.any(axis=(1, 2)))
    magnitudes = np.abs(coefficients)
    invariant_keys = (magnitudes + magnitudes.transpose(0, 2, 1))[:, *np.triu_indices(FREQUENCY_COUNT)]
    rng = np.random.default_rng(0)
    empty_indexes = np.zeros(0, np.int64)
    pairs: list[tuple[Ints, Ints, Floats]] = [(empty_indexes, empty_indexes, np.zeros(0, np.float32))]
    comparison_count = 0
    for _ in range(_TREE_COUNT if len(distinctive_indexes) > _MAX_LEAF_SIZE else 1):
        for leaf in _split_into_leaves(invariant_keys, distinctive_indexes, rng):
            is_eligible = ranks[leaf, None] > ranks[leaf]
            if not is_eligible.any():
                continue
            comparison_count += len(leaf) * (len(leaf) - 1) // 2
            similarities = _compute_similarities(coefficients[leaf]) * is_eligible
            columns = np.argsort(-similarities, axis=1, kind="stable")[:, :_MAX_NEIGHBOR_COUNT]
            top_similarities = np.take_along_axis(similarities, columns, axis=1)
            is_similar = top_similarities >= _MIN_SIMILARITY
            pairs.append((leaf[np.nonzero(is_similar)[0]], leaf[columns[is_similar]], top_similarities[is_similar]))

    queries, references, pair_similarities = map(np.concatenate, zip(*pairs, strict=True))
    order = np.unique(queries * len(ranks) + references, return_index=True)[1]
    order = order[np.lexsort((-pair_similarities[order], queries[order]))]
    neighbor_ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
    order = order[neighbor_ranks < _MAX_NEIGHBOR_COUNT]
    return Neighbors(queries[order], references[order], comparison_count)


def _split_into_leaves(keys: Floats, indexes: Ints, rng: np.random.Generator) -> Iterator[Ints]:
    """A direction between the node's own points follows whatever varies among them, however small that is."""
    if len(indexes) <= _MAX_LEAF_SIZE:
        yield indexes
        return
    node_keys = keys[indexes]
    pivots = node_keys[rng.choice(len(indexes), 4, replace=False)]
    order = np.argsort(node_keys @ (pivots[:2] - pivots[2:]).sum(axis=0), kind="stable")
    for half in np.array_split(indexes[order], 2):
        yield from _split_into_leaves(keys, half, rng)


def _compute_similarities(coefficients: Floats) -> Floats:
    """Return `[images, images]`: the highest correlation over the eight flips and quarter turns."""
    flipped = coefficients * _FLIP_SIGNS
    variants = np.concatenate([flipped, flipped.transpose(0, 1, 3, 2)]).reshape(8, len(coefficients), -1)
    return np.asarray((variants @ variants[0].T).max(axis=0))
