import cv2
import numpy as np
import pytest

from auditor.checks.watermarks import WatermarkFinder
from auditor.core.geometry import compute_iou
from auditor.interventions.blobs import Blobs, _extract_detail

SIZES = [(320, 240), (240, 320), (320, 180), (320, 320)]
LOCATORS = {
    "fractions": lambda width, height: np.int32([0.4 * width, 0.1 * height, 0.65 * width, 0.2 * height]),
    "corner_offset": lambda width, height: np.int32([width - 90, height - 35, width - 10, height - 10]),
}


def build_images(seed, count, locate_watermark=None):
    """Return random textures of several shapes, with a translucent text where `locate_watermark` says."""
    rng = np.random.default_rng(seed)
    text = cv2.putText(np.zeros((60, 200), np.uint8), "STOCK", (2, 52), cv2.FONT_HERSHEY_SIMPLEX, 2, 255, 8)
    images = []
    for index in range(count):
        width, height = SIZES[index % len(SIZES)]
        pixels = cv2.resize(rng.uniform(60, 180, (60, 60, 1)) + rng.uniform(-8, 8, (60, 60, 3)), (width, height))
        if locate_watermark:
            left, top, right, bottom = locate_watermark(width, height)
            alpha = 0.4 * cv2.resize(text, (right - left, bottom - top))[..., None] / 255
            pixels[top:bottom, left:right] += alpha * ((200, 40, 40) - pixels[top:bottom, left:right])
        detail = _extract_detail(pixels.astype(np.uint8))
        images.append(Blobs(np.zeros((0, 3)), np.zeros((0, 39), np.uint8), detail, (height, width), 1.0))
    return images


@pytest.mark.parametrize("locator_name", LOCATORS)
def test_find_watermark_outlines_translucent_text_in_each_image(locator_name):
    images = build_images(0, 8, LOCATORS[locator_name])

    watermark = WatermarkFinder(build_images(1, 16)).find_watermark(images, range(16))

    regions = np.float64([watermark.get_region(image) for image in images])
    expected = np.float64([LOCATORS[locator_name](*image.size[::-1]) for image in images])
    assert compute_iou(regions, expected).diagonal().min() > 0.5


@pytest.mark.parametrize("locate_watermark", [None, LOCATORS["fractions"]])
def test_find_watermark_returns_none_if_the_class_is_like_the_references(locate_watermark):
    finder = WatermarkFinder(build_images(1, 16, locate_watermark))

    assert finder.find_watermark(build_images(0, 8, locate_watermark), range(16)) is None
