"""Conversion, write-back and checkpoints, against onnxruntime."""

import msgspec
import numpy as np
import onnx
import pytest
from support.model_families import identify_file
from support.toy_models import save_model

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.graph.weights import WeightDelta
from auditor.adapters.recipe import ClassificationDecoderConfig, OutputSelector, PreprocessingConfig, Recipe
from auditor.remedies.fine_tuning.checkpoints import CheckpointStore
from auditor.remedies.fine_tuning.class_layer import ClassLayer
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.fine_tuning.objective import LOGITS, FineTuningConfig
from auditor.remedies.fine_tuning.selection import select_trainer
from auditor.remedies.updates import NetworkUpdate

trainer = pytest.importorskip("auditor.remedies.fine_tuning.trainer")

RECIPE = Recipe(name="test", input=PreprocessingConfig(size=(8, 8)), output=ClassificationDecoderConfig())
LABELS = np.arange(16) % 3
IMAGES = [
    np.uint8(np.random.default_rng(index).integers(0, 90, (8, 8, 3)) + 150 * np.eye(3)[label])
    for index, label in enumerate(LABELS)
]
BACKBONE = (
    "mixed = Conv(input, filters, offsets) cells = Tanh(mixed) mean = GlobalAveragePool(cells) flat = Flatten(mean)"
)
GRAPHS = {
    "gemm": ("N", f"{BACKBONE} out = Gemm<alpha=2.0, beta=0.5>(flat, matrix, bias)"),
    "matmul": ("N", f"{BACKBONE} product = MatMul(flat, matrix) out = Add(product, bias)"),
    "transposed gemm": ("N", f"{BACKBONE} logits = Gemm<transB=1>(flat, matrix, bias) out = Softmax(logits)"),
    "shared weights": ("N", f"{BACKBONE} hidden = Gemm(flat, matrix, bias) out = MatMul(hidden, matrix)"),
    "computed weights": ("N", f"{BACKBONE} kernel = Transpose(matrix) out = MatMul(flat, kernel)"),
    "batch of one": (
        "1",
        f"{BACKBONE} shape = Constant<value=int64[2] {{1, 3}}>() row = Reshape(flat, shape) out = MatMul(row, matrix)",
    ),
    "dotted name": ("N", f'{BACKBONE} "head.0" = Gemm(flat, matrix, bias) out = Softmax("head.0")'),
    "batch of two": ("2", f"{BACKBONE} out = Gemm(flat, matrix, bias)"),
}


def build_model(path, batch, body, element_type="float", dtype=np.float32):
    generator = np.random.default_rng(0)
    shapes = {"filters": (3, 3, 3, 3), "offsets": (3,), "matrix": (3, 3), "bias": (3,)}
    weights = {name: generator.normal(0, 0.4, shape).astype(dtype) for name, shape in shapes.items() if name in body}
    text = f"g ({element_type}[{batch},3,8,8] input) => ({element_type}[{batch},3] out) {{ {body} }}"
    return identify_file(save_model(path, text, **weights), recipe=RECIPE).model


class RecordingObjective(ClassifierObjective):
    def __init__(self, model, failing_call=None):
        super().__init__(model, np.where(np.eye(3)[LABELS], 1, -1), np.arange(3))
        self.batches = []
        self._failing_call = failing_call

    def compute_loss(self, batch):
        if len(self.batches) == self._failing_call:
            raise KeyboardInterrupt
        self.batches.append(batch)
        return super().compute_loss(batch)


def train_model(model, directory, objective, epoch_count=40, learning_rate=0.1, **options):
    config = FineTuningConfig(epoch_count, learning_rate)
    fine_tuner = trainer.TorchFineTuner(model, IMAGES[0], config, CheckpointStore(directory))
    return fine_tuner.train_weights("stage", [image.copy for image in IMAGES], objective, **options)


@pytest.mark.parametrize("name", [*GRAPHS, "float16"])
def test_written_model_reproduces_trained_network(name, tmp_path):
    precision = ("float16", np.float16) if name == "float16" else ()
    model = build_model(tmp_path / "original.onnx", *GRAPHS.get(name, GRAPHS["gemm"]), *precision)

    update = train_model(model, tmp_path / "first", RecordingObjective(model))
    written = update.write_model(1, tmp_path / "written.onnx", "", {})

    train_model(model, tmp_path / "second", probe := RecordingObjective(model), 1, initial_update=update)
    (batch,) = probe.batches
    exponentials = np.exp(batch.tensors[LOGITS])
    actual = np.array([written.classify_image(IMAGES[index]) for index in batch.image_indexes])
    np.testing.assert_allclose(
        actual, exponentials / exponentials.sum(1, keepdims=True), atol=5e-3 if precision else 1e-5
    )
    assert actual.argmax(axis=1).tolist() == LABELS[batch.image_indexes].tolist()
    assert all(np.abs(delta).min() > 0 for delta in update.deltas.values())
    before, after = (onnx.load(entry.file.path) for entry in (model, written))
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert set(update.deltas) == {tensor.name for tensor in before.graph.initializer}


def test_mixing_interpolates_weights(tmp_path):
    model = build_model(tmp_path / "original.onnx", *GRAPHS["gemm"])
    update = train_model(model, tmp_path, RecordingObjective(model), 3)

    def read_matrix(path):
        return next(
            onnx.numpy_helper.to_array(entry) for entry in onnx.load(path).graph.initializer if entry.name == "matrix"
        )

    none, quarter, whole = (
        read_matrix(update.write_model(mixing, tmp_path / f"{mixing}.onnx", "", {}).file.path)
        for mixing in (0, 0.25, 1)
    )
    assert np.array_equal(none, read_matrix(model.file.path))
    np.testing.assert_allclose(quarter, 0.75 * none + 0.25 * whole, atol=1e-6)


@pytest.mark.parametrize("name", ["gemm", "matmul", "transposed gemm"])
def test_initializer_deltas_apply_change_to_logits(name, tmp_path):
    model = build_model(tmp_path / "original.onnx", *GRAPHS[name])
    head, class_indexes, weight_names = ClassHead(model, IMAGES[0]), np.array([2, 0]), ("matrix", "bias")
    delta = WeightDelta(0, class_indexes, np.array([[1.0, -2], [3, 0], [-1, 2]]), np.array([0.5, -1]))
    layer = ClassLayer.from_head(head, class_indexes, weight_names, uses_feature_map=False)

    update = NetworkUpdate(model, head.network, layer.to_initializer_deltas(head, delta, weight_names))

    activations = head.compute_activations(IMAGES[1])
    expected = np.exp(delta.update_logits(activations.logits, activations.extract_features([0]))[0])
    actual = update.write_model(1, tmp_path / "written.onnx", "", {}).classify_image(IMAGES[1])
    np.testing.assert_allclose(actual, expected / expected.sum(), atol=1e-5)


def test_interrupted_training_resumes_to_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    model = build_model(tmp_path / "original.onnx", *GRAPHS["gemm"])
    options = {"image_weights": 1.0 + LABELS, "is_augmented": True}
    expected = train_model(model, tmp_path / "whole", RecordingObjective(model), 8, **options)
    with pytest.raises(KeyboardInterrupt):
        train_model(model, tmp_path / "parts", RecordingObjective(model, failing_call=5), 8, **options)

    actual = train_model(model, tmp_path / "parts", objective := RecordingObjective(model), 8, **options)

    assert len(objective.batches) == 3
    np.testing.assert_equal(actual.deltas, expected.deltas)


def test_corrupt_checkpoint_restarts_training(tmp_path):
    model = build_model(tmp_path / "original.onnx", *GRAPHS["gemm"])
    train_model(model, tmp_path, RecordingObjective(model), 2)
    (path,) = tmp_path.glob("*.pt")
    path.write_bytes(path.read_bytes()[:200])

    train_model(model, tmp_path, objective := RecordingObjective(model), 2)

    assert len(objective.batches) == 2


def test_quantized_model_is_refused(tmp_path):
    body = f"""{BACKBONE} scale = Constant<value=float {{0.01}}>() integers = QuantizeLinear(flat, scale)
        rounded = DequantizeLinear(integers, scale) out = Gemm(rounded, matrix, bias)"""
    model = build_model(tmp_path / "quantized.onnx", "N", body)
    with pytest.raises(GraphRewriteError) as error:
        train_model(model, tmp_path, RecordingObjective(model))
    assert error.value.code is RewriteFailure.UNSUPPORTED_QUANTIZATION


def test_conversion_that_differs_from_onnxruntime_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.tanh", lambda tensor: tensor)
    monkeypatch.setattr("torch.nn.Tanh.forward", lambda _, tensor: tensor)
    model = build_model(tmp_path / "original.onnx", *GRAPHS["gemm"])
    with pytest.raises(GraphRewriteError) as error:
        train_model(model, tmp_path, RecordingObjective(model))
    assert error.value.code is RewriteFailure.OUTPUT_MISMATCH


@pytest.mark.parametrize(("second_output", "is_fine_tuned"), [("Softmax(out)", True), ("MatMul(flat, matrix)", False)])
def test_model_with_unmeasured_head_is_not_fine_tuned_by_default(second_output, is_fine_tuned, tmp_path):
    proto = onnx.load(
        build_model(tmp_path / "first.onnx", "N", f"{GRAPHS['gemm'][1]} other = {second_output}").file.path
    )
    proto.graph.output.append(onnx.helper.make_tensor_value_info("other", onnx.TensorProto.FLOAT, ["N", 3]))
    onnx.save(proto, tmp_path / "second.onnx")
    recipe = msgspec.structs.replace(RECIPE, output=ClassificationDecoderConfig(scores=OutputSelector(output="out")))
    model = identify_file(tmp_path / "second.onnx", recipe=recipe).model

    selection = select_trainer("auto", model, IMAGES[0], FineTuningConfig(), CheckpointStore(tmp_path), lambda: None)

    assert (selection.fine_tuner is not None) == is_fine_tuned
