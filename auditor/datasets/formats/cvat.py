"""The XML format `CVAT for images`."""

from pathlib import Path
from xml.etree.ElementTree import Element

import msgspec

from auditor.core.errors import DataError
from auditor.core.shapes import Geometry
from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.grouped_shapes import unite_boxes
from auditor.datasets.image_lookup import format_image_name, resolve_image_paths
from auditor.datasets.parsing import is_index, parse_bool, parse_float, peek_annotation_tag, read_xml
from auditor.datasets.raw import (
    Category,
    RawBox,
    RawDataset,
    RawSample,
    exclude_untagged_images,
)
from auditor.datasets.raw_shapes import apply_flags, build_ellipse_box, build_polygon_box, rotate_box
from auditor.datasets.segmentation import RunLengthEncoding
from auditor.datasets.splits import select_split_in_file

FORMAT_NAME = "CVAT"
ROOT_TAG = "annotations"

_NON_REGION_TAGS = frozenset({"points", "polyline", "skeleton", "cuboid"})
_UNGROUPED_IDS = ("", "0")
_EXPORT_FIX = "Export the annotations again."


def _is_cvat_file(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and peek_annotation_tag(path) == ROOT_TAG


def _find_dataset_files(file_paths: list[Path]) -> list[Path]:
    return [path for path in file_paths if _is_cvat_file(path)]


def _try_read_file(path: Path, image_directory: Path | None, requested_split: str | None) -> RawDataset | None:
    if not _is_cvat_file(path):
        return None
    root = read_xml(path)
    if root.find("track") is not None:
        raise DataError(path, "the file has video <track> elements", "Export the task as `CVAT for images`.")
    all_image_elements = root.findall("image")
    split, image_elements = select_split_in_file(
        all_image_elements, lambda image: image.get("subset"), path, requested_split
    )
    class_names = dict.fromkeys((label.findtext("name") or "").strip() for label in root.iterfind("meta//labels/label"))
    categories = [Category(name, name, category_id) for category_id, name in enumerate(class_names, 1)]
    raw_dataset = RawDataset(
        FORMAT_NAME,
        "boxes",
        [],
        annotation_paths=[path],
        categories=categories or None,
        split=split,
    )
    ledger = raw_dataset.ledger
    ledger.add_found(InputType.IMAGE, len(all_image_elements))
    ledger.add_excluded(InputType.IMAGE, ExclusionReason.OTHER_SPLIT, len(all_image_elements) - len(image_elements))
    ledger.add_found(InputType.LABEL, sum(map(len, image_elements)))
    image_ids = {int(id_text) for image in image_elements if is_index(id_text := image.get("id", ""))}
    has_unique_ids = len(image_ids) == len(image_elements)
    has_multiple_subsets = len({image.get("subset") for image in image_elements}) > 1

    for image_number, image in enumerate(image_elements, 1):
        name = image.get("name", "").strip()
        if not name:
            raise DataError(path, f"image {image_number} has no `name` attribute", _EXPORT_FIX)
        width, height = (
            parse_float(image.get(side) or "0", path, f"the {side} of {name}") for side in ("width", "height")
        )
        sample = RawSample(
            f"{image.get('subset', '')}/{name}" if has_multiple_subsets else name,
            int(image.attrib["id"]) if has_unique_ids else None,
            (width, height),
        )
        raw_dataset.samples.append(sample)
        boxes_by_group: dict[int | tuple[str, str], list[RawBox]] = {}
        for shape_index, shape in enumerate(image):
            label = shape.get("label", "").strip()
            if shape.tag == "tag":
                sample.present_labels.append(label)
            elif box := _parse_shape(shape, label, path, f"a {shape.tag} in {name}"):
                flag_names = (flag.get("name", "") for flag in shape.iterfind("attribute") if parse_bool(flag.text))
                group_id = shape.get("group_id", "")
                key = shape_index if group_id in _UNGROUPED_IDS else (label, group_id)
                boxes_by_group.setdefault(key, []).append(apply_flags(box, flag_names))
            else:
                reason = ExclusionReason.NO_AREA if shape.tag in _NON_REGION_TAGS else ExclusionReason.IMPOSSIBLE_BOX
                ledger.add_excluded(InputType.LABEL, reason, class_name=label)
                detail = f"the {label or 'unlabelled'} <{shape.tag}> encloses no region"
                raw_dataset.problems.append(Problem(ProblemType.UNUSABLE_LABEL, format_image_name(name), detail))
        for boxes in boxes_by_group.values():
            # Grouped boxes without an outline stay apart, as in CVAT's YOLO and Pascal VOC exports.
            if any(box.segmentation and box.geometry is Geometry.MASK for box in boxes):
                sample.boxes.append(unite_boxes(boxes, sample.size, path))
                ledger.add_excluded(InputType.LABEL, ExclusionReason.DUPLICATE, len(boxes) - 1)
            else:
                sample.boxes += boxes
    has_boxes = any(sample.boxes for sample in raw_dataset.samples)
    if not has_boxes and any(sample.present_labels for sample in raw_dataset.samples):
        raw_dataset.annotation_type = "classes"
        exclude_untagged_images(raw_dataset.samples)
    resolve_image_paths(raw_dataset.samples, path.parent, image_directory, raw_dataset.split)
    return raw_dataset


def _parse_shape(shape: Element, label: str, path: Path, location: str) -> RawBox | None:
    """Return None for a shape that has no area, such as a polyline."""

    def parse_scalars(*names: str) -> list[float]:
        return [parse_float(shape.get(name), path, f"{name} of {location}") for name in names]

    def parse_list(name: str) -> list[float]:
        tokens = shape.get(name, "").replace(";", ",").split(",")
        return [parse_float(token, path, f"{name} of {location}") for token in tokens]

    degrees = parse_scalars("rotation")[0] if shape.get("rotation") else 0
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = parse_scalars("xtl", "ytl", "xbr", "ybr")
            return rotate_box(RawBox(label, x1, y1, x2, y2), degrees)
        case "ellipse":
            return build_ellipse_box(label, parse_scalars("cx", "cy"), parse_scalars("rx", "ry"), degrees)
        case "polygon":
            return build_polygon_box(label, parse_list("points"))
        case "mask":
            values = parse_scalars("left", "top", "width", "height") + parse_list("rle")
            if not all(value.is_integer() and value >= 0 for value in values):
                raise DataError(path, f"{location} has a value that is not a non-negative integer", _EXPORT_FIX)
            x1, y1, width, height, *counts = values
            encoding = RunLengthEncoding((int(height), int(width)), list(map(int, counts)), (int(x1), int(y1)))
            return RawBox(label, x1, y1, x1 + width, y1 + height, segmentation=msgspec.json.encode(encoding))
    return None


READER = FormatReader(FORMAT_NAME, _try_read_file, _find_dataset_files)
