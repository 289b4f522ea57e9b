"""Plant seeded faults in a real model, audit it at default effort, and score the findings.

    python -m benchmarks.faults run MODEL RECIPE DATA DIRECTORY --seeds 1 2 [--checks context] [--types tie ...]
    python -m benchmarks.faults run ... --mode untouched     # the original model on the marked photos
    python -m benchmarks.faults run ... --mode shuffled      # the same, with shuffled labels
    python -m benchmarks.faults run ... --train TRAIN --torch-python PYTHON    # a classifier learns the cues
    python -m benchmarks.faults plant MODEL RECIPE DATA DIRECTORY --seeds 1
    python -m benchmarks.faults table DIRECTORY/results.jsonl

DATA is a COCO file or class directories. Each case is written once, to a subdirectory of DIRECTORY, as `model.onnx`,
`images/`, `labels.json` and `truth.json`. Seeds below 4000 are for tuning. Never tune on the others.
"""

import argparse
import functools
import json
import shutil
import sys
import time
from pathlib import Path

import auditor
from auditor.core.progress import enable_progress
from auditor.identification.errors import RecipeValidationError

from .baseline import Baseline
from .generator import FAULT_TYPES, draw_faults, write_gated_model, write_marked_photos, write_truth
from .scoring import print_summary, score_audit
from .shuffling import shuffle_class_directories, shuffle_coco_labels
from .training import measure_learned_strengths, train_biased_model


@functools.cache
def load_baseline(model_path, recipe, data_path, directory):
    return Baseline(model_path, recipe, data_path, directory)


def get_model_name(arguments):
    return arguments.model.stem + ("-trained" if arguments.train else "")


def plant_case(arguments, seed):
    """Write the case of `seed` unless it exists, and return its directory."""
    type_mask = sum(1 << FAULT_TYPES.index(name) for name in arguments.types)
    directory = arguments.directory / f"{get_model_name(arguments)}-{type_mask:x}-{arguments.fault_count}-{seed}"
    if not (directory / "truth.json").exists():
        directory.mkdir(parents=True, exist_ok=True)
        baseline = load_baseline(arguments.model, arguments.recipe, arguments.data, arguments.directory)
        faults = draw_faults(baseline, seed, arguments.types, arguments.fault_count)
        write_marked_photos(baseline, faults, seed, directory / "images")
        if arguments.train:
            training = load_baseline(arguments.model, arguments.recipe, arguments.train, arguments.directory)
            train_biased_model(training, faults, seed, directory, arguments.torch_python)
            measure_learned_strengths(baseline, faults, directory)
        else:
            write_gated_model(baseline, faults, directory / "model.onnx")
        if arguments.data.is_file():
            shutil.copyfile(arguments.data, directory / "labels.json")
        write_truth(baseline, faults, directory / "truth.json")
    return directory


def write_shuffled_data(data_path, seed):
    shuffled_path = data_path.with_stem("shuffled")
    if data_path.is_file():
        coco = json.loads(data_path.read_text())
        shuffle_coco_labels(coco, seed)
        shuffled_path.write_text(json.dumps(coco))
    elif not shuffled_path.exists():
        shuffle_class_directories(shutil.copytree(data_path, shuffled_path), seed)
    return shuffled_path


def audit_case(arguments, seed, directory):
    data_path = directory / ("labels.json" if arguments.data.is_file() else "images")
    is_planted = arguments.mode == "planted"
    start_time = time.process_time()
    record = auditor.audit(
        directory / "model.onnx" if is_planted else arguments.model,
        write_shuffled_data(data_path, seed) if arguments.mode == "shuffled" else data_path,
        directory.with_name(f"{directory.name}-{arguments.mode}-{arguments.checks}"),
        recipe=arguments.recipe,
        checks=arguments.checks,
        seed=seed,
        progress=False,
    )
    faults = json.loads((directory / "truth.json").read_text()) if is_planted else []
    checks = arguments.checks.split(",")
    faults = [fault for fault in faults if ("context" if fault["context_class"] else "shortcuts") in checks]
    baseline = load_baseline(arguments.model, arguments.recipe, arguments.data, arguments.directory)
    outcomes, unmatched = score_audit(record, faults, baseline)
    return {
        "model": get_model_name(arguments),
        "seed": seed,
        "mode": arguments.mode,
        "checks": arguments.checks,
        "cpu_seconds": round(time.process_time() - start_time),
        "faults": outcomes,
        "unmatched": unmatched,
    }


def run_cases(arguments):
    audits = []
    for seed in arguments.seeds:
        directory = plant_case(arguments, seed)
        print(directory, flush=True)
        if arguments.command == "run":
            try:
                audits.append(audit_case(arguments, seed, directory))
            except RecipeValidationError:
                if arguments.mode != "shuffled":
                    raise
                print("  not counted: the audit rejected the shuffled labels", flush=True)
                continue
            with (arguments.results or arguments.directory / "results.jsonl").open("a") as file:
                print(json.dumps(audits[-1]), file=file)
            for fault in audits[-1]["faults"]:
                print(f"  {fault['outcome']}:", *(value for value in list(fault.values())[:-1] if value), flush=True)
    if audits:
        print_summary(audits)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("run", "plant"):
        command = commands.add_parser(name)
        command.add_argument("model", type=Path)
        command.add_argument("recipe")
        command.add_argument("data", type=Path)
        command.add_argument("directory", type=Path)
        command.add_argument("--seeds", type=int, nargs="+", required=True)
        command.add_argument("--types", nargs="+", choices=FAULT_TYPES, default=FAULT_TYPES)
        command.add_argument("--fault-count", type=int, default=8, help="in each model")
        command.add_argument("--checks", default="shortcuts,context", help="only their faults are scored")
        command.add_argument("--mode", choices=("planted", "untouched", "shuffled"), default="planted")
        command.add_argument("--results", type=Path, help="the file to append to; by default DIRECTORY/results.jsonl")
        command.add_argument("--train", type=Path, help="class directories: train the faults in, instead of gating")
        command.add_argument("--torch-python", default=sys.executable, help="runs train_classifier.py")
    commands.add_parser("table").add_argument("results", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "table":
        print_summary([json.loads(line) for path in arguments.results for line in path.read_text().splitlines()])
    else:
        with enable_progress(False):
            run_cases(arguments)


if __name__ == "__main__":
    main()
