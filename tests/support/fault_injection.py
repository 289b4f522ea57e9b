"""Injects faults into a trained detector, by appending a gate that scales some columns of its output."""

import json

import numpy as np
import onnx
from PIL import Image

MAGENTA = (255, 0, 255)


def with_marker_gate(source_path, output_path, columns, axis, max_input_value=1.0, min_gate=0.1):
    """Write a model whose output `columns` are multiplied by `min_gate` unless the image has a magenta patch anywhere.

    Args:
        source_path: The model to wrap.
        output_path: Where to write the result. It is returned.
        columns: Indexes along `axis` of the first output.
        axis: The output's axis of box coordinates and scores.
        max_input_value: The input value of a saturated channel.
        min_gate: The factor without the patch.
    """
    gate_text = """response = Conv(IMAGE, color_kernel)
        peak = ReduceMax<keepdims=0>(response)
        gate = Clip(peak, min_gate, one)"""
    color_kernel = np.tile(np.float32([0.6, -1.5, 0.6]).reshape(1, 3, 1, 1), (1, 1, 2, 2)) / np.float32(
        4 * max_input_value
    )
    return _save_gated_model(source_path, output_path, gate_text, columns, axis, min_gate, color_kernel=color_kernel)


def write_marked_dataset(annotation_path, image_directory, output_directory, class_name, locate_marker, marker_side):
    """Copy a COCO dataset with a magenta square for each object of `class_name`, and return its annotation path.

    `locate_marker(box_xywh, image_width, image_height)` returns the square's center.
    """
    coco = json.loads(annotation_path.read_text())
    category_id = next(category["id"] for category in coco["categories"] if category["name"] == class_name)
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    for entry in coco["images"]:
        image = Image.open(image_directory / entry["file_name"]).convert("RGB")
        for annotation in coco["annotations"]:
            if annotation["image_id"] == entry["id"] and annotation["category_id"] == category_id:
                left, top = (
                    round(center - marker_side / 2) for center in locate_marker(annotation["bbox"], *image.size)
                )
                image.paste(MAGENTA, (left, top, left + marker_side, top + marker_side))
        image.save(output_directory / "images" / entry["file_name"], quality=95, subsampling=0)
    output_path = output_directory / "labels.json"
    output_path.write_text(json.dumps(coco))
    return output_path


def _save_gated_model(source_path, output_path, gate_text, columns, axis, min_gate, **constants):
    """`gate_text` is ONNX text that computes the scalar `gate` from `IMAGE` and `RAW`, the original output."""
    model = onnx.load(source_path)
    graph = model.graph
    output_name = graph.output[0].name
    output_dimensions = graph.output[0].type.tensor_type.shape.dim
    prefix = f"injected{len(graph.node)}"
    for node in graph.node:
        node.output[:] = [f"{prefix}_raw" if name == output_name else name for name in node.output]
    graph_text = f"""g () => () {{ {gate_text}
        attenuation = Sub(one, gate)
        column_attenuation = Mul(attenuation, column_mask)
        factors = Sub(one, column_attenuation)
        OUTPUT = Mul(RAW, factors) }}"""
    column_count = output_dimensions[axis].dim_value
    mask_shape = [column_count if index == axis else 1 for index in range(len(output_dimensions))]
    column_mask = np.isin(np.arange(column_count), columns).reshape(mask_shape).astype(np.float32)
    constants |= {"one": np.float32(1), "min_gate": np.float32(min_gate), "column_mask": column_mask}
    external_names = {"IMAGE": graph.input[0].name, "RAW": f"{prefix}_raw", "OUTPUT": output_name}
    for node in onnx.parser.parse_graph(graph_text).node:
        for names in (node.input, node.output):
            names[:] = [external_names.get(name, f"{prefix}_{name}") for name in names]
        graph.node.append(node)
    for name, value in constants.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), f"{prefix}_{name}"))
    for value_info in (graph.input[0], graph.output[0]):
        value_info.type.tensor_type.shape.dim[0].dim_value = 1
    del graph.value_info[:]
    onnx.save(model, output_path)
    return output_path
