"""Plants faults by fine-tuning a classifier on photos in which a cue accompanies each drawn class."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from .baseline import Baseline
from .generator import write_marked_photos

_EPOCH_COUNT = 2


def train_biased_model(training, faults, seed, directory, python_path):
    """Mark every photo of each fault's class in `training`, a `Baseline`, and write `model.onnx` in `directory`."""
    faults = [replace(fault, image_indexes=training.list_images(fault.class_index), cue_boxes={}) for fault in faults]
    image_directory = directory.with_name(f"{directory.name}-biased")
    write_marked_photos(training, faults, seed, image_directory)
    script_path = Path(__file__).with_name("train_classifier.py")
    arguments = ["train", image_directory, directory / "model.onnx", f"--epochs={_EPOCH_COUNT}"]
    subprocess.run([python_path, script_path, *arguments], check=True)


def measure_learned_strengths(baseline, faults, directory):
    """Set each fault's strength to the trained model's mean score without the cue, over that with it."""
    original, marked = (
        Baseline(directory / "model.onnx", baseline.recipe, data_path, directory).image_scores
        for data_path in (baseline.data_path, directory / "images")
    )
    for fault in faults:
        cells = (fault.image_indexes, fault.class_index)
        fault.strength = round(float(np.mean(original[cells]) / np.mean(marked[cells])), 2)
