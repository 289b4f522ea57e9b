"""Presents the `explanations` check."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from auditor.checks.base import CheckContext
from auditor.checks.explanations import ExplanationsReason, ExplanationsResult
from auditor.checks.failure_cases import (
    CorrectPrediction,
    FailureCase,
    MissedObject,
    OverlappingFalsePositive,
)
from auditor.checks.not_assessed import NotAssessedReason
from auditor.core.model import TaskType
from auditor.core.text import format_list
from auditor.evaluation.base import Evaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.metrics.tide import TideErrorType
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.error_types import ERROR_TYPE_LABELS
from auditor.presentation.faithfulness import build_faithfulness_blocks, compute_optional_mean
from auditor.presentation.figures import FigureBuilder, describe_evidence_location
from auditor.presentation.outlines import list_polygons
from auditor.reports.records.blocks import AnyBlock, Example, ExampleGallery, Panel, PanelBox
from auditor.saliency.registry import METHODS
from auditor.saliency.saliency_map import SaliencyMap

_MISS_TEMPLATES = {
    MissReason.BELOW_THRESHOLD: "The model proposed a box, but scored it {score:.2f}, "
    "below the threshold of {threshold:g}.",
    MissReason.SUPPRESSED: "The model proposed a box with a score of {score:.2f}, "
    "but NMS removed it or merged it with a neighbour.",
    MissReason.OUTRANKED: "The model proposed a box with a score of {score:.2f}, but another class scored higher.",
    MissReason.NO_PROPOSAL: "The model proposed no box: "
    "the best score of that class on the object, before any threshold, is {score:.3f}.",
    MissReason.UNKNOWN: "No box in the output lies on the object. The model’s proposals before NMS are not visible.",
}


class _CaseDescription(NamedTuple):
    title: str
    text: str


class ExplanationsPresenter(Presenter[CheckContext, ExplanationsResult]):
    title = "Saliency maps"

    def present(self, result: ExplanationsResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        examples_by_title: dict[str, list[Example]] = {}
        for case, scored in zip(result.cases, result.explanations, strict=True):
            title = "The errors that matter most" if context.evaluation.has_labels else "The most confident predictions"
            examples_by_title.setdefault(
                "Correct predictions" if isinstance(case, CorrectPrediction) else title, []
            ).append(_build_example(case, scored.explanation.maps, context, figures))
        galleries = [
            ExampleGallery(title=title, examples=tuple(sorted(examples, key=lambda example: -len(example.panels))))
            for title, examples in examples_by_title.items()
        ]
        methods = [METHODS[name] for name in dict.fromkeys(scored.method_name for scored in result.explanations)]
        method_titles = format_list(method.title for method in methods)
        cost = ""
        if any(not scored.explanation.layer_names for scored in result.explanations):
            cost = f", from up to {context.effort.saliency_query_count:,} runs of the model on each image"
        return CheckReport(
            introduction="A saliency map colours the regions that a prediction depends on. "
            f"These are by {method_titles}{cost}. {' '.join(method.summary for method in methods)} "
            "A map describes one image, and proves nothing about others.",
            blocks=(*galleries, *_build_score_blocks(result, method_titles)),
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is ExplanationsReason.NO_PREDICTIONS:
            return "The model has no prediction to explain."
        if reason is ExplanationsReason.TOO_COSTLY:
            return "At quick effort, a detector this large gets no saliency maps. Use `--effort standard` or `explain`."
        return super().describe_reason(reason)


def _build_score_blocks(result: ExplanationsResult, method_titles: str) -> list[AnyBlock]:
    entries = [scored.faithfulness for scored in result.explanations if scored.faithfulness]
    if not entries:
        return []
    return build_faithfulness_blocks(
        {method_titles: [entry.scores for entry in entries]},
        {name: [entry.baseline_scores[name] for entry in entries] for name in entries[0].baseline_scores},
        {method_titles: compute_optional_mean(result.explanations[0].randomization_correlations)},
    )


def _build_example(
    case: FailureCase, maps: Sequence[SaliencyMap], context: CheckContext, figures: FigureBuilder
) -> Example:
    evaluation = context.evaluation
    pixels = context.require_image(case.image_index).read()
    image = figures.encode_image(pixels)
    title, text = _describe_case(case, evaluation)
    boxes = []
    labeled_boxes = []
    panels = []
    for region, saliency_map in zip(case.regions, maps, strict=True):
        class_name = evaluation.get_class_name(region.class_index)
        is_prediction = region is case.prediction
        caption = f"Saliency of the {'prediction' if is_prediction else 'ground truth'}, {class_name}"
        if region.box_xyxy is None:
            panels.append(figures.build_saliency_panel(caption, image, saliency_map))
            continue
        polygons = list_polygons(region.shape)
        box = PanelBox(region.box_xyxy, "prediction" if is_prediction else "truth", polygons=polygons)
        label = f"{class_name} {region.score:.2f}" if is_prediction else class_name
        boxes.append(box)
        labeled_boxes.append(structs.replace(box, label=label))
        panels.append(figures.build_saliency_panel(caption, image, saliency_map, box))
        if len(maps) == 1:
            text += f" {describe_evidence_location(saliency_map, region.box_xyxy, pixels.shape[:2])}"
    if len(maps) == 2:
        panels.append(figures.build_difference_panel(image, maps[0], maps[1], *boxes))
    overview = figures.build_crop_panel("Close up", pixels, *labeled_boxes) if boxes else Panel("The image", image)
    return Example(
        title,
        text.strip(),
        evaluation.dataset.samples[case.image_index].name,
        (overview, *panels),
        _describe_outcome(case, evaluation),
        evaluation.get_class_name(case.class_index),
    )


def _describe_outcome(case: FailureCase, evaluation: Evaluation) -> str:
    if case.error_type is None:
        return "True positive" if isinstance(case, CorrectPrediction) else "No ground truth"
    if case.prediction is None:
        return "False negative"
    if evaluation.task_type is TaskType.DETECTION:
        return ERROR_TYPE_LABELS[case.error_type].title
    return "Misclassification" if case.ground_truth else "False positive"


def _describe_case(case: FailureCase, evaluation: Evaluation) -> _CaseDescription:
    name = evaluation.get_class_name(case.regions[0].class_index)
    score = case.regions[0].score
    threshold = evaluation.thresholds.get_value(case.regions[0].class_index)
    if case.error_type is None:
        return _CaseDescription(name, f"The score is {score:.2f}.")
    if isinstance(case, MissedObject):
        text = _MISS_TEMPLATES[case.miss_reason].format(score=score, threshold=threshold)
        return _CaseDescription(f"{name} was not detected", text)
    if isinstance(case, OverlappingFalsePositive):
        true_name = evaluation.get_class_name(case.annotation_class_index)
        titles = {
            TideErrorType.LOCALIZATION: f"{name}, poorly localized",
            TideErrorType.DUPLICATE: f"{name}, detected twice",
        }
        text = f"The score is {score:.2f}, and the IoU with the ground truth is {case.iou:.2f}."
        if case.has_unmatched_class:
            text += f" The model has no class for {true_name}."
        return _CaseDescription(titles.get(case.error_type, f"{true_name}, predicted as {name}"), text)
    if evaluation.task_type is TaskType.DETECTION:
        text = f"The score is {score:.2f}. Check whether the ground truth is the one at fault."
        return _CaseDescription(f"{name}, where nothing is labelled", text)
    if evaluation.task_type is TaskType.MULTI_LABEL:
        title = f"{name} was not predicted" if case.ground_truth else f"{name}, which is not labelled"
        return _CaseDescription(title, f"The score is {score:.2f}, and the threshold is {threshold:g}.")
    true_name = evaluation.get_class_name(case.class_index)
    text = f"The model gives {name} {score:.0%}, and {true_name} {case.regions[-1].score:.1%}."
    return _CaseDescription(f"{true_name}, predicted as {name}", text)


PRESENTER = ExplanationsPresenter()
