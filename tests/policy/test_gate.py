"""`audit --policy` end to end: the exit status and the files that CI reads."""

import json
import shutil
from xml.etree import ElementTree

import pytest

import auditor
from auditor.demo_data import DETECTOR_PATH


@pytest.fixture(scope="module")
def results_path(scenes, tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "results.json"
    auditor.predict(DETECTOR_PATH, scenes, path, recipe="yolov8", progress=False)
    return path


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_gate(results_path, scenes, output_directory, tmp_path, run_cli):
    def run_audit(policy_text, *options):
        policy_path = tmp_path / "policy.toml"
        policy_path.write_text(policy_text)
        return run_cli("audit", results_path, scenes, "--out", output_directory, "--policy", policy_path, *options)

    return run_audit


def read_saved_record(output_directory):
    return json.loads((output_directory / "audit.json").read_text("utf-8"))


def test_gate_reports_failed_and_unassessed_rules(run_gate, output_directory):
    result = run_gate('[min]\nAP50 = 0.5\n"AP/dog" = 0.99\nrobustness = 0.1')

    record = read_saved_record(output_directory)
    assert result.returncode == 1
    assert record["policy"]["passed"] is False
    assert record["review"]["verdict"]["tone"] == "bad"
    assert record["review"]["verdict"]["headline"] in result.stdout
    assert "AP/dog" in result.stdout
    suite = ElementTree.parse(output_directory / "junit.xml").find("testsuite")
    assert suite.get("tests") == "3"
    assert suite.get("failures") == "1"
    assert suite.get("errors") == "1"
    assert [(test_case.get("name"), test_case[0].tag) for test_case in suite] == [
        ("AP/dog: at least 0.99", "failure"),
        ("robustness: at least 0.1", "error"),
        ("AP50: at least 0.5", "system-out"),
    ]


def test_gate_exits_zero_if_all_rules_pass(run_gate, output_directory, tmp_path):
    rows = "".join(f"scene-{image_id:04}.jpg,{image_id % 2}\n" for image_id in range(1, 40))
    (tmp_path / "groups.csv").write_text("image,site\n" + rows)

    result = run_gate('[min]\n"recall/site=*" = 0.5\n[max]\ndata_problems = 0', "--groups", tmp_path / "groups.csv")

    record = read_saved_record(output_directory)
    assert result.returncode == 0
    assert [rule["status"] for rule in record["policy"]["rules"]] == ["passed"] * 4
    assert record["review"]["verdict"]["text"] in result.stdout


def test_audit_without_policy_removes_stale_junit_file(run_gate, results_path, scenes, output_directory, run_cli):
    assert run_gate("[min]\nAP50 = 0.5").returncode == 0
    assert (output_directory / "junit.xml").exists()

    assert run_cli("audit", results_path, scenes, "--out", output_directory).returncode == 0

    assert not (output_directory / "junit.xml").exists()


def test_gate_rejects_unknown_class_before_writing_output(run_gate, output_directory):
    result = run_gate('[min]\n"AP50/persn" = 0.5')

    assert result.returncode == 2
    assert "AP50/person" in result.stderr
    assert not output_directory.exists()


def test_finding_rule_is_not_assessed_without_labels(scenes, output_directory, tmp_path):
    image_directory = tmp_path / "images"
    image_directory.mkdir()
    shutil.copy(scenes.parent / "images" / "scene-0003.jpg", image_directory)
    policy_path = tmp_path / "policy.toml"
    policy_path.write_text('[findings]\ncritical = 0\nchecks = ["accuracy"]')

    record = auditor.audit(
        DETECTOR_PATH, image_directory, output_directory, policy=policy_path, checks="accuracy", progress=False
    )

    assert [rule.status for rule in record.policy.rules] == ["not assessed"]
    assert {clause.support for clause in record.review.clauses if "15(3)" in clause.name} == {"none"}


@pytest.mark.parametrize("relative_path", ["junit.xml", "model-card.md", "audit-tables/metrics.csv"])
def test_export_does_not_overwrite_existing_file(run_gate, output_directory, relative_path):
    existing_path = output_directory / relative_path
    existing_path.parent.mkdir(parents=True)
    existing_path.write_text("user content")

    result = run_gate("[min]\nAP50 = 0.5")

    assert result.returncode == 2
    assert existing_path.read_text() == "user content"


def test_verdict_uses_singular_for_one_rule(run_gate):
    assert "The one rule of policy.toml failed." in run_gate("[min]\nAP50 = 1.0").stdout


@pytest.mark.parametrize("options", [("--groups", "missing.csv"), ("--threshold", "nan"), ("--checks", "unknown")])
def test_failed_run_removes_earlier_junit_report(run_gate, output_directory, options):
    assert run_gate("[min]\nAP50 = 0.5", "--checks", "accuracy").returncode == 0
    assert (output_directory / "junit.xml").exists()

    assert run_gate("[min]\nAP50 = 0.5", *options).returncode == 2

    assert not (output_directory / "junit.xml").exists()


@pytest.mark.parametrize("undetected_id", [1, 2])
def test_undetected_class_does_not_pass_by_sharing_its_name(tmp_path, undetected_id):
    box_xywh = [0, 0, 50, 50]
    images = [{"id": index, "file_name": f"{index}.jpg", "width": 99, "height": 99} for index in range(40)]
    annotations = [
        {"id": index, "image_id": index, "category_id": 1 + index % 2, "bbox": box_xywh} for index in range(40)
    ]
    categories = [{"id": 1, "name": "crane"}, {"id": 2, "name": "crane"}]
    results = [row | {"score": 0.9} for row in annotations if row["category_id"] != undetected_id]
    labels_path = tmp_path / "labels.json"
    labels_path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    (tmp_path / "results.json").write_text(json.dumps(results))
    (tmp_path / "policy.toml").write_text('[min]\n"AP50/*" = 0.9')

    record = auditor.audit(tmp_path / "results.json", labels_path, tmp_path / "out", policy=tmp_path / "policy.toml")

    assert {rule.status for rule in record.policy.rules} == {"not assessed"}
