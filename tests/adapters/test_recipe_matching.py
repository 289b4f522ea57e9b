"""The sources of a match's settings, the cost of matching, and its failures that are not the model's."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.model_families import DETECTOR_FAMILIES, DYNAMIC_SHAPE, identify_file, save_classifier

from auditor.adapters.preprocessing import Preprocessor
from auditor.adapters.recipe import PreprocessingConfig
from auditor.adapters.recipe_io import format_recipe_toml, load_recipe
from auditor.adapters.recipe_matching import RecipeMatcher
from auditor.adapters.runtime.runner import Runner
from auditor.core.assumptions import Aspect, Source
from auditor.core.errors import OutOfMemoryError
from auditor.identification.identify import ModelOptions, open_model

CLASSIFIER_TABLE = '[output]\ndecoder = "classes"'


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


def create_matcher(model_path):
    return RecipeMatcher(open_model(model_path, ModelOptions(device="cpu")))


def match_recipe_text(model_path, text):
    recipe_path = model_path.with_name("recipe.toml")
    recipe_path.write_text(text)
    return create_matcher(model_path).match_declared_recipe(load_recipe(recipe_path))


@pytest.mark.parametrize(
    ("text", "expected_source"),
    [
        (CLASSIFIER_TABLE, Source.DEFAULT),
        (f'[input]\nresize = "stretch"\n{CLASSIFIER_TABLE}', Source.USER),
        ('based_on = "imagenet"', Source.FAMILY),
        ('based_on = "imagenet"\n[input]\nresize = "crop"', Source.USER),
        (f'assumed = ["resize mode"]\n[input]\nresize = "stretch"\n{CLASSIFIER_TABLE}', None),
    ],
)
def test_only_keys_in_recipe_file_count_as_stated(model_path, text, expected_source):
    sources = match_recipe_text(save_classifier(model_path), text).sources

    assert sources.get(Aspect.RESIZE) is expected_source
    assert sources[Aspect.INPUT_SIZE] is Source.GRAPH
    assert sources[Aspect.DECODER] is Source.USER


def test_metadata_supplies_only_size_to_recipe_file(model_path):
    save_classifier(model_path, input_name="pixel_values", shape=DYNAMIC_SHAPE)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 48}
    model_path.with_name("preprocessor_config.json").write_text(json.dumps(processor))

    match = match_recipe_text(model_path, CLASSIFIER_TABLE)

    assert match.model.recipe.input == PreprocessingConfig(size=(48, 48))
    assert match.sources[Aspect.NORMALIZATION] is Source.DEFAULT
    assert match.sources[Aspect.RESIZE] is Source.METADATA


def test_saved_recipe_states_every_setting(model_path):
    recipe = create_matcher(DETECTOR_FAMILIES["yolov8"].save(model_path)).match_builtin_recipes()[0].model.recipe

    sources = match_recipe_text(model_path, format_recipe_toml(recipe)).sources

    assert set(sources.values()) == {Source.USER, Source.GRAPH}


def test_unrecognized_recipe_has_no_family_conventions(model_path):
    match = create_matcher(save_classifier(model_path)).match_builtin_recipes()[0]

    assert match.sources == {Aspect.INPUT_SIZE: Source.GRAPH}


@pytest.mark.parametrize(
    ("family_name", "overrides"), [("yolov8", {}), ("yolox", {}), ("detr", {"shape": DYNAMIC_SHAPE})]
)
def test_recognized_family_takes_one_inference(model_path, monkeypatch, family_name, overrides):
    matcher = create_matcher(DETECTOR_FAMILIES[family_name].save(model_path, **overrides))
    run = Runner.run
    calls = []
    monkeypatch.setattr(Runner, "run", lambda *arguments: calls.append(arguments) or run(*arguments))

    assert matcher.match_builtin_recipes()[0].model.recipe.name == family_name
    assert len(calls) == 1


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("Exception during initialization: std::bad_alloc")])
@pytest.mark.parametrize("method_name", ["__init__", "run"])
def test_allocation_failure_in_onnxruntime_is_device_error(model_path, monkeypatch, method_name, error):
    def fail_allocation(*arguments, **options):
        raise error

    monkeypatch.setattr(onnxruntime.InferenceSession, method_name, fail_allocation)

    with pytest.raises(OutOfMemoryError):
        identify_file(DETECTOR_FAMILIES["yolov8"].save(model_path))


def test_allocation_failure_in_preprocessing_is_device_error(model_path, monkeypatch):
    monkeypatch.setattr(Preprocessor, "normalize_planes", lambda *arguments: np.empty(2**60, np.uint8))

    with pytest.raises(OutOfMemoryError):
        identify_file(DETECTOR_FAMILIES["yolov8"].save(model_path))


def test_inverted_nearest_preprocessing_matches_pillow(model_path):
    text = f'[input]\ninterpolation = "nearest"\ninvert = true\nmean = [10, 20, 30]\n{CLASSIFIER_TABLE}'
    preprocessor = match_recipe_text(save_classifier(model_path), text).model.preprocessor
    pixels = np.random.default_rng(0).integers(0, 256, (75, 50, 3), np.uint8)

    transform, planes = preprocessor.resize_image(pixels)

    resized = np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.NEAREST), float)
    expected = ((255 - resized - [10, 20, 30]) / 255).transpose(2, 0, 1)
    assert preprocessor.normalize_planes(planes, transform) == pytest.approx(expected, abs=1e-6)
