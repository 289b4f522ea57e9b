"""Builds the record of the `audit` command."""

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from auditor.checks.base import CheckContext
from auditor.checks.registry import CHECKS
from auditor.core.estimate import Estimate
from auditor.core.text import format_list
from auditor.datasets import Dataset
from auditor.presentation.accounts import build_account_entries, build_accounts_table
from auditor.presentation.assumptions import Sensitivity, build_assumption_entries, build_assumptions_section
from auditor.presentation.checks.base import PresentedChecks
from auditor.presentation.checks.slices import build_slice_metric_key
from auditor.presentation.compliance import build_clauses
from auditor.presentation.metrics import extract_intervals, extract_values
from auditor.presentation.sample import describe_sample
from auditor.presentation.verdict import build_verdict
from auditor.reports.records.audit import AuditRecord, PolicyResult, Review
from auditor.reports.records.provenance import Provenance
from auditor.reports.records.record import SEVERITIES, Finding, HeadlineMetric, Section

_OUT_OF_SCOPE = (
    "Training data, bias mitigation, cybersecurity, safety, privacy, formal guarantees, and behaviour after release."
)
_FAIRNESS_DISCLAIMER = "Reliance on backgrounds or nearby objects is not evidence for or against discrimination."


def build_audit_record(
    title: str,
    context: CheckContext,
    presented: PresentedChecks,
    provenance: Provenance,
    sensitivity: Sensitivity,
    policy_result: PolicyResult | None,
    intended_use: str,
) -> AuditRecord:
    """Assemble the record.

    Args:
        title: The title of the report.
        context: The context that the checks ran on.
        presented: The output of `present_checks`.
        provenance: The inputs and settings of the run.
        sensitivity: The assumptions, and the ranges of the metrics over them.
        policy_result: None if there is no policy.
        intended_use: The user's own statement.
    """
    reports = presented.reports
    has_labels = context.evaluation.has_labels
    metrics = collect_metrics(presented)
    values = extract_values(metrics)
    dataset = context.evaluation.dataset
    findings = collect_findings(presented)
    compared_columns = _find_compared_group_columns(context, metrics)
    evidence_keys = {"provenance", *reports}
    if compared_columns:
        evidence_keys.add("groups")
    if not has_labels:
        evidence_keys -= {"accuracy", "data"}
    return AuditRecord(
        title=title,
        summary=" ".join(report.summary for report in reports.values() if report.summary),
        figures=tuple(
            _add_range(metric, report.metrics, sensitivity)
            for report in reports.values()
            for metric in report.headline_metrics
        ),
        findings=findings,
        not_assessed=presented.not_assessed,
        sections=(
            *(_add_accounts(section, dataset) for section in presented.sections),
            *([build_assumptions_section(sensitivity, values)] if sensitivity.assumptions else []),
        ),
        provenance=provenance,
        metrics=values,
        intervals=extract_intervals(metrics),
        review=Review(
            verdict=build_verdict(findings, policy_result, len(CHECKS) - len(reports), has_labels=has_labels),
            sample=describe_sample(context),
            fairness=_describe_fairness(compared_columns),
            out_of_scope=_OUT_OF_SCOPE,
            clauses=build_clauses(evidence_keys, context.evaluation.clusters.cluster_count),
            intended_use=intended_use.strip(),
        ),
        policy=policy_result,
        assumptions=build_assumption_entries(sensitivity.assumptions),
        ranges=dict(sensitivity.ranges),
        accounts=build_account_entries(dataset),
    )


def _add_range(headline: HeadlineMetric, metrics: Mapping[str, Estimate], sensitivity: Sensitivity) -> HeadlineMetric:
    key = next((key for key, metric in metrics.items() if metric is headline.estimate), "")
    return replace(headline, assumption_range=sensitivity.ranges.get(key))


def _add_accounts(section: Section, dataset: Dataset) -> Section:
    if section.check != "data" or not dataset.accounts:
        return section
    return replace(section, blocks=(build_accounts_table(dataset), *section.blocks))


def collect_metrics(presented: PresentedChecks) -> dict[str, Estimate]:
    return {key: metric for report in presented.reports.values() for key, metric in report.metrics.items()}


def collect_findings(presented: PresentedChecks) -> tuple[Finding, ...]:
    """Return all findings in descending order of severity and, within one severity, those of causal checks first."""
    causal_checks = {check.name for check in CHECKS if check.is_causal}
    findings = [finding for report in presented.reports.values() for finding in report.findings]
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.check not in causal_checks))
    return tuple(findings)


def _find_compared_group_columns(context: CheckContext, metric_keys: Container[str]) -> list[str]:
    """Return the columns of the user's groups in which at least two groups have a metric."""
    column_names = []
    for column_name, group_by_image in context.groups.items():
        keys = {build_slice_metric_key(context.evaluation, column_name, group) for group in group_by_image.values()}
        if sum(key in metric_keys for key in keys) > 1:
            column_names.append(column_name)
    return column_names


def _describe_fairness(compared_columns: Sequence[str]) -> str:
    if not compared_columns:
        return f"No groups of people were compared. {_FAIRNESS_DISCLAIMER}"
    return (
        f"Results were compared by {format_list(compared_columns)}. That bears on people only if those group people. "
        f"{_FAIRNESS_DISCLAIMER}"
    )
