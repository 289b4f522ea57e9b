"""RISE's random masks (Petsiuk et al., 2018), stored as one bit for each cell and never at full size."""

from typing import NamedTuple

import numpy as np

from auditor.adapters.resizing import Size
from auditor.core.arrays import Array, Floats
from auditor.core.jit import compile_kernel
from auditor.engine.interpolation import AxisInterpolation

_BLOCK_SIZE = 500
_MAX_SHIFT_COUNT = 64


class RandomMasks:
    """Bernoulli grids, each upsampled to one cell more than the image and cropped at a random shift.

    The masks depend only on the arguments, and a greater `count` leaves the earlier ones unchanged.

    Args:
        image_size: Height and width.
        count: The number of masks.
        grid_size: Cells along each side.
        keep_probability: The probability that a cell shows the image.
        seed: For the cells and the shifts.
    """

    def __init__(self, image_size: Size, count: int, grid_size: int, keep_probability: float, seed: int) -> None:
        self.image_size = image_size
        self.count = count
        self.grid_size = grid_size
        self.keep_probability = keep_probability
        self.shift_counts = [min(-(-side // grid_size), _MAX_SHIFT_COUNT) for side in image_size]
        generator = np.random.default_rng(seed)
        bit_blocks = []
        shift_blocks = []
        for _ in range(0, count, _BLOCK_SIZE):
            is_retained = generator.random((_BLOCK_SIZE, grid_size**2), np.float32) < keep_probability
            bit_blocks.append(np.packbits(is_retained, axis=1))
            shift_blocks.append(generator.integers(self.shift_counts, size=(_BLOCK_SIZE, 2), dtype=np.uint8))
        self.bits = np.concatenate(bit_blocks)[:count]
        self.shift_indexes = np.concatenate(shift_blocks)[:count]

    def unpack_grids(self, indexes: range) -> Array:
        """Return zeros and ones of shape `[len(indexes), grid_size, grid_size]`."""
        cells = np.unpackbits(self.bits[indexes.start : indexes.stop], axis=1, count=self.grid_size**2)
        return cells.reshape(-1, self.grid_size, self.grid_size)

    def get_interpolation(self, axis: int, coordinates: Floats) -> AxisInterpolation:
        """Return tables of shape `[shift_count, len(coordinates)]`.

        Args:
            axis: 0 for y, 1 for x.
            coordinates: Fractions of the image's side.
        """
        side = self.image_size[axis]
        shift_count = self.shift_counts[axis]
        cell_size = -(-side // self.grid_size)
        pixels = coordinates * side + np.arange(shift_count)[:, None] * cell_size // shift_count
        cells = pixels * self.grid_size / ((self.grid_size + 1) * cell_size) - 0.5
        return AxisInterpolation.from_coordinates(cells, self.grid_size, reflect=True)

    def get_upsampling_matrices(self, axis: int, point_count: int) -> Floats:
        """Return each cell's weight at evenly spaced points, with shape `[shift_count, point_count, grid_size]`."""
        return self.get_interpolation(axis, (np.arange(point_count) + 0.5) / point_count).to_matrix(self.grid_size)


class WeightedSum(NamedTuple):
    of_masks: Floats
    """At the map's size."""
    of_grids: Floats
    """Shape `[grid_size, grid_size]`."""


class MaskSummation:
    """Sums the masks at `map_size`. A mask is linear in its grid, so the grids with one shift are summed first."""

    def __init__(self, masks: RandomMasks, map_size: Size) -> None:
        self._masks = masks
        matrices = [masks.get_upsampling_matrices(axis, side) for axis, side in enumerate(map_size)]
        self._y_matrix, self._x_matrix = (np.hstack(list(by_shift)) for by_shift in matrices)
        y_energy, x_energy = ((by_shift**2).sum(axis=2).mean(axis=0) for by_shift in matrices)
        cell_variance = np.float32(masks.keep_probability * (1 - masks.keep_probability))
        self.variance: Floats = np.outer(y_energy, x_energy) * cell_variance
        """A mask's variance at each pixel."""

    def compute_sum(self, weights: Floats) -> WeightedSum:
        """Return the sum over the masks with `weights`, of shape `[count]`."""
        masks = self._masks
        sums = np.zeros((masks.shift_counts[0], masks.grid_size, masks.shift_counts[1], masks.grid_size), np.float32)
        _accumulate_grids(masks.bits, masks.shift_indexes, np.ascontiguousarray(weights, np.float32), sums)
        of_masks = self._y_matrix @ sums.reshape(self._y_matrix.shape[1], -1) @ self._x_matrix.T
        return WeightedSum(of_masks, sums.sum(axis=(0, 2)))


@compile_kernel()
def _accumulate_grids(bits: Array, shift_indexes: Array, weights: Array, sums: Array) -> None:
    grid_size = sums.shape[1]
    for mask_index in range(len(bits)):
        for y in range(grid_size):
            row = sums[shift_indexes[mask_index, 0], y, shift_indexes[mask_index, 1]]
            for x in range(grid_size):
                cell_index = y * grid_size + x
                row[x] += weights[mask_index] * ((bits[mask_index, cell_index >> 3] >> (7 - (cell_index & 7))) & 1)
