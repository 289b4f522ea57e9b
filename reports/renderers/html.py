"""Renders a record as one self-contained HTML page."""

import base64
import functools
import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jinja2
import msgspec
import numpy as np

from auditor.reports.records.audit import AuditRecord
from auditor.reports.records.blocks import MAX_RENDERED_ROW_COUNT, ExampleGallery, Panel
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.record import Finding, Record
from auditor.reports.renderers.confusion_matrix import lay_out_matrix
from auditor.reports.renderers.cropping import compute_crop_xyxy, compute_frame_xywh
from auditor.reports.renderers.escaping import escape_css_string, render_inline_html
from auditor.reports.renderers.explorer_data import build_explorer_data
from auditor.reports.renderers.explorer_links import ExplorerLinks
from auditor.reports.renderers.formatting import compute_axis_limits, format_outline_path
from auditor.reports.renderers.images import ImageEmbedder, ImageReader, format_css_gradient
from auditor.reports.renderers.layout import MAX_UNSCROLLED_ROW_COUNT, lay_out_blocks, lay_out_table
from auditor.reports.renderers.operating_points import (
    build_operating_data,
    plot_operating_curve,
    tabulate_operating_points,
)
from auditor.reports.renderers.payload import encode_payload
from auditor.reports.renderers.templating import TEMPLATE_DIRECTORY, create_environment

MAX_PAGE_BYTES = 14_900_000
PAGE_STYLESHEETS = (
    *("base.css", "summary.css", "blocks.css", "tables.css", "panels.css", "dialog.css"),
    *("explorer.css", "confusion_matrix.css", "operating_points.css", "sign_off.css", "narrow.css", "print.css"),
)
DIALOG_SCRIPTS = ("dom.js", "dialog.js")
"""With `dialog.html`, they let the reader enlarge every panel."""
_PAGE_SCRIPTS = (
    *DIALOG_SCRIPTS,
    *("state.js", "filters.js", "explorer_model.js", "explorer_picture.js", "explorer.js"),
    *("confusion_matrix.js", "operating_points.js", "sign_off.js", "page.js"),
)
_MAX_TEXT_BYTES = 7_000_000
"""For everything but the images."""
_IMAGE_MARKER = "<!-- embedded images -->"


class _PageLimits(NamedTuple):
    row_count: int
    """Of a table, and likewise of bars, examples, findings and rules."""
    entry_count: int | None
    cell_count: int
    curve_count: int
    target_step: int
    """Of the operating-point picker, in thousandths."""


_PAGE_LIMITS = (
    _PageLimits(MAX_RENDERED_ROW_COUNT, 200_000, 200_000, 25_000, 1),
    _PageLimits(1100, 80_000, 100_000, 5000, 10),
    _PageLimits(300, 20_000, 20_000, 1100, 10),
    _PageLimits(30, 1000, 1000, 100, 50),
)
"""A page uses the first under which its text fits `_MAX_TEXT_BYTES`."""


def render_page(
    record: Record, read_image: ImageReader, *, include_images: bool = True, linked_paths: Collection[str] = ()
) -> str:
    """Render the HTML report of `record`, within `MAX_PAGE_BYTES`.

    Args:
        record: The record of any command.
        read_image: Reads an image file that the record refers to.
        include_images: If False, panels show only boxes and saliency maps.
        linked_paths: Image files that lie beside the page, and are not embedded. If there are any, the explorer lists
            every entry, whatever the page's size.
    """
    index = EntryIndex(record.explorer) if record.explorer else None
    for limits in [_PAGE_LIMITS[0]._replace(entry_count=None)] if linked_paths else _PAGE_LIMITS:
        image_embedder = ImageEmbedder(read_image, linked_paths)
        text = _render_text(
            "audit.html" if isinstance(record, AuditRecord) else "page.html",
            PAGE_STYLESHEETS,
            _PAGE_SCRIPTS,
            image_embedder=image_embedder,
            include_images=include_images,
            record=record,
            limits=limits,
            links=ExplorerLinks(index) if index else None,
        )
        if len(text.encode()) <= _MAX_TEXT_BYTES:
            break
    return _embed_images(text, image_embedder)


def render_html_template(
    template_name: str,
    *,
    stylesheet_names: Sequence[str],
    script_names: Sequence[str],
    read_image: ImageReader,
    **variables: object,
) -> str:
    """Render a template with its styles, scripts and images inlined.

    Args:
        template_name: A file in the template directory.
        stylesheet_names: CSS files in that directory, in cascade order.
        script_names: JavaScript files in that directory. They are joined into one script, and the Content Security
            Policy permits only its hash.
        read_image: Reads an image file that a panel refers to.
        variables: Further template variables.
    """
    image_embedder = ImageEmbedder(read_image)
    text = _render_text(
        template_name, stylesheet_names, script_names, image_embedder=image_embedder, include_images=True, **variables
    )
    return _embed_images(text, image_embedder)


def _render_text(
    template_name: str, stylesheet_names: Sequence[str], script_names: Sequence[str], **variables: object
) -> str:
    stylesheet, script = (
        "".join((TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in names)
        for names in (stylesheet_names, script_names)
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _get_environment().get_template(template_name)
    return template.render(stylesheet=stylesheet, script=script, script_hash=script_hash, **variables)


def _embed_images(text: str, image_embedder: ImageEmbedder) -> str:
    byte_budget = MAX_PAGE_BYTES - min(len(text.encode()), _MAX_TEXT_BYTES + _MAX_TEXT_BYTES // 2)
    return text.replace(_IMAGE_MARKER, image_embedder.render_images(byte_budget))


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = create_environment(autoescape=True)
    environment.filters.update(
        build_explorer_data=build_explorer_data,
        build_operating_data=build_operating_data,
        compute_axis_limits=compute_axis_limits,
        compute_frame_xywh=compute_frame_xywh,
        encode_payload=encode_payload,
        escape_css_string=escape_css_string,
        find_thumbnail=_find_thumbnail,
        format_outline_path=format_outline_path,
        get_tag=_get_tag,
        lay_out_blocks=lay_out_blocks,
        lay_out_matrix=lay_out_matrix,
        lay_out_table=lay_out_table,
        plot_operating_curve=plot_operating_curve,
        render_inline_html=render_inline_html,
        tabulate_operating_points=tabulate_operating_points,
    )
    environment.globals.update(
        format_css_gradient=format_css_gradient,
        image_marker=_IMAGE_MARKER,
        max_unscrolled_row_count=MAX_UNSCROLLED_ROW_COUNT,
    )
    return environment


def _get_tag(struct: msgspec.Struct) -> str | int | None:
    return struct.__struct_config__.tag


def _find_thumbnail(finding: Finding, record: Record) -> Panel | None:
    """Return the first panel without an overlay that the finding's check has for its class, cropped to its boxes."""
    blocks = (block for section in record.sections if section.check == finding.check for block in section.blocks)
    examples = (example for block in blocks if isinstance(block, ExampleGallery) for example in block.examples)
    class_examples = (example for example in examples if example.class_name in finding.evidence.classes[:1])
    panel = next((panel for example in class_examples for panel in example.panels if not panel.overlay), None)
    if panel is None or not panel.outlines:
        return panel
    boxes_xyxy = np.array([box.box_xyxy for box in panel.outlines])
    return msgspec.structs.replace(
        panel, view_xyxy=compute_crop_xyxy(boxes_xyxy, panel.photo.width, panel.photo.height)
    )
