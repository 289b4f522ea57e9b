"""What the benchmarks share."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from memory import read_peak_megabytes

from auditor.engine.target import Target, to_box
from auditor.identification.identify import ModelOptions, identify_model, open_model


class TimedResult(NamedTuple):
    seconds: float
    result: object


class MeasuredResult(NamedTuple):
    result: object
    peak_megabytes: float


def load_model(path, recipe=None, device="cpu"):
    options = ModelOptions(recipe=recipe, device=device)
    return identify_model(open_model(Path(path), options), options).model


def find_targets(model, pixels, max_count=10):
    """Return the model's confident detections, each with a one-hot class vector, which every peer accepts."""
    detections = model.detect_objects(pixels)
    detections = detections[detections.scores >= model.decoder_config.nominal_threshold][:max_count]
    return [
        Target(int(label), to_box(detections.boxes_xyxy[index]), shape=detections[index : index + 1].shapes)
        for index, label in enumerate(detections.labels)
    ]


def time_call(function, *arguments):
    start_time = time.perf_counter()
    result = function(*arguments)
    return TimedResult(time.perf_counter() - start_time, result)


def run_in_new_process(function, *arguments):
    """Return the function's result, and the peak memory of a process that did nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_peak_memory, function, *arguments).result()


def _measure_peak_memory(function, *arguments):
    return MeasuredResult(function(*arguments), read_peak_megabytes())


def compute_correlation(first, second):
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
