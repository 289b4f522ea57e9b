"""DOTA: one text file for each image, with rows of four corners in pixels, a class name and a difficulty flag."""

import re
from pathlib import Path

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.core.shapes import Geometry
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.directories import find_common_directory
from auditor.datasets.formats.base import FormatReader, PerImageReader
from auditor.datasets.formats.text_rows import is_auxiliary_file, split_row
from auditor.datasets.image_lookup import get_relative_stem, list_unlabeled_images, resolve_image_paths
from auditor.datasets.parsing import parse_float, peek_text
from auditor.datasets.raw import RawBox, RawDataset, RawSample
from auditor.datasets.raw_shapes import build_polygon_box

FORMAT_NAME = "DOTA"
DIRECTORY_NAMES = frozenset({"labeltxt", "annfiles"})
"""The label directories of DOTA and of MMRotate."""

_COORDINATE_COUNT = 8
_NUMBER_PATTERN = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_METADATA_PATTERN = re.compile(r"^\s*(imagesource|gsd)\s*:", re.IGNORECASE | re.MULTILINE)
_DIFFICULTY_FLAGS = ("0", "1", "2")
"""The development kit writes 2 for an object that a tile's edge cuts, and evaluates it as it does 1."""
_ROW_FIX = "Write each row as `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`."


def is_label_file(path: Path) -> bool:
    """Test for DOTA's metadata lines, or for a row in which a name follows eight numbers."""
    prefix = peek_text(path, 512)
    for line in prefix.splitlines():
        is_number = [bool(_NUMBER_PATTERN.fullmatch(token)) for token in split_row(line)]
        if len(is_number) > _COORDINATE_COUNT and all(is_number[:_COORDINATE_COUNT]):
            has_numbered_class = len(is_number) == _COORDINATE_COUNT + 2 and path.parent.name.lower() in DIRECTORY_NAMES
            if has_numbered_class or not is_number[_COORDINATE_COUNT]:
                return not line.strip().lower().endswith(("nan", "inf"))
            break
    return bool(_METADATA_PATTERN.search(prefix))


def find_label_files(file_paths: list[Path]) -> list[Path]:
    """Return the text files of each directory that holds a DOTA file. An empty one is an image without objects."""
    text_paths = [path for path in file_paths if path.suffix.lower() == ".txt" and not is_auxiliary_file(path)]
    label_directories: set[Path] = set()
    for path in text_paths:
        if path.parent not in label_directories and is_label_file(path):
            label_directories.add(path.parent)
    return [path for path in text_paths if path.parent in label_directories]


def read_label_files(
    label_paths: list[Path], image_directory: Path | None, split: str | None, _requested_split: str | None = None
) -> RawDataset:
    directory = find_common_directory(label_paths)
    ledger = Ledger()
    samples = [RawSample(get_relative_stem(path, directory), boxes=_read_boxes(path, ledger)) for path in label_paths]
    resolve_image_paths(samples, directory, image_directory, split)
    samples += list_unlabeled_images(samples, split, "the image has no label file, so it is left out")
    ledger.add_found(InputType.IMAGE, len(samples))
    return RawDataset(FORMAT_NAME, "boxes", samples, annotation_paths=label_paths, split=split, ledger=ledger)


def _read_boxes(path: Path, ledger: Ledger) -> list[RawBox]:
    lines = read_text_file(path).splitlines()
    ledger.add_found(InputType.ROW, len(lines))
    boxes: dict[RawBox, None] = {}
    for line_number, line in enumerate(lines, 1):
        tokens = split_row(line)
        if not tokens:
            ledger.add_excluded(InputType.ROW, ExclusionReason.BLANK_ROW)
        elif _METADATA_PATTERN.match(line) or (not boxes and _is_title(tokens)):
            ledger.add_excluded(InputType.ROW, ExclusionReason.HEADER)
        else:
            box = _parse_box(tokens, path, line_number)
            ledger.add_found(InputType.LABEL)
            if box in boxes:
                ledger.add_excluded(InputType.ROW, ExclusionReason.DUPLICATE)
                ledger.add_excluded(InputType.LABEL, ExclusionReason.DUPLICATE)
            boxes[box] = None
    ledger.add_used(InputType.ROW, len(boxes))
    return list(boxes)


def _is_title(tokens: list[str]) -> bool:
    number_count = sum(bool(_NUMBER_PATTERN.fullmatch(token)) for token in tokens)
    return not _NUMBER_PATTERN.fullmatch(tokens[0]) and 2 * number_count < _COORDINATE_COUNT


def _parse_box(tokens: list[str], path: Path, line_number: int) -> RawBox:
    name_tokens = tokens[_COORDINATE_COUNT:]
    difficulty = name_tokens.pop() if len(name_tokens) > 1 and _NUMBER_PATTERN.fullmatch(name_tokens[-1]) else "0"
    if not name_tokens:
        cause = f"line {line_number}: expected {_COORDINATE_COUNT} coordinates and a class, got {len(tokens)} values"
        raise DataError(path, cause, _ROW_FIX)
    if difficulty.removesuffix(".0") not in _DIFFICULTY_FLAGS:
        cause = f"line {line_number}: expected a difficulty of 0, 1 or 2, got {difficulty}, like a prediction's score"
        raise DataError(path, cause, _ROW_FIX)
    coordinates = [parse_float(token, path, f"line {line_number}") for token in tokens[:_COORDINATE_COUNT]]
    box = build_polygon_box(" ".join(name_tokens).strip('"'), coordinates, Geometry.ORIENTED)
    return box._replace(is_difficult=float(difficulty) > 0)


READER = FormatReader(FORMAT_NAME, per_image=PerImageReader(find_label_files, read_label_files, is_fallback=True))
