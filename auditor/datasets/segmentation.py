"""The shapes of labels. They stay in COCO's JSON form until a mask or a bounding box is required."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.shapes import Geometry, Masks
from auditor.datasets.coordinate_transform import CoordinateTransform

SEGMENTATION_ERRORS = (ValueError, OverflowError, msgspec.DecodeError)
"""The exceptions that a corrupt segmentation raises."""

_MAX_EMPTY_BYTE_COUNT = 12
"""A value this short is `null`, `[]` or `[[]]`, perhaps with whitespace."""
_MAX_QUADRILATERAL_COMMA_COUNT = 9
"""With the first vertex repeated. Counting spares the decoding of every other polygon."""
_MAX_CORNER_ERROR = 0.01
"""As a fraction of the box's side."""
_MAX_ROUNDING_ERROR = 1
"""In pixels."""


class Segmentation(NamedTuple):
    """The undecoded shape of one object."""

    encoded: bytes
    """COCO's JSON for polygons or a run-length encoding, in the coordinates of the annotation file."""
    transform: CoordinateTransform | None = None
    """Maps those coordinates to the EXIF-oriented image, if they differ."""
    geometry: Geometry = Geometry.MASK
    """What the shape describes. Only `Geometry.MASK` is the object's own outline."""


class RunLengthEncoding(msgspec.Struct, gc=False):
    """Alternating runs of 0 and 1, in column-major order over the whole image."""

    size: tuple[int, int]
    """Height and width."""
    counts: list[int] | str
    patch_origin_xy: tuple[int, int] | None = None
    """Set for CVAT's variant, which is in row-major order over a patch with this top left corner."""

    def to_masks(self) -> Masks:
        """Return one mask of this encoding's own size. That of a patch is transposed."""
        image_size = self.size if self.patch_origin_xy else self.size[::-1]
        if isinstance(self.counts, str):
            return Masks.from_strings([self.counts.encode()], image_size)
        return Masks.from_run_lengths([np.array(self.counts, np.int64)], image_size)


class SegmentationExtent(NamedTuple):
    coordinates: list[float]
    """Points with the same bounding box as the segmentation. The values alternate x and y."""
    area: float


_DECODER = msgspec.json.Decoder(list[list[float] | float] | RunLengthEncoding, strict=False)


def copy_segmentation(value: msgspec.Raw) -> bytes | None:
    """Return None for an empty value. `value` references the text of its whole file, which the copy releases."""
    return bytes(value) if len(value) > _MAX_EMPTY_BYTE_COUNT else None


def decode_segmentation(encoded: bytes) -> RunLengthEncoding | list[Floats]:
    """Return a run-length encoding, or polygons of shape `[N, 2]`. Some tools omit the list around a single polygon."""
    content = _DECODER.decode(encoded)
    if isinstance(content, RunLengthEncoding):
        return content
    polygons: list[Sequence[object]] = [item for item in content if isinstance(item, list)] or [content]
    return [np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons]


@np.errstate(all="ignore")  # Validation reports a box that overflows.
def compute_extent(decoded: RunLengthEncoding | list[Floats]) -> SegmentationExtent:
    """Measure the result of `decode_segmentation`, without rasterizing it."""
    if isinstance(decoded, list):
        area = sum(abs(xs @ np.roll(ys, 1) - ys @ np.roll(xs, 1)) / 2 for xs, ys in map(np.transpose, decoded))
        return SegmentationExtent(np.concatenate(decoded).ravel().tolist(), float(area))
    masks = decoded.to_masks()
    return SegmentationExtent(masks.boxes_xyxy[0].tolist() if masks.areas[0] else [], float(masks.areas[0]))


def decode_polygons(segmentation: Segmentation) -> list[Floats] | None:
    """Return the polygons in the pixels of the EXIF-oriented image, or None for a run-length encoding."""
    if segmentation.encoded.startswith(b"{"):
        return None
    polygons = decode_segmentation(segmentation.encoded)
    assert isinstance(polygons, list)
    return list(map(segmentation.transform.map_points, polygons)) if segmentation.transform else polygons


def find_quadrilateral(polygons: list[Floats]) -> Floats | None:
    """Return the `[4, 2]` corners if `polygons` is one quadrilateral, whose first vertex may be repeated at the end."""
    if len(polygons) != 1:
        return None
    (polygon,) = polygons
    return polygon[:4] if len(polygon) == 4 or (len(polygon) == 5 and (polygon[0] == polygon[4]).all()) else None


@np.errstate(all="ignore")
def is_copy_of_box(segmentation: Segmentation, box_xyxy: Floats) -> bool:
    """Test whether the segmentation only traces `box_xyxy`, as converters from box formats write it."""
    if segmentation.encoded.count(b",") > _MAX_QUADRILATERAL_COMMA_COUNT:
        return False
    try:
        corners_xy = find_quadrilateral(decode_polygons(segmentation) or [])
    except SEGMENTATION_ERRORS:
        return False
    if corners_xy is None:
        return False
    tolerances = np.maximum(_MAX_ROUNDING_ERROR, _MAX_CORNER_ERROR * (box_xyxy[2:] - box_xyxy[:2]))
    box_corners_xy = box_xyxy[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 1, 2)
    return bool((np.abs(corners_xy - box_corners_xy) <= tolerances).all(axis=2).any(axis=1).all())
