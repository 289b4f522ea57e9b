import cv2
import numpy as np
import pytest
from support.toy_models import prepare_image, save_image, save_region_detector

from auditor.core.image_file import ImageFile
from auditor.datasets import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.interventions.cue_site import CueCanvas
from auditor.interventions.mark_outline import MarkHint, outline_mark
from auditor.interventions.subject_probe import SubjectItem

MARK_COLOR = (40, 200, 90)
BACKGROUND_COLOR = (150, 90, 120)
RARE_COLOR_HINT = MarkHint(colors=(MARK_COLOR,), has_rare_colors=True)


def paint_triangles(*corners_xy, side=24):
    pixels = np.full((300, 400, 3), BACKGROUND_COLOR, np.uint8)
    for corner_xy in corners_xy:
        cv2.fillPoly(pixels, [np.int32([(side / 2, 0), (side, side), (0, side)]) + np.int32(corner_xy)], MARK_COLOR)
    return pixels


def build_canvas(directory, pixels):
    model_path = save_region_detector(directory / "model.onnx", [(1, 1, 9, 9)], [(0, 0, 8, 8)])
    engine = QueryEngine(prepare_image(model_path, "yolov8", pixels).model)
    flags = np.zeros(1, bool)
    annotations = Annotations(np.float64([(200, 100, 350, 250)]), np.zeros(1, int), np.ones(1), flags, flags)
    image_file = ImageFile(save_image(directory / "image.png", pixels))
    return CueCanvas(engine, SubjectItem(image_file, None, annotations, 0, (0,)))


def test_outline_mark_selects_the_copy_on_the_subject_and_lists_the_other(tmp_path):
    canvas = build_canvas(tmp_path, paint_triangles((20, 20), (250, 150)))

    outline = outline_mark(canvas, RARE_COLOR_HINT)

    assert outline.region == pytest.approx((250, 150, 275, 175), abs=8)
    assert outline.copy_regions == (pytest.approx((20, 20, 45, 45), abs=8),)


def test_erase_cue_with_an_outline_restores_the_unmarked_image(tmp_path):
    canvas = build_canvas(tmp_path, paint_triangles((250, 150)))
    outline = outline_mark(canvas, RARE_COLOR_HINT)

    erased = canvas.erase_cue(canvas.pixels, outline.region, is_on_subject=True, mask=outline.mask)

    assert cv2.absdiff(erased, paint_triangles()).max() <= 8
    assert outline.mask.mean() < 0.6


def test_outline_mark_with_common_colors_takes_the_region_at_the_circle_and_lists_copies(tmp_path):
    pixels = paint_triangles((20, 20), (250, 150))
    pixels[200:205, 50:55] = MARK_COLOR

    outline = outline_mark(
        build_canvas(tmp_path, pixels), MarkHint(circle=(32, 18, 8), colors=(MARK_COLOR, BACKGROUND_COLOR))
    )

    assert outline.region == pytest.approx((20, 20, 45, 45), abs=8)
    assert outline.copy_regions == (pytest.approx((250, 150, 275, 175), abs=8),)


@pytest.mark.parametrize("pixels", [paint_triangles(), paint_triangles((200, 100), side=150)])
def test_outline_mark_returns_none_without_a_small_region_of_its_color(tmp_path, pixels):
    assert outline_mark(build_canvas(tmp_path, pixels), RARE_COLOR_HINT) is None
