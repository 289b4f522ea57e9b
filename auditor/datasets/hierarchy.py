"""Subject and part pairs, from a user's list or from a class hierarchy, and traversal of class hierarchies."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.datasets.csv_table import Row, detect_delimiter, read_rows
from auditor.datasets.directories import list_files
from auditor.datasets.formats.open_images import filter_description_files, read_class_descriptions, read_hierarchy
from auditor.datasets.parsing import MAX_LIST_FILE_MB, YAML_SUFFIXES, normalize_text, read_json, read_yaml

_SUBJECT_COLUMN_NAMES = {"subject", "subjects", "whole", "parent", "object"}
_PART_COLUMN_PATTERN = re.compile(r"(parts?|child)[ _]?\d*")
_SUBJECT_SEPARATOR_PATTERN = re.compile(r"\s*(?:->|→|[:>])\s*")
_FORMAT_FIX = "Write one subject on each line, such as `car: wheel, licence plate`, or use the Open Images hierarchy."


class PartNamePair(NamedTuple):
    subject: str
    part: str


def compute_transitive_closure[Label: Hashable](
    start_labels: Set[Label], edges: Mapping[Label, Set[Label]]
) -> set[Label]:
    """Return `start_labels` and every label reachable from them. `edges` holds direct successors, and may be cyclic."""
    closure = set(start_labels)
    frontier = set(start_labels)
    while frontier := {target for source in frontier for target in edges.get(source, ())} - closure:
        closure |= frontier
    return closure


def reverse_edges[Label: Hashable](edges: Mapping[Label, Set[Label]]) -> dict[Label, set[Label]]:
    """Convert a mapping to direct successors into a mapping to direct predecessors."""
    reversed_edges: dict[Label, set[Label]] = {}
    for source, targets in edges.items():
        for target in targets:
            reversed_edges.setdefault(target, set()).add(source)
    return reversed_edges


def infer_part_pairs[Label: Hashable](
    parents: Mapping[Label, Set[Label]], parts: Mapping[Label, Set[Label]]
) -> set[tuple[Label, Label]]:
    """Return every `(subject, part)`. Subclasses inherit parts, and a part's own subclasses and parts are parts too.

    Args:
        parents: The direct superclasses of each class.
        parts: The direct parts of each class.
    """
    children = reverse_edges(parents)
    children_and_parts = {label: {*children.get(label, ()), *parts.get(label, ())} for label in {*children, *parts}}
    pairs: set[tuple[Label, Label]] = set()
    for label, direct_parts in parts.items():
        all_parts = compute_transitive_closure(direct_parts, children_and_parts)
        subjects = compute_transitive_closure({label}, children)
        pairs |= {(subject, part) for subject in subjects for part in all_parts if subject != part}
    return pairs


def read_part_list(path: Path, annotation_paths: Iterable[Path] = ()) -> list[PartNamePair]:
    """Return the distinct pairs in a text, CSV, JSON or YAML file, or in an Open Images hierarchy.

    Args:
        path: The file.
        annotation_paths: The dataset's files. Class descriptions among them, or beside `path`, name a hierarchy's ids.
    """
    suffix = path.suffix.lower()
    if suffix == ".json" or suffix in YAML_SUFFIXES:
        content = read_json(path, Any, "a list of parts") if suffix == ".json" else read_yaml(path)
        if isinstance(content, dict) and "LabelName" in content:
            pairs = _read_hierarchy_pairs(path, annotation_paths)
        else:
            pairs = list(_parse_structured_pairs(content or [], path))
    else:
        pairs = list(_read_text_pairs(path))
    if not pairs:
        raise DataError(path, "the file lists no subject with a part", _FORMAT_FIX)
    return list(dict.fromkeys(pairs))


def _read_hierarchy_pairs(path: Path, annotation_paths: Iterable[Path]) -> list[PartNamePair]:
    names = read_class_descriptions(filter_description_files([*annotation_paths, *list_files(path.parent)]))
    hierarchy = read_hierarchy(path, aliases={})
    return sorted(
        PartNamePair(names.get(str(subject), str(subject)), names.get(str(part), str(part)))
        for subject, part in infer_part_pairs(hierarchy.parent_labels, hierarchy.part_labels)
    )


def _parse_structured_pairs(content: object, path: Path) -> Iterator[PartNamePair]:
    """Accept a mapping from subject to parts, a list of pairs, or the `labels.json` of an earlier run."""
    if isinstance(content, dict):
        fields = _normalize_keys(content)
        nested_content = fields.get("pairs", fields.get("parts") if len(fields) == 1 else None)
        if nested_content is not None:
            content = nested_content
    if isinstance(content, dict):
        content = list(content.items())
    for entry_number, entry in enumerate(content if isinstance(content, list) else [content], 1):
        if isinstance(entry, dict):
            fields = _normalize_keys(entry)
            entry = (fields.get("subject"), fields.get("part", fields.get("parts")))
        subject, parts = entry if isinstance(entry, list | tuple) and len(entry) == 2 else (None, None)
        part_names = parts if isinstance(parts, list) else [parts]
        if not all(type(name) in (str, int) for name in (subject, *part_names)):
            fix = 'Map each subject to its parts, such as {"car": ["wheel", "licence plate"]}.'
            raise DataError(path, f"entry {entry_number} is not a subject with its parts", fix)
        yield from (PartNamePair(str(subject).strip(), str(part).strip()) for part in part_names)


def _normalize_keys(mapping: Mapping[object, Any]) -> dict[str, Any]:
    return {normalize_text(str(key)): value for key, value in mapping.items()}


def _read_text_pairs(path: Path) -> Iterator[PartNamePair]:
    delimiter = detect_delimiter(read_text_file(path, MAX_LIST_FILE_MB))
    rows = [
        Row(line_number, [*_SUBJECT_SEPARATOR_PATTERN.split(cells[0], maxsplit=1), *cells[1:]])
        for line_number, cells in read_rows(path, delimiter)
        if not cells[0].startswith("#")
    ]
    for line_number, (subject, *parts) in _apply_header(rows, path):
        if not subject or not any(parts):
            raise DataError(path, f"line {line_number} is not a subject with its parts", _FORMAT_FIX)
        yield from (PartNamePair(subject, part) for part in parts if part)


def _apply_header(rows: list[Row], path: Path) -> list[Row]:
    """If one of `rows` is a header, return those below it, each reduced to its subject followed by its parts."""
    for row_index, (_, header) in enumerate(rows):
        names = [normalize_text(cell) for cell in header]
        subject_column = next((column for column, name in enumerate(names) if name in _SUBJECT_COLUMN_NAMES), None)
        part_columns = [column for column, name in enumerate(names) if _PART_COLUMN_PATTERN.fullmatch(name)]
        if subject_column is None or not part_columns:
            continue
        data_rows = []
        for line_number, cells in rows[row_index + 1 :]:
            if cells != header:
                padded_cells = cells + [""] * (len(header) - len(cells))
                extra_parts = cells[len(header) :] if part_columns[-1] == len(header) - 1 else []
                values = [padded_cells[column] for column in (subject_column, *part_columns)]
                data_rows.append(Row(line_number, [*values, *extra_parts]))
        _require_only_titles(rows[:row_index], data_rows, path)
        return data_rows
    return rows


def _require_only_titles(title_rows: list[Row], data_rows: list[Row], path: Path) -> None:
    """A row above the header is unused, so it must not pair a class of the table with another name."""
    class_names = {normalize_text(cell) for row in data_rows for cell in row.cells if cell}
    for line_number, cells in title_rows:
        if sum(map(bool, cells)) > 1 and not class_names.isdisjoint(map(normalize_text, cells)):
            cause = f"line {line_number} appears to be a subject with its parts, but is above the header"
            raise DataError(path, cause, "Move the header to the top of the file.")
