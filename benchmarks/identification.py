"""Measures the accuracy and the cost of identification on real models, with no declared recipe.

    python benchmarks/identification.py DATA EXPORTS [NAME...] [--yolo FILE.onnx] [--ultralytics-python PYTHON]

DATA is the directory in ONNX_AUDIT_TEST_DATA. EXPORTS contains the files from `benchmarks/export_models.py` and
`examples/export_detr.py`. AP comes from pycocotools, and top-1 accuracy from the CSV file of labels. Each duration is
that of a whole command in a new process. `--yolo` takes an Ultralytics export with COCO's classes, and times
`audit --checks accuracy` beside Ultralytics' validator.
"""

import argparse
import contextlib
import csv
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from common import print_table, time_call
from msgspec.structs import replace
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import auditor
from auditor.adapters.recipe_io import format_recipe_toml
from auditor.adapters.runtime.runner import Runner

DATA_MODEL_PATHS = {
    "fastestdet": "models/fastestdet/FastestDet.onnx",
    "nanodet": "models/nanodet-m/nanodet_m_320.onnx",
    "yolox": "models/yolox-nano/yolox_nano.onnx",
    "squeezenet": "models/squeezenet-fp16/SqueezeNet_fp16.onnx",
}
"""Relative to DATA. The other models are in EXPORTS."""

DETECTOR_REFERENCE_AP = {"fastestdet": 0.163, "nanodet": 0.226, "yolox": 0.286, "detr": 0.380}
"""Measured with an independently written decoder."""

CLASSIFIER_REFERENCE_PREPROCESSING = {
    "resnet18": {"crop_share": 0.95, "interpolation": "pillow-cubic"},
    "squeezenet": {"channels": "bgr", "mean": (104, 117, 123), "std": (1, 1, 1)},
    "vit": {"mean": (127.5,) * 3, "std": (127.5,) * 3, "resize": "stretch"},
}
"""How the authors' preprocessing differs from the recipe `imagenet`."""

COCO_LABEL_PATH = "coco/instances_206.json"
VALIDATOR_SCRIPT = """
import sys
from ultralytics import YOLO
model_path, data_path, project = sys.argv[1:]
metrics = YOLO(model_path, task="detect").val(data=data_path, device="cpu", batch=1, plots=False, project=project)
print(metrics.box.map)
"""


def run_command(*arguments):
    """Return the duration and the standard output of a command."""
    return time_call(lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True).stdout)


def time_onnx_audit(*arguments):
    return run_command(Path(sys.executable).with_name("onnx-audit"), *arguments, "--device", "cpu").seconds


def compute_coco_ap(rows, label_path):
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = COCO(label_path)
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def compute_top1_accuracy(rows, label_path):
    """Score the rows that `predict` returns, independently of the package's class matching and metrics."""
    with label_path.open() as label_file:
        labels = {Path(row["file_name"]).name: int(row["class_index"]) for row in csv.DictReader(label_file)}
    return sum(row["class_index"] == labels[Path(row["file_name"]).name] for row in rows) / len(rows)


def benchmark_model(name, options, directory):
    """Return the cells of one row of the table."""
    is_detector = name in DETECTOR_REFERENCE_AP
    model_path = options.data / DATA_MODEL_PATHS[name] if name in DATA_MODEL_PATHS else options.exports / f"{name}.onnx"
    label_path = options.data / (COCO_LABEL_PATH if is_detector else "imagenet/labels.csv")
    output_path = directory / (f"{name}.json" if is_detector else f"{name}.csv")

    def predict_rows(recipe=None):
        return auditor.predict(model_path, label_path, output_path, recipe=recipe, device="cpu", progress=False)

    run = Runner.run
    inference_log = []
    with mock.patch.object(Runner, "run", lambda *args, **kwargs: inference_log.append(1) or run(*args, **kwargs)):
        rows = predict_rows()
    recipe = auditor.inspect(model_path, label_path, device="cpu", progress=False).recipe
    if is_detector:
        score, reference_score = f"AP {compute_coco_ap(rows, label_path):.3f}", DETECTOR_REFERENCE_AP[name]
    else:
        base = auditor.load_recipe("imagenet")
        reference_rows = predict_rows(
            replace(base, input=replace(base.input, **CLASSIFIER_REFERENCE_PREPROCESSING[name]))
        )
        score = f"top-1 {compute_top1_accuracy(rows, label_path):.3f}"
        reference_score = compute_top1_accuracy(reference_rows, label_path)

    recipe_path = directory / f"{name}.toml"
    recipe_path.write_text(format_recipe_toml(recipe))
    command = ("predict", model_path, label_path, "--out", output_path)
    declared_seconds = time_onnx_audit(*command, "--recipe", recipe_path)
    seconds = time_onnx_audit(*command)
    durations = f"{seconds:.1f} s", f"{declared_seconds:.1f} s", f"{seconds / declared_seconds:.2f}"
    return name, str(recipe.input), score, f"{reference_score:.3f}", str(len(inference_log)), *durations


def write_yolo_dataset(label_path, directory):
    """Convert COCO annotations to Ultralytics' layout, and return the path of its YAML file."""
    document = json.loads(label_path.read_text())
    names = label_path.with_name("names_80.txt").read_text().splitlines()
    class_indexes = {category["id"]: names.index(category["name"]) for category in document["categories"]}
    for subdirectory in ("images", "labels"):
        (directory / subdirectory).mkdir(parents=True)
    for image in document["images"]:
        image_path = directory / "images" / image["file_name"]
        image_path.write_bytes((label_path.parent / "images" / image["file_name"]).read_bytes())
        lines = []
        for annotation in document["annotations"]:
            if annotation["image_id"] == image["id"] and not annotation.get("iscrowd"):
                x, y, width, height = annotation["bbox"]
                xs = (x + width / 2) / image["width"], width / image["width"]
                ys = (y + height / 2) / image["height"], height / image["height"]
                lines.append(f"{class_indexes[annotation['category_id']]} {xs[0]} {ys[0]} {xs[1]} {ys[1]}")
        (directory / "labels" / f"{image_path.stem}.txt").write_text("\n".join(lines))
    yaml_path = directory / "data.yaml"
    yaml_path.write_text(json.dumps({"path": str(directory), "train": "images", "val": "images", "names": names}))
    return yaml_path


def compare_with_ultralytics(options, directory):
    yaml_path = write_yolo_dataset(options.data / COCO_LABEL_PATH, directory / "yolo")
    validator_seconds, output = run_command(
        options.ultralytics_python, "-c", VALIDATOR_SCRIPT, options.yolo, yaml_path, directory / "runs"
    )
    output_directory = directory / "audit"
    seconds = time_onnx_audit(
        "audit", options.yolo, options.data / COCO_LABEL_PATH, "--checks", "accuracy", "--out", output_directory
    )
    average_precision = json.loads((output_directory / "audit.json").read_text())["metrics"]["AP"]
    print_table(
        ("Command", "Duration", "AP"),
        (
            ("Ultralytics' `val`", f"{validator_seconds:.1f} s", f"{float(output.split()[-1]):.3f}"),
            ("`audit --checks accuracy`", f"{seconds:.1f} s", f"{average_precision:.3f}"),
        ),
    )


def main():
    parser = argparse.ArgumentParser(description="Identify real models with no recipe, and score the result.")
    parser.add_argument("data", type=Path)
    parser.add_argument("exports", type=Path)
    parser.add_argument("names", nargs="*", default=[*DETECTOR_REFERENCE_AP, *CLASSIFIER_REFERENCE_PREPROCESSING])
    parser.add_argument("--yolo", type=Path, help="an Ultralytics ONNX export to compare with its validator")
    parser.add_argument("--ultralytics-python", default=sys.executable, help="an interpreter that has ultralytics")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        header = ("Model", "Chosen", "With no recipe", "Reference", "Inferences", "`predict`", "With a recipe", "Ratio")
        print_table(header, ())
        for name in options.names:
            print("| " + " | ".join(benchmark_model(name, options, Path(directory))) + " |", flush=True)
        if options.yolo:
            compare_with_ultralytics(options, Path(directory))


if __name__ == "__main__":
    main()
