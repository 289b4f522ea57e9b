"""COCO JSON, including LVIS and the variants that Roboflow, CVAT and Label Studio export."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from math import nan
from pathlib import Path

import msgspec

from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.box_validation import XYWH_FIX, BoxFormat
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.formats import labelme
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.image_lookup import format_image_name, resolve_image_paths, split_path_components
from auditor.datasets.parsing import is_index, peek_text, read_json
from auditor.datasets.raw import (
    Category,
    RawBox,
    RawDataset,
    RawSample,
    exclude_untagged_images,
)
from auditor.datasets.raw_shapes import build_bounding_box, rotate_box
from auditor.datasets.segmentation import SEGMENTATION_ERRORS, compute_extent, copy_segmentation, decode_segmentation
from auditor.datasets.splits import detect_file_split, is_strict_split_name

FORMAT_NAME = "COCO"

CocoId = int | str

_TOP_LEVEL_KEY_PATTERN = re.compile(r'\s*\{.*?"(images|annotations|categories|licenses)"\s*:\s*\[\s*[{\]]', re.DOTALL)
_LABEL_STEM_PATTERN = re.compile("label|truth|coco|lvis")
_PEEKED_BYTE_COUNT = 2**16
_OTHER_TASK_PREFIXES = ("captions", "person_keypoints", "stuff", "panoptic", "image_info", "labels_")
_NULL_JSON = b"null"


class CocoImage(msgspec.Struct, gc=False):
    """An entry of `images`."""

    id: CocoId
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[CocoId] | None = None
    """LVIS: the classes that are verified to be absent."""
    not_exhaustive_category_ids: list[CocoId] | None = None
    """LVIS: the classes of which only some objects are annotated."""


class CocoCategory(msgspec.Struct, gc=False):
    """An entry of `categories`."""

    id: CocoId
    name: str | int
    supercategory: str | int | None = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: CocoId
    category_id: CocoId | None
    bbox: list[float | None] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(_NULL_JSON)
    attributes: _Attributes | list[object] | str | None = None


class _AnnotationFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[_Annotation]
    categories: list[CocoCategory]


def normalize_id(value: CocoId) -> CocoId:
    """Convert `"123"` to `123`. Any other string, including `"0123"`, is unchanged."""
    return int(value) if isinstance(value, str) and is_index(value) and value == str(int(value)) else value


def require_unique_ids(path: Path, entity_name: str, ids: Iterable[CocoId]) -> None:
    """Raise a `DataError` about `path` if `ids` has a duplicate. `entity_name` is "image" or "category"."""
    for value, count in Counter(map(normalize_id, ids)).most_common(1):
        if count > 1:
            cause = f"the {entity_name} id {value!r} is used {count} times"
            raise DataError(path, cause, f"Give each {entity_name} a unique id.")


def build_bbox_length_error(length: int, path: Path, annotation_index: int) -> DataError:
    cause = f"expected 4 numbers in the `bbox` of annotation {annotation_index + 1}, got {length}"
    return DataError(path, cause, XYWH_FIX)


def convert_bbox_to_xyxy(
    bbox: list[float | None], path: Path, annotation_index: int
) -> tuple[float, float, float, float]:
    """Convert `[x, y, width, height]` to corners, or to NaN if a value is null. The other arguments locate an error."""
    if len(bbox) != 4:
        raise build_bbox_length_error(len(bbox), path, annotation_index)
    x, y, width, height = bbox
    if x is None or y is None or width is None or height is None:
        return nan, nan, nan, nan
    return x, y, x + width, y + height


def _find_dataset_files(file_paths: list[Path]) -> list[Path]:
    paths = [path for path in file_paths if path.suffix.lower() == ".json" and _is_annotation_file(path)]
    # COCO distributes captions and keypoints beside its `instances` files.
    has_instances = any(path.name.startswith("instances") for path in paths)
    return [path for path in paths if not (has_instances and path.name.startswith(_OTHER_TASK_PREFIXES))]


def _is_annotation_file(path: Path) -> bool:
    prefix = peek_text(path, _PEEKED_BYTE_COUNT)
    stem = path.stem.lower()
    if '"score"' in prefix and re.search("result|pred|det", stem):
        return False
    if re.search("instances|annotations", stem):
        return not labelme.is_label_file(path)
    if _TOP_LEVEL_KEY_PATTERN.match(prefix):
        # Label Studio's `notes.json` has only `categories` and `info`.
        return bool(re.search('"(images|annotations)"', prefix)) or not _is_valid_json(prefix)
    is_complete = len(prefix.encode()) < _PEEKED_BYTE_COUNT // 2
    is_corrupt = is_complete and not (_is_valid_json(prefix) or _is_valid_json(prefix.partition("\n")[0]))
    return is_corrupt and bool(_LABEL_STEM_PATTERN.search(stem) or is_strict_split_name(stem))


def _is_valid_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True


def _try_read_file(path: Path, image_directory: Path | None, _requested_split: str | None) -> RawDataset | None:
    if path.suffix.lower() != ".json":
        return None
    description = "COCO annotations (an object with images, annotations and categories)"
    file: _AnnotationFile = read_json(path, _AnnotationFile, description)
    require_unique_ids(path, "image", (image.id for image in file.images))
    require_unique_ids(path, "category", (category.id for category in file.categories))
    is_federated = any(image.neg_category_ids is not None for image in file.images)
    samples_by_id = {
        normalize_id(image.id): _build_sample(image, is_federated=is_federated)
        # COCO's evaluator breaks ties between scores in this order.
        for image in sorted(file.images, key=lambda image: (isinstance(image.id, str), image.id))
    }
    categories = _build_categories(file)
    names_by_label = {category.label: category.name for category in categories}
    ledger = Ledger()
    ledger.add_found(InputType.IMAGE, len(file.images))
    ledger.add_found(InputType.LABEL, len(file.annotations))
    has_boxes = not file.annotations or any(
        annotation.bbox or len(annotation.segmentation) > len(_NULL_JSON) for annotation in file.annotations
    )
    unknown_id_counts: Counter[CocoId] = Counter()
    for annotation_index, annotation in enumerate(file.annotations):
        sample = samples_by_id.get(normalize_id(annotation.image_id))
        if sample is None:
            unknown_id_counts[annotation.image_id] += 1
            class_name = names_by_label.get(_get_label(annotation))
            ledger.add_excluded(InputType.LABEL, ExclusionReason.UNKNOWN_IMAGE, class_name=class_name)
        elif has_boxes:
            box = _build_box(annotation, path, annotation_index)
            if annotation.ignore:
                # LVIS's evaluator obeys the flag, and COCO's discards it.
                box = box._replace(is_ignored=True, is_difficult=is_federated)
            sample.boxes.append(box)
        else:
            sample.present_labels.append(_get_label(annotation))
    if unknown_id_counts and unknown_id_counts.total() == len(file.annotations):
        cause = f"no annotation belongs to a listed image (the first has image_id {next(iter(unknown_id_counts))!r})"
        raise DataError(path, cause, "Make each image_id the id of an entry in `images`.")

    samples = list(samples_by_id.values())
    if not has_boxes:
        exclude_untagged_images(samples)
    split = detect_file_split(path)
    resolve_image_paths(samples, path.parent, image_directory, split)
    return RawDataset(
        FORMAT_NAME,
        "boxes" if has_boxes else "classes",
        samples,
        annotation_paths=[path],
        categories=categories,
        split=split,
        box_format=BoxFormat.XYWH,
        has_class_names=not categories or not all(is_index(category.name) for category in categories),
        ledger=ledger,
        problems=[
            Problem(
                ProblemType.UNUSABLE_LABEL,
                format_image_name(str(image_id)),
                f"{count} annotation(s) of an image id that is not listed",
            )
            for image_id, count in unknown_id_counts.items()
        ],
    )


def _build_sample(image: CocoImage, *, is_federated: bool) -> RawSample:
    # LVIS has no `file_name`. Its validation images are in both `train2017` and `val2017`, which the URL names.
    url_name = "/".join(split_path_components(image.coco_url or "")[-2:])
    name = (url_name if is_federated else None) or image.file_name or url_name or str(image.id)
    sample = RawSample(name, image.id, (image.width or 0, image.height or 0))
    if is_federated:
        sample.absent_labels = list(map(normalize_id, image.neg_category_ids or ()))
        sample.unverified_labels = list(map(normalize_id, image.not_exhaustive_category_ids or ()))
    return sample


def _get_label(annotation: _Annotation) -> CocoId | None:
    return None if annotation.category_id is None else normalize_id(annotation.category_id)


def _build_categories(file: _AnnotationFile) -> list[Category]:
    """Return the categories in order of id. If any id is not an integer, they are renumbered from 1."""
    names_by_id = {
        normalize_id(category.id): str(category.name).strip()
        for category in file.categories
        if not _is_roboflow_placeholder(category, file)
    }
    integer_ids = sorted(label for label in names_by_id if isinstance(label, int))
    if len(integer_ids) == len(names_by_id):
        return [Category(label, names_by_id[label], label) for label in integer_ids]
    return [
        Category(label, names_by_id[label], category_id)
        for category_id, label in enumerate(sorted(names_by_id, key=str), 1)
    ]


def _is_roboflow_placeholder(category: CocoCategory, file: _AnnotationFile) -> bool:
    """Roboflow adds an unused class 0 as the supercategory of every other class."""
    return (
        category.id == 0
        and category.supercategory == "none"
        and {other.supercategory for other in file.categories if other.id != 0} == {category.name}
        and all(_get_label(annotation) != 0 for annotation in file.annotations)
    )


def _build_box(annotation: _Annotation, path: Path, annotation_index: int) -> RawBox:
    label = _get_label(annotation)
    is_crowd = bool(annotation.iscrowd)
    segmentation = copy_segmentation(annotation.segmentation)
    if annotation.bbox:
        x1, y1, x2, y2 = convert_bbox_to_xyxy(annotation.bbox, path, annotation_index)
        box = RawBox(label, x1, y1, x2, y2, annotation.area or nan, is_crowd, segmentation=segmentation)
        degrees = annotation.attributes.rotation if isinstance(annotation.attributes, _Attributes) else None
        return rotate_box(box, degrees) if degrees and not segmentation else box
    try:
        extent = compute_extent(decode_segmentation(segmentation or b"[]"))
    except SEGMENTATION_ERRORS as error:
        cause = f"annotation {annotation_index + 1} has no `bbox`, and its `segmentation` cannot be decoded: {error}"
        raise DataError(path, cause, "Add a `bbox`, or export the annotations again.") from error
    box = build_bounding_box(label, extent.coordinates)
    return box._replace(area=annotation.area or extent.area, is_crowd=is_crowd, segmentation=segmentation)


READER = FormatReader(FORMAT_NAME, _try_read_file, _find_dataset_files)
