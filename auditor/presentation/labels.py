"""Builds the record of the `labels` command."""

from collections.abc import Iterator, Sequence

from auditor.checks.missing_labels import MissingLabelsResult
from auditor.core.estimate import Estimate
from auditor.core.text import format_count
from auditor.datasets import Dataset
from auditor.integrity.label_queue import LabelQueue
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.checks.data_label_queue import describe_queue_evidence
from auditor.presentation.metrics import extract_intervals, extract_values
from auditor.reports.records.blocks import KeyValueList, NumberFormat
from auditor.reports.records.labels import LabelQueueEntry, LabelsRecord, QueueEntry
from auditor.reports.records.provenance import Provenance
from auditor.reports.records.record import SEVERITIES, Finding, HeadlineMetric, NotAssessed, Section

LABEL_QUEUE_FILE_NAME = "label_queue.csv"
_HEADLINE_METRICS: tuple[tuple[str, str, NumberFormat, str], ...] = (
    ("AP", "AP", "score", "As labelled."),
    ("AP_with_ignore_regions", "AP with ignore regions", "score", "From the labels alone, never from the model."),
    ("part_pairs", "Subject and part pairs", "count", ""),
    ("ignore_regions", "Ignore regions", "count", "Where a class may be present, unlabelled."),
)
"""Each as its metric key, label, number format and note."""


def build_labels_record(
    data_name: str,
    dataset: Dataset,
    result: MissingLabelsResult,
    report: CheckReport,
    integrity_report: CheckReport,
    queue_entries: tuple[QueueEntry, ...],
    provenance: Provenance,
) -> LabelsRecord:
    """Assemble the record for box annotations.

    Args:
        data_name: The display name of the dataset's path.
        dataset: The dataset that was analyzed.
        result: The output of `assess_missing_labels`.
        report: The presentation of `result`.
        integrity_report: From `present_integrity`.
        queue_entries: The review queue, as it is exported.
        provenance: The inputs and settings of the run.
    """
    analysis = result.analysis
    metrics = {**report.metrics, **integrity_report.metrics, **_build_command_metrics(result)}
    findings = _sort_findings([*report.findings, *integrity_report.findings])
    not_assessed_reasons = (
        *report.not_assessed_reasons,
        *integrity_report.not_assessed_reasons,
        *_describe_problems(dataset),
    )
    blocks = (*report.blocks, _describe_output_files(dataset, analysis))
    data_sections = [Section("data", "The data", "", tuple(integrity_report.blocks))] if integrity_report.blocks else []
    return LabelsRecord(
        title=f"Missing labels in {data_name}",
        summary=f"{_describe_conclusion(result, findings)} The data have "
        f"{format_count(len(analysis.label_index.annotations), 'box')} "
        f"in {format_count(len(dataset.samples), 'image')}, and {format_count(len(analysis.pairs), 'pair')} of a "
        "subject and its part.",
        figures=tuple(
            HeadlineMetric(label, metrics[key], number_format, note)
            for key, label, number_format, note in _HEADLINE_METRICS
            if key in metrics
        ),
        findings=findings,
        not_assessed=tuple(NotAssessed("labels", reason) for reason in not_assessed_reasons),
        sections=(Section("labels", "Missing labels", report.introduction, blocks), *data_sections),
        provenance=provenance,
        metrics=extract_values(metrics),
        intervals=extract_intervals(metrics),
        pairs=analysis.pair_statistics,
        queue=queue_entries,
    )


def build_classifier_labels_record(
    data_name: str,
    dataset: Dataset,
    queue: LabelQueue,
    report: CheckReport,
    entries: tuple[LabelQueueEntry, ...],
    provenance: Provenance,
) -> LabelsRecord:
    """Assemble the record for image-level labels.

    Args:
        data_name: The display name of the dataset's path.
        dataset: The dataset that was analyzed.
        queue: From `rank_labels`.
        report: From `present_integrity`.
        entries: All of `queue`, as it is exported.
        provenance: The inputs and settings of the run.
    """
    metrics = {
        "review_queue": Estimate(len(queue)),
        "disputed_labels": Estimate(queue.disputed_count),
        **report.metrics,
    }
    headline_labels = {"disputed_labels": "Disputed labels", "duplicate_images": "Duplicate images"}
    files = KeyValueList(
        title="Files beside this report",
        facts=(
            (LABEL_QUEUE_FILE_NAME, f"{format_count(len(queue), 'entry')}, the likeliest to be wrong first"),
            ("labels.json", "The queue and all of this page"),
        ),
    )
    conclusion = describe_queue_evidence(queue) if queue.disputed_count else ""
    introduction = "Labels are ranked by the probability that they are wrong, given the model’s scores."
    reasons = (*report.not_assessed_reasons, *_describe_problems(dataset))
    return LabelsRecord(
        title=f"Likely wrong labels in {data_name}",
        summary=f"The model contradicts {format_count(queue.disputed_count, 'label')} in "
        f"{format_count(len(dataset.samples), 'image')}. {conclusion}".strip(),
        figures=tuple(
            HeadlineMetric(label, metrics[key], "count") for key, label in headline_labels.items() if key in metrics
        ),
        findings=_sort_findings(report.findings),
        not_assessed=tuple(NotAssessed("labels", reason) for reason in reasons),
        sections=(Section("data", "Likely wrong labels", introduction, (*report.blocks, files)),),
        provenance=provenance,
        metrics=extract_values(metrics),
        intervals={},
        pairs=(),
        queue=(),
        label_queue=entries,
    )


def _sort_findings(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))


def _build_command_metrics(result: MissingLabelsResult) -> dict[str, Estimate]:
    """Return the metrics that the `labels` check of an audit does not report."""
    analysis = result.analysis
    metrics = {
        "ignore_regions": Estimate(len(analysis.part_regions) + len(analysis.pseudo_label_regions or ())),
        "review_queue": Estimate(len(analysis.review_queue)),
    }
    if effect := result.ignore_region_effect:
        metrics["AP"] = effect.ap.as_labeled
        metrics["AP50"] = effect.ap50.as_labeled
    return metrics


def _describe_conclusion(result: MissingLabelsResult, sorted_findings: Sequence[Finding]) -> str:
    if sorted_findings:
        return f"{sorted_findings[0].title}."
    if result.evidence is None:
        return "No model was given, so nothing here says that a label is missing."
    if result.evidence.unlabeled_rate is None:
        return "The model has too few true positives to show whether labels are missing."
    return "The model’s detections give no clear sign of missing labels."


def _describe_problems(dataset: Dataset) -> Iterator[str]:
    if problems := dataset.problems:
        example = f"{problems[0].file_name}: {problems[0].problem_type}, {problems[0].detail}"
        problem_count_text = format_count(len(problems), "problem")
        yield f"The data have {problem_count_text}, such as {example}. What is unusable was left out."


def _describe_output_files(dataset: Dataset, analysis: MissingLabelAnalysis) -> KeyValueList:
    region_counts = f"{len(analysis.part_regions):,} by the part-aware rule"
    if analysis.pseudo_label_regions is not None:
        region_counts += (
            f" and {len(analysis.pseudo_label_regions):,} by the pseudo-label rule, which is for training only"
        )
    return KeyValueList(
        title="Files beside this report",
        note=""
        if dataset.has_pixel_coordinates
        else "No image was found, so boxes are fractions of each image’s size.",
        facts=(
            ("ignore_regions.json", region_counts),
            (
                "review_queue.json",
                f"{format_count(len(analysis.review_queue), 'suggestion')}, as COCO, for a labelling tool",
            ),
            ("labels.json", "The pairs, the queue and all of this page"),
        ),
    )
