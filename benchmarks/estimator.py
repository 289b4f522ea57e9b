"""Sparse RISE beside the papers' estimator, xaitk-saliency and a blob baseline.

    python benchmarks/estimator.py DATA CACHE --model MODEL RECIPE [--model ...] [--maps sparse-500 xaitk-5000]

Every map is downsampled to 8-pixel cells before it is scored. CACHE stores each result, so a run can be extended, or
divided among processes with --shard. The estimator is tuned on the photos of --tuning, which come from the other end of
the same order. An interval is from a bootstrap over photos, at 95%.
"""

import argparse
import functools
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import TimedResult, compute_correlation, load_model, print_table, time_call
from estimator_cases import downsample_maps, iterate_cases, shuffle_samples

from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.faithfulness import build_blob_map, compute_curves
from auditor.saliency.rise.rise import compute_rise
from auditor.saliency.rise.sparse_rise import compute_sparse_rise
from auditor.saliency.saliency_map import SaliencyMap

STEP_COUNT = 10
RESAMPLE_COUNT = 10_000


def time_maps(image, targets, name, get_masked_images):
    """Time the downsampled maps of `name`: blob, or sparse, paper or xaitk with a query count, as in sparse-500.

    The models share xaitk's masked images, from `get_masked_images(mask_count)`, and each is charged their whole time.
    """
    method_name, _, query_count = name.partition("-")
    if method_name == "blob":
        seconds, maps = 0, [SaliencyMap(build_blob_map(image, target)) for target in targets]
    elif method_name == "xaitk":
        from xaitk_peer import score_masked_images

        masked = get_masked_images(int(query_count))
        seconds, arrays = time_call(score_masked_images, image.engine, targets, *masked.result)
        seconds, maps = seconds + masked.seconds, [SaliencyMap(values.astype(np.float32)) for values in arrays]
    else:
        method = {"sparse": compute_sparse_rise, "paper": compute_rise}[method_name]
        # Each image and query count has its own seed, so no map shares masks with its reference.
        seed = int(image.pixels.sum()) + int(query_count)
        seconds, explanation = time_call(method, image, targets, SaliencyConfig(seed, int(query_count)))
        maps = explanation.maps
    return TimedResult(seconds, downsample_maps(maps, image.pixels))


def time_masked_images(pixels, mask_count):
    from xaitk_peer import generate_masked_images

    return time_call(generate_masked_images, pixels, mask_count)


def compute_faithfulness(image, targets, maps):
    """Return insertion minus deletion for each target."""
    curves = (compute_curves(image, target, values, STEP_COUNT) for target, values in zip(targets, maps, strict=True))
    return [curve.insertion_area - curve.deletion_area for curve in curves]


def format_mean(values_by_photo, sign=""):
    """Return the mean over targets with its interval."""
    sums = np.array([np.sum(values) for values in values_by_photo])
    counts = np.array(list(map(len, values_by_photo)))
    indexes = np.random.default_rng(0).integers(len(sums), size=(RESAMPLE_COUNT, len(sums)))
    low, high = np.quantile(sums[indexes].sum(axis=1) / counts[indexes].sum(axis=1), [0.025, 0.975])
    return f"{sums.sum() / counts.sum():{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def print_results(measures, seconds):
    """Print each map's measures, and then the paired differences between the first map and each other."""
    first_name, *other_names = measures
    print(f"{len(measures[first_name])} photos, {sum(map(len, measures[first_name]))} targets")

    def format_columns(by_photo, sign=""):
        return [format_mean([values[:, column] for values in by_photo], sign) for column in range(2)]

    rows = [(name, *format_columns(by_photo), f"{np.mean(seconds[name]):.2f}") for name, by_photo in measures.items()]
    for name in other_names:
        differences = list(map(np.subtract, measures[first_name], measures[name], strict=True))
        ratios = np.divide(seconds[name], seconds[first_name])
        rows.append((f"{first_name} minus {name}", *format_columns(differences, "+"), format_mean(ratios[:, None])))
    print_table(("Map", "Correlation", "Insertion − deletion", "Seconds, or times sooner"), rows)


def main():
    parser = argparse.ArgumentParser(description="Evaluate Sparse RISE against a many-mask map.")
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--model", nargs=2, action="append", required=True, metavar=("PATH", "RECIPE"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--photos", type=int, default=30)
    parser.add_argument("--tuning", action="store_true", help="use the photos that the estimator is tuned on")
    parser.add_argument("--maps", nargs="+", default=["sparse-500", "xaitk-5000", "blob"])
    parser.add_argument("--reference", default="paper-10000", help="the map that the others are correlated with")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    options = parser.parse_args()
    engines = [QueryEngine(load_model(path, recipe, options.device)) for path, recipe in options.model]
    samples = shuffle_samples(read_dataset(options.data).samples)[:: -1 if options.tuning else 1]
    all_cases = iterate_cases([engine.model for engine in engines], samples, options.cache)
    measures, seconds = ({engine: defaultdict(list) for engine in engines} for _ in range(2))
    for cases in itertools.islice(all_cases, options.shard[0], options.photos, options.shard[1]):
        pixels = read_image(cases[0].sample.path)
        get_masked_images = functools.cache(functools.partial(time_masked_images, pixels))
        for engine, case in zip(engines, cases, strict=True):
            image, targets = PreparedImage(engine, pixels), case.targets
            results = {
                name: case.load_or_compute(name, time_maps, image, targets, name, get_masked_images)
                for name in (*options.maps, options.reference)
            }
            for name in options.maps:
                maps = results[name].result
                correlations = list(map(compute_correlation, maps, results[options.reference].result, strict=True))
                faithfulness = case.load_or_compute(f"{name}-faithfulness", compute_faithfulness, image, targets, maps)
                measures[engine][name].append(np.column_stack([correlations, faithfulness]))
                seconds[engine][name].append(results[name].seconds)
    for engine in engines:
        print(f"\n{engine.model.file.path.stem}")
        print_results(measures[engine], seconds[engine])


if __name__ == "__main__":
    main()
