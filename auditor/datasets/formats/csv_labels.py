"""CSV files of image-level labels, or of boxes in pixels."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.csv_table import ImageTable, Row, find_image_table
from auditor.datasets.directories import LABEL_DIRECTORY_NAMES
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.formats.csv_columns import (
    PLURAL_LABEL_COLUMN_NAMES,
    Indicator,
    find_index_column,
    find_label_column,
    find_split_column,
    get_split_name,
    list_value_columns,
    parse_indicator,
)
from auditor.datasets.formats.tables import (
    BOX_COLUMN_PATTERN,
    add_box_rows,
    add_unlisted_images,
    filter_annotation_tables,
    find_missing_labels,
    is_missing_value,
    is_open_images_table,
    is_prediction_table,
    strip_zero_fraction,
    try_open_table,
)
from auditor.datasets.image_lookup import resolve_image_paths
from auditor.datasets.parsing import is_index, normalize_text, peek_text
from auditor.datasets.raw import Category, Exclusion, RawDataset, RawSamplesByName
from auditor.datasets.splits import (
    TRAINING_SPLIT,
    SplitSelection,
    detect_file_split,
    is_strict_split_name,
    parse_split,
    select_split_in_file,
)

FORMAT_NAME = "CSV"

_NON_ANNOTATION_COLUMN_NAMES = frozenset({"score", "originalurl"})


def _find_dataset_files(file_paths: list[Path]) -> list[Path]:
    return [path for path in filter_annotation_tables(file_paths) if _is_annotation_file(path)]


def _is_annotation_file(path: Path) -> bool:
    table = find_image_table(path)
    if table is None:
        is_emptied_split = is_strict_split_name(path.stem) and "\n" not in peek_text(path).strip()
        return path.stem.lower() in LABEL_DIRECTORY_NAMES or is_emptied_split
    if is_open_images_table(table) or is_prediction_table(table):
        return False
    return _NON_ANNOTATION_COLUMN_NAMES.isdisjoint(table.column_names)


def _try_read_file(path: Path, image_directory: Path | None, requested_split: str | None) -> RawDataset | None:
    table = try_open_table(path)
    if table is None:
        return None
    ledger = Ledger()
    rows = list(table.read_rows(ledger))
    split_column = find_split_column(table, rows)
    value_columns = list_value_columns(table, rows, split_column)
    label_column = find_label_column(table, rows, value_columns)
    split = detect_file_split(path)
    if split_column is not None:
        split, rows = _select_split_rows(table, rows, split_column, requested_split, ledger)
    ledger.add_found(InputType.IMAGE, len({row.cells[table.image_column] for row in rows}))

    raw_dataset = RawDataset(FORMAT_NAME, "classes", [], annotation_paths=[path], split=split, ledger=ledger)
    samples = RawSamplesByName()
    if label_column is None:
        raw_dataset.categories = [
            Category(column, table.header[column], category_id) for category_id, column in enumerate(value_columns, 1)
        ]
        _add_indicator_rows(table, rows, value_columns, samples, ledger)
    elif any(map(BOX_COLUMN_PATTERN.fullmatch, table.column_names)):
        raw_dataset.annotation_type = "boxes"
        _validate_decimal_points(table, rows)
        add_box_rows(table, _drop_repeated_rows(rows, ledger), label_column, samples, ledger)
    else:
        index_column = find_index_column(table, rows, label_column)
        if index_column is not None and index_column != label_column:
            raw_dataset.categories = _build_indexed_categories(table, rows, label_column, index_column)
            label_column = index_column
        _add_label_rows(table, rows, label_column, samples, ledger)
    for sample in samples.values():
        if sample.present_labels:  # Another row has its label.
            sample.exclusion = None
    raw_dataset.samples = samples.list_sorted()
    resolve_image_paths(raw_dataset.samples, path.parent, image_directory, split)
    add_unlisted_images(raw_dataset, path, image_directory)
    return raw_dataset


def _select_split_rows(
    table: ImageTable, rows: list[Row], split_column: int, requested_split: str | None, ledger: Ledger
) -> SplitSelection[Row]:
    get_name = partial(get_split_name, split_column=split_column, column_name=table.column_names[split_column])
    selection = select_split_in_file(rows, get_name, table.path, requested_split)
    selected_line_numbers = {row.line_number for row in selection.items}
    other_name_counts = Counter(get_name(row) for row in rows if row.line_number not in selected_line_numbers)
    # If the training rows are not marked, an empty cell means training data.
    has_training_rows = TRAINING_SPLIT in map(parse_split, other_name_counts)
    for name, count in other_name_counts.items():
        reason = ExclusionReason.MALFORMED_ROW if has_training_rows and not name else ExclusionReason.OTHER_SPLIT
        ledger.add_excluded(InputType.ROW, reason, count)
    return selection


def _drop_repeated_rows(rows: list[Row], ledger: Ledger) -> list[Row]:
    """No model could detect the second copy of an object."""
    distinct_rows = list({tuple(row.cells): row for row in rows}.values())
    ledger.add_excluded(InputType.ROW, ExclusionReason.DUPLICATE, len(rows) - len(distinct_rows))
    return distinct_rows


def _validate_decimal_points(table: ImageTable, rows: list[Row]) -> None:
    """Raise `DataError` if every coordinate that has a point is like `1.300`, where it may separate thousands."""
    box_columns = [column for column, name in enumerate(table.column_names) if BOX_COLUMN_PATTERN.fullmatch(name)]
    cells_with_point = [
        (line_number, cells[column]) for line_number, cells in rows for column in box_columns if "." in cells[column]
    ]
    if cells_with_point and all(re.fullmatch(r"[1-9]\d?\.\d{3}", cell) for _, cell in cells_with_point):
        line_number, cell = cells_with_point[0]
        cause = f"line {line_number}: the point in {cell!r} could be a decimal separator or a thousands separator"
        raise DataError(table.path, cause, "Write numbers with no thousands separator.")


def _add_indicator_rows(
    table: ImageTable, rows: list[Row], class_columns: list[int], samples: RawSamplesByName, ledger: Ledger
) -> None:
    """Read one column for each class. The value -1 means unknown if the table has a 0, and otherwise absent."""
    indicators_by_cell = {
        cell: parse_indicator(cell) for cell in {row.cells[column] for row in rows for column in class_columns}
    }
    indicator_rows = [[indicators_by_cell[row.cells[column]] for column in class_columns] for row in rows]
    used_indicators = set(indicators_by_cell.values())
    absent_indicator = Indicator.FALSE if Indicator.FALSE in used_indicators else Indicator.MINUS_ONE
    # In a table of only `x` and empty cells, a row with no `x` is a negative.
    unknown_indicators = {Indicator.MISSING, Indicator.MINUS_ONE} - {absent_indicator}
    if absent_indicator in used_indicators:
        unknown_indicators.add(Indicator.EMPTY)
    true_counts = [indicators.count(Indicator.TRUE) for indicators in indicator_rows]
    is_single_label = max(true_counts, default=0) <= 1
    ledger.add_found(InputType.LABEL, sum(true_counts))
    # Without any negative a class would have an AP of 1, so its unknown cells remain negatives in the metrics.
    columns_with_negatives = {
        column
        for indicators in indicator_rows
        for column, indicator in zip(class_columns, indicators, strict=True)
        if indicator is absent_indicator
    }
    for row, indicators, true_count in zip(rows, indicator_rows, true_counts, strict=True):
        is_unknown = (indicator in unknown_indicators for indicator in indicators)
        if not true_count and (any(is_unknown) if is_single_label else all(is_unknown)):
            _add_unlabeled_row(table, row, samples, ledger)
            continue
        ledger.add_used(InputType.ROW)
        indicator_by_column = dict(zip(class_columns, indicators, strict=True))
        present_columns = [column for column, indicator in indicator_by_column.items() if indicator is Indicator.TRUE]
        absent_columns = [column for column, indicator in indicator_by_column.items() if indicator is absent_indicator]
        unknown_columns = [
            column
            for column, indicator in indicator_by_column.items()
            if not is_single_label and indicator in unknown_indicators and column in columns_with_negatives
        ]
        sample = samples[row.cells[table.image_column]]
        sample.add_entry_labels(present_columns, absent_columns)
        sample.unknown_labels += unknown_columns
        for column in unknown_columns:
            ledger.add_found(InputType.LABEL)
            ledger.add_excluded(InputType.LABEL, ExclusionReason.UNVERIFIED_LABEL, class_name=table.header[column])


def _add_label_rows(
    table: ImageTable, rows: list[Row], label_column: int, samples: RawSamplesByName, ledger: Ledger
) -> None:
    """Read a column of labels. An empty cell is a negative example in a multi-label table, and otherwise unlabeled."""
    is_plural = table.column_names[label_column] in PLURAL_LABEL_COLUMN_NAMES
    cell_counts = Counter(row.cells[label_column] for row in rows)
    cells = set(cell_counts) - find_missing_labels(set(cell_counts))
    labels_by_cell = _parse_label_cells(cells, table.path, is_plural=is_plural)
    is_multi_label = is_plural and any(len(labels) > 1 for labels in labels_by_cell.values())
    ledger.add_found(InputType.LABEL, sum(cell_counts[cell] * len(labels) for cell, labels in labels_by_cell.items()))
    for row in rows:
        labels = labels_by_cell.get(row.cells[label_column])
        if labels is None or not (labels or is_multi_label):
            _add_unlabeled_row(table, row, samples, ledger)
            continue
        sample = samples[row.cells[table.image_column]]
        if is_plural:  # The header states that an image can have several labels.
            sample.present_labels += labels
        else:
            sample.add_entry_labels(labels)
        ledger.add_used(InputType.ROW)


def _add_unlabeled_row(table: ImageTable, row: Row, samples: RawSamplesByName, ledger: Ledger) -> None:
    exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, f"line {row.line_number} has no label")
    samples[row.cells[table.image_column]].exclusion = exclusion
    ledger.add_excluded(InputType.ROW, exclusion.reason)


def _build_indexed_categories(
    table: ImageTable, rows: list[Row], name_column: int, index_column: int
) -> list[Category]:
    names_by_index: dict[str, str] = {}
    for line_number, cells in rows:
        index_text = strip_zero_fraction(cells[index_column])
        name = cells[name_column]
        if is_missing_value(index_text):
            continue
        if index_text and not is_index(index_text):
            cause = f"line {line_number}: expected a class index, got {index_text[:40]!r}"
            raise DataError(table.path, cause, "Write a non-negative integer.")
        if not index_text or not name:
            continue
        first_name = names_by_index.setdefault(index_text, name)
        if normalize_text(first_name) != normalize_text(name):
            cause = f"line {line_number} names class {index_text} {name!r}, but an earlier line names it {first_name!r}"
            raise DataError(table.path, cause, "Give each class index one name.")
    return [Category(label, names_by_index[label], int(label)) for label in sorted(names_by_index, key=int)]


def _parse_label_cells(cells: set[str], path: Path, *, is_plural: bool) -> dict[str, list[str]]:
    """Map each distinct cell to its labels.

    A class name can contain commas and spaces, so those separate labels only if the resulting labels recur in other
    cells. Spaces also require a plural column name, which `is_plural` indicates.
    """
    if _has_decimal_commas(cells, path):
        return {cell: [strip_zero_fraction(cell)] if cell else [] for cell in cells}
    labels_by_cell = _split_cells(cells, r"[\s,;|]")
    if all(is_index(label) for labels in labels_by_cell.values() for label in labels):
        return labels_by_cell
    if any(cell.startswith("[") for cell in cells):
        return _split_cells(cells, ",")
    if any(";" in cell or "|" in cell for cell in cells):
        return _split_cells(cells, "[;|]")
    for separator in (",", " ") if is_plural else (",",):
        labels_by_cell = _split_cells(cells, separator)
        split_labels = {label for labels in labels_by_cell.values() if len(labels) > 1 for label in labels}
        if not split_labels:
            continue
        cell_counts = Counter(label for labels in labels_by_cell.values() for label in set(labels))
        has_recurring_labels = 2 * sum(cell_counts[label] > 1 for label in split_labels) >= len(split_labels)
        if has_recurring_labels and (separator == "," or split_labels & cells):
            return labels_by_cell
        if is_plural and (has_recurring_labels or separator == ","):
            example = min(cell for cell in cells if len(labels_by_cell[cell]) > 1)
            fix = "Separate labels with `;`, or name the column `label` if each image has one."
            raise DataError(path, f"{example[:60]!r} could be one label or several", fix)
    return {cell: [strip_zero_fraction(cell)] if cell else [] for cell in cells}


def _has_decimal_commas(cells: set[str], path: Path) -> bool:
    """Test whether each comma is that of an integer such as `1,0`, and does not separate the labels 1 and 0."""
    comma_cells = {cell for cell in cells if "," in cell}
    if not comma_cells or not all(is_index(strip_zero_fraction(cell)) for cell in comma_cells):
        return False
    is_never_a_list = any(cell.endswith("00") or cell == "0,0" for cell in comma_cells)
    if is_never_a_list or not any(map(is_index, cells)):
        return True
    cause = f"{min(comma_cells)!r} could be one number with a decimal comma, or two labels"
    raise DataError(path, cause, "Write labels with no decimals, and separate several with `;`.")


def _split_cells(cells: set[str], separator_pattern: str) -> dict[str, list[str]]:
    return {
        cell: [
            strip_zero_fraction(label)
            for token in re.split(separator_pattern, cell.strip("[]"))
            if (label := token.strip(" '\""))
        ]
        for cell in cells
    }


READER = FormatReader(FORMAT_NAME, _try_read_file, _find_dataset_files)
