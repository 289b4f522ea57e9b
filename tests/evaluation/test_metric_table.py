"""Every metric equals scikit-learn's or pycocotools', on the observed sample and on a resample."""

import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics as sklearn_metrics
from support.random_evaluations import build_classifier_evaluation, draw_evaluation

from auditor.checks.weak_classes import find_weak_classes
from auditor.core.model import TaskType
from auditor.core.thresholds import Thresholds
from auditor.evaluation.metric_table import MetricId, estimate_metrics

THRESHOLDS = Thresholds(0.4, {1: 0.7, 2: 0.25})
THRESHOLD_VALUES = (0.4, 0.7, 0.25, 0.4)


def get_values(evaluation, column=0):
    return {key: metric.values[column] for key, metric in evaluation.resampled_metrics.items()}


def compute_expected_class_metrics(is_present, is_predicted, scores, weights):
    matrices = sklearn_metrics.multilabel_confusion_matrix(is_present, is_predicted, sample_weight=weights)
    precision, recall, f1, _ = sklearn_metrics.precision_recall_fscore_support(
        is_present, is_predicted, average=None, sample_weight=weights
    )
    values_by_name = {
        "true_positives": matrices[:, 1, 1],
        "false_positives": matrices[:, 0, 1],
        "false_negatives": matrices[:, 1, 0],
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "specificity": sklearn_metrics.recall_score(~is_present, ~is_predicted, average=None, sample_weight=weights),
        "auroc": sklearn_metrics.roc_auc_score(is_present, scores, average=None, sample_weight=weights),
    }
    return {f"{name}/c{index}": value for name, values in values_by_name.items() for index, value in enumerate(values)}


def count_pycocotools_outcomes(evaluation):
    """Return the true positives, false positives and false negatives of each class at IoU 0.5."""
    annotations = []
    results = []
    for sample, prediction in zip(evaluation.dataset.samples, evaluation.predictions.detector_predictions, strict=True):
        truth, detections = sample.annotations, prediction.detections
        for rows, table, name, values in (
            (annotations, truth, "iscrowd", truth.is_crowd),
            (results, detections, "score", detections.scores),
        ):
            for (x1, y1, x2, y2), label, value in zip(table.boxes_xyxy, table.labels.tolist(), values, strict=True):
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 2500}
                rows.append({"id": len(rows) + 1, "image_id": sample.id, "category_id": label, name: value, **box})
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": sample.id} for sample in evaluation.dataset.samples],
            "categories": [{"id": index} for index in range(4)],
            "annotations": annotations,
        }
        coco.createIndex()
        results = [row for row in results if row["score"] >= THRESHOLD_VALUES[row["category_id"]]]
        evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluator.params.areaRng = evaluator.params.areaRng[:1]
        evaluator.evaluate()
    counts = np.zeros((4, 3))
    for entry in filter(None, evaluator.evalImgs):
        is_matched = entry["dtMatches"][0][~entry["dtIgnore"][0].astype(bool)] > 0
        is_detected = entry["gtMatches"][0][entry["gtIgnore"] == 0] > 0
        counts[entry["category_id"]] += is_matched.sum(), (~is_matched).sum(), (~is_detected).sum()
    return counts


@pytest.mark.parametrize("column", [0, 7])
@pytest.mark.parametrize("task_type", [TaskType.SINGLE_LABEL, TaskType.MULTI_LABEL])
def test_class_metrics_equal_scikit_learn(task_type, column):
    evaluation = draw_evaluation(task_type)
    scores = evaluation.image_scores
    is_predicted = np.eye(4, dtype=bool)[scores.argmax(axis=1)]
    if task_type is TaskType.MULTI_LABEL:
        evaluation = evaluation.with_thresholds(THRESHOLDS)
        is_predicted = scores >= np.float32(THRESHOLD_VALUES)
    weights = evaluation.bootstrap_weights[:, column].astype(float)

    expected = compute_expected_class_metrics(evaluation.class_presence, is_predicted, scores, weights)

    actual = get_values(evaluation, column)
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-12)


def test_single_label_means_equal_scikit_learn():
    evaluation = draw_evaluation(TaskType.SINGLE_LABEL)
    labels, predictions = evaluation.class_presence.argmax(axis=1), evaluation.image_scores.argmax(axis=1)
    actual = get_values(evaluation)

    assert actual["f1"] == pytest.approx(sklearn_metrics.f1_score(labels, predictions, average="macro"))
    assert actual["auroc"] == pytest.approx(
        sklearn_metrics.roc_auc_score(evaluation.class_presence, evaluation.image_scores)
    )
    assert actual["false_positives"] == actual["false_negatives"] == (labels != predictions).sum()


def test_multi_label_means_equal_scikit_learn():
    evaluation = draw_evaluation(TaskType.MULTI_LABEL)
    arguments = (evaluation.class_presence, evaluation.image_scores >= 0.5)
    actual = get_values(evaluation)

    expected = sklearn_metrics.precision_recall_fscore_support(*arguments, average="micro")[:3]
    assert (actual["precision"], actual["recall"], actual["f1"]) == pytest.approx(expected)
    assert actual["f1_macro"] == pytest.approx(sklearn_metrics.f1_score(*arguments, average="macro"))


@pytest.mark.parametrize("threshold", [0, 0.2, 0.73, 1])
@pytest.mark.parametrize("positive_index", [0, 1])
def test_binary_threshold_decides_every_metric(positive_index, threshold):
    evaluation = draw_evaluation(TaskType.SINGLE_LABEL, class_count=2)
    assert evaluation.metric_table  # cached at the default decision
    is_positive = evaluation.class_presence[:, positive_index]
    is_predicted = evaluation.image_scores[:, positive_index] >= threshold

    actual = get_values(evaluation.with_thresholds(Thresholds(0.5, {positive_index: threshold})))

    assert actual["top1"] == pytest.approx(sklearn_metrics.accuracy_score(is_positive, is_predicted))
    assert actual["balanced_accuracy"] == pytest.approx(
        sklearn_metrics.balanced_accuracy_score(is_positive, is_predicted)
    )
    assert actual[f"f1/c{positive_index}"] == pytest.approx(sklearn_metrics.f1_score(is_positive, is_predicted))


def test_detection_metrics_equal_pycocotools_with_class_thresholds():
    evaluation = draw_evaluation(TaskType.DETECTION).with_thresholds(THRESHOLDS)
    counts = count_pycocotools_outcomes(evaluation)
    actual = get_values(evaluation)

    suffixes = ("", "/c0", "/c1", "/c2", "/c3")
    for suffix, (true_positives, false_positives, false_negatives) in zip(
        suffixes, [counts.sum(axis=0), *counts], strict=True
    ):
        precision = true_positives / (true_positives + false_positives)
        recall = true_positives / (true_positives + false_negatives)
        expected = {
            "true_positives": true_positives,
            "false_positives": false_positives,
            "false_negatives": false_negatives,
            "precision": precision,
            "recall": recall,
            "f1": 2 * precision * recall / (precision + recall),
            "false_positives_per_image": false_positives / 120,
        }
        assert {name: actual[name + suffix] for name in expected} == pytest.approx(expected)


def test_class_that_is_never_predicted_has_no_precision():
    values = get_values(draw_evaluation(TaskType.DETECTION).with_thresholds(Thresholds(0.5, {0: 2})))

    assert "precision/c0" not in values
    assert values["f1/c0"] == values["recall/c0"] == 0


def test_perfect_classifier_has_intervals_under_one():
    is_present = np.eye(2, dtype=bool)[np.arange(40) % 2]
    estimates = estimate_metrics(
        build_classifier_evaluation(TaskType.SINGLE_LABEL, is_present, is_present).metric_table
    )

    for name in ("precision", "f1", "specificity", "auroc"):
        assert estimates[MetricId(name, 0)].low == pytest.approx(0.025 ** (1 / 20), abs=1e-6)
    assert estimates[MetricId("auroc")].low == estimates[MetricId("auroc", 0)].low


def test_no_false_positive_gives_the_poisson_upper_bound():
    estimates = estimate_metrics(draw_evaluation(TaskType.DETECTION, threshold=2).metric_table)

    assert estimates[MetricId("false_positives_per_image")].high == pytest.approx(-np.log(0.025) / 120, abs=1e-6)


def test_class_without_negatives_does_not_raise_mean_ap_or_make_others_weak():
    random_evaluation = draw_evaluation(TaskType.MULTI_LABEL, 400, class_count=2)
    is_present, scores = random_evaluation.class_presence.copy(), random_evaluation.image_scores
    is_present[:, 0] = True
    evaluation = build_classifier_evaluation(TaskType.MULTI_LABEL, is_present, scores)

    assert get_values(evaluation)["mAP"] == pytest.approx(
        sklearn_metrics.average_precision_score(is_present[:, 1], scores[:, 1])
    )
    assert find_weak_classes(evaluation) is None
