"""Tests whether another instance of an erased context restores the subject's score more than an unrelated patch does.

Both are pasted into the same rectangle, so they differ only in what they show. If that has no effect, the sign of each
draw's gain is random, and several draws from one image are separate evidence.
"""

import enum
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.co_occurrence import ClassPair
from auditor.checks.context_removals import ContextRemovalResult, build_removal_item
from auditor.checks.subjects import Subject, SubjectsByClass
from auditor.core.arrays import Floats
from auditor.core.geometry import compute_areas, compute_ioa
from auditor.engine.target import to_box
from auditor.interventions.context_insertion import ContextInsertionItem, Crop, Insertion, InsertionScores
from auditor.interventions.context_removal import MIN_CONTAINMENT, ContextRemovalItem, find_parts
from auditor.stats.significance import run_paired_t_test

_DRAWS_PER_ITEM = 2
_MAX_SOURCE_COUNT = 12
_MAX_SEARCHED_IMAGE_COUNT = 200
_MAX_SIDE_FRACTION = 0.6
"""Of the image, for an instance that is pasted beside the subject."""
_SCALES = (1.0, 0.75, 0.55)
_POSITIONS_PER_AXIS = 7
_OCCLUSION_COST = 10.0
_MAX_OVERLAP = 0.1


class Placement(enum.IntEnum):
    IN_PLACE = 0
    """Stretched into the erased object's box, behind the subject."""
    BESIDE = 1
    """At its own size and shape, where it hides least of the subject."""
    ALIGNED = 2
    """Behind a held subject, so that the subject takes the place of the one that the instance holds, as a tie does."""


class InsertionTest(NamedTuple):
    pair: ClassPair
    placement: Placement


class InsertionDraw(NamedTuple):
    subject: Subject
    item: ContextInsertionItem
    insertion_index: int
    scores: InsertionScores


@dataclass(frozen=True, eq=False)
class InsertionResult:
    """The draws in which the model detected the context with the instance, and not with the control."""

    placement: Placement
    draws: tuple[InsertionDraw, ...] = ()

    @functools.cached_property
    def gains(self) -> Floats:
        return np.array([draw.scores.with_instance - draw.scores.with_control for draw in self.draws])

    @property
    def image_gains(self) -> Floats:
        """The mean gain of each image."""
        _, groups = np.unique([draw.subject.image_index for draw in self.draws], return_inverse=True)
        return np.asarray(np.bincount(groups, self.gains) / np.bincount(groups))

    @property
    def mean_gain(self) -> float:
        return float(self.gains.mean()) if self.draws else 0.0

    @property
    def p_value(self) -> float:
        return run_paired_t_test(self.gains).p_value if self.draws else 1.0


class _Source(NamedTuple):
    image_index: int
    crop: Crop
    size: Floats
    """Width and height, as fractions of its image's longer side."""
    held_xyxy: Floats | None = None
    """The box of the subject that it holds, as fractions of its own box."""


class InsertionSampler:
    """Accumulates the draws of each test. It cycles through the images of `removals`, the last first."""

    def __init__(
        self, context: CheckContext, subjects: SubjectsByClass, removals: Mapping[ClassPair, ContextRemovalResult]
    ) -> None:
        self.results = {
            InsertionTest(pair, placement): InsertionResult(placement) for pair in removals for placement in Placement
        }
        self.item_counts = dict.fromkeys(self.results, 0)
        self.applied_tests: set[InsertionTest] = set()
        """The tests that have run on an image."""
        self.query_count = 0
        self._context = context
        self._subjects = subjects
        self.removals = removals
        self._failed_crops: set[tuple[InsertionTest, Crop | None]] = set()
        """Instances that the model missed, and controls that it took for the context. Others are preferred."""
        self._sources: dict[InsertionTest, tuple[list[_Source], list[_Source]]] = {}

    def extend_tests(self, item_counts: Mapping[InsertionTest, int], max_query_count: float) -> None:
        """Add `item_counts` items to each test, in order, while `query_count <= max_query_count`."""
        context = self._context
        trials = []
        for test, item_count in item_counts.items():
            # The first images raised the suspicion.
            subjects = list(self.removals[test.pair].scores)[::-1]
            for _ in range(item_count):
                if self.query_count + 2 * _DRAWS_PER_ITEM > max_query_count:
                    break
                subject = subjects[self.item_counts[test] % len(subjects)]
                if item := self._build_item(test, subject):
                    self.query_count += item.query_count
                    self.applied_tests.add(test)
                    trials.append((test, subject, item))
                self.item_counts[test] += 1
        if not trials:
            return
        results = context.executor.run(context.require_engine(), [item for *_, item in trials], "Inserting context")
        for (test, subject, item), item_scores in zip(trials, results, strict=True):
            # A class that the model never detects can still affect it, and every draw then counts.
            class_index = test.pair.context_class_index
            threshold = context.evaluation.thresholds.get_value(class_index) if class_index in self._subjects else None
            draws = list(self.results[test].draws)
            for index, (insertion, scores) in enumerate(zip(item.insertions, item_scores, strict=True)):
                if threshold is not None and scores.context_with_instance < threshold:
                    self._failed_crops.add((test, insertion.instance))
                elif threshold is not None and scores.context_with_control >= threshold:
                    self._failed_crops.add((test, insertion.control))
                else:
                    draws.append(InsertionDraw(subject, item, index, scores))
            self.results[test] = InsertionResult(test.placement, tuple(draws))

    def _list_usable_sources(self, sources: Sequence[_Source], test: InsertionTest, subject: Subject) -> list[_Source]:
        other_sources = [source for source in sources if source.image_index != subject.image_index]
        preferred = [source for source in other_sources if (test, source.crop) not in self._failed_crops]
        return preferred if len(preferred) >= _DRAWS_PER_ITEM else other_sources

    def _build_item(self, test: InsertionTest, subject: Subject) -> ContextInsertionItem | None:
        """Return None if no other image has an instance, or if the placement does not apply to this image."""
        context = self._context
        if test not in self._sources:
            find_instances = self._find_holders if test.placement is Placement.ALIGNED else self._find_instances
            self._sources[test] = (find_instances(test.pair), self._find_controls(test.pair))
        instances, controls = (self._list_usable_sources(entry, test, subject) for entry in self._sources[test])
        removal = build_removal_item(context, test.pair, subject)
        rng = np.random.default_rng([context.seed, *test.pair, test.placement, self.item_counts[test]])
        positioned = _position_instances(
            test.placement, instances, removal, self._get_image_size(subject.image_index), rng
        )
        if not positioned:
            return None
        insertions = tuple(
            Insertion(to_box(target), crop, controls[rng.integers(len(controls))].crop if controls else None)
            for target, crop in positioned
        )
        return ContextInsertionItem(
            removal.image,
            removal.class_map,
            removal.annotations,
            subject.annotation_indexes,
            removal.context_indexes,
            self.removals[test.pair].fills[subject],
            insertions,
            is_behind_subject=test.placement is not Placement.BESIDE,
        )

    def _find_instances(self, pair: ClassPair) -> list[_Source]:
        """Return the context objects that the model scores highest, preferring those that show no subject.

        If too few are without one, the subject is hidden in the others, so that a class need never appear alone.
        """
        evaluation = self._context.evaluation
        class_index = pair.context_class_index
        image_indexes = np.flatnonzero(evaluation.class_presence[:, class_index])
        image_indexes = image_indexes[np.argsort(-evaluation.image_scores[image_indexes, class_index], kind="stable")]
        detected = dict(self._subjects.get(class_index, ()))
        clean_sources = []
        hiding_sources = []
        for image_index in image_indexes[:_MAX_SEARCHED_IMAGE_COUNT].tolist():
            annotations = evaluation.dataset.samples[image_index].annotations
            indexes = np.flatnonzero(annotations.labels == class_index)
            boxes_xyxy = annotations.boxes_xyxy[list(detected.get(image_index, ())) if detected else indexes]
            if sources := self._select_source(image_index, boxes_xyxy, [pair.subject_class_index]):
                clean_sources += sources
            else:
                hiding_sources += self._select_source(image_index, boxes_xyxy, [], pair.subject_class_index)
            if len(clean_sources) == _MAX_SOURCE_COUNT:
                break
        return clean_sources + hiding_sources[: max(_MAX_SOURCE_COUNT // 2 - len(clean_sources), 0)]

    def _find_holders(self, pair: ClassPair) -> list[_Source]:
        """Return the context objects that hold a detected subject, with that subject hidden."""
        sources = []
        for subject in self._subjects[pair.subject_class_index][:_MAX_SEARCHED_IMAGE_COUNT]:
            annotations = self._context.evaluation.dataset.samples[subject.image_index].annotations
            context_indexes = np.flatnonzero(annotations.labels == pair.context_class_index).tolist()
            holders = _select_holders(annotations.boxes_xyxy, subject.annotation_indexes[:1], context_indexes)
            for source in self._select_source(subject.image_index, holders, [], pair.subject_class_index):
                box = holders[compute_areas(holders).argmax()]
                held_xyxy = annotations.boxes_xyxy[subject.annotation_indexes[0]] - np.tile(box[:2], 2)
                sources.append(source._replace(held_xyxy=held_xyxy / np.tile(box[2:] - box[:2], 2)))
        return sources[:_MAX_SOURCE_COUNT]

    def _find_controls(self, pair: ClassPair) -> list[_Source]:
        """Return patches that show neither class: from each image an object, and a random rectangle."""
        samples = self._context.evaluation.dataset.samples
        rng = np.random.default_rng([self._context.seed, *pair])
        sources = []
        for image_index in rng.permutation(len(samples))[:_MAX_SEARCHED_IMAGE_COUNT].tolist():
            if self._context.evaluation.predictions.images[image_index] is None:
                continue
            corners = rng.uniform(0, 0.7, (4, 2))
            rectangles = np.hstack([corners, corners + 0.3]) * np.tile(self._get_image_size(image_index), 2)
            for boxes_xyxy in (samples[image_index].annotations.boxes_xyxy, rectangles):
                sources += self._select_source(image_index, boxes_xyxy, pair)
            if len(sources) >= 2 * _MAX_SOURCE_COUNT:
                break
        return sources

    def _select_source(
        self, image_index: int, boxes_xyxy: Floats, excluded_classes: Sequence[int], hidden_class: int | None = None
    ) -> list[_Source]:
        """Return the largest of the boxes that show no object of `excluded_classes`, if there is one.

        Objects of `hidden_class` are hidden in the crop, except one that contains the box.
        """
        evaluation = self._context.evaluation
        annotations = evaluation.dataset.samples[image_index].annotations
        excluded_boxes = annotations.boxes_xyxy[np.isin(annotations.labels, excluded_classes)]
        boxes_xyxy = boxes_xyxy[compute_ioa(excluded_boxes, boxes_xyxy).max(axis=0, initial=0) <= _MAX_OVERLAP]
        image = evaluation.predictions.images[image_index]
        if image is None or not len(boxes_xyxy):
            return []
        box = boxes_xyxy[compute_areas(boxes_xyxy).argmax()]
        image_size = self._get_image_size(image_index)
        is_hidden = (annotations.labels == hidden_class) & (
            compute_ioa(box[None], annotations.boxes_xyxy)[0] < MIN_CONTAINMENT
        )
        scale = np.tile(image_size, 2)
        crop = Crop(image, to_box(box / scale), tuple(map(to_box, annotations.boxes_xyxy[is_hidden] / scale)))
        return [_Source(image_index, crop, np.maximum(box[2:] - box[:2], 1) / image_size.max())]

    def _get_image_size(self, image_index: int) -> Floats:
        return np.array(self._context.evaluation.dataset.samples[image_index].size, float)


def _select_holders(boxes_xyxy: Floats, subject_indexes: Sequence[int], context_indexes: Sequence[int]) -> Floats:
    return boxes_xyxy[[i for i in context_indexes if find_parts(boxes_xyxy, [i])[list(subject_indexes)].any()]]


def _position_instances(
    placement: Placement,
    instances: Sequence[_Source],
    removal: ContextRemovalItem,
    image_size: Floats,
    rng: np.random.Generator,
) -> list[tuple[Floats, Crop]]:
    """Draw instances, and return the target box and the crop of each. A part is never replaced in place."""
    boxes_xyxy = removal.annotations.boxes_xyxy
    subject_boxes = boxes_xyxy[list(removal.subject_indexes)]
    context_index = max(removal.context_indexes, key=compute_areas(boxes_xyxy).__getitem__)
    context_box = boxes_xyxy[context_index]
    if placement is Placement.IN_PLACE:
        if find_parts(boxes_xyxy, removal.subject_indexes)[context_index]:
            return []
        aspect = _compute_log_aspect(context_box[2:] - context_box[:2])
        instances = sorted(instances, key=lambda source: abs(_compute_log_aspect(source.size) - aspect))
        instances = instances[: _MAX_SOURCE_COUNT // 2]
    drawn = [instances[index] for index in rng.permutation(len(instances))[:_DRAWS_PER_ITEM]]
    match placement:
        case Placement.IN_PLACE:
            return [(context_box, source.crop) for source in drawn]
        case Placement.BESIDE:
            return [
                (_position_beside(source.size, image_size, subject_boxes, context_box), source.crop) for source in drawn
            ]
        case Placement.ALIGNED:
            is_held = len(_select_holders(boxes_xyxy, removal.subject_indexes[:1], removal.context_indexes)) > 0
            return [_align_holder(source, subject_boxes[0], image_size) for source in drawn if is_held]


def _align_holder(source: _Source, subject_box: Floats, image_size: Floats) -> tuple[Floats, Crop]:
    """Scale the source to hold an object of the subject's size at the subject's center, and clip it to the image."""
    assert source.held_xyxy is not None
    held_start, held_stop = source.held_xyxy.reshape(2, 2)
    held_diagonal = np.linalg.norm((held_stop - held_start) * source.size)
    size = np.maximum(source.size * np.linalg.norm(subject_box[2:] - subject_box[:2]) / max(held_diagonal, 1e-6), 1)
    start = (subject_box[:2] + subject_box[2:] - (held_start + held_stop) * size) / 2
    target = np.clip([start, start + size], 0, image_size)
    crop_start, crop_stop = np.reshape(source.crop.box_xyxy, (2, 2))
    visible = crop_start + (target - start) / size * (crop_stop - crop_start)
    return target.ravel(), source.crop._replace(box_xyxy=to_box(visible.ravel()))


def _compute_log_aspect(size: Floats) -> float:
    return float(np.log(max(size[0], 1e-6) / max(size[1], 1e-6)))


def _position_beside(relative_size: Floats, image_size: Floats, subject_boxes: Floats, context_box: Floats) -> Floats:
    """Return the box that best avoids the subject while staying large, and near where the context was."""
    size = relative_size * image_size.max()
    size = size * min(1.0, *(_MAX_SIDE_FRACTION * image_size / size))
    steps = np.linspace(0, 1, _POSITIONS_PER_AXIS)
    scales, *positions = (grid.reshape(-1, 1) for grid in np.meshgrid(_SCALES, steps, steps))
    corners = np.hstack(positions) * (image_size - scales * size)
    boxes_xyxy = np.hstack([corners, corners + scales * size])
    distances = np.abs(boxes_xyxy - context_box).mean(axis=1) / image_size.max()
    costs = _OCCLUSION_COST * compute_ioa(subject_boxes, boxes_xyxy).max(axis=0) + distances - 2 * scales[:, 0]
    return np.asarray(boxes_xyxy[costs.argmin()])
