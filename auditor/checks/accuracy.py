"""Overall and per-class accuracy or, without labels, what the model predicts."""

from collections import Counter
from dataclasses import dataclass

from auditor.checks.base import Check, CheckContext
from auditor.checks.classification_accuracy import (
    MultiLabelAccuracy,
    SingleLabelAccuracy,
    compute_multi_label_accuracy,
    compute_single_label_accuracy,
)
from auditor.checks.data import ClassCount
from auditor.checks.detection_accuracy import DetectionAccuracy, compute_detection_accuracy
from auditor.core.arrays import Ints
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.single_label import SingleLabelEvaluation


@dataclass(frozen=True)
class DetectionCounts:
    """A detector's result on a dataset without labels."""

    class_counts: tuple[ClassCount, ...]
    """The detections that reach the threshold, in descending order of count."""


@dataclass(frozen=True)
class TopClassCounts:
    """A classifier's result on a dataset without labels."""

    class_counts: tuple[ClassCount, ...]
    """The top-1 predictions, in descending order of count."""


type AccuracyResult = DetectionAccuracy | SingleLabelAccuracy | MultiLabelAccuracy | DetectionCounts | TopClassCounts


def check_accuracy(context: CheckContext) -> AccuracyResult:
    evaluation = context.evaluation
    match evaluation:
        case DetectionEvaluation(has_labels=True):
            return compute_detection_accuracy(evaluation)
        case SingleLabelEvaluation(has_labels=True):
            return compute_single_label_accuracy(evaluation)
        case MultiLabelEvaluation(has_labels=True):
            return compute_multi_label_accuracy(evaluation)
        case DetectionEvaluation():
            all_detections = [prediction.detections for prediction in evaluation.predictions.detector_predictions]
            is_reached = evaluation.thresholds.is_reached
            classes = [entry.labels[is_reached(entry.scores, entry.labels)] for entry in all_detections]
            return DetectionCounts(_count_classes(classes))
        case ClassificationEvaluation():
            classes = [prediction.top_class_indexes[:1] for prediction in evaluation.predictions.classifier_predictions]
            return TopClassCounts(_count_classes(classes))
    raise TypeError(f"no accuracy metrics are defined for {type(evaluation).__name__}")


def _count_classes(classes_by_image: list[Ints]) -> tuple[ClassCount, ...]:
    counts = Counter(class_index for class_indexes in classes_by_image for class_index in class_indexes.tolist())
    return tuple(ClassCount(class_index, count) for class_index, count in counts.most_common())


CHECK = Check("accuracy", check_accuracy, is_mandatory=True)
