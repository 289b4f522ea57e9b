import json

import pytest

from auditor.core.errors import DataError
from auditor.datasets.hierarchy import compute_transitive_closure, read_part_list


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("parts.txt", "# vehicles\ncar: wheel, licence plate\n\nperson -> hand\n"),
        ("parts.csv", "\ufeffcar;wheel\r\ncar;licence plate\r\nperson;hand\r\n"),
        ("parts.csv", "Our parts\nPart,Subject,Note\nwheel,car,round\nlicence plate,car\nhand,person\n"),
        ("parts.csv", "subject,part 1,part 2,note\ncar,wheel,licence plate,new\nperson,hand\n"),
        ("parts.json", '{"car": ["wheel", "licence plate"], "person": "hand"}'),
        ("parts.json", '[["car", "wheel"], ["car", "licence plate"], {"subject": "person", "part": "hand"}]'),
        ("parts.yaml", "car: [wheel, licence plate]\nperson:\n  - hand\n"),
    ],
)
def test_read_part_list_returns_same_pairs_for_every_format(tmp_path, file_name, text):
    (tmp_path / file_name).write_bytes(text.encode())

    assert read_part_list(tmp_path / file_name) == [("car", "wheel"), ("car", "licence plate"), ("person", "hand")]


def test_read_part_list_propagates_parts_to_subclasses(tmp_path):
    parts = [{"LabelName": "/m/2", "Subcategory": [{"LabelName": "/m/3"}]}]
    vehicle = {"LabelName": "/m/0", "Subcategory": [{"LabelName": "/m/1"}], "Part": parts}
    hierarchy_path = tmp_path / "hierarchy.json"
    hierarchy_path.write_text(json.dumps({"LabelName": "/m/root", "Subcategory": [vehicle]}))
    (tmp_path / "class-descriptions.csv").write_text("/m/0,Vehicle\n/m/1,Car\n/m/2,Auto part\n/m/3,Wheel\n")

    expected_pairs = {(subject, part) for subject in ("Vehicle", "Car") for part in ("Auto part", "Wheel")}
    assert set(read_part_list(hierarchy_path)) == expected_pairs


@pytest.mark.parametrize(
    ("start_labels", "edges", "expected"),
    [
        (set(), {1: {2}}, set()),
        ({1}, {}, {1}),
        ({1}, {0: {1}, 1: {2}, 2: {3}}, {1, 2, 3}),
        ({1}, {1: {2}, 2: {1}}, {1, 2}),
    ],
)
def test_compute_transitive_closure_returns_reachable_labels(start_labels, edges, expected):
    assert compute_transitive_closure(start_labels, edges) == expected


def test_read_part_list_rejects_pair_above_header(tmp_path):
    (tmp_path / "parts.csv").write_text("bus,wheel\nsubject,part\ncar,wheel\n")

    with pytest.raises(DataError, match="line 1"):
        read_part_list(tmp_path / "parts.csv")
