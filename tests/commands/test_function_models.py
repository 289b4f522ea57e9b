import json
import threading
import time

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from support.references import compute_pycocotools_metrics
from support.toy_models import save_image

import auditor
from auditor.adapters.preprocessing import Preprocessor
from auditor.core.errors import ModelError, ParameterError
from auditor.demo_data import DETECTOR_PATH
from auditor.identification.identify import ModelOptions, identify_model, open_model

OPTIONS = {"effort": "quick", "progress": False}


def compute_quadrant_logits(images):
    return [[image[y : y + 32, x : x + 32].mean() / 20 for x, y in ((0, 0), (32, 0), (0, 32))] for image in images]


def compute_quadrant_probabilities(images):
    exponentials = np.exp(compute_quadrant_logits(images))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def demo_detector():
    options = ModelOptions()
    return identify_model(open_model(DETECTOR_PATH, options), options).model


@pytest.mark.parametrize("function", [compute_quadrant_logits, compute_quadrant_probabilities])
def test_audit_counts_injected_confusion_of_function(function, quadrant_dataset_path, tmp_path):
    record = auditor.audit(function, quadrant_dataset_path, tmp_path / "out", names=list("abc"), **OPTIONS)

    assert (record.metrics["top1"], record.metrics["recall/b"]) == (0.9, 0.7)
    assert {"explanations", "robustness"} <= {section.check for section in record.sections}
    assert record.provenance.models[0].sha256 == ""
    assert record.provenance.command == ""


@pytest.mark.parametrize("result_format", ["mapping", "rows"])
def test_audit_of_detector_function_agrees_with_pycocotools(result_format, demo_detector, scenes, tmp_path):
    def detect(images):
        for detections in map(demo_detector.detect_objects, images):
            columns = {"boxes": detections.boxes_xyxy, "scores": detections.scores, "labels": detections.labels}
            yield columns if result_format == "mapping" else np.column_stack(list(columns.values()))

    def run_model(images):
        return list(detect(images))

    auditor.predict(DETECTOR_PATH, scenes, tmp_path / "results.json", recipe=demo_detector.recipe, progress=False)
    checks = "errors,explanations" if result_format == "mapping" else "errors"
    names = demo_detector.class_names

    record = auditor.audit(run_model, scenes, tmp_path / "out", names=names, checks=checks, **OPTIONS)

    expected = compute_pycocotools_metrics(scenes, tmp_path / "results.json")
    assert expected["AP50"] > 0.7
    assert {key: record.metrics[key] for key in expected} == pytest.approx(expected, abs=2e-4)


def test_audit_passes_each_image_unchanged_and_one_call_at_a_time(quadrant_dataset_path, tmp_path):
    lock = threading.Lock()
    received = set()

    def classify(images):
        assert lock.acquire(blocking=False)
        time.sleep(0.001)
        received.update(image.tobytes() for image in images)
        lock.release()
        return compute_quadrant_logits(images)

    Image.fromarray(np.random.default_rng(0).integers(0, 256, (67, 91, 3), np.uint8)).save(
        quadrant_dataset_path / "a/noise.png"
    )

    auditor.audit(classify, quadrant_dataset_path, tmp_path / "out", checks="data", **OPTIONS)

    assert {Image.open(path).tobytes() for path in quadrant_dataset_path.glob("*/*.png")} <= received


def test_audit_does_not_reuse_results_of_another_function_with_the_same_name(quadrant_dataset_path, tmp_path):
    options = {"names": list("abc"), "checks": "data", **OPTIONS}
    accuracies = [
        auditor.audit(function, quadrant_dataset_path, tmp_path / "out", **options).metrics["top1"]
        for function in (lambda images: compute_quadrant_logits(images), lambda images: [[9, 0, 0]] * len(images))
    ]

    assert accuracies == pytest.approx([0.9, 1 / 3])


def test_policy_does_not_pass_nondeterministic_function(quadrant_dataset_path, tmp_path):
    generator = np.random.default_rng(0)
    (tmp_path / "policy.toml").write_text("[min]\ntop1 = 0.5\n")

    def classify(images):
        return compute_quadrant_logits(images) + generator.normal(size=(len(images), 3))

    record = auditor.audit(
        classify, quadrant_dataset_path, tmp_path / "out", checks="data", policy=tmp_path / "policy.toml", **OPTIONS
    )

    assert [rule.status for rule in record.policy.rules] == ["not assessed"]


@pytest.mark.parametrize(
    "function",
    [
        lambda images: 1 / 0,
        lambda images: None,
        lambda images: [1.0, 2.0, 3.0],
        lambda images: {"boxes": [], "scores": [], "labels": []},
        lambda images: [{"boxes": [[0, 0, 1, 1]], "scores": [0.5, 0.5], "labels": [0]}],
        lambda images: [{"boxes": [[0, 0, 1, 1]], "scores": [0.5], "labels": ["cat"]}],
        lambda images: [np.zeros((2, 5))],
        lambda images: [{"boxes": np.ones((4, 2)), "scores": [0.5, 0.5], "labels": [0, 0]}],
        lambda images: [{"boxes": [[0, 0, 1, 1]], "scores": [0.5], "labels": [0], "masks": images[0][..., :1] > 9}],
    ],
)
def test_audit_rejects_function_that_breaks_the_contract(function, quadrant_dataset_path, tmp_path):
    with pytest.raises(ModelError):
        auditor.audit(function, quadrant_dataset_path, tmp_path / "out", **OPTIONS)


def test_audit_rejects_recipe_for_function(quadrant_dataset_path, tmp_path):
    with pytest.raises(ParameterError):
        auditor.audit(compute_quadrant_logits, quadrant_dataset_path, tmp_path / "out", recipe="imagenet", **OPTIONS)


def test_explain_finds_the_region_that_a_function_reads(solid_image_path, tmp_path):
    def classify(images):
        return [[image[80:112, 16:48].mean() / 30, 4] for image in images]

    auditor.explain(classify, solid_image_path, tmp_path / "out", labels=0, queries=300, progress=False)

    saliency_map = np.load(tmp_path / "out/saliency.npz")["maps"][0]
    row, column = np.unravel_index(saliency_map.argmax(), saliency_map.shape)
    assert 80 <= row < 112
    assert 16 <= column < 48
    assert json.loads((tmp_path / "out/explain.json").read_text())["provenance"]["models"][0]["name"] == "classify()"


def test_predict_retains_the_masks_of_a_function(solid_image_path, tmp_path):
    mask = np.zeros((128, 128), bool)
    mask[np.tril_indices(50)] = True

    def segment(images):
        return [{"boxes": [[0, 0, 50, 50]], "scores": [0.9], "labels": [0], "masks": mask[None, None]}]

    (row,) = auditor.predict(segment, solid_image_path.parent, tmp_path / "results.json", progress=False)

    assert np.array_equal(coco_mask.decode(row["segmentation"]), mask)


def test_predict_retains_the_oriented_boxes_of_a_function(solid_image_path, tmp_path):
    def detect(images):
        return [{"oriented_boxes": [[60, 50, 40, 10, np.pi / 2]], "scores": [0.9], "labels": [0]}]

    (row,) = auditor.predict(detect, solid_image_path.parent, tmp_path / "results.json", progress=False)

    corners = sorted(np.reshape(row["poly"], (4, 2)).round(2).tolist())
    assert corners == [[55, 30], [55, 70], [65, 30], [65, 70]]


def audit_encoded_scores(tmp_path, scores_by_class, policy_text):
    """Audit a function that reads its two scores from an image's first pixel. A score of 2 stands for NaN."""

    def classify(images):
        values = np.array([image[0, 0, :2] for image in images]) / 100
        return np.where(values == 2, np.nan, np.where((values > 1).any(axis=1, keepdims=True), 0.5, values))

    generator = np.random.default_rng(1)
    for class_name, rows in scores_by_class.items():
        for index, scores in enumerate(rows):
            image = generator.integers(0, 256, (16, 16, 3), np.uint8)
            image[0, 0, :2] = np.round(np.multiply(scores, 100))
            save_image(tmp_path / "data" / class_name / f"{index:02}.png", image)
    (tmp_path / "policy.toml").write_text(policy_text)
    options = {"names": ["a", "b"], "checks": "data", "policy": tmp_path / "policy.toml", **OPTIONS}
    return auditor.audit(classify, tmp_path / "data", tmp_path / "out", **options)


@pytest.mark.parametrize(("false_positive_count", "expected_status"), [(8, "failed"), (1, "not assessed")])
def test_policy_does_not_pass_multi_label_function_whose_first_scores_sum_to_one(
    false_positive_count, expected_status, tmp_path
):
    scores = {"a": [(0.99, 0.01)] * 3 + [(0.99, 0.9)] * false_positive_count, "b": [(0.01, 0.99)] * 14}

    record = audit_encoded_scores(tmp_path, scores, '[min]\n"precision/b" = 0.95')

    assert [rule.status for rule in record.policy.rules] == [expected_status]


def test_audit_does_not_count_failed_inference_as_a_true_negative(tmp_path):
    scores = {"a": [(0.9, 0.1)] * 6 + [(2, 2)] * 2, "b": [(0.1, 0.9)] * 4}

    record = audit_encoded_scores(tmp_path, scores, '[min]\n"specificity/b" = 0.9\nauroc = 0.9')

    assert [record.metrics[key] for key in ("specificity/b", "auroc/b", "auroc/a")] == [6 / 8] * 3
    assert {rule.status for rule in record.policy.rules} == {"failed"}


def test_latency_of_function_excludes_the_conversion_of_images(tmp_path, monkeypatch):
    normalize_planes = Preprocessor.normalize_planes
    monkeypatch.setattr(
        Preprocessor, "normalize_planes", lambda *arguments: time.sleep(0.03) or normalize_planes(*arguments)
    )

    record = audit_encoded_scores(tmp_path, {"a": [(0.9, 0.1)] * 2, "b": [(0.1, 0.9)] * 2}, "[max]\nlatency_ms = 20")

    assert record.policy.passed


def test_max_drop_does_not_judge_a_multi_label_candidate_by_its_top_class(quadrant_dataset_path, tmp_path):
    (tmp_path / "policy.toml").write_text('[max_drop]\ntop1 = 0.01\n"recall/a" = 0.01\n')

    def score_below_threshold(images):
        return 0.4 * compute_quadrant_probabilities(images)

    models = [compute_quadrant_probabilities, score_below_threshold]
    options = {"names": list("abc"), "policy": tmp_path / "policy.toml", **OPTIONS}

    record = auditor.compare(models, quadrant_dataset_path, tmp_path / "out", **options)

    assert {rule.key: rule.status for rule in record.policy.rules} == {"top1": "passed", "recall/a": "not assessed"}
