"""Inputs for `timing.py`. Each function returns the path of a COCO file in `directory`, and writes it only once."""

import itertools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from auditor.datasets import read_dataset
from auditor.demo_data.scenes import IMAGE_HEIGHT, IMAGE_WIDTH, generate_coco_files

_LARGE_IMAGE_PIXEL_COUNT = 24e6
_CROWDED_OBJECT_COUNT = 300
_DETECTIONS_PER_IMAGE = 100


class Scene(NamedTuple):
    image: Image.Image
    annotations: list[dict]


class RandomBoxPaths(NamedTuple):
    annotation_path: Path
    results_path: Path


def write_scenes(directory, scene_count):
    annotation_path = directory / f"scenes-{scene_count}/labels.json"
    if not annotation_path.exists():
        (annotation_path.parent / "images").mkdir(parents=True, exist_ok=True)
        for relative_path, content in generate_coco_files(scene_count, seed=11):
            (annotation_path.parent / relative_path).write_bytes(content)
    return annotation_path


def write_large_scenes(directory):
    scale = (_LARGE_IMAGE_PIXEL_COUNT / IMAGE_WIDTH / IMAGE_HEIGHT) ** 0.5

    def enlarge_scene(scene):
        image = scene.image.resize((round(IMAGE_WIDTH * scale), round(IMAGE_HEIGHT * scale)))
        return Scene(image, [row | {"bbox": [value * scale for value in row["bbox"]]} for row in scene.annotations])

    return _write_transformed_scenes(directory, "large", enlarge_scene)


def write_crowded_scenes(directory):
    """Add small boxes that contain no object, up to `_CROWDED_OBJECT_COUNT` annotations in each scene."""
    generator = np.random.default_rng(0)

    def add_boxes(scene):
        corners = generator.random((_CROWDED_OBJECT_COUNT, 2)) * (IMAGE_WIDTH - 30, IMAGE_HEIGHT - 30)
        sizes = generator.uniform(8, 30, (_CROWDED_OBJECT_COUNT, 2))
        boxes_xywh = np.c_[corners, sizes].tolist()[len(scene.annotations) :]
        added_annotations = [row | {"bbox": box} for row, box in zip(itertools.cycle(scene.annotations), boxes_xywh)]
        return Scene(scene.image, scene.annotations + added_annotations)

    return _write_transformed_scenes(directory, "crowded", add_boxes)


def write_random_boxes(directory, image_count, boxes_per_image, class_count, *, include_results=True):
    """Write random annotations without images, and optionally a results file of noisy copies of them."""
    paths = RandomBoxPaths(directory / f"boxes-{image_count}.json", directory / f"boxes-{image_count}-results.json")
    if paths.annotation_path.exists():
        return paths
    generator = np.random.default_rng(0)
    box_count = image_count * boxes_per_image
    corners = generator.uniform(0, 400, (box_count, 2))
    sizes = generator.uniform(8, 200, (box_count, 2))
    boxes_xywh = np.c_[corners, sizes].round(1).tolist()
    category_ids = generator.integers(1, class_count + 1, box_count).tolist()
    annotations = [
        {"image_id": box_index // boxes_per_image + 1, "category_id": category_id, "bbox": box}
        for box_index, (category_id, box) in enumerate(zip(category_ids, boxes_xywh, strict=True))
    ]
    if include_results:
        detections = [
            _perturb_annotation(annotation, rank, generator)
            for annotation in annotations
            for rank in range(_DETECTIONS_PER_IMAGE // boxes_per_image)
        ]
        paths.results_path.write_text(json.dumps(detections))
    coco = {
        "images": [
            {"id": image_id, "file_name": f"{image_id}.jpg", "width": 640, "height": 640}
            for image_id in range(1, image_count + 1)
        ],
        "annotations": _assign_ids(annotations),
        "categories": [{"id": class_id, "name": f"class {class_id}"} for class_id in range(1, class_count + 1)],
    }
    paths.annotation_path.write_text(json.dumps(coco))
    return paths


def write_first_images(directory, source_path, image_count):
    """Write the first `image_count` images of the COCO file `source_path`, with a symlink to its image directory."""
    annotation_path = directory / f"{source_path.stem}-first-{image_count}/labels.json"
    if not annotation_path.exists():
        coco = json.loads(source_path.read_text())
        annotation_path.parent.mkdir(parents=True, exist_ok=True)
        (annotation_path.parent / "images").symlink_to(read_dataset(source_path).samples[0].path.parent.resolve())
        images = coco["images"][:image_count]
        image_ids = {image["id"] for image in images}
        annotations = [row for row in coco["annotations"] if row["image_id"] in image_ids]
        annotation_path.write_text(json.dumps(coco | {"images": images, "annotations": annotations}))
    return annotation_path


def _write_transformed_scenes(directory, name, transform_scene):
    source_path = write_scenes(directory, 20)
    annotation_path = directory / name / "labels.json"
    if annotation_path.exists():
        return annotation_path
    (annotation_path.parent / "images").mkdir(parents=True, exist_ok=True)
    coco = json.loads(source_path.read_text())
    annotations = []
    for image_entry in coco["images"]:
        relative_path = Path("images") / image_entry["file_name"]
        image_annotations = [row for row in coco["annotations"] if row["image_id"] == image_entry["id"]]
        scene = transform_scene(Scene(Image.open(source_path.parent / relative_path), image_annotations))
        scene.image.save(annotation_path.parent / relative_path, quality=90)
        image_entry["width"], image_entry["height"] = scene.image.size
        annotations += [row | {"area": row["bbox"][2] * row["bbox"][3]} for row in scene.annotations]
    annotation_path.write_text(json.dumps(coco | {"annotations": _assign_ids(annotations)}))
    return annotation_path


def _perturb_annotation(annotation, rank, generator):
    """Return a detection whose box is noisier, and whose score is lower, as `rank` grows."""
    box_xywh = np.abs(annotation["bbox"] + generator.normal(0, 3 + 3 * rank, 4)).round(1).tolist()
    return annotation | {"bbox": box_xywh, "score": generator.random() / (1 + rank)}


def _assign_ids(annotations):
    return [annotation | {"id": annotation_id} for annotation_id, annotation in enumerate(annotations, 1)]
