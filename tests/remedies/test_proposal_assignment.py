import numpy as np
import pytest

from auditor.datasets.dataset import Annotations
from auditor.remedies.targets import assign_targets

CAR, WHEEL = range(2)


@pytest.mark.parametrize(
    ("nms_iou", "is_strict", "expected"),
    [(0.65, False, [1, 1, 0, -1, -1, 0]), (1.0, False, [1, -1, -1, -1, -1, 0]), (0.65, True, [1, 1, -1, -1, -1, 0])],
)
def test_annotation_is_assigned_to_best_proposals(nms_iou, is_strict, expected):
    proposal_boxes = np.array([(0, 0, 100, height) for height in (100, 95, 70, 55, 20)] + [(210, 10, 220, 20)], float)
    annotation_boxes = np.array([(0, 0, 100, 100), (200, 0, 300, 100)], float)
    is_crowd = np.array([False, True])
    annotations = Annotations(annotation_boxes, np.array([WHEEL, WHEEL]), np.ones(2), is_crowd, np.zeros(2, bool))

    targets = assign_targets(
        proposal_boxes, np.full((6, 2), 0.5), annotations, np.array([CAR, WHEEL]), nms_iou, is_strict=is_strict
    )

    assert targets[:, CAR].tolist() == [-1] * 6
    assert targets[:, WHEEL].tolist() == expected
