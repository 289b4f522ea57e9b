"""How long the model takes for one image."""

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.adapters.function_runner import FunctionRunner
from auditor.adapters.onnx_model import OnnxDetector
from auditor.checks.base import Check, CheckContext
from auditor.checks.budgets import scale_to_model
from auditor.core.arrays import Floats, Pixels
from auditor.core.errors import InferenceError, OutputError
from auditor.core.estimate import Estimate
from auditor.core.image_file import ImageFile
from auditor.engine.parallel import map_parallel
from auditor.engine.query_engine import QueryEngine
from auditor.stats.quantiles import estimate_median

_MAX_IMAGE_COUNT = 30
_MIN_IMAGE_COUNT = 7
_WARMUP_COUNT = 2
_DECODING_BATCH_SIZE = 2


@dataclass(frozen=True)
class LatencyResult:
    median_ms: Estimate
    p90_ms: float
    run_count: int
    device_name: str
    thread_count: int


def check_latency(context: CheckContext) -> LatencyResult:
    engine = context.require_engine()
    (latencies_ms,) = measure_latencies_ms([engine], context)
    return LatencyResult(
        median_ms=estimate_median(latencies_ms),
        p90_ms=float(np.quantile(latencies_ms, 0.9)),
        run_count=len(latencies_ms),
        device_name=str(engine.model.runner.device),
        thread_count=engine.serial_thread_count,
    )


def measure_latencies_ms(engines: Sequence[QueryEngine], context: CheckContext) -> list[Floats]:
    """Return each engine's latency on each of the same images: preprocessing, inference and decoding at batch size 1.

    The engines are interleaved, so that machine load affects all equally. The images are spread over those of `context`
    whose inference succeeded, since a failure may return early.
    """
    predictions = context.evaluation.predictions.image_predictions
    image_indexes = [index for index, prediction in enumerate(predictions) if not prediction.inference_error] or [0]
    image_count = min(scale_to_model(_MAX_IMAGE_COUNT, engine.model, _MIN_IMAGE_COUNT) for engine in engines)
    positions = np.linspace(0, len(image_indexes), _WARMUP_COUNT + image_count, endpoint=False, dtype=int)
    latencies_ms = [
        [_time_inference_ms(engine, pixels) for engine in engines]
        for pixels in _read_images([context.require_image(image_indexes[position]) for position in positions])
    ]
    for engine in engines:
        engine.model.runner.close_other_sessions(engine.parallel_config.thread_count)
    return list(np.array(latencies_ms[_WARMUP_COUNT:]).T)


def _read_images(images: Sequence[ImageFile]) -> Iterator[Pixels]:
    """Decode a few files at a time in parallel, but none while the caller runs. A repeated file is decoded once."""
    repeat_counts = Counter(images)
    for batch in itertools.batched(repeat_counts, _DECODING_BATCH_SIZE, strict=False):
        for image, pixels in zip(batch, list(map_parallel(ImageFile.read, batch, len(batch))), strict=True):
            yield from itertools.repeat(pixels, repeat_counts[image])


def _time_inference_ms(engine: QueryEngine, pixels: Pixels) -> float:
    model = engine.model
    if isinstance(model.runner, FunctionRunner):
        return 1000 * model.runner.measure_call_seconds(pixels)
    start_time = time.perf_counter()
    with contextlib.suppress(InferenceError, OutputError):  # the setup section reports inference failures
        transform, outputs = model.run_image(pixels, engine.serial_thread_count)
        if isinstance(model, OnnxDetector):
            model.postprocess_outputs(transform, outputs)
        else:
            model.decode_outputs(outputs, transform)
    return 1000 * (time.perf_counter() - start_time)


CHECK = Check("latency", check_latency, is_mandatory=True)
