import base64
import io

import numpy as np
import pytest
from PIL import Image
from support.dataset_layouts import (
    YOLO_ROWS,
    assert_tree_is_rejected,
    build_image_tree,
    get_boxes_by_stem,
    get_present_class_names,
    read_tree,
    write_tree,
)

from auditor.core.images import read_image
from auditor.core.shapes import Geometry
from auditor.datasets import ExclusionReason, InputType, build_label_shapes, build_object_mask, read_dataset


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def build_shape(shape_type, *points, label="cat", **fields):
    return {"label": label, "points": points, "group_id": None, "shape_type": shape_type, "flags": {}} | fields


def build_file(*shapes, **fields):
    size = {"imageHeight": 40, "imageWidth": 100}
    return {"version": "5.7.0", "flags": {}, "shapes": shapes, "imagePath": "a.jpg", "imageData": None} | size | fields


RECTANGLE = build_shape("rectangle", (10, 4), (30, 20))
TRIANGLE = build_shape("polygon", (10, 4), (30, 4), (10, 20))
MASK = build_shape("mask", (60.2, 10), (63.2, 13), mask=encode_png(np.tri(4, dtype=np.uint8)))


@pytest.mark.parametrize(
    ("shape", "expected_box", "geometry", "expected_area"),
    [
        (build_shape("rectangle", (30, 4), (10, 20)), (10, 4, 30, 20), Geometry.BOX, 320),
        (TRIANGLE, (10, 4, 30, 20), Geometry.MASK, 160),
        (TRIANGLE | {"shape_type": None}, (10, 4, 30, 20), Geometry.MASK, 160),
        (build_shape("circle", (50, 20), (56, 28)), (40, 10, 60, 30), Geometry.MASK, 100 * np.pi),
        (
            build_shape("oriented_rectangle", (20, 4), (30, 14), (20, 24), (10, 14)),
            (10, 4, 30, 24),
            Geometry.ORIENTED,
            200,
        ),
        (MASK, (60, 10, 64, 14), Geometry.MASK, 10),
    ],
)
def test_labelme_reader_reads_each_shape_type(tmp_path, shape, expected_box, geometry, expected_area):
    dataset = read_tree(tmp_path, {"a.json": build_file(shape)})

    shapes, has_shape = build_label_shapes(dataset.samples, geometry)
    assert get_boxes_by_stem(dataset) == {"a": [("cat", *expected_box)]}
    assert has_shape.all()
    assert shapes.compute_areas()[0] == pytest.approx(expected_area, rel=0.02)


@pytest.mark.parametrize(
    ("part", "expected_area"), [(MASK, 10), (build_shape("polygon", (60, 10), (64, 10), (64, 14), (60, 14)), 16)]
)
def test_labelme_reader_unites_shapes_of_one_class_and_group(tmp_path, part, expected_area):
    shapes = [shape | {"group_id": 0} for shape in (TRIANGLE, part, TRIANGLE | {"label": "dog"})]

    dataset = read_tree(tmp_path, {"a.json": build_file(*shapes, TRIANGLE)})

    sample = dataset.samples[0]
    assert get_boxes_by_stem(dataset)["a"] == [("cat", 10, 4, 64, 20), ("dog", 10, 4, 30, 20), ("cat", 10, 4, 30, 20)]
    assert build_object_mask(sample, 0).sum() == build_object_mask(sample, 2).sum() + expected_area


def test_labelme_reader_accounts_for_every_shape_and_image(tmp_path):
    shapes = [
        RECTANGLE | {"flags": {"difficult": True, "iscrowd": False}},
        TRIANGLE | {"flags": {"iscrowd": True}},
        TRIANGLE | {"label": "__ignore__"},
        build_shape("line", (1, 1), (9, 9)),
        build_shape("polygon", (1, 1), (9, 9)),
    ]

    dataset = read_tree(tmp_path, {"a.json": build_file(*shapes)})

    annotations = dataset.samples[0].annotations
    assert (annotations.is_difficult.tolist(), annotations.is_crowd.tolist()) == ([True, False], [False, True])
    assert dataset.get_account(InputType.LABEL).excluded_counts == dict.fromkeys(
        (ExclusionReason.NOT_AN_OBJECT, ExclusionReason.NO_AREA, ExclusionReason.IMPOSSIBLE_BOX), 1
    )
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.UNLABELED_IMAGE: 1}


@pytest.mark.parametrize(
    ("file_name", "image_path", "expected_name"),
    [
        ("json/a.json", "..\\photos\\a.jpg", "photos/a.jpg"),
        ("photos/a.json", "C:\\Users\\me\\a.jpg", "photos/a.jpg"),
        ("photos/b.json", "a.jpg", "photos/b.jpg"),
        ("photos/first.json", "a.jpg", "photos/a.jpg"),
    ],
)
def test_labelme_reader_finds_the_image(tmp_path, file_name, image_path, expected_name):
    root = write_tree(tmp_path, build_image_tree("photos/") | {file_name: build_file(RECTANGLE, imagePath=image_path)})

    assert [sample.path for sample in read_dataset(root).samples] == [root / expected_name]


def test_labelme_reader_uses_embedded_image_if_there_is_no_file(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 100, 3), np.uint8)
    tree = {"a.json": build_file(RECTANGLE, imageData=encode_png(pixels)), "b.json": build_file(imageData="AAAA")}

    dataset = read_dataset(write_tree(tmp_path, tree))

    assert get_boxes_by_stem(dataset) == {"a": [("cat", 10, 4, 30, 20)]}
    assert np.array_equal(read_image(dataset.samples[0].path), pixels)
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.UNREADABLE_IMAGE: 1}


def test_labelme_reader_reads_image_flags_as_classes(tmp_path):
    names = ("__ignore__", "cat", "dog")
    set_names = {"a": "cat", "b": "dog", "c": "__ignore__", "d": None}
    tree = {
        f"{stem}.json": build_file(imagePath=f"{stem}.jpg", flags={name: name == set_name for name in names})
        for stem, set_name in set_names.items()
    }

    dataset = read_tree(tmp_path, build_image_tree(stems="cd") | tree)

    assert dataset.class_names == ("cat", "dog")
    assert get_present_class_names(dataset) == {"a.jpg": {"cat"}, "b.jpg": {"dog"}}


@pytest.mark.parametrize("shape", [build_shape("blob", (1, 1)), MASK | {"mask": "AAAA"}])
def test_labelme_reader_rejects_shape_that_it_cannot_interpret(tmp_path, shape):
    assert_tree_is_rejected(tmp_path, {"a.json": build_file(RECTANGLE, shape)}, "a.json", ["shape 2"])


def test_converted_labels_have_priority_over_labelme_originals(tmp_path):
    assert read_tree(tmp_path, {"a.json": build_file(RECTANGLE), "a.txt": YOLO_ROWS}).format_name == "YOLO"
