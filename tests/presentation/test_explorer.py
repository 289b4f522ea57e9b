"""The explorer's entries, and the choice and encoding of its images."""

import dataclasses
import json
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from support.evaluations import StubModel, build_predictions
from support.explorer_records import build_linked_section, build_random_explorer
from support.synthetic_audits import build_box_entries, build_coco_document, run_quick_audit, write_json

import auditor
from auditor.core.errors import DataError
from auditor.core.model import TaskType
from auditor.evaluation.factory import build_evaluation
from auditor.presentation.explorer import building, entries
from auditor.presentation.explorer.selection import rank_images
from auditor.reports.records.blocks import ErrorSubset
from auditor.reports.records.entry_index import EntryIndex
from tests.support.random_evaluations import draw_evaluation

IMAGE_COUNT = 12
SMALL_XYWH = [1500, 900, 20, 20]


@pytest.fixture
def audit_undetected_objects(tmp_path):
    """Audits large images that each have one small undetected object."""
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    for image_id in range(IMAGE_COUNT):
        image = Image.fromarray(rng.integers(0, 256, (40, 40, 3), np.uint8)).resize((1600, 1600))
        image.save(tmp_path / "images" / f"{image_id}.jpg")
    detections = build_box_entries([100, 100, 400, 400], image_ids=range(IMAGE_COUNT))
    annotations = detections + build_box_entries(SMALL_XYWH, image_ids=range(IMAGE_COUNT))
    document = build_coco_document(annotations, ["car"], side=1600, image_count=IMAGE_COUNT)
    paths = write_json(tmp_path / "results.json", detections), write_json(tmp_path / "labels.json", document)
    return lambda **options: run_quick_audit(tmp_path, *paths, checks="errors", threshold=0.5, **options)


@pytest.mark.parametrize("task_type", list(TaskType))
def test_entries_equal_confusion_matrix_and_incorrect_items(task_type, monkeypatch):
    monkeypatch.setattr(entries, "MAX_TRUE_POSITIVE_COUNT", 10)
    evaluation = draw_evaluation(task_type)
    rows, columns, counts = evaluation.outcomes.count_cells()
    items = evaluation.item_outcomes
    item_indexes = np.flatnonzero(~items.is_correct)[::2]

    explorer = entries.build_explorer_tables(evaluation).explorer

    index = EntryIndex(explorer)
    actual = Counter(zip(index.true_class_indexes, index.predicted_class_indexes, strict=True))
    actual.update({(class_index, class_index): count for class_index, count in explorer.omitted_true_positives.items()})
    assert actual == dict(zip(zip(rows, columns, strict=True), counts, strict=True))
    selected_rows = index.select_errors(ErrorSubset(item_indexes=tuple(item_indexes.tolist())))
    assert sorted(index.image_indexes[selected_rows]) == sorted(items.image_indexes[item_indexes])
    assert sorted(index.true_class_indexes[selected_rows]) == sorted(items.class_indexes[item_indexes])


@pytest.mark.parametrize("task_type", list(TaskType))
def test_explorer_has_images_and_no_entries_without_labels(task_type):
    predictions = build_predictions(task_type, [None, None], [0, 1], [0.9, 0.9])
    dataset = dataclasses.replace(predictions.dataset, class_names=(), category_ids=())
    evaluation = build_evaluation(dataclasses.replace(predictions, dataset=dataset), StubModel(task_type), None)

    explorer = entries.build_explorer_tables(evaluation).explorer

    assert explorer.images.names == ("0.jpg", "1.jpg")
    assert explorer.entries.image_indexes == []


def test_rank_images_covers_every_matrix_cell_and_cited_image_first(demo_audit):
    explorer = build_random_explorer(5000, 12, 0)
    finding = demo_audit[1].findings[0]
    finding = replace(finding, evidence=replace(finding.evidence, images=explorer.images.names[-2:], errors=None))
    record = replace(demo_audit[1], findings=(finding,), sections=(build_linked_section(explorer),))
    index = EntryIndex(explorer)
    cells = np.column_stack([index.true_class_indexes, index.predicted_class_indexes])

    ranking = rank_images(index, record, 1000)

    is_shown = np.isin(index.image_indexes, ranking.image_indexes[: ranking.required_count])
    assert ranking.image_indexes[:2] == [998, 999]
    assert ranking.required_count < 100
    assert np.array_equal(np.unique(cells[is_shown], axis=0), np.unique(cells, axis=0))


def test_tiles_fit_budget_and_show_small_objects_at_full_resolution(audit_undetected_objects, monkeypatch, tmp_path):
    monkeypatch.setattr(building, "_IMAGE_BYTE_BUDGET", 120_000)
    monkeypatch.setattr(building, "_MIN_TILE_BYTE_BUDGET", 0)

    tiles = audit_undetected_objects().explorer.images.tiles

    assert len(tiles) == IMAGE_COUNT
    assert sum(path.stat().st_size for path in (tmp_path / "output/audit-pictures").iterdir()) < 1.05 * 120_000
    for _, detail in tiles.values():
        left, top, right, bottom = detail.box_xyxy
        assert left < SMALL_XYWH[0] < right and top < SMALL_XYWH[1] < bottom
        assert Image.open(tmp_path / "output" / detail.path).size == (right - left, bottom - top)


def test_audit_without_photos_keeps_errors_and_writes_no_picture(audit_undetected_objects, tmp_path):
    record = audit_undetected_objects(photos=False)

    assert EntryIndex(record.explorer).is_error.sum() == IMAGE_COUNT
    assert list((tmp_path / "output").rglob("*.jpg")) == []
    assert "data:image/jpeg" not in (tmp_path / "output/report.html").read_text("utf-8")


def test_report_with_images_uses_only_audited_files(audit_undetected_objects, tmp_path):
    audit_undetected_objects(photos=False)
    record_path = tmp_path / "output/audit.json"
    (tmp_path / "other").mkdir()
    Image.new("RGB", (1600, 1600)).save(tmp_path / "other/0.jpg")

    with pytest.raises(DataError):
        auditor.report(record_path, tmp_path / "output/all.html", images=tmp_path / "other")
    page_path = auditor.report(record_path, tmp_path / "output/all.html", images=tmp_path)

    urls = json.loads(page_path.read_text("utf-8").partition('id="tile-urls">')[2].partition("<")[0])
    assert len(list((tmp_path / "output/all-images").iterdir())) == IMAGE_COUNT
    assert all(np.std(Image.open(tmp_path / "output" / url)) > 0 for url in urls.values())
