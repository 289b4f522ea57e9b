"""Two detectors whose differences are known by construction, and a dataset to compare them on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.datasets import build_coco_annotation, write_coco
from support.toy_models import SIDE, make_solid_image, save_image, save_region_detector

CAT_XYXY = (24, 24, 40, 40)
DOG_XYXY = (46, 24, 62, 40)
_IMAGE_COUNT = 24
_LABELED_IMAGE_COUNT = 18


class DetectorVariants(NamedTuple):
    unbiased_path: Path
    """Scores each animal by its own brightness."""
    contextual_path: Path
    """Scores the cat by the dog's brightness."""
    annotation_path: Path

    @property
    def model_paths(self):
        return [self.unbiased_path, self.contextual_path]


def write_detector_variants(directory):
    rng = np.random.default_rng(0)
    boxes_xyxy = [CAT_XYXY, DOG_XYXY]
    file_names = [f"{image_id}.png" for image_id in range(_IMAGE_COUNT)]
    annotations = []
    for image_id, file_name in enumerate(file_names):
        # A random texture keeps the images from being near duplicates.
        texture = np.random.default_rng(image_id).integers(0, 60, (8, 8, 1), np.uint8)
        pixels = make_solid_image(SIDE, SIDE, 10) + texture.repeat(SIDE // 8, axis=0).repeat(SIDE // 8, axis=1)
        if image_id < _LABELED_IMAGE_COUNT:
            for category_id, box_xyxy in enumerate(boxes_xyxy, 1):
                left, top, right, bottom = box_xyxy
                pixels[top:bottom, left:right] = rng.integers(200, 256)
                annotations.append(build_coco_annotation(image_id, category_id, box_xyxy))
        save_image(directory / "images" / file_name, pixels)
    return DetectorVariants(
        save_region_detector(directory / "unbiased.onnx", boxes_xyxy, boxes_xyxy),
        save_region_detector(directory / "contextual.onnx", boxes_xyxy, [DOG_XYXY, DOG_XYXY]),
        write_coco(directory / "labels.json", file_names, annotations, ["cat", "dog"], (SIDE, SIDE)),
    )
