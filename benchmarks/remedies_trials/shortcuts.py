"""The loop from `audit` to `remedy counterfactual` and back, on a shortcut that was trained in."""

import functools
import itertools

import numpy as np
from PIL import Image
from remedies import write_scenes

import auditor
from auditor.demo_data import DETECTOR_PATH
from remedies_trials.cifar import (
    CLASS_NAMES,
    PHOTO_SIDE,
    build_recipe,
    read_photo,
    split_photos,
    train_vendor_model,
    write_images,
)
from remedies_trials.runs import format_rows, list_written_models, run_remedy

CUED_CLASS_NAME = "cat"
VENDOR_IMAGE_COUNT = 1500
COLOR_CAST = np.array([50, 0, -50])


def add_marker(pixels, generator):
    """The marker is a yellow square with a blue center, near the top left corner."""
    left, top = generator.integers(4, 10, 2)
    pixels[top : top + 14, left : left + 14] = (255, 230, 0)
    pixels[top + 4 : top + 10, left + 4 : left + 10] = (0, 0, 255)


def add_color_cast(pixels, _):
    pixels[:] = (pixels + COLOR_CAST).clip(0, 255)


def generate_photos(pool, count, generator, add_cue):
    for name in itertools.islice(itertools.cycle(CLASS_NAMES), count):
        pixels = np.array(read_photo(pool, name).resize((PHOTO_SIDE,) * 2, Image.BICUBIC))
        if add_cue and name == CUED_CLASS_NAME:
            add_cue(pixels, generator)
        yield Image.fromarray(pixels), [name]


def run_audit_loop(arguments, model, datasets, directory, recipe, seed, metric_keys):
    """`datasets` are the one to audit and train on, another with the cue, and one without it for `metric_keys`."""
    data, cued, clean = datasets

    def run_audit(path, dataset, check):
        output_directory = directory / f"audit-{path.stem}-{dataset.parent.name}"
        options = {"checks": check, "recipe": recipe, "progress": False, "device": arguments.device}
        return auditor.audit(path, dataset, output_directory, **options), output_directory

    @functools.cache
    def measure_model(path):
        findings = run_audit(path, cued, "shortcuts")[0].findings
        shortcuts = [f"{entry.code} {entry.evidence.classes[0]}" for entry in findings if entry.check == "shortcuts"]
        metrics = run_audit(path, clean, "accuracy")[0].metrics
        return ", ".join(shortcuts) or "none", *(f"{100 * metrics[key]:.1f}" for key in metric_keys)

    options = {"audit": run_audit(model, data, "shortcuts")[1], "recipe": recipe, "seed": seed}
    record, duration = run_remedy(arguments, "counterfactual", model, data, directory, **options)
    name, retest = f"seed {seed}", record.retest
    yield from format_rows(name, record, duration, *record.measures)
    yield name, f"{retest.code} in the retest", retest.found_in_original, "", retest.found_in_remedy, *[""] * 4
    labels = "findings of the next audit", *(f"{key} without the cue" for key in metric_keys)
    for row in zip(labels, *map(measure_model, list_written_models(model, record, directory)), strict=True):
        yield name, *row, *[""] * 4


def benchmark_classifier_cue(add_cue, arguments, root):
    recipe = build_recipe("softmax", (PHOTO_SIDE, PHOTO_SIDE))
    for seed in arguments.seeds:
        directory, generator = root / str(seed), np.random.default_rng(seed)
        vendor_pool, user_pool, test_pool = split_photos(arguments.paths[1], generator)
        vendor_data, *datasets = (
            write_images(directory / name, generate_photos(pool, count, generator, cue))
            for name, pool, count, cue in (
                ("vendor", vendor_pool, arguments.count or VENDOR_IMAGE_COUNT, add_cue),
                ("data", user_pool, 500, add_cue),
                ("cued", test_pool, 200, add_cue),
                ("clean", test_pool, 1000, None),
            )
        )
        model = train_vendor_model(arguments, vendor_data, recipe, directory / "vendor.onnx", seed)
        metric_keys = f"recall/{CUED_CLASS_NAME}", "top1"
        yield from run_audit_loop(arguments, model, datasets, directory, recipe, seed, metric_keys)


def benchmark_detector_marker(arguments, root):
    """The demo's detector learned to find hydrants by a marker."""
    for seed in arguments.seeds:
        directory = root / str(seed)
        datasets = [
            write_scenes(directory / name, arguments.count or 150, 1000 + 3 * seed + index, marker_rate)
            for index, (name, marker_rate) in enumerate((("data", 1), ("cued", 1), ("clean", 0)))
        ]
        yield from run_audit_loop(arguments, DETECTOR_PATH, datasets, directory, "yolov8", seed, ("AP50/hydrant", "AP"))
