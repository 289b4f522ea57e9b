"""D-RISE on a GPU beside the bare model and xaitk-saliency.

    python benchmarks/gpu.py MODEL RECIPE IMAGE [--masks 5000] [--xaitk] [--provider-options]

The bare model is onnxruntime with its input and outputs in device memory. Its throughput is the best over three batch
sizes, from one thread and from as many as the engine uses. The model may have random weights.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

from common import find_targets, load_model, print_table, time_call

from auditor.adapters.runtime import device
from auditor.adapters.runtime.gpu_pool import CONCURRENT_RUN_COUNT
from auditor.adapters.runtime.runner import Runner
from auditor.core.images import read_image
from auditor.core.model import TaskType
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.query_graphs import get_batchable_model
from auditor.engine.target import Target
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.rise import compute_rise
from auditor.saliency.rise.sparse_rise import compute_sparse_rise

MEASUREMENT_SECONDS = 0.6
TARGET_COUNT = 10


def measure_bare_model(image, batch_size, thread_counts, **provider_options):
    """Return images a second for each of `thread_counts`, from a new session."""
    model = get_batchable_model(replace(image.model, runner=Runner(image.model.file, image.model.runner.device)))
    inputs = model.preprocessor.build_inputs(image.normalize_planes()[None].repeat(batch_size, axis=0), image.transform)
    get_providers = device.get_providers

    def get_modified_providers(*arguments):
        (name, options), *others = get_providers(*arguments)
        return [(name, {**options, **provider_options}), *others]

    with mock.patch.object(device, "get_providers", get_modified_providers):
        session = model.runner.get_session()

    def measure_rate(run_batch, seconds=MEASUREMENT_SECONDS):
        run_count = 0
        start_time = time.perf_counter()
        while run_count < 3 or time.perf_counter() - start_time < seconds:
            run_batch()
            run_count += 1
        return run_count * batch_size

    rates = []
    for thread_count in thread_counts:
        runs = [session.bind_repeated_run(inputs, model.runner.output_names) for _ in range(thread_count)]
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(measure_rate, runs, [0] * thread_count))
            seconds, image_count = time_call(lambda: sum(pool.map(measure_rate, runs)))  # noqa: B023
        rates.append(image_count / seconds)
    return rates


def select_targets(image):
    """Return the confident detections or, for a model with random weights, boxes of fixed size."""
    if image.model.task_type is not TaskType.DETECTION:
        return [Target(0)]
    targets = find_targets(image.model, image.pixels, TARGET_COUNT)
    return targets or [Target(index, (20 * index, 50, 20 * index + 100, 200)) for index in range(TARGET_COUNT)]


def main():
    parser = argparse.ArgumentParser(description="Time D-RISE on a GPU.")
    parser.add_argument("model", type=Path)
    parser.add_argument("recipe")
    parser.add_argument("image", type=Path)
    parser.add_argument("--masks", type=int, default=5000)
    parser.add_argument("--xaitk", action="store_true", help="also run xaitk-saliency on the same CUDA session")
    parser.add_argument("--provider-options", action="store_true", help="also time NHWC and CUDA graphs")
    options = parser.parse_args()
    model = load_model(options.model, options.recipe, "cuda:0")
    engine = QueryEngine(model)
    pixels = read_image(options.image)
    image = PreparedImage(engine, pixels)
    targets = select_targets(image)

    def time_method(method, query_count):
        return time_call(
            lambda: method(PreparedImage(engine, pixels), targets, SaliencyConfig(queries=query_count))
        ).seconds

    first_seconds = time_method(compute_rise, options.masks)
    seconds = statistics.median(time_method(compute_rise, options.masks) for _ in range(3))
    batch_size = engine.parallel_config.batch_size
    print(f"{options.model.name}: {len(targets)} targets, {options.masks:,} masks, batch size {batch_size}")
    print(f"D-RISE: {first_seconds:.2f} s at first, then {seconds:.3f} s, {options.masks / seconds:,.0f} a second")
    print(f"Sparse RISE, 1,000 queries: {min(time_method(compute_sparse_rise, 1000) for _ in range(2)):.3f} s")
    thread_counts = (1, CONCURRENT_RUN_COUNT)
    batch_sizes = sorted({max(batch_size // 2, 1), batch_size, 2 * batch_size})
    rates = {size: measure_bare_model(image, size, thread_counts) for size in batch_sizes}
    header = ("Bare model, batch size", *(f"{count} threads" for count in thread_counts))
    print_table(header, [(size, *(f"{rate:,.0f}" for rate in row)) for size, row in rates.items()])
    print(f"D-RISE reaches {options.masks / seconds / max(map(max, rates.values())):.1%} of the best", flush=True)
    if options.xaitk:
        from xaitk_peer import compute_xaitk_maps

        xaitk_seconds = time_call(compute_xaitk_maps, engine, pixels, targets, options.masks).seconds
        print(f"xaitk: {xaitk_seconds:.1f} s, {xaitk_seconds / seconds:.0f} times ours", flush=True)
    if options.provider_options:
        for provider_options in ({}, {"prefer_nhwc": 1}, {"enable_cuda_graph": 1}):
            rates = [measure_bare_model(image, size, [1], **provider_options)[0] for size in (1, 8, batch_size)]
            print(f"{provider_options}, batch sizes 1, 8, {batch_size}:", *map(round, rates), flush=True)


if __name__ == "__main__":
    main()
