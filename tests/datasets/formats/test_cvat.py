import numpy as np
from support.dataset_layouts import (
    assert_tree_is_rejected,
    format_cvat_xml,
    get_boxes_by_stem,
    get_present_class_names,
    list_problems,
    read_tree,
)

from auditor.datasets import (
    ProblemType,
    build_object_mask,
)


def test_cvat_reader_converts_each_shape_type(tmp_path):
    shapes_xml = (
        '<box label="cat" xtl="40" ytl="15" xbr="60" ybr="25" rotation="90"/>'
        '<ellipse label="cat" cx="50" cy="20" rx="10" ry="5"/>'
        '<mask label="cat" left="3" top="5" width="3" height="2" rle="1, 3, 2"/>'
        '<polyline label="cat" points="1,1;5,5"/><tag label="indoor"/>'
    )

    dataset = read_tree(tmp_path, {"x.xml": format_cvat_xml(shapes_xml)})

    assert get_boxes_by_stem(dataset)["a"] == [("cat", 45, 10, 55, 30), ("cat", 40, 15, 60, 25), ("cat", 3, 5, 6, 7)]
    assert np.argwhere(build_object_mask(dataset.samples[0], 2)).tolist() == [[5, 4], [5, 5], [6, 3]]
    assert get_present_class_names(dataset)["a.jpg"] == {"cat", "indoor"}
    assert list_problems(dataset) == [(ProblemType.UNUSABLE_LABEL, "a.jpg")]


def test_cvat_reader_applies_rotation(tmp_path):
    box_xml = '<box label="cat" xtl="10" ytl="12" xbr="30" ybr="22" rotation="90"/>'

    dataset = read_tree(tmp_path, {"a.xml": format_cvat_xml(box_xml)})

    assert get_boxes_by_stem(dataset)["a"] == [("cat", 15, 7, 25, 27)]


def test_cvat_reader_rejects_video_tracks(tmp_path):
    assert_tree_is_rejected(tmp_path, {"x.xml": "<annotations><track/></annotations>"}, "x.xml", ["<track>"])


def test_cvat_reader_unites_grouped_outlines_of_one_class(tmp_path):
    shapes_xml = (
        '<polygon label="cat" points="0,0;10,0;10,10;0,10" group_id="1"/>'
        '<mask label="cat" left="20" top="5" width="3" height="2" rle="0, 6" group_id="1"/>'
        '<polygon label="indoor" points="0,0;5,0;5,5" group_id="1"/>'
        '<box label="cat" xtl="1" ytl="1" xbr="5" ybr="5" group_id="2"/>'
        '<box label="cat" xtl="7" ytl="7" xbr="9" ybr="9" group_id="2"/>'
    )

    dataset = read_tree(tmp_path, {"a.xml": format_cvat_xml(shapes_xml)})

    expected_boxes = [("cat", 0, 0, 23, 10), ("indoor", 0, 0, 5, 5), ("cat", 1, 1, 5, 5), ("cat", 7, 7, 9, 9)]
    assert get_boxes_by_stem(dataset)["a"] == expected_boxes
    assert build_object_mask(dataset.samples[0], 0).sum() == 100 + 6
