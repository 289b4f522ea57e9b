import pytest
from support.results_files import (
    CLASS_NAMES,
    add_ultralytics_fields,
    assert_results_equal_ground_truth,
    build_detections,
    build_results_object,
    read_coco_dataset,
    read_results,
    read_yolo_dataset,
)

from auditor.core.errors import DataError, ParameterError


@pytest.mark.parametrize("class_names", [CLASS_NAMES, ()], ids=["named", "unnamed"])
@pytest.mark.parametrize("first_id", [0, 1])
def test_read_coco_results_reads_ultralytics_layout(tmp_path, class_names, first_id):
    content = add_ultralytics_fields(build_detections(first_id))

    assert_results_equal_ground_truth(read_results(tmp_path, read_yolo_dataset(tmp_path, class_names), content))


def test_read_coco_results_numbers_ultralytics_classes_from_one_if_last_is_undetected(tmp_path):
    content = add_ultralytics_fields([item for item in build_detections() if item["category_id"] == 1][:1])

    assert read_results(tmp_path, read_yolo_dataset(tmp_path), content).labels[0].tolist() == [0]


def test_read_coco_results_reads_ultralytics_layout_without_file_names(tmp_path):
    content = [item | {"file_name": None} for item in add_ultralytics_fields(build_detections())]

    assert_results_equal_ground_truth(read_results(tmp_path, read_yolo_dataset(tmp_path), content))


def test_read_coco_results_rejects_offset_that_only_accuracy_suggests(tmp_path):
    with pytest.raises(DataError, match="`category_id`"):
        read_results(tmp_path, read_yolo_dataset(tmp_path), build_detections(1))


def test_read_coco_results_joins_digit_class_names_by_name(tmp_path):
    content = build_results_object(build_detections(0), names_by_id=dict(enumerate("012")))

    assert_results_equal_ground_truth(read_results(tmp_path, read_coco_dataset(tmp_path, "012"), content))


@pytest.mark.parametrize("read_labels", [read_coco_dataset, read_yolo_dataset])
@pytest.mark.parametrize("class_names", [CLASS_NAMES, ("2", "0", "1")])
@pytest.mark.parametrize("first_id", [0, 1])
def test_read_coco_results_orders_classes_by_names(tmp_path, read_labels, class_names, first_id):
    content = [item | {"category_id": first_id + 2 - item["category_id"]} for item in build_detections(0)]
    names_path = tmp_path / "model.yaml"
    names_path.write_text(f"names: {list(reversed(class_names))}")

    results = read_results(tmp_path, read_labels(tmp_path / "data", class_names), content, names=names_path)

    assert_results_equal_ground_truth(results)


def test_read_coco_results_obeys_names_that_make_detections_wrong(tmp_path):
    dataset = read_coco_dataset(tmp_path)

    results = read_results(tmp_path, dataset, build_detections(0), names=("nut", "washer", "bolt"))

    assert results.labels[0].tolist() == ((dataset.samples[0].annotations.labels + 1) % 3).tolist()


def test_read_coco_results_applies_class_map(tmp_path):
    content = build_results_object(build_detections(), names_by_id={1: "Screw", 2: "nut", 3: "ring"})
    dataset = read_coco_dataset(tmp_path)

    assert_results_equal_ground_truth(
        read_results(tmp_path, dataset, content, class_map={"screw": "bolt", "3": "washer"})
    )
    results = read_results(tmp_path, dataset, content, class_map={"screw": "bolt", "nut": ""})
    assert results.labels[0].tolist() == [0]


@pytest.mark.parametrize(
    "options", [{"names": ["bolt"]}, {"class_map": {"screw": "bolt"}}, {"class_map": {"1": "screw"}}], ids=str
)
def test_read_coco_results_rejects_option_that_does_not_apply(tmp_path, options):
    with pytest.raises(ParameterError):
        read_results(tmp_path, read_coco_dataset(tmp_path), build_detections(), **options)
