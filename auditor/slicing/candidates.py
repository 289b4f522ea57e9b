"""The groups of items that are tested. They are built from descriptors alone, never from outcomes."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.slicing.attributes import ATTRIBUTES, Attribute, Measure, Region, is_descriptive
from auditor.slicing.baseline import build_indicator_matrix
from auditor.slicing.items import DescribedItems
from auditor.stats.ranks import compute_ranks

MIN_SLICE_IMAGE_COUNT = 6
_MAX_SLICE_FRACTION = 0.65
_MAX_NEIGHBOR_COUNT = 400
_SIZE_RATIO = 1.25
"""Between successive candidates of one ordering."""
_MAX_ANCHOR_COUNT = 80
_COMPONENT_COUNT = 24
_MIN_COHERENCE_AUROC = 0.92
_MIN_FEATURE_IMAGE_COUNT = 15
"""Some attribute separates nearly any smaller group by chance, so its coherence cannot be tested."""
_CLASS_MEAN_SHRINKAGE_COUNT = 4


class Embedding(enum.Enum):
    """A space in which a slice is a neighborhood."""

    OBJECT_COLORS = enum.auto()
    BACKGROUND_COLORS = enum.auto()
    IMAGE_COLORS = enum.auto()
    SHAPE = enum.auto()
    OBJECT_FEATURES = enum.auto()
    BACKGROUND_FEATURES = enum.auto()


_FEATURE_EMBEDDINGS = (Embedding.OBJECT_FEATURES, Embedding.BACKGROUND_FEATURES)


class AttributeTail(NamedTuple):
    """The items with the highest or the lowest values of an attribute."""

    attribute: Attribute
    is_high: bool


class Orientation(NamedTuple):
    """The items that the model recognizes once their image is rotated."""

    degrees: int
    """Counterclockwise."""


Criterion = AttributeTail | Embedding | Orientation


@dataclass(frozen=True, eq=False)
class CandidateFamily:
    """Each ordering lists items from the most typical, and each of its prefixes of one of `sizes` is a candidate."""

    class_index: int | None
    """The class that is searched, or None for all classes."""
    scope_rows: Ints
    """The items that are searched."""
    criteria: Sequence[Criterion]
    """One for each ordering."""
    orderings: Ints
    """Shape `[orderings, sizes[-1]]`: rows of the items."""
    sizes: Ints
    is_valid: Array
    """Shape `[orderings, sizes]`: whether the candidate has enough images, is coherent, and differs from the rest."""
    separations: Floats
    """Shape `[orderings, sizes]`: how distinct the candidate's descriptors are, from 0 to 1. -1 if it is invalid."""

    def sum_values(self, values: Array) -> Array:
        """Sum `[items, columns]` over the members of each candidate, and return `[orderings, sizes, columns]`."""
        return _sum_prefixes(self.orderings, self.sizes, values)


def _sum_prefixes(orderings: Ints, sizes: Ints, values: Array) -> Array:
    starts = np.arange(len(orderings))[:, None] * sizes[-1] + np.append(0, sizes[:-1])
    increments = sparse.csr_array(
        (np.ones(orderings.size, np.float32), orderings.ravel(), np.append(starts, orderings.size)),
        shape=(starts.size, len(values)),
    )
    sums = (increments @ values).reshape(*starts.shape, -1)
    for size_index in range(1, len(sizes)):  # several times faster than `cumsum` on a middle axis
        sums[:, size_index] += sums[:, size_index - 1]
    return np.asarray(sums)


def build_families(items: DescribedItems, rng: np.random.Generator) -> list[CandidateFamily]:
    """Return the candidates across classes, and within each class that has enough images."""
    all_rows = np.arange(len(items))
    scopes: dict[int | None, Ints] = {
        class_index: all_rows[items.class_indexes == class_index]
        for class_index in np.unique(items.class_indexes).tolist()
    }
    if len(scopes) > 1:
        scopes = {None: all_rows} | scopes
    embeddings = _build_embeddings(items)
    families = []
    for class_index, rows in scopes.items():
        if items.count_images(rows) < 2 * MIN_SLICE_IMAGE_COUNT:
            continue
        families.append(_build_family(items, class_index, rows, *rank_by_attributes(items, rows), len(rows)))
        criteria, distances = _rank_by_distance(embeddings, rows, rng)
        families.append(_build_family(items, class_index, rows, criteria, distances, _MAX_NEIGHBOR_COUNT))
    return [family for family in families if family.is_valid.any()]


def rank_by_attributes(items: DescribedItems, rows: Ints) -> tuple[list[AttributeTail], Floats]:
    """Return each descriptive tail, and `[tails, rows]`: keys that are lowest for its most extreme item."""
    criteria = []
    keys = []
    for attribute, column in zip(ATTRIBUTES, items.attributes[rows].T, strict=True):
        is_ratio = attribute.statistic in (Measure.ASPECT_RATIO, Measure.SHARPNESS)
        values = np.log(np.maximum(column, 1e-6)) if is_ratio else column
        for is_high in (True, False):
            if is_descriptive(attribute, is_high=is_high):
                criteria.append(AttributeTail(attribute, is_high))
                keys.append(-values if is_high else values)
    return criteria, np.array(keys)


def _rank_by_distance(
    embeddings: dict[Embedding, Floats], rows: Ints, rng: np.random.Generator
) -> tuple[list[Criterion], Floats]:
    """Return the distance of each of `rows` from random anchors, each moved to the centroid of its neighbors."""
    criteria: list[Criterion] = []
    all_distances = [np.zeros((0, len(rows)), np.float32)]
    for embedding, all_points in embeddings.items():
        is_embedded = np.isfinite(all_points[rows, 0])
        points = all_points[rows[is_embedded]]
        if len(points) < 2 * MIN_SLICE_IMAGE_COUNT:
            continue
        neighbor_count = int(np.clip(len(points) // _MAX_ANCHOR_COUNT, MIN_SLICE_IMAGE_COUNT, None))
        centers = rng.permutation(points)[:_MAX_ANCHOR_COUNT]
        for _ in range(2):
            neighbors = _compute_distances(centers, points).argpartition(neighbor_count, axis=1)[:, :neighbor_count]
            centers = points[np.unique(np.sort(neighbors, axis=1), axis=0)].mean(axis=1)
        distances = np.full((len(centers), len(rows)), np.inf, np.float32)
        distances[:, is_embedded] = _compute_distances(centers, points)
        criteria += [embedding] * len(centers)
        all_distances.append(distances)
    return criteria, np.concatenate(all_distances)


def _compute_distances(centers: Floats, points: Floats) -> Floats:
    """Return `[centers, points]`: the squared distances, less a constant for each center."""
    return np.asarray((points**2).sum(axis=1) - 2 * centers @ points.T)


def _build_family(
    items: DescribedItems,
    class_index: int | None,
    rows: Ints,
    criteria: Sequence[Criterion],
    keys: Floats,
    max_size: int,
) -> CandidateFamily:
    """`keys` has shape `[criteria, rows]`, and is lowest for the most typical item."""
    max_size = min(max_size, int(_MAX_SLICE_FRACTION * len(rows)))
    size_count = int(np.ceil(np.log(max_size / MIN_SLICE_IMAGE_COUNT) / np.log(_SIZE_RATIO))) + 1
    sizes = np.unique(
        np.geomspace(MIN_SLICE_IMAGE_COUNT, max_size, 2 * size_count if max_size < 30 else size_count)
        .round()
        .astype(np.int64)
    )
    order = keys.argsort(axis=1, kind="stable")[:, : max_size + 1]
    sorted_keys = np.take_along_axis(keys, order, axis=1)
    orderings = rows[order[:, :max_size]]
    image_counts = np.zeros((len(orderings), len(sizes)), np.int64)
    for counts, image_indexes in zip(image_counts, items.image_indexes[orderings], strict=True):
        counts[:] = np.searchsorted(np.sort(np.unique(image_indexes, return_index=True)[1]), sizes)
    # A group of tied values, such as grayscale images, is represented by the first candidate that contains all of it.
    is_valid = (image_counts >= MIN_SLICE_IMAGE_COUNT) & (sorted_keys[:, sizes - 1] < sorted_keys[:, -1:])
    is_from_features = np.array([criterion in _FEATURE_EMBEDDINGS for criterion in criteria], bool)
    if is_from_features.any():
        is_valid[is_from_features] &= image_counts[is_from_features] >= _MIN_FEATURE_IMAGE_COUNT
        is_valid[is_from_features] &= _test_coherence(items, rows, order[is_from_features, :max_size], sizes)
    separations = np.where(is_valid, compute_separations(keys, sorted_keys, sizes), -1)
    return CandidateFamily(class_index, rows, criteria, orderings, sizes, is_valid, separations)


def _test_coherence(items: DescribedItems, rows: Ints, orderings: Ints, sizes: Ints) -> Bools:
    """Return `[orderings, sizes]`: whether an attribute separates the candidate from the rest of `rows`.

    Even early features group the objects that the model fails to recognize, although they look nothing alike.
    `orderings` indexes `rows`.
    """
    mean_ranks = _sum_prefixes(orderings, sizes, compute_ranks(items.attributes[rows])) / sizes[:, None]
    aurocs = compute_aurocs(mean_ranks, sizes[:, None], len(rows) - sizes[:, None])
    has_high_tail, has_low_tail = ([is_descriptive(x, is_high=flag) for x in ATTRIBUTES] for flag in (True, False))
    tail_aurocs = np.maximum(aurocs * has_high_tail, (1 - aurocs) * has_low_tail)
    return np.asarray(tail_aurocs.max(axis=2) >= _MIN_COHERENCE_AUROC)


def compute_aurocs(mean_ranks: Floats, member_counts: Ints | int, other_counts: Ints | int) -> Floats:
    """Return the probability that a member has a higher value than another item, from the members' mean rank."""
    return np.asarray((mean_ranks - (member_counts + 1) / 2) / other_counts)


def compute_separations(keys: Floats, sorted_keys: Floats, sizes: Ints) -> Floats:
    """Return `[orderings, sizes]`: the fraction of the finite keys' variance that membership explains."""
    is_finite = np.isfinite(keys)
    counts = is_finite.sum(axis=1, keepdims=True)
    means = keys.mean(axis=1, where=is_finite, keepdims=True)
    variances = keys.var(axis=1, where=is_finite, keepdims=True)
    sums = np.cumsum(sorted_keys - means, axis=1)[:, sizes - 1]
    return np.asarray(sums**2 / (sizes * np.maximum(counts - sizes, 1) * variances + 1e-12))


def _build_embeddings(items: DescribedItems) -> dict[Embedding, Floats]:
    """Return `[items, dimensions]` for each embedding. The rows of items without features are NaN."""
    embeddings = {Embedding.SHAPE: np.log(items.get_attribute(Region.OBJECT, Measure.ASPECT_RATIO))[:, None]}
    for embedding, region in (
        (Embedding.OBJECT_COLORS, Region.OBJECT),
        (Embedding.BACKGROUND_COLORS, Region.BACKGROUND),
        (Embedding.IMAGE_COLORS, Region.IMAGE),
    ):
        statistics = (Measure.BRIGHTNESS, Measure.REDNESS, Measure.YELLOWNESS, Measure.TEXTURE)
        values = np.column_stack([items.get_attribute(region, statistic) for statistic in statistics])
        embeddings[embedding] = values * np.array([0.5, 1, 1, 2 * (region is Region.BACKGROUND)], np.float32)
    has_features = items.has_features
    if has_features.sum() >= 2 * MIN_SLICE_IMAGE_COUNT:
        for region_index, embedding in enumerate(_FEATURE_EMBEDDINGS):
            points = _project_features(items.select_rows(has_features), region_index)
            embeddings[embedding] = np.full((len(items), points.shape[1]), np.nan, np.float32)
            embeddings[embedding][has_features] = points
    return embeddings


def _project_features(items: DescribedItems, region_index: int) -> Floats:
    """Remove the effects of size and class, and return the leading principal components at unit length."""
    features = items.features[:, region_index].astype(np.float64)
    size_columns = np.vander(items.log_sizes - items.log_sizes.mean(), 3)
    features -= size_columns @ np.linalg.lstsq(size_columns, features)[0]
    classes = build_indicator_matrix(items.class_indexes)
    features -= classes @ (classes.T @ features / (classes.sum(axis=0)[:, None] + _CLASS_MEAN_SHRINKAGE_COUNT))
    features /= features.std(axis=0) + 1e-6
    variances, axes = np.linalg.eigh(features.T @ features)
    points = features @ axes[:, -_COMPONENT_COUNT:] / np.maximum(variances[-_COMPONENT_COUNT:], 1e-9) ** 0.25
    return np.asarray(points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9), np.float32)
