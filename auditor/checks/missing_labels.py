"""Whether the ground truth omits objects, and how much that lowers the model's AP."""

import enum
from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.data import MIN_CLASS_SUPPORT
from auditor.checks.missing_label_tests import MissingLabelTester, UnlabeledObjects, UnlabeledParts
from auditor.checks.not_assessed import NotAssessedError
from auditor.core.arrays import Floats
from auditor.core.estimate import Estimate
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_paired_interval

_AUDIT_EXAMPLE_COUNT = 4
_EXAMPLES_PER_FINDING = 4
_MAX_COMPARED_CLASS_COUNT = 50
_MIN_AP50_GAIN = 5e-4


class MissingLabelsReason(enum.Enum):
    NOT_A_DETECTOR = enum.auto()
    TOO_FEW_IMAGES = enum.auto()


@dataclass(frozen=True)
class DetectionEvidence:
    """What a detector's confident detections show about the labels."""

    unlabeled_rate_by_part: dict[int, Estimate]
    untested_part_indexes: tuple[int, ...]
    """The part classes with too few true positives."""
    unlabeled_parts: tuple[UnlabeledParts, ...]
    unlabeled_rate: Estimate | None
    """Of all classes but those in `unlabeled_parts`. None if they have too few true positives."""
    unlabeled_objects: UnlabeledObjects | None

    @property
    def affected_class_indexes(self) -> list[int]:
        """The first class of each significant result."""
        class_indexes = [parts.part_class_index for parts in self.unlabeled_parts]
        if self.unlabeled_objects is not None:
            class_indexes.append(self.unlabeled_objects.class_indexes[0])
        return class_indexes


@dataclass(frozen=True)
class MetricChange:
    as_labeled: Estimate
    with_ignore_regions: Estimate
    difference: Estimate

    @classmethod
    def from_resamples(cls, as_labeled: Floats, with_ignore_regions: Floats, image_count: int) -> Self:
        return cls(
            compute_bootstrap_interval(as_labeled, image_count),
            compute_bootstrap_interval(with_ignore_regions, image_count),
            compute_paired_interval(with_ignore_regions, as_labeled, image_count),
        )


@dataclass(frozen=True)
class IgnoreRegionEffect:
    """The effect of ignoring the false positives inside the part-aware ignore regions."""

    ap: MetricChange
    ap50: MetricChange
    ap50_by_class: dict[int, MetricChange]
    """The classes that gain, in descending order of gain."""


@dataclass(frozen=True)
class MissingLabelsResult:
    analysis: MissingLabelAnalysis
    evidence: DetectionEvidence | None
    """None without a detector."""
    ignore_region_effect: IgnoreRegionEffect | None
    """None without a detector, or if no annotation is evaluated."""
    example_indexes: tuple[int, ...]
    """The entries of the review queue to illustrate, in ascending order."""


def check_missing_labels(context: CheckContext) -> MissingLabelsResult:
    evaluation = context.evaluation
    if not isinstance(evaluation, DetectionEvaluation):
        raise NotAssessedError(MissingLabelsReason.NOT_A_DETECTOR)
    evaluator = evaluation.evaluator
    if evaluator.count_images(evaluator.is_evaluated) < MIN_CLASS_SUPPORT:
        raise NotAssessedError(MissingLabelsReason.TOO_FEW_IMAGES)
    analysis = MissingLabelAnalysis(evaluation.dataset, evaluator, context.parts_path)
    return assess_missing_labels(evaluation, analysis, _AUDIT_EXAMPLE_COUNT)


def assess_missing_labels(
    evaluation: Evaluation, analysis: MissingLabelAnalysis, extra_example_count: int
) -> MissingLabelsResult:
    """Test for missing labels. Unlike the check, this needs neither detections nor a minimum number of images.

    Args:
        evaluation: Provides the images and the bootstrap weights.
        analysis: Of the same dataset, with or without a detector.
        extra_example_count: The number of queue entries to illustrate besides those of the significant classes.
    """
    evidence = None
    if analysis.detection_features is not None:
        evidence = _test_detections(
            MissingLabelTester(analysis, analysis.detection_features, evaluation.bootstrap_weights, evaluation.clusters)
        )
    affected_classes = [] if evidence is None else evidence.affected_class_indexes
    return MissingLabelsResult(
        analysis=analysis,
        evidence=evidence,
        ignore_region_effect=_compute_ignore_region_effect(analysis),
        example_indexes=_select_examples(evaluation, analysis, affected_classes, extra_example_count),
    )


def _test_detections(tester: MissingLabelTester) -> DetectionEvidence:
    detected_classes = tester.features.detections.labels
    part_classes = np.unique(tester.analysis.pairs.part_classes).tolist()
    detections_by_part = {
        part_class: detections
        for part_class in part_classes
        if (
            detections := tester.select_confident_detections(
                tester.features.is_in_subject & (detected_classes == part_class)
            )
        )
    }
    comparison_count = len(detections_by_part) + 1
    unlabeled_parts = tuple(
        parts
        for part_class, detections in detections_by_part.items()
        if (parts := tester.find_unlabeled_parts(part_class, detections, comparison_count))
    )
    is_significant_part = np.isin(detected_classes, [parts.part_class_index for parts in unlabeled_parts])
    other_detections = tester.select_confident_detections(~is_significant_part)
    return DetectionEvidence(
        unlabeled_rate_by_part={
            part_class: detections.unlabeled_rate for part_class, detections in detections_by_part.items()
        },
        untested_part_indexes=tuple(part_class for part_class in part_classes if part_class not in detections_by_part),
        unlabeled_parts=unlabeled_parts,
        unlabeled_rate=other_detections.unlabeled_rate if other_detections else None,
        unlabeled_objects=tester.find_unlabeled_objects(other_detections, comparison_count)
        if other_detections
        else None,
    )


def _compute_ignore_region_effect(analysis: MissingLabelAnalysis) -> IgnoreRegionEffect | None:
    evaluator = analysis.evaluator
    if evaluator is None or not evaluator.is_evaluated.any():
        return None
    class_ap, class_ap50 = analysis.compute_ap_with_ignore_regions()
    gains = np.nan_to_num(class_ap50[:, 0] - evaluator.class_ap50[:, 0])
    improved_classes = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _MIN_AP50_GAIN)]

    def measure_change(before: Floats, after: Floats, class_indexes: list[int] | None = None) -> MetricChange:
        as_labeled, image_count = evaluator.class_items.compute_mean(before, class_indexes)
        with_ignore_regions = evaluator.class_items.compute_mean(after, class_indexes).values
        return MetricChange.from_resamples(as_labeled, with_ignore_regions, image_count)

    return IgnoreRegionEffect(
        ap=measure_change(evaluator.class_ap, class_ap),
        ap50=measure_change(evaluator.class_ap50, class_ap50),
        ap50_by_class={
            class_index: measure_change(evaluator.class_ap50, class_ap50, [class_index])
            for class_index in improved_classes[:_MAX_COMPARED_CLASS_COUNT].tolist()
        },
    )


def _select_examples(
    evaluation: Evaluation, analysis: MissingLabelAnalysis, affected_classes: list[int], extra_example_count: int
) -> tuple[int, ...]:
    """Select from the highest-priority entry of each image that is available."""
    queue = analysis.review_queue
    first_entry_indexes = np.sort(np.unique(queue.image_indexes, return_index=True)[1]).tolist()
    images = evaluation.predictions.images
    candidate_indexes = [entry_index for entry_index in first_entry_indexes if images[queue.image_indexes[entry_index]]]
    affected_indexes = []
    for class_index in affected_classes:
        class_entries = [entry_index for entry_index in candidate_indexes if queue.labels[entry_index] == class_index]
        affected_indexes += class_entries[:_EXAMPLES_PER_FINDING]
    ranked_indexes = list(dict.fromkeys([*affected_indexes, *candidate_indexes]))
    return tuple(sorted(ranked_indexes[: len(affected_indexes) + extra_example_count]))


CHECK = Check("labels", check_missing_labels, requirements=(CheckContext.require_labels,), is_causal=True)
