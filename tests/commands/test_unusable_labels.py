"""`audit` with image-level labels that conflict, are placeholders or are unknown."""

import json

import numpy as np
import pytest
from support.photos import draw_photo
from support.synthetic_audits import build_color_recipe, save_color_classifier
from support.toy_models import save_image

import auditor
from auditor.core.errors import DataError
from auditor.datasets import read_dataset
from auditor.datasets.unusable_labels import drop_rare_conflicts

COLOR_NAMES = ("red", "green", "blue")
IMAGE_COUNT = 60


@pytest.fixture
def audit_table(tmp_path):
    """Return a function that audits a perfect classifier on a table. Image `i` has the color `i % 3`."""
    model_path = save_color_classifier(tmp_path / "model.onnx", 3, gain=20)
    for index in range(IMAGE_COUNT):
        pixels = np.array(draw_photo(index, 64, 64).convert("L").convert("RGB")) // 3
        pixels[..., index % 3] += 160
        save_image(tmp_path / f"data/{index}.png", pixels)

    def run_audit(header, rows, policy_text, activation="softmax", names=COLOR_NAMES, checks="accuracy"):
        (tmp_path / "data/labels.csv").write_text("\n".join([header, *rows]))
        (tmp_path / "policy.toml").write_text(policy_text)
        return auditor.audit(
            model_path,
            tmp_path / "data",
            out=tmp_path / "output",
            policy=tmp_path / "policy.toml",
            checks=checks,
            recipe=build_color_recipe(names, activation),
            progress=False,
        )

    return run_audit


def build_label_rows(count=IMAGE_COUNT, offset=0, names=COLOR_NAMES):
    return [f"{index}.png,{names[(index + offset) % 3]}" for index in range(count)]


def list_statuses(record):
    return [rule.status for rule in record.policy.rules]


@pytest.mark.parametrize(
    ("header", "second_row_offset", "expected_status"),
    [("image,label", 1, "not assessed"), ("image,label", 0, "passed"), ("image,labels", 1, "passed")],
)
def test_audit_counts_conflicting_rows_as_lost(audit_table, header, second_row_offset, expected_status):
    record = audit_table(header, build_label_rows() + build_label_rows(20, second_row_offset), "[min]\ntop1 = 0.9")

    assert list_statuses(record) == [expected_status]


def test_audit_rejects_table_in_which_every_image_conflicts(audit_table):
    with pytest.raises(DataError):
        audit_table("image,label", build_label_rows() + build_label_rows(offset=1), "[min]\ntop1 = 0.9")


def test_audit_keeps_one_row_for_each_label_for_multi_label_classifier(audit_table):
    record = audit_table("image,label", build_label_rows() + build_label_rows(20, 1), "[min]\nimages = 60", "sigmoid")

    assert record.policy.passed


def test_top1_rule_counts_differing_rows_as_errors_for_multi_label_classifier(audit_table):
    record = audit_table("image,label", build_label_rows() + build_label_rows(20, 1), "[min]\ntop1 = 0.9", "sigmoid")

    assert list_statuses(record) == ["not assessed"]


@pytest.mark.parametrize(("conflict_count", "expected_count"), [(0, 60), (2, 58), (20, 60)])
def test_drop_rare_conflicts_keeps_multi_label_table(tmp_path, conflict_count, expected_count):
    path = tmp_path / "labels.csv"
    path.write_text("\n".join(["image,label", *build_label_rows(), *build_label_rows(conflict_count, 1)]))

    assert len(drop_rare_conflicts(read_dataset(path, require_images=False)).samples) == expected_count


def test_audit_does_not_score_placeholder_class(audit_table):
    rows = [*build_label_rows(IMAGE_COUNT - 1), f"{IMAGE_COUNT - 1}.png,Unlabeled"]

    record = audit_table("image,label", rows, '[min]\nbalanced_accuracy = 0.9\n"recall/*" = 0.9')

    assert record.metrics["images"] == IMAGE_COUNT - 1
    assert list_statuses(record) == ["passed"] * 4
    assert not [finding for finding in record.findings if finding.severity in ("critical", "major")]


def test_audit_scores_placeholder_class_that_model_has(audit_table):
    names = ("red", "green", "Unlabeled")

    record = audit_table("image,label", build_label_rows(names=names), '[min]\n"recall/*" = 0.9', names=names)

    assert record.metrics["recall/Unlabeled"] == 1


@pytest.mark.parametrize("unknown_cell", ["", "-1"])
def test_audit_does_not_count_unknown_cell_as_negative(audit_table, unknown_cell):
    cell_rows = [[str(int(index % 3 == column)) for column in range(3)] for index in range(IMAGE_COUNT)]
    cell_rows[1] = ["1", "1", "0"]  # The table is multi-label.
    for cells in cell_rows[2::6]:
        cells[2] = unknown_cell
    rows = [f"{index}.png,{','.join(cells)}" for index, cells in enumerate(cell_rows)]

    record = audit_table("image,red,green,blue", rows, '[min]\n"AP/blue" = 0.9', "sigmoid")

    assert record.metrics["AP/blue"] == 1
    assert list_statuses(record) == ["not assessed"]


def test_findings_rule_passes_on_uniform_sample(audit_table):
    record = audit_table(
        "image,label", build_label_rows(), '[findings]\nmajor = 0\nchecks = ["slices"]', checks="slices"
    )

    assert len([key for key in record.metrics if key.startswith("top1/brightness=")]) == 1
    assert record.policy.passed


@pytest.mark.parametrize(
    ("policy_line", "expected_statuses"),
    [
        ('"top1/brightness=*" = 0.9', ["passed"]),
        ('"top1/*" = 0.9', ["passed"]),
        ('"top1/brightness=dark" = 0.9', ["not assessed"]),
        ('"top1/size=*" = 0.9', ["not assessed"]),
        ("top1_shared = 0.9", ["passed"]),
        ("AP_shared = 0.9", ["not assessed"]),
    ],
)
def test_policy_requires_only_metrics_that_apply(audit_table, policy_line, expected_statuses):
    record = audit_table("image,label", build_label_rows(), f"[min]\n{policy_line}", checks="slices")

    assert list_statuses(record) == expected_statuses


def test_wildcard_keeps_empty_slices_if_images_are_lost(audit_table):
    rows = [*build_label_rows(), "missing.png,red"]

    record = audit_table("image,label", rows, '[min]\n"top1/brightness=*" = 0.9', checks="slices")

    assert list_statuses(record) == ["not assessed", "not assessed", "passed"]


def test_top1_rule_does_not_pass_on_binary_task(audit_table):
    rows = [f"{index}.png,{int(index % 12 == 0)}" for index in range(IMAGE_COUNT)]

    record = audit_table("image,red", rows, "[min]\ntop1 = 0.9", "sigmoid")

    assert record.metrics["top1"] == 1
    assert list_statuses(record) == ["not assessed"]


def test_ap_rule_does_not_pass_without_negatives(audit_table):
    rows = [f"{index}.png,1,{int(index % 3 == 1)},{int(index % 3 == 2)}" for index in range(IMAGE_COUNT)]

    record = audit_table("image,red,green,blue", rows, '[min]\n"AP/*" = 0.9', "sigmoid")

    assert [rule.key for rule in record.policy.rules if rule.status != "passed"] == ["AP/red"]


@pytest.mark.parametrize(("offset", "expected_status"), [(0, "passed"), (1, "failed")])
def test_audit_omits_unverified_open_images_labels(audit_table, offset, expected_status):
    # The first half of the images has only a verified negative, and the second only a verified positive.
    rows = [
        f"{index},verification,{COLOR_NAMES[(index + offset) % 3]},1"
        if index >= IMAGE_COUNT // 2
        else f"{index},verification,{COLOR_NAMES[(index + 1 - offset) % 3]},0"
        for index in range(IMAGE_COUNT)
    ]

    record = audit_table("ImageID,Source,LabelName,Confidence", rows, "[min]\nmAP = 0.9", "sigmoid")

    assert list_statuses(record) == [expected_status]


def test_audit_does_not_match_classes_by_common_prefix_before_comma(audit_table):
    dataset_names = ('"Pepper, bell: spot"', '"Pepper, bell: healthy"', "Potato")
    model_names = ("Pepper, bell leaf: spot", "Pepper, bell leaf: healthy", "Potato, spud")

    record = audit_table("image,label", build_label_rows(names=dataset_names), "[min]\ntop1 = 0", names=model_names)

    (finding,) = (finding for finding in record.findings if finding.code == "unmatched_dataset_classes")
    assert finding.evidence.classes == ("Pepper, bell: healthy", "Pepper, bell: spot")


def test_compare_excludes_placeholder_and_conflicting_labels(audit_table, tmp_path):
    rows = [*build_label_rows(IMAGE_COUNT - 1), f"{IMAGE_COUNT - 1}.png,Unlabeled", *build_label_rows(2, 1)]
    (tmp_path / "data/labels.csv").write_text("\n".join(["image,label", *rows]))
    recipe = build_color_recipe(COLOR_NAMES, "softmax")

    record = auditor.compare(
        [tmp_path / "model.onnx"] * 2,
        tmp_path / "data",
        tmp_path / "output",
        effort="quick",
        recipe=recipe,
        progress=False,
    )

    assert [model.metrics["balanced_accuracy"] for model in record.models] == [1, 1]


def test_repeated_coco_images_give_minor_finding(audit_table, tmp_path):
    images = [{"id": index, "file_name": f"{index % 30}.png"} for index in range(IMAGE_COUNT)]
    annotations = [
        {"id": index, "image_id": index, "category_id": index % 3, "bbox": [index % 30, 4, 20, 30]}
        for index in range(IMAGE_COUNT)
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(COLOR_NAMES)]
    path = tmp_path / "data/labels.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    recipe = build_color_recipe(COLOR_NAMES, "softmax")

    record = auditor.audit(
        tmp_path / "model.onnx", path, tmp_path / "output", checks="accuracy", recipe=recipe, progress=False
    )

    assert [finding.severity for finding in record.findings if finding.code == "data_problems"] == ["minor"]


@pytest.mark.parametrize(
    ("first_flag", "second_flag", "expected_status"), [(0, 1, "passed"), (0, 0, "failed"), (1, 1, "not assessed")]
)
def test_audit_omits_difficult_objects_for_multi_label_classifier(
    audit_table, tmp_path, first_flag, second_flag, expected_status
):
    for index in range(IMAGE_COUNT):
        box = f"<bndbox><xmin>{index % 20}</xmin><ymin>2</ymin><xmax>{30 + index % 31}</xmax><ymax>50</ymax></bndbox>"
        # A third of the images have a second object, which the model does not see.
        flags = (first_flag, second_flag) if index < 20 else (first_flag,)
        objects = "".join(
            f"<object><name>{COLOR_NAMES[(index + offset) % 3]}</name><difficult>{flag}</difficult>{box}</object>"
            for offset, flag in enumerate(flags)
        )
        (tmp_path / f"data/{index}.xml").write_text(f"<annotation>{objects}</annotation>")
    (tmp_path / "policy.toml").write_text("[min]\nmAP = 0.98")
    options = {"recipe": build_color_recipe(COLOR_NAMES), "policy": tmp_path / "policy.toml", "checks": "accuracy"}

    record = auditor.audit(tmp_path / "model.onnx", tmp_path / "data", tmp_path / "output", progress=False, **options)

    assert list_statuses(record) == [expected_status]
