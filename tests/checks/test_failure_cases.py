from dataclasses import replace
from pathlib import Path

import pytest
from support.evaluations import build_predictions, evaluate_predictions

from auditor.checks.failure_cases import CorrectPrediction, select_explained_cases
from auditor.core.image_file import ImageFile
from auditor.core.model import TaskType


@pytest.mark.parametrize("task_type", list(TaskType))
@pytest.mark.parametrize(
    ("error_count", "max_count", "expected_correct_count"), [(0, 8, 8), (3, 8, 5), (12, 8, 2), (24, 8, 0), (12, 1, 0)]
)
def test_select_explained_cases_adds_correct_predictions(task_type, error_count, max_count, expected_correct_count):
    true_classes = [0, 1, 2] * 8
    predicted_classes = [(label + (index < error_count)) % 3 for index, label in enumerate(true_classes)]
    predictions = build_predictions(task_type, true_classes, predicted_classes, [0.9] * 24)
    predictions = replace(predictions, images=(ImageFile(Path("unread.jpg")),) * 24)

    cases = select_explained_cases(evaluate_predictions(task_type, predictions), max_count)

    correct_cases = [case for case in cases if isinstance(case, CorrectPrediction)]
    assert len(cases) == max_count
    assert len(correct_cases) == expected_correct_count
    assert all(case.image_index >= error_count for case in correct_cases)
    assert len({case.class_index for case in correct_cases}) == min(expected_correct_count, 3)
