"""Ranks the images by how much the links of a report need them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Ints
from auditor.reports.records.entry_index import EntryIndex, iterate_subsets
from auditor.reports.records.explorer import NO_INDEX
from auditor.reports.records.record import Record

_REQUIRED_EVIDENCE_COUNT = 4
"""Of the images that a finding names."""
_MAX_ROUND_COUNT = 24
"""Each round gives every link one more image. Any further images follow in the order of their errors."""
_TRUE_POSITIVE_ROUND_COUNT = 4
_MIN_IMAGE_COUNT = 200
"""Images without an error are added up to this count."""


class ImageRanking(NamedTuple):
    image_indexes: list[int]
    required_count: int
    """The number of leading images that give every link an image."""
    relevant_count: int
    """The number of leading images that a link needs or that have an error. The others fill any unused budget."""


def rank_images(index: EntryIndex, record: Record, max_count: int) -> ImageRanking:
    """Serve the findings first, then the slices, error types and classes, then the matrix cells, the largest first."""
    evidence_lists = [index.find_images(finding.evidence.images) for finding in record.findings]
    error_queues = evidence_lists + [_list_images(index, rows) for rows in _iterate_error_links(index, record)]
    true_positive_rows = np.flatnonzero(~index.is_error)
    true_positive_queues = [
        _list_images(index, rows)[:_TRUE_POSITIVE_ROUND_COUNT]
        for rows in _group_rows(true_positive_rows, index.true_class_indexes[true_positive_rows])
    ]
    selected = dict.fromkeys(image for images in evidence_lists for image in images[:_REQUIRED_EVIDENCE_COUNT])
    required_count = 0
    for round_number in range(1, _MAX_ROUND_COUNT + 1):
        for queue in (*error_queues, *true_positive_queues):
            if len(selected) < max_count and sum(image in selected for image in queue) < round_number:
                selected |= dict.fromkeys([image for image in queue if image not in selected][:1])
        required_count = required_count or len(selected)
    selected |= dict.fromkeys(index.image_indexes[index.is_error].tolist())
    relevant_count = min(len(selected), max_count)
    selected |= dict.fromkeys(index.image_indexes.tolist())
    image_count = min(max(relevant_count, _MIN_IMAGE_COUNT), max_count)
    return ImageRanking(list(selected)[:image_count], min(required_count, max_count), relevant_count)


def _iterate_error_links(index: EntryIndex, record: Record) -> Iterator[Ints]:
    yield from map(index.select_finding_errors, record.findings)
    yield from map(index.select_errors, iterate_subsets(record.sections))
    rows = np.flatnonzero(index.is_error)
    true_classes = index.true_class_indexes[rows]
    predicted_classes = index.predicted_class_indexes[rows]
    cell_keys = (true_classes + 1) * (len(index.explorer.class_names) + 1) + predicted_classes + 1
    for keys in (index.error_type_indexes[rows], index.cause_indexes[rows], true_classes, predicted_classes, cell_keys):
        yield from _group_rows(rows[keys != NO_INDEX], keys[keys != NO_INDEX])


def _group_rows(rows: Ints, keys: Ints) -> list[Ints]:
    """Split `rows` by `keys`, which is parallel to it. The largest group comes first."""
    order = np.argsort(keys, kind="stable")
    return sorted(np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1), key=len, reverse=True)


def _list_images(index: EntryIndex, rows: Ints) -> list[int]:
    return list(dict.fromkeys(index.image_indexes[rows].tolist()))[:_MAX_ROUND_COUNT]
