import pillow_heif
import pytest
from PIL import Image
from support.dataset_layouts import IMAGE_SIZE, build_image_tree, get_present_class_names, write_tree

from auditor.core.errors import DataError, ParameterError
from auditor.datasets import (
    read_dataset,
)


@pytest.mark.parametrize(
    ("stems", "expected_split", "expected_classes"),
    [
        (["cat/a", "dog/x/b"], None, {"cat/a.jpg": {"cat"}, "dog/x/b.jpg": {"dog"}}),
        (["train/a", "test_tube/b"], None, {"train/a.jpg": {"train"}, "test_tube/b.jpg": {"test_tube"}}),
        (["valid/a", "invalid/b"], None, {"valid/a.jpg": {"valid"}, "invalid/b.jpg": {"invalid"}}),
        (["x/val/0/a", "x/val/1/b", "x/train/2/c", "x/test/d"], "val", {"0/a.jpg": {"0"}, "1/b.jpg": {"1"}}),
        (["train/a", "test/b"], "test", {"b.jpg": set()}),
        (
            ["train/x/a", "bus/y/b", "car/z/c"],
            None,
            {"train/x/a.jpg": {"train"}, "bus/y/b.jpg": {"bus"}, "car/z/c.jpg": {"car"}},
        ),
        (
            ["images/a", "tables/b", "text/c"],
            None,
            {"images/a.jpg": {"images"}, "tables/b.jpg": {"tables"}, "text/c.jpg": {"text"}},
        ),
        (["images/x/a", "images/y/b", "masks/x/a"], None, {"x/a.jpg": {"x"}, "y/b.jpg": {"y"}}),
        (["images/a", "masks/a", "overlays/a"], None, {"a.jpg": set()}),
        (["images/a", "masks/a"], None, {"a.jpg": set()}),
        (["a", "b", ".hidden/c"], None, {"a.jpg": set(), "b.jpg": set()}),
    ],
)
def test_read_image_directory_distinguishes_classes_from_splits(tmp_path, stems, expected_split, expected_classes):
    dataset = read_dataset(write_tree(tmp_path, build_image_tree(stems=stems)))

    assert get_present_class_names(dataset) == expected_classes
    assert dataset.split == expected_split
    assert dataset.annotation_type == ("classes" if any(expected_classes.values()) else "none")


@pytest.mark.parametrize(
    ("stems", "error_type"),
    [
        (["images/cat/a", "images/dog/b", "night/cat/c"], DataError),
        (["train/cat/a", "train/cat/b", "train/dog/c", "docs/plots/d", "runs/1/e"], ParameterError),
    ],
)
def test_read_image_directory_rejects_ambiguous_or_training_data(tmp_path, stems, error_type):
    with pytest.raises(error_type):
        read_dataset(write_tree(tmp_path, build_image_tree(stems=stems)))


def test_read_single_image_returns_unlabeled_dataset(tmp_path):
    dataset = read_dataset(write_tree(tmp_path, build_image_tree()) / "a.jpg")

    assert dataset.annotation_type == "none"
    assert [sample.size for sample in dataset.samples] == [IMAGE_SIZE]


def test_read_image_directory_includes_heic_images(tmp_path):
    root = write_tree(tmp_path, build_image_tree(stems=["cat/a", "dog/b"]))
    pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(root / "dog/c.HEIC")

    assert get_present_class_names(read_dataset(root))["dog/c.HEIC"] == {"dog"}


def test_read_image_directory_skips_no_image_silently(tmp_path):
    other_files = {"cat/a.cr2": "raw copy", "cat/scan.dcm": "undecodable", "cat/Thumbs.db": "cache", "cow/.keep": ""}
    root = write_tree(tmp_path, build_image_tree(stems=["cat/a", "dog/b", "dog/c"]) | other_files)
    (root / "dog/c.jpg").rename(root / "dog/c")
    (root / "dog/gone.jpg").symlink_to(root / "missing.jpg")

    dataset = read_dataset(root)

    assert [sample.path.name for sample in dataset.samples] == ["a.jpg", "b.jpg", "c"]
    assert dataset.lost_label_counts == {"cat": 1, "dog": 1}
    assert {problem.file_name for problem in dataset.problems} == {"cow", "cat/scan.dcm", "dog/gone.jpg"}
