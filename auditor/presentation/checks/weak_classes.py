"""The finding on classes with a significantly lower metric."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from auditor.checks.weak_classes import WeakClasses
from auditor.core.arrays import Ints
from auditor.core.text import format_list
from auditor.evaluation.base import Evaluation
from auditor.reports.records.record import Evidence, Finding


def list_example_images(evaluation: Evaluation, item_indexes: Ints) -> tuple[str, ...]:
    """Name the images of `item_indexes` into `item_outcomes`: incorrect items first, and then by ascending score."""
    items = evaluation.item_outcomes
    order = np.lexsort((items.scores[item_indexes], items.is_correct[item_indexes]))
    return evaluation.get_image_names(items.image_indexes[item_indexes[order]])


def build_weak_class_findings(
    weak_classes: WeakClasses | None, evaluation: Evaluation, metric_name: str
) -> Iterator[Finding]:
    """Yield one finding, unless `weak_classes` is None. `metric_name` is the display name of the per-class metric."""
    if weak_classes is None:
        return
    class_names = tuple(evaluation.dataset.class_names[class_index] for class_index in weak_classes.value_by_class)
    class_values = format_list(
        f"{value:.2f} for {evaluation.describe_class(index)}" for index, value in weak_classes.value_by_class.items()
    )
    item_indexes = np.flatnonzero(np.isin(evaluation.item_outcomes.class_indexes, list(weak_classes.value_by_class)))
    yield Finding(
        check="accuracy",
        code="weak_classes",
        severity=weak_classes.severity.value,
        title=f"{metric_name} is significantly lower for {_format_classes(weak_classes, evaluation)}",
        detail=f"{metric_name} is {class_values}, against {weak_classes.other_class_mean:.2f} for the other classes.",
        evidence=Evidence(
            f"{metric_name} on {'that class' if len(class_names) == 1 else 'those classes'}",
            weak_classes.mean,
            len(weak_classes.image_indexes),
            "images",
            images=list_example_images(evaluation, item_indexes)
            or evaluation.get_image_names(weak_classes.image_indexes),
            classes=class_names,
        ),
        advice="Do not rely on the model for these classes without more training data for them.",
    )


def build_unreported_class_findings(classes: WeakClasses | None, evaluation: Evaluation) -> Iterator[Finding]:
    """Yield one finding on the classes whose recall at the threshold is near zero, unless `classes` is None."""
    if classes is None:
        return
    values = sorted({evaluation.thresholds.get_value(class_index) for class_index in classes.value_by_class})
    condition = f"a threshold of {values[0]:g}" if len(values) == 1 else "their thresholds"
    for finding in build_weak_class_findings(classes, evaluation, "Recall"):
        yield structs.replace(
            finding,
            code="near_zero_class_recall",
            title=f"Recall is near zero for {_format_classes(classes, evaluation)} at {condition}",
            advice="Check whether a lower threshold for these classes is acceptable.",
        )


def _format_classes(classes: WeakClasses, evaluation: Evaluation) -> str:
    return format_list(map(evaluation.describe_class, classes.value_by_class), 4)
