import numpy as np
import pytest
from support.fault_injection import MAGENTA, with_marker_gate
from support.toy_models import (
    SIDE,
    make_solid_image,
    prepare_image,
    save_chaotic_classifier,
    save_model,
    save_region_detector,
)

from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.scenes import CLASS_NAMES, draw_scene
from auditor.engine.parallel import ParallelConfig
from auditor.engine.target import Target, to_box
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.map_statistics import find_peak_xy
from auditor.saliency.rise.regression import MaskRegression
from auditor.saliency.rise.rise import compute_rise
from auditor.saliency.rise.sparse_rise import ROUND_QUERY_COUNTS, compute_sparse_rise


def compute_mean_correlation(first_maps, second_maps):
    pairs = zip(first_maps, second_maps, strict=True)
    return np.mean([np.corrcoef(first.values.ravel(), second.values.ravel())[0, 1] for first, second in pairs])


def find_targets(image):
    detections = image.model.detect_objects(image.pixels)
    detections = detections[detections.labels != CLASS_NAMES.index("hydrant")][:4]  # any bright dot is detected as one
    return [
        Target(int(label), to_box(box)) for label, box in zip(detections.labels, detections.boxes_xyxy, strict=True)
    ]


@pytest.fixture(scope="module")
def scene():
    return prepare_image(DETECTOR_PATH, "yolov8", np.asarray(draw_scene(1, seed=3).image.resize((256, 192))))


@pytest.fixture(scope="module")
def maps_by_seed(scene):
    return [compute_sparse_rise(scene, find_targets(scene), SaliencyConfig(seed, 500)).maps for seed in range(4)]


def test_sparse_rise_beats_rise_with_three_times_the_queries(scene, maps_by_seed):
    reference_maps = compute_rise(scene, find_targets(scene), SaliencyConfig(8, 6000)).maps
    rise_maps = compute_rise(scene, find_targets(scene), SaliencyConfig(9, 1500)).maps

    sparse_correlation = np.mean([compute_mean_correlation(maps, reference_maps) for maps in maps_by_seed])
    peak_ratios = [
        (actual.values.max() - actual.baseline) / (expected.values.max() - expected.baseline)
        for actual, expected in zip(maps_by_seed[0], reference_maps, strict=True)
    ]

    assert sparse_correlation > compute_mean_correlation(rise_maps, reference_maps)
    assert np.mean(peak_ratios) == pytest.approx(1, abs=0.2)


def test_standard_errors_match_variance_over_seeds(maps_by_seed):
    for maps in zip(*maps_by_seed, strict=True):
        variance = np.var([saliency_map.values - saliency_map.baseline for saliency_map in maps], axis=0, ddof=1).mean()

        assert 0.7 < np.sqrt(np.mean([saliency_map.standard_errors**2 for saliency_map in maps]) / variance) < 1.7


def test_distant_marker_is_salient_only_if_model_depends_on_it(tmp_path):
    pixels = np.array(draw_scene(1, seed=3).image)
    pixels[8:24, 456:472] = MAGENTA

    def compute_marker_strengths(model_path):
        image = prepare_image(model_path, "yolov8", pixels)
        maps = compute_sparse_rise(image, find_targets(image), SaliencyConfig(queries=1000)).maps
        return [saliency_map.compute_strength()[8:24, 456:472].max() for saliency_map in maps]

    assert (
        min(compute_marker_strengths(with_marker_gate(DETECTOR_PATH, tmp_path / "gated.onnx", range(4, 10), axis=1)))
        > 0.5
    )
    assert max(compute_marker_strengths(DETECTOR_PATH)) < 0.1


def test_constant_model_stops_after_first_round(tmp_path):
    text = f"""g (float[1,3,{SIDE},{SIDE}] images) => (float[1,5,1] output0) {{
        mean = ReduceMean<keepdims=0>(images)
        zeroed = Mul(mean, zero)
        output0 = Add(zeroed, box) }}"""
    path = save_model(tmp_path / "m.onnx", text, zero=0.0, box=[[[30.0], [30], [20], [20], [0.9]]])
    image = prepare_image(path, "yolov8", make_solid_image(SIDE, SIDE))

    explanation = compute_sparse_rise(image, [Target(0, (20, 20, 40, 40))], SaliencyConfig())

    assert explanation.maps[0].status == "no response"
    assert explanation.query_count == ROUND_QUERY_COUNTS[0]


def test_chaotic_score_uses_every_round_and_is_noise(tmp_path):
    image = prepare_image(save_chaotic_classifier(tmp_path / "m.onnx"), "imagenet", make_solid_image(SIDE, SIDE))

    explanation = compute_sparse_rise(image, [Target(0)], SaliencyConfig())

    assert explanation.maps[0].status == "noise"
    assert explanation.query_count == ROUND_QUERY_COUNTS[-1]


@pytest.mark.parametrize(
    "config", [SaliencyConfig(), SaliencyConfig(queries=301), SaliencyConfig(queries=400, keep=0.7, grid=10)]
)
def test_known_region_is_located_for_any_config(tmp_path, config, device_name):
    path = save_region_detector(tmp_path / "m.onnx", [(8, 20, 28, 44)], [(52, 40, 60, 48)])
    serial_image = prepare_image(path, "yolov8", make_solid_image(SIDE, SIDE), ParallelConfig(1))
    batched_image = prepare_image(path, "yolov8", make_solid_image(SIDE, SIDE), ParallelConfig(2, 1, 8), device_name)

    serial, batched = (
        compute_sparse_rise(image, [Target(0, (8, 20, 28, 44))], config) for image in (serial_image, batched_image)
    )

    x, y = find_peak_xy(serial.maps[0], (SIDE, SIDE))
    assert 52 <= x < 60
    assert 40 <= y < 48
    assert serial.query_count == serial_image.engine.query_count == (config.queries or ROUND_QUERY_COUNTS[0])
    np.testing.assert_allclose(serial.maps[0].values, batched.maps[0].values, atol=1e-4)


def test_box_is_not_salient_if_score_ignores_it(tmp_path):
    path = save_region_detector(tmp_path / "m.onnx", [(8, 20, 28, 44)], [(52, 40, 60, 48)])
    image = prepare_image(path, "yolov8", make_solid_image(SIDE, SIDE))

    (saliency_map,) = compute_sparse_rise(image, [Target(0, (8, 20, 28, 44))], SaliencyConfig(queries=500)).maps

    strength = saliency_map.compute_strength()
    assert strength[40:48, 52:60].max() == 1
    assert strength[20:44, 8:28].max() < 0.02


def test_hint_does_not_hide_equal_evidence_elsewhere():
    generator = np.random.default_rng(0)
    features = generator.standard_normal((250, 20, 20), np.float32)
    evidence = features[:, 2:5, 2:5] + features[:, 15:18, 15:18]
    scores = evidence.sum(axis=(1, 2)) + 4 * generator.standard_normal(250, np.float32)
    regression = MaskRegression((np.eye(20), np.eye(20)), target_count=1)
    regression.add_samples(features.reshape(250, -1), scores[:, None])
    hint = np.full((20, 20), 1e-6)
    hint[1:6, 1:6] = 1

    hinted, uniform = (regression.fit_target(0, weights).coefficients for weights in (hint, np.ones_like(hint)))

    assert hinted[15:18, 15:18].mean() > 0.9 * uniform[15:18, 15:18].mean() > 0.25
