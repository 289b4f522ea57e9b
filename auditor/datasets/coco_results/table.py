"""Parses a COCO results file into arrays, with the file's own ids."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from math import nan
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.class_names import normalize_class_name
from auditor.core.errors import DataError
from auditor.core.shapes import OrientedBoxes
from auditor.datasets.formats.coco import (
    CocoCategory,
    CocoId,
    CocoImage,
    build_bbox_length_error,
    normalize_id,
    require_unique_ids,
)
from auditor.datasets.masks import measure_bounding_boxes
from auditor.datasets.parsing import is_index, read_json
from auditor.datasets.segmentation import copy_segmentation

ID_FIX = "Use the dataset's ids, or save the results as an object with `annotations`, `images` and `categories`."

_Value = float | None


class _Detection(msgspec.Struct, gc=False, kw_only=True):
    image_id: CocoId = ""
    category_id: CocoId = ""
    bbox: list[float | None] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    poly: tuple[_Value, _Value, _Value, _Value, _Value, _Value, _Value, _Value] | None = None
    """The corners of an oriented box, as Ultralytics writes them."""
    rbox: tuple[_Value, _Value, _Value, _Value, _Value] | None = None
    """Ultralytics' center, size and angle in radians."""
    score: float | msgspec.UnsetType | None = msgspec.UNSET
    file_name: str | None = None
    category_name: str | int | None = None

    def __post_init__(self) -> None:
        """Normalize the ids. msgspec converts the `ValueError` to a `ValidationError`."""
        if not (isinstance(self.image_id, int) and isinstance(self.category_id, int)):
            self.image_id = _select_id(self.image_id, self.file_name, "`image_id` or `file_name`")
            self.category_id = _select_id(self.category_id, self.category_name, "`category_id` or `category_name`")
        if self.bbox is None and not (self.poly or self.rbox or copy_segmentation(self.segmentation)):
            raise ValueError("expected `bbox`, `segmentation`, `poly` or `rbox`")


def _select_id(declared_id: CocoId, name: CocoId | None, key_names: str) -> CocoId:
    """A name stands for an absent id."""
    value = name if declared_id == "" else declared_id
    if value is None or value == "":
        raise ValueError(f"expected {key_names}")
    return normalize_id(value)


class _ResultsFile(msgspec.Struct):
    annotations: list[_Detection]
    images: list[CocoImage] = []
    categories: list[CocoCategory] = []


@dataclass(frozen=True, eq=False)
class DetectionTable:
    """Every detection in a results file. Ids are normalized."""

    path: Path
    boxes_xyxy: Floats
    scores: Floats
    category_ids: list[CocoId]
    rows_by_image_id: dict[CocoId, list[int]]
    images: dict[CocoId, CocoImage]
    """The images that the file lists, or else those that have detections."""
    has_image_list: bool
    """The file has `images`, and so states which images the model was run on."""
    names_by_category_id: dict[CocoId, str]
    """Empty if the file does not name its classes."""
    has_ultralytics_layout: bool
    """The file is a list in which each `image_id` is the stem of `file_name`, as Ultralytics' validator writes it."""
    segmentations: list[bytes | None]
    """As in `Segmentation.encoded`."""
    corners_xy: Floats | None
    """Shape `[N, 4, 2]`, with NaN in a row that has no oriented box. None if no row has one."""


def read_detection_table(path: Path) -> DetectionTable:
    """Read a list of detections, or an object with `annotations` and optionally `images` and `categories`.

    Raises:
        DataError: If the file is invalid, or a detection has an id that the file's own lists lack.
    """
    content: list[_Detection] | _ResultsFile = read_json(path, list[_Detection] | _ResultsFile, "COCO results")
    file = _ResultsFile(content) if isinstance(content, list) else content
    detections = file.annotations
    rows_by_image_id: dict[CocoId, list[int]] = {}
    for row_index, detection in enumerate(detections):
        if detection.score is msgspec.UNSET:
            fix = "Give every detection a `score`. If the file is ground truth, specify it as the dataset instead."
            raise DataError(path, f"detection {row_index + 1} has no `score`", fix)
        rows_by_image_id.setdefault(detection.image_id, []).append(row_index)
    category_ids = [detection.category_id for detection in detections]

    images = file.images or _infer_images(detections)
    categories = file.categories or _infer_categories(path, detections)
    require_unique_ids(path, "image", (image.id for image in images))
    require_unique_ids(path, "category", (category.id for category in categories))
    images_by_id = {normalize_id(image.id): image for image in images}
    names_by_category_id = {normalize_id(category.id): str(category.name).strip() for category in categories}
    _require_listed_ids(path, "image_id", rows_by_image_id, "images", images_by_id)
    _require_listed_ids(path, "category_id", category_ids, "categories", names_by_category_id)

    segmentations = [copy_segmentation(detection.segmentation) for detection in detections]
    corners_xy = _stack_corners(detections)
    return DetectionTable(
        path,
        _stack_boxes(path, detections, segmentations, corners_xy),
        np.array([detection.score for detection in detections], np.float64),
        category_ids,
        rows_by_image_id,
        images_by_id,
        has_image_list=bool(file.images),
        names_by_category_id=names_by_category_id,
        has_ultralytics_layout=isinstance(content, list) and bool(images) and all(map(_has_stem_as_id, images)),
        segmentations=segmentations,
        corners_xy=corners_xy,
    )


def format_range(values: Iterable[CocoId]) -> str:
    """Return the smallest and the largest of `values`, for an error message."""
    ordered = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return f"{ordered[0]!r} to {ordered[-1]!r}" if len(ordered) > 2 else ", ".join(map(repr, ordered))


@np.errstate(all="ignore")  # A shape that overflows is reported as invalid.
def _stack_corners(detections: list[_Detection]) -> Floats | None:
    if not any(detection.poly or detection.rbox for detection in detections):
        return None
    corners_xy = np.array([item.poly or [nan] * 8 for item in detections], np.float64).reshape(-1, 4, 2)
    rows = [row for row, item in enumerate(detections) if item.rbox and not item.poly]
    corners_xy[rows] = OrientedBoxes.from_xywhr(np.array([detections[row].rbox for row in rows], np.float64)).corners_xy
    return corners_xy


def _stack_boxes(
    path: Path, detections: list[_Detection], segmentations: list[bytes | None], corners_xy: Floats | None
) -> Floats:
    """A detection without a `bbox` gets the box around its shape, or NaN if that is corrupt."""
    bboxes = [(nan,) * 4 if item.bbox is None else item.bbox for item in detections]
    if set(map(len, bboxes)) - {4}:
        row = next(row for row, bbox in enumerate(bboxes) if len(bbox) != 4)
        raise build_bbox_length_error(len(bboxes[row]), path, row)
    boxes_xyxy = np.array(list(itertools.chain.from_iterable(bboxes)), np.float64).reshape(-1, 4)
    with np.errstate(all="ignore"):  # a box that overflows is reported as invalid
        boxes_xyxy[:, 2:] += boxes_xyxy[:, :2]
    boxes_xyxy[np.isnan(boxes_xyxy).any(axis=1)] = nan
    rows = [row for row, item in enumerate(detections) if item.bbox is None]
    if corners_xy is not None:
        boxes_xyxy[rows] = OrientedBoxes(corners_xy[rows]).compute_bounding_boxes()
    elif rows:
        boxes_xyxy[rows] = measure_bounding_boxes([segmentations[row] or b"" for row in rows])
    return boxes_xyxy


def _infer_images(detections: list[_Detection]) -> list[CocoImage]:
    pairs = dict.fromkeys((item.image_id, item.file_name) for item in detections)
    if not all(file_name for _, file_name in pairs):
        pairs = dict.fromkeys((image_id, None) for image_id, _ in pairs)
    return [CocoImage(*pair) for pair in pairs]


def _infer_categories(path: Path, detections: list[_Detection]) -> list[CocoCategory]:
    """Use `category_name` if every detection has one. `predict` writes `class 3` for a class that has no name."""
    pairs = dict.fromkeys((item.category_id, item.category_name) for item in detections)
    if any(name in (None, "", f"class {category_id}") for category_id, name in pairs):
        return []
    names_by_id: dict[CocoId, str] = {}
    for category_id, name in pairs:
        first_name = names_by_id.setdefault(category_id, str(name))
        if normalize_class_name(first_name) != normalize_class_name(str(name)):
            cause = f"the `category_id` {category_id!r} has the names {first_name!r} and {name!r}"
            raise DataError(path, cause, "Give each class one id and one `category_name`.")
    return [CocoCategory(*pair) for pair in names_by_id.items()]


def _has_stem_as_id(image: CocoImage) -> bool:
    stem = PurePosixPath(image.file_name or "").stem
    return bool(stem) and (image.id == stem or (is_index(stem) and image.id == int(stem)))


def _require_listed_ids(
    path: Path, id_key: str, used_ids: Iterable[CocoId], list_key: str, listed_ids: Iterable[CocoId]
) -> None:
    listed_id_set = set(listed_ids)
    if listed_id_set and (unlisted_ids := set(used_ids) - listed_id_set):
        cause = (
            f"detections have `{id_key}` values ({format_range(unlisted_ids)}) "
            f"that are not in its `{list_key}` ({format_range(listed_id_set)})"
        )
        raise DataError(path, cause, f"Number the detections and `{list_key}` in the same way.")
