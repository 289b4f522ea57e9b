import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from auditor.core.geometry import compute_iou, compute_oriented_overlap, suppress_overlaps
from auditor.core.shapes import AxisAlignedBoxes, OrientedBoxes

RECTANGLES = st.tuples(
    *[st.floats(-30, 30)] * 2, *[st.floats(0.01, 100)] * 2, st.floats(-7, 7) | st.sampled_from([0, np.pi / 2, np.pi])
).map(lambda xywhr: OrientedBoxes.from_xywhr(np.array([xywhr])))
# A coarse grid makes shared edges, shared corners and concave outlines frequent.
QUADRILATERALS = st.lists(st.integers(0, 6), min_size=8, max_size=8).map(
    lambda values: OrientedBoxes.from_corners(np.array(values))
)


@settings(max_examples=400, deadline=None)
@given(RECTANGLES | QUADRILATERALS, RECTANGLES | QUADRILATERALS, st.sampled_from([0, 20_000]))
def test_oriented_iou_matches_shapely(first, second, offset):
    polygons = shapely.polygons([first.corners_xy[0], second.corners_xy[0]])
    assume(shapely.is_valid(polygons).all())
    # Without a grid, GEOS can return an empty intersection for edges that are almost collinear.
    intersection = shapely.intersection(*polygons, grid_size=1e-11).area
    expected_iou = intersection / (shapely.area(polygons).sum() - intersection)
    first, second = OrientedBoxes(first.corners_xy + offset), OrientedBoxes(second.corners_xy + offset)

    assert first.compute_iou(second)[0, 0] == pytest.approx(expected_iou, abs=1e-7)
    assert compute_oriented_overlap(second.corners_xy[0], first.corners_xy[0]) == pytest.approx(expected_iou, abs=1e-7)


def test_from_corners_reorders_only_crossed_edges():
    crossed, concave = [0, 0, 4, 0, 0, 2, 4, 2], [0, 0, 4, 0, 1, 1, 0, 4]

    boxes = OrientedBoxes.from_corners(np.array([crossed, concave]))

    assert boxes.compute_areas().tolist() == [8, 4]


def test_from_xywhr_rotates_clockwise_in_the_image():
    boxes = OrientedBoxes.from_xywhr(np.array([[10, 10, 8, 0, np.pi / 6]]))

    np.testing.assert_allclose(boxes.corners_xy[0, 1], [10 + 4 * np.cos(np.pi / 6), 12])


def test_unrotated_boxes_have_one_iou_in_every_representation():
    boxes_xyxy = np.sort(np.random.default_rng(0).integers(0, 9, (30, 2, 2)), axis=1).reshape(-1, 4).astype(float)

    for shapes in (AxisAlignedBoxes(boxes_xyxy), OrientedBoxes.from_boxes(boxes_xyxy)):
        np.testing.assert_allclose(shapes.compute_iou(shapes), compute_iou(boxes_xyxy, boxes_xyxy))


def test_suppress_overlaps_retains_parallel_oriented_boxes():
    rows = [[50, 50, 100, 6, np.pi / 4], [55, 45, 100, 6, np.pi / 4], [51, 51, 100, 6, np.pi / 4]]
    boxes = OrientedBoxes.from_xywhr(np.array(rows))
    arguments = (boxes.compute_bounding_boxes(), np.zeros(3, np.int64), 0.5, 10)

    assert suppress_overlaps(*arguments, corners_xy=boxes.corners_xy).tolist() == [0, 1]
    assert suppress_overlaps(*arguments).tolist() == [0]
