from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from PIL import Image
from support.quantized_models import (
    CLASS_NAMES,
    RECIPE,
    build_model_function,
    edit_initializer,
    make_images,
    save_residual_classifier,
    write_self_labeled_images,
)
from support.toy_models import save_image

import auditor
from auditor.core.assumptions import Aspect
from auditor.identification.errors import RecipeValidationError

pytestmark = pytest.mark.usefixtures("fast_sections")


@pytest.mark.parametrize(("seed", "is_equal"), [(0, True), (1, False)])
def test_export_takes_open_preprocessing_of_equal_function(tmp_path, seed, is_equal):
    model_path = save_residual_classifier(tmp_path / "model.onnx")
    run_network = build_model_function(save_residual_classifier(tmp_path / "original.onnx", seed))

    def classify_images(images):
        return run_network([np.asarray(Image.fromarray(pixels).resize((32, 32), Image.LANCZOS)) for pixels in images])

    images = make_images().repeat(3, axis=1).repeat(3, axis=2)
    for index, logits in enumerate(classify_images(images)):
        save_image(tmp_path / "data" / CLASS_NAMES[logits.argmax()] / f"{index}.png", images[index])
    each = [{"names": CLASS_NAMES}, {"recipe": replace(RECIPE, assumed=(Aspect.INTERPOLATION,))}]

    record = auditor.compare([classify_images, model_path], tmp_path / "data", tmp_path / "output", each=each)

    assert record.parities[0].equal == is_equal
    assert ("pillow-lanczos" in record.provenance.models[1].recipe) == is_equal


def test_destroyed_copy_takes_recipe_of_its_original(scenes, tmp_path):
    original_path = Path(auditor.__file__).with_name("demo_data") / "detector.onnx"
    model = onnx.load(original_path)
    model.ClearField("metadata_props")  # quantizers often drop it, and then only the labels can identify a file
    copy_path = tmp_path / "copy.onnx"
    onnx.save(model, copy_path)
    node = [node for node in model.graph.node if node.op_type == "Conv"][1]
    edit_initializer(copy_path, node.input[1], np.zeros_like)
    with pytest.raises(RecipeValidationError):
        auditor.compare([copy_path, copy_path], scenes, tmp_path / "refused")

    record = auditor.compare([original_path, copy_path], scenes, tmp_path / "output")

    assert [entry.layers for entry in record.parities[0].divergences] == [(node.name or node.output[0],)]


def test_destroyed_copy_with_declared_recipe_takes_class_names_of_its_original(tmp_path):
    paths = [save_residual_classifier(tmp_path / name) for name in ("original.onnx", "copy.onnx")]
    data_path = write_self_labeled_images(tmp_path / "data", paths[0])
    edit_initializer(paths[1], "stem_weights", np.zeros_like)

    record = auditor.compare(paths, data_path, tmp_path / "output", recipe=replace(RECIPE, names=()))

    assert record.models[0].metrics["top1"] == 1
    assert ("lower_accuracy", "major") in [(finding.code, finding.severity) for finding in record.findings]
