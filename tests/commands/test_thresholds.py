"""`--threshold` for each class, and for binary classifiers."""

import json
import shlex

import numpy as np
import pytest
from support.graph_builder import GraphBuilder
from support.level_classifier import INPUT_SIDE
from support.synthetic_audits import write_text
from support.toy_models import save_image

import auditor
from auditor.demo_data import DETECTOR_PATH

POSITIVE_SCORES = (0.2, 0.35, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95)
NEGATIVE_SCORES = (0.03, 0.05, 0.08, 0.1, 0.12, 0.15, 0.25, 0.45)
RECIPE = f"""
[input]
size = [{INPUT_SIDE}, {INPUT_SIDE}]
resize = "stretch"
mean = [0, 0, 0]
std = [255, 255, 255]
[output]
decoder = "classes"
"""


@pytest.fixture(scope="module")
def results_path(scenes, tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "results.json"
    auditor.predict(DETECTOR_PATH, scenes, path, recipe="yolov8", progress=False)
    return path


@pytest.fixture
def audit_binary(tmp_path):
    """Audit a model whose logit for `sick` is linear in an image's gray level."""
    rng = np.random.default_rng(0)
    for name, scores in (("well", NEGATIVE_SCORES), ("sick", POSITIVE_SCORES)):
        for score in scores:
            level = 127.5 + 25.5 * np.log(score / (1 - score))
            pixels = level + rng.permutation(np.linspace(-20, 20, INPUT_SIDE**2)).reshape(INPUT_SIDE, -1)
            save_image(tmp_path / "data" / name / f"{score}.png", pixels.round())

    def run_audit(threshold, output_count=1, **options):
        graph = GraphBuilder()
        logit = graph.add_input("input", [1, 3, INPUT_SIDE, INPUT_SIDE]).Flatten().ReduceMean(axes=[1]) * 10.0 - 5.0
        output = logit.Sigmoid() if output_count == 1 else logit * np.array([[0.0, 1.0]])
        return auditor.audit(
            graph.save(tmp_path / "model.onnx", {"scores": output}),
            tmp_path / "data",
            tmp_path / "out",
            recipe=write_text(tmp_path / "recipe.toml", RECIPE),
            names=["well", "sick"],
            threshold=threshold,
            checks="errors",
            progress=False,
            **options,
        )

    return run_audit


def test_class_threshold_changes_only_its_class(results_path, scenes, tmp_path, run_cli):
    def run_audit(*thresholds):
        flags = [token for value in thresholds for token in ("--threshold", value)]
        assert run_cli("audit", results_path, scenes, "--out", tmp_path, "--checks", "errors", *flags).returncode == 0
        return json.loads((tmp_path / "audit.json").read_text("utf-8"))

    low, high, mixed = run_audit("0.1"), run_audit("0.9"), run_audit("0.9", "Dog=0.1")

    assert low["metrics"]["f1/dog"] == mixed["metrics"]["f1/dog"] != high["metrics"]["f1/dog"]
    assert high["metrics"]["f1/person"] == mixed["metrics"]["f1/person"] != low["metrics"]["f1/person"]
    assert shlex.join(["--threshold", "0.9", "--threshold", "Dog=0.1"]) in mixed["provenance"]["command"]


def test_classes_without_their_own_threshold_stay_in_doubt(results_path, scenes, tmp_path):
    record = auditor.audit(results_path, scenes, tmp_path, threshold={"dog": 0.1}, checks="accuracy", progress=False)

    assert "f1" in record.ranges
    assert "f1/dog" not in record.ranges


@pytest.mark.parametrize("values", [["0.3", "0.4"], ["dog=0.3", "DOG=0.4"], ["dog=high"], ["dgo=0.3"], ["dog=nan"]])
def test_invalid_thresholds_are_refused(results_path, scenes, tmp_path, run_cli, values):
    result = run_cli("audit", results_path, scenes, "--out", tmp_path, *(f"--threshold={value}" for value in values))

    assert result.returncode == 2
    assert "--threshold" in result.stderr


@pytest.mark.parametrize(
    ("threshold", "output_count", "expected_counts"),
    [(None, 1, (5, 0)), (0.3, 1, (7, 1)), (0.3, 2, (7, 1)), ({"sick": 0.3}, 2, (7, 1)), ({"well": 0.25}, 2, (3, 0))],
)
def test_threshold_sets_binary_decision(audit_binary, threshold, output_count, expected_counts):
    metrics = audit_binary(threshold, output_count).metrics

    assert (metrics["true_positives/sick"], metrics["false_positives/sick"]) == expected_counts
    assert metrics["auroc"] == pytest.approx(60 / 64)


@pytest.mark.parametrize(
    ("threshold", "output_count", "expected_status"),
    [(0.3, 1, "passed"), ({"sick": 0.3}, 2, "passed"), (0.3, 2, "not assessed")],
)
def test_policy_does_not_rely_on_an_assumed_positive_class(
    audit_binary, tmp_path, threshold, output_count, expected_status
):
    policy_path = write_text(tmp_path / "policy.toml", '[min]\n"recall/sick" = 0.8')

    record = audit_binary(threshold, output_count, policy=policy_path)

    assert [rule.status for rule in record.policy.rules] == [expected_status]


def test_binary_classifier_refuses_two_thresholds(audit_binary):
    with pytest.raises(auditor.InputError, match="threshold"):
        audit_binary({"sick": 0.3, "well": 0.3})


@pytest.mark.parametrize(("bound", "expected_status"), [(60_000, "passed"), (1e-6, "failed")])
def test_policy_bounds_latency(audit_binary, tmp_path, bound, expected_status):
    record = audit_binary(None, policy=write_text(tmp_path / "policy.toml", f"[max]\nlatency_ms = {bound}"))

    assert [rule.status for rule in record.policy.rules] == [expected_status]
    assert record.intervals["latency_ms"][0] <= record.metrics["latency_ms"] <= record.intervals["latency_ms"][1]


def test_compare_applies_class_thresholds(results_path, scenes, tmp_path):
    options = {"threshold": {"*": 0.9, "dog": 0.1}, "effort": "quick", "progress": False}
    audit = auditor.audit(results_path, scenes, tmp_path / "audit", checks="accuracy", **options)

    comparison = auditor.compare([results_path, results_path], scenes, tmp_path / "compare", **options)

    assert comparison.models[1].metrics["recall"] == audit.metrics["recall"]


@pytest.mark.parametrize("command", [auditor.audit, auditor.compare])
def test_unknown_class_in_threshold_is_rejected_before_inference(command, quadrant_dataset_path, tmp_path):
    def classify(images):
        pytest.fail("the model was run")

    models = classify if command is auditor.audit else [classify, classify]
    with pytest.raises(auditor.InputError, match="typo"):
        command(models, quadrant_dataset_path, tmp_path / "out", threshold={"typo": 0.3}, progress=False)
