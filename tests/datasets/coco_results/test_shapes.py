import numpy as np
import pytest
from support.dataset_layouts import build_pet_coco, encode_mask, write_tree

from auditor.core.shapes import Geometry, Masks, OrientedBoxes
from auditor.datasets import ProblemType, read_coco_results, read_dataset

TRIANGLE_XY = np.array([[10.0, 4], [30, 4], [10, 20]])
TRIANGLE = Masks.from_polygons([[TRIANGLE_XY]], (100, 40))
DETECTION = {"image_id": 5, "category_id": 3, "score": 0.9}
BOX = {"bbox": [10, 4, 20, 16]}


def read_results(directory, content):
    root = write_tree(directory, {"x.json": build_pet_coco(), "y.json": content})
    return read_coco_results(root / "y.json", read_dataset(root / "x.json", require_images=False))


@pytest.mark.parametrize(
    "fields",
    [
        {"segmentation": TRIANGLE.to_coco()[0]},
        {"segmentation": [TRIANGLE_XY.ravel().tolist()]},
        BOX | {"segmentation": encode_mask(TRIANGLE.rasterize(0, (200, 80)))},
    ],
    ids=["run lengths", "polygon", "another resolution"],
)
def test_read_coco_results_reads_masks(tmp_path, fields):
    detections = read_results(tmp_path, [DETECTION | fields]).list_detections()[0]

    assert detections.shapes.strings == TRIANGLE.strings
    np.testing.assert_allclose(detections.boxes_xyxy, [[10, 4, 30, 20]], atol=1)


@pytest.mark.parametrize(
    "fields", [{"poly": [40, 8, 60, 28, 40, 48, 20, 28]}, {"rbox": [40, 28, 800**0.5, 800**0.5, np.pi / 4]}]
)
def test_read_coco_results_scales_oriented_boxes_of_resized_image(tmp_path, fields):
    content = {"images": [{"id": 5, "width": 200, "height": 80}], "annotations": [DETECTION | fields]}

    detections = read_results(tmp_path, content).list_detections()[0]

    expected = OrientedBoxes.from_corners(np.array([20, 4, 30, 14, 20, 24, 10, 14]))
    assert detections.shapes.compute_iou(expected)[0, 0] == pytest.approx(1)
    np.testing.assert_allclose(detections.boxes_xyxy, [[10, 4, 30, 24]])


@pytest.mark.parametrize("segmentation", [None, [], [[10, 4, 30, 4, 30, 20, 10, 20]]])
def test_read_coco_results_treats_placeholder_segmentation_as_box(tmp_path, segmentation):
    results = read_results(tmp_path, [DETECTION | BOX | {"segmentation": segmentation}])

    assert (results.shapes, results.problems) == (None, ())


@pytest.mark.parametrize(("valid_count", "expected_geometry"), [(0, Geometry.BOX), (1, Geometry.MASK)])
def test_read_coco_results_reports_corrupt_masks(tmp_path, valid_count, expected_geometry):
    segmentations = [{"size": [100, 40], "counts": "1"}, *TRIANGLE.to_coco() * valid_count]

    results = read_results(tmp_path, [DETECTION | BOX | {"segmentation": item} for item in segmentations])

    assert results.list_detections()[0].geometry is expected_geometry
    assert [problem.problem_type for problem in results.problems] == [ProblemType.UNUSABLE_LABEL]
