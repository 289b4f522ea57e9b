"""Presents the `accuracy` check."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.checks.accuracy import AccuracyResult, DetectionCounts, TopClassCounts
from auditor.checks.base import CheckContext
from auditor.checks.classification_accuracy import MultiLabelAccuracy, SingleLabelAccuracy
from auditor.checks.data import ClassCount
from auditor.checks.detection_accuracy import DetectionAccuracy
from auditor.core.estimate import Estimate
from auditor.core.text import format_count
from auditor.evaluation.base import Evaluation
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.classification_accuracy import (
    present_multi_label_accuracy,
    present_single_label_accuracy,
)
from auditor.presentation.checks.detection_accuracy import present_detection_accuracy
from auditor.presentation.checks.score_floor import apply_score_floor_advice
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Bar, BarChart

_MAX_BAR_COUNT = 15


class AccuracyPresenter(Presenter[CheckContext, AccuracyResult]):
    title = "Accuracy"

    def present(self, result: AccuracyResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        evaluation = context.evaluation
        match result:
            case DetectionAccuracy():
                report = present_detection_accuracy(result, evaluation)
                return replace(report, findings=apply_score_floor_advice(report.findings, context))
            case SingleLabelAccuracy():
                return present_single_label_accuracy(result, evaluation)
            case MultiLabelAccuracy():
                return present_multi_label_accuracy(result, evaluation)
            case DetectionCounts(class_counts):
                detection_count = sum(class_count.item_count for class_count in class_counts)
                predicate = f"detects {format_count(detection_count, 'object')} in"
                note = f"Detections at a score threshold of {evaluation.format_thresholds()}."
                return _present_prediction_counts(class_counts, evaluation, predicate, note)
            case TopClassCounts(class_counts):
                predicate = f"predicts {format_count(len(class_counts), 'class')} in"
                return _present_prediction_counts(class_counts, evaluation, predicate, "Top-1 predictions.")


def _present_prediction_counts(
    class_counts: Sequence[ClassCount], evaluation: Evaluation, summary_predicate: str, chart_note: str
) -> CheckReport:
    bars = tuple(
        Bar(evaluation.get_class_name(class_index), Estimate(count))
        for class_index, count in class_counts[:_MAX_BAR_COUNT]
    )
    chart = BarChart(title="Most frequent predictions", note=chart_note, bars=bars, style="count", top=None)
    return CheckReport(
        introduction="With no ground truth, these are only the model’s predictions. Any of them may be wrong.",
        blocks=[chart] if bars else [],
        summary=f"The model {summary_predicate} {format_count(len(evaluation.dataset.samples), 'image')}. "
        "They have no labels, so its accuracy is unknown.",
        not_assessed_reasons=["The data have no labels, so accuracy is unknown."],
    )


PRESENTER = AccuracyPresenter()
