"""A descriptor of each image's low spatial frequencies, from a reduced decoding."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.errors import DataError
from auditor.core.image_file import ImageFile
from auditor.core.images import read_image, read_image_header
from auditor.execution.cache import ResultCache
from auditor.integrity.cached_map import call_cached, map_with_progress

FREQUENCY_COUNT = 10
"""The number of DCT frequencies along each axis."""
_DECODED_SIDE = 128
_THUMBNAIL_SIDE = 32
_MIN_THUMBNAIL_RANGE = 6
"""In 8-bit levels."""
_MIN_IMAGE_SIDE = 16
_MAX_TONE_DEVIATION = 4
_MIN_FLAT_FRACTION = 0.97
_MAX_PLAIN_REGION_COUNT = 3


@dataclass(frozen=True, eq=False)
class Fingerprint:
    pixel_count: int
    coefficients: Floats
    """`[FREQUENCY_COUNT, FREQUENCY_COUNT]`: the luma's DCT without its mean, with unit norm. It is all zeros for an
    image that is too plain or too small to be told from a similar one, which only matches byte-identical files."""


def compute_fingerprints(images: Sequence[ImageFile], cache: ResultCache | None = None) -> list[Fingerprint | None]:
    """Return the fingerprint of each image, or None if it is unreadable. Byte-identical files are decoded once."""

    def get_digest(image: ImageFile) -> str | None:
        return image.sha256 if image.is_readable else None

    def load_fingerprint(image: ImageFile) -> Fingerprint | None:
        try:
            return call_cached(cache, Fingerprint, compute_fingerprint, image)
        except DataError:
            return None

    digests = map_with_progress("Hashing images", get_digest, images)
    image_by_digest = {digest: image for digest, image in zip(digests, images, strict=True) if digest}
    fingerprints = map_with_progress("Fingerprinting images", load_fingerprint, list(image_by_digest.values()))
    fingerprint_by_digest = dict(zip(image_by_digest, fingerprints, strict=True))
    return [fingerprint_by_digest[digest] if digest else None for digest in digests]


def compute_fingerprint(image: ImageFile) -> Fingerprint:
    """Raise `DataError` if the image cannot be decoded."""
    header = read_image_header(image.path)
    luma = cv2.cvtColor(read_image(image.path, _DECODED_SIDE), cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = cv2.resize(luma, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    coefficients = np.array(cv2.dct(thumbnail)[:FREQUENCY_COUNT, :FREQUENCY_COUNT], np.float32)
    coefficients[0, 0] = 0
    norm = np.linalg.norm(coefficients)
    has_content = np.ptp(thumbnail) >= _MIN_THUMBNAIL_RANGE and min(luma.shape) >= _MIN_IMAGE_SIDE and norm > 0
    is_distinctive = has_content and not _is_plain_shape(luma)
    return Fingerprint(header.width * header.height, coefficients * np.float32(1 / norm if is_distinctive else 0))


def _is_plain_shape(luma: Floats) -> bool:
    """Test for a shape or two in two flat tones. Such images match by coincidence after a flip or a gain."""
    step = max(min(luma.shape) // _DECODED_SIDE, 1)
    luma = luma[::step, ::step]
    histogram = np.bincount(luma.astype(np.uint8).ravel())
    if 2 * np.convolve(histogram, np.ones(2 * _MAX_TONE_DEVIATION + 1)).max() < _MIN_FLAT_FRACTION * luma.size:
        return False  # no two tones can cover it, as in nearly every photo
    is_bright = luma > (luma.min() + luma.max()) / 2
    masks = [mask for mask in (is_bright, ~is_bright) if mask.any()]
    flat_count = sum((np.abs(luma[mask] - np.median(luma[mask])) <= _MAX_TONE_DEVIATION).sum() for mask in masks)
    if flat_count < _MIN_FLAT_FRACTION * luma.size:
        return False
    return sum(cv2.connectedComponents(mask.astype(np.uint8))[0] - 1 for mask in masks) <= _MAX_PLAIN_REGION_COUNT
