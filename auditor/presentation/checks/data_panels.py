"""Whole-image panels and the shared limits of the `data` check's findings."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from auditor.core.errors import DataError
from auditor.core.images import read_image
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.reports.records.blocks import Example, ExampleGallery, Panel, PanelBox

MAX_GALLERY_EXAMPLE_COUNT = 4
MAX_EVIDENCE_IMAGE_COUNT = 12
MAX_ROW_COUNT = 1000


def build_image_panel(
    caption: str, path: Path | None, figures: FigureBuilder, boxes: Iterable[PanelBox] = ()
) -> Panel | None:
    """Return None if the image is missing or corrupt, or if the panel would show neither an image nor a box."""
    boxes = tuple(boxes)
    if path is None or not (figures.include_images or boxes):
        return None
    try:
        return Panel(caption, figures.encode_image(read_image(path), PANEL_SIDE), boxes)
    except DataError:
        return None


def build_example(
    title: str, text: str, image_name: str, *panels: Panel | None, kind: str = "", class_name: str = ""
) -> Example | None:
    """Return None unless every panel exists."""
    existing_panels = tuple(filter(None, panels))
    if len(existing_panels) < len(panels):
        return None
    return Example(title, text, image_name, existing_panels, kind, class_name)


def build_galleries(title: str, examples: Sequence[Example | None], note: str = "") -> list[ExampleGallery]:
    """Return one gallery, or none if no example exists."""
    existing_examples = tuple(filter(None, examples))
    return [ExampleGallery(title=title, note=note, examples=existing_examples)] if existing_examples else []


def describe_truncation(row_count: int) -> str:
    return f"The first {MAX_ROW_COUNT:,} of {row_count:,}." if row_count > MAX_ROW_COUNT else ""
