"""The data that `explorer_model.js` reads."""

from collections import Counter

import numpy as np

from auditor.core.arrays import Ints
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.explorer import NO_INDEX
from auditor.reports.renderers.explorer_links import ExplorerLinks
from auditor.reports.renderers.images import ImageEmbedder


def build_explorer_data(
    links: ExplorerLinks, image_embedder: ImageEmbedder | None, max_entry_count: int | None
) -> dict[str, object]:
    """Return the listed entries, with only the images and shapes that they use, and the counts of the others.

    Args:
        links: Every link of the page must have been built.
        image_embedder: None omits the images.
        max_entry_count: The number of entries to list, or None for all. Those in saved images come first.
    """
    index = links.index
    explorer = index.explorer
    entries = explorer.entries
    images = explorer.images
    has_tiles = np.isin(index.image_indexes, list(images.tiles))
    all_rows = np.lexsort((~index.is_error, ~has_tiles))
    rows = all_rows[:max_entry_count]
    cited_images = [image for subset in links.subsets.values() for image in index.find_images(subset.cited_names)]
    image_indexes = np.union1d(index.image_indexes[rows], np.array(cited_images, np.int64))
    entry_shapes = np.array([entries.true_shape_indexes, entries.predicted_shape_indexes], np.int64)[:, rows]
    shape_indexes = np.setdiff1d(entry_shapes, [NO_INDEX])
    true_shapes, predicted_shapes = np.where(
        entry_shapes == NO_INDEX, NO_INDEX, shape_indexes.searchsorted(entry_shapes)
    )
    position_by_row = np.full(len(all_rows), NO_INDEX)
    position_by_row[rows] = np.arange(len(rows))
    unlisted_counts = _count_entries(index, all_rows[len(rows) :])
    for class_index, count in explorer.omitted_true_positives.items():
        unlisted_counts[class_index, class_index, NO_INDEX, NO_INDEX] += count
    return {
        "classNames": explorer.class_names,
        "kinds": explorer.kinds,
        "images": [
            (
                images.names[image],
                images.widths[image],
                images.heights[image],
                [(image_embedder.register_tile(tile.path), *tile.box_xyxy) for tile in images.tiles.get(image, ())]
                if image_embedder
                else [],
            )
            for image in image_indexes.tolist()
        ],
        "shapes": {
            "classes": np.array(explorer.shapes.class_indexes, np.int64)[shape_indexes].tolist(),
            "boxes": np.reshape(explorer.shapes.boxes_xyxy, (-1, 4))[shape_indexes].round().astype(int).tolist(),
            "polygons": {
                position: polygons
                for position, shape in enumerate(shape_indexes.tolist())
                if (polygons := explorer.shapes.polygons.get(shape))
            },
        },
        "entries": {
            "images": image_indexes.searchsorted(index.image_indexes[rows]).tolist(),
            "trueClasses": index.true_class_indexes[rows].tolist(),
            "predictedClasses": index.predicted_class_indexes[rows].tolist(),
            "errorTypes": index.error_type_indexes[rows].tolist(),
            "causes": index.cause_indexes[rows].tolist(),
            "scores": np.array(entries.scores)[rows].tolist(),
            "trueShapes": true_shapes.tolist(),
            "predictedShapes": predicted_shapes.tolist(),
        },
        "unlisted": [(*key, count) for key, count in unlisted_counts.items()],
        "subsets": {
            subset_id: {
                "title": subset.title,
                "total": len(subset.rows),
                "rowDeltas": np.diff(np.setdiff1d(position_by_row[subset.rows], [NO_INDEX]), prepend=0).tolist(),
                "citedImages": image_indexes.searchsorted(index.find_images(subset.cited_names)).tolist(),
                "unknownNames": [name for name in subset.cited_names if not index.find_images([name])],
                "showsCitedImages": subset.shows_cited_images,
                "classes": index.find_classes(subset.class_names),
            }
            for subset_id, subset in links.subsets.items()
        },
    }


def _count_entries(index: EntryIndex, rows: Ints) -> Counter[tuple[int, ...]]:
    columns = (index.true_class_indexes, index.predicted_class_indexes, index.error_type_indexes, index.cause_indexes)
    return Counter(zip(*(column[rows].tolist() for column in columns), strict=True))
