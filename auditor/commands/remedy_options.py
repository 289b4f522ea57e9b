"""Validates the parameters of `remedy` that control training, and reads the finding that it trains against."""

from pathlib import Path
from typing import get_args

from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.text import format_list
from auditor.datasets import Dataset
from auditor.identification.class_matching import find_class_indexes
from auditor.remedies.base import AuditFinding
from auditor.remedies.counterfactuals.registry import FINDING_CODES
from auditor.remedies.fine_tuning.objective import DEFAULT_EPOCH_COUNT, DEFAULT_LEARNING_RATE, FineTuningConfig
from auditor.remedies.fine_tuning.selection import Layers, require_train_extra
from auditor.reports.records.audit import AuditRecord
from auditor.reports.records.record import Finding
from auditor.reports.records.serialization import read_record

MAX_EPOCH_COUNT = 1000
_AUDIT_FIX = "Name the audit.json that `onnx-audit audit` wrote for this model."


def parse_training_options(
    layers: Layers, epochs: int | None, learning_rate: float | None, mixing: float | None, seed: int
) -> tuple[Layers, FineTuningConfig]:
    """Return the layers to train, which are all if a parameter of fine-tuning is given, and the hyperparameters."""
    if layers not in get_args(Layers):
        fix = f"Give one of {format_list(get_args(Layers))}."
        raise ParameterError(format_parameter("layers", layers), "there is no such value", fix)
    for name, value, maximum in (
        ("epochs", epochs, MAX_EPOCH_COUNT),
        ("learning_rate", learning_rate, 1),
        ("mixing", mixing, 1),
    ):
        if value is None:
            continue
        parameter = format_parameter(name, value)
        if not 0 < value <= maximum:
            raise ParameterError(parameter, f"expected a value above 0 and at most {maximum}", "Change or omit it.")
        if name != "mixing":
            if layers == "last":
                cause = "a refit of the last layer runs to convergence, and does not use this"
                raise ParameterError(parameter, cause, f"Omit it or {format_parameter('layers')}.")
            require_train_extra(parameter)
            layers = "all"
    if layers == "all":
        require_train_extra(format_parameter("layers", layers))
    return layers, FineTuningConfig(epochs or DEFAULT_EPOCH_COUNT, learning_rate or DEFAULT_LEARNING_RATE, seed)


def read_finding(audit_path: Path | None, finding_id: str | None, model_sha256: str) -> Finding:
    """Return the finding with `finding_id`, or else the first that has an intervention.

    Args:
        audit_path: An audit's record, or the directory that holds it.
        finding_id: In any letter case.
        model_sha256: The hash of the model that the audit must be of.
    """
    if audit_path is None:
        raise ParameterError(format_parameter("audit"), "counterfactual trains against an audit's finding", _AUDIT_FIX)
    record = read_record(audit_path / "audit.json" if audit_path.is_dir() else audit_path)
    if not isinstance(record, AuditRecord):
        raise DataError(audit_path, "expected the record of an audit, got another command's", _AUDIT_FIX)
    if (audited_sha256 := record.provenance.models[0].sha256) != model_sha256:
        cause = f"expected an audit of the model with SHA-256 {model_sha256}, got one of {audited_sha256}"
        raise DataError(audit_path, cause, _AUDIT_FIX)
    findings = {entry.id: entry for entry in record.findings if entry.code in FINDING_CODES and entry.evidence.classes}
    if not findings:
        cause = "the audit has no finding of a shortcut or of contextual bias"
        raise DataError(audit_path, cause, "Only those have interventions to train on.")
    finding = findings.get(next(iter(findings)) if finding_id is None else finding_id.strip().lower())
    if finding is None:
        cause = "the audit has no finding of a shortcut or of contextual bias with this id"
        raise ParameterError(format_parameter("finding", finding_id), cause, f"It has {format_list(findings)}.")
    return finding


def resolve_finding(finding: Finding, dataset: Dataset) -> AuditFinding:
    """Find the finding's classes among those of `dataset`."""
    parameter = format_parameter("finding", finding.id)
    class_indexes = (
        find_class_indexes(name, dataset.class_names, "data", parameter)[0] for name in finding.evidence.classes
    )
    return AuditFinding(finding.id, finding.code, tuple(class_indexes))
