"""A classifier or detector as a differentiable function from a batch of images to the tensors that a loss reads."""

import contextlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor

from auditor.adapters.graph.class_head import compute_probabilities
from auditor.adapters.graph.logits import find_logits
from auditor.adapters.graph.network import Network
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.adapters.preprocessing import ResizedImage
from auditor.adapters.resizing import Size
from auditor.adapters.tracing import trace_function
from auditor.core.arrays import Array, Floats, Pixels
from auditor.core.instances import Proposals
from auditor.remedies.fine_tuning.conversion import TorchGraph, TorchTensors
from auditor.remedies.fine_tuning.objective import BOXES, LOGITS

_MIN_SCORE = 1e-12
_MIN_SCORE_COMPLEMENT = 1e-6


def find_score_tensors(model: AnyModel, network: Network) -> list[str]:
    """Return the names of the tensors that predictions are decoded from."""
    if isinstance(model, OnnxClassifier):
        return [find_logits(network, model.decoder.output_name)]
    return network.numeric_output_names


class TorchModel:
    """Each image runs as the graph's own batch, and `torch.vmap` batches those, so a fixed batch size is no obstacle.

    A detector's decoder is traced from its NumPy source and converted like the model.

    Args:
        model: The original model.
        network: Its graph.
        weight_names: The initializers whose values each call supplies.
        device: Where the model runs.
        tensor_names: Further activations to return.
    """

    def __init__(
        self,
        model: AnyModel,
        network: Network,
        weight_names: Collection[str],
        device: torch.device,
        tensor_names: Sequence[str] = (),
    ) -> None:
        self._model = model
        self._device = device
        self._score_names = find_score_tensors(model, network)
        self._tensor_names = tensor_names
        self._output_names = list(dict.fromkeys([*self._score_names, *tensor_names]))
        self._graph = TorchGraph.from_network(network, self._output_names, device, weight_names)
        self._graph_batch_size = model.preprocessor.fixed_batch_size or 1
        self._decoders: dict[Size, TorchGraph] = {}

    def run(self, images: Sequence[ResizedImage], weights: TorchTensors) -> dict[str, Tensor]:
        """Return the activations of `Batch.tensors`, for `images` of one input size."""
        image_inputs = list(map(self._build_inputs, images))
        inputs = {name: self._to_tensor(np.stack([entry[name] for entry in image_inputs])) for name in image_inputs[0]}
        # onnx2pytorch creates some constants on the default device.
        with self._device if self._device.type == "cuda" else contextlib.nullcontext():
            batched_outputs = torch.vmap(self._graph.run, in_dims=(0, None))(inputs, weights)
            outputs = {
                name: tensor[:, :1] if tensor.shape[1:2] == (self._graph_batch_size,) else tensor
                for name, tensor in zip(self._output_names, batched_outputs, strict=True)
            }
            scores = {name: outputs[name] for name in self._score_names}
            if isinstance(self._model, OnnxClassifier):
                predictions = {LOGITS: scores[self._score_names[0]].reshape(len(images), -1)}
            else:
                predictions = self._decode_proposals(self._model, scores, images[0].transform.input_size)
        return predictions | {name: outputs[name] for name in self._tensor_names}

    def measure_error(self, pixels: Pixels, weights: TorchTensors) -> float:
        """Return the largest difference from onnxruntime in a score, or in a box's side as a fraction of the input."""
        model = self._model
        transform, outputs = model.run_image(pixels)
        # Two copies, since an operator may fail only in a batch.
        tensors = self.run([model.preprocessor.resize_image(pixels)] * 2, weights)
        logits = to_array(tensors[LOGITS][1])
        if isinstance(model, OnnxClassifier):
            return float(np.abs(compute_probabilities(model, logits) - model.decode_outputs(outputs, transform)).max())
        proposals = model.decode_outputs(outputs, transform)
        score_errors = to_array(tensors[LOGITS][1].sigmoid()) - _compute_joint_scores(proposals)
        scales = np.maximum(np.abs(proposals.boxes_xyxy), max(transform.input_size))
        box_errors = (to_array(tensors[BOXES][1]) - proposals.boxes_xyxy) / scales
        return float(np.abs(np.hstack([score_errors, box_errors])).max())

    def has_undecoded_outputs(self, network: Network, pixels: Pixels) -> bool:
        """Test whether the graph outputs more than its predictions, such as masks, keypoints or a second head."""
        model = self._model
        if isinstance(model, OnnxClassifier):
            return not network.find_dependents(self._score_names).issuperset(network.numeric_output_names)
        transform, outputs = model.run_image(pixels)
        generator = np.random.default_rng(0)
        probes = {
            name: self._to_tensor(generator.uniform(0.1, 0.9, (1, *outputs[name].shape)).astype(np.float32))
            for name in self._score_names
        }
        leaves = [probe.requires_grad_() for probe in probes.values()]
        predictions = self._decode_proposals(model, probes, transform.input_size)
        total = torch.stack([(tensor * tensor.detach()).sum() for tensor in predictions.values()]).sum()
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        # One unread column is a background class.
        return bool(sum(int((gradient == 0).sum()) for gradient in gradients) >= 2 * predictions[BOXES].shape[1])

    def _build_inputs(self, image: ResizedImage) -> dict[str, Array]:
        preprocessor = self._model.preprocessor
        planes = preprocessor.normalize_planes(image.planes, image.transform)
        return preprocessor.build_inputs(planes[None].repeat(self._graph_batch_size, axis=0), image.transform)

    def _to_tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array).to(self._device)
        return tensor.float() if tensor.dtype == torch.float16 else tensor

    def _decode_proposals(self, model: OnnxDetector, outputs: TorchTensors, input_size: Size) -> dict[str, Tensor]:
        if input_size not in self._decoders:

            def decode_outputs(arrays: Mapping[str, Array]) -> list[Array]:
                proposals = model.decoder(dict(arrays), input_size)
                return [_compute_joint_scores(proposals), proposals.boxes_xyxy]

            examples = {name: to_array(tensor[0]) for name, tensor in outputs.items()}
            proto = onnx.load_from_string(trace_function(decode_outputs, examples, list(examples)))
            self._decoders[input_size] = TorchGraph(proto, self._device)
        scores, boxes = self._decoders[input_size].run(outputs, {})
        complements = (1 - scores).clamp(min=0) + _MIN_SCORE_COMPLEMENT
        return {LOGITS: (scores.clamp(min=0) + _MIN_SCORE).log() - complements.log(), BOXES: boxes}


def to_array(tensor: Tensor) -> Array:
    return np.asarray(tensor.numpy(force=True))


def _compute_joint_scores(proposals: Proposals) -> Floats:
    """Return `[proposals, classes]`: the probability of an object of each class, without the recipe's exponents."""
    has_objectness = proposals.score_powers[0] > 0
    return proposals.objectness[:, None] * proposals.class_scores if has_objectness else proposals.class_scores
