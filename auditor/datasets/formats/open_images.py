"""Open Images: boxes, verified image-level labels, class descriptions and the class hierarchy."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from auditor.core.errors import DataError
from auditor.datasets.accounting import InputType, Ledger
from auditor.datasets.box_validation import BoxFormat
from auditor.datasets.csv_table import ImageTable, Row, detect_delimiter, find_image_table, read_rows
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.directories import list_files
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.formats.tables import (
    add_box_rows,
    add_unlisted_images,
    filter_annotation_tables,
    is_open_images_table,
    try_open_table,
)
from auditor.datasets.image_lookup import resolve_image_paths
from auditor.datasets.parsing import parse_float, peek_text, read_json
from auditor.datasets.raw import Category, RawDataset, RawSamplesByName
from auditor.datasets.splits import detect_file_split, parse_split, require_single_path

FORMAT_NAME = "Open Images"

_DESCRIPTION_FILE_PATTERN = re.compile(r"(.*class.descriptions.*|classes)\.csv", re.IGNORECASE)
_HIERARCHY_FILE_PATTERN = re.compile(r".*hierarchy.*\.json", re.IGNORECASE)
_MACHINE_ID_PATTERN = re.compile(r"/[mg]/")
"""Matches a class id such as `/m/01yrx`."""


class Hierarchy(NamedTuple):
    parent_labels: dict[Hashable, set[Hashable]]
    """The direct superclasses of each class."""
    part_labels: dict[Hashable, set[Hashable]]
    """The direct parts of each class."""


class _HierarchyNode(msgspec.Struct, rename="pascal"):
    label_name: str
    subcategory: list[_HierarchyNode] = []
    part: list[_HierarchyNode] = []


def filter_description_files(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that are named like a table of class descriptions."""
    return [path for path in paths if _DESCRIPTION_FILE_PATTERN.fullmatch(path.name)]


def read_class_descriptions(paths: Iterable[Path]) -> dict[str, str]:
    """Map each class id in the files to its display name. The two columns may be in either order."""
    names_by_id = {}
    for path in paths:
        for _, cells in read_rows(path, detect_delimiter(peek_text(path))):
            if len(cells) < 2:
                continue
            if _MACHINE_ID_PATTERN.match(cells[1]):
                names_by_id[cells[1]] = cells[0]
            else:
                names_by_id[cells[0]] = cells[1]
    return names_by_id


def read_hierarchy(path: Path, aliases: Mapping[str, str]) -> Hierarchy:
    """Read a hierarchy file, whose root is not a class. A class id in `aliases` is replaced by its value there."""

    def get_label(node: _HierarchyNode) -> str:
        return aliases.get(node.label_name, node.label_name)

    root: _HierarchyNode = read_json(path, _HierarchyNode, "an Open Images class hierarchy")
    hierarchy = Hierarchy({}, {})
    stack = [*root.subcategory, *root.part]
    while stack:
        node = stack.pop()
        for child in node.subcategory:
            hierarchy.parent_labels.setdefault(get_label(child), set()).add(get_label(node))
        for child in node.part:
            hierarchy.part_labels.setdefault(get_label(node), set()).add(get_label(child))
        stack += node.subcategory + node.part
    return hierarchy


def _find_tables(paths: Iterable[Path]) -> list[ImageTable]:
    return [table for table in map(find_image_table, paths) if table and is_open_images_table(table)]


def _has_boxes(table: ImageTable) -> bool:
    return "xmin" in table.column_names


def _find_dataset_files(file_paths: list[Path]) -> list[Path]:
    """Image-level labels are a dataset of their own only if there are no boxes."""
    tables = _find_tables(filter_annotation_tables(file_paths))
    box_tables = [table for table in tables if _has_boxes(table)]
    return [table.path for table in box_tables or tables]


def _try_read_file(path: Path, image_directory: Path | None, _requested_split: str | None) -> RawDataset | None:
    table = try_open_table(path)
    if table is None or not is_open_images_table(table):
        return None
    sibling_paths = list_files(path.parent) + list_files(path.parent.parent / "metadata")
    samples = RawSamplesByName()
    has_boxes = _has_boxes(table)
    ledger = Ledger()
    image_names: set[str] = set()
    if has_boxes:
        rows = list(table.read_rows(ledger))
        image_names.update(row.cells[table.image_column] for row in rows)
        add_box_rows(table, rows, table.column_names.index("labelname"), samples, ledger)
    label_tables = _find_label_tables(path, sibling_paths) if has_boxes else [table]
    for label_table in label_tables:
        rows = list(label_table.read_rows(ledger))
        image_names.update(row.cells[label_table.image_column] for row in rows)
        _add_verified_labels(label_table, rows, samples, ledger)
    ledger.add_found(InputType.IMAGE, len(image_names))

    description_paths = filter_description_files(sibling_paths)
    hierarchy_paths = [sibling for sibling in sibling_paths if _HIERARCHY_FILE_PATTERN.fullmatch(sibling.name)]
    label_paths = [label_table.path for label_table in label_tables]
    raw_dataset = RawDataset(
        FORMAT_NAME,
        "boxes" if has_boxes else "classes",
        samples.list_sorted(),
        annotation_paths=list(dict.fromkeys([path, *label_paths, *description_paths, *hierarchy_paths])),
        split=detect_file_split(path),
        box_format=BoxFormat.NORMALIZED if has_boxes else BoxFormat.XYXY,
        ledger=ledger,
    )
    _add_class_metadata(raw_dataset, path, read_class_descriptions(description_paths), hierarchy_paths)
    resolve_image_paths(raw_dataset.samples, path.parent, image_directory, raw_dataset.split)
    add_unlisted_images(raw_dataset, path, image_directory)
    return raw_dataset


def _add_class_metadata(
    raw_dataset: RawDataset, table_path: Path, names_by_id: dict[str, str], hierarchy_paths: list[Path]
) -> None:
    """Set the categories, and the hierarchy if it has a class in common with the annotations."""
    labels = {str(label) for sample in raw_dataset.samples for label in sample.list_labels() if label}
    if hierarchy_paths:
        # A table may use display names where the hierarchy uses class ids.
        name_counts = Counter(names_by_id.values())
        aliases = {
            class_id: name for class_id, name in names_by_id.items() if name in labels and name_counts[name] == 1
        }
        hierarchy_path = require_single_path(hierarchy_paths, table_path.parent.parent, "class hierarchies")
        hierarchy = read_hierarchy(hierarchy_path, aliases)
        hierarchy_labels = {
            str(label)
            for edges in (hierarchy.parent_labels, hierarchy.part_labels)
            for source, targets in edges.items()
            for label in (source, *targets)
        }
        if hierarchy_labels & labels:
            raw_dataset.parent_labels = hierarchy.parent_labels
            raw_dataset.part_labels = hierarchy.part_labels
            labels |= hierarchy_labels
    if unnamed_ids := sorted(label for label in labels - names_by_id.keys() if _MACHINE_ID_PATTERN.match(label)):
        detail = f"no class-descriptions.csv beside it names {len(unnamed_ids)} class(es), such as {unnamed_ids[0]}"
        raw_dataset.problems.append(Problem(ProblemType.UNUSABLE_LABEL, table_path.name, detail))
    if names_by_id or hierarchy_paths:
        name_label_pairs = sorted((names_by_id.get(label, label), label) for label in labels)
        raw_dataset.categories = [
            Category(label, name, category_id) for category_id, (name, label) in enumerate(name_label_pairs, 1)
        ]


def _find_label_tables(box_table_path: Path, sibling_paths: list[Path]) -> list[ImageTable]:
    """Return the tables of verified labels for the same split. Those restricted to boxable classes have priority."""
    split = parse_split(box_table_path.stem)
    paths = [
        path
        for path in sibling_paths
        if path.suffix.lower() == ".csv" and "machine" not in path.name.lower() and parse_split(path.stem) == split
    ]
    tables = [table for table in _find_tables(paths) if not _has_boxes(table)]
    return [table for table in tables if "boxable" in table.path.name.lower()] or tables


def _add_verified_labels(table: ImageTable, rows: list[Row], samples: RawSamplesByName, ledger: Ledger) -> None:
    label_column = table.column_names.index("labelname")
    confidence_column = table.column_names.index("confidence")
    for line_number, cells in rows:
        confidence = parse_float(cells[confidence_column], table.path, f"line {line_number}, Confidence")
        if confidence not in (0, 1):
            cause = f"line {line_number} has the confidence {confidence:g}, so the labels are a model's predictions"
            raise DataError(table.path, cause, "Use the verified labels, whose confidence is 0 or 1.")
        sample = samples[cells[table.image_column]]
        labels = sample.present_labels if confidence else sample.absent_labels
        labels.append(cells[label_column])
        ledger.add_found(InputType.LABEL, int(confidence))
        ledger.add_used(InputType.ROW)


READER = FormatReader(FORMAT_NAME, _try_read_file, _find_dataset_files)
