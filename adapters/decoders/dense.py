"""Decodes a score for every class of a fixed set of proposals: most one-stage detectors, and DETR."""

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.decoders.box_formats import decode_boxes
from auditor.adapters.decoders.shapes import ShapeDecoder
from auditor.adapters.recipe import DenseDecoderConfig
from auditor.adapters.resizing import Size
from auditor.adapters.runtime.runner import Outputs
from auditor.core.errors import RecipeMismatchError
from auditor.core.instances import Proposals


class DenseDecoder:
    """Decodes proposals with one score for each class.

    Args:
        config: The recipe's `output` table.
        example_outputs: One image's outputs, against which the recipe's selectors are resolved.
    """

    is_traceable = True
    """No shape depends on a value, so `tracing` can convert this decoder to a graph."""

    def __init__(self, config: DenseDecoderConfig, example_outputs: Outputs) -> None:
        selectors = {"boxes": config.boxes, "objectness": config.objectness, "classes": config.classes}
        self._config = config
        self._shape_decoder = ShapeDecoder(config, selectors, example_outputs, has_levels=bool(config.strides))
        self._selectors = self._shape_decoder.box_selectors

    def __call__(self, outputs: Outputs, input_size: Size) -> Proposals:
        return self._shape_decoder.add_shapes(self._decode_boxes(outputs, input_size), outputs, input_size)

    def _decode_boxes(self, outputs: Outputs, input_size: Size) -> Proposals:
        config = self._config
        tables = {
            role: selector.read_table(outputs).astype(np.float32, copy=False)
            for role, selector in self._selectors.items()
        }
        if len({len(table) for table in tables.values()}) > 1:
            raise RecipeMismatchError("its boxes and scores differ in number")
        if tables["classes"].shape[1] < (1 if config.background == "none" else 2):
            raise RecipeMismatchError("`output.classes` selects no class column")
        boxes_xyxy = decode_boxes(tables["boxes"], config, input_size)
        class_scores = apply_activation(tables["classes"], config.activation)
        background_scores = None
        if config.background == "first":
            background_scores = class_scores[:, 0]
            class_scores = class_scores[:, 1:]
        elif config.background == "last":
            background_scores = class_scores[:, -1]
            class_scores = class_scores[:, :-1]
        if "objectness" in tables:
            if tables["objectness"].shape[1] != 1:
                raise RecipeMismatchError("`output.objectness` must select one column")
            objectness = tables["objectness"][:, 0]
            objectness = apply_activation(objectness, "none" if config.activation == "none" else "sigmoid")
            return Proposals(boxes_xyxy, objectness, class_scores, config.score_powers)
        # The cosine in D-RISE ignores scale, so a model without objectness gets one, with an exponent of 0 in scores.
        objectness = class_scores.max(axis=1) if background_scores is None else 1 - background_scores
        return Proposals(boxes_xyxy, objectness, class_scores, (0.0, config.score_powers[1]))
