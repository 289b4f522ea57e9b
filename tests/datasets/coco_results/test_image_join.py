import pytest
from support.results_files import (
    FILE_NAMES,
    assert_results_equal_ground_truth,
    build_detections,
    read_coco_dataset,
    read_results,
    read_yolo_dataset,
)

from auditor.core.errors import DataError

NAMES_FROM_ZERO = {image_id: f"{image_id - 1}.jpg" for image_id in FILE_NAMES}


@pytest.mark.parametrize("offset", [0, -1], ids=["position", "stem"])
def test_read_coco_results_verifies_meaning_of_numeric_image_id(tmp_path, offset):
    content = [item | {"image_id": item["image_id"] + offset} for item in build_detections(0)]

    results = read_results(tmp_path, read_yolo_dataset(tmp_path, file_names=NAMES_FROM_ZERO), content)

    assert_results_equal_ground_truth(results)


def test_read_coco_results_rejects_image_id_that_boxes_do_not_settle(tmp_path):
    with pytest.raises(DataError, match=r"1\.jpg"):
        read_results(tmp_path, read_yolo_dataset(tmp_path, file_names=NAMES_FROM_ZERO), build_detections(0)[:1])


def test_read_coco_results_rejects_image_ids_that_are_off_by_one(tmp_path):
    content = [item | {"image_id": item["image_id"] - 1} for item in build_detections()]

    with pytest.raises(DataError, match="`image_id`"):
        read_results(tmp_path, read_coco_dataset(tmp_path), content)


def test_read_coco_results_needs_id_to_distinguish_images_with_one_file_name(tmp_path):
    dataset = read_coco_dataset(tmp_path, file_names={image_id: f"site{image_id}/a.jpg" for image_id in FILE_NAMES})
    content = [item | {"file_name": "a.jpg"} for item in build_detections()]

    assert_results_equal_ground_truth(read_results(tmp_path, dataset, content))
    with pytest.raises(DataError, match=r"site1/a\.jpg"):
        read_results(tmp_path, dataset, [item | {"image_id": "a"} for item in content])
