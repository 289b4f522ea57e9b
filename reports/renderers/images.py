"""Embeds a record's images in an HTML page as data URLs, and applies colormaps to saliency maps."""

import base64
import io
import json
import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

type ImageReader = Callable[[str], bytes]
"""Returns the content of an image file, given its path in the record."""

_MIN_SCALE_FACTOR = 0.05
_MAX_WORKER_COUNT = 8
_SYMBOL_TEMPLATE = (
    '<symbol id="{}" viewBox="0 0 1 1" preserveAspectRatio="none">'
    '<image width="1" height="1" preserveAspectRatio="none" href="{}"/></symbol>\n'
)
_MARKUP_BYTES = len(_SYMBOL_TEMPLATE) + 16
"""An upper bound on the markup around one data URL."""

# Each stop is value, red, green, blue and alpha. Both colormaps stay ordered under color vision deficiency.
_COLORMAPS = {
    "importance": (
        (0, 18, 16, 58, 135),
        (40, 40, 20, 100, 135),
        (100, 160, 40, 120, 160),
        (170, 245, 115, 35, 180),
        (255, 255, 242, 120, 200),
    ),
    "difference": (
        (0, 20, 110, 235, 225),
        (70, 40, 110, 215, 160),
        (128, 22, 24, 36, 120),
        (186, 235, 130, 30, 160),
        (255, 255, 170, 40, 225),
    ),
}


class ImageEmbedder:
    """Collects the images that a page refers to, so that each is embedded once.

    Args:
        read_image: Reads the images to embed.
        linked_paths: The images that the page refers to by relative URL instead.
    """

    def __init__(self, read_image: ImageReader, linked_paths: Collection[str] = ()) -> None:
        self._read_image = read_image
        self.linked_paths = linked_paths
        self._element_ids: dict[tuple[str, str | None], str] = {}
        self._symbol_ids: set[str] = set()

    def register_image(self, path: str, colormap: str | None = None) -> str:
        """Return the id of the SVG symbol that will hold an image.

        Args:
            path: The image's path in the record.
            colormap: The colormap's name for a grayscale PNG, or None for a JPEG.
        """
        element_id = self._assign_id(path, colormap)
        self._symbol_ids.add(element_id)
        return element_id

    def register_tile(self, path: str) -> str:
        """Return the id of a JPEG that only scripts show. The browser does not load it until then."""
        return self._assign_id(path, None)

    def render_images(self, byte_budget: int) -> str:
        """Return the symbols, and a JSON object with the URLs of the other images, in at most `byte_budget` bytes."""
        urls = self._build_data_urls(byte_budget)
        urls |= {key: quote(path) for (path, _), key in self._element_ids.items() if path in self.linked_paths}
        symbols = "".join(_SYMBOL_TEMPLATE.format(key, url) for key, url in urls.items() if key in self._symbol_ids)
        tile_urls = json.dumps({key: url for key, url in urls.items() if key not in self._symbol_ids})
        return (
            f'<svg class="embedded-images" aria-hidden="true">{symbols}</svg>\n'
            f'<script type="application/json" id="tile-urls">{tile_urls}</script>'
        )

    def _assign_id(self, path: str, colormap: str | None) -> str:
        return self._element_ids.setdefault((path, colormap), f"image-{len(self._element_ids)}")

    def _build_data_urls(self, byte_budget: int) -> dict[str, str]:
        """All images are downscaled equally to fit. If the smallest scale does not suffice, the last are omitted."""
        images = {
            key: (self._read_image(path), colormap)
            for (path, colormap), key in self._element_ids.items()
            if path not in self.linked_paths
        }
        scale_factor = 1.0
        while True:
            with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)) as pool:
                futures = {key: pool.submit(_encode_data_url, *image, scale_factor) for key, image in images.items()}
            urls = {key: future.result() for key, future in futures.items()}
            total_sizes = np.cumsum([len(url) + _MARKUP_BYTES for url in urls.values()])
            size_ratio = total_sizes.max(initial=0) / byte_budget
            if size_ratio <= 1 or scale_factor <= _MIN_SCALE_FACTOR:
                return dict(list(urls.items())[: total_sizes.searchsorted(byte_budget, side="right")])
            scale_factor *= 0.95 / size_ratio**0.5


def format_css_gradient(colormap: str) -> str:
    """Return the named colormap as a CSS gradient, for its legend."""
    stops = (f"rgb({red} {green} {blue}) {value / 255:.0%}" for value, red, green, blue, _ in _COLORMAPS[colormap])
    return f"linear-gradient(90deg, {', '.join(stops)})"


def encode_downscaled(image: Image.Image, scale_factor: float, image_format: str, **encoder_options: Any) -> bytes:
    """Resize `image` by `scale_factor`, capped at 1, and encode it."""
    return _encode_image(downscale_image(image, scale_factor), image_format, **encoder_options)


def downscale_image(image: Image.Image, scale_factor: float) -> Image.Image:
    """Resize `image` by `scale_factor`, capped at 1.

    Each side keeps at least one pixel. Pillow's `thumbnail` can round the short side of a narrow image to zero.
    """
    width, height = (max(round(length * min(scale_factor, 1)), 1) for length in image.size)
    return image.resize((width, height), reducing_gap=2)


def _encode_image(image: Image.Image, image_format: str, **encoder_options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **encoder_options)
    return buffer.getvalue()


def _encode_data_url(content: bytes, colormap: str | None, scale_factor: float) -> str:
    image_format = "JPEG" if colormap is None else "PNG"
    if colormap or scale_factor < 1:
        image = Image.open(io.BytesIO(content), formats=[image_format]).convert("L" if colormap else "RGB")
        image = downscale_image(image, scale_factor)
        if colormap:
            image.putpalette(_build_palette(colormap), "RGBA")
        content = _encode_image(image, image_format, quality=70, optimize=not colormap)
    return f"data:image/{image_format.lower()};base64,{base64.b64encode(content).decode()}"


def _build_palette(colormap: str) -> bytes:
    stop_values, *channels = np.array(_COLORMAPS[colormap]).T
    palette = np.column_stack([np.interp(np.arange(256), stop_values, channel) for channel in channels])
    return palette.round().astype(np.uint8).tobytes()
