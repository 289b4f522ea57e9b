"""The preprocessing, postprocessing and training-mode operators that an export has frozen into its graph."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from auditor.adapters.dataflow import CONVERSION_OPS, LAYOUT_OPS, SELECTION_OPS, Dataflow
from auditor.adapters.graph.nodes import WEIGHTED_OPS

_RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_AFFINE_OPS = frozenset({"Add", "Div", "Mul", "Sub"})
_MOVEMENT_OPS = LAYOUT_OPS | CONVERSION_OPS | SELECTION_OPS | {"Expand", "Pad", "ReduceMax", "Tile", "TopK"}
"""Operators whose output values are among those of their first input."""
_MERGING_OPS = frozenset({"Concat", "ScatterND", "Where"})
_MASK_OPS = LAYOUT_OPS | {"And", "Cast", "Expand", "Or"}
_COMPARISON_SIGNS = {"Greater": 1, "GreaterOrEqual": 1, "Less": -1, "LessOrEqual": -1}
_UNLIMITED_COUNT = 2**31 - 1
"""Exporters write this, or the largest int64, for no limit."""


class InputNormalization(NamedTuple):
    """The graph computes `(input - mean) / std` before its first layer. Each has one value for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class GraphFacts:
    """What a graph does regardless of the recipe. A value is None if it is absent or is not a constant."""

    input_normalization: InputNormalization | None = None
    score_floor: float | None = None
    """The graph discards detections with a lower score."""
    nms_iou: float | None = None
    """The IoU threshold of the final NMS."""
    detection_limit: int | None = None
    """The maximum number of detections for an image, or for each class if only NMS limits them."""
    random_operators: tuple[str, ...] = ()
    """The types of the operators that make the outputs nondeterministic, such as a Dropout in training mode."""
    uses_batch_statistics: bool = False
    """Whether a BatchNormalization in training mode makes an image's outputs depend on the rest of its batch."""


def analyze_graph(dataflow: Dataflow) -> GraphFacts:
    """Return the facts of a graph, without running it."""
    nms_nodes = _find_final_nodes(dataflow, "NonMaxSuppression")
    iou_thresholds = {dataflow.read_scalar(node, 3) for node in nms_nodes}
    fast_nms_nodes = _find_fast_nms_nodes(dataflow)
    iou_thresholds |= {dataflow.read_scalar(node, 1) for node in fast_nms_nodes}
    return GraphFacts(
        input_normalization=_find_input_normalization(dataflow),
        score_floor=_find_score_floor(dataflow, nms_nodes),
        nms_iou=iou_thresholds.pop() if len(iou_thresholds) == 1 else None,
        detection_limit=_find_detection_limit(dataflow, nms_nodes, fast_nms_nodes),
        random_operators=tuple(sorted({str(node.op_type) for node in dataflow.nodes if _is_random(dataflow, node)})),
        uses_batch_statistics=any(
            node.op_type == "BatchNormalization" and len(node.output) > 1 for node in dataflow.nodes
        ),
    )


def _is_random(dataflow: Dataflow, node: NodeProto) -> bool:
    if node.op_type != "Dropout":
        return node.op_type in _RANDOM_OPS
    ratio, training_mode = dataflow.read_scalar(node, 1), dataflow.read_scalar(node, 2)
    return bool(training_mode) and ratio != 0


def _find_input_normalization(dataflow: Dataflow) -> InputNormalization | None:
    """Compose the affine operators on the unbranched path from the image input to the first other operator."""
    layer_inputs = [name for node in dataflow.nodes if node.op_type in WEIGHTED_OPS for name in node.input[:1]]
    image_names = dataflow.find_ancestors(layer_inputs[:1])
    for name in filter(image_names.__contains__, dataflow.input_names):
        mean = np.zeros(3)
        std = np.ones(3)
        for _ in dataflow.nodes:
            if len(dataflow.consumers[name]) != 1:
                break
            (node,) = dataflow.consumers[name]
            if node.op_type in _AFFINE_OPS:
                operand = dataflow.read_constant(node.input[-1 if node.input[0] == name else 0])
                is_reversed = node.input[0] != name and node.op_type in ("Div", "Sub")
                if operand is None or operand.size not in (1, 3) or is_reversed:
                    break
                values = operand.ravel().astype(np.float64)
                with np.errstate(all="ignore"):
                    if node.op_type in ("Add", "Sub"):
                        mean = mean + std * (values if node.op_type == "Sub" else -values)
                    else:
                        std = std * values if node.op_type == "Div" else std / values
            elif node.op_type not in _MOVEMENT_OPS | {"Resize"} or node.input[0] != name:
                break
            name = node.output[0]
        is_valid = np.isfinite([mean, std]).all() and (std > 0).all()
        if is_valid and (mean.any() or (std != 1).any()):
            return InputNormalization(tuple(mean.tolist()), tuple(std.tolist()))
    return None


def _find_final_nodes(dataflow: Dataflow, operator_type: str, later_types: Collection[str] = ()) -> list[NodeProto]:
    """Return the nodes of `operator_type` on which no node of that type or of `later_types` depends."""
    later_nodes = [node for node in dataflow.nodes if node.op_type == operator_type or node.op_type in later_types]
    upstream_names = dataflow.find_ancestors(name for node in later_nodes for name in node.input)
    return [node for node in dataflow.nodes if node.op_type == operator_type and upstream_names.isdisjoint(node.output)]


def _find_fast_nms_nodes(dataflow: Dataflow) -> list[NodeProto]:
    """Return the comparisons of a triangular IoU matrix with a threshold, as in Ultralytics' NMS of oriented boxes."""
    triangle_names = {name for node in dataflow.nodes if node.op_type == "Trilu" for name in node.output}
    return [
        node
        for node in dataflow.nodes
        if _COMPARISON_SIGNS.get(node.op_type) == 1
        and not triangle_names.isdisjoint(node.input[:1])
        and 0 < (dataflow.read_scalar(node, 1) or 0) < 1
    ]


def _get_value_inputs(node: NodeProto) -> Sequence[str]:
    """Return the inputs whose values `node` copies to its outputs."""
    if node.op_type in _MERGING_OPS:
        return node.input
    return node.input[:1] if node.op_type in _MOVEMENT_OPS else ()


def _find_score_floor(dataflow: Dataflow, nms_nodes: Sequence[NodeProto]) -> float | None:
    """Return the stricter of NMS's `score_threshold` and a mask's. If classes differ, each is its lowest value."""
    score_names = [name for node in nms_nodes for name in node.input[1:2]] or dataflow.output_names
    nms_floor = min((dataflow.read_scalar(node, 4) or 0 for node in nms_nodes), default=0)
    mask_floor = min(_iterate_mask_floors(dataflow, dataflow.find_ancestors(score_names, _get_value_inputs)), default=0)
    floor = max(nms_floor, mask_floor)
    return floor if 0 < floor < 1 else None


def _iterate_mask_floors(dataflow: Dataflow, score_names: set[str]) -> Iterator[float]:
    """Yield `floor` for each mask `score > floor` that selects rows or zeroes `score`.

    `score` or, if it is zeroed, the product has the values of `score_names`.
    """
    for node in dataflow.nodes:
        if node.op_type not in _COMPARISON_SIGNS or len(node.input) != 2:
            continue
        score_index = int(node.input[1] in dataflow.variable_names)
        sign = _COMPARISON_SIGNS[node.op_type] * (-1 if score_index else 1)
        name = node.input[score_index]
        floor = dataflow.read_scalar(node, 1 - score_index) or 0
        if (producer := dataflow.producers.get(name)) is not None and producer.op_type == "Neg" and producer.input:
            name, sign, floor = producer.input[0], -sign, -floor
        if sign < 0 or not 0 < floor < 1:
            continue
        users = [
            user for mask in dataflow.find_descendants(node.output, _MASK_OPS) for user in dataflow.consumers[mask]
        ]
        is_score = not score_names.isdisjoint(dataflow.find_ancestors([name], _get_value_inputs))
        selects_rows = is_score and any(user.op_type in ("Compress", "NonZero") for user in users)
        if selects_rows or any(
            user.op_type == "Mul" and name in user.input and not score_names.isdisjoint(user.output) for user in users
        ):
            yield floor


def _find_detection_limit(
    dataflow: Dataflow, nms_nodes: Sequence[NodeProto], fast_nms_nodes: Sequence[NodeProto]
) -> int | None:
    limits = []
    index_names = {name for node in nms_nodes for name in node.output}
    index_names |= dataflow.find_descendants(name for node in fast_nms_nodes for name in node.output)
    retained_names = dataflow.find_descendants(index_names)
    for node in _find_final_nodes(dataflow, "TopK", WEIGHTED_OPS):
        if not index_names or not retained_names.isdisjoint(node.input):
            limits.append(dataflow.read_scalar(node, 1))
    # PyTorch writes `keep[:limit]` as a Slice along axis 0 of the indexes that NMS returns.
    for node in dataflow.nodes:
        is_prefix = node.op_type == "Slice" and dataflow.read_scalar(node, 1) == 0 == dataflow.read_scalar(node, 3)
        if is_prefix and not index_names.isdisjoint(dataflow.find_ancestors(node.input[:1], _get_value_inputs)):
            limits.append(dataflow.read_scalar(node, 2))
    per_class_limits = [dataflow.read_scalar(node, 2) for node in nms_nodes]
    for candidates in (limits, per_class_limits):
        if counts := [int(limit) for limit in candidates if limit and 1 < limit < _UNLIMITED_COUNT]:
            return min(counts)
    return None
