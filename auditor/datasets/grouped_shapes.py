"""Unites the shapes that LabelMe or CVAT group as one object, such as the visible parts of an occluded one."""

import math
from pathlib import Path

import msgspec

from auditor.core.errors import DataError
from auditor.core.images import MAX_PIXEL_COUNT
from auditor.core.shapes import Geometry
from auditor.datasets.masks import rasterize_segmentations
from auditor.datasets.raw import RawBox
from auditor.datasets.raw_shapes import build_bounding_box, build_mask_box
from auditor.datasets.segmentation import Segmentation


def unite_boxes(boxes: list[RawBox], declared_size: tuple[float, float], path: Path) -> RawBox:
    """Return the object that the shapes of one class and `group_id` form, as those tools' COCO exports do."""
    parts = [box for box in boxes if math.isfinite(box.x1 + box.y1 + box.x2 + box.y2)]
    if len(parts) < 2:
        return (parts or boxes)[0]
    united = build_bounding_box(parts[0].label, [value for box in parts for value in (box.x1, box.y1, box.x2, box.y2)])
    # A rectangle beside an outline is the box of that object, and not a part of its mask.
    encodings = [box.segmentation for box in parts if box.segmentation and box.geometry is Geometry.MASK]
    if any(encoded.startswith(b"{") for encoded in encodings):
        image_size = require_image_size(declared_size, path)
        masks = rasterize_segmentations(list(map(Segmentation, encodings)), [image_size] * len(encodings)).masks
        mask = masks.rasterize(0, image_size)
        for index in range(1, len(masks)):
            mask |= masks.rasterize(index, image_size)
        segmentation = build_mask_box(united.label, mask, (0, 0), image_size).segmentation
    else:
        polygons = [polygon for encoded in encodings for polygon in msgspec.json.decode(encoded)]
        segmentation = msgspec.json.encode(polygons) if polygons else None
    return united._replace(
        segmentation=segmentation,
        is_crowd=any(box.is_crowd for box in parts),
        is_difficult=any(box.is_difficult for box in parts),
    )


def require_image_size(declared_size: tuple[float, float], path: Path) -> tuple[int, int]:
    """Return the width and height that the file at `path` declares, or raise `DataError` if no mask can have them."""
    width, height = declared_size
    if not (min(declared_size) >= 1 and width * height <= MAX_PIXEL_COUNT):
        cause = f"a mask requires the image's width and height, got {width:g} and {height:g}"
        raise DataError(path, cause, "Open the annotations in the labeling tool, and save them again.")
    return round(width), round(height)
