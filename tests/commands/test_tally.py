"""Blind rating, from the rating page to `tally`."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest
from msgspec import structs
from selenium.webdriver import Keys
from support.model_variants import write_detector_variants

import auditor
from auditor.reports.records.compare import CompareRecord

MARKUP = "<img src=x onerror=alert(1)>"
HEADER = "rater,pair,rating\n"


class SavedComparison(NamedTuple):
    record_path: Path
    record: CompareRecord


class RatingRow(NamedTuple):
    rater: str
    pair_id: str
    rating: int


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    detectors = write_detector_variants(directory)
    annotation_path = detectors.annotation_path
    annotation_path.write_text(annotation_path.read_text().replace('"cat"', json.dumps(MARKUP)))
    options = {"recipe": "yolov8", "names": [MARKUP, "dog"], "effort": "quick", "progress": False}
    record = auditor.compare(detectors.model_paths, annotation_path, directory / "output", **options)
    return SavedComparison(directory / "output" / "compare.json", record)


@pytest.fixture(scope="module")
def large_comparison(comparison, tmp_path_factory):
    """The same record, with 16 pairs from 8 images."""
    pairs = tuple(
        structs.replace(pair, id=f"{pair.id}-{copy_index}", image=f"{pair.image}-{copy_index}")
        for pair in comparison.record.trust_pairs
        for copy_index in range(4)
    )
    record = structs.replace(comparison.record, trust_pairs=pairs)
    record_path = tmp_path_factory.mktemp("large_comparison") / "compare.json"
    record_path.write_bytes(msgspec.json.encode(record))
    return SavedComparison(record_path, record)


def build_ratings(record, favored_model_id, rater="one", magnitude=2):
    return [
        RatingRow(rater, pair.id, magnitude if pair.models[1] == favored_model_id else -magnitude)
        for pair in record.trust_pairs
    ]


def write_ratings(path, rows, header=HEADER, row_template="{},{},{}\n"):
    path.write_text(header + "".join(row_template.format(*row) for row in rows), "utf-8")
    return path


@pytest.mark.parametrize("identifier", ["unbiased", "contextual", "A:", "B:"])
def test_rating_page_does_not_identify_models(comparison, identifier):
    assert identifier not in comparison.record_path.with_name("trust.html").read_text("utf-8")


def test_rating_pairs_have_balanced_sides(comparison):
    assert Counter(pair.models for pair in comparison.record.trust_pairs) == {("A", "B"): 2, ("B", "A"): 2}


def test_tally_reads_file_saved_by_rating_page(comparison, open_page, tmp_path):
    page = open_page(comparison.record_path.with_name("trust.html"))
    assert MARKUP in page.read_text("main form")
    assert not page.find_element("footer button").is_enabled()
    page.click_element(".frame")
    assert page.read_text("dialog h3").strip() in (MARKUP, "dog")
    page.press_keys(Keys.ESCAPE)
    for row in build_ratings(comparison.record, "A")[:3]:
        page.click_element(f"input[name='{row.pair_id}'][value='{row.rating}']")
    page.press_keys(Keys.TAB, Keys.TAB, Keys.TAB, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT)
    assert page.read_text("output") == "4"
    page.click_element("footer button")
    page.wait_for_download().move_into(tmp_path)

    (tally,) = auditor.tally(comparison.record_path, tmp_path)

    assert tally.first == "unbiased"
    assert tally.counts == {-2: 3, -1: 0, 0: 1, 1: 0, 2: 0}
    assert tally.raters == 1


def test_comparison_report_escapes_class_names(comparison, open_page):
    assert MARKUP in open_page(comparison.record_path.with_name("report.html")).read_text("#section-maps")


def test_tally_maps_sides_back_to_models(run_cli, large_comparison, tmp_path):
    record_path, record = large_comparison
    rows = build_ratings(record, "B") + build_ratings(record, "B", "two", 1) + build_ratings(record, "A", "three", 1)
    ratings_path = write_ratings(tmp_path / "ratings.csv", rows)

    (tally,) = auditor.tally(record_path, [ratings_path, ratings_path])

    assert tally.counts == {-2: 0, -1: 16, 0: 0, 1: 16, 2: 16}
    assert tally.mean.value == pytest.approx(2 / 3, abs=1e-6)
    assert tally.raters == 3
    assert tally.images == 8
    assert tally.preferred == "contextual"
    assert "66.7% contextual" in str(tally)
    assert str(tally) in run_cli("tally", record_path, ratings_path).stdout


@pytest.mark.parametrize(
    "build_rows",
    [
        pytest.param(lambda record: [RatingRow("one", pair.id, -2) for pair in record.trust_pairs], id="side_bias"),
        pytest.param(lambda record: build_ratings(record, "A")[:4], id="few_ratings"),
    ],
)
def test_tally_reports_no_preference_without_significance(large_comparison, tmp_path, build_rows):
    ratings_path = write_ratings(tmp_path / "ratings.csv", build_rows(large_comparison.record))

    (tally,) = auditor.tally(large_comparison.record_path, ratings_path)

    assert tally.preferred is None


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("\ufeffRater;Pair;Rating\r\n", "{};{};{},0\r\n;;\r\n"),
        ("Trust test, day 1\n\nnote\trating\tpair\trater\n", "\t{2:+}\t {1} \t{0}\n"),
        ('"rater";"pair";"rating"\n', '"{}";"{}";"{}"\nrater;pair;rating\n'),
    ],
)
def test_tally_reads_spreadsheet_dialects(comparison, tmp_path, header, row_template):
    rows = build_ratings(comparison.record, "B")
    dialect_path = write_ratings(tmp_path / "dialect.csv", rows, header, row_template)
    default_path = write_ratings(tmp_path / "default.csv", rows)

    assert auditor.tally(comparison.record_path, dialect_path) == auditor.tally(comparison.record_path, default_path)


@pytest.mark.parametrize(
    ("template", "expected_pattern"),
    [
        (HEADER + "one,{},3", "line 2 .*'3'"),
        (HEADER + "one,{},1.5", r"line 2 .*'1\.5'"),
        (HEADER + "one,{},1,5", "line 2 .*4.*3"),
        (HEADER + "one,pair-000000000000,1", "line 2 .*'pair-000000000000'"),
        (HEADER + ",{},1", "line 2 .*rater"),
        (HEADER + "one,{0},1\none,{0},2", "line 3 .*line 2"),
        (HEADER + "one,{},", "no rating"),
        ("one,{},1", "header"),
    ],
)
def test_tally_rejects_invalid_ratings(run_cli, comparison, tmp_path, template, expected_pattern):
    ratings_path = tmp_path / "ratings.csv"
    ratings_path.write_text(template.format(comparison.record.trust_pairs[0].id))

    result = run_cli("tally", comparison.record_path, ratings_path)

    assert result.returncode == 2
    assert re.search(expected_pattern, result.stderr)
