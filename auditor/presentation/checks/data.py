"""Presents the `data` check."""

from collections.abc import Iterator, Sequence

from auditor.checks.base import CheckContext
from auditor.checks.data import MIN_CLASS_SUPPORT, DataResult, LabelStatistics, ProblemSummary
from auditor.core.estimate import Estimate
from auditor.core.text import format_count, format_list
from auditor.datasets import Dataset, Problem
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.data_integrity import present_integrity
from auditor.presentation.checks.data_panels import MAX_EVIDENCE_IMAGE_COUNT, MAX_ROW_COUNT, describe_truncation
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Bar, BarChart, Column, KeyValueList, Table
from auditor.reports.records.record import Evidence, Finding

_MAX_BAR_COUNT = 8


class DataPresenter(Presenter[CheckContext, DataResult]):
    title = "The data"

    def present(self, result: DataResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        dataset = context.evaluation.dataset
        blocks: list[AnyBlock] = [KeyValueList(title="The sample", facts=tuple(_describe_dataset(dataset, result)))]
        integrity = present_integrity(result.integrity, context.evaluation, figures)
        findings = list(integrity.findings)
        not_assessed_reasons = list(integrity.not_assessed_reasons)
        if result.labels is not None:
            blocks.append(_build_class_chart(result.labels, dataset.class_names))
            if rare_names := [dataset.class_names[class_index] for class_index in result.labels.rare_class_indexes]:
                not_assessed_reasons.append(
                    f"Too few examples to judge {format_count(len(rare_names), 'class')} singly: "
                    f"{format_list(rare_names, 4)}."
                )
        if result.problems is not None:
            blocks.append(_build_problem_table(dataset.problems))
            findings.append(_build_problem_finding(result.problems))
        return CheckReport(
            introduction="Every figure describes this sample. It says little about images that are unlike it.",
            blocks=[*blocks, *integrity.blocks],
            findings=findings,
            metrics={
                "images": Estimate(len(dataset.samples)),
                "data_problems": Estimate(len(dataset.problems)),
                **integrity.metrics,
            },
            not_assessed_reasons=not_assessed_reasons,
        )


def _describe_dataset(dataset: Dataset, result: DataResult) -> Iterator[tuple[str, str]]:
    yield "Images", f"{len(dataset.samples):,}"
    yield "Format", dataset.format_name
    if dataset.split:
        yield "Split", dataset.split
    leakage = result.integrity.leakage
    yield (
        "Training images",
        (
            f"{leakage.training_image_count - len(leakage.unreadable_training_paths):,}"
            if leakage
            else "None given, so leakage is unknown"
        ),
    )
    labels = result.labels
    if labels is None:
        return
    if labels.object_counts is not None:
        yield "Objects", f"{labels.object_counts.evaluated_count:,}"
        yield "Crowds and difficult objects", f"{labels.object_counts.ignored_count:,}"
    yield "Images with no label", f"{labels.unlabeled_image_count:,}"
    yield "Classes with examples", f"{len(labels.class_counts):,} of {len(dataset.class_names):,}"
    class_index, count = labels.class_counts[0]
    yield "The most frequent", f"{dataset.class_names[class_index]}, {count / labels.label_count:.0%} of all labels"
    yield f"Classes with under {MIN_CLASS_SUPPORT} {_get_support_unit(labels)}", f"{len(labels.rare_class_indexes):,}"


def _get_support_unit(labels: LabelStatistics) -> str:
    return "images" if labels.object_counts is None else "objects"


def _build_class_chart(labels: LabelStatistics, class_names: Sequence[str]) -> BarChart:
    bars = tuple(
        Bar(class_names[class_index], Estimate(count)) for class_index, count in labels.class_counts[:_MAX_BAR_COUNT]
    )
    note = f"In {_get_support_unit(labels)}."
    return BarChart(title="The most frequent classes", note=note, bars=bars, style="count", top=None)


def _build_problem_table(problems: Sequence[Problem]) -> Table:
    return Table(
        id="problems",
        title="Problems",
        note=describe_truncation(len(problems)),
        columns=(Column("Number", "count"), Column("File"), Column("Problem"), Column("Detail")),
        rows=tuple(
            (row_number, problem.file_name, problem.problem_type, problem.detail)
            for row_number, problem in enumerate(problems[:MAX_ROW_COUNT], 1)
        ),
    )


def _build_problem_finding(problems: ProblemSummary) -> Finding:
    problem_count = sum(problems.count_by_type.values())
    type_counts = format_list(f"{problem_type}: {count:,}" for problem_type, count in problems.count_by_type.items())
    return Finding(
        check="data",
        code="data_problems",
        severity=problems.severity.value,
        title=f"The data have {format_count(problem_count, 'problem')}",
        detail=f"They are {type_counts}. The figures leave out what could not be used.",
        evidence=Evidence(
            "problems",
            Estimate(problem_count),
            len(problems.affected_file_names),
            "files affected",
            "count",
            problems.affected_file_names[:MAX_EVIDENCE_IMAGE_COUNT],
        ),
        advice="Correct them and audit again.",
    )


PRESENTER = DataPresenter()
