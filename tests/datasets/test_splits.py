import numpy as np
import pytest
from support.dataset_layouts import IMAGE, LAYOUTS, format_voc_object, read_tree, write_tree
from support.datasets import build_coco, build_coco_annotation
from support.toy_models import save_image

from auditor.core.errors import ParameterError
from auditor.datasets import list_training_images, read_dataset
from auditor.datasets.splits import select_split_by_directory


@pytest.mark.parametrize(
    ("directories", "relative_path", "expected_classes"),
    [
        (["train/bus", "val/bus", "val/train"], "", ("bus", "train")),
        (["val/flask", "val/test_tube"], "val", ("flask", "test_tube")),
    ],
)
def test_split_selection_retains_class_named_like_split(tmp_path, directories, relative_path, expected_classes):
    tree = {}
    for directory in directories:
        class_name = directory.split("/")[1]
        tree[f"{directory}/a.xml"] = f"<annotation>{format_voc_object(class_name, 1, 1, 9, 9)}</annotation>"
        tree[f"{directory}/a.jpg"] = IMAGE

    assert read_dataset(write_tree(tmp_path, tree) / relative_path).class_names == expected_classes


@pytest.mark.parametrize("split_name", ["eval", "dev", "Evaluation"])
def test_evaluation_split_is_read_without_training_images(tmp_path, split_name):
    for directory_name in ("train", split_name):
        for class_name in ("cat", "dog"):
            save_image(tmp_path / directory_name / class_name / f"{directory_name}.png", np.zeros((8, 8, 3)))

    dataset = read_dataset(tmp_path)

    assert dataset.split == "eval"
    assert [sample.path.stem for sample in dataset.samples] == [split_name] * 2


def test_dev_directory_without_training_split_excludes_no_files(tmp_path):
    paths = [tmp_path / "dev/a.txt", tmp_path / "prod/b.txt"]

    assert select_split_by_directory(paths, tmp_path).items == paths


def test_train_and_dev_among_other_directories_are_classes(tmp_path):
    for class_name in ("cat", "dev", "train"):
        save_image(tmp_path / class_name / "a.png", np.zeros((8, 8, 3)))

    assert read_dataset(tmp_path).class_names == ("cat", "dev", "train")


def build_split_tree(layout_name, split_names):
    """Return a dataset in which each split has two images, whose stems start with the split's name."""
    tree = {}
    rows = [(split, f"{split}-{label}.jpg", label) for split in split_names for label in ("cat", "dog")]
    for split, file_name, label in rows:
        xml = f"<annotation>{format_voc_object(label, 1, 1, 9, 9)}</annotation>"
        stem = file_name.removesuffix(".jpg")
        file_names = [name for other_split, name, _ in rows if other_split == split]
        coco = build_coco(file_names, [build_coco_annotation(0, 1, (1, 1, 9, 9))], ["cat"])
        tree |= {
            "class directories": {f"{split}/{label}/{file_name}": IMAGE},
            "COCO": {f"{split}/{file_name}": IMAGE, f"{split}/_annotations.coco.json": coco},
            "VOC": {f"{split}/{file_name}": IMAGE, f"{split}/{stem}.xml": xml},
            "ImageSets": {
                f"JPEGImages/{file_name}": IMAGE,
                f"Annotations/{stem}.xml": xml,
                f"ImageSets/Main/{split}.txt": "\n".join(file_names),
            },
            "YOLO": {f"images/{split}/{file_name}": IMAGE, f"labels/{split}/{stem}.txt": "0 .5 .5 .2 .2"},
        }.get(layout_name, {file_name: IMAGE})
    if layout_name == "CSV":
        tree["x.csv"] = "\n".join(["split,image,label", *map(",".join, rows)])
    if layout_name == "CVAT":
        images = ('<image subset="{}" name="{}"><tag label="{}"/></image>'.format(*row) for row in rows)
        tree["x.xml"] = f"<annotations>{''.join(images)}</annotations>"
    return tree


each_split_layout = pytest.mark.parametrize(
    "layout_name", ["class directories", "COCO", "VOC", "ImageSets", "YOLO", "CSV", "CVAT"]
)


@each_split_layout
@pytest.mark.parametrize(
    ("split_names", "requested_split", "expected_name"),
    [
        (["train", "valid", "test"], None, "valid"),
        (["train", "valid", "test"], "test", "test"),
        (["train", "valid", "test"], "val", "valid"),
        (["train", "valid", "test"], "Valid", "valid"),
        (["train", "eval"], None, "eval"),
        (["train", "dev"], None, "dev"),
        (["train", "holdout"], None, "holdout"),
        (["train", "val", "holdout"], "holdout", "holdout"),
        (["train"], "train", "train"),
    ],
)
def test_read_dataset_reads_one_split(tmp_path, layout_name, split_names, requested_split, expected_name):
    dataset = read_dataset(write_tree(tmp_path, build_split_tree(layout_name, split_names)), split=requested_split)

    assert [sample.path.stem for sample in dataset.samples] == [f"{expected_name}-cat", f"{expected_name}-dog"]
    assert not any(account.lost_count for account in dataset.accounts)


@each_split_layout
@pytest.mark.parametrize(
    ("split_names", "requested_split"), [(["train"], None), (["train", "val"], "test"), (["train", "val"], "tset")]
)
def test_read_dataset_refuses_unrequested_training_data_and_unknown_split(
    tmp_path, layout_name, split_names, requested_split
):
    with pytest.raises(ParameterError) as error_info:
        read_dataset(write_tree(tmp_path, build_split_tree(layout_name, split_names)), split=requested_split)

    assert "split" in error_info.value.subject
    assert all(name in error_info.value.cause for name in split_names)


@pytest.mark.parametrize("layout_name", ["class directories", "COCO", "VOC"])
def test_read_dataset_reads_training_directory_that_user_specified(tmp_path, layout_name):
    assert read_dataset(write_tree(tmp_path, build_split_tree(layout_name, ["train"])) / "train").split == "train"


@pytest.mark.parametrize("layout_name", ["COCO", "VOC", "YOLO polygons", "CSV of boxes", "Open Images"])
def test_read_dataset_rejects_split_of_data_without_splits(tmp_path, layout_name):
    with pytest.raises(ParameterError):
        read_dataset(write_tree(tmp_path, LAYOUTS[layout_name].tree), split="test")


@pytest.mark.parametrize(("header", "values"), [("is_valid", ("True", "False")), ("partition", ("test", "train"))])
def test_csv_reader_recognizes_other_split_columns(tmp_path, header, values):
    table = f"path,label,{header}\na.jpg,cat,{values[0]}\nb.jpg,dog,{values[1]}"

    assert [sample.name for sample in read_tree(tmp_path, {"x.csv": table}).samples] == ["a.jpg"]


@pytest.mark.parametrize(
    ("stems", "label_files"),
    [
        pytest.param(["pets_train/x/a", "pets_train/y/b", "pets_test/x/c", "pets_test/y/d"], {}, id="shared prefix"),
        pytest.param(["x/train/a", "y/train/b", "x/test/c", "y/test/d"], {}, id="splits within classes"),
        pytest.param(
            ["train/a", "train/b", "test/c", "test/d"],
            {"x.csv": "image,label\ntrain/a.jpg,x\ntrain/b.jpg,y\ntest/c.jpg,x\ntest/d.jpg,y"},
            id="image names",
        ),
    ],
)
def test_read_dataset_finds_split_in_image_directories(tmp_path, stems, label_files):
    root = write_tree(tmp_path, {f"{stem}.jpg": IMAGE for stem in stems} | label_files)

    dataset = read_dataset(root)

    assert (dataset.split, dataset.class_names) == ("test", ("x", "y"))
    assert [sample.path.stem for sample in dataset.samples] == ["c", "d"]
    assert [path.stem for path in list_training_images(dataset)] == ["a", "b"]


def test_class_names_with_split_words_and_empty_logs_are_not_splits(tmp_path):
    tree = {"bullet_train/a.jpg": IMAGE, "test_tube/b.jpg": IMAGE, "train_log.csv": "", "train_log.json": ""}

    assert read_dataset(write_tree(tmp_path, tree)).class_names == ("bullet_train", "test_tube")
