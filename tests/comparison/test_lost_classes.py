import pytest
from support.synthetic_audits import build_box_entries, build_coco_document, write_json

import auditor

CLASS_NAMES = [f"class {index}" for index in range(12)]
IMAGE_COUNTS = [20] * 10 + [3, 1]


def find_lost_class_findings(directory, edit_entry):
    """Compare a perfect results file with one whose entries are passed through `edit_entry`, which may drop them."""
    entries = [
        entry
        for index, count in enumerate(IMAGE_COUNTS)
        for entry in build_box_entries([50 * index, 0, 40, 40], index + 1, 0.9, range(count))
    ]
    data_path = write_json(directory / "labels.json", build_coco_document(entries, CLASS_NAMES, image_count=20))
    edited_entries = list(filter(None, map(edit_entry, entries)))
    paths = [write_json(directory / "old.json", entries), write_json(directory / "new.json", edited_entries)]
    record = auditor.compare(paths, data_path, directory / "output", progress=False)
    return [finding for finding in record.findings if finding.code == "lost_classes"]


@pytest.mark.parametrize("lost_indexes", [[0], [10], [*range(8), 10, 11]])
@pytest.mark.parametrize("score", [None, 0.1], ids=["absent", "below threshold"])
def test_lost_classes_are_major_and_all_named(tmp_path, lost_indexes, score):
    def edit_entry(entry):
        return (score and entry | {"score": score}) if entry["category_id"] - 1 in lost_indexes else entry

    (finding,) = find_lost_class_findings(tmp_path, edit_entry)

    assert finding.severity == "major"
    assert finding.evidence.classes == tuple(CLASS_NAMES[index] for index in lost_indexes)
    assert all(f"{name} (" in finding.detail for name in finding.evidence.classes)


def test_rare_class_is_not_lost_if_other_classes_flip_as_often(tmp_path):
    assert not find_lost_class_findings(tmp_path, lambda entry: entry["image_id"] >= 6 and entry)
