"""Builds `RemedyRecord`: the verdict, the metrics of the three models and the limitations."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.core.text import format_count
from auditor.presentation.figures import FigureBuilder
from auditor.presentation.remedy.anchoring import build_anchoring_section, describe_retained_original
from auditor.presentation.remedy.method import build_method_section
from auditor.presentation.remedy.metric_labels import format_metric_label
from auditor.presentation.remedy.retest import build_retest, build_retest_finding, build_retest_section
from auditor.remedies.base import MetricRole, MetricType, ModelVariant
from auditor.remedies.fine_tuning.selection import INSTALL_FIX, TrainerSelection
from auditor.remedies.pipeline import RemedyRun
from auditor.remedies.verdict import MetricComparison, RemedyEvaluation, Verdict
from auditor.reports.records.blocks import AnyBlock, Bar, BarChart, Column, Table
from auditor.reports.records.provenance import Provenance
from auditor.reports.records.record import Evidence, Finding, HeadlineMetric, NotAssessed, Section
from auditor.reports.records.remedy import RemedyMetric, RemedyRecord, RemedyVerdict


class _VerdictText(NamedTuple):
    record_value: RemedyVerdict
    title: str
    advice: str


_VERDICT_TEXTS = {
    Verdict.IMPROVED: _VerdictText(
        "helps", "The remedy helps", "Audit model.onnx on other images before it replaces the original."
    ),
    Verdict.NO_GAIN_OVER_BASELINE: _VerdictText(
        "no better than a plain refit",
        "Retraining helps, but the remedy adds nothing clear",
        "Either retrained file will do. Audit it on other images before it replaces the original.",
    ),
    Verdict.NO_GAIN: _VerdictText(
        "does not help", "The remedy does not clearly help", "Keep the original, or try again with more images."
    ),
    Verdict.REGRESSED: _VerdictText("harms", "The remedy makes the model worse", "Keep the original."),
    Verdict.NOT_ASSESSED: _VerdictText(
        "not assessed",
        "Too few held-out images show whether the remedy helps",
        "Keep the original until more such images, given with --test, show a gain.",
    ),
}
_PREFER_BASELINE = "Prefer plain-refit.onnx. Audit it on other images before it replaces the original."
_SOFT_ACCURACY_GLOSS = (
    " In the edited images, the cue or context no longer goes with the class. Soft balanced accuracy is 1 if the class "
    "always scores 1 where present and 0 where absent, and 0.5 if its scores tell nothing."
)
_MODEL_LABELS = ("Original", "Plain refit", "Remedy")


def build_remedy_record(
    run: RemedyRun, trainer: TrainerSelection, provenance: Provenance, figures: FigureBuilder
) -> RemedyRecord:
    evaluation = run.evaluation
    metrics = {comparison.metric.key: _build_metric(comparison, run) for comparison in evaluation.comparisons}
    holdout_samples = run.holdout.evaluation.dataset.samples
    introduction = (
        f"Each file was run on {format_count(len(holdout_samples), 'image')} that no fit saw. The plain refit "
        "changes the same weights on the same images without the remedy, and so shows what more data alone would do."
    )
    if not run.mixings[ModelVariant.BASELINE]:
        introduction += " It did not beat the original, so its file keeps the original’s weights."
    if evaluation.primary.metric.metric_type is MetricType.EDITED_SOFT_ACCURACY:
        introduction += _SOFT_ACCURACY_GLOSS
    results_section = Section("results", "Before and after", introduction, tuple(_build_blocks(evaluation, metrics)))
    primary_key = evaluation.primary.metric.key
    findings = list(_build_findings(run, metrics))
    sections = [results_section, build_method_section(run, figures)]
    if retest := build_retest(run):
        findings.append(build_retest_finding(run, retest))
        sections.append(build_retest_section(run, retest))
    if run.validation_metrics:
        sections.append(build_anchoring_section(run))
    return RemedyRecord(
        title=f"{run.remedy.name} on {provenance.models[0].name}",
        summary=_format_summary(run, metrics),
        figures=_build_headline_metrics(metrics[primary_key]) if primary_key in metrics else (),
        findings=tuple(findings),
        not_assessed=tuple(NotAssessed("remedy", limitation) for limitation in _list_limitations(run, trainer)),
        sections=tuple(sections),
        provenance=provenance,
        remedy=run.remedy.name,
        verdict=_VERDICT_TEXTS[evaluation.verdict].record_value,
        aim=primary_key,
        measures=metrics,
        model_sha256=run.models[ModelVariant.REMEDY].file.sha256,
        held_out=tuple(sample.name for sample in holdout_samples),
        layers="all" if trainer.fine_tuner else "last",
        mixing=run.mixings[ModelVariant.REMEDY],
        plain_mixing=run.mixings[ModelVariant.BASELINE],
        retest=retest,
    )


def _build_metric(comparison: MetricComparison, run: RemedyRun) -> RemedyMetric:
    paired = comparison.paired
    return RemedyMetric(
        label=format_metric_label(comparison.metric, run),
        images=paired.image_count,
        original=paired.estimate_value(ModelVariant.ORIGINAL),
        plain=paired.estimate_value(ModelVariant.BASELINE),
        remedy=paired.estimate_value(ModelVariant.REMEDY),
        over_original=paired.estimate_difference(ModelVariant.REMEDY, ModelVariant.ORIGINAL),
        over_plain=paired.estimate_difference(ModelVariant.REMEDY, ModelVariant.BASELINE),
    )


def _describe_change(metric: RemedyMetric) -> str:
    return (
        f"{metric.label} goes from {metric.original.value:.3f} to {metric.remedy.value:.3f}, "
        f"where a plain refit gives {metric.plain.value:.3f}."
    )


def _format_summary(run: RemedyRun, metrics: Mapping[str, RemedyMetric]) -> str:
    evaluation = run.evaluation
    title = _VERDICT_TEXTS[evaluation.verdict].title
    if evaluation.regressions and evaluation.verdict in (Verdict.IMPROVED, Verdict.NO_GAIN_OVER_BASELINE):
        title += ", at a cost"
    keys = (comparison.metric.key for comparison in (evaluation.primary, *evaluation.regressions))
    sentences = [f"{title}.", *(_describe_change(metrics[key]) for key in keys if key in metrics)]
    if run.keeps_original:
        sentences[1:] = [describe_retained_original(run)]
    if evaluation.is_baseline_best:
        sentences.append("The plain refit is clearly the best of the three.")
    return " ".join(sentences)


def _get_estimates(metric: RemedyMetric) -> tuple[Estimate, ...]:
    """In the order of `_MODEL_LABELS`."""
    return metric.original, metric.plain, metric.remedy


def _build_headline_metrics(primary: RemedyMetric) -> tuple[HeadlineMetric, ...]:
    pairs = zip(_MODEL_LABELS, _get_estimates(primary), strict=True)
    gain = HeadlineMetric("Over a plain refit", primary.over_plain, "change", "What the remedy itself adds.")
    return *(HeadlineMetric(label, estimate, note=primary.label) for label, estimate in pairs), gain


def _build_findings(run: RemedyRun, metrics: Mapping[str, RemedyMetric]) -> Iterator[Finding]:
    evaluation = run.evaluation

    def build_evidence(metric: RemedyMetric) -> Evidence:
        return Evidence("from the original", metric.over_original, metric.images, "held-out images", "change")

    if primary := metrics.get(evaluation.primary.metric.key):
        text = _VERDICT_TEXTS[evaluation.verdict]
        advice = _PREFER_BASELINE if evaluation.is_baseline_best else text.advice
        yield Finding(
            "results",
            "major" if evaluation.verdict is Verdict.REGRESSED else "info",
            text.title,
            describe_retained_original(run) if run.keeps_original else _describe_change(primary),
            build_evidence(primary),
            advice,
            code="remedy_verdict",
        )
    for regression in evaluation.regressions:
        metric = metrics[regression.metric.key]
        advice = "Weigh that by how often each kind of image occurs in your deployment."
        yield Finding(
            "results",
            "minor",
            f"{metric.label} falls",
            _describe_change(metric),
            build_evidence(metric),
            advice,
            code="remedy_regression",
        )


def _build_blocks(evaluation: RemedyEvaluation, metrics: Mapping[str, RemedyMetric]) -> Iterator[AnyBlock]:
    for comparison in evaluation.comparisons:
        if comparison.metric.role is not MetricRole.DETAIL:
            metric = metrics[comparison.metric.key]
            bars = tuple(map(Bar, _MODEL_LABELS, _get_estimates(metric), strict=True))
            yield BarChart(title=metric.label, note=f"On {format_count(metric.images, 'image')}.", bars=bars)
    yield Table(
        id="every-measure",
        title="Every measure",
        note="Differences are paired on the same images, so their intervals are narrower than the models’ own.",
        columns=(
            Column("Measure"),
            Column("Images", "count"),
            *(Column(label, "score") for label in _MODEL_LABELS),
            Column("Over the original", "change"),
            Column("Over a plain refit", "change"),
        ),
        rows=tuple(
            (
                metric.label,
                metric.images,
                *(estimate.value for estimate in _get_estimates(metric)),
                metric.over_original,
                metric.over_plain,
            )
            for metric in metrics.values()
        ),
    )


def _list_limitations(run: RemedyRun, trainer: TrainerSelection) -> Iterator[str]:
    if trainer.lacks_extra:
        yield f"Only the last layer was refitted, since fine-tuning needs the `train` extra. {INSTALL_FIX}"
    if trainer.fine_tuner and trainer.fine_tuner.has_undecoded_outputs and not run.keeps_original:
        yield "Fine-tuning also changed outputs that are not measured here, such as masks, keypoints or a second head."
    if trainer.conversion_failure:
        yield f"Only the last layer was refitted, since {trainer.conversion_failure.cause}."
    identified_model = run.inputs.training.identified_model
    training = run.inputs.evaluation
    if identified_model and identified_model.validation_failure:
        yield "The model did no better than a wrongly fed one, so check how it is fed with `onnx-audit inspect`."
    if training.task_type is TaskType.DETECTION and not run.inputs.has_complete_holdout:
        yield "The held-out labels may have the same gaps as the rest. Give completely labelled images with --test."
    if count := run.unmatched_class_count:
        yield f"The model lacks {format_count(count, 'class')} that the data have, and a remedy adds none."
    if count := run.untested_class_count:
        yield f"The model has {format_count(count, 'class')} that no held-out image shows, so no effect there is known."
    if problems := training.dataset.problems:
        example = f"{problems[0].file_name}: {problems[0].problem_type}"
        yield f"The data have {format_count(len(problems), 'problem')}, such as {example}."
