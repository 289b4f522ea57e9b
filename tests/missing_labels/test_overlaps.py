import numpy as np
import pytest
from pycocotools import mask
from support.part_datasets import CAR, CLASS_NAMES, build_dataset

from auditor.metrics.instance_tables import AnnotationTable
from auditor.missing_labels.overlaps import find_overlaps


@pytest.mark.parametrize("use_ioa", [False, True])
def test_find_overlaps_equals_pycocotools(use_ioa):
    rng = np.random.default_rng(1)
    boxes_by_image = [rng.uniform(1, 30, (box_count, 4)) for box_count in (0, 25, 1, 12)]
    boxes_by_image.append(rng.integers(1, 6, (40, 4)).astype(float))  # with shared edges
    images = [[(CAR, (x, y, x + width, y + height)) for x, y, width, height in boxes] for boxes in boxes_by_image]
    table = AnnotationTable.from_annotations([sample.annotations for sample in build_dataset(images).samples])
    expected = [
        (offset + first_index, offset + second_index)
        for offset, boxes in zip(table.image_offsets[1:-1], boxes_by_image[1:], strict=True)
        for first_index, second_index in np.argwhere(mask.iou(boxes, boxes, [use_ioa] * len(boxes)) > 0.3)
    ]

    overlaps = find_overlaps(table, table, 0.3, use_ioa=use_ioa)

    assert list(zip(overlaps.first_indexes, overlaps.second_indexes, strict=True)) == expected


def test_find_overlaps_within_class_equals_filtered_overlaps():
    rng = np.random.default_rng(2)
    images = [
        [
            (rng.choice(CLASS_NAMES[:3]), (x, y, x + width, y + height))
            for x, y, width, height in rng.uniform(1, 30, (count, 4))
        ]
        for count in (0, 25, 1, 12, 3, 0, 30, 20)
    ]
    first, second = (
        AnnotationTable.from_annotations([sample.annotations for sample in build_dataset(part).samples])
        for part in (images[:4], images[4:])
    )
    all_pairs = find_overlaps(first, second, 0.1)
    expected = all_pairs.select_pairs(first.labels[all_pairs.first_indexes] == second.labels[all_pairs.second_indexes])

    actual = find_overlaps(first, second, 0.1, is_same_class=True)

    assert 0 < len(expected.overlaps) < len(all_pairs.overlaps)
    np.testing.assert_array_equal(actual, expected)
