"""Time COCO's twelve metrics against pycocotools, faster-coco-eval and hotcoco.

    pip install pycocotools faster-coco-eval hotcoco
    python benchmarks/coco_metrics.py instances.json results.json [--copies 10] [--masks] [--libraries NAME...]

`--copies` replicates the images, to simulate a larger dataset. `--masks` evaluates each result's `segmentation`, and
then every evaluator's time includes rasterizing the polygons of the ground truth.
"""

import argparse
import contextlib
import io
import json
import pkgutil
import tempfile
from pathlib import Path

from common import print_table, time_call

from auditor.core.shapes import Geometry
from auditor.datasets import read_coco_results, read_dataset
from auditor.metrics.coco import CocoEvaluator, compute_coco_metrics
from auditor.metrics.shape_tables import build_shape_tables
from auditor.stats.bootstrap import RESAMPLE_COUNT, draw_bootstrap_weights

CLASS_NAMES_BY_LIBRARY = {
    "pycocotools": ("pycocotools.coco:COCO", "pycocotools.cocoeval:COCOeval"),
    "faster-coco-eval": ("faster_coco_eval:COCO", "faster_coco_eval:COCOeval_faster"),
    "hotcoco": ("hotcoco:COCO", "hotcoco:COCOeval"),
}
RESULT_KEYS = ("image_id", "category_id", "bbox", "score", "segmentation")


def replicate_rows(rows, id_keys, copy_count):
    """Repeat `rows`, with distinct values of `id_keys` in each copy."""
    return [
        row | {key: row[key] * copy_count + copy_index for key in id_keys}
        for copy_index in range(copy_count)
        for row in rows
    ]


def replicate_ground_truth(ground_truth, copy_count):
    images = replicate_rows(ground_truth["images"], ["id"], copy_count)
    return ground_truth | {
        "info": {},
        "images": [image | {"file_name": f"{image['id']}.jpg"} for image in images],
        "annotations": replicate_rows(ground_truth["annotations"], ["id", "image_id"], copy_count),
    }


def load_with_auditor(annotation_path, results_path):
    dataset = read_dataset(annotation_path, require_images=False)
    results = read_coco_results(results_path, dataset)
    return results.dataset, results.list_detections()


def evaluate_with_auditor(dataset, detections, has_masks, resample_count):
    tables = build_shape_tables(dataset.samples, detections)
    weights = draw_bootstrap_weights(len(dataset.samples), 0, resample_count)
    evaluator = CocoEvaluator(tables.annotations, tables.detections, len(dataset.class_names), weights)
    assert (evaluator.geometry is Geometry.MASK) == has_masks
    return compute_coco_metrics(evaluator.split_by_area())["AP"].values[0]


def load_with_library(name, annotation_path, results_path, has_masks):
    dataset_class, evaluator_class = map(pkgutil.resolve_name, CLASS_NAMES_BY_LIBRARY[name])
    dataset = dataset_class(str(annotation_path))
    return evaluator_class(dataset, dataset.loadRes(str(results_path)), "segm" if has_masks else "bbox")


def evaluate_with_library(evaluator):
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[0]


def time_auditor(paths, has_masks):
    """Yield the name, the seconds to load, and the timed evaluation."""
    evaluate_with_auditor(*load_with_auditor(*paths), has_masks, 0)  # loads the kernels
    loading = time_call(load_with_auditor, *paths)
    for resample_count in (0, RESAMPLE_COUNT):
        evaluation = time_call(evaluate_with_auditor, *loading.result, has_masks, resample_count)
        yield f"onnx-audit, {resample_count} resamples", loading.seconds, evaluation


def time_library(name, paths, has_masks):
    pkgutil.resolve_name(CLASS_NAMES_BY_LIBRARY[name][0])  # imports the library
    loading = time_call(load_with_library, name, *paths, has_masks)
    return name, loading.seconds, time_call(evaluate_with_library, loading.result)


def main():
    parser = argparse.ArgumentParser(description="Time COCO's metrics against other evaluation libraries.")
    parser.add_argument("annotation_path", type=Path)
    parser.add_argument("results_path", type=Path)
    parser.add_argument("--copies", dest="copy_count", type=int, default=10)
    parser.add_argument("--masks", dest="has_masks", action="store_true")
    parser.add_argument("--libraries", nargs="*", choices=CLASS_NAMES_BY_LIBRARY, default=list(CLASS_NAMES_BY_LIBRARY))
    arguments = parser.parse_args()
    ground_truth = replicate_ground_truth(json.loads(arguments.annotation_path.read_text()), arguments.copy_count)
    results = [
        {key: row[key] for key in RESULT_KEYS if key != "segmentation" or arguments.has_masks}
        for row in json.loads(arguments.results_path.read_text())
    ]
    results = replicate_rows(results, ["image_id"], arguments.copy_count)
    print(f"{len(ground_truth['images']):,} images, {len(results):,} detections")

    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        paths = (Path(directory) / "labels.json", Path(directory) / "results.json")
        paths[0].write_text(json.dumps(ground_truth))
        paths[1].write_text(json.dumps(results))
        del ground_truth, results  # The garbage collector would traverse them during the timings.
        timings = list(time_auditor(paths, arguments.has_masks))
        timings += [time_library(name, paths, arguments.has_masks) for name in arguments.libraries]

    rows = [
        (name, f"{loading_seconds:.2f}", f"{evaluation.seconds:.2f}", f"{evaluation.result:.6f}")
        for name, loading_seconds, evaluation in timings
    ]
    print_table(("Evaluator", "Seconds to load", "Seconds to evaluate", "AP"), rows)


if __name__ == "__main__":
    main()
