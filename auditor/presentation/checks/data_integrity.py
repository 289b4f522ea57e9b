"""Combines the presentations of a test set's integrity."""

from auditor.checks.data_integrity import IntegrityResult
from auditor.evaluation.base import Evaluation
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.checks.data_copies import present_duplicates, present_leakage
from auditor.presentation.checks.data_faults import present_fault
from auditor.presentation.checks.data_label_queue import present_label_queue
from auditor.presentation.figures import FigureBuilder


def present_integrity(
    result: IntegrityResult, evaluation: Evaluation, figures: FigureBuilder, *, is_queue_requested: bool = False
) -> CheckReport:
    """Return the blocks, findings, metrics and omissions of `result`. See `present_label_queue` for the last option."""
    dataset = evaluation.dataset
    reports = [present_fault(evidence, evaluation, figures) for evidence in result.faults]
    if result.leakage is not None:
        reports.append(present_leakage(result.leakage, evaluation, figures))
    if result.label_queue is not None:
        reports.append(present_label_queue(result.label_queue, dataset, figures, is_requested=is_queue_requested))
    reports.append(present_duplicates(result.duplicates, dataset, figures))
    return CheckReport(
        blocks=[block for report in reports for block in report.blocks],
        findings=[finding for report in reports for finding in report.findings],
        metrics={key: metric for report in reports for key, metric in report.metrics.items()},
        not_assessed_reasons=[reason for report in reports for reason in report.not_assessed_reasons],
    )
