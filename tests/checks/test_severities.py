"""Severity follows the size of the damage, and no minimum support or cap on findings hides a total failure."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.evaluations import build_context, build_predictions
from support.synthetic_audits import (
    build_box_entries,
    build_coco_document,
    run_quick_audit,
    select_findings,
    write_json,
)
from support.toy_models import SIDE, save_image, save_region_detector

from auditor.checks.accuracy import check_accuracy
from auditor.checks.calibration import Miscalibration, check_calibration
from auditor.checks.co_occurrence import find_frequent_pairs
from auditor.checks.confusions import find_detector_confusions
from auditor.checks.robustness import measure_retention
from auditor.checks.slices import check_slices
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.evaluation.detection import DetectionEvaluation
from auditor.interventions.corruptions import CorruptedPredictions


def evaluate_many_classes(true_classes, predicted_classes, class_count):
    predictions = build_predictions(TaskType.DETECTION, true_classes, predicted_classes, [0.9] * len(true_classes))
    dataset = replace(predictions.dataset, class_names=tuple(map(str, range(class_count))))
    return DetectionEvaluation(replace(predictions, dataset=dataset))


def check_sites(is_correct, sites):
    context = build_context(TaskType.SINGLE_LABEL, [0] * len(sites), np.where(is_correct, 0, 1), [0.9] * len(sites))
    return check_slices(replace(context, groups={"site": {f"{index}.jpg": site for index, site in enumerate(sites)}}))


def measure_classifier_retention(true_classes, clean_classes, corrupted_classes):
    scores = [0.9] * len(true_classes)
    clean, corrupted = (
        build_context(TaskType.SINGLE_LABEL, true_classes, classes, scores).evaluation
        for classes in (clean_classes, corrupted_classes)
    )
    rows = zip(clean.predictions.image_predictions, corrupted.predictions.image_predictions, strict=True)
    return measure_retention(clean, np.arange(len(scores)), [CorruptedPredictions((), row) for row in rows], 1)


def test_corruption_that_leaves_no_ap50_is_major_at_quick_effort(tmp_path):
    for image_id in range(24):
        image = np.random.default_rng(image_id).integers(0, 150, (8, 8, 3)).repeat(8, axis=0).repeat(8, axis=1)
        image[16:48, 16:48] = 230
        save_image(tmp_path / f"{image_id}.png", image)
    annotations = build_box_entries([16, 16, 32, 32], image_ids=range(24))
    data_path = write_json(tmp_path / "labels.json", build_coco_document(annotations, ["cat"], "png", SIDE, 24))
    model_path = save_region_detector(tmp_path / "model.onnx", [(16, 16, 48, 48)], [(16, 16, 48, 48)])
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('based_on = "yolov8"\n[output]\nmin_score = 0.3\n')

    record = run_quick_audit(tmp_path, model_path, data_path, recipe=recipe_path, checks="robustness")

    assert record.metrics["robustness/darkness/moderate"] == 0
    assert [finding.severity for finding in select_findings(record, "robustness")] == ["major"]


@pytest.mark.parametrize(("corrupted_error_count", "expected"), [(25, True), (3, False)])
def test_retention_at_chance_level_is_major_loss(corrupted_error_count, expected):
    true_classes = [1] * 25 + [0] * 75
    corrupted_classes = [0] * corrupted_error_count + true_classes[corrupted_error_count:]

    measurement = measure_classifier_retention(true_classes, true_classes, corrupted_classes)

    assert measurement.is_major_loss(measurement.retentions[0, 0]) == expected
    assert measurement.is_significant_loss(measurement.retentions[0], 7) == expected


def test_loss_of_only_correct_image_is_not_significant():
    measurement = measure_classifier_retention([0] * 12, [0] + [1] * 11, [1] * 12)

    assert not measurement.is_significant_loss(measurement.retentions[0], 7)


@pytest.mark.parametrize("task_type", list(TaskType))
@pytest.mark.parametrize(("error_count", "expected_severity"), [(6, Severity.MAJOR), (1, None)])
def test_total_failure_of_rare_class_is_major(task_type, error_count, expected_severity):
    true_classes = [2] * 6 + [0, 1] * 40
    context = build_context(task_type, true_classes, [0] * error_count + true_classes[error_count:], [0.9] * 86)

    weak_classes = check_accuracy(context).weak_classes

    assert (weak_classes and weak_classes.severity) == expected_severity


def test_mildly_weak_class_does_not_dilute_total_failure():
    true_classes = [0] * 100 + [1] * 100 + [2] * 100 + [3] * 100 + [4] * 100 + [5] * 2000
    predicted_classes = [6] * 100 + [
        label if index % 10 > 3 else 6 for index, label in enumerate(true_classes[100:400])
    ]
    evaluation = evaluate_many_classes(true_classes, predicted_classes + true_classes[400:], 7)

    weak_classes = check_accuracy(
        replace(build_context(TaskType.DETECTION, [], [], []), evaluation=evaluation)
    ).weak_classes

    assert (weak_classes.severity, next(iter(weak_classes.value_by_class))) == (Severity.MAJOR, 0)


@pytest.mark.parametrize("task_type", [TaskType.DETECTION, TaskType.MULTI_LABEL])
def test_class_that_never_reaches_threshold_is_major_despite_perfect_ap(task_type):
    context = build_context(task_type, [0, 1] * 20, [0, 1] * 20, [0.9, 0.2] * 20)

    result = check_accuracy(context)

    assert result.weak_classes is None
    assert (result.unreported_classes.severity, result.unreported_classes.value_by_class) == (Severity.MAJOR, {1: 0})


@pytest.mark.parametrize("task_type", [TaskType.SINGLE_LABEL, TaskType.MULTI_LABEL])
def test_classifier_that_is_never_correct_is_critical(task_type):
    context = build_context(task_type, [0, 1] * 10, [2] * 20, [0.9] * 20)

    assert check_accuracy(context).near_zero_metric.severity is Severity.CRITICAL


def test_total_confusion_of_rare_class_is_not_hidden_by_frequent_pairs():
    true_classes = [label for label in range(12) for _ in range(100)] + [12] * 8
    predicted_classes = [13 if index % 10 == 0 or label == 12 else label for index, label in enumerate(true_classes)]

    pairs = find_detector_confusions(evaluate_many_classes(true_classes, predicted_classes, 14)).pairs

    assert [pair.true_class_index for pair in pairs if pair.severity is Severity.MAJOR] == [12]


@pytest.mark.parametrize(("error_count", "expected_severity"), [(5, Severity.MAJOR), (1, None)])
def test_total_failure_of_small_slice_is_major(error_count, expected_severity):
    result = check_sites(np.arange(100) >= error_count, ["north"] * 5 + ["south"] * 95)

    gap = result.attributes[-1].slices[0].gap
    assert (gap and gap.severity) == expected_severity
    assert result.is_conclusive


def test_slices_are_inconclusive_if_none_could_show_gap():
    assert not check_sites(np.ones(24, bool), [f"site {index // 2}" for index in range(24)]).is_conclusive


def test_slices_rarely_accuse_model_with_uniform_errors():
    sites = [f"site {index}" for index, size in enumerate([3, 4, 5, 8, 10, 20, 50]) for _ in range(size)]

    results = [check_sites(np.random.default_rng(seed).random(100) < 0.8, sites) for seed in range(40)]

    assert sum(any(entry.gap for entry in result.attributes[-1].slices) for result in results) <= 2
    assert sum(not result.is_conclusive for result in results) <= 3


@pytest.mark.parametrize(
    ("scores", "predicted_classes", "expected"),
    [([0.99, 0.99], [1, 1], Miscalibration.OVERCONFIDENT), ([0.85, 0.15], [1, 0], Miscalibration.MIXED)],
)
def test_scores_that_mislead_entirely_are_major(scores, predicted_classes, expected):
    result = check_calibration(build_context(TaskType.SINGLE_LABEL, [0] * 60, predicted_classes * 30, scores * 30))

    assert (result.miscalibration, result.severity) == (expected, Severity.MAJOR)


def test_frequent_pairs_need_memory_linear_in_class_count():
    find_frequent_pairs(evaluate_many_classes([0], [0], 1))  # imports are not measured
    evaluation = evaluate_many_classes([0] * 20, [0] * 20, 20_000)

    tracemalloc.start()
    find_frequent_pairs(evaluation)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 1000 * 20_000
