"""Permuting a model's weights, for the weight randomization test."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from auditor.adapters.external_data import inline_external_data
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.graph.network import Network
from auditor.adapters.graph.nodes import RESHAPE_OPS
from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.runtime.runner import Runner

_WEIGHT_CONVERSION_OPS = RESHAPE_OPS | {"Cast", "DequantizeLinear", "QuantizeLinear", "Transpose"}
_MAX_SINGLE_FILE_BYTES = 2**30


def build_randomized_model(model: AnyModel, output_directory: Path, seed: int) -> AnyModel:
    """Return a copy of `model`, written into `output_directory`, with the weights of each filter permuted.

    Each filter keeps its own values, so activations keep their scale and quantized weights their range.

    Raises:
        GraphRewriteError: If the graph has no convolution or matrix weights.
    """
    network = Network.from_file(model.file)
    weight_names = _find_weight_names(network)
    if not weight_names:
        cause = "it has no Conv, Gemm or MatMul weights to randomize"
        raise GraphRewriteError(model.file.path, cause, code=RewriteFailure.NO_WEIGHTS)
    inline_external_data(network.proto, model.file.external_paths)
    rng = np.random.default_rng(seed)
    # The initializers are messages of `network.proto`, and several names may refer to one of them.
    tensors_by_id = {id(network.initializers[name]): network.initializers[name] for name in weight_names}
    for tensor in tensors_by_id.values():
        values = onnx.numpy_helper.to_array(tensor)
        permuted = rng.permuted(values.reshape(len(values), -1), axis=1).reshape(values.shape)
        tensor.CopyFrom(onnx.numpy_helper.from_array(permuted, tensor.name))
    output_path = output_directory / "shuffled.onnx"
    is_large = model.file.size_bytes > _MAX_SINGLE_FILE_BYTES
    onnx.save(network.proto, output_path, save_as_external_data=is_large, location="shuffled.data")
    return replace(model, runner=Runner(ModelFile.from_path(output_path), model.runner.device))


def _find_weight_names(network: Network) -> list[str]:
    """Return the kernels and matrices of convolutions and matrix products, including the quantized operators."""
    names = []
    for node in network.nodes:
        if not any(op_type in node.op_type for op_type in ("Conv", "Gemm", "MatMul")):
            continue
        for name in node.input:
            while name in network.producers and network.producers[name].op_type in _WEIGHT_CONVERSION_OPS:
                name = network.producers[name].input[0]
            if name in network.initializers and len(network.initializers[name].dims) > 1:
                names.append(name)
    return names
