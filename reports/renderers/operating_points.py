"""Selects the points of an operating curve that a page needs. Targets are in thousandths, so that ties are exact."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from auditor.core.arrays import Ints
from auditor.reports.records.blocks import Cell, Column, Line, LineChart, OperatingCurve, OperatingPoints, Table

NO_POINT = -1
_TARGET_SCALE = 1000
_DRAWN_POINT_COUNT = 100
_TABULATED_TARGETS = (800, 950)


def find_precision_points(curve: OperatingCurve, targets: Sequence[int]) -> Ints:
    """Return the index of the highest recall whose precision reaches each target, or `NO_POINT`."""
    true_positives = np.array(curve.true_positives, np.int64)
    precisions = _TARGET_SCALE * true_positives // (true_positives + np.array(curve.false_positives, np.int64))
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return np.asarray(np.searchsorted(-envelope, np.negative(targets), side="right") - 1)


def find_recall_points(curve: OperatingCurve, targets: Sequence[int]) -> Ints:
    """Return the index of the highest precision whose recall reaches each target, or `NO_POINT`.

    Of equal precisions, it is the one with the highest recall.
    """
    true_positives = np.array(curve.true_positives, np.int64)
    precisions = true_positives / (true_positives + np.array(curve.false_positives))
    later_maxima = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0)[1:]
    front = np.flatnonzero(precisions > later_maxima)
    positions = np.searchsorted(_TARGET_SCALE * true_positives[front], np.multiply(targets, curve.positive_count))
    return np.append(front, NO_POINT)[positions]


def find_best_f1_point(curve: OperatingCurve) -> int:
    """Return the first index of the highest F1, or `NO_POINT` for an empty curve."""
    true_positives = np.array(curve.true_positives)
    halved_scores = true_positives / (true_positives + np.array(curve.false_positives) + curve.positive_count)
    return int(halved_scores.argmax()) if len(halved_scores) else NO_POINT


def thin_curve(curve: OperatingCurve, target_step: int) -> OperatingCurve:
    """Keep the answer to every target that is a multiple of `target_step`, and enough points to draw the curve."""
    point_count = len(curve.thresholds)
    targets = range(0, _TARGET_SCALE + 1, target_step)
    drawn_count = min(point_count, _DRAWN_POINT_COUNT, len(targets))
    if point_count == drawn_count:
        return curve
    indexes = np.concatenate(
        [
            find_precision_points(curve, targets),
            find_recall_points(curve, targets),
            [find_best_f1_point(curve)],
            np.linspace(0, point_count - 1, drawn_count).astype(np.int64),
        ]
    )
    retained_indexes = np.setdiff1d(indexes, [NO_POINT]).tolist()
    columns = ("thresholds", "true_positives", "false_positives")
    return structs.replace(
        curve, **{name: tuple(getattr(curve, name)[index] for index in retained_indexes) for name in columns}
    )


def build_operating_data(block: OperatingPoints, target_step: int, max_curve_count: int) -> dict[str, object]:
    """Return the data that `operating_points.js` reads."""
    curves = [thin_curve(curve, target_step) for curve in block.curves[:max_curve_count]]
    return {"curves": curves, "imageCount": block.image_count, "targetStep": target_step}


def plot_operating_curve(curve: OperatingCurve) -> LineChart:
    """Return the precision-recall curve, for a reader without JavaScript."""
    curve = thin_curve(curve, _TARGET_SCALE // _DRAWN_POINT_COUNT)
    counts = zip(curve.true_positives, curve.false_positives, strict=True)
    points = tuple((true / curve.positive_count, true / (true + false)) for true, false in counts)
    title = curve.class_name or "All classes"
    return LineChart(title=title, x_label=f"Recall ({title})", y_label="Precision", lines=(Line(title, points),))


def tabulate_operating_points(block: OperatingPoints, max_row_count: int) -> Table:
    """Return the thresholds for a few fixed targets, for a reader without JavaScript."""
    columns = [Column("Class"), Column("Threshold of best F1"), Column("F1", "score")]
    for target in _TABULATED_TARGETS:
        columns += [Column(f"Threshold for {target / _TARGET_SCALE:.0%} precision"), Column("Recall", "share")]
    rows = []
    for curve in block.curves[:max_row_count]:
        cells: list[Cell] = [curve.class_name or "All classes", None, None]
        if (index := find_best_f1_point(curve)) != NO_POINT:
            true_count = curve.true_positives[index]
            f1 = 2 * true_count / (true_count + curve.false_positives[index] + curve.positive_count)
            cells[1:] = [str(curve.thresholds[index]), f1]
        for index in find_precision_points(curve, _TABULATED_TARGETS).tolist():
            if index == NO_POINT:
                cells += ["Not reached", None]
            else:
                cells += [str(curve.thresholds[index]), curve.true_positives[index] / curve.positive_count]
        rows.append(tuple(cells))
    return Table(title=block.title, columns=tuple(columns), rows=tuple(rows))
