"""Image corruptions typical of cameras, weather and transmission, each at three strengths."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Array, Pixels
from auditor.core.class_map import ClassMap
from auditor.core.model import TaskType
from auditor.core.raster import resize_image
from auditor.datasets.dataset import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.image_predictions import ClassifierPrediction, DetectorPrediction
from auditor.evaluation.inference import ClassificationItem, DetectionItem
from auditor.execution.work_item import WorkItem
from auditor.interventions.annotated_image import AnnotatedImage

STRENGTHS = ("mild", "moderate", "severe")
_REFERENCE_SIDE = 640
"""Sizes in pixels are for an image with this longer side, and scale with the image."""


class Corruption(NamedTuple):
    title: str
    levels: tuple[float, float, float]
    level_format: str
    """A format string for a level."""
    apply: Callable[[Pixels, float, int], Array]


def _apply_blur(pixels: Pixels, sigma: float, seed: int) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), sigma * max(pixels.shape) / _REFERENCE_SIDE)


def _add_noise(pixels: Pixels, deviation: float, seed: int) -> Array:
    return cv2.add(pixels, _draw_noise(pixels.shape, seed) * np.float32(deviation), dtype=cv2.CV_8U)


@functools.lru_cache(maxsize=4)
def _draw_noise(shape: tuple[int, ...], seed: int) -> Array:
    """The strengths of one image share the noise, which takes longer to draw than a small model takes to run."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _compress_jpeg(pixels: Pixels, quality: float, seed: int) -> Array:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def _darken_image(pixels: Pixels, gain: float, seed: int) -> Array:
    return cv2.convertScaleAbs(pixels, alpha=gain)


def _reduce_contrast(pixels: Pixels, gain: float, seed: int) -> Array:
    return cv2.convertScaleAbs(pixels, alpha=gain, beta=(1 - gain) * float(np.mean(cv2.mean(pixels)[:3])))


def _reduce_resolution(pixels: Pixels, fraction: float, seed: int) -> Array:
    size = pixels.shape[1], pixels.shape[0]
    return resize_image(resize_image(pixels, tuple(max(round(side * fraction), 1) for side in size)), size)


def _occlude_cells(pixels: Pixels, fraction: float, seed: int) -> Array:
    is_occluded = (np.random.default_rng(seed).permutation(256) < fraction * 256).reshape(16, 16).view(np.uint8)
    mask = cv2.resize(is_occluded, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return cv2.copyTo(np.full(pixels.shape, 128, np.uint8), mask, pixels.copy())


CORRUPTIONS = {
    "blur": Corruption("Blur", (1, 2, 4), "σ {:g} px", _apply_blur),  # noqa: RUF001
    "noise": Corruption("Noise", (8, 16, 32), "σ {:g} of 255", _add_noise),  # noqa: RUF001
    "jpeg": Corruption("JPEG compression", (30, 15, 7), "quality {:g}", _compress_jpeg),
    "darkness": Corruption("Darkness", (0.5, 0.25, 0.1), "{:.0%} brightness", _darken_image),
    "contrast": Corruption("Low contrast", (0.6, 0.35, 0.15), "{:.0%} contrast", _reduce_contrast),
    "resolution": Corruption("Low resolution", (0.5, 0.25, 0.125), "{:.0%} of each side", _reduce_resolution),
    "occlusion": Corruption("Occlusion", (0.05, 0.15, 0.3), "{:.0%} covered", _occlude_cells),
}


def corrupt_image(pixels: Pixels, name: str, strength: int, seed: int) -> Pixels:
    corruption = CORRUPTIONS[name]
    return np.ascontiguousarray(corruption.apply(pixels, corruption.levels[strength], seed))


@dataclass(frozen=True, eq=False)
class CorruptedPredictions:
    """For the clean image, then for each corruption."""

    detector_predictions: tuple[DetectorPrediction, ...] = ()
    classifier_predictions: tuple[ClassifierPrediction, ...] = ()


@dataclass(frozen=True, eq=False)
class CorruptionItem(WorkItem[CorruptedPredictions]):
    class_map: ClassMap
    conditions: tuple[tuple[str, int], ...]
    seed: int

    @property
    def query_count(self) -> int:
        return 1 + len(self.conditions)

    def run(self, engine: QueryEngine) -> CorruptedPredictions:
        image = AnnotatedImage(engine.model, self.image, Annotations())
        seed = self.image.derive_seed(self.seed)
        corrupted_images = (corrupt_image(image.pixels, name, strength, seed) for name, strength in self.conditions)
        images = itertools.chain([image.pixels], corrupted_images)
        if engine.model.task_type is not TaskType.DETECTION:
            classification_item = ClassificationItem(self.image, self.class_map)
            return CorruptedPredictions(
                (), tuple(classification_item.predict_image(engine, pixels) for pixels in images)
            )
        detection_item = DetectionItem(self.image, self.class_map, Annotations())
        predictions = []
        for pixels in images:
            prediction = detection_item.predict_image(engine, pixels)
            detections = replace(prediction.detections, boxes_xyxy=prediction.detections.boxes_xyxy / image.scale)
            predictions.append(replace(prediction, detections=detections))
        return CorruptedPredictions(tuple(predictions))
