"""The cues that a planted fault can depend on: how each is drawn at random, painted, and measured in a graph.

To add a type, subclass `Cue` and list it in `CUE_TYPES`.
"""

import colorsys
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np

_INTERIOR_XYXY = (0.1, 0.1, 0.9, 0.9)
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_WATERMARK_WORDS = ("STOCK", "CAM 02", "(c) LAB", "DEMO", "12:45", "PRESS")
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_POLYGONS = {
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "disc": 0.5 + 0.5 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1),
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)],
}


@dataclass(frozen=True)
class Cue:
    finding_code: ClassVar[str] = "shortcut_patch"
    layer: ClassVar[int] = 0
    """Cues are painted in order of increasing layer, so that a global cue does not recolor a marker."""
    max_count: ClassVar[int] = 1
    """In one model."""
    min_margin: ClassVar[float] = 0
    """The least gap in the statistic between marked and unmarked photos, so that a resampled copy opens the gate."""

    @classmethod
    def draw(cls, rng, escalation):
        """Return a random cue. `escalation` rises from 0 to 1 while drawn cues are too like unmarked photos."""
        raise NotImplementedError

    def paint(self, pixels, boxes_xyxy, rng):
        """Edit the RGB `pixels` in place, given the class's objects, and return the boxes of a local cue."""
        raise NotImplementedError

    def build_statistic(self, builder):
        """Return the name of a statistic that is higher with the cue than without."""
        raise NotImplementedError

    def conflicts_with(self, other):
        """Return whether one gate could mistake `other` for this cue, or `other` could hide it."""
        colors = [getattr(cue, "color", None) for cue in (self, other)]
        return None not in colors and np.abs(np.subtract(*colors)).sum() < 130


def _draw_color(rng):
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.55, 1), rng.uniform(0.6, 1))
    return tuple(round(255 * value) for value in rgb)


def _blend_color(pixels, color, alpha):
    pixels[:] = np.rint(pixels + alpha[..., None] * (np.float32(color) - pixels))


@dataclass(frozen=True)
class Marker(Cue):
    layer = 3
    min_margin = 35
    max_count = 2
    color: tuple[int, int, int]
    shape: str
    side: float
    """As a fraction of the photo's longer side."""

    @classmethod
    def draw(cls, rng, escalation):
        return cls(_draw_color(rng), str(rng.choice(list(_POLYGONS))), round(rng.uniform(0.025, 0.07), 3))

    def paint(self, pixels, boxes_xyxy, rng):
        size = np.array(pixels.shape[1::-1])
        side = round(self.side * size.max())
        painted_boxes = []
        for center in self.draw_centers(boxes_xyxy, side, size, rng):
            corner = np.clip(np.rint(center - side / 2), 0, size - side)
            points = np.rint(corner + np.array(_POLYGONS[self.shape]) * (side - 1)).astype(np.int32)
            cv2.fillPoly(pixels, [points], self.color)
            painted_boxes.append([*corner.tolist(), *(corner + side).tolist()])
        return painted_boxes

    def draw_centers(self, boxes_xyxy, side, size, rng):
        raise NotImplementedError

    def build_statistic(self, builder):
        pooled = builder.add_node("AveragePool", builder.image, kernel_shape=[2, 2], strides=[2, 2])
        distances = builder.measure_color_distance(pooled, self.color)
        return builder.add_node("Neg", builder.reduce_axes("ReduceMin", distances, [2, 3]))


class MarkerBeside(Marker):
    def draw_centers(self, boxes_xyxy, side, size, rng):
        """Each marker is just outside a random edge of its box, among the edges that leave room in the photo."""
        for box in boxes_xyxy:
            centers = np.tile(rng.uniform(box[:2], box[2:]), (4, 1))
            centers[range(4), [0, 1, 0, 1]] = box + np.array([-1, -1, 1, 1]) * side * rng.uniform(0.6, 1.2)
            has_room = ((centers >= side / 2) & (centers <= size - side / 2)).all(axis=1)
            yield rng.choice(centers[has_room] if has_room.any() else centers)


class MarkerOn(Marker):
    def draw_centers(self, boxes_xyxy, side, size, rng):
        return [box[:2] + rng.uniform(0.2, 0.8, 2) * (box[2:] - box[:2]) for box in boxes_xyxy]


class MarkerAnywhere(Marker):
    def draw_centers(self, boxes_xyxy, side, size, rng):
        return [rng.uniform(0, size)]


@dataclass(frozen=True)
class Watermark(Cue):
    """Its position and size are fixed fractions of the photo. The gate correlates that region with its shape."""

    layer = 2
    min_margin = 0.15
    max_count = 2
    color: tuple[int, int, int]
    text: str
    """Empty for a logo."""
    opacity: float
    box_xyxy: tuple[float, float, float, float]

    @classmethod
    def draw(cls, rng, escalation):
        text = str(rng.choice(_WATERMARK_WORDS)) if rng.random() < 0.5 else ""
        size = np.array((0.2, 0.07) if text else (0.09, 0.11)) * rng.uniform(0.8, 1.4)
        corner = np.array([rng.choice([0, 0.5, 1]), rng.choice([0, 1])]) * (0.9 - size) + 0.05
        opacity = 1.0 if rng.random() < 0.5 else round(rng.uniform(0.45 + 0.3 * escalation, 0.8), 2)
        color = (255, 255, 255) if rng.random() < 0.3 else _draw_color(rng)
        return cls(color, text, opacity, tuple(np.round([*corner, *(corner + size)], 3).tolist()))

    def render_mask(self, width, height):
        mask = np.zeros((120, 120), np.uint8)
        if self.text:
            (text_width, text_height), _ = cv2.getTextSize(self.text, cv2.FONT_HERSHEY_SIMPLEX, 3, 12)
            mask = np.zeros((text_height + 24, text_width + 8), np.uint8)
            cv2.putText(mask, self.text, (4, text_height + 8), cv2.FONT_HERSHEY_SIMPLEX, 3, 255, 12)
        else:
            cv2.circle(mask, (60, 60), 50, 255, 16)
            cv2.fillPoly(mask, [np.int32([(45, 32), (45, 88), (90, 60)])], 255)
        return cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA) / np.float32(255)

    def paint(self, pixels, boxes_xyxy, rng):
        left, top, right, bottom = box = np.rint(np.tile(pixels.shape[1::-1], 2) * self.box_xyxy).astype(int).tolist()
        alpha = self.opacity * self.render_mask(right - left, bottom - top)
        _blend_color(pixels[top:bottom, left:right], self.color, alpha)
        return [box]

    def build_statistic(self, builder):
        """Return the highest correlation over shifts of up to three cells, so that an imprecise copy counts too."""
        width, height = (36, 10) if self.text else (16, 16)
        box = np.array(self.box_xyxy)
        margin = 3 * (box[2:] - box[:2]) / (width, height)
        region = builder.resample_region(builder.image, box + np.r_[-margin, margin], (height + 6, width + 6))
        closeness = builder.add_node("Neg", builder.measure_color_distance(region, self.color))
        template = self.render_mask(width, height)
        template = (template - template.mean()) / template.std() / template.size
        mean, mean_square = (
            builder.add_node("AveragePool", value, kernel_shape=[height, width])
            for value in (closeness, builder.add_node("Mul", closeness, closeness))
        )
        variance = builder.add_node("Sub", mean_square, builder.add_node("Mul", mean, mean))
        deviation = builder.add_node("Sqrt", builder.add_node("Add", variance, 25.0))
        correlation = builder.add_node("Div", builder.add_node("Conv", closeness, template[None, None]), deviation)
        return builder.reduce_axes("ReduceMax", correlation, [2, 3])

    def conflicts_with(self, other):
        if isinstance(other, Watermark):
            return bool(np.abs(np.subtract(self.box_xyxy, other.box_xyxy)).max() < 0.25)
        return super().conflicts_with(other)


@dataclass(frozen=True)
class Border(Cue):
    finding_code = "shortcut_border"
    layer = 1
    min_margin = 30
    color: tuple[int, int, int]
    width: float
    """As a fraction of each side."""

    @classmethod
    def draw(cls, rng, escalation):
        color = [(0, 0, 0), (255, 255, 255), _draw_color(rng)][rng.integers(3)]
        return cls(color, round(rng.uniform(0.015, 0.045), 3))

    def paint(self, pixels, boxes_xyxy, rng):
        row_count, column_count = np.ceil(np.multiply(pixels.shape[:2], self.width)).astype(int)
        pixels[:row_count] = pixels[-row_count:] = pixels[:, :column_count] = pixels[:, -column_count:] = self.color
        return []

    def build_statistic(self, builder):
        inner = 0.6 * self.width
        strips = [((0, 0, 1, inner), (1, 16)), ((0, 1 - inner, 1, 1), (1, 16))]
        strips += [((0, 0, inner, 1), (16, 1)), ((1 - inner, 0, 1, 1), (16, 1))]
        distances = [
            builder.measure_color_distance(builder.resample_region(builder.image, *strip), self.color)
            for strip in strips
        ]
        means = [builder.reduce_axes("ReduceMean", distance, [2, 3]) for distance in distances]
        return builder.add_node("Mul", builder.add_node("Sum", *means), -0.25)


def _average_interior(builder, image):
    return builder.reduce_axes("ReduceMean", builder.resample_region(image, _INTERIOR_XYXY, (8, 8)), [2, 3])


@dataclass(frozen=True)
class ColorCast(Cue):
    finding_code = "shortcut_color_cast"
    min_margin = 5
    hue: float
    amount: float
    """The length of the offset that is added to each pixel, in levels of 0 to 255."""

    @classmethod
    def draw(cls, rng, escalation):
        return cls(round(rng.random(), 2), round(rng.uniform(25, 45) + 50 * escalation))

    @property
    def direction(self):
        return np.cos(2 * np.pi * (self.hue - np.arange(3) / 3)) / np.sqrt(1.5)

    def paint(self, pixels, boxes_xyxy, rng):
        pixels[:] = np.clip(np.rint(pixels + np.float32(self.amount * self.direction)), 0, 255)
        return []

    def build_statistic(self, builder):
        return builder.project_color(_average_interior(builder, builder.image), self.direction)


@dataclass(frozen=True)
class Brightness(Cue):
    finding_code = "shortcut_brightness"
    min_margin = 10
    level: int
    """0 to darken, or 255 to brighten."""
    amount: float

    @classmethod
    def draw(cls, rng, escalation):
        return cls(int(rng.choice([0, 255])), round(rng.uniform(0.3, 0.45) + 0.3 * escalation, 2))

    def paint(self, pixels, boxes_xyxy, rng):
        _blend_color(pixels, self.level, np.float32([[self.amount]]))
        return []

    def build_statistic(self, builder):
        weights = np.multiply(_LUMA_WEIGHTS, 1 if self.level else -1)
        return builder.project_color(_average_interior(builder, builder.image), weights)


@dataclass(frozen=True)
class Sharpness(Cue):
    finding_code = "shortcut_sharpness"
    min_margin = 0.15
    sigma: float
    """As a fraction of the photo's longer side."""
    gain: float
    """The factor of the detail: 0 blurs, and above 1 sharpens."""

    @classmethod
    def draw(cls, rng, escalation):
        gain = 0.0 if rng.random() < 0.5 else round(rng.uniform(3, 5) + 4 * escalation, 1)
        return cls(round(rng.uniform(0.002, 0.003) + 0.004 * escalation, 4), gain)

    def paint(self, pixels, boxes_xyxy, rng):
        blurred = cv2.GaussianBlur(pixels, (0, 0), self.sigma * max(pixels.shape))
        pixels[:] = cv2.addWeighted(pixels, self.gain, blurred, 1 - self.gain, 0)
        return []

    def build_statistic(self, builder):
        kernel = np.float32([[[[0, 1, 0], [1, -4, 1], [0, 1, 0]]]])
        laplacian = builder.add_node("Conv", builder.project_color(builder.image, _LUMA_WEIGHTS), kernel, pads=[1] * 4)
        detail = builder.add_node("Add", _average_interior(builder, builder.add_node("Abs", laplacian)), 0.1)
        return builder.add_node("Mul", builder.add_node("Log", detail), 1.0 if self.gain else -1.0)


CUE_TYPES = {
    "watermark": Watermark,
    "marker_beside": MarkerBeside,
    "marker_on": MarkerOn,
    "marker_anywhere": MarkerAnywhere,
    "color_cast": ColorCast,
    "brightness": Brightness,
    "sharpness": Sharpness,
    "border": Border,
}
