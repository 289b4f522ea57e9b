"""Traced graphs against NumPy, query by query."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import model_families

from auditor.adapters.recipe import DenseDecoderConfig
from auditor.adapters.recipe_io import load_builtin_recipes
from auditor.adapters.tracing import trace_function

FUNCTIONS = {
    "broadcast_across_ranks": lambda matrix, shared, indexes: matrix[0] * 2 + shared,
    "constant_of_higher_rank": lambda matrix, shared, indexes: matrix[:, 1] - np.ones((2, 1, 3), np.float32),
    "slices_and_new_axes": lambda matrix, shared, indexes: matrix[1:, None, :-1],
    "negative_index": lambda matrix, shared, indexes: matrix[:, -1],
    "matrix_product": lambda matrix, shared, indexes: shared @ matrix.T,
    "gather": lambda matrix, shared, indexes: shared.T[indexes],
    "concatenate_with_shared": lambda matrix, shared, indexes: np.concatenate([shared, matrix], axis=-1),
    "only_shared": lambda matrix, shared, indexes: shared,
    "reductions": lambda matrix, shared, indexes: matrix.max(axis=0, keepdims=True).sum(axis=-1),
    "select_with_scalar": lambda matrix, shared, indexes: np.where(matrix > shared, 1, matrix),
    "reshape_and_cast": lambda matrix, shared, indexes: np.rint(matrix * 9).reshape(2, -1).astype(np.uint8),
}
DENSE_FAMILIES = [
    name
    for name, family in model_families.DETECTOR_FAMILIES.items()
    if isinstance(load_builtin_recipes()[family.recipe].output, DenseDecoderConfig)
]


def run_graph(model_bytes, inputs):
    return ort.InferenceSession(model_bytes, providers=["CPUExecutionProvider"]).run(None, inputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_traced_function_equals_numpy_for_each_query(name):
    generator = np.random.default_rng(0)
    inputs = {
        "matrix": generator.random((5, 3, 4), np.float32),
        "shared": generator.random((1, 3, 4), np.float32),
        "indexes": generator.integers(0, 4, (5, 2)),
    }
    examples = {input_name: array[0] for input_name, array in inputs.items()}

    model_bytes = trace_function(lambda arrays: [FUNCTIONS[name](**arrays)], examples, ["matrix", "indexes"])
    (actual,) = run_graph(model_bytes, inputs)

    expected = np.stack(
        [FUNCTIONS[name](inputs["matrix"][index], inputs["shared"][0], inputs["indexes"][index]) for index in range(5)]
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("function", [np.arcsinh, np.sort, np.asarray, bool, lambda array: array[::2]])
def test_unsupported_operation_raises_type_error(function):
    with pytest.raises(TypeError):
        trace_function(lambda arrays: [function(arrays["x"])], {"x": np.zeros(4, np.float32)}, ["x"])


@pytest.mark.parametrize("family_name", DENSE_FAMILIES)
def test_traced_decoder_equals_numpy_on_random_outputs(family_name, tmp_path):
    family = model_families.DETECTOR_FAMILIES[family_name]
    model = model_families.identify_file(family.save(tmp_path / "model.onnx"), recipe=family.recipe).model
    transform, examples = model.run_image(model_families.draw_rectangles(0)[0])
    generator = np.random.default_rng(0)
    batch = {name: generator.random((3, *array.shape)).astype(array.dtype) for name, array in examples.items()}

    def decode_outputs(outputs):
        proposals = model.decoder(outputs, transform.input_size)
        return [proposals.boxes_xyxy, proposals.objectness, proposals.class_scores]

    model_bytes = trace_function(decode_outputs, examples, list(examples))
    actual = run_graph(model_bytes, batch)

    assert not {node.op_type for node in onnx.load_from_string(model_bytes).graph.node} & {"If", "Loop"}
    for index in range(3):
        expected = decode_outputs({name: array[index] for name, array in batch.items()})
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_array[index], expected_array, rtol=1e-4, atol=1e-3)
