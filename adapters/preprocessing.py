"""Converts an image to the input tensors of a graph."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import msgspec
import numpy as np

from auditor.adapters.model_file import ModelFile, TensorSpec
from auditor.adapters.recipe import PreprocessingConfig
from auditor.adapters.resizing import ResizeTransform, Size, compute_resize_transform, resize_and_pad
from auditor.core.arrays import Array, Floats, Pixels
from auditor.core.errors import ModelError, RecipeMismatchError

MAX_INPUT_SIDE = 8192
_IMAGE_DTYPES = ("float32", "float16", "float64", "uint8")


class ResizedImage(NamedTuple):
    """An image at the model's input size, not yet normalized."""

    transform: ResizeTransform
    planes: Pixels


class Normalization(NamedTuple):
    """`planes * gain + bias` gives the graph's values. Each has the shape `[plane_count, 1, row_length]`."""

    gain: Floats
    bias: Floats

    def apply(self, planes: Array) -> Floats:
        """Return normalized float32 planes. This method can be traced."""
        return planes * self.gain + self.bias

    def write(self, planes: Pixels, output: Floats) -> None:
        """Write the result of `apply` into `output`, with no temporary array."""
        output[:] = planes
        output *= self.gain
        output += self.bias


class ImageInput(NamedTuple):
    spec: TensorSpec
    is_channels_last: bool

    @property
    def size(self) -> tuple[int | None, ...]:
        """The height and width, with None for a dynamic dimension."""
        shape = self.spec.shape or (None, None, None)
        return shape[-3:-1] if self.is_channels_last else shape[-2:]


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A recipe's `input` table, bound to a graph's inputs.

    A resized image is held as *planes*, `[plane_count, height, row_length]`: three planes with rows of `width` values
    for a channels-first graph, or one with rows of `3 * width` for a channels-last graph. Both are the tensor's own
    memory order.
    """

    config: PreprocessingConfig
    image_spec: TensorSpec
    auxiliary_specs: tuple[TensorSpec, ...]
    channel_count: int
    is_channels_last: bool
    fixed_size: Size | None
    has_batch_axis: bool
    fixed_batch_size: int | None

    @classmethod
    def from_file(cls, file: ModelFile, config: PreprocessingConfig) -> Self:
        """Find the image input of `file` and its layout.

        Raises:
            RecipeMismatchError: If `config` gives no value for another input.
        """
        image_spec, is_channels_last = image_input = find_image_input(file)
        shape = image_spec.shape or (None, 3, None, None)
        height, width = image_input.size
        auxiliary_specs = tuple(spec for spec in file.inputs if spec is not image_spec)
        if missing := [str(spec) for spec in auxiliary_specs if spec.name not in config.side_inputs]:
            raise RecipeMismatchError(f"`input.side_inputs` has no entry for {', '.join(missing)}")
        if image_spec.dtype == "uint8":
            config = msgspec.structs.replace(config, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))
        fixed_size = (height or config.size[0], width or config.size[1]) if height or width else None
        return cls(
            config=msgspec.structs.replace(config, size=fixed_size or config.size),
            image_spec=image_spec,
            auxiliary_specs=auxiliary_specs,
            channel_count=shape[-1 if is_channels_last else -3] or 3,
            is_channels_last=is_channels_last,
            fixed_size=fixed_size,
            has_batch_axis=len(shape) == 4,
            fixed_batch_size=shape[0] if len(shape) == 4 else 1,
        )

    def resize_image(self, pixels: Pixels) -> ResizedImage:
        """Resize, then pad or crop, an RGB image."""
        transform = compute_resize_transform((pixels.shape[0], pixels.shape[1]), self.config, self.fixed_size)
        return ResizedImage(transform, self.to_planes(resize_and_pad(pixels, transform, self.config)))

    def to_planes(self, rgb: Pixels) -> Pixels:
        """Convert `[height, width, 3]` to the graph's channel order and layout."""
        if self.channel_count == 1:
            return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)[None]
        is_bgr = self.config.channels == "bgr"
        if self.is_channels_last:
            return self._to_plane_layout(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if is_bgr else rgb)
        planes = np.empty((3, *rgb.shape[:2]), np.uint8)
        cv2.split(rgb, list(planes[::-1] if is_bgr else planes))
        return planes

    def get_normalization(self, width: int) -> Normalization:
        """Return the normalization of planes that are `width` pixels wide."""
        mean = np.array(self.config.mean)
        std = np.array(self.config.std)
        gain, bias = (-1 / std, (255 - mean) / std) if self.config.invert else (1 / std, -mean / std)
        rows = (np.tile(values[: self.channel_count].astype(np.float32), (1, width, 1)) for values in (gain, bias))
        return Normalization(*map(self._to_plane_layout, rows))

    def normalize_planes(self, planes: Pixels, transform: ResizeTransform) -> Floats:
        output = np.empty(planes.shape, np.float32)
        self.get_normalization(transform.input_size[1]).write(planes, output)
        return output

    def build_inputs(self, batch: Floats, transform: ResizeTransform) -> dict[str, Array]:
        """Return every input of the graph for a batch of normalized planes. Float32 is not copied."""
        image_tensor = cast_input(batch.reshape(self.get_input_shape(len(batch), transform)), self.image_spec.dtype)
        return self.build_auxiliary_inputs(len(batch), transform) | {self.image_spec.name: image_tensor}

    def get_input_shape(self, batch_size: int, transform: ResizeTransform) -> tuple[int, ...]:
        """Return the shape of the image input."""
        height, width = transform.input_size
        shape = (height, width, self.channel_count) if self.is_channels_last else (self.channel_count, height, width)
        return (batch_size, *shape) if self.has_batch_axis else shape

    def build_auxiliary_inputs(self, batch_size: int, transform: ResizeTransform) -> dict[str, Array]:
        """Return the other inputs. They give the input's size as the original, so boxes are in the input's pixels."""
        size = transform.input_size
        values = {"ones": 1, "height-width": size, "width-height": size[::-1]}
        tensors = {}
        for spec in self.auxiliary_specs:
            declared_shape = spec.shape or (None, 2)
            rank = len(declared_shape)
            default_shape = {1: (2,), 2: (batch_size, 2)}.get(rank, (batch_size, *[1] * (rank - 3), *size))
            shape = [length or default for length, default in zip(declared_shape, default_shape, strict=True)]
            tensors[spec.name] = np.full(shape, values[self.config.side_inputs[spec.name]], spec.dtype)
        return tensors

    def _to_plane_layout(self, channels_last: Array) -> Array:
        if self.is_channels_last:
            return np.ascontiguousarray(channels_last).reshape(1, len(channels_last), -1)
        return np.ascontiguousarray(channels_last.transpose(2, 0, 1))


def cast_input(values: Floats, dtype: str) -> Array:
    """Convert normalized values to the dtype of a graph's input. This function can be traced."""
    return (np.rint(values) if dtype == "uint8" else values).astype(dtype, copy=False)


def find_image_input(file: ModelFile) -> ImageInput:
    """Return the input of the highest rank that can take an image."""
    specs = [spec for spec in file.inputs if spec.dtype in _IMAGE_DTYPES]
    for spec in sorted(specs, key=lambda spec: -len(spec.shape or ())):
        shape = spec.shape or (None, None, None, None)
        if len(shape) not in (3, 4):
            continue
        if max(length or 0 for length in shape) > MAX_INPUT_SIDE:
            cause = f"its input `{spec}` exceeds the limit of {MAX_INPUT_SIDE} pixels a side"
            raise ModelError(file.path, cause, "Ask the vendor for an export at the size that will be deployed.")
        for channel_count in (3, 1, None):
            if channel_count in (shape[-3], shape[-1]):
                return ImageInput(spec, is_channels_last=shape[-3] != channel_count)
    cause = f"no input takes an image (its inputs are {'; '.join(map(str, file.inputs))})"
    raise ModelError(file.path, cause, "A float or uint8 input of 1 or 3 channels is needed.")
