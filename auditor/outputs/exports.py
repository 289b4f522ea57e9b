"""Exports a record as a model card, JUnit XML or CSV. A format is identified by its file suffix."""

from pathlib import Path

from auditor.core.files import SIGNATURE
from auditor.reports.records.audit import AuditRecord
from auditor.reports.records.record import Record
from auditor.reports.renderers.csv import collect_tables, render_csv
from auditor.reports.renderers.junit import HEADER_BY_COMMAND, render_junit_xml
from auditor.reports.renderers.markdown import render_model_card

JUNIT_FILE_NAME = "junit.xml"
_AUDIT_TABLE_IDS = ("metrics", "findings", "every-class", "errors")
EXPORT_NAMES = ("model-card.md", *(f"audit-tables/{table_id}.csv" for table_id in _AUDIT_TABLE_IDS), JUNIT_FILE_NAME)
"""Relative to the output directory. The JUnit XML is last, so that it appears only when the result is complete."""


def get_export_format(path: Path) -> str:
    """Return `.csv`, `.md` or `.xml` for a path with that suffix in any case, and `.html` for any other."""
    suffix = path.suffix.lower()
    return suffix if suffix in (".csv", ".md", ".xml") else ".html"


def render_export(record: Record, export_format: str, table_id: str) -> str | None:
    """Render an export, or return None if `record` has no content for it.

    Args:
        record: The record of any command. Only an audit has a model card.
        export_format: `.csv`, `.md` or `.xml`.
        table_id: The table to render as CSV. Other formats ignore it.
    """
    if export_format == ".csv":
        table = collect_tables(record).get(table_id)
        return None if table is None else render_csv(table)
    if export_format == ".md":
        return f"<!-- {SIGNATURE} -->\n{render_model_card(record)}" if isinstance(record, AuditRecord) else None
    policy = getattr(record, "policy", None)
    return None if policy is None else render_junit_xml(record, policy)


def list_export_names(*, has_policy: bool) -> list[str]:
    """Return the files that `render_exports` may return for an audit, to reserve them."""
    return [name for name in EXPORT_NAMES if has_policy or name != JUNIT_FILE_NAME]


def render_exports(record: Record) -> dict[str, bytes]:
    """Render an audit's exports by file name. Another record has only the JUnit XML of its policy, if it has one."""
    names = EXPORT_NAMES if isinstance(record, AuditRecord) else (JUNIT_FILE_NAME,)
    texts = {name: render_export(record, Path(name).suffix, Path(name).stem) for name in names}
    return {name: text.encode() for name, text in texts.items() if text}


def is_junit_report(path: Path, command: str = "audit") -> bool:
    """Whether `path` starts as the JUnit XML of `command` does. That does not show that it is unmodified."""
    if (header := HEADER_BY_COMMAND.get(command)) is None:
        return False
    with path.open("rb") as file:
        return file.read(len(header)) == header.encode()
