"""Scores edits of one subject in log-odds, in which a cue's effect is the same whatever else lowers the score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.core.arrays import Array, Floats, Pixels
from auditor.core.class_map import ClassMap
from auditor.core.geometry import compute_ioa
from auditor.core.model import TaskType
from auditor.datasets.dataset import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.edit_scorer import EditScorer

type Region = tuple[int, int, int, int]
"""Left, top, right and bottom, in the pixels of an `AnnotatedImage`."""

_MIN_SCORE = 1e-12
_MIN_OBJECT_SCORE = 1e-4
"""Lower scores count as this, since a detector with no proposal on the object gives exactly 0."""
_MAX_SCORE = 1 - 1e-6
_MIN_HOSTED_AREA = 0.25
_SUBJECT_MARGIN = 0.012
"""As a fraction of the image's longer side."""


@dataclass(frozen=True, eq=False)
class SubjectItem[Result](WorkItem[Result]):
    """Work on one class in one image."""

    class_map: ClassMap
    annotations: Annotations
    class_index: int
    annotation_indexes: tuple[int, ...]
    """The subject's objects. A detector is scored on the first or, if there is none, anywhere in the image."""


class SubjectProbe:
    """The image of a `SubjectItem`, ready to be edited and scored."""

    def __init__(self, engine: QueryEngine, item: SubjectItem[Any]) -> None:
        self.image = AnnotatedImage(engine.model, item.image, item.annotations)
        self.pixels = self.image.pixels
        self.bounds: Region = (0, 0, self.pixels.shape[1], self.pixels.shape[0])
        self.side = max(self.image.size)
        self.query_count = 0
        margin = _SUBJECT_MARGIN * self.side
        self.subject_regions = tuple(
            self.pad_region(self.image.boxes_xyxy[index].tolist(), margin) for index in item.annotation_indexes
        )
        self._item = item
        self._scores_object = engine.model.task_type is TaskType.DETECTION and bool(item.annotation_indexes)
        self._scorer = EditScorer(engine, self.image, item.class_map)

    def score_edits(self, edits: Sequence[Pixels]) -> Floats:
        """Return the log-odds of the subject's score in each edit."""
        self.query_count += len(edits)
        if self._scores_object:
            scores = self._scorer.score_objects(edits, self._item.annotation_indexes[:1])[:, 0]
            return to_log_odds(np.maximum(scores, _MIN_OBJECT_SCORE))
        return to_log_odds(self._scorer.score_class(edits, self._item.class_index))

    def score_edit(self, edit: Pixels) -> float:
        return float(self.score_edits([edit])[0])

    def restore_subject(self, edit: Array) -> Pixels:
        """Return `edit` with the original pixels in the subject's boxes."""
        return copy_regions(edit, self.pixels, self.subject_regions)

    def is_on_object(self, point_xy: tuple[int, int]) -> bool:
        """Test a pixel against the subject's segmentations, or else its boxes' inscribed ellipses."""
        for index in self._item.annotation_indexes:
            box = self.image.boxes_xyxy[index]
            if self.image.has_segmentation(index):
                is_inside = self.image.rasterize_objects([index])[point_xy[::-1]]
            else:
                is_inside = np.hypot(*(2 * np.array(point_xy) - box[:2] - box[2:]) / (box[2:] - box[:2])) <= 1
            if is_inside:
                return True
        return not self._item.annotation_indexes

    def list_host_classes(self, region: Region) -> tuple[int, ...]:
        """Return the classes, other than the subject's, that have a box over much of `region`."""
        is_host = compute_ioa(np.array([region], float), self.image.boxes_xyxy)[0] >= _MIN_HOSTED_AREA
        return tuple(sorted(set(self._item.annotations.labels[is_host].tolist()) - {self._item.class_index}))

    def pad_region(self, region: Sequence[float], margin: float) -> Region:
        """Expand `region` by `margin` pixels on each side, within the image."""
        _, _, width, height = self.bounds
        left, top = (max(round(value - margin), 0) for value in region[:2])
        left, top = min(left, width - 1), min(top, height - 1)
        right = min(max(round(region[2] + margin), left + 1), width)
        return left, top, right, min(max(round(region[3] + margin), top + 1), height)


def copy_regions(target: Pixels, source: Pixels, regions: Sequence[Region]) -> Pixels:
    """Return a copy of `target` that has the pixels of `source` in `regions`."""
    edited = target.copy()
    for left, top, right, bottom in regions:
        edited[top:bottom, left:right] = source[top:bottom, left:right]
    return edited


def compute_region_area(region: Region) -> int:
    return (region[2] - region[0]) * (region[3] - region[1])


def measure_box_distances(points: Floats, boxes_xyxy: Floats) -> Floats:
    """Return the distance from the nearest box of each row of `points`, which starts with x and y. No box gives 0."""
    if not len(boxes_xyxy):
        return np.zeros(len(points))
    centers = points[:, None, :2]
    gaps = np.maximum(np.maximum(boxes_xyxy[:, :2] - centers, centers - boxes_xyxy[:, 2:]), 0)
    return np.asarray(np.linalg.norm(gaps, axis=2).min(axis=1))


def to_log_odds(scores: Floats) -> Floats:
    clipped = np.clip(scores, _MIN_SCORE, _MAX_SCORE)
    return np.asarray(np.log(clipped / (1 - clipped)))


def to_scores(log_odds: Floats | Sequence[float]) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.asarray(log_odds))))
