"""Decodes detections that the graph has already selected, by NMS or top-k."""

import numpy as np

from auditor.adapters.decoders.box_formats import decode_boxes
from auditor.adapters.decoders.shapes import ShapeDecoder
from auditor.adapters.model_file import MAX_OUTPUT_VALUES
from auditor.adapters.recipe import RowsDecoderConfig
from auditor.adapters.resizing import Size
from auditor.adapters.runtime.runner import Outputs
from auditor.core.errors import RecipeMismatchError
from auditor.core.instances import Proposals

MAX_CLASS_INDEX = 30_000


class RowsDecoder:
    """Decodes rows of a box, a score and a class index, and drops the rows that are padding.

    The row count depends on the values, so this decoder always runs on the host.

    Args:
        config: The recipe's `output` table.
        example_outputs: One image's outputs, against which the recipe's selectors are resolved.
    """

    def __init__(self, config: RowsDecoderConfig, example_outputs: Outputs) -> None:
        selectors = {
            "boxes": config.boxes,
            "count": config.count,
            "batch_index": config.batch_index,
            "labels": config.labels,
            "scores": config.scores,
        }
        self._config = config
        self._shape_decoder = ShapeDecoder(config, selectors, example_outputs, has_levels=False)
        self._selectors = self._shape_decoder.box_selectors

    def __call__(self, outputs: Outputs, input_size: Size) -> Proposals:
        tables = {role: selector.read_table(outputs) for role, selector in self._selectors.items()}
        boxes = tables.pop("boxes")
        columns = {role: table.ravel() for role, table in tables.items()}
        valid_row_count = columns.pop("count", None)
        if any(len(column) != len(boxes) for column in columns.values()):
            raise RecipeMismatchError("its boxes, scores and class indexes differ in number")
        scores = columns["scores"]
        is_valid = (scores != 0) & (scores != -1) & (columns["labels"] != -1)
        if valid_row_count is not None:
            is_valid &= np.arange(len(is_valid)) < valid_row_count[:1].sum()
        if "batch_index" in columns:
            is_valid &= columns["batch_index"] == 0
        labels = columns["labels"][is_valid]
        if not ((labels == np.rint(labels)) & (labels >= 0) & (labels <= MAX_CLASS_INDEX)).all():
            raise RecipeMismatchError(f"its class indexes are not integers from 0 to {MAX_CLASS_INDEX}")
        class_count = int(labels.max(initial=0)) + 1
        if len(labels) * class_count > MAX_OUTPUT_VALUES:
            cause = f"{len(labels):,} rows of {class_count:,} classes exceed the limit of {MAX_OUTPUT_VALUES:,} values"
            raise RecipeMismatchError(cause)
        one_hot = labels[:, None] == np.arange(class_count)
        boxes_xyxy = decode_boxes(boxes[is_valid], self._config, input_size)
        proposals = Proposals(boxes_xyxy, scores[is_valid].astype(np.float32), one_hot.astype(np.float32))
        return self._shape_decoder.add_shapes(proposals, outputs, input_size, is_valid)
