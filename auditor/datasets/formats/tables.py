"""Detection and box parsing that the two table formats, CSV and Open Images, share."""

import re
from pathlib import Path

from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.csv_table import TABLE_SUFFIXES, ImageTable, Row, find_image_table, require_image_table
from auditor.datasets.directories import list_files
from auditor.datasets.image_lookup import list_unlabeled_images
from auditor.datasets.output_detection import exclude_output_files
from auditor.datasets.parsing import parse_bool, parse_float
from auditor.datasets.raw import RawBox, RawDataset, RawSamplesByName

BOX_COLUMN_PATTERN = re.compile(r"b?box(es)?[xywh]?|[xy](min|max|1|2|cent(er|re))?|left|top")
TRUTH_COLUMN_NAMES = (
    *(
        f"{prefix}{noun}"
        for prefix in ("corrected", "correct", "true", "actual", "groundtruth", "gt")
        for noun in ("label", "labels", "class", "category")
    ),
    *("groundtruth", "ytrue"),
)
"""They have priority over a column such as `label`, which beside them holds predictions or outdated labels."""

_PREDICTION_COLUMN_PATTERN = re.compile(r"y?pred(icted|iction)?s?(label|class|category)?(s|name|id|index|idx)?")
_SCORE_COLUMN_NAMES = frozenset({"confidence", "conf", "probability", "prob"})
_LABEL_STEM_PATTERN = re.compile(r"(?i)(?<!pseudo.)label|annotation|truth")
_AUXILIARY_STEM_PATTERN = re.compile(
    r"submission|prediction|descriptions|rotation|machine|segmentation|-vrd|image_ids|hierarchy"
)
_CORNER_COLUMN_NAMES = (("xmin", "x1"), ("ymin", "y1"), ("xmax", "x2"), ("ymax", "y2"))
_ZERO_FRACTION_PATTERN = re.compile(r"(-?\d+)[.,]0+")
_EXPONENT_PATTERN = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
_MISSING_VALUE_PATTERN = re.compile(
    r"(?i:#?n/a( n/a)?|#n[av]|<na>|-?nan|#(null|value|ref|div/0|num|spill|calc)!|#name\?)"
    r"|NA|NULL|null|\\N|-+|[?\u2013\u2014]"
)
"""What spreadsheets, pandas, R and databases write for a missing value. `None` is a common class, and is not one."""
_MAX_LISTED_COLUMN_COUNT = 12


def filter_annotation_tables(file_paths: list[Path]) -> list[Path]:
    """Return the CSV and TSV files whose names do not indicate predictions or metadata."""
    return [
        path
        for path in file_paths
        if path.suffix.lower() in TABLE_SUFFIXES and not _AUXILIARY_STEM_PATTERN.search(path.stem.lower())
    ]


def try_open_table(path: Path) -> ImageTable | None:
    """Return the layout of a table. A CSV or TSV file must have one, a `.txt` file may, and other files do not."""
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return require_image_table(path)
    return find_image_table(path) if suffix == ".txt" else None


def is_open_images_table(table: ImageTable) -> bool:
    column_names = set(table.column_names)
    return {"imageid", "labelname"} <= column_names and bool({"xmin", "confidence"} & column_names)


def is_prediction_table(table: ImageTable) -> bool:
    """Test whether a table holds only a model's output, against which that model would appear to be perfect."""
    column_names = table.column_names
    if _LABEL_STEM_PATTERN.search(table.path.stem) or is_open_images_table(table):
        return False
    if any(map(_PREDICTION_COLUMN_PATTERN.fullmatch, column_names)):
        return {*TRUTH_COLUMN_NAMES, "label", "labels", "class", "category", "target"}.isdisjoint(column_names)
    return not _SCORE_COLUMN_NAMES.isdisjoint(column_names) and set(TRUTH_COLUMN_NAMES).isdisjoint(column_names)


def is_missing_value(cell: str) -> bool:
    return bool(_MISSING_VALUE_PATTERN.fullmatch(cell))


def find_missing_labels(cells: set[str]) -> set[str]:
    """Return the missing-value markers among a column's labels. `NA` beside `EU`, and `-` beside `+`, are classes."""
    markers = set(filter(is_missing_value, cells))
    has_codes = any(len(cell) == 2 and cell.isalpha() and cell.isupper() for cell in cells - markers - {"OK", "NG"})
    has_symbols = any(len(cell) == 1 and not cell.isalnum() for cell in cells - markers)
    return {marker for marker in markers if not (has_codes if marker == "NA" else has_symbols and len(marker) == 1)}


def add_box_rows(
    table: ImageTable, rows: list[Row], label_column: int, samples: RawSamplesByName, ledger: Ledger
) -> None:
    """Add a box to `samples` for each of `rows`. A row with only an image name adds a sample with no objects."""
    corner_columns = [column for names in _CORNER_COLUMN_NAMES if (column := table.find_column(*names)) is not None]
    if len(corner_columns) < 4:
        cause = f"the columns ({format_header(table)}) do not include the corners of each box"
        raise DataError(table.path, cause, "Add the columns xmin, ymin, xmax and ymax.")
    crowd_column = table.find_column("isgroupof", "iscrowd")
    size_columns = [column for name in ("width", "height") if (column := table.find_column(name)) is not None]
    missing_labels = find_missing_labels({row.cells[label_column] for row in rows}) | {""}
    empty_row_names = []
    for line_number, cells in rows:
        sample = samples[cells[table.image_column]]
        label = "" if cells[label_column] in missing_labels else strip_zero_fraction(cells[label_column])
        if not label and all(not cells[column] or is_missing_value(cells[column]) for column in corner_columns):
            empty_row_names.append(sample.name)
            continue
        ledger.add_found(InputType.LABEL)
        ledger.add_used(InputType.ROW)
        x1, y1, x2, y2 = (
            parse_float(cells[column], table.path, f"line {line_number}, {table.header[column]}")
            for column in corner_columns
        )
        size = [
            parse_float(cells[column] or "0", table.path, f"line {line_number}, {table.header[column]}")
            for column in size_columns
        ]
        # A width equal to the box's may describe the box and not the image.
        if len(size) == 2 and abs(size[0] - (x2 - x1)) > 1:
            sample.size = (size[0], size[1])
        is_crowd = crowd_column is not None and parse_bool(cells[crowd_column])
        sample.boxes.append(RawBox(label, x1, y1, x2, y2, is_crowd=is_crowd))
    for name in empty_row_names:
        if samples[name].boxes:  # The image is not a negative, so the row has lost its box.
            ledger.add_excluded(InputType.ROW, ExclusionReason.MALFORMED_ROW)
        else:
            ledger.add_used(InputType.ROW)


def add_unlisted_images(raw_dataset: RawDataset, table_path: Path, image_directory: Path | None) -> None:
    """Count the images that a table omits as lost, if nothing else could account for them.

    A table that was cut short is still valid, and one of boxes often omits its negatives. Images that the user
    specified, or that are beside another label file, may be shared with other annotations.
    """
    annotation_paths = set(raw_dataset.annotation_paths)
    sibling_paths = exclude_output_files(
        [path for path in list_files(table_path.parent) if path not in annotation_paths]
    )
    has_other_split = raw_dataset.ledger.excluded_counts[InputType.ROW][ExclusionReason.OTHER_SPLIT] > 0
    sibling_tables = filter(None, map(find_image_table, filter_annotation_tables(sibling_paths)))
    if image_directory or has_other_split or not all(map(is_prediction_table, sibling_tables)):
        return
    samples = list_unlabeled_images(raw_dataset.samples, raw_dataset.split, f"{table_path.name} has no row for it")
    raw_dataset.ledger.add_found(InputType.IMAGE, len(samples))
    raw_dataset.samples += samples


def strip_zero_fraction(cell: str) -> str:
    """Convert `3.0`, `3,0` and `3.0e+00`, as spreadsheets and NumPy write integers, to `3`."""
    if _EXPONENT_PATTERN.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    match = _ZERO_FRACTION_PATTERN.fullmatch(cell)
    return match[1] if match else cell


def format_header(table: ImageTable) -> str:
    """List the first column names, for an error message."""
    return ", ".join(table.header[:_MAX_LISTED_COLUMN_COUNT])
