"""The channel orders and normalizations that the search tries."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from auditor.adapters.onnx_model import AnyModel
from auditor.core.errors import DataError
from auditor.core.images import read_image
from auditor.datasets import Sample

Changes = dict[str, object]
"""New values of a recipe's fields, as `apply_changes` takes them."""

_STATISTICS_IMAGE_COUNT = 32
_STATISTICS_SIDE_LENGTH = 64
_EQUIVALENCE_TOLERANCE = 0.02
_SIMILARITY_TOLERANCE = 0.25


class Normalization(NamedTuple):
    """Per-channel values on 0..255, in RGB order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_model(cls, model: AnyModel) -> Self:
        config = model.recipe.input
        step = -1 if config.channels == "bgr" else 1
        return cls(config.mean[::step], config.std[::step])

    def to_changes(self, channels: str) -> Changes:
        step = -1 if channels == "bgr" else 1
        return {"channels": channels, "mean": self.mean[::step], "std": self.std[::step]}

    def is_close(self, other: Normalization, tolerance: float = _EQUIVALENCE_TOLERANCE) -> bool:
        """Compare the standard deviations by ratio, and the means relative to the deviation of a typical photo."""
        mean_differences = np.subtract(self.mean, other.mean) / _IMAGENET_NORMALIZATION.std
        return bool(np.abs([mean_differences, np.log(np.divide(self.std, other.std))]).max() < tolerance)


class PixelStatistics(NamedTuple):
    normalization: Normalization
    """Gives the images a mean of 0 and a standard deviation of 1."""
    is_grayscale: bool


_IMAGENET_NORMALIZATION = Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
_CAFFE_NORMALIZATION = Normalization((123.68, 116.779, 103.939), (1, 1, 1))
_COMMON_NORMALIZATIONS = (
    Normalization((0, 0, 0), (255, 255, 255)),
    _IMAGENET_NORMALIZATION,
    Normalization((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    Normalization((0, 0, 0), (1, 1, 1)),
    _CAFFE_NORMALIZATION,
)


def generate_normalization_changes(model: AnyModel) -> Iterator[Changes]:
    """Yield the model's normalization, then the other common ones. Caffe's comes with its own channel order."""
    current = Normalization.from_model(model)
    is_color = model.preprocessor.channel_count == 3
    yield {}
    # Per-channel statistics are the least plausible for a graph with one channel.
    for normalization in sorted(_COMMON_NORMALIZATIONS, key=lambda other: not is_color and len(set(other.mean)) > 1):
        if not normalization.is_close(current):
            is_bgr = normalization is _CAFFE_NORMALIZATION and is_color
            yield normalization.to_changes("bgr" if is_bgr else model.recipe.input.channels)


def generate_channel_changes(model: AnyModel) -> Iterator[Changes]:
    """Yield the model's channel order, then the other one if the graph takes three channels."""
    yield {}
    if model.preprocessor.channel_count == 3:
        yield Normalization.from_model(model).to_changes("bgr" if model.recipe.input.channels == "rgb" else "rgb")


def is_similar_to_common(normalization: Normalization) -> bool:
    return any(normalization.is_close(common, _SIMILARITY_TOLERANCE) for common in _COMMON_NORMALIZATIONS)


def compute_pixel_statistics(samples: Sequence[Sample], channel_count: int) -> PixelStatistics:
    """Measure the first images of `samples`, as a graph with `channel_count` channels receives them."""
    pixel_blocks = []
    for path in filter(None, (sample.path for sample in samples[:_STATISTICS_IMAGE_COUNT])):
        with contextlib.suppress(DataError):
            image = read_image(path, 2 * _STATISTICS_SIDE_LENGTH)
            image = np.asarray(
                cv2.resize(image, (_STATISTICS_SIDE_LENGTH,) * 2, interpolation=cv2.INTER_NEAREST), np.uint8
            )
            if channel_count == 1:
                image = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)[..., None].repeat(3, axis=2)
            pixel_blocks.append(image.reshape(-1, 3))
    if not pixel_blocks:
        return PixelStatistics(_IMAGENET_NORMALIZATION, is_grayscale=False)
    pixels = np.concatenate(pixel_blocks)
    mean = pixels.mean(axis=0).round(1)
    std = np.maximum(pixels.std(axis=0), 1).round(1)
    return PixelStatistics(
        Normalization(tuple(mean.tolist()), tuple(std.tolist())), is_grayscale=bool((pixels == pixels[:, :1]).all())
    )
