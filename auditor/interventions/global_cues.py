"""Properties of a whole image that can serve as a cue: how each is measured, removed and inserted."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Pixels
from auditor.core.raster import resize_image
from auditor.datasets.dataset import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.subject_probe import SubjectItem, SubjectProbe

_RING_WIDTH = 0.005
_MAX_BORDER_WIDTH = 0.2
"""As a fraction of each side."""
_MIN_BORDER_WIDTH = 0.015
"""That of an edit where no border is measured, as for a textured one."""
_BORDER_COLOR_TOLERANCE = 20
_BORDER_MARGIN = 2
"""In pixels. It covers the artifacts that compression leaves along a border."""
_DETAIL_SIGMA = 1.2
"""In pixels of the model's input."""
_MAX_SHIFTS = {"color_cast": 160, "brightness": 300}
"""The length of the shift in RGB, by cue. The background must make up for the subject, which is left unchanged."""
_MAX_LOG_GAIN = 3
_BISECTION_COUNT = 5


class GlobalCueType(enum.Enum):
    COLOR_CAST = "color_cast"
    BRIGHTNESS = "brightness"
    SHARPNESS = "sharpness"
    BORDER = "border"


class ImageStatistics(NamedTuple):
    mean_color: tuple[float, ...]
    sharpness: float
    """The logarithm of the mean absolute Laplacian, at the scale of the model's input."""
    ring_uniformity: float
    """Minus the logarithm of the color spread along the more uniform pair of opposite edges."""
    ring_color: tuple[float, ...]
    border_widths: tuple[float, ...]
    """The fractions of the height and of the width that have `ring_color` at both ends."""


@dataclass(frozen=True)
class GlobalCue:
    """A statistic that is higher in one class's images than in others."""

    cue_type: GlobalCueType
    direction: tuple[float, ...]
    """A unit vector in RGB for a cast or brightness, 1 or -1 for sharpness, and the color of a border."""
    border_widths: tuple[float, ...] = ()
    """The typical `ImageStatistics.border_widths` of a border."""

    def get_level(self, statistics: ImageStatistics) -> float:
        if self.cue_type is GlobalCueType.BORDER:
            return statistics.ring_uniformity
        if self.cue_type is GlobalCueType.SHARPNESS:
            return self.direction[0] * statistics.sharpness
        return float(np.dot(self.direction, statistics.mean_color))


@dataclass(frozen=True, eq=False)
class ImageStatisticsItem(WorkItem[ImageStatistics]):
    @property
    def query_count(self) -> int:
        return 0

    def run(self, engine: QueryEngine) -> ImageStatistics:
        pixels = AnnotatedImage(engine.model, self.image, Annotations()).pixels
        return measure_statistics(pixels, _get_input_scale(engine, pixels))


def measure_statistics(pixels: Pixels, input_scale: float) -> ImageStatistics:
    """`input_scale` is the factor by which the model's preprocessing shrinks the image."""
    small = resize_image(pixels, tuple(max(round(side * input_scale), 1) for side in pixels.shape[1::-1]))
    laplacian = cv2.Laplacian(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), cv2.CV_16S)
    ring_spread, ring_color = _measure_ring(pixels)
    return ImageStatistics(
        cv2.mean(small)[:3],
        float(np.log(np.abs(laplacian).mean() + 0.1)),
        -float(np.log(ring_spread + 2)),
        ring_color,
        _measure_border_widths(pixels, ring_color),
    )


def _sample_lines(pixels: Pixels) -> tuple[Pixels, Pixels]:
    """Return about 64 pixels of each row, and of each column."""
    rows, columns = (lines[:, :: max(lines.shape[1] // 64, 1)] for lines in (pixels, pixels.swapaxes(0, 1)))
    return rows, columns


def _measure_ring(pixels: Pixels) -> tuple[float, tuple[float, ...]]:
    """Return the color spread and the median color of the more uniform pair of opposite edges."""
    measurements = []
    for lines in _sample_lines(pixels):
        line_count = max(int(len(lines) * _RING_WIDTH), 1)
        ring = np.concatenate([lines[:line_count], lines[-line_count:]]).reshape(-1, 3)
        color = np.median(ring, axis=0)
        measurements.append((float(np.abs(ring - color).mean()), tuple(color.tolist())))
    return min(measurements)


def _measure_border_widths(pixels: Pixels, color: tuple[float, ...]) -> tuple[float, ...]:
    widths = []
    for lines in _sample_lines(pixels):
        distances = np.max([np.abs(lines[..., channel] - float(level)) for channel, level in enumerate(color)], axis=0)
        is_border = (distances <= _BORDER_COLOR_TOLERANCE).mean(axis=1) >= 0.8
        line_count = np.logical_and.accumulate(is_border & is_border[::-1]).sum()
        widths.append(min(float(line_count) / len(lines), _MAX_BORDER_WIDTH))
    return tuple(widths)


class GlobalCueScores(NamedTuple):
    """In log-odds."""

    original: float
    edited: float
    control: float
    """After an edit of the same size in the opposite direction or, for a border, further inside."""


@dataclass(frozen=True, eq=False)
class GlobalCueItem(SubjectItem[GlobalCueScores]):
    """Moves the statistic of `cue` to `level` without changing the subject, so that its own look is not the cause."""

    cue: GlobalCue
    level: float
    is_insertion: bool

    @property
    def query_count(self) -> int:
        return 3

    def run(self, engine: QueryEngine) -> GlobalCueScores:
        probe = SubjectProbe(engine, self)
        return GlobalCueScores(*probe.score_edits([probe.pixels, *self.build_edits(engine, probe)]).tolist())

    def build_edits(self, engine: QueryEngine, probe: SubjectProbe) -> tuple[Pixels, Pixels]:
        """Return the edited image and its control."""
        if self.cue.cue_type is GlobalCueType.BORDER:
            return self._edit_border(probe)
        input_scale = _get_input_scale(engine, probe.pixels)
        is_sharpness = self.cue.cue_type is GlobalCueType.SHARPNESS
        blurred = cv2.GaussianBlur(probe.pixels, (0, 0), _DETAIL_SIGMA / input_scale) if is_sharpness else probe.pixels

        def apply_edit(strength: float) -> Pixels:
            if is_sharpness:
                gain = float(np.exp(_MAX_LOG_GAIN * strength * self.cue.direction[0]))
                return probe.restore_subject(cv2.addWeighted(probe.pixels, gain, blurred, 1 - gain, 0))
            shift = _MAX_SHIFTS[self.cue.cue_type.value] * strength * np.array(self.cue.direction)
            table = np.clip(np.arange(256)[:, None] + shift, 0, 255).astype(np.uint8)
            return probe.restore_subject(cv2.LUT(probe.pixels, table[:, None]))

        sign = 1 if self.is_insertion else -1
        too_weak, strength = 0.0, 1.0
        for _ in range(_BISECTION_COUNT):
            middle = (too_weak + strength) / 2
            if sign * (self.cue.get_level(measure_statistics(apply_edit(sign * middle), input_scale)) - self.level) < 0:
                too_weak = middle
            else:
                strength = middle
        return apply_edit(sign * strength), apply_edit(-sign * strength)

    def _edit_border(self, probe: SubjectProbe) -> tuple[Pixels, Pixels]:
        widths = np.array(self.cue.border_widths)
        if not self.is_insertion:  # a border of a fixed number of pixels is another fraction of each image
            measured_widths = _measure_border_widths(probe.pixels, self.cue.direction)
            widths = np.clip(measured_widths, widths, 2 * widths)
        if not widths.any():
            widths = np.full(2, _MIN_BORDER_WIDTH)
        size = np.array(probe.image.size)
        line_counts = np.ceil(size * widths) + (0 if self.is_insertion else _BORDER_MARGIN) * (widths > 0)
        row_count, column_count = np.minimum(line_counts, (size - 1) // 4).astype(int).tolist()

        def replace_frame(pixels: Pixels) -> Pixels:
            interior = pixels[row_count : len(pixels) - row_count, column_count : pixels.shape[1] - column_count]
            mode = cv2.BORDER_CONSTANT if self.is_insertion else cv2.BORDER_REFLECT
            margins = (row_count, row_count, column_count, column_count)
            return np.asarray(cv2.copyMakeBorder(interior, *margins, mode, value=self.cue.direction), np.uint8)

        control = probe.pixels.copy()
        inner = control[row_count : len(control) - row_count, column_count : control.shape[1] - column_count]
        inner[:] = replace_frame(inner)
        return replace_frame(probe.pixels), probe.restore_subject(control)


def _get_input_scale(engine: QueryEngine, pixels: Pixels) -> float:
    return min(max(engine.model.preprocessor.config.size) / max(pixels.shape[:2]), 1.0)
