"""Presents the `parity` section of a comparison."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np

from auditor.checks.not_assessed import NotAssessedReason
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.parity.check import CandidateParity, ParityComparison, ParityReason
from auditor.comparison.parity.divergence import JudgedStep
from auditor.comparison.parity.layers import Relation
from auditor.comparison.parity.predictions import MAX_EQUAL_SCORE_DIFFERENCE
from auditor.core.errors import DataError
from auditor.core.estimate import Estimate
from auditor.core.text import format_count, format_list
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.comparison.base import build_detection_box, describe_top_class, format_model_title
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Column, Example, ExampleGallery, Panel, Table
from auditor.reports.records.compare import Divergence, OutputParity, Parity
from auditor.reports.records.record import Evidence, Finding

_MAX_IMAGE_COUNT = 12
_MAX_EXAMPLE_COUNT = 4
_MAX_DRAWN_DETECTION_COUNT = 8
_MAX_STEP_COUNT = 10


@dataclass(frozen=True)
class ParityReport(CheckReport):
    parities: tuple[Parity, ...] = ()


class ParityPresenter(Presenter[ComparisonContext, ParityComparison]):
    title = "Export parity"

    def present(self, result: ParityComparison, context: ComparisonContext, figures: FigureBuilder) -> ParityReport:
        baseline = context.baseline
        entries = result.candidates
        reasons = [
            f"The layers of {entry.candidate.name} could not be traced: {entry.trace_failure}."
            for entry in entries
            if entry.trace_failure
        ]
        if result.unrelated_models:
            names = format_list(model.name for model in result.unrelated_models)
            reasons.append(f"The architecture of {names} is not that of {baseline.name}.")
        conclusions = [_describe_parity(entry, baseline) for entry in entries]
        return ParityReport(
            introduction=" ".join(
                ["An export, or a copy at lower precision, should compute what its original does.", *conclusions]
            ),
            blocks=tuple(_build_blocks(entries, baseline, figures)),
            findings=tuple(finding for entry in entries for finding in _build_findings(entry, baseline)),
            summary=" ".join(
                text
                for entry, text in zip(entries, conclusions, strict=True)
                if entry.predictions.is_equal or entry.trace
            ),
            not_assessed_reasons=reasons,
            is_conclusive=not any(entry.trace_failure for entry in entries),
            parities=tuple(_build_parity(entry, baseline) for entry in entries),
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is ParityReason.DIFFERENT_ARCHITECTURES:
            return "The models have different architectures, so their tensors do not correspond."
        return super().describe_reason(reason)


def _describe_parity(entry: CandidateParity, baseline: ModelUnderComparison) -> str:
    name, trace = entry.candidate.name, entry.trace
    if entry.predictions.is_equal:
        return f"The predictions of {name} equal those of {baseline.name}, to within {MAX_EQUAL_SCORE_DIFFERENCE}."
    if entry.relation is Relation.DIFFERENT_WEIGHTS:
        return f"{name} has the architecture of {baseline.name}, but other weights."
    if trace is None:
        images = format_count(len(entry.predictions.rank_images()), "image")
        return f"The predictions of {name} differ from those of {baseline.name} on {images}."
    if not trace.divergences:
        return f"No layer of {name} adds more error than its precision explains."
    location = _describe_location(_build_divergence(entry, trace.divergences[0]))
    if trace.is_widespread:
        return f"The weights of {name} differ from those of {baseline.name} throughout, as after further training."
    return f"{name} diverges from {baseline.name} {location}."


def _describe_location(divergence: Divergence) -> str:
    if divergence.is_layer:
        return f"at layer {divergence.layers[0]}"
    return f"at tensor {divergence.tensor}, next to {format_list(divergence.layers, 3)}"


def _build_divergence(entry: CandidateParity, judged: JudgedStep) -> Divergence:
    step = judged.step
    pairs = [*step.source_pairs, *([step.pair] if step.pair else [])]
    sides = [
        (tuple(pair.second.name for pair in pairs), step.tested_name),
        (tuple(pair.first.name for pair in pairs), step.reference_name.removesuffix("#real")),
    ]
    (layers, tensor), (baseline_layers, baseline_tensor) = sides[::-1] if entry.is_candidate_reference else sides
    error = round(judged.error, 6) if math.isfinite(judged.error) else None
    return Divergence(
        step.is_layer, layers, baseline_layers, tensor, baseline_tensor, error, round(judged.tolerance, 6)
    )


def _list_divergences(entry: CandidateParity) -> list[Divergence]:
    return (
        [_build_divergence(entry, step) for step in entry.trace.divergences] if entry.trace and entry.severity else []
    )


def _build_parity(entry: CandidateParity, baseline: ModelUnderComparison) -> Parity:
    predictions = entry.predictions
    return Parity(
        entry.candidate.model_id,
        equal=predictions.is_equal,
        max_score_difference=_round_significant(predictions.score_differences.max()),
        changed_images=int(predictions.has_changed_decision.sum()),
        images=baseline.evaluation.get_image_names(predictions.rank_images(), _MAX_IMAGE_COUNT),
        outputs=tuple(
            OutputParity(
                output.name,
                output.image_count,
                *map(_round_significant, (output.max_difference, output.mean_difference, output.relative_error)),
            )
            for output in entry.outputs
        ),
        divergences=tuple(_list_divergences(entry)),
    )


def _round_significant(value: SupportsFloat) -> float:
    return float(f"{float(value):.4g}")


def _build_findings(entry: CandidateParity, baseline: ModelUnderComparison) -> Iterator[Finding]:
    if entry.trace is None or entry.severity is None:
        return
    first, *others = _list_divergences(entry)
    step = entry.trace.divergences[0].step
    error = "values that are not finite" if first.error is None else f"an error of {first.error:.1%}"
    subject = "The layer"
    counterpart = f"`{first.baseline_tensor}`"
    if step.is_layer:
        counterpart += f" of layer `{first.baseline_layers[0]}`"
    else:
        subject = f"The step next to {format_list(f'`{name}`' for name in first.layers)}"
    detail = (
        f"The first tensor that diverges is `{first.tensor}`, which in {baseline.name} is {counterpart}. {subject} "
        f"adds {error}, where the precision explains up to {first.tolerance:.1%} and the median layer adds "
        f"{entry.trace.median_layer_error:.1%}."
    )
    if others:
        detail += f" It also diverges {format_list(map(_describe_location, others), 4)}."
    yield Finding(
        check="parity",
        code="layer_divergence",
        severity=entry.severity.value,
        title=f"{entry.candidate.name} diverges from {baseline.name} {_describe_location(first)}",
        detail=detail,
        evidence=Evidence(
            "error of the step",
            Estimate(1.0 if first.error is None else first.error),
            len(step.errors),
            "images",
            "share",
            baseline.evaluation.get_image_names(entry.predictions.rank_images()),
        ),
        advice="Unless the change is intended, check the weights and quantization parameters there, or leave that "
        "step at full precision and export again.",
    )


def _build_blocks(
    entries: Sequence[CandidateParity], baseline: ModelUnderComparison, figures: FigureBuilder
) -> Iterator[AnyBlock]:
    yield _build_prediction_table(entries)
    if any(entry.outputs for entry in entries):
        yield _build_output_table(entries)
    if any(entry.trace for entry in entries):
        yield _build_step_table(entries)
    ranked_images = [(entry, entry.predictions.rank_images().tolist()) for entry in entries]
    if any(indexes for _, indexes in ranked_images):
        yield _build_image_table(ranked_images, baseline)
        example_count = max(_MAX_EXAMPLE_COUNT // len(entries), 1)
        examples = [
            _build_example(entry, baseline, index, figures)
            for entry, indexes in ranked_images
            for index in indexes[:example_count]
        ]
        if any(examples):
            yield ExampleGallery(title="Predictions on those images", examples=tuple(filter(None, examples)))


def _build_prediction_table(entries: Sequence[CandidateParity]) -> Table:
    return Table(
        id="prediction-parity",
        title="Predictions",
        note="An image’s score difference is the largest among its class scores or matched detections. A decision is "
        "the top-1 class, or the predictions that reach the baseline’s threshold.",
        columns=(
            Column("Model"),
            Column("Images", "count"),
            Column("With another decision", "count"),
            Column("Median score difference", "number"),
            Column("Largest score difference", "number"),
        ),
        rows=tuple(
            (
                format_model_title(entry.candidate),
                len(entry.predictions.score_differences),
                int(entry.predictions.has_changed_decision.sum()),
                *map(_round_significant, np.quantile(entry.predictions.score_differences, [0.5, 1])),
            )
            for entry in entries
        ),
    )


def _build_output_table(entries: Sequence[CandidateParity]) -> Table:
    return Table(
        id="raw-outputs",
        title="Raw outputs",
        note="Absolute differences before decoding, on the images that differ most and on random ones. The relative "
        "error is the norm of the differences over that of the baseline’s values.",
        columns=(
            Column("Model"),
            Column("Output"),
            Column("Images", "count"),
            Column("Mean difference", "number"),
            Column("Largest difference", "number"),
            Column("Relative error", "number"),
        ),
        rows=tuple(
            (
                format_model_title(entry.candidate),
                output.name,
                output.image_count,
                *map(_round_significant, (output.mean_difference, output.max_difference, output.relative_error)),
            )
            for entry in entries
            for output in entry.outputs
        ),
    )


def _build_step_table(entries: Sequence[CandidateParity]) -> Table:
    rows = []
    for entry in entries:
        if entry.trace is None:
            continue
        causes = entry.trace.divergences
        layers = (step for step in entry.trace.steps if step.step.is_layer and not step.is_divergent)
        for step in [*causes, *sorted(layers, key=lambda step: -step.error)][:_MAX_STEP_COUNT]:
            divergence = _build_divergence(entry, step)
            rows.append(
                (
                    format_model_title(entry.candidate),
                    format_list(divergence.layers, 3),
                    divergence.tensor,
                    divergence.error,
                    divergence.tolerance,
                    _describe_step(step),
                )
            )
    return Table(
        id="layer-errors",
        title="Error that each layer adds",
        note="Both forms of a layer get the same input, so earlier error does not count. It is relative to the "
        "standard deviation of the output. Divergences come first, in the graph’s order, and then the largest errors.",
        columns=(
            *map(Column, ("Model", "Layer", "Tensor")),
            Column("Error", "share"),
            Column("Tolerance", "share"),
            Column("Result"),
        ),
        rows=tuple(rows),
    )


def _describe_step(step: JudgedStep) -> str:
    if step.is_divergent:
        return "Diverges"
    return "Within tolerance" if step.error <= step.tolerance else "Clipped by its calibration"


def _build_image_table(
    ranked_images: Sequence[tuple[CandidateParity, Sequence[int]]], baseline: ModelUnderComparison
) -> Table:
    return Table(
        id="most-different-images",
        title="The images that differ most",
        columns=(Column("Model"), Column("Image"), Column("Score difference", "number"), Column("Decision")),
        rows=tuple(
            (
                format_model_title(entry.candidate),
                baseline.evaluation.dataset.samples[index].name,
                _round_significant(entry.predictions.score_differences[index]),
                "Differs" if entry.predictions.has_changed_decision[index] else "Same",
            )
            for entry, indexes in ranked_images
            for index in indexes[:_MAX_IMAGE_COUNT]
        ),
    )


def _build_example(
    entry: CandidateParity, baseline: ModelUnderComparison, image_index: int, figures: FigureBuilder
) -> Example | None:
    image_file = baseline.evaluation.predictions.images[image_index]
    try:
        image = figures.encode_image(image_file.read(), PANEL_SIDE) if image_file else None
    except DataError:  # if only results files are compared, this is the first attempt to decode the image
        return None
    if image is None:
        return None
    panels = []
    for model in (baseline, entry.candidate):
        predictions = model.evaluation.predictions
        if predictions.classifier_predictions:
            score = predictions.classifier_predictions[image_index].top_probabilities[:1].sum()
            caption = f"{format_model_title(model)}, {describe_top_class(model, image_index)} {score:.2f}"
            panels.append(Panel(caption, image))
            continue
        detections = predictions.detector_predictions[image_index].detections
        detections = detections[baseline.evaluation.thresholds.is_reached(detections.scores, detections.labels)]
        indexes = np.argsort(-detections.scores, kind="stable")[:_MAX_DRAWN_DETECTION_COUNT].tolist()
        caption = f"{format_model_title(model)}, {format_count(len(detections), 'detection')}"
        panels.append(Panel(caption, image, tuple(build_detection_box(model, detections, index) for index in indexes)))
    return Example(
        entry.candidate.name,
        f"A score differs by {entry.predictions.score_differences[image_index]:.3f}.",
        baseline.evaluation.dataset.samples[image_index].name,
        tuple(panels),
    )


PRESENTER = ParityPresenter()
