"""Records with an error explorer of any size, which need no audit."""

import io
from collections import Counter

import numpy as np
from PIL import Image

from auditor.core.estimate import Estimate
from auditor.reports.records.blocks import Bar, BarChart, Column, ConfusionMatrix, ErrorSubset, Table
from auditor.reports.records.explorer import (
    NO_INDEX,
    EntryColumns,
    ErrorExplorer,
    ImageColumns,
    ImageTile,
    ShapeColumns,
)
from auditor.reports.records.record import Section

SLICE_TITLE = "Even images"


def encode_noise_jpeg(side):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)).save(buffer, "JPEG")
    return buffer.getvalue()


def build_random_explorer(error_count, class_count, tile_count):
    """Return an explorer of a detector with five errors in each image. The first `tile_count` images have a tile."""
    rng = np.random.default_rng(0)
    image_count = error_count // 5
    true_classes = rng.integers(class_count + 1, size=error_count)
    predicted_classes = (true_classes + rng.integers(1, min(class_count, 20), size=error_count)) % (class_count + 1)
    corners_xy = rng.uniform(0, 400, (error_count, 2)).round(1)
    rows = list(range(error_count))
    no_indexes = [NO_INDEX] * error_count
    return ErrorExplorer(
        introduction="",
        class_names=tuple(f"class {index}" for index in range(class_count)),
        kinds=(),
        images=ImageColumns(
            names=tuple(f"{rng.bytes(8).hex()}.jpg" for _ in range(image_count)),
            widths=[640] * image_count,
            heights=[480] * image_count,
            digests=[""] * image_count,
            tiles={index: (ImageTile(f"{index}.jpg", (0, 0, 640, 480)),) for index in range(tile_count)},
        ),
        shapes=ShapeColumns([0] * error_count, np.hstack([corners_xy, corners_xy + 60]).ravel().tolist()),
        entries=EntryColumns(
            image_indexes=[row % image_count for row in rows],
            true_class_indexes=(true_classes - 1).tolist(),
            predicted_class_indexes=(predicted_classes - 1).tolist(),
            scores=rng.random(error_count).round(4).tolist(),
            error_type_indexes=no_indexes,
            cause_indexes=no_indexes,
            item_indexes=no_indexes,
            true_shape_indexes=rows,
            predicted_shape_indexes=no_indexes,
        ),
    )


def count_cells(explorer):
    return Counter(zip(explorer.entries.true_class_indexes, explorer.entries.predicted_class_indexes, strict=True))


def build_linked_section(explorer):
    """Return a section with the confusion matrix of `explorer`, a table of its classes and one slice."""
    cells = tuple(
        (None if row == NO_INDEX else row, None if column == NO_INDEX else column, count)
        for (row, column), count in count_cells(explorer).items()
    )
    columns = (Column("Class", facet="class"), *(Column(f"Metric {index}", "score") for index in range(5)))
    rows = tuple((name, *[Estimate(0.5, 0.25, 0.75)] * 5) for name in explorer.class_names)
    subset = ErrorSubset(SLICE_TITLE, image_indexes=tuple(range(0, len(explorer.images.names), 2)))
    blocks = (
        ConfusionMatrix(title="Matrix", class_names=explorer.class_names, cells=cells),
        Table(id="every-class", title="Classes", columns=columns, rows=rows),
        BarChart(title="Slices", bars=(Bar(SLICE_TITLE, Estimate(0.5), errors=subset),)),
    )
    return Section("accuracy", "Accuracy", "", blocks)
