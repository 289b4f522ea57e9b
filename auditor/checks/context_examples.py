"""Selects the image that illustrates a finding of the `context` check."""

from dataclasses import dataclass

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.context_insertions import InsertionDraw, InsertionResult
from auditor.checks.context_removals import ContextRemovalResult
from auditor.checks.context_verdicts import ContextVerdict, PairAssessment, compute_min_effect
from auditor.checks.explanations import ExplanationItem
from auditor.checks.subjects import Subject
from auditor.core.geometry import compute_areas
from auditor.core.model import TaskType
from auditor.engine.target import Target, to_box
from auditor.evaluation.base import Evaluation
from auditor.evaluation.target_shapes import build_target_shapes
from auditor.interventions.context_removal import Fill
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.saliency_map import SaliencyMap

_LEGIBLE_AREA_FRACTION = 0.03


@dataclass(frozen=True, eq=False)
class ContextExample:
    """An image that shows a pair's effect legibly."""

    assessment: PairAssessment
    subject: Subject
    context_annotation_index: int
    """The context object nearest to the subject."""
    draw: InsertionDraw | None
    """None unless the verdict is `DEPENDENT`."""
    subject_map: SaliencyMap | None = None
    """None at quick effort, and after the first few examples."""
    map_overlap: float | None = None
    """The intersection of the subject's and the context's normalized maps. None unless both have evidence."""


def _select_draw(evaluation: Evaluation, removal: ContextRemovalResult, insertion: InsertionResult) -> InsertionDraw:
    """Prefer a draw that shows the effect in full, then a flat fill, a large subject and a typical gain."""
    min_effect = compute_min_effect(removal)

    def compute_rank(draw: InsertionDraw) -> tuple[float, ...]:
        scores = removal.scores[draw.subject]
        gain = draw.scores.with_instance - draw.scores.with_control
        sample = evaluation.dataset.samples[draw.subject.image_index]
        area = compute_areas(sample.annotations.boxes_xyxy)[draw.subject.annotation_indexes[0]]
        recovery = min(draw.scores.with_instance, scores.control) - scores.without_context
        return (
            min(gain, recovery, min_effect),
            removal.fills[draw.subject] is Fill.FLAT,
            min(float(area / np.prod(sample.size or 1)), _LEGIBLE_AREA_FRACTION),
            -abs(gain - insertion.mean_gain),
        )

    return max(insertion.draws, key=compute_rank)


def build_example(context: CheckContext, assessment: PairAssessment, has_saliency_map: bool) -> ContextExample:
    evaluation = context.evaluation
    removal = assessment.removal
    draw = None
    if assessment.insertion and assessment.verdict is ContextVerdict.DEPENDENT:
        draw = _select_draw(evaluation, removal, assessment.insertion)
        subject = draw.subject
    else:
        effects = removal.context_only_effects
        subject = list(removal.scores)[np.argsort(effects, kind="stable")[len(effects) // 2]]
    annotations = evaluation.dataset.samples[subject.image_index].annotations
    subject_index = subject.annotation_indexes[0]
    context_indexes = np.flatnonzero(annotations.labels == removal.pair.context_class_index)
    distances = np.abs(annotations.boxes_xyxy[context_indexes] - annotations.boxes_xyxy[subject_index]).sum(axis=1)
    context_index = int(context_indexes[distances.argmin()])
    if not has_saliency_map:
        return ContextExample(assessment, subject, context_index, draw)

    model = context.require_engine().model
    is_detector = evaluation.task_type is TaskType.DETECTION
    targets = tuple(
        Target.from_class_group(
            evaluation.class_map.get_model_class_indexes(class_index),
            to_box(annotations.boxes_xyxy[annotation_index]) if is_detector else None,
            shape=build_target_shapes(model, evaluation.dataset.samples[subject.image_index], [annotation_index]),
        )
        for class_index, annotation_index in zip(removal.pair, (subject_index, context_index), strict=True)
        if class_index in evaluation.class_map.shared_class_indexes
    )
    config = SaliencyConfig(context.seed, context.effort.saliency_query_count)
    item = ExplanationItem(context.require_image(subject.image_index), targets, config)
    maps = context.executor.run(context.require_engine(), [item], "Explaining the context")[0].maps
    map_overlap = None
    if len(maps) == 2 and all(saliency_map.status == "evidence" for saliency_map in maps):
        subject_weights, context_weights = (saliency_map.compute_strength() for saliency_map in maps)
        intersection = np.minimum(subject_weights / subject_weights.sum(), context_weights / context_weights.sum())
        map_overlap = float(intersection.sum())
    return ContextExample(assessment, subject, context_index, draw, maps[0], map_overlap)
