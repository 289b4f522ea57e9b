"""`onnx-audit check-gpu`."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.adapters.runtime.device import Device
from auditor.adapters.runtime.runner import Runner
from auditor.commands.options import ModelArguments, PathLike, parse_model_options, to_optional_path
from auditor.commands.sources import load_dataset
from auditor.core.arrays import Floats
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.images import read_image
from auditor.core.progress import enable_progress
from auditor.engine.bare_throughput import measure_bare_throughput
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Target, to_box
from auditor.identification.identify import identify_model, open_model
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.rise import compute_rise

MIN_CORRELATION = 0.999
_COMPARED_QUERY_COUNT = 256
_TIMED_QUERY_COUNT = 4096
_BARE_MODEL_SECONDS = 2.0
_MAX_TARGET_COUNT = 10


@dataclass(frozen=True)
class GpuCheck:
    """How a GPU's saliency maps compare with the CPU's, and its throughput with the bare model's."""

    device: str
    plan: str
    """The worker count, thread count and batch size."""
    agreement: float
    """The lowest correlation between a map computed on the GPU and one computed on the CPU from the same masks."""
    queries_per_second: float
    bare_per_second: float
    """The throughput of onnxruntime alone, with its input and outputs in device memory."""
    cpu_operators: str = ""
    """The model's operators that onnxruntime assigned to the CPU, with their counts."""

    @property
    def agrees(self) -> bool:
        return self.agreement >= MIN_CORRELATION

    def __str__(self) -> str:
        fraction = self.queries_per_second / self.bare_per_second
        return (
            f"Device      {self.device} ({self.plan})\n"
            f"Agreement   {self.agreement:.5f} with the CPU's maps: {'good' if self.agrees else 'use --device cpu'}\n"
            f"Throughput  {self.queries_per_second:,.0f} queries a second, {fraction:.0%} of the bare model's\n"
            f"On the CPU  {self.cpu_operators or 'no operator'}"
        )


def check_gpu(
    model: PathLike,
    data: PathLike,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
    **shared: Unpack[ModelArguments],
) -> GpuCheck:
    """Compute the same saliency maps on the GPU and the CPU, and time the GPU. It never falls back to the CPU.

    Args:
        model: The ONNX file.
        data: Images, of which the first with a prediction is used, with or without annotations.
        split: The split of `data` to read.
        images: The image directory, if it is not beside the annotations.
        seed: For the masks.
        progress: Whether to show progress.
        shared: The options that every command with a model takes.
    """
    options = parse_model_options(shared)
    if options.device.lower() == "cpu":
        raise ParameterError(format_parameter("device", "cpu"), "there is nothing to compare", "Use cuda or cuda:N.")
    options = replace(options, device="cuda" if options.device.lower() == "auto" else options.device)
    with enable_progress(progress):
        runner = open_model(Path(model), options)
        dataset = load_dataset(Path(data), to_optional_path(images), options, split=split)
        gpu_model = identify_model(runner, options, dataset, validate_declared_recipe=False).model
        cpu_engine = QueryEngine(replace(gpu_model, runner=Runner(runner.file, Device())))
        cpu_images = (PreparedImage(cpu_engine, read_image(sample.path)) for sample in dataset.samples if sample.path)
        cpu_image = next(filter(_find_targets, cpu_images), None)
        if cpu_image is None:
            raise DataError(data, "the model detects nothing in these images", "Give images that it is meant for.")
        targets = _find_targets(cpu_image)
        gpu_image = PreparedImage(QueryEngine(gpu_model), cpu_image.pixels)
        config = SaliencyConfig(seed, _COMPARED_QUERY_COUNT)
        gpu_maps, cpu_maps = (compute_rise(image, targets, config).maps for image in (gpu_image, cpu_image))
        compute_rise(gpu_image, targets, SaliencyConfig(seed, _TIMED_QUERY_COUNT // 4))  # allocates every slot's memory
        start_time = time.perf_counter()
        compute_rise(gpu_image, targets, SaliencyConfig(seed, _TIMED_QUERY_COUNT))
        queries_per_second = _TIMED_QUERY_COUNT / (time.perf_counter() - start_time)
        bare_per_second = measure_bare_throughput(gpu_image, _BARE_MODEL_SECONDS) * len(runner.device.gpu_indexes)
    correlations = [_correlate_maps(gpu.values, cpu.values) for gpu, cpu in zip(gpu_maps, cpu_maps, strict=True)]
    return GpuCheck(
        device=str(runner.device),
        plan=str(gpu_image.engine.parallel_config),
        agreement=float(np.min(correlations)),
        queries_per_second=queries_per_second,
        bare_per_second=bare_per_second,
        cpu_operators=runner.describe_cpu_fallback(),
    )


def _find_targets(image: PreparedImage) -> list[Target]:
    model = image.model
    if isinstance(model, OnnxClassifier):
        return [Target(int(model.decode_outputs(image.outputs, image.transform).argmax()))]
    detections = model.postprocess_outputs(image.transform, image.outputs).detections
    detections = detections[detections.scores >= model.decoder_config.nominal_threshold][:_MAX_TARGET_COUNT]
    return [
        Target(int(label), to_box(box)) for label, box in zip(detections.labels, detections.boxes_xyxy, strict=True)
    ]


def _correlate_maps(first: Floats, second: Floats) -> float:
    return 1.0 if np.array_equal(first, second) else float(np.corrcoef(first.ravel(), second.ravel())[0, 1])
