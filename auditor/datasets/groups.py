"""Reads user-defined groups of images, such as by camera, site or weather."""

import re
from collections import Counter
from pathlib import Path

from auditor.core.errors import DataError
from auditor.datasets.csv_table import ImageTable, Row, require_image_table
from auditor.datasets.dataset import Dataset, ProblemType
from auditor.datasets.image_lookup import FileNameIndex
from auditor.datasets.parsing import is_index, normalize_text

Groups = dict[str, dict[str, str]]
"""Maps a column name and an image name to the image's group. It includes images that the dataset excluded."""

NO_GROUP = "(no group)"
"""The group of the images that have no row or no value, so that a rule on every group applies to them too."""

# `NA` and `none` are values, because they may be a region and a degree of occlusion.
_MISSING_VALUE_PATTERN = re.compile(r"|nan|null|#?n/a|#[a-z/0]+[!?]")
_IMAGE_PROBLEM_TYPES = (ProblemType.MISSING_IMAGE, ProblemType.UNREADABLE_IMAGE)
_ZERO_FRACTION_PATTERN = re.compile(r"(?<=\d)\.0+$")
_SEPARATOR_AFTER_LETTER_PATTERN = re.compile(r"(?<=[^\W\d])(?: |[-_](?=[^\W\d])|\.$)")


def read_groups(path: Path, dataset: Dataset, *, validate_coverage: bool = True) -> Groups:
    """Read a CSV file with one column of `dataset`'s image names or ids. Every other column is a grouping.

    Values that differ only in case or spacing are one group, and the remaining images are `NO_GROUP`. Unset
    `validate_coverage` if `dataset` may still contain images that will not be evaluated.
    """
    table = require_image_table(path)
    rows = list(table.read_rows())
    sample_names = _match_sample_names(table, rows, dataset)
    if validate_coverage:
        _require_unambiguous_coverage(path, [row.cells[table.image_column] for row in rows], sample_names, dataset)
    groups: Groups = {}
    for column, column_name in enumerate(table.header):
        if column == table.image_column:
            continue
        if not column_name:
            _require_row_numbers(path, column, [row.cells[column] for row in rows])
            continue
        if column_name in groups:
            raise DataError(path, f"two columns are named {column_name!r}", "Rename one of them.")
        groups[column_name] = {}
        group_names = _merge_spellings([row.cells[column] for row in rows])
        for (line_number, cells), sample_name in zip(rows, sample_names, strict=True):
            group_name = group_names.get(cells[column])
            if sample_name and group_name and groups[column_name].setdefault(sample_name, group_name) != group_name:
                cause = f"line {line_number} assigns a second value of {column_name!r} to {cells[table.image_column]}"
                raise DataError(path, cause, "Keep one row for each image.")
    if not any(groups.values()):
        raise DataError(path, "no image of the dataset has a group", "Add values in a column such as `site`.")
    has_image_files = any(sample.path for sample in dataset.samples)
    evaluated_names = [
        sample.name for sample in dataset.samples if validate_coverage or sample.path or not has_image_files
    ]
    for group_by_image in filter(None, groups.values()):
        group_by_image |= {name: NO_GROUP for name in evaluated_names if name not in group_by_image}
    return groups


def _require_row_numbers(path: Path, column: int, cells: list[str]) -> None:
    """A column without a header is unused, so it may only be empty or the index that pandas writes."""
    values = list(filter(None, cells))
    if not all(map(is_index, values)) or len(set(values)) < len(values):
        cause = f"column {column + 1} has values (such as {values[0]!r}) but no header"
        raise DataError(path, cause, "Give the column a name, or remove it.")


def _match_sample_names(table: ImageTable, rows: list[Row], dataset: Dataset) -> list[str | None]:
    """Return each row's image name. The key `7` may be an image id or the file `7.jpg`, and those can differ."""
    samples = dataset.samples
    keys = [row.cells[table.image_column] for row in rows]
    # A group whose images are all unusable must remain known, so that a rule on it is not assessed.
    excluded_names = (problem.file_name for problem in dataset.problems if problem.problem_type in _IMAGE_PROBLEM_TYPES)
    names = list(dict.fromkeys([*(sample.name for sample in samples), *excluded_names]))
    name_matches = [None if index is None else names[index] for index in FileNameIndex(names).match_names(keys)]
    names_by_id = {str(image_id): sample.name for sample in samples for image_id in (sample.id, *sample.alias_ids)}
    id_matches = [names_by_id.get(key) or names_by_id.get(_ZERO_FRACTION_PATTERN.sub("", key)) for key in keys]
    if table.column_names[table.image_column].endswith("id"):
        for row, key, name_match, id_match in zip(rows, keys, name_matches, id_matches, strict=True):
            if name_match and id_match and name_match != id_match:
                cause = f"on line {row.line_number}, {key} could be the file {name_match} or the id of {id_match}"
                raise DataError(table.path, cause, "Write the image file names, with their extensions.")
        sample_names = max(name_matches, id_matches, key=lambda matches: sum(map(bool, matches)))
    else:
        sample_names = name_matches if any(name_matches) else id_matches
    if not any(sample_names):
        fix = f"Add a column of image file names, such as {samples[0].name}."
        raise DataError(table.path, "none of its rows matches an image of the dataset", fix)
    return sample_names


def _require_unambiguous_coverage(
    path: Path, keys: list[str], sample_names: list[str | None], dataset: Dataset
) -> None:
    """A file may list a subset or a superset of the images. If it is neither, misspelled names could hide a group."""
    unmatched_keys = [key for key, sample_name in zip(keys, sample_names, strict=True) if key and sample_name is None]
    unlisted_names = {sample.name for sample in dataset.samples}.difference(sample_names)
    if unmatched_keys and unlisted_names:
        cause = (
            f"rows match no image ({len(unmatched_keys):,}, such as {unmatched_keys[0]}), "
            f"and images have no row ({len(unlisted_names):,}, such as {min(unlisted_names)})"
        )
        raise DataError(path, cause, "Correct the image names, or remove the rows of images outside the dataset.")


def _merge_spellings(cells: list[str]) -> dict[str, str]:
    """Map each value to the most frequent spelling of its group. Signs and decimal points distinguish groups."""
    spellings_by_key: dict[str, str] = {}
    group_names = {}
    for cell, _ in Counter(cells).most_common():
        normalized_cell = normalize_text(cell)
        if not _MISSING_VALUE_PATTERN.fullmatch(normalized_cell):
            key = _SEPARATOR_AFTER_LETTER_PATTERN.sub("", _ZERO_FRACTION_PATTERN.sub("", normalized_cell))
            group_names[cell] = spellings_by_key.setdefault(key, " ".join(cell.split()))
    return group_names
