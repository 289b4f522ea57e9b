"""Tests whether decoded boxes can be pixel coordinates."""

import numpy as np

from auditor.adapters.recipe import (
    DenseDecoderConfig,
    Recipe,
)
from auditor.adapters.resizing import Size
from auditor.core.assumptions import Source
from auditor.core.errors import (
    RecipeMismatchError,
)
from auditor.core.instances import Proposals

_MAX_INVERTED_BOX_FRACTION = 0.25


def _are_boxes_normalized(proposals: Proposals, input_size: Size) -> bool:
    return bool(0 < np.abs(proposals.boxes_xyxy).max(initial=0) < 2) and min(input_size) > 16


def has_unexpected_normalized_boxes(recipe: Recipe, proposals: Proposals, input_size: Size) -> bool:
    """Test for a family's pixel boxes in 0..1, as in its exports by way of TensorFlow Lite.

    A table with fewer proposals than classes is another layout, read along the wrong axis.
    """
    config = recipe.output
    return (
        isinstance(config, DenseDecoderConfig)
        and config.box_format == "cxcywh"
        and not config.normalised
        and recipe.get_key_source("output.normalised") is Source.FAMILY
        and proposals.class_scores.shape[0] > proposals.class_scores.shape[1]
        and _are_boxes_normalized(proposals, input_size)
    )


def validate_boxes(proposals: Proposals, input_size: Size) -> None:
    """Raise `RecipeMismatchError` if the nonzero boxes are implausible as pixel coordinates."""
    boxes_xyxy = proposals.boxes_xyxy[proposals.boxes_xyxy.any(axis=1)]
    if not len(boxes_xyxy):
        return
    box_sizes = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    inverted_fraction = (box_sizes < 0).any(axis=1).mean()
    if inverted_fraction > _MAX_INVERTED_BOX_FRACTION:
        raise RecipeMismatchError(f"{inverted_fraction:.0%} of the decoded boxes have a negative size")
    magnitudes = np.abs(boxes_xyxy)
    median_magnitude = np.median(magnitudes)
    if median_magnitude > 4 * max(input_size):
        raise RecipeMismatchError(
            f"the decoded boxes are far outside the {input_size[1]} x {input_size[0]} input: "
            f"the median coordinate is {median_magnitude:.3g}"
        )
    if _are_boxes_normalized(proposals, input_size):
        raise RecipeMismatchError(f"expected box coordinates in pixels, got a maximum of {magnitudes.max():.3g}")
