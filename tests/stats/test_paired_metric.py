import numpy as np
import pytest

from auditor.stats.paired_metric import Direction, PairedMetric, find_significant_differences, select_defined

IMAGE_COUNT = 1000


def build_metric(difference, hits=None):
    """The models' values have a standard error of 0.1, and their difference one of 0.01."""
    rng = np.random.default_rng(0)
    baseline = np.concatenate([[0.5], rng.normal(0.5, 0.1, 500)])
    candidate = baseline + np.concatenate([[difference], rng.normal(difference, 0.01, 500)])
    return PairedMetric("metric", {"baseline": baseline, "candidate": candidate}, IMAGE_COUNT, hits=hits)


@pytest.mark.parametrize(
    ("difference", "expected"),
    [
        (0, Direction.NOT_SIGNIFICANT),
        (0.01, Direction.NOT_SIGNIFICANT),
        (0.05, Direction.HIGHER),
        (-0.05, Direction.LOWER),
    ],
)
def test_compute_direction_uses_paired_difference(difference, expected):
    assert build_metric(difference).compute_direction("candidate") is expected


def test_compute_direction_requires_enough_discordant_images():
    hits = {"baseline": np.arange(IMAGE_COUNT) < 50, "candidate": np.arange(IMAGE_COUNT) < 55}

    assert build_metric(0.05, hits).compute_direction("candidate") is Direction.NOT_SIGNIFICANT


def test_find_significant_differences_corrects_for_metric_count():
    metric = build_metric(0.025)

    assert find_significant_differences({0: metric}, "candidate") == {0: Direction.HIGHER}
    assert find_significant_differences(dict.fromkeys(range(20), metric), "candidate") == {}


def test_select_defined_drops_metric_with_nan_value():
    assert list(select_defined({"defined": build_metric(0), "undefined": build_metric(np.nan)})) == ["defined"]
