"""Tests a model against the `FamilySignature` of a recipe."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from auditor.adapters.decoders.box_formats import count_cells
from auditor.adapters.decoders.output_selection import is_in_unit_range
from auditor.adapters.model_file import ModelFile
from auditor.adapters.recipe import BoxDecoderConfig, DenseDecoderConfig, FamilySignature
from auditor.adapters.resizing import Size
from auditor.core.instances import Proposals
from auditor.core.shapes import Geometry

_COMMON_STRIDES = ((8, 16, 32), (8, 16, 32, 64))
_MAX_METADATA_EXCERPT_LENGTH = 40
_MIN_MEDIAN_ANGLE = 0.05
_MIN_ANGLE_SCORE_RATIO = 100


class SignatureCondition(NamedTuple):
    description: str
    """For display only."""
    is_met: bool


def evaluate_file_conditions(signature: FamilySignature, file: ModelFile) -> Iterator[SignatureCondition]:
    """Yield the conditions of `signature` that need no inference."""
    for key, patterns in signature.metadata.items():
        value = file.metadata.get(key, "")
        description = f"metadata `{key}`"
        if patterns != ("*",):
            description += f" is {value[:_MAX_METADATA_EXCERPT_LENGTH]!r}"
        is_met = key in file.metadata and any(fnmatchcase(value, pattern) for pattern in patterns)
        yield SignatureCondition(description, is_met)
    for key in signature.without_metadata:
        yield SignatureCondition(f"no metadata `{key}`", key not in file.metadata)
    for pattern in signature.tensors:
        is_met = any(fnmatchcase(spec.name, pattern) for spec in (*file.inputs, *file.outputs))
        yield SignatureCondition(f"a tensor named `{pattern}`", is_met)
    if signature.outputs is not None:
        noun = "outputs" if signature.outputs > 1 else "output"
        yield SignatureCondition(f"{signature.outputs} {noun}", len(file.outputs) == signature.outputs)


def evaluate_proposal_conditions(
    signature: FamilySignature, config: BoxDecoderConfig, proposals: Proposals, input_size: Size
) -> Iterator[SignatureCondition]:
    """Yield the conditions on a detector's output.

    Args:
        signature: The recipe's signature.
        config: The recipe's decoder config, which implies further conditions.
        proposals: The result of decoding one inference with `config`.
        input_size: The input height and width of that inference.
    """
    proposal_count, class_count = proposals.class_scores.shape
    if signature.top_k:
        yield SignatureCondition("rows in any picture", proposal_count > 0)
    if (masks := proposals.masks) is not None:
        _, height, width = masks.maps.shape
        description = f"{len(masks.maps)} mask prototypes" if masks.are_logits else f"masks of {width} x {height}"
        yield SignatureCondition(description, True)  # Decoding has already verified the shape.
    if not isinstance(config, DenseDecoderConfig):
        return
    if config.geometry is not Geometry.BOX:
        # An end-to-end export's rows, read along the wrong axis, are few proposals of many classes.
        is_dense = proposal_count >= count_cells(input_size, _COMMON_STRIDES[0][:1])
        yield SignatureCondition(f"{proposal_count} candidates", is_dense)
        yield SignatureCondition("last columns that are not class scores", _has_shape_columns(proposals))
    if signature.classes is not None:
        noun = "classes" if signature.classes > 1 else "class"
        yield SignatureCondition(f"{signature.classes} {noun}", class_count == signature.classes)
    if config.strides:
        # Decoding has already verified the count.
        yield SignatureCondition(f"{proposal_count} candidates on strides {list(config.strides)}", True)
    if count_per_cell := signature.candidates_per_cell:
        expected_counts = [count_per_cell * count_cells(input_size, strides) for strides in _COMMON_STRIDES]
        description = f"{proposal_count} candidates, {count_per_cell} a cell"
        yield SignatureCondition(description, proposal_count in expected_counts)
    if config.activation != "none":
        # The wrong activation gives nearly every proposal a high objectness.
        background_fraction = np.mean(proposals.objectness < 0.5)
        description = f"most candidates are empty under a {config.activation}"
        yield SignatureCondition(description, bool(background_fraction > 0.3))
    if config.box_format == "cell-exp":
        # Boxes that the graph has already decoded would be decoded twice, and far exceed the input size.
        box_sizes = proposals.boxes_xyxy[:, 2:] - proposals.boxes_xyxy[:, :2]
        yield SignatureCondition("raw box values", bool(np.median(box_sizes) < max(input_size)))


def _has_shape_columns(proposals: Proposals) -> bool:
    """Test whether the angles or the mask coefficients of dense proposals cannot be further class scores."""
    if proposals.masks is not None:
        return not is_in_unit_range(proposals.masks.coefficients)
    assert proposals.boxes_xywhr is not None
    angles = proposals.boxes_xywhr[:, 4]
    median_angle = np.median(np.abs(angles))
    # Most proposals hold no object, so a class's median score is near 0.
    min_median_angle = max(_MIN_MEDIAN_ANGLE, _MIN_ANGLE_SCORE_RATIO * np.median(proposals.objectness))
    return bool(median_angle < np.pi and (median_angle > min_median_angle or not is_in_unit_range(angles)))
