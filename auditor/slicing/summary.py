"""What distinguishes a slice, and which of its failures show it best."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from auditor.core.arrays import Ints
from auditor.slicing.attributes import ATTRIBUTES, MIN_VISIBLE_COLOR_FRACTION, Attribute, Color, is_descriptive
from auditor.slicing.candidates import AttributeTail, compute_aurocs
from auditor.slicing.items import DescribedItems
from auditor.slicing.search import SliceMatch
from auditor.stats.ranks import compute_ranks

_MIN_TRAIT_AUROC = 0.8
_MAX_TRAIT_COUNT = 3
_SMOOTHING_DIVISOR = 16


class Trait(NamedTuple):
    """An attribute in which a slice differs from the other items."""

    attribute: Attribute
    is_high: bool
    member_median: float
    other_median: float


def list_traits(items: DescribedItems, match: SliceMatch) -> tuple[Trait, ...]:
    """Return the attribute that defines the slice, if one does, and then those that separate it best."""
    members, others = items.attributes[match.member_rows], items.attributes[match.other_rows]
    mean_ranks = compute_ranks(np.concatenate([members, others]))[: len(members)].mean(axis=0)
    aurocs = compute_aurocs(mean_ranks, len(members), len(others))
    member_medians, other_medians = np.median(members, axis=0), np.median(others, axis=0)
    defining_attribute = match.criterion.attribute if isinstance(match.criterion, AttributeTail) else None
    traits: dict[object, Trait] = {}
    for column in sorted(
        range(len(ATTRIBUTES)), key=lambda i: (ATTRIBUTES[i] != defining_attribute, -abs(aurocs[i] - 0.5))
    ):
        attribute, is_high = ATTRIBUTES[column], bool(aurocs[column] > 0.5)
        is_visible = is_descriptive(attribute, is_high=is_high) and (
            not isinstance(attribute.statistic, Color) or member_medians[column] >= MIN_VISIBLE_COLOR_FRACTION
        )
        if attribute == defining_attribute or (is_visible and abs(aurocs[column] - 0.5) >= _MIN_TRAIT_AUROC - 0.5):
            trait = Trait(attribute, is_high, float(member_medians[column]), float(other_medians[column]))
            traits.setdefault(attribute.statistic, trait)
    return tuple(traits.values())[:_MAX_TRAIT_COUNT]


def rank_examples(items: DescribedItems, match: SliceMatch) -> Ints:
    """Return the rows of the incorrect members, one for each image: first the typical ones that should be easy."""
    rows = match.member_rows
    # The candidate may extend past the failures at either end of its ordering, so smooth them along it.
    failure_rates, expected_rates = (
        ndimage.gaussian_filter1d(values, len(rows) / _SMOOTHING_DIVISOR)
        for values in (match.expected_correctness * ~items.is_correct[rows], match.expected_correctness)
    )
    typicality = (1 - 0.5 * np.arange(len(rows)) / len(rows)) * failure_rates / expected_rates
    relative_scores = items.scores[rows] / max(float(items.scores.max()), 1e-9)
    rows = rows[np.argsort(-typicality * np.sqrt(match.expected_correctness) * (1 - relative_scores), kind="stable")]
    rows = rows[~items.is_correct[rows]]
    return np.asarray(rows[np.sort(np.unique(items.image_indexes[rows], return_index=True)[1])])


def rank_classes(items: DescribedItems, match: SliceMatch) -> tuple[int, ...]:
    """Return the classes that have more failures in the slice than expected, from the most affected."""
    rows = match.member_rows
    excess = np.bincount(items.class_indexes[rows], match.expected_correctness - items.is_correct[rows])
    return tuple(np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)].tolist())
