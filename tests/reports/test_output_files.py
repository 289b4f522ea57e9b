"""Properties of all the files that an audit writes, and their reproduction from the record."""

import json
import shlex
from pathlib import Path

import pytest
from support.markup_audit import EXIF_CAMERA_MAKE
from support.timings import omit_latency


@pytest.fixture
def run_report(markup_audit, tmp_path, run_cli):
    def run_command(relative_path, *options):
        return run_cli(
            "report", markup_audit.output_directory / "audit.json", "--out", tmp_path / relative_path, *options
        )

    return run_command


def test_output_contains_no_absolute_path_or_exif(markup_audit):
    assert EXIF_CAMERA_MAKE.encode() in next(markup_audit.input_directory.glob("*.jpg")).read_bytes()
    paths = [path for path in markup_audit.output_directory.rglob("*") if path.is_file()]

    assert {".jpg", ".html", ".json", ".csv", ".md", ".xml"} <= {path.suffix for path in paths}
    for content in map(Path.read_bytes, paths):
        assert EXIF_CAMERA_MAKE.encode() not in content
        assert markup_audit.input_directory.name.encode() not in content


def test_recorded_command_reproduces_metrics_without_images(markup_audit, run_cli, monkeypatch):
    monkeypatch.chdir(markup_audit.input_directory)

    result = run_cli(*shlex.split(markup_audit.record.provenance.command)[1:], "--no-photos")

    assert result.returncode == 1
    assert omit_latency(json.loads(Path("repeat/audit.json").read_text("utf-8"))["metrics"]) == omit_latency(
        markup_audit.record.metrics
    )
    assert {path.suffix for path in Path("repeat/audit-pictures").iterdir()} <= {".png"}
    assert "image/jpeg" not in Path("repeat/report.html").read_text("utf-8")


@pytest.mark.parametrize("relative_path", ["model-card.md", "junit.xml", "audit-tables/errors.csv"])
def test_report_reproduces_and_overwrites_export(markup_audit, run_report, tmp_path, relative_path):
    for _ in range(2):
        assert run_report(relative_path).returncode == 0
        assert (tmp_path / relative_path).read_bytes() == (markup_audit.output_directory / relative_path).read_bytes()


def test_report_lists_table_ids_for_unknown_table(run_report):
    result = run_report("a.csv", "--table", "none")

    assert result.returncode == 2
    assert "every-class" in result.stderr


def test_report_can_exclude_images(markup_audit, run_report, tmp_path):
    assert run_report("page.html", "--no-photos").returncode == 0

    assert "image/jpeg" in (markup_audit.output_directory / "report.html").read_text("utf-8")
    assert "image/jpeg" not in (tmp_path / "page.html").read_text("utf-8")
