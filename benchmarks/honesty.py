"""Whether Sparse RISE finds evidence far from a box, and whether its standard errors are calibrated.

    python benchmarks/honesty.py yolox_nano.onnx instances.json [--photos 3]

The model is gated so that every score requires a magenta marker, in the corner farthest from the targets.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import find_targets, load_model, print_table

from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Target
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.sparse_rise import compute_sparse_rise

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.fault_injection import MAGENTA, with_marker_gate

MARKER_SIDE = 16
MARKER_MARGIN = 8
MIN_MARKER_DISTANCE = 150
MIN_VISIBLE_STRENGTH = 0.3
MIN_TARGET_COUNT = 4
QUERY_COUNT = 500
SEED_COUNT = 4
YOLOX_OBJECTNESS_COLUMN = 4


class MarkerPlacement(NamedTuple):
    region: tuple[slice, slice]
    distant_targets: list[Target]


def select_marker_corner(pixels, targets):
    """Select the corner that is at least `MIN_MARKER_DISTANCE` from the most targets."""
    boxes_xyxy = np.array([target.box_xyxy for target in targets])
    offsets = [(MARKER_MARGIN, side - MARKER_MARGIN - MARKER_SIDE) for side in pixels.shape[1::-1]]
    corners_xy = np.array(list(itertools.product(*offsets)))
    nearest_points = corners_xy[:, None].clip(boxes_xyxy[:, :2], boxes_xyxy[:, 2:])
    is_distant = np.linalg.norm(corners_xy[:, None] - nearest_points, axis=2) > MIN_MARKER_DISTANCE
    corner_index = is_distant.sum(axis=1).argmax()
    left, top = corners_xy[corner_index]
    region = np.s_[top : top + MARKER_SIDE, left : left + MARKER_SIDE]
    return MarkerPlacement(region, list(itertools.compress(targets, is_distant[corner_index])))


def compute_maps(engine, pixels, targets, seed):
    return compute_sparse_rise(PreparedImage(engine, pixels), targets, SaliencyConfig(seed, QUERY_COUNT)).maps


def compute_error_ratio(maps):
    """Divide the reported standard error of one target's `maps` by their standard deviation over seeds."""
    variance = np.var([saliency_map.values - saliency_map.baseline for saliency_map in maps], axis=0, ddof=1).mean()
    return np.sqrt(np.mean([saliency_map.standard_errors**2 for saliency_map in maps]) / variance)


def format_strength_row(name, strengths):
    visible_count = sum(strength > MIN_VISIBLE_STRENGTH for strength in strengths)
    value_range = f"{min(strengths):.2f} to {max(strengths):.2f}"
    return name, len(strengths), visible_count, f"{np.median(strengths):.2f}", value_range


def main():
    parser = argparse.ArgumentParser(description="Test Sparse RISE on distant evidence, and its standard errors.")
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", dest="image_count", type=int, default=3)
    arguments = parser.parse_args()
    original_engine = QueryEngine(load_model(arguments.model, "yolox"))
    gated_strengths = []
    original_strengths = []
    error_ratios = []
    image_count = 0
    with tempfile.TemporaryDirectory() as directory:
        gated_path = with_marker_gate(
            arguments.model, Path(directory) / "gated.onnx", [YOLOX_OBJECTNESS_COLUMN], axis=2, max_input_value=255
        )
        gated_engine = QueryEngine(load_model(gated_path, "yolox"))
        for sample in read_dataset(arguments.data).samples:
            if image_count == arguments.image_count:
                break
            pixels = read_image(sample.path).copy()
            if len(targets := find_targets(original_engine.model, pixels)) < MIN_TARGET_COUNT:
                continue
            region, targets = select_marker_corner(pixels, targets)
            if len(targets) < MIN_TARGET_COUNT:
                continue
            image_count += 1
            pixels[region] = MAGENTA
            maps_by_seed = [compute_maps(original_engine, pixels, targets, seed) for seed in range(SEED_COUNT)]
            gated_maps = compute_maps(gated_engine, pixels, targets, seed=0)
            gated_strengths += [saliency_map.compute_strength()[region].max() for saliency_map in gated_maps]
            original_strengths += [saliency_map.compute_strength()[region].max() for saliency_map in maps_by_seed[0]]
            error_ratios += map(compute_error_ratio, zip(*maps_by_seed, strict=True))
    rows = [format_strength_row("gated", gated_strengths), format_strength_row("original", original_strengths)]
    print_table(("Detector", "Targets", "Marker shown", "Median strength there", "Range"), rows)
    print(
        f"Standard error / deviation over seeds: median {np.median(error_ratios):.2f}, "
        f"{min(error_ratios):.2f} to {max(error_ratios):.2f}"
    )


if __name__ == "__main__":
    main()
