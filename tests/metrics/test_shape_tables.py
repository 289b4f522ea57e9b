import copy
import json

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.dataset_layouts import build_pet_coco, format_cvat_xml, read_tree
from support.datasets import build_coco
from support.detection_metrics import CocoData
from support.shape_datasets import generate_random_masks

from auditor.core.instances import Detections
from auditor.core.shapes import Masks, OrientedBoxes
from auditor.datasets import label_shapes, read_coco_results, read_dataset
from auditor.metrics.coco import CocoEvaluator, compute_coco_metrics, compute_shape_metrics
from auditor.metrics.shape_tables import build_shape_tables
from auditor.metrics.tide import NO_ERROR, TideErrorType, classify_errors

TRIANGLE = [10, 4, 50, 4, 10, 36]


def build_evaluator(dataset, detections):
    tables = build_shape_tables(dataset.samples, detections)
    weights = np.ones((len(dataset.samples), 1), np.uint8)
    return CocoEvaluator(tables.annotations, tables.detections, len(dataset.class_names), weights)


def read_evaluator(directory, coco_data):
    (directory / "labels.json").write_text(json.dumps(coco_data.ground_truth))
    (directory / "results.json").write_text(json.dumps(coco_data.results))
    dataset = read_dataset(directory / "labels.json", require_images=False)
    return build_evaluator(dataset, read_coco_results(directory / "results.json", dataset).list_detections())


def compute_reference_metrics(directory, iou_type):
    ground_truth = COCO(directory / "labels.json")
    ground_truth.dataset["info"] = {}
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(directory / "results.json")), iou_type)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[:2].tolist()


def get_values(metrics):
    return {key: metric.values[0] for key, metric in metrics.items()}


def detect_shapes(shapes):
    """Return detections of class 0 for the first of two images."""
    scores = np.linspace(0.9, 0.5, len(shapes))
    return [Detections(shapes.compute_bounding_boxes(), scores, np.zeros(len(shapes), np.int64), shapes), Detections()]


@pytest.mark.parametrize("seed", range(4))
def test_mask_and_box_ap_match_pycocotools(tmp_path, seed):
    coco_data = generate_random_masks(seed)
    if seed % 2:
        for result in coco_data.results:
            del result["bbox"]

    evaluator = read_evaluator(tmp_path, coco_data)

    mask_metrics = get_values(compute_shape_metrics(evaluator))
    box_metrics = get_values(compute_coco_metrics(evaluator.box_evaluator.split_by_area()))
    assert [mask_metrics["AP_mask"], mask_metrics["AP50_mask"]] == pytest.approx(
        compute_reference_metrics(tmp_path, "segm"), abs=1e-12
    )
    assert [box_metrics["AP"], box_metrics["AP50"]] == pytest.approx(
        compute_reference_metrics(tmp_path, "bbox"), abs=1e-12
    )


def test_rare_label_without_mask_keeps_its_match_but_lowers_mask_ap(tmp_path):
    coco_data = generate_random_masks(0, image_count=40)
    complete = read_evaluator(tmp_path, coco_data)
    annotation_index = int(complete.matched_scores.argmax())
    damaged_data = copy.deepcopy(coco_data)
    damaged_data.ground_truth["annotations"][annotation_index]["segmentation"] = []

    damaged = read_evaluator(tmp_path, damaged_data)

    assert damaged.matched_scores[annotation_index] == complete.matched_scores[annotation_index]
    assert (
        get_values(compute_shape_metrics(damaged))["AP_mask"] < get_values(compute_shape_metrics(complete))["AP_mask"]
    )


def test_class_without_masks_gives_no_mask_ap(tmp_path):
    coco_data = generate_random_masks(0, image_count=40)
    coco_data.ground_truth["categories"].append({"id": 4, "name": "rare"})
    coco_data.ground_truth["annotations"][0] |= {"category_id": 4, "segmentation": [], "iscrowd": 0}

    evaluator = read_evaluator(tmp_path, coco_data)

    assert compute_shape_metrics(evaluator) == {}


@pytest.mark.parametrize(
    "tree",
    [
        {"x.json": build_pet_coco({"bbox": [10, 4, 40, 32]})},
        {"x.json": build_pet_coco({"bbox": [10, 4, 40, 32], "segmentation": [[10, 4, 10, 36, 50, 36, 50, 4]]})},
        {"x.json": build_pet_coco({"bbox": [10, 4, 40, 32], "segmentation": {"size": [40, 100], "counts": "12"}})},
        {"x.xml": format_cvat_xml('<box label="cat" xtl="10" ytl="4" xbr="50" ybr="36" rotation="5"/>')},
        {"a.txt": "0 .1 .1 .5 .15 .49 .9 .09 .85"},
    ],
    ids=["box", "box as polygon", "corrupt mask", "rotated box", "YOLO-OBB"],
)
def test_boxes_never_give_mask_ap(tmp_path, tree):
    masks = Masks.from_patches([np.ones((32, 40))], np.array([[10, 4]]), (100, 40))

    evaluator = build_evaluator(read_tree(tmp_path, tree), detect_shapes(masks))

    assert compute_shape_metrics(evaluator) == {}
    assert evaluator.matches.matched_annotation_indexes.tolist() == [0]


def test_box_detector_decodes_no_mask(tmp_path, monkeypatch):
    dataset = read_tree(tmp_path, {"x.json": build_pet_coco({"segmentation": [TRIANGLE]})})
    monkeypatch.delattr(label_shapes, "rasterize_segmentations")
    detections = Detections(np.array([[10.0, 4, 50, 36]]), np.ones(1), np.zeros(1, np.int64))

    assert build_evaluator(dataset, [detections, Detections()]).class_ap[0, 0] == 1


def test_error_types_follow_mask_iou(tmp_path):
    dataset = read_tree(tmp_path, {"x.json": build_pet_coco({"segmentation": [TRIANGLE]})})
    outlines = [[50, 36, 50, 4, 10, 36], [10, 4, 50, 4, 50, 36], TRIANGLE, TRIANGLE]
    masks = Masks.from_polygons([[np.reshape(outline, (3, 2))] for outline in outlines], (100, 40))

    evaluator = build_evaluator(dataset, detect_shapes(masks))

    expected_types = [TideErrorType.BACKGROUND, TideErrorType.LOCALIZATION, NO_ERROR, TideErrorType.DUPLICATE]
    assert classify_errors(evaluator).error_types.tolist() == expected_types
    assert evaluator.box_evaluator.matches.matched_annotation_indexes.tolist() == [0, -1, -1, -1]


@pytest.mark.parametrize(("degrees", "shift", "expected_ap"), [(30, 0, 1), (30, 5, 0.6), (-30, 0, 0)])
def test_oriented_ap_follows_rotated_iou(tmp_path, degrees, shift, expected_ap):
    """A shift of 5 along a length of 40 gives an IoU of 35 / 45, which reaches six of the ten thresholds."""
    tree = {"x.xml": format_cvat_xml('<box label="cat" xtl="30" ytl="16" xbr="70" ybr="24" rotation="30"/>')}
    angle = np.radians(degrees)
    boxes = OrientedBoxes.from_xywhr(np.array([50 + shift * np.cos(angle), 20 + shift * np.sin(angle), 40, 8, angle]))

    evaluator = build_evaluator(read_tree(tmp_path, tree), detect_shapes(boxes))

    expected = {"AP_oriented": expected_ap, "AP50_oriented": expected_ap > 0}
    assert get_values(compute_shape_metrics(evaluator)) == pytest.approx(
        {key: float(expected[key]) for key in expected}
    )
    assert evaluator.box_evaluator.class_ap50[0, 0] == 1


def test_oriented_ap_matches_pycocotools_with_shapely_iou(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    annotations = []
    results = []
    for image_id, category_id in rng.integers(1, 4, (60, 2)).tolist():
        xywhr = rng.uniform((30, 30, 20, 5, 0), (130, 90, 60, 15, np.pi))
        boxes = OrientedBoxes.from_xywhr(xywhr + rng.normal(0, (1, 1, 2, 1, 0.1), (3, 5)))
        label, *detections = boxes.corners_xy.reshape(3, 8).tolist()
        ids = {"image_id": image_id, "category_id": category_id}
        annotations.append(ids | {"segmentation": [label], "area": 1, "iscrowd": 0})
        results += [ids | {"poly": poly, "bbox": [5, 5, 9, 9], "score": rng.random()} for poly in detections]
    ground_truth = build_coco({1: "1.jpg", 2: "2.jpg", 3: "3.jpg"}, annotations, ["a", "b", "c"], image_size=(160, 120))

    def compute_shapely_iou(evaluator, *key):
        rows = sorted(evaluator._dts[key], key=lambda row: -row["score"])
        detected = shapely.polygons(np.reshape([row["poly"] for row in rows], (-1, 4, 2)))[:, None]
        true = shapely.polygons(np.reshape([row["segmentation"] for row in evaluator._gts[key]], (-1, 4, 2)))
        return shapely.area(shapely.intersection(detected, true)) / shapely.area(shapely.union(detected, true))

    monkeypatch.setattr(COCOeval, "computeIoU", compute_shapely_iou)

    metrics = get_values(compute_shape_metrics(read_evaluator(tmp_path, CocoData(ground_truth, results))))

    expected_values = compute_reference_metrics(tmp_path, "bbox")
    assert 0.1 < expected_values[0] < expected_values[1] < 1
    assert [metrics["AP_oriented"], metrics["AP50_oriented"]] == pytest.approx(expected_values, abs=1e-12)
