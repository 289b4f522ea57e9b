"""The wording for a detector that outputs masks or oriented boxes."""

from collections.abc import Iterable, Iterator

from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.core.shapes import Geometry
from auditor.core.text import format_count
from auditor.metrics.coco import format_metric_key
from auditor.metrics.shape_tables import GeometrySelection
from auditor.presentation.checks.class_metrics import MetricLabel
from auditor.reports.records.record import Evidence, Finding

_NOUNS = {Geometry.MASK: "masks", Geometry.ORIENTED: "oriented boxes"}


def format_metric_title(title: str, geometry: Geometry) -> str:
    """Return a title such as `AP50 of masks`. That of axis-aligned boxes is `title` itself."""
    return title if geometry is Geometry.BOX else f"{title} of {_NOUNS[geometry]}"


def build_shape_labels(geometry: Geometry, box_labels: Iterable[MetricLabel]) -> list[MetricLabel]:
    """Return the counterparts of `box_labels` in `geometry`. Boxes have none."""
    return [
        label._replace(
            name=format_metric_key(label.name, geometry),
            title=format_metric_title(label.title, geometry),
            gloss=label.gloss and f"By the IoU of {_NOUNS[geometry]}.",
        )
        for label in box_labels
        if geometry is not Geometry.BOX
    ]


def describe_geometry(selection: GeometrySelection) -> str:
    """Return sentences to append to a paragraph, with their leading space."""
    if selection.geometry is Geometry.BOX:
        return ""
    noun = _NOUNS[selection.geometry]
    text = (
        f" Recall, precision and the error types use the IoU of {noun}. An mAP or AP that does not name {noun} is "
        "that of axis-aligned boxes."
    )
    if selection.ap_geometry is Geometry.ORIENTED:
        text += f" The mAP of {noun} has no limit on detections."
    if selection.box_only_count:
        exception = "" if selection.ap_geometry is Geometry.BOX else f", but is a false negative in the AP of {noun}"
        text += (
            f" With only a box: {format_count(selection.box_only_count, 'ground-truth object')}. Such an object is "
            f"matched by that box{exception}."
        )
    return text


def build_geometry_findings(selection: GeometrySelection) -> Iterator[Finding]:
    """Yield a finding if the labels do not allow the model's own shapes to be evaluated."""
    if selection.ap_geometry is selection.model_geometry:
        return
    noun = _NOUNS[selection.model_geometry]
    is_partial = selection.geometry is selection.model_geometry
    consequence = (
        "they are matched by boxes, and so is every AP" if is_partial else "every metric uses axis-aligned boxes"
    )
    yield Finding(
        check="accuracy",
        code="shapes_not_evaluated",
        severity=Severity.INFO.value,
        title=f"The model’s {noun} were {'only partly' if is_partial else 'not'} evaluated",
        detail=f"Valid {noun} are absent from {selection.box_only_count:,} of "
        f"{format_count(selection.label_count, 'ground-truth object')}, so {consequence}. "
        "A polygon that only traces its box counts as a box.",
        evidence=Evidence(
            f"ground truth without {noun}",
            Estimate(selection.box_only_count / max(selection.label_count, 1)),
            selection.label_count,
            "objects",
            "share",
        ),
        advice=f"Label every object with {noun} to measure {format_metric_key('AP', selection.model_geometry)}.",
    )
