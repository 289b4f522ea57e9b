"""Perturbations: the inputs of a job's queries, described by arrays and parameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.adapters.preprocessing import Normalization
from auditor.core.arrays import Array, Floats, Ints, Pixels
from auditor.engine.interpolation import GridInterpolation
from auditor.engine.kernels import blend_with_grid


class Perturbation(ABC):
    """A sequence of inputs to a graph. The CPU backend calls `write_input`, and the CUDA backend traces `apply`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one query's input."""

    @abstractmethod
    def get_shared_arrays(self) -> dict[str, Array]:
        """Return the arguments of `apply` that all queries share."""

    @abstractmethod
    def get_query_arrays(self, indexes: Ints) -> dict[str, Array]:
        """Return the other arguments of `apply`, each with a leading axis over the queries in `indexes`."""

    @staticmethod
    @abstractmethod
    def apply(arrays: Mapping[str, Array]) -> Floats:
        """Compute one query's float32 input. It is traced once for arrays of any size, so it may not `reshape`."""

    def write_input(self, index: int, output: Floats) -> None:
        """Write one query's input into `output`."""
        query_arrays = {name: array[0] for name, array in self.get_query_arrays(np.array([index])).items()}
        output[:] = self.apply(self.get_shared_arrays() | query_arrays)


@dataclass(frozen=True, eq=False)
class ResizedImages(Perturbation):
    """Whole images, such as copies with a region erased."""

    normalization: Normalization
    planes: Sequence[Pixels]

    def __len__(self) -> int:
        return len(self.planes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.planes[0].shape

    def get_shared_arrays(self) -> dict[str, Array]:
        return self.normalization._asdict()

    def get_query_arrays(self, indexes: Ints) -> dict[str, Array]:
        return {"planes": np.stack([self.planes[index] for index in indexes])}

    @staticmethod
    def apply(arrays: Mapping[str, Array]) -> Floats:
        return _normalize(arrays["planes"], arrays)

    def write_input(self, index: int, output: Floats) -> None:
        self.normalization.write(self.planes[index], output)


@dataclass(frozen=True, eq=False)
class _Composite(Perturbation):
    """Each query takes some pixels from `foreground` and the rest from `background`."""

    normalization: Normalization
    foreground: Pixels
    background: Pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.foreground.shape

    def get_shared_arrays(self) -> dict[str, Array]:
        return {"foreground": self.foreground, "background": self.background, **self.normalization._asdict()}


@dataclass(frozen=True, eq=False)
class GridMasks(_Composite):
    """Blends by a small grid, upsampled bilinearly. The foreground shows where the mask is 1."""

    grids: Array
    """Shape `[query_count, grid_height, grid_width]`."""
    interpolation: GridInterpolation
    """Tables of shape `[shift_count, pixel_count]`, over the rows and the columns of a plane."""
    shift_indexes: Ints
    """Shape `[query_count, 2]`: each query's row in the `y` table and in the `x` table."""

    def __len__(self) -> int:
        return len(self.grids)

    def get_shared_arrays(self) -> dict[str, Array]:
        return super().get_shared_arrays() | {
            "cell_y": np.arange(self.grids.shape[1], dtype=np.float32),
            "cell_x": np.arange(self.grids.shape[2], dtype=np.float32),
        }

    def get_query_arrays(self, indexes: Ints) -> dict[str, Array]:
        arrays = {"grid": self.grids[indexes]}
        for name, axis, shifts in zip("yx", self.interpolation, self.shift_indexes[indexes].T, strict=True):
            arrays[f"pixel_{name}"] = axis.lower_indexes[shifts].astype(np.float32) + axis.upper_weights[shifts]
        return arrays

    @staticmethod
    def apply(arrays: Mapping[str, Array]) -> Floats:
        y_weights = np.maximum(1 - abs(arrays["pixel_y"][:, None] - arrays["cell_y"]), 0)
        x_weights = np.maximum(1 - abs(arrays["cell_x"][:, None] - arrays["pixel_x"]), 0)
        mask = y_weights @ (arrays["grid"] @ x_weights)
        # Normalizing the two shared images first saves two passes over the batch.
        background = _normalize(arrays["background"], arrays)
        return mask * (_normalize(arrays["foreground"], arrays) - background) + background  # type: ignore[no-any-return]

    def write_input(self, index: int, output: Floats) -> None:
        y_shift, x_shift = self.shift_indexes[index]
        y_axis = self.interpolation.y.select_rows(y_shift)
        x_axis = self.interpolation.x.select_rows(x_shift)
        blend_with_grid(
            self.grids[index], y_axis, x_axis, self.foreground, self.background, *self.normalization, output
        )


@dataclass(frozen=True, eq=False)
class RankMasks(_Composite):
    """The foreground shows where `ranks` is below the query's threshold: deletion, insertion and edge occlusion."""

    ranks: Array
    """Broadcasts against one plane."""
    thresholds: Array
    """Shape `[query_count]`, with the dtype of `ranks`."""

    def __len__(self) -> int:
        return len(self.thresholds)

    def get_shared_arrays(self) -> dict[str, Array]:
        return super().get_shared_arrays() | {"ranks": self.ranks}

    def get_query_arrays(self, indexes: Ints) -> dict[str, Array]:
        return {"threshold": self.thresholds[indexes]}

    @staticmethod
    def apply(arrays: Mapping[str, Array]) -> Floats:
        is_foreground = arrays["ranks"] < arrays["threshold"]
        return _normalize(np.where(is_foreground, arrays["foreground"], arrays["background"]), arrays)

    def write_input(self, index: int, output: Floats) -> None:
        # Arithmetic modulo 256 vectorizes, whereas `np.where` branches on each element.
        is_foreground = (self.ranks < self.thresholds[index]).view(np.uint8)
        self.normalization.write(self.background + is_foreground * (self.foreground - self.background), output)


def _normalize(planes: Array, arrays: Mapping[str, Array]) -> Floats:
    return Normalization(arrays["gain"], arrays["bias"]).apply(planes)
