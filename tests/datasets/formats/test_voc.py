import pytest
from support.dataset_layouts import (
    IMAGE,
    LAYOUTS,
    assert_tree_is_rejected,
    build_voc_tree,
    format_voc_object,
    get_boxes_by_stem,
    list_problems,
    read_tree,
    write_tree,
)

from auditor.datasets import (
    ProblemType,
    read_dataset,
)


def test_voc_reader_keeps_difficult_objects_and_parts(tmp_path):
    head_xml = format_voc_object("head", 52, 10, 60, 18, tag="part")
    cat_xml = format_voc_object("cat", 1, 1, 9, 9, "<difficult>1</difficult>")
    dog_xml = format_voc_object("dog", 50, 10, 90, 30, head_xml)
    tree = build_voc_tree() | {"a.xml": f"<annotation>{cat_xml}{dog_xml}</annotation>", "c.jpg": IMAGE}

    dataset = read_tree(tmp_path, tree)

    sample = dataset.samples[0]
    assert dataset.class_names == ("cat", "dog")
    assert sample.annotations.is_difficult.tolist() == [True, False]
    assert sample.parts.names == ("head",)
    assert sample.parts.subject_indexes.tolist() == [1]
    assert sample.parts.boxes_xyxy.tolist() == [[52, 10, 60, 18]]
    assert list_problems(dataset) == [(ProblemType.UNUSABLE_LABEL, "c.jpg")]


def test_voc_reader_applies_cvat_rotation(tmp_path):
    rotation_xml = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    object_xml = format_voc_object("cat", 10, 12, 30, 22, rotation_xml)

    dataset = read_tree(tmp_path, {"a.xml": f"<annotation>{object_xml}</annotation>"})

    assert get_boxes_by_stem(dataset)["a"] == [("cat", 15, 7, 25, 27)]


def test_voc_reader_reads_specified_image_set(tmp_path):
    root = write_tree(tmp_path, LAYOUTS["VOC as published"].tree)

    dataset = read_dataset(root / "ImageSets/Main/test.txt")

    assert dataset.split == "test"
    assert get_boxes_by_stem(dataset) == {"c": []}


@pytest.mark.parametrize(
    ("tree", "subject_name", "expected_values"),
    [
        pytest.param(build_voc_tree() | {"b.xml": ""}, "b.xml", ["XML"], id="empty file"),
        pytest.param(
            {"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>'}, "a.xml", ["entities"], id="entity"
        ),
        pytest.param(
            {"a.xml": "<annotation><object><name>cat</name></object></annotation>"},
            "a.xml",
            ["<xmin>", "object 1"],
            id="missing box",
        ),
    ],
)
def test_voc_reader_rejects_invalid_file(tmp_path, tree, subject_name, expected_values):
    assert_tree_is_rejected(tmp_path, tree, subject_name, expected_values)


def test_voc_reader_finds_objects_in_wrapper_element(tmp_path):
    xml = f"<annotation><objects>{format_voc_object('cat', 1, 1, 9, 9)}</objects></annotation>"

    assert get_boxes_by_stem(read_tree(tmp_path, {"a.xml": xml})) == {"a": [("cat", 1, 1, 9, 9)]}


def test_voc_reader_does_not_blame_images_of_other_split(tmp_path):
    tree = build_voc_tree("Annotations/val/") | {f"JPEGImages/{stem}.jpg": IMAGE for stem in "abc"}

    assert read_dataset(write_tree(tmp_path, tree)).problems == ()
