"""Reads a model's mask tensors, and validates them against its boxes."""

import math

import numpy as np

from auditor.adapters.recipe import MaskConfig
from auditor.adapters.resizing import Size
from auditor.core.arrays import Array
from auditor.core.errors import RecipeMismatchError
from auditor.core.instances import ProposalMasks


def decode_masks(
    config: MaskConfig, tensor: Array, coefficients: Array | None, proposal_count: int, input_size: Size
) -> ProposalMasks:
    """Return the masks of all proposals, as views of the outputs where possible.

    Args:
        config: The recipe's `output.masks` table.
        tensor: The output that `config.maps` selects.
        coefficients: Shape `[proposal_count, K]`, if `tensor` holds `K` prototypes.
        proposal_count: The number of boxes, including any padding.
        input_size: Height and width of the model's input.
    """
    if tensor.ndim < 3:
        raise RecipeMismatchError(f"`output.masks.maps` must have at least 3 axes, got {list(tensor.shape)}")
    is_box_relative = config.extent == "box"
    maps = tensor.reshape(math.prod(tensor.shape[:-2]), *tensor.shape[-2:])
    if coefficients is not None:
        prototype_count = coefficients.shape[1]
        if len(maps) != prototype_count and maps.shape[2] == prototype_count:
            maps = maps.transpose(2, 0, 1)  # An export by way of TensorFlow Lite is channels-last.
        if len(maps) != prototype_count or not maps.size:
            raise RecipeMismatchError(
                f"it has {prototype_count} mask coefficients, but prototypes {list(tensor.shape)}"
            )
        return ProposalMasks(maps, coefficients, np.zeros(proposal_count, np.int64), is_box_relative, are_logits=True)
    if len(maps) != proposal_count:
        raise RecipeMismatchError(f"it has {proposal_count} boxes, but masks {list(tensor.shape)}")
    height, width = maps.shape[1:]
    if (proposal_count or height * width) and (
        not height * width or is_box_relative == ((height, width) == input_size)
    ):
        expected = "a size other than the input's" if is_box_relative else f"{input_size[1]} x {input_size[0]}"
        raise RecipeMismatchError(
            f'expected masks of {expected} for `extent = "{config.extent}"`, got {width} x {height}'
        )
    return ProposalMasks(maps, np.ones((proposal_count, 1), np.float32), np.arange(proposal_count), is_box_relative)
