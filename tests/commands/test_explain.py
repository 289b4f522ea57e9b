import json
from typing import NamedTuple

import numpy as np
import pytest
from support.layered_models import make_squares_image, save_pyramid_detector
from support.toy_models import SIDE, make_solid_image, save_image, save_region_detector

import auditor
from auditor.core.errors import ParameterError, format_parameter
from auditor.presentation.provenance import CPU_FALLBACK_HEADING

QUERIES_PER_MEASURED_MAP = 41
BASELINE_COUNT = 2


class ExplainOutput(NamedTuple):
    record: dict
    arrays: dict[str, np.ndarray]
    page: str


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def detector_arguments(cat_dog_detector_path, solid_image_path):
    """The image is twice the size of the model's input."""
    return cat_dog_detector_path, solid_image_path, "--recipe", "yolov8"


@pytest.fixture
def classifier_arguments(convnet_path, tiled_image_path):
    return convnet_path, tiled_image_path, "--recipe", "imagenet"


@pytest.fixture
def unsplittable_arguments(unsplittable_classifier_path, tmp_path):
    image_path = save_image(tmp_path / "image.png", make_solid_image(73, 73))
    return unsplittable_classifier_path, image_path, "--recipe", "imagenet"


@pytest.fixture
def run_explain(run_cli, output_directory):
    def run_and_read_output(*arguments):
        result = run_cli("explain", *arguments, "--out", output_directory)
        assert result.returncode == 0, result.stderr
        record = json.loads((output_directory / "explain.json").read_text())
        with np.load(output_directory / "saliency.npz") as arrays:
            return ExplainOutput(record, dict(arrays), (output_directory / "report.html").read_text())

    return run_and_read_output


def test_explain_maps_every_detection_in_image_coordinates(detector_arguments, run_explain):
    expected_boxes = {"cat": [16, 40, 56, 88], "dog": [72, 40, 112, 88]}
    expected_peak_regions = {"cat": np.s_[80:96, 104:120], "dog": np.s_[32:48, 8:24]}

    record, arrays, _ = run_explain(*detector_arguments, "--method", "drise", "--queries", 600)

    assert record["method"] == "drise"
    assert record["queries"] == 600
    assert arrays["maps"].shape == (2, 128, 128)
    assert arrays["maps"].dtype == np.float32
    for target, values in zip(record["targets"], arrays["maps"], strict=True):
        assert target["box_xyxy"] == expected_boxes[target["label"]]
        assert values[expected_peak_regions[target["label"]]].max() == values.max()


def test_explain_pairs_boxes_with_labels(cat_dog_detector_path, solid_image_path, output_directory):
    options = {"boxes": [(72, 40, 112, 88), (0, 0, 9, 9)], "labels": ["Dog", 0], "recipe": "yolov8", "queries": 600}

    record = auditor.explain(cat_dog_detector_path, solid_image_path, output_directory, progress=False, **options)

    assert [target.label for target in record.targets] == ["dog", "cat"]
    assert [target.evidence for target in record.targets] == [True, False]
    assert not np.load(output_directory / "saliency.npz")["maps"][1].any()
    notice = record.sections[0].blocks[0].examples[1].panels[1].notice
    assert notice
    assert notice in (output_directory / "report.html").read_text()


def test_explain_makes_no_queries_without_detections(cat_dog_detector_path, tmp_path, run_explain):
    image_path = save_image(tmp_path / "black.png", make_solid_image(30, 40, 0))

    record, arrays, _ = run_explain(cat_dog_detector_path, image_path, "--recipe", "yolov8")

    assert record["queries"] == 0
    assert arrays["maps"].shape == (0, 30, 40)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--box", "1,2,30,40"], "Error: --box: there are 1 boxes and 0 labels"),
        (["--box", "1,2,3", "--label", "cat"], "x1,y1,x2,y2"),
        (["--box", "200,200,300,300", "--label", "cat"], "Error: --box 200,200,300,300:"),
        (["--box", "0.1,0.1,0.5,0.5", "--label", "cat"], "Error: --box 0.1,0.1,0.5,0.5:"),
        (["--label", "dgo"], "Error: --label dgo:"),
        (["--method", "magic"], "Error: --method magic:"),
        (["--queries", "0"], "Error: --queries 0:"),
        (["--fill", "0,0,300"], "Error: --fill 0,0,300:"),
        (["--device", "tpu"], "Error: --device tpu:"),
        (["--seed", "-1"], "Error: --seed -1:"),
    ],
)
def test_explain_rejects_invalid_option_before_writing(
    detector_arguments, output_directory, run_cli, arguments, expected_text
):
    result = run_cli("explain", *detector_arguments, "--out", output_directory, *arguments)

    assert result.returncode == 2
    assert expected_text in result.stderr
    assert not output_directory.exists()


@pytest.mark.parametrize(
    ("flag", "value"), [("--layer", "nothing"), ("--groups", "0"), ("--percentile", "nan"), ("--clusterer", "dbscan")]
)
def test_explain_rejects_invalid_cam_parameter(classifier_arguments, output_directory, run_cli, flag, value):
    result = run_cli("explain", *classifier_arguments, flag, value, "--out", output_directory)

    assert result.returncode == 2
    assert f"Error: {flag} {value}:" in result.stderr


def test_explain_lists_valid_clusterers(classifier_arguments, output_directory, run_cli):
    result = run_cli("explain", *classifier_arguments, "--clusterer", "dbscan", "--out", output_directory)

    assert "ward, k-means, birch" in result.stderr


def test_explain_error_names_python_parameter(cat_dog_detector_path, solid_image_path, output_directory):
    with pytest.raises(ParameterError) as raised:
        auditor.explain(cat_dog_detector_path, solid_image_path, output_directory, recipe="yolov8", labels="dgo")

    assert raised.value.subject == format_parameter("labels", "dgo")


@pytest.mark.parametrize("file_name", ["report.html", "explain.json", "saliency.npz"])
def test_explain_does_not_overwrite_existing_file(detector_arguments, output_directory, run_cli, file_name):
    output_directory.mkdir()
    existing_path = output_directory / file_name
    existing_path.write_text("user content")

    result = run_cli("explain", *detector_arguments, "--out", output_directory)

    assert result.returncode == 2
    assert file_name in result.stderr
    assert list(output_directory.iterdir()) == [existing_path]
    assert existing_path.read_text() == "user content"


def test_explain_replaces_earlier_output_and_keeps_user_image(detector_arguments, output_directory, run_explain):
    image_directory = output_directory / "explain-pictures"
    run_explain(*detector_arguments, "--queries", 400)
    earlier_paths = set(image_directory.iterdir())
    user_path = image_directory / f"{'0' * 20}.png"
    user_path.write_text("user content")

    record, _, _ = run_explain(*detector_arguments, "--queries", 401, "--seed", 1)

    current_paths = set(image_directory.iterdir())
    assert user_path in current_paths
    assert earlier_paths - current_paths
    assert len(current_paths) == len(earlier_paths) + 1
    assert record["queries"] == 401


def test_explain_stops_when_stable_and_outlines_significant_region(tmp_path, run_explain):
    model_path = save_region_detector(tmp_path / "model.onnx", [(20, 20, 40, 40)], [(24, 24, 36, 36)])
    image_path = save_image(tmp_path / "image.png", make_solid_image(SIDE, SIDE))

    record, arrays, page = run_explain(model_path, image_path, "--recipe", "yolov8")

    assert record["method"] == "sparse-rise"
    assert record["queries"] == 500
    assert record["measuring_queries"] == 0
    assert arrays["errors"].shape == arrays["maps"].shape == (1, SIDE, SIDE)
    assert 0 < arrays["errors"].max() < np.ptp(arrays["maps"]) / 5
    (vertices,) = record["sections"][0]["blocks"][0]["examples"][0]["panels"][1]["contours"]
    assert (np.min(vertices, axis=0) <= 24).all()
    assert (np.max(vertices, axis=0) >= 36).all()
    assert "<polygon" in page
    assert "Beyond noise" in page


def test_explain_defaults_to_grad_cam_for_classifier(classifier_arguments, run_explain):
    record, arrays, _ = run_explain(*classifier_arguments)

    assert record["method"] == "grad-cam"
    assert record["methods"][0]["layers"] == ["features"]
    assert list(arrays) == ["maps"]


def test_explain_selects_sparse_rise_for_mask_parameter(classifier_arguments, run_explain):
    record, _, _ = run_explain(*classifier_arguments, "--queries", 100)

    assert record["method"] == "sparse-rise"
    assert record["queries"] == 100


def test_explain_uses_requested_layer(classifier_arguments, run_explain):
    record, _, _ = run_explain(*classifier_arguments, "--layer", "trunk")

    assert record["methods"][0]["layers"] == ["trunk"]


def test_explain_suggests_black_box_method_for_unsplittable_graph(unsplittable_arguments, output_directory, run_cli):
    result = run_cli("explain", *unsplittable_arguments, "--method", "ablation-cam", "--out", output_directory)

    assert result.returncode == 2
    assert "Ablation-CAM" in result.stderr
    assert "--method sparse-rise" in result.stderr
    assert not output_directory.exists()


def test_explain_falls_back_to_sparse_rise_for_unsplittable_graph(unsplittable_arguments, run_explain):
    record, _, _ = run_explain(*unsplittable_arguments)

    assert record["method"] == "sparse-rise"
    assert "Grad-CAM" in record["summary"]


def test_explain_keeps_maps_and_costs_of_each_method(classifier_arguments, output_directory, run_explain, run_cli):
    single_output = run_explain(*classifier_arguments, "--method", "Ablation_CAM")
    method_flags = ["--method", "rise", "--method", "ablation-cam", "--method", "group-cam", "--method", "rise"]

    record, arrays, page = run_explain(*classifier_arguments, *method_flags, "--queries", 60, "--groups", 4)

    assert list(arrays) == ["maps", "errors", "maps_ablation-cam", "maps_group-cam"]
    assert np.array_equal(arrays["maps_ablation-cam"], single_output.arrays["maps"])
    rise, ablation_cam, group_cam = record["methods"]
    assert rise["queries"] == 60
    assert ablation_cam["queries"] == single_output.record["queries"]
    assert group_cam["queries"] - group_cam["tail_queries"] <= 1 + 1 + 4
    assert record["queries"] == sum(method["queries"] for method in record["methods"])
    assert record["measuring_queries"] == (3 + BASELINE_COUNT) * QUERIES_PER_MEASURED_MAP
    (cost_table,) = (block for block in record["sections"][1]["blocks"] if block.get("id") == "what-each-method-cost")
    assert cost_table["title"] in page
    rendered_path = output_directory.with_name("rendered.html")
    assert run_cli("report", output_directory / "explain.json", "--out", rendered_path).returncode == 0
    assert rendered_path.read_text() == page


def test_explain_measure_scores_maps_against_baselines(tmp_path, run_explain):
    model_path = save_pyramid_detector(tmp_path / "model.onnx")
    image_path = save_image(tmp_path / "image.png", make_squares_image()[0])
    arguments = model_path, image_path, "--recipe", "yolov8", "--method", "grad-cam"
    unmeasured_record = run_explain(*arguments).record

    record, _, page = run_explain(*arguments, "--measure")

    assert record["queries"] == unmeasured_record["queries"]
    assert record["measuring_queries"] > 3 * (1 + BASELINE_COUNT) * QUERIES_PER_MEASURED_MAP
    map_summaries = record["methods"][0]["maps"]
    for summary in map_summaries:
        assert summary["scores"]["in_box"]
        assert summary["scores"]["drop"] < 0.01
        assert "survival" in summary
    assert np.mean([summary["scores"]["deletion"] for summary in map_summaries]) < 0.1
    assert np.mean([scores["deletion"] for scores in record["baselines"]["random"]]) > 0.1
    assert "After weight randomization" in page


def test_explain_measure_accepts_zero_targets(tmp_path, run_explain):
    model_path = save_pyramid_detector(tmp_path / "model.onnx")
    image_path = save_image(tmp_path / "image.png", make_solid_image(9, 9, 0))

    output = run_explain(model_path, image_path, "--recipe", "yolov8", "--method", "grad-cam,default", "--measure")

    assert output.record["queries"] == 0
    assert output.arrays["errors_sparse-rise"].shape == (0, 9, 9)


@pytest.mark.parametrize("image_size", [(6, 2000), (900, 5)])
def test_explain_measure_accepts_extreme_aspect_ratio(convnet_path, tmp_path, run_explain, image_size):
    image = np.random.default_rng(0).integers(0, 256, (*image_size, 3), np.uint8)

    output = run_explain(convnet_path, save_image(tmp_path / "image.png", image), "--recipe", "imagenet", "--measure")

    assert output.arrays["maps"].shape == (1, *image_size)


def test_explain_summary_names_unused_parameter(classifier_arguments, run_explain):
    record, _, _ = run_explain(*classifier_arguments, "--method", "grad-cam", "--percentile", 50)

    assert "percentile" in record["summary"]


def test_explain_provenance_lists_cpu_fallback_on_gpu(classifier_arguments, run_explain, simulated_gpus):
    record, _, page = run_explain(*classifier_arguments, "--device", "cuda", "--queries", 20)

    assert CPU_FALLBACK_HEADING in record["provenance"]["device"]
    assert "Conv x " in record["provenance"]["device"]
    assert CPU_FALLBACK_HEADING in page


def test_explain_provenance_omits_cpu_fallback_on_cpu(classifier_arguments, run_explain, simulated_gpus):
    record, _, _ = run_explain(*classifier_arguments, "--device", "cpu", "--queries", 20)

    assert CPU_FALLBACK_HEADING not in record["provenance"]["device"]
