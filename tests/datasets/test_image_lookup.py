import pytest
from support.dataset_layouts import IMAGE, write_tree
from support.datasets import build_coco

from auditor.datasets import read_dataset


def resolve_names(tmp_path, names, file_names, label_name="x.json"):
    """Return the file that each of `names` resolves to, or None."""
    root = write_tree(tmp_path, dict.fromkeys(file_names, IMAGE) | {label_name: build_coco(names, [], ["cat"])})
    samples = read_dataset(root / label_name, require_images=False).samples
    return [sample.path and sample.path.relative_to(root).as_posix() for sample in samples]


@pytest.mark.parametrize(
    ("names", "file_names"),
    [
        pytest.param(["cat/1.jpg", "cat/2.jpg"], ["cat/1.jpg", "dog/2.jpg"], id="another class"),
        pytest.param(["cat/1.jpg", "cat/2.jpg"], ["images/cat/1.jpg", "images/dog/2.jpg"], id="another class, moved"),
        pytest.param(["dog/1.jpg", "cat/2.jpg"], ["images/dog/1.jpg", "images/dog/2.jpg"], id="deleted class"),
        pytest.param(["val/1.jpg", "test/2.jpg"], ["images/val/1.jpg", "images/train/2.jpg"], id="another split"),
        pytest.param(["1.jpg", "2.jpg"], ["photos/1.jpg", "masks/1.png", "masks/2.png"], id="mask directory"),
        pytest.param(["1.jpg", "2.jpg"], ["1.jpg", "1.png", "2.png"], id="mask beside image"),
        pytest.param(["1.jpg", "2.jpg"], ["1.jpg", "images/2.jpg"], id="second directory"),
        pytest.param(["a/1.jpg", "a/2.jpg"], ["a/1.jpg", "a/old/2.jpg"], id="subdirectory"),
    ],
)
def test_missing_image_is_not_replaced_by_namesake(tmp_path, names, file_names):
    assert resolve_names(tmp_path, names, file_names) == [file_names[0], None]


def test_images_of_neighboring_dataset_are_not_used(tmp_path):
    assert resolve_names(tmp_path, ["1.jpg"], ["images/1.jpg", "own/images/9.jpg"], "own/x.json") == [None]


@pytest.mark.parametrize(
    ("names", "file_names"),
    [
        pytest.param(["C:\\old\\1.jpg", "/older/2.jpg"], ["images/1.jpg", "images/2.jpg"], id="moved"),
        pytest.param(["1.jpg", "2.jpg"], ["images/cat/1.jpg", "images/dog/2.jpg"], id="sorted into directories"),
        pytest.param(["cat/1.jpg", "dog/2.jpg"], ["images/1.jpg", "images/2.jpg"], id="flattened"),
        pytest.param(["1.jpg", "2.jpg", "3.jpg"], ["1.jpg", "2.jpg", "3.PNG"], id="converted"),
        pytest.param(["cat/1.jpg", "cat/2.jpg", "DOG/3.jpg"], ["cat/1.jpg", "cat/2.jpg", "dog/3.jpg"], id="case"),
        pytest.param(["valid/1.jpg"], ["images/val/1.jpg"], id="renamed split"),
        pytest.param(
            ["/data/local-files/?d=1.png", "/data/local-files/?d=a%2Fb%20c.png"],
            ["images/1.png", "images/a/b c.png"],
            id="Label Studio storage",
        ),
        pytest.param(["/storage-data/uploaded/?filepath=upload/3/1.png"], ["images/1.png"], id="Label Studio proxy"),
        pytest.param(["/data/upload/3/0a1b2c3d-1.png"], ["images/0a1b2c3d-1.png"], id="Label Studio upload"),
        pytest.param(
            ["/data/upload/3/0a1b2c3d-1.png", "images/ffe01234__2.png"],
            ["images/1.png", "images/2.png"],
            id="Label Studio hashes",
        ),
        pytest.param(["https://example.com/a%20b.png?signature=x/y"], ["images/a b.png"], id="signed URL"),
    ],
)
def test_relocated_images_are_found(tmp_path, names, file_names):
    assert resolve_names(tmp_path, names, file_names) == file_names


def test_date_prefix_is_not_treated_as_upload_hash(tmp_path):
    assert resolve_names(tmp_path, ["20240101-1.png", "20240102-2.png"], ["1.png", "2.png"]) == [None, None]
