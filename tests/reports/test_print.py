"""The PDF that each browser prints."""

import ctypes
import io
import math

import numpy as np
import pypdfium2
from PIL import Image
from selenium.webdriver import Keys

from auditor.reports.records.blocks import Column, Example, ExampleGallery, ImageReference, Panel, Table

LONG_ENTRY = " ".join(f"word{index}" for index in range(40))


def read_pdf_text(pdf):
    return "".join("".join(page.get_textpage().get_text_range().split()) for page in pypdfium2.PdfDocument(pdf))


def find_min_font_size(pdf):
    """Return the size in points of the smallest visible character, after every transform."""
    sizes = []
    matrix = pypdfium2.raw.FS_MATRIX()
    for page in pypdfium2.PdfDocument(pdf):
        text_page = page.get_textpage()
        for index in range(text_page.count_chars()):
            if not chr(pypdfium2.raw.FPDFText_GetUnicode(text_page, index)).isspace():
                pypdfium2.raw.FPDFText_GetMatrix(text_page, index, ctypes.byref(matrix))
                sizes.append(pypdfium2.raw.FPDFText_GetFontSize(text_page, index) * math.hypot(matrix.c, matrix.d))
    return min(sizes)


def test_print_has_8_point_text_and_whole_sign_off(demo_audit, open_page):
    output_directory, record = demo_audit
    page = open_page(output_directory / "report.html")
    page.click_element(".sign-off .controls button")
    page.press_keys(f"name {LONG_ENTRY}")
    page.find_element(".conditions div").send_keys(f"conditions {LONG_ENTRY}")

    pdf = page.print_pdf()

    text = read_pdf_text(pdf)
    assert find_min_font_size(pdf) >= 8
    for expected in (f"name {LONG_ENTRY}", f"conditions {LONG_ENTRY}", "Signer 3", record.findings[0].id):
        assert expected.replace(" ", "") in text
    assert "Addasigner" not in text


def test_print_shows_hidden_overlay_and_every_row(write_block_page, open_page):
    buffer = io.BytesIO()
    Image.new("L", (8, 8), 255).save(buffer, "PNG")
    panel = Panel("", ImageReference(None, 400, 300), overlay="overlay.png")
    gallery = ExampleGallery(title="", examples=(Example("", "", "", (panel,)),))
    table = Table(title="", columns=(Column("Name"),), rows=tuple((f"row{index}",) for index in range(205)))
    page = open_page(write_block_page(gallery, table, read_image=lambda _: buffer.getvalue()))
    page.find_element("main .opacity-control input").send_keys(Keys.HOME)

    pdf = page.print_pdf()

    pixels = np.vstack([page.render(0.25, rev_byteorder=True).to_numpy() for page in pypdfium2.PdfDocument(pdf)])
    is_yellow = (pixels[..., :2] > 180).all(axis=-1) & (pixels[..., 2] < 130)
    assert is_yellow.sum() > 1000
    assert "row204" in read_pdf_text(pdf)
