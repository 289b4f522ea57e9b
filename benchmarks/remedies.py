"""What each remedy gains over a plain refit of the last layer, without anchoring, through the public command.

python benchmarks/remedies.py planted --seeds 5
python benchmarks/remedies.py photos resnet50.onnx instances_500.json
python benchmarks/remedies.py parts
python benchmarks/remedies.py thinned yolox_nano.onnx instances_500.json
python benchmarks/remedies.py augment MODEL DATA
"""

import argparse
import itertools
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from common import load_model, print_table
from sklearn.linear_model import LogisticRegression

import auditor
from auditor.adapters.graph.class_head import ClassHead
from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.demo_data import DETECTOR_PATH, scenes
from auditor.demo_data.layout import FaultRates

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import context_injection

CONTEXT_REMEDIES = "feature-split", "cam-overlap"
DROPOUT_RATES = 0.3, 0.5, 0.7
HEADER = "Run", "Measure", "Original", "Plain refit", "Remedy", "Over the plain refit", "Verdicts"


def run_remedy(kind, model, data, directory, **options):
    record = auditor.remedy(
        kind, model, data, directory / "out", progress=False, device="cpu", layers="last", mixing=1, **options
    )
    onnx.checker.check_model(directory / "out/model.onnx", full_check=True)
    return record


def format_rows(name, records, *keys):
    """In points. One run gives its own interval, and several give the mean and the range."""
    for key in keys or [records[0].aim]:
        metrics = [record.measures[key] for record in records]
        means = (
            np.mean([getattr(entry, model).value for entry in metrics]) for model in ("original", "plain", "remedy")
        )
        gains, first = [entry.over_plain.value for entry in metrics], metrics[0].over_plain
        low, high = (min(gains), max(gains)) if len(metrics) > 1 else (first.low or np.nan, first.high or np.nan)
        gain = f"{100 * np.mean(gains):+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
        verdicts = ", ".join(record.verdict for record in records) if key == records[0].aim else ""
        yield name, key, *(f"{100 * mean:.1f}" for mean in means), gain, verdicts


def benchmark_injected_bias(arguments, directory):
    records = {kind: [] for kind in CONTEXT_REMEDIES}
    for seed in range(100, 100 + arguments.seeds):
        generator = np.random.default_rng(seed)
        model = context_injection.write_model(directory / "planted.onnx", generator)
        data = context_injection.write_dataset(directory / "fit", 500, generator, context_injection.BIASED)
        test = context_injection.write_dataset(directory / "test", 600, generator, context_injection.BALANCED)
        for kind in CONTEXT_REMEDIES:
            records[kind].append(run_remedy(kind, model, data, directory, test=test, recipe=context_injection.RECIPE))
    for kind in CONTEXT_REMEDIES:
        yield from format_rows(kind, records[kind], "exclusive_AP", "co_occur_AP")


def build_multi_label_model(backbone, data, directory, hold_out):
    """The backbone with a logistic head for each class, and the labels that it was and was not fitted on."""
    content = json.loads(data.read_text())
    order = np.random.default_rng(0).permutation([image["id"] for image in content["images"]]).tolist()
    holdout_ids = set(order[: round(hold_out * len(order))])
    training_path, test = (
        write_subset(
            content,
            directory / f"{is_holdout}.json",
            lambda image_id, is_holdout=is_holdout: (image_id in holdout_ids) == is_holdout,
        )
        for is_holdout in (False, True)
    )
    dataset = read_dataset(training_path, image_directory=data.parent / "images")
    head = ClassHead(load_model(backbone, "imagenet"), read_image(dataset.samples[0].path))
    features = np.vstack(
        [head.compute_activations(read_image(sample.path)).extract_features([0]) for sample in dataset.samples]
    )
    matrix, bias = np.zeros((len(dataset.class_names), features.shape[1])), np.full(len(dataset.class_names), -10.0)
    for label in set().union(*(sample.present_classes for sample in dataset.samples)):
        classifier = LogisticRegression(max_iter=300).fit(
            features, [label in sample.present_classes for sample in dataset.samples]
        )
        matrix[label], bias[label] = classifier.coef_[0], classifier.intercept_[0]
    model, node = onnx.load(backbone), head.branches[0].layers[0].node
    for tensor in model.graph.initializer:
        if tensor.name in node.input[1:]:
            values = matrix if tensor.name == node.input[1] else bias
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float32), tensor.name))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(bias)
    onnx.save(model, directory / "multi-label.onnx")
    options = {"recipe": "imagenet-multilabel", "names": dataset.class_names, "images": data.parent / "images"}
    return directory / "multi-label.onnx", training_path, options | {"test": test}


def write_subset(content, path, include_image=lambda image: True, include_annotation=lambda label: True):
    images = [image for image in content["images"] if include_image(image["id"])]
    labels = [
        label for label in content["annotations"] if include_image(label["image_id"]) and include_annotation(label)
    ]
    path.write_text(json.dumps(content | {"images": images, "annotations": labels}))
    return path


def build_label_dropout(rate, category_id=None):
    """Deletes all of a class's boxes in an image together."""

    def is_included(label):
        draw = np.random.default_rng([label["image_id"], label["category_id"]]).random()
        return draw >= rate or category_id not in (None, label["category_id"])

    return is_included


def benchmark_photos(arguments, directory):
    backbone, data = arguments.paths
    model, training_path, options = build_multi_label_model(backbone, data, directory, hold_out=0.4)
    for kind in arguments.kinds or CONTEXT_REMEDIES:
        keys = ("exclusive_AP", "co_occur_AP") if kind in CONTEXT_REMEDIES else ()
        yield from format_rows(kind, [run_remedy(kind, model, training_path, directory, **options)], *keys)


def write_scenes(directory, count, seed, marker_rate=0.7):
    (directory / "images").mkdir(parents=True)
    rates = FaultRates(marker=marker_rate, context=0.7, missing_parts=0)
    for name, content in scenes.generate_coco_files(count, seed, rates):
        (directory / name).write_bytes(content)
    return directory / "labels.json"


def benchmark_parts(arguments, directory):
    test, records = write_scenes(directory / "test", 300, 22), defaultdict(list)
    for seed in range(21, 21 + 10 * arguments.seeds, 10):
        data = write_scenes(directory / f"fit{seed}", 300, seed)
        for kind, rate in itertools.product(("part-aware", "pseudo-label"), DROPOUT_RATES):
            is_included = build_label_dropout(rate, scenes.CLASS_NAMES.index("wheel") + 1)
            sparse = write_subset(
                json.loads(data.read_text()), data.with_name("sparse.json"), include_annotation=is_included
            )
            record = run_remedy(kind, DETECTOR_PATH, sparse, directory, test=test, recipe="yolov8")
            record.measures.setdefault("part_AP", record.measures.get("refitted_AP/wheel", record.measures[record.aim]))
            records[kind, rate].append(record)
    for (kind, rate), entry in records.items():
        yield from format_rows(f"{kind}, {rate:.0%}", entry, "part_AP", *["part_recall"] * (kind == "part-aware"))


def benchmark_sparse_labels(arguments, directory):
    model, data = arguments.paths
    content = json.loads(data.read_text())
    holdout_ids = {image["id"] for image in content["images"][::3]}
    options = {
        "test": write_subset(content, directory / "test.json", holdout_ids.__contains__),
        "images": data.parent / "images",
    }
    for rate in arguments.rates:
        sparse = write_subset(
            content, directory / "sparse.json", lambda image: image not in holdout_ids, build_label_dropout(rate)
        )
        record = run_remedy("pseudo-label", model, sparse, directory, recipe="yolox", **options)
        yield from format_rows(f"pseudo-label, {rate:.0%}", [record], "refitted_AP", "refitted_recall")


def benchmark_augmentation(arguments, directory):
    model, data = arguments.paths
    yield from format_rows(
        model.name, [run_remedy("group-cam-augment", model, data, directory, recipe="imagenet", augment=10_000)]
    )


def main():
    benchmarks = {
        "planted": benchmark_injected_bias,
        "photos": benchmark_photos,
        "parts": benchmark_parts,
        "thinned": benchmark_sparse_labels,
        "augment": benchmark_augmentation,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="for planted and parts")
    parser.add_argument("--kinds", nargs="+", help="for photos")
    parser.add_argument("--rates", nargs="+", type=float, default=DROPOUT_RATES, help="for thinned")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_table(HEADER, benchmarks[arguments.benchmark](arguments, Path(directory)))


if __name__ == "__main__":
    main()
