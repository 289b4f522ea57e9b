"""Adds the rotations or masks that a recipe selects to a decoder's proposals."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from auditor.adapters.decoders.masks import decode_masks
from auditor.adapters.decoders.output_selection import BoundSelector, bind_selectors
from auditor.adapters.decoders.rotation import rotate_boxes
from auditor.adapters.recipe import OutputSelector, TensorDecoderConfig
from auditor.adapters.resizing import Size
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Bools, Floats
from auditor.core.errors import RecipeMismatchError
from auditor.core.instances import Proposals

_MAPS_KEY = "masks.maps"
_COEFFICIENTS_KEY = "masks.coefficients"
_ANGLES_KEY = "rotation.angles"


class ShapeDecoder:
    """Resolves all selectors of a recipe, and decodes those of the shapes.

    Args:
        config: The recipe's `output` table.
        box_selectors: The other selectors, as `bind_selectors` takes them. None of them selects the masks' tensor.
        example_outputs: One image's outputs.
        has_levels: As for `bind_selectors`.

    Attributes:
        box_selectors: The result of binding `box_selectors`.
    """

    def __init__(
        self,
        config: TensorDecoderConfig,
        box_selectors: Mapping[str, OutputSelector | None],
        example_outputs: Outputs,
        *,
        has_levels: bool,
    ) -> None:
        selectors = {
            _MAPS_KEY: config.masks.maps if config.masks else None,
            **box_selectors,
            _COEFFICIENTS_KEY: config.masks.coefficients if config.masks else None,
            _ANGLES_KEY: config.rotation.angles if config.rotation else None,
        }
        self._config = config
        self._selectors = bind_selectors(selectors, example_outputs, has_levels=has_levels)
        self.box_selectors: dict[str, BoundSelector] = {
            key: selector for key, selector in self._selectors.items() if key in box_selectors
        }

    def add_shapes(
        self, proposals: Proposals, outputs: Outputs, input_size: Size, is_valid: Bools | None = None
    ) -> Proposals:
        """Return `proposals` with their shapes. `is_valid` marks their rows, if the outputs also hold padding."""
        row_count = len(proposals if is_valid is None else is_valid)
        if self._config.rotation:
            angles = self._read_table(_ANGLES_KEY, outputs, row_count)
            boxes_xyxy, boxes_xywhr = rotate_boxes(
                proposals.boxes_xyxy, angles if is_valid is None else angles[is_valid]
            )
            return replace(proposals, boxes_xyxy=boxes_xyxy, boxes_xywhr=boxes_xywhr)
        config = self._config.masks
        # Masks are scored on the host, so a traced graph has no use for them.
        if config is None or not isinstance(tensor := outputs[self._selectors[_MAPS_KEY].output_names[0]], np.ndarray):
            return proposals
        coefficients = self._read_table(_COEFFICIENTS_KEY, outputs, row_count) if config.coefficients else None
        masks = decode_masks(config, tensor, coefficients, row_count, input_size)
        return replace(proposals, masks=masks if is_valid is None else masks[is_valid])

    def _read_table(self, key: str, outputs: Outputs, row_count: int) -> Floats:
        table = self._selectors[key].read_table(outputs)
        if len(table) != row_count:
            raise RecipeMismatchError(f"it has {row_count} boxes, but `output.{key}` selects {len(table)} rows")
        return table
