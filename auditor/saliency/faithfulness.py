"""Metrics of a saliency map's faithfulness, and two baselines to compare each with.

A map here is an array of any size that covers the whole image. Only the order of its values matters.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.adapters.resizing import Size
from auditor.core.arrays import Bools, Floats, Ints, Pixels, argsort_stable
from auditor.core.estimate import FaithfulnessScores
from auditor.engine.interpolation import AxisInterpolation
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.target import Target

DEFAULT_STEP_COUNT = 20
TOP_FRACTION = 0.2
_INSERTION_BLUR_SIZE = 11
_INSERTION_BLUR_SIGMA = 5.0
_RANDOM_GRID_SIZE = 8
_SCORE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class GroundTruthRegion:
    """The object's location, as far as it is known. Each field is a mask of the whole image at any size."""

    box_mask: Bools | None = None
    segmentation_mask: Bools | None = None


@dataclass(frozen=True, eq=False)
class FaithfulnessCurves:
    """A target's score as equal fractions of the image are deleted or inserted, the most salient first."""

    deletion: Floats
    """Shape `[step_count + 1]`, as is `insertion`."""
    insertion: Floats
    top_score: float
    """The score when only the most salient `TOP_FRACTION` of the image shows."""

    @property
    def deletion_area(self) -> float:
        """Lower is better."""
        return float(np.trapezoid(self.deletion, dx=1 / (len(self.deletion) - 1)))

    @property
    def insertion_area(self) -> float:
        """Higher is better."""
        return float(np.trapezoid(self.insertion, dx=1 / (len(self.insertion) - 1)))


class _PixelRanks(NamedTuple):
    ranks: Ints
    """For each element of a plane. Ties are broken at random, and padding ranks last."""
    pixel_count: int
    """Without the padding."""


def compute_curves(
    image: PreparedImage, target: Target, values: Floats, step_count: int = DEFAULT_STEP_COUNT, seed: int = 0
) -> FaithfulnessCurves:
    """Compute deletion and insertion (Petsiuk et al., 2018 and 2021), in `2 * step_count + 1` queries.

    Deletion replaces pixels with the default fill. Insertion restores them onto a blurred copy, or onto the fill for a
    detector.
    """
    ranks, pixel_count = _rank_pixels(image, values, seed)
    filled = image.fill_planes(image.default_fill_color)
    is_classifier = isinstance(image.model, OnnxClassifier)
    insertion_start = image.blur_planes(_INSERTION_BLUR_SIZE, _INSERTION_BLUR_SIGMA) if is_classifier else filled

    def score_thresholds(thresholds: Ints, below: Pixels, above: Pixels) -> Floats:
        return image.score_targets(image.build_rank_masks(ranks, thresholds, below, above), [target])[:, 0]

    thresholds = pixel_count * np.arange(step_count + 1) // step_count
    original_score = image.score_unperturbed([target])
    return FaithfulnessCurves(
        deletion=np.concatenate([original_score, score_thresholds(thresholds[1:], filled, image.planes)]),
        insertion=np.concatenate([score_thresholds(thresholds[:-1], image.planes, insertion_start), original_score]),
        top_score=float(score_thresholds(np.array([round(pixel_count * TOP_FRACTION)]), image.planes, filled)[0]),
    )


def compute_relative_drop(before: float, after: float) -> float | None:
    """Return the fraction of a score that is lost, whose mean over targets is Average Drop. None for a score of 0."""
    return max(before - after, 0.0) / before if before > 0 else None


def is_pointing_game_hit(values: Floats, region: Bools) -> bool:
    """Test whether the map peaks in `region`, a mask of the whole image at any size.

    If several pixels share the peak, most of them must lie in it. A constant map is a miss.
    """
    peak_indexes = np.nonzero(values == values.max())
    rows, columns = (
        ((indexes + 0.5) * region_side / map_side).astype(int)
        for indexes, region_side, map_side in zip(peak_indexes, region.shape, values.shape, strict=True)
    )
    return bool(np.ptp(values) > 0 and region[rows, columns].mean() > 0.5)


def build_random_map(size: Size, seed: int) -> Floats:
    """Return an uninformed baseline. It is as smooth as a real map, since per-pixel noise itself harms a model."""
    grid = np.random.default_rng(seed).random((_RANDOM_GRID_SIZE, _RANDOM_GRID_SIZE), np.float32)
    return np.asarray(cv2.resize(grid, size[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def build_blob_map(image: PreparedImage, target: Target) -> Floats:
    """Return a baseline that never queries the model: a radial peak on the target's box, or the image's center."""
    image_height, image_width = image.transform.image_size
    map_height, map_width = image.map_size
    left, top, right, bottom = target.box_xyxy or (0, 0, image_width, image_height)
    y = ((np.arange(map_height) + 0.5) * image_height / map_height - (top + bottom) / 2) / max(bottom - top, 1)
    x = ((np.arange(map_width) + 0.5) * image_width / map_width - (left + right) / 2) / max(right - left, 1)
    # A Gaussian would give the same order, but its tails underflow to zero.
    return np.asarray(1 / (1 + 4 * np.add.outer(y**2, x**2)), np.float32)


def build_baseline_maps(image: PreparedImage, target: Target, seed: int) -> dict[str, Floats]:
    return {"random": build_random_map(image.map_size, seed), "blob": build_blob_map(image, target)}


def compute_faithfulness(
    image: PreparedImage,
    target: Target,
    values: Floats,
    region: GroundTruthRegion,
    step_count: int = DEFAULT_STEP_COUNT,
    seed: int = 0,
) -> FaithfulnessScores:
    """Compute every metric of the map `values`, in `2 * step_count + 1` queries."""
    curves = compute_curves(image, target, values, step_count, seed)
    original_score = float(curves.deletion[0])
    relative_drop = compute_relative_drop(original_score, curves.top_score)
    return FaithfulnessScores(
        insertion=round(curves.insertion_area, 4),
        deletion=round(curves.deletion_area, 4),
        drop=None if relative_drop is None else round(relative_drop, 4),
        increase=curves.top_score > original_score + _SCORE_TOLERANCE,
        in_box=None if region.box_mask is None else is_pointing_game_hit(values, region.box_mask),
        on_outline=None if region.segmentation_mask is None else is_pointing_game_hit(values, region.segmentation_mask),
        insertion_curve=tuple(round(score, 4) for score in curves.insertion.tolist()),
        deletion_curve=tuple(round(score, 4) for score in curves.deletion.tolist()),
    )


def _rank_pixels(image: PreparedImage, values: Floats, seed: int) -> _PixelRanks:
    transform = image.transform
    left, top, right, bottom = transform.content_xyxy

    def build_interpolation(pixels: Ints, resized_side: int, map_side: int) -> AxisInterpolation:
        return AxisInterpolation.from_coordinates(
            (pixels + 0.5) * map_side / resized_side - 0.5, map_side, reflect=False
        )

    y_axis = build_interpolation(np.arange(top, bottom) - transform.top, transform.resized_size[0], values.shape[0])
    x_axis = build_interpolation(np.arange(left, right) - transform.left, transform.resized_size[1], values.shape[1])
    saliency = x_axis.interpolate(y_axis.interpolate(values).T).T.ravel()
    shuffled_indexes = np.random.default_rng(seed).permutation(saliency.size)
    content_ranks = np.empty(saliency.size, np.int32)
    content_ranks[shuffled_indexes[argsort_stable(-saliency[shuffled_indexes])]] = np.arange(saliency.size)
    ranks = np.full(transform.input_size, saliency.size, np.int32)
    ranks[top:bottom, left:right] = content_ranks.reshape(bottom - top, -1)
    return _PixelRanks(image.to_plane_layout(ranks), saliency.size)
