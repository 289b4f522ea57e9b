"""Presents duplicate images, and overlap with the training data."""

from pathlib import Path

from auditor.checks.data_copies import DuplicatePair, Duplicates, Leakage, LeakedImage
from auditor.core.estimate import Estimate
from auditor.core.files import get_display_name
from auditor.core.text import format_count, format_list
from auditor.datasets import Dataset, Sample
from auditor.evaluation.base import Evaluation
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.checks.data_panels import (
    MAX_EVIDENCE_IMAGE_COUNT,
    MAX_GALLERY_EXAMPLE_COUNT,
    MAX_ROW_COUNT,
    build_example,
    build_galleries,
    build_image_panel,
    describe_truncation,
)
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Bar, BarChart, Column, Example, Table
from auditor.reports.records.record import Evidence, Finding

_METRIC_LABELS = {"top1": "Top-1 accuracy"}
_MATCH_LABELS = {True: "Identical file", False: "Near duplicate"}


def present_duplicates(duplicates: Duplicates, dataset: Dataset, figures: FigureBuilder) -> CheckReport:
    """A count of 0 is reported only if every image was compared, so that a policy cannot pass on a partial search."""
    pairs = duplicates.pairs
    metrics = {"duplicate_images": Estimate(len(pairs))} if pairs or not duplicates.unchecked_count else {}
    reasons = []
    if duplicates.unchecked_count:
        reasons.append(f"Duplicates were not sought for {format_count(duplicates.unchecked_count, 'missing image')}.")
    if not pairs:
        return CheckReport(metrics=metrics, not_assessed_reasons=reasons)

    samples = dataset.samples
    conflicts = duplicates.conflicting_pairs
    conflict_set = set(conflicts)
    listed_pairs = list(dict.fromkeys((*conflicts, *pairs)))
    table = Table(
        id="duplicate-images",
        title="Duplicate images",
        note=describe_truncation(len(pairs)),
        columns=(Column("Image"), Column("Copy of"), Column("Match"), Column("Labels")),
        rows=tuple(
            (
                samples[pair.image_index].name,
                samples[pair.original_index].name,
                _MATCH_LABELS[pair.is_identical],
                "Conflicting" if pair in conflict_set else "",
            )
            for pair in listed_pairs[:MAX_ROW_COUNT]
        ),
    )
    pair_by_group: dict[int, DuplicatePair] = {}
    for pair in listed_pairs:
        pair_by_group.setdefault(pair.original_index, pair)
    examples = [
        _build_duplicate_example(pair, dataset, figures, is_conflicting=pair in conflict_set)
        for pair in list(pair_by_group.values())[:MAX_GALLERY_EXAMPLE_COUNT]
    ]
    findings = [_build_duplicate_finding(duplicates, dataset)]
    if conflicts:
        findings.append(_build_conflict_finding(duplicates, dataset))
    blocks: list[AnyBlock] = [*build_galleries("Examples of duplicate images", examples), table]
    return CheckReport(blocks=blocks, findings=findings, metrics=metrics, not_assessed_reasons=reasons)


def present_leakage(leakage: Leakage, evaluation: Evaluation, figures: FigureBuilder) -> CheckReport:
    """As in `present_duplicates`, a count of 0 needs a complete search."""
    reasons = []
    if leakage.unchecked_count:
        image_count_text = format_count(leakage.unchecked_count, "missing or unreadable image")
        reasons.append(f"The training data were not searched for {image_count_text}.")
    if paths := leakage.unreadable_training_paths:
        reasons.append(
            f"{len(paths):,} of {format_count(leakage.training_image_count, 'training image')} could not be read, so "
            f"leakage through them is unknown: {format_list(map(_format_training_name, paths), 4)}."
        )
    metrics = {"leaked_images": Estimate(len(leakage.images))} if leakage.images or not reasons else {}
    if not leakage.images:
        return CheckReport(metrics=metrics, not_assessed_reasons=reasons)

    samples = evaluation.dataset.samples
    metric_label = _METRIC_LABELS.get(evaluation.primary_metric_key, evaluation.primary_metric_key)
    blocks: list[AnyBlock] = []
    if leakage.overall_metric and leakage.unleaked_metric:
        bars = (Bar("All images", leakage.overall_metric), Bar("Without leaked images", leakage.unleaked_metric))
        blocks.append(BarChart(title=f"{metric_label} with and without leaked images", bars=bars))
    examples = [
        _build_leak_example(image, samples[image.image_index], figures)
        for image in leakage.images[:MAX_GALLERY_EXAMPLE_COUNT]
    ]
    blocks += build_galleries("Examples of leaked images", examples)
    rows = tuple(
        (samples[image.image_index].name, _format_training_name(image.training_path), _MATCH_LABELS[image.is_identical])
        for image in leakage.images[:MAX_ROW_COUNT]
    )
    columns = (Column("Image"), Column("Training image"), Column("Match"))
    note = describe_truncation(len(leakage.images))
    blocks.append(Table(id="leaked-images", title="Leaked images", note=note, columns=columns, rows=rows))
    finding = _build_leakage_finding(leakage, evaluation.dataset, metric_label)
    return CheckReport(blocks=blocks, findings=[finding], metrics=metrics, not_assessed_reasons=reasons)


def _build_duplicate_finding(duplicates: Duplicates, dataset: Dataset) -> Finding:
    pairs = duplicates.pairs
    identical_count = sum(pair.is_identical for pair in pairs)
    return Finding(
        check="data",
        code="duplicate_images",
        severity=duplicates.severity.value,
        title=f"The data have {format_count(len(pairs), 'duplicate image')}",
        detail=f"Only {duplicates.image_count - len(pairs):,} of {duplicates.image_count:,} images are distinct. "
        f"{_describe_matches(identical_count, len(pairs))} A repeated image has extra weight in each metric, but "
        "counts once in its interval.",
        evidence=_build_evidence("duplicate images", pairs, duplicates.image_count, dataset),
        advice="Keep one image of each group in the table of duplicate images.",
    )


def _build_conflict_finding(duplicates: Duplicates, dataset: Dataset) -> Finding:
    conflicts = duplicates.conflicting_pairs
    first, second = (dataset.samples[index] for index in conflicts[0][:2])
    return Finding(
        check="data",
        code="conflicting_duplicate_labels",
        severity=duplicates.conflict_severity.value,
        title=f"Labels conflict in {format_count(len(conflicts), 'pair')} of duplicate images",
        detail=f"For example, {first.name} ({_describe_labels(first, dataset)}) is a copy of {second.name} "
        f"({_describe_labels(second, dataset)}). No model can be right on both.",
        evidence=_build_evidence("copies with conflicting labels", conflicts, duplicates.image_count, dataset),
        advice="Correct the labels, and keep one image of each pair.",
    )


def _build_leakage_finding(leakage: Leakage, dataset: Dataset, metric_label: str) -> Finding:
    leaked_count = len(leakage.images)
    detail = _describe_matches(sum(image.is_identical for image in leakage.images), leaked_count)
    if leakage.overall_metric and leakage.unleaked_metric:
        detail += (
            f" {metric_label} is {leakage.overall_metric.value:.3f} on all images, and "
            f"{leakage.unleaked_metric.value:.3f} without these."
        )
    names = (dataset.samples[image.image_index].name for image in leakage.images[:MAX_EVIDENCE_IMAGE_COUNT])
    return Finding(
        check="data",
        code="leaked_images",
        severity=leakage.severity.value,
        title=f"Data leakage: the training data contain {leaked_count:,} of the "
        f"{format_count(leakage.image_count, 'audited image')}",
        detail=f"{detail} A result on images that the model was trained on says little about new ones.",
        evidence=Evidence(
            "leaked images",
            Estimate(leaked_count / leakage.image_count),
            leakage.image_count,
            "images",
            "share",
            tuple(names),
        ),
        advice="Remove them from the test set, or retrain without them. Split by source, so that copies stay together.",
    )


def _build_evidence(measure: str, pairs: tuple[DuplicatePair, ...], image_count: int, dataset: Dataset) -> Evidence:
    names = dict.fromkeys(
        dataset.samples[index].name for pair in pairs[:MAX_EVIDENCE_IMAGE_COUNT] for index in pair[:2]
    )
    fraction = Estimate(len(pairs) / image_count)
    return Evidence(measure, fraction, image_count, "images", "share", tuple(names)[:MAX_EVIDENCE_IMAGE_COUNT])


def _describe_matches(identical_count: int, copy_count: int) -> str:
    counts = {"identical file": identical_count, "near duplicate": copy_count - identical_count}
    return f"The search found {format_list(format_count(count, noun) for noun, count in counts.items() if count)}."


def _describe_labels(sample: Sample, dataset: Dataset) -> str:
    names = format_list((dataset.class_names[index] for index in sorted(sample.present_classes)), 3) or "no label"
    return f"{format_count(len(sample.annotations), 'box')}: {names}" if len(sample.annotations) else names


def _build_duplicate_example(
    pair: DuplicatePair, dataset: Dataset, figures: FigureBuilder, *, is_conflicting: bool
) -> Example | None:
    copy, original = (dataset.samples[index] for index in pair[:2])
    panels = (
        build_image_panel(f"{sample.name} ({_describe_labels(sample, dataset)})", sample.path, figures)
        for sample in (original, copy)
    )
    text = "The labels conflict." if is_conflicting else ""
    return build_example(_MATCH_LABELS[pair.is_identical], text, copy.name, *panels)


def _build_leak_example(image: LeakedImage, sample: Sample, figures: FigureBuilder) -> Example | None:
    return build_example(
        _MATCH_LABELS[image.is_identical],
        "",
        sample.name,
        build_image_panel("Audited", sample.path, figures),
        build_image_panel(f"Training: {_format_training_name(image.training_path)}", image.training_path, figures),
    )


def _format_training_name(path: Path) -> str:
    """File names often repeat between the directories of classes. Higher directories may be confidential."""
    return f"{get_display_name(path.parent)}/{get_display_name(path)}"
