"""The training loop."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.graph.network import Network
from auditor.adapters.onnx_model import AnyModel, OnnxDetector
from auditor.adapters.runtime.errors import summarize_error
from auditor.core.arrays import Floats, Pixels
from auditor.core.errors import DeviceError, InputError, ParameterError, format_parameter
from auditor.core.progress import logger, track_progress
from auditor.remedies.fine_tuning.batches import BATCH_SIZE, BatchRunner
from auditor.remedies.fine_tuning.checkpoints import CheckpointStore
from auditor.remedies.fine_tuning.conversion import TorchTensors, find_trainable_weights
from auditor.remedies.fine_tuning.objective import LOGITS, FineTuningConfig, ImageReader, Objective
from auditor.remedies.fine_tuning.sampling import build_image_order
from auditor.remedies.fine_tuning.torch_model import TorchModel, find_score_tensors, to_array
from auditor.remedies.updates import NetworkUpdate

CHECKPOINT_INTERVAL_SECONDS = 60
_WARMUP_FRACTION = 0.15
_MIN_RELATIVE_SCALE = 0.1
"""Of a tensor's scale. A channel whose weights are all near zero can still learn."""
_MIN_BIAS_SCALE = 0.1
_MAX_CONVERSION_ERROR = 0.005
_MAX_FLOAT16_CONVERSION_ERROR = 0.03


class TorchFineTuner:
    """Implements `FineTuner` with Adam, a linear warmup and a cosine decay.

    Exporters fold batch normalization into the weights, whose scales then differ by orders of magnitude between
    channels. So the trained parameters are the changes in the weights, in units of each channel's scale.

    Args:
        model: The original model.
        example_image: A real image, on which the conversion is verified.
        config: The hyperparameters.
        checkpoints: Where the stages are saved.

    Raises:
        GraphRewriteError: If the model cannot be fine-tuned.
    """

    def __init__(
        self, model: AnyModel, example_image: Pixels, config: FineTuningConfig, checkpoints: CheckpointStore
    ) -> None:
        self.config = config
        self._model = model
        self._checkpoints = checkpoints
        self._validate_model()
        self._device = _select_device(model)
        self.device_name = str(self._device)
        self.network = network = Network.from_file(model.file)
        axes = find_trainable_weights(network, network.find_required_nodes(find_score_tensors(model, network)))
        if not axes:
            raise self._build_error("it has no layer with stored float weights", RewriteFailure.NO_WEIGHTS)
        self.weight_names: Sequence[str] = list(axes)
        originals = {name: network.read_initializer(name).astype(np.float32) for name in axes}
        self._originals = {name: self._to_tensor(values) for name, values in originals.items()}
        self._scales = {name: self._to_tensor(_compute_scales(originals[name], axis)) for name, axis in axes.items()}
        self.conversion_error, self.has_undecoded_outputs = self._verify_conversion(example_image)

    def train_weights(
        self,
        stage_name: str,
        images: Sequence[ImageReader],
        objective: Objective,
        *,
        epoch_fraction: float = 1,
        initial_update: NetworkUpdate | None = None,
        image_weights: Floats | None = None,
        is_augmented: bool = False,
    ) -> NetworkUpdate:
        step_count = max(round(epoch_fraction * self.config.epoch_count * len(images) / BATCH_SIZE), 1)
        parameters = {name: torch.zeros_like(original) for name, original in self._originals.items()}
        for name, delta in initial_update.deltas.items() if initial_update else ():
            parameters[name] = self._to_tensor(delta) / self._scales[name]
        optimizer = torch.optim.Adam([parameter.requires_grad_() for parameter in parameters.values()], fused=True)
        first_step = self._restore_checkpoint(stage_name, parameters, optimizer, objective)
        activation_names = [name for name in objective.tensor_names if name not in parameters]
        runner = BatchRunner(self._model, self._convert_model(activation_names), images, self._originals)
        image_weights = np.ones(len(images)) if image_weights is None else image_weights
        order = build_image_order(image_weights, step_count * BATCH_SIZE, self.config.seed)
        save_time = time.monotonic()
        with track_progress(stage_name, step_count - first_step) as advance, self._translate_memory_errors():
            for step in range(first_step, step_count):
                optimizer.zero_grad()
                generator = np.random.default_rng([self.config.seed, step]) if is_augmented else None
                for draws in runner.split_batch(order[step * BATCH_SIZE :][:BATCH_SIZE], self._device, generator):
                    weights = {
                        name: self._originals[name].addcmul(self._scales[name], parameter)
                        for name, parameter in parameters.items()
                    }
                    if not math.isfinite(runner.accumulate_gradients(draws, weights, objective)):
                        raise ParameterError(
                            format_parameter("learning_rate", self.config.learning_rate),
                            f"the loss is not finite at step {step + 1} of {step_count}",
                            "Give a lower one.",
                        )
                optimizer.param_groups[0]["lr"] = self.config.learning_rate * _compute_schedule(step, step_count)
                optimizer.step()
                if step + 1 == step_count or time.monotonic() - save_time >= CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint(stage_name, step + 1, parameters, optimizer, objective)
                    save_time = time.monotonic()
                advance(1)
        deltas = {name: to_array(self._scales[name] * parameter) for name, parameter in parameters.items()}
        return NetworkUpdate(self._model, self.network, deltas)

    def _validate_model(self) -> None:
        model = self._model
        if model.file.is_quantized:
            fix = "Use the export from before quantization."
            raise self._build_error("it is quantized", RewriteFailure.UNSUPPORTED_QUANTIZATION, fix)
        if isinstance(model, OnnxDetector) and not getattr(model.decoder, "is_traceable", False):
            cause = "its proposals come from NMS or top-k in the graph, or from a decoder that cannot be traced"
            fix = "Use an export without postprocessing, with a built-in decoder."
            raise self._build_error(cause, RewriteFailure.IN_GRAPH_POSTPROCESSING, fix)

    def _convert_model(self, tensor_names: Sequence[str] = ()) -> TorchModel:
        return TorchModel(self._model, self.network, self._originals.keys(), self._device, tensor_names)

    def _verify_conversion(self, example_image: Pixels) -> tuple[float, bool]:
        """Run one backward pass, and return `conversion_error` and `has_undecoded_outputs`."""
        weights = {name: original.clone().requires_grad_() for name, original in self._originals.items()}
        try:
            with self._translate_memory_errors():
                torch_model = self._convert_model()
                with torch.no_grad():
                    error = torch_model.measure_error(example_image, weights)
                resized_image = self._model.preprocessor.resize_image(example_image)
                torch.autograd.backward(torch_model.run([resized_image], weights)[LOGITS].sum())
                has_undecoded_outputs = torch_model.has_undecoded_outputs(self.network, example_image)
        except InputError:
            raise
        except Exception as exception:  # onnx2pytorch has no exception type of its own
            cause = f"its conversion to PyTorch failed ({summarize_error(exception)})"
            raise self._build_error(cause, RewriteFailure.INVALID_SUBGRAPH) from None
        max_error = _MAX_FLOAT16_CONVERSION_ERROR if self._model.file.is_float16 else _MAX_CONVERSION_ERROR
        if not error <= max_error:
            cause = f"its conversion to PyTorch differs from onnxruntime: expected at most {max_error}, got {error:.3g}"
            raise self._build_error(cause, RewriteFailure.OUTPUT_MISMATCH)
        return error, has_undecoded_outputs

    def _save_checkpoint(
        self,
        stage_name: str,
        next_step: int,
        parameters: TorchTensors,
        optimizer: torch.optim.Optimizer,
        objective: Objective,
    ) -> None:
        state = {
            "next_step": next_step,
            "parameters": parameters,
            "optimizer": optimizer.state_dict(),
            "objective": {name: torch.tensor(values) for name, values in objective.state.items()},
        }
        self._checkpoints.save_state(stage_name, state)

    def _restore_checkpoint(
        self, stage_name: str, parameters: TorchTensors, optimizer: torch.optim.Optimizer, objective: Objective
    ) -> int:
        """Return the index of the first step to run."""
        state = self._checkpoints.load_state(stage_name)
        if state is None:
            return 0
        for name, parameter in parameters.items():
            parameter.detach().copy_(state["parameters"][name].detach())
        optimizer.load_state_dict(state["optimizer"])
        objective.state = {name: to_array(tensor) for name, tensor in state["objective"].items()}
        logger.info(f"{stage_name}: resuming after step {state['next_step']:,}.")
        return int(state["next_step"])

    @contextlib.contextmanager
    def _translate_memory_errors(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            fix = f"Free its memory and run the same command to resume, or give {format_parameter('device', 'cpu')}."
            raise DeviceError(self.device_name, "fine-tuning ran out of memory", fix) from None

    def _to_tensor(self, values: Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def _build_error(self, cause: str, code: RewriteFailure, fix: str = "") -> GraphRewriteError:
        fix = fix or f"Give {format_parameter('layers', 'last')}."
        return GraphRewriteError(self._model.file.path, f"it cannot be fine-tuned: {cause}", fix, code=code)


def _select_device(model: AnyModel) -> torch.device:
    gpu_indexes = model.runner.device.gpu_indexes
    if gpu_indexes and not torch.cuda.is_available():
        logger.info("This PyTorch cannot use CUDA, so fine-tuning runs on the CPU.")
    return torch.device(f"cuda:{gpu_indexes[0]}" if gpu_indexes and torch.cuda.is_available() else "cpu")


def _compute_scales(weights: Floats, channel_axis: int | None) -> Floats:
    """Return the root mean square of each output channel, or of the whole tensor if `channel_axis` is None."""
    overall = np.sqrt(np.mean(weights**2, keepdims=True))
    if channel_axis is None or weights.ndim < 2:
        is_bias = weights.size == max(weights.shape, default=1)
        return np.asarray(np.maximum(overall, _MIN_BIAS_SCALE if is_bias else 1e-8))
    other_axes = tuple(axis for axis in range(weights.ndim) if axis != channel_axis)
    by_channel = np.sqrt(np.mean(weights**2, other_axes, keepdims=True))
    return np.asarray(np.maximum(by_channel, _MIN_RELATIVE_SCALE * np.median(by_channel) + 1e-8))


def _compute_schedule(step: int, step_count: int) -> float:
    """Return the learning rate at `step`, as a fraction of its peak."""
    warmup = (step + 1) / max(_WARMUP_FRACTION * step_count, 1)
    return min(warmup, 1) * (1 + math.cos(math.pi * step / step_count)) / 2
