import numpy as np
import pytest
import tidecv
from support.detection_metrics import (
    audit_coco_results,
    build_annotations,
    build_detections,
    build_evaluator,
    generate_random_coco,
)

from auditor.metrics.tide import NO_ERROR, TideErrorType, classify_errors, compute_error_costs

METRIC_KEY_BY_TIDECV_NAME = {
    "Cls": "cost_class",
    "Loc": "cost_box",
    "Both": "cost_both",
    "Dupe": "cost_duplicate",
    "Bkg": "cost_background",
    "Miss": "cost_miss",
}


def compute_tidecv_costs(coco_data):
    ground_truth = tidecv.Data("ground truth")
    for annotation in coco_data.ground_truth["annotations"]:
        add_annotation = ground_truth.add_ignore_region if annotation["iscrowd"] else ground_truth.add_ground_truth
        add_annotation(annotation["image_id"], annotation["category_id"], annotation["bbox"])
    detections = tidecv.Data("detections")
    for result in coco_data.results:
        detections.add_detection(result["image_id"], result["category_id"], result["score"], result["bbox"])
    tide = tidecv.TIDE()
    tide.evaluate(ground_truth, detections, mode=tidecv.TIDE.BOX)
    percent_costs = tide.get_main_errors()["detections"]
    return {key: percent_costs[name] / 100 for name, key in METRIC_KEY_BY_TIDECV_NAME.items()}


@pytest.mark.parametrize("seed", range(3))
def test_error_costs_equal_tidecv(tmp_path, seed):
    coco_data = generate_random_coco(seed, image_count=80)
    jitters = np.random.default_rng(0).random(len(coco_data.results))
    for result, jitter in zip(coco_data.results, jitters, strict=True):
        result["score"] += jitter / 1000
    expected = compute_tidecv_costs(coco_data)

    metrics = audit_coco_results(tmp_path, coco_data).metrics

    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=5e-4)


@pytest.fixture
def evaluator():
    """One image with one error of each type."""
    annotations = build_annotations((0, 0, 0, 10, 10), (0, 20, 0, 30, 10), (0, 40, 0, 50, 10), (0, 60, 0, 70, 10))
    detections = build_detections(
        (0, 0.95, 90, 90, 99, 99),
        (0, 0.9, 0, 0, 10, 10),
        (0, 0.8, 0, 0, 10, 9),
        (0, 0.7, 20, 0, 23, 10),
        (1, 0.6, 40, 0, 50, 10),
        (1, 0.5, 0, 0, 3, 10),
    )
    return build_evaluator([annotations], [detections])


def test_classify_errors_assigns_each_type(evaluator):
    errors = classify_errors(evaluator)

    assert errors.error_types.tolist() == [
        TideErrorType.BACKGROUND,
        NO_ERROR,
        TideErrorType.DUPLICATE,
        TideErrorType.LOCALIZATION,
        TideErrorType.CLASSIFICATION,
        TideErrorType.BOTH,
    ]
    assert errors.is_missed.tolist() == [False, False, False, True]


def test_error_costs_equal_analytic_values(evaluator):
    # One of four objects is detected at a precision of 0.5, which covers 26 of the 101 recall thresholds.
    baseline_sum = 26 * 0.5
    expected_gains = np.array([25 * 2 / 5, 25 * 2 / 4, 0, 0, 26 - baseline_sum, 34 * 0.5 - baseline_sum]) / 101

    costs = compute_error_costs(evaluator, classify_errors(evaluator))

    assert [cost[0] for cost in costs] == pytest.approx(expected_gains)


@pytest.mark.parametrize("stray_rows", [[], [(1, 0.01, 70, 70, 80, 80)]])
@pytest.mark.parametrize("other_box_height", [10, 3])
def test_wholly_missed_class_costs_its_share_of_ap50(stray_rows, other_box_height):
    annotations = build_annotations((0, 0, 0, 10, 10), (1, 20, 0, 30, 10))
    evaluator = build_evaluator([annotations], [build_detections((0, 0.9, 0, 0, 10, other_box_height), *stray_rows)])

    costs = compute_error_costs(evaluator, classify_errors(evaluator))

    assert costs[TideErrorType.MISSED][0] == pytest.approx(0.5)
