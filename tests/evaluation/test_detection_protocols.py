"""COCO's and LVIS's keys follow their owners' protocols, and the other metrics count every detection."""

import copy
import json

import numpy as np
import pytest
from support.datasets import build_coco
from support.detection_metrics import (
    ANNOTATION_FILE_NAME,
    RESULTS_FILE_NAME,
    CocoData,
    audit_coco_results,
    generate_random_coco,
)
from support.references import compute_pycocotools_metrics


def build_grid_data(object_count, detected_count, image_count=2):
    """Each image has a grid of objects of one class, of which the first `detected_count` are detected exactly."""
    annotations = [
        {"image_id": image_id, "category_id": 1, "bbox": [index % 20 * 50, index // 20 * 50, 40, 40], "area": 1600}
        for image_id in range(image_count)
        for index in range(object_count)
    ]
    results = [
        {**entry, "score": 0.99 - index / 10_000}
        for index, entry in enumerate(annotations)
        if index % object_count < detected_count
    ]
    file_names = {image_id: f"{image_id}.jpg" for image_id in range(image_count)}
    annotations = [{**entry, "iscrowd": 0} for entry in annotations]
    return CocoData(build_coco(file_names, annotations, ["cell"], image_size=(1000, 1000)), results)


def generate_federated_coco(seed):
    ground_truth, results = generate_random_coco(seed)
    rng = np.random.default_rng(seed)
    annotations = ground_truth["annotations"]
    for annotation in annotations:
        annotation["iscrowd"] = 0
    for image in ground_truth["images"]:
        present_ids = {entry["category_id"] for entry in annotations if entry["image_id"] == image["id"]}
        image["not_exhaustive_category_ids"] = [index for index in sorted(present_ids) if rng.random() < 0.3]
        image["neg_category_ids"] = [index for index in range(1, 6) if index not in present_ids and rng.random() < 0.5]
    return CocoData(ground_truth, results)


def compute_reference_metrics(directory):
    return compute_pycocotools_metrics(directory / ANNOTATION_FILE_NAME, directory / RESULTS_FILE_NAME)


def test_detection_limit_applies_only_to_coco_keys(tmp_path):
    record = audit_coco_results(tmp_path, build_grid_data(300, 300))

    assert record.metrics["AP"] == pytest.approx(compute_reference_metrics(tmp_path)["AP"], abs=1e-6)
    assert record.metrics["AR100"] == pytest.approx(1 / 3, abs=1e-6)
    for key in ("recall", "recall/cell", "AP50/cell", "AP_uncapped", "AP50_uncapped"):
        assert record.metrics[key] == 1
    assert record.metrics["cost_miss"] == 0
    assert not [finding for finding in record.findings if finding.check in ("accuracy", "errors")]


def test_ignore_flag_applies_to_all_but_coco_keys(tmp_path):
    coco_data = build_grid_data(3, 2, image_count=6)
    for annotation in coco_data.ground_truth["annotations"][2::3]:
        annotation["ignore"] = 1

    record = audit_coco_results(tmp_path, coco_data)

    expected = compute_reference_metrics(tmp_path)
    assert {key: record.metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert record.metrics["AP"] < 0.7
    assert (record.metrics["recall"], record.metrics["AP_uncapped"], record.metrics["cost_miss"]) == (1, 1, 0)


@pytest.mark.parametrize("seed", range(2))
def test_federated_ap_equals_coco_ap_with_crowd_over_each_unverified_class(tmp_path, seed):
    coco_data = generate_federated_coco(seed)

    record = audit_coco_results(tmp_path, coco_data)

    ground_truth = copy.deepcopy(coco_data.ground_truth)
    annotations = ground_truth["annotations"]
    for image in ground_truth["images"]:
        present_ids = {entry["category_id"] for entry in annotations if entry["image_id"] == image["id"]}
        verified_ids = present_ids.union(image["neg_category_ids"]).difference(image["not_exhaustive_category_ids"])
        for category_id in set(range(1, 6)) - verified_ids:
            crowd = {"bbox": [0, 0, 9000, 9000], "area": 1, "iscrowd": 1, "id": len(annotations) + 1}
            annotations.append({"image_id": image["id"], "category_id": category_id, **crowd})
    plain_ap = compute_reference_metrics(tmp_path)["AP"]
    (tmp_path / ANNOTATION_FILE_NAME).write_text(json.dumps(ground_truth))
    expected = compute_reference_metrics(tmp_path)
    assert {key: record.metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert record.metrics["AP"] > plain_ap


def test_federated_limit_is_300_detections_per_image(tmp_path):
    coco_data = build_grid_data(400, 400)
    for image in coco_data.ground_truth["images"]:
        image |= {"not_exhaustive_category_ids": [], "neg_category_ids": []}

    metrics = audit_coco_results(tmp_path, coco_data).metrics

    assert metrics["AP"] == pytest.approx(76 / 101, abs=1e-6)
    assert metrics["recall"] == 1
