import numpy as np
from support.detection_metrics import build_annotations, build_detections, build_evaluator

from auditor.stats.bootstrap import compute_bootstrap_interval, draw_bootstrap_weights

CLASS_COUNT = 10


def simulate_ap50(rng, weights):
    """Each image has one detected object and one false positive, with overlapping score distributions."""
    labels = rng.integers(CLASS_COUNT, size=(len(weights), 2)).tolist()
    scores = (rng.normal(size=(len(weights), 2)) + np.array([1, 0])).tolist()
    annotations = [build_annotations((label, 0, 0, 10, 10)) for label, _ in labels]
    detections = [
        build_detections((label, score, 0, 0, 10, 10), (other_label, other_score, 50, 50, 60, 60))
        for (label, other_label), (score, other_score) in zip(labels, scores, strict=True)
    ]
    evaluator = build_evaluator(annotations, detections, weights, CLASS_COUNT)
    return evaluator.class_items.compute_mean(evaluator.class_ap50)


def test_mean_ap_interval_covers_despite_bias_on_few_objects():
    rng = np.random.default_rng(0)
    true_ap50 = simulate_ap50(rng, np.ones((8000, 1), np.uint8)).values[0]
    weights = draw_bootstrap_weights(40, seed=0, resample_count=200)

    intervals = [compute_bootstrap_interval(*simulate_ap50(rng, weights)) for _ in range(200)]

    values = np.array([interval.value for interval in intervals])
    assert values.mean() - true_ap50 > values.std()
    assert np.mean([interval.low <= true_ap50 <= interval.high for interval in intervals]) >= 0.93
    assert np.mean([interval.high - interval.low for interval in intervals]) < 1.75 * 3.92 * values.std()
