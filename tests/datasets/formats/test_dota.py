import pytest
from support.dataset_layouts import (
    YOLO_ROWS,
    assert_tree_is_rejected,
    build_image_tree,
    get_boxes_by_stem,
    read_tree,
    write_tree,
)

from auditor.core.shapes import Geometry
from auditor.datasets import ExclusionReason, InputType, build_label_shapes, read_dataset

HEADER = "imagesource:GoogleEarth\ngsd:0.146\n"
ROWS = "20 4 30 14 20 24 10 14 small-vehicle 0\n60 4 70 14 60 24 50 14 ship 1\n"
EXPECTED_BOXES = {"a": [("small-vehicle", 10, 4, 30, 24), ("ship", 50, 4, 70, 24)], "b": []}


@pytest.mark.parametrize(
    "tree",
    [
        build_image_tree() | {"a.txt": HEADER + ROWS, "b.txt": HEADER},
        build_image_tree() | {"a.txt": "Harbor labels\r\n\r\n" + ROWS.replace(" ", ",") + ROWS, "b.txt": ""},
        build_image_tree("val/images/")
        | build_image_tree("train/images/")
        | {"val/labelTxt/a.txt": ROWS, "val/labelTxt/b.txt": "", "train/labelTxt/b.txt": ROWS},
        build_image_tree("valid/images/")
        | {"valid/labelTxt/a.txt": ROWS, "valid/labelTxt/b.txt": "", "data.yaml": "val: valid/images\nnames: [ship]"},
    ],
    ids=["header", "irregular", "as published", "Roboflow"],
)
def test_dota_reader_reads_corners_and_difficulty(tmp_path, tree):
    dataset = read_dataset(write_tree(tmp_path, tree))

    assert dataset.format_name == "DOTA"
    assert get_boxes_by_stem(dataset) == EXPECTED_BOXES
    assert dataset.samples[0].annotations.is_difficult.tolist() == [False, True]
    assert build_label_shapes(dataset.samples, Geometry.ORIENTED).shapes.compute_areas().tolist() == [200, 200]
    assert not build_label_shapes(dataset.samples, Geometry.MASK).has_shape.any()


def test_dota_reader_counts_image_without_label_file_as_lost(tmp_path):
    dataset = read_tree(tmp_path, {"a.txt": "20 4 30 14 20 24 10 14 storage tank"})

    assert dataset.class_names == ("storage tank",)
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.UNLABELED_IMAGE: 1}


@pytest.mark.parametrize(
    "row", ["20 4 30 14 20 24 10 14", "20 4 30 14 20 24 ship 0", "20 4 30 14 20 24 10 14 ship 0.93"]
)
def test_dota_reader_rejects_malformed_row(tmp_path, row):
    assert_tree_is_rejected(tmp_path, {"a.txt": ROWS + row}, "a.txt", ["line 3"])


def test_converted_labels_have_priority_over_dota_originals(tmp_path):
    tree = build_image_tree("images/val/") | {"labels/val/a.txt": YOLO_ROWS, "labels/val_original/a.txt": ROWS}

    assert read_dataset(write_tree(tmp_path, tree)).format_name == "YOLO"
