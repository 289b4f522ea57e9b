"""Decides the widths of blocks, and what each column of a table shows."""

from collections.abc import Sequence
from typing import NamedTuple

from auditor.core.estimate import Estimate
from auditor.reports.records.blocks import AnyBlock, ConfusionMatrix, ExampleGallery, OperatingPoints, Table
from auditor.reports.renderers.formatting import AxisLimits, compute_estimate_limits

MAX_UNSCROLLED_ROW_COUNT = 14
_MAX_NARROW_COLUMN_COUNT = 3
_MAX_INLINE_INTERVAL_COUNT = 2
_MAX_INLINE_CELL_COUNT = 8
"""Of the values and intervals in a row."""


class BlockLayout(NamedTuple):
    block: AnyBlock
    is_wide: bool
    """Whether the block spans both grid columns."""


class TableLayout(NamedTuple):
    interval_columns: list[int]
    is_stacked: bool
    """Whether each interval is below its value, for lack of width."""
    bar_limits: dict[int, AxisLimits]
    """By column index, for the one column that is also drawn as bars, if any."""


def lay_out_blocks(blocks: Sequence[AnyBlock]) -> list[BlockLayout]:
    """Arrange the narrow blocks in pairs. An unpaired last one becomes wide."""
    narrow_indexes = [block_index for block_index, block in enumerate(blocks) if not _requires_full_width(block)]
    if len(narrow_indexes) % 2:
        narrow_indexes.pop()
    return [BlockLayout(block, block_index not in narrow_indexes) for block_index, block in enumerate(blocks)]


def lay_out_table(table: Table) -> TableLayout:
    """A column of changes is drawn in preference to a column of scores."""
    estimates_by_column = {
        column_index: estimates
        for column_index, cells in enumerate(zip(*table.rows, strict=False))
        if column_index < len(table.columns) and (estimates := [cell for cell in cells if isinstance(cell, Estimate)])
    }
    cell_count = len(table.columns) + max(len(estimates_by_column), 1)
    is_stacked = len(estimates_by_column) > _MAX_INLINE_INTERVAL_COUNT or cell_count > _MAX_INLINE_CELL_COUNT
    bar_limits = {}
    for column_index, estimates in reversed(estimates_by_column.items()):
        limits = compute_estimate_limits(estimates)
        style = table.columns[column_index].style
        if style == "change":
            extent = max(-limits.minimum, limits.maximum)
            bar_limits = {column_index: AxisLimits(-extent, extent)}
            break
        if style in ("score", "share") and not is_stacked and limits.minimum == 0 and limits.maximum <= 1:
            bar_limits = {column_index: AxisLimits(0, 1)}
    return TableLayout(list(estimates_by_column), is_stacked, bar_limits)


def _requires_full_width(block: AnyBlock) -> bool:
    if isinstance(block, Table):
        return len(block.columns) > _MAX_NARROW_COLUMN_COUNT or len(block.rows) > MAX_UNSCROLLED_ROW_COUNT
    return isinstance(block, ExampleGallery | ConfusionMatrix | OperatingPoints)
