from pathlib import Path

import numpy as np
import pytest

from auditor.checks.context_insertions import _align_holder, _position_beside, _Source
from auditor.core.geometry import compute_ioa
from auditor.core.image_file import ImageFile
from auditor.interventions.context_insertion import Crop

IMAGE_SIZE = np.array([200.0, 200.0])


@pytest.mark.parametrize(
    ("subject_xyxy", "expected_target", "expected_crop"),
    [
        pytest.param((95, 90, 105, 110), (75, 50, 125, 150), (0, 0, 0.25, 0.5), id="inside_image"),
        pytest.param((95, 15, 105, 35), (75, 0, 125, 75), (0, 0.125, 0.25, 0.5), id="clipped_at_top"),
    ],
)
def test_align_holder_maps_held_box_onto_subject(subject_xyxy, expected_target, expected_crop):
    crop = Crop(ImageFile(Path("source.png")), (0, 0, 0.25, 0.5))
    source = _Source(0, crop, np.array([0.25, 0.5]), held_xyxy=np.array([0.4, 0.4, 0.6, 0.6]))

    target, visible_crop = _align_holder(source, np.float64(subject_xyxy), IMAGE_SIZE)

    assert target == pytest.approx(expected_target)
    assert visible_crop.box_xyxy == pytest.approx(expected_crop)


def test_position_beside_avoids_subject_that_covers_context_box():
    subject_boxes = np.float64([[0, 0, 120, 200]])

    box = _position_beside(np.array([0.3, 0.3]), IMAGE_SIZE, subject_boxes, np.float64([40, 80, 80, 120]))

    assert compute_ioa(subject_boxes, box[None]).item() == 0
    assert box[2:] - box[:2] == pytest.approx([60, 60])
