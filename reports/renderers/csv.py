"""Looks up a record's tables by id, and renders a table as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping

from auditor.core.estimate import Estimate
from auditor.reports.records.audit import AuditRecord
from auditor.reports.records.blocks import Cell, Column, Table
from auditor.reports.records.labels import LabelsRecord
from auditor.reports.records.record import SCHEMA_VERSION, Finding, Record
from auditor.reports.renderers.escaping import escape_csv_formula

_SIGNATURE_COLUMN = "onnx_audit_format"
"""The last column. CSV has no comments, so this identifies a file as our own output."""


def collect_tables(record: Record) -> dict[str, Table]:
    """Return the tables by id: `metrics` if the record has any, `findings`, then the tables of its sections.

    A repeated id gets the table's index as a suffix.
    """
    tables: dict[str, Table] = {}
    if isinstance(record, AuditRecord | LabelsRecord) and record.metrics:
        tables["metrics"] = _build_metrics_table(record.metrics, record.intervals)
    tables["findings"] = _build_findings_table(record.findings)
    for section in record.sections:
        for block in section.blocks:
            if isinstance(block, Table):
                table_id = f"{block.id}-{len(tables)}" if block.id in tables else block.id
                tables[table_id] = block
    return tables


def render_csv(table: Table) -> str:
    """Render `table`. A column that contains an `Estimate` gets additional `low` and `high` columns."""
    header: list[object] = []
    has_intervals = []
    for column_index, column in enumerate(table.columns):
        has_interval = any(isinstance(row[column_index], Estimate) for row in table.rows)
        has_intervals.append(has_interval)
        header += [column.title, f"{column.title} low", f"{column.title} high"] if has_interval else [column.title]

    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*map(escape_csv_formula, header), _SIGNATURE_COLUMN])
    for row in table.rows:
        fields = []
        for cell, has_interval in zip(row, has_intervals, strict=True):
            fields += _expand_interval(cell) if has_interval else [cell]
        writer.writerow([*map(_convert_field, fields), SCHEMA_VERSION])
    return buffer.getvalue()


def _expand_interval(cell: Cell) -> list[Cell]:
    return [cell.value, cell.low, cell.high] if isinstance(cell, Estimate) else [cell, None, None]


def _convert_field(field: Cell) -> object:
    return int(field) if isinstance(field, float) and field.is_integer() else escape_csv_formula(field)


def _build_metrics_table(metrics: Mapping[str, float], intervals: Mapping[str, tuple[float, float]]) -> Table:
    rows = []
    for key, value in metrics.items():
        low, high = intervals.get(key, (None, None))
        rows.append((key, value, low, high))
    return _build_table("metrics", "metric value low high", rows)


def _build_findings_table(findings: Iterable[Finding]) -> Table:
    rows = (
        (
            finding.severity,
            finding.check,
            finding.title,
            finding.detail,
            finding.advice,
            finding.evidence.measure,
            finding.evidence.estimate.value,
            finding.evidence.estimate.low,
            finding.evidence.estimate.high,
            finding.evidence.count,
            finding.evidence.counted,
            finding.id,
        )
        for finding in findings
    )
    column_titles = "severity check title detail advice measure value low high count counted id"
    return _build_table("findings", column_titles, rows)


def _build_table(table_id: str, column_titles: str, rows: Iterable[tuple[Cell, ...]]) -> Table:
    return Table(id=table_id, title=table_id, columns=tuple(map(Column, column_titles.split())), rows=tuple(rows))
