"""How an audit's time and peak memory grow with the number of images, on the demo's scenes and detector.

python benchmarks/scale.py [--sizes 500 5000] [--effort standard]
"""

import argparse
import tempfile
from pathlib import Path

from common import print_table, run_in_new_process, time_call

import auditor
from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.scenes import generate_coco_files


def write_scenes(directory, scene_count):
    """Return the path of the scenes' COCO file."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    for relative_path, content in generate_coco_files(scene_count, seed=0):
        (directory / relative_path).write_bytes(content)
    return directory / "labels.json"


def measure_audit_seconds(annotation_path, output_directory, effort):
    options = {"effort": effort, "device": "cpu", "progress": False}
    return time_call(lambda: auditor.audit(DETECTOR_PATH, annotation_path, output_directory, **options)).seconds


def measure_audit(image_count, effort):
    """Return the seconds and the peak memory of an audit in a new process."""
    with tempfile.TemporaryDirectory() as directory:
        annotation_path = write_scenes(Path(directory) / "scenes", image_count)
        return run_in_new_process(measure_audit_seconds, annotation_path, Path(directory) / "output", effort)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--effort", default="standard")
    options = parser.parse_args()
    measure_audit(20, "quick")  # compiles the kernels, which would otherwise count toward the first size
    measurements = [measure_audit(image_count, options.effort) for image_count in options.sizes]
    first_seconds, first_megabytes = measurements[0]
    rows = [
        (
            image_count,
            f"{seconds:.1f}",
            f"{seconds / first_seconds:.2f}",
            f"{megabytes:.0f}",
            f"{megabytes / first_megabytes:.2f}",
        )
        for image_count, (seconds, megabytes) in zip(options.sizes, measurements, strict=True)
    ]
    print_table(["Images", "Seconds", "Against the first", "Peak MB", "Against the first"], rows)


if __name__ == "__main__":
    main()
