"""Audits of results with masks, from the files to the gate."""

import json

import numpy as np
import pytest
from support.datasets import build_coco
from support.detection_metrics import CocoData, audit_coco_results
from support.shape_datasets import IMAGE_SIZE, encode_polygons

import auditor

CLASS_NAMES = ["cat", "dog", "bird"]


def build_triangles(inverted_class_name=None, has_label_masks=True):
    """Every box is exact. The masks of `inverted_class_name` cover the other half of their box."""
    rng = np.random.default_rng(0)
    annotations = []
    results = []
    for image_id in range(1, 31):
        for category_id, class_name in enumerate(CLASS_NAMES, 1):
            x, y = rng.integers(0, 70, 2).tolist()
            entry = {"image_id": image_id, "category_id": category_id, "bbox": [x, y, 40, 40]}
            triangle = [x + 40, y, x, y + 40, x, y]
            annotations.append(entry | {"segmentation": [triangle] if has_label_masks else []})
            detected = [*triangle[:4], x + 40, y + 40] if class_name == inverted_class_name else triangle
            results.append(entry | {"segmentation": encode_polygons([detected]), "score": rng.uniform(0.6, 1)})
    file_names = {image_id: f"{image_id}.jpg" for image_id in range(1, 31)}
    return CocoData(build_coco(file_names, annotations, CLASS_NAMES, image_size=IMAGE_SIZE), results)


def test_audit_finds_class_whose_masks_fail_inside_correct_boxes(tmp_path):
    record = audit_coco_results(tmp_path, build_triangles("dog"))

    expected = {"AP": 1, "AP50/dog": 1, "AP_mask": 2 / 3, "AP50_mask/dog": 0, "AP_mask/cat": 1, "recall": 2 / 3}
    assert {key: record.metrics[key] for key in expected} == pytest.approx(expected)
    assert record.intervals["AP_mask"][0] < 2 / 3 < record.intervals["AP_mask"][1]
    findings = {finding.code: finding for finding in record.findings}
    assert findings["weak_classes"].evidence.classes == ("dog",)


@pytest.mark.parametrize("has_label_masks", [True, False])
def test_policy_on_mask_ap_passes_only_on_masks(tmp_path, has_label_masks):
    ground_truth, results = build_triangles(has_label_masks=has_label_masks)
    (tmp_path / "labels.json").write_text(json.dumps(ground_truth))
    (tmp_path / "results.json").write_text(json.dumps(results))
    (tmp_path / "policy.toml").write_text("[min]\nAP_mask = 0.5\n")

    record = auditor.audit(
        tmp_path / "results.json",
        tmp_path / "labels.json",
        tmp_path / "output",
        policy=tmp_path / "policy.toml",
        progress=False,
    )

    assert record.policy.passed is has_label_masks
    assert ("shapes_not_evaluated" in {finding.code for finding in record.findings}) is not has_label_masks


def test_labels_without_masks_do_not_excuse_wrong_masks_of_other_classes(tmp_path):
    coco_data = build_triangles("dog")
    for annotation in coco_data.ground_truth["annotations"]:
        if annotation["category_id"] == 3:
            annotation["segmentation"] = []

    record = audit_coco_results(tmp_path, coco_data)

    assert [record.metrics[f"recall/{name}"] for name in CLASS_NAMES] == [1, 0, 1]
    assert not [key for key in record.metrics if "_mask" in key]
    assert "shapes_not_evaluated" in {finding.code for finding in record.findings}
