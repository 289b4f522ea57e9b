"""Renders the page for blind rating of saliency map pairs."""

from collections.abc import Sequence

from auditor.reports.records.compare import RatingPair
from auditor.reports.renderers.html import DIALOG_SCRIPTS, PAGE_STYLESHEETS, render_html_template
from auditor.reports.renderers.images import ImageReader

RATING_LABELS = {
    -2: "Left, much more",
    -1: "Left, a little more",
    0: "The same",
    1: "Right, a little more",
    2: "Right, much more",
}


def render_rating_page(pairs: Sequence[RatingPair], read_image: ImageReader, warning: str = "") -> str:
    """Render `trust.html`. The template receives neither model ids nor image names, so it cannot leak them."""
    return render_html_template(
        "trust.html",
        stylesheet_names=[*PAGE_STYLESHEETS, "trust.css"],
        script_names=[*DIALOG_SCRIPTS, "trust.js"],
        read_image=read_image,
        pairs=[{"id": pair.id, "class_name": pair.class_name, "panels": pair.panels} for pair in pairs],
        warning=warning,
        rating_labels=RATING_LABELS,
    )
