"""Adds the error explorer to an audit's record."""

import math
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from auditor.evaluation.base import Evaluation
from auditor.presentation.explorer.entries import add_polygons, build_explorer_tables
from auditor.presentation.explorer.selection import rank_images
from auditor.presentation.explorer.tiles import PREFERRED_IMAGE_COUNT, encode_tiles
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.explorer import ErrorExplorer
from auditor.reports.records.record import Record

_IMAGE_BYTE_BUDGET = 9_500_000
"""For all images of the record. In base64, it leaves 2 MB of the page's 15 for text and data."""
_MIN_TILE_BYTE_BUDGET = 4_000_000
_MAX_IMAGE_COUNT = 3000


def add_explorer[RecordType: Record](record: RecordType, evaluation: Evaluation, figures: FigureBuilder) -> RecordType:
    """Return `record` with its explorer. Call it last, since the images are chosen for the record's links."""
    tables = build_explorer_tables(evaluation)
    index = EntryIndex(tables.explorer)
    ranking = rank_images(index, record, _MAX_IMAGE_COUNT)
    if not ranking.image_indexes:
        return record
    images = tables.explorer.images
    if figures.include_images:
        files = evaluation.predictions.images
        paths = {image_index: file.path for image_index in ranking.image_indexes if (file := files[image_index])}
        byte_budget = max(_IMAGE_BYTE_BUDGET - sum(map(len, figures.files.values())), _MIN_TILE_BYTE_BUDGET)
        planned_count = min(max(ranking.required_count, PREFERRED_IMAGE_COUNT), ranking.relevant_count)
        images = encode_tiles(index, paths, figures, byte_budget, planned_count)
    shapes = add_polygons(tables, evaluation, ranking.image_indexes)
    return structs.replace(record, explorer=structs.replace(tables.explorer, images=images, shapes=shapes))


def add_all_tiles(explorer: ErrorExplorer, paths: Mapping[int, Path], figures: FigureBuilder) -> ErrorExplorer:
    """Return `explorer` with tiles of full size for all of `paths`, which is by image index."""
    images = encode_tiles(EntryIndex(explorer), paths, figures, math.inf, len(paths))
    return structs.replace(explorer, images=structs.replace(images, tiles=explorer.images.tiles | images.tiles))
