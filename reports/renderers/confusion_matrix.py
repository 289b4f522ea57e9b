"""Prepares a confusion matrix for a page, which shows a window of its classes at a time."""

from collections import Counter

import msgspec

from auditor.reports.records.blocks import ConfusionMatrix
from auditor.reports.records.explorer import NO_INDEX
from auditor.reports.renderers.explorer_links import ExplorerLinks

WINDOW_CLASS_COUNT = 20


class MatrixLayout(msgspec.Struct, frozen=True, rename="camel"):
    """Classes are indexes into `class_names`, and the background is `NO_INDEX`."""

    class_names: tuple[str, ...]
    background_label: str
    class_order: list[int]
    """The classes that have an entry. If they exceed one window, the most confused come first."""
    cells: list[tuple[int, int, int]]
    """Ground truth, prediction and count, in descending order of count."""
    omitted_cell_count: int
    row_totals: dict[int, int]
    column_totals: dict[int, int]
    explorer_indexes: list[int | None] | None
    """The explorer's index of each class. None if the page has no explorer."""
    window_class_count: int = WINDOW_CLASS_COUNT

    def get_window_counts(self) -> dict[tuple[int, int], int]:
        classes = {NO_INDEX, *self.class_order[: self.window_class_count]}
        return {(row, column): count for row, column, count in self.cells if {row, column} <= classes}


def lay_out_matrix(matrix: ConfusionMatrix, links: ExplorerLinks | None, max_cell_count: int) -> MatrixLayout:
    """The totals include the smallest cells, which `max_cell_count` omits."""
    cells = [
        (NO_INDEX if row is None else row, NO_INDEX if column is None else column, count)
        for row, column, count in sorted(matrix.cells, key=lambda cell: -cell[2])
    ]
    row_totals = Counter[int]()
    column_totals = Counter[int]()
    for row, column, count in cells:
        row_totals[row] += count
        column_totals[column] += count
    ranked_cells = sorted(cells, key=lambda cell: (cell[0] == cell[1], NO_INDEX in cell[:2]))
    class_order = list(dict.fromkeys(index for cell in ranked_cells for index in cell[:2] if index != NO_INDEX))
    return MatrixLayout(
        matrix.class_names,
        matrix.background_label,
        class_order if len(class_order) > WINDOW_CLASS_COUNT else sorted(class_order),
        cells[:max_cell_count],
        max(len(cells) - max_cell_count, 0),
        dict(row_totals),
        dict(column_totals),
        links.find_class_indexes(matrix.class_names) if links else None,
    )
