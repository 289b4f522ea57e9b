"""The error explorer and the confusion matrix, in real browsers."""

import re
import shutil

import pytest
from msgspec.structs import replace
from selenium.webdriver import Keys
from support.explorer_records import (
    SLICE_TITLE,
    build_linked_section,
    build_random_explorer,
    count_cells,
    encode_noise_jpeg,
)
from support.markup_audit import CLASS_NAMES

import auditor
from auditor.reports.records.blocks import ConfusionMatrix
from auditor.reports.records.serialization import encode_record
from auditor.reports.renderers import html
from auditor.reports.renderers.csv import collect_tables

FOLLOW_LINKS = """[...document.querySelectorAll(arguments[0])].map(link => {
    link.click();
    const count = selector => document.querySelectorAll(selector).length;
    const total = parseInt(document.querySelector(".explorer output").value.replaceAll(",", ""));
    return [link.textContent, total, count(".card"), count(".card:has(image)")];
})"""
LOAD_CARD_IMAGES = """Promise.all([...document.querySelectorAll(".card image")].map(async element => {
    const image = Object.assign(new Image(), {src: element.getAttribute("href")});
    await image.decode();
    return image.naturalWidth;
}))"""


def read_total(page):
    return int(page.read_text(".explorer output").split()[0].replace(",", ""))


def write_large_page(record, path, error_count, class_count, tile_count):
    explorer = build_random_explorer(error_count, class_count, tile_count)
    record = replace(record, explorer=explorer, sections=(build_linked_section(explorer),), findings=(), policy=None)
    jpeg = encode_noise_jpeg(96)
    path.write_text(html.render_page(record, lambda _: jpeg), "utf-8")
    return explorer


@pytest.fixture(scope="module")
def large_page(markup_audit, tmp_path_factory):
    path = tmp_path_factory.mktemp("large-page") / "report.html"
    return path, write_large_page(markup_audit.record, path, 50_000, 1000, 2000)


def test_each_matrix_cell_opens_as_many_entries_as_it_counts(markup_audit, markup_page_path, open_page):
    blocks = [block for section in markup_audit.record.sections for block in section.blocks]
    (matrix,) = (block for block in blocks if isinstance(block, ConfusionMatrix))

    results = open_page(markup_page_path).evaluate(FOLLOW_LINKS, ".matrix td a")

    assert sorted(total for _, total, _, _ in results) == sorted(count for _, _, count in matrix.cells)
    for text, total, card_count, image_count in results:
        assert int(text) == total
        assert image_count == card_count > 0


def test_each_link_of_findings_slices_and_classes_opens_pictures(demo_audit, open_page):
    output_directory, record = demo_audit
    page = open_page(output_directory / "report.html")

    finding_results = page.evaluate(FOLLOW_LINKS, ".findings .explore")
    results = page.evaluate(FOLLOW_LINKS, ".block a[data-query]")

    assert len(finding_results) == len(record.findings)
    assert all(image_count > 0 for *_, image_count in finding_results)
    assert page.find_elements("#section-slices a[data-query]")
    assert all((image_count > 0) == (total > 0) for _, total, _, image_count in results)


def test_filters_agree_with_exported_error_table(markup_audit, markup_page_path, open_page):
    rows = collect_tables(markup_audit.record)["errors"].rows
    class_name = rows[0][-1]
    page = open_page(markup_page_path)
    assert read_total(page) == len(rows)

    page.select_option(".explorer [name=class]", CLASS_NAMES.index(class_name))
    assert read_total(page) == sum(class_name in row[-2:] for row in rows)
    page.select_option("[name=outcome]", "fn")
    assert read_total(page) == sum(row[-2] == class_name for row in rows)
    page.select_option("[name=outcome]", "fp")
    assert read_total(page) == sum(row[-1] == class_name for row in rows)

    page.find_element(".explorer [name=search]").send_keys(rows[0][2])
    expected_count = sum(row[-1] == class_name and row[2] == rows[0][2] for row in rows)
    assert page.read_texts(".card .file") == [rows[0][2]] * expected_count


def test_keyboard_leads_from_matrix_to_enlarged_error(markup_page_path, open_page):
    page = open_page(markup_page_path)
    page.find_element(".matrix a[tabindex='0']").send_keys(Keys.ARROW_RIGHT)
    cell_count = int(page.driver.switch_to.active_element.text)

    page.press_keys(Keys.ENTER)
    assert read_total(page) == cell_count
    for _ in range(12):
        if page.evaluate("document.activeElement.matches('.card .frame')"):
            break
        page.press_keys(Keys.TAB)
    page.press_keys(Keys.ENTER)

    assert page.read_texts("dialog dd")[0] == page.read_texts(".card .file")[0]
    assert page.read_texts("dialog .legend > span")[:2] == ["Ground truth", "Prediction"]
    assert page.find_elements("dialog svg image")
    assert page.find_elements("dialog svg > path.truth")


def test_report_with_images_shows_pictures_that_record_lacks(markup_audit, open_page, tmp_path):
    record = markup_audit.record
    record = replace(record, explorer=replace(record.explorer, images=replace(record.explorer.images, tiles={})))
    record_path = shutil.copytree(markup_audit.output_directory, tmp_path / "audit") / "audit.json"
    record_path.write_bytes(encode_record(record))
    page = open_page(auditor.report(record_path, tmp_path / "partial.html"))
    assert page.find_elements(".card image") == []
    assert "--images" in page.read_text(".omission")

    page = open_page(auditor.report(record_path, tmp_path / "all #1.html", images=markup_audit.input_directory))

    assert page.read_texts(".omission") == []
    assert len(page.evaluate(LOAD_CARD_IMAGES)) == len(page.find_elements(".card")) > 0


def test_large_report_has_bounded_size_and_true_totals(large_page, open_page):
    path, explorer = large_page
    counts = count_cells(explorer)

    page = open_page(path)

    assert path.stat().st_size < 15_000_000
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    assert read_total(page) == 50_000
    page.select_option(".explorer [name=class]", 999)
    assert read_total(page) == sum(count for cell, count in counts.items() if 999 in cell)
    page.select_option("[name=focus]", 999)
    row_texts = page.read_texts(".matrix tbody tr:first-child td")
    assert sum(int(text or 0) for text in row_texts[:-1]) == int(row_texts[-1])
    assert int(row_texts[-1]) == sum(count for (row, _), count in counts.items() if row == 999)


def test_counts_stay_true_if_page_lists_only_some_errors(markup_audit, open_page, monkeypatch, tmp_path):
    monkeypatch.setattr(html, "_PAGE_LIMITS", html._PAGE_LIMITS[-1:])
    explorer = write_large_page(markup_audit.record, tmp_path / "page.html", 5000, 4, 10)
    page = open_page(tmp_path / "page.html")

    assert read_total(page) == 5000
    assert re.search(r"1,000 of these 5,000, .* 50\.", page.read_text(".omission"))
    cell_totals = [total for _, total, _, _ in page.evaluate(FOLLOW_LINKS, ".matrix td a")]
    assert sorted(cell_totals) == sorted(count_cells(explorer).values())
    assert page.evaluate(FOLLOW_LINKS, ".bars a")[0][:2] == [SLICE_TITLE, 2500]
    page.select_option(".explorer [name=class]", 0)
    assert page.read_text(".explorer output").startswith("At least")
