"""The CPU time and memory of `labels` without a model, on large generated datasets. See docs/labels.md."""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import print_table, run_in_new_process

import auditor

PASCAL_PART_FILE = "pascal_part/test.json"


class DatasetSize(NamedTuple):
    box_count: int
    image_count: int


def generate_nested_dataset(data_directory, box_count):
    """Repeat PASCAL-Part's deeply nested boxes, with 30% of the (image, class) groups deleted."""
    coco = json.loads((data_directory / PASCAL_PART_FILE).read_text())
    rng = np.random.default_rng(0)
    images = []
    annotations = []
    while len(annotations) < box_count:
        id_offset = len(images) * 2
        is_retained = rng.random((len(coco["images"]) + 1, 100)) >= 0.3
        images += [
            image | {"id": image["id"] + id_offset, "file_name": f"{image['id'] + id_offset}.jpg"}
            for image in coco["images"]
        ]
        annotations += [
            {
                "image_id": annotation["image_id"] + id_offset,
                "category_id": annotation["category_id"],
                "bbox": annotation["bbox"],
            }
            for annotation in coco["annotations"]
            if is_retained[annotation["image_id"], annotation["category_id"]] and min(annotation["bbox"][2:]) > 0
        ]
    return {"images": images, "annotations": annotations, "categories": coco["categories"]}


def generate_aerial_dataset(_data_directory, box_count):
    """Each image has 20,000 boxes: cars that each contain one wheel."""
    corners_xy = np.random.default_rng(0).integers(12_000, size=(box_count // 2, 2)).tolist()
    return {
        "images": [{"id": image_id, "file_name": f"{image_id}.jpg"} for image_id in range(box_count // 20_000 + 1)],
        "annotations": [
            {"image_id": car_index // 10_000, "category_id": category_id, "bbox": box_xywh}
            for car_index, (x, y) in enumerate(corners_xy)
            for category_id, box_xywh in enumerate(([x, y, 40, 30], [x + 5, y + 5, 10, 10]))
        ],
        "categories": [{"id": 0, "name": "car"}, {"id": 1, "name": "wheel"}],
    }


def write_dataset(generate_dataset, data_directory, box_count, annotation_path):
    coco = generate_dataset(data_directory, box_count)
    annotation_path.write_text(json.dumps(coco))
    return DatasetSize(len(coco["annotations"]), len(coco["images"]))


def measure_cpu_seconds(annotation_path, output_directory):
    start_time = time.process_time()
    auditor.labels(annotation_path, output_directory, progress=False)
    return time.process_time() - start_time


def measure_speed(arguments, temporary_directory):
    """The files are also written in new processes, because a child inherits its parent's peak memory."""
    annotation_path = temporary_directory / "boxes.json"
    output_directory = temporary_directory / "output"
    generators = {"nested": generate_nested_dataset, "aerial": generate_aerial_dataset}
    rows = []
    for (name, generate_dataset), box_count in itertools.product(generators.items(), arguments.box_counts):
        size = run_in_new_process(
            write_dataset, generate_dataset, arguments.data_directory, box_count, annotation_path
        ).result
        seconds, peak_megabytes = run_in_new_process(measure_cpu_seconds, annotation_path, output_directory)
        rows.append((name, f"{size.box_count:,}", f"{size.image_count:,}", f"{seconds:.1f}", f"{peak_megabytes:,.0f}"))
    print_table(("Shape", "Boxes", "Images", "CPU seconds", "Peak MB"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the value of ONNX_AUDIT_TEST_DATA")
    parser.add_argument("--boxes", dest="box_counts", nargs="+", type=int, default=[250_000, 1_000_000])
    with tempfile.TemporaryDirectory() as directory:
        measure_speed(parser.parse_args(), Path(directory))


if __name__ == "__main__":
    main()
