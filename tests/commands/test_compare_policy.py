import json
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from msgspec.structs import replace
from support.model_variants import write_detector_variants
from support.quantized_models import RECIPE, save_residual_classifier, write_self_labeled_images
from support.synthetic_audits import build_box_entries, build_coco_document, write_json, write_text

import auditor
from auditor.commands import compare
from auditor.commands.sources import PredictionSource
from auditor.comparison import saliency_agreement
from auditor.comparison.registry import CHECKS
from auditor.core.assumptions import Alternative, Aspect, Assumption, Source
from auditor.core.errors import DataError

IMAGE_COUNT = 40
CLASS_NAMES = ["cat", "dog"]


def build_entries(cat_count=IMAGE_COUNT, dog_count=IMAGE_COUNT, score=0.9):
    """Return a cat in each of the last `cat_count` images, and a dog in each of the first `dog_count`."""
    cat_image_ids = range(IMAGE_COUNT - cat_count, IMAGE_COUNT)
    return build_box_entries([0, 0, 40, 40], 1, score, cat_image_ids) + build_box_entries(
        [100, 0, 40, 40], 2, score, range(dog_count)
    )


def compare_results(directory, policy_text, *contents, **options):
    labels = build_coco_document(build_entries(), CLASS_NAMES, image_count=IMAGE_COUNT)
    paths = [write_json(directory / f"{index}.json", content) for index, content in enumerate(contents)]
    policy_path = write_text(directory / "policy.toml", policy_text)
    data_path = write_json(directory / "labels.json", labels)
    return auditor.compare(paths, data_path, directory / "output", policy=policy_path, progress=False, **options)


def get_statuses(record):
    return {(rule.model, rule.table, rule.key): rule.status for rule in record.policy.rules}


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    return write_detector_variants(tmp_path_factory.mktemp("detectors"))


@pytest.fixture
def compare_detectors(detectors, tmp_path, monkeypatch):
    monkeypatch.setattr(saliency_agreement, "compute_shared_image_count", lambda models: 0)

    def run_comparison(policy_text, model_paths=None, data_path=detectors.annotation_path, **options):
        return auditor.compare(
            model_paths or [detectors.unbiased_path] * 2,
            data_path,
            tmp_path / "output",
            policy=write_text(tmp_path / "policy.toml", policy_text),
            **{"recipe": "yolov8", "effort": "quick", "progress": False} | options,
        )

    return run_comparison


@pytest.mark.parametrize(
    ("policy_text", "expected_status", "expected_value"),
    [
        ("[max_drop]\nrecall = 0.124", "failed", 10 / 80),
        ("[max_drop]\nrecall = 0.125", "passed", 10 / 80),
        ('[max_drop]\n"recall/cat" = 0.2', "failed", 10 / 40),
        ('[max_drop]\n"recall/dog" = 0', "passed", 0),
        ("[max_drop]\nfalse_negatives = 9", "failed", 10),
        ('judge = "interval"\n[max_drop]\nrecall = 0.13', "failed", 10 / 80),
        ('judge = "interval"\n[max_drop]\nrecall = 0.3', "passed", 10 / 80),
        ("[min]\nrecall = 0.9", "failed", 70 / 80),
        ("[max]\nrecall = 0.9", "passed", 70 / 80),
        ("[max_drop]\nAP_small = 0.5", "not assessed", None),
        ("[max_drop]\ntop1 = 0.5", "not assessed", None),
        ("[max_drop]\nrobustness = 0.5", "not assessed", None),
        ("[max_drop]\nlatency_ms = 5", "not assessed", None),
        ("[findings]\ncritical = 0", "not assessed", None),
        ('[findings]\nminor = 0\nchecks = ["parity"]', "not assessed", None),
        ('[findings]\nmajor = 0\nchecks = ["accuracy"]', "failed", 1),
    ],
)
def test_compare_policy_bounds_candidate(tmp_path, policy_text, expected_status, expected_value):
    record = compare_results(tmp_path, policy_text, build_entries(), build_entries(cat_count=30))

    (rule,) = record.policy.rules
    assert rule.status == expected_status
    assert (rule.measured and rule.measured.value) == expected_value
    assert record.policy.passed == (expected_status == "passed")


def test_compare_policy_does_not_bound_baseline(tmp_path):
    policy_text = "[min]\nrecall = 0.9\n[max_drop]\nAP = 0"

    assert compare_results(tmp_path, policy_text, build_entries(cat_count=10), build_entries()).policy.passed


def test_compare_policy_drop_is_negated_paired_difference(tmp_path):
    record = compare_results(tmp_path, "[max_drop]\nAP = 0.5", build_entries(), build_entries(cat_count=30))

    difference = next(entry.estimate for entry in record.differences if entry.metric == "AP")
    loss = record.policy.rules[0].measured
    assert (loss.value, loss.low, loss.high) == pytest.approx((-difference.value, -difference.high, -difference.low))


def test_compare_policy_bounds_increase_of_false_positives(tmp_path):
    false_positives = build_box_entries([300, 300, 40, 40], 1, 0.9, range(20))
    policy_text = "[max_drop]\nfalse_positives_per_image = 0.4"

    record = compare_results(tmp_path, policy_text, build_entries(), build_entries() + false_positives)

    assert [(rule.status, rule.measured.value) for rule in record.policy.rules] == [("failed", 0.5)]


def test_compare_policy_requires_every_candidate_to_pass(tmp_path):
    contents = (build_entries(), build_entries(), build_entries(cat_count=30))

    record = compare_results(tmp_path, "[max_drop]\nAP = 0.05", *contents)

    assert get_statuses(record) == {("B", "max_drop", "AP"): "passed", ("C", "max_drop", "AP"): "failed"}
    assert record.verdict.tone == "bad"
    suite = ElementTree.parse(tmp_path / "output" / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert len({case.get("name") for case in suite}) == 2


@pytest.mark.parametrize(
    ("baseline_score", "candidate_score", "threshold", "expected_status"),
    [
        (0.9, 0.4, None, "not assessed"),
        (0.9, 0.4, 0.3, "passed"),
        (0.9, 0.4, 0.5, "failed"),
        (0.4, 0.4, None, "passed"),
    ],
)
def test_compare_policy_holds_at_every_open_threshold(
    tmp_path, baseline_score, candidate_score, threshold, expected_status
):
    contents = (build_entries(score=baseline_score), build_entries(score=candidate_score))

    record = compare_results(tmp_path, "[max_drop]\nrecall = 0.01", *contents, threshold=threshold)

    assert record.policy.rules[0].status == expected_status


def test_compare_policy_repeats_findings_at_open_thresholds(tmp_path):
    policy_text = '[findings]\nmajor = 0\nchecks = ["accuracy"]'

    record = compare_results(tmp_path, policy_text, build_entries(), build_entries(score=0.4))

    assert record.policy.rules[0].status == "not assessed"


@pytest.mark.parametrize("partial_index", [0, 1])
@pytest.mark.parametrize(
    ("omitted_count", "bound", "expected_status"),
    [(1, 0.01, "not assessed"), (1, 0.1, "passed"), (10, 0.9, "not assessed")],
)
def test_compare_policy_counts_images_of_only_one_model_as_lost(
    tmp_path, partial_index, omitted_count, bound, expected_status
):
    image_count = IMAGE_COUNT - omitted_count
    # Image 0 is listed without a detection, which shows that the list is of the images that were run.
    contents = [[entry for entry in build_entries() if entry["image_id"]]] * 2
    entries = [entry for entry in contents[0] if entry["image_id"] < image_count]
    contents[partial_index] = build_coco_document(entries, CLASS_NAMES, image_count=image_count)

    record = compare_results(tmp_path, f"[max_drop]\nrecall = {bound}", *contents)

    assert record.policy.rules[0].status == expected_status


@pytest.mark.parametrize(("lists_images", "expected_status"), [(False, "not assessed"), (True, "passed")])
def test_compare_policy_does_not_offset_loss_by_images_that_baseline_may_omit(tmp_path, lists_images, expected_status):
    """The baseline lacks 5 images with 10 objects, and the candidate misses 10 cats in other images."""
    baseline = [entry for entry in build_entries() if entry["image_id"] not in (12, 17, 23, 29, 35)]
    if lists_images:
        baseline = build_coco_document(baseline, CLASS_NAMES, image_count=IMAGE_COUNT)

    record = compare_results(tmp_path, "[max_drop]\nrecall = 0.02", baseline, build_entries(cat_count=30))

    assert [(rule.status, rule.measured.value) for rule in record.policy.rules] == [(expected_status, 0)]


def test_compare_policy_does_not_pass_against_broken_baseline(tmp_path):
    misplaced = [entry | {"bbox": [300, 300, 40, 40]} for entry in build_entries()]

    record = compare_results(tmp_path, "[max_drop]\nAP = 0.01", misplaced, build_entries(cat_count=10))

    assert record.policy.rules[0].status == "not assessed"


def test_compare_policy_passes_copy_of_baseline(compare_detectors):
    policy_text = """
        judge = "interval"
        [max]
        latency_ms = 10000
        [max_drop]
        AP = 0
        "recall/*" = 0
        robustness = 0
        latency_ms = 0
        [findings]
        minor = 0
    """

    record = compare_detectors(policy_text)

    assert set(get_statuses(record).values()) == {"passed"}
    assert len(record.policy.rules) == 7


def test_compare_policy_fails_candidate_that_lacks_class(compare_detectors):
    policy_text = '[max_drop]\nAP = 0.1\nAP_shared = 0\n"AP50/*" = 0.1'

    record = compare_detectors(policy_text, each=[{}, {"names": ["cat", "hound"]}])

    statuses = {key: status for (_, _, key), status in get_statuses(record).items()}
    assert statuses == {"AP": "failed", "AP_shared": "passed", "AP50/cat": "passed", "AP50/dog": "failed"}


def test_compare_policy_does_not_offset_loss_by_new_class(compare_detectors, detectors, tmp_path):
    results_path = tmp_path / "results.json"
    rows = auditor.predict(detectors.unbiased_path, detectors.annotation_path, tmp_path / "all.json", recipe="yolov8")
    write_json(results_path, [row for row in rows if row["category_id"] == 2 or row["image_id"] % 2])
    policy_text = '[max_drop]\nAP = 0.1\n"AP50/*" = 0.9\n"recall/dog" = 0.1'

    record = compare_detectors(
        policy_text, [detectors.unbiased_path, results_path], each=[{"names": ["cat", "hound"]}, {}], threshold=0.5
    )

    assert record.models[1].metrics["AP"] > record.models[0].metrics["AP"]
    statuses = {key: status for (_, _, key), status in get_statuses(record).items()}
    assert statuses == {"AP": "failed", "AP50/cat": "passed", "recall/dog": "not assessed"}


def test_compare_policy_holds_without_duplicates(compare_detectors, detectors, tmp_path):
    """The candidate fails on 3 of 18 distinct images, and 12 copies of another image dilute that to 3 of 30."""
    data_path = shutil.copytree(detectors.annotation_path.parent, tmp_path / "data") / "labels.json"
    labels = json.loads(data_path.read_text())
    originals = [entry for entry in labels["annotations"] if entry["image_id"] == 5]
    for image_id in range(100, 112):
        shutil.copy(data_path.parent / "images" / "5.png", data_path.parent / "images" / f"{image_id}.png")
        labels["images"].append(labels["images"][5] | {"id": image_id, "file_name": f"{image_id}.png"})
        labels["annotations"] += [entry | {"image_id": image_id} for entry in originals]
    labels["annotations"] = [entry | {"id": index} for index, entry in enumerate(labels["annotations"])]
    write_json(data_path, labels)
    rows = [entry | {"score": 0.9} for entry in labels["annotations"]]
    worse_rows = [row for row in rows if row["image_id"] not in (2, 8, 14)]
    paths = [write_json(tmp_path / "old.json", rows), write_json(tmp_path / "new.json", worse_rows)]

    record = compare_detectors("[max_drop]\nrecall = 0.12", paths, data_path, recipe=None)

    assert [(rule.status, rule.measured.value) for rule in record.policy.rules] == [("not assessed", 0.1)]


def test_compare_policy_does_not_pass_on_training_images(compare_detectors, detectors):
    record = compare_detectors("[max_drop]\nAP = 0.1", train=detectors.annotation_path)

    assert record.policy.rules[0].status == "not assessed"


@pytest.mark.parametrize(
    "rule",
    ["AP = 2", "AP = 1", "AP = -0.01", "AP = nan", 'AP = "0.1"', "ap = 0.1", "images = 5", '"AP50/cow" = 0.1', ""],
)
def test_compare_rejects_invalid_drop_and_withdraws_earlier_pass(tmp_path, rule):
    contents = (build_entries(), build_entries())
    assert compare_results(tmp_path, "[max_drop]\nAP = 0.1", *contents).policy.passed

    with pytest.raises(DataError, match=r"policy\.toml"):
        compare_results(tmp_path, f"[max_drop]\n{rule}", *contents)

    assert not [name for name in ("junit.xml", "compare.json", "report.html") if (tmp_path / "output" / name).exists()]


def test_audit_rejects_max_drop(tmp_path):
    compare_results(tmp_path, "[min]\nAP = 0.1\n[max_drop]\nAP = 0.1", build_entries(), build_entries())

    with pytest.raises(DataError, match="max_drop"):
        auditor.audit(
            tmp_path / "0.json", tmp_path / "labels.json", tmp_path / "audit", policy=tmp_path / "policy.toml"
        )


def test_compare_command_line_repeats_verdict(run_cli, tmp_path, monkeypatch):
    contents = (build_entries(), build_entries(cat_count=30))
    record = compare_results(tmp_path, "[max_drop]\nAP = 0.05", *contents, threshold=0.5, seed=3)
    monkeypatch.chdir(tmp_path)

    result = run_cli(*shlex.split(record.provenance.command)[1:])

    assert result.returncode == 1
    repeated = json.loads((tmp_path / "repeat" / "compare.json").read_text("utf-8"))
    assert repeated["policy"] == json.loads((tmp_path / "output" / "compare.json").read_text("utf-8"))["policy"]
    assert run_cli(*shlex.split(record.provenance.command)[1:], "--unknown").returncode == 2
    assert not (tmp_path / "repeat" / "junit.xml").exists()


@pytest.mark.parametrize(
    ("key", "field_name", "polygons"),
    [
        ("AP_mask", "segmentation", ([[0, 0, 40, 0, 0, 40]], [[40, 0, 40, 40, 0, 40]])),
        ("AP_oriented", "poly", ([0, 5, 5, 0, 40, 35, 35, 40], [35, 0, 40, 5, 5, 40, 0, 35])),
    ],
)
def test_compare_reports_and_gates_shapes(tmp_path, key, field_name, polygons):
    """Both polygons have the same box. The candidate has the wrong one in every image, and a third file has none."""
    boxes = [build_box_entries([9 * index, 9 * index, 40, 40], image_ids=[index])[0] for index in range(IMAGE_COUNT)]

    def add_polygons(name, polygon):
        return [entry | {name: np.add(polygon, entry["bbox"][0]).tolist()} for entry in boxes]

    correct, wrong = (add_polygons(field_name, polygon) for polygon in polygons)
    labels = add_polygons("segmentation", [np.ravel(polygons[0])])
    data_path = write_json(tmp_path / "labels.json", build_coco_document(labels, ["cat"], image_count=IMAGE_COUNT))
    paths = [write_json(tmp_path / f"{index}.json", content) for index, content in enumerate((correct, wrong, boxes))]
    options = {"policy": write_text(tmp_path / "policy.toml", f"[max_drop]\nAP = 0\n{key} = 0.1"), "progress": False}

    record = auditor.compare(paths[:2], data_path, tmp_path / "shapes", **options)
    mixed_record = auditor.compare(paths, data_path, tmp_path / "mixed", **options)

    assert [(model.metrics[key], model.metrics["AP"]) for model in record.models] == [(1, 1), (0, 1)]
    assert ("lower_accuracy", "major") in [(finding.code, finding.severity) for finding in record.findings]
    assert [model.metrics["recall"] for model in mixed_record.models] == [1, 1, 1]
    assert get_statuses(mixed_record) == get_statuses(record) | {
        ("C", "max_drop", "AP"): "passed",
        ("C", "max_drop", key): "not assessed",
    }
    assert get_statuses(record) == {("B", "max_drop", "AP"): "passed", ("B", "max_drop", key): "failed"}


@pytest.mark.parametrize(("is_same_interface", "expected_status"), [(True, "passed"), (False, "not assessed")])
def test_compare_policy_varies_open_preprocessing_jointly_only_for_one_interface(
    tmp_path, monkeypatch, is_same_interface, expected_status
):
    """Both are one file, which is accurate only on images that are not inverted, and that is left open."""
    model_path = save_residual_classifier(tmp_path / "model.onnx")
    assumption = Assumption(Aspect.NORMALIZATION, Source.DEFAULT, "plain", (Alternative("inverted", {"invert": True}),))
    monkeypatch.setattr(PredictionSource, "list_assumptions", lambda *_: [assumption])
    monkeypatch.setattr(compare, "CHECKS", [check for check in CHECKS if not check.requirements])
    other_recipe = (
        RECIPE if is_same_interface else replace(RECIPE, input=replace(RECIPE.input, interpolation="nearest"))
    )

    record = auditor.compare(
        [model_path] * 2,
        write_self_labeled_images(tmp_path / "data", model_path),
        tmp_path / "output",
        each=[{"recipe": RECIPE}, {"recipe": other_recipe}],
        policy=write_text(tmp_path / "policy.toml", "[max_drop]\ntop1 = 0.01"),
        progress=False,
    )

    assert [(rule.status, rule.measured.value) for rule in record.policy.rules] == [(expected_status, 0)]
