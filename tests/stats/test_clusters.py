from dataclasses import replace

import numpy as np
import pytest
from support.evaluations import build_predictions, evaluate_predictions

from auditor.checks.accuracy import check_accuracy
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.calibration import check_calibration
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.robustness import select_images_to_corrupt
from auditor.checks.slices import check_slices
from auditor.core.model import TaskType
from auditor.stats.clusters import ImageClusters

TRUE_CLASSES = [0, 0, 0, 0, 0, 1, 1, 1]
PREDICTED_CLASSES = [0, 0, 0, 0, 1, 1, 1, 0]
SCORES = [0.9, 0.8, 0.7, 0.6, 0.85, 0.95, 0.75, 0.65]


def build_copied_context(task_type, copy_count):
    predictions = build_predictions(
        task_type, TRUE_CLASSES * copy_count, PREDICTED_CLASSES * copy_count, SCORES * copy_count
    )
    samples = tuple(
        replace(sample, duplicate_of=sample.id % 8 if sample.id >= 8 else None)
        for sample in predictions.dataset.samples
    )
    predictions = replace(predictions, dataset=replace(predictions.dataset, samples=samples))
    return CheckContext(evaluate_predictions(task_type, predictions), EFFORTS["quick"])


@pytest.mark.parametrize("task_type", TaskType)
def test_copied_images_give_intervals_of_distinct_images(task_type):
    original, copied = (check_accuracy(build_copied_context(task_type, count)).metrics.values() for count in (1, 15))

    for expected, actual in zip(original, copied, strict=True):
        assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), abs=1e-5)


@pytest.mark.parametrize(
    "run_check", [check_calibration, check_slices, lambda context: select_images_to_corrupt(context.evaluation, 100)]
)
def test_copied_images_do_not_reach_minimum_counts(run_check):
    with pytest.raises(NotAssessedError):
        run_check(build_copied_context(TaskType.DETECTION, 15))


def test_estimate_proportion_widens_if_one_cluster_dominates():
    clusters = ImageClusters.from_keys([0] * 100 + list(range(1, 101)))
    is_included = np.ones(200, bool)

    estimate = clusters.estimate_proportion(np.arange(200) < 150, is_included)

    assert estimate.value == 0.75
    assert estimate.low < 0.5, "the rate of the 101 distinct images"
