import json

import pytest

from auditor.core.errors import DataError
from auditor.datasets.coco_results.table import read_detection_table

DETECTION = {"file_name": "a.jpg", "category_name": "cat", "bbox": [1, 2, 3, 4], "score": 0.5}


def test_read_detection_table_accepts_names_without_ids(tmp_path):
    (tmp_path / "x.json").write_text(json.dumps([DETECTION, DETECTION | {"file_name": "b.jpg"}]))

    table = read_detection_table(tmp_path / "x.json")

    assert [image.file_name for image in table.images.values()] == ["a.jpg", "b.jpg"]
    assert list(table.names_by_category_id.values()) == ["cat"]


@pytest.mark.parametrize("key", ["file_name", "category_name"])
def test_read_detection_table_requires_id_or_name(tmp_path, key):
    (tmp_path / "x.json").write_text(json.dumps([DETECTION | {key: None}]))

    with pytest.raises(DataError):
        read_detection_table(tmp_path / "x.json")
