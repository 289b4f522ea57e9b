"""A results file must not gain from corrupt masks."""

import json

import pytest

import auditor

LOWER_TRIANGLE = [[0, 0, 0, 20, 20, 20]]
UPPER_TRIANGLE = [[0, 0, 20, 0, 20, 20]]
IMAGE_COUNT = 10


@pytest.mark.parametrize(
    ("label_polygons", "absent_mask_count", "expected_status"),
    [
        (LOWER_TRIANGLE, 0, "failed"),
        (LOWER_TRIANGLE, 1, "failed"),
        (LOWER_TRIANGLE, 6, "not assessed"),
        ([], 1, "passed"),
    ],
)
def test_policy_does_not_pass_wrong_masks_by_their_boxes(label_polygons, absent_mask_count, expected_status, tmp_path):
    rows = [{"image_id": index, "category_id": 1, "bbox": [0, 0, 20, 20]} for index in range(IMAGE_COUNT)]
    labels = {
        "images": [{"id": index, "file_name": f"{index}.png", "width": 64, "height": 64} for index in range(len(rows))],
        "categories": [{"id": 1, "name": "sail"}],
        "annotations": [row | {"id": index + 1, "segmentation": label_polygons} for index, row in enumerate(rows)],
    }
    results = [
        row | {"score": 0.9, "segmentation": UPPER_TRIANGLE if index >= absent_mask_count else []}
        for index, row in enumerate(rows)
    ]
    labels_path, results_path, policy_path = (
        tmp_path / name for name in ("labels.json", "results.json", "policy.toml")
    )
    labels_path.write_text(json.dumps(labels))
    results_path.write_text(json.dumps(results))
    policy_path.write_text('[min]\nAP50 = 0.9\nf1 = 0.9\n"recall/*" = 0.9')

    record = auditor.audit(
        results_path, labels_path, tmp_path / "out", policy=policy_path, threshold=0.5, checks="data", progress=False
    )

    statuses = {rule.key: rule.status for rule in record.policy.rules}
    assert statuses == {"AP50": "passed", "f1": expected_status, "recall/sail": expected_status}
