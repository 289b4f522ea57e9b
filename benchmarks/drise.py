"""D-RISE on the CPU beside xaitk-saliency and the bare model, each in a process of its own.

pip install xaitk-saliency
python benchmarks/drise.py MODEL IMAGE [--masks 5000] [--many 50000]
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
from common import (
    TimedResult,
    compute_correlation,
    find_targets,
    load_model,
    print_table,
    run_in_new_process,
    time_call,
)

from auditor.core.images import read_image
from auditor.engine.parallel import count_cores
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.rise import compute_rise


def time_bare_model(model_path, image_path, mask_count):
    """Time onnxruntime alone on one preprocessed tensor, in the faster of two thread configurations."""
    model = load_model(model_path)
    transform, planes = model.preprocessor.resize_image(read_image(image_path))
    inputs = model.preprocessor.build_inputs(model.preprocessor.normalize_planes(planes, transform)[None], transform)

    def time_runs(worker_count, thread_count, run_count):
        options = ort.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = 3
        session = ort.InferenceSession(model_path, options, ["CPUExecutionProvider"])

        def repeat_run(count):
            for _ in range(count):
                session.run(None, inputs)

        with ThreadPoolExecutor(worker_count) as pool:
            list(pool.map(repeat_run, [3] * worker_count))
            return time_call(lambda: list(pool.map(repeat_run, [run_count // worker_count] * worker_count))).seconds

    configs = [(count_cores(), 1), (1, count_cores())]
    best_config = min(configs, key=lambda config: time_runs(*config, max(mask_count // 20, 10)))
    return TimedResult(time_runs(*best_config, mask_count), None)


def time_onnx_audit(model_path, image_path, mask_count):
    model = load_model(model_path)
    pixels = read_image(image_path)
    targets = find_targets(model, pixels)

    def explain_image(query_count):
        return compute_rise(PreparedImage(QueryEngine(model), pixels), targets, SaliencyConfig(queries=query_count))

    explain_image(2)  # loads the kernels
    seconds, explanation = time_call(explain_image, mask_count)
    return TimedResult(
        seconds, np.stack([saliency_map.resize_values(pixels.shape[:2]) for saliency_map in explanation.maps])
    )


def time_xaitk(model_path, image_path, mask_count):
    from xaitk_peer import compute_xaitk_maps

    model = load_model(model_path)
    pixels = read_image(image_path)
    return time_call(compute_xaitk_maps, QueryEngine(model), pixels, find_targets(model, pixels), mask_count)


def main():
    parser = argparse.ArgumentParser(description="Time D-RISE beside xaitk-saliency and the bare model.")
    parser.add_argument("model")
    parser.add_argument("image", type=Path)
    parser.add_argument("--masks", type=int, default=5000)
    parser.add_argument("--many", type=int, help="also run ours with this many masks, to measure its memory")
    parser.add_argument("--rounds", type=int, default=1, help="alternations of the bare model and ours")
    parser.add_argument("--no-xaitk", action="store_true")
    options = parser.parse_args()
    cases = [("bare model", time_bare_model, options.masks), ("onnx-audit", time_onnx_audit, options.masks)]
    cases *= options.rounds
    if options.many:
        cases.append(("onnx-audit", time_onnx_audit, options.many))
    if not options.no_xaitk:
        cases.append(("xaitk", time_xaitk, options.masks))
    runs = [run_in_new_process(function, options.model, options.image, count) for _, function, count in cases]
    bare_seconds_per_mask = np.median([run.result.seconds for run in runs[: 2 * options.rounds : 2]]) / options.masks
    rows = []
    for (name, _, mask_count), run in zip(cases, runs, strict=True):
        ratio = run.result.seconds / mask_count / bare_seconds_per_mask
        rows.append(
            (name, f"{mask_count:,}", f"{run.result.seconds:.1f}", f"{ratio:.2f}", f"{run.peak_megabytes:,.0f}")
        )
    print_table(("Run", "Masks", "Seconds", "Times the bare model", "Peak MB"), rows)
    if not options.no_xaitk:
        correlations = list(map(compute_correlation, runs[1].result.result, runs[-1].result.result, strict=True))
        print(
            f"{len(correlations)} targets; median correlation of our maps with xaitk's: {np.median(correlations):.3f}"
        )


if __name__ == "__main__":
    main()
