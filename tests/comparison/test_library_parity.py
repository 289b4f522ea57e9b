"""A timm model with random weights, as a Python function, against its own ONNX export."""

import json

import numpy as np
import pytest
from PIL import Image
from support.toy_models import save_image

import auditor

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("fast_sections")]

CLASS_NAMES = ["a", "b", "c"]


@pytest.mark.parametrize(("head_gain", "is_equal"), [(1, True), (1.2, False)])
def test_timm_model_equals_its_export_unless_changed(tmp_path, head_gain, is_equal):
    torch.manual_seed(0)
    network = timm.create_model("mobilenetv3_small_050", num_classes=len(CLASS_NAMES))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8).repeat(40, axis=1).repeat(40, axis=2)

    def build_batch(arrays):
        return torch.stack([transform(Image.fromarray(pixels)) for pixels in arrays])

    @torch.no_grad()
    def classify_images(arrays):
        return network(build_batch(arrays)).softmax(1)

    for layer in network.modules():
        layer.momentum = 1.0  # one batch sets the statistics, without which all scores tie
    classify_images(images)
    network.eval()
    for index, scores in enumerate(classify_images(images)):
        save_image(tmp_path / "data" / CLASS_NAMES[scores.argmax()] / f"{index}.png", images[index])
    model_path = tmp_path / "model.onnx"
    torch.onnx.export(network, build_batch(images[:1]), model_path, dynamo=False)
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": network.pretrained_cfg}))
    network.classifier.weight.data *= head_gain

    record = auditor.compare([classify_images, model_path], tmp_path / "data", tmp_path / "output", names=CLASS_NAMES)

    assert record.parities[0].equal == is_equal
    assert [model.metrics["top1"] for model in record.models] == [1, 1]
