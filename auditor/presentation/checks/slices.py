"""Presents the `slices` check."""

from collections.abc import Iterator
from typing import NamedTuple

from auditor.checks.base import CheckContext
from auditor.checks.not_assessed import NotAssessedReason
from auditor.checks.slices import MAX_GROUP_COUNT, AttributeResult, SliceResult, SlicesReason, SlicesResult
from auditor.core.text import format_count, format_list
from auditor.evaluation.base import Evaluation, ItemType
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.discovered_slices import present_discovery
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Bar, BarChart, ErrorSubset
from auditor.reports.records.record import Evidence, Finding


class _ItemWording(NamedTuple):
    metric_name: str
    gloss: str
    covariates: str


_ITEM_WORDINGS = {
    ItemType.OBJECT: _ItemWording("Recall", "the fraction of objects that are detected", "size and class"),
    ItemType.LABEL: _ItemWording("Recall", "the fraction of labels that are predicted", "class"),
    ItemType.IMAGE: _ItemWording("Top-1 accuracy", "the fraction of images that are classified correctly", "class"),
}
_ATTRIBUTE_NOTES = {
    "size": "Under 0.2%, 1% and 10% of the image, and above.",
    "crowding": "",
    "overlap": "IoU with another ground-truth box: under 0.1, under 0.3, and above.",
    "position": "The edge is the outer tenth of the image.",
    "brightness": "Mean level under 30%, under 60%, and above.",
}
_UNIFORM_SAMPLE_TEXT = "The sample is too uniform to divide. Give groups of your own with --groups."


class SlicesPresenter(Presenter[CheckContext, SlicesResult]):
    title = "Weak slices"

    def present(self, result: SlicesResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        evaluation = context.evaluation
        wording = _ITEM_WORDINGS[evaluation.item_type]
        discovery = present_discovery(result.discovery, context, figures)
        charts = [_build_chart(attribute, evaluation) for attribute in result.attributes if len(attribute.slices) > 1]
        findings = [finding for attribute in result.attributes for finding in _build_findings(attribute, evaluation)]
        return CheckReport(
            introduction=f"{wording.metric_name}, {wording.gloss}, in each slice of the sample. "
            "Small objects and hard classes gather in some slices, so a finding also needs a gap that they do not "
            "account for.",
            blocks=[*charts, *discovery.blocks],
            findings=[*findings, *discovery.findings],
            metrics={
                build_slice_metric_key(evaluation, attribute.name, data_slice.name): data_slice.metric
                for attribute in result.attributes
                for data_slice in attribute.slices
            },
            item_counts={
                build_slice_metric_key(evaluation, attribute.name, data_slice.name): data_slice.item_count
                for attribute in result.attributes
                for data_slice in attribute.slices
            },
            not_assessed_reasons=tuple(_describe_untested_parts(result)),
            is_conclusive=result.is_conclusive,
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is SlicesReason.UNIFORM_SAMPLE:
            return _UNIFORM_SAMPLE_TEXT
        return super().describe_reason(reason)


def build_slice_metric_key(evaluation: Evaluation, attribute_name: str, slice_name: str) -> str:
    return f"{evaluation.item_metric_key}/{attribute_name}={slice_name}"


def _describe_untested_parts(result: SlicesResult) -> Iterator[str]:
    for name, value_count in result.skipped_attributes:
        yield f"The column {name} has {value_count:,} values, and at most {MAX_GROUP_COUNT} can be compared."
    if result.is_uniform and not result.skipped_attributes:
        yield _UNIFORM_SAMPLE_TEXT
    if result.discovery is None:
        yield "No slices were discovered, because too few image files are available."
    names = [
        f"{attribute.name} “{data_slice.name}”"
        for attribute in result.attributes
        for data_slice in attribute.slices
        if data_slice.is_unproven
        or (
            not data_slice.is_testable
            and len(attribute.slices) > 1
            and (attribute.is_user_defined or not result.is_conclusive)
        )
    ]
    if names:
        yield f"Too few images confirm or exclude a gap for {format_list(names, 4)}."


def _select_errors(attribute: AttributeResult, data_slice: SliceResult) -> ErrorSubset:
    """A slice of whole images includes their false positives."""
    title = f"Slice by {attribute.name}: {data_slice.name}"
    if attribute.image_indexes_by_slice:
        return ErrorSubset(title, image_indexes=tuple(attribute.image_indexes_by_slice[data_slice.name].tolist()))
    return ErrorSubset(title, item_indexes=tuple(data_slice.incorrect_item_indexes.tolist()))


def _build_chart(attribute: AttributeResult, evaluation: Evaluation) -> BarChart:
    if not attribute.is_user_defined:
        note = _ATTRIBUTE_NOTES[attribute.name]
    elif attribute.unassigned_image_count:
        note = f"From your own groups, which leave out {format_count(attribute.unassigned_image_count, 'image')}."
    else:
        note = "From your own groups."
    bars = tuple(
        Bar(
            data_slice.name,
            data_slice.metric,
            format_count(data_slice.item_count, evaluation.item_type.value),
            _select_errors(attribute, data_slice),
        )
        for data_slice in attribute.slices
    )
    return BarChart(title=f"By {attribute.name}", note=note, bars=bars, style="share")


def _build_findings(attribute: AttributeResult, evaluation: Evaluation) -> Iterator[Finding]:
    wording = _ITEM_WORDINGS[evaluation.item_type]
    unit = f"{evaluation.item_type.value}s"
    for data_slice in attribute.slices:
        gap = data_slice.gap
        if gap is None:
            continue
        covariates = "class" if attribute.name == "size" else wording.covariates
        yield Finding(
            check="slices",
            code="weak_slice",
            severity=gap.severity.value,
            title=f"{wording.metric_name} is lower where {attribute.name} is “{data_slice.name}”",
            detail=f"{wording.metric_name} is {data_slice.metric.value:.0%} on "
            f"{format_count(data_slice.item_count, evaluation.item_type.value)}, "
            f"against {gap.other_metric:.0%} elsewhere. Allowing for {covariates} leaves a gap of "
            f"{100 * gap.adjusted_gap:.0f} points.",
            evidence=Evidence(
                "in that slice",
                data_slice.metric,
                data_slice.item_count,
                unit,
                "share",
                evaluation.get_image_names(evaluation.item_outcomes.image_indexes[data_slice.incorrect_item_indexes]),
                errors=_select_errors(attribute, data_slice),
            ),
            advice="Judge the model by this figure if the deployment will often meet such cases.",
        )


PRESENTER = SlicesPresenter()
