import numpy as np
import onnx
import pytest
from support.check_results import select_findings
from support.model_variants import write_detector_variants
from support.quantized_models import (
    CLASS_NAMES,
    LAYER_NAMES,
    RECIPE,
    anonymize_graph,
    build_model_function,
    convert_model,
    edit_initializer,
    make_images,
    save_residual_classifier,
    write_self_labeled_images,
)
from support.synthetic_audits import write_json
from support.toy_models import save_region_classifier

import auditor

pytestmark = pytest.mark.usefixtures("fast_sections")

FORMS = ("qdq", "qoperator", "dynamic", "float16", "fused")


@pytest.fixture(scope="module")
def float_path(tmp_path_factory):
    return save_residual_classifier(tmp_path_factory.mktemp("parity") / "float.onnx")


@pytest.fixture
def compare_models(float_path, tmp_path):
    data_path = write_self_labeled_images(tmp_path / "data", float_path)

    def run_comparison(*models):
        each = [{"names": CLASS_NAMES} if callable(model) else {"recipe": RECIPE} for model in models]
        return auditor.compare(models, data_path, tmp_path / "output", each=each, effort="quick", progress=False)

    return run_comparison


def list_divergent_layers(record):
    return [divergence.baseline_layers for divergence in record.parities[0].divergences]


@pytest.mark.parametrize("form", FORMS)
def test_parity_accuses_nothing_in_healthy_copy(compare_models, float_path, tmp_path, form):
    record = compare_models(float_path, convert_model(float_path, tmp_path / "copy.onnx", form))

    assert not select_findings(record, "parity")
    assert "parity" not in [entry.check for entry in record.not_assessed]
    assert record.parities[0].divergences == ()


@pytest.mark.parametrize(
    ("form", "layer_name"), [*zip(FORMS, LAYER_NAMES, strict=True), ("qdq", "head"), ("qdq", "left")]
)
def test_parity_names_damaged_layer_despite_renaming(compare_models, float_path, tmp_path, form, layer_name):
    def shuffle_weights(name, weights):
        return (
            np.random.default_rng(1).permutation(weights.ravel()).reshape(weights.shape)
            if name == layer_name
            else weights
        )

    damaged_path = save_residual_classifier(tmp_path / "damaged.onnx", edit_weights=shuffle_weights)
    copy_path = convert_model(damaged_path, tmp_path / "copy.onnx", form)
    anonymize_graph(copy_path)

    record = compare_models(float_path, copy_path)

    assert list_divergent_layers(record) == [(layer_name,)]
    (finding,) = select_findings(record, "parity")
    assert finding.code == "layer_divergence"
    assert record.parities[0].divergences[0].layers[0] in finding.title


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize(
    ("name", "factor"), [("left_weights_scale", 1.5), ("left_output_scale", 30), ("left_output_scale", 0.1)]
)
def test_parity_names_layer_with_wrong_scale(compare_models, float_path, tmp_path, form, name, factor):
    copy_path = convert_model(float_path, tmp_path / "copy.onnx", form)
    edit_initializer(copy_path, name, lambda values: values * factor)

    assert list_divergent_layers(compare_models(float_path, copy_path)) == [("left",)]


@pytest.mark.parametrize("is_float_candidate", [False, True])
def test_parity_traces_quantized_baseline(compare_models, float_path, tmp_path, is_float_candidate):
    healthy_path, damaged_path = (convert_model(float_path, tmp_path / f"{name}.onnx", "qdq") for name in "ab")
    edit_initializer(damaged_path, "merge_weights_scale", lambda values: values / 2)

    paths = (damaged_path, float_path) if is_float_candidate else (healthy_path, damaged_path)

    assert list_divergent_layers(compare_models(*paths)) == [("merge",)]


def test_parity_names_tensor_after_replaced_activation(compare_models, float_path, tmp_path):
    model = onnx.load(float_path)
    next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type = "HardSigmoid"
    onnx.save(model, tmp_path / "copy.onnx")

    (divergence,) = compare_models(float_path, tmp_path / "copy.onnx").parities[0].divergences

    assert (divergence.is_layer, divergence.tensor) == (False, "residual")


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"edit_weights": lambda _, weights: weights * np.random.default_rng(1).normal(1, 0.1, weights.shape)},
    ],
    ids=["retrained", "fine-tuned"],
)
def test_parity_names_no_layer_if_all_weights_differ(compare_models, float_path, tmp_path, options):
    record = compare_models(float_path, save_residual_classifier(tmp_path / "other.onnx", **options))

    assert not select_findings(record, "parity")
    assert not record.parities[0].equal


def test_parity_is_not_assessed_for_different_architectures(compare_models, float_path, tmp_path):
    record = compare_models(float_path, save_region_classifier(tmp_path / "other.onnx", [(0, 0, 9, 9)] * 3))

    assert record.parities == ()
    assert "parity" in [entry.check for entry in record.not_assessed]


def test_parity_differences_equal_direct_calculation(compare_models, float_path, tmp_path):
    copy_path = convert_model(float_path, tmp_path / "copy.onnx", "qdq")
    logits = np.array([build_model_function(path)(make_images()) for path in (float_path, copy_path)])
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    score_differences = np.abs(probabilities[0] - probabilities[1]).max(axis=1)

    (parity,) = compare_models(float_path, copy_path).parities

    (output,) = parity.outputs
    differences = np.abs(logits[0] - logits[1])
    expected = (differences.max(), differences.mean(), np.linalg.norm(differences) / np.linalg.norm(logits[0]))
    assert (output.max_difference, output.mean_difference, output.relative_error) == pytest.approx(expected, rel=1e-3)
    assert parity.max_score_difference == pytest.approx(score_differences.max(), rel=1e-3)
    assert parity.images[0].endswith(f"/{score_differences.argmax()}.png")


def test_parity_finds_function_equal_to_its_file(compare_models, float_path):
    record = compare_models(build_model_function(float_path), float_path)

    assert record.parities[0].equal
    assert record.provenance.command == ""


def test_parity_ranks_images_by_matched_detections(tmp_path):
    detectors = write_detector_variants(tmp_path)
    rows = auditor.predict(detectors.unbiased_path, detectors.annotation_path, tmp_path / "all.json", recipe="yolov8")
    changed_rows = [
        row | {"score": row["score"] - 0.1 * (row["image_id"] == 3)}
        for row in reversed(rows)
        if (row["image_id"], row["category_id"]) != (7, 1)
    ]
    paths = [detectors.unbiased_path, tmp_path / "all.json", write_json(tmp_path / "changed.json", changed_rows)]

    record = auditor.compare(paths, detectors.annotation_path, tmp_path / "output", recipe="yolov8", progress=False)

    assert [(entry.equal, entry.changed_images) for entry in record.parities] == [(True, 0), (False, 1)]
    assert record.parities[1].images == ("7.png", "3.png")
