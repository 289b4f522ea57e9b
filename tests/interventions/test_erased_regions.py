import numpy as np
import pytest
from scipy import ndimage
from support.toy_models import make_solid_image, prepare_image, save_image, save_region_detector

from auditor.core.image_file import ImageFile
from auditor.datasets import Annotations
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.context_removal import Fill, find_context_region, find_control_region


def build_annotated_image(directory, side, boxes_xyxy, class_indexes):
    model_path = save_region_detector(directory / "model.onnx", [(1, 1, 9, 9)], [(0, 0, 8, 8)])
    pixels = make_solid_image(side, side)
    flags = np.zeros(len(boxes_xyxy), bool)
    annotations = Annotations(np.float64(boxes_xyxy), np.array(class_indexes), np.ones(len(boxes_xyxy)), flags, flags)
    image_file = ImageFile(save_image(directory / "image.png", pixels))
    return AnnotatedImage(prepare_image(model_path, "yolov8", pixels).model, image_file, annotations)


@pytest.mark.parametrize("context_xyxy", [(110, 70, 150, 130), (20, 20, 120, 70), (150, 150, 190, 190)])
def test_control_region_matches_context_in_area_and_distance(tmp_path, context_xyxy):
    image = build_annotated_image(tmp_path, 200, [(85, 85, 115, 115), context_xyxy], [0, 1])
    subject_mask = image.rasterize_boxes([0])
    distances = ndimage.distance_transform_edt(~subject_mask)

    context = find_context_region(image, (0,), (1,))
    control = find_control_region(image, (0,), (1,), context)

    assert not ((context | control) & subject_mask).any()
    assert not (control & image.rasterize_boxes([1])).any()
    assert control.sum() == pytest.approx(context.sum(), rel=0.1)
    assert distances[control].mean() == pytest.approx(distances[context].mean(), rel=0.1)


@pytest.mark.parametrize("fill", Fill)
def test_context_region_preserves_enclosed_subject_and_other_objects_only_under_flat_fill(tmp_path, fill):
    image = build_annotated_image(tmp_path, 200, [(85, 85, 115, 115), (0, 0, 200, 200), (20, 20, 40, 40)], [0, 1, 2])

    region = find_context_region(image, (0,), (1,), fill)

    assert (region[100, 100], region[150, 150], region[30, 30]) == (False, True, fill is Fill.TEXTURE)
    assert find_control_region(image, (0,), (1,), region) is None


def test_context_region_covers_small_context_inside_subject(tmp_path):
    image = build_annotated_image(tmp_path, 200, [(20, 20, 180, 180), (90, 90, 110, 110)], [0, 1])

    region = find_context_region(image, (0,), (1,))

    assert (region[100, 100], region[50, 50]) == (True, False)
