"""LabelMe: one JSON file for each image, which may embed that image."""

import base64
import io
import math
import re
from collections.abc import Hashable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

from auditor.core.errors import DataError
from auditor.core.shapes import Geometry
from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.directories import find_common_directory
from auditor.datasets.formats.base import FormatReader, PerImageReader
from auditor.datasets.grouped_shapes import require_image_size, unite_boxes
from auditor.datasets.image_lookup import (
    format_image_name,
    get_relative_stem,
    list_unlabeled_images,
    resolve_literal_path,
    resolve_sidecar_images,
)
from auditor.datasets.parsing import has_image_suffix, peek_text, read_json
from auditor.datasets.raw import Exclusion, RawBox, RawDataset, RawSample, exclude_untagged_images
from auditor.datasets.raw_shapes import (
    apply_flags,
    build_bounding_box,
    build_ellipse_box,
    build_mask_box,
    build_polygon_box,
)

FORMAT_NAME = "LabelMe"

_KEY_PATTERN = re.compile(r'"(shapes|points|version|flags|imagePath|imageData)"\s*:')
_IGNORE_LABEL = "__ignore__"
_NON_OBJECT_LABELS = (_IGNORE_LABEL, "_background_")
_NON_REGION_TYPES = ("point", "points", "line", "linestrip")
_EXPORT_FIX = "Open the file in LabelMe, and save it again."


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float | None, float | None]]
    shape_type: str | None = None
    group_id: int | str | None = None
    flags: dict[str, object] | None = None
    difficult: bool | None = None
    """X-AnyLabeling writes this beside `flags`."""
    mask: str | None = None

    @property
    def name(self) -> str:
        return str(self.label).strip()


class _LabelFile(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    flags: dict[str, bool | None] | None = None
    image_path: str | None = None
    image_data: msgspec.Raw = msgspec.Raw(b"null")
    image_width: float | None = None
    image_height: float | None = None


class _ParsedFile(NamedTuple):
    sample: RawSample
    image_name: str
    flags: dict[str, bool]
    has_image_data: bool


def is_label_file(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    prefix = peek_text(path).lstrip()
    keys = set(_KEY_PATTERN.findall(prefix))
    # With sorted keys, the embedded image precedes the shapes.
    return prefix.startswith("{") and len(keys) > 1 and not keys.isdisjoint(("shapes", "imageData"))


def _try_read_file(path: Path, image_directory: Path | None, _requested_split: str | None) -> RawDataset | None:
    return _read_files([path], image_directory, None, is_whole_set=False) if is_label_file(path) else None


def _read_directory(
    paths: list[Path], image_directory: Path | None, split: str | None, _requested_split: str | None
) -> RawDataset:
    return _read_files(paths, image_directory, split, is_whole_set=True)


def _read_files(
    paths: list[Path], image_directory: Path | None, split: str | None, *, is_whole_set: bool
) -> RawDataset:
    directory = find_common_directory(paths)
    raw_dataset = RawDataset(FORMAT_NAME, "boxes", [], annotation_paths=paths, split=split)
    files = [_parse_file(path, get_relative_stem(path, directory), raw_dataset) for path in paths]
    samples = [file.sample for file in files]
    if not any(sample.boxes for sample in samples) and any(any(file.flags.values()) for file in files):
        _apply_image_flags(files, raw_dataset)

    for path, file in zip(paths, files, strict=True):
        if image_directory is None and PurePosixPath(format_image_name(file.image_name)).stem == path.stem:
            file.sample.path = resolve_literal_path(file.image_name, path.parent)
    resolve_sidecar_images(samples, [file.image_name for file in files], directory, image_directory, split)
    # LabelMe saves no file for an image until it has a shape or a flag, so such an image may be empty or unseen.
    detail = "the image has no JSON file, so it is left out"
    raw_dataset.samples = samples + (list_unlabeled_images(samples, split, detail) if is_whole_set else [])
    raw_dataset.ledger.add_found(InputType.IMAGE, len(raw_dataset.samples))
    for path, file in zip(paths, files, strict=True):
        if file.sample.path is None and file.has_image_data:
            suffix = PurePosixPath(file.image_name).suffix if has_image_suffix(file.image_name) else ".png"
            file.sample.name = get_relative_stem(path, directory) + suffix
            file.sample.path = path
    return raw_dataset


def _apply_image_flags(files: list[_ParsedFile], raw_dataset: RawDataset) -> None:
    """In a dataset without regions, the flags are the classes."""
    raw_dataset.annotation_type = "classes"
    for file in files:
        flags = {name: is_set for name, is_set in file.flags.items() if name != _IGNORE_LABEL}
        file.sample.present_labels = [name for name, is_set in flags.items() if is_set]
        file.sample.absent_labels = [name for name, is_set in flags.items() if not is_set]
        raw_dataset.ledger.add_found(InputType.LABEL, len(file.sample.present_labels))
    exclude_untagged_images([file.sample for file in files])
    for file in files:
        if file.flags.get(_IGNORE_LABEL) or not file.flags:
            detail = f"its flag {_IGNORE_LABEL} is set" if file.flags else "its file has no flags"
            file.sample.exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, detail)


def _parse_file(path: Path, sample_name: str, raw_dataset: RawDataset) -> _ParsedFile:
    file: _LabelFile = read_json(path, _LabelFile, "a LabelMe file (an object with `shapes`)")
    sample = RawSample(sample_name, size=(file.image_width or 0, file.image_height or 0))
    ledger = raw_dataset.ledger
    boxes_by_instance: dict[Hashable, list[RawBox]] = {}
    for shape_index, shape in enumerate(file.shapes):
        if shape.name in _NON_OBJECT_LABELS:
            ledger.add_found(InputType.LABEL)
            ledger.add_excluded(InputType.LABEL, ExclusionReason.NOT_AN_OBJECT)
        elif shape.shape_type in _NON_REGION_TYPES:
            ledger.add_found(InputType.LABEL)
            ledger.add_excluded(InputType.LABEL, ExclusionReason.NO_AREA)
            detail = f"the {shape.name} {shape.shape_type} encloses no region"
            raw_dataset.problems.append(Problem(ProblemType.UNUSABLE_LABEL, path.name, detail))
        else:
            box = _build_box(shape, sample.size, path, shape_index + 1)
            flags = (shape.flags or {}) | ({"difficult": True} if shape.difficult else {})
            key = shape_index if shape.group_id in (None, "") else (shape.name, shape.group_id)
            boxes_by_instance.setdefault(key, []).append(apply_flags(box, filter(flags.get, flags)))
    sample.boxes = [unite_boxes(boxes, sample.size, path) for boxes in boxes_by_instance.values()]
    ledger.add_found(InputType.LABEL, len(sample.boxes))
    image_flags = {name.strip(): bool(is_set) for name, is_set in (file.flags or {}).items()}
    return _ParsedFile(sample, file.image_path or "", image_flags, len(file.image_data) > len(b"null"))


def _build_box(shape: _Shape, declared_size: tuple[float, float], path: Path, shape_number: int) -> RawBox:
    coordinates = [math.nan if value is None else value for point in shape.points for value in point]
    match shape.shape_type or "polygon", len(shape.points):
        case "rectangle", 2 | 4:
            return build_bounding_box(shape.name, coordinates)
        case "polygon", _:
            return build_polygon_box(shape.name, coordinates if len(shape.points) > 2 else [])
        case "oriented_rectangle" | "rotation", 4:
            return build_polygon_box(shape.name, coordinates, Geometry.ORIENTED)
        case "circle", 2:
            radius = math.dist(coordinates[:2], coordinates[2:])
            return build_ellipse_box(shape.name, coordinates[:2], (radius, radius), 0)
        case "mask", 2:
            image_size = require_image_size(declared_size, path)
            try:
                with Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]) as image:
                    patch = np.atleast_3d(np.asarray(image))[..., :3].any(axis=2)
                origin_xy = np.array([round(value) for value in coordinates[:2]], np.int32).tolist()
            except (OSError, ValueError, OverflowError, SyntaxError, Image.DecompressionBombError) as error:
                cause = f"shape {shape_number}: expected a PNG image in `mask`, and its position in `points`"
                raise DataError(path, cause, _EXPORT_FIX) from error
            return build_mask_box(shape.name, patch, origin_xy, image_size)
        case "rectangle" | "oriented_rectangle" | "rotation" | "circle" | "mask", _:
            return build_bounding_box(shape.name, [])
    cause = f"shape {shape_number} has the unknown `shape_type` {shape.shape_type!r}"
    raise DataError(path, cause, "Convert it to a rectangle or a polygon.")


READER = FormatReader(
    FORMAT_NAME,
    _try_read_file,
    per_image=PerImageReader(lambda paths: list(filter(is_label_file, paths)), _read_directory, is_fallback=True),
)
