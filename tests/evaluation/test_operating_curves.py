import numpy as np
import pytest
from sklearn.metrics import roc_curve
from support.random_evaluations import draw_evaluation

from auditor.core.model import TaskType
from auditor.core.thresholds import Thresholds
from auditor.evaluation.operating_curves import compute_count_curve


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transform", [lambda logits: logits, lambda logits: 1 / (1 + np.exp(-8 * logits))])
def test_count_curve_thresholds_accept_exactly_the_counted_predictions(dtype, transform):
    scores = transform(np.random.default_rng(0).normal(0, 3, 600)).astype(dtype)
    true_scores, false_scores = scores[:200], scores[200:]

    curve = compute_count_curve(true_scores, np.split(false_scores, 4))

    assert len(curve.thresholds) == len(np.unique(true_scores))
    for threshold, true_positives, false_positives in zip(*(column.tolist() for column in curve), strict=True):
        assert ((true_scores >= threshold).sum(), (false_scores >= threshold).sum()) == (
            true_positives,
            false_positives,
        )


def test_count_curve_thresholds_are_short():
    curve = compute_count_curve(np.float32([0.91234, 0.7, 0.2567]), [np.float32([0.699, 0.255])])

    assert curve.thresholds.tolist() == [0.9, 0.7, 0.256]


def test_count_curve_is_empty_without_true_positives():
    assert not len(compute_count_curve(np.zeros(0), [np.ones(3)]).thresholds)


@pytest.mark.parametrize(("task_type", "class_count"), [(task_type, 2) for task_type in TaskType])
def test_class_curve_point_is_reproduced_by_its_threshold(task_type, class_count):
    evaluation = draw_evaluation(task_type, 40, class_count)

    for threshold, *expected in zip(*(column.tolist() for column in evaluation.count_curves[1]), strict=True):
        outcomes = evaluation.with_thresholds(Thresholds(0.5, {1: threshold})).outcomes
        is_predicted = outcomes.predicted_class_indexes == 1
        assert [
            outcomes.is_true_positive[is_predicted].sum(),
            outcomes.is_false_positive[is_predicted].sum(),
        ] == expected


def test_pooled_multi_label_curve_equals_scikit_learn_roc():
    evaluation = draw_evaluation(TaskType.MULTI_LABEL)
    is_present = evaluation.class_presence.ravel()
    false_rates, true_rates, _ = roc_curve(is_present, evaluation.image_scores.ravel(), drop_intermediate=False)
    is_new_hit = np.diff(true_rates, prepend=0) > 0

    curve = evaluation.count_curves[None]

    np.testing.assert_allclose(curve.true_positives / is_present.sum(), true_rates[is_new_hit])
    np.testing.assert_allclose(curve.false_positives / (~is_present).sum(), false_rates[is_new_hit])
