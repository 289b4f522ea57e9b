"""Pseudo-label-guided sampling."""

from auditor.evaluation.detection import DetectionEvaluation
from auditor.missing_labels.ignore_regions import build_pseudo_label_regions, compute_precision_thresholds
from auditor.missing_labels.label_index import LabelIndex
from auditor.remedies.base import RemedyInputs
from auditor.remedies.methods.ignore_regions import IgnoreRegionResult


class PseudoLabelResult(IgnoreRegionResult):
    """Its AP applies no ignore regions, since a model's own detections must not excuse its false positives."""

    metric_prefix = "refitted"


def train_pseudo_label(inputs: RemedyInputs) -> PseudoLabelResult:
    """Ignore the negatives of an unverified class where the original detects it confidently (Niitani et al., 2019)."""
    evaluation = inputs.evaluation
    assert isinstance(evaluation, DetectionEvaluation)
    label_index = LabelIndex.from_dataset(evaluation.dataset)
    evaluator = evaluation.evaluator.box_evaluator
    thresholds = compute_precision_thresholds(label_index, evaluator)
    regions = build_pseudo_label_regions(label_index, evaluator.detections, thresholds)
    return PseudoLabelResult.from_training(inputs, regions)
