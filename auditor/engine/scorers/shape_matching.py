"""Finds each target's best proposal by the IoU of oriented boxes or of masks.

That IoU is expensive, so the pairs of a target and a proposal are visited in descending order of an upper bound, and a
pair whose bound cannot exceed the best value is skipped.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from auditor.adapters.decoders.mask_rendering import MaskSampler, render_window
from auditor.adapters.resizing import ResizeTransform
from auditor.core.arrays import Array, Floats, Ints, compute_offsets
from auditor.core.instances import Proposals
from auditor.core.jit import compile_kernel
from auditor.core.shapes import Geometry, Masks, OrientedBoxes, Shapes

MIN_PROPOSAL_SCORE = 1e-4
"""A lower-scoring proposal is ignored. Most are, and their bounds are too alike to skip any."""
_BOUND_FRACTIONS = (1.0, 0.8, 0.4, 0.1, 0.0)
"""Each round visits the pairs whose bound is at least this fraction of their target's highest."""

PairIouFunction = Callable[[Ints, Ints], Floats]
"""Maps target indexes and proposal indexes to the IoU of each pair."""


class BestProposals(NamedTuple):
    """For each object, the proposal that overlaps it and has the highest score for its class."""

    scores: Floats
    """0 where there is none."""
    proposal_indexes: Ints
    """-1 where there is none."""


class ShapeMatcher(ABC):
    """Compares the shapes of some targets with the proposals of any query on their image."""

    _boxes_xyxy: Floats
    _areas: Floats

    def find_best_proposals(
        self, proposals: Proposals, compute_weights: Callable[[Proposals], Floats], min_iou: float | None = None
    ) -> BestProposals:
        """Return each target's greatest `weight * IoU` or, with `min_iou`, its greatest weight at that IoU or more.

        Args:
            proposals: They have the geometry of the targets.
            compute_weights: Maps `A` of the proposals to shape `[target_count, A]`. A weight is at most the objectness
                of a proposal or, with `min_iou`, its top score.
            min_iou: The lowest IoU of a match.
        """
        max_weights = proposals.objectness
        if min_iou is not None:
            max_weights = proposals.combine_scores(max_weights, proposals.class_scores.max(axis=1, initial=0))
        candidate_indexes = np.flatnonzero(max_weights >= MIN_PROPOSAL_SCORE)
        candidates = proposals[candidate_indexes]
        weights = compute_weights(candidates)
        proposal_boxes_xyxy, compute_ious = self._bind_proposals(candidates)
        target_indexes, proposal_indexes, bounds = _list_pairs(
            self._boxes_xyxy, self._areas, proposal_boxes_xyxy, np.ascontiguousarray(weights, float), min_iou or 0.0
        )
        best = BestProposals(np.zeros(len(weights)), np.full(len(weights), -1))
        max_bounds = np.zeros(len(weights))
        np.maximum.at(max_bounds, target_indexes, bounds)
        for fraction in _BOUND_FRACTIONS:
            is_visited = (bounds > best.scores[target_indexes]) & (bounds >= fraction * max_bounds[target_indexes])
            if not is_visited.any():
                continue
            bounds[is_visited] = 0
            rows, columns = target_indexes[is_visited], proposal_indexes[is_visited]
            ious = compute_ious(rows, columns)
            values = weights[rows, columns] * (ious if min_iou is None else ious >= min_iou)
            np.maximum.at(best.scores, rows, values)
            is_best = (values > 0) & (values == best.scores[rows])
            best.proposal_indexes[rows[is_best]] = candidate_indexes[columns[is_best]]
        return best

    @abstractmethod
    def _bind_proposals(self, proposals: Proposals) -> tuple[Floats, PairIouFunction]:
        """Return the boxes that enclose the proposals' shapes, in the coordinates of `_boxes_xyxy`, and their IoU."""


class _OrientedBoxMatcher(ShapeMatcher):
    """Works in the pixels of the model's input, since resizing does not change an IoU."""

    def __init__(self, boxes: OrientedBoxes, transform: ResizeTransform) -> None:
        self._boxes = OrientedBoxes(transform.map_points_to_input(boxes.corners_xy))
        self._boxes_xyxy = self._boxes.compute_bounding_boxes()
        self._areas = self._boxes.compute_areas()

    def _bind_proposals(self, proposals: Proposals) -> tuple[Floats, PairIouFunction]:
        boxes_xywhr = proposals.boxes_xywhr
        assert boxes_xywhr is not None

        def compute_ious(target_indexes: Ints, proposal_indexes: Ints) -> Floats:
            boxes = OrientedBoxes.from_xywhr(boxes_xywhr[proposal_indexes])
            intersections = self._boxes.compute_intersections(boxes, target_indexes, np.arange(len(boxes)))
            return intersections / (self._areas[target_indexes] + boxes.compute_areas() - intersections)

        return np.ascontiguousarray(proposals.boxes_xyxy, float), compute_ious


class _MaskMatcher(ShapeMatcher):
    """Works in the image's pixels. An image of at least twice the input's resolution is subsampled to about that."""

    def __init__(self, masks: Masks, transform: ResizeTransform) -> None:
        self._transform = transform
        self._stride = stride = max(int(np.divide(transform.image_size, transform.resized_size).min()), 1)
        self._windows_xyxy = np.empty((len(masks), 4), np.int64)
        windows = []
        for index, box_xyxy in enumerate(masks.compute_bounding_boxes().astype(np.int64)):
            patch = masks.decode_patch(index)
            # The masks may be those of a larger copy of the image.
            for axis, length in enumerate(transform.image_size[::-1]):
                centers = np.arange(stride // 2, length, stride) + 0.5
                pixels = (centers * masks.image_sizes[index, axis] / length).astype(np.int64)
                start, stop = self._windows_xyxy[index, axis::2] = np.searchsorted(pixels, box_xyxy[axis::2])
                patch = patch.take(pixels[start:stop] - box_xyxy[axis], axis=1 - axis)
            windows.append(patch.ravel())
        self._pixels = np.concatenate([np.zeros(0, bool), *windows])
        self._offsets = compute_offsets(windows)
        self._boxes_xyxy = self._windows_xyxy.astype(float)
        self._areas = np.array([np.count_nonzero(window) for window in windows], float)

    def _bind_proposals(self, proposals: Proposals) -> tuple[Floats, PairIouFunction]:
        sampler = MaskSampler.from_proposals(proposals, self._transform, self._stride)

        def compute_ious(target_indexes: Ints, proposal_indexes: Ints) -> Floats:
            targets = (self._pixels, self._offsets, self._windows_xyxy, self._areas)
            return _compute_mask_ious(sampler, *targets, target_indexes, proposal_indexes)

        return sampler.windows_xyxy.astype(float), compute_ious


def create_shape_matcher(shapes: Shapes | None, geometry: Geometry, transform: ResizeTransform) -> ShapeMatcher | None:
    """Return a matcher, or None unless `shapes` are oriented boxes or masks of the model's `geometry`.

    Args:
        shapes: The targets, in the image's pixels.
        geometry: That of the model.
        transform: How the image is resized.
    """
    if isinstance(shapes, Masks) and geometry is Geometry.MASK:
        return _MaskMatcher(shapes, transform)
    if isinstance(shapes, OrientedBoxes) and geometry is Geometry.ORIENTED:
        return _OrientedBoxMatcher(shapes, transform)
    return None


@compile_kernel()
def _list_pairs(
    target_boxes_xyxy: Array, target_areas: Array, proposal_boxes_xyxy: Array, weights: Array, min_iou: float
) -> tuple[Ints, Ints, Floats]:
    """Return the pairs that can have a positive value, ordered by proposal, with an upper bound on that value."""
    # The pages of these buffers are allocated only when they are written.
    target_indexes = np.empty(weights.size, np.int64)
    proposal_indexes = np.empty(weights.size, np.int64)
    bounds = np.empty(weights.size)
    count = 0
    for proposal_index in range(len(proposal_boxes_xyxy)):
        left, top, right, bottom = proposal_boxes_xyxy[proposal_index]
        for index in range(len(target_boxes_xyxy)):
            width = min(right, target_boxes_xyxy[index, 2]) - max(left, target_boxes_xyxy[index, 0])
            height = min(bottom, target_boxes_xyxy[index, 3]) - max(top, target_boxes_xyxy[index, 1])
            if width > 0 and height > 0 and target_areas[index] > 0 and weights[index, proposal_index] > 0:
                max_iou = min(width * height / target_areas[index], 1.0)
                if max_iou >= min_iou:
                    target_indexes[count] = index
                    proposal_indexes[count] = proposal_index
                    bounds[count] = weights[index, proposal_index] * (1.0 if min_iou else max_iou)
                    count += 1
    return target_indexes[:count], proposal_indexes[:count], bounds[:count]


@compile_kernel()
def _compute_mask_ious(
    sampler: MaskSampler,
    target_pixels: Array,
    target_offsets: Array,
    target_windows_xyxy: Array,
    target_areas: Array,
    target_indexes: Array,
    proposal_indexes: Array,
) -> Floats:
    """Return the IoU of each pair. A proposal is rendered once if its pairs are adjacent."""
    ious = np.empty(len(target_indexes))
    window: Array = np.zeros((0, 0), np.bool_)
    area = 0
    for pair_index, proposal_index in enumerate(proposal_indexes):
        if pair_index == 0 or proposal_index != proposal_indexes[pair_index - 1]:
            window = render_window(sampler, proposal_index)
            area = _count_shared_pixels(window.ravel(), window.ravel())
        index = target_indexes[pair_index]
        left, top, right, bottom = sampler.windows_xyxy[proposal_index]
        target_left, target_top, target_right, target_bottom = target_windows_xyxy[index]
        start, stop = max(left, target_left), min(right, target_right)
        intersection = 0
        for y in range(max(top, target_top), min(bottom, target_bottom)):
            offset = target_offsets[index] + (y - target_top) * (target_right - target_left) - target_left
            intersection += _count_shared_pixels(
                window[y - top][start - left : stop - left], target_pixels[offset + start : offset + stop]
            )
        ious[pair_index] = intersection / (target_areas[index] + area - intersection)
    return ious


@compile_kernel()
def _count_shared_pixels(first: Array, second: Array) -> int:
    first_bytes, second_bytes = first.view(np.uint8), second.view(np.uint8)
    count = np.int32(0)
    for index in range(len(first_bytes)):
        count = np.int32(count + (first_bytes[index] & second_bytes[index]))
    return int(count)
