"""A family's convention is not reported as verified while the labels favor another setting."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.model_families import DETECTOR_FAMILIES, write_detection_dataset
from support.toy_models import save_image

import auditor
from auditor.adapters.recipe_io import load_recipe
from auditor.core.assumptions import Aspect
from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.identification.candidate_scoring import select_search_samples
from auditor.identification.identify import ModelOptions, identify_model, open_model

IMAGE_COUNT = 40


def write_swapped_dataset(directory, swapped_ranks):
    """Only the wrong channel order finds the objects of the images at `swapped_ranks`, in the search's order."""
    dataset = read_dataset(write_detection_dataset(directory / "data", image_count=IMAGE_COUNT))
    for sample in np.array(select_search_samples(dataset), object)[list(swapped_ranks)]:
        save_image(sample.path, read_image(sample.path)[..., ::-1])
    return dataset


def identify_yolox(directory, swapped_ranks, *, is_bgr):
    dataset = write_swapped_dataset(directory, swapped_ranks)
    model_path = DETECTOR_FAMILIES["yolox"].save(directory / "model.onnx", is_bgr=is_bgr)
    options = ModelOptions(device="cpu")
    return identify_model(open_model(model_path, options), options, dataset)


def test_selection_replaces_convention_that_leads_on_first_images(tmp_path):
    identified = identify_yolox(tmp_path, (0, 2, 4, 6, 7), is_bgr=False)

    assert identified.recipe.input.channels == "rgb"


def test_selection_leaves_insignificantly_better_challenger_open(tmp_path):
    identified = identify_yolox(tmp_path, [rank for rank in range(IMAGE_COUNT) if rank % 5 > 2], is_bgr=False)

    assumption = identified.get_assumption(Aspect.CHANNEL_ORDER)
    assert (assumption.value, [other.value for other in assumption.alternatives]) == ("BGR", ["RGB"])


def test_predict_selects_the_channel_order_that_an_audit_does(tmp_path):
    model_path = DETECTOR_FAMILIES["yolox"].save(tmp_path / "model.onnx", is_bgr=False)
    arguments = (model_path, write_swapped_dataset(tmp_path, (0, 2, 4, 6, 7)).source)
    recipe = load_recipe("yolox")

    rows = auditor.predict(*arguments, tmp_path / "found.json", progress=False)

    rgb_recipe = replace(recipe, input=replace(recipe.input, channels="rgb"))
    assert rows == auditor.predict(*arguments, tmp_path / "declared.json", recipe=rgb_recipe, progress=False)


@pytest.mark.parametrize("swapped_ranks", [(), (0, 2, 4, 6, 7)])
def test_selection_keeps_correct_convention_without_alternatives(tmp_path, swapped_ranks):
    identified = identify_yolox(tmp_path, swapped_ranks, is_bgr=True)

    assert identified.recipe.input.channels == "bgr"
    assert not identified.get_assumption(Aspect.CHANNEL_ORDER).alternatives
