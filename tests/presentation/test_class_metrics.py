from dataclasses import replace

import pytest
from support.evaluations import build_context
from support.random_evaluations import draw_evaluation

from auditor.checks.accuracy import check_accuracy
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.confusions import find_classifier_confusions
from auditor.core.model import TaskType
from auditor.presentation.checks.accuracy import PRESENTER
from auditor.presentation.checks.confusions import build_confusion_findings
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import ConfusionMatrix, OperatingPoints


@pytest.mark.parametrize("task_type", TaskType)
def test_matrix_and_curves_agree_with_counts(task_type):
    context = CheckContext(draw_evaluation(task_type), EFFORTS["quick"])
    report = PRESENTER.present(check_accuracy(context), context, FigureBuilder("", include_images=False))
    block_by_type = {type(block): block for block in report.blocks}
    matrix = block_by_type[ConfusionMatrix]
    curve_by_name = {curve.class_name: curve for curve in block_by_type[OperatingPoints].curves}

    for index, name in enumerate(matrix.class_names):
        true_positives = sum(count for truth, predicted, count in matrix.cells if truth == predicted == index)
        false_positives = sum(count for truth, predicted, count in matrix.cells if truth != predicted == index)
        false_negatives = sum(count for truth, predicted, count in matrix.cells if index == truth != predicted)
        assert report.metrics[f"true_positives/{name}"].value == true_positives
        assert report.metrics[f"false_positives/{name}"].value == false_positives
        assert report.metrics[f"false_negatives/{name}"].value == false_negatives
        assert curve_by_name[name].current[1:] == (true_positives, false_positives)
        assert curve_by_name[name].positive_count == true_positives + false_negatives


def test_finding_on_numbered_classes_has_the_models_names_and_clearest_image_first():
    scores = [0.5, 0.9, *[0.6] * 18]
    evaluation = build_context(TaskType.SINGLE_LABEL, [0] * 10 + [1] * 10, [1] * 20, scores).evaluation
    dataset = replace(evaluation.dataset, class_names=("4", "0", "7"))
    evaluation = evaluation.with_predictions(replace(evaluation.predictions, dataset=dataset))

    (finding,) = build_confusion_findings(find_classifier_confusions(evaluation), evaluation)

    assert "4 (model class 0)" in finding.title
    assert finding.evidence.classes == ("4", "0")
    assert finding.evidence.images[0] == "1.jpg"
