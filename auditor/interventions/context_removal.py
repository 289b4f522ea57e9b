"""Removes an object's context and leaves the object, against a control region of the same area and distance."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Bools, Floats, Pixels
from auditor.core.class_map import ClassMap
from auditor.core.geometry import compute_areas, compute_ioa
from auditor.core.raster import dilate_mask, resize_image
from auditor.datasets.dataset import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.edit_scorer import EditScorer
from auditor.interventions.pair_scorer import PairScorer

_COARSE_SIDE = 160
_BAND_WIDTH = 5
"""The control's area is matched within bands of distance from the subject, this many coarse pixels wide."""
_MIN_MATCHED_FRACTION = 0.85
ERASED_BOX_MARGIN = 0.04
_MIN_ENCLOSED_FRACTION = 0.3
MIN_CONTAINMENT = 0.8
_MAX_PART_AREA_FRACTION = 0.25
_HELD_MARGIN = 0.4
"""The surround that a small subject keeps inside its context, as a fraction of its size. It aids recognition."""
_NEGLIGIBLE_EFFECT = 0.05
_TEXTURE_GRID_SIDES = (12, 48)
_TEXTURE_LEVELS = (25, 215)


class Fill(enum.IntEnum):
    FLAT = 0
    """The mean color of the region's border."""
    TEXTURE = 1
    """Random blotches. They erase a context that a flat color still suggests, such as a table under food."""


class ContextRemovalScores(NamedTuple):
    """The subject's score under each edit, and the context's score before and after its removal."""

    original: float
    control: float
    """`original` where there is no room for a control region."""
    without_context: float
    context_before: float
    context_after: float
    without_subject: float
    """This and `without_both` are 0 without the reverse test."""
    without_both: float


class BackgroundRemovalScores(NamedTuple):
    original: float
    without_background: float


def fill_region(image: AnnotatedImage, region: Bools, fill: Fill) -> Pixels:
    if fill is Fill.FLAT:
        return image.erase_region(region)
    return np.asarray(cv2.copyTo(_build_texture(image.size), region.view(np.uint8), image.pixels.copy()), np.uint8)


@functools.lru_cache(maxsize=8)
def _build_texture(size: tuple[int, int]) -> Pixels:
    rng = np.random.default_rng(0)
    coarse, fine = (
        resize_image(rng.uniform(*_TEXTURE_LEVELS, (side, side, 3)).astype(np.float32), size[::-1])
        for side in _TEXTURE_GRID_SIDES
    )
    return np.asarray((coarse + fine) / 2, np.uint8)


def find_parts(boxes_xyxy: Floats, whole_indexes: Sequence[int]) -> Bools:
    """Return whether each box is a small one that lies within one of `whole_indexes`, as a wheel does in a car's."""
    whole_boxes = boxes_xyxy[list(whole_indexes)]
    is_inside = compute_ioa(boxes_xyxy, whole_boxes) >= MIN_CONTAINMENT
    is_small = compute_areas(boxes_xyxy)[:, None] <= _MAX_PART_AREA_FRACTION * compute_areas(whole_boxes)
    return np.asarray((is_inside & is_small).any(axis=1))


def find_context_region(
    image: AnnotatedImage, subject_indexes: Sequence[int], context_indexes: Sequence[int], fill: Fill = Fill.FLAT
) -> Bools:
    """Return the pixels to erase.

    The whole box of each context object is erased, since a silhouette is still detected. The subject is preserved,
    except under a part. With a flat `fill`, so are smaller objects of other classes that lie largely inside those
    boxes, or the effect of their loss would be attributed to the context, and so is the surround of a held subject.
    """
    indexes = np.array(context_indexes)
    boxes_xyxy = image.boxes_xyxy
    areas = compute_areas(boxes_xyxy)
    is_enclosed = compute_ioa(boxes_xyxy, boxes_xyxy[indexes]) > _MIN_ENCLOSED_FRACTION
    is_preserved = (is_enclosed & (areas[:, None] < areas[indexes])).any(axis=1)
    is_preserved &= image.annotations.labels != image.annotations.labels[indexes[0]]
    preserved = dilate_mask(image.rasterize_objects(subject_indexes), 2)
    if fill is Fill.FLAT:
        preserved |= image.rasterize_objects(np.flatnonzero(is_preserved))
        for index in np.intersect1d(subject_indexes, np.flatnonzero(find_parts(boxes_xyxy, context_indexes))):
            preserved |= dilate_mask(image.rasterize_objects([index]), round(_HELD_MARGIN * np.sqrt(areas[index])))
    parts = image.rasterize_boxes(indexes[find_parts(boxes_xyxy, subject_indexes)[indexes]], ERASED_BOX_MARGIN)
    return (image.rasterize_boxes(indexes, ERASED_BOX_MARGIN) & ~preserved) | parts


def find_control_region(
    image: AnnotatedImage, subject_indexes: Sequence[int], context_indexes: Sequence[int], context_region: Bools
) -> Bools | None:
    """Return a region like `context_region` in area and in distance from the subject, or None if there is no room."""
    subject = dilate_mask(image.rasterize_objects(subject_indexes), 2)
    control = _find_matched_control(subject, context_region, image.rasterize_boxes(context_indexes, ERASED_BOX_MARGIN))
    return None if control is None else control & ~subject


def _find_matched_control(subject: Bools, context: Bools, excluded: Bools) -> Bools | None:
    """At each distance from the subject, take as many pixels as the context has, nearest to its mirror image."""
    scale = min(1.0, _COARSE_SIDE / max(subject.shape))
    size = tuple(max(round(side * scale), 1) for side in subject.shape[::-1])
    coarse_subject, coarse_context, is_unavailable = (
        resize_image(mask.astype(np.float32), size) > 0.5 for mask in (subject, context, excluded | subject)
    )
    if not coarse_subject.any() or not coarse_context.any():
        return None
    center_y, center_x = np.argwhere(coarse_subject).mean(axis=0)

    def reflect_context(x_sign: int, y_sign: int) -> Bools:
        matrix = np.array([[x_sign, 0, center_x - x_sign * center_x], [0, y_sign, center_y - y_sign * center_y]])
        return np.asarray(cv2.warpAffine(coarse_context.view(np.uint8), matrix, size, flags=cv2.INTER_NEAREST) > 0)

    reflections = [reflect_context(*signs) for signs in ((-1, 1), (1, -1), (-1, -1))]
    reflection = max(reflections, key=lambda mask: np.count_nonzero(mask & ~is_unavailable))
    costs = _compute_distances(reflection) if reflection.any() else -_compute_distances(coarse_context)
    bands = (_compute_distances(coarse_subject) // _BAND_WIDTH).astype(int)
    required_counts = np.bincount(bands[coarse_context], minlength=bands.max() + 1)
    available = np.flatnonzero(~is_unavailable)
    available = available[np.lexsort((costs.flat[available], bands.flat[available]))]
    available_bands = bands.flat[available]
    ranks_in_band = np.arange(len(available)) - np.searchsorted(available_bands, available_bands)
    selected = available[ranks_in_band < required_counts[available_bands]]
    if len(selected) < _MIN_MATCHED_FRACTION * required_counts.sum():
        return None
    control = np.zeros(coarse_subject.shape, np.float32)
    control.flat[selected] = 1
    return np.asarray(resize_image(control, subject.shape[::-1]) > 0.5)


def _compute_distances(mask: Bools) -> Floats:
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5), np.float32)


@dataclass(frozen=True, eq=False)
class SubjectItem[Result](WorkItem[Result]):
    class_map: ClassMap
    annotations: Annotations
    subject_indexes: tuple[int, ...]
    """Annotations of one class. All are preserved, and the first is scored."""


@dataclass(frozen=True, eq=False)
class ContextRemovalItem(SubjectItem[tuple[float, ...]]):
    """Returns the number of queries, the `Fill`, and the `ContextRemovalScores` unless there is nothing to erase.

    An edit is skipped where it could only lower an effect that is already negligible.
    """

    context_indexes: tuple[int, ...]
    has_reverse_test: bool
    max_context_score: float
    """If the context keeps a higher score under the flat fill, the texture is tried."""

    @property
    def query_count(self) -> int:
        return 6 if self.has_reverse_test else 4

    def run(self, engine: QueryEngine) -> tuple[float, ...]:
        image = AnnotatedImage(engine.model, self.image, self.annotations)
        fill = Fill.FLAT
        region = find_context_region(image, self.subject_indexes, self.context_indexes)
        if not region.any():
            return 0, fill
        scorer = PairScorer(engine, image, self.class_map)
        query_count = 0

        def score_edit(pixels: Pixels) -> list[float]:
            nonlocal query_count
            query_count += 1
            return list(scorer.score_pair([pixels], self.subject_indexes[0], self.context_indexes[0])[0].tolist())

        def score_subject_without(erased_region: Bools) -> float:
            return score_edit(fill_region(image, erased_region, fill))[0]

        original, context_before = score_edit(image.pixels)
        without_context, context_after = score_edit(fill_region(image, region, fill))
        if context_after > self.max_context_score:
            textured_region = find_context_region(image, self.subject_indexes, self.context_indexes, Fill.TEXTURE)
            textured_scores = score_edit(fill_region(image, textured_region, Fill.TEXTURE))
            if textured_scores[1] < context_after - _NEGLIGIBLE_EFFECT:
                fill, region = Fill.TEXTURE, textured_region
                without_context, context_after = textured_scores
        control = original
        if original - without_context > _NEGLIGIBLE_EFFECT:
            control_region = find_control_region(image, self.subject_indexes, self.context_indexes, region)
            if control_region is not None:
                # A control that raises the score has hidden a competing object, which says nothing about the context.
                control = min(score_subject_without(control_region), original)
        without_subject = without_both = 0.0
        if self.has_reverse_test:
            subject = image.rasterize_boxes(self.subject_indexes, ERASED_BOX_MARGIN)
            without_subject = without_both = score_subject_without(subject)
            if without_subject > _NEGLIGIBLE_EFFECT:
                without_both = score_subject_without(subject | region)
        return (
            query_count,
            fill,
            *ContextRemovalScores(
                original, control, without_context, context_before, context_after, without_subject, without_both
            ),
        )


@dataclass(frozen=True, eq=False)
class BackgroundRemovalItem(SubjectItem[BackgroundRemovalScores]):
    """Erases everything but the subject and a thin margin."""

    @property
    def query_count(self) -> int:
        return 2

    def run(self, engine: QueryEngine) -> BackgroundRemovalScores:
        image = AnnotatedImage(engine.model, self.image, self.annotations)
        box = image.boxes_xyxy[self.subject_indexes[0]]
        margin = max(2, round(0.05 * float(np.sqrt(np.prod(box[2:] - box[:2])))))
        edits = [image.pixels, image.erase_region(~dilate_mask(image.rasterize_objects(self.subject_indexes), margin))]
        scores = EditScorer(engine, image, self.class_map).score_objects(edits, self.subject_indexes[:1])
        return BackgroundRemovalScores(*scores[:, 0].tolist())
