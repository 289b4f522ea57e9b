import pytest
from support.dataset_layouts import (
    EXPECTED_BOXES,
    IMAGE,
    LAYOUTS,
    YOLO_ROWS,
    assert_tree_is_rejected,
    build_image_tree,
    build_pet_coco,
    build_voc_tree,
    get_boxes_by_stem,
    get_present_class_names,
    write_tree,
)

from auditor.core.errors import DataError, format_parameter
from auditor.datasets import InputType, loading, read_dataset
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.raw import RawDataset, RawSample


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_read_dataset_returns_same_boxes_for_every_layout(tmp_path, layout):
    dataset = read_dataset(write_tree(tmp_path, layout.tree))

    assert dataset.format_name == layout.format_name
    assert dataset.split == layout.split
    assert dataset.annotation_type == "boxes"
    assert dataset.problems == ()
    assert get_boxes_by_stem(dataset) == EXPECTED_BOXES
    assert len(dataset.samples) == 2
    assert not any(sample.path.parent.name.lower().startswith("train") for sample in dataset.samples)


@pytest.mark.parametrize(
    ("tree", "subject_name", "expected_values"),
    [
        pytest.param({"x.json": build_pet_coco(), "y.json": build_pet_coco()}, "", ["x.json, y.json"], id="two sets"),
        pytest.param(build_voc_tree() | {"a.txt": YOLO_ROWS}, "", ["Pascal VOC", "YOLO"], id="two formats"),
        pytest.param({"a.json": {"shapes": []}}, "a.json", ["format"], id="unsupported format"),
        pytest.param({"d/" * 13 + "c.jpg": IMAGE}, "", [" 12 "], id="deep nesting"),
    ],
)
def test_read_dataset_rejects_ambiguous_or_unsupported_directory(tmp_path, tree, subject_name, expected_values):
    assert_tree_is_rejected(tmp_path, tree, subject_name, expected_values)


def test_read_dataset_searches_image_directory(tmp_path):
    root = write_tree(tmp_path, build_image_tree("far/away/") | {"labels/a.txt": YOLO_ROWS})

    dataset = read_dataset(root / "labels", root / "far")

    assert get_boxes_by_stem(dataset)["a"][0] == ("0", 10, 4, 30, 20)


def test_read_dataset_keeps_normalized_boxes_without_images(tmp_path):
    root = write_tree(tmp_path, build_image_tree("far/away/") | {"labels/a.txt": YOLO_ROWS})

    dataset = read_dataset(root / "labels", require_images=False)

    assert not dataset.has_pixel_coordinates
    assert not dataset.has_class_names
    assert dataset.category_ids == (0, 1)


def test_read_dataset_names_parameter_for_missing_image_directory(tmp_path):
    with pytest.raises(DataError) as error_info:
        read_dataset(write_tree(tmp_path, build_image_tree()), tmp_path / "missing")

    assert format_parameter("images") in error_info.value.fix


@pytest.mark.parametrize("relative_path", ["", "x.json"], ids=["directory", "file"])
def test_read_dataset_uses_reader_added_to_table(tmp_path, monkeypatch, relative_path):
    def try_read_file(path, _image_directory, _split):
        samples = [RawSample("a.jpg", path=path.with_name("a.jpg"), present_labels=["cat"])]
        raw_dataset = RawDataset("custom", "classes", samples)
        raw_dataset.ledger.add_found(InputType.IMAGE)
        raw_dataset.ledger.add_found(InputType.LABEL)
        return raw_dataset

    reader = FormatReader("custom", try_read_file, find_dataset_files=lambda file_paths: file_paths)
    monkeypatch.setattr(loading, "READERS", (reader, *loading.READERS))
    root = write_tree(tmp_path, build_image_tree() | {"x.json": "{}"})

    dataset = read_dataset(root / relative_path)

    assert dataset.format_name == "custom"
    assert get_present_class_names(dataset) == {"a.jpg": {"cat"}}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("layout_name", ["COCO", "VOC", "CVAT", "CSV of boxes", "Open Images", "YOLO polygons"])
def test_read_dataset_rejects_directory_whose_labels_are_not_utf8(tmp_path, layout_name, encoding):
    root = write_tree(tmp_path, LAYOUTS[layout_name].tree)
    for path in root.rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_text(path.read_text(), encoding)

    with pytest.raises(DataError) as error_info:
        read_dataset(root)

    assert "UTF-8" in error_info.value.fix


@pytest.mark.parametrize("damaged_name", ["val.json", "val.csv"])
def test_read_dataset_does_not_replace_emptied_split_with_another(tmp_path, damaged_name):
    other_name = damaged_name.replace("val", "test")
    content = build_pet_coco() if other_name.endswith("json") else "image,label\na.jpg,cat"

    assert_tree_is_rejected(tmp_path, {damaged_name: "", other_name: content}, damaged_name, [])


def test_read_dataset_ignores_label_studio_notes(tmp_path):
    notes = {"categories": [{"id": 0, "name": "cat"}], "info": {"contributor": "Label Studio"}}
    tree = build_image_tree("images/") | {"labels/a.txt": YOLO_ROWS, "classes.txt": "cat\ndog", "notes.json": notes}

    assert get_boxes_by_stem(read_dataset(write_tree(tmp_path, tree))) == EXPECTED_BOXES
