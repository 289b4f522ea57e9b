from dataclasses import replace

import numpy as np
import pytest
from support.evaluations import build_predictions, evaluate_predictions
from support.photos import draw_photo, save_images

from auditor.core.model import TaskType
from auditor.execution.executor import LocalExecutor
from auditor.slicing.items import describe_items


@pytest.fixture
def predictions(tmp_path):
    images = tuple(save_images(tmp_path, [draw_photo(seed) for seed in range(6)]))
    return replace(build_predictions(TaskType.SINGLE_LABEL, [0] * 6, [0] * 6, [0.9] * 6), images=images)


def describe_predictions(predictions, image_count=100):
    evaluation = evaluate_predictions(TaskType.SINGLE_LABEL, predictions)
    return describe_items(evaluation, None, LocalExecutor(), image_count, 0)


def test_describe_items_excludes_duplicate_missing_and_corrupt_images(predictions):
    samples = tuple(
        replace(sample, duplicate_of=0) if sample.id == 3 else sample for sample in predictions.dataset.samples
    )
    predictions.images[1].path.write_text("corrupt")
    dataset = replace(predictions.dataset, samples=samples)

    items = describe_predictions(replace(predictions, dataset=dataset, images=(*predictions.images[:5], None)))

    assert items.image_indexes.tolist() == [0, 2, 4]


def test_describe_items_limits_image_count(predictions):
    assert describe_predictions(predictions, image_count=4).count_images() == 4


def test_describe_items_reads_each_sample_once(predictions):
    expected_attributes = describe_predictions(predictions).attributes
    for image in predictions.images:
        image.path.unlink()

    items = describe_predictions(predictions.select_images([1, 2]))

    np.testing.assert_array_equal(items.attributes, expected_attributes[1:3])
