import pytest
from msgspec.structs import replace
from support.markup_audit import run_markup_audit

from auditor.reports.records.record import Section
from auditor.reports.renderers.html import render_page


@pytest.fixture(scope="session")
def markup_audit(scenes, tmp_path_factory):
    """Shared between tests, which must not modify its output."""
    return run_markup_audit(scenes, tmp_path_factory.mktemp("markup-audit"))


@pytest.fixture
def markup_page_path(markup_audit):
    return markup_audit.output_directory / "report.html"


@pytest.fixture
def write_block_page(markup_audit, tmp_path):
    """Writes a report whose only section has the given blocks, and returns its path."""

    def write_page(*blocks, read_image=bytes):
        record = replace(markup_audit.record, sections=(Section("x", "", "", blocks),), findings=(), explorer=None)
        path = tmp_path / "page.html"
        path.write_text(render_page(record, read_image), "utf-8")
        return path

    return write_page
