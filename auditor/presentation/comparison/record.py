"""Builds a comparison's record from the results of its sections."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from auditor.comparison.base import ComparedMetric, ComparisonContext, PairedResult
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.flips import FlipComparison
from auditor.comparison.saliency_agreement import SaliencyComparison
from auditor.core.text import format_list
from auditor.presentation.checks.base import PresentedChecks, Presenter
from auditor.presentation.comparison import (
    accuracy,
    errors,
    flips,
    inputs,
    latency,
    parity,
    robustness,
    saliency_agreement,
)
from auditor.presentation.comparison import context as context_section
from auditor.presentation.comparison.base import format_model_title
from auditor.presentation.comparison.rating_pairs import describe_image_shortage
from auditor.presentation.comparison.saliency_agreement import SaliencyReport
from auditor.presentation.verdict import build_verdict
from auditor.reports.records.audit import PolicyResult, Verdict
from auditor.reports.records.compare import Agreement, ComparedModel, CompareRecord, Difference, FlipCounts
from auditor.reports.records.provenance import Provenance
from auditor.reports.records.record import SEVERITIES, Finding

PRESENTERS: Mapping[str, Presenter[ComparisonContext, Any]] = {
    "accuracy": accuracy.PRESENTER,
    "parity": parity.PRESENTER,
    "cost": latency.PRESENTER,
    "changes": flips.PRESENTER,
    "errors": errors.PRESENTER,
    "robustness": robustness.PRESENTER,
    "context": context_section.PRESENTER,
    "maps": saliency_agreement.PRESENTER,
    "data": inputs.DATA_PRESENTER,
    "setup": inputs.SETUP_PRESENTER,
}


def build_compare_record(
    context: ComparisonContext,
    results: Mapping[str, Any],
    presented: PresentedChecks,
    provenance: Provenance,
    policy_result: PolicyResult | None = None,
) -> CompareRecord:
    """Build the record from `results` and `presented`, the outputs of `run_checks` and `present_checks`."""
    reports = presented.reports
    metrics = [metric for result in results.values() if isinstance(result, PairedResult) for metric in result.metrics]
    findings = [finding for report in reports.values() for finding in report.findings]
    # A divergent layer is the cause of the other findings of its severity.
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.check != "parity"))
    summaries = [report.summary for name, report in reports.items() if name != "setup"]
    # A critical finding of the setup qualifies the other sections' summaries, so it comes first.
    is_setup_critical = any(finding.severity == "critical" for finding in reports["setup"].findings)
    summaries.insert(0 if is_setup_critical else len(summaries), reports["setup"].summary)
    parity_report = reports.get("parity")
    saliency_report = reports.get("maps")
    rating_pairs = saliency_report.rating_pairs if isinstance(saliency_report, SaliencyReport) else ()
    return CompareRecord(
        title=f"{format_list((model.name for model in context.models), 4)} on {provenance.data.name}",
        summary=" ".join(filter(None, summaries)),
        figures=tuple(metric for report in reports.values() for metric in report.headline_metrics),
        findings=tuple(findings),
        not_assessed=presented.not_assessed,
        sections=tuple(section for section in presented.sections if section.blocks),
        provenance=provenance,
        models=tuple(_build_model_entry(model, metrics, context) for model in context.models),
        differences=tuple(
            Difference(metric.key, first.model_id, second.model_id, metric.estimate_difference(second, first))
            for metric in metrics
            for first, second in itertools.combinations(metric.resampled, 2)
        ),
        turnovers=tuple(_build_flip_counts(results["changes"], context)),
        agreements=tuple(_build_agreements(results["maps"])) if saliency_report else (),
        trust_pairs=rating_pairs,
        trust_warning=describe_image_shortage(rating_pairs),
        parities=parity_report.parities if isinstance(parity_report, parity.ParityReport) else (),
        policy=policy_result,
        verdict=_build_comparison_verdict(context, findings, policy_result),
    )


def _build_comparison_verdict(
    context: ComparisonContext, findings: Sequence[Finding], policy_result: PolicyResult | None
) -> Verdict:
    candidates = context.candidates
    subject = candidates[0].name if len(candidates) == 1 else "Each candidate"
    verdict = build_verdict(findings, policy_result, 0, has_labels=True, subject=subject)
    if policy_result is None or policy_result.passed or len(candidates) == 1:
        return verdict
    unmet_ids = {rule.model for rule in policy_result.rules if rule.status != "passed"}
    if "" in unmet_ids:  # a rule on the whole comparison
        return verdict
    names = format_list(format_model_title(model) for model in candidates if model.model_id not in unmet_ids)
    return structs.replace(verdict, text=f"{verdict.text} Candidates that meet every rule: {names or 'none'}.")


def _build_model_entry(
    model: ModelUnderComparison, metrics: Sequence[ComparedMetric], context: ComparisonContext
) -> ComparedModel:
    identified_model = model.context.identified_model
    latencies_ms = context.latencies_ms.get(model)
    return ComparedModel(
        model.model_id,
        model.name,
        metrics={metric.key: metric.estimate_value(model).value for metric in metrics if model in metric.resampled},
        threshold=model.evaluation.thresholds.default if model.evaluation.uses_threshold else None,
        latency_ms=None if latencies_ms is None else round(float(np.median(latencies_ms)), 3),
        size_bytes=(identified_model.model.file.size_bytes or None) if identified_model else None,
    )


def _build_flip_counts(result: FlipComparison, context: ComparisonContext) -> Iterator[FlipCounts]:
    for entry in result.candidates:
        yield FlipCounts(
            entry.negative.candidate.model_id,
            context.items.item_type.value,
            both=entry.both_correct_count,
            lost=len(entry.negative.item_indexes),
            gained=len(entry.positive.item_indexes),
            neither=entry.neither_correct_count,
        )


def _build_agreements(result: SaliencyComparison) -> Iterator[Agreement]:
    for entry in result.agreements:
        yield Agreement(
            entry.first.model_id, entry.second.model_id, entry.correlation, entry.map_count, entry.image_count
        )
