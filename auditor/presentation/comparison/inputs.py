"""Presents the `data` and `setup` sections of a comparison, through the audit's presenters."""

from msgspec import structs

from auditor.checks.data import DataResult
from auditor.comparison.base import ComparisonContext
from auditor.comparison.inputs import SetupComparison
from auditor.comparison.settings import ExplainedDifference
from auditor.core.assumptions import Aspect
from auditor.core.text import format_list
from auditor.presentation.checks import data, setup
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.comparison.base import METRIC_LABELS, format_model_title
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import KeyValueList
from auditor.reports.records.record import Evidence, Finding
from auditor.reports.renderers.formatting import format_number


class DataPresenter(Presenter[ComparisonContext, DataResult]):
    title = data.PRESENTER.title

    def present(self, result: DataResult, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        return data.PRESENTER.present(result, context.baseline.unrestricted_context, figures)


class SetupPresenter(Presenter[ComparisonContext, SetupComparison]):
    title = "Preprocessing and thresholds"

    def present(self, result: SetupComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        blocks = []
        findings = []
        for model in context.models:
            report = CheckReport()
            if model in result.results:
                report = setup.PRESENTER.present(result.results[model], model.context, figures)
            facts = [fact for block in report.blocks if isinstance(block, KeyValueList) for fact in block.facts]
            if model.evaluation.has_threshold:
                facts.append(("Score threshold", model.evaluation.format_thresholds()))
            blocks.append(KeyValueList(title=format_model_title(model), facts=tuple(facts)))
            findings += [structs.replace(entry, title=f"{model.name}: {entry.title}") for entry in report.findings]
        summaries = []
        if any(finding.severity == "critical" for finding in findings):
            summaries.append("A model’s preprocessing or decoding may be wrong, so read the critical findings first.")
        explanations = list(map(_build_explanation_finding, result.explained_differences))
        summaries += [f"{finding.title}." for finding in explanations]
        introduction = "Preprocessing prepares an image for a model. A wrong guess at it makes a good model look bad."
        return CheckReport(introduction, blocks, [*findings, *explanations], summary=" ".join(summaries))


def _build_explanation_finding(entry: ExplainedDifference) -> Finding:
    is_threshold = entry.settings[0].aspect is Aspect.THRESHOLD
    cause = "Different score thresholds explain" if is_threshold else "Different preprocessing explains"
    if all(setting.aspect is Aspect.NMS for setting in entry.settings):
        cause = "Different NMS settings explain"
    label = METRIC_LABELS[entry.metric_key]
    metric_name = label.lower() if label.istitle() and label.isalpha() else label
    changes = (f"{aspect} from {value} to {other_value}" for aspect, value, other_value in entry.settings)
    before, after = (format_number(estimate.value, "change") for estimate in (entry.before, entry.after))
    return Finding(
        check="setup",
        code="threshold_explains_difference" if is_threshold else "preprocessing_explains_difference",
        severity=entry.severity.value,
        title=f"{cause} most of the difference in {metric_name} between {entry.model.name} and {entry.other.name}",
        detail=f"{label} of {entry.model.name} differs from that of {entry.other.name} by {before}, "
        f"but by {after} with the same settings: {format_list(changes)}.",
        evidence=Evidence(f"in {label}, with the same settings", entry.after, entry.image_count, "images", "change"),
        advice="If the deployment uses the same settings for both, state them with "
        f"`{'--threshold' if is_threshold else '--recipe'}`.",
    )


DATA_PRESENTER = DataPresenter()
SETUP_PRESENTER = SetupPresenter()
