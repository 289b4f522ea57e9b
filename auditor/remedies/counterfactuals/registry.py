"""The intervention for each finding's code."""

from collections.abc import Callable

from auditor.checks.base import CheckContext
from auditor.interventions.global_cues import GlobalCueType
from auditor.remedies.base import AuditFinding
from auditor.remedies.counterfactuals.base import Intervention
from auditor.remedies.counterfactuals.context import CONTEXT_ONLY_CODE, ContextIntervention
from auditor.remedies.counterfactuals.shortcuts import GlobalCueIntervention, LocalCueIntervention, format_global_code

_FACTORIES: dict[str, Callable[[AuditFinding, CheckContext], Intervention]] = {
    "shortcut_patch": LocalCueIntervention,
    **dict.fromkeys(map(format_global_code, GlobalCueType), GlobalCueIntervention),
    "context_dependence": ContextIntervention,
    CONTEXT_ONLY_CODE: ContextIntervention,
}
FINDING_CODES = tuple(_FACTORIES)


def create_intervention(finding: AuditFinding, training: CheckContext) -> Intervention:
    """Raises `DataError` if the images of `training` do not allow it."""
    return _FACTORIES[finding.code](finding, training)
