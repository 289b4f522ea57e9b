"""Encodes the images that accompany a record. Each file is named by the hash of its content."""

import cv2
import numpy as np
from PIL import Image

from auditor.core.arrays import Bools, Floats, Pixels
from auditor.core.files import compute_content_hash
from auditor.reports.records.blocks import Box, ImageReference, Panel, PanelBox
from auditor.reports.renderers.cropping import compute_crop_xyxy, shift_box
from auditor.reports.renderers.images import encode_downscaled
from auditor.saliency.map_statistics import compute_fraction_in_box
from auditor.saliency.saliency_map import MapStatus, SaliencyMap

PANEL_SIDE = 480
"""The maximum side, in pixels, of an image that is shown beside several others."""
_NO_EVIDENCE_NOTICES: dict[MapStatus, str] = {
    "no response": "No evidence: the model’s score hardly moved, whatever was hidden.",
    "noise": "No evidence: no region stands out from noise at this number of queries.",
    "nothing in favour": "No evidence: nothing in this layer counts in favour of the result.",
}
_DEFAULT_IMAGE_SIDE = 720
_OVERLAY_SIDE = 160
_JPEG_QUALITY = 82
_ON_BOX_FRACTION = 0.8
_PARTLY_ON_BOX_FRACTION = 0.35


class FigureBuilder:
    """Images are encoded from their pixels, so that none of the source file's metadata is copied.

    Args:
        directory_name: The directory of the encoded files, relative to the record.
        include_images: Whether to encode the dataset's images. Overlays are always encoded.
    """

    def __init__(self, directory_name: str, *, include_images: bool = True) -> None:
        self.directory_name = directory_name
        self.include_images = include_images
        self.files: dict[str, bytes] = {}

    def encode_image(self, pixels: Pixels, max_side: int = _DEFAULT_IMAGE_SIDE) -> ImageReference:
        """Encode an RGB image, downscaled to at most `max_side` pixels."""
        path = self.add_file(encode_jpeg(pixels, max_side), "jpg") if self.include_images else None
        return ImageReference(path, pixels.shape[1], pixels.shape[0])

    def encode_overlay(self, values: Floats) -> str:
        """Encode a map with values from 0 to 1, and return its path."""
        image = Image.fromarray(np.rint(values * 255).astype(np.uint8))
        return self.add_file(encode_downscaled(image, _OVERLAY_SIDE / max(image.size), "PNG"), "png")

    def build_crop_panel(self, caption: str, pixels: Pixels, *boxes: PanelBox) -> Panel:
        """Show `boxes` with a margin, cropped from `pixels` at full resolution."""
        boxes_xyxy = np.array([box.box_xyxy for box in boxes])
        left, top, right, bottom = compute_crop_xyxy(boxes_xyxy, pixels.shape[1], pixels.shape[0])
        shifted_boxes = tuple(shift_box(box, left, top) for box in boxes)
        return Panel(caption, self.encode_image(pixels[top:bottom, left:right], PANEL_SIDE), shifted_boxes)

    def build_saliency_panel(
        self, caption: str, image: ImageReference, saliency_map: SaliencyMap, *boxes: PanelBox
    ) -> Panel:
        """Show `saliency_map` over `image`, or a notice if it has no evidence."""
        if saliency_map.status != "evidence":
            return Panel(caption, image, boxes, notice=_NO_EVIDENCE_NOTICES[saliency_map.status])
        is_significant = saliency_map.find_significant_pixels()
        contours = () if is_significant is None else _find_contours(is_significant, image)
        return Panel(caption, image, boxes, self.encode_overlay(saliency_map.compute_strength()), contours=contours)

    def build_difference_panel(
        self, image: ImageReference, prediction_map: SaliencyMap, ground_truth_map: SaliencyMap, *boxes: PanelBox
    ) -> Panel:
        """Show `prediction_map` minus `ground_truth_map` over `image`."""
        if prediction_map.status != "evidence" or ground_truth_map.status != "evidence":
            return Panel(
                "Difference of the saliency maps", image, boxes, notice="No evidence: a difference needs two maps."
            )
        overlay = self.encode_overlay((prediction_map.compute_strength() - ground_truth_map.compute_strength() + 1) / 2)
        return Panel("Difference of the saliency maps", image, boxes, overlay, "difference")

    def add_file(self, content: bytes, suffix: str) -> str:
        """Store an encoded image, and return its path."""
        path = f"{self.directory_name}/{compute_content_hash(content)}.{suffix}"
        self.files[path] = content
        return path


def encode_jpeg(pixels: Pixels, max_side: float, quality: int = _JPEG_QUALITY) -> bytes:
    """Encode an RGB image, downscaled to at most `max_side` pixels."""
    image = Image.fromarray(pixels)
    return encode_downscaled(image, max_side / max(image.size), "JPEG", quality=quality, optimize=True)


def describe_evidence_location(saliency_map: SaliencyMap, box_xyxy: Box, image_size: tuple[int, ...]) -> str:
    """Return a sentence on whether the map's evidence lies on the box, or "" if there is none.

    Args:
        saliency_map: Covers the whole image.
        box_xyxy: In the image's pixels.
        image_size: Height and width.
    """
    fraction = compute_fraction_in_box(saliency_map, box_xyxy, image_size)
    if fraction is None:
        return ""
    if fraction >= _ON_BOX_FRACTION:
        return "The strongest evidence lies on the box."
    extent = "partly" if fraction >= _PARTLY_ON_BOX_FRACTION else "mostly"
    return f"The strongest evidence lies {extent} outside the box."


def _find_contours(mask: Bools, image: ImageReference) -> tuple[tuple[tuple[int, int], ...], ...]:
    """Return polygons in the pixels of `image`, around the components that exceed a thousandth of `mask`."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    large_contours = [contour for contour in contours if cv2.contourArea(contour) > mask.size / 1000]
    scale = np.array([image.width / mask.shape[1], image.height / mask.shape[0]])
    polygons = [(cv2.approxPolyDP(contour, 1, closed=True)[:, 0] + 0.5) * scale for contour in large_contours]
    return tuple(tuple((round(x), round(y)) for x, y in polygon.tolist()) for polygon in polygons)
