"""Ground truth and results with masks or oriented boxes."""

import numpy as np
from pycocotools import mask as coco_mask

from support.datasets import build_coco
from support.detection_metrics import CocoData

IMAGE_SIZE = (160, 120)


def encode_polygons(polygons):
    encoding = coco_mask.merge(coco_mask.frPyObjects(polygons, *IMAGE_SIZE[::-1]))
    return encoding | {"counts": encoding["counts"].decode()}


def generate_random_masks(seed, image_count=20):
    """Return star-shaped objects as polygons and as run lengths, with crowds, and detections of every quality."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
    annotations = []
    results = []
    for image_id in range(1, image_count + 1):
        for _ in range(rng.integers(0, 7)):
            radii = rng.uniform(4, 40) * rng.uniform(0.3, 1, (len(angles), 1))
            vertices_xy = rng.uniform(10, 110, 2) + radii * np.column_stack([np.cos(angles), np.sin(angles)])
            polygons = [vertices_xy.round(2).ravel().tolist()]
            encoding = encode_polygons(polygons)
            ids = {"image_id": image_id, "category_id": int(rng.integers(1, 4))}
            annotations.append(
                ids
                | {
                    "segmentation": polygons if rng.random() < 0.7 else encoding,
                    "bbox": coco_mask.toBbox(encoding).tolist(),
                    "area": float(coco_mask.area(encoding)),
                    "iscrowd": int(rng.random() < 0.1),
                }
            )
            for _ in range(rng.integers(0, 4)):
                noise = rng.normal(0, rng.choice([0.03, 0.2, 0.5]) * radii.mean(), vertices_xy.shape)
                encoding = encode_polygons([(vertices_xy + noise).ravel().tolist()])
                result = {"segmentation": encoding, "bbox": coco_mask.toBbox(encoding).tolist()}
                results.append(ids | result | {"score": round(rng.random(), 2)})
    file_names = {image_id: f"{image_id}.jpg" for image_id in range(1, image_count + 1)}
    return CocoData(build_coco(file_names, annotations, ["cat", "dog", "bird"], image_size=IMAGE_SIZE), results)
