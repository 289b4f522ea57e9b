"""Describes what decoding assumes about images that are not 8-bit RGB."""

from collections.abc import Iterable
from pathlib import Path

from auditor.core.text import format_count
from auditor.core.white_levels import summarize_conversions


def describe_image_conversions(paths: Iterable[Path | None]) -> tuple[str, ...]:
    """Return one sentence for each conversion, and none for ordinary photos."""
    conversions = summarize_conversions(filter(None, paths))
    sentences = [
        f"{format_count(image_count, 'high-depth image')}: 0 to {white_level:,.10g} is assumed to be the full range, "
        "from the largest value found, and is scaled to 8 bits. If the deployment differs, convert them as it does."
        for white_level, image_count in conversions.image_count_by_white_level.items()
    ]
    if conversions.alpha_image_count:
        sentences.append(
            f"{format_count(conversions.alpha_image_count, 'image')} with an alpha channel: it is dropped, as OpenCV "
            "and Pillow do. Only a drawing in black on transparency is composited on white."
        )
    return tuple(sentences)
