"""The region of an image that a panel shows."""

import numpy as np

from auditor.core.arrays import Floats
from auditor.reports.records.blocks import Box, Panel, PanelBox

_CROP_SCALE = 1.6
_MIN_CROP_WIDTH = 120


def compute_crop_xyxy(boxes_xyxy: Floats, width: int, height: int) -> tuple[int, int, int, int]:
    """Return a 4:3 window around the boxes, limited to the image."""
    min_xy = boxes_xyxy[:, :2].min(axis=0)
    max_xy = boxes_xyxy[:, 2:].max(axis=0)
    scaled_width, scaled_height = _CROP_SCALE * (max_xy - min_xy)
    crop_width = max(scaled_width, scaled_height * 4 / 3, _MIN_CROP_WIDTH)
    size = np.minimum([crop_width, crop_width * 3 / 4], [width, height]).astype(int)
    left, top = np.clip((min_xy + max_xy - size) / 2, 0, [width, height] - size).astype(int).tolist()
    return left, top, left + int(size[0]), top + int(size[1])


def compute_frame_xywh(panel: Panel) -> Box:
    """Return the panel's view, padded to 4:3 about its center."""
    left, top, right, bottom = panel.view_xyxy or (0, 0, panel.photo.width, panel.photo.height)
    width = max(right - left, (bottom - top) * 4 / 3, 1)
    return (left + right - width) / 2, (top + bottom - width * 3 / 4) / 2, width, width * 3 / 4


def shift_box(box: PanelBox, left: int, top: int) -> PanelBox:
    """Return `box` in the pixels of a crop whose origin is at `left` and `top`."""
    x1, y1, x2, y2 = box.box_xyxy
    box_xyxy = round(x1 - left, 2), round(y1 - top, 2), round(x2 - left, 2), round(y2 - top, 2)
    polygons = tuple(tuple((round(x - left, 2), round(y - top, 2)) for x, y in polygon) for polygon in box.polygons)
    return PanelBox(box_xyxy, box.role, box.label, polygons)
