"""Each setting has a source, and one that only the deployment knows stays open whatever it scores."""

import math

import numpy as np
import pytest
from support.graph_builder import GraphBuilder
from support.level_classifier import INPUT_SIDE, LEVEL_NAMES, save_level_classifier, write_level_dataset
from support.model_families import (
    CLASS_NAMES,
    DETECTOR_FAMILIES,
    SIGNED_NORMALIZATION,
    identify_file,
    save_yolov8_detector,
    write_detection_dataset,
)
from support.toy_models import save_image

import auditor
from auditor.core.assumptions import Aspect, Source
from auditor.datasets import read_dataset
from auditor.identification.assumptions import MAX_COMBINATION_COUNT


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


def get_open_values(assumptions):
    return {item.aspect: [other.value for other in item.alternatives] for item in assumptions if item.alternatives}


def test_unrecognized_classifier_is_stretched_although_crop_scores_higher(model_path, tmp_path):
    data_path = write_level_dataset(tmp_path / "data", size=(32, 64))
    for name, level in (("a", 40), ("b", 80)):
        for image_index in range(2):
            # The bright margins, which a crop removes, raise the mean by one class.
            pixels = np.full((32, 64), level)
            pixels[:, :12] = pixels[:, -12:] = level + 110
            save_image(data_path / name / f"margins_{image_index}.png", pixels)

    identified = identify_file(save_level_classifier(model_path), read_dataset(data_path))

    resize = identified.get_assumption(Aspect.RESIZE)
    assert (resize.value, resize.source) == ("stretch", Source.DEFAULT)
    assert {"resize": "crop", "crop_share": 0.875} in [other.changes for other in resize.alternatives]
    assert identified.get_assumption(Aspect.NORMALIZATION).source is Source.LABELS
    assert {item.aspect for item in identified.assumptions} == set(Aspect) - {Aspect.NMS, Aspect.THRESHOLD}


@pytest.mark.parametrize(
    ("size", "expected_resize_modes", "is_interpolation_open"),
    [
        pytest.param((INPUT_SIDE, INPUT_SIDE), None, False, id="input size"),
        pytest.param((32, 32), ["crop 87.5%"], True, id="square"),
        pytest.param((32, 48), ["crop 87.5%", "crop 100.0%"], True, id="wide"),
    ],
)
def test_alternatives_with_identical_input_are_omitted(
    model_path, tmp_path, size, expected_resize_modes, is_interpolation_open
):
    dataset = read_dataset(write_level_dataset(tmp_path / "data", size=size))

    open_values = get_open_values(identify_file(save_level_classifier(model_path), dataset).assumptions)

    assert open_values.get(Aspect.RESIZE) == expected_resize_modes
    assert (Aspect.INTERPOLATION in open_values) == is_interpolation_open


def test_recognized_family_leaves_a_stretch_and_another_nms_threshold_open(model_path, tmp_path):
    dataset = read_dataset(write_detection_dataset(tmp_path / "data"))

    identified = identify_file(save_yolov8_detector(model_path, names=CLASS_NAMES), dataset)

    assert get_open_values(identified.assumptions) == {Aspect.RESIZE: ["stretch"], Aspect.NMS: ["IoU 0.45"]}
    assert {Aspect.RESIZE, Aspect.NMS} <= set(identified.recipe.assumed)
    assert identified.get_assumption(Aspect.RESIZE).source is Source.FAMILY
    assert identified.get_assumption(Aspect.CLASS_ORDER).source is Source.METADATA


@pytest.mark.parametrize(("recipe", "expected_status"), [(None, "not assessed"), ("yolov8", "passed")])
def test_policy_does_not_rest_on_an_undeclared_letterbox(model_path, tmp_path, recipe, expected_status):
    """The fixture's boxes are constants in the letterboxed input, so they miss the objects under a stretch."""
    (tmp_path / "policy.toml").write_text("[min]\nAP = 0.95")
    save_yolov8_detector(model_path, names=CLASS_NAMES)
    options = {"policy": tmp_path / "policy.toml", "recipe": recipe, "checks": "accuracy", "progress": False}

    record = auditor.audit(model_path, write_detection_dataset(tmp_path / "data"), tmp_path / "output", **options)

    assert [rule.status for rule in record.policy.rules] == [expected_status]
    assert ("AP" in record.ranges) == (recipe is None)


def test_ruinous_resize_modes_are_excluded_and_nms_stays_open(model_path, tmp_path):
    DETECTOR_FAMILIES["yolox decoded"].save(model_path)

    identified = identify_file(model_path, read_dataset(write_detection_dataset(tmp_path / "data")))

    resize = identified.get_assumption(Aspect.RESIZE)
    assert (resize.value, resize.source, resize.alternatives) == ("letterbox-corner", Source.LABELS, ())
    assert identified.get_assumption(Aspect.NMS).alternatives[0].changes == {"nms_iou": 0.45}
    assert math.prod(1 + len(item.alternatives) for item in identified.assumptions) <= MAX_COMBINATION_COUNT


def test_channel_order_that_only_exchanges_assumed_classes_stays_open(model_path, tmp_path):
    """An RGB model with inverted outputs is indistinguishable from a correct BGR model."""
    for name, color in (("blue", (0, 0, 200)), ("red", (200, 0, 0))):
        for image_index in range(8):
            save_image(tmp_path / "data" / name / f"{image_index}.png", np.full((8, 8, 3), color) + image_index)
    graph = GraphBuilder()
    channel_means = graph.add_input("input", [1, 3, 8, 8]).ReduceMean(axes=[2, 3], keepdims=0)
    graph.save(model_path, {"logits": channel_means.select_columns(0, 2) * 9})

    channel_order = identify_file(model_path, read_dataset(tmp_path / "data")).get_assumption(Aspect.CHANNEL_ORDER)

    assert {channel_order.value, *(other.value for other in channel_order.alternatives)} == {"RGB", "BGR"}


def test_saved_recipe_reopens_assumptions(model_path, tmp_path):
    data_path = write_level_dataset(tmp_path / "data", levels=(5, 245), size=(32, 48))
    graph = GraphBuilder()
    image = graph.add_input("input", [1, 3, INPUT_SIDE, INPUT_SIDE])
    # Two extreme levels are separated under several normalizations, with slightly different probabilities.
    graph.save(model_path, {"logits": (image.Flatten().ReduceMean(axes=[1]) - 0.3) * np.array([[-6.0, 6.0]])})
    recipe_path = tmp_path / "recipe.toml"

    measured = auditor.inspect(model_path, data_path, save_recipe=recipe_path, progress=False)
    declared = auditor.inspect(model_path, data_path, recipe=recipe_path, progress=False)

    assert set(get_open_values(measured.assumptions)) == {Aspect.NORMALIZATION, Aspect.RESIZE, Aspect.INTERPOLATION}
    assert get_open_values(declared.assumptions) == get_open_values(measured.assumptions)
    assert declared.recipe.input == measured.recipe.input


def test_stated_settings_have_no_alternatives(model_path, tmp_path):
    dataset = read_dataset(write_level_dataset(tmp_path / "data", size=(32, 48)))
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('[input]\nresize = "crop"\ninterpolation = "area"\n[output]\ndecoder = "classes"')

    identified = identify_file(save_level_classifier(model_path), dataset, recipe=recipe_path, names=LEVEL_NAMES)

    assert get_open_values(identified.assumptions) == {}
    assert identified.get_assumption(Aspect.RESIZE).source is Source.USER


@pytest.mark.parametrize(
    ("recipe_text", "expected_source"),
    [
        (None, Source.FAMILY),
        ('based_on = "yolov8"', Source.FAMILY),
        ('based_on = "yolov8"\n[output]\nthreshold = 0.4', Source.USER),
        ('based_on = "yolov8"\nassumed = ["score threshold"]\n[output]\nthreshold = 0.4', Source.DEFAULT),
    ],
)
def test_threshold_is_open_unless_user_states_it(model_path, tmp_path, recipe_text, expected_source):
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(recipe_text or "")
    DETECTOR_FAMILIES["yolov8"].save(model_path)
    data_path = write_detection_dataset(tmp_path / "data")

    record = auditor.audit(
        model_path,
        data_path,
        tmp_path / "output",
        checks="accuracy",
        progress=False,
        recipe=recipe_text and recipe_path,
    )

    threshold = next(item for item in record.assumptions if item.aspect == Aspect.THRESHOLD)
    assert threshold.source == expected_source
    assert bool(threshold.alternatives) == (expected_source is not Source.USER)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_crop_rounding_is_open_for_quantized_classifier(model_path, tmp_path, is_quantized):
    def quantize_logits(logits):
        return logits.QuantizeLinear(0.5).DequantizeLinear(0.5)

    save_level_classifier(
        model_path, transform_logits=lambda logits: quantize_logits(logits + 100) if is_quantized else logits
    )
    dataset = read_dataset(write_level_dataset(tmp_path / "data", size=(30, 50)))

    resize_modes = get_open_values(identify_file(model_path, dataset).assumptions)[Aspect.RESIZE]

    assert ("rounded-crop 100.0%" in resize_modes) == is_quantized


def test_one_channel_classifier_prefers_uniform_normalization(model_path, tmp_path):
    """Both the signed range and ImageNet's statistics classify these two levels without errors."""
    save_level_classifier(model_path, SIGNED_NORMALIZATION, levels=(60, 190), channel_count=1)
    dataset = read_dataset(write_level_dataset(tmp_path / "data", levels=(60, 190)))

    assert identify_file(model_path, dataset).recipe.input.std == (127.5, 127.5, 127.5)
