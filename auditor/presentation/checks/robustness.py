"""Presents the `robustness` check."""

from collections.abc import Iterator

from auditor.checks.base import CheckContext
from auditor.checks.not_assessed import NotAssessedReason
from auditor.checks.robustness import Condition, RobustnessReason, RobustnessResult, Strength
from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.core.text import format_count, format_list
from auditor.datasets.dataset import Annotations
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.corruptions import CORRUPTIONS, STRENGTHS, corrupt_image
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.geometry import format_metric_title
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Bar, BarChart, Cell, Column, Example, ExampleGallery, Panel, Table
from auditor.reports.records.record import Evidence, Finding

RECOGNITION_METRIC_LABELS = {
    TaskType.DETECTION: "AP50",
    TaskType.SINGLE_LABEL: "top-1 accuracy",
    TaskType.MULTI_LABEL: "mAP",
}
_EXAMPLE_SIZE = 400
_INCONCLUSIVE_REASON = "Too few images were tested to confirm or exclude a major loss. Raise --effort, or add images."


class RobustnessPresenter(Presenter[CheckContext, RobustnessResult]):
    title = "Robustness"

    def present(self, result: RobustnessResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        blocks: list[AnyBlock] = [_build_retention_chart(result)]
        if len(result.strengths) > 1:
            blocks.append(_build_retention_table(result))
        blocks.append(_build_examples(result, context, figures))
        metric_label = _name_metric(context.evaluation)
        return CheckReport(
            introduction=f"{format_count(len(result.image_indexes), 'image')} were degraded in seven ways. Each "
            f"figure is the share that is kept of the {metric_label} on the same images when clean "
            f"({result.clean_accuracy:.2f}).",
            blocks=blocks,
            findings=tuple(_build_findings(result, context.evaluation)),
            metrics=_build_metrics(result),
            not_assessed_reasons=() if result.is_conclusive else (_INCONCLUSIVE_REASON,),
            is_conclusive=result.is_conclusive,
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is RobustnessReason.ZERO_CLEAN_ACCURACY:
            return "The model gets nothing right in the clean images, so there is nothing to lose."
        return super().describe_reason(reason)


def format_corruption(corruption_name: str) -> str:
    """Return the corruption's title as it is written inside a sentence."""
    title = CORRUPTIONS[corruption_name].title
    return title if corruption_name == "jpeg" else title.lower()


def _name_metric(evaluation: Evaluation) -> str:
    label = RECOGNITION_METRIC_LABELS[evaluation.task_type]
    if isinstance(evaluation, DetectionEvaluation):
        return format_metric_title(label, evaluation.evaluator.geometry)
    return label


def _format_condition(condition: Condition) -> str:
    return f"{STRENGTHS[condition.strength]} {format_corruption(condition.corruption_name)}"


def _format_level(condition: Condition) -> str:
    corruption = CORRUPTIONS[condition.corruption_name]
    return corruption.level_format.format(corruption.levels[condition.strength])


def _build_metrics(result: RobustnessResult) -> dict[str, Estimate]:
    metrics = {
        f"robustness/{condition.corruption_name}/{STRENGTHS[condition.strength]}": retention
        for condition, retention in result.retentions.items()
    }
    return metrics | {"robustness": result.mean_retention}


def _build_retention_chart(result: RobustnessResult) -> BarChart:
    conditions = (Condition(name, Strength.MODERATE) for name in result.ranked_corruption_names)
    bars = tuple(
        Bar(CORRUPTIONS[condition.corruption_name].title, result.retentions[condition], _format_level(condition))
        for condition in conditions
    )
    return BarChart(title="Kept at moderate strength", bars=bars, style="share", top=None)


def _build_retention_table(result: RobustnessResult) -> Table:
    def build_row(corruption_name: str) -> tuple[Cell, ...]:
        conditions = [Condition(corruption_name, strength) for strength in result.strengths]
        retentions = (result.retentions[condition] for condition in conditions)
        return CORRUPTIONS[corruption_name].title, *retentions, "; ".join(map(_format_level, conditions))

    strength_columns = (Column(STRENGTHS[strength].capitalize(), "share") for strength in result.strengths)
    return Table(
        id="kept-at-each-strength",
        title="Kept at each strength",
        columns=(Column("Corruption"), *strength_columns, Column("Strengths")),
        rows=tuple(map(build_row, result.ranked_corruption_names)),
    )


def _build_examples(result: RobustnessResult, context: CheckContext, figures: FigureBuilder) -> ExampleGallery:
    image_index = int(result.image_indexes[0])
    image_file = context.require_image(image_index)
    image = AnnotatedImage(context.require_engine().model, image_file, Annotations()).pixels
    panels = [Panel("Clean", figures.encode_image(image, _EXAMPLE_SIZE))]
    for name in result.ranked_corruption_names:
        corrupted_image = corrupt_image(image, name, Strength.MODERATE, image_file.derive_seed(context.seed))
        panels.append(Panel(CORRUPTIONS[name].title, figures.encode_image(corrupted_image, _EXAMPLE_SIZE)))
    example = Example("Moderate strength", "", context.evaluation.dataset.samples[image_index].name, tuple(panels))
    return ExampleGallery(title="What the corruptions look like", examples=(example,))


def _build_findings(result: RobustnessResult, evaluation: Evaluation) -> Iterator[Finding]:
    if result.severity is None:
        return
    worst_condition = result.fragile_conditions[0]
    corruptions = (format_corruption(condition.corruption_name) for condition in result.fragile_conditions)
    retentions = (
        f"{result.retentions[condition].value:.0%} under {_format_condition(condition)} ({_format_level(condition)})"
        for condition in result.fragile_conditions
    )
    yield Finding(
        check="robustness",
        code="fragile_under_corruption",
        severity=result.severity.value,
        title=f"The model is fragile under {format_list(corruptions)}",
        detail=f"Of its {_name_metric(evaluation)}, it keeps {format_list(retentions, 7)}.",
        evidence=Evidence(
            f"kept under {_format_condition(worst_condition)}",
            result.retentions[worst_condition],
            len(result.image_indexes),
            "images",
            "share",
            evaluation.get_image_names(result.image_indexes),
        ),
        advice="Compare the images in this report with the worst that the deployment’s cameras give.",
    )


PRESENTER = RobustnessPresenter()
