"""How the mixing coefficient was selected, and why a file may keep the original's weights."""

import math

from auditor.core.text import format_count
from auditor.presentation.remedy.metric_labels import format_metric_label
from auditor.remedies.anchoring import MIN_CONFIDENCE
from auditor.remedies.base import MetricRole, ModelVariant
from auditor.remedies.methods.context_training import ContextRemedyResult
from auditor.remedies.pipeline import RemedyRun
from auditor.reports.records.blocks import Column, Table
from auditor.reports.records.record import Section

_VARIANT_LABELS = {ModelVariant.REMEDY: "Remedy", ModelVariant.BASELINE: "Plain refit"}


def describe_retained_original(run: RemedyRun) -> str:
    introduction = "model.onnx keeps the original’s weights"
    rejected = run.rejected_evaluation
    if rejected is None:
        return f"{introduction}, since no trained weights beat them {_describe_validation_data(run)}."
    comparison = next(iter(rejected.regressions), rejected.primary)
    before, after = map(comparison.paired.get_observed_value, (ModelVariant.ORIGINAL, ModelVariant.REMEDY))
    return (
        f"{introduction}, since those that validation selected did not beat them on the held-out images. "
        f"{format_metric_label(comparison.metric, run)} went from {before:.3f} to {after:.3f}."
    )


def build_anchoring_section(run: RemedyRun) -> Section:
    original = run.validation_metrics[ModelVariant.REMEDY][0]
    indexes = [index for index, metric in enumerate(original) if metric.role is not MetricRole.DETAIL]
    rows = []
    for variant, label in _VARIANT_LABELS.items():
        for mixing, metrics in run.validation_metrics[variant].items():
            values = (float(metrics[index].resampled[0]) for index in indexes)
            is_written = "Yes" if mixing == run.mixings[variant] else ""
            rows.append(
                (label, f"{mixing:g}", *(value if math.isfinite(value) else None for value in values), is_written)
            )
    table = Table(
        id="mixing-coefficients",
        title="Validation metrics by mixing coefficient",
        note="A coefficient of 0 gives the original’s weights, and 1 the trained ones.",
        columns=(
            Column("Model"),
            Column("Coefficient"),
            *(Column(format_metric_label(original[index], run), "score") for index in indexes),
            Column("Written"),
        ),
        rows=tuple(rows),
    )
    introduction = (
        "Each file’s weights are interpolated between the original’s and the trained ones. The coefficient is selected "
        f"{_describe_validation_data(run)}, apart from the held-out images. It must raise the first metric in "
        f"{MIN_CONFIDENCE:.0%} of bootstrap resamples, at no such loss of a point in a guardrail metric."
    )
    if run.validation_image_count and isinstance(run.result, ContextRemedyResult):
        introduction += " Images with only the context are weighted up, as if it were independent of the subject."
    return Section("anchoring", "Anchoring to the original", introduction, (table,))


def _describe_validation_data(run: RemedyRun) -> str:
    if run.validation_image_count:
        return f"on {format_count(run.validation_image_count, 'validation image')}"
    return "in cross-validation on the training images"
