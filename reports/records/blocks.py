"""The charts, tables and image panels that make up a report section."""

import re
from typing import Literal

import msgspec

from auditor.core.estimate import Estimate

NumberFormat = Literal["score", "share", "count", "change", "number"]
"""In that order: 0.286, 28.6% (percent), 1,204, +0.031, or three significant digits."""
Box = tuple[float, float, float, float]
Polygon = tuple[tuple[float, float], ...]
"""Vertices, as x and y."""
MAX_RENDERED_ROW_COUNT = 2000
"""The HTML report truncates longer tables."""


class RecordStruct(msgspec.Struct, frozen=True, omit_defaults=True):
    """Base class of the nested structs that omit default values from the JSON."""


class Block(RecordStruct, frozen=True, kw_only=True, tag_field="block"):
    """Base class of a section's elements."""

    title: str
    note: str = ""


class ErrorSubset(RecordStruct, frozen=True):
    """The errors that a link opens in the error explorer. An error must satisfy every field that is set."""

    title: str = ""
    """Names the subset in the explorer, such as "Object size: small"."""
    class_name: str = ""
    """The ground-truth class or the predicted class."""
    confused_class_name: str = ""
    """The predicted class of an object or image of `class_name`."""
    kinds: tuple[str, ...] = ()
    """Error types or reasons for false negatives, by their titles. Any of them matches."""
    item_indexes: tuple[int, ...] | None = None
    """Incorrect ground-truth items, as indexes into `Evaluation.item_outcomes`."""
    image_indexes: tuple[int, ...] | None = None
    """Indexes into the dataset's samples."""


class Bar(RecordStruct, frozen=True):
    label: str
    estimate: Estimate
    note: str = ""
    errors: ErrorSubset | None = None


class BarChart(Block, frozen=True, kw_only=True, tag="bars"):
    bars: tuple[Bar, ...]
    style: NumberFormat = "score"
    top: float | None = 1.0
    """Axis maximum. None derives it from the bars."""


class Line(RecordStruct, frozen=True):
    label: str
    points: tuple[tuple[float, float], ...]
    reference: bool = False
    """Whether this is a baseline, which is drawn in gray."""


class LineChart(Block, frozen=True, kw_only=True, tag="curves"):
    """Lines on axes that both range from 0 to 1."""

    x_label: str
    y_label: str
    lines: tuple[Line, ...]
    marks: tuple[tuple[float, float, str], ...] = ()
    """Markers, as x, y and label."""


class ConfusionMatrix(Block, frozen=True, kw_only=True, tag="confusion_matrix"):
    """A sparse matrix of counts. Each cell links to its entries in the error explorer."""

    class_names: tuple[str, ...]
    cells: tuple[tuple[int | None, int | None, int], ...]
    """The nonzero cells, as ground-truth index, predicted index and count. An index of None is the background."""
    background_label: str = "background"
    """Names the index None, such as "no prediction" for a classifier."""


class OperatingCurve(RecordStruct, frozen=True):
    """One class's counts at each distinct score of a true positive, as parallel arrays in descending order of score.

    No other threshold can be optimal for a target precision or recall.
    """

    class_name: str
    """Empty for the curve that pools all classes."""
    positive_count: int
    """The number of ground-truth items, which is the denominator of recall."""
    thresholds: tuple[float, ...]
    """Each is the shortest decimal that accepts exactly the predictions counted at its index."""
    true_positives: tuple[int, ...]
    false_positives: tuple[int, ...]
    negative_count: int | None = None
    """For a classifier, the number of images without the class, which is the denominator of specificity."""
    current: tuple[float | None, int, int] | None = None
    """The audit's own threshold (None for a top-1 decision), true positives and false positives."""


class OperatingPoints(Block, frozen=True, kw_only=True, tag="operating_points"):
    """The curves from which the HTML report computes the threshold for a target precision or recall."""

    curves: tuple[OperatingCurve, ...]
    """The first is shown initially."""
    image_count: int


class Column(RecordStruct, frozen=True):
    title: str
    style: NumberFormat | Literal["text"] = "text"
    facet: Literal["kind", "class"] | None = None
    """The filter of the HTML report that this column supplies. A class also links to its errors."""


Cell = Estimate | str | float | None


class Table(Block, frozen=True, kw_only=True, tag="table"):
    id: str = ""
    """Stable name for `report --table` and CSV files, such as `every-class`."""
    columns: tuple[Column, ...]
    rows: tuple[tuple[Cell, ...], ...]
    row_errors: tuple[ErrorSubset | None, ...] = ()
    """Empty, or the errors that each row links to."""


class KeyValueList(Block, frozen=True, kw_only=True, tag="facts"):
    facts: tuple[tuple[str, str], ...]
    """Entries, as key and value."""


class CodeBlock(Block, frozen=True, kw_only=True, tag="listing"):
    """Preformatted text, such as a recipe."""

    text: str


class PanelBox(RecordStruct, frozen=True):
    """A box drawn on a panel, in pixels of the EXIF-oriented image."""

    box_xyxy: Box
    role: Literal["truth", "prediction", "region"]
    label: str = ""
    polygons: tuple[Polygon, ...] = ()
    """An oriented box or the outlines of a mask. They are drawn instead of `box_xyxy`, which must enclose them."""


class ImageReference(RecordStruct, frozen=True):
    """The path of a downscaled image, relative to the record, and the size of the original image."""

    path: str | None
    """None if images were excluded from the output."""
    width: int
    height: int


class Panel(RecordStruct, frozen=True):
    """One view of an image."""

    caption: str
    photo: ImageReference
    """Image."""
    outlines: tuple[PanelBox, ...] = ()
    """Boxes."""
    overlay: str | None = None
    """Path of a grayscale PNG, relative to the record. It is stretched over the image."""
    scale: Literal["importance", "difference"] = "importance"
    """Colormap of `overlay`. Importance ranges from 0 to 255. A difference is zero at 128."""
    view_xyxy: Box | None = None
    """Crop region. None shows the whole image."""
    notice: str = ""
    """Shown instead of a saliency map that has no significant region."""
    contours: tuple[tuple[tuple[int, int], ...], ...] = ()
    """Polygons around the significant regions of the saliency map."""


class Example(RecordStruct, frozen=True):
    title: str
    text: str
    image: str
    """Image name."""
    panels: tuple[Panel, ...]
    kind: str = ""
    """Example type, such as the error type."""
    class_name: str = ""
    errors: ErrorSubset | None = None


class ExampleGallery(Block, frozen=True, kw_only=True, tag="examples"):
    examples: tuple[Example, ...]


AnyBlock = BarChart | LineChart | Table | KeyValueList | CodeBlock | ExampleGallery | ConfusionMatrix | OperatingPoints


def build_table_id(text: str) -> str:
    """Convert `text` to the format of `Table.id`: its words in lowercase, joined by hyphens."""
    return "-".join(re.findall(r"\w+", text.lower()))
