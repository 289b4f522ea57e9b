import cv2
import numpy as np
import pytest

from auditor.slicing.attributes import Region
from auditor.slicing.edits import IDENTITY, ColorTransfer, DetailGain, DirectionalDetail, Warp

BOXES_XYXY = np.array([[10.0, 20.0, 30.0, 26.0]])


def draw_pixels():
    return np.random.default_rng(0).integers(100, 156, (40, 60, 3), np.uint8)


@pytest.mark.parametrize("region", list(Region))
def test_pixel_edit_changes_only_its_region(region):
    pixels = draw_pixels()
    is_in_box = np.zeros((40, 60), bool)
    is_in_box[20:26, 10:30] = True

    edited = ColorTransfer(region, (128, 128, 128), (30, 128, 128), (1, 1, 1)).apply(pixels, BOXES_XYXY)

    expected = {Region.OBJECT: is_in_box, Region.BACKGROUND: ~is_in_box, Region.IMAGE: True}[region]
    assert ((edited != pixels).any(axis=2) == expected).all()


def test_chromatic_controls_have_equal_magnitude_and_other_hues():
    pixels = draw_pixels()
    edit = ColorTransfer(Region.IMAGE, (128, 128, 128), (128, 150, 140), (1, 1, 1), is_chromatic=True)

    change, *control_changes = (
        (entry.apply(pixels, BOXES_XYXY) - pixels.astype(float)).mean(axis=(0, 1))
        for entry in (edit, *edit.list_controls())
    )

    for control_change in control_changes:
        assert np.linalg.norm(control_change) == pytest.approx(np.linalg.norm(change), rel=0.02)
        assert np.corrcoef(change, control_change)[0, 1] < 0.02


def test_detail_gain_of_zero_is_gaussian_blur():
    pixels = np.random.default_rng(0).integers(0, 256, (100, 896, 3), np.uint8)

    edited = DetailGain(Region.IMAGE, (1.5, 1.5), 0).apply(pixels, BOXES_XYXY)

    np.testing.assert_allclose(edited, cv2.GaussianBlur(pixels.astype(np.float32), (19, 19), 3), atol=0.51)


@pytest.mark.parametrize("quarter_count", range(4))
def test_warp_by_right_angle_agrees_with_numpy(quarter_count):
    pixels = draw_pixels()
    pixels[20:26, 10:30] = 0

    warped, boxes_xyxy = Warp(degrees=90 * quarter_count).apply(pixels, BOXES_XYXY)

    np.testing.assert_array_equal(warped, np.rot90(pixels, quarter_count))
    rows, columns = np.nonzero(warped[..., 0] == 0)
    np.testing.assert_allclose(boxes_xyxy[0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("is_vertical", [False, True])
def test_directional_detail_amplifies_one_orientation_and_blurs_the_other(is_vertical):
    column_stripes = np.tile(np.uint8([118, 118, 138, 138]), (448, 112))[..., None].repeat(3, axis=2)
    edit = DirectionalDetail(Region.IMAGE, 3, 2, is_vertical)

    amplitudes = [
        np.ptp(edit.apply(np.ascontiguousarray(pixels), BOXES_XYXY)[20:-20, 20:-20])
        for pixels in (column_stripes, column_stripes.swapaxes(0, 1))
    ]

    assert amplitudes == ([40, 0] if is_vertical else [0, 40])


def test_enlarging_warp_keeps_one_box_inside_the_image():
    pixels = draw_pixels()
    pixels[20:26, :10] = 0

    warped, boxes_xyxy = Warp((2, 1)).apply(pixels, np.array([[0.0, 20, 10, 26]]), 0)

    np.testing.assert_allclose(boxes_xyxy, [[0, 20, 20, 26]])
    assert np.count_nonzero(warped[..., 0] < 50) == 20 * 6


def test_warp_accepts_image_without_boxes():
    assert IDENTITY.apply(draw_pixels(), np.zeros((0, 4)))[1].shape == (0, 4)
