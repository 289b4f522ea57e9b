from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps
from support.box_datasets import IMAGE_SIZE, build_sample, draw_boxes, evaluate_boxes
from support.photos import draw_photo, save_images

from auditor.checks.data_integrity import assess_integrity
from auditor.core.severity import Severity
from auditor.integrity.faults import IntegrityFault

FIXED_XYXY = np.array([[100.0, 80, 180, 160]])


def find_faults(labeled_boxes, detected_boxes, scores=None, **fields):
    samples = [build_sample(index, boxes, **fields) for index, boxes in enumerate(labeled_boxes)]
    return assess_integrity(evaluate_boxes(samples, detected_boxes, scores)).faults


@pytest.mark.parametrize("is_reproduced", [False, True])
def test_assess_integrity_invalidates_constant_box_whatever_the_model_detects(is_reproduced):
    labels = [FIXED_XYXY] * 360
    samples = [build_sample(index, boxes) for index, boxes in enumerate(labels)]

    result = assess_integrity(evaluate_boxes(samples, labels if is_reproduced else draw_boxes(360)))

    assert result.invalidating_faults == (IntegrityFault.PLACEHOLDER_BOXES,)
    assert (result.faults[0].affected_count, result.faults[0].severity) == (360, Severity.CRITICAL)


def test_assess_integrity_finds_constant_normalized_box_in_images_of_different_sizes():
    sizes = [(300 + 7 * index, 200 + 3 * index) for index in range(30)]
    samples = [
        build_sample(index, np.tile(size, 2) * (0.25, 0.25, 0.75, 0.75), size=size) for index, size in enumerate(sizes)
    ]

    assert assess_integrity(evaluate_boxes(samples, draw_boxes(30))).invalidating_faults == ("placeholder boxes",)


@pytest.mark.parametrize(
    ("box_xyxy", "expected_fault"),
    [
        (FIXED_XYXY, IntegrityFault.PLACEHOLDER_BOXES),
        ([[0, 0, *IMAGE_SIZE]], IntegrityFault.WHOLE_IMAGE_BOXES),
        ([[1, 1, 319, 239]], IntegrityFault.WHOLE_IMAGE_BOXES),
        ([[50, 50, 51, 51]], IntegrityFault.ONE_PIXEL_BOXES),
    ],
)
def test_assess_integrity_finds_undetected_degenerate_boxes_among_real_ones(box_xyxy, expected_fault):
    objects = draw_boxes(60, 1)

    (evidence,) = find_faults([box_xyxy] * 20 + objects[20:], objects)

    assert (evidence.fault, sorted(evidence.image_indexes)) == (expected_fault, list(range(20)))


@pytest.mark.parametrize("deviation", [0.3, 0.5, 2])
@pytest.mark.parametrize("is_detected", [False, True])
def test_assess_integrity_accepts_fixed_camera_boxes(deviation, is_detected):
    rng = np.random.default_rng(0)
    labels = [(FIXED_XYXY + rng.normal(0, deviation, 4)).round() for _ in range(200)]

    assert not find_faults(labels, labels if is_detected else draw_boxes(200))


@pytest.mark.parametrize("is_background_static", [False, True])
@pytest.mark.parametrize(
    ("shape", "object_boxes", "is_placeholder"),
    [
        pytest.param("rectangle", [FIXED_XYXY] * 20, False, id="fixed rectangle"),
        pytest.param("ellipse", [np.add(FIXED_XYXY, (4, 4, -4, -4))] * 20, False, id="fixed disk in loose box"),
        pytest.param("rectangle", draw_boxes(20, 1), True, id="moving"),
        pytest.param("rectangle", [FIXED_XYXY + 30] * 20, True, id="fixed elsewhere"),
        pytest.param("ellipse", [np.add(FIXED_XYXY, (20, 20, -20, -20))] * 20, True, id="smaller than box"),
    ],
)
def test_assess_integrity_accepts_constant_box_only_if_object_fills_it(
    shape, object_boxes, is_placeholder, is_background_static, tmp_path
):
    images = [draw_photo(0 if is_background_static else index, *IMAGE_SIZE) for index in range(20)]
    for index, (image, boxes) in enumerate(zip(images, object_boxes, strict=True)):
        getattr(ImageDraw.Draw(image), shape)(boxes[0].tolist(), "white" if index % 2 else "black")
    files = save_images(tmp_path, images, "jpg")
    samples = [build_sample(index, FIXED_XYXY, path=file.path) for index, file in enumerate(files)]

    result = assess_integrity(evaluate_boxes(samples, [FIXED_XYXY] * 20))

    assert result.invalidating_faults == (IntegrityFault.PLACEHOLDER_BOXES,) * is_placeholder


def test_assess_integrity_accepts_detected_static_objects():
    labels = [np.vstack([FIXED_XYXY, FIXED_XYXY + 70, boxes]) for boxes in draw_boxes(50, 1)]

    assert not find_faults(labels, labels)


def test_assess_integrity_accepts_static_object_of_class_that_model_never_detects():
    objects = draw_boxes(40, 1)
    samples = [build_sample(index, FIXED_XYXY if index % 2 else objects[index], index % 2) for index in range(40)]

    assert not assess_integrity(evaluate_boxes(samples, objects)).faults


def test_assess_integrity_accepts_same_box_on_copies_of_one_image():
    assert not find_faults([FIXED_XYXY] * 30, [FIXED_XYXY] * 30, duplicate_of=0)


@pytest.mark.parametrize("has_label_file", [False, True])
def test_assess_integrity_finds_absent_labels(has_label_file):
    objects = draw_boxes(30)

    (evidence,) = find_faults([[]] * 14 + objects[14:], objects, has_label_file=has_label_file)

    assert evidence.fault is IntegrityFault.ABSENT_LABELS
    assert 10 <= len(evidence.image_indexes) <= 14
    assert max(evidence.image_indexes) < 14


def test_assess_integrity_accepts_negatives_with_occasional_or_weak_false_positives():
    objects = draw_boxes(200)
    detections = [boxes if index % 10 == 0 else [] for index, boxes in enumerate(objects[:100])] + objects[100:]
    labels = [[]] * 100 + objects[100:]

    assert not find_faults(labels, detections)
    assert not find_faults(labels, objects, scores=[0.55] * 100 + [0.9] * 100, has_label_file=False)


@pytest.mark.parametrize(
    ("image_count", "absent_indexes"), [(12, range(3, 12)), (100, range(80, 100)), (100, range(40, 50))]
)
def test_assess_integrity_finds_run_without_results(image_count, absent_indexes):
    objects = draw_boxes(image_count)

    (evidence,) = find_faults(
        objects, [[] if index in absent_indexes else boxes for index, boxes in enumerate(objects)]
    )

    assert (evidence.fault, evidence.image_indexes) == (IntegrityFault.ABSENT_RESULTS, tuple(absent_indexes))


def test_assess_integrity_finds_directory_without_results():
    objects = draw_boxes(60)
    samples = [build_sample(index, boxes, name=f"site{index % 3}/{index}.jpg") for index, boxes in enumerate(objects)]

    result = assess_integrity(
        evaluate_boxes(samples, [[] if index % 3 == 1 else objects[index] for index in range(60)])
    )

    assert result.faults[0].image_indexes == tuple(range(1, 60, 3))


@pytest.mark.parametrize("miss_rate", [0.1, 0.5, 0.9])
def test_assess_integrity_accepts_scattered_misses(miss_rate):
    objects = draw_boxes(100)

    for seed in range(5):
        is_missed = np.random.default_rng(seed).random(100) < miss_rate
        assert not find_faults(objects, [[] if is_missed[index] else objects[index] for index in range(100)])


def test_assess_integrity_attributes_undetected_class_to_model():
    objects = draw_boxes(60)
    samples = [build_sample(index, boxes, class_index=index // 30) for index, boxes in enumerate(objects)]

    assert not assess_integrity(evaluate_boxes(samples, objects[:30] + [[]] * 30)).faults


def save_oriented_image(path, stored_xyxy, stored_size, orientation):
    """Draw a box in the stored pixels, and return its corners and the image's size as Pillow displays them."""
    image = Image.new("L", stored_size)
    image.paste(255, tuple(stored_xyxy))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    with Image.open(path) as saved_image:
        upright_image = ImageOps.exif_transpose(saved_image)
    return [upright_image.getbbox()], upright_image.size


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("stored_size", [(100, 100), (120, 80)])
def test_assess_integrity_finds_boxes_that_ignore_exif_orientation(orientation, stored_size, tmp_path):
    stored_boxes = [boxes.astype(int).tolist() for boxes in draw_boxes(12, 1, image_size=stored_size)]
    upright_boxes = []
    samples = []
    for index, boxes in enumerate(stored_boxes):
        path = tmp_path / f"{index}.png"
        upright_xyxy, size = save_oriented_image(path, boxes[0], stored_size, orientation if index < 8 else 1)
        upright_boxes.append(upright_xyxy)
        samples.append(build_sample(index, upright_xyxy, path=path, size=size))
    stored_samples = [
        replace(sample, annotations=build_sample(0, boxes).annotations)
        for sample, boxes in zip(samples, stored_boxes, strict=True)
    ]

    for evaluation in (evaluate_boxes(stored_samples, upright_boxes), evaluate_boxes(samples, stored_boxes)):
        (evidence,) = assess_integrity(evaluation).faults
        assert evidence.fault is IntegrityFault.EXIF_ORIENTATION
        assert max(evidence.image_indexes) < 8
    assert not assess_integrity(evaluate_boxes(samples, upright_boxes)).faults
    assert not assess_integrity(evaluate_boxes(samples, draw_boxes(12, 1, 5, stored_size))).faults
