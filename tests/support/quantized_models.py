"""A small residual classifier, its quantized copies, and images that it labels itself."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static

from auditor.adapters.recipe import ClassificationDecoderConfig, PreprocessingConfig, Recipe
from support.toy_models import save_image, save_model

CLASS_NAMES = ("a", "b", "c")
LAYER_NAMES = ("stem", "left", "right", "merge", "head")
RECIPE = Recipe(
    name="custom",
    names=CLASS_NAMES,
    input=PreprocessingConfig(mean=(128, 128, 128), std=(64, 64, 64), resize="stretch"),
    output=ClassificationDecoderConfig(activation="softmax"),
)
_GRAPH = """classifier (float[1,3,32,32] image) => (float[1,3] logits) {
    [stem] stem_output = Conv<strides=[2,2]>(image, stem_weights, stem_bias)
    features = Relu(stem_output)
    [left] left_output = Conv<pads=[1,1,1,1]>(features, left_weights, left_bias)
    [right] right_output = Conv<pads=[1,1,1,1]>(features, right_weights, right_bias)
    gate = Sigmoid(right_output)
    gated = Mul(left_output, gate)
    residual = Add(gated, features)
    [merge] merge_output = Conv(residual, merge_weights, merge_bias)
    merged = Relu(merge_output)
    pooled = GlobalAveragePool(merged)
    flat = Flatten(pooled)
    [head] logits = Gemm(flat, head_weights, head_bias)
}"""
_WEIGHT_SHAPES = ((8, 3, 3, 3), (8, 8, 3, 3), (8, 8, 3, 3), (16, 8, 1, 1), (16, 3))
_STATIC_OPTIONS = {
    "qdq": {"per_channel": True},
    "qoperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}


def save_residual_classifier(path, seed=0, edit_weights=lambda name, weights: weights):
    rng = np.random.default_rng(seed)
    initializers = {}
    for name, shape in zip(LAYER_NAMES, _WEIGHT_SHAPES, strict=True):
        is_matrix = len(shape) == 2
        weights = rng.normal(0, 2 if is_matrix else (2 / np.prod(shape[1:])) ** 0.5, shape)
        initializers[f"{name}_weights"] = edit_weights(name, weights - is_matrix * weights.mean(axis=0))
        initializers[f"{name}_bias"] = rng.normal(0, 0.1, shape[is_matrix])
    return save_model(path, _GRAPH, **initializers)


def make_images(count=18):
    rng = np.random.default_rng(0)
    textures = rng.integers(-40, 41, (count, 8, 8, 3)) + rng.integers(40, 216, (count, 1, 1, 3))
    return textures.repeat(4, axis=1).repeat(4, axis=2).astype(np.uint8)


def preprocess_image(pixels):
    return {"image": ((pixels.astype(np.float32) - 128) / 64).transpose(2, 0, 1)[None]}


def build_model_function(model_path):
    """Return a function that runs the file with onnxruntime alone, and gives logits."""
    session = onnxruntime.InferenceSession(model_path)
    return lambda images: [session.run(None, preprocess_image(pixels))[0][0] for pixels in images]


def write_self_labeled_images(directory, model_path):
    images = make_images()
    for index, logits in enumerate(build_model_function(model_path)(images)):
        save_image(directory / CLASS_NAMES[logits.argmax()] / f"{index}.png", images[index])
    return directory


class _CalibrationInputs(CalibrationDataReader):
    def __init__(self):
        self._inputs = map(preprocess_image, make_images())

    def get_next(self):
        return next(self._inputs, None)


def convert_model(model_path, output_path, form):
    """Write the model in the form `qdq`, `qoperator`, `dynamic`, `float16` or `fused`."""
    if form in _STATIC_OPTIONS:
        quantize_static(onnx.load(model_path), output_path, _CalibrationInputs(), **_STATIC_OPTIONS[form])
    elif form == "dynamic":
        quantize_dynamic(onnx.load(model_path), output_path, weight_type=QuantType.QUInt8)
    elif form == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(model_path)), output_path)
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(output_path)
        onnxruntime.InferenceSession(model_path, options)
    return output_path


def edit_initializer(path, name, edit_values):
    model = onnx.load(path)
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    values = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(edit_values(values), values.dtype), name))
    onnx.save(model, path)


def anonymize_graph(path):
    """Rename every node and intermediate tensor."""
    model = onnx.load(path)
    graph = model.graph
    new_names = {name: f"t{index}" for index, name in enumerate(name for node in graph.node for name in node.output)}
    new_names.update((value.name, value.name) for value in graph.output)
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names[name] for name in node.output]
    graph.ClearField("value_info")
    onnx.save(model, path)
