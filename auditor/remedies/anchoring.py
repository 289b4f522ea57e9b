"""Selects how far the weights move from the original's, by interpolating between them."""

from collections.abc import Sequence

import numpy as np

from auditor.remedies.base import HoldoutMetric, MetricRole, MetricsByMixing
from auditor.remedies.verdict import MIN_GAIN, MIN_REGRESSION

MIXINGS = (0.25, 0.5, 0.75, 1.0)
MIN_CONFIDENCE = 0.8
"""The fraction of bootstrap resamples that must show a gain or a loss. At 95%, a small validation set shows neither."""


def select_mixing(metrics_by_mixing: MetricsByMixing) -> float:
    """Return the coefficient with the best primary metric among those that beat the original, or else 0.

    Of equal ones, the smallest is returned.
    """
    original = metrics_by_mixing[0]
    acceptable = [mixing for mixing in sorted(metrics_by_mixing) if _is_acceptable(metrics_by_mixing[mixing], original)]
    return max(acceptable, key=lambda mixing: metrics_by_mixing[mixing][0].resampled[0], default=0.0)


def _is_acceptable(metrics: Sequence[HoldoutMetric], original: Sequence[HoldoutMetric]) -> bool:
    """The primary metric must rise, and no guardrail may fall."""
    return _is_higher(metrics[0], original[0], MIN_GAIN) and not any(
        metric.role is MetricRole.GUARDRAIL and _is_higher(reference, metric, MIN_REGRESSION)
        for metric, reference in zip(metrics, original, strict=True)
    )


def _is_higher(metric: HoldoutMetric, reference: HoldoutMetric, min_difference: float) -> bool:
    """A resample in which the metric is undefined counts against the difference."""
    differences = metric.resampled - reference.resampled
    return bool(differences[0] >= min_difference and np.mean(differences[1:] > 0) >= MIN_CONFIDENCE)
