"""Presents placeholder boxes, absent labels or results, and boxes that ignore EXIF orientation."""

from typing import NamedTuple

from auditor.core.estimate import Estimate
from auditor.core.text import format_count
from auditor.engine.target import to_box
from auditor.evaluation.base import Evaluation
from auditor.integrity.faults import FaultEvidence, IntegrityFault
from auditor.presentation.checks.base import CheckReport
from auditor.presentation.checks.data_panels import (
    MAX_EVIDENCE_IMAGE_COUNT,
    MAX_GALLERY_EXAMPLE_COUNT,
    MAX_ROW_COUNT,
    build_example,
    build_galleries,
    build_image_panel,
    describe_truncation,
)
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Column, Example, PanelBox, Table, build_table_id
from auditor.reports.records.record import Evidence, Finding

_MAX_BOX_COUNT = 20
_MAX_CLASS_COUNT = 6


class _FaultText(NamedTuple):
    code: str
    unit: str
    title: str
    """`{}` stands for text such as "14 of 30 images"."""
    detail: str
    advice: str


_TEXTS = {
    IntegrityFault.PLACEHOLDER_BOXES: _FaultText(
        "placeholder_boxes",
        "box",
        "Placeholder boxes: {} repeat the same coordinates",
        "No object’s outline was found at these coordinates. Metrics against a constant box do not measure "
        "localization, and a model that was trained on it can score perfectly.",
        "Check the script that wrote the labels, and draw the real boxes.",
    ),
    IntegrityFault.WHOLE_IMAGE_BOXES: _FaultText(
        "whole_image_boxes",
        "box",
        "Whole-image boxes: {} cover their entire image",
        "They look like image-level labels that were converted to boxes, so they do not measure localization.",
        "Draw boxes around the objects, or audit a classifier on the image-level labels.",
    ),
    IntegrityFault.ONE_PIXEL_BOXES: _FaultText(
        "one_pixel_boxes",
        "box",
        "Degenerate boxes: {} are at most one pixel wide or high",
        "They look like points, lines or stray clicks. A detection can hardly reach an IoU of 0.5 with them, so they "
        "count as false negatives.",
        "Delete or redraw them. If most boxes are affected, check the unit of the coordinates.",
    ),
    IntegrityFault.ABSENT_LABELS: _FaultText(
        "absent_labels",
        "image",
        "Labels seem to be absent for {}",
        "These images have no labels, yet confident detections cluster in them, far beyond the rate of false positives "
        "in labelled images. Each counts as a false positive, so precision and AP may be understated.",
        "Look at the examples. Label these images or remove them. If they are truly empty, the model is at fault.",
    ),
    IntegrityFault.ABSENT_RESULTS: _FaultText(
        "absent_results",
        "image",
        "Results seem to be absent for {}",
        "The results file has no detection for a run of consecutive labelled images, or for a whole directory, which "
        "chance does not explain. Their objects count as false negatives, so recall and AP may be understated.",
        "Check that inference reached these images. If it did, the model fails on all of them.",
    ),
    IntegrityFault.EXIF_ORIENTATION: _FaultText(
        "exif_orientation",
        "image",
        "Labels and detections disagree on the EXIF orientation of {}",
        "These files have an EXIF orientation tag that rotates or mirrors them. Their labels match the detections only "
        "if one of the two refers to the pixels as stored, so correct detections count as errors.",
        "Rotate the images and their boxes upright, or remove the EXIF orientation tags, and audit again.",
    ),
}


def present_fault(evidence: FaultEvidence, evaluation: Evaluation, figures: FigureBuilder) -> CheckReport:
    text = _TEXTS[evidence.fault]
    dataset = evaluation.dataset
    samples = [dataset.samples[index] for index in evidence.image_indexes]
    detail = text.detail
    if evidence.fault is IntegrityFault.ABSENT_LABELS and (
        count := sum(not sample.has_label_file for sample in samples)
    ):
        detail += f" There is no label file for {count:,} of them."
    finding = Finding(
        check="data",
        code=text.code,
        severity=evidence.severity.value,
        title=text.title.format(f"{evidence.affected_count:,} of {format_count(evidence.total_count, text.unit)}"),
        detail=detail,
        evidence=Evidence(
            "affected",
            Estimate(evidence.affected_fraction),
            evidence.total_count,
            "boxes" if text.unit == "box" else "images",
            "share",
            tuple(sample.name for sample in samples[:MAX_EVIDENCE_IMAGE_COUNT]),
            tuple(dataset.class_names[index] for index in evidence.class_indexes[:_MAX_CLASS_COUNT]),
        ),
        advice=text.advice,
    )
    examples = [
        _build_fault_example(image_index, evaluation, figures)
        for image_index in evidence.image_indexes[:MAX_GALLERY_EXAMPLE_COUNT]
    ]
    table = Table(
        id=build_table_id(evidence.fault),
        title=f"Images affected by {evidence.fault}",
        note=describe_truncation(len(samples)),
        columns=(Column("Image"), Column("Labelled boxes", "count")),
        rows=tuple((sample.name, len(sample.annotations)) for sample in samples[:MAX_ROW_COUNT]),
    )
    return CheckReport(blocks=(*build_galleries(f"Examples of {evidence.fault}", examples), table), findings=[finding])


def _build_fault_example(image_index: int, evaluation: Evaluation, figures: FigureBuilder) -> Example | None:
    sample = evaluation.dataset.samples[image_index]
    boxes = [PanelBox(to_box(box_xyxy), "truth") for box_xyxy in sample.annotations.boxes_xyxy[:_MAX_BOX_COUNT]]
    title = format_count(len(sample.annotations), "label")
    if predictions := evaluation.predictions.detector_predictions:
        detections = predictions[image_index].detections
        detected_xyxy = detections.boxes_xyxy[evaluation.thresholds.is_reached(detections.scores, detections.labels)]
        boxes += [PanelBox(to_box(box_xyxy), "prediction") for box_xyxy in detected_xyxy[:_MAX_BOX_COUNT]]
        title += f", {format_count(len(detected_xyxy), 'detection')}"
    return build_example(title, "", sample.name, build_image_panel("The whole image", sample.path, figures, boxes))
