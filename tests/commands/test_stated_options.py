"""Whatever the user states is obeyed or refused, and never dropped."""

import pytest
from support.synthetic_audits import (
    REGIONS_XYXY,
    audit_detections,
    build_box_entries,
    build_coco_document,
    run_quick_audit,
    write_json,
    write_region_images,
    write_text,
)
from support.toy_models import SIDE, save_region_classifier, save_region_detector

import auditor
from auditor.core.errors import ParameterError
from auditor.reports.records.serialization import read_record


def test_repeated_map_merges_the_dataset_classes(tmp_path, run_cli):
    write_region_images(tmp_path, [0] * 20)
    model_path = save_region_detector(tmp_path / "model.onnx", REGIONS_XYXY[:1], REGIONS_XYXY[:1])
    annotations = build_box_entries([0, 0, 32, 32], 1, image_ids=range(10))
    annotations += build_box_entries([0, 0, 32, 32], 2, image_ids=range(10, 20))
    data_path = write_json(tmp_path / "labels.json", build_coco_document(annotations, ["bolt", "nut"], "png", SIDE, 20))
    options = ["--recipe", "yolov8", "--map", "cat=bolt", "--map", "cat=nut", "--checks", "accuracy"]

    result = run_cli("audit", model_path, data_path, "--out", tmp_path / "out", *options)

    assert result.returncode == 0
    record = read_record(tmp_path / "out" / "audit.json")
    assert record.metrics["AP"] == record.metrics["AP/bolt + nut"] == 1
    assert record.provenance.command.endswith("--map cat=bolt --map cat=nut")


def test_repeated_single_valued_option_is_refused(run_cli):
    result = run_cli("audit", "a.onnx", "data", "--out", "out", "--policy", "strict.toml", "--policy", "lax.toml")

    assert result.returncode == 2
    assert "--policy" in result.stderr


def test_recipe_with_a_results_file_is_refused(tmp_path):
    with pytest.raises(ParameterError, match="recipe"):
        audit_detections(tmp_path, build_box_entries([10, 10, 100, 100]), recipe="yolov8")


def test_groups_select_the_slices_check(tmp_path):
    rows = "".join(f"{image_id}.jpg,{'ab'[image_id % 2]}\n" for image_id in range(60))
    groups_path = write_text(tmp_path / "groups.csv", f"image,site\n{rows}")

    record = audit_detections(tmp_path, build_box_entries([10, 10, 100, 100]), checks="accuracy", groups=groups_path)

    assert record.metrics["recall/site=a"] == 0.5


@pytest.mark.parametrize("option", ["threshold", "parts"])
def test_option_that_a_single_label_classifier_lacks_is_refused(tmp_path, option):
    write_region_images(tmp_path, [0, 1, 2] * 4)
    rows = "".join(f"{image_id}.png,{'abc'[image_id % 3]}\n" for image_id in range(12))
    data_path = write_text(tmp_path / "labels.csv", f"image,label\n{rows}")
    model_path = save_region_classifier(tmp_path / "model.onnx", REGIONS_XYXY, gain=8)
    value = {"threshold": 0.9, "parts": write_text(tmp_path / "parts.txt", "a: b\n")}[option]

    with pytest.raises(auditor.InputError, match=option):
        run_quick_audit(tmp_path, model_path, data_path, recipe="imagenet", names=list("abc"), **{option: value})
