"""Significance tests that separate missing labels from the model's false positives.

Only *confident* detections are evidence: those that reach the median score of the true positives. Missing labels do
not shift that threshold, as they would one that is selected for precision.
"""

from dataclasses import dataclass

import numpy as np

from auditor.checks.data import MIN_CLASS_SUPPORT
from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.missing_labels.detection_features import DetectionFeatures
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_resampled_sum, divide_or_nan
from auditor.stats.clusters import ImageClusters
from auditor.stats.significance import is_significantly_positive

_MINOR_PART_RATE = 0.05
_MAJOR_PART_RATE = 0.1
_MIN_GENERAL_RATE = 0.15
_MIN_DETECTION_RATE_RATIO = 0.25
_MIN_VERIFIED_RATE_RATIO = 2
_MAX_LISTED_CLASS_COUNT = 4


@dataclass(frozen=True, eq=False)
class ConfidentDetections:
    """The confident detections of one part inside its subjects, or of several classes anywhere."""

    true_positive_indexes: Ints
    unlabeled_indexes: Ints
    """In descending order of score."""
    unlabeled_image_indexes: Ints
    """The image of each of `unlabeled_indexes`."""
    unlabeled_image_count: int
    """Duplicate images count once."""
    resampled_unlabeled_rate: Floats
    unlabeled_rate: Estimate

    @property
    def detection_count(self) -> int:
        return len(self.true_positive_indexes) + len(self.unlabeled_indexes)


@dataclass(frozen=True)
class UnlabeledParts:
    """Significantly many confident detections of one part have no label."""

    severity: Severity
    part_class_index: int
    subject_class_indexes: tuple[int, ...]
    """The classes of the labeled boxes that contain the unlabeled detections."""
    detections: ConfidentDetections
    verified_precision: float
    """The precision of the confident detections in the images where the part was labeled."""
    is_attributed_to_labels: bool
    """False if the model's false positives could equally be the cause."""


@dataclass(frozen=True)
class UnlabeledObjects:
    """Significantly many confident detections have no label. They cannot be told from false positives."""

    severity: Severity
    class_indexes: tuple[int, ...]
    """The most frequent classes among them, in descending order."""
    detections: ConfidentDetections


@dataclass(frozen=True, eq=False)
class MissingLabelTester:
    """Tests the detections that `features` describes."""

    analysis: MissingLabelAnalysis
    features: DetectionFeatures
    bootstrap_weights: Array
    clusters: ImageClusters

    def select_confident_detections(self, is_selected: Bools) -> ConfidentDetections | None:
        """Return None if too few images have a true positive among `is_selected`, of shape `[detections]`."""
        features = self.features
        detections = features.detections
        is_true_positive = is_selected & features.is_true_positive
        if self.clusters.count_distinct(detections.image_indexes[is_true_positive]) < MIN_CLASS_SUPPORT:
            return None
        is_confident = detections.scores >= np.median(detections.scores[is_true_positive])
        detection_indexes = np.flatnonzero(
            is_selected & (features.is_true_positive | features.is_unlabeled) & is_confident
        )
        image_indexes = detections.image_indexes[detection_indexes]
        is_unlabeled = features.is_unlabeled[detection_indexes]
        unlabeled_indexes = detection_indexes[is_unlabeled]
        unlabeled_rate = self._compute_rate(image_indexes, is_unlabeled)
        ranked_indexes = unlabeled_indexes[np.argsort(-detections.scores[unlabeled_indexes], kind="stable")]
        return ConfidentDetections(
            true_positive_indexes=detection_indexes[~is_unlabeled],
            unlabeled_indexes=ranked_indexes,
            unlabeled_image_indexes=detections.image_indexes[ranked_indexes],
            unlabeled_image_count=self.clusters.count_distinct(detections.image_indexes[ranked_indexes]),
            resampled_unlabeled_rate=unlabeled_rate,
            unlabeled_rate=compute_bootstrap_interval(unlabeled_rate, self.clusters.count_distinct(image_indexes)),
        )

    def find_unlabeled_parts(
        self, part_class_index: int, detections: ConfidentDetections, comparison_count: int
    ) -> UnlabeledParts | None:
        """Test one part class. The labels are the attributed cause only if all three of these conditions hold.

        1. Many confident detections have no label.
        2. Subjects without the label contain a detection at a rate comparable to subjects with it, which rare false
           positives would not produce.
        3. The model is precise in the images where the part was labeled, which excludes a model that predicts the part
           on every subject. If only this one fails, the result leaves the cause open.

        Args:
            part_class_index: The class to test.
            detections: Its confident detections inside labeled subjects.
            comparison_count: The number of tests that share the significance level.
        """

        def is_significant(difference: Floats) -> bool:
            return is_significantly_positive(difference, detections.unlabeled_image_count, comparison_count)

        unlabeled_rate = detections.resampled_unlabeled_rate
        if not is_significant(unlabeled_rate - _MINOR_PART_RATE):
            return None

        boxes = self.analysis.label_index.annotations
        pairs = self.analysis.pairs
        nesting = self.analysis.containment
        subject_classes = pairs.subject_classes[pairs.part_classes == part_class_index]
        subject_indexes = np.flatnonzero(np.isin(boxes.labels, subject_classes) & ~boxes.is_crowd)
        has_part_label = np.isin(
            subject_indexes, nesting.outer_indexes[boxes.labels[nesting.inner_indexes] == part_class_index]
        )
        rate_with_label = self._compute_detection_rate(
            subject_indexes[has_part_label], detections.true_positive_indexes
        )
        rate_without_label = self._compute_detection_rate(
            subject_indexes[~has_part_label], detections.unlabeled_indexes
        )
        if not is_significant(rate_without_label - _MIN_DETECTION_RATE_RATIO * rate_with_label):
            return None

        features = self.features
        verified_unlabeled_indexes = detections.unlabeled_indexes[features.is_verified[detections.unlabeled_indexes]]
        verified_indexes = np.concatenate([detections.true_positive_indexes, verified_unlabeled_indexes])
        verified_rate = self._compute_rate(
            features.detections.image_indexes[verified_indexes], features.is_unlabeled[verified_indexes]
        )
        is_attributed_to_labels = is_significant(unlabeled_rate - _MIN_VERIFIED_RATE_RATIO * verified_rate)
        is_major = is_attributed_to_labels and is_significant(unlabeled_rate - _MAJOR_PART_RATE)
        containing_classes = np.unique(boxes.labels[self._find_containing_subjects(detections.unlabeled_indexes)])
        return UnlabeledParts(
            severity=Severity.MAJOR if is_major else Severity.MINOR,
            part_class_index=part_class_index,
            subject_class_indexes=tuple(containing_classes.tolist()),
            detections=detections,
            verified_precision=float(1 - verified_rate[0]),
            is_attributed_to_labels=is_attributed_to_labels,
        )

    def find_unlabeled_objects(self, detections: ConfidentDetections, comparison_count: int) -> UnlabeledObjects | None:
        """Test the pooled `detections` of several classes, as one of `comparison_count` tests."""
        excess_rate = detections.resampled_unlabeled_rate - _MIN_GENERAL_RATE
        if not is_significantly_positive(excess_rate, detections.unlabeled_image_count, comparison_count):
            return None
        class_counts = np.bincount(self.features.detections.labels[detections.unlabeled_indexes])
        ranked_classes = np.argsort(-class_counts, kind="stable")[: np.count_nonzero(class_counts)]
        return UnlabeledObjects(Severity.MINOR, tuple(ranked_classes[:_MAX_LISTED_CLASS_COUNT].tolist()), detections)

    def _compute_rate(self, image_indexes: Ints, is_positive: Bools) -> Floats:
        weights = self.bootstrap_weights
        return divide_or_nan(
            compute_resampled_sum(image_indexes, weights, is_positive), compute_resampled_sum(image_indexes, weights)
        )

    def _find_containing_subjects(self, detection_indexes: Ints) -> Ints:
        containment = self.features.subject_overlaps
        return containment.second_indexes[np.isin(containment.first_indexes, detection_indexes)]

    def _compute_detection_rate(self, subject_indexes: Ints, detection_indexes: Ints) -> Floats:
        """Return the resampled fraction of the subjects that contain one of the detections."""
        has_detection = np.isin(subject_indexes, self._find_containing_subjects(detection_indexes))
        return self._compute_rate(self.analysis.label_index.annotations.image_indexes[subject_indexes], has_detection)
