"""An image file that is identified by its content."""

import functools
import hashlib
from collections.abc import Hashable
from pathlib import Path

from auditor.core.arrays import Pixels
from auditor.core.errors import DataError
from auditor.core.hashing import compute_file_sha256
from auditor.core.images import read_image, read_image_header
from auditor.core.pixel_formats import get_white_level
from auditor.core.raster import resize_image

MAX_CACHED_SIDE = 640
_MAX_CACHED_IMAGE_COUNT = 256
"""About 220 MB."""


class ImageFile:
    """A path and the SHA-256 of its content, which is computed on first use. A pickle holds both."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __getstate__(self) -> dict[str, object]:
        return {"path": self.path.absolute(), "sha256": self.sha256}

    @functools.cached_property
    def sha256(self) -> str:
        try:
            return compute_file_sha256(self.path)
        except OSError as error:
            raise DataError(self.path, f"cannot read the image ({error.strerror})", "Check the path.") from None

    @property
    def content_key(self) -> tuple[str, float | None]:
        """Everything that the decoded pixels depend on."""
        return self.sha256, get_white_level(self.path)

    @property
    def is_readable(self) -> bool:
        """Whether the file can be hashed. Decoding it may still fail."""
        try:
            return bool(self.sha256)
        except DataError:
            return False

    @functools.cached_property
    def size(self) -> tuple[int, int]:
        """The width and height of the EXIF-oriented image."""
        return read_image_header(self.path)[:2]

    def read(self) -> Pixels:
        return read_image(self.path)

    def read_downscaled(self, max_side: int = MAX_CACHED_SIDE) -> Pixels:
        """Return the image with a longer side of at most `max_side`. The checks need each about ten times."""
        scale = min(1.0, max_side / max(self.size))
        size = tuple(max(round(side * scale), 1) for side in self.size)
        if max(size) > MAX_CACHED_SIDE:  # a model with so large an input takes longer than the decoding
            return _read_resized_image(self.path, size)
        return _read_cached_image(self.path, size, self.content_key).copy()

    def read_draft(self) -> Pixels:
        """Return the image at the cheapest scale that keeps a longer side of `MAX_CACHED_SIDE`, if it has that."""
        return self.read_downscaled() if max(self.size) <= MAX_CACHED_SIDE else read_image(self.path, MAX_CACHED_SIDE)

    def derive_seed(self, run_seed: int) -> int:
        """Derive a seed from `run_seed` and the content. It omits the model, so two models get the same queries."""
        return int.from_bytes(hashlib.sha256(f"{run_seed} {self.sha256}".encode()).digest()[:8])

    def require_unchanged(self) -> None:
        """Raise if the content changed after it was hashed: its result would be cached under the wrong key."""
        is_hashed = "sha256" in vars(self)
        if is_hashed and (actual_sha256 := ImageFile(self.path).sha256) != self.sha256:
            cause = f"the image changed during the run: expected SHA-256 {self.sha256}, got {actual_sha256}"
            raise DataError(self.path, cause, "Run the command again.")


def _read_resized_image(path: Path, width_height: tuple[int, ...]) -> Pixels:
    return resize_image(read_image(path, 2 * max(width_height)), width_height)


@functools.lru_cache(maxsize=_MAX_CACHED_IMAGE_COUNT)
def _read_cached_image(path: Path, width_height: tuple[int, ...], content_key: Hashable) -> Pixels:
    """`content_key` only makes a changed file miss the cache."""
    return _read_resized_image(path, width_height)
