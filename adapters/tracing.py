"""Traces a NumPy function of one query into an ONNX graph over a batch of queries.

Decoders, perturbations and scorers are written once, in NumPy, for a single query. Called with `TracedArray` arguments,
they emit ONNX nodes through NumPy's dispatch protocols. Every tensor in the graph has one more leading axis than the
array that it stands for: the batch, or length 1 where all queries share the value.

Only ranks are fixed in the graph, except by `reshape`. The operators all have CUDA kernels at `_OPSET`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from auditor.core.arrays import Array

ArrayFunction = Callable[[Mapping[str, Array]], Sequence[Array]]

_OPSET = 17
_IR_VERSION = 8
_END_OF_AXIS = np.iinfo(np.int64).max
_UFUNC_OPERATORS: dict[np.ufunc, str] = {
    np.absolute: "Abs",
    np.add: "Add",
    np.cos: "Cos",
    np.divide: "Div",
    np.exp: "Exp",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.isnan: "IsNaN",
    np.less: "Less",
    np.logical_and: "And",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.negative: "Neg",
    np.power: "Pow",
    np.rint: "Round",
    np.sin: "Sin",
    np.sqrt: "Sqrt",
    np.subtract: "Sub",
    np.tanh: "Tanh",
}


def trace_function(function: ArrayFunction, examples: Mapping[str, Array], batched_names: Sequence[str]) -> bytes:
    """Return a serialized ONNX model that applies `function` to each query of a batch.

    Args:
        function: Maps named arrays to a sequence of arrays, with no branch on their values.
        examples: One query's arrays. The graph's inputs take their names.
        batched_names: The inputs whose leading axis is the batch size. That of the others is the batch size or 1.
            If there is any such input, every output is expanded to the batch size.
    """
    graph = _GraphBuilder(batched_names)
    with np.errstate(all="ignore"):
        arguments: dict[str, Any] = {name: graph.add_input(name, example) for name, example in examples.items()}
        results: Sequence[Any] = function(arguments)
    for result in results:
        graph.add_output(result)
    return graph.serialize()


class TracedArray(NDArrayOperatorsMixin):
    """A tensor of the graph under construction. NumPy computes its shape and dtype on `example`."""

    def __init__(self, graph: _GraphBuilder, name: str, example: Any, has_batch: bool) -> None:
        self.graph = graph
        self.name = name
        self.example: Any = np.asarray(example)
        self.has_batch = has_batch
        """True if the leading axis is known to be the batch size. Otherwise it may also be 1."""
        self.shape = self.example.shape
        self.ndim = self.example.ndim
        self.dtype = self.example.dtype
        self.size = self.example.size

    def __len__(self) -> int:
        return len(self.example)

    def __bool__(self) -> bool:
        raise TypeError("a traced function cannot branch on the values of an array")

    def __array__(self, *arguments: object, **options: object) -> Array:
        raise TypeError("a traced array has no values to convert")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in _UFUNC_OPERATORS or method != "__call__" or options:
            return NotImplemented
        example = ufunc(*map(_get_example, operands))
        dtype = np.result_type(*map(_get_example, operands))
        if ufunc is np.matmul and min(np.ndim(_get_example(operand)) for operand in operands) < 2:
            raise TypeError("a traced matrix product needs operands of rank 2 or more")
        inputs = [self.graph.align(operand, dtype, example.ndim) for operand in operands]
        return self.graph.add_node(_UFUNC_OPERATORS[ufunc], inputs, example)

    def __array_function__(self, function: Any, types: object, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return self._select(*arguments)
        if function is np.concatenate:
            return self._concatenate(*arguments, **options)
        return NotImplemented

    def __getitem__(self, key: Any) -> TracedArray:
        """Index with slices, integers and None, or along axis 0 with a traced vector of indexes."""
        if isinstance(key, TracedArray):
            indexes = self.graph.expand_batch(key[:, None].astype(np.int64))
            inputs = [self.graph.expand_batch(self), indexes]
            return self.graph.add_node("GatherND", inputs, self.example[key.example], batch_dims=1)
        parts = key if isinstance(key, tuple) else (key,)
        result = self
        axis = 0
        for part in parts:
            example = result.example[(slice(None),) * axis + (part,)]
            if part is None:
                result = self.graph.add_node("Unsqueeze", [result, [axis + 1]], example)
            elif isinstance(part, int):
                result = self.graph.add_node("Gather", [result, part], example, axis=axis + 1)
                continue
            elif part != slice(None):
                if part.step is not None:
                    raise TypeError("a traced slice cannot have a step")
                bounds = [[part.start or 0], [_END_OF_AXIS if part.stop is None else part.stop], [axis + 1]]
                result = self.graph.add_node("Slice", [result, *bounds], example)
            axis += 1
        return result

    @property
    def T(self) -> TracedArray:  # noqa: N802
        return self.graph.add_node("Transpose", [self], self.example.T, perm=[0, *range(self.ndim, 0, -1)])

    def reshape(self, *shape: int) -> TracedArray:
        example = self.example.reshape(shape)
        return self.graph.add_node("Reshape", [self, [0, *example.shape]], example)

    def ravel(self) -> TracedArray:
        return self.reshape(-1)

    def astype(self, dtype: DTypeLike, **layout_options: object) -> TracedArray:
        if self.dtype == dtype:
            return self
        return self.graph.add_node("Cast", [self], self.example.astype(dtype), to=_get_onnx_type(dtype))

    def max(self, axis: int, keepdims: bool = False) -> TracedArray:
        axes = [normalize_axis_index(axis, self.ndim) + 1]
        example = self.example.max(axis, keepdims=keepdims)
        return self.graph.add_node("ReduceMax", [self], example, axes=axes, keepdims=keepdims)

    def sum(self, axis: int, keepdims: bool = False) -> TracedArray:
        axes = [normalize_axis_index(axis, self.ndim) + 1]
        example = self.example.sum(axis, keepdims=keepdims)
        return self.graph.add_node("ReduceSum", [self, axes], example, keepdims=keepdims)

    def _select(self, condition: Any, *branches: Any) -> TracedArray:
        example = np.where(*map(_get_example, (condition, *branches)))
        inputs = [self.graph.align(branch, example.dtype, example.ndim) for branch in branches]
        return self.graph.add_node("Where", [self.graph.align(condition, np.bool_, example.ndim), *inputs], example)

    def _concatenate(self, arrays: Sequence[TracedArray], axis: int = 0) -> TracedArray:
        example = np.concatenate([array.example for array in arrays], axis)
        inputs = [array.astype(example.dtype) for array in arrays]
        if any(array.has_batch for array in inputs):
            inputs = [self.graph.expand_batch(array) for array in inputs]
        return self.graph.add_node("Concat", inputs, example, axis=normalize_axis_index(axis, example.ndim) + 1)


class _GraphBuilder:
    def __init__(self, batched_names: Sequence[str]) -> None:
        self._graph = onnx.GraphProto(name="traced")
        self._batched_names = batched_names

    def add_input(self, name: str, example: Array) -> TracedArray:
        shape = [None] * (example.ndim + 1)
        self._graph.input.append(onnx.helper.make_tensor_value_info(name, _get_onnx_type(example.dtype), shape))
        return TracedArray(self, name, example, has_batch=name in self._batched_names)

    def add_output(self, array: TracedArray) -> None:
        self._graph.output.append(onnx.ValueInfoProto(name=self.expand_batch(array).name))

    def add_node(self, operator: str, inputs: Sequence[Any], example: Any, **attributes: Any) -> TracedArray:
        """Inputs that are not traced become constants as they are, with no leading axis."""
        names = [value.name if isinstance(value, TracedArray) else self._add_constant(value) for value in inputs]
        has_batch = any(value.has_batch for value in inputs if isinstance(value, TracedArray))
        return TracedArray(self, self._append_node(operator, names, **attributes), example, has_batch)

    def align(self, operand: Any, dtype: DTypeLike, rank: int) -> Any:
        """Cast an operand, and give a traced one the result's rank, so that its leading axis meets the others'."""
        if not isinstance(operand, TracedArray):
            return np.asarray(operand, dtype)
        return operand.astype(dtype)[(None,) * (rank - operand.ndim)]

    def expand_batch(self, array: TracedArray) -> TracedArray:
        if array.has_batch or not self._batched_names:
            return array
        batch_size = self._append_node("Shape", self._batched_names[:1], end=1)
        shape = self._append_node("Concat", [batch_size, self._add_constant(np.ones(array.ndim, np.int64))], axis=0)
        return TracedArray(self, self._append_node("Expand", [array.name, shape]), array.example, has_batch=True)

    def serialize(self) -> bytes:
        opsets = [onnx.helper.make_opsetid("", _OPSET)]
        model = onnx.helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _append_node(self, operator: str, input_names: Sequence[str], **attributes: Any) -> str:
        name = f"#{operator}_{len(self._graph.node)}"
        self._graph.node.append(onnx.helper.make_node(operator, input_names, [name], **attributes))
        return name

    def _add_constant(self, value: Any) -> str:
        name = f"#constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def _get_example(operand: Any) -> Any:
    return operand.example if isinstance(operand, TracedArray) else operand


def _get_onnx_type(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
