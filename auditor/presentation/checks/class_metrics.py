"""The parts of the `accuracy` section that all task types share: per-class tables and operating points."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.evaluation.base import Evaluation
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.metric_table import COUNT_METRICS, MetricId, index_by_key
from auditor.evaluation.outcomes import BACKGROUND
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.reports.records.blocks import (
    Cell,
    Column,
    ConfusionMatrix,
    KeyValueList,
    NumberFormat,
    OperatingCurve,
    OperatingPoints,
    Table,
)
from auditor.reports.records.record import HeadlineMetric

type Metrics = Mapping[MetricId, Estimate]


class MetricLabel(NamedTuple):
    """How a report shows the metric `name`."""

    name: str
    title: str
    style: NumberFormat
    gloss: str = ""


PRECISION = MetricLabel("precision", "Precision", "share", "The share of predictions that are correct.")
RECALL = MetricLabel("recall", "Recall", "share", "The share of the ground truth that is predicted.")
F1 = MetricLabel("f1", "F1", "score", "The harmonic mean of precision and recall.")
COUNT_LABELS = tuple(MetricLabel(name, name.replace("_", " ").capitalize(), "count") for name in COUNT_METRICS)

_BACKGROUND_LABELS = {
    TaskType.DETECTION: "background",
    TaskType.SINGLE_LABEL: "no prediction",
    TaskType.MULTI_LABEL: "class absent",
}
_MATRIX_NOTES = {
    TaskType.DETECTION: "Each object, by its ground-truth class and its predicted class. A detection that matches no "
    "object is in the background row, and an undetected object is in the background column.",
    TaskType.SINGLE_LABEL: "Each label, by its ground-truth class and the image’s predicted class.",
    TaskType.MULTI_LABEL: "Each class is decided on its own, so an error is a label that was not predicted or a "
    "prediction without a label.",
}


def build_metric_entries(metrics: Metrics, evaluation: Evaluation) -> dict[str, Estimate]:
    """Return `metrics` and the thresholds that they were measured at, by the keys that a policy uses."""
    thresholds = evaluation.thresholds
    class_count = len(evaluation.dataset.class_names)
    values: dict[int | None, float] = {}
    if evaluation.uses_threshold:
        values = {None: thresholds.default} | {index: thresholds.get_value(index) for index in range(class_count)}
    else:
        for class_index, value in thresholds.value_by_class.items():
            values = {None: value} | ({class_index: value} if class_index < class_count else {})
    threshold_entries = {MetricId("threshold", class_index): Estimate(value) for class_index, value in values.items()}
    return index_by_key({**metrics, **threshold_entries}, evaluation.dataset.class_names)


def build_headlines(metrics: Metrics, *labels: MetricLabel) -> Iterator[HeadlineMetric]:
    """Yield those of the overall metrics `labels` that are defined."""
    for label in labels:
        if MetricId(label.name) in metrics:
            yield HeadlineMetric(label.title, metrics[MetricId(label.name)], label.style, label.gloss)


def build_count_list(
    metrics: Metrics, evaluation: Evaluation, extra_facts: Sequence[tuple[str, str]] = ()
) -> KeyValueList:
    facts = [(label.title, f"{metrics[MetricId(label.name)].value:,.0f}") for label in COUNT_LABELS]
    return KeyValueList(
        title="Counts",
        note="A true positive is a correct prediction, a false positive is an incorrect one, and a false negative is "
        "ground truth without a correct prediction.",
        facts=(("Score threshold", evaluation.format_thresholds()), *facts, *extra_facts),
    )


def build_class_table(
    metrics: Metrics, evaluation: Evaluation, class_indexes: Sequence[int], labels: Sequence[MetricLabel], note: str
) -> Table:
    """Tabulate the metrics `labels` of `class_indexes`, and then of the other classes that have false positives."""
    class_names = evaluation.dataset.class_names
    support = evaluation.class_support.tolist()
    unlabeled_indexes = [
        index for index, count in enumerate(support) if not count and metrics[MetricId("false_positives", index)].value
    ]
    class_indexes = [*class_indexes, *unlabeled_indexes]
    cells_by_column: dict[Column, list[Cell]] = {
        Column("Class", facet="class"): [class_names[index] for index in class_indexes]
    }
    if evaluation.task_type is TaskType.DETECTION:
        cells_by_column[Column("Objects", "count")] = [support[index] for index in class_indexes]
        support = evaluation.class_items.image_counts.tolist()
    cells_by_column[Column("Images", "count")] = [support[index] for index in class_indexes]
    for label in (*labels, *COUNT_LABELS):
        estimates = [metrics.get(MetricId(label.name, index)) for index in class_indexes]
        cells_by_column[Column(label.title, label.style)] = [
            estimate.value if estimate and label.style == "count" else estimate for estimate in estimates
        ]
    if evaluation.uses_threshold and evaluation.class_thresholds:
        cells_by_column[Column("Threshold")] = [
            f"{evaluation.thresholds.get_value(index):g}" for index in class_indexes
        ]
    descriptions: list[Cell] = [evaluation.describe_class(index) for index in class_indexes]
    if descriptions != [class_names[index] for index in class_indexes]:
        cells_by_column[Column("With the model’s name")] = descriptions
    return Table(
        id="every-class",
        title="Metrics by class",
        note=f"{note} A class that is never predicted has no precision.",
        columns=tuple(cells_by_column),
        rows=tuple(zip(*cells_by_column.values(), strict=True)),
    )


def build_confusion_matrix(evaluation: Evaluation) -> ConfusionMatrix:
    """Build the whole matrix, over the classes that are labeled or predicted."""
    cells = evaluation.outcomes.count_cells()
    class_indexes = np.setdiff1d([cells.true_class_indexes, cells.predicted_class_indexes], [BACKGROUND]).tolist()
    matrix_indexes = {class_index: matrix_index for matrix_index, class_index in enumerate(class_indexes)}
    note = _MATRIX_NOTES[evaluation.task_type]
    if evaluation.has_threshold:
        note += f" The score threshold is {evaluation.format_thresholds()}."
    return ConfusionMatrix(
        title="Confusion matrix",
        note=note,
        class_names=tuple(map(evaluation.get_class_name, class_indexes)),
        cells=tuple(
            (matrix_indexes.get(true_index), matrix_indexes.get(predicted_index), count)
            for true_index, predicted_index, count in zip(*(column.tolist() for column in cells), strict=True)
        ),
        background_label=_BACKGROUND_LABELS[evaluation.task_type],
    )


def build_operating_points(metrics: Metrics, evaluation: Evaluation) -> OperatingPoints:
    """Build the pooled curve, if there is one, and then each class's. A binary classifier's positive class is first."""
    note = "The same images select the threshold and measure it, so confirm it on other images."
    class_indexes = list(evaluation.count_curves)
    if isinstance(evaluation, SingleLabelEvaluation):
        candidates = evaluation.candidate_class_indexes.tolist()
        if len(candidates) == 2:
            positive_index = next(iter(evaluation.class_thresholds), candidates[1])
            class_indexes.sort(key=lambda class_index: class_index != positive_index)
        else:
            note = f"Each class’s score against all other classes. The audit itself takes the top-1 class. {note}"
    return OperatingPoints(
        title="Operating points",
        note=note,
        curves=tuple(_build_curve(metrics, evaluation, class_index) for class_index in class_indexes),
        image_count=len(evaluation.dataset.samples),
    )


def describe_decisions(metrics: Metrics, evaluation: Evaluation) -> str:
    """State the pooled recall and precision, and the thresholds that they hold at."""
    sentence = (
        f"At a score threshold of {evaluation.format_thresholds()}, recall is {metrics[MetricId('recall')].value:.0%}"
    )
    precision = metrics.get(MetricId("precision"))
    return f"{sentence} and precision is {precision.value:.0%}." if precision else f"{sentence}: nothing is predicted."


def _build_curve(metrics: Metrics, evaluation: Evaluation, class_index: int | None) -> OperatingCurve:
    true_positives, false_positives, false_negatives = (
        int(metrics[MetricId(name, class_index)].value) for name in COUNT_METRICS
    )
    negative_count = None
    if isinstance(evaluation, ClassificationEvaluation):
        negatives = evaluation.negatives_by_class
        counted_indexes = negatives.keys() if class_index is None else negatives.keys() & {class_index}
        negative_count = sum(int(negatives[index].values[0]) for index in counted_indexes) or None
    curve = evaluation.count_curves[class_index]
    return OperatingCurve(
        class_name="" if class_index is None else evaluation.get_class_name(class_index),
        positive_count=true_positives + false_negatives,
        thresholds=tuple(curve.thresholds.tolist()),
        true_positives=tuple(curve.true_positives.tolist()),
        false_positives=tuple(curve.false_positives.tolist()),
        negative_count=negative_count,
        current=(_get_current_threshold(evaluation, class_index), true_positives, false_positives),
    )


def _get_current_threshold(evaluation: Evaluation, class_index: int | None) -> float | None:
    """Return None if no single threshold on the score of `class_index` decides its predictions."""
    thresholds = evaluation.thresholds
    if class_index is None:
        return None if thresholds.value_by_class else thresholds.default
    return (
        thresholds.get_value(class_index) if evaluation.uses_threshold else thresholds.value_by_class.get(class_index)
    )
