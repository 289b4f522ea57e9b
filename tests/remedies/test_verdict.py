import numpy as np
import pytest

from auditor.remedies.base import HoldoutMetric, MetricRole, MetricType, ModelVariant
from auditor.remedies.verdict import Verdict, evaluate_remedy
from auditor.stats.bootstrap import draw_bootstrap_weights


def evaluate_noisy_aps(aps, image_count):
    """`aps` holds the values of the original, the baseline and the remedy."""
    noise = np.random.default_rng(0).normal(0, 0.01, (3, 501)) * (np.arange(501) > 0)
    return evaluate_remedy(
        {
            variant: [HoldoutMetric("AP", MetricType.MEAN_AP, ap + variant_noise, image_count, MetricRole.PRIMARY)]
            for variant, ap, variant_noise in zip(ModelVariant, aps, noise, strict=True)
        }
    )


@pytest.mark.parametrize(
    ("aps", "image_count", "expected_verdict"),
    [
        ((0.5, 0.5, 0.6), 50, Verdict.IMPROVED),
        ((0.5, 0.6, 0.6), 50, Verdict.NO_GAIN_OVER_BASELINE),
        ((0.6, 0.5, 0.6), 50, Verdict.NO_GAIN),
        ((0.5, 0.5, 0.51), 50, Verdict.NO_GAIN),
        ((0.6, 0.4, 0.5), 50, Verdict.REGRESSED),
        ((0.5, 0.5, 0.9), 3, Verdict.NOT_ASSESSED),
        ((np.nan,) * 3, 0, Verdict.NOT_ASSESSED),
    ],
)
def test_verdict_requires_significant_gain_over_original_and_baseline(aps, image_count, expected_verdict):
    assert evaluate_noisy_aps(aps, image_count).verdict is expected_verdict


@pytest.mark.parametrize(("remedy_ap", "is_baseline_best"), [(0.5, True), (0.6, True), (0.9, False)])
def test_baseline_that_outperforms_remedy_is_reported(remedy_ap, is_baseline_best):
    assert evaluate_noisy_aps((0.5, 0.9, remedy_ap), 100).is_baseline_best == is_baseline_best


@pytest.mark.parametrize(("flip_count", "expected_verdict"), [(4, Verdict.NO_GAIN), (12, Verdict.IMPROVED)])
def test_verdict_requires_enough_discordant_images(flip_count, expected_verdict):
    image_count = 30
    hits_before = np.arange(image_count) >= flip_count
    hits_after = np.ones(image_count, bool)
    weights = draw_bootstrap_weights(image_count, 0)
    metrics_by_variant = {
        variant: [
            HoldoutMetric(
                "top1", MetricType.TOP_1, hits / image_count @ weights, image_count, MetricRole.PRIMARY, hits=hits
            )
        ]
        for variant, hits in zip(ModelVariant, (hits_before, hits_before, hits_after), strict=True)
    }

    assert evaluate_remedy(metrics_by_variant).verdict is expected_verdict


@pytest.mark.parametrize(
    ("remedy_ap", "image_count", "is_rejected"),
    [(0.6, 50, False), (0.505, 50, False), (0.5, 50, True), (0.495, 50, True), (0.4, 50, True), (0.4, 3, False)],
)
def test_remedy_is_rejected_unless_it_raises_assessable_metric(remedy_ap, image_count, is_rejected):
    assert evaluate_noisy_aps((0.5, 0.5, remedy_ap), image_count).is_rejected(ModelVariant.REMEDY) == is_rejected
