from dataclasses import replace

import numpy as np
import pytest
from support.detection_metrics import build_annotations, build_detections

from auditor.datasets import Dataset, Sample
from auditor.metrics.open_images import compute_open_images_ap
from auditor.stats.clusters import ImageClusters

ANIMAL, CAT = range(2)
CAT_SAMPLE = Sample(1, "", None, build_annotations((CAT, 0, 0, 10, 10)), frozenset({CAT}))
TRUE_POSITIVE = build_detections((CAT, 0.5, 0, 0, 10, 10))
FALSE_POSITIVE = build_detections((CAT, 0.9, 0, 0, 10, 10))


def compute_observed_ap(samples, detections, parents=None):
    dataset = Dataset(
        None, "Open Images", "boxes", ("animal", "cat"), (1, 2), tuple(samples), parent_classes=parents or {}
    )
    weights = np.ones((len(samples), 1), np.uint8)
    return compute_open_images_ap(dataset, detections, weights, ImageClusters(np.arange(len(samples)))).values[0]


@pytest.mark.parametrize(("absent_classes", "expected"), [(set(), 1), ({CAT}, 0.5)])
def test_open_images_ap_evaluates_only_verified_classes(absent_classes, expected):
    empty_sample = Sample(2, "", None, absent_classes=frozenset(absent_classes))

    assert compute_observed_ap([CAT_SAMPLE, empty_sample], [TRUE_POSITIVE, FALSE_POSITIVE]) == expected


def test_open_images_ap_propagates_boxes_to_superclasses_and_negatives_to_subclasses():
    samples = [CAT_SAMPLE, Sample(2, "", None, absent_classes=frozenset({ANIMAL}))]

    ap = compute_observed_ap(samples, [TRUE_POSITIVE, FALSE_POSITIVE], parents={CAT: frozenset({ANIMAL})})

    assert ap == (0 + 0.5) / 2


def test_open_images_ap_counts_one_detection_per_group_box():
    annotations = build_annotations((CAT, 0, 0, 50, 50), (CAT, 60, 0, 70, 10), crowd_indexes=[0])
    detections = build_detections(
        (CAT, 0.9, 0, 0, 10, 10), (CAT, 0.8, 20, 20, 30, 30), (CAT, 0.7, 80, 80, 90, 90), (CAT, 0.6, 60, 0, 70, 10)
    )

    ap = compute_observed_ap([replace(CAT_SAMPLE, annotations=annotations)], [detections])

    assert ap == pytest.approx((1 + 2 / 3) / 2)
