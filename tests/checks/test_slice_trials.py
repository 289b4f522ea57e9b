"""Blind spots of five images in a class of 14, which edits of the input confirm."""

import cv2
import numpy as np
import pytest
from support.synthetic_audits import build_box_entries, build_coco_document, write_json
from support.toy_models import save_image

import auditor
from auditor.reports.records.blocks import ExampleGallery

IMAGE_COUNT = 42
CLASS_NAMES = ["car", "bus", "van"]
BOXES_XYWH = ([8, 8, 20, 20], [36, 8, 20, 20], [22, 36, 20, 20])
"""One for each class."""
MEMBER_IDS = range(1, 16, 3)
"""Of the class `bus`."""


def get_box_pixels(pixels, class_index):
    left, top, width, height = BOXES_XYWH[class_index]
    return pixels[top : top + height, left : left + width]


def tint_object_red(pixels):
    get_box_pixels(pixels, 1)[:] += (70, -40, -40)


def darken_image(pixels):
    pixels *= 0.3


def blur_image(pixels):
    pixels[:] = cv2.GaussianBlur(pixels, (0, 0), 1.5)


def is_object_red(pixels):
    red, green, _ = get_box_pixels(pixels, 1).mean(axis=(0, 1))
    return red - green > 50


def is_image_dark(pixels):
    return pixels.mean() < 70


def is_image_blurred(pixels):
    return np.abs(np.diff(pixels.mean(axis=2))).mean() < 6


def write_images(directory, edit_member):
    rng = np.random.default_rng(0)

    for image_id in range(IMAGE_COUNT):
        pixels = rng.uniform(105, 135, 3) + rng.normal(0, 16, (64, 64, 1))
        get_box_pixels(pixels, image_id % 3)[:] += rng.uniform(-10, 10, 3)
        if image_id in MEMBER_IDS:
            edit_member(pixels)
        save_image(directory / f"{image_id}.png", pixels.clip(0, 255))


def audit_detector(directory, edit_member, is_blind):
    """The detector reports the box of every class, with a low score for `bus` where `is_blind(pixels)`."""
    write_images(directory, edit_member)
    annotations = [
        entry
        for image_id in range(IMAGE_COUNT)
        for entry in build_box_entries(BOXES_XYWH[image_id % 3], 1 + image_id % 3, image_ids=[image_id])
    ]
    document = build_coco_document(annotations, CLASS_NAMES, "png", 64, IMAGE_COUNT)
    boxes_xyxy = np.array([[x, y, x + width, y + height] for x, y, width, height in BOXES_XYWH])

    def detect_objects(images):
        scores = ([0.9, 0.15 if is_blind(pixels) else 0.9, 0.9] for pixels in images)
        return [{"boxes": boxes_xyxy, "scores": entry, "labels": [0, 1, 2]} for entry in scores]

    data_path = write_json(directory / "labels.json", document)
    options = {"names": CLASS_NAMES, "checks": "slices", "threshold": 0.5, "progress": False}
    return auditor.audit(detect_objects, data_path, directory / "output", **options)


def select_discovered(record):
    return [finding for finding in record.findings if finding.code == "discovered_slice"]


def count_edit_examples(record):
    """A slice's contact sheet links to its errors, and the example of its edits does not."""
    galleries = [block for section in record.sections for block in section.blocks if isinstance(block, ExampleGallery)]
    return sum(example.errors is None for gallery in galleries for example in gallery.examples)


@pytest.mark.parametrize(
    ("edit_member", "is_blind"),
    [(tint_object_red, is_object_red), (darken_image, is_image_dark), (blur_image, is_image_blurred)],
)
def test_audit_confirms_small_blind_spot_of_detector(edit_member, is_blind, tmp_path):
    record = audit_detector(tmp_path, edit_member, is_blind)

    (finding,) = select_discovered(record)
    assert finding.evidence.classes == ("bus",)
    assert sorted(finding.evidence.images) == sorted(f"{image_id}.png" for image_id in MEMBER_IDS)
    assert finding.evidence.errors.item_indexes == tuple(MEMBER_IDS)
    assert count_edit_examples(record) == 1


def test_audit_does_not_confirm_attribute_that_only_accompanies_failures(tmp_path):
    """The red objects fail because of a mark in the corner, which no edit of the color changes."""

    def edit_member(pixels):
        tint_object_red(pixels)
        pixels[:2, :2] = [[[0], [255]], [[255], [0]]]

    def has_mark(pixels):
        levels = pixels[:2, :2].mean(axis=2)
        return min(levels[0, 1], levels[1, 0]) - max(levels[0, 0], levels[1, 1]) > 30

    assert count_edit_examples(audit_detector(tmp_path, edit_member, has_mark)) == 0


def test_audit_confirms_upside_down_images_of_classifier(tmp_path):
    """A bright pixel marks an image's top left corner, and its channel is the class."""
    rng = np.random.default_rng(0)
    for image_id in range(90):
        pixels = rng.normal(100, 16, (32, 32, 3))
        is_random_failure = image_id >= 60
        pixels[0, 0, image_id % 3] = 100 if is_random_failure else 255
        pixels = np.rot90(pixels, 2 * (image_id in MEMBER_IDS))
        save_image(tmp_path / "data" / CLASS_NAMES[image_id % 3] / f"{image_id}.png", pixels.clip(0, 255))

    def classify_images(images):
        return [[*(8 * (pixels[0, 0] == 255)), 2] for pixels in images]

    options = {"names": [*CLASS_NAMES, "other"], "checks": "slices", "progress": False}
    record = auditor.audit(classify_images, tmp_path / "data", tmp_path / "output", **options)

    (finding,) = select_discovered(record)
    assert sorted(finding.evidence.images) == sorted(f"bus/{image_id}.png" for image_id in MEMBER_IDS)
    # The members are failures by construction, so their accuracy of 0 is no measurement.
    evidence = finding.evidence
    assert evidence.count > len(MEMBER_IDS)
    assert evidence.estimate.value == pytest.approx(len(MEMBER_IDS) / evidence.count, abs=1e-4)
    assert "accuracy is" not in f"{finding.title} {finding.detail}"
