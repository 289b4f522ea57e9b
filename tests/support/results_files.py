"""A dataset with random boxes, and the results of a perfect detector on it, for tests of results files."""

import numpy as np

from auditor.datasets import read_coco_results, read_dataset
from support.dataset_layouts import IMAGE, IMAGE_SIZE, write_tree
from support.datasets import build_coco

CLASS_NAMES = ("bolt", "nut", "washer")
IMAGE_COUNT = 12
FILE_NAMES = {image_id: f"img_{image_id:03}.jpg" for image_id in range(1, IMAGE_COUNT + 1)}


def build_detections(first_category_id=1, *, seed=0):
    """Return one detection of each class in each image. With the default seed, they equal the ground truth."""
    rng = np.random.default_rng(seed)
    return [
        {
            "image_id": image_id,
            "category_id": class_index + first_category_id,
            "bbox": [33 * column + int(rng.integers(4, 18)), int(rng.integers(4, 24)), 8, 8],
            "score": 0.9,
        }
        for image_id in FILE_NAMES
        for column, class_index in enumerate(rng.permutation(len(CLASS_NAMES)).tolist())
    ]


def build_results_object(detections, file_names=FILE_NAMES, names_by_id=None):
    """Return results that list their images and classes."""
    return build_coco(file_names, detections, names_by_id or dict(enumerate(CLASS_NAMES, 1)), IMAGE_SIZE)


def add_ultralytics_fields(detections):
    """Refer to each image as Ultralytics' validator does."""
    return [
        item
        | {"image_id": FILE_NAMES[item["image_id"]].removesuffix(".jpg"), "file_name": FILE_NAMES[item["image_id"]]}
        for item in detections
    ]


def read_coco_dataset(tmp_path, class_names=CLASS_NAMES, file_names=FILE_NAMES, annotations=None):
    content = build_results_object(annotations or build_detections(), file_names, dict(enumerate(class_names, 1)))
    return read_dataset(write_tree(tmp_path, {"labels.json": content}) / "labels.json", require_images=False)


def read_yolo_dataset(tmp_path, class_names=CLASS_NAMES, file_names=FILE_NAMES):
    tree = {f"images/{name}": IMAGE for name in file_names.values()}
    for item in build_detections(0):
        x, y, width, height = (np.array(item["bbox"]) / np.tile(IMAGE_SIZE, 2)).tolist()
        path = f"labels/{file_names[item['image_id']]}".replace(".jpg", ".txt")
        tree[path] = tree.get(path, "") + f"{item['category_id']} {x + width / 2} {y + height / 2} {width} {height}\n"
    if class_names:
        tree["classes.txt"] = "\n".join(class_names)
    return read_dataset(write_tree(tmp_path, tree))


def read_results(tmp_path, dataset, content, **options):
    return read_coco_results(
        write_tree(tmp_path / "run", {"results.json": content}) / "results.json", dataset, **options
    )


def assert_results_equal_ground_truth(results):
    for sample, boxes_xyxy, labels in zip(results.dataset.samples, results.boxes_xyxy, results.labels, strict=True):
        np.testing.assert_allclose(boxes_xyxy, sample.annotations.boxes_xyxy, atol=1e-6)
        assert labels.tolist() == sample.annotations.labels.tolist()
