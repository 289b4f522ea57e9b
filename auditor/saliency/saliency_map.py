"""The result of every saliency method."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from auditor.adapters.resizing import Size
from auditor.core.arrays import Bools, Floats

MapStatus = Literal["evidence", "no response", "noise", "nothing in favour"]
"""Whether a map shows anything. The score may hardly vary, or vary independently of location, or a layer may hold
nothing that raises it. Records store these values."""

_SIGNIFICANT_Z_SCORE = 2


@dataclass(frozen=True, eq=False)
class SaliencyMap:
    """One target's saliency over the whole image. Higher is more important, and the values are never rescaled."""

    values: Floats
    """Shape `PreparedImage.map_size`."""
    baseline: float = 0.0
    """The value of a pixel that has no effect."""
    status: MapStatus = "evidence"
    standard_errors: Floats | None = None
    """Each value's standard error, for a method that samples."""
    is_posterior_mean: bool = False
    """Whether `values` lack the part of the map that `standard_errors` measure. Otherwise they add it, as noise."""

    @property
    def expected_correlation(self) -> float:
        """The expected correlation with the map from infinitely many queries."""
        noise_variance = 0.0 if self.standard_errors is None else float(np.mean(self.standard_errors**2))
        total_variance = float(self.values.var()) + (noise_variance if self.is_posterior_mean else 0)
        return float(np.sqrt(max(1 - noise_variance / max(total_variance, 1e-30), 0)))

    def resize_values(self, size: Size) -> Floats:
        """Return the values at another resolution."""
        interpolation = cv2.INTER_AREA if size[0] < self.values.shape[0] else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(self.values, size[::-1], interpolation=interpolation), np.float32)

    def find_significant_pixels(self) -> Bools | None:
        """Return where the map exceeds its baseline by two standard errors, or None for a deterministic method."""
        return (
            None
            if self.standard_errors is None
            else self.values - self.baseline > _SIGNIFICANT_Z_SCORE * self.standard_errors
        )

    def compute_strength(self) -> Floats:
        """Return the excess over the baseline, from 0 to 1. It is 0 without evidence, and wherever it may be noise."""
        excess = np.maximum(self.values - np.float32(self.baseline), 0)
        if self.standard_errors is not None:  # a ramp over one standard error
            excess *= np.clip(excess / np.maximum(self.standard_errors, 1e-30) - _SIGNIFICANT_Z_SCORE + 0.5, 0, 1)
        return (
            np.asarray(excess / excess.max()) if self.status == "evidence" and excess.any() else np.zeros_like(excess)
        )


@dataclass(frozen=True, eq=False)
class Explanation:
    """A method's maps, in the order of the targets."""

    maps: tuple[SaliencyMap, ...]
    query_count: int
    """Runs of the model, or of a part of it."""
    suffix_query_count: int = 0
    """Those of the queries that ran only a suffix of the graph."""
    layer_names: tuple[str, ...] = ()
    """The names of the intermediate tensors that the maps are computed from."""
    note: str = ""
    """What a reader should know about how these maps were computed."""
