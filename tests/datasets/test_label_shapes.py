import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support.dataset_layouts import build_pet_coco, encode_mask, format_cvat_xml, read_tree

from auditor.core.shapes import Geometry, Masks, OrientedBoxes
from auditor.datasets import build_label_shapes, read_dataset

DIAMOND = OrientedBoxes.from_xywhr(np.array([50, 20, 40, 10, 0.5]))
DIAMOND_ROW = "0 " + " ".join(f"{value:.6f}" for value in (DIAMOND.corners_xy / (100, 40)).ravel())
TRAPEZOID_ROW = "0 .1 .1 .5 .2 .5 .6 .1 .9"


def list_geometries(dataset):
    geometries = (Geometry.ORIENTED, Geometry.MASK)
    return [geometry for geometry in geometries if build_label_shapes(dataset.samples, geometry).has_shape.all()]


@pytest.mark.parametrize(
    ("rows", "expected_geometries"),
    [
        (["0 .5 .5 .2 .2"], []),
        (["0 .1 .1 .5 .1 .5 .9 .1 .9"], []),
        ([DIAMOND_ROW], [Geometry.ORIENTED]),
        ([DIAMOND_ROW, "0 .1 .1 .5 .1 .5 .9 .1 .9", TRAPEZOID_ROW], [Geometry.ORIENTED]),
        ([TRAPEZOID_ROW], [Geometry.ORIENTED, Geometry.MASK]),
        ([DIAMOND_ROW, "0 .1 .1 .5 .1 .1 .9"], [Geometry.ORIENTED, Geometry.MASK]),
        ([DIAMOND_ROW, "0 .5 .5 .2 .2"], []),
    ],
)
def test_yolo_rows_give_only_the_geometries_that_they_describe(tmp_path, rows, expected_geometries):
    assert list_geometries(read_tree(tmp_path, {"a.txt": "\n".join(rows)})) == expected_geometries


def test_unrotated_box_is_oriented_beside_a_rotated_one(tmp_path):
    box = '<box label="cat" xtl="10" ytl="4" xbr="30" ybr="20" rotation="{}"/>'

    dataset = read_tree(tmp_path, {"x.xml": format_cvat_xml(box.format(0) + box.format(40))})

    assert list_geometries(dataset) == [Geometry.ORIENTED]
    np.testing.assert_allclose(build_label_shapes(dataset.samples, Geometry.ORIENTED).shapes.compute_areas(), 320)


def test_rectangular_object_keeps_its_mask_beside_other_outlines(tmp_path):
    content = build_pet_coco({"segmentation": [[1, 1, 9, 1, 9, 9, 1, 9]]}, {"segmentation": [[1, 1, 19, 1, 9, 9]]})

    assert Geometry.MASK in list_geometries(read_tree(tmp_path, {"x.json": content}))


def test_outline_gives_the_smallest_rectangle_around_it(tmp_path):
    pentagon = [*DIAMOND.corners_xy.ravel().tolist(), 48, 19]
    content = build_pet_coco(
        {"segmentation": [pentagon]}, {"segmentation": encode_mask(DIAMOND.rasterize(0, (100, 40)))}
    )

    shapes = build_label_shapes(read_tree(tmp_path, {"x.json": content}).samples, Geometry.ORIENTED).shapes

    assert (shapes.compute_iou(DIAMOND)[:, 0] > [0.999, 0.8]).all()


@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_shapes_follow_exif_orientation_and_resizing(tmp_path, orientation):
    stored_mask = OrientedBoxes((DIAMOND.corners_xy - (20, 3)) * 3).rasterize(0, (300, 120))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored_mask).convert("L").save(tmp_path / "a.jpg", "PNG", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        expected = Masks.from_dense(np.asarray(ImageOps.exif_transpose(image))[None])
    segmentations = [[(DIAMOND.corners_xy - (20, 3)).ravel().tolist()], encode_mask(stored_mask[1::3, 1::3])]
    (tmp_path / "x.json").write_text(json.dumps(build_pet_coco(*({"segmentation": item} for item in segmentations))))

    samples = read_dataset(tmp_path / "x.json").samples

    assert (build_label_shapes(samples, Geometry.MASK).shapes.compute_iou(expected)[:, 0] > [0.99, 0.9]).all()
    corners_xy = build_label_shapes(samples, Geometry.ORIENTED).shapes.corners_xy[0]
    assert Masks.from_polygons([[corners_xy]], samples[0].size).compute_iou(expected) > 0.99
