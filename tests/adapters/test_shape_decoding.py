"""Oriented boxes and masks, from a model's tensors to the image's pixels."""

import json
import typing

import cv2
import numpy as np
import pytest
from PIL import Image
from support.graph_builder import GraphBuilder
from support.model_families import (
    CLASS_NAMES,
    DETECTOR_FAMILIES,
    LETTERBOX_INPUT,
    DetectorGraphBuilder,
    build_torchvision_outputs,
    build_yolov8_outputs,
    draw_rectangles,
    identify_file,
    write_detection_dataset,
)
from support.toy_models import save_image

import auditor
from auditor.adapters.decoders.mask_rendering import render_masks
from auditor.adapters.decoders.rotation import suppress_by_probiou
from auditor.adapters.recipe import ResizeMode
from auditor.adapters.recipe_io import format_recipe_toml, load_builtin_recipes, load_recipe
from auditor.adapters.resizing import ResizeTransform, resize_and_pad
from auditor.core.errors import ModelError
from auditor.core.instances import ProposalMasks, Proposals
from auditor.core.shapes import Geometry, OrientedBoxes
from auditor.datasets import read_dataset
from auditor.identification.deployment_settings import apply_changes

SIDE = 128
PROPOSAL_COUNT = 336
IMAGE_SIZE = (180, 300)
SHAPE_RECIPE_NAMES = [
    name for name, recipe in load_builtin_recipes().items() if getattr(recipe.output, "geometry", "box") != "box"
]
EXIF_ORIENTATION_TAG = 0x0112


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


def save_constant_detector(path, rows, build_other_outputs=lambda image: {}, background_row=0.0):
    """Save a YOLOv8-style model whose first proposals are `rows`."""
    graph = GraphBuilder()
    image = graph.add_input("images", (1, 3, SIDE, SIDE))
    table = np.zeros((PROPOSAL_COUNT, len(rows[0]))) + background_row
    table[: len(rows)] = rows
    output = graph.add_constant(table.T[None]) + image.ReduceMax(keepdims=0) * 0
    return graph.save(path, {"output0": output} | build_other_outputs(image))


def save_brightness_segmenter(path, transform_prototypes=lambda prototypes: prototypes):
    """Save a model with one detection, which covers the input and whose mask is where the input is bright."""

    def build_prototypes(image):
        brightness = image.Gather([0], axis=1).AveragePool(kernel_shape=[4, 4], strides=[4, 4])
        return {"output1": transform_prototypes((brightness - 0.5).Pad([0, 0, 0, 0, 0, 31, 0, 0]))}

    return save_constant_detector(path, [[64, 64, SIDE, SIDE, 0.9, 5, *[0] * 31]], build_prototypes)


def draw_ellipse():
    image = np.zeros((*IMAGE_SIZE, 3), np.uint8)
    return cv2.ellipse(image, (165, 80), (55, 30), 35, 0, 360, (255, 255, 255), cv2.FILLED)


def compute_pixel_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def compute_probiou(first_xywhr, second_xywhr):
    """One minus the Hellinger distance, from the matrix form of the Bhattacharyya distance."""
    covariances = []
    for _, _, width, height, angle in (first_xywhr, second_xywhr):
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        covariances.append(rotation @ np.diag([width**2, height**2]) @ rotation.T / 12)
    mean_covariance = sum(covariances) / 2
    offset = first_xywhr[:2] - second_xywhr[:2]
    determinant_ratio = np.linalg.det(mean_covariance) / np.sqrt(np.linalg.det(covariances).prod())
    distance = offset @ np.linalg.solve(mean_covariance, offset) / 8 + np.log(determinant_ratio) / 2
    return 1 - np.sqrt(1 - np.exp(-distance))


@pytest.mark.parametrize("resize", typing.get_args(ResizeMode))
def test_mask_maps_to_image_under_every_resize_mode(model_path, resize):
    model = apply_changes(identify_file(save_brightness_segmenter(model_path)).model, {"resize": resize})
    image = draw_ellipse()

    masks = model.detect_objects(image).shapes

    assert compute_pixel_iou(masks.rasterize(0, IMAGE_SIZE[::-1]), image[..., 0] > 0) > 0.96


@pytest.mark.parametrize("resize", typing.get_args(ResizeMode))
def test_oriented_box_maps_to_image_under_every_resize_mode(model_path, resize):
    save_constant_detector(model_path, [[60, 51, 60, 24, 0.9, -0.4]])
    model = apply_changes(identify_file(model_path).model, {"resize": resize, "pad": (0, 0, 0)})
    image = np.zeros((*IMAGE_SIZE, 3), np.uint8)

    detections = model.detect_objects(image)

    image[detections.shapes.rasterize(0, IMAGE_SIZE[::-1])] = 255
    actual = resize_and_pad(image, model.run_image(image).transform, model.recipe.input)[..., 0] > 127
    y, x = np.mgrid[:SIDE, :SIDE] + 0.5
    offsets = ((x - 60) + 1j * (y - 51)) * np.exp(0.4j)
    assert compute_pixel_iou(actual, (abs(offsets.real) < 30) & (abs(offsets.imag) < 12)) > 0.97
    assert detections.boxes_xyxy == pytest.approx(detections.shapes.compute_bounding_boxes(), abs=1e-3)


def test_channels_last_prototypes_give_the_same_mask(tmp_path):
    paths = (
        save_brightness_segmenter(tmp_path / "first.onnx", lambda maps: maps.Pad([0, 0, 0, 0, 0, 0, 1, 1])),
        save_brightness_segmenter(
            tmp_path / "last.onnx", lambda maps: maps.Pad([0, 0, 0, 0, 0, 0, 1, 1]).Transpose(perm=[0, 2, 3, 1])
        ),
    )

    first, last = (identify_file(path).model.detect_objects(draw_ellipse()).shapes for path in paths)

    assert first.compute_iou(last).tolist() == [[1]]


def test_prototype_mask_equals_resized_logits_cropped_to_box():
    generator = np.random.default_rng(0)
    maps = generator.normal(size=(8, 12, 16)).astype(np.float32)
    coefficients = generator.normal(size=(3, 8)).astype(np.float32)
    boxes_xyxy = np.array([[-5, -5, 70, 60], [10.2, 7.7, 40.4, 30.1], [30, 20, 30.1, 20.1]])
    masks = ProposalMasks(maps, coefficients, np.zeros(3, np.int64), are_logits=True)
    transform = ResizeTransform((100, 90), (48, 64), (48, 64))

    actual = render_masks(Proposals(boxes_xyxy, np.ones(3), np.ones((3, 1)), masks=masks), transform)

    y, x = np.mgrid[:100, :90] + 0.5
    for index, (left, top, right, bottom) in enumerate(boxes_xyxy * ([90 / 64, 100 / 48] * 2)):
        logits = cv2.resize(np.tensordot(coefficients[index], maps, 1), (90, 100))
        expected = (logits > 0) & (x >= left) & (x < right) & (y >= top) & (y < bottom)
        assert np.array_equal(actual.rasterize(index, (90, 100)), expected)


def test_box_relative_mask_is_resized_to_inclusive_integer_box():
    """The model zoo's documented postprocessing."""
    maps = np.random.default_rng(0).random((1, 28, 28), np.float32)
    masks = ProposalMasks(maps, np.ones((1, 1)), np.zeros(1, np.int64), is_box_relative=True)
    proposals = Proposals(np.array([[21.0, 41.4, 150.6, 121.0]]), np.ones(1), np.ones((1, 1)), masks=masks)

    actual = render_masks(proposals, ResizeTransform((100, 90), (200, 180), (224, 192))).rasterize(0, (90, 100))

    expected = np.zeros((100, 90), bool)
    expected[20:61, 10:76] = cv2.resize(maps[0], (66, 41)) > 0.5
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("iou_threshold", [0.3, 0.7])
def test_probiou_nms_matches_pairwise_definition(iou_threshold):
    generator = np.random.default_rng(0)
    boxes_xywhr = generator.uniform([0, 0, 20, 10, -0.5], [30, 30, 40, 20, 0.8], (60, 5))
    labels = generator.integers(0, 2, 60)
    boxes_xyxy = OrientedBoxes.from_xywhr(boxes_xywhr).compute_bounding_boxes()

    retained = suppress_by_probiou(boxes_xywhr, boxes_xyxy, labels, iou_threshold, 100, (0, 0, 30, 30))

    expected = [
        index
        for index, box in enumerate(boxes_xywhr)
        if all(
            compute_probiou(box, other) <= iou_threshold
            for other in boxes_xywhr[:index][labels[:index] == labels[index]]
        )
    ]
    assert 1 < len(expected) < 60
    assert retained.tolist() == expected


@pytest.mark.parametrize("nms", ["iou", "probiou"])
def test_rotated_nms_keeps_crossed_boxes_and_suppresses_duplicate(model_path, tmp_path, nms):
    """All three have the same enclosing box."""
    angles = (np.pi / 4, -np.pi / 4, np.pi / 4)
    save_constant_detector(model_path, [[64, 64, 80, 10, 0.9 - index / 10, angles[index]] for index in range(3)])
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(format_recipe_toml(load_recipe("yolov8-obb")).replace('"probiou"', f'"{nms}"'))

    detections = identify_file(model_path, recipe=recipe_path).model.detect_objects(draw_ellipse())

    assert detections.scores == pytest.approx([0.9, 0.8])


def test_explain_scores_corners_by_oriented_iou(model_path, tmp_path):
    """The second box is the first one's mirror image, so the same box encloses both."""
    save_constant_detector(model_path, [[64, 64, 80, 10, 0.9, -np.pi / 4]])
    corners = OrientedBoxes.from_xywhr([[64, 64, 80, 10, -np.pi / 4], [64, 64, 80, 10, np.pi / 4]]).corners_xy
    image_path = save_image(tmp_path / "image.png", np.zeros((SIDE, SIDE, 3)))

    record = auditor.explain(
        model_path, image_path, tmp_path / "out", method="drise", queries=2, boxes=corners.reshape(2, 8), progress=False
    )

    assert [target.score for target in record.targets] == pytest.approx([0.9, 0.9 * 100 / 1500], abs=1e-4)


def test_oriented_model_is_recognized_if_all_angles_lie_from_0_to_1(model_path):
    save_constant_detector(model_path, [[60, 66, 70, 30, 0.9, 0.5]], background_row=[8, 8, 8, 8, 1e-6, 0.3])

    assert identify_file(model_path).model.recipe.name == "yolov8-obb"


def test_plain_detector_with_feature_map_output_has_no_masks(model_path, tmp_path):
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    features = builder.graph.add_constant(np.ones((1, 32, 32, 48)))
    builder.graph.save(model_path, build_yolov8_outputs(builder) | {"output1": features})

    model = identify_file(model_path, read_dataset(write_detection_dataset(tmp_path, image_count=4))).model

    assert (model.geometry, model.class_count) == (Geometry.BOX, 80)


def test_unnamed_box_relative_masks_are_selected_over_boxes_alone(model_path, tmp_path):
    builder = DetectorGraphBuilder(shape=(3, 128, 192))
    masks = builder.graph.add_constant(np.ones((3, 1, 14, 14))).Compress(
        builder.present.cast("bool").Squeeze([1]), axis=0
    )
    builder.graph.save(model_path, build_torchvision_outputs(builder) | {"masks": masks})

    model = identify_file(model_path, read_dataset(write_detection_dataset(tmp_path, image_count=4))).model

    assert model.recipe.output.masks.extent == "box"


@pytest.mark.parametrize(
    ("family_name", "recipe_name"),
    [
        ("zoo mask r-cnn", "mask-rcnn"),
        ("faster r-cnn", "mask-rcnn"),
        ("yolov8", "yolov8-seg"),
        ("yolo-obb with nms", "yolo-end2end"),
    ],
)
def test_recipe_with_other_shapes_is_rejected(model_path, family_name, recipe_name):
    with pytest.raises(ModelError, match="does not fit"):
        identify_file(DETECTOR_FAMILIES[family_name].save(model_path), recipe=recipe_name)


def test_nan_prototypes_are_a_fault_of_the_model(model_path):
    save_brightness_segmenter(model_path, lambda prototypes: prototypes * np.nan)

    with pytest.raises(ModelError, match="NaN in `output1`"):
        identify_file(model_path, recipe="yolov8-seg")


@pytest.mark.parametrize("recipe_name", SHAPE_RECIPE_NAMES)
def test_saved_recipe_retains_shapes(tmp_path, recipe_name):
    recipe = load_recipe(recipe_name)
    (tmp_path / "recipe.toml").write_text(format_recipe_toml(recipe))

    assert load_recipe(tmp_path / "recipe.toml").output == recipe.output


def test_segmenter_recipe_without_masks_decodes_boxes(model_path, tmp_path):
    """Recipes that were saved before masks were decoded have this form."""
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(
        format_recipe_toml(load_recipe("yolov8-seg")).partition("[output.masks")[0]
        + (
            "[output.boxes]\noutput = 0\nchannels_first = true\ncolumns = [0, 4]\n"
            "[output.classes]\noutput = 0\nchannels_first = true\ncolumns = [4, -32]\n"
        )
    )
    example = draw_rectangles(0)

    model = identify_file(DETECTOR_FAMILIES["yolov8-seg"].save(model_path), recipe=recipe_path).model
    detections = model.detect_objects(example.image)

    assert detections.shapes is None
    assert detections.boxes_xyxy == pytest.approx(example.boxes_xyxy, abs=1.5)


def test_predict_writes_mask_of_exif_oriented_image(model_path, tmp_path):
    coco_mask = pytest.importorskip("pycocotools.mask")
    image = draw_ellipse()
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    (tmp_path / "images").mkdir()
    Image.fromarray(np.rot90(image)).save(tmp_path / "images" / "rotated.jpg", exif=exif, quality=95)

    auditor.predict(save_brightness_segmenter(model_path), tmp_path / "images", tmp_path / "out.json", progress=False)

    (row,) = json.loads((tmp_path / "out.json").read_text())
    assert compute_pixel_iou(coco_mask.decode(row["segmentation"]) > 0, image[..., 0] > 0) > 0.96


@pytest.mark.parametrize(("family_name", "metric"), [("yolov8-seg", "AP_mask"), ("yolov8-obb", "AP_oriented")])
def test_audit_of_predicted_file_equals_audit_of_model(model_path, tmp_path, family_name, metric):
    labels_path = write_detection_dataset(tmp_path / "data", CLASS_NAMES, 4)
    document = json.loads(labels_path.read_text())
    for annotation in document["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["segmentation"] = [[x + 12, y, x + width, y + 6, x + width - 12, y + height, x, y + height - 6]]
    labels_path.write_text(json.dumps(document))
    DETECTOR_FAMILIES[family_name].save(model_path)
    options = {"checks": "accuracy", "progress": False}

    auditor.predict(model_path, labels_path, tmp_path / "results.json", progress=False)
    from_model = auditor.audit(model_path, labels_path, tmp_path / "model", **options).metrics
    from_file = auditor.audit(tmp_path / "results.json", labels_path, tmp_path / "file", **options).metrics

    assert 0 < from_model[metric] < from_model["AP"]
    assert from_file[metric] == pytest.approx(from_model[metric])
