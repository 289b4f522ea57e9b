"""Every backend gives the scores of a reference that builds each input in full and runs it alone."""

import cv2
import numpy as np
import pytest
from support import model_families
from support.reference_scores import compute_reference_object_score, compute_reference_similarity
from support.toy_models import prepare_image, save_model

from auditor.core.errors import OutputError
from auditor.core.images import read_image
from auditor.core.shapes import Geometry, Masks, OrientedBoxes
from auditor.engine.interpolation import AxisInterpolation, GridInterpolation
from auditor.engine.scorers.detection import ObjectScorer, TopDetectionScorer
from auditor.engine.target import Target, to_box

CLASSIFIERS = {
    "logits": ("imagenet", {}),
    "softmax": ("imagenet", {"transform_logits": lambda logits: logits.Softmax()}),
    "sigmoid": ("imagenet-multilabel", {}),
    "single_logit": ("imagenet", {"class_count": 1}),
    "channels_last": ("imagenet", {"is_channels_last": True}),
    "float16": ("imagenet", {"dtype": "float16", "transform_logits": lambda logits: logits.cast("float16")}),
    "fixed_batch_of_one": ("imagenet", {"shape": (1, 3, 32, 32)}),
    "fixed_batch_of_two": ("imagenet", {"shape": (2, 3, 32, 32)}),
}
SHAPE_FAMILY_NAMES = (
    "yolov5-seg",
    "yolov8-seg",
    "yolo-seg with nms",
    "mask r-cnn",
    "zoo mask r-cnn",
    "yolov8-obb",
    "yolo-obb with nms",
)
REAL_MODELS = {
    "yolox-nano": "yolox",
    "nanodet-m": "nanodet",
    "fastestdet": "fastestdet",
    "ultraface-rfb320": "ultraface",
    "yolox-handsign-nms": "yolox-nms",
}


def build_perturbations(image):
    """Return each type of perturbation, with the full planes that it stands for."""
    generator = np.random.default_rng(0)
    height, width = image.transform.input_size
    planes = image.planes.astype(np.float32)
    background = image.fill_planes((10, 60, 110))

    grids = (generator.random((11, 4, 5)) < 0.9).astype(np.uint8)
    y = (np.arange(height) + 0.5) * 4 / height - 0.5
    x = image.to_plane_layout((np.arange(width)[None] + 0.5) * 5 / width - 0.5)[0]
    interpolation = GridInterpolation(
        AxisInterpolation.from_coordinates(y, 4, reflect=False), AxisInterpolation.from_coordinates(x, 5, reflect=False)
    )
    masks = [image.to_plane_layout(cv2.resize(grid.astype(np.float32), (width, height))) for grid in grids]

    ranks = image.to_plane_layout(np.tile(np.arange(width, dtype=np.int32), (height, 1)))
    thresholds = np.linspace(0, width, 5).astype(int)
    copies = [image.planes, background, np.roll(image.planes, 5, axis=1)]
    return [
        (
            image.build_grid_masks(grids, interpolation, background),
            [background + mask * (planes - background) for mask in masks],
        ),
        (
            image.build_rank_masks(ranks, thresholds, image.planes, background),
            [np.where(ranks < threshold, planes, background) for threshold in thresholds],
        ),
        (image.build_images(copies), copies),
    ]


def run_alone(image, planes):
    batch = image.model.preprocessor.normalize_planes(planes.astype(np.float32), image.transform)[None]
    return image.model.run_batch(batch, image.transform)[0]


def assert_detector_contract(image, detections, tolerance):
    model = image.model
    transform = image.transform
    boxes = detections.boxes_xyxy + np.array([1, -1, 2, 0])
    targets = [Target(int(label), to_box(box)) for label, box in zip(detections.labels, boxes, strict=True)]
    targets.append(Target.from_class_group(np.unique(detections.labels), targets[0].box_xyxy, use_cosine=False))
    class_groups = [np.unique(detections.labels), *detections.labels[1:, None]]
    for perturbation, all_planes in build_perturbations(image):
        outputs = [model.postprocess_outputs(transform, run_alone(image, planes)) for planes in all_planes]
        expected_similarities = [
            [compute_reference_similarity(output.proposals, transform, target) for target in targets]
            for output in outputs
        ]
        expected_object_scores = [
            [
                compute_reference_object_score(output.proposals, transform, *pair)
                for pair in zip(boxes, class_groups, strict=True)
            ]
            for output in outputs
        ]
        expected_top_scores = [
            [output.detections.scores[output.detections.labels == detections.labels[0]].max(initial=0)]
            for output in outputs
        ]
        assert np.ptp(expected_similarities, axis=0).max() > 0.05

        for scorer, expected in (
            (image.build_scorer(targets), expected_similarities),
            (image.build_scorer(targets[:1]), np.array(expected_similarities)[:, :1]),
            (ObjectScorer(model, transform, boxes, class_groups), expected_object_scores),
            (TopDetectionScorer(model, transform, detections.labels[:1]), expected_top_scores),
        ):
            np.testing.assert_allclose(image.score_queries(perturbation, scorer), expected, atol=tolerance)


@pytest.mark.parametrize("family_name", model_families.DETECTOR_FAMILIES)
def test_detector_scores_match_reference(family_name, device_name, tmp_path):
    family = model_families.DETECTOR_FAMILIES[family_name]
    pixels, _ = model_families.draw_rectangles(99, range(len(family.class_indexes)))
    image = prepare_image(family.save(tmp_path / "model.onnx"), family.recipe, pixels, device=device_name)

    assert_detector_contract(image, image.model.detect_objects(pixels), tolerance=2e-3)


@pytest.mark.parametrize("family_name", SHAPE_FAMILY_NAMES)
def test_shape_scores_match_reference(family_name, device_name, tmp_path):
    family = model_families.DETECTOR_FAMILIES[family_name]
    pixels, _ = model_families.draw_rectangles(99)
    image = prepare_image(family.save(tmp_path / "model.onnx"), family.recipe, pixels, device=device_name)
    detections = image.model.detect_objects(pixels)
    # Each shape is a rectangle with a corner cut off, so that its IoU differs from that of its box.
    corners_xy = OrientedBoxes.from_boxes(detections.boxes_xyxy).corners_xy.copy()
    corners_xy[:, 0, 0] += 20
    is_mask = image.model.geometry is Geometry.MASK
    shapes = Masks.from_polygons(corners_xy[:, None], (256, 128)) if is_mask else OrientedBoxes(corners_xy)
    targets = [
        Target(int(label), to_box(detections.boxes_xyxy[index]), shape=shapes[index : index + 1])
        for index, label in enumerate(detections.labels)
    ]
    class_groups = list(detections.labels[:, None])
    object_scorer = ObjectScorer(image.model, image.transform, detections.boxes_xyxy, class_groups, shapes)

    box_similarities = image.score_unperturbed([Target(target.label, target.box_xyxy) for target in targets])
    assert (image.score_unperturbed(targets) < 0.9 * box_similarities).all()
    targets.insert(1, Target(targets[0].label, targets[0].box_xyxy))
    for perturbation, all_planes in build_perturbations(image):
        proposals = [image.model.decode_outputs(run_alone(image, planes), image.transform) for planes in all_planes]
        similarities = [
            [compute_reference_similarity(entry, image.transform, target) for target in targets] for entry in proposals
        ]
        object_scores = [
            [
                compute_reference_object_score(entry, image.transform, target.box_xyxy, [target.label], target.shape)
                for target in targets
                if target.shape
            ]
            for entry in proposals
        ]
        assert np.ptp(similarities, axis=0).max() > 0.05
        np.testing.assert_allclose(image.score_targets(perturbation, targets), similarities, atol=2e-3)
        np.testing.assert_allclose(image.score_queries(perturbation, object_scorer), object_scores, atol=2e-3)


@pytest.mark.parametrize("directory_name", REAL_MODELS)
def test_real_detector_scores_match_reference(directory_name, device_name, real_data):
    (path,) = (real_data / "models" / directory_name).glob("*.onnx")
    pixels = read_image(real_data / "coco/images/000000005001.jpg")
    image = prepare_image(path, REAL_MODELS[directory_name], pixels, device=device_name)

    # The reference's top score is 0 beyond the 100th detection, where the scorer's is small.
    assert_detector_contract(image, image.model.detect_objects(pixels)[:3], tolerance=2e-2)


@pytest.mark.parametrize("case_name", CLASSIFIERS)
def test_classifier_scores_match_reference(case_name, device_name, tmp_path):
    recipe, options = CLASSIFIERS[case_name]
    path = model_families.save_classifier(tmp_path / "model.onnx", **options)
    image = prepare_image(path, recipe, model_families.draw_square(0), device=device_name)
    targets = [Target(0), Target(1), Target.from_class_group(np.array([0, 1]))]
    merge = np.maximum if image.model.is_multi_label else np.add

    for perturbation, all_planes in build_perturbations(image):
        probabilities = np.array(
            [image.model.decode_outputs(run_alone(image, planes), image.transform) for planes in all_planes]
        )
        expected = np.column_stack([probabilities[:, :2], merge(probabilities[:, 0], probabilities[:, 1])])

        assert np.ptp(expected[:, 0]) > 0.05
        np.testing.assert_allclose(image.score_targets(perturbation, targets), expected, atol=2e-3)


@pytest.mark.parametrize("row_index", [0, 4, 5])
def test_nan_in_any_proposal_raises_output_error(row_index, device_name, tmp_path):
    """One coordinate or class score of the second proposal is 0 / 0 for a black image."""
    is_affected = np.zeros((1, 6, 2), np.float32)
    is_affected[0, row_index, 1] = 1
    text = """g (float[N,3,8,8] images) => (float[N,6,2] output0) {
        total = ReduceMax<axes=[1,2,3]>(images)
        squeezed = Squeeze(total, axis)
        divisor = Max(squeezed, is_unaffected)
        factor = Div(divisor, divisor)
        output0 = Mul(table, factor) }"""
    table = np.array([[[4, 4], [4, 4], [6, 6], [6, 6], [0.5, 0.9], [0.1, 0.1]]], float)
    path = save_model(tmp_path / "m.onnx", text, table=table, is_unaffected=1 - is_affected, axis=[1])
    image = prepare_image(path, "yolov8", np.full((8, 8, 3), 200, np.uint8), device=device_name)

    with pytest.raises(OutputError, match="NaN"):
        image.score_targets(image.build_images([image.planes, 0 * image.planes]), [Target(0, (1, 1, 7, 7))])
