"""Resolves the links of a record to entries of its error explorer."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from auditor.core.arrays import Bools, Ints
from auditor.reports.records.blocks import BarChart, ErrorSubset, ExampleGallery, Table
from auditor.reports.records.explorer import ErrorExplorer
from auditor.reports.records.record import Finding, Section


class EntryIndex:
    """The entries of `explorer` as arrays. A result of `find_` or `select_` is ordered with the clearest first."""

    def __init__(self, explorer: ErrorExplorer) -> None:
        entries = explorer.entries
        self.explorer = explorer
        self.image_indexes = np.array(entries.image_indexes, np.int64)
        self.true_class_indexes = np.array(entries.true_class_indexes, np.int64)
        self.predicted_class_indexes = np.array(entries.predicted_class_indexes, np.int64)
        self.error_type_indexes = np.array(entries.error_type_indexes, np.int64)
        self.cause_indexes = np.array(entries.cause_indexes, np.int64)
        self.is_error: Bools = self.true_class_indexes != self.predicted_class_indexes
        self._item_indexes = np.array(entries.item_indexes, np.int64)
        self._class_indexes_by_name = _group_indexes(explorer.class_names)
        self._image_indexes_by_name = _group_indexes(explorer.images.names)
        self._kind_indexes_by_title = _group_indexes(kind.title for kind in explorer.kinds)

    def find_classes(self, names: Iterable[str]) -> list[int]:
        return [index for name in names for index in self._class_indexes_by_name.get(name, ())]

    def find_images(self, names: Iterable[str]) -> list[int]:
        return [index for name in dict.fromkeys(names) for index in self._image_indexes_by_name.get(name, ())]

    def find_kinds(self, titles: Iterable[str]) -> list[int]:
        return [index for title in titles for index in self._kind_indexes_by_title.get(title, ())]

    def select_errors(self, subset: ErrorSubset) -> Ints:
        is_selected = self.is_error.copy()
        if subset.confused_class_name:
            is_selected &= np.isin(self.true_class_indexes, self.find_classes([subset.class_name]))
            is_selected &= np.isin(self.predicted_class_indexes, self.find_classes([subset.confused_class_name]))
        elif subset.class_name:
            is_selected &= self._match_classes([subset.class_name])
        if subset.kinds:
            kind_indexes = self.find_kinds(subset.kinds)
            is_selected &= np.isin(self.error_type_indexes, kind_indexes) | np.isin(self.cause_indexes, kind_indexes)
        if subset.item_indexes is not None:
            is_selected &= np.isin(self._item_indexes, subset.item_indexes)
        if subset.image_indexes is not None:
            is_selected &= np.isin(self.image_indexes, subset.image_indexes)
        return np.flatnonzero(is_selected)

    def select_finding_errors(self, finding: Finding) -> Ints:
        """Return its own subset, or else the errors of its classes, or else those in its images, or else all."""
        evidence = finding.evidence
        if evidence.errors is not None:
            return self.select_errors(evidence.errors)
        if self.find_classes(evidence.classes):
            return np.flatnonzero(self.is_error & self._match_classes(evidence.classes))
        image_indexes = tuple(self.find_images(evidence.images)) if evidence.images else None
        return self.select_errors(ErrorSubset(image_indexes=image_indexes))

    def _match_classes(self, names: Sequence[str]) -> Bools:
        indexes = self.find_classes(names)
        return np.isin(self.true_class_indexes, indexes) | np.isin(self.predicted_class_indexes, indexes)


def iterate_subsets(sections: Iterable[Section]) -> Iterator[ErrorSubset]:
    """Yield the subset of each bar, table row and example that has one."""
    for block in (block for section in sections for block in section.blocks):
        match block:
            case BarChart():
                yield from filter(None, (bar.errors for bar in block.bars))
            case Table():
                yield from filter(None, block.row_errors)
            case ExampleGallery():
                yield from filter(None, (example.errors for example in block.examples))


def _group_indexes(names: Iterable[str]) -> dict[str, list[int]]:
    indexes_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indexes_by_name.setdefault(name, []).append(index)
    return indexes_by_name
