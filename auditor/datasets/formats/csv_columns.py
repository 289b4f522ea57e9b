"""Decides which columns of a CSV table hold the split, the labels and the classes."""

import re
from enum import Enum, auto
from functools import lru_cache

from auditor.core.errors import DataError
from auditor.datasets.csv_table import ImageTable, Row
from auditor.datasets.formats.tables import (
    BOX_COLUMN_PATTERN,
    TRUTH_COLUMN_NAMES,
    format_header,
    is_missing_value,
    strip_zero_fraction,
)
from auditor.datasets.parsing import is_index
from auditor.datasets.splits import TRAINING_SPLIT, is_strict_split_name, parse_split

PLURAL_LABEL_COLUMN_NAMES = ("labels", "classes", "categories", "tags")
INDEX_COLUMN_NAMES = ("classindex", "classidx", "classid", "labelindex", "labelidx", "labelid", "categoryid")

_LABEL_COLUMN_NAMES = (
    *TRUTH_COLUMN_NAMES,
    *("classname", "labelname", "categoryname", "label", "class", "category"),
    *PLURAL_LABEL_COLUMN_NAMES,
    *("target", "name", "wnid", "choice"),
)
_NOUN_COLUMN_NAMES = frozenset({"target", "name", "tags", "choice"})
"""Label column names that are plausible names of a class too."""
_SPLIT_COLUMN_NAMES = ("split", "subset", "set")
_SPLITS_BY_FLAG_COLUMN = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("val", TRAINING_SPLIT)),
    "istest": ("test", TRAINING_SPLIT),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), (TRAINING_SPLIT, "test")),
}
"""The splits that true and false stand for."""
_ROW_NUMBER_COLUMN_NAMES = ("", "id", "index", "unnamed0")
_COMMENT_COLUMN_PATTERN = re.compile(r"(remark|comment|note|description|annotator|source|url|date)s?")
_METADATA_HEADER_PATTERN = re.compile(r"(?i)(is|has)[\W_].*|k?fold|difficult|occluded|truncated|verified|reviewed")


class Indicator(Enum):
    """A cell of a table that has one column for each class."""

    TRUE = auto()
    FALSE = auto()
    MINUS_ONE = auto()
    EMPTY = auto()
    MISSING = auto()
    """A missing-value marker."""


_INDICATORS = {
    **dict.fromkeys(("1", "true", "yes", "x"), Indicator.TRUE),
    **dict.fromkeys(("0", "false", "no"), Indicator.FALSE),
    "-1": Indicator.MINUS_ONE,
    "": Indicator.EMPTY,
}


@lru_cache(maxsize=256)
def parse_indicator(cell: str) -> Indicator | None:
    return Indicator.MISSING if is_missing_value(cell) else _INDICATORS.get(strip_zero_fraction(cell).lower())


def find_split_column(table: ImageTable, rows: list[Row]) -> int | None:
    """Find the column by its name, or else by values that name a training split and another split."""
    column = table.find_column(*_SPLIT_COLUMN_NAMES)
    if column is not None and not (_has_indicators(rows, column) and _is_one_hot(table, rows)):
        return column
    other_columns = [
        column
        for column, name in enumerate(table.column_names)
        if column != table.image_column and name not in _LABEL_COLUMN_NAMES and len(table.header) > 2
    ]
    for column in other_columns:
        values = {row.cells[column] for row in rows}
        if table.column_names[column] in _SPLITS_BY_FLAG_COLUMN:
            # A constant flag may mean that the row passed a review.
            if set(map(parse_indicator, values)) == {Indicator.TRUE, Indicator.FALSE}:
                return column
        elif {TRAINING_SPLIT} < {parse_split(value) for value in values if is_strict_split_name(value)}:
            return column
    return None


def get_split_name(row: Row, split_column: int, column_name: str) -> str:
    """Return the split of `row`. `column_name` is the normalized name of `split_column`."""
    cell = row.cells[split_column]
    if splits := _SPLITS_BY_FLAG_COLUMN.get(column_name):
        return splits[parse_indicator(cell) is not Indicator.TRUE]
    return cell


def list_value_columns(table: ImageTable, rows: list[Row], split_column: int | None) -> list[int]:
    """Return the columns that hold neither the image, the split, a row number nor comments."""

    def is_row_number(column: int, name: str) -> bool:
        is_class = name and len(rows) > 2 and _has_indicators(rows, column) and _is_one_hot(table, rows)
        return name in _ROW_NUMBER_COLUMN_NAMES and not is_class

    def is_comment(column: int, name: str) -> bool:
        is_text = not any(row.cells[column] for row in rows) or not _has_indicators(rows, column)
        return len(table.header) > 2 and bool(_COMMENT_COLUMN_PATTERN.fullmatch(name)) and is_text

    return [
        column
        for column, name in enumerate(table.column_names)
        if column not in (table.image_column, split_column)
        and not (is_row_number(column, name) or is_comment(column, name))
    ]


def find_label_column(table: ImageTable, rows: list[Row], value_columns: list[int]) -> int | None:
    """Return the column of labels, or None if each of `value_columns` is a class of indicators.

    Raises:
        DataError: If the table has neither layout, or could have both.
    """
    image_column_name = table.column_names[table.image_column]
    label_column = table.find_column(*(name for name in _LABEL_COLUMN_NAMES if name != image_column_name))
    if label_column is not None:
        return None if _is_class_column(table, rows, label_column, value_columns) else label_column
    if (index_column := table.find_column(*INDEX_COLUMN_NAMES)) is not None:
        return index_column
    text_cells = (
        (row, column) for row in rows for column in value_columns if parse_indicator(row.cells[column]) is None
    )
    first_text_cell = next(text_cells, None)
    if value_columns and first_text_cell is None:
        return None
    column_names = table.column_names
    if any(map(BOX_COLUMN_PATTERN.fullmatch, column_names)):
        value_columns = [
            column
            for column in value_columns
            if not (BOX_COLUMN_PATTERN.fullmatch(column_names[column]) or column_names[column] in ("width", "height"))
        ]
    if len(value_columns) == 1:
        return value_columns[0]
    cause = f"none of the columns ({format_header(table)}) is recognized as the label column"
    if first_text_cell:
        row, column = first_text_cell
        cause += f", and line {row.line_number} has {row.cells[column][:40]!r} in {table.header[column]!r}, not 0 or 1"
    raise DataError(table.path, cause, "Name that column `label`, or use one column of 0 and 1 for each class.")


def find_index_column(table: ImageTable, rows: list[Row], label_column: int) -> int | None:
    """Beside a column such as `class_name`, a column such as `label` is the class index if it holds only integers."""
    column = table.find_column(*INDEX_COLUMN_NAMES)
    if column is not None and table.column_names[label_column] in TRUTH_COLUMN_NAMES:
        # The index is a prediction unless it corresponds to the labels one to one.
        pairs = {(row.cells[column], row.cells[label_column]) for row in rows}
        return column if len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}) else None
    if column is not None or not table.column_names[label_column].endswith("name"):
        return column
    column = table.find_column("label", "class", "category", "target")
    if column is not None and all(is_index(strip_zero_fraction(row.cells[column])) for row in rows):
        return column
    return None


def _is_class_column(table: ImageTable, rows: list[Row], column: int, value_columns: list[int]) -> bool:
    """Test whether a column that is named like a label column, such as `target`, is one class among others."""
    other_columns = [
        other
        for other in value_columns
        if other != column
        and not _METADATA_HEADER_PATTERN.fullmatch(table.header[other])
        and any(row.cells[other] for row in rows)
    ]
    if not other_columns or not all(_has_indicators(rows, other) for other in value_columns):
        return False
    is_noun = table.column_names[column] in _NOUN_COLUMN_NAMES
    if _is_one_hot(table, rows) or (is_noun and len(other_columns) > 1):
        return True
    if not is_noun and len(other_columns) == 1:
        return False
    cause = f"{table.header[column]!r} could be the label column, or one of the classes ({format_header(table)})"
    raise DataError(table.path, cause, "Remove the other columns, or rename this one if it is a class.")


def _has_indicators(rows: list[Row], column: int) -> bool:
    return all(parse_indicator(row.cells[column]) for row in rows)


def _is_one_hot(table: ImageTable, rows: list[Row]) -> bool:
    """Test whether several columns hold indicators, and each row without a gap has exactly one true among them."""
    columns = [column for column in range(len(table.header)) if _has_indicators(rows, column)]
    indicator_rows = ([parse_indicator(row.cells[column]) for column in columns] for row in rows)
    return len(columns) > 1 and all(
        indicators.count(Indicator.TRUE) == 1 or not {Indicator.TRUE, Indicator.FALSE}.intersection(indicators)
        for indicators in indicator_rows
    )
