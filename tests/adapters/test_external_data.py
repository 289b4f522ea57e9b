"""External data loads wherever onnxruntime loads it."""

import hashlib

import numpy as np
import onnx
import pytest
from support.toy_models import save_image, save_model

import auditor
from auditor.adapters.graph.network import Network
from auditor.adapters.model_file import ModelFile

WEIGHTS = np.random.default_rng(0).normal(size=(48, 3, 3, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def regular_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("blobs") / "model.onnx"
    text = """classifier (float[1,3,32,32] input) => (float[1,2] logits) {
        convolved = Conv<strides=[2, 2]>(input, kernels)
        features = Relu(convolved)
        means = GlobalAveragePool(features)
        pooled = Flatten(means)
        logits = Gemm(pooled, head)
    }"""
    model = onnx.load(save_model(path, text, kernels=WEIGHTS, head=WEIGHTS[:, 0, 0, :2]))
    onnx.save(model, path, save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    return path


def test_model_hash_and_size_cover_file_and_then_external_data(regular_path):
    content = regular_path.read_bytes() + regular_path.with_name("model.onnx_data").read_bytes()

    file = ModelFile.from_path(regular_path)

    assert (file.sha256, file.size_bytes) == (hashlib.sha256(content).hexdigest(), len(content))


def compute_saliency(model_path, output_directory):
    image_path = save_image(output_directory / "image.png", np.random.default_rng(0).integers(0, 256, (32, 32, 3)))
    output_directory /= "output"
    auditor.explain(
        model_path, image_path, output_directory, recipe="imagenet", method="ablation-cam", measure=True, progress=False
    )
    return np.load(output_directory / "saliency.npz")["maps"]


@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_linked_external_data_gives_same_weights_and_saliency(regular_path, tmp_path, link_method):
    expected_maps = compute_saliency(regular_path, tmp_path / "regular")
    for name in ("model.onnx", "model.onnx_data"):
        getattr(tmp_path / name, link_method)(regular_path.with_name(name))

    file = ModelFile.from_path(tmp_path / "model.onnx")

    assert file.sha256 == ModelFile.from_path(regular_path).sha256
    assert np.array_equal(Network.from_file(file).read_initializer("kernels"), WEIGHTS)
    assert np.array_equal(compute_saliency(file.path, tmp_path / "linked"), expected_maps)
    assert np.ptp(expected_maps) > 0
