"""The ground-truth items of a comparison, and each model's outcome on them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.geometry import compute_areas
from auditor.core.shapes import Shapes
from auditor.engine.target import Box, to_box
from auditor.evaluation.base import Evaluation, ItemType
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.target_shapes import get_row_shape
from auditor.metrics.instance_tables import AnnotationTable


@dataclass(frozen=True, eq=False)
class ComparedItems:
    """Parallel arrays with one entry for each item. The last four fields are None unless the items are objects."""

    item_type: ItemType
    image_indexes: Ints
    class_indexes: Ints
    is_correct: Mapping[ModelUnderComparison, Bools]
    scores: Mapping[ModelUnderComparison, Floats]
    """The score of the matching prediction or, without one, the best score of the item's class."""
    annotation_indexes: Ints | None = None
    """Into the evaluator's annotation table."""
    boxes_xyxy: Floats | None = None
    area_fractions: Floats | None = None
    """Of the image. 0 if its size is unknown."""
    annotations: AnnotationTable | None = None

    def get_shape(self, item_index: int) -> Shapes | None:
        """Return the oriented box or mask by which an object is matched, or None if that is its box."""
        if self.annotations is None or self.annotation_indexes is None:
            return None
        return get_row_shape(self.annotations, int(self.annotation_indexes[item_index]))

    def get_box(self, item_index: int) -> Box | None:
        return None if self.boxes_xyxy is None else to_box(self.boxes_xyxy[item_index])


def build_compared_items(evaluations: Mapping[ModelUnderComparison, Evaluation]) -> ComparedItems:
    """Collect the item outcomes of `evaluations`, which must have the same task type and ground truth."""
    baseline = next(iter(evaluations.values()))
    image_indexes = baseline.item_outcomes.image_indexes
    items = ComparedItems(
        baseline.item_type,
        image_indexes,
        baseline.item_outcomes.class_indexes,
        is_correct={model: evaluation.item_outcomes.is_correct for model, evaluation in evaluations.items()},
        scores={model: evaluation.item_outcomes.scores for model, evaluation in evaluations.items()},
        annotation_indexes=baseline.item_outcomes.annotation_indexes,
    )
    if isinstance(baseline, DetectionEvaluation):
        boxes_xyxy = baseline.evaluator.annotations.boxes_xyxy[items.annotation_indexes]
        image_areas = np.array([np.prod(sample.size or np.inf) for sample in baseline.dataset.samples])
        area_fractions = compute_areas(boxes_xyxy) / image_areas[image_indexes]
        return replace(
            items, boxes_xyxy=boxes_xyxy, area_fractions=area_fractions, annotations=baseline.evaluator.annotations
        )
    if baseline.item_type is ItemType.IMAGE:
        # An image with several labels is represented by the one with the highest total score.
        total_scores = sum(evaluation.image_scores for evaluation in evaluations.values())
        class_indexes = np.where(baseline.class_presence, total_scores, -1).argmax(axis=1)[image_indexes]
        scores = {model: evaluations[model].image_scores[image_indexes, class_indexes] for model in evaluations}
        return replace(items, class_indexes=class_indexes, scores=scores)
    return items
