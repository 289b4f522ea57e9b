import pytest
from support.dataset_layouts import IMAGE, LAYOUTS, build_image_tree, build_pet_coco, build_voc_tree, write_tree

from auditor.core.errors import DataError
from auditor.datasets import list_training_images, read_dataset

CLASS_TREE = build_image_tree(stems=["train/cat/a", "train/dog/b", "test/cat/c", "test/dog/d"])
COCO_TREE = LAYOUTS["COCO as published"].tree
SPLIT_TABLE_TREE = build_image_tree(stems="abc") | {
    "x.csv": "image,label,split\na.jpg,x,val\nb.jpg,y,val\nc.jpg,x,train"
}


def list_relative_names(paths, root):
    return None if paths is None else sorted(path.relative_to(root).as_posix().removesuffix(".jpg") for path in paths)


@pytest.mark.parametrize(
    ("tree", "source", "expected_names"),
    [
        (CLASS_TREE, "", ["train/cat/a", "train/dog/b"]),
        (CLASS_TREE, "test", ["train/cat/a", "train/dog/b"]),
        (CLASS_TREE, "train", None),
        (
            build_image_tree(stems=["x_test/x_test/cat/a", "x_train/x_train/cat/b"]),
            "x_test/x_test",
            ["x_train/x_train/cat/b"],
        ),
        (build_image_tree(stems=["holdout/cat/a", "train/cat/b"]), "holdout", ["train/cat/b"]),
        (build_image_tree(stems=["test_v2/a", "train/b"]), "test_v2", ["train/b"]),
        (
            CLASS_TREE | build_image_tree(stems=["train_aug/cat/e"]),
            "test",
            ["train/cat/a", "train/dog/b", "train_aug/cat/e"],
        ),
        (build_image_tree(stems=["test/cat/a", "training_logs/plots/b"]), "test", None),
        (build_image_tree(stems=["pets/cat/a", "train/plots/b"]), "pets", None),
        (COCO_TREE, "", ["train2017/a", "train2017/b"]),
        (COCO_TREE, "annotations/instances_val2017.json", ["train2017/a", "train2017/b"]),
        (COCO_TREE | {"annotations/instances_train2017.json": "{"}, "", ["train2017/a", "train2017/b"]),
        (SPLIT_TABLE_TREE, "x.csv", ["c"]),
        (LAYOUTS["data.yaml"].tree, "data.yaml", ["images/train/b", "images/train/c"]),
        (LAYOUTS["YOLO directories"].tree, "labels/val", ["images/train/b", "images/train/c"]),
        (
            LAYOUTS["VOC as published"].tree | {"ImageSets/Main/train.txt": "c"},
            "ImageSets/Main/val.txt",
            ["JPEGImages/c"],
        ),
        (LAYOUTS["CVAT"].tree, "", ["images/Train/a"]),
        (build_image_tree() | build_voc_tree(), "", None),
        (build_image_tree(stems=["cat/a", "dev/b", "train/c"]), "", None),
        pytest.param(
            build_image_tree("val/") | {"val.json": build_pet_coco(), "train.json": build_pet_coco()},
            "val.json",
            None,
            id="absent training images",
        ),
        pytest.param(build_image_tree(stems=["pets_test/a", "cars_train/b"]), "pets_test", None, id="another dataset"),
    ],
)
def test_list_training_images_finds_sibling_split(tmp_path, tree, source, expected_names):
    root = write_tree(tmp_path, tree)

    assert list_relative_names(list_training_images(read_dataset(root / source)), root) == expected_names


@pytest.mark.parametrize(
    ("tree", "source", "expected_names"),
    [
        (CLASS_TREE, "", ["train/cat/a", "train/dog/b"]),
        (CLASS_TREE, "test", ["test/cat/c", "test/dog/d"]),
        (SPLIT_TABLE_TREE, "x.csv", ["c"]),
        (build_image_tree(stems=["a", "x/b"]), "", ["a", "x/b"]),
        (build_image_tree(stems="abc") | {"x.json": build_pet_coco()}, "x.json", ["a", "b"]),
    ],
)
def test_list_training_images_reads_specified_data(tmp_path, tree, source, expected_names):
    dataset = read_dataset(write_tree(tmp_path / "audited", {"z.jpg": IMAGE}))
    root = write_tree(tmp_path, tree)

    assert list_relative_names(list_training_images(dataset, root / source), root) == expected_names


def test_list_training_images_rejects_specified_data_without_images(tmp_path):
    dataset = read_dataset(write_tree(tmp_path / "audited", {"z.jpg": IMAGE}))

    with pytest.raises(DataError):
        list_training_images(dataset, write_tree(tmp_path, {"x.json": build_pet_coco()}) / "x.json")
