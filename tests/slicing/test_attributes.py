import cv2
import numpy as np
import pytest

from auditor.slicing.attributes import ATTRIBUTES, Attribute, Color, Measure, Region, measure_attributes

CENTRAL_BOX_XYXY = (0.25, 0.25, 0.75, 0.75)


def measure_attribute(pixels, region, statistic, box_xyxy=CENTRAL_BOX_XYXY):
    return measure_attributes(pixels, np.array([box_xyxy]))[0, ATTRIBUTES.index(Attribute(region, statistic))]


@pytest.mark.parametrize(
    ("rgb", "color"),
    [
        ((255, 0, 0), Color.RED),
        ((255, 255, 0), Color.YELLOW),
        ((0, 200, 0), Color.GREEN),
        ((0, 80, 255), Color.BLUE),
        ((0, 0, 0), Color.BLACK),
        ((255, 255, 255), Color.WHITE),
    ],
)
def test_measure_attributes_separates_object_color_from_background(rgb, color):
    pixels = np.full((160, 160, 3), 120, np.uint8)
    pixels[40:120, 40:120] = rgb

    assert measure_attribute(pixels, Region.OBJECT, color) > 0.85
    assert measure_attribute(pixels, Region.BACKGROUND, color) == pytest.approx(0, abs=0.01)
    assert measure_attribute(pixels, Region.BACKGROUND, Color.GRAY) == pytest.approx(1, abs=0.01)


def test_measure_attributes_measures_orientation_and_aspect_ratio():
    stripes = np.zeros((80, 160, 3), np.uint8)
    stripes[:, np.arange(160) % 20 < 10] = 255
    transposed = np.ascontiguousarray(stripes.swapaxes(0, 1))

    assert measure_attribute(stripes, Region.OBJECT, Measure.VERTICAL_EDGES) == pytest.approx(1, abs=0.01)
    assert measure_attribute(transposed, Region.OBJECT, Measure.VERTICAL_EDGES) == pytest.approx(-1, abs=0.01)
    assert measure_attribute(stripes, Region.OBJECT, Measure.ASPECT_RATIO) == pytest.approx(2)


def test_measure_attributes_gives_blurred_image_lower_sharpness():
    pixels = np.random.default_rng(0).integers(0, 256, (192, 192, 3), np.uint8)

    blurred_sharpness = measure_attribute(cv2.GaussianBlur(pixels, (0, 0), 2), Region.IMAGE, Measure.SHARPNESS)

    assert blurred_sharpness < measure_attribute(pixels, Region.IMAGE, Measure.SHARPNESS) / 2


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (64, 64)])
def test_measure_attributes_is_finite_for_degenerate_boxes(size):
    boxes_xyxy = np.array([[0, 0, 1, 1], [1, 1, 1, 1], [0.5, 0, 0.5, 1], [-1, -1, 2, 2], [1.5, 1.5, 2, 2]], float)

    assert np.isfinite(measure_attributes(np.zeros((*size, 3), np.uint8), boxes_xyxy)).all()
