import pytest
from support.evaluations import build_context
from support.synthetic_audits import CAR_XYWH, audit_detections, build_box_entries

from auditor.checks.error_analysis import check_errors
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.evaluation.outcomes import BACKGROUND


@pytest.mark.parametrize("task_type", [TaskType.DETECTION, TaskType.SINGLE_LABEL])
def test_check_errors_finds_injected_confusion(task_type):
    result = check_errors(build_context(task_type, [0] * 40 + [1] * 40, [0] * 20 + [1] * 60, [0.9] * 80))

    (confusion,) = result.confusions.pairs
    assert confusion.true_class_index == 0
    assert confusion.predicted_class_index == 1
    assert confusion.rate.value == 0.5
    assert confusion.severity is Severity.MAJOR
    assert result.errors.outcomes.image_indexes[result.errors.sort_error_rows()].tolist() == list(range(20, 40))


def test_check_errors_lists_errors_of_multi_label_classifier():
    result = check_errors(build_context(TaskType.MULTI_LABEL, [0, 1], [2, 1], [0.9, 0.9]))

    outcomes = result.errors.outcomes
    rows = result.errors.sort_error_rows()
    assert result.confusions is None
    assert outcomes.true_class_indexes[rows].tolist() == [BACKGROUND, 0]
    assert outcomes.predicted_class_indexes[rows].tolist() == [2, BACKGROUND]


def test_undetected_class_costs_its_fraction_of_ap(tmp_path):
    record = audit_detections(tmp_path, build_box_entries(CAR_XYWH))

    assert record.metrics["cost_miss"] == 0.5
    assert not any(finding.severity == "critical" for finding in record.findings)
