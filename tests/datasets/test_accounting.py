import pytest
from support.dataset_layouts import IMAGE, build_pet_coco, format_cvat_xml, read_tree, write_tree

from auditor.datasets import Account, ExclusionReason, InputType, read_dataset
from auditor.datasets.accounting import UnbalancedAccountError
from auditor.datasets.raw import RawDataset, RawSample
from auditor.datasets.validation import validate_dataset


def test_validation_detects_image_dropped_without_reason(tmp_path):
    raw_dataset = RawDataset("custom", "classes", [RawSample("a.jpg", present_labels=["cat"])])
    raw_dataset.ledger.add_found(InputType.IMAGE, 2)
    raw_dataset.ledger.add_found(InputType.LABEL, 1)

    with pytest.raises(UnbalancedAccountError):
        validate_dataset(raw_dataset, tmp_path, require_images=False)


def test_coverage_ignores_benign_exclusions():
    account = Account(InputType.ROW, 10, 3, {ExclusionReason.BLANK_ROW: 6, ExclusionReason.MALFORMED_ROW: 1})

    assert (account.lost_count, account.coverage) == (1, 0.75)


def test_coco_accounts_give_reason_and_class_of_each_lost_label(tmp_path):
    box = {"bbox": [1, 1, 5, 5]}
    content = build_pet_coco(
        *[box] * 3,
        {"bbox": [5, 5, 0, 3]},
        box | {"category_id": 99},
        box | {"image_id": 77},
        box | {"image_id": 11, "category_id": 7},
    )
    content["images"].append({"id": 11, "file_name": "c.jpg"})

    dataset = read_tree(tmp_path, {"x.json": content, "d.jpg": IMAGE})

    reasons = ("IMPOSSIBLE_BOX", "UNKNOWN_CLASS", "UNKNOWN_IMAGE", "MISSING_IMAGE")
    assert dataset.accounts == (
        Account(InputType.FILE, 4, 3, {ExclusionReason.UNLISTED_IMAGE: 1}),
        Account(InputType.IMAGE, 3, 2, {ExclusionReason.MISSING_IMAGE: 1}),
        Account(InputType.LABEL, 7, 3, {ExclusionReason[name]: 1 for name in reasons}),
    )
    assert dataset.lost_label_counts == {"cat": 2, "dog": 1, "99": 1}


def test_csv_accounts_cover_every_row(tmp_path):
    table = "Pets\n\nimage,label,split\na.jpg,cat,val\nb.jpg,,val\nc.jpg,dog,train\nd.jpg,dog,\nimage,label,split\n"

    account = read_tree(tmp_path, {"x.csv": table}).get_account(InputType.ROW)

    assert (account.total_count, account.used_count) == (8, 1)
    assert account.excluded_counts == {
        ExclusionReason.HEADER: 3,
        ExclusionReason.BLANK_ROW: 1,
        ExclusionReason.OTHER_SPLIT: 1,
        ExclusionReason.MALFORMED_ROW: 1,
        ExclusionReason.UNLABELED_IMAGE: 1,
    }


def test_cvat_accounts_distinguish_points_from_unknown_shapes(tmp_path):
    shapes = '<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"/><points label="eye"/><bxo label="dog"/>'

    dataset = read_tree(tmp_path, {"x.xml": format_cvat_xml(shapes)})

    assert dataset.get_account(InputType.LABEL).total_count == 3
    assert dataset.lost_label_counts == {"dog": 1}


def test_exclude_images_moves_files_images_and_labels(tmp_path):
    dataset = read_tree(tmp_path, {"x.json": build_pet_coco()}).exclude_images([0], ExclusionReason.NOT_IN_RESULTS)

    assert [sample.name for sample in dataset.samples] == ["b.jpg"]
    assert [(account.used_count, account.lost_count) for account in dataset.accounts] == [(2, 1), (1, 1), (0, 2)]
    assert dataset.lost_label_counts == {"cat": 1, "dog": 1}


@pytest.mark.parametrize(
    ("extra_tree", "has_image_directory", "expected_lost_count"),
    [
        pytest.param({}, False, 1, id="nothing else lists it"),
        pytest.param({"y.csv": "image,label\nc.jpg,cat"}, False, 0, id="another table"),
        pytest.param({}, True, 0, id="specified directory"),
    ],
)
def test_image_without_row_is_lost_unless_directory_is_shared(
    tmp_path, extra_tree, has_image_directory, expected_lost_count
):
    images = {f"images/{name}": IMAGE for name in ("a.jpg", "a.png", "b.jpg", "c.jpg")}
    root = write_tree(tmp_path, images | {"x.csv": "image,label\na.jpg,cat\nb.jpg,dog"} | extra_tree)

    dataset = read_dataset(root / "x.csv", root / "images" if has_image_directory else None)

    assert dataset.get_account(InputType.IMAGE).lost_count == expected_lost_count
