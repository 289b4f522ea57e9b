import pytest
from support.dataset_layouts import (
    EXPECTED_BOXES,
    YOLO_ROWS,
    assert_tree_is_rejected,
    build_image_tree,
    get_boxes_by_stem,
    list_problems,
    read_tree,
    write_tree,
)

from auditor.core.errors import DataError
from auditor.datasets import ProblemType, read_dataset
from auditor.datasets.accounting import Account, ExclusionReason, InputType
from auditor.datasets.parsing import MAX_YAML_MB


def test_yolo_reader_reports_row_with_size_in_pixels(tmp_path):
    tree = build_image_tree("images/", "a") | {"labels/a.txt": YOLO_ROWS + "1 0.5 0.5 40 20"}

    dataset = read_dataset(write_tree(tmp_path, tree))

    assert len(dataset.samples[0].annotations) == 2
    assert list_problems(dataset) == [(ProblemType.IMPOSSIBLE_BOX, "a.jpg")]


def test_yolo_reader_retains_unlabeled_image_with_same_name_as_labeled_image(tmp_path):
    tree = (
        build_image_tree("images/val/x/", "a")
        | build_image_tree("images/val/y/")
        | {"labels/val/x/a.txt": YOLO_ROWS, "labels/val/y/b.txt": ""}
    )

    dataset = read_dataset(write_tree(tmp_path, tree))

    object_counts = {sample.name: len(sample.annotations) for sample in dataset.samples}
    assert object_counts == {"x/a.jpg": 2, "y/a.jpg": 0, "y/b.jpg": 0}


def test_yolo_reader_removes_and_reports_duplicate_rows(tmp_path):
    dataset = read_tree(tmp_path, {"a.txt": YOLO_ROWS * 2, "b.txt": "", "classes.txt": "cat\ndog"})

    assert get_boxes_by_stem(dataset) == EXPECTED_BOXES
    assert list_problems(dataset) == [(ProblemType.ADJUSTED_LABELS, "a.txt")]


@pytest.mark.parametrize(
    ("rows", "subject_name", "expected_values"),
    [
        pytest.param(YOLO_ROWS + "0 x 0.1 0.1 0.1", "a.txt", ["line 3", "'x'"], id="not a number"),
        pytest.param("0 0.5 0.5 0.1 0.1 0.9", "a.txt", ["6", "score"], id="prediction"),
        pytest.param("0 0.5 0.5 0.1 0.1 0.9 4", "a.txt", ["7", "score"], id="tracked prediction"),
        pytest.param("0 .5 .5 .2 .2 .4 .4 2 .6 .6 2", "a.txt", ["kpt_shape"], id="undeclared keypoints"),
        pytest.param("0 20 12 20 16", "", ["0..1", "30"], id="pixels"),
    ],
)
def test_yolo_reader_rejects_invalid_rows(tmp_path, rows, subject_name, expected_values):
    assert_tree_is_rejected(tmp_path, {"a.txt": rows}, subject_name, expected_values)


@pytest.mark.parametrize(
    ("config", "expected_values"),
    [
        pytest.param("val: .\nnc: 3\nnames: [cat, dog]", ["3", "2"], id="wrong class count"),
        pytest.param("val: images/val\nnames: [cat, dog]", ["'images/val'"], id="missing directory"),
    ],
)
def test_yolo_reader_rejects_inconsistent_config(tmp_path, config, expected_values):
    assert_tree_is_rejected(tmp_path, {"a.txt": YOLO_ROWS, "data.yaml": config}, "data.yaml", expected_values)


@pytest.mark.parametrize("text", ["\0" * 40, "0 0.2 0", "0"], ids=["NUL bytes", "partial row", "class only"])
def test_yolo_reader_rejects_damaged_file_that_is_alone_in_its_directory(tmp_path, text):
    tree = build_image_tree("images/x/", "a") | build_image_tree("images/y/", "b")
    root = write_tree(tmp_path, tree | {"labels/x/a.txt": YOLO_ROWS, "labels/y/b.txt": text})

    with pytest.raises(DataError) as error_info:
        read_dataset(root)

    assert error_info.value.subject == str(root / "labels/y/b.txt")


def test_yolo_reader_rejects_invalid_yaml(tmp_path):
    assert_tree_is_rejected(tmp_path, {"data.yaml": "val: [\nnames: [cat"}, "data.yaml", ["YAML"])


def test_yolo_reader_rejects_conflicting_class_lists(tmp_path):
    tree = {"a.txt": YOLO_ROWS, "classes.txt": "cat\ndog", "obj.names": "dog\ncat"}

    assert_tree_is_rejected(tmp_path, tree, "", ["classes.txt", "obj.names"])


def test_yolo_reader_rejects_oversized_config(tmp_path):
    root = write_tree(tmp_path, {"data.yaml": "#" * (MAX_YAML_MB << 20) + "\n"})

    with pytest.raises(DataError, match=f"{MAX_YAML_MB} MB"):
        read_dataset(root / "data.yaml")


@pytest.mark.parametrize(
    "rows",
    [
        YOLO_ROWS.replace("\n", " 17\n"),
        "class x_center y_center width height\n" + YOLO_ROWS,
        YOLO_ROWS.replace(" ", ",") + ",,,,\n",
    ],
    ids=["track id", "header", "empty spreadsheet row"],
)
def test_yolo_reader_reads_boxes_beside_other_content(tmp_path, rows):
    assert get_boxes_by_stem(read_tree(tmp_path, {"a.txt": rows, "classes.txt": "cat\ndog"})) == EXPECTED_BOXES


@pytest.mark.parametrize(
    ("names", "rows"),
    [("1 cat\n2 dog", YOLO_ROWS), ("cat\ndog", "1 0.2 0.3 0.2 0.4\n2 0.7 0.5 0.4 0.5")],
    ids=["names from 1", "labels from 1"],
)
def test_yolo_reader_rejects_labels_and_names_with_different_first_index(tmp_path, names, rows):
    assert_tree_is_rejected(tmp_path, {"a.txt": rows, "classes.txt": names}, "classes.txt", ["0 to 1", "1 to 2"])


def test_yolo_reader_accounts_for_every_row_image_and_label(tmp_path):
    tree = build_image_tree("images/", "abc") | {
        "labels/a.txt": YOLO_ROWS * 2 + "\n# checked\n7 0.5 0.5 0.1 0.1\n",
        "labels/b.txt": "",
        "labels/orphan.txt": YOLO_ROWS,
        "classes.txt": "cat\ndog",
    }

    dataset = read_dataset(write_tree(tmp_path, tree))

    assert [sample.has_label_file for sample in dataset.samples] == [True, True, False]
    assert [dataset.get_account(input_type) for input_type in (InputType.ROW, InputType.IMAGE, InputType.LABEL)] == [
        Account(InputType.ROW, 9, 5, {ExclusionReason.BLANK_ROW: 2, ExclusionReason.DUPLICATE: 2}),
        Account(InputType.IMAGE, 4, 3, {ExclusionReason.MISSING_IMAGE: 1}),
        Account(
            InputType.LABEL,
            7,
            2,
            {ExclusionReason.DUPLICATE: 2, ExclusionReason.MISSING_IMAGE: 2, ExclusionReason.UNKNOWN_CLASS: 1},
        ),
    ]
