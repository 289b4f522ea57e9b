"""Duplicates, leakage and unusable labels cannot carry a model through its policy."""

import shutil

import numpy as np
import pytest
from support.synthetic_audits import REGIONS_XYXY, run_quick_audit, write_text
from support.toy_models import SIDE, save_image, save_region_classifier

CLASS_NAMES = ["a", "b"]


@pytest.fixture
def write_image(tmp_path):
    """Write a distinct image of the class `label` to a split. The model predicts `shown_class` for it."""
    rng = np.random.default_rng(0)

    def write(split, name, label, shown_class):
        left, top, right, bottom = REGIONS_XYXY[shown_class]
        pixels = rng.integers(0, 120, (SIDE // 4, SIDE // 4, 3)).repeat(4, axis=0).repeat(4, axis=1)
        pixels[top:bottom, left:right] += 120
        return save_image(tmp_path / "data" / split / CLASS_NAMES[label] / f"{name}.png", pixels)

    return write


def audit_policy(directory, policy_text, **overrides):
    model_path = save_region_classifier(directory / "model.onnx", REGIONS_XYXY[:2], gain=8)
    policy_path = write_text(directory / "policy.toml", policy_text)
    options = {"recipe": "imagenet", "names": CLASS_NAMES, "checks": "accuracy", "policy": policy_path}
    record = run_quick_audit(directory, model_path, directory / "data", **options | overrides)
    return record, {rule.key: rule.status for rule in record.policy.rules}


def test_copies_of_easy_images_do_not_lift_a_rule(tmp_path, write_image):
    for index in range(20):
        path = write_image("test", index, index % 2, (index + (index < 4)) % 2)
        for copy_index in range(4 if index >= 4 else 0):
            shutil.copy(path, path.with_stem(f"{index}-{copy_index}"))

    record, statuses = audit_policy(tmp_path, "[min]\ntop1 = 0.9\nimages = 50\nbalanced_accuracy = 0.75")

    assert record.metrics["top1"] == pytest.approx(80 / 84, abs=1e-5)
    assert statuses == {"top1": "not assessed", "images": "not assessed", "balanced_accuracy": "passed"}


@pytest.mark.parametrize(("leaked_count", "expected_status"), [(0, "passed"), (30, "not assessed")])
def test_training_images_do_not_lift_a_rule(tmp_path, write_image, leaked_count, expected_status):
    training_paths = [write_image("train", index, index % 2, index % 2) for index in range(30)]
    for index in range(40):
        path = write_image("test", index, index % 2, (index + (index >= 36)) % 2)
        if index < leaked_count:
            shutil.copy(training_paths[index], path)

    record, statuses = audit_policy(tmp_path, "[min]\ntop1 = 0.85")

    assert (record.metrics["top1"], record.metrics["leaked_images"]) == (0.9, leaked_count)
    assert statuses == {"top1": expected_status}


def test_no_rule_passes_if_every_image_is_training_data(tmp_path, write_image):
    for index in range(20):
        write_image("test", index, index % 2, index % 2)
    shutil.copytree(tmp_path / "data" / "test", tmp_path / "data" / "train")

    _, statuses = audit_policy(tmp_path, "[min]\ntop1 = 0.5\n[max]\nleaked_images = 0")

    assert statuses == {"top1": "not assessed", "leaked_images": "failed"}


@pytest.mark.parametrize(("class_map", "expected_status"), [({}, "not assessed"), ({"other": "b"}, "passed")])
def test_class_with_another_name_does_not_fail_the_model(tmp_path, write_image, class_map, expected_status):
    for index in range(20):
        write_image("test", index, index % 2, index % 2)

    record, statuses = audit_policy(tmp_path, "[min]\ntop1 = 0.9", names=["a", "other"], class_map=class_map)

    assert statuses == {"top1": expected_status}
    assert ("other=b" in record.policy.rules[0].reason) == (not class_map)
