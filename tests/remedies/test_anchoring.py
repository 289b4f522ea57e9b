import numpy as np
import pytest

from auditor.remedies.anchoring import select_mixing
from auditor.remedies.base import HoldoutMetric, MetricRole, MetricType


def build_metrics(values_by_mixing, noise, second_role=MetricRole.GUARDRAIL):
    generator = np.random.default_rng(0)
    return {
        mixing: [
            HoldoutMetric("AP", MetricType.MEAN_AP, value + np.append(0, generator.normal(0, noise, 500)), 50, role)
            for value, role in zip(values, (MetricRole.PRIMARY, second_role), strict=True)
        ]
        for mixing, values in values_by_mixing.items()
    }


@pytest.mark.parametrize(
    ("half", "whole", "noise", "expected"),
    [
        ((0.6, 0.9), (0.7, 0.9), 0.01, 1),
        ((0.7, 0.9), (0.6, 0.9), 0.01, 0.5),
        ((0.7, 0.9), (0.7, 0.9), 0.01, 0.5),
        ((0.6, 0.9), (0.7, 0.8), 0.01, 0.5),
        ((0.6, 0.9), (0.7, 0.895), 0.001, 1),
        ((0.5, 0.9), (0.4, 0.9), 0.01, 0),
        ((0.52, 0.9), (0.53, 0.9), 0.1, 0),
        ((np.nan, 0.9), (np.nan, 0.9), 0.01, 0),
    ],
)
def test_mixing_is_best_that_beats_original_without_guardrail_loss(half, whole, noise, expected):
    assert select_mixing(build_metrics({0: (0.5, 0.9), 0.5: half, 1: whole}, noise)) == expected


def test_loss_in_cost_metric_does_not_reject_mixing():
    assert select_mixing(build_metrics({0: (0.5, 0.9), 1: (0.7, 0.8)}, 0.01, MetricRole.COST)) == 1
