"""The coverage and width of the reported 95% intervals, on samples from simulated populations.

python benchmarks/intervals.py [--seed 0] [--trials 600 600 200] [--scenarios NAME ...]
"""

import argparse
import functools
from collections import defaultdict

import numpy as np
from interval_populations import build_detection_population, build_multi_label_population, build_single_label_population
from scipy.stats import beta

from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.calibration import check_calibration
from auditor.checks.error_analysis import COST_METRIC_KEYS, estimate_error_costs
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.robustness import measure_retention
from auditor.evaluation import metric_table
from auditor.evaluation.decision_metrics import DecisionMetrics
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.metric_table import MetricId, index_by_key
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.interventions.corruptions import CorruptedPredictions
from auditor.metrics.coco import compute_uncapped_metrics
from auditor.metrics.tide import compute_error_costs
from auditor.stats.bootstrap import RESAMPLE_COUNT, ResampledMetric, compute_bootstrap_interval, draw_bootstrap_weights
from auditor.stats.paired_metric import PairedMetric

IMAGE_COUNTS = (20, 100, 1000)
POPULATION_SIZE = 30_000
WEIGHT_SEED_COUNT = 20
DETECTOR_VARIANTS = {"baseline": (0.2, 0), "equal": (0.2, 0), "slightly worse": (0.2, 0.03), "corrupted": (1, 0.4)}


def estimate_differences(metrics_by_variant):
    """Yield the name and the estimate of each metric's paired difference from the baseline, for each other variant."""
    baseline_metrics = metrics_by_variant["baseline"]
    for variant, metrics in list(metrics_by_variant.items())[1:]:
        for key, metric in metrics.items():
            reference = baseline_metrics[key]
            image_count = min(metric.image_count, reference.image_count)
            paired = PairedMetric(key, {"baseline": reference.values, variant: metric.values}, image_count)
            yield f"Δ {key}, {variant}", paired.estimate_difference(variant)


def estimate_calibration(name, evaluation):
    try:
        yield name, check_calibration(CheckContext(evaluation, EFFORTS["quick"])).calibration_error
    except NotAssessedError:
        return


def estimate_retentions(evaluations):
    baseline = evaluations["baseline"]
    variants = ("slightly worse", "corrupted")
    rows = zip(*(evaluations[name].predictions.image_predictions for name in ("baseline", *variants)), strict=True)
    is_detector = isinstance(baseline, DetectionEvaluation)
    predictions = [CorruptedPredictions(row, ()) if is_detector else CorruptedPredictions((), row) for row in rows]
    measurement = measure_retention(baseline, np.arange(len(predictions)), predictions, len(variants))
    for variant, retention in zip(variants, measurement.retentions, strict=True):
        yield f"retention, {variant}", measurement.estimate_retention(retention)


def estimate_single_label_metrics(evaluations):
    baseline = evaluations["baseline"]
    presence = baseline.class_presence
    yield "top-1", baseline.clusters.estimate_proportion(baseline.compute_top_k_hits(), presence.any(axis=1))
    if presence[:, 2].any():
        yield "class recall", baseline.clusters.estimate_proportion(baseline.class_hits[:, 2], presence[:, 2])
    yield "balanced accuracy", compute_bootstrap_interval(*baseline.class_items.compute_mean(baseline.class_metrics))
    yield from estimate_calibration("calibration error", baseline)
    yield from estimate_calibration("calibration error, overconfident", evaluations["overconfident"])
    yield from estimate_retentions(evaluations)
    yield from estimate_differences(
        {
            name: {"top-1": ResampledMetric(evaluations[name].primary_metric, len(presence))}
            for name in ("baseline", "equal", "slightly worse")
        }
    )


def estimate_multi_label_metrics(evaluations):
    metrics = {name: {"mAP": entry.class_items.compute_mean(entry.class_ap)} for name, entry in evaluations.items()}
    yield "mAP", compute_bootstrap_interval(*metrics["baseline"]["mAP"])
    yield from estimate_differences(metrics)


def measure_detector(evaluation):
    evaluator = evaluation.evaluator
    metrics = {key.removesuffix("_uncapped"): metric for key, metric in compute_uncapped_metrics(evaluator).items()}
    pooled_metrics = DecisionMetrics(evaluation).compute_pooled_metrics()
    return metrics | {name: pooled_metrics[MetricId(name)] for name in ("precision", "recall")}


def estimate_detection_metrics(evaluations):
    """Estimate the single metrics, and the others too if there are variants besides the baseline."""
    metrics = {name: measure_detector(entry) for name, entry in evaluations.items() if name != "corrupted"}
    for key, metric in metrics["baseline"].items():
        yield key, compute_bootstrap_interval(*metric)
    if len(evaluations) == 1:
        return
    baseline = evaluations["baseline"]
    yield "class AP50", compute_bootstrap_interval(*baseline.class_items.compute_mean(baseline.class_metrics, [1]))
    yield from estimate_calibration("calibration error", baseline)
    yield from estimate_retentions(evaluations)
    yield from estimate_differences(metrics)


def estimate_costs(evaluations):
    baseline = evaluations["baseline"]
    costs = estimate_error_costs(baseline, compute_error_costs(baseline.evaluator, baseline.tide_errors))
    for error_type, key in COST_METRIC_KEYS.items():
        if key in ("cost_class", "cost_box", "cost_background", "cost_miss"):
            yield key, costs[error_type]


def estimate_decision_metrics(evaluations):
    """Estimate F1, AUROC, specificity and the rate of false positives: overall, and of the second class."""
    baseline = evaluations["baseline"]
    if isinstance(baseline, DetectionEvaluation):
        vars(baseline)["summary_metrics"] = {}  # COCO's metrics are slow, and other scenarios cover them
    names = ("f1", "f1_macro", "auroc", "specificity", "false_positives_per_image")
    table = {
        metric_id: metric
        for metric_id, metric in baseline.metric_table.items()
        if (metric_id.name in names and metric_id.class_index in (None, 1)) or metric_id == MetricId("precision", 1)
    }
    yield from index_by_key(metric_table.estimate_metrics(table), ["CLASS"] * 2).items()


def define_decision_scenario(scenario):
    build_population, evaluation_type, _ = scenario
    return (
        lambda *arguments: {"baseline": build_population(*arguments)["baseline"]},
        evaluation_type,
        estimate_decision_metrics,
    )


def define_detection_scenario(class_count, quality, variants, estimate_metrics=estimate_detection_metrics):
    build_population = functools.partial(
        build_detection_population, class_count=class_count, quality=quality, variants=variants
    )
    return build_population, DetectionEvaluation, estimate_metrics


def define_multi_label_scenario(prevalences):
    build_population = functools.partial(build_multi_label_population, prevalences=prevalences)
    return build_population, MultiLabelEvaluation, estimate_multi_label_metrics


def define_single_label_scenario(accuracy, frequencies=(0.4, 0.25, 0.2, 0.1, 0.05)):
    build_population = functools.partial(build_single_label_population, accuracy=accuracy, frequencies=frequencies)
    return build_population, SingleLabelEvaluation, estimate_single_label_metrics


SCENARIOS = {
    "classifier-50": define_single_label_scenario(0.5),
    "classifier-97": define_single_label_scenario(0.97),
    "50-class-classifier": define_single_label_scenario(0.75, 1 / np.arange(1, 51)),
    "multi-label": define_multi_label_scenario([0.5, 0.35, 0.25, 0.15, 0.1, 0.08]),
    "30-class-multi-label": define_multi_label_scenario(0.5 / np.arange(1, 31)),
    "detector": define_detection_scenario(3, 1, DETECTOR_VARIANTS),
    "strong-detector": define_detection_scenario(3, 3, {"baseline": (0, 0)}),
    "40-class-detector": define_detection_scenario(40, 1, DETECTOR_VARIANTS),
    "detector-costs": define_detection_scenario(3, 1, {"baseline": (0.2, 0)}, estimate_costs),
    "40-class-detector-costs": define_detection_scenario(40, 1, {"baseline": (0.2, 0)}, estimate_costs),
}
SCENARIOS |= {
    f"{name}-decisions": define_decision_scenario(SCENARIOS[name])
    for name in ("classifier-97", "50-class-classifier", "multi-label", "detector", "strong-detector")
}


@functools.cache
def draw_cached_weights(image_count, seed):
    """The population needs no interval, so it gets no resample."""
    return draw_bootstrap_weights(image_count, seed, 0 if image_count == POPULATION_SIZE else RESAMPLE_COUNT)


def evaluate_variants(population, evaluation_type, image_indexes, seed):
    baseline = evaluation_type(population["baseline"].select_images(image_indexes), seed=seed)
    vars(baseline)["bootstrap_weights"] = draw_cached_weights(len(image_indexes), seed)  # the images are distinct
    return {
        name: baseline if name == "baseline" else baseline.with_predictions(predictions.select_images(image_indexes))
        for name, predictions in population.items()
    }


def compute_reference_width(key, estimates, image_count):
    """Return the mean width of Clopper and Pearson's interval for top-1, or else 3.92 true standard errors."""
    values = np.array([estimate.value for estimate in estimates])
    if key != "top-1":
        return 3.92 * values.std()
    counts = np.round(values * image_count)
    lows = np.nan_to_num(beta.ppf(0.025, counts, image_count - counts + 1), nan=0)
    highs = np.nan_to_num(beta.ppf(0.975, counts + 1, image_count - counts), nan=1)
    return (highs - lows).mean()


def simulate_scenario(name, seed, trial_counts):
    """Yield one table row for each metric: its population value, then its coverage and width at each image count."""
    build_population, evaluation_type, estimate_metrics = SCENARIOS[name]
    rng = np.random.default_rng([seed, list(SCENARIOS).index(name)])
    population = build_population(rng, POPULATION_SIZE)
    true_values = dict(estimate_metrics(evaluate_variants(population, evaluation_type, range(POPULATION_SIZE), 0)))
    cells = {key: [] for key in true_values}
    for image_count, trial_count in zip(IMAGE_COUNTS, trial_counts, strict=True):
        estimates_by_key = defaultdict(list)
        for trial_index in range(trial_count):
            image_indexes = rng.choice(POPULATION_SIZE, image_count, replace=False).tolist()
            evaluations = evaluate_variants(population, evaluation_type, image_indexes, trial_index % WEIGHT_SEED_COUNT)
            for key, estimate in estimate_metrics(evaluations):
                if estimate.low is not None:
                    estimates_by_key[key].append(estimate)
        for key, true_value in true_values.items():
            estimates = estimates_by_key[key]
            if not estimates:
                cells[key].append("no interval")
                continue
            coverage = np.mean([estimate.low <= true_value.value <= estimate.high for estimate in estimates])
            width = np.mean([estimate.high - estimate.low for estimate in estimates])
            cells[key].append(f"{coverage:.1%}, {width / compute_reference_width(key, estimates, image_count):.2f}")
    for key, true_value in true_values.items():
        yield f"| {name} | {key} | {true_value.value:.3f} | {' | '.join(cells[key])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, nargs=len(IMAGE_COUNTS), default=(600, 600, 200))
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    arguments = parser.parse_args()
    print(f"| Scenario | Metric | True value | {' | '.join(f'{count:,} images' for count in IMAGE_COUNTS)} |")
    print("|---" * (3 + len(IMAGE_COUNTS)) + "|")
    for name in arguments.scenarios:
        print("\n".join(simulate_scenario(name, arguments.seed, arguments.trials)), flush=True)


if __name__ == "__main__":
    main()
