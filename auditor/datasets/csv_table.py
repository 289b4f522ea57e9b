"""Reads CSV files as spreadsheets save them: with any common delimiter, title rows above the header and empty rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.parsing import has_image_suffix, is_index, peek_text

DELIMITERS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv")
MAX_TITLE_ROW_COUNT = 30

_DELIMITERS_COMMA_LAST = "\t;|,"
_IMAGE_COLUMN_PATTERN = re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|id)?|path|fname|id")
_HEADER_FIX = "Start the table with a header such as `image,label`."


class Row(NamedTuple):
    line_number: int
    """Starts at 1."""
    cells: list[str]
    """Without surrounding whitespace."""


@dataclass(frozen=True)
class ImageTable:
    """The layout of a CSV file in which one column identifies images."""

    path: Path
    delimiter: str
    header: list[str]
    """As in the file, or inferred if the file has no header."""
    skipped_row_count: int
    """The number of non-empty rows above the data."""
    image_column: int

    @property
    def column_names(self) -> list[str]:
        """The header after `normalize_column_name`."""
        return [normalize_column_name(cell) for cell in self.header]

    def find_column(self, *names: str) -> int | None:
        """Return the column index of the first of `names` that is in `column_names`.

        Raises:
            DataError: If several columns have that name.
        """
        column_names = self.column_names
        for name in names:
            column_count = column_names.count(name)
            if column_count > 1:
                raise DataError(self.path, f"{column_count} columns are named {name!r}", "Keep one of them.")
            if column_count == 1:
                return column_names.index(name)
        return None

    def read_rows(self, ledger: Ledger | None = None) -> Iterator[Row]:
        """Yield each data row, padded to one cell for each column. Repetitions of the header are skipped.

        Args:
            ledger: Receives the total of rows, and those that are not yielded.
        """
        ledger = ledger or Ledger()
        column_count = len(self.header)
        rows = _parse_rows(self.path, read_text_file(self.path), self.delimiter, ledger, is_strict=True)
        for row_index, row in enumerate(rows):
            line_number, cells = row
            if row_index < self.skipped_row_count or cells == self.header:
                ledger.add_excluded(InputType.ROW, ExclusionReason.HEADER)
                continue
            if len(cells) > column_count:
                cause = f"line {line_number} has {len(cells)} values, but the table has {column_count} columns"
                raise DataError(self.path, cause, f"Quote each value that contains {self.delimiter!r}.")
            if any("\n" in cell and self._has_embedded_row(cell) for cell in cells):
                cause = f"a quoted value that ends in line {line_number} contains other rows"
                raise DataError(self.path, cause, "Check its quotes.")
            cells.extend([""] * (column_count - len(cells)))
            if not cells[self.image_column]:
                cause = f"line {line_number} has no value in the image column"
                raise DataError(self.path, cause, "Add the image name, or remove the line.")
            yield row

    def _has_embedded_row(self, cell: str) -> bool:
        embedded_rows = (line.split(self.delimiter) for line in cell.splitlines()[1:])
        return any(len(cells) == len(self.header) and _find_file_name_columns(cells) for cells in embedded_rows)


def detect_delimiter(text: str, *, allow_unquoted_commas: bool = False) -> str:
    """Return the most frequent of `DELIMITERS` in `text`. A tie goes to the comma.

    Args:
        text: Part or all of a file.
        allow_unquoted_commas: Values may contain commas, as in `0;tench, Tinca tinca`. A delimiter then counts once
            for each line that contains it, and a tie goes against the comma.
    """
    if allow_unquoted_commas:
        lines = text.splitlines()
        return max(_DELIMITERS_COMMA_LAST, key=lambda delimiter: sum(delimiter in line for line in lines))
    return max(DELIMITERS, key=text.count)


def read_rows(path: Path, delimiter: str) -> Iterator[Row]:
    """Return the rows of a CSV file without their trailing empty cells. Empty rows and `# ` comments are skipped."""
    return _parse_rows(path, read_text_file(path), delimiter, Ledger(), is_strict=True)


def find_image_table(path: Path) -> ImageTable | None:
    """Detect a table's layout from the start of its file. The delimiter that gives the earliest, widest header wins."""
    prefix = peek_text(path, 2**16)
    tables = [table for delimiter in DELIMITERS if (table := _detect_layout(path, prefix, delimiter))]
    return min(tables, key=lambda table: (table.skipped_row_count, -len(table.header)), default=None)


def require_image_table(path: Path) -> ImageTable:
    """Return the result of `find_image_table`, or raise `DataError` if it is None."""
    if table := find_image_table(path):
        return table
    if not read_text_file(path).strip():
        raise DataError(path, "the file is empty", _HEADER_FIX)
    cause = f"none of the first {MAX_TITLE_ROW_COUNT} rows has an image column and a label column"
    raise DataError(path, cause, _HEADER_FIX)


def normalize_column_name(name: str) -> str:
    """Fold the case of `name`, and keep only its letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def _parse_rows(path: Path, text: str, delimiter: str, ledger: Ledger, *, is_strict: bool) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=is_strict)
    try:
        for raw_cells in reader:
            ledger.add_found(InputType.ROW)
            cells = [cell.strip() for cell in raw_cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("# "):
                yield Row(reader.line_num, cells)
            else:
                ledger.add_excluded(InputType.ROW, ExclusionReason.BLANK_ROW)
    except csv.Error as error:
        raise DataError(path, f"line {reader.line_num} is not valid CSV: {error}", "Check its quotes.") from error


def _detect_layout(path: Path, prefix: str, delimiter: str) -> ImageTable | None:
    rows = list(islice(_parse_rows(path, prefix, delimiter, Ledger(), is_strict=False), MAX_TITLE_ROW_COUNT + 1))
    for row_index, (_, cells) in enumerate(rows):
        if sum(map(bool, cells)) < 2:
            continue
        if file_name_columns := _find_file_name_columns(cells):
            if file_name_columns == [0] and (header := _infer_header([row.cells for row in rows[row_index:]])):
                # The first rows may have a file name and no label.
                title_count = next(index for index, row in enumerate(rows) if _find_file_name_columns(row.cells))
                return ImageTable(path, delimiter, header, skipped_row_count=title_count, image_column=0)
            return None
        next_cells = rows[row_index + 1].cells if row_index + 1 < len(rows) else []
        image_column = _find_image_column(cells, next_cells)
        if image_column is not None and image_column < len(cells):
            return ImageTable(path, delimiter, cells, skipped_row_count=row_index + 1, image_column=image_column)
    return None


def _infer_header(cell_rows: list[list[str]]) -> list[str] | None:
    """Rows with no header are unambiguous only as a file name and a label, or in keras-retinanet's layout."""
    if len(cell_rows[0]) == 2:
        return ["image", "label"]
    # A negative has only its file name, and the last row may be truncated.
    box_rows = [cells for cells in cell_rows[:-1] or cell_rows if len(cells) > 1]
    return ["image", "xmin", "ymin", "xmax", "ymax", "label"] if all(map(_is_corner_row, box_rows)) else None


def _is_corner_row(cells: list[str]) -> bool:
    """Test for `image,x1,y1,x2,y2,name`. A size in place of the second corner does not always exceed the first."""
    if len(cells) != 6 or is_index(cells[5]) or not all(map(is_index, cells[1:5])):
        return False
    x1, y1, x2, y2 = map(int, cells[1:5])
    return x1 < x2 and y1 < y2


def _find_image_column(header: list[str], first_row_cells: list[str]) -> int | None:
    names = [normalize_column_name(cell) for cell in header]
    named_columns = [column for column, name in enumerate(names) if _IMAGE_COLUMN_PATTERN.fullmatch(name)]
    named_columns.sort(key=lambda column: names[column] == "id")
    file_name_columns = _find_file_name_columns(first_row_cells)
    if not named_columns and (not file_name_columns or len(first_row_cells) != len(header)):
        return None
    confirmed_columns = [column for column in named_columns if column in file_name_columns]
    return (confirmed_columns or file_name_columns or named_columns)[0]


def _find_file_name_columns(cells: list[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if has_image_suffix(cell) and "://" not in cell]
