import pytest
from support.dataset_layouts import build_pet_coco, write_tree
from support.datasets import build_coco, build_coco_annotation
from support.results_files import (
    FILE_NAMES,
    IMAGE_COUNT,
    assert_results_equal_ground_truth,
    build_detections,
    build_results_object,
    read_coco_dataset,
    read_results,
)

from auditor.core.errors import DataError
from auditor.datasets import read_coco_results, read_dataset
from auditor.datasets.accounting import Account, ExclusionReason, InputType

DETECTION = build_coco_annotation(5, 7, (50, 10, 90, 30), score=0.9)


def read_results_from(tmp_path, content):
    root = write_tree(tmp_path, {"x.json": build_pet_coco(), "y.json": content})
    return read_coco_results(root / "y.json", read_dataset(root / "x.json", require_images=False))


@pytest.mark.parametrize(
    "content",
    [
        [DETECTION],
        [DETECTION | {"category_id": 0, "category_name": " DOG"}],
        [DETECTION | {"image_id": "a", "category_id": "Dog"}],
        build_coco({9: "a.jpg", 1: "b.jpg"}, [DETECTION | {"image_id": 9, "category_id": 3}], {3: "dog"}),
    ],
    ids=["ids", "class name", "names as ids", "own id tables"],
)
def test_read_coco_results_joins_by_id_or_name(tmp_path, content):
    results = read_results_from(tmp_path, content)

    assert [boxes_xyxy.tolist() for boxes_xyxy in results.boxes_xyxy] == [[[50, 10, 90, 30]], []]
    assert results.labels[0].tolist() == [1]
    assert results.scores[0].tolist() == [0.9]
    assert results.problems == ()


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ([DETECTION | {"image_id": 0}], "`image_id`"),
        ([DETECTION | {"category_id": 1}], "`category_id`"),
        (build_pet_coco(), "`score`"),
    ],
)
def test_read_coco_results_rejects_different_numbering_or_missing_score(tmp_path, content, key):
    with pytest.raises(DataError) as error_info:
        read_results_from(tmp_path, content)

    assert key in error_info.value.cause


def select_images(*image_ids):
    return [item for item in build_detections() if item["image_id"] in image_ids]


def test_read_coco_results_excludes_images_that_file_does_not_list(tmp_path):
    content = build_results_object(select_images(1, 2, 3), {image_id: FILE_NAMES[image_id] for image_id in (1, 2, 3)})

    results = read_results(tmp_path, read_coco_dataset(tmp_path), content)

    assert_results_equal_ground_truth(results)
    image_account = results.dataset.get_account(InputType.IMAGE)
    assert image_account == Account(InputType.IMAGE, IMAGE_COUNT, 3, {ExclusionReason.NOT_IN_RESULTS: 9})
    assert image_account.coverage == 0.25


@pytest.mark.parametrize(
    "content",
    [
        select_images(1, 2, 3),
        [item | {"file_name": FILE_NAMES[item["image_id"]]} for item in select_images(1, 2, 3)],
        build_results_object(select_images(1, 2, 3)),
        build_results_object(select_images(*range(12)), {image_id: FILE_NAMES[image_id] for image_id in range(1, 12)}),
        [],
    ],
    ids=["list", "list with file names", "all images listed", "images derived from detections", "empty"],
)
def test_read_coco_results_retains_images_without_detections(tmp_path, content):
    results = read_results(tmp_path, read_coco_dataset(tmp_path), content)

    assert len(results.dataset.samples) == len(results.scores) == IMAGE_COUNT
    assert len(results.scores[-1]) == 0


def test_read_coco_results_accounts_for_every_detection(tmp_path):
    detections = select_images(*range(12))
    faults = [{"image_id": 99}, {"category_id": 9}, {"score": None}, {"image_id": 99, "category_id": 9}]

    results = read_results(
        tmp_path, read_coco_dataset(tmp_path), detections + [detections[0] | item for item in faults]
    )

    excluded_counts = {
        ExclusionReason.UNKNOWN_IMAGE: 2,
        ExclusionReason.UNLISTED_CLASS: 1,
        ExclusionReason.IMPOSSIBLE_BOX: 1,
    }
    assert results.dataset.get_account(InputType.DETECTION) == Account(InputType.DETECTION, 37, 33, excluded_counts)


def test_read_coco_results_loses_nothing_if_file_covers_more_images(tmp_path):
    dataset = read_coco_dataset(tmp_path, file_names={1: "a.jpg", 2: "b.jpg"}, annotations=select_images(1, 2))

    results = read_results(tmp_path, dataset, build_detections())

    assert_results_equal_ground_truth(results)
    assert results.dataset.get_account(InputType.DETECTION).coverage == 1


@pytest.mark.parametrize("has_image_list", [False, True])
def test_read_coco_results_uses_image_listed_twice_once(tmp_path, has_image_list):
    file_names = FILE_NAMES | {101: FILE_NAMES[1]}
    detections = build_detections() + [item | {"image_id": 101} for item in select_images(1)]
    dataset = read_coco_dataset(tmp_path, file_names=file_names, annotations=detections)

    content = build_results_object(detections, file_names) if has_image_list else detections
    results = read_results(tmp_path, dataset, content)

    assert_results_equal_ground_truth(results)
    assert results.dataset.get_account(InputType.DETECTION).excluded_counts == {ExclusionReason.DUPLICATE: 3}


@pytest.mark.parametrize(
    "content",
    [
        build_results_object(build_detections(0)),
        build_results_object(build_detections(), {1: FILE_NAMES[1]}),
        build_results_object(
            [*build_detections(), build_detections()[0] | {"image_id": 101}], FILE_NAMES | {101: FILE_NAMES[1]}
        ),
        [build_detections()[0] | {"category_name": name} for name in ("bolt", "nut")],
    ],
    ids=["unlisted category", "unlisted image", "two different runs on one image", "two names for one id"],
)
def test_read_coco_results_rejects_file_that_contradicts_itself(tmp_path, content):
    with pytest.raises(DataError):
        read_results(tmp_path, read_coco_dataset(tmp_path), content)


def test_read_coco_results_suppresses_only_duplicates_that_merging_classes_creates(tmp_path):
    first = build_detections()[0]
    content = [first, first | {"score": 0.8}, first | {"category_id": 7, "score": 0.7}]
    dataset = read_coco_dataset(tmp_path)

    results = read_results(tmp_path, dataset, content, class_map={"7": dataset.class_names[first["category_id"] - 1]})

    assert results.scores[0].tolist() == [0.9, 0.8]
