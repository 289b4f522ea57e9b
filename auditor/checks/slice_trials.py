"""Runs the model on the edited images that confirm a discovered slice."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.core.arrays import Floats
from auditor.core.class_map import ClassMap
from auditor.datasets import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.edit_scorer import EditScorer
from auditor.slicing.edits import Edit, Warp
from auditor.slicing.items import CENTRAL_BOX_XYXY, DescribedItems
from auditor.slicing.trials import Trial


class EditQuery(NamedTuple):
    edit: Edit
    class_index: int
    annotation_index: int | None
    """Within the image. None for a classifier."""


def build_edit_query(evaluation: Evaluation, item_index: int, edit: Edit) -> EditQuery:
    items = evaluation.item_outcomes
    annotation_index = None
    if isinstance(evaluation, DetectionEvaluation) and items.annotation_indexes is not None:
        offset = evaluation.evaluator.annotations.image_offsets[items.image_indexes[item_index]]
        annotation_index = int(items.annotation_indexes[item_index] - offset)
    return EditQuery(edit, int(items.class_indexes[item_index]), annotation_index)


def apply_edit(image: AnnotatedImage, query: EditQuery) -> AnnotatedImage:
    """Return a copy with edited pixels and boxes. An edit of an object applies to every box of its class."""
    edited = copy.copy(image)
    if isinstance(query.edit, Warp):
        edited.pixels, edited.boxes_xyxy = query.edit.apply(image.pixels, image.boxes_xyxy, query.annotation_index)
    elif query.annotation_index is None:
        edited.pixels = query.edit.apply(image.pixels, np.array([CENTRAL_BOX_XYXY]) * np.tile(image.size[::-1], 2))
    else:
        box_indexes = [query.annotation_index, *np.flatnonzero(image.annotations.labels == query.class_index)]
        edited.pixels = query.edit.apply(image.pixels, image.boxes_xyxy[box_indexes])
    return edited


@dataclass(frozen=True, eq=False)
class EditItem(WorkItem[list[float]]):
    """Returns a score for each query."""

    class_map: ClassMap
    annotations: Annotations
    queries: tuple[EditQuery, ...]

    @property
    def query_count(self) -> int:
        return len(self._group_queries())

    def run(self, engine: QueryEngine) -> list[float]:
        image = AnnotatedImage(engine.model, self.image, self.annotations)
        scores = np.zeros(len(self.queries))
        for query_indexes in self._group_queries():
            query = self.queries[query_indexes[0]]
            edited = apply_edit(image, query)
            scorer = EditScorer(engine, edited, self.class_map)
            if query.annotation_index is None:
                scores[query_indexes] = scorer.score_class([edited.pixels], query.class_index)
            else:
                annotation_indexes = [self.queries[index].annotation_index or 0 for index in query_indexes]
                scores[query_indexes] = scorer.score_objects([edited.pixels], annotation_indexes)[0]
        return [float(score) for score in scores]

    def _group_queries(self) -> list[list[int]]:
        """Return the indexes of the queries that share an inference. One warp serves all of a detector's objects."""
        groups = defaultdict(list)
        for index, query in enumerate(self.queries):
            edit = query.edit
            is_shared = isinstance(edit, Warp) and not edit.follows_object and query.annotation_index is not None
            groups[edit if is_shared else query].append(index)
        return list(groups.values())


def score_trials(context: CheckContext, items: DescribedItems, trials: Sequence[Trial]) -> Floats:
    """Return the score of each trial's item, before any threshold."""
    evaluation = context.evaluation
    queries: dict[int, dict[int, EditQuery]] = defaultdict(dict)
    for trial_index, (row, edit) in enumerate(trials):
        queries[int(items.image_indexes[row])][trial_index] = build_edit_query(
            evaluation, items.item_indexes[row], edit
        )
    samples = evaluation.dataset.samples
    work_items = [
        EditItem(context.require_image(index), evaluation.class_map, samples[index].annotations, (*entries.values(),))
        for index, entries in queries.items()
    ]
    results = context.executor.run(context.require_engine(), work_items, "Testing slices by editing images")
    scores = np.zeros(len(trials))
    for entries, result in zip(queries.values(), results, strict=True):
        scores[list(entries)] = result
    return scores
