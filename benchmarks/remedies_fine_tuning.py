"""What fine-tuning gains, through the public command. It needs the `train` extra, and `backbone` needs timm.

python benchmarks/remedies_fine_tuning.py backbone BACKBONE.onnx            # MobileNetV3-small, pretrained
python benchmarks/remedies_fine_tuning.py bias BACKBONE.onnx CIFAR_DIRECTORY --seeds 0 1 2
python benchmarks/remedies_fine_tuning.py marker BACKBONE.onnx CIFAR_DIRECTORY        # or cast, for a color cast
python benchmarks/remedies_fine_tuning.py hydrant
python benchmarks/remedies_fine_tuning.py parts
python benchmarks/remedies_fine_tuning.py thinned DETECTOR.onnx instances_500.json --recipe yolox
python benchmarks/remedies_fine_tuning.py unseen MODEL DATA --kinds group-cam-augment [--layers last]
python benchmarks/remedies_fine_tuning.py speed BACKBONE.onnx DETECTOR.onnx instances_500.json --recipe yolox

CIFAR_DIRECTORY has one directory of photos for each of CIFAR-10's classes. Every written file goes through the ONNX
checker, and its signature is compared with the original's. Each row ends with the seconds that `remedy` took.
"""

import argparse
import functools
import itertools
import tempfile
from pathlib import Path

from remedies import DROPOUT_RATES
from remedies_trials.bias import benchmark_bias
from remedies_trials.cifar import export_backbone
from remedies_trials.runs import HEADER
from remedies_trials.shortcuts import add_color_cast, add_marker, benchmark_classifier_cue, benchmark_detector_marker
from remedies_trials.sparse_labels import benchmark_parts, benchmark_sparse_labels
from remedies_trials.speed import benchmark_speed
from remedies_trials.unseen import benchmark_unseen_images


def main():
    benchmarks = {
        "backbone": export_backbone,
        "bias": benchmark_bias,
        "marker": functools.partial(benchmark_classifier_cue, add_marker),
        "cast": functools.partial(benchmark_classifier_cue, add_color_cast),
        "hydrant": benchmark_detector_marker,
        "parts": benchmark_parts,
        "thinned": benchmark_sparse_labels,
        "speed": benchmark_speed,
        "unseen": benchmark_unseen_images,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--layers", choices=("all", "last"), default="all")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--mixing", type=float)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--count", type=int, help="images to train on, in bias, marker, cast and hydrant")
    parser.add_argument("--kinds", nargs="+")
    parser.add_argument("--rates", nargs="+", type=float, default=DROPOUT_RATES)
    parser.add_argument("--recipe")
    parser.add_argument("--names")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the data and the results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        directory.mkdir(exist_ok=not arguments.keep)
        for row in itertools.chain(
            [HEADER, ["---"] * len(HEADER)], benchmarks[arguments.benchmark](arguments, directory)
        ):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)


if __name__ == "__main__":
    main()
