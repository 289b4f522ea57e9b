"""Detectors that are trained with labels deleted, and measured on complete labels."""

import itertools
import json

from remedies import build_label_dropout, write_scenes, write_subset

from auditor.demo_data import DETECTOR_PATH, scenes
from remedies_trials.runs import format_rows, run_remedy


def benchmark_parts(arguments, directory):
    """The demo's detector, with wheel labels deleted from its training scenes, and complete test labels."""
    test = write_scenes(directory / "test", 200, 22)
    for seed in arguments.seeds:
        data = write_scenes(directory / f"fit{seed}", 200, 31 + seed)
        for rate, kind in itertools.product(arguments.rates, arguments.kinds or ("part-aware", "pseudo-label")):
            is_included = build_label_dropout(rate, scenes.CLASS_NAMES.index("wheel") + 1)
            sparse = write_subset(
                json.loads(data.read_text()), data.with_name("sparse.json"), include_annotation=is_included
            )
            record, duration = run_remedy(arguments, kind, DETECTOR_PATH, sparse, directory, test=test, recipe="yolov8")
            keys = dict.fromkeys([record.aim, *(key for key in record.measures if key.endswith(("/wheel", "_recall")))])
            yield from format_rows(f"seed {seed}, {kind}, {rate:.0%}", record, duration, *keys)


def benchmark_sparse_labels(arguments, directory):
    model, data = arguments.paths
    content = json.loads(data.read_text())
    test_ids = {image["id"] for image in content["images"][::3]}
    test = write_subset(content, directory / "test.json", test_ids.__contains__)
    options = {"test": test, "images": data.parent / "images", "recipe": arguments.recipe}
    for rate in arguments.rates:
        sparse = write_subset(
            content, directory / "sparse.json", lambda image: image not in test_ids, build_label_dropout(rate)
        )
        result = run_remedy(arguments, "pseudo-label", model, sparse, directory, **options)
        yield from format_rows(f"{model.stem}, {rate:.0%}", *result, "refitted_AP", "refitted_recall", "AP")
