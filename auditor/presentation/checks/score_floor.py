"""The advice on undetected objects, if the graph discards low scores."""

from collections.abc import Iterable

from msgspec import structs

from auditor.checks.base import CheckContext
from auditor.reports.records.record import Finding

_MAX_HARMLESS_SCORE_FLOOR = 0.05


def apply_score_floor_advice(findings: Iterable[Finding], context: CheckContext) -> tuple[Finding, ...]:
    """Replace the advice of `findings` if a score floor in the graph may be their cause."""
    score_floor = context.identified_model.score_floor if context.identified_model else None
    if score_floor is None or round(score_floor, 6) <= _MAX_HARMLESS_SCORE_FLOOR:
        return tuple(findings)
    advice = (
        f"The graph discards scores below {score_floor:.3g}, which may hide these objects. "
        "Export the model again with a lower score threshold, and audit that first."
    )
    return tuple(structs.replace(finding, advice=advice) for finding in findings)
