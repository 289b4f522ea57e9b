"""Presents the edits of the input that test a discovered slice."""

from collections.abc import Iterator

from auditor.checks.base import CheckContext
from auditor.checks.discovered_slices import DiscoveredSlice, DiscoveryResult
from auditor.checks.slice_trials import apply_edit, build_edit_query
from auditor.checks.subjects import load_annotated_image
from auditor.core.errors import DataError
from auditor.core.text import format_count
from auditor.evaluation.base import Evaluation
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.reports.records.blocks import Column, Panel, PanelBox, Table
from auditor.slicing.candidates import Orientation
from auditor.slicing.trials import EditEffect

_MIN_COVERED_IMAGE_COUNT = 8
"""The number of correct images from which the benchmark measures a class's power."""


def describe_edit_effects(entry: DiscoveredSlice) -> Iterator[str]:
    """Yield one sentence for each type of edit that confirms the slice."""
    if entry.removal:
        action = "Removing that property"
        if isinstance(entry.criterion, Orientation):
            action = f"Rotating the image {entry.criterion.degrees % 360}° counterclockwise"
        yield f"{action} raised the score in {_describe_effect(entry.removal, 'low-scoring image')}."
    if entry.insertion:
        yield f"Adding it lowered the score in {_describe_effect(entry.insertion, 'other image')}."


def _describe_effect(effect: EditEffect, noun: str) -> str:
    return (
        f"{effect.response_count} of {format_count(effect.trial_count, noun)}, "
        f"from a median of {effect.original_score:.2f} to {effect.edited_score:.2f}"
    )


def build_edit_panels(entry: DiscoveredSlice, context: CheckContext, figures: FigureBuilder) -> Iterator[Panel]:
    """Yield an image before and after a removal, and another before and after an insertion."""
    items = context.evaluation.item_outcomes
    removal_name = "Rotated" if isinstance(entry.criterion, Orientation) else "Property removed"
    for effect, edit_name in ((entry.removal, removal_name), (entry.insertion, "Property added")):
        if effect is None:
            continue
        item_index, edit, edited_score = effect.example
        try:
            original = load_annotated_image(context, int(items.image_indexes[item_index]))
        except DataError:
            continue
        query = build_edit_query(context.evaluation, item_index, edit)
        for image, caption in (
            (original, f"Original: score {items.scores[item_index]:.2f}"),
            (apply_edit(original, query), f"{edit_name}: score {edited_score:.2f}"),
        ):
            if query.annotation_index is None:
                yield Panel(caption, figures.encode_image(image.pixels, PANEL_SIDE))
            else:
                box = PanelBox(tuple(image.boxes_xyxy[query.annotation_index].tolist()), "truth")
                yield figures.build_crop_panel(caption, image.pixels, box)


def build_edit_coverage_table(result: DiscoveryResult, evaluation: Evaluation) -> Table:
    class_names = evaluation.dataset.class_names
    scopes = sorted(result.edited_scopes, key=lambda scope: -scope.correct_image_count)
    rows = tuple(
        ("All classes" if index is None else class_names[index], correct_image_count, hypothesis_count)
        for index, correct_image_count, hypothesis_count in scopes
        if correct_image_count >= _MIN_COVERED_IMAGE_COUNT
    )
    has_confirmed_slice = any(entry.removal or entry.insertion for entry in result.slices)
    note = (
        "The properties that failures share most, such as a colour, a background or blur, were removed from failures "
        f"and added to correct images, {format_count(sum(scope.hypothesis_count for scope in scopes), 'test')} in all. "
        f"{'No other' if has_confirmed_slice else 'None'} was confirmed to change scores by a factor of 1.6. "
    )
    note += "That makes a large blind spot in the classes below less likely, but does not exclude it. "
    note += f"It says little about a class with fewer than {_MIN_COVERED_IMAGE_COUNT} correct images."
    columns = (Column("Tested"), Column("Correct images", "count"), Column("Properties", "count"))
    return Table(title="What edits of the input tested", note=note, id="slice-edits", columns=columns, rows=rows)
