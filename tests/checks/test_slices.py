from dataclasses import replace

import pytest
from support.evaluations import build_context
from support.synthetic_audits import (
    CAR_XYWH,
    audit_detections,
    audit_random_detections,
    build_box_entries,
    select_findings,
    write_text,
)

import auditor
from auditor.checks.not_assessed import NotAssessedError, TooFewLabeledImages
from auditor.checks.slices import SlicesReason, check_slices
from auditor.core.model import TaskType


@pytest.fixture
def groups_path(tmp_path):
    """Even images are in the north and odd ones in the south, with inconsistent case and whitespace."""
    rows = [f"{image_id}.jpg;{site}\n" for image_id, site in enumerate(["North", "south ", "north", "South"] * 50)]
    return write_text(tmp_path / "groups.csv", "".join(["File name;Site\n", *rows]))


@pytest.mark.parametrize(
    ("image_count", "expected_reason"), [(19, TooFewLabeledImages(20)), (20, SlicesReason.UNIFORM_SAMPLE)]
)
def test_check_slices_reports_why_it_cannot_run(image_count, expected_reason):
    context = build_context(TaskType.DETECTION, [0] * image_count, [0] * image_count, [0.9] * image_count)

    with pytest.raises(NotAssessedError) as error_info:
        check_slices(context)

    assert error_info.value.reason == expected_reason


def test_audit_finds_weak_user_group(tmp_path, groups_path):
    record = audit_random_detections(
        tmp_path, lambda image_id, score, rng: rng.random() < (0.5 if image_id % 2 else 0.9), groups=groups_path
    )

    (finding,) = select_findings(record, "slices")
    assert finding.code == "weak_slice"
    assert finding.evidence.estimate.value == record.metrics["recall/Site=south"]
    assert record.metrics["recall/Site=south"] == pytest.approx(0.5, abs=0.06)
    assert record.metrics["recall/Site=North"] == pytest.approx(0.9, abs=0.06)


def test_audit_has_low_false_positive_rate_on_equal_groups(tmp_path, groups_path):
    records = [
        audit_random_detections(
            tmp_path, lambda image_id, score, rng: rng.random() < 0.6, seed=seed, groups=groups_path
        )
        for seed in range(12)
    ]

    assert sum(bool(select_findings(record, "slices")) for record in records) <= 1


def test_audit_rejects_groups_that_match_no_image(tmp_path):
    groups_path = write_text(tmp_path / "other.csv", "image,site\nelsewhere.jpg,north\n")

    with pytest.raises(auditor.InputError) as error_info:
        audit_detections(tmp_path, build_box_entries(CAR_XYWH), groups=groups_path)

    assert error_info.value.subject == str(groups_path)


def test_audit_rejects_group_column_named_after_builtin_attribute(tmp_path):
    groups_path = write_text(tmp_path / "groups.csv", "image,size\n0.jpg,small\n1.jpg,large\n")

    with pytest.raises(auditor.InputError, match="'size'"):
        audit_detections(tmp_path, build_box_entries(CAR_XYWH), groups=groups_path)


def test_check_slices_keeps_skipped_column_in_uniform_sample():
    context = build_context(TaskType.DETECTION, [0] * 50, [0] * 50, [0.9] * 50)
    groups = {"patient": {f"{image_index}.jpg": f"p{image_index}" for image_index in range(50)}}

    result = check_slices(replace(context, groups=groups))

    assert result.skipped_attributes == (("patient", 50),)
    assert not result.is_conclusive
