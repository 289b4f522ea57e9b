"""A rule is decided only if its result is the same under every open assumption."""

import numpy as np
import pytest
from support.synthetic_audits import audit_random_detections, run_quick_audit, write_text
from support.toy_models import save_image, save_region_classifier

import auditor
from auditor.demo_data import DETECTOR_PATH


def audit_scores(directory, policy_text, scores, **options):
    """Audit a results file that finds every object, with a score drawn from `scores`."""
    return audit_random_detections(
        directory,
        is_hit=lambda *_: True,
        draw_score=lambda rng: float(rng.choice(scores)),
        policy=write_text(directory / "policy.toml", policy_text),
        checks="accuracy",
        **options,
    )


@pytest.mark.parametrize(
    ("scores", "threshold", "expected_status"),
    [
        ([0.6, 0.9], None, "passed"),
        ([0.35, 0.9], None, "not assessed"),
        ([35, 90], None, "not assessed"),
        ([0.27, 0.9], None, "not assessed"),
        ([0.1, 0.9], None, "failed"),
        ([0.6, 1.0000001], None, "passed"),
        ([0.1] * 30 + [-1], None, "failed"),
        ([-0.5, -0.6, 4], None, "not assessed"),
        ([2, 8], None, "not assessed"),
        ([55, 250], None, "failed"),
        ([0.35, 0.9], 0.3, "passed"),
        ([0.35, 0.9], 0.5, "failed"),
    ],
)
def test_recall_rule_must_hold_at_every_plausible_threshold(tmp_path, scores, threshold, expected_status):
    record = audit_scores(tmp_path, "[min]\nrecall = 0.9", scores, threshold=threshold)

    (rule,) = record.policy.rules
    assert rule.status == expected_status
    assert ("--threshold" in rule.reason) == (expected_status == "not assessed")
    assert record.assumptions[-1].basis == ("assumed" if threshold is None else "stated")


def test_record_gives_the_range_of_threshold_dependent_metrics_only(tmp_path):
    record = audit_scores(tmp_path, "[min]\nAP50 = 0.9", [0.35, 0.9])

    assert record.policy.passed
    assert record.ranges["recall"] == pytest.approx((0.5, 1), abs=0.06)
    assert "AP50" not in record.ranges
    assert record.ranges["recall"] in [metric.assumption_range for metric in record.figures]


@pytest.mark.parametrize("recipe", [None, "yolov8"])
def test_family_threshold_is_assumed(scenes, tmp_path, recipe):
    record = run_quick_audit(tmp_path, DETECTOR_PATH, scenes, recipe=recipe, checks="accuracy")

    assert record.metrics["threshold"] == 0.25
    assert record.assumptions[-1].basis == "assumed"


def test_saved_recipe_leaves_the_family_threshold_open(scenes, tmp_path):
    auditor.inspect(DETECTOR_PATH, scenes, save_recipe=tmp_path / "saved.toml", progress=False)

    record = run_quick_audit(tmp_path, DETECTOR_PATH, scenes, recipe=tmp_path / "saved.toml", checks="accuracy")

    assert (record.assumptions[-1].basis, record.assumptions[-1].alternatives) == ("assumed", ("0.5",))


def test_recipe_threshold_is_obeyed_like_the_option(scenes, tmp_path):
    recipe_path = write_text(tmp_path / "deploy.toml", 'based_on = "yolov8"\n[output]\nthreshold = 0.8')

    from_recipe = run_quick_audit(tmp_path / "a", DETECTOR_PATH, scenes, recipe=recipe_path, checks="accuracy")
    from_option = run_quick_audit(tmp_path / "b", DETECTOR_PATH, scenes, threshold=0.8, checks="accuracy")

    assert from_recipe.metrics["threshold"] == 0.8
    assert from_recipe.metrics["recall"] == from_option.metrics["recall"]
    assert "recall" not in from_recipe.ranges


@pytest.fixture
def audit_wide_images(tmp_path):
    """A center crop makes the classifier perfect. A stretch shows it a distractor in every fourth image."""
    rng = np.random.default_rng(0)
    for image_id in range(40):
        class_index = image_id % 2
        halves = slice(0, 32), slice(32, 64)
        pixels = rng.integers(0, 40, (64, 192, 3))
        pixels[halves[class_index], 64:128] += 120
        if image_id % 4 == 0:
            pixels[halves[1 - class_index], :64] += 200
        (tmp_path / "data" / "ab"[class_index]).mkdir(parents=True, exist_ok=True)
        save_image(tmp_path / "data" / "ab"[class_index] / f"{image_id}.png", pixels)
    model_path = save_region_classifier(tmp_path / "model.onnx", [(0, 0, 64, 32), (0, 32, 64, 64)], gain=30)

    def run_audit(bound, **options):
        policy_path = write_text(tmp_path / "policy.toml", f"[min]\ntop1 = {bound}")
        options |= {"names": ["a", "b"], "checks": "accuracy", "policy": policy_path}
        return run_quick_audit(tmp_path, model_path, tmp_path / "data", **options)

    return run_audit


@pytest.mark.parametrize(("bound", "expected_status"), [(0.97, "not assessed"), (0.7, "passed")])
def test_rule_must_hold_for_every_plausible_resize_mode(audit_wide_images, bound, expected_status):
    record = audit_wide_images(bound)

    (rule,) = record.policy.rules
    assert rule.status == expected_status
    assert record.ranges["top1"] == (0.75, 1)
    assert ("--recipe" in rule.reason) == (expected_status == "not assessed")


@pytest.mark.parametrize(("resize", "expected_status"), [("stretch", "failed"), ("crop", "passed")])
def test_stated_resize_mode_settles_the_rule(audit_wide_images, tmp_path, resize, expected_status):
    text = f'[input]\nresize = "{resize}"\n[output]\ndecoder = "classes"'

    record = audit_wide_images(0.97, recipe=auditor.load_recipe(write_text(tmp_path / "deploy.toml", text)))

    assert record.policy.rules[0].status == expected_status
