"""Damage one random convolution of an int8 copy of a model, and count how often the parity trace names it.

python benchmarks/parity.py MODEL DATA OUT [--trials 54] [--seed 0]

The trials alternate between the QDQ and QOperator forms. Every tensor and node of a copy is renamed.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from common import load_model, print_table
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType
from quantised import quantize_model

from auditor.adapters.model_file import ModelFile
from auditor.adapters.runtime.runner import Runner
from auditor.comparison.parity.divergence import trace_divergence
from auditor.core.images import read_image
from auditor.datasets import read_dataset

IMAGE_COUNT = 3
FORMS = {
    "QDQ, per channel": {"op_types_to_quantize": ["Conv"], "per_channel": True},
    "QDQ, per tensor": {},
    "QOperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "per_channel": True},
}


def zero_filters(weights, rng):
    weights[rng.permutation(len(weights))[: max(len(weights) // 4, 1)]] = 0
    return weights


DAMAGES = {
    "Weight scale × 1.5": ("weight_scale", lambda values, rng: values * 1.5),
    "Weight scale ÷ 4": ("weight_scale", lambda values, rng: values / 4),
    "Noise of half the weights' deviation": (
        "weights",
        lambda values, rng: values + rng.normal(0, values.std() / 2, values.shape),
    ),
    "Weights shuffled": ("weights", lambda values, rng: rng.permutation(values.ravel()).reshape(values.shape)),
    "A quarter of the filters zeroed": ("weights", zero_filters),
    "Weights rounded to 3 bits": ("weights", lambda values, rng: np.round(values / 32) * 32),
    "Bias zeroed": ("bias", lambda values, rng: values * 0),
    "Output scale × 16": ("output_scale", lambda values, rng: values * 16),
    "Output scale ÷ 8": ("output_scale", lambda values, rng: values / 8),
}


def find_parameter_names(graph, node):
    if node.op_type == "QLinearConv":
        return dict(
            zip(("weights", "weight_scale", "output_scale", "bias"), np.take(node.input, [3, 4, 6, 8]), strict=True)
        )
    producers = {name: other for other in graph.node for name in other.output}
    (quantizer,) = (other for other in graph.node if node.output[0] in other.input)
    weights, weight_scale = producers[node.input[1]].input[:2]
    bias = producers[node.input[2]].input[0]
    return {"weights": weights, "weight_scale": weight_scale, "output_scale": quantizer.input[1], "bias": bias}


def damage_layer(graph, node, damage_name, rng):
    parameter, edit_values = DAMAGES[damage_name]
    name = find_parameter_names(graph, node)[parameter]
    (tensor,) = (tensor for tensor in graph.initializer if tensor.name == name)
    original = numpy_helper.to_array(tensor)
    values = edit_values(original.astype(np.float64), rng)
    if original.dtype == np.int8:
        values = np.clip(np.round(values), -127, 127)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values, original.dtype), name))


def rename_graph(graph):
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}
    for tensor in graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"t{len(names)}")
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        for field in (node.input, node.output):
            field[:] = [names.setdefault(name, f"t{len(names)}") for name in field]
    del graph.value_info[:]


def list_named_layers(model, path, images):
    copy = replace(model, runner=Runner(ModelFile.from_path(path), model.runner.device))
    trace = trace_divergence(model, copy, images)
    steps = [] if trace.is_widespread else [entry.step for entry in trace.divergences]
    return [step.pair.second.name if step.is_layer else step.tested_name for step in steps]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--trials", type=int, default=54)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    model = load_model(arguments.model)
    samples = read_dataset(arguments.data).samples

    def draw_images():
        return [read_image(samples[index].path) for index in rng.choice(len(samples), IMAGE_COUNT, replace=False)]

    paths = [arguments.out / f"healthy-{index}.onnx" for index in range(len(FORMS))]
    for path, (form, options) in zip(paths, FORMS.items(), strict=True):
        if not path.exists():
            quantize_model(arguments.model, samples, path, **options)
        print(f"{form}, undamaged: {list_named_layers(model, path, draw_images()) or 'nothing is named'}")
    counts = {name: Counter() for name in DAMAGES}
    for trial in range(arguments.trials):
        damage_name = list(DAMAGES)[trial // len(paths) % len(DAMAGES)]
        copy = onnx.load(paths[trial % len(paths)])
        rename_graph(copy.graph)
        layers = [node for node in copy.graph.node if node.op_type in ("Conv", "QLinearConv")]
        node = layers[rng.integers(len(layers))]
        damage_layer(copy.graph, node, damage_name, rng)
        onnx.save(copy, arguments.out / "damaged.onnx")
        names = list_named_layers(model, arguments.out / "damaged.onnx", draw_images())
        outcome = (
            "none" if not names else "only" if names == [node.name] else "first" if names[0] == node.name else "other"
        )
        counts[damage_name][outcome] += 1
        if outcome != "only":
            print(f"Trial {trial}, {damage_name} in {node.name}: {names}")
    print_table(
        ("Damage", "Only that layer", "That layer first", "Another first", "None named"),
        [(name, *(count[key] for key in ("only", "first", "other", "none"))) for name, count in counts.items()],
    )


if __name__ == "__main__":
    main()
