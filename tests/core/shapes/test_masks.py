import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from auditor.core.instances import Detections
from auditor.core.shapes import Masks, OrientedBoxes
from auditor.core.shapes.masks import MaskError
from auditor.execution.serialization import deserialize, serialize

COORDINATES = st.floats(-20, 60) | st.integers(-4, 90).map(lambda value: value / 2)
POLYGONS = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=3, max_size=8).map(np.array)


@settings(max_examples=200, deadline=None)
@given(st.lists(POLYGONS, min_size=1, max_size=3))
def test_from_polygons_matches_pycocotools(polygons):
    expected = coco_mask.merge(coco_mask.frPyObjects([polygon.ravel().tolist() for polygon in polygons], 33, 40))

    assert Masks.from_polygons([polygons], (40, 33)).strings == (expected["counts"],)


@settings(max_examples=100, deadline=None)
@given(arrays(bool, st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 9))))
def test_from_dense_matches_pycocotools(dense):
    encodings = coco_mask.encode(np.asfortranarray(dense.transpose(1, 2, 0), np.uint8))
    boxes_xywh = coco_mask.toBbox(encodings)

    masks = Masks.from_dense(dense)

    assert masks.strings == tuple(encoding["counts"] for encoding in encodings)
    assert np.array_equal(masks.compute_areas(), dense.sum(axis=(1, 2)))
    assert np.array_equal(masks.boxes_xyxy, np.hstack([boxes_xywh[:, :2], boxes_xywh[:, :2] + boxes_xywh[:, 2:]]))
    assert np.array_equal(masks.compute_iou(masks), coco_mask.iou(encodings, encodings, [0] * len(dense)))
    assert np.array_equal(masks.compute_ioa(masks), coco_mask.iou(encodings, encodings, [1] * len(dense)))
    assert np.array_equal([masks.rasterize(index, dense.shape[:0:-1]) for index in range(len(dense))], dense)


def test_from_patches_drops_pixels_outside_the_image():
    masks = Masks.from_patches([np.ones((4, 4))] * 3, np.array([[-2, -1], [8, 4], [20, 0]]), (10, 6))

    assert masks.compute_bounding_boxes().tolist() == [[0, 0, 2, 3], [8, 4, 10, 6], [0, 0, 0, 0]]


@pytest.mark.parametrize("string", [b"", b"5", b"7", b"6P", b"7O", b"~~", b"P" * 20 + b"1"])
def test_from_strings_names_the_corrupt_mask(string):
    with pytest.raises(MaskError) as error_info:
        Masks.from_strings([b"6", string], (3, 2))

    assert error_info.value.mask_indexes.tolist() == [1]


def test_compute_iou_rejects_masks_of_different_images():
    with pytest.raises(ValueError, match=r"\[3, 2\] and \[2, 3\]"):
        Masks.from_dense(np.ones((1, 2, 3))).compute_iou(Masks.from_dense(np.ones((1, 3, 2))))


def test_compute_outlines_includes_holes():
    dense = np.zeros((2, 20, 30), bool)
    dense[0, 2:12, 5:25] = True
    dense[0, 5:8, 10:15] = False

    ring_outlines, empty_outlines = Masks.from_dense(dense).compute_outlines()

    extents = sorted([*outline.min(axis=0), *outline.max(axis=0)] for outline in ring_outlines)
    assert extents == [[5.5, 2.5, 24.5, 11.5], [9.5, 4.5, 15.5, 8.5]]
    assert empty_outlines == []


@pytest.mark.parametrize(
    "shapes", [Masks.from_dense(np.tri(3)[:, None]), OrientedBoxes.from_xywhr(np.tri(3, 5, 2) * 2)]
)
def test_detections_retain_shapes_through_cache_pickle_and_selection(shapes):
    detections = Detections(np.zeros((3, 4)), np.ones(3), np.zeros(3, np.int64), shapes)

    restored = pickle.loads(pickle.dumps(deserialize(serialize(detections), Detections)))

    for indexes in (np.array([2, 0]), np.array([False, True, True]), slice(1)):
        assert restored[indexes].geometry is shapes.geometry
        assert np.array_equal(restored[indexes].shapes.compute_areas(), shapes.compute_areas()[indexes])
