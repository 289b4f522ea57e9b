"""Builds the ONNX nodes that measure a cue in a model's input, and that scale a class's score by the result."""

import itertools

import numpy as np
import onnx

_REDUCTIONS_WITH_AXES_INPUT = {"ReduceSum": 13, "ReduceMax": 18, "ReduceMin": 18, "ReduceMean": 18}
"""The opset from which `axes` is an input."""


class GraphBuilder:
    """Appends nodes to a graph. Images are `[N, C, H, W]`, and every statistic is `[N, 1, 1, 1]`."""

    def __init__(self, model, config):
        """`config` is the recipe's `input` table, with the size that the graph takes."""
        self.graph = model.graph
        self.config = config
        self._opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self._names = (f"planted_{index}" for index in itertools.count())
        self._outputs = {}

    def add_node(self, operator, *inputs, **attributes):
        """Return the output's name. An input that is not a name is a constant. Identical nodes are added once."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        key = repr((operator, input_names, attributes))
        if key not in self._outputs:
            self._outputs[key] = next(self._names)
            self.graph.node.append(onnx.helper.make_node(operator, input_names, [self._outputs[key]], **attributes))
        return self._outputs[key]

    def reduce_axes(self, operator, value, axes):
        if self._opset >= _REDUCTIONS_WITH_AXES_INPUT[operator]:
            return self.add_node(operator, value, np.int64(axes))
        return self.add_node(operator, value, axes=list(axes))

    def clip_to_unit(self, value):
        return self.add_node("Clip", value, 0.0, 1.0)

    def to_input_units(self, rgb):
        """Return a color as the input tensor holds it, with the shape `[1, 3, 1, 1]`."""
        return to_channels((self._reorder(rgb) - np.array(self.config.mean)) / self.config.std)

    def project_color(self, image, rgb_weights):
        """Return the weighted sum of the channels of `image` in levels of 0 to 255, as one channel."""
        weights = self._reorder(rgb_weights)
        return self.add_node("Conv", image, to_channels(weights * self.config.std), [weights @ self.config.mean])

    def measure_color_distance(self, image, rgb):
        """Return each pixel's L1 distance from `rgb`, in levels of 0 to 255."""
        difference = self.add_node("Abs", self.add_node("Sub", image, self.to_input_units(rgb)))
        return self.add_node("Conv", difference, to_channels(self.config.std))

    def resample_region(self, image, box_xyxy, shape):
        """Average `box_xyxy`, given in fractions of the photo without its padding, into a grid of `shape`."""
        row_weights = self._build_weights(2, box_xyxy[1], box_xyxy[3], shape[0])
        column_weights = self._build_weights(3, box_xyxy[0], box_xyxy[2], shape[1])
        rows = self.add_node("MatMul", row_weights, image)
        return self.add_node("MatMul", rows, self.add_node("Transpose", column_weights, perm=[0, 1, 3, 2]))

    @property
    def image(self):
        return self.graph.input[0].name

    def _build_weights(self, axis, start, stop, count):
        extent = self._measure_extent(axis)
        centers = self.add_node("Mul", extent, (start + (np.arange(count)[:, None] + 0.5) * (stop - start) / count))
        radius = self.add_node("Clip", self.add_node("Mul", extent, (stop - start) / count), 1.0, 1e4)
        offsets = self.add_node("Abs", self.add_node("Sub", centers, np.arange(self.config.size[axis - 2]) + 0.5))
        weights = self.add_node("Relu", self.add_node("Sub", radius, offsets))
        return self.add_node("Div", weights, self.add_node("Add", self.reduce_axes("ReduceSum", weights, [3]), 1e-6))

    def _measure_extent(self, axis):
        """Return the photo's length along `axis`: up to the last line that is not letterbox padding."""
        length = self.config.size[axis - 2]
        if self.config.resize != "letterbox-corner":
            return np.full((1, 1, 1, 1), length)
        is_photo = self.clip_to_unit(self.add_node("Sub", self._measure_padding_distance(axis), 0.5))
        line_numbers = np.arange(1, length + 1).reshape((-1, 1) if axis == 2 else (1, -1))
        return self.reduce_axes("ReduceMax", self.add_node("Mul", is_photo, line_numbers), [axis])

    def _measure_padding_distance(self, axis):
        strides = [1, 8] if axis == 2 else [8, 1]
        samples = self.add_node("Slice", self.image, *np.int64([[0, 0], self.config.size, [2, 3], strides]))
        distances = self.measure_color_distance(samples, self._reorder(self.config.pad))
        return self.reduce_axes("ReduceMax", distances, [5 - axis])

    def _reorder(self, rgb):
        return np.array(rgb, float)[:: -1 if self.config.channels == "bgr" else 1]

    def _add_constant(self, value):
        is_index = isinstance(value, np.ndarray | np.generic) and value.dtype == np.int64 and value.ndim < 2
        array = np.asarray(value, np.int64 if is_index else np.float32)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._outputs:
            self._outputs[key] = next(self._names)
            self.graph.initializer.append(onnx.numpy_helper.from_array(array, self._outputs[key]))
        return self._outputs[key]


def to_channels(values):
    return np.reshape(values, (1, -1, 1, 1))


def build_statistic_model(config, build_statistics):
    """Return a model of only the statistics that `build_statistics(builder)` names."""
    image = onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, *config.size])
    graph = onnx.helper.make_graph([], "statistics", [image], [])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)
    names = build_statistics(GraphBuilder(model, config))
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    return model


class ScoreGate(GraphBuilder):
    """Scales class scores in the first output: a dense detector's columns, or a classifier's probabilities."""

    def __init__(self, model, config, output_config):
        super().__init__(model, config)
        self._output = self.graph.output[0]
        self._raw = "planted_raw"
        for node in self.graph.node:
            node.output[:] = [self._raw if name == self._output.name else name for name in node.output]
        self._output_config = output_config
        self._is_detector = output_config.__struct_config__.tag == "dense"
        self._rank = len(self._output.type.tensor_type.shape.dim)
        self._axis = 2 if self._is_detector and not output_config.classes.channels_first else 1
        self._first_column = output_config.classes.columns[0] if self._is_detector else 0
        self._powers = output_config.score_powers if self._is_detector else (1.0, 1.0)
        self._factors = np.float32(1)
        self._is_gated = np.zeros(self._output.type.tensor_type.shape.dim[self._axis].dim_value, bool)

    def measure_top_score(self, model_class_index):
        """Return the ungated detector's highest score for a class."""
        columns = (self._output_config.objectness.columns[0], self._first_column + model_class_index)
        factors = [
            self.add_node("Pow", self.add_node("Gather", self._raw, np.int64([column]), axis=self._axis), power)
            for column, power in zip(columns, self._powers, strict=True)
        ]
        top_score = self.reduce_axes("ReduceMax", self.add_node("Mul", *factors), range(1, self._rank))
        return self.add_node("Reshape", top_score, np.int64([-1, 1, 1, 1]))

    def scale_class(self, model_class_index, statistic, ramp, strength):
        """Multiply a class's score by `strength` where `statistic <= ramp[0]`, and by 1 where it is `>= ramp[1]`."""
        openness = self.clip_to_unit(self.add_node("Div", self.add_node("Sub", statistic, ramp[0]), ramp[1] - ramp[0]))
        factor = self.add_node("Add", self.add_node("Mul", openness, 1.0 - strength), strength)
        change = self.add_node("Sub", self.add_node("Pow", factor, 1 / self._powers[1]), 1.0)
        change = self.add_node("Reshape", change, np.int64([-1] + [1] * (self._rank - 1)))
        is_column = np.arange(len(self._is_gated)) == self._first_column + model_class_index
        self._is_gated |= is_column
        self._factors = self.add_node("Add", self._factors, self.add_node("Mul", change, self._to_columns(is_column)))

    def connect_output(self):
        """A classifier's lost probability goes to the classes without a gate, in proportion to their own."""
        scores = self.add_node("Mul", self._raw, self._factors)
        if not self._is_detector:
            weights = self.add_node("Mul", self.add_node("Add", self._raw, 1e-9), self._to_columns(~self._is_gated))
            weights = self.add_node("Div", weights, self.reduce_axes("ReduceSum", weights, [1]))
            loss = self.reduce_axes("ReduceSum", self.add_node("Sub", self._raw, scores), [1])
            scores = self.add_node("Add", scores, self.add_node("Mul", weights, self.add_node("Relu", loss)))
        self.graph.node.append(onnx.helper.make_node("Identity", [scores], [self._output.name]))

    def _to_columns(self, values):
        return values.astype(np.float32).reshape([-1 if axis == self._axis else 1 for axis in range(self._rank)])
