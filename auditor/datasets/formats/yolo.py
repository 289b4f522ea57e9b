"""YOLO label files: one text file for each image, with one row of normalized coordinates for each object."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.core.shapes import Geometry
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.box_validation import BoxFormat
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.directories import LABEL_DIRECTORY_NAMES, find_common_directory
from auditor.datasets.formats import dota
from auditor.datasets.formats.text_rows import is_auxiliary_file, split_row
from auditor.datasets.parsing import is_index, parse_float, peek_text
from auditor.datasets.raw import Category, RawBox, RawDataset, RawSample
from auditor.datasets.raw_shapes import build_polygon_box

FORMAT_NAME = "YOLO"

_LABEL_ROW_PATTERN = re.compile(r"^[ \t]*\d+(\.0*)?([ \t,;]+-?[\d.][\d.e+-]*){4}", re.MULTILINE | re.IGNORECASE)
_HEADER_PATTERN = re.compile(r"(?i)(class|label|category)(_?id)?\W+\w*x\w*\W+\w*y\w*\W+w(idth)?\W+h(eight)?\W*")
_CLASS_INDEX_LIMIT = 1e18
_KEYPOINT_VISIBLE = 2
"""In a keypoint row, every third value after the box is a visibility flag. No normalized coordinate is 2."""
_ORIENTED_ROW_LENGTH = 9
_MAX_PARALLELOGRAM_ERROR = 0.1
"""As a fraction of the shape's extent. DOTA's corners are drawn freely, and have a median error of about 0.03."""
_ROW_FIX = "Write each row as `class x_center y_center width height`, or as a class and a polygon's x y pairs."


class SampleSource(NamedTuple):
    """An image and its label file. An image without a label file has no objects."""

    sample: RawSample
    label_path: Path | None


class LabelSchema(NamedTuple):
    """What the files beside the labels declare about them."""

    class_names: Sequence[str] = ()
    """By class index. It is empty if there is no class list."""
    source_paths: Sequence[Path] = ()
    """Such as `data.yaml`. The last one holds `class_names`."""
    keypoint_value_count: int = 0
    """The number of values after a row's box that are keypoints."""


def find_label_files(file_paths: Iterable[Path], *, require_label_row: bool = True) -> list[Path]:
    """Return the label files among `file_paths`.

    Args:
        file_paths: Files of any type.
        require_label_row: Accept a directory's text files only if one of them has a row of numbers. Empty files under
            a `labels` directory are then accepted too, if any directory is.
    """
    text_paths = [path for path in file_paths if path.suffix.lower() == ".txt"]
    label_directories: set[Path] = set()
    for path in text_paths:
        if path.parent not in label_directories and (not require_label_row or _has_label_row(path)):
            label_directories.add(path.parent)
    return [
        path
        for path in text_paths
        if (path.parent in label_directories or (label_directories and _is_empty_label_file(path)))
        and (not is_auxiliary_file(path) or _has_label_row(path))
    ]


def read_label_files(sources: list[SampleSource], schema: LabelSchema, split: str | None, ledger: Ledger) -> RawDataset:
    """Parse the label file of each of `sources`.

    Args:
        sources: The images and their label files.
        schema: The class names and the layout of a row.
        split: The split of `sources`, if it is known.
        ledger: It may already count the lines of image lists.
    """
    ledger.add_found(InputType.IMAGE, len(sources))
    problems = []
    distinct_rows: list[tuple[float, ...]] = []
    for sample, path in sources:
        if path is None:
            sample.has_label_file = False
            continue
        rows = _read_rows(path, ledger)
        # Ultralytics also removes duplicates. No model could detect the second copy of an object.
        line_numbers_by_row = {values: line_number for line_number, values in rows}
        sample.boxes = [
            _parse_box(values, path, line_number, schema.keypoint_value_count)
            for values, line_number in line_numbers_by_row.items()
        ]
        distinct_rows += line_numbers_by_row
        ledger.add_found(InputType.LABEL, len(rows))
        ledger.add_used(InputType.ROW, len(sample.boxes))
        if duplicate_count := len(rows) - len(sample.boxes):
            ledger.add_excluded(InputType.ROW, ExclusionReason.DUPLICATE, duplicate_count)
            ledger.add_excluded(InputType.LABEL, ExclusionReason.DUPLICATE, duplicate_count)
            detail = f"{duplicate_count} repeated row(s) were left out"
            problems.append(Problem(ProblemType.ADJUSTED_LABELS, path.name, detail, is_repetition=True))
    label_paths = [source.label_path for source in sources if source.label_path]
    unlabeled_count = sum(path is None and sample.exclusion is None for sample, path in sources)
    if unlabeled_count > len(label_paths):
        detail = f"{unlabeled_count} of {len(sources)} images have no label file, and count as holding no object"
        problems.append(Problem(ProblemType.ADJUSTED_LABELS, find_common_directory(label_paths).name, detail))
    samples = [source.sample for source in sources]
    _require_consistent_numbering(samples, schema)
    if not schema.keypoint_value_count and _are_oriented_boxes(distinct_rows):
        for sample in samples:
            sample.boxes = [box._replace(geometry=Geometry.ORIENTED) for box in sample.boxes]
    return RawDataset(
        FORMAT_NAME,
        "boxes",
        samples,
        annotation_paths=list(dict.fromkeys([*schema.source_paths, *label_paths])),
        categories=[Category(str(index), name, index) for index, name in enumerate(schema.class_names) if name] or None,
        split=split,
        box_format=BoxFormat.NORMALIZED,
        has_class_names=any(name != str(index) for index, name in enumerate(schema.class_names)),
        problems=problems,
        ledger=ledger,
    )


def _is_empty_label_file(path: Path) -> bool:
    is_under_label_directory = any(name.lower() in LABEL_DIRECTORY_NAMES for name in path.parts[-4:-1])
    return is_under_label_directory and not peek_text(path, 512).strip()


def _has_label_row(path: Path) -> bool:
    return bool(_LABEL_ROW_PATTERN.search(peek_text(path, 512))) and not dota.is_label_file(path)


def _read_rows(path: Path, ledger: Ledger) -> list[tuple[int, tuple[float, ...]]]:
    """Return the line number and the values of each row. The other lines are counted as excluded."""
    lines = read_text_file(path).splitlines()
    ledger.add_found(InputType.ROW, len(lines))
    rows: list[tuple[int, tuple[float, ...]]] = []
    for line_number, line in enumerate(lines, 1):
        tokens = split_row(line)
        if not tokens:
            ledger.add_excluded(InputType.ROW, ExclusionReason.BLANK_ROW)
        elif not rows and _HEADER_PATTERN.fullmatch(" ".join(tokens)):
            ledger.add_excluded(InputType.ROW, ExclusionReason.HEADER)
        else:
            rows.append((line_number, tuple(parse_float(token, path, f"line {line_number}") for token in tokens)))
    return rows


def _parse_box(row: tuple[float, ...], path: Path, line_number: int, keypoint_value_count: int) -> RawBox:
    class_index, *values = row
    if not class_index.is_integer() or not 0 <= class_index < _CLASS_INDEX_LIMIT:
        raise DataError(path, f"line {line_number}: expected a class index, got {class_index:g}", _ROW_FIX)
    label = str(int(class_index))
    has_track_id = len(values) == 5 and values[4].is_integer()
    if len(values) in (4, 4 + keypoint_value_count) or has_track_id:
        x, y, width, height = values[:4]
        return RawBox(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    # A tracker writes `class x y width height score id`, which has as many values as a triangle.
    is_prediction = len(values) == 5 or (
        len(values) == 6 and values[5].is_integer() and max(values[:5]) <= 1 < values[5]
    )
    is_polygon = len(values) >= 6 and len(values) % 2 == 0 and _KEYPOINT_VISIBLE not in values[6::3]
    if is_polygon and not is_prediction and not keypoint_value_count:
        return build_polygon_box(label, values)
    cause = f"line {line_number} has {len(row)} numbers"
    if is_prediction:
        cause += ", like a prediction with its score"
    elif keypoint_value_count:
        cause += f", but `kpt_shape` requires {5 + keypoint_value_count}"
    elif len(values) > 5:
        cause += " (for keypoints, set `kpt_shape` in data.yaml)"
    raise DataError(path, cause, _ROW_FIX)


@np.errstate(all="ignore")  # Validation reports a box that overflows.
def _are_oriented_boxes(rows: list[tuple[float, ...]]) -> bool:
    """Tell YOLO-OBB from outlines with four vertices, whose rows look the same. Either can serve as an oriented box.

    In YOLO-OBB every row has four vertices, and most form a rectangle, which normalization turns into a parallelogram.
    """
    if not rows or any(len(row) != _ORIENTED_ROW_LENGTH for row in rows):
        return False
    corners_xy = np.array(rows)[:, 1:].reshape(-1, 4, 2)
    errors_xy = np.abs(corners_xy[:, 0] + corners_xy[:, 2] - corners_xy[:, 1] - corners_xy[:, 3])
    return bool((errors_xy <= _MAX_PARALLELOGRAM_ERROR * np.ptp(corners_xy, axis=1)).all(axis=1).mean() > 0.5)


def _require_consistent_numbering(samples: list[RawSample], schema: LabelSchema) -> None:
    """If only one of the labels and the class list starts at 1, every label would get the name of another class."""
    used_indexes = {int(label) for sample in samples for box in sample.boxes if is_index(label := str(box.label))}
    named_indexes = {index for index, name in enumerate(schema.class_names) if name}
    if not used_indexes or not named_indexes or used_indexes <= named_indexes:
        return
    if any({index + offset for index in used_indexes} <= named_indexes for offset in (-1, 1)):
        cause = (
            f"the labels have the class indexes {min(used_indexes)} to {max(used_indexes)}, "
            f"but the names have {min(named_indexes)} to {max(named_indexes)}"
        )
        raise DataError(schema.source_paths[-1], cause, "Number both from 0, and give every class a name.")
