import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix
from support.evaluations import build_context
from support.random_evaluations import build_classifier_evaluation, draw_evaluation

from auditor.core.model import TaskType
from auditor.core.thresholds import Thresholds
from auditor.evaluation.outcomes import BACKGROUND, NO_INDEX


def list_cells(evaluation):
    return list(zip(*(column.tolist() for column in evaluation.outcomes.count_cells()), strict=True))


def test_single_label_cells_equal_scikit_learn():
    evaluation = draw_evaluation(TaskType.SINGLE_LABEL)
    cells = evaluation.outcomes.count_cells()
    actual = np.zeros((4, 4), int)
    actual[cells.true_class_indexes, cells.predicted_class_indexes] = cells.counts
    expected = confusion_matrix(evaluation.class_presence.argmax(axis=1), evaluation.image_scores.argmax(axis=1))
    np.testing.assert_array_equal(actual, expected)


def test_single_label_image_with_several_labels_has_one_prediction():
    is_present = [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    evaluation = build_classifier_evaluation(TaskType.SINGLE_LABEL, is_present, np.eye(3)[[1, 2, 0]])
    assert list_cells(evaluation) == [(0, BACKGROUND, 1), (0, 2, 1), (1, BACKGROUND, 1), (1, 1, 1)]


def test_multi_label_counts_equal_scikit_learn_with_class_thresholds():
    evaluation = draw_evaluation(TaskType.MULTI_LABEL).with_thresholds(Thresholds(0.4, {1: 0.7}))
    outcomes = evaluation.outcomes
    is_predicted = evaluation.image_scores >= np.float32([0.4, 0.7, 0.4, 0.4])
    expected = multilabel_confusion_matrix(evaluation.class_presence, is_predicted)
    assert np.bincount(outcomes.true_class_indexes[outcomes.is_true_positive]).tolist() == list(expected[:, 1, 1])
    assert np.bincount(outcomes.true_class_indexes[outcomes.is_false_negative]).tolist() == list(expected[:, 1, 0])
    assert np.bincount(outcomes.predicted_class_indexes[outcomes.is_false_positive]).tolist() == list(expected[:, 0, 1])


def test_detection_class_error_shares_a_row_with_its_object():
    context = build_context(TaskType.DETECTION, [0, 0, 1], [0, 1, 1], [0.9, 0.9, 0.1])
    assert list_cells(context.evaluation) == [(0, 0, 1), (0, 1, 1), (1, BACKGROUND, 1)]


@pytest.mark.parametrize("thresholds", [Thresholds(0), Thresholds(0.5, {0: 0.2, 3: 0.9}), Thresholds(2)])
def test_detection_table_has_each_object_and_detection_once(thresholds):
    evaluation = draw_evaluation(TaskType.DETECTION).with_thresholds(thresholds)
    outcomes = evaluation.outcomes
    evaluator = evaluation.evaluator
    detections = evaluator.detections
    is_reported = detections.scores >= [thresholds.get_value(label) for label in detections.labels]
    expected_detections = np.flatnonzero(is_reported & (evaluator.matches.statuses[0] >= 0))
    assert sorted(outcomes.detection_indexes[outcomes.detection_indexes != NO_INDEX]) == list(expected_detections)
    expected_annotations = np.flatnonzero(evaluator.is_evaluated)
    assert sorted(outcomes.annotation_indexes[outcomes.annotation_indexes != NO_INDEX]) == list(expected_annotations)
    assert outcomes.is_true_positive.sum() == evaluation.item_outcomes.is_correct.sum()
    assert outcomes.is_false_positive.sum() == evaluation.is_false_positive.sum()
