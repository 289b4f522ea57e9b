"""False findings on the demo's scenes, for a detector that was trained without the demo's faults.

python benchmarks/planted.py TWIN.onnx          # from examples/train_demo_detector.py --clean

`benchmarks/faults` plants faults in real models.
"""

import argparse
import tempfile
from pathlib import Path

import auditor
from auditor.demo_data.layout import CLEAN_RATES
from auditor.demo_data.scenes import generate_coco_files

CHECK_NAMES = ("shortcuts", "context", "labels")


def format_findings(record):
    return [
        f"{finding.severity}: {finding.title}"
        for finding in record.findings
        if finding.check in CHECK_NAMES and finding.severity != "info"
    ]


def run_clean_model_trial(arguments, directory):
    """Audit a model that was trained without the faults, on scenes with complete labels."""
    (directory / "images").mkdir()
    for seed in range(arguments.seeds):
        for name, content in generate_coco_files(200, seed, CLEAN_RATES):
            (directory / name).write_bytes(content)
        record = auditor.audit(
            arguments.model,
            directory / "labels.json",
            directory / "output",
            checks=CHECK_NAMES,
            seed=seed,
            progress=False,
        )
        print(seed, format_findings(record), flush=True)


def main():
    parser = argparse.ArgumentParser(description="Audit a detector without faults on generated scenes.")
    parser.add_argument("model", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    with tempfile.TemporaryDirectory() as directory:
        run_clean_model_trial(parser.parse_args(), Path(directory))


if __name__ == "__main__":
    main()
