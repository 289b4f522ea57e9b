"""What the presenters of a comparison share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from auditor.checks.not_assessed import NotAssessedReason
from auditor.comparison.base import ComparedMetric, ComparisonContext, ComparisonReason
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.items import ComparedItems
from auditor.core.instances import Detections
from auditor.core.shapes import Geometry
from auditor.core.text import format_list
from auditor.engine.target import to_box
from auditor.metrics.coco import format_metric_key
from auditor.presentation.checks.base import describe_common_reason
from auditor.presentation.checks.geometry import format_metric_title
from auditor.presentation.outlines import list_polygons
from auditor.reports.records.blocks import Column, PanelBox, Table
from auditor.reports.records.record import Evidence


class LabeledMetric(NamedTuple):
    label: str
    metric: ComparedMetric


METRIC_LABELS = {
    **{
        format_metric_key(name, geometry): format_metric_title(title, geometry)
        for name, title in (("AP", "mAP@0.5:0.95"), ("AP50", "mAP@0.5"))
        for geometry in Geometry
    },
    "AP_uncapped": "mAP@0.5:0.95, uncapped",
    "AP50_uncapped": "mAP@0.5, uncapped",
    "AP75": "mAP@0.75",
    "AP_small": "mAP of small objects",
    "AP_medium": "mAP of medium objects",
    "AP_large": "mAP of large objects",
    "recall": "Recall",
    "precision": "Precision",
    "f1": "F1",
    "false_positives_per_image": "False positives per image",
    "mAP": "mAP",
    "top1": "Top-1 accuracy",
    "top5": "Top-5 accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
}


def format_model_title(model: ModelUnderComparison) -> str:
    return f"{model.model_id}: {model.file_stem}"


def format_paired_values(metric: ComparedMetric, candidate: ModelUnderComparison, format_spec: str = ".3f") -> str:
    """Return the values of `candidate` and the baseline, such as "0.226 against 0.286"."""
    values = (metric.get_observed_value(model) for model in (candidate, metric.baseline))
    return " against ".join(format(value, format_spec) for value in values)


def build_difference_evidence(
    metric: ComparedMetric,
    candidate: ModelUnderComparison,
    metric_name: str,
    class_names: Iterable[str] = (),
    image_names: tuple[str, ...] = (),
) -> Evidence:
    difference = metric.estimate_difference(candidate)
    return Evidence(metric_name, difference, metric.image_count, "images", "change", image_names, tuple(class_names))


def describe_top_class(model: ModelUnderComparison, image_index: int) -> str:
    class_indexes = model.evaluation.predictions.classifier_predictions[image_index].top_class_indexes
    return model.evaluation.get_class_name(int(class_indexes[0])) if len(class_indexes) else "nothing"


def build_detection_box(model: ModelUnderComparison, detections: Detections, index: int) -> PanelBox:
    label = f"{model.evaluation.get_class_name(int(detections.labels[index]))} {detections.scores[index]:.2f}"
    shape = None if detections.shapes is None else detections.shapes[index : index + 1]
    return PanelBox(to_box(detections.boxes_xyxy[index]), "prediction", label, list_polygons(shape))


def build_ground_truth_boxes(items: ComparedItems, item_index: int) -> list[PanelBox]:
    """Return the outline of an item that is an object, and nothing for any other."""
    box_xyxy = items.get_box(item_index)
    return [PanelBox(box_xyxy, "truth", polygons=list_polygons(items.get_shape(item_index)))] if box_xyxy else []


def build_paired_table(rows: Sequence[LabeledMetric], *, table_id: str, title: str, note: str, row_title: str) -> Table:
    """Tabulate every model's value, then each candidate's difference. `row_title` heads the column of labels."""
    baseline = rows[0].metric.baseline
    candidates = rows[0].metric.candidates
    return Table(
        id=table_id,
        title=title,
        note=note,
        columns=(
            Column(row_title, facet="class" if row_title == "Class" else None),
            Column("Images", "count"),
            *(Column(format_model_title(model), "score") for model in (baseline, *candidates)),
            *(Column(f"{model.model_id} − {baseline.model_id}", "change") for model in candidates),
        ),
        rows=tuple(
            (
                label,
                metric.image_count,
                *(metric.estimate_value(model).value for model in (baseline, *candidates)),
                *map(metric.estimate_difference, candidates),
            )
            for label, metric in rows
        ),
    )


def describe_comparison_reason(reason: NotAssessedReason) -> str:
    if reason is ComparisonReason.TOO_FEW_RUNNABLE_MODELS:
        return "This needs two of the models themselves, and not files of their results."
    return describe_common_reason(reason)


def describe_excluded_models(context: ComparisonContext) -> list[str]:
    """Return the not-assessed reason, if any, of a section that must run the models."""
    names = [model.name for model in context.models if model not in context.runnable_models]
    return [f"It leaves out {format_list(names)}, of which only results were given."] if names else []
