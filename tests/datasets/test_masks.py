import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from support.dataset_layouts import build_pet_coco, encode_mask, format_cvat_xml, read_tree

from auditor.core.errors import DataError
from auditor.datasets import (
    build_object_mask,
)


def test_build_object_mask_decodes_run_lengths_after_pickling(tmp_path):
    mask = np.zeros((40, 100), bool)
    mask[5:30, 20:70] = np.random.default_rng(0).random((25, 50)) < 0.6
    uncompressed_encoding = {"size": [40, 100], "counts": [41, 2, 3957]}
    content = build_pet_coco({"segmentation": encode_mask(mask)}, {"segmentation": uncompressed_encoding})

    sample = pickle.loads(pickle.dumps(read_tree(tmp_path, {"x.json": content}).samples[0]))

    assert sample.annotations.boxes_xyxy.tolist() == [[20, 5, 70, 30], [1, 1, 2, 3]]
    assert np.array_equal(build_object_mask(sample, 0), mask)
    assert np.argwhere(build_object_mask(sample, 1)).tolist() == [[1, 1], [2, 1]]


@pytest.mark.parametrize(
    "tree",
    [
        {
            "x.json": build_pet_coco(
                {"bbox": [0, 0, 0, 0]}, {"segmentation": [[10, 4, 91, 4, 10, 36]]}, {"bbox": [1, 1, 2, 2]}
            )
        },
        {"a.txt": "0 .1 .1 .91 .1 .1 .9"},
        {"x.xml": format_cvat_xml('<polygon label="cat" points="10,4;91,4;10,36"/>')},
    ],
    ids=["COCO", "YOLO", "CVAT"],
)
def test_build_object_mask_rasterizes_polygon_as_pycocotools_does(tmp_path, tree):
    expected_mask = coco_mask.decode(coco_mask.frPyObjects([[10, 4, 91, 4, 10, 36]], 40, 100))[..., 0]

    assert np.array_equal(build_object_mask(read_tree(tmp_path, tree).samples[0], 0), expected_mask)


@pytest.mark.parametrize("encoding", [{"size": [40, 100], "counts": [1, 2]}, {"size": [100, 40], "counts": [0, 4000]}])
def test_build_object_mask_rejects_corrupt_segmentation(tmp_path, encoding):
    dataset = read_tree(tmp_path, {"x.json": build_pet_coco({"bbox": [1, 1, 5, 5], "segmentation": encoding})})

    with pytest.raises(DataError, match="object 1") as error_info:
        build_object_mask(dataset.samples[0], 0)

    assert error_info.value.subject == "a.jpg"
