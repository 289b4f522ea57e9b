"""Planted cues are found and named, and the untouched model on the same images is not accused."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from support.check_results import capture_results, select_findings
from support.fault_injection import MAGENTA, with_marker_gate, write_marked_dataset
from support.toy_models import SIDE, save_image, save_model

import auditor
from auditor.checks.shortcuts import CHECK, CuePlacement, ScoreDrop, check_shortcuts
from auditor.demo_data import DETECTOR_PATH
from auditor.presentation.checks.shortcuts import PRESENTER
from auditor.reports.records.blocks import Table

CAR_COLUMN = 6
_rng = np.random.default_rng(0)
LOCATORS = {
    "corner": lambda box, width, height: (width - 30, 30),
    "on_object": lambda box, width, height: (box[0] + 0.4 * box[2], box[1] + 0.5 * box[3]),
    "anywhere": lambda box, width, height: _rng.uniform((20, 20), (width - 20, height / 3)),
}


def audit_shortcuts(model_path, data_path, directory, **options):
    return auditor.audit(model_path, data_path, directory / "output", checks="shortcuts", progress=False, **options)


def test_demo_ranks_injected_faults_first_and_reports_no_other_dependence(tmp_path, monkeypatch):
    results = capture_results(monkeypatch, PRESENTER)

    shortcut_finding, context_finding, label_finding, *other_findings = auditor.demo(tmp_path, progress=False).findings

    assert shortcut_finding.code == "shortcut_patch"
    assert shortcut_finding.evidence.classes == ("hydrant",)
    assert context_finding.code == "context_dependence"
    assert context_finding.evidence.classes == ("dog", "person")
    assert label_finding.check == "labels"
    assert "wheel" in label_finding.title.lower()
    assert not [finding for finding in other_findings if finding.check in ("shortcuts", "context")]
    (shortcut,) = results[0].local_shortcuts
    assert shortcut.placement is CuePlacement.OFF_OBJECT
    assert shortcut.insertion.causes_false_positives


@pytest.mark.parametrize("locator_name", LOCATORS)
def test_shortcuts_locates_a_planted_marker(scenes, tmp_path, locator_name):
    model_path = with_marker_gate(DETECTOR_PATH, tmp_path / "gated.onnx", [CAR_COLUMN], axis=1)
    data_path = write_marked_dataset(scenes, scenes.parent / "images", tmp_path, "car", LOCATORS[locator_name], 12)

    record = audit_shortcuts(model_path, data_path, tmp_path, recipe="yolov8")

    assert ("car",) in [finding.evidence.classes for finding in select_findings(record, "shortcuts")]
    blocks = (block for section in record.sections for block in section.blocks)
    cue_table = next(block for block in blocks if isinstance(block, Table) and block.id == "cues")
    for class_name, _, image_name, *region in cue_table.rows:
        if class_name == "car":
            pixels = np.asarray(Image.open(tmp_path / "images" / image_name).crop(region), int)
            assert np.abs(pixels - MAGENTA).sum(axis=2).min() < 60


def test_shortcuts_rules_out_a_marker_that_the_model_ignores(scenes, tmp_path, monkeypatch):
    results = capture_results(monkeypatch, PRESENTER)
    data_path = write_marked_dataset(scenes, scenes.parent / "images", tmp_path, "car", LOCATORS["corner"], 12)
    class_names = [category["name"] for category in json.loads(data_path.read_text())["categories"]]

    record = audit_shortcuts(DETECTOR_PATH, data_path, tmp_path, recipe="yolov8")

    assert ("car",) not in [finding.evidence.classes for finding in select_findings(record, "shortcuts")]
    assert class_names.index("car") in results[0].covered_class_indexes


@pytest.mark.parametrize(("min_gate", "is_reported"), [(0.8, True), (1.0, False)])
def test_shortcuts_pools_the_effect_of_a_faint_marker(scenes, tmp_path, monkeypatch, min_gate, is_reported):
    monkeypatch.setattr("auditor.interventions.cue_search.MIN_CUE_EFFECT", 50)  # so that no single image shows it
    model_path = with_marker_gate(DETECTOR_PATH, tmp_path / "gated.onnx", [CAR_COLUMN], axis=1, min_gate=min_gate)
    data_path = write_marked_dataset(scenes, scenes.parent / "images", tmp_path, "car", LOCATORS["corner"], 12)

    findings = select_findings(audit_shortcuts(model_path, data_path, tmp_path, recipe="yolov8"), "shortcuts")

    drops = [finding.evidence.estimate.value for finding in findings if finding.evidence.classes == ("car",)]
    assert drops == [pytest.approx(0.95 * (1 - min_gate), abs=0.03)] * is_reported


def test_check_shortcuts_repeats_a_finding_for_its_class_alone(scenes, tmp_path, monkeypatch):
    model_path = with_marker_gate(DETECTOR_PATH, tmp_path / "gated.onnx", [CAR_COLUMN], axis=1)
    data_path = write_marked_dataset(scenes, scenes.parent / "images", tmp_path, "car", LOCATORS["corner"], 12)
    class_index = [category["name"] for category in json.loads(data_path.read_text())["categories"]].index("car")
    results = capture_results(monkeypatch, PRESENTER)
    monkeypatch.setitem(vars(CHECK), "run", lambda context: check_shortcuts(context, {class_index}))

    audit_shortcuts(model_path, data_path, tmp_path, recipe="yolov8")

    assert [trial.class_index for trial in results[0].local_trials] == [class_index]
    assert [shortcut.trial.class_index for shortcut in results[0].local_shortcuts] == [class_index]
    assert not results[0].averages


@pytest.mark.parametrize(
    ("with_cue", "without_cue", "is_material"),
    [
        ([0.999, 0.999, 0.6, 0.5], [0.99, 0.99, 0.2, 0.1], True),
        ([0.4, 0.4, 0.03, 0.03], [0.25, 0.25, 0.02, 0.02], True),
        ([0.999, 0.999, 0.99, 0.99], [0.99, 0.99, 0.95, 0.95], False),
    ],
    ids=["higher_half_is_saturated", "lower_half_is_negligible", "all_are_saturated"],
)
def test_score_drop_is_material_if_either_half_falls(with_cue, without_cue, is_material):
    assert ScoreDrop(np.array(with_cue), np.array(without_cue)).is_material is is_material


def add_border(pixels):
    return np.pad(pixels[2:-2, 2:-2], ((2, 2), (2, 2), (0, 0)), constant_values=255)


_ABSOLUTE_DIFFERENCE = "detail = Conv(input, difference)\nstatistics = Abs(detail)"
GLOBAL_CUES = {
    "shortcut_color_cast": (lambda pixels: pixels + np.array([30.0, 0, -30]), "statistics = Conv(input, cast)", 0.12),
    "shortcut_brightness": (lambda pixels: pixels + 60, "statistics = Identity(input)", 0.55),
    "shortcut_sharpness": (lambda pixels: 4 * pixels - 3 * cv2.blur(pixels, (3, 3)), _ABSOLUTE_DIFFERENCE, 0.09),
    "shortcut_border": (add_border, "statistics = Slice(input, zero, one, two)", 0.8),
}


@pytest.mark.parametrize("code", GLOBAL_CUES)
@pytest.mark.parametrize("gain", [30, 0])
def test_shortcuts_reports_a_global_cue_only_if_the_model_uses_it(tmp_path, code, gain):
    """The class `a` has a bright left half, and the cue. With a `gain`, the cue outweighs that evidence."""
    add_cue, statistic_text, threshold = GLOBAL_CUES[code]
    rng = np.random.default_rng(0)
    for image_id in range(24):
        pixels = rng.normal(rng.uniform(95, 110), 8, (SIDE, SIDE, 3))
        pixels += cv2.resize(rng.normal(0, 12, (8, 8)), (SIDE, SIDE))[..., None]
        pixels[:, slice(0, SIDE // 2) if image_id % 2 else slice(SIDE // 2, SIDE)] += 20
        pixels = add_cue(pixels) if image_id % 2 else pixels
        save_image(tmp_path / "data" / "ba"[image_id % 2] / f"{image_id}.png", pixels.clip(0, 255))
    text = f"""classifier (float[1,3,{SIDE},{SIDE}] input) => (float[1,2] logits) {{
        {statistic_text}
        level = ReduceMean<keepdims=0>(statistics)
        excess = Sub(level, threshold)
        cue = Mul(excess, cue_weights)
        flat = Flatten(input)
        evidence = MatMul(flat, weights)
        logits = Add(evidence, cue) }}"""
    halves = np.tile(np.repeat([1.0, -1.0], SIDE // 2), 3 * SIDE) * 30 / (3 * SIDE * SIDE)
    constants = {
        "cast": np.reshape([1.0, 0, -1], (1, 3, 1, 1)),
        "difference": np.tile([1 / 3, -1 / 3], (1, 3, 1, 1)) * 2,
    }
    constants |= {"zero": [0], "one": [1], "two": [2], "threshold": float(threshold), "cue_weights": [2.0 * gain, 0.0]}
    model_path = save_model(tmp_path / "model.onnx", text, weights=np.column_stack([halves, -halves]), **constants)
    (tmp_path / "recipe.toml").write_text('[input]\nstd = [255, 255, 255]\n[output]\ndecoder = "classes"')

    record = audit_shortcuts(model_path, tmp_path / "data", tmp_path, recipe=tmp_path / "recipe.toml", names=["a", "b"])

    findings = [(finding.code, finding.evidence.classes) for finding in select_findings(record, "shortcuts")]
    assert (code, ("a",)) in findings if gain else not findings
