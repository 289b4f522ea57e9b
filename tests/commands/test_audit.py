import json
import shlex
import shutil

import pytest
from support.references import compute_pycocotools_metrics

import auditor
from auditor.adapters.onnx_model import OnnxGraph
from auditor.core.errors import ParameterError, format_parameter
from auditor.demo_data import DETECTOR_PATH


def get_section(record, check_name):
    (section,) = (section for section in record.sections if section.check == check_name)
    return section


def test_audit_agrees_with_pycocotools_on_predict_output(demo_audit, scenes, tmp_path, run_cli):
    audit_directory, _ = demo_audit
    results_path = tmp_path / "results.json"

    assert run_cli("predict", DETECTOR_PATH, scenes, "--out", results_path).returncode == 0

    record = json.loads((audit_directory / "audit.json").read_text())
    expected = compute_pycocotools_metrics(scenes, results_path)
    assert expected["AP50"] > 0.7
    assert {key: record["metrics"][key] for key in expected} == pytest.approx(expected, abs=2e-4)
    assert record["intervals"]["AP"][0] < record["metrics"]["AP"] < record["intervals"]["AP"][1]
    assert all({"check", "severity", "title", "evidence"} <= finding.keys() for finding in record["findings"])
    assert {"schema_version", "not_assessed", "provenance"} <= record.keys()


def test_audit_accepts_results_file_without_images(demo_audit, scenes, tmp_path):
    _, model_record = demo_audit
    results_path = tmp_path / "results.json"
    auditor.predict(DETECTOR_PATH, scenes, results_path, progress=False)

    record = auditor.audit(results_path, shutil.copy(scenes, tmp_path), tmp_path / "output", progress=False)

    assert record.metrics["AP50"] == pytest.approx(model_record.metrics["AP50"], abs=2e-4)
    assert {"explanations", "setup"} <= {entry.check for entry in record.not_assessed}


@pytest.mark.parametrize("file_name", ["audit.json", "report.html"])
def test_audit_output_contains_no_absolute_path(demo_audit, scenes, file_name):
    audit_directory, _ = demo_audit
    content = (audit_directory / file_name).read_text()

    for directory in (scenes.parent, audit_directory, DETECTOR_PATH.parent):
        assert str(directory) not in content


def test_audit_counts_injected_confusion(quadrant_classifier_path, quadrant_dataset_path, tmp_path):
    options = {"recipe": "imagenet", "names": list("abc"), "effort": "quick", "progress": False}

    record = auditor.audit(quadrant_classifier_path, quadrant_dataset_path, tmp_path / "output", **options)

    assert record.metrics["top1"] == 0.9
    assert record.metrics["recall/b"] == 0.7
    assert record.metrics["top5"] == 1
    assert [row[:3] for row in get_section(record, "errors").blocks[0].rows] == [("b", "c", 3)]
    assert {example.title for example in get_section(record, "explanations").blocks[0].examples} == {
        "b, predicted as c"
    }


def test_quick_audit_of_heavy_detector_lists_saliency_maps_as_not_assessed(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(OnnxGraph, "estimated_gmacs", 40.0)

    record = auditor.audit(DETECTOR_PATH, scenes, tmp_path, checks="explanations", effort="quick", progress=False)

    (reason,) = (entry.reason for entry in record.not_assessed if entry.check == "explanations")
    assert "--effort standard" in reason


def test_audit_explains_confusion_with_class_absent_from_model(scenes, tmp_path):
    options = {"class_map": {"van": "car"}, "checks": "explanations", "effort": "quick", "progress": False}

    record = auditor.audit(DETECTOR_PATH, scenes, tmp_path, **options)

    examples = get_section(record, "explanations").blocks[0].examples
    (example,) = (example for example in examples if example.title == "van, predicted as car")
    assert "The model has no class for van." in example.text
    assert len(example.panels) == 2
    assert record.provenance.settings["map van"] == "car"
    assert shlex.split(record.provenance.command)[-2:] == ["--map", "van=car"]


def test_audit_reports_no_accuracy_without_labels(scenes, tmp_path):
    image_directory = shutil.copytree(scenes.parent / "images", tmp_path / "images")

    record = auditor.audit(DETECTOR_PATH, image_directory, tmp_path / "output", effort="quick", progress=False)

    assert "AP" not in record.metrics
    assert {"accuracy", "errors"} <= {entry.check for entry in record.not_assessed}
    assert "unverified_recipe" in [finding.code for finding in record.findings]


def test_audit_reports_no_accuracy_for_only_crowd_annotations(scenes, tmp_path):
    coco = json.loads(scenes.read_text())
    coco["annotations"] = [annotation | {"iscrowd": 1} for annotation in coco["annotations"]]
    annotation_path = tmp_path / "crowds.json"
    annotation_path.write_text(json.dumps(coco))
    options = {"images": scenes.parent / "images", "effort": "quick", "progress": False}

    record = auditor.audit(DETECTOR_PATH, annotation_path, tmp_path / "audit", checks="accuracy", **options)

    assert "AP" not in record.metrics
    assert "critical" not in [finding.severity for finding in record.findings]
    with pytest.raises(auditor.InputError, match="crowd") as raised:
        auditor.compare([DETECTOR_PATH, DETECTOR_PATH], annotation_path, tmp_path / "compare", **options)
    assert raised.value.subject == str(annotation_path)


def test_audit_lists_and_counts_truncated_image(scenes, tmp_path):
    data_directory = shutil.copytree(scenes.parent, tmp_path / "data")
    image_path = data_directory / "images" / "scene-0003.jpg"
    image_path.write_bytes(image_path.read_bytes()[:3000])

    record = auditor.audit(
        DETECTOR_PATH, data_directory / "labels.json", tmp_path / "output", checks="accuracy", progress=False
    )

    assert record.metrics["images"] == 39
    assert record.metrics["data_problems"] == 1
    finding = next(finding for finding in record.findings if finding.check == "data")
    assert image_path.name in finding.evidence.images[0]


def test_audit_maps_are_more_faithful_than_random_baseline(demo_audit):
    _, record = demo_audit
    blocks = get_section(record, "explanations").blocks
    table = next(block for block in blocks if block.title == "Faithfulness of the saliency maps")
    column_titles = [column.title for column in table.columns]

    method_row, random_row, _ = (dict(zip(column_titles, row, strict=True)) for row in table.rows)

    assert method_row["Map"] == "Sparse RISE"
    assert method_row["Insertion ↑"] - method_row["Deletion ↓"] > random_row["Insertion ↑"] - random_row["Deletion ↓"]


@pytest.mark.parametrize(("name", "value"), [("effort", "extreme"), ("threshold", 1.5), ("seed", -1)])
def test_audit_error_names_python_parameter(tmp_path, name, value):
    with pytest.raises(ParameterError) as raised:
        auditor.audit(DETECTOR_PATH, tmp_path, tmp_path / "output", **{name: value})

    assert raised.value.subject == format_parameter(name, value)
