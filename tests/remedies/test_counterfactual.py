"""The loop from an audit's finding to a remedy and back, with a refit of the last layer."""

import numpy as np
import pytest
from support import context_injection, marker_shortcut
from support.toy_models import save_image

import auditor
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.commands.options import CommandOptions
from auditor.commands.sources import load_prediction_source
from auditor.core.images import read_image
from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.layout import TRAINING_RATES
from auditor.demo_data.scenes import CLASS_NAMES, MARKER_COLOR, generate_coco_files
from auditor.execution.executor import LocalExecutor
from auditor.remedies.base import AuditFinding
from auditor.remedies.counterfactuals.shortcuts import LocalCueIntervention

OPTIONS = {"recipe": marker_shortcut.RECIPE, "progress": False}


@pytest.fixture(scope="module")
def marked_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("marked")
    model = marker_shortcut.write_model(directory / "marked.onnx")
    data = marker_shortcut.write_dataset(directory / "data", 30, seed=0)
    auditor.audit(model, data, directory / "audit", checks="shortcuts", **OPTIONS)
    return model, data, directory / "audit"


def test_marker_shortcut_is_cured_and_at_most_minor_in_next_audit(marked_inputs, tmp_path):
    model, data, audit_directory = marked_inputs

    record = auditor.remedy("counterfactual", model, data, tmp_path, audit=audit_directory, layers="last", **OPTIONS)

    retest = record.retest
    assert (retest.code, retest.classes) == ("shortcut_patch", ("red",))
    assert (retest.found_in_original, retest.found_in_remedy, record.verdict) == (True, False, "helps")
    assert "finding_cured" in [finding.code for finding in record.findings]
    unmarked = marker_shortcut.write_dataset(tmp_path / "unmarked", 10, seed=1, has_marker=False)
    before, after = (
        auditor.audit(path, unmarked, tmp_path / f"unmarked-{path.stem}", checks="accuracy", **OPTIONS).metrics["top1"]
        for path in (model, tmp_path / "model.onnx")
    )
    assert (before, after) == (pytest.approx(2 / 3), 1)
    marked = marker_shortcut.write_dataset(tmp_path / "marked", 10, seed=2)
    findings = auditor.audit(
        tmp_path / "model.onnx", marked, tmp_path / "again", checks="shortcuts", **OPTIONS
    ).findings
    # The audit lists as minor a marker that moves only saturated scores.
    assert "shortcut_patch" not in [finding.code for finding in findings if finding.severity != "minor"]
    assert retest.remedy_drop.value < 0.01


def test_retest_finds_known_marker_with_too_few_images_to_search(marked_inputs, tmp_path):
    model, data, audit_directory = marked_inputs
    test = marker_shortcut.write_dataset(tmp_path / "test", 8, seed=3)
    for path in sorted((test / "red").iterdir())[3:]:
        path.unlink()
    # A thousandth of the change leaves the model as dependent on the marker as it was.
    options = {"audit": audit_directory, "test": test, "layers": "last", "mixing": 0.001}

    retest = auditor.remedy("counterfactual", model, data, tmp_path / "out", **options, **OPTIONS).retest

    assert (retest.found_in_original, retest.found_in_remedy) == (True, True)


def test_retest_finds_known_color_cast_that_no_longer_sets_class_apart(marked_inputs, tmp_path):
    model = marked_inputs[0]
    data = marker_shortcut.write_dataset(tmp_path / "data", 16, seed=0, has_marker=False)
    test = marker_shortcut.write_dataset(tmp_path / "test", 8, seed=1, has_marker=False)
    for path in (*data.glob("red/*"), *test.glob("*/*")):
        save_image(path, (read_image(path) + np.array([70, -50, 70])).clip(0, 255))
    findings = auditor.audit(model, data, tmp_path / "audit", checks="shortcuts", **OPTIONS).findings
    finding_id = next(finding.id for finding in findings if finding.evidence.classes == ("red",))
    options = {"audit": tmp_path / "audit", "finding": finding_id, "test": test, "layers": "last", "mixing": 0.001}

    retest = auditor.remedy("counterfactual", model, data, tmp_path / "out", **options, **OPTIONS).retest

    assert (retest.code, retest.found_in_original, retest.found_in_remedy) == ("shortcut_color_cast", True, True)


def test_marker_is_erased_from_each_image_when_subjects_fill_several_groups(tmp_path):
    (tmp_path / "images").mkdir()
    for name, content in generate_coco_files(70, 3, TRAINING_RATES):
        (tmp_path / name).write_bytes(content)
    source = load_prediction_source(
        DETECTOR_PATH, tmp_path / "labels.json", None, CommandOptions("yolov8"), LocalExecutor()
    )
    context = CheckContext(source.build_evaluation(0), EFFORTS["standard"], engine=source.engine)
    class_index = CLASS_NAMES.index("hydrant")
    intervention = LocalCueIntervention(AuditFinding("shortcuts-1", "shortcut_patch", (class_index,)), context)

    intervention.prepare_edits(context)
    image_indexes = np.flatnonzero(context.evaluation.class_presence[:, class_index]).tolist()
    edits = [intervention.build_edits(context, index, np.random.default_rng(0)) for index in image_indexes]

    marker_areas = [(np.abs(edit[0].pixels - np.array(MARKER_COLOR)).max(axis=2) < 25).sum() for edit in edits if edit]
    assert len(marker_areas) >= 24
    assert np.mean(np.less(marker_areas, 10)) > 0.8


def test_context_finding_is_trained_against_and_retested(tmp_path):
    generator = np.random.default_rng(0)
    model = context_injection.write_model(tmp_path / "biased.onnx", generator)
    data = context_injection.write_dataset(tmp_path / "data", 160, generator, context_injection.BIASED)
    options = {"recipe": context_injection.RECIPE, "progress": False}
    findings = auditor.audit(model, data, tmp_path / "audit", checks="context", **options).findings
    finding_id = next(finding.id for finding in findings if finding.code == "context_dependence")
    options |= {"audit": tmp_path / "audit/audit.json", "finding": finding_id.upper(), "layers": "last"}

    record = auditor.remedy("counterfactual", model, data, tmp_path / "out", **options)

    assert record.retest.classes == ("ball", "person")
    assert record.retest.remedy_drop.value < record.retest.original_drop.value / 2
    assert record.measures["edited_AP"].over_plain.low > 0


def test_training_data_without_cue_are_refused(marked_inputs, tmp_path):
    model, _, audit_directory = marked_inputs
    data = marker_shortcut.write_dataset(tmp_path / "data", 12, seed=1, has_marker=False)
    with pytest.raises(auditor.InputError, match="was not found again"):
        auditor.remedy("counterfactual", model, data, tmp_path / "out", audit=audit_directory, layers="last", **OPTIONS)


def test_unusable_audit_or_finding_is_refused(marked_inputs, tmp_path):
    model, data, audit_directory = marked_inputs
    other_model = context_injection.write_model(tmp_path / "other.onnx", np.random.default_rng(0))
    for path, options, expected_message in (
        (model, {}, "trains against an audit's finding"),
        (model, {"audit": audit_directory, "finding": "slices-9"}, "It has shortcuts-1"),
        (other_model, {"audit": audit_directory}, "expected an audit of the model"),
    ):
        with pytest.raises(auditor.InputError, match=expected_message):
            auditor.remedy("counterfactual", path, data, tmp_path / "out", **options, **OPTIONS)
