"""Presents the slices that the `slices` check discovers."""

from collections.abc import Iterator

from auditor.checks.base import CheckContext
from auditor.checks.discovered_slices import DiscoveredSlice, DiscoveryResult
from auditor.core.errors import DataError
from auditor.core.estimate import Estimate
from auditor.core.text import format_count, format_list
from auditor.evaluation.base import Evaluation, ItemType
from auditor.evaluation.detection import DetectionEvaluation
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.presentation.slice_edits import build_edit_coverage_table, build_edit_panels, describe_edit_effects
from auditor.presentation.slice_traits import describe_trait, name_orientation, name_trait
from auditor.reports.records.blocks import (
    AnyBlock,
    Column,
    ErrorSubset,
    Example,
    ExampleGallery,
    Panel,
    PanelBox,
    Table,
)
from auditor.reports.records.record import Evidence, Finding
from auditor.slicing.candidates import Orientation

_CONTACT_SHEET_SIZE = 12
_MAX_EVIDENCE_CLASS_COUNT = 5
_ASSOCIATION_ADVICE = (
    "This is an association, not a cause. If the deployment will meet such cases, test on more of them."
)
_ROTATION_CAVEAT = (
    "Either these images are rotated, or the model knows their objects only in another pose. Only failures were "
    "rotated, so the accuracy on such images is unknown."
)
_CAUSE_ADVICE = "Edits of the input confirm the cause. If the deployment will meet such cases, train on more of them."


def present_discovery(result: DiscoveryResult | None, context: CheckContext, figures: FigureBuilder) -> CheckReport:
    """Return the findings and blocks to add to those of the predefined slices."""
    if result is None:
        return CheckReport()
    evaluation = context.evaluation
    blocks: list[AnyBlock] = []
    if examples := tuple(example for entry in result.slices for example in _build_examples(entry, context, figures)):
        blocks.append(
            ExampleGallery(title="Discovered slices", note="The clearest failures of each.", examples=examples)
        )
    blocks.append(_build_coverage_table(result, evaluation))
    if result.edited_scopes:
        blocks.append(build_edit_coverage_table(result, evaluation))
    return CheckReport(blocks=blocks, findings=[_build_finding(entry, evaluation) for entry in result.slices])


def _name_slice(entry: DiscoveredSlice, evaluation: Evaluation) -> str:
    subject = "objects" if evaluation.item_type is ItemType.OBJECT else "images"
    if entry.class_index is not None:
        subject = f"“{evaluation.dataset.class_names[entry.class_index]}” {subject}"
    if isinstance(entry.criterion, Orientation):
        return f"{subject} that the model treats as {name_orientation(entry.criterion)}"
    return f"{subject} with {name_trait(entry.traits[0])}"


def _describe_distinction(entry: DiscoveredSlice) -> str:
    sentences = [f"They have {'; '.join(map(describe_trait, entry.traits))}."] if entry.traits else []
    return " ".join([*sentences, *describe_edit_effects(entry)])


def _select_errors(entry: DiscoveredSlice, evaluation: Evaluation) -> ErrorSubset:
    title = f"Discovered slice: {_name_slice(entry, evaluation)}"
    return ErrorSubset(title, item_indexes=tuple(entry.incorrect_item_indexes.tolist()))


def _list_class_names(entry: DiscoveredSlice, evaluation: Evaluation) -> tuple[str, ...]:
    class_indexes = entry.affected_class_indexes[:_MAX_EVIDENCE_CLASS_COUNT]
    return tuple(evaluation.dataset.class_names[class_index] for class_index in class_indexes)


def _build_finding(entry: DiscoveredSlice, evaluation: Evaluation) -> Finding:
    metric_name = "Top-1 accuracy" if evaluation.item_type is ItemType.IMAGE else "Recall"
    covariates = "class and size" if evaluation.item_type is ItemType.OBJECT else "class"
    class_names = _list_class_names(entry, evaluation)
    title = f"{metric_name} is lower on {_name_slice(entry, evaluation)}"
    detail = (
        f"{metric_name} is {entry.metric.value:.0%} on {format_count(entry.item_count, evaluation.item_type.value)}, "
        f"against {entry.expected_metric:.0%} for others of the same {covariates}. {_describe_distinction(entry)}"
    )
    measure, estimate, count, unit = "in that slice", entry.metric, entry.item_count, evaluation.item_type.value
    if entry.is_selected_by_outcome and entry.removal:
        title = f"A rotation restores {_name_slice(entry, evaluation)}"
        detail = f"{_describe_distinction(entry)} {_ROTATION_CAVEAT}"
        count, unit = entry.removal.trial_count, "image"
        measure, estimate = "of the rotated failures restored", Estimate(entry.removal.response_count / count)
    if entry.class_index is None:
        detail += f" The most affected classes are {format_list(class_names[:3])}."
    image_names = evaluation.get_image_names(evaluation.item_outcomes.image_indexes[entry.example_item_indexes])
    return Finding(
        check="slices",
        code="discovered_slice",
        severity=entry.severity.value,
        title=title,
        detail=detail,
        evidence=Evidence(
            measure,
            estimate,
            count,
            f"{unit}s",
            "share",
            image_names,
            class_names,
            _select_errors(entry, evaluation),
        ),
        advice=_CAUSE_ADVICE if entry.removal or entry.insertion else _ASSOCIATION_ADVICE,
    )


def _build_examples(entry: DiscoveredSlice, context: CheckContext, figures: FigureBuilder) -> Iterator[Example]:
    """Yield the contact sheet, and the edits that confirm the slice."""
    evaluation = context.evaluation
    name = _name_slice(entry, evaluation)
    outcome = f"{entry.metric.value:.0%} correct where {entry.expected_metric:.0%} is expected,"
    text = (
        f"{'Failures that respond to a rotation,' if entry.is_selected_by_outcome else outcome} in "
        f"{format_count(entry.image_count, 'image')} (adjusted p ≤ {max(entry.p_value, 0.001):.3f}). "
        f"{_describe_distinction(entry)}"
    )
    panels = tuple(_build_panels(entry, context, figures)) if figures.include_images else ()
    title, class_name = name[0].upper() + name[1:], _list_class_names(entry, evaluation)[0]
    yield Example(title, text, "", panels, class_name=class_name, errors=_select_errors(entry, evaluation))
    if figures.include_images and (edit_panels := tuple(build_edit_panels(entry, context, figures))):
        yield Example(f"{title}: the effect of an edit", "", "", edit_panels, class_name=class_name)


def _build_panels(entry: DiscoveredSlice, context: CheckContext, figures: FigureBuilder) -> Iterator[Panel]:
    evaluation = context.evaluation
    items = evaluation.item_outcomes
    for item_index in entry.example_item_indexes[:_CONTACT_SHEET_SIZE]:
        image_index = int(items.image_indexes[item_index])
        try:
            pixels = context.require_image(image_index).read()
        except DataError:
            continue
        class_name = evaluation.dataset.class_names[items.class_indexes[item_index]]
        caption = f"{class_name} in {evaluation.dataset.samples[image_index].name}"
        if isinstance(evaluation, DetectionEvaluation) and items.annotation_indexes is not None:
            box_xyxy = evaluation.evaluator.annotations.boxes_xyxy[items.annotation_indexes[item_index]]
            yield figures.build_crop_panel(caption, pixels, PanelBox(tuple(box_xyxy.tolist()), "truth"))
        else:
            yield Panel(caption, figures.encode_image(pixels, PANEL_SIDE))


def _build_coverage_table(result: DiscoveryResult, evaluation: Evaluation) -> Table:
    class_names = evaluation.dataset.class_names
    rows = tuple(
        ("All classes" if index is None else class_names[index], image_count, detectable_count)
        for index, image_count, detectable_count in result.scopes
        if detectable_count is not None and not result.is_truncated
    )
    note = (
        f"{format_count(result.image_count, 'image')} were searched by colour, texture, brightness, sharpness and shape"
    )
    if result.feature_image_count == result.image_count:
        note += ", and by the model’s own features"
    elif result.feature_image_count:
        note += f", and {result.feature_image_count:,} of them by the model’s own features"
    if rows:
        note += (
            f". No {'other ' if result.slices else ''}slice was confirmed. One on which the model always fails would "
            "probably have been found at the size below, if one of these properties defines it. Smaller "
            "slices, and those within any other class, are not ruled out."
        )
    elif result.is_truncated:
        note += ". The search stopped at its limit, so there may be further slices."
    else:
        note += ". They are too few, or too few are correct, to rule out any slice."
    columns = (Column("Searched"), Column("Images", "count"), Column("Smallest detectable slice, in images", "count"))
    return Table(title="What slice discovery rules out", note=note, id="slice-discovery", columns=columns, rows=rows)
