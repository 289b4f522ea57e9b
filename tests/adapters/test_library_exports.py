"""Real exports with random weights, against the postprocessing of the libraries that produced them."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from support.toy_models import save_image, save_model

import auditor
from auditor.adapters.graph_facts import GraphFacts
from auditor.core.shapes import Masks, OrientedBoxes
from auditor.identification.identify import ModelOptions, identify_model, open_model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8).repeat(8, axis=0).repeat(8, axis=1)
"""192 pixels wide and 128 high."""
COMPARED_DETECTION_COUNT = 20


@pytest.fixture(autouse=True)
def offline_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    torch.manual_seed(0)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


def calibrate_batch_norm(network, run_forward):
    """Set the batch statistics. With initial weights the activations vanish, and all scores tie."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
            layer.weight.data.fill_(0.3)
    with torch.no_grad():
        batch = torch.nn.functional.interpolate(torch.rand(4, 3, 24, 24), size=96)
        batch[0, :, 16:-16] = torch.from_numpy(IMAGE[::2, ::2]).permute(2, 0, 1) / 255
        batch[:2, :, :16] = batch[:2, :, -16:] = 114 / 255
        run_forward(batch)
    network.eval()


def load_model(model_path, recipe=None):
    options = ModelOptions(recipe=recipe, device="cpu")
    return identify_model(open_model(model_path, options), options, example_images=[IMAGE]).model


def assert_detections_match(detections, reference):
    """Compare the highest-scoring detections with a mapping of `boxes`, `scores` and `labels`.

    The reference boxes are clipped to the image, and those left with no area are dropped.

    Returns:
        The indexes of the matching pairs, into `detections` and into the reference.
    """
    boxes_xyxy = np.clip(np.asarray(reference["boxes"]), 0, IMAGE.shape[1::-1] * 2)
    has_area = (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all(axis=1)
    order = np.flatnonzero(has_area)[np.argsort(-np.asarray(reference["scores"])[has_area], kind="stable")]
    expected_rows = np.column_stack([boxes_xyxy, reference["scores"], reference["labels"]])[order]
    actual_rows = np.column_stack([detections.boxes_xyxy, detections.scores, detections.labels])
    tolerances = [0.05] * 4 + [1e-4, 0]
    is_match = (np.abs(actual_rows[:, None] - expected_rows) <= tolerances).all(axis=2)

    assert len(expected_rows) >= 5
    assert np.ptp(expected_rows[:, 4]) > 1e-3
    assert is_match[:COMPARED_DETECTION_COUNT].any(axis=1).all()
    assert is_match[:, :COMPARED_DETECTION_COUNT].any(axis=0).all()
    indexes, expected_indexes = np.nonzero(is_match)
    return indexes, order[expected_indexes]


def strip_metadata(model_path):
    model = onnx.load(model_path)
    del model.metadata_props[:]
    onnx.save(model, model_path)


def export_ultralytics(model_path, wrapper_name, config_file, size=96, **export_options):
    """Export a model to `model_path`, and return the library's prediction for `IMAGE`."""
    wrapper_class = getattr(pytest.importorskip("ultralytics"), wrapper_name)
    wrapper = wrapper_class(config_file)
    for name, parameter in wrapper.model.named_parameters():
        if "cv3" in name and name.endswith(".2.bias") and "proto" not in name:
            parameter.data.normal_(-2, 0.3)
        elif wrapper.task == "obb" and "cv4" in name and name.endswith(".2.weight"):
            parameter.data.normal_(0, 1)  # The initial weights give every box about the same angle.
        elif "bbox_head" in name and name.endswith("layers.2.weight"):
            parameter.data.normal_(0, 0.02)
    calibrate_batch_norm(wrapper.model, lambda batch: wrapper.model(torch.nn.functional.interpolate(batch, size=size)))
    wrapper.model.pt_path = str(model_path.with_suffix(".pt"))
    exported_path = wrapper.export(format="onnx", imgsz=size, simplify=False, **export_options)
    results = wrapper_class(exported_path).predict(
        Image.fromarray(IMAGE),
        imgsz=size,
        conf=0.001,
        iou=0.7,
        max_det=100,
        rect=False,
        retina_masks=True,
        verbose=False,
    )
    return results[0]


def export_network(network, input_tensor, model_path, input_name, *output_names):
    torch.onnx.export(
        network,
        (input_tensor,),
        model_path,
        input_names=[input_name],
        output_names=list(output_names),
        opset_version=17,
        dynamo=False,
    )


def preprocess_image(model_path, pixels):
    """Return the input tensor that the configuration beside `model_path` gives, for a model with a dynamic input."""
    text = """model (float[1,3,H,W] pixel_values) => (float[1,C] logits) {
        means = GlobalAveragePool(pixel_values)
        logits = Flatten(means)
    }"""
    preprocessor = load_model(save_model(model_path, text)).preprocessor
    transform, planes = preprocessor.resize_image(pixels)
    return preprocessor.normalize_planes(planes, transform)


def export_torchvision(model_path, architecture, **network_options):
    """Export a detector to `model_path`, and return the library's prediction for `IMAGE`."""
    build_network = getattr(pytest.importorskip("torchvision").models.detection, architecture)
    network = build_network(weights=None, weights_backbone=None, num_classes=5, **network_options)
    return export_torchvision_network(model_path, network)


def export_torchvision_network(model_path, network):
    calibrate_batch_norm(network, lambda batch: network(list(batch)))
    input_tensor = torch.from_numpy(IMAGE).permute(2, 0, 1) / 255
    with torch.no_grad():
        reference = network([input_tensor])[0]
    torch.onnx.export(
        network,
        ([input_tensor],),
        model_path,
        input_names=["image"],
        # Export scripts often use these names for every architecture, although the output order differs.
        output_names=["boxes", "labels", "scores", "masks"][: len(reference)],
        dynamic_axes={"image": {1: "height", 2: "width"}},
        opset_version=17,
        dynamo=False,
    )
    return reference


def build_transformers_config(transformers, architecture):
    backbone = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 32], "depths": [1] * 4, "layer_type": "basic"}
    layers = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    if architecture == "Detr":
        backbone_config = transformers.ResNetConfig(**backbone, out_features=["stage4"])
        return transformers.DetrConfig(num_labels=5, backbone_config=backbone_config, init_std=0.3, **layers)
    if architecture == "RTDetr":
        return transformers.RTDetrConfig(
            num_labels=5,
            backbone_config=transformers.RTDetrResNetConfig(**backbone, out_indices=[2, 3, 4]),
            num_queries=60,
            encoder_in_channels=[16, 32, 32],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
            **layers,
        )
    return transformers.YolosConfig(
        num_labels=5,
        hidden_size=24,
        num_hidden_layers=1,
        intermediate_size=32,
        image_size=[64, 96],
        initializer_range=0.3,
    )


@pytest.mark.parametrize(
    ("wrapper_name", "config_file", "options", "recipe_name"),
    [
        ("YOLO", "yolov5n.yaml", {}, "yolov8"),
        ("YOLO", "yolov8n.yaml", {}, "yolov8"),
        ("YOLO", "yolo11n.yaml", {"dynamic": True}, "yolov8"),
        ("YOLO", "yolo11n.yaml", {"nms": True, "conf": 0.05}, "yolo-end2end"),
        ("YOLO", "yolov10n.yaml", {"nms": False}, "yolo-end2end"),
        ("YOLO", "yolo26n.yaml", {"nms": False}, "yolo-end2end"),
        ("YOLO", "yolo11n-pose.yaml", {}, "yolov8-pose"),
        ("RTDETR", "rtdetr-l.yaml", {"size": 128}, "rt-detr-ultralytics-rows"),
    ],
)
def test_ultralytics_detector_is_recognized_and_matches_library(
    model_path, wrapper_name, config_file, options, recipe_name
):
    reference = export_ultralytics(model_path, wrapper_name, config_file, **options).boxes

    model = load_model(model_path)

    assert model.recipe.name == recipe_name
    assert_detections_match(
        model.detect_objects(IMAGE), {"boxes": reference.xyxy, "scores": reference.conf, "labels": reference.cls}
    )


@pytest.mark.parametrize(
    ("config_file", "options", "recipe_name"),
    [
        ("yolo11n-seg.yaml", {}, "yolov8-seg"),
        ("yolov8n-seg.yaml", {"nms": True, "conf": 0.05}, "yolo-end2end-seg"),
        ("yolo26n-seg.yaml", {"nms": False}, "yolo-end2end-seg"),
    ],
)
def test_ultralytics_masks_match_library_with_and_without_metadata(model_path, config_file, options, recipe_name):
    reference = export_ultralytics(model_path, "YOLO", config_file, **options)
    boxes = reference.boxes

    model = load_model(model_path)
    strip_metadata(model_path)
    stripped_model = load_model(model_path)

    assert model.recipe.name == stripped_model.recipe.name == recipe_name
    detections = model.detect_objects(IMAGE)
    detections = detections[detections.shapes.compute_areas() > 0]  # The library drops these when it predicts.
    indexes, _ = assert_detections_match(detections, {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": boxes.cls})
    # The library crops the letterbox's padding before it interpolates, which changes half a prototype cell: 4 rows.
    actual_masks = np.stack([detections.shapes.rasterize(index, (192, 128)) for index in indexes])[:, 4:-4]
    actual_masks = Masks.from_dense(actual_masks[actual_masks.any(axis=(1, 2))])
    ious = actual_masks.compute_iou(Masks.from_dense(reference.masks.data.numpy()[:, 4:-4]))
    assert len(actual_masks) >= 5
    assert ious.max(axis=1).min() > 0.99


@pytest.mark.parametrize(
    ("config_file", "options", "recipe_name"),
    [
        ("yolo11n-obb.yaml", {}, "yolov8-obb"),
        ("yolov8n-obb.yaml", {"nms": True, "conf": 0.05}, "yolo-end2end-obb"),
        ("yolo26n-obb.yaml", {"nms": False}, "yolo-end2end-obb"),
    ],
)
def test_ultralytics_oriented_boxes_match_library_with_and_without_metadata(
    model_path, config_file, options, recipe_name
):
    reference = export_ultralytics(model_path, "YOLO", config_file, **options).obb

    model = load_model(model_path)
    strip_metadata(model_path)
    stripped_model = load_model(model_path)

    assert model.recipe.name == stripped_model.recipe.name == recipe_name
    detections = model.detect_objects(IMAGE)
    pairs = assert_detections_match(
        detections, {"boxes": reference.xyxy, "scores": reference.conf, "labels": reference.cls}
    )
    assert detections.shapes.compute_iou(OrientedBoxes(reference.xyxyxyxy.numpy()))[pairs].min() > 0.999


@pytest.mark.parametrize("config_file", ["yolo11n.yaml", "yolo11n-obb.yaml"])
def test_ultralytics_nms_arguments_are_read_from_graph(model_path, config_file):
    export_ultralytics(model_path, "YOLO", config_file, nms=True, conf=0.3, iou=0.6, max_det=70)

    assert load_model(model_path).file.graph_facts == GraphFacts(score_floor=0.3, nms_iou=0.6, detection_limit=70)


@pytest.mark.parametrize("size", [96, (96, 64)])
def test_ultralytics_classifier_is_recognized_and_matches_library(model_path, size):
    reference = export_ultralytics(model_path, "YOLO", "yolo11n-cls.yaml", size)

    model = load_model(model_path)

    assert model.recipe.name == "yolov8-cls"
    assert model.classify_image(IMAGE) == pytest.approx(reference.probs.data.numpy(), rel=1e-3)


def test_faster_rcnn_matches_torchvision_and_is_explainable(model_path, tmp_path):
    reference = export_torchvision(
        model_path, "fasterrcnn_mobilenet_v3_large_320_fpn", min_size=128, max_size=192, rpn_post_nms_top_n_test=20
    )

    model = load_model(model_path, "torchvision")
    detections = model.detect_objects(IMAGE)
    record = auditor.explain(
        model_path,
        save_image(tmp_path / "image.png", IMAGE),
        tmp_path / "output",
        recipe="torchvision",
        method="drise",
        queries=40,
        threshold=float(detections.scores[1]),
        progress=False,
    )

    saliency_maps = np.load(tmp_path / "output" / "saliency.npz")["maps"]
    assert_detections_match(detections, reference)
    facts = model.file.graph_facts
    assert (facts.score_floor, facts.nms_iou, facts.detection_limit) == (0.05, 0.5, 100)
    assert record.queries == 40
    assert saliency_maps.shape == (2, 128, 192)
    assert np.isfinite(saliency_maps).all()
    assert np.ptp(saliency_maps, axis=(1, 2)).all()


def test_mask_rcnn_is_recognized_and_matches_torchvision(model_path):
    torchvision = pytest.importorskip("torchvision")
    detection = torchvision.models.detection
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 8, 8), torch.nn.BatchNorm2d(16), torch.nn.ReLU())
    backbone.out_channels = 16
    network = detection.MaskRCNN(
        backbone,
        min_size=160,
        max_size=240,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((24, 48),), ((0.5, 1.0),)),
        rpn_post_nms_top_n_test=8,
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 7 * 7, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 5),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(16, (16,), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(16, 16, 5),
    )
    network.roi_heads.mask_predictor.mask_fcn_logits.weight.data.normal_(0, 2)
    reference = export_torchvision_network(model_path, network)

    model = load_model(model_path)
    detections = model.detect_objects(IMAGE)

    indexes, expected_indexes = assert_detections_match(detections, reference)
    actual_masks = np.stack([detections.shapes.rasterize(index, (192, 128)) for index in indexes])
    expected_masks = reference["masks"].numpy()[expected_indexes, 0] > 0.5
    assert model.recipe.name == "mask-rcnn"
    assert expected_masks.sum() > 1000
    assert (actual_masks != expected_masks).sum() <= 1e-4 * expected_masks.sum()


def test_ssdlite_matches_torchvision(model_path):
    reference = export_torchvision(model_path, "ssdlite320_mobilenet_v3_large", topk_candidates=20)

    assert_detections_match(load_model(model_path, "torchvision").detect_objects(IMAGE), reference)


@pytest.mark.parametrize(("architecture", "recipe_name"), [("Detr", "detr"), ("RTDetr", "rt-detr"), ("Yolos", "detr")])
def test_transformers_detector_matches_image_processor(model_path, architecture, recipe_name):
    transformers = pytest.importorskip("transformers")
    network_class = getattr(transformers, f"{architecture}ForObjectDetection")
    network = network_class(build_transformers_config(transformers, architecture))
    for name, parameter in network.named_parameters():
        if name.endswith("detection_tokens"):  # YOLOS initializes them all to the same value.
            parameter.data.normal_()
    calibrate_batch_norm(network, network)
    processor = getattr(transformers, f"{architecture}ImageProcessor")(size={"height": 64, "width": 96})
    input_tensor = processor(Image.fromarray(IMAGE), return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        outputs = network(input_tensor)
        reference = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(128, 192)])[0]
    # An unwrapped export also outputs the hidden states.
    export_network(network, input_tensor, model_path, "pixel_values", "logits", "pred_boxes")
    network.config.save_pretrained(model_path.parent)
    processor.save_pretrained(model_path.parent)

    model = load_model(model_path)

    assert model.recipe.name == recipe_name
    assert_detections_match(model.detect_objects(IMAGE), reference)


def test_transformers_classifier_matches_pipeline(model_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        num_labels=4, hidden_size=24, num_hidden_layers=1, intermediate_size=32, image_size=64, initializer_range=0.3
    )
    network = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(size=64)
    config.save_pretrained(model_path.parent)
    processor.save_pretrained(model_path.parent)
    reference = transformers.pipeline("image-classification", network, image_processor=processor)(
        Image.fromarray(IMAGE)
    )
    export_network(network, torch.zeros(1, 3, 64, 64), model_path, "pixel_values", "logits")

    probabilities = load_model(model_path).classify_image(IMAGE)

    expected = [entry["score"] for entry in sorted(reference, key=lambda entry: entry["label"])]
    assert probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        *((name, {}) for name in ("Beit", "Bit", "CLIP", "ConvNext", "DeiT", "EfficientNet", "Levit", "MobileNetV1")),
        *((name, {}) for name in ("MobileNetV2", "PoolFormer", "Pvt", "RTDetr", "Segformer", "Siglip", "ViT")),
        *((name, {}) for name in ("ConditionalDetr", "DeformableDetr", "Detr", "Yolos")),
        ("Beit", {"size": 232, "do_center_crop": True, "resample": 0}),
        ("ConvNext", {"size": 224}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
        ("MobileViT", {"size": 288}),
        (
            "RTDetr",
            {"size": {"max_height": 96, "max_width": 96}, "do_pad": True, "pad_size": {"height": 96, "width": 96}},
        ),
    ],
)
def test_preprocessor_config_gives_tensor_of_image_processor(model_path, class_name, options):
    """The file has only `options`, so every other value is a default of the class."""
    processor = getattr(pytest.importorskip("transformers"), f"{class_name}ImageProcessorPil")(**options)
    document = {"image_processor_type": f"{class_name}ImageProcessor", **options}
    model_path.with_name("preprocessor_config.json").write_text(json.dumps(document))

    expected = np.asarray(processor(Image.fromarray(IMAGE))["pixel_values"][0])

    np.testing.assert_allclose(preprocess_image(model_path, IMAGE), expected, atol=1e-4)


@pytest.mark.parametrize(
    "architecture",
    ["resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "convnext_base.fb_in22k_ft_in1k_384"],
)
@pytest.mark.parametrize("overrides", [{}, {"crop_mode": "squash", "crop_pct": 0.9}])
def test_timm_config_gives_tensor_of_timm_transform(model_path, architecture, overrides):
    timm = pytest.importorskip("timm")
    pretrained_config = timm.get_pretrained_cfg(architecture).to_dict() | overrides
    model_path.with_name("config.json").write_text(json.dumps({"pretrained_cfg": pretrained_config}))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=pretrained_config))

    np.testing.assert_allclose(preprocess_image(model_path, IMAGE), transform(Image.fromarray(IMAGE)), atol=1e-4)


def test_torchvision_classifier_matches_its_weights_transform(model_path):
    models = pytest.importorskip("torchvision").models
    network = models.resnet18(num_classes=5)
    calibrate_batch_norm(network, network)
    input_tensor = models.ResNet18_Weights.DEFAULT.transforms()(Image.fromarray(IMAGE))[None]
    export_network(network, input_tensor, model_path, "input", "output")

    probabilities = load_model(model_path, "imagenet").classify_image(IMAGE)

    assert probabilities == pytest.approx(network(input_tensor).softmax(1)[0].detach().numpy(), abs=1e-5)
