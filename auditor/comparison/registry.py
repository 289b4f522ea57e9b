"""The sections of a comparison, in the report's order."""

from typing import Any

from auditor.checks.base import Check
from auditor.comparison import accuracy, context, errors, flips, inputs, latency, robustness, saliency_agreement
from auditor.comparison.base import ComparisonContext
from auditor.comparison.parity import check as parity

CHECKS: tuple[Check[ComparisonContext, Any], ...] = (
    accuracy.CHECK,
    parity.CHECK,
    latency.CHECK,
    flips.CHECK,
    errors.CHECK,
    robustness.CHECK,
    context.CHECK,
    saliency_agreement.CHECK,
    inputs.DATA_CHECK,
    inputs.SETUP_CHECK,
)
