import numpy as np
import pytest
from scipy.stats import ttest_1samp

from auditor.stats.significance import (
    apply_holm_correction,
    is_significant,
    is_significant_gain,
    run_paired_t_test,
    run_savage_test,
)


def test_paired_t_test_equals_scipy():
    differences = np.random.default_rng(0).normal(0.3, 1, 40)
    expected_interval = ttest_1samp(differences, 0).confidence_interval()

    result = run_paired_t_test(differences)

    assert result.p_value == pytest.approx(ttest_1samp(differences, 0, alternative="greater").pvalue)
    assert result.mean.low == pytest.approx(expected_interval.low, abs=1e-6)
    assert result.mean.high == pytest.approx(expected_interval.high, abs=1e-6)


@pytest.mark.parametrize(("difference_count", "expected"), [(1, 1), (3, 1 / 8)])
def test_paired_t_test_p_value_is_bounded_for_constant_differences(difference_count, expected):
    assert run_paired_t_test(np.ones(difference_count)).p_value == expected


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [
        ([], []),
        ([0.04, 0.01, 0.02], [True, True, True]),
        ([0.04, 0.01, 0.03], [False, True, False]),
    ],
)
def test_holm_correction_stops_at_first_failure(p_values, expected):
    assert apply_holm_correction(p_values) == expected


@pytest.mark.parametrize(("comparison_count", "expected"), [(1, True), (2, False)])
def test_is_significant_applies_bonferroni_correction(comparison_count, expected):
    assert is_significant(0.02, comparison_count) is expected


@pytest.mark.parametrize(
    ("gain", "image_count", "discordant_count", "expected"),
    [
        pytest.param(0.1, 100, None, True, id="significant"),
        pytest.param(-0.1, 100, None, False, id="loss"),
        pytest.param(0.01, 100, None, False, id="within noise"),
        pytest.param(0.1, 4, None, False, id="too few images"),
        pytest.param(0.1, 100, 5, False, id="too few discordant images"),
        pytest.param(0.1, 100, 6, True, id="enough discordant images"),
    ],
)
def test_is_significant_gain_requires_both_tests(gain, image_count, discordant_count, expected):
    differences = gain + np.array([0, *[-0.01, 0.01] * 50])

    assert is_significant_gain(differences, image_count, discordant_count) is expected


@pytest.mark.parametrize("member_count", [4, 12, 40])
def test_savage_test_holds_its_level_under_permutation(member_count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=120).round(1)

    p_values = np.array([run_savage_test(rng.permutation(values), np.arange(120) < member_count) for _ in range(3000)])

    assert np.mean(p_values <= 0.1) == pytest.approx(0.1, abs=0.02)
    assert np.mean(p_values <= 0.01) <= 0.015


def test_savage_test_responds_to_a_few_high_members_and_not_to_ties():
    is_member = np.isin(np.arange(300), [50, 100, 150, 200, 296, 297, 298, 299])

    assert run_savage_test(np.arange(300.0), is_member) < 0.001
    assert run_savage_test(np.zeros(300), is_member) == 1
