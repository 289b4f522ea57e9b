"""Each exporter's configuration, on models that detect nothing unless the stated preprocessing is applied."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.model_families import (
    CLASS_NAMES,
    CLASS_SCORES,
    DETECTOR_FAMILIES,
    DYNAMIC_SHAPE,
    IMAGENET_NORMALIZATION,
    LETTERBOX_INPUT,
    SIGNED_NORMALIZATION,
    ULTRALYTICS_METADATA,
    UNIT_NORMALIZATION,
    DetectorGraphBuilder,
    build_yolov8_outputs,
    draw_rectangles,
    draw_square,
    identify_file,
    save_classifier,
)
from support.toy_models import save_model

from auditor.adapters.export_configs.base import MAX_CONFIG_MB, ExportConfig, ExportConfigError
from auditor.adapters.export_configs.registry import read_export_config
from auditor.adapters.model_file import ModelFile
from auditor.adapters.recipe_matching import RecipeMatcher
from auditor.core.assumptions import Aspect, Source
from auditor.identification.identify import ModelOptions, open_model

METADATA_NAMES = str(dict(enumerate(CLASS_NAMES)))
VIT_PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 384}
TIMM_CONFIG = {
    "num_classes": 3,
    "label_names": CLASS_NAMES,
    "pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3, "crop_pct": 0.9},
}
PADDLE_CONFIG = """
Preprocess:
- {type: Resize, interp: 2, keep_ratio: false, target_size: [128, 192]}
- {type: NormalizeImage, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], norm_type: NORM_TYPE}
- type: Permute
label_list: [person, dog]
"""


def write_json(path, document):
    path.write_text(json.dumps(document))


def match_best_recipe(model_path):
    return RecipeMatcher(open_model(model_path, ModelOptions(device="cpu"))).match_builtin_recipes()[0]


def save_signature(path, input_name="pixel_values", shape="1,3,H,W", class_count=3):
    """Save a model of which only the declared input and output matter."""
    path.parent.mkdir(exist_ok=True)
    text = (
        f"model (float[{shape}] {input_name}) => (float[1,{class_count}] logits) {{ logits = Flatten({input_name}) }}"
    )
    return ModelFile.from_path(save_model(path, text))


def assert_detects_rectangles(model, expected_labels=(0, 1, 2)):
    example = draw_rectangles(5)
    detections = model.detect_objects(example.image)
    assert detections.labels.tolist() == list(expected_labels)
    assert detections.boxes_xyxy == pytest.approx(example.boxes_xyxy, abs=2)
    assert detections.scores == pytest.approx(CLASS_SCORES, abs=1e-3)


@pytest.mark.parametrize("model_name", ["model.onnx", "onnx/model_quantized.onnx"])
def test_transformers_classifier_needs_neither_recipe_nor_labels(tmp_path, model_name):
    model_path = tmp_path / model_name
    model_path.parent.mkdir(exist_ok=True)
    save_classifier(model_path, input_name="pixel_values", normalization=SIGNED_NORMALIZATION, shape=DYNAMIC_SHAPE)
    write_json(tmp_path / "preprocessor_config.json", VIT_PROCESSOR)
    write_json(tmp_path / "config.json", {"id2label": dict(enumerate(CLASS_NAMES))})

    model = identify_file(model_path).model

    assert model.run_image(draw_square(1)).transform.resized_size == (384, 384)
    assert model.classify_image(draw_square(1))[1] > 0.99
    assert read_export_config(model.file).class_names == CLASS_NAMES
    sources = match_best_recipe(model_path).sources
    for aspect in (Aspect.NORMALIZATION, Aspect.INPUT_SIZE, Aspect.RESIZE, Aspect.INTERPOLATION):
        assert sources[aspect] is Source.METADATA


@pytest.mark.parametrize(
    ("document", "expected_values"),
    [
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224},
            {"resize": "crop", "size": (224, 224), "crop_share": 0.875, "interpolation": "pillow-cubic"},
        ),
        ({"image_processor_type": "ConvNextImageProcessorFast"}, {"resize": "stretch", "size": (384, 384)}),
        ({"image_processor_type": "DeiTImageProcessor"}, {"resize": "stretch-crop", "crop_share": 0.875}),
        ({"image_processor_type": "MobileViTImageProcessor", "size": 288}, {"channels": "bgr", "std": (255,) * 3}),
        ({"image_processor_type": "RTDetrImageProcessor", "image_mean": [0.4] * 3}, {"mean": (0,) * 3}),
        ({"image_processor_type": "DetrImageProcessor", "size": 600}, {"resize": "fit", "size": (600, 1333)}),
        (VIT_PROCESSOR | {"do_rescale": False}, {"mean": None, "resize": "stretch"}),
        (VIT_PROCESSOR | {"do_resize": False}, {"size": None, "resize": None}),
        ({"image_processor_type": "CustomImageProcessor", "size": 96}, {"size": (96, 96), "mean": None}),
    ],
)
def test_image_processor_class_supplies_defaults(tmp_path, document, expected_values):
    write_json(tmp_path / "preprocessor_config.json", document)

    values = read_export_config(save_signature(tmp_path / "model.onnx")).values

    assert {name: values.get(f"input.{name}") for name in expected_values} == expected_values


@pytest.mark.parametrize(
    ("model_name", "signature", "other_model_name"),
    [
        pytest.param("model.onnx", {"shape": "1,3,224,224"}, None, id="size"),
        pytest.param("model.onnx", {"shape": "1,384,384,3"}, None, id="layout"),
        pytest.param("model.onnx", {"class_count": 10}, None, id="class count"),
        pytest.param("unrelated/model.onnx", {}, None, id="subdirectory"),
        pytest.param("resnet.onnx", {"input_name": "input"}, "model.onnx", id="several models"),
    ],
)
def test_configuration_of_another_model_is_ignored(tmp_path, model_name, signature, other_model_name):
    write_json(tmp_path / "preprocessor_config.json", VIT_PROCESSOR)
    write_json(tmp_path / "config.json", {"id2label": dict(enumerate(CLASS_NAMES))})
    if other_model_name:
        save_signature(tmp_path / other_model_name)

    assert read_export_config(save_signature(tmp_path / model_name, **signature)) == ExportConfig()


@pytest.mark.parametrize("content", ["", "[1, 2]", '{"port": 8080, "id2label": 3}', "// comment\n{}"])
def test_unrelated_config_json_is_ignored(tmp_path, content):
    (tmp_path / "config.json").write_text(content)

    assert read_export_config(save_signature(tmp_path / "model.onnx", "input")) == ExportConfig()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("{", id="truncated"),
        pytest.param("[" * 100_000, id="deeply nested"),
        pytest.param(None, id="oversized"),
        pytest.param("version https://git-lfs.github.com/spec/v1", id="LFS pointer"),
        *(
            json.dumps(VIT_PROCESSOR | change)
            for change in ({"size": 10**6}, {"size": "large"}, {"image_std": 0}, {"image_mean": [0.5, 0.5]})
        ),
    ],
)
def test_invalid_processor_config_raises_unless_recipe_is_declared(tmp_path, content):
    model_path = save_classifier(tmp_path / "model.onnx", input_name="pixel_values")
    config_path = tmp_path / "preprocessor_config.json"
    config_path.write_text(content or "{}" + " " * (MAX_CONFIG_MB << 20))

    with pytest.raises(ExportConfigError) as raised:
        identify_file(model_path)

    assert raised.value.subject == str(config_path)
    assert identify_file(model_path, recipe="imagenet").model.classify_image(draw_square(2))[2] > 0.99


def test_problem_type_selects_multi_label_recipe(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", VIT_PROCESSOR | {"size": 32})
    write_json(tmp_path / "config.json", {"problem_type": "multi_label_classification"})

    match = match_best_recipe(save_classifier(tmp_path / "model.onnx", input_name="pixel_values"))

    assert match.model.is_multi_label
    assert match.sources[Aspect.DECODER] is Source.METADATA


def test_model_type_selects_among_sigmoid_detr_recipes(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "d_fine"})

    assert identify_file(DETECTOR_FAMILIES["rt-detr"].save(tmp_path / "model.onnx")).model.recipe.name == "rt-detr"


def test_timm_config_states_preprocessing_and_names(tmp_path):
    write_json(tmp_path / "config.json", TIMM_CONFIG)

    model = identify_file(save_classifier(tmp_path / "resnet.onnx", normalization=SIGNED_NORMALIZATION)).model

    assert model.classify_image(draw_square(0))[0] > 0.99
    assert model.run_image(draw_square(0)).transform.resized_size[0] == 35
    assert read_export_config(model.file).class_names == CLASS_NAMES


@pytest.mark.parametrize(
    ("norm_type", "normalization"), [("mean_std", SIGNED_NORMALIZATION), ("none", UNIT_NORMALIZATION)]
)
def test_paddle_config_states_preprocessing_and_names(tmp_path, norm_type, normalization):
    (tmp_path / "infer_cfg.yml").write_text(PADDLE_CONFIG.replace("NORM_TYPE", norm_type))
    family = DETECTOR_FAMILIES["paddle"]

    match = match_best_recipe(family.save(tmp_path / "model.onnx", normalization=normalization))

    assert_detects_rectangles(match.model, family.class_indexes)
    assert match.is_recognized_by_metadata
    assert match.model.recipe.input.interpolation == "cubic"
    assert read_export_config(match.model.file).class_names == ("person", "dog")


PADDLE_STEPS = {
    "resize": {"type": "Resize", "target_size": [64, 64], "keep_ratio": True},
    "smaller resize": {"type": "Resize", "target_size": [32, 32], "keep_ratio": True},
    "pad": {"type": "Pad", "size": [64, 64], "fill_value": [1, 2, 3]},
    "normalize": {"type": "NormalizeImage", "mean": [0.5] * 3, "std": [0.5] * 3},
}


@pytest.mark.parametrize(
    ("step_names", "expected"),
    [
        (["resize", "pad", "normalize"], ("letterbox-corner", (1, 2, 3))),
        (["resize", "normalize", "pad"], (None, None)),
        (["smaller resize", "pad", "normalize"], (None, None)),
    ],
)
def test_paddle_config_states_padding_only_if_recipe_can_express_it(tmp_path, step_names, expected):
    (tmp_path / "infer_cfg.yml").write_text(json.dumps({"Preprocess": [PADDLE_STEPS[name] for name in step_names]}))

    values = read_export_config(save_signature(tmp_path / "model.onnx", "image")).values

    assert (values.get("input.resize"), values.get("input.pad")) == expected
    assert values["input.mean"] == (127.5,) * 3


@pytest.mark.parametrize("content", ["Preprocess: [", "Preprocess: 3", "Preprocess: [{type: Resize}]"])
def test_invalid_paddle_config_raises(tmp_path, content):
    (tmp_path / "infer_cfg.yml").write_text(content)

    with pytest.raises(ExportConfigError):
        read_export_config(save_signature(tmp_path / "model.onnx", "image"))


def save_rf_detr(path, metadata, unused_box_side=0.01):
    """Save a fine-tuned model, which has one more logit than it has classes."""
    builder = DetectorGraphBuilder("input", IMAGENET_NORMALIZATION, "stretch")
    min_boxes = np.full((300, 4), 0.01)
    min_boxes[7, 2] = unused_box_side
    outputs = {
        "dets": builder.scatter_rows(builder.boxes_cxcywh / builder.extent_xyxy, 300).Max(min_boxes),
        "labels": builder.scatter_rows(builder.build_class_scores((0, 1, 2), 4), 300).compute_logit(),
    }
    return builder.graph.save(path, outputs, metadata)


@pytest.mark.parametrize("unused_box_side", [0.01, 1.002, 3.0])
def test_rf_detr_metadata_gives_sigmoid_scores_and_names(tmp_path, unused_box_side):
    document = {"class_names": CLASS_NAMES, "class_id_to_name": dict(enumerate(CLASS_NAMES))}
    model_path = save_rf_detr(tmp_path / "model.onnx", {"rfdetr_inference": json.dumps(document)}, unused_box_side)

    model = identify_file(model_path).model

    assert_detects_rectangles(model)
    assert model.class_names == CLASS_NAMES
    assert model.recipe.input.interpolation == "linear"


def test_class_count_does_not_displace_recognized_family(tmp_path):
    match = match_best_recipe(save_rf_detr(tmp_path / "model.onnx", {"names": METADATA_NAMES}))

    assert match.model.recipe.name == "rf-detr"


def test_detr_accepts_box_that_exceeds_unit_range(tmp_path):
    family = DETECTOR_FAMILIES["detr"]
    min_boxes = np.zeros((100, 4))
    min_boxes[7, 2] = 1.002

    def build_outputs(builder):
        outputs = family.build_outputs(builder)
        return outputs | {"pred_boxes": outputs["pred_boxes"].Max(min_boxes)}

    model_path = replace(family, build_outputs=build_outputs).save(tmp_path / "model.onnx")

    assert_detects_rectangles(identify_file(model_path).model, family.class_indexes)


@pytest.mark.parametrize("keypoint_shape", [[4, 3], [12, 2], [21, 3]])
def test_ultralytics_pose_model_may_have_any_keypoint_shape(tmp_path, keypoint_shape):
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    keypoints = builder.present * 0 + np.linspace(5, 120, np.prod(keypoint_shape))
    outputs = build_yolov8_outputs(builder, keypoints, class_indexes=(0, 1, 2), class_count=3)
    metadata = ULTRALYTICS_METADATA | {"task": "pose", "kpt_shape": str(keypoint_shape), "names": METADATA_NAMES}

    assert_detects_rectangles(identify_file(builder.graph.save(tmp_path / "model.onnx", outputs, metadata)).model)


@pytest.mark.parametrize("recipe", [None, "yolov8"])
def test_ultralytics_detector_may_have_normalized_boxes(tmp_path, recipe):
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    builder.boxes_cxcywh = builder.boxes_cxcywh / builder.extent_xyxy
    outputs = build_yolov8_outputs(builder, class_indexes=(0, 1, 2), class_count=3)
    model_path = builder.graph.save(tmp_path / "model.onnx", outputs, ULTRALYTICS_METADATA | {"names": METADATA_NAMES})

    assert_detects_rectangles(identify_file(model_path, recipe=recipe).model)


@pytest.mark.parametrize(("size", "expected_resized_size"), [((32, 32), (32, 42)), ((32, 96), (32, 96))])
def test_ultralytics_classifier_is_stretched_only_if_not_square(tmp_path, size, expected_resized_size):
    metadata = {"task": "classify", "names": METADATA_NAMES, "imgsz": str(list(size))}
    model_path = save_classifier(tmp_path / "model.onnx", metadata=metadata, shape=(1, 3, *size))

    assert identify_file(model_path).model.run_image(draw_square(0)).transform.resized_size == expected_resized_size
