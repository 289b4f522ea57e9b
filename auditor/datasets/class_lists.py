"""Reads the files of class names that accompany models and YOLO datasets."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.datasets.csv_table import TABLE_SUFFIXES, detect_delimiter, normalize_column_name, read_rows
from auditor.datasets.parsing import MAX_LIST_FILE_MB, YAML_SUFFIXES, is_index, read_json, read_yaml

MAX_CLASS_COUNT = 100_000

_CLASS_LIST_KEYS = ("names", "id2label", "label_list", "classes", "labels", "class_names", "categories")
_NUMBERED_LINE_PATTERN = re.compile(r"\{?(?P<index>\d{1,18})(?:\s*[:,;=]\s*|\.?\s+)(?P<name>\S.*)")
_COMMENT_PATTERN = re.compile(r"#+\s+\S")
_HASHTAG_PATTERN = re.compile(r"#+[^\W\d]{2}")
_TITLE_PATTERN = re.compile(
    r"(?i)\W*((object )?(classes|categories)|(class|label|category)[ _]?(names?|list|labels)|list of \w+)\W*|.*\w:"
)
_POSSIBLE_TITLE_PATTERN = re.compile(r"(?i)class|category|labels|names")
_INTEGER_CELL_PATTERN = re.compile(r"\d{1,18}(?:[.,]0+)?")
_INDEX_COLUMN_PATTERN = re.compile(r"(class|label|category)?(id|index|idx|number|no)?")
_NAME_COLUMN_PATTERN = re.compile(r"(class|label|category|display)?names?|class|label|category")
_WORDNET_ID_PATTERN = re.compile(r"^n\d{8}[\s:,;]+(?=\S)")
_AMBIGUOUS_LINE_FIX = "Remove the line, or enclose the name in quotation marks."
_FORMAT_FIX = "Write one name on each line, a JSON list or index-to-name object, or YAML with `names`."


def read_class_names(path: Path) -> tuple[str, ...]:
    """Return the names in a text, CSV, JSON or YAML file by class index. An index that it skips has the name ""."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return parse_class_names(read_json(path, Any, "a class list"), path)
    if suffix in YAML_SUFFIXES:
        return parse_class_names(read_yaml(path), path)
    lines = [line.strip() for line in read_text_file(path, MAX_LIST_FILE_MB).strip().splitlines()]
    if suffix in TABLE_SUFFIXES and (names := _read_table(path, lines)):
        return names
    lines = _remove_comments(lines, path)
    if names := _parse_numbered_lines([line for line in lines if line], path):
        return names
    lines = _remove_title(lines, path)
    nonempty_lines = [line for line in lines if line]
    is_double_spaced = not any(lines[1::2])
    if len(nonempty_lines) < len(lines) and not is_double_spaced:
        cause = f"line {lines.index('') + 1} of the list is empty, so the indexes of the later names are ambiguous"
        raise DataError(path, cause, "Remove the line, or write a name such as `unused` on it.")
    return parse_class_names([_strip_quotes(line) for line in nonempty_lines], path)


def parse_class_names(content: object, path: Path) -> tuple[str, ...]:
    """Return the names by class index in `content`, which is the decoded JSON or YAML of the file `path`."""
    if isinstance(content, dict):
        values = {str(key).strip().lower(): value for key, value in content.items()}
        content = next((values[key] for key in _CLASS_LIST_KEYS if isinstance(values.get(key), list | dict)), content)
    if isinstance(content, list) and content:
        if all(isinstance(item, dict) and {"id", "name"} <= item.keys() for item in content):
            return _order_by_index(((item["id"], item["name"]) for item in content), path)
        return _order_by_index(enumerate(content), path)
    if isinstance(content, dict) and content:
        if all(is_index(str(key).strip()) for key in content):
            return _order_by_index(content.items(), path)
        if all(type(index) is int for index in content.values()):
            return _order_by_index(((index, name) for name, index in content.items()), path)
    raise DataError(path, "the file contains no list of class names", _FORMAT_FIX)


def _remove_title(lines: list[str], path: Path) -> list[str]:
    """A title such as `Classes` would shift every index. `name` and `label` are common classes, and stay."""
    if len(lines) < 2:
        return lines
    if _POSSIBLE_TITLE_PATTERN.fullmatch(lines[0]):
        raise DataError(path, f"{lines[0]!r} could be a header or the name of class 0", _AMBIGUOUS_LINE_FIX)
    if _TITLE_PATTERN.fullmatch(lines[0]) and lines[0] == _strip_quotes(lines[0]):
        return list(itertools.dropwhile(lambda line: not line, lines[1:]))
    return lines


def _remove_comments(lines: list[str], path: Path) -> list[str]:
    """A comment such as `# classes` would shift every index. `#` alone and `#1` are class names."""
    comments = [line for line in lines if _COMMENT_PATTERN.match(line)]
    if comments and comments[0] != lines[0]:
        raise DataError(path, f"{comments[0]!r} could be a comment or the name of a class", _AMBIGUOUS_LINE_FIX)
    lines = "\n".join(line for line in lines if not _COMMENT_PATTERN.match(line)).strip().splitlines()
    if lines and _HASHTAG_PATTERN.match(lines[0]) and not any(map(_HASHTAG_PATTERN.match, lines[1:])):
        cause = f"{lines[0]!r} could be a comment or the name of class 0"
        raise DataError(path, cause, _AMBIGUOUS_LINE_FIX)
    return lines


def _parse_numbered_lines(lines: list[str], path: Path) -> tuple[str, ...] | None:
    """Parse lines such as `0: cat`, below an optional header. Return None if the numbers are not class indexes."""
    matches = [match for match in map(_NUMBERED_LINE_PATTERN.fullmatch, lines) if match]
    min_match_count = max(len(lines) - 1, min(2, len(lines)))
    if not matches or len(matches) < min_match_count or not _NUMBERED_LINE_PATTERN.fullmatch(lines[-1]):
        return None
    indexes = [int(match["index"]) for match in matches]
    # The numbers belong to the names in `1 euro`, `2 euro`, and in `20 km/h`, `30 km/h`.
    has_repeated_names = 2 * len({match["name"] for match in matches}) <= len(matches)
    has_index_range = min(indexes) == 0 or (min(indexes) == 1 and max(indexes) <= 2 * len(indexes))
    if has_repeated_names or not has_index_range:
        return None
    if unnumbered_line := next(itertools.filterfalse(_NUMBERED_LINE_PATTERN.fullmatch, lines[1:]), None):
        cause = f"{unnumbered_line!r} has no class index, but the other names have one"
        raise DataError(path, cause, "Number every name, or none.")
    return _order_by_index(((match["index"], _strip_quotes(match["name"])) for match in matches), path)


def _read_table(path: Path, lines: list[str]) -> tuple[str, ...] | None:
    """Read an index column and a name column, or only a column with a header such as `name`. Return None if neither."""
    delimiter = detect_delimiter("\n".join(lines), allow_unquoted_commas=True)
    rows = [row.cells for row in read_rows(path, delimiter)]
    first_data_index = next(
        (
            row_index
            for row_index, cells in enumerate(rows)
            if len(cells) > 1 and any(map(_INTEGER_CELL_PATTERN.fullmatch, cells))
        ),
        None,
    )
    header_rows = rows[:1] if first_data_index is None else rows[:first_data_index][-1:]
    header = [normalize_column_name(cell) for cells in header_rows for cell in cells]
    name_columns = [column for column, cell in enumerate(header) if _NAME_COLUMN_PATTERN.fullmatch(cell)]
    name_columns.sort(key=lambda column: "name" not in header[column])
    column_count = max(map(len, rows[first_data_index:]), default=0)
    rows = [cells + [""] * (max(column_count, len(header)) - len(cells)) for cells in rows]
    if first_data_index is None:
        return parse_class_names([cells[name_columns[0]] for cells in rows[1:]], path) if name_columns else None

    data_rows = rows[first_data_index:]
    index_column = next(column for column, cell in enumerate(data_rows[0]) if _INTEGER_CELL_PATTERN.fullmatch(cell))
    candidate_columns = [column for column in name_columns or range(column_count) if column != index_column]
    is_header_valid = len(header) < 2 or name_columns or any(map(_INDEX_COLUMN_PATTERN.fullmatch, header))
    if not is_header_valid or not candidate_columns or (len(candidate_columns) > 1 and not name_columns):
        cause = "the columns of the class index and the class name are ambiguous"
        raise DataError(path, cause, "Start the file with the header `id,name`.")
    pairs = ((re.sub(r"[.,]0+$", "", cells[index_column]), cells[candidate_columns[0]]) for cells in data_rows)
    return _order_by_index(pairs, path)


def _order_by_index(index_name_pairs: Iterable[tuple[object, object]], path: Path) -> tuple[str, ...]:
    names: dict[int, str] = {}
    for key, name in index_name_pairs:
        index_text = str(key).strip() if isinstance(key, int | str) else ""
        if not is_index(index_text) or int(index_text) >= MAX_CLASS_COUNT:
            cause = f"expected a class index from 0 to {MAX_CLASS_COUNT - 1:,}, got {index_text!r}"
            raise DataError(path, cause, _FORMAT_FIX)
        class_index = int(index_text)
        if class_index in names:
            raise DataError(path, f"the class index {class_index} is used twice", "Give each class a unique index.")
        if isinstance(name, list) and len(name) == 2:  # Keras writes ["n01440764", "tench"].
            name = name[1]
        if not isinstance(name, str | int | None):
            cause = f"expected a string as the name of class {class_index}, got a {type(name).__name__}"
            raise DataError(path, cause, _FORMAT_FIX)
        names[class_index] = "" if name is None else _WORDNET_ID_PATTERN.sub("", str(name).strip())
    return tuple(names.get(class_index, "") for class_index in range(max(names) + 1))


def _strip_quotes(name: str) -> str:
    match = re.fullmatch(r"""(["'])(.*)\1[,}]?""", name)
    return match[2] if match else name
