"""Coarse saliency maps of many objects, resampled to common coordinates so that they can be averaged."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Array, Floats
from auditor.core.class_map import ClassMap
from auditor.core.raster import resize_image
from auditor.datasets.dataset import Annotations
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Target, to_box
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.rise import compute_rise

ALIGNED_SIDE = 32
"""Cells along each side of an aligned map. The box's frame has a margin of half the box on every side."""
MASKS_PER_IMAGE = 112
"""The noise of an average falls with the total mask count, so many images with few masks each generalize best."""
_GRID_SIZE = 22
_KEEP_PROBABILITY = 0.7
_MAP_SIDE = 160

_CELL_CENTERS = (np.arange(ALIGNED_SIDE) + 0.5) / ALIGNED_SIDE * 2 - 1
_CENTRAL_ELLIPSE = np.hypot(*np.meshgrid(_CELL_CENTERS, _CELL_CENTERS)) <= 0.5
"""In the box's frame, the ellipse inscribed in the box. In the image's frame, its center."""


class AlignedSaliency(NamedTuple):
    """Each field ends in `[ALIGNED_SIDE, ALIGNED_SIDE]`. Saliency is in standard deviations, and NaN if undefined."""

    in_box_frame: Array
    in_image_frame: Array
    """Without the subject's own box."""
    subject_mask: Array
    """In the box's frame, the subject's segmentation or else the ellipse."""


@dataclass(frozen=True, eq=False)
class AlignedSaliencyItem(WorkItem[AlignedSaliency]):
    """The result's fields have a leading axis over `subjects`."""

    class_map: ClassMap
    annotations: Annotations
    subjects: tuple[tuple[int, int | None], ...]
    """Each subject's class index and, for a detector, its annotation index."""
    seed: int

    @property
    def query_count(self) -> int:
        return MASKS_PER_IMAGE

    def run(self, engine: QueryEngine) -> AlignedSaliency:
        image = AnnotatedImage(engine.model, self.image, self.annotations)
        targets = []
        for class_index, annotation_index in self.subjects:
            box = None if annotation_index is None else to_box(image.boxes_xyxy[annotation_index])
            shape = None if annotation_index is None else image.build_shapes([annotation_index])
            model_classes = self.class_map.get_model_class_indexes(class_index)
            targets.append(Target.from_class_group(model_classes, box, use_cosine=False, shape=shape))
        config = SaliencyConfig(self.image.derive_seed(self.seed), MASKS_PER_IMAGE, _GRID_SIZE, _KEEP_PROBABILITY)
        maps = compute_rise(PreparedImage(engine, image.pixels, _MAP_SIDE), targets, config).maps
        aligned = []
        for (class_index, annotation_index), saliency_map in zip(self.subjects, maps, strict=True):
            excess = saliency_map.resize_values(image.size) - saliency_map.baseline
            deviation = excess.std()
            excess /= deviation if saliency_map.status != "no response" and deviation > 0 else np.nan
            aligned.append(_align_map(image, class_index, annotation_index, excess))
        return AlignedSaliency(*(np.stack(field).astype(np.float32) for field in zip(*aligned, strict=True)))


def warp_to_box_frame(image: Array, box_xyxy: Floats, side: int, border_value: float) -> Array:
    """Resample an image or map to `[side, side]`, covering the box and a margin of half its size on every side."""
    step = 2 * (box_xyxy[2:] - box_xyxy[:2]) / side
    origin = box_xyxy[:2] - step * side / 4 + step / 2 - 0.5
    matrix = np.column_stack([np.diag(step), origin])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, matrix, (side, side), flags=flags, borderValue=(border_value,) * 3))


def _align_map(
    image: AnnotatedImage, class_index: int, annotation_index: int | None, excess: Floats
) -> AlignedSaliency:
    shape = (ALIGNED_SIDE, ALIGNED_SIDE)
    if annotation_index is None:
        subject_indexes = np.flatnonzero(image.annotations.labels == class_index).tolist()
    else:
        subject_indexes = [annotation_index]
    in_image_frame = resize_image(excess, shape)
    in_image_frame[resize_image(image.rasterize_boxes(subject_indexes, margin=0.1).astype(np.float32), shape) > 0] = (
        np.nan
    )
    if annotation_index is None:
        return AlignedSaliency(np.full(shape, np.nan), in_image_frame, _CENTRAL_ELLIPSE)
    box = image.boxes_xyxy[annotation_index]
    subject_mask = _CENTRAL_ELLIPSE
    if image.has_segmentation(annotation_index):
        subject_mask = warp_to_box_frame(
            image.rasterize_objects(subject_indexes).astype(np.float32), box, ALIGNED_SIDE, 0
        )
    return AlignedSaliency(warp_to_box_frame(excess, box, ALIGNED_SIDE, np.nan), in_image_frame, subject_mask)
