"""Resizes an image to a model's input, and maps boxes between the two coordinate systems."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from auditor.adapters.recipe import CROPPING_RESIZE_MODES, Interpolation, PreprocessingConfig, ResizeMode
from auditor.core.arrays import Array, Floats, Pixels

Size = tuple[int, int]
"""Height and width."""

PILLOW_FILTERS: dict[Interpolation, Image.Resampling] = {
    "nearest": Image.Resampling.NEAREST,
    "pillow-linear": Image.Resampling.BILINEAR,
    "pillow-cubic": Image.Resampling.BICUBIC,
    "pillow-lanczos": Image.Resampling.LANCZOS,
}
_OPENCV_MODES = {"linear": cv2.INTER_LINEAR, "area": cv2.INTER_AREA, "cubic": cv2.INTER_CUBIC}


@dataclass(frozen=True)
class ResizeTransform:
    """A scaling from `image_size` to `resized_size`, followed by a translation onto the model's input."""

    image_size: Size
    resized_size: Size
    input_size: Size
    top: int = 0
    """The offset of the resized image on the input: negative for a crop, and positive for a letterbox."""
    left: int = 0

    @property
    def content_xyxy(self) -> tuple[int, int, int, int]:
        """The region of the input that is not padding."""
        right = min(self.left + self.resized_size[1], self.input_size[1])
        bottom = min(self.top + self.resized_size[0], self.input_size[0])
        return max(self.left, 0), max(self.top, 0), right, bottom

    def map_boxes_to_input(self, boxes_xyxy: Floats) -> Floats:
        """Map boxes of shape `[..., 4]` from image pixels to input pixels."""
        return boxes_xyxy * self._scale_xyxy + self._offset_xyxy

    def map_boxes_to_image(self, boxes_xyxy: Floats) -> Floats:
        """Clip boxes of shape `[..., 4]` to `content_xyxy`, and map them from input pixels to image pixels."""
        left, top, right, bottom = self.content_xyxy
        clipped_xyxy = np.clip(boxes_xyxy, (left, top, left, top), (right, bottom, right, bottom))
        return np.asarray((clipped_xyxy - self._offset_xyxy) / self._scale_xyxy)

    def map_points_to_input(self, points_xy: Floats) -> Floats:
        """Map points of shape `[..., 2]` from image pixels to input pixels."""
        return points_xy * self._scale_xyxy[:2] + self._offset_xyxy[:2]

    def map_points_to_image(self, points_xy: Array) -> Floats:
        """Map points of shape `[..., 2]` from input pixels to image pixels, without clipping."""
        return np.asarray((points_xy - self._offset_xyxy[:2]) / self._scale_xyxy[:2])

    @property
    def _scale_xyxy(self) -> Floats:
        return np.array([self.resized_size[1] / self.image_size[1], self.resized_size[0] / self.image_size[0]] * 2)

    @property
    def _offset_xyxy(self) -> Floats:
        return np.array([self.left, self.top] * 2, float)


def compute_resize_transform(image_size: Size, config: PreprocessingConfig, fixed_size: Size | None) -> ResizeTransform:
    """Compute the transform that `config.resize` specifies for one image.

    Args:
        image_size: The height and width of the image.
        config: Its `size` is the target size unless `fixed_size` is set.
        fixed_size: The graph's input size, or None if it is dynamic. If it is set, `fit` and `native` stretch.
    """
    target_size = fixed_size or config.size
    if config.resize in ("letterbox", "letterbox-corner"):
        return _compute_letterbox(image_size, target_size, is_centered=config.resize == "letterbox")
    if config.resize in CROPPING_RESIZE_MODES:
        return _compute_center_crop(image_size, target_size, config.crop_share, config.resize)
    if config.resize == "stretch" or fixed_size:
        return ResizeTransform(image_size, target_size, target_size)

    scale = min(min(target_size) / min(image_size), max(target_size) / max(image_size))
    height, width = _scale_size(image_size, min(scale, 1) if config.resize == "native" else scale)
    padded_size = (_round_up(height, config.multiple), _round_up(width, config.multiple))
    return ResizeTransform(image_size, (height, width), padded_size)


def resize_and_pad(image: Pixels, transform: ResizeTransform, config: PreprocessingConfig) -> Pixels:
    """Resize an image, then pad or crop it to `transform.input_size`.

    Args:
        image: RGB, of shape `[*transform.image_size, 3]`. The result is RGB too.
        transform: The result of `compute_resize_transform`.
        config: Supplies the interpolation and the padding color.
    """
    resized_image = _resize_image(image, transform.resized_size, config.interpolation)
    if transform.resized_size == transform.input_size:
        return resized_image
    left, top, right, bottom = transform.content_xyxy
    content = resized_image[
        top - transform.top : bottom - transform.top, left - transform.left : right - transform.left
    ]
    bottom_padding = transform.input_size[0] - bottom
    right_padding = transform.input_size[1] - right
    pad_rgb = config.pad[::-1] if config.channels == "bgr" else config.pad
    padded = cv2.copyMakeBorder(content, top, bottom_padding, left, right_padding, cv2.BORDER_CONSTANT, value=pad_rgb)
    return np.asarray(padded, np.uint8)


def _compute_letterbox(image_size: Size, input_size: Size, *, is_centered: bool) -> ResizeTransform:
    scale = min(input_size[0] / image_size[0], input_size[1] / image_size[1])
    resized_size = _scale_size(image_size, scale)
    if not is_centered:
        return ResizeTransform(image_size, resized_size, input_size)
    top = (input_size[0] - resized_size[0]) // 2
    left = (input_size[1] - resized_size[1]) // 2
    return ResizeTransform(image_size, resized_size, input_size, top, left)


def _compute_center_crop(image_size: Size, input_size: Size, crop_fraction: float, mode: ResizeMode) -> ResizeTransform:
    """`crop` truncates the long side, as torchvision does. A quantized model can be sensitive to that one pixel."""
    image_height, image_width = image_size
    input_height, input_width = input_size
    resized_height, resized_width = int(input_height / crop_fraction), int(input_width / crop_fraction)
    scale = max(resized_height / image_height, resized_width / image_width)
    if mode == "rounded-crop":
        resized_height, resized_width = resized_size = _scale_size(image_size, scale)
        top, left = (resized_height - input_height) // 2, (resized_width - input_width) // 2
        return ResizeTransform(image_size, resized_size, input_size, -top, -left)
    if mode == "crop":
        resized_height = max(input_height, int(image_height * scale + 1e-6))
        resized_width = max(input_width, int(image_width * scale + 1e-6))
    top = -round((resized_height - input_height) / 2)
    left = -round((resized_width - input_width) / 2)
    return ResizeTransform(image_size, (resized_height, resized_width), input_size, top, left)


def _scale_size(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _round_up(length: int, divisor: int) -> int:
    return length + -length % divisor


def _resize_image(image: Pixels, size: Size, interpolation: Interpolation) -> Pixels:
    """Pillow antialiases and OpenCV's linear mode does not. A model is most accurate with the one used in training."""
    if interpolation in _OPENCV_MODES:
        return np.asarray(cv2.resize(image, size[::-1], interpolation=_OPENCV_MODES[interpolation]), np.uint8)
    return np.asarray(Image.fromarray(image).resize(size[::-1], PILLOW_FILTERS[interpolation]))
