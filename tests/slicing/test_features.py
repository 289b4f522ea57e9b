import numpy as np
import pytest
from support.layered_models import make_tiled_image, save_convnet, save_transformer
from support.synthetic_audits import CLASS_NAMES, REGIONS_XYXY, build_color_recipe
from support.toy_models import prepare_image, save_region_classifier

from auditor.slicing.features import extract_features, pool_features

BOXES_XYXY = np.array([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])


def test_pool_features_weights_cells_by_coverage():
    feature_map = np.arange(16, dtype=np.float32).reshape(1, 4, 4)

    features = pool_features(feature_map, np.array([[0, 0, 0.375, 0.25], [0, 0, 1, 1]]))

    assert features[0, 0, 0] == pytest.approx((0 + 0.5 * 1) / 1.5)
    assert features[1, :, 0] == pytest.approx([7.5, 7.5], abs=1e-3)


@pytest.mark.parametrize("save_classifier", [save_convnet, save_transformer])
def test_extract_features_describes_each_box(tmp_path, save_classifier):
    pixels = make_tiled_image()
    engine = prepare_image(save_classifier(tmp_path / "model.onnx"), "imagenet", pixels).engine

    features = extract_features(engine, pixels, BOXES_XYXY)

    assert features.shape[:2] == (2, 2)
    assert not np.allclose(features[0, 0], features[1, 0])


def test_extract_features_returns_none_without_feature_map(tmp_path):
    pixels = make_tiled_image()
    model_path = save_region_classifier(tmp_path / "model.onnx", REGIONS_XYXY)
    engine = prepare_image(model_path, build_color_recipe(CLASS_NAMES), pixels).engine

    assert extract_features(engine, pixels, BOXES_XYXY) is None
