"""`onnx-audit remedy`, on injected faults. Gains are measured again from the written files, by other code."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score
from support import context_injection
from support.context_injection import BALANCED, BIASED, RECIPE
from support.toy_models import save_image, save_model

import auditor
from auditor.adapters.recipe import ClassificationDecoderConfig, PreprocessingConfig, Recipe
from auditor.adapters.recipe_io import format_recipe_toml
from auditor.datasets import read_dataset
from auditor.demo_data import DETECTOR_PATH


@pytest.fixture(scope="module")
def biased_inputs(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    model = context_injection.write_model(directory / "biased.onnx", generator)
    (directory / "recipe.toml").write_text(format_recipe_toml(RECIPE))
    return model, context_injection.write_dataset(directory / "data", 500, generator, BIASED), directory / "recipe.toml"


def compute_context_aps(path):
    """Exclusive and co-occur AP on new images, by plain onnxruntime and scikit-learn."""
    pixels, is_present, _ = context_injection.generate_images(1500, np.random.default_rng(9), BALANCED)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    logits = session.run(None, {"input": np.float32((pixels - 120.0) / 58).transpose(0, 3, 1, 2)})[0]
    has_ball, has_person = is_present.T
    return np.array(
        [
            average_precision_score(has_ball[rows], logits[rows, 0])
            for rows in (~has_ball | ~has_person, ~has_ball | has_person)
        ]
    )


@pytest.mark.parametrize(("kind", "min_gain"), [("feature-split", 0.043), ("cam-overlap", 0.019)])
def test_context_remedy_outperforms_baseline_on_injected_bias(kind, min_gain, biased_inputs, tmp_path):
    model, data, recipe = biased_inputs
    before = model.read_bytes()
    record = auditor.remedy(kind, model, data, tmp_path, recipe=recipe, mixing=1, progress=False)
    exclusive_gain, co_occur_gain = compute_context_aps(tmp_path / "model.onnx") - compute_context_aps(
        tmp_path / "plain-refit.onnx"
    )
    assert exclusive_gain > min_gain
    assert co_occur_gain > -0.02
    assert ("Pairs", "ball with person") in record.sections[1].blocks[0].facts
    assert len(record.held_out) == 150
    assert record.verdict == "not assessed"  # two or three exclusive images are held out
    assert {"feature-split": "The context half", "cam-overlap": "The ball, after"}[kind] in (
        tmp_path / "report.html"
    ).read_text("utf-8")
    written_model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(written_model, full_check=True)
    metadata = {entry.key: entry.value for entry in written_model.metadata_props}
    assert (metadata["onnx_audit.remedy"], metadata["onnx_audit.original"]) == (kind, "biased.onnx")
    assert metadata["onnx_audit.original_sha256"] == record.provenance.models[0].sha256
    assert model.read_bytes() == before


def test_recommended_remedy_reduces_audited_context_dependence(biased_inputs, tmp_path):
    model, data, recipe = biased_inputs
    options = {"recipe": recipe, "progress": False}

    def audit_context(path):
        return auditor.audit(path, data, tmp_path / f"audit-{path == model}", checks="context", **options).findings

    assert any("`onnx-audit remedy feature-split`" in finding.advice for finding in audit_context(model))
    test = context_injection.write_dataset(tmp_path / "test", 200, np.random.default_rng(1), BALANCED)
    record = auditor.remedy("feature-split", model, data, tmp_path, test=test, pairs=[("Ball", "person")], **options)
    assert (record.verdict, record.measures["exclusive_AP"].images) == ("helps", 40)
    before, after = (
        next(finding.evidence.estimate.value for finding in audit_context(path) if finding.code == "context_dependence")
        for path in (model, tmp_path / "model.onnx")
    )
    assert after < before


def test_part_aware_outperforms_baseline_on_sparse_labels(scenes, tmp_path, run_cli):
    content = json.loads(scenes.read_text())
    content["annotations"] = [
        annotation
        for annotation in content["annotations"]
        if annotation["category_id"] != 5 or annotation["image_id"] % 2
    ]
    (tmp_path / "sparse.json").write_text(json.dumps(content))
    (tmp_path / "parts.txt").write_text("car: wheel\nvan: wheel\n")
    arguments = DETECTOR_PATH, tmp_path / "sparse.json", "--images", scenes.parent / "images", "--out", tmp_path / "out"
    options = {"images": scenes.parent / "images", "parts": tmp_path / "parts.txt", "mixing": 1, "progress": False}
    auditor.remedy("part-aware", *arguments[:2], tmp_path / "out", **options)

    def predict_wheel_scores(model):
        auditor.predict(model, scenes, path := tmp_path / f"{model.stem}.json", progress=False)
        return np.sort([row["score"] for row in json.loads(path.read_text()) if row["category_id"] == 5])[-40:]

    baseline_scores, remedy_scores = (
        predict_wheel_scores(tmp_path / "out" / name) for name in ("plain-refit.onnx", "model.onnx")
    )
    assert remedy_scores.mean() > baseline_scores.mean() + 0.2
    audit_record = auditor.audit(
        tmp_path / "out/model.onnx", scenes, tmp_path / "audit", checks="setup", progress=False
    )
    assert audit_record.metrics["AP50"] > 0.7
    assert run_cli("remedy", "pseudo-label", *arguments, "--quiet").returncode == 0  # over its own earlier results
    record = json.loads((tmp_path / "out/remedy.json").read_text())
    assert record["remedy"] == "pseudo-label"
    assert record["measures"]["refitted_recall"]["over_plain"]["value"] >= 0
    page_path = auditor.report(tmp_path / "out/remedy.json", tmp_path / "again.html")
    assert page_path.read_bytes() == (tmp_path / "out/report.html").read_bytes()


def test_group_cam_augmentation_blurs_only_background(tmp_path):
    generator = np.random.default_rng(0)
    for image_index in range(20):
        pixels = generator.integers(0, 80, (64, 64, 1)).repeat(3, axis=2)
        pixels[8:24, 8:24, image_index % 2] += 170
        save_image(tmp_path / "data" / ("red", "green")[image_index % 2] / f"{image_index}.png", pixels)
    graph_text = """g (float[1,3,64,64] input) => (float[1,2] out) { mixed = Conv<strides=[8,8]>(input, filters)
        cells = Relu(mixed) pooled = GlobalAveragePool(cells) flat = Flatten(pooled) out = MatMul(flat, w) }"""
    filters = np.tile(np.array([[1.0, -1, 0], [-1, 1, 0]])[:, :, None, None], (8, 8)) / 64
    model = save_model(tmp_path / "colours.onnx", graph_text, filters=filters, w=40 * np.eye(2))
    recipe = Recipe(
        name="test",
        names=("red", "green"),
        input=PreprocessingConfig(size=(64, 64)),
        output=ClassificationDecoderConfig(),
    )
    options = {"recipe": recipe, "write_images": True, "mixing": 1, "progress": False}
    record = auditor.remedy("group-cam-augment", model, tmp_path / "data", tmp_path / "out", **options)
    assert (record.measures["top1"].remedy.value, record.verdict) == (1, "does not help")
    augmented_dataset = read_dataset(tmp_path / "out/blurred/labels.csv")
    assert len(augmented_dataset.samples) == 14
    for sample in augmented_dataset.samples:
        pixels = np.asarray(Image.open(sample.path), float)
        assert pixels[12:20, 12:20, 2].std() > 15 > 3 > pixels[40:, 40:, 2].std()
        assert augmented_dataset.class_names[min(sample.present_classes)] == ("red", "green")[pixels[16, 16].argmax()]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["cure-all"], "no such remedy"),
        (["part-aware"], "detector"),
        (["feature-split", "--write-images"], "does not use this"),
        (["feature-split", "--hold-out", "30"], "expected a fraction"),
        (["feature-split", "--hold-out", "0.001"], "for holdout"),
        (["feature-split", "--pair", "ball"], "SUBJECT=CONTEXT"),
        (["feature-split", "--pair", "bal=person"], "no class 'bal'"),
        (["feature-split", "--pair", "ball=ball"], "another class"),
        (["feature-split", "--test", "DATA"], "got 0 for training"),
        (["group-cam-augment", "--augment", "0"], "positive image count"),
    ],
)
def test_invalid_input_exits_2_without_output(arguments, expected_message, biased_inputs, tmp_path, run_cli):
    model, data, recipe = biased_inputs
    kind, *options = (data if argument == "DATA" else argument for argument in arguments)
    result = run_cli("remedy", kind, model, data, "--out", tmp_path / "out", "--recipe", recipe, "--quiet", *options)
    assert (result.returncode, (tmp_path / "out").exists()) == (2, False)
    assert expected_message in result.stderr


def test_existing_model_is_not_overwritten(biased_inputs, tmp_path):
    model, data, _ = biased_inputs
    shutil.copy(model, tmp_path / "model.onnx")
    for source, expected_message in (
        (model, "exists already"),
        (tmp_path / "model.onnx", "is an input of the command"),
    ):
        with pytest.raises(auditor.InputError, match=expected_message):
            auditor.remedy("feature-split", source, data, tmp_path)
    assert (tmp_path / "model.onnx").read_bytes() == model.read_bytes()


def test_test_set_uses_own_images_when_file_names_collide(biased_inputs, tmp_path):
    model, data, recipe = biased_inputs
    test = context_injection.write_dataset(tmp_path / "test", 60, np.random.default_rng(1), BALANCED)
    options = {"recipe": recipe, "test": test, "images": data.parent / "images", "pairs": [("ball", "person")]}
    record = auditor.remedy("feature-split", model, data, tmp_path / "out", **options)
    assert record.measures["mAP"].original.value > 0.9


def read_weights(path):
    return sorted(onnx.numpy_helper.to_array(tensor).tobytes() for tensor in onnx.load(path).graph.initializer)


def test_model_keeps_original_weights_when_training_does_not_beat_them(biased_inputs, tmp_path):
    model, _, recipe = biased_inputs
    data = context_injection.write_dataset(tmp_path / "data", 60, np.random.default_rng(1), (0, 0, 0.5, 0.5))

    record = auditor.remedy(
        "group-cam-augment", model, data, tmp_path / "out", recipe=recipe, augment=2, progress=False
    )

    assert (record.mixing, record.plain_mixing, record.verdict) == (0, 0, "does not help")
    assert read_weights(tmp_path / "out/model.onnx") == read_weights(model)
    assert "keeps the original" in record.summary


@pytest.mark.parametrize(("mixing", "expected_verdict"), [(None, "does not help"), (1, "harms")])
def test_weights_that_harm_holdout_images_are_written_only_on_request(
    mixing, expected_verdict, biased_inputs, tmp_path
):
    """The training labels call every ball a person and every person a ball, so validation favors the harm."""
    model, _, recipe = biased_inputs
    data, test = (
        context_injection.write_dataset(tmp_path / name, 60, np.random.default_rng(seed), (0, 0.4, 0.4, 0.2))
        for seed, name in enumerate(("data", "test"))
    )
    content = json.loads(data.read_text())
    for annotation in content["annotations"]:
        annotation["category_id"] = 3 - annotation["category_id"]
    data.write_text(json.dumps(content))
    options = {"recipe": recipe, "test": test, "augment": 2, "mixing": mixing, "progress": False}

    record = auditor.remedy("group-cam-augment", model, data, tmp_path / "out", **options)

    assert record.verdict == expected_verdict
    assert (read_weights(tmp_path / "out/model.onnx") == read_weights(model)) == (mixing is None)
    assert ("did not beat them on the held-out images" in record.summary) == (mixing is None)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"mixing": 1.5}, "at most 1"),
        ({"mixing": float("nan")}, "at most 1"),
        ({"epochs": 0}, "above 0"),
        ({"layers": "first"}, "no such value"),
        ({"layers": "last", "epochs": 3}, "does not use this"),
        ({"finding": "shortcuts-1"}, "It is for counterfactual"),
    ],
)
def test_invalid_training_option_is_refused(options, expected_message, biased_inputs, tmp_path):
    with pytest.raises(auditor.InputError, match=expected_message):
        auditor.remedy("feature-split", *biased_inputs[:2], tmp_path, **options)


def test_fine_tuning_without_train_extra_is_refused(biased_inputs, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(auditor.InputError, match=r"pip install .\.\[train\]"):
        auditor.remedy("feature-split", *biased_inputs[:2], tmp_path, layers="all")
