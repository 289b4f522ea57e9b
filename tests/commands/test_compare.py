import contextlib
import io
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support.check_results import capture_results, select_findings
from support.datasets import build_coco_annotation, write_coco
from support.model_variants import CAT_XYXY, DOG_XYXY, write_detector_variants
from support.toy_models import (
    SIDE,
    build_region_weights,
    make_solid_image,
    save_image,
    save_model,
    save_region_detector,
)

import auditor
from auditor.comparison import saliency_agreement
from auditor.core.errors import ModelError
from auditor.presentation.comparison.accuracy import PRESENTER as ACCURACY_PRESENTER
from auditor.presentation.comparison.saliency_agreement import PRESENTER as SALIENCY_PRESENTER
from auditor.reports.records.compare import CompareRecord

QUICK_OPTIONS = {"effort": "quick", "progress": False}


class ResultsComparison(NamedTuple):
    results_paths: list[Path]
    annotation_path: Path
    output_directory: Path
    record: CompareRecord


def get_differences(record):
    return {entry.metric: entry.estimate for entry in record.differences if (entry.first, entry.second) == ("A", "B")}


def get_finding(record, code):
    (finding,) = (finding for finding in record.findings if finding.code == code)
    return finding


def compare_results_files(directory, predicates, threshold=None):
    """Compare results files on 60 images of a cat (object 0) and two dogs.

    `predicates` maps each file's name to a function of the image id and object index: whether the object is detected.
    """
    objects = [(image_id, object_index) for image_id in range(60) for object_index in range(3)]

    def build_entry(image_id, object_index, top, **extra_fields):
        left = 100 * object_index
        category_id = 1 if object_index == 0 else 2
        return build_coco_annotation(image_id, category_id, (left, top, left + 60, top + 60), **extra_fields)

    annotations = [build_entry(*key, top=20, area=3600, iscrowd=0) for key in objects]
    file_names = [f"{image_id}.jpg" for image_id in range(60)]
    annotation_path = write_coco(directory / "labels.json", file_names, annotations, ["cat", "dog"], (400, 400))
    scores = np.random.default_rng(0).uniform(0.5, 1, len(objects))
    results_paths = [directory / f"{name}.json" for name in predicates]
    for path, is_detected in zip(results_paths, predicates.values(), strict=True):
        detections = [
            build_entry(*key, top=20 if is_detected(*key) else 300, score=score)
            for key, score in zip(objects, scores, strict=True)
        ]
        path.write_text(json.dumps(detections))
    output_directory = directory / "output"
    record = auditor.compare(results_paths, annotation_path, output_directory, threshold=threshold, **QUICK_OPTIONS)
    return ResultsComparison(results_paths, annotation_path, output_directory, record)


@pytest.fixture
def disabled_saliency(monkeypatch):
    """Saliency maps take most of a small comparison's time."""
    monkeypatch.setattr(saliency_agreement, "compute_shared_image_count", lambda models: 0)


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    return write_detector_variants(tmp_path_factory.mktemp("detectors"))


@pytest.fixture(scope="module")
def results_comparison(tmp_path_factory):
    """`new` loses the second dog in 20 images, and gains the cat in 6."""
    predicates = {
        "old": lambda image_id, object_index: image_id >= (30, 0, 0)[object_index],
        "new": lambda image_id, object_index: image_id >= (24, 0, 20)[object_index],
    }
    return compare_results_files(tmp_path_factory.mktemp("results"), predicates, threshold=0.5)


@pytest.fixture
def classifier_paths(tmp_path):
    """The class is the bright half. `relative` compares the halves, and `absolute` tests only the left one."""
    for image_index in range(24):
        is_left = image_index % 2 == 1
        pixels = make_solid_image(SIDE, SIDE, 20 + image_index)
        pixels[:, slice(32) if is_left else slice(32, None)] = 90 if image_index == 1 else 230
        # A random texture keeps the images from being near duplicates.
        texture = np.random.default_rng(image_index).integers(-20, 21, (8, 8, 1))
        pixels = pixels + texture.repeat(SIDE // 8, axis=0).repeat(SIDE // 8, axis=1)
        save_image(tmp_path / "data" / ("left" if is_left else "right") / f"{image_index}.png", pixels)
    half_weights = build_region_weights([(0, 0, 32, SIDE), (32, 0, SIDE, SIDE)])
    graph_text = f"g (float[N,3,{SIDE},{SIDE}] x) => (float[N,2] y) {{ flat = Flatten(x) y = MatMul(flat, weights) }}"
    return [
        save_model(tmp_path / "relative.onnx", graph_text, weights=2 * half_weights),
        save_model(tmp_path / "absolute.onnx", graph_text, weights=half_weights[:, :1] * [2, -2]),
    ]


def test_compare_ap_difference_matches_pycocotools(results_comparison):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def compute_reference_ap(results_path):
        with contextlib.redirect_stdout(io.StringIO()):
            ground_truth = COCO(results_comparison.annotation_path)
            evaluation = COCOeval(ground_truth, ground_truth.loadRes(json.loads(results_path.read_text())), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return evaluation.stats[0]

    old_ap, new_ap = map(compute_reference_ap, results_comparison.results_paths)
    record = results_comparison.record

    assert [model.metrics["AP"] for model in record.models] == pytest.approx([old_ap, new_ap], abs=1e-6)
    assert get_differences(record)["AP"].value == pytest.approx(new_ap - old_ap, abs=1e-6)


def test_compare_counts_injected_flips(results_comparison):
    record = results_comparison.record
    (counts,) = record.turnovers

    assert [counts.both, counts.lost, counts.gained, counts.neither] == [130, 20, 6, 24]
    assert get_finding(record, "lower_class_accuracy").evidence.classes == ("dog",)
    assert get_finding(record, "negative_flips").evidence.classes == ("dog",)
    assert get_differences(record)["recall"].value == pytest.approx(-14 / 180, abs=1e-6)
    assert get_differences(record)["cost_miss"].value != 0


def test_report_reproduces_comparison_page(results_comparison, tmp_path):
    output_directory = results_comparison.output_directory

    page_path = auditor.report(output_directory / "compare.json", tmp_path / "rendered.html")

    assert page_path.read_bytes() == (output_directory / "report.html").read_bytes()


def test_compare_skips_sections_that_need_models(results_comparison):
    assert {entry.check for entry in results_comparison.record.not_assessed} == {
        "data",  # The search for duplicates needs the image files.
        "cost",
        "robustness",
        "context",
        "maps",
    }
    assert not (results_comparison.output_directory / "trust.html").exists()


def test_compare_applies_class_map_to_results_file(results_comparison, tmp_path):
    baseline_path = results_comparison.results_paths[0]
    renamed_path = tmp_path / "renamed.json"
    detections = json.loads(baseline_path.read_text())
    categories = [{"id": 1, "name": "kitten"}, {"id": 2, "name": "hound"}]
    renamed_path.write_text(json.dumps({"categories": categories, "annotations": detections}))
    each = [{}, {"class_map": {"kitten": "cat", "hound": "dog"}}]

    record = auditor.compare(
        [baseline_path, renamed_path],
        results_comparison.annotation_path,
        tmp_path / "output",
        each=each,
        **QUICK_OPTIONS,
    )

    assert record.figures[0].estimate.value > 0
    assert get_differences(record)["AP"].value == 0


def test_compare_detects_loss_despite_overlapping_intervals(tmp_path):
    predicates = {
        "old": lambda image_id, _: image_id % 2 == 1,
        "new": lambda image_id, object_index: image_id % 2 == 1 and (object_index > 0 or image_id > 24),
    }

    record = compare_results_files(tmp_path, predicates).record

    assert record.figures[1].estimate.high > record.figures[0].estimate.value
    assert get_differences(record)["AP"].high < 0
    assert record.summary.startswith(get_finding(record, "lower_accuracy").title)


def test_compare_reports_total_loss_for_model_without_true_positives(tmp_path):
    record = compare_results_files(tmp_path, {"old": lambda *_: True, "new": lambda *_: False}).record

    assert record.turnovers[0].lost == 180
    assert record.findings[0].severity == "major"
    assert get_differences(record)["AP"].value == -1


def test_compare_rarely_ranks_equivalent_models(tmp_path):
    rng = np.random.default_rng(1)
    predicates = dict.fromkeys("ab", lambda *_: rng.random() < 0.7)

    records = [compare_results_files(tmp_path, predicates).record for _ in range(12)]

    codes = [finding.code for record in records for finding in record.findings]
    assert codes.count("higher_accuracy") + codes.count("lower_accuracy") <= 2


def test_compare_finds_no_difference_between_identical_models(detectors, tmp_path, monkeypatch):
    accuracy_results = capture_results(monkeypatch, ACCURACY_PRESENTER)
    model_paths = [detectors.unbiased_path] * 2

    record = auditor.compare(model_paths, detectors.annotation_path, tmp_path, recipe="yolov8", **QUICK_OPTIONS)

    differences = get_differences(record)
    assert {"AP", "cost_miss", "robustness", "background_loss"} <= differences.keys()
    assert {(entry.value, entry.low, entry.high) for entry in differences.values()} == {(0, 0, 0)}
    assert record.findings == ()
    assert accuracy_results[0].candidates[0].is_identical
    assert [model.metrics["AP"] for model in record.models] == [1, 1]
    assert record.agreements[0].correlation.value == 1
    assert record.models[0].latency_ms == record.models[1].latency_ms > 0


def test_compare_detects_context_dependence_at_equal_accuracy(detectors, tmp_path, monkeypatch):
    saliency_results = capture_results(monkeypatch, SALIENCY_PRESENTER)

    record = auditor.compare(
        detectors.model_paths, detectors.annotation_path, tmp_path, recipe="yolov8", **QUICK_OPTIONS
    )

    differences = get_differences(record)
    assert differences["AP"].value == 0
    assert differences["context_loss/cat/dog"].value == pytest.approx(1 - 39.5 / 227, abs=0.05)
    assert get_finding(record, "higher_context_dependence").evidence.estimate == differences["context_loss/cat/dog"]
    correlations = {
        ("cat", "dog")[item.class_index]: item.compute_correlation(*item.maps)
        for item in saliency_results[0].explained_items
    }
    assert correlations["dog"] == pytest.approx(1)  # requires identical masks
    assert correlations["cat"] < 0.2
    assert record.trust_warning  # the quick effort maps two images
    assert record.trust_warning in (tmp_path / "trust.html").read_text("utf-8")


@pytest.mark.usefixtures("disabled_saliency")
def test_compare_restricts_models_to_shared_classes(run_cli, detectors, tmp_path):
    names_path = tmp_path / "names.txt"
    names_path.write_text("cat\nhound\n")
    model_paths = [detectors.unbiased_path, shutil.copy(detectors.unbiased_path, tmp_path / "other.onnx")]
    arguments = ["compare", *model_paths, detectors.annotation_path, "--out", tmp_path, "--effort", "quick"]
    arguments += ["--recipe", "yolov8", "--names", "auto", "--names", names_path]

    def read_record():
        return json.loads((tmp_path / "compare.json").read_text("utf-8"))

    result = run_cli(*arguments)

    (finding,) = (finding for finding in read_record()["findings"] if finding["code"] == "missing_classes")
    assert finding["evidence"]["classes"] == ["dog"]
    assert finding["title"].startswith("other")
    assert finding["title"] in result.stdout
    metrics = read_record()["models"][1]["metrics"]
    assert metrics["AP_shared"] == 1
    assert metrics["precision_shared"] == 1
    assert metrics["AP"] == 0.5

    assert run_cli(*arguments, "--map", "B:hound=dog").returncode == 0
    assert "missing_classes" not in [finding["code"] for finding in read_record()["findings"]]


def test_compare_restricts_results_file_to_decodable_images(detectors, tmp_path):
    data_directory = shutil.copytree(detectors.annotation_path.parent, tmp_path / "data")
    results_path = tmp_path / "results.json"
    auditor.predict(detectors.unbiased_path, detectors.annotation_path, results_path, recipe="yolov8", progress=False)
    (data_directory / "images" / "0.png").unlink()
    truncated_path = data_directory / "images" / "1.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:60])
    output_directory = tmp_path / "output"

    record = auditor.compare(
        [results_path, *detectors.model_paths],
        data_directory / "labels.json",
        output_directory,
        recipe="yolov8",
        photos=False,
        **QUICK_OPTIONS,
    )

    assert record.provenance.data.images == 22
    assert [(counts.both, counts.lost, counts.gained) for counts in record.turnovers] == [(32, 0, 0)] * 2
    assert [(entry.first, entry.second) for entry in record.differences if entry.metric == "robustness"] == [("B", "C")]
    assert not list(output_directory.glob("*/*.jpg"))
    assert not (output_directory / "trust.html").exists()


def test_compare_detects_lower_robustness_to_darkness(classifier_paths, tmp_path):
    options = {"recipe": "imagenet", "names": ["left", "right"], **QUICK_OPTIONS}

    record = auditor.compare(classifier_paths, tmp_path / "data", tmp_path / "output", **options)

    assert [model.metrics["top1"] for model in record.models] == pytest.approx([1, 23 / 24], abs=1e-6)
    assert record.turnovers[0].lost == 1
    assert not select_findings(record, "accuracy")
    assert get_differences(record)["robustness/darkness/moderate"].value == pytest.approx(-0.5, abs=0.1)
    assert get_differences(record)["robustness/blur/moderate"].value == 0
    assert select_findings(record, "robustness")[0].code == "lower_robustness"


def test_compare_rejects_classifier_with_detector(classifier_paths, detectors, tmp_path):
    model_paths = [detectors.unbiased_path, classifier_paths[0]]
    per_model_options = [{"recipe": "yolov8"}, {"recipe": "imagenet-multilabel", "names": ["cat", "dog"]}]

    with pytest.raises(ModelError, match=r"relative\.onnx.*unbiased\.onnx"):
        auditor.compare(
            model_paths, detectors.annotation_path, tmp_path / "output", each=per_model_options, **QUICK_OPTIONS
        )


@pytest.mark.usefixtures("disabled_saliency")
def test_compare_uses_map_for_multi_label_classifiers(classifier_paths, detectors, tmp_path):
    options = {"recipe": "imagenet-multilabel", "names": ["cat", "dog"], **QUICK_OPTIONS}

    record = auditor.compare(classifier_paths, detectors.annotation_path, tmp_path / "output", **options)

    assert record.differences[0].metric == "mAP"
    assert record.turnovers[0].counted == "label"
    assert record.models[0].metrics["AP/dog"] == 1
    assert record.models[1].metrics["AP/dog"] < 1
    (table,) = (block for section in record.sections if section.check == "errors" for block in section.blocks)
    for index, model in enumerate(record.models):
        assert sum(row[2 + 2 * index] for row in table.rows) == round(36 * (1 - model.metrics["recall"]))


@pytest.mark.usefixtures("disabled_saliency")
def test_compare_lists_confusions_of_mixed_classifiers(classifier_paths, tmp_path):
    options = {"each": [{"recipe": "imagenet"}, {"recipe": "imagenet-multilabel"}], "names": ["left", "right"]}

    record = auditor.compare(classifier_paths, tmp_path / "data", tmp_path / "output", **options, **QUICK_OPTIONS)

    (table,) = (block for section in record.sections if section.check == "errors" for block in section.blocks)
    assert [row[:3] for row in table.rows] == [("left", "right", 1)]


@pytest.mark.parametrize(
    ("model_names", "options", "expected_fragment"),
    [
        (["a"], [], "is 1"),
        (["a"] * 8, [], "is 8"),
        (["a", "absent"], [], "absent.onnx"),
        (["a", "a"], ["--recipe", "yolov8"] * 3, "--recipe"),
        (["a", "a"], ["--map", "C:cat=dog"], "C:cat=dog"),
        (["a", "a"], ["--recipe", "yolov8", "--map", "A:cat=", "--map", "B:dog="], "--map B:MODEL_CLASS=DATA_CLASS"),
    ],
)
def test_compare_rejects_invalid_arguments(run_cli, detectors, tmp_path, model_names, options, expected_fragment):
    save_region_detector(tmp_path / "a.onnx", [CAT_XYXY, DOG_XYXY], [CAT_XYXY, DOG_XYXY])
    model_paths = [tmp_path / f"{name}.onnx" for name in model_names]

    result = run_cli("compare", *model_paths, detectors.annotation_path, "--out", tmp_path, *options)

    assert result.returncode == 2
    assert expected_fragment in result.stderr


def test_compare_does_not_overwrite_existing_rating_page(detectors, tmp_path):
    page_path = tmp_path / "trust.html"
    page_path.write_text("user content")

    with pytest.raises(auditor.InputError, match=r"trust\.html"):
        auditor.compare(detectors.model_paths, detectors.annotation_path, tmp_path)

    assert page_path.read_text() == "user content"
