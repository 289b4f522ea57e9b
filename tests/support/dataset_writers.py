"""Writes one seeded ground truth in every supported format, with seeded names, order and text encoding."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from PIL import Image

from support.dataset_layouts import format_voc_object
from support.datasets import build_coco, build_coco_annotation

CLASS_NAMES = ("ant", "bee", "cat")
SIDE = 64


class Scene(NamedTuple):
    stem: str
    boxes: list[tuple[int, int, int, int, int]]
    """The class index and the corners of each object. The first one's class is the image-level label."""
    is_predicted_correctly: bool

    @property
    def class_index(self):
        return self.boxes[0][0]


@dataclass(frozen=True)
class Encoding:
    image_suffix: str = ".png"
    newline: str = "\n"
    text_encoding: str = "utf-8"
    delimiter: str = ","


REENCODED = Encoding(".bmp", "\r\n", "utf-8-sig", ";")


def generate_scenes(seed, image_count=24, error_count=4):
    """Return scenes with one or two objects each, of which the model gets exactly `error_count` scenes wrong."""
    generator = random.Random(seed)
    error_indexes = generator.sample(range(image_count), error_count)
    scenes = []
    for index in range(image_count):
        boxes = []
        for slot in range(generator.randint(1, 2)):
            x, y = 32 * slot + generator.randint(0, 12), generator.randint(0, 40)
            boxes.append(((index + slot) % 3, x, y, x + generator.randint(10, 19), y + generator.randint(10, 19)))
        scenes.append(Scene(f"scene{index:02}", boxes, index not in error_indexes))
    return scenes


def shuffle_and_rename(scenes, seed):
    generator = random.Random(seed)
    shuffled_scenes = generator.sample(scenes, len(scenes))
    return [scene._replace(stem=f"Bild ä{generator.getrandbits(32):x}") for scene in shuffled_scenes]


def write_results(path, scenes, encoding):
    """Write a detection for each object of each correctly predicted scene. Images and classes are joined by name."""
    detections = [
        build_coco_annotation(image_id, class_index + 1, corners, score=0.9)
        for image_id, scene in enumerate(scenes)
        for class_index, *corners in scene.boxes
        if scene.is_predicted_correctly
    ]
    path.write_text(json.dumps(build_coco(_list_file_names(scenes, encoding), detections, CLASS_NAMES)))
    return path


def write_dataset(root, format_name, scenes, encoding):
    """Write `scenes` under `root`. In each image, the vertical third of the class to be predicted is bright."""
    dataset_format = FORMATS[format_name]
    for scene in scenes:
        predicted_index = (scene.class_index + (not scene.is_predicted_correctly)) % 3
        image = Image.frombytes("L", (SIDE, SIDE), random.Random(str(scene.boxes)).randbytes(SIDE * SIDE))
        image = image.point(lambda level: level // 2).convert("RGB")
        image.paste("white", (21 * predicted_index, 0, 21 * predicted_index + 21, SIDE))
        path = root / dataset_format.image_directory.format(CLASS_NAMES[scene.class_index]) / scene.stem
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path.with_suffix(encoding.image_suffix))
    for name, text in dataset_format.build_files(scenes, encoding).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding.text_encoding, newline=encoding.newline)
    return root


def _list_file_names(scenes, encoding):
    return [scene.stem + encoding.image_suffix for scene in scenes]


def _format_table(rows, encoding):
    return "".join(encoding.delimiter.join(map(str, row)) + "\n" for row in rows)


def _build_coco_files(scenes, encoding, image_fields=None, has_boxes=True):
    annotations = [
        build_coco_annotation(image_id, class_index + 1, corners)
        for image_id, scene in enumerate(scenes)
        for class_index, *corners in scene.boxes
    ]
    if not has_boxes:
        annotations = [{"image_id": index, "category_id": scene.class_index + 1} for index, scene in enumerate(scenes)]
    content = build_coco(_list_file_names(scenes, encoding), annotations, CLASS_NAMES, (SIDE, SIDE))
    content["images"] = [image | (image_fields or {}) for image in content["images"]]
    return {"labels.json": json.dumps(content, indent=1, ensure_ascii=False)}


def _build_lvis_files(scenes, encoding):
    return _build_coco_files(scenes, encoding, {"neg_category_ids": [], "not_exhaustive_category_ids": []})


def _build_voc_files(scenes, _encoding):
    return {
        f"Annotations/{scene.stem}.xml": "<annotation>\n{}\n</annotation>".format(
            "\n".join(format_voc_object(CLASS_NAMES[class_index], *corners) for class_index, *corners in scene.boxes)
        )
        for scene in scenes
    }


def _build_listed_voc_files(scenes, encoding):
    image_set = "".join(f"{scene.stem}\n" for scene in scenes)
    return _build_voc_files(scenes, encoding) | {"ImageSets/Main/val.txt": image_set}


def _build_cvat_files(scenes, encoding, has_boxes=True):
    lines = []
    for scene in scenes:
        lines.append(f'<image name="{scene.stem}{encoding.image_suffix}" width="{SIDE}" height="{SIDE}">')
        boxes = [
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(CLASS_NAMES[class_index], *corners)
            for class_index, *corners in scene.boxes
        ]
        lines += [*(boxes if has_boxes else [f'<tag label="{CLASS_NAMES[scene.class_index]}"/>']), "</image>"]
    return {"annotations.xml": "\n".join(["<annotations>", *lines, "</annotations>"])}


def _build_open_images_files(scenes, encoding):
    rows = [
        (scene.stem, CLASS_NAMES[class_index], *(value / SIDE for value in corners))
        for scene in scenes
        for class_index, *corners in scene.boxes
    ]
    return {"boxes.csv": _format_table([("ImageID", "LabelName", "XMin", "YMin", "XMax", "YMax"), *rows], encoding)}


def _build_box_table_files(scenes, encoding):
    rows = [
        (scene.stem + encoding.image_suffix, CLASS_NAMES[class_index], *corners)
        for scene in scenes
        for class_index, *corners in scene.boxes
    ]
    return {"labels.csv": _format_table([("filename", "class", "xmin", "ymin", "xmax", "ymax"), *rows], encoding)}


def _build_yolo_files(scenes, _encoding, has_config=False):
    files = {
        f"labels/val/{scene.stem}.txt": "".join(
            f"{class_index} {(x1 + x2) / 2 / SIDE} {(y1 + y2) / 2 / SIDE} {(x2 - x1) / SIDE} {(y2 - y1) / SIDE}\n"
            for class_index, x1, y1, x2, y2 in scene.boxes
        )
        for scene in scenes
    }
    if has_config:
        return files | {"data.yaml": f"val: images/val\nnames: [{', '.join(CLASS_NAMES)}]\n"}
    return files | {"classes.txt": "\n".join(CLASS_NAMES)}


def _build_label_table_files(scenes, encoding):
    rows = [(scene.stem + encoding.image_suffix, CLASS_NAMES[scene.class_index]) for scene in scenes]
    return {"labels.csv": _format_table([("image", "label"), *rows], encoding)}


def _build_indicator_table_files(scenes, encoding):
    rows = [
        (scene.stem + encoding.image_suffix, *(int(index == scene.class_index) for index in range(3)))
        for scene in scenes
    ]
    return {"labels.csv": _format_table([("image", *CLASS_NAMES), *rows], encoding)}


class DatasetFormat(NamedTuple):
    has_boxes: bool
    build_files: Callable[[list[Scene], Encoding], dict[str, str]]
    image_directory: str = "images"
    """`{}` stands for the class name."""


FORMATS = {
    "COCO": DatasetFormat(True, _build_coco_files),
    "LVIS": DatasetFormat(True, _build_lvis_files),
    "VOC": DatasetFormat(True, _build_voc_files, "JPEGImages"),
    "VOC with ImageSets": DatasetFormat(True, _build_listed_voc_files, "JPEGImages"),
    "CVAT": DatasetFormat(True, _build_cvat_files),
    "Open Images": DatasetFormat(True, _build_open_images_files),
    "CSV of boxes": DatasetFormat(True, _build_box_table_files),
    "YOLO": DatasetFormat(True, _build_yolo_files, "images/val"),
    "YOLO with data.yaml": DatasetFormat(True, partial(_build_yolo_files, has_config=True), "images/val"),
    "CSV of labels": DatasetFormat(False, _build_label_table_files),
    "CSV of indicators": DatasetFormat(False, _build_indicator_table_files),
    "COCO tags": DatasetFormat(False, partial(_build_coco_files, has_boxes=False)),
    "CVAT tags": DatasetFormat(False, partial(_build_cvat_files, has_boxes=False)),
    "class directories": DatasetFormat(False, lambda _scenes, _encoding: {}, "{}"),
}
