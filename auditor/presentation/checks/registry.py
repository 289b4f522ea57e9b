"""The presenter of each check, by check name."""

from collections.abc import Mapping
from typing import Any

from auditor.checks.base import CheckContext
from auditor.presentation.checks import (
    accuracy,
    calibration,
    context,
    data,
    error_analysis,
    explanations,
    latency,
    missing_labels,
    robustness,
    setup,
    shortcuts,
    slices,
)
from auditor.presentation.checks.base import Presenter

PRESENTERS: Mapping[str, Presenter[CheckContext, Any]] = {
    "accuracy": accuracy.PRESENTER,
    "errors": error_analysis.PRESENTER,
    "explanations": explanations.PRESENTER,
    "shortcuts": shortcuts.PRESENTER,
    "context": context.PRESENTER,
    "labels": missing_labels.PRESENTER,
    "slices": slices.PRESENTER,
    "robustness": robustness.PRESENTER,
    "calibration": calibration.PRESENTER,
    "latency": latency.PRESENTER,
    "data": data.PRESENTER,
    "setup": setup.PRESENTER,
}
