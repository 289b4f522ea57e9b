"""Each remedy through the public command, with all layers fine-tuned."""

import json

import numpy as np
import onnx
import pytest
from support import context_injection, marker_shortcut
from support.toy_models import SIDE, save_model

import auditor
from auditor.adapters.recipe import DenseDecoderConfig, OutputSelector, PreprocessingConfig, Recipe
from auditor.demo_data import DETECTOR_PATH

pytest.importorskip("onnx2pytorch")


def count_changed_tensors(original_path, written_path):
    """Also check the written file and its signature."""
    original, written = onnx.load(original_path), onnx.load(written_path)
    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input, written.graph.output) == (original.graph.input, original.graph.output)
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in written.graph.initializer}
    return sum(
        not np.array_equal(onnx.numpy_helper.to_array(tensor), values[tensor.name])
        for tensor in original.graph.initializer
    )


@pytest.mark.parametrize("kind", ["feature-split", "cam-overlap", "group-cam-augment"])
def test_classifier_remedy_fine_tunes_every_layer(kind, tmp_path):
    generator = np.random.default_rng(0)
    model = context_injection.write_model(tmp_path / "biased.onnx", generator)
    data = context_injection.write_dataset(tmp_path / "data", 100, generator, (0.3, 0.1, 0.1, 0.5))
    options = {"augment": 8} if kind == "group-cam-augment" else {"pairs": [("ball", "person")]}

    record = auditor.remedy(
        kind, model, data, tmp_path / "out", recipe=context_injection.RECIPE, mixing=1, progress=False, **options
    )

    assert record.layers == "all"
    assert count_changed_tensors(model, tmp_path / "out/model.onnx") == 4
    assert count_changed_tensors(tmp_path / "out/plain-refit.onnx", tmp_path / "out/model.onnx") == 4
    assert not list((tmp_path / "out").glob("*.pt"))


def test_part_aware_fine_tuning_keeps_scores_of_unlabeled_parts(scenes, tmp_path):
    content = json.loads(scenes.read_text())
    content["images"], test_images = content["images"][:24], content["images"][24:]
    test_ids = {image["id"] for image in test_images}
    test_annotations = [entry for entry in content["annotations"] if entry["image_id"] in test_ids]
    (tmp_path / "test.json").write_text(json.dumps(content | {"images": test_images, "annotations": test_annotations}))
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] not in test_ids]
    content["annotations"] = [
        entry for entry in content["annotations"] if entry["category_id"] != 5 or entry["image_id"] % 3 == 0
    ]
    (tmp_path / "sparse.json").write_text(json.dumps(content))
    (tmp_path / "parts.txt").write_text("car: wheel\nvan: wheel\n")
    options = {
        "images": scenes.parent / "images",
        "parts": tmp_path / "parts.txt",
        "recipe": "yolov8",
        "mixing": 1,
        "test": tmp_path / "test.json",
    }

    record = auditor.remedy(
        "part-aware",
        DETECTOR_PATH,
        tmp_path / "sparse.json",
        tmp_path / "out",
        epochs=12,
        learning_rate=0.01,
        progress=False,
        **options,
    )

    assert record.measures["part_recall"].over_plain.value > 0.1
    assert count_changed_tensors(DETECTOR_PATH, tmp_path / "out/model.onnx") > 10


def test_pseudo_label_fine_tunes_softmax_detector(tmp_path):
    """Each of the 16 cells is a proposal. The original's logit for `ball` is too low to pass the threshold."""
    corners = 16.0 * np.array([(x, y) for y in range(4) for x in range(4)])
    colors = np.array([[0, 0, 0], [30, -15, -15], [-10, -10, 20]])
    text = f"""g (float[1,3,{SIDE},{SIDE}] input) => (float[1,16,3] scores, float[1,16,4] boxes) {{
        logits = Conv<strides=[16,16]>(input, filters, offsets) table = Reshape(logits, shape)
        rows = Transpose<perm=[0,2,1]>(table) scores = Softmax(rows) boxes = Identity(anchors) }}"""
    model = save_model(
        tmp_path / "softmax.onnx",
        text,
        filters=np.tile(colors[:, :, None, None], (16, 16)) / 256,
        offsets=np.array([0, -6.0, -4]),
        shape=np.array([1, 3, 16]),
        anchors=np.hstack([corners, corners + 16])[None],
    )
    output = DenseDecoderConfig(
        boxes=OutputSelector(output="boxes"),
        classes=OutputSelector(output="scores"),
        box_format="xyxy",
        background="first",
    )
    recipe = Recipe(
        name="test", names=context_injection.CLASS_NAMES, input=PreprocessingConfig(size=(SIDE, SIDE)), output=output
    )
    data, test = (
        context_injection.write_dataset(tmp_path / name, 80, np.random.default_rng(seed), (0.5, 0.3, 0.1, 0.1))
        for seed, name in enumerate(("data", "test"))
    )
    content = json.loads(data.read_text())
    content["annotations"] = [
        entry for entry in content["annotations"] if entry["category_id"] == 2 or entry["image_id"] % 3 == 0
    ]
    data.write_text(json.dumps(content))
    options = {"recipe": recipe, "test": test, "mixing": 1, "learning_rate": 0.03, "progress": False}

    record = auditor.remedy("pseudo-label", model, data, tmp_path / "out", **options)

    recall = record.measures["refitted_recall"]
    assert recall.over_original.low > 0
    assert recall.over_plain.low > 0


def test_counterfactual_fine_tuning_cures_marker_shortcut(tmp_path):
    model = marker_shortcut.write_model(tmp_path / "marked.onnx")
    data = marker_shortcut.write_dataset(tmp_path / "data", 30, seed=0)
    options = {"recipe": marker_shortcut.RECIPE, "progress": False}
    auditor.audit(model, data, tmp_path / "audit", checks="shortcuts", **options)

    record = auditor.remedy(
        "counterfactual", model, data, tmp_path / "out", audit=tmp_path / "audit", learning_rate=0.02, **options
    )

    assert (record.layers, record.retest.found_in_original, record.retest.found_in_remedy) == ("all", True, False)
