import numpy as np
import pytest
from support.check_results import capture_results, select_findings
from support.datasets import build_coco_annotation, write_coco
from support.toy_models import SIDE, make_solid_image, save_image, save_model

import auditor
from auditor.adapters.recipe import ClassificationDecoderConfig, PreprocessingConfig, Recipe
from auditor.checks.budgets import EFFORTS
from auditor.checks.context_verdicts import ContextVerdict
from auditor.presentation.checks.context import PRESENTER
from auditor.reports.records.blocks import ExampleGallery

RED_CHANNEL = 0
GREEN_CHANNEL = 1


def audit_color_classifier(directory, red_class_channel):
    """Audit a multi-label classifier on images whose red and green squares always co-occur.

    Only an intervention can reveal that the class `red` is scored from `red_class_channel`.
    """
    rng = np.random.default_rng(0)
    file_names = [f"{image_id}.png" for image_id in range(40)]
    annotations = []
    for image_id, file_name in enumerate(file_names):
        pixels = make_solid_image(SIDE, SIDE, 60)
        red_corner = rng.integers(26, 31, 2).tolist()
        green_corner = [int(rng.choice([8, 46])), int(rng.integers(10, 44))]
        if image_id < 28:
            for channel, (left, top) in enumerate([red_corner, green_corner]):
                pixels[top : top + 10, left : left + 10] = np.eye(3)[channel] * 255
                annotations.append(build_coco_annotation(image_id, channel + 1, (left, top, left + 10, top + 10)))
        save_image(directory / "images" / file_name, pixels)
    class_names = ["red", "green"]
    annotation_path = write_coco(directory / "labels.json", file_names, annotations, class_names)
    graph_text = f"""g (float[1,3,{SIDE},{SIDE}] x) => (float[1,2] y) {{
        peaks = ReduceMax<axes=[2, 3], keepdims=0>(x)
        y = Gemm(peaks, weights, bias) }}"""
    weights = 3.0 * np.eye(3)[:, [red_class_channel, GREEN_CHANNEL]]
    model_path = save_model(directory / "model.onnx", graph_text, weights=weights, bias=[-2.0, -2.0])
    options = {"recipe": "imagenet-multilabel", "names": class_names, "checks": "context", "progress": False}
    return auditor.audit(model_path, annotation_path, directory / "output", **options)


def test_context_reports_both_effects_for_class_scored_from_its_context(tmp_path):
    findings = select_findings(audit_color_classifier(tmp_path, GREEN_CHANNEL), "context")

    assert [finding.code for finding in findings] == ["context_dependence", "context_only_prediction"]
    assert {finding.evidence.classes for finding in findings} == {("red", "green")}


def test_context_does_not_report_co_occurrence_alone(tmp_path):
    record = audit_color_classifier(tmp_path, RED_CHANNEL)

    assert record.metrics["context_drop/red/green"] == pytest.approx(0, abs=1e-6)
    assert not select_findings(record, "context")


BESIDE_XYXY = (44, 8, 58, 22)
ENCLOSING_XYXY = (4, 4, 60, 60)
INSIDE_XYXY = (28, 28, 36, 36)
SUBJECT_XYXY = (22, 22, 42, 42)
# The red class needs a second factor: any green, no flat pixels at the context's position, or nothing.
_GATES = {
    "green": "gate = Gather<axis=1>(peaks, green_index)",
    "noise": """window = Slice(x, starts, ends)
        highs = ReduceMax<axes=[2, 3], keepdims=0>(window)
        lows = ReduceMin<axes=[2, 3], keepdims=0>(window)
        spreads = Sub(highs, lows)
        spread = ReduceMax<axes=[1]>(spreads)
        gate = Mul(spread, noise_gain)""",
    "none": "gate = Gather<axis=1>(peaks, red_index)",
}


def audit_gated_classifier(directory, gate_name, context_xyxy, image_count=5, **options):
    """Audit on `image_count` images with a red subject and a green context, and ten with a blue object only."""
    rng = np.random.default_rng(0)
    file_names = [f"{image_id}.png" for image_id in range(image_count + 10)]
    annotations = []
    for image_id, file_name in enumerate(file_names):
        pixels = rng.integers(40, 70, (SIDE, SIDE, 3), np.uint8)
        objects = [(0, SUBJECT_XYXY), (1, context_xyxy)] if image_id < image_count else [(2, (10, 10, 40, 40))]
        for channel, (left, top, right, bottom) in objects[:: -1 if context_xyxy == ENCLOSING_XYXY else 1]:
            if channel == 0:
                pixels[top - 3 : bottom + 3, left - 3 : right + 3] = 0
            pixels[top:bottom, left:right] = rng.integers(0, 30, (bottom - top, right - left, 3))
            pixels[top:bottom, left:right, channel] = 255
            annotations.append(build_coco_annotation(image_id, channel + 1, (left, top, right, bottom)))
        # Random shading keeps the images from counting as duplicates.
        pixels = np.maximum(pixels, rng.integers(0, 130, (8, 8, 1), np.uint8).repeat(8, 0).repeat(8, 1))
        save_image(directory / "images" / file_name, pixels)
    class_names = ("red", "green", "blue")
    annotation_path = write_coco(directory / "labels.json", file_names, annotations, class_names)
    graph_text = f"""g (float[1,3,{SIDE},{SIDE}] x) => (float[1,3] y)
        <int64[1] red_index = {{0}}, int64[1] green_index = {{1}}, int64[4] starts = {{0, 0, 12, 48}},
         int64[4] ends = {{1, 3, 18, 54}}> {{
        peaks = ReduceMax<axes=[2, 3], keepdims=0>(x)
        {_GATES[gate_name]}
        limits = Add(gate, exemptions)
        gated = Min(peaks, limits)
        y = Gemm(gated, weights, bias) }}"""
    constants = {"weights": 20 * np.eye(3), "bias": [-17.0] * 3, "exemptions": [0.0, 9, 9], "noise_gain": 50.0}
    model_path = save_model(directory / "model.onnx", graph_text, **constants)
    recipe = Recipe(
        name="custom",
        names=class_names,
        input=PreprocessingConfig(size=(SIDE, SIDE)),
        output=ClassificationDecoderConfig(activation="sigmoid"),
    )
    options |= {"recipe": recipe, "checks": "context", "progress": False}
    return auditor.audit(model_path, annotation_path, directory / "output", **options)


@pytest.mark.parametrize("context_xyxy", [BESIDE_XYXY, ENCLOSING_XYXY, INSIDE_XYXY])
def test_context_finds_dependence_in_five_images_wherever_context_lies(tmp_path, context_xyxy):
    record = audit_gated_classifier(tmp_path, "green", context_xyxy)

    (finding,) = select_findings(record, "context")
    assert (finding.code, finding.severity) == ("context_dependence", "critical")
    assert finding.evidence.classes == ("red", "green")
    (section,) = (section for section in record.sections if section.check == "context")
    (gallery,) = (block for block in section.blocks if isinstance(block, ExampleGallery))
    assert len({panel.photo for panel in gallery.examples[0].panels[:4]}) == 4


@pytest.mark.parametrize("context_xyxy", [BESIDE_XYXY, ENCLOSING_XYXY, INSIDE_XYXY])
def test_context_counts_independent_class_as_covered(tmp_path, monkeypatch, context_xyxy):
    results = capture_results(monkeypatch, PRESENTER)

    record = audit_gated_classifier(tmp_path, "none", context_xyxy)

    assert not select_findings(record, "context")
    assert 0 in results[0].covered_class_indexes


def test_context_does_not_report_sensitivity_to_the_fill(tmp_path, monkeypatch):
    results = capture_results(monkeypatch, PRESENTER)

    record = audit_gated_classifier(tmp_path, "noise", BESIDE_XYXY, image_count=12)

    (assessment,) = (entry for entry in results[0].assessments if entry.removal.pair == (0, 1))
    assert assessment.removal.relative_drop > 0.9
    assert assessment.verdict is ContextVerdict.NOT_RESTORED
    assert not [finding for finding in record.findings if finding.code == "context_dependence"]


def test_context_reports_pair_in_three_images_as_not_assessed(tmp_path):
    record = audit_gated_classifier(tmp_path, "green", BESIDE_XYXY, image_count=3)

    assert "context" in [entry.check for entry in record.not_assessed]


def test_context_finds_dependence_within_quick_budget(tmp_path, monkeypatch):
    results = capture_results(monkeypatch, PRESENTER)

    record = audit_gated_classifier(tmp_path, "green", BESIDE_XYXY, image_count=40, effort="quick")

    assert "context_dependence" in [finding.code for finding in record.findings]
    background_count = sum(2 * entry.image_count for entry in results[0].background_retentions)
    assert results[0].query_count + background_count <= EFFORTS["quick"].budgets["context"].max_count
