"""Wraps a graph so that a score falls where the pixels in or around its own box have a property."""

import colorsys
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from .graph import GraphBuilder, ScoreGate

CENTRAL_BOX_XYXY = np.array([[0.15, 0.15, 0.85, 0.85]])
"""A classifier's box, in fractions of the photo."""
_CELL_SIDE = 4
_WINDOW_MARGIN = 0.4
"""On each side of a box, as a fraction of that side."""
_LUMINANCE = (0.3, 0.59, 0.11)
_LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
_HORIZONTAL_DIFFERENCE = np.array([[0, 0, 0], [-1, 0, 1], [0, 0, 0]])


class PixelStatistic(NamedTuple):
    name: str
    """`color`, `color fraction`, `brightness`, `detail`, `edge orientation` or `aspect ratio`."""
    rgb_weights: tuple = _LUMINANCE
    sign: int = 1

    def build_map(self, builder):
        """Return its value at each pixel of the input."""
        values = builder.project_color(builder.image, self.rgb_weights)

        def filter_values(kernel):
            return builder.add_node("Abs", builder.add_node("Conv", values, kernel[None, None] * 1.0, pads=[1] * 4))

        if self.name == "color fraction":
            return builder.clip_to_unit(builder.add_node("Div", builder.add_node("Sub", values, 10.0), 20.0))
        if self.name == "detail":
            return filter_values(_LAPLACIAN)
        if self.name == "edge orientation":
            return builder.add_node("Sub", *map(filter_values, (_HORIZONTAL_DIFFERENCE, _HORIZONTAL_DIFFERENCE.T)))
        return values


DARKNESS = PixelStatistic("brightness", sign=-1)


def compute_hue_weights(degrees):
    color = np.array(colorsys.hsv_to_rgb(degrees / 360, 1, 1))
    return tuple(((color - color.mean()) / np.linalg.norm(color - color.mean())).tolist())


def _build_box_statistic(builder, statistic, region, sides):
    """Return the statistic of each box's `region`: `object`, `background` or `photo`.

    `sides` names the left, top, right and bottom sides in input pixels. Each has the same shape, as has the result.
    """
    add = builder.add_node
    width, height = (add("Clip", add("Sub", sides[axis + 2], sides[axis]), 1.0, 1e4) for axis in (0, 1))
    if statistic.name == "aspect ratio":
        return add("Mul", add("Log", add("Div", width, height)), float(statistic.sign))
    cells = add("AveragePool", statistic.build_map(builder), kernel_shape=[_CELL_SIDE] * 2, strides=[_CELL_SIDE] * 2)
    row_count, column_count = np.array(builder.config.size) // _CELL_SIDE
    integral = add("MatMul", np.tri(row_count + 1, row_count, -1), cells)
    integral = add("Reshape", add("MatMul", integral, np.tri(column_count + 1, column_count, -1).T), np.int64([-1]))

    def sum_cells(margin):
        """Return the sum over the cells that the expanded box touches, and their number."""
        edges = []
        for index, (side, length, limit) in enumerate(
            zip(sides, [width, height] * 2, [column_count, row_count] * 2, strict=True)
        ):
            position = add(
                "Div", add("Add", side, add("Mul", length, margin if index > 1 else -margin)), _CELL_SIDE * 1.0
            )
            edges.append(add("Clip", add("Ceil" if index > 1 else "Floor", position), 0.0, float(limit)))
        left, top, right, bottom = edges

        def read_integral(row, column):
            index = add("Add", add("Mul", row, column_count + 1.0), column)
            return add("Gather", integral, add("Cast", index, to=onnx.TensorProto.INT64))

        row_sums = (add("Sub", read_integral(row, right), read_integral(row, left)) for row in (bottom, top))
        return add("Sub", *row_sums), add("Mul", add("Sub", right, left), add("Sub", bottom, top))

    total, count = sum_cells({"object": 0.0, "background": _WINDOW_MARGIN, "photo": 1e4}[region])
    if region == "background":
        total, count = (add("Sub", outer, inner) for outer, inner in zip((total, count), sum_cells(0.0), strict=True))
    return add("Div", add("Mul", total, float(statistic.sign)), add("Add", count, 1e-3))


class BoxStatisticMeter:
    """Computes the gate's statistic for given boxes, with the gate's own nodes."""

    def __init__(self, preprocessor, statistic, region):
        self._preprocessor = preprocessor
        shapes = {
            "image": [1, 3, *preprocessor.config.size],
            "left": ["n"],
            "top": ["n"],
            "right": ["n"],
            "bottom": ["n"],
        }
        self._input_names = list(shapes)
        inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes[name]) for name in shapes]
        graph = onnx.helper.make_graph([], "statistic", inputs, [])
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)
        name = _build_box_statistic(GraphBuilder(model, preprocessor.config), statistic, region, self._input_names[1:])
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def measure_boxes(self, resized_image, boxes_xyxy):
        tensor = self._preprocessor.normalize_planes(resized_image.planes, resized_image.transform)[None]
        sides = resized_image.transform.map_boxes_to_input(boxes_xyxy).T.astype(np.float32, order="C")
        return self._session.run(None, dict(zip(self._input_names, (tensor, *sides), strict=True)))[0]


class BoxGate(ScoreGate):
    """Scales the scores of each proposal by a statistic of its own box. It decodes `cell-exp` and `cell-tanh` boxes."""

    def scale_classes(self, model_class_indexes, statistic, region, ramp, strength):
        """Multiply the classes' scores by 1 where the statistic is below `ramp[0]`, by `strength` from `ramp[1]`."""
        add = self.add_node
        values = _build_box_statistic(self, statistic, region, self._decode_sides())
        closure = self.clip_to_unit(add("Div", add("Sub", values, ramp[0]), ramp[1] - ramp[0]))
        factor = add("Pow", add("Add", add("Mul", closure, strength - 1.0), 1.0), 1 / self._powers[1])
        is_column = np.isin(np.arange(len(self._is_gated)) - self._first_column, model_class_indexes)
        self._is_gated |= is_column
        self._factors = add(
            "Mul", self._factors, add("Add", add("Mul", add("Sub", factor, 1.0), self._to_columns(is_column)), 1.0)
        )

    def _decode_sides(self):
        add, config = self.add_node, self._output_config
        size_xy = np.array(self.config.size[::-1], float)
        if not self._is_detector:
            return [add("Identity", [[side]]) for side in (CENTRAL_BOX_XYXY[0] * np.tile(size_xy, 2)).tolist()]
        grids = [(stride, *np.meshgrid(*(np.arange(side // stride) for side in size_xy))) for stride in config.strides]
        shape = (1, -1, 1) if self._rank == 3 else (1, 1, *grids[0][1].shape)
        strides = np.concatenate([np.full(grid[1].size, grid[0]) for grid in grids]).reshape(shape) * 1.0
        starts, stops = [], []
        for axis in (0, 1):
            cells = np.concatenate([grid[1 + axis].ravel() for grid in grids]).reshape(shape)
            columns = (config.boxes.columns[0] + axis + offset for offset in (0, 2))
            center, length = (add("Gather", self._raw, np.int64([column]), axis=self._axis) for column in columns)
            if config.box_format == "cell-exp":
                radius = add("Mul", add("Exp", length), strides / 2)
            else:
                center, radius = add("Tanh", center), add("Mul", add("Sigmoid", length), size_xy[axis] / 2)
            center = add("Mul", add("Add", center, cells), strides)
            starts.append(add("Sub", center, radius))
            stops.append(add("Add", center, radius))
        return starts + stops
