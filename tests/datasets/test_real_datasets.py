"""Real exports, compared with pycocotools and with published metrics."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO

import auditor
from auditor.datasets import (
    build_object_mask,
    read_coco_results,
    read_dataset,
)

VOC100_GROUND_TRUTH = "formats/voc100_multiformat/gts"
VOC100_RESULTS = "formats/voc100_multiformat/dets/coco_format/coco_dets.json"
VOC100_AP50 = 0.61003
TRAINING_ONLY_EXPORTS = ("export_task", "voc_dataset1", "strict", "yolo_format")


def get_required_split(directory_name):
    return "train" if directory_name.endswith(TRAINING_ONLY_EXPORTS) else None


def list_box_rows(dataset, boxes_by_sample, labels_by_sample):
    return sorted(
        (sample.path.name, dataset.class_names[class_index], *box_xyxy.round(2).tolist())
        for sample, boxes_xyxy, labels in zip(dataset.samples, boxes_by_sample, labels_by_sample, strict=True)
        for box_xyxy, class_index in zip(boxes_xyxy, labels, strict=True)
    )


def read_reference_box_rows(path):
    coco = COCO(path)
    rows = []
    for annotation in coco.dataset["annotations"]:
        x, y, width, height = annotation["bbox"]
        file_name = coco.imgs[annotation["image_id"]]["file_name"]
        class_name = coco.cats[annotation["category_id"]]["name"]
        rows.append((file_name, class_name, x, y, x + width, y + height))
    return sorted(rows)


def compute_metrics(results_path, dataset_path, output_directory):
    split = get_required_split(dataset_path.name)
    record = auditor.audit(
        results_path, dataset_path, output_directory, split=split, checks="setup", effort="quick", progress=False
    )
    return record.metrics


@pytest.mark.parametrize(
    ("directory", "format_name", "image_count", "object_count"),
    [
        ("datumaro_synthetic/coco_dataset/coco_instances", "COCO", 1, 2),
        ("datumaro_synthetic/coco_dataset/coco_roboflow", "COCO", 1, 2),
        ("datumaro_synthetic/cvat_dataset/for_images/export_project", "CVAT", 2, 2),
        ("datumaro_synthetic/cvat_dataset/for_images/export_task", "CVAT", 2, 1),
        ("datumaro_synthetic/open_images_dataset/v5", "images", 1, 0),
        ("datumaro_synthetic/open_images_dataset/v6", "Open Images", 1, 1),
        ("datumaro_synthetic/roboflow_dataset/coco", "COCO", 1, 2),
        ("datumaro_synthetic/roboflow_dataset/voc", "Pascal VOC", 1, 2),
        ("datumaro_synthetic/roboflow_dataset/yolo", "YOLO", 1, 2),
        ("datumaro_synthetic/voc_dataset/voc_dataset1", "Pascal VOC", 1, 2),
        ("datumaro_synthetic/yolo_dataset/annotations", "YOLO", 1, 2),
        ("datumaro_synthetic/yolo_dataset/labels", "YOLO", 1, 2),
        ("datumaro_synthetic/yolo_dataset/strict", "YOLO", 1, 2),
        ("yolo_ultralytics_chess", "YOLO", 11, 110),
    ],
)
def test_read_dataset_loads_real_export(real_data, directory, format_name, image_count, object_count):
    dataset = read_dataset(real_data / "formats" / directory, split=get_required_split(directory))

    assert dataset.format_name == format_name
    assert len(dataset.samples) == image_count
    assert sum(len(sample.annotations) for sample in dataset.samples) == object_count


@pytest.mark.parametrize(
    "directory",
    [
        "coco_format_v1",
        "coco_format_v2",
        "cvat_format",
        "imagenet_format",
        "openimages_format",
        "pascalvoc_format",
        "yolo_format",
    ],
)
def test_boxes_match_pycocotools_in_every_format(real_data, directory):
    dataset = read_dataset(real_data / VOC100_GROUND_TRUTH / directory, split=get_required_split(directory))
    results = read_coco_results(real_data / VOC100_RESULTS, dataset)

    boxes_by_sample = [sample.annotations.boxes_xyxy for sample in dataset.samples]
    labels_by_sample = [sample.annotations.labels for sample in dataset.samples]
    expected_rows = read_reference_box_rows(real_data / VOC100_GROUND_TRUTH / "coco_format_v2/instances_v2.json")
    expected_result_rows = read_reference_box_rows(real_data / VOC100_RESULTS)
    assert list_box_rows(dataset, boxes_by_sample, labels_by_sample) == expected_rows
    assert list_box_rows(dataset, results.boxes_xyxy, results.labels) == expected_result_rows
    assert dataset.problems == ()
    assert results.problems == ()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_build_object_mask_matches_pycocotools(real_data):
    path = real_data / "coco/instances_206.json"
    coco = COCO(path)
    for sample in read_dataset(path).samples[:30]:
        for annotation_index, annotation in enumerate(coco.imgToAnns[sample.id]):
            assert np.array_equal(build_object_mask(sample, annotation_index), coco.annToMask(annotation))


def test_csv_reader_keeps_imagenet_class_indexes(real_data):
    dataset = read_dataset(real_data / "imagenet")

    assert dataset.category_ids == tuple(range(0, 1000, 5))
    assert dataset.class_names[1] == "electric ray"
    assert dataset.samples[1].present_classes == {1}


def test_open_images_reader_applies_hierarchy_to_display_names(real_data):
    dataset = read_dataset(real_data / "open_images", require_images=False)

    assert sum(len(sample.annotations) for sample in dataset.samples) == 36191
    assert "Shellfish" in {
        dataset.class_names[index] for index in dataset.parent_classes[dataset.class_names.index("Crab")]
    }
    assert sum(map(len, dataset.part_classes.values())) == 38


def test_audit_gives_same_ap50_in_every_format(real_data, tmp_path):
    ap50_by_format = {
        directory.name: compute_metrics(real_data / VOC100_RESULTS, directory, tmp_path / directory.name)["AP50"]
        for directory in (real_data / VOC100_GROUND_TRUTH).iterdir()
    }

    ap50_without_difficult_objects = ap50_by_format.pop("pascalvoc_format")
    assert list(ap50_by_format.values()) == pytest.approx([VOC100_AP50] * 6, abs=1e-5)
    assert ap50_without_difficult_objects == pytest.approx(VOC100_AP50, abs=0.01)


def test_audit_reproduces_official_coco_metrics(real_data, tmp_path):
    directory = real_data / "metric_references"
    expected = json.loads((directory / "expected.json").read_text())["coco100"]

    metrics = compute_metrics(directory / "coco100/dets/sampled_bbox_results.json", directory / "coco100/gts", tmp_path)

    actual = {key.replace("_", ""): value for key, value in metrics.items()}
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-6)
