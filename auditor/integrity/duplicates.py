"""Finds exact and near copies of images, within one set or between a test set and its training set."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.core.arrays import Ints
from auditor.core.errors import DataError
from auditor.core.image_file import ImageFile
from auditor.datasets import Dataset
from auditor.execution.cache import ResultCache
from auditor.integrity.cached_map import call_cached, map_with_progress
from auditor.integrity.fingerprints import FREQUENCY_COUNT, Fingerprint, compute_fingerprints
from auditor.integrity.neighbor_index import Neighbors, find_neighbors
from auditor.integrity.verification import Match, compare_images

NO_MATCH = -1


@dataclass(frozen=True, eq=False)
class CopySearch:
    original_indexes: Ints
    """For each image, the index of the image that it is a copy of, or `NO_MATCH`."""
    comparison_count: int
    """The number of pairs of fingerprints that were compared."""
    candidate_count: int
    """The number of pairs that were selected for verification."""
    unreadable_indexes: tuple[int, ...]
    unreadable_reference_indexes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class _DistinctImages:
    """One of each group of byte-identical files. The order depends only on content, and starts with the largest."""

    images: list[ImageFile]
    source_indexes: list[int]
    """For each of `images`, the first input with its content."""
    distinct_indexes: list[int]
    """For each input, its index in `images`, or `NO_MATCH` if it is unreadable."""
    fingerprints: list[Fingerprint]

    @property
    def unreadable_indexes(self) -> tuple[int, ...]:
        return tuple(index for index, distinct_index in enumerate(self.distinct_indexes) if distinct_index == NO_MATCH)


def mark_duplicates(dataset: Dataset, cache: ResultCache | None = None) -> Dataset:
    """Return `dataset` with `Sample.duplicate_of` set. A sample without a readable image is not a duplicate.

    Args:
        dataset: Its samples keep their order.
        cache: Persists fingerprints and comparisons, for the search of the training data and for later runs.
    """
    samples = list(dataset.samples)
    images = {index: ImageFile(sample.path) for index, sample in enumerate(samples) if sample.path}
    sample_indexes = list(images)
    original_indexes = find_duplicates(list(images.values()), cache).original_indexes.tolist()
    for sample_index, original_index in zip(sample_indexes, original_indexes, strict=True):
        if original_index != NO_MATCH:
            original_id = samples[sample_indexes[original_index]].id
            samples[sample_index] = replace(samples[sample_index], duplicate_of=original_id)
    return replace(dataset, samples=tuple(samples))


def find_duplicates(images: Sequence[ImageFile], cache: ResultCache | None = None) -> CopySearch:
    """Group `images`, and refer each to the first of its group.

    Every member is verified against the group's largest image, so gradual change, as in a video, forms no chain.
    """
    distinct = _select_distinct_images(images, cache)
    neighbors = _find_neighbors(distinct.fingerprints, np.arange(len(distinct.images)))
    candidates = _collect_candidates(neighbors)
    # The index shows each of thousands of near copies only some of the others, which would split their group.
    for query_index, first_index in _find_component_minimums(neighbors, len(distinct.images)).items():
        if query_index in candidates and first_index not in candidates[query_index]:
            candidates[query_index].append(first_index)
    parent_indexes = _verify_candidates(distinct.images, candidates, cache)

    root_indexes: dict[int, int] = {}
    for query_index, parent_index in sorted(parent_indexes.items()):
        root_indexes[query_index] = root_indexes.get(parent_index, parent_index)
    indirect_candidates = {index: [root] for index, root in root_indexes.items() if root != parent_indexes[index]}
    group_indexes = {index: root for index, root in root_indexes.items() if index not in indirect_candidates}
    group_indexes |= _verify_candidates(distinct.images, indirect_candidates, cache)

    original_indexes = np.full(len(images), NO_MATCH)
    first_index_by_group: dict[int, int] = {}
    for image_index, distinct_index in enumerate(distinct.distinct_indexes):
        first_index = first_index_by_group.setdefault(group_indexes.get(distinct_index, distinct_index), image_index)
        if distinct_index != NO_MATCH and first_index != image_index:
            original_indexes[image_index] = first_index
    candidate_count = sum(map(len, candidates.values())) + len(indirect_candidates)
    return CopySearch(original_indexes, neighbors.comparison_count, candidate_count, distinct.unreadable_indexes)


def find_overlap(
    images: Sequence[ImageFile], references: Sequence[ImageFile], cache: ResultCache | None = None
) -> CopySearch:
    """Refer each of `images` to one of `references` that it is a copy of."""
    queries = _select_distinct_images(images, cache)
    targets = _select_distinct_images(references, cache)
    offset = len(targets.images)
    target_index_by_digest = {image.sha256: index for index, image in enumerate(targets.images)}
    identical_indexes = {
        query_index: target_index_by_digest[image.sha256]
        for query_index, image in enumerate(queries.images, offset)
        if image.sha256 in target_index_by_digest
    }
    ranks = np.repeat([0, 1], [offset, len(queries.images)])
    neighbors = _find_neighbors(targets.fingerprints + queries.fingerprints, ranks)
    candidates = {
        index: rows for index, rows in _collect_candidates(neighbors).items() if index not in identical_indexes
    }
    matches = identical_indexes | _verify_candidates(targets.images + queries.images, candidates, cache)
    original_indexes = [
        targets.source_indexes[matches[offset + index]] if offset + index in matches else NO_MATCH
        for index in queries.distinct_indexes
    ]
    return CopySearch(
        np.array(original_indexes, np.int64),
        neighbors.comparison_count,
        sum(map(len, candidates.values())),
        queries.unreadable_indexes,
        targets.unreadable_indexes,
    )


def match_images(image: ImageFile, reference: ImageFile, cache: ResultCache | None = None) -> Match:
    """Return `Match.DIFFERENT` if either image cannot be decoded."""
    try:
        if image.sha256 == reference.sha256:
            return Match.COPY
        return call_cached(cache, Match, compare_images, image, reference)
    except DataError:
        return Match.DIFFERENT


def _select_distinct_images(images: Sequence[ImageFile], cache: ResultCache | None) -> _DistinctImages:
    fingerprints = {index: value for index, value in enumerate(compute_fingerprints(images, cache)) if value}
    first_index_by_digest = {images[index].sha256: index for index in reversed(fingerprints)}
    source_indexes = sorted(
        first_index_by_digest.values(), key=lambda index: (-fingerprints[index].pixel_count, images[index].sha256)
    )
    distinct_index_by_digest = {images[index].sha256: rank for rank, index in enumerate(source_indexes)}
    return _DistinctImages(
        [images[index] for index in source_indexes],
        source_indexes,
        [
            distinct_index_by_digest[image.sha256] if index in fingerprints else NO_MATCH
            for index, image in enumerate(images)
        ],
        [fingerprints[index] for index in source_indexes],
    )


def _find_neighbors(fingerprints: Sequence[Fingerprint], ranks: Ints) -> Neighbors:
    coefficients = np.array([fingerprint.coefficients for fingerprint in fingerprints], np.float32)
    return find_neighbors(coefficients.reshape(-1, FREQUENCY_COUNT, FREQUENCY_COUNT), ranks)


def _collect_candidates(neighbors: Neighbors) -> dict[int, list[int]]:
    candidates = collections.defaultdict[int, list[int]](list)
    for query_index, reference_index in zip(neighbors.query_indexes, neighbors.reference_indexes, strict=True):
        candidates[int(query_index)].append(int(reference_index))
    return dict(candidates)


def _find_component_minimums(neighbors: Neighbors, image_count: int) -> dict[int, int]:
    """Return the lowest index in each image's connected component of the graph of neighbors."""
    if not len(neighbors.query_indexes):
        return {}
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = (neighbors.query_indexes, neighbors.reference_indexes)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(image_count, image_count))
    components = connected_components(graph, directed=False)[1]
    return dict(enumerate(np.unique(components, return_index=True)[1][components].tolist()))


def _verify_candidates(
    images: Sequence[ImageFile], candidates: Mapping[int, Sequence[int]], cache: ResultCache | None
) -> dict[int, int]:
    """Return the first candidate that each query matches, for the queries that match any."""

    def find_match(query_index: int) -> int:
        for index in candidates[query_index]:
            if match_images(images[query_index], images[index], cache) is not Match.DIFFERENT:
                return index
        return NO_MATCH

    matches = map_with_progress("Comparing similar images", find_match, list(candidates))
    if cache is not None:
        cache.flush()
    return {query_index: index for query_index, index in zip(candidates, matches, strict=True) if index != NO_MATCH}
