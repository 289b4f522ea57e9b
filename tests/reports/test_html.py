"""The HTML report as a whole, in real browsers."""

import base64
import io
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from PIL import Image
from selenium.webdriver import Keys
from support.explorer_records import encode_noise_jpeg
from support.markup_audit import CLASS_NAMES, INTENDED_USE

import auditor
from auditor.core.estimate import Estimate
from auditor.reports.records.blocks import Bar, BarChart, Column, Example, ExampleGallery, ImageReference, Panel, Table
from auditor.reports.renderers.csv import collect_tables
from auditor.reports.renderers.html import render_page

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "data" / "records" / "version-1"
GET_OPACITY = "getComputedStyle(document.querySelector(arguments[0])).opacity"


def test_first_viewport_shows_verdict_findings_and_unassessed_items(demo_audit, open_page):
    output_directory, record = demo_audit

    page = open_page(output_directory / "report.html")

    for selector in ("#verdict", ".main-findings li:first-child", "#not-assessed li:first-child"):
        assert page.find_element(selector).rect["y"] < 740
    assert record.findings[0].title in page.read_text(".main-findings")
    for item in record.not_assessed:
        assert item.reason.replace("`", "") in page.read_text("#not-assessed")
    assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1).split('?')[0]))")
    assert page.read_texts(".findings .finding-id") == [finding.id for finding in record.findings]
    assert len({finding.id for finding in record.findings}) == len(record.findings)
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0


def test_page_reads_on_narrow_screen_without_javascript(demo_audit, start_browser, browser_name):
    output_directory, record = demo_audit

    page = start_browser(browser_name, has_javascript=False).open_page(output_directory / "report.html", width=360)

    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for finding in record.findings:
        assert finding.title in page.read_text("#findings")
    assert page.read_texts("select, [type=range], button") == []
    assert len(page.read_texts("#explorer tbody tr")) == len(collect_tables(record)["errors"].rows)
    for selector in (".thumbnails svg", ".example svg", ".matrix .correct", ".operating-points-block td"):
        assert page.read_texts(selector), selector


def test_page_fits_narrow_screen(markup_page_path, open_page):
    assert open_page(markup_page_path, width=360).evaluate("document.documentElement.scrollWidth") <= 360


def test_change_bars_have_one_color_since_a_decrease_can_be_a_gain(write_block_page, open_page):
    bars = (Bar("False positives", Estimate(-0.2)), Bar("Recall", Estimate(0.1)))
    page = open_page(write_block_page(BarChart(title="", bars=bars, style="change")))

    colors = page.evaluate(
        "[...document.querySelectorAll('.bars i')].map(bar => getComputedStyle(bar).backgroundColor)"
    )

    assert colors == [colors[0]] * 2


def test_summary_renders_code_spans(markup_audit):
    record = replace(markup_audit.record, summary="`yolox` was declared.", sections=(), findings=(), explorer=None)

    page = render_page(record, bytes)

    assert "<code>yolox</code> was declared." in page


def test_table_sorts_by_value_with_empty_cells_last(write_block_page, open_page):
    rows = (
        ("a", Estimate(-0.2, -0.3, -0.1), 1200),
        ("b", None, 30),
        ("c", Estimate(0.1), 4),
        ("d", Estimate(-0.05), 5),
    )
    columns = (Column("Class"), Column("Change", "change"), Column("Count", "count"))
    page = open_page(write_block_page(Table(title="", columns=columns, rows=rows)))

    orders = []
    for column_number in (2, 2, 2, 3):
        page.click_element(f"table.data th:nth-child({column_number}) button")
        orders.append("".join(page.read_texts("table.data td:first-child")))

    assert orders == ["adcb", "cdab", "abcd", "cdba"]


def test_bar_chart_marks_zero_where_bars_start(write_block_page, open_page):
    bars = (Bar("loss", Estimate(-0.1)), Bar("gain", Estimate(0.3)))
    page = open_page(write_block_page(BarChart(title="", bars=bars, style="change", top=None)))

    loss, gain = (bar.rect for bar in page.find_elements(".track i"))
    zero_x = page.find_element(".track .zero").rect["x"]
    assert [loss["x"] + loss["width"], gain["x"]] == pytest.approx([zero_x, zero_x], abs=3)


def test_example_gallery_filters_by_class(write_block_page, open_page):
    panels = (Panel("", ImageReference(None, 4, 3)),)
    kinds = ["False negative", "Duplicate detection"]
    examples = tuple(Example("", "", "", panels, kind, name) for kind in kinds for name in CLASS_NAMES)
    page = open_page(write_block_page(ExampleGallery(title="", examples=examples)))

    page.select_option("[name=class]", CLASS_NAMES[3])

    assert page.read_texts(".example .chip") == kinds


def test_dialog_and_opacity_control_respond_to_keyboard(markup_page_path, open_page):
    page = open_page(markup_page_path)
    frame = page.find_element(".example .frame:has(.overlay)")

    frame.send_keys(Keys.ENTER)
    assert page.find_element("dialog .frame").rect["width"] > 1.5 * frame.rect["width"]
    assert page.evaluate("arguments[0].closest('.example').dataset.fileName", frame) == page.read_text("dialog dd")
    assert page.read_texts("dialog .legend .colorbar")

    first_caption = page.read_text("dialog figcaption")
    page.press_keys(Keys.ARROW_LEFT)
    assert page.read_text("dialog figcaption") != first_caption
    page.press_keys(Keys.ARROW_RIGHT, Keys.TAB, Keys.HOME)
    assert page.read_text("dialog figcaption") == first_caption
    assert page.evaluate(GET_OPACITY, "dialog .overlay") == "0"

    page.press_keys(Keys.ESCAPE)
    assert page.read_texts("dialog") == []
    assert page.driver.switch_to.active_element == frame


def test_page_escapes_names(markup_page_path, open_page):
    page = open_page(markup_page_path)

    assert page.find_elements("#x, [title=x]") == []
    assert set(CLASS_NAMES) <= set(page.read_texts("#section-accuracy td:first-child"))
    assert set(CLASS_NAMES) <= set(page.read_texts(".matrix tbody th"))
    assert page.read_text(".statement") == INTENDED_USE
    assert page.driver.title == "-a&b.onnx on my $(labels).json"


@pytest.mark.parametrize("record_type", ["audit", "compare", "explain", "labels", "remedy"])
def test_version_1_record_opens_without_script_errors(record_type, open_page, tmp_path):
    record_path = shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "records") / f"{record_type}.json"

    page = open_page(auditor.report(record_path, tmp_path / "page.html"))

    assert page.read_texts("table.data")
    assert page.find_elements("#explorer, a[data-query]") == []
    assert bool(page.find_elements("#sign-off")) == (record_type in ("audit", "compare"))


def test_render_page_downscales_images_to_stay_under_15_mb(write_block_page):
    jpeg = encode_noise_jpeg(720)
    image_count = 15_000_000 // len(jpeg)
    panels = [Panel("", ImageReference(str(image_index), 720, 720)) for image_index in range(image_count)]
    gallery = ExampleGallery(title="", examples=tuple(Example("", "", "", (panel,)) for panel in panels))

    page_path = write_block_page(gallery, read_image=lambda _: jpeg)

    encoded_images = re.findall(r"data:image/jpeg;base64,([^\"]+)", page_path.read_text("utf-8"))
    assert len(encoded_images) == image_count
    assert page_path.stat().st_size < 15_000_000
    assert 360 < Image.open(io.BytesIO(base64.b64decode(encoded_images[0]))).width < 720


def test_render_page_truncates_tables_to_stay_under_15_mb(write_block_page):
    table = Table(title="", columns=(Column("Name"),), rows=(("x" * 1000,),) * 2000)

    page_path = write_block_page(*[table] * 10)

    assert page_path.stat().st_size < 15_000_000
    assert "of 2,000 rows" in page_path.read_text("utf-8")
