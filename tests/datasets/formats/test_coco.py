import pytest
from support.dataset_layouts import (
    IMAGE,
    assert_tree_is_rejected,
    build_pet_coco,
    get_boxes_by_stem,
    read_tree,
    write_tree,
)

from auditor.datasets import read_dataset


def test_coco_reader_keeps_ids_areas_and_crowds(tmp_path):
    content = build_pet_coco({"bbox": [1, 2, 10, 10], "area": 60, "iscrowd": 1}, {"segmentation": [[0, 0, 8, 0, 0, 6]]})

    dataset = read_tree(tmp_path, {"x.json": content})

    annotations = dataset.samples[0].annotations
    assert [sample.id for sample in dataset.samples] == [5, 9]
    assert dataset.category_ids == (3, 7)
    assert annotations.boxes_xyxy.tolist() == [[1, 2, 11, 12], [0, 0, 8, 6]]
    assert annotations.areas.tolist() == [60, 24]
    assert annotations.is_crowd.tolist() == [True, False]


def test_coco_reader_drops_roboflow_placeholder_class(tmp_path):
    content = build_pet_coco()
    content["categories"] = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        *(category | {"supercategory": "pets"} for category in content["categories"]),
    ]

    assert read_tree(tmp_path, {"x.json": content}).class_names == ("cat", "dog")


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": [10, 12, 20, 10], "segmentation": [], "attributes": {"rotation": 90.0}},
        {"bbox": [10, 12, 20, 10], "attributes": {"occluded": False, "rotation": "90"}},
        {"bbox": [15, 7, 10, 20], "attributes": ["striped"]},
    ],
)
def test_coco_reader_applies_cvat_rotation(tmp_path, annotation):
    dataset = read_tree(tmp_path, {"a.json": build_pet_coco(annotation)})

    assert get_boxes_by_stem(dataset)["a"] == [("cat", 15, 7, 25, 27)]


@pytest.mark.parametrize(
    ("tree", "subject_name", "expected_values"),
    [
        pytest.param({"instances.json": '{"images": [}'}, "instances.json", ["line 1", "JSON"], id="syntax error"),
        pytest.param(
            {"instances.json": "version https://git-lfs.github.com/spec/v1"}, "instances.json", ["Git LFS"], id="LFS"
        ),
        pytest.param({"x.json": build_pet_coco({"bbox": [1, 2, 3]})}, "x.json", ["`bbox`", "3"], id="short bbox"),
        pytest.param({"x.json": build_pet_coco({"bbox": [0.1, 0.1, 0.5, 0.5]})}, "", ["normalized"], id="normalized"),
        pytest.param({"x.json": build_pet_coco(*[{"bbox": [60, 10, 90, 30]}] * 5)}, "", ["x1, y1, x2, y2"], id="xyxy"),
    ],
)
def test_coco_reader_rejects_invalid_file(tmp_path, tree, subject_name, expected_values):
    assert_tree_is_rejected(tmp_path, tree, subject_name, expected_values)


def test_coco_reader_keeps_ignore_flag(tmp_path):
    content = build_pet_coco({"bbox": [1, 2, 9, 9], "ignore": 1}, {"bbox": [1, 2, 9, 9], "ignore": 0})

    annotations = read_tree(tmp_path, {"x.json": content}).samples[0].annotations

    assert annotations.is_ignored.tolist() == [True, False]
    assert annotations.is_evaluated.tolist() == [False, True]


def test_coco_reader_reads_lvis_class_lists_and_both_image_directories(tmp_path):
    content = build_pet_coco({"bbox": [1, 2, 9, 9]})
    url = "http://images.cocodataset.org/{}.jpg"
    content["images"] = [
        {"id": 5, "coco_url": url.format("val2017/a"), "neg_category_ids": [7], "not_exhaustive_category_ids": [3]},
        {"id": 9, "coco_url": url.format("train2017/b"), "neg_category_ids": [], "not_exhaustive_category_ids": []},
    ]
    tree = {"annotations/lvis_v1_val.json": content, "val2017/a.jpg": IMAGE, "train2017/b.jpg": IMAGE}

    samples = read_dataset(write_tree(tmp_path, tree)).samples

    assert [sample.absent_classes for sample in samples] == [{1}, set()]
    assert [sample.unverified_classes for sample in samples] == [{0}, set()]


def test_coco_reader_does_not_treat_plain_file_as_federated(tmp_path):
    assert read_tree(tmp_path, {"x.json": build_pet_coco()}).samples[0].unverified_classes is None
