"""Each model's latency and size."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.checks.base import Check
from auditor.checks.latency import measure_latencies_ms
from auditor.checks.not_assessed import NotAssessedError
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.arrays import Floats
from auditor.stats.significance import is_significant, run_paired_t_test

_MIN_REPORTED_RATIO = 1.2


class LatencyReason(enum.Enum):
    NO_RUNNABLE_MODEL = enum.auto()


@dataclass(frozen=True)
class ModelCost:
    model: ModelUnderComparison
    input_size: tuple[int, int]
    """Height and width."""
    weight_count: int
    size_bytes: int
    median_ms: float
    p90_ms: float


@dataclass(frozen=True)
class LatencyComparison:
    costs: tuple[ModelCost, ...]
    """For the runnable models."""
    image_count: int
    device_name: str
    latency_ratios: Mapping[ModelUnderComparison, float]
    """A model's median latency divided by that of the first in `costs`, if that is both large and significant."""


def measure_latencies(models: Sequence[ModelUnderComparison]) -> dict[ModelUnderComparison, Floats]:
    """Return each runnable model's latency in milliseconds on each of the same images.

    The models are interleaved, so that machine load affects all equally. Identical models share one measurement.
    """
    engines = {model: model.context.engine for model in models if model.context.engine}
    if not engines:
        return {}
    context = next(iter(engines)).context
    keys = {model: (engine.model.file.sha256, repr(engine.model.recipe)) for model, engine in engines.items()}
    distinct_engines = {keys[model]: engine for model, engine in engines.items()}
    latencies = dict(zip(distinct_engines, measure_latencies_ms(list(distinct_engines.values()), context), strict=True))
    return {model: latencies[key] for model, key in keys.items()}


def compare_latency(context: ComparisonContext) -> LatencyComparison:
    latencies_ms = context.latencies_ms
    if not latencies_ms:
        raise NotAssessedError(LatencyReason.NO_RUNNABLE_MODEL)
    reference, *candidates = latencies_ms
    latency_ratios = {}
    for candidate in candidates:
        ratio = float(np.median(latencies_ms[candidate]) / np.median(latencies_ms[reference]))
        _, p_value = run_paired_t_test(np.sign(ratio - 1) * np.log(latencies_ms[candidate] / latencies_ms[reference]))
        if is_significant(p_value) and not 1 / _MIN_REPORTED_RATIO < ratio < _MIN_REPORTED_RATIO:
            latency_ratios[candidate] = ratio
    return LatencyComparison(
        costs=tuple(_summarize_cost(model, latencies) for model, latencies in latencies_ms.items()),
        image_count=len(latencies_ms[reference]),
        device_name=str(reference.context.require_engine().model.runner.device),
        latency_ratios=latency_ratios,
    )


def _summarize_cost(model: ModelUnderComparison, latencies_ms: Floats) -> ModelCost:
    onnx_model = model.context.require_engine().model
    median_ms, p90_ms = np.quantile(latencies_ms, [0.5, 0.9]).round(3).tolist()
    file = onnx_model.file
    return ModelCost(model, onnx_model.preprocessor.config.size, file.weight_count, file.size_bytes, median_ms, p90_ms)


CHECK = Check("cost", compare_latency)
