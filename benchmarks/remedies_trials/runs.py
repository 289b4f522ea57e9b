"""Runs `remedy`, verifies the files that it writes, and formats its record."""

import time

import onnx
from common import time_call

import auditor

HEADER = "Run", "Measure", "Original", "Plain", "Remedy", "Over the plain", "Mixing", "Verdict", "Seconds (CPU)"


def run_remedy(arguments, kind, model, data, directory, **options):
    """Return the record, and the elapsed and CPU seconds as text. The results replace those in `directory / "out"`."""
    options = {"layers": arguments.layers, "mixing": arguments.mixing, "device": arguments.device} | options
    if options["layers"] == "all":
        options |= {"epochs": arguments.epochs, "learning_rate": arguments.learning_rate}
    start_time = time.process_time()
    seconds, record = time_call(lambda: auditor.remedy(kind, model, data, directory / "out", progress=False, **options))
    duration = f"{seconds:.0f} ({time.process_time() - start_time:.0f})"
    original = onnx.load(model).graph
    initializer_names = {tensor.name for tensor in original.initializer}
    for name in ("model.onnx", "plain-refit.onnx"):
        written = onnx.load(directory / "out" / name)
        onnx.checker.check_model(written, full_check=True)
        assert list(written.graph.input) == [entry for entry in original.input if entry.name not in initializer_names]
        assert written.graph.output == original.output
    return record, duration


def format_rows(name, record, duration, *keys):
    for key in keys or [record.aim]:
        metric = record.measures[key]
        values = (f"{100 * estimate.value:.1f}" for estimate in (metric.original, metric.plain, metric.remedy))
        gain = metric.over_plain
        interval = "" if gain.low is None else f" ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
        details = (f"{record.mixing:g}, plain {record.plain_mixing:g}", record.verdict, duration)
        yield name, key, *values, f"{100 * gain.value:+.1f}{interval}", *(details if key == record.aim else [""] * 3)


def list_written_models(original_path, record, directory):
    """Return the original, the plain baseline and the remedy. The original stands for a file with the same weights."""
    files = (("plain-refit.onnx", record.plain_mixing), ("model.onnx", record.mixing))
    return [original_path, *(directory / "out" / name if mixing else original_path for name, mixing in files)]
