"""Maps annotations from the image size that they declare to the EXIF-oriented image."""

from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Bools, Floats

DEFAULT_ORIENTATION = 1
"""The EXIF orientation of an image that is displayed as it is stored."""

_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_X_FLIPPED_ORIENTATIONS = (2, 3, 6, 7)
_Y_FLIPPED_ORIENTATIONS = (3, 4, 7, 8)


class CoordinateTransform(NamedTuple):
    """An EXIF orientation followed by a resize. Sizes are width and height."""

    annotated_size: tuple[float, float]
    """The size of the image that was annotated. It is `(1, 1)` for normalized coordinates."""
    image_size: tuple[int, int]
    """The size of the EXIF-oriented image."""
    orientation: int = DEFAULT_ORIENTATION

    @property
    def area_ratio(self) -> float:
        """The factor by which an area grows."""
        return self.image_size[0] * self.image_size[1] / (self.annotated_size[0] * self.annotated_size[1])

    @property
    def is_flipped_xy(self) -> tuple[bool, bool]:
        """Whether each axis is reversed, after any transposition."""
        return self.orientation in _X_FLIPPED_ORIENTATIONS, self.orientation in _Y_FLIPPED_ORIENTATIONS

    def map_boxes(self, boxes_xyxy: Floats) -> Floats:
        """Transform boxes of shape `[N, 4]`."""
        corners = boxes_xyxy.reshape(-1, 2, 2)
        size = np.array(self.annotated_size, float)
        if self.orientation in _TRANSPOSED_ORIENTATIONS:
            corners = corners[..., ::-1]
            size = size[::-1]
        corners = np.where(self.is_flipped_xy, size - corners[:, ::-1], corners)
        return np.reshape(corners * (self.image_size / size), (-1, 4))

    @np.errstate(all="ignore")  # A corrupt polygon may overflow.
    def map_points(self, points_xy: Floats) -> Floats:
        """Transform points of shape `[N, 2]`."""
        return self.map_boxes(np.hstack([points_xy, points_xy]))[:, :2]

    def map_mask(self, mask: Bools) -> Bools:
        """Orient a mask of shape `[height, width]`, and resample it at the pixel centers of the image."""
        if self.orientation in _TRANSPOSED_ORIENTATIONS:
            mask = mask.T
        is_x_flipped, is_y_flipped = self.is_flipped_xy
        mask = mask[:: -1 if is_y_flipped else 1, :: -1 if is_x_flipped else 1]
        source_indexes = [
            (2 * np.arange(target_length) + 1) * source_length // (2 * target_length)
            for source_length, target_length in zip(mask.shape, self.image_size[::-1], strict=True)
        ]
        return mask[np.ix_(*source_indexes)]

    def format_description(self) -> str:
        """Return the detail of the `Problem` that reports this transform."""
        steps = []
        if self.orientation != DEFAULT_ORIENTATION:
            steps.append("rotated")
        if sorted(self.annotated_size) != sorted(self.image_size):
            steps.append("scaled")
        return (
            f"boxes drawn on {format_size(self.annotated_size)} pixels were {' and '.join(steps)} "
            f"to fit the upright {format_size(self.image_size)} image"
        )


def find_coordinate_transform(
    annotated_size: tuple[float, float], image_size: tuple[int, int], orientation: int = DEFAULT_ORIENTATION
) -> CoordinateTransform | None:
    """Return the resize, EXIF orientation or both that explain `annotated_size`, or None if they do not.

    Args:
        annotated_size: The width and height that the annotations declare.
        image_size: The width and height of the EXIF-oriented image.
        orientation: The image's EXIF orientation, from 1 to 8.
    """
    is_transposed = orientation in _TRANSPOSED_ORIENTATIONS
    if has_same_aspect_ratio(annotated_size, image_size) and not (is_transposed and annotated_size == image_size[::-1]):
        return CoordinateTransform(annotated_size, image_size)
    if is_transposed and has_same_aspect_ratio(annotated_size, image_size[::-1]):
        return CoordinateTransform(annotated_size, image_size, orientation)
    return None


def has_same_aspect_ratio(first_size: tuple[float, float], second_size: tuple[float, float]) -> bool:
    """Test whether the smaller size is a scaled copy of the larger, with a tolerance of one pixel."""
    return abs(first_size[0] * second_size[1] - first_size[1] * second_size[0]) <= max(*first_size, *second_size)


def format_size(size: tuple[float, float]) -> str:
    return f"{size[0]:g}×{size[1]:g}"
