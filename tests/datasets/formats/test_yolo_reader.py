import pytest
from support.dataset_layouts import EXPECTED_BOXES, IMAGE, YOLO_ROWS, build_image_tree, get_boxes_by_stem, write_tree

from auditor.core.errors import DataError, ParameterError
from auditor.datasets import read_dataset
from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.training_images import list_training_images


def build_split(image_directory, stems, labeled_stems=None):
    label_directory = "labels".join(image_directory.rsplit("images", 1))
    labels = {f"{label_directory}/{stem}.txt": YOLO_ROWS for stem in labeled_stems or stems}
    return build_image_tree(f"{image_directory}/", stems) | labels


def build_config(text, path="data.yaml"):
    return {path: f"{text}\nnames: [cat, dog]"}


def list_object_counts(dataset, root):
    return {sample.path.relative_to(root).as_posix(): len(sample.annotations) for sample in dataset.samples}


DECOY = build_split("datasets/cars/images/val", "z")
ULTRALYTICS_LAYOUTS = {
    "path in datasets directory": (
        DECOY | build_split("datasets/pets/images/val", "a") | build_config("path: pets\ntrain: x\nval: images/val"),
        {"datasets/pets/images/val/a.jpg": 2},
    ),
    "path beside file": (
        DECOY | build_split("pets/images/val", "a") | build_config("path: pets\ntrain: x\nval: images/val"),
        {"pets/images/val/a.jpg": 2},
    ),
    "negatives in subdirectory": (
        build_split("images/val/defect", "a")
        | build_image_tree("images/val/good/", "ab")
        | build_config("train: images/val\nval: images/val"),
        {"images/val/defect/a.jpg": 2, "images/val/good/a.jpg": 0, "images/val/good/b.jpg": 0},
    ),
    "Roboflow": (
        build_split("valid/images", "ab", "a") | build_config("train: ../train/images\nval: ../valid/images"),
        {"valid/images/a.jpg": 2, "valid/images/b.jpg": 0},
    ),
    "directory above images": (
        build_split("valid/images", "ab", "a") | build_config("train: x\nval: ./valid"),
        {"valid/images/a.jpg": 2, "valid/images/b.jpg": 0},
    ),
    "list of directories": (
        build_split("images/north", "a")
        | build_image_tree("images/south/", "a")
        | build_split("images/val", "z")
        | build_config("train: images/val\nval: [images/north, images/south]"),
        {"images/north/a.jpg": 2, "images/south/a.jpg": 0},
    ),
    "image list": (
        build_split("images/all", "abc", "ac")
        | {"v.txt": "./images/all/a.jpg\n./images/all/b.jpg\n"}
        | build_config("train: x\nvalidation: v.txt"),
        {"images/all/a.jpg": 2, "images/all/b.jpg": 0},
    ),
    "single image": (
        build_split("images/all", "ab") | build_config("train: x\nval: [images/all/b.jpg]"),
        {"images/all/b.jpg": 2},
    ),
    "nested images directories": (
        build_split("images/v2/images/img", "a") | build_config("train: x\nval: images/v2/images/img"),
        {"images/v2/images/img/a.jpg": 2},
    ),
    "labels beside images": (
        build_image_tree("obj/") | {"obj/a.txt": YOLO_ROWS} | build_config("train: x\nval: obj"),
        {"obj/a.jpg": 2, "obj/b.jpg": 0},
    ),
    "shared and dotted stems": (
        build_split("images/val", ["a", "a.rf.1", "test"])
        | {"images/val/a.png": IMAGE}
        | build_config("train: x\nval: images/val"),
        {"images/val/a.jpg": 2, "images/val/a.png": 2, "images/val/a.rf.1.jpg": 2, "images/val/test.jpg": 2},
    ),
}
"""A tree with `data.yaml`, and the number of objects in each image that Ultralytics reads from it."""
VOC_TREE = (
    build_split("datasets/VOC/images/train2007", "a")
    | build_split("datasets/VOC/images/val2007", "b")
    | build_split("datasets/VOC/images/test2007", "c")
    | build_config("path: VOC\ntrain: [images/train2007, images/val2007, images/absent]\nval: [images/test2007]")
)


@pytest.mark.parametrize(("tree", "expected"), ULTRALYTICS_LAYOUTS.values(), ids=ULTRALYTICS_LAYOUTS)
def test_yolo_reader_selects_images_of_configuration(tmp_path, tree, expected):
    root = write_tree(tmp_path, tree)

    dataset = read_dataset(root / "data.yaml")

    assert list_object_counts(dataset, root) == expected
    assert len({sample.name for sample in dataset.samples}) == len(expected)


@pytest.mark.parametrize(("tree", "expected"), ULTRALYTICS_LAYOUTS.values(), ids=ULTRALYTICS_LAYOUTS)
def test_expected_images_match_ultralytics(tmp_path, monkeypatch, tree, expected):
    utils = pytest.importorskip("ultralytics.data.utils")
    root = write_tree(tmp_path, tree)
    monkeypatch.chdir(root)
    monkeypatch.setattr(utils, "SETTINGS", {"datasets_dir": str(root / "datasets")})

    config = utils.check_det_dataset(str(root / "data.yaml"), autodownload=False)
    labels = pytest.importorskip("ultralytics.data").YOLODataset(config["val"], data=config, augment=False).labels

    assert {label["im_file"].removeprefix(f"{root}/"): len(label["cls"]) for label in labels} == expected


@pytest.mark.parametrize("source_name", ["data.yaml", ""])
def test_yolo_reader_treats_directories_under_train_as_training_data(tmp_path, source_name):
    dataset = read_dataset(write_tree(tmp_path, VOC_TREE) / source_name)

    assert [sample.name for sample in dataset.samples] == ["c.jpg"]
    assert [path.name for path in list_training_images(dataset)] == ["a.jpg", "b.jpg"]


def test_yolo_reader_lists_training_images_from_image_list(tmp_path):
    tree = build_split("images", "abc") | {"1.txt": "./images/a.jpg", "2.txt": "./images/b.jpg"}

    dataset = read_dataset(write_tree(tmp_path, tree | build_config("train: 1.txt\nval: 2.txt")))

    assert [path.name for path in list_training_images(dataset)] == ["a.jpg"]


@pytest.mark.parametrize(
    ("tree", "source_name"),
    [(VOC_TREE, "datasets/VOC"), (build_split("images/val", "b") | build_config("train: images/val"), "data.yaml")],
    ids=["directory below configuration", "only train key"],
)
def test_yolo_reader_reads_training_data_only_on_request(tmp_path, tree, source_name):
    source = write_tree(tmp_path, tree) / source_name

    with pytest.raises(ParameterError):
        read_dataset(source)
    assert read_dataset(source, split="train").split == "train"


@pytest.mark.parametrize(("split", "expected_name"), [(None, "a.jpg"), ("test", "b.jpg"), ("night", "c.jpg")])
def test_yolo_reader_selects_requested_key(tmp_path, split, expected_name):
    tree = build_split("images/1", "a") | build_split("images/2", "b") | build_split("images/3", "c")
    root = write_tree(tmp_path, tree | build_config("val: images/1\ntest: images/2\nnight: images/3"))

    assert [sample.name for sample in read_dataset(root, split=split).samples] == [expected_name]


@pytest.mark.parametrize("source_name", ["data.yaml", ""])
@pytest.mark.parametrize(
    "tree",
    [
        DECOY | build_config("path: pets\nval: images/val"),
        DECOY | build_config("val: images/val"),
        build_split("images/val", "a") | build_config("val: [images/val, images/val_night]"),
        build_split("images/north", "a") | build_config("train: images/north\nval: south/images"),
        DECOY | build_split("cars/images/val", "a") | build_config("path: cars\nval: images/val"),
    ],
    ids=["path", "split", "one of a list", "parent of training images", "two roots"],
)
def test_yolo_reader_rejects_path_that_does_not_resolve(tmp_path, tree, source_name):
    root = write_tree(tmp_path, tree)

    with pytest.raises(DataError) as error_info:
        read_dataset(root / source_name)

    assert error_info.value.subject == str(root / "data.yaml")


def test_yolo_reader_names_split_option_if_only_test_split_exists(tmp_path):
    root = write_tree(tmp_path, build_split("images/test", "a") | build_config("val: images/val\ntest: images/test"))

    with pytest.raises(DataError, match=r"split.{1,2}test"):
        read_dataset(root)

    assert len(read_dataset(root, split="test").samples) == 1


@pytest.mark.parametrize(
    "text",
    ["path: ../datasets/set\nval: images/val", "path: /content/set\nval: images/val", "val: C:\\set\\images\\val"],
)
def test_yolo_reader_resolves_path_that_names_own_directory(tmp_path, text):
    root = write_tree(tmp_path, build_split("images/val", "ab", "a") | build_config(text))

    assert get_boxes_by_stem(read_dataset(root / "data.yaml")) == EXPECTED_BOXES


@pytest.mark.parametrize(
    "tree",
    [
        {"images/val/good/a.jpg": IMAGE, "labels/val/defect/a.txt": YOLO_ROWS} | build_config("val: images/val"),
        build_split("images/other", "a")
        | {"labels/val/a.txt": YOLO_ROWS, "v.txt": "./images/val/a.jpg\n./images/val/b.jpg"}
        | build_config("val: v.txt"),
    ],
    ids=["directory", "image list"],
)
def test_yolo_reader_does_not_replace_missing_image_with_namesake(tmp_path, tree):
    dataset = read_dataset(write_tree(tmp_path, tree | build_split("images/val", "b")))

    assert sum(len(sample.annotations) for sample in dataset.samples) == 2
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.MISSING_IMAGE: 1}
    assert dataset.lost_label_counts == {"cat": 1, "dog": 1}


@pytest.mark.parametrize("split_name", ["val", "eval", "dev"])
def test_yolo_reader_selects_split_and_its_negatives_without_configuration(tmp_path, split_name):
    tree = build_split(f"images/{split_name}/defect", "a") | build_image_tree(f"images/{split_name}/good/", "b")

    dataset = read_dataset(write_tree(tmp_path, tree | build_split("images/train", "c")))

    assert [sample.name for sample in dataset.samples] == ["defect/a.jpg", "good/b.jpg"]


@pytest.mark.parametrize("label_name", ["A.TXT", "a.jpg.txt"])
def test_yolo_reader_pairs_label_file_with_variant_name(tmp_path, label_name):
    tree = build_image_tree("images/") | {f"labels/{label_name}": YOLO_ROWS, "classes.txt": "cat\ndog"}

    assert get_boxes_by_stem(read_dataset(write_tree(tmp_path, tree))) == EXPECTED_BOXES


def test_yolo_reader_takes_class_indexes_from_label_studio_notes(tmp_path):
    categories = [{"id": 0, "name": "cat"}, {"id": 5, "name": "dog"}]
    tree = build_image_tree("images/") | {
        "labels/a.txt": YOLO_ROWS.replace("\n1", "\n5"),
        "classes.txt": "cat\ndog\n",
        "notes.json": {"categories": categories, "info": {"contributor": "Label Studio"}},
    }

    assert get_boxes_by_stem(read_dataset(write_tree(tmp_path, tree))) == EXPECTED_BOXES


@pytest.mark.parametrize("title", ["# classes", "Classes", "class names:\n"])
def test_yolo_reader_skips_title_of_class_list(tmp_path, title):
    tree = build_split("images", "ab", "a") | {"classes.txt": f"{title}\ncat\ndog"}

    assert get_boxes_by_stem(read_dataset(write_tree(tmp_path, tree))) == EXPECTED_BOXES


def test_yolo_reader_replaces_outdated_path_only_in_directory_that_user_specified(tmp_path):
    root = write_tree(tmp_path, build_split("images/val", "ab", "a") | build_config("path: /gone\nval: images/val"))

    with pytest.raises(DataError, match="/gone"):
        read_dataset(root / "data.yaml")
    assert get_boxes_by_stem(read_dataset(root)) == EXPECTED_BOXES


@pytest.mark.parametrize(("stems", "expected_lost_count"), [("abc", 1), ("abcdefgh", 0)], ids=["own", "collection"])
def test_yolo_reader_counts_possible_negatives_in_other_directory_as_loss(tmp_path, stems, expected_lost_count):
    root = write_tree(tmp_path, build_image_tree("far/", stems) | {"labels/a.txt": YOLO_ROWS, "labels/b.txt": ""})

    dataset = read_dataset(root / "labels", root / "far")

    assert len(dataset.samples) == 2
    assert dataset.get_account(InputType.IMAGE).lost_count == expected_lost_count


def test_yolo_reader_skips_arguments_of_ultralytics_run(tmp_path):
    tree = build_split("images/val", "ab", "a") | build_config("val: images/val")
    tree["runs/val/args.yaml"] = "task: detect\nmode: val\nclasses: null\nval: true"

    assert get_boxes_by_stem(read_dataset(write_tree(tmp_path, tree))) == EXPECTED_BOXES
