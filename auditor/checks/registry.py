"""The checks of an audit, in the report's order."""

from collections.abc import Iterable
from typing import Any

from auditor.checks import (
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
from auditor.checks.base import Check, CheckContext
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.text import format_list

CHECKS: tuple[Check[CheckContext, Any], ...] = (
    accuracy.CHECK,
    error_analysis.CHECK,
    explanations.CHECK,
    shortcuts.CHECK,
    context.CHECK,
    missing_labels.CHECK,
    slices.CHECK,
    robustness.CHECK,
    calibration.CHECK,
    latency.CHECK,
    data.CHECK,
    setup.CHECK,
)


def select_check_names(names: str | Iterable[str] | None) -> list[str]:
    """Return the names of the requested and the mandatory checks, in the report's order.

    Args:
        names: Check names in any case, or one string of them separated by commas, semicolons or spaces. None selects
            every check.
    """
    known_names = [check.name for check in CHECKS]
    if names is None:
        return known_names
    text = names if isinstance(names, str) else ",".join(names)
    requested_names = text.lower().replace(",", " ").replace(";", " ").split()
    if unknown_names := [name for name in requested_names if name not in known_names]:
        fix = f"The checks are {format_list(known_names, 20)}."
        raise ParameterError(format_parameter("checks", unknown_names[0]), "there is no such check", fix)
    return [check.name for check in CHECKS if check.is_mandatory or check.name in requested_names]
