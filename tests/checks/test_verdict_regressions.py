"""Audits in which a faulty model could pass, or a correct one could get a finding."""

import numpy as np
import pytest
from support.synthetic_audits import (
    CAR_XYWH,
    CLASS_NAMES,
    IMAGE_COUNT,
    PERSON_XYWH,
    audit_detections,
    audit_random_detections,
    build_box_entries,
    build_coco_document,
    build_color_recipe,
    run_quick_audit,
    save_color_classifier,
    select_findings,
    write_json,
    write_square_dataset,
    write_text,
)
from support.toy_models import (
    SIDE,
    make_solid_image,
    save_image,
    save_model,
    save_region_detector,
)

import auditor


@pytest.mark.parametrize(("score_excess", "expected_codes"), [(0, []), (0.25, ["overconfident_scores"])])
def test_calibration_recovers_injected_error(tmp_path, score_excess, expected_codes):
    record = audit_random_detections(
        tmp_path, lambda image_id, score, rng: rng.random() < score - score_excess, lambda rng: rng.uniform(0.3, 1)
    )

    assert record.metrics["calibration_error"] == pytest.approx(score_excess, abs=0.05)
    assert [finding.code for finding in select_findings(record, "calibration")] == expected_codes


def test_robustness_finds_brightness_classifier_sensitive_to_darkness_only(tmp_path):
    for image_id, (class_name, level) in enumerate([("dim", 70), ("lit", 170)] * 20):
        save_image(tmp_path / "data" / class_name / f"{image_id}.png", make_solid_image(SIDE, SIDE, level + image_id))
    text = f"""classifier (float[1,3,{SIDE},{SIDE}] image) => (float[1,2] logits) {{
        means = ReduceMean<axes=[2, 3], keepdims=0>(image)
        logits = Gemm(means, weights, bias) }}"""
    model_path = save_model(tmp_path / "model.onnx", text, weights=[[0.0, 2]] * 3, bias=[2.0, 0])

    record = auditor.audit(
        model_path, tmp_path / "data", tmp_path / "output", recipe="imagenet", names=["dim", "lit"], checks="robustness"
    )

    (finding,) = select_findings(record, "robustness")
    assert "darkness" in finding.title
    assert "blur" not in finding.title
    assert record.metrics["robustness/darkness/mild"] == 0.5
    assert record.metrics["robustness/blur/severe"] == 1


def test_inconclusive_context_check_does_not_pass_policy_rule(tmp_path):
    policy_path = write_text(tmp_path / "policy.toml", '[findings]\nminor = 0\nchecks = ["context"]')
    detections = build_box_entries(CAR_XYWH) + build_box_entries(PERSON_XYWH, 2)

    record = audit_detections(tmp_path, detections, policy=policy_path)

    assert [rule.status for rule in record.policy.rules] == ["not assessed"]


def test_shortcuts_ignores_object_that_is_always_in_one_corner(tmp_path):
    def list_squares(image_id):
        return [(0, 1 + image_id % 3, 2, 14) if image_id % 2 else (1, 22 + image_id % 5, 24, 14)]

    data_path = write_square_dataset(tmp_path, CLASS_NAMES[:2], list_squares)
    model_path = save_color_classifier(tmp_path / "model.onnx", 2, 80.0)
    recipe = build_color_recipe(CLASS_NAMES[:2])

    record = auditor.audit(model_path, data_path, tmp_path / "output", recipe=recipe, checks="shortcuts")

    assert "shortcuts" in [section.check for section in record.sections]
    assert select_findings(record, "shortcuts") == []


def test_shortcuts_does_not_treat_a_part_of_identical_objects_as_serious(tmp_path):
    for image_id in range(IMAGE_COUNT):
        image = np.random.default_rng(image_id).normal(40, 8, (SIDE, SIDE, 3))
        image[16:48, 16:48] = 120
        image[16:48, 16:21] = 240
        save_image(tmp_path / f"{image_id}.png", image)
    polygon = [16, 16, 48, 16, 48, 48, 16, 48]
    annotations = [entry | {"segmentation": [polygon]} for entry in build_box_entries([16, 16, 32, 32])]
    data_path = write_json(tmp_path / "labels.json", build_coco_document(annotations, ["cat"], "png", SIDE))
    model_path = save_region_detector(tmp_path / "model.onnx", [(16, 16, 48, 48)], [(16, 20, 20, 28)])

    record = auditor.audit(model_path, data_path, tmp_path / "output", recipe="yolov8", checks="shortcuts")

    assert "shortcuts" in [section.check for section in record.sections]
    assert {finding.severity for finding in select_findings(record, "shortcuts")} <= {"minor"}


def test_context_finds_no_dependence_when_control_occludes_competing_class(tmp_path):
    def list_squares(image_id):
        top = 22 + image_id % 7
        return [(1, 4, top, 10), (0, 26, top, 12), (2, 48, top, 12)]

    data_path = write_square_dataset(tmp_path, CLASS_NAMES, list_squares)
    model_path = save_color_classifier(tmp_path / "model.onnx", 3, 60.0)
    recipe = build_color_recipe(CLASS_NAMES, "softmax")

    record = auditor.audit(model_path, data_path, tmp_path / "output", recipe=recipe, checks="context")

    assert record.metrics["context_drop/cat/dog"] <= 0
    assert not [finding for finding in record.findings if finding.code == "context_dependence"]


def test_single_class_missed_in_dark_images_appears_in_every_check(tmp_path):
    data_path = write_square_dataset(
        tmp_path,
        ["fire"],
        lambda image_id: [(0, image_id % 40, 9, 14)] if image_id % 2 else [],
        lambda image_id: 0.25 if image_id >= 36 else 1,
    )
    model_path = save_color_classifier(tmp_path / "model.onnx", 1, 120.0, activation_threshold=1.2)

    record = run_quick_audit(tmp_path, model_path, data_path, recipe=build_color_recipe(["fire"]))

    assert record.metrics["recall/brightness=dark"] == 0
    assert record.metrics["recall/brightness=medium"] == 1
    assert record.metrics["robustness/darkness/moderate"] < 0.9
    (section,) = (section for section in record.sections if section.check == "explanations")
    assert section.blocks[0].examples[0].title == "fire was not predicted"
