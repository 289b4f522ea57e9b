"""Time and memory of every command, and the fraction of the time that is spent outside the model.

    python benchmarks/timing.py DIRECTORY [--detector yolox_nano.onnx instances.json] [--heavy detr.onnx instances.json]
                                [--classifier resnet18.onnx labels.csv] [--cam resnet50.onnx photo.jpg] [--only TEXT]

DIRECTORY caches the generated inputs and the compiled kernels. "Cold" is the command with no compiled kernels, "warm"
is the command as it usually runs, from the start of its process to the end, and "function" is a second call in one
process. All have Python's bytecode cached, as after `pip install`. No run resumes from another's cached results.
"""

import argparse
import compileall
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from memory import read_peak_megabytes

_CHILD_FLAG = "--child"
_OUTPUT_PLACEHOLDER = "<output>"
_OUTPUT_ARGUMENTS = ("--out", _OUTPUT_PLACEHOLDER)
_MAX_SECONDS_TO_RERUN = 30
_COLUMN_NAMES = ("Case", "Cold s", "Warm s", "Function s", "Model runs", "Outside the model", "Peak MB")


class TimingCase(NamedTuple):
    name: str
    arguments: tuple
    is_repeated: bool = False
    """Whether it is short enough to be timed cold and as a function too."""


class Measurement(NamedTuple):
    total_seconds: float
    inference_thread_seconds: float
    """The time inside onnxruntime, multiplied by each session's thread count."""
    inference_count: int
    peak_megabytes: float


def run_child(arguments, run_count):
    """Run the command `run_count` times in this process, and print each run's end time and measurements as JSON."""
    # isort: split (importing `auditor` first disables onnxruntime's telemetry)
    import onnxruntime

    from auditor.cli import main as run_command

    original_run = onnxruntime.InferenceSession.run
    thread_seconds = []

    def run_with_timing(session, *run_arguments):
        start_time = time.perf_counter()
        try:
            return original_run(session, *run_arguments)
        finally:
            thread_count = session.get_session_options().intra_op_num_threads
            thread_seconds.append((time.perf_counter() - start_time) * thread_count)

    onnxruntime.InferenceSession.run = run_with_timing
    runs = []
    for _ in range(run_count):
        thread_seconds.clear()
        with tempfile.TemporaryDirectory() as directory:
            sys.argv[1:] = [f"{directory}/out" if value == _OUTPUT_PLACEHOLDER else value for value in arguments]
            try:
                run_command()
            except SystemExit as exit_request:
                if exit_request.code:
                    raise
            runs.append((time.time(), sum(thread_seconds), len(thread_seconds), read_peak_megabytes()))
    print(json.dumps(runs))


def measure_command(arguments, kernel_directory, run_count=1):
    """Return a `Measurement` of each run in one new process. A single run includes the process's start and exit."""
    command = [sys.executable, __file__, _CHILD_FLAG, str(run_count), *map(str, arguments), "--quiet"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(kernel_directory)}
    start_time = time.time()
    result = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    exit_time = time.time()
    measurements = []
    for end_time, *values in json.loads(result.stdout.splitlines()[-1]):
        measurements.append(Measurement((exit_time if run_count == 1 else end_time) - start_time, *values))
        start_time = end_time
    return measurements


def measure_warm_command(case, kernel_directory):
    """Repeat a short run that compiled a kernel, and warn about a long one."""
    start_time = time.time()
    (measurement,) = measure_command(case.arguments, kernel_directory)
    compiled_count = sum(path.stat().st_mtime >= start_time for path in kernel_directory.rglob("*.nbc"))
    if compiled_count and measurement.total_seconds <= _MAX_SECONDS_TO_RERUN:
        (measurement,) = measure_command(case.arguments, kernel_directory)
    elif compiled_count:
        print(f"The warm time of `{case.name}` includes compiling {compiled_count} kernels.", file=sys.stderr)
    return measurement


def iterate_cases(options):
    import timing_inputs

    from auditor.demo_data import DETECTOR_PATH

    def build_case(name, *arguments, is_repeated=False):
        return TimingCase(name, (*arguments, *_OUTPUT_ARGUMENTS), is_repeated)

    directory = options.directory
    small_dataset = timing_inputs.write_scenes(directory, 20)
    image_path = small_dataset.parent / "images/scene-0003.jpg"
    yield TimingCase("inspect, 20 images", ("inspect", DETECTOR_PATH, small_dataset), is_repeated=True)
    yield build_case("predict, 20 images", "predict", DETECTOR_PATH, small_dataset, is_repeated=True)
    yield build_case("explain", "explain", DETECTOR_PATH, image_path, is_repeated=True)
    yield build_case("audit, 20 images", "audit", DETECTOR_PATH, small_dataset, is_repeated=True)
    yield build_case("compare, 20 images", "compare", DETECTOR_PATH, DETECTOR_PATH, small_dataset)
    yield build_case("labels, 20 images", "labels", small_dataset, "--model", DETECTOR_PATH, is_repeated=True)
    remedy_arguments = "remedy", "part-aware", DETECTOR_PATH, timing_inputs.write_scenes(directory, 500)
    yield build_case("remedy part-aware, 500 images", *remedy_arguments)
    yield build_case("demo", "demo")

    large_dataset = timing_inputs.write_scenes(directory, 5000)
    yield build_case("predict, 5,000 images", "predict", DETECTOR_PATH, large_dataset)
    yield build_case("audit, 5,000 images", "audit", DETECTOR_PATH, large_dataset)
    yield build_case("compare, 5,000 images", "compare", DETECTOR_PATH, DETECTOR_PATH, large_dataset)
    high_resolution_dataset = timing_inputs.write_large_scenes(directory)
    high_resolution_image_path = high_resolution_dataset.parent / "images" / image_path.name
    yield build_case("explain, 24 megapixels", "explain", DETECTOR_PATH, high_resolution_image_path)
    yield build_case("audit, 20 images of 24 megapixels", "audit", DETECTOR_PATH, high_resolution_dataset)
    crowded_dataset = timing_inputs.write_crowded_scenes(directory)
    yield build_case("audit, 20 images of 300 objects", "audit", DETECTOR_PATH, crowded_dataset)
    paths = timing_inputs.write_random_boxes(directory, 5000, 8, 1000)
    yield build_case("audit of results, 1,000 classes", "audit", paths.results_path, paths.annotation_path)
    paths = timing_inputs.write_random_boxes(directory, 100_000, 10, 300, include_results=False)
    yield build_case("labels, a million boxes", "labels", paths.annotation_path)

    if options.detector:
        model_path, annotation_path = options.detector
        subset_path = timing_inputs.write_first_images(directory, annotation_path, 20)
        yield build_case("detector: audit quick, 20 images", "audit", model_path, subset_path, "--effort", "quick")
        yield build_case("detector: default audit", "audit", model_path, annotation_path)
    if options.heavy:
        model_path, annotation_path = options.heavy
        subset_path = timing_inputs.write_first_images(directory, annotation_path, 20)
        yield build_case("heavy: audit quick, 20 images", "audit", model_path, subset_path, "--effort", "quick")
    if options.classifier:
        yield build_case("classifier: audit, 1,000 classes", "audit", *options.classifier)
    if options.cam:
        cam_arguments = "explain", *options.cam, "--recipe", "imagenet", "--method", "grad-cam"
        yield build_case("cam: one Grad-CAM", *cam_arguments, is_repeated=True)


def measure_case(case, kernel_directory):
    """Return the cells of the case's table row."""
    from auditor.engine.parallel import count_cores

    cold_cell = ""
    function_cell = ""
    if case.is_repeated:
        with tempfile.TemporaryDirectory() as empty_directory:
            cold_run, function_run = measure_command(case.arguments, empty_directory, run_count=2)
        cold_cell = f"{cold_run.total_seconds:.1f}"
        function_cell = f"{function_run.total_seconds:.1f}"
    warm_run = measure_warm_command(case, kernel_directory)
    overhead_fraction = 1 - warm_run.inference_thread_seconds / count_cores() / warm_run.total_seconds
    return [
        case.name,
        cold_cell,
        f"{warm_run.total_seconds:.1f}",
        function_cell,
        f"{warm_run.inference_count:,}",
        f"{overhead_fraction:.0%}",
        f"{warm_run.peak_megabytes:,.0f}",
    ]


def compile_bytecode():
    """An editable install has none if `PYTHONDONTWRITEBYTECODE` is set."""
    for name in ("auditor", "auditor.adapters", "auditor.reports"):
        compileall.compile_dir(Path(importlib.util.find_spec(name).origin).parent, quiet=1)


def main():
    from common import print_table

    parser = argparse.ArgumentParser(description="Time every command.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--detector", nargs=2, type=Path, help="a small real detector, and COCO labels for it")
    parser.add_argument("--heavy", nargs=2, type=Path, help="a large detector, and COCO labels for it")
    parser.add_argument("--classifier", nargs=2, type=Path, help="a classifier, and its labels")
    parser.add_argument("--cam", nargs=2, type=Path, help="an ImageNet classifier, and a photo")
    parser.add_argument("--only", default="", help="run only the cases whose names contain this text")
    options = parser.parse_args()
    compile_bytecode()
    print_table(_COLUMN_NAMES, [])
    for case in iterate_cases(options):
        if options.only in case.name:
            print(f"| {' | '.join(measure_case(case, options.directory.resolve() / 'kernels'))} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == [_CHILD_FLAG]:
        run_child(sys.argv[3:], run_count=int(sys.argv[2]))
    else:
        main()
