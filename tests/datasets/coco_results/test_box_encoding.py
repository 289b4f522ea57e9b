import pytest
from support.results_files import build_detections, read_coco_dataset, read_results

from auditor.core.errors import DataError


@pytest.mark.parametrize(
    ("convert_bbox", "expected_value"),
    [
        (lambda x, y, width, height: [x + width / 2, y + height / 2, width, height], "x_center, y_center"),
        (lambda x, y, width, height: [x, y, x + width, y + height], "x1, y1, x2, y2"),
        (lambda x, y, width, height: [y, x, y + height, x + width], "y1, x1, y2, x2"),
        (lambda *bbox: [6.4 * value for value in bbox], "outside"),
        (lambda *bbox: [value / 100 for value in bbox], "normalized"),
    ],
)
def test_read_coco_results_rejects_other_box_encoding(tmp_path, convert_bbox, expected_value):
    content = [item | {"bbox": convert_bbox(*item["bbox"])} for item in build_detections()]

    with pytest.raises(DataError, match=expected_value):
        read_results(tmp_path, read_coco_dataset(tmp_path), content)


@pytest.mark.parametrize("seed", range(1, 11))
def test_read_coco_results_accepts_random_detector(tmp_path, seed):
    results = read_results(tmp_path, read_coco_dataset(tmp_path), build_detections(seed=seed))

    assert sum(map(len, results.scores)) == 36
