"""Sparse RISE: the map of RISE and D-RISE, estimated from far fewer queries."""

from collections.abc import Sequence

import numpy as np

from auditor.adapters.resizing import Size
from auditor.core.arrays import Floats
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.raster import resize_image
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.target import Target
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.masks import RandomMasks
from auditor.saliency.rise.regression import MaskRegression
from auditor.saliency.rise.rise import (
    SCORE_TOLERANCE,
    classify_response,
    generate_masks,
    get_visible_region,
    score_masks,
)
from auditor.saliency.saliency_map import Explanation, SaliencyMap

ROUND_QUERY_COUNTS = (500, 1000, 1500, 2000)
"""With no query count given, the totals after which the maps are tested for convergence."""
MIN_EXPECTED_CORRELATION = 0.95
MAX_GRID_SIZE = 32
_LATTICE_POINTS_PER_CELL = 1.375
_BLOCK_SIZE = 2000
_HINT_SIGMA = 0.06
"""As a fraction of the image's side."""
_LOG_OFFSET_PER_QUERY = 0.003
"""In mean scores."""


def compute_sparse_rise(image: PreparedImage, targets: Sequence[Target], config: SaliencyConfig) -> Explanation:
    """RISE's map is S = mean(w) + Cov(w, M) / p, and Cov(w, M) = Cov(M, M) b, where b regresses w on M.

    Cov(M, M) is known exactly, and b is small outside a few regions, so b needs few masks. Each mask is queried with
    its complement, whose difference cancels the pairwise interactions between regions.
    """
    query_counts = (config.queries,) if config.queries else ROUND_QUERY_COUNTS
    masks = generate_masks(image, config, query_counts[-1])
    if masks.grid_size > MAX_GRID_SIZE:
        fix = f"Use {format_parameter('method', 'drise')} or rise."
        raise ParameterError(
            format_parameter("grid", masks.grid_size), f"this method takes {MAX_GRID_SIZE} at most", fix
        )
    # A complement has the masks' own distribution only at a keep probability of one half.
    with_complements = masks.keep_probability == 0.5 and query_counts[-1] % 2 == 0
    queries_per_mask = 2 if with_complements else 1
    scores = np.zeros((0, len(targets)), np.float32)
    for query_count in query_counts:
        mask_indexes = range(len(scores) // queries_per_mask, query_count // queries_per_mask)
        new_scores = score_masks(image, targets, config, masks, mask_indexes, with_complements=with_complements)
        scores = np.concatenate([scores, new_scores])
        estimator = _MapEstimator(image, masks, targets, scores, with_complements=with_complements)
        maps = image.engine.map_on_idle_cores(estimator.compute_map, range(len(targets)))
        if _has_converged(maps):
            break
    return Explanation(tuple(maps), len(scores))


def _has_converged(maps: Sequence[SaliencyMap]) -> bool:
    """Test whether four in five of the maps that respond are expected to correlate well with their limit."""
    correlations = [saliency_map.expected_correlation for saliency_map in maps if saliency_map.status != "no response"]
    return not correlations or bool(np.quantile(correlations, 0.2) >= MIN_EXPECTED_CORRELATION)


def _build_box_hint(target: Target, image_size: Size, lattice_size: int) -> Floats:
    """Return 1 in the target's box, or everywhere if it has none, and a Gaussian of the distance outside it."""
    height, width = image_size
    left, top, right, bottom = np.clip(np.divide(target.box_xyxy or (0, 0, width, height), (width, height) * 2), 0, 1)
    points = (np.arange(lattice_size) + 0.5) / lattice_size
    squared_distances = np.add.outer((points - points.clip(top, bottom)) ** 2, (points - points.clip(left, right)) ** 2)
    return np.asarray(np.exp(-0.5 * squared_distances / _HINT_SIGMA**2))


def _compress_scores(scores: Floats) -> Floats:
    """Return a shifted logarithm of each column of `scores`, with a slope of 1 at its mean.

    A few masks give a rarely detected object most of its score, and the logarithm limits their leverage. It approaches
    the identity as the queries increase, so that the map converges to RISE's.
    """
    means = scores.mean(axis=0, dtype=np.float64)
    scales = np.maximum(means * (1 + _LOG_OFFSET_PER_QUERY * len(scores)), 1e-30)
    return np.asarray(scales * np.log1p((scores - means) / scales), np.float32)


class _MapEstimator:
    """Fits `scores`, of shape `[query_count, target_count]`, as `score_masks` returns them for the first masks."""

    def __init__(
        self,
        image: PreparedImage,
        masks: RandomMasks,
        targets: Sequence[Target],
        scores: Floats,
        *,
        with_complements: bool,
    ) -> None:
        self._masks = masks
        self._scores = scores
        self._is_visible = get_visible_region(image)
        lattice_size = round(_LATTICE_POINTS_PER_CELL * masks.grid_size)
        self._hints = [_build_box_hint(target, masks.image_size, lattice_size) for target in targets]
        self._lattice_matrices = [masks.get_upsampling_matrices(axis, lattice_size) for axis in (0, 1)]
        # The y and x shifts are independent, so the masks' covariance has one factor for each axis.
        self._map_covariances = [self._compute_covariance(axis, side) for axis, side in enumerate(image.map_size)]
        lattice_covariances = (self._compute_covariance(0, lattice_size), self._compute_covariance(1, lattice_size))
        self._regression = MaskRegression(lattice_covariances, len(targets))
        compressed = _compress_scores(scores)
        centered = (
            (compressed[::2] - compressed[1::2]) / 2 if with_complements else compressed - compressed.mean(axis=0)
        )
        self._sums_of_squares = (centered**2).sum(axis=0, dtype=np.float64)
        self._cell_sums = np.zeros((len(targets), masks.grid_size**2))
        for start in range(0, len(centered), _BLOCK_SIZE):
            self._add_block(start, centered[start : start + _BLOCK_SIZE])

    def compute_map(self, target_index: int) -> SaliencyMap:
        scores = self._scores[:, target_index]
        if np.ptp(scores) < SCORE_TOLERANCE:
            return SaliencyMap(np.zeros(self._is_visible.shape, np.float32), 0.0, "no response")
        keep_probability = self._masks.keep_probability
        fit = self._regression.fit_target(target_index, self._hints[target_index])
        y_covariance, x_covariance = self._map_covariances
        excess = y_covariance @ (fit.coefficients / keep_probability).astype(np.float32) @ x_covariance.T
        errors = resize_image((fit.standard_errors / keep_probability).astype(np.float32), excess.shape[::-1])
        sum_of_squares = float(self._sums_of_squares[target_index])
        status = classify_response(scores, self._cell_sums[target_index], sum_of_squares, keep_probability)
        mean = scores.mean()
        values = excess * self._is_visible + mean
        return SaliencyMap(values, float(mean), status, errors * self._is_visible, is_posterior_mean=True)

    def _add_block(self, start: int, centered_scores: Floats) -> None:
        indexes = range(start, start + len(centered_scores))
        grids = self._masks.unpack_grids(indexes) - np.float32(self._masks.keep_probability)
        y_shifts, x_shifts = self._masks.shift_indexes[start : indexes.stop].T
        lattices = self._lattice_matrices[0][y_shifts] @ grids @ self._lattice_matrices[1][x_shifts].mT
        self._regression.add_samples(lattices.reshape(len(indexes), -1), centered_scores)
        self._cell_sums += centered_scores.T @ grids.reshape(len(indexes), -1)

    def _compute_covariance(self, axis: int, point_count: int) -> Floats:
        """Return one axis's factor of the covariance between `point_count` evenly spaced points and the lattice."""
        matrices = self._masks.get_upsampling_matrices(axis, point_count)
        deviation = np.sqrt(self._masks.keep_probability * (1 - self._masks.keep_probability))
        products = np.tensordot(matrices, self._lattice_matrices[axis], ((0, 2), (0, 2)))
        return np.asarray(products * deviation / len(matrices), np.float32)
