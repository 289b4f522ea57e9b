"""Presents the `calibration` check."""

from collections.abc import Iterator

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.calibration import MIN_PREDICTION_COUNT, CalibrationReason, CalibrationResult, Miscalibration
from auditor.checks.not_assessed import NotAssessedReason
from auditor.core.text import format_count
from auditor.core.thresholds import Thresholds
from auditor.evaluation.base import Evaluation
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Column, Line, LineChart, Table
from auditor.reports.records.record import Evidence, Finding

_CODES_AND_TITLES = {
    Miscalibration.OVERCONFIDENT: ("overconfident_scores", "Confidence scores are overconfident"),
    Miscalibration.UNDERCONFIDENT: ("underconfident_scores", "Confidence scores are underconfident"),
    Miscalibration.MIXED: ("miscalibrated_scores", "Confidence scores are miscalibrated in both directions"),
}


class CalibrationPresenter(Presenter[CheckContext, CalibrationResult]):
    title = "Calibration"

    def present(self, result: CalibrationResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        return CheckReport(
            introduction="If scores are calibrated, 80% of the predictions scored 0.8 are correct.",
            blocks=(_build_reliability_diagram(result), _build_threshold_table(result, context.evaluation)),
            findings=tuple(_build_findings(result)),
            metrics={"calibration_error": result.calibration_error},
            is_conclusive=result.confidence_gap.low is not None,
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        match reason:
            case CalibrationReason.SCORES_OUT_OF_RANGE:
                return "The scores are not between 0 and 1, so they cannot be read as probabilities."
            case CalibrationReason.TOO_FEW_PREDICTIONS:
                return f"It needs {MIN_PREDICTION_COUNT} predictions or more."
        return super().describe_reason(reason)


def _build_reliability_diagram(result: CalibrationResult) -> LineChart:
    points = tuple((score, accuracy) for score, accuracy in np.round(result.reliability_bins, 4).tolist())
    return LineChart(
        title="Reliability diagram",
        note="Below the diagonal, the model is overconfident. "
        f"The expected calibration error (ECE) is {result.calibration_error.value:.3f}.",
        x_label="Score",
        y_label="Accuracy",
        lines=(Line("The model", points), Line("Perfect calibration", ((0, 0), (1, 1)), reference=True)),
    )


def _build_threshold_table(result: CalibrationResult, evaluation: Evaluation) -> Table:
    def format_threshold(threshold: float) -> str:
        is_used = evaluation.uses_threshold and evaluation.thresholds == Thresholds(threshold)
        return f"{threshold:g} (used here)" if is_used else f"{threshold:g}"

    return Table(
        id="thresholds",
        title="Precision and recall by threshold",
        note="One threshold for all classes together. Operating points, under Accuracy, gives each class’s.",
        columns=(Column("Threshold"), Column("Precision", "share"), Column("Recall", "share")),
        rows=tuple(
            (format_threshold(point.threshold), point.precision, point.recall) for point in result.operating_points
        ),
    )


def _build_findings(result: CalibrationResult) -> Iterator[Finding]:
    if result.miscalibration is None or result.severity is None:
        return
    code, title = _CODES_AND_TITLES[result.miscalibration]
    evidence = Evidence("mean score minus accuracy", result.confidence_gap, result.image_count, "images", "change")
    if result.miscalibration is Miscalibration.MIXED:
        evidence = Evidence("calibration error", result.calibration_error, result.image_count, "images")
    yield Finding(
        check="calibration",
        code=code,
        severity=result.severity.value,
        title=title,
        detail=f"Over {format_count(result.prediction_count, 'prediction')}, mean score is {result.mean_score:.2f}, "
        f"and {result.accuracy:.0%} are correct. Unlabelled objects count as errors.",
        evidence=evidence,
        advice="Choose the threshold from the operating points, and do not read a score as a probability.",
    )


PRESENTER = CalibrationPresenter()
