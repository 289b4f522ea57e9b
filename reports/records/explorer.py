"""The data of the error explorer: the entries of the confusion matrix, with their boxes and images.

Tables are stored as parallel lists, since they may have a million rows.
"""

import msgspec

from auditor.reports.records.blocks import Polygon, RecordStruct

NO_INDEX = -1
"""In a column of indexes: the background, or no value."""


class ErrorKind(RecordStruct, frozen=True):
    """A TIDE error type, or a cause of false negatives."""

    group: str
    """Says which of the two it is."""
    title: str
    definition: str = ""


class ImageTile(RecordStruct, frozen=True):
    """A JPEG file that shows a region of an image."""

    path: str
    """Relative to the record."""
    box_xyxy: tuple[int, int, int, int]


class ImageColumns(RecordStruct, frozen=True):
    """One row for each sample of the dataset."""

    names: tuple[str, ...]
    widths: list[int]
    """Of the EXIF-oriented image. 0 if unknown."""
    heights: list[int]
    digests: list[str]
    """The start of the file's SHA-256, by which `report --images` finds it. Empty if the audit had no such file."""
    tiles: dict[int, tuple[ImageTile, ...]] = msgspec.field(default_factory=dict)
    """By row, for the images that were saved: the whole image, then small objects at a higher resolution."""


class ShapeColumns(RecordStruct, frozen=True):
    """One row for each annotation or detection that an entry refers to."""

    class_indexes: list[int]
    boxes_xyxy: list[float]
    """Four values for each row."""
    polygons: dict[int, tuple[Polygon, ...]] = msgspec.field(default_factory=dict)
    """By row: an oriented box, or the outlines of a mask in a saved image."""


class EntryColumns(RecordStruct, frozen=True):
    """One row for each entry of the confusion matrix. The clearest examples come first."""

    image_indexes: list[int]
    true_class_indexes: list[int]
    predicted_class_indexes: list[int]
    scores: list[float]
    """The prediction's score or, without a prediction, the best score of the true class."""
    error_type_indexes: list[int]
    """Into `ErrorExplorer.kinds`."""
    cause_indexes: list[int]
    """Into `ErrorExplorer.kinds`, for a detector's false negatives."""
    item_indexes: list[int]
    """As in `ErrorSubset.item_indexes`."""
    true_shape_indexes: list[int]
    """The ground truth or, for a false positive, the annotation that it overlaps."""
    predicted_shape_indexes: list[int]


class ErrorExplorer(RecordStruct, frozen=True):
    introduction: str
    class_names: tuple[str, ...]
    kinds: tuple[ErrorKind, ...]
    images: ImageColumns
    shapes: ShapeColumns
    entries: EntryColumns
    """Every error. A very large dataset's true positives are truncated."""
    omitted_true_positives: dict[int, int] = msgspec.field(default_factory=dict)
    """By class index, the number that `entries` lacks."""
