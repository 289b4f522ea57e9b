import numpy as np
import pytest
from scipy import special
from support.slice_datasets import draw_items, set_outcomes

from auditor.slicing.attributes import ATTRIBUTES, Attribute, Color, Measure, Region
from auditor.slicing.candidates import AttributeTail, Embedding
from auditor.slicing.search import search_slices
from auditor.slicing.summary import list_traits, rank_classes, rank_examples

RED_OBJECT = Attribute(Region.OBJECT, Color.RED)
RED_COLUMN = ATTRIBUTES.index(RED_OBJECT)


@pytest.mark.parametrize("class_index", [None, 1])
def test_search_slices_finds_attribute_slice_in_its_scope(class_index):
    rng = np.random.default_rng(0)
    items = draw_items(rng, image_count=250)
    is_member = (items.attributes[:, RED_COLUMN] > 0.8) & ((items.class_indexes == class_index) | (class_index is None))
    set_outcomes(items, np.where(is_member, 0.1, 0.85), rng)

    (match,) = search_slices(items, 0).matches

    assert (match.class_index, match.criterion) == (class_index, AttributeTail(RED_OBJECT, is_high=True))
    assert is_member[rank_examples(items, match)[:10]].all()
    assert list_traits(items, match)[0].attribute == RED_OBJECT
    assert class_index in (None, rank_classes(items, match)[0])
    assert match.expected_correctness.mean() == pytest.approx(0.85, abs=0.1)


def draw_failing_feature_cluster(attribute_shift):
    """The first 40 items share features and fail. The last 60 have no features."""
    rng = np.random.default_rng(0)
    items = draw_items(rng, channel_count=16)
    is_member = np.arange(len(items)) < 40
    items.features[is_member, 0] += 3
    items.features[-60:] = np.nan
    items.attributes[is_member, RED_COLUMN] += attribute_shift
    set_outcomes(items, np.where(is_member, 0.1, 0.85), rng)
    return items


def test_search_slices_finds_feature_cluster_that_an_attribute_describes():
    items = draw_failing_feature_cluster(attribute_shift=0.65)

    match = search_slices(items, 0).matches[0]

    assert match.criterion is Embedding.OBJECT_FEATURES
    assert list_traits(items, match)[0].attribute == RED_OBJECT
    assert rank_examples(items, match)[:10].max() < 40


def test_search_slices_ignores_feature_cluster_that_no_attribute_describes():
    assert not search_slices(draw_failing_feature_cluster(attribute_shift=0), 0).matches


def test_search_slices_ignores_failures_that_class_and_size_explain():
    slice_counts = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        items = draw_items(rng)
        items.attributes[:, 0] = items.log_sizes
        items.attributes[:, 1] += items.class_indexes
        set_outcomes(items, special.expit(2 * (items.log_sizes + 4) + 2 * (1 - items.class_indexes)), rng)
        slice_counts.append(len(search_slices(items, seed).matches))

    assert np.count_nonzero(slice_counts) <= 1


def test_search_slices_ignores_failures_that_only_share_an_image():
    slice_counts = []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        items = draw_items(rng, image_count=60, items_per_image=6)
        items.attributes[:] = items.attributes[::6].repeat(6, axis=0)
        set_outcomes(items, (rng.random(60) < 0.7).repeat(6), rng)
        slice_counts.append(len(search_slices(items, seed).matches))

    assert np.count_nonzero(slice_counts) <= 3  # the 98th percentile at a rate of 4%


@pytest.mark.parametrize("probability", [0, 1])
def test_search_slices_finds_nothing_if_all_outcomes_are_equal(probability):
    items = draw_items(np.random.default_rng(0))
    items.is_correct[:] = items.scores[:] = probability

    result = search_slices(items, 0)

    assert not result.matches
    assert (result.detectable_image_counts[None] is None) == (probability == 0)


def test_search_slices_finds_total_failure_of_detectable_size():
    found_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        items = draw_items(rng, items_per_image=1, class_count=1)
        set_outcomes(items, 0.6, rng)
        member_rows = np.argsort(-items.attributes[:, RED_COLUMN])[: search_slices(items, 0).detectable_image_counts[0]]
        items.is_correct[member_rows] = items.scores[member_rows] = 0
        found_count += bool(search_slices(items, 0).matches)

    assert found_count >= 4


@pytest.mark.parametrize(("statistic", "slice_count"), [(Measure.DIAGONAL_EDGES, 0), (Measure.CONTRAST, 1)])
def test_search_slices_ignores_layout_of_background(statistic, slice_count):
    rng = np.random.default_rng(0)
    items = draw_items(rng)
    set_outcomes(items, np.where(items.get_attribute(Region.BACKGROUND, statistic) < 0.2, 0, 0.9), rng)

    assert len(search_slices(items, 0).matches) == slice_count
