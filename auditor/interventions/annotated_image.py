"""An image with its annotations, and the regions that they define."""

from collections.abc import Sequence

import cv2
import numpy as np

from auditor.adapters.onnx_model import AnyModel
from auditor.core.arrays import Array, Bools, Pixels
from auditor.core.errors import DataError
from auditor.core.image_file import MAX_CACHED_SIDE, ImageFile
from auditor.core.raster import dilate_mask, resize_image
from auditor.core.shapes import Shapes
from auditor.datasets import Sample
from auditor.datasets.dataset import Annotations
from auditor.datasets.masks import build_object_mask
from auditor.evaluation.target_shapes import build_target_shapes

_FILL_BORDER_WIDTH = 6


class AnnotatedImage:
    """An image, downscaled if it is much larger than the model's input, with its annotations at the same scale."""

    def __init__(self, model: AnyModel, image_file: ImageFile, annotations: Annotations) -> None:
        max_side = max(MAX_CACHED_SIDE, *model.preprocessor.config.size)
        self.scale = min(1.0, max_side / max(image_file.size))
        self.pixels = image_file.read_downscaled(max_side)
        self.annotations = annotations
        self._model = model
        self.boxes_xyxy = annotations.boxes_xyxy * self.scale
        self._sample = Sample(0, "", None, annotations, size=image_file.size)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def rasterize_boxes(self, annotation_indexes: Sequence[int] | Array, margin: float = 0) -> Bools:
        """Return the pixels in some annotations' boxes, each expanded by the fraction `margin` of its size."""
        mask = np.zeros(self.size, bool)
        for box in self.boxes_xyxy[list(annotation_indexes)]:
            expanded = box + margin * np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]
            left, top = np.floor(expanded[:2]).clip(0).astype(int)
            right, bottom = np.ceil(expanded[2:]).clip(0).astype(int)
            mask[top:bottom, left:right] = True
        return mask

    def build_shapes(self, annotation_indexes: Sequence[int]) -> Shapes | None:
        """Return some objects' oriented boxes or masks for a scorer, if both the model and the labels have them."""
        return build_target_shapes(self._model, self._sample, annotation_indexes, self.scale)

    def has_segmentation(self, annotation_index: int) -> bool:
        return bool(self.annotations.segmentations and self.annotations.segmentations[annotation_index])

    def rasterize_objects(self, annotation_indexes: Sequence[int] | Array) -> Bools:
        """Return the pixels of some objects: their segmentations where they have valid ones, or else their boxes."""
        mask = np.zeros(self.size, bool)
        for index in annotation_indexes:
            try:
                segmentation = (
                    build_object_mask(self._sample, index).view(np.uint8) if self.has_segmentation(index) else None
                )
            except DataError:
                segmentation = None
            if segmentation is None:
                mask |= self.rasterize_boxes([index])
            else:
                mask |= resize_image(segmentation * np.uint8(255), self.size[::-1]) > 0
        return mask

    def erase_region(self, region: Bools) -> Pixels:
        """Return the image with `region` filled with the mean color of its border."""
        border = dilate_mask(region, _FILL_BORDER_WIDTH) & ~region
        color = np.rint(cv2.mean(self.pixels, border.view(np.uint8) if border.any() else None)[:3]).astype(np.uint8)
        fill = np.tile(color, (1, self.size[1], 1)).repeat(self.size[0], axis=0)
        return np.asarray(cv2.copyTo(fill, region.view(np.uint8), self.pixels.copy()), np.uint8)
