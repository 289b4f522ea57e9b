"""The table and curves that compare the faithfulness of saliency maps with that of baselines."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from auditor.core.estimate import FaithfulnessScores
from auditor.core.text import format_count
from auditor.reports.records.blocks import AnyBlock, Cell, Column, Line, LineChart, Table

ScoresByMap = Mapping[str, Sequence[FaithfulnessScores]]
"""By method or baseline, the scores of each target."""


class _MetricColumn(NamedTuple):
    column: Column
    get_value: Callable[[FaithfulnessScores], float | None]


_BASELINE_TITLES = {"random": "A random map", "blob": "A blob on the box or centre"}
_METRIC_COLUMNS = (
    _MetricColumn(Column("Insertion ↑", "score"), lambda scores: scores.insertion),
    _MetricColumn(Column("Deletion ↓", "score"), lambda scores: scores.deletion),
    _MetricColumn(Column("Average Drop ↓", "share"), lambda scores: scores.drop),
    _MetricColumn(Column("Average Increase ↑", "share"), lambda scores: scores.increase),
    _MetricColumn(Column("Peak in box", "share"), lambda scores: scores.in_box),
    _MetricColumn(Column("Peak on outline", "share"), lambda scores: scores.on_outline),
)


def compute_optional_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None, to four decimals, or None if there are none."""
    defined_values = [value for value in values if value is not None]
    return round(float(np.mean(defined_values)), 4) if defined_values else None


def build_faithfulness_blocks(
    method_scores: ScoresByMap, baseline_scores: ScoresByMap, randomization_correlations: Mapping[str, float | None]
) -> list[AnyBlock]:
    """Build the table and the insertion and deletion curves. Every row must describe the same targets.

    Args:
        method_scores: By the method's title.
        baseline_scores: By the keys of `build_baseline_maps`.
        randomization_correlations: By the method's title, the result of the weight randomization test.
    """
    scores_by_title = {**method_scores, **{_BASELINE_TITLES[name]: scores for name, scores in baseline_scores.items()}}

    def build_lines(get_curve: Callable[[FaithfulnessScores], Sequence[float]]) -> tuple[Line, ...]:
        return tuple(
            Line(title, _compute_mean_points(list(map(get_curve, scores))), reference=title not in method_scores)
            for title, scores in scores_by_title.items()
        )

    return [
        _build_table(scores_by_title, randomization_correlations),
        LineChart(
            title="Insertion",
            note="The most salient comes back first. A good map rises early.",
            x_label="Fraction of the image restored",
            y_label="Score",
            lines=build_lines(lambda scores: scores.insertion_curve),
        ),
        LineChart(
            title="Deletion",
            note="The most salient goes first. A good map falls early.",
            x_label="Fraction of the image removed",
            y_label="Score",
            lines=build_lines(lambda scores: scores.deletion_curve),
        ),
    ]


def _build_table(scores_by_title: ScoresByMap, correlations: Mapping[str, float | None]) -> Table:
    columns: dict[Column, Sequence[Cell]] = {Column("Map"): list(scores_by_title)}
    for column, get_value in _METRIC_COLUMNS:
        columns[column] = [compute_optional_mean(list(map(get_value, scores))) for scores in scores_by_title.values()]
    columns[Column("After weight randomization", "score")] = [correlations.get(title) for title in scores_by_title]
    columns = {column: cells for column, cells in columns.items() if any(cell is not None for cell in cells)}
    target_count = len(next(iter(scores_by_title.values())))
    note = (
        f"For {format_count(target_count, 'result')}. The arrows point to the better side. Drop "
        "and Increase show the model only a map’s top fifth. The last two rows never ask the model: a map should beat "
        "the random one, and a blob does well wherever the object itself is the evidence."
    )
    if any(correlation is not None for correlation in correlations.values()):
        note += " What survives shuffling the model’s weights (a rank correlation) should be near zero,"
        note += " though smooth maps can agree by chance."
    return Table(
        id="how-faithful-the-maps-are",
        title="Faithfulness of the saliency maps",
        note=note,
        columns=tuple(columns),
        rows=tuple(zip(*columns.values(), strict=True)),
    )


def _compute_mean_points(curves: Sequence[Sequence[float]]) -> tuple[tuple[float, float], ...]:
    means = np.mean(curves, axis=0).round(4)
    fractions = np.linspace(0, 1, len(means)).round(4)
    return tuple(zip(fractions.tolist(), means.tolist(), strict=True))
