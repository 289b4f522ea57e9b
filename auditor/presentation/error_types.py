"""The report's wording for each TIDE error type."""

from typing import NamedTuple

from auditor.metrics.tide import TideErrorType


class ErrorTypeLabel(NamedTuple):
    title: str
    plural: str
    definition: str
    advice: str


ERROR_TYPE_LABELS: dict[int, ErrorTypeLabel] = {
    TideErrorType.CLASSIFICATION: ErrorTypeLabel(
        "Classification error",
        "classification errors",
        "an accurate box with the wrong class",
        "Look at the confusion matrix: the vendor may define a class differently, or it needs more training examples.",
    ),
    TideErrorType.LOCALIZATION: ErrorTypeLabel(
        "Localization error",
        "localization errors",
        "the right class, with an IoU under 0.5",
        "Check that the ground truth encloses objects as the vendor’s did, occluded parts included. "
        "A larger input tightens boxes.",
    ),
    TideErrorType.BOTH: ErrorTypeLabel(
        "Classification and localization error",
        "combined classification and localization errors",
        "near an object of another class",
        "Look at the examples for unlabelled objects that overlap labelled ones.",
    ),
    TideErrorType.DUPLICATE: ErrorTypeLabel(
        "Duplicate detection",
        "duplicate detections",
        "a second box on one object",
        "Lower `nms_iou` in the recipe, and in the deployment.",
    ),
    TideErrorType.BACKGROUND: ErrorTypeLabel(
        "Background error",
        "background errors",
        "a box where nothing is labelled",
        "Look at the examples first: confident false positives are often real objects that nobody labelled.",
    ),
    TideErrorType.MISSED: ErrorTypeLabel(
        "Missed ground truth",
        "missed ground truth",
        "an object with no box near it, at any score",
        "No threshold recovers missed ground truth: it needs a larger input, or training on such objects.",
    ),
}
