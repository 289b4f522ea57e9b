"""The analysis of a dataset's missing labels. Each result is computed on first use."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from auditor.core.arrays import Floats
from auditor.core.class_names import normalize_class_name
from auditor.core.errors import DataError
from auditor.core.estimate import PartPair
from auditor.core.text import format_list
from auditor.datasets import Dataset
from auditor.datasets.hierarchy import compute_transitive_closure, read_part_list
from auditor.metrics.coco import CocoEvaluator
from auditor.metrics.matching import MatchStatus
from auditor.missing_labels.detection_features import DetectionFeatures
from auditor.missing_labels.ignore_regions import (
    IgnoreRegions,
    build_part_aware_regions,
    build_pseudo_label_regions,
    compute_precision_thresholds,
)
from auditor.missing_labels.label_index import LabelIndex
from auditor.missing_labels.part_mining import BoxContainment, ClassPairs
from auditor.missing_labels.review_queue import (
    ReviewQueue,
    build_false_positive_queue,
    build_missing_part_queue,
    merge_queues,
)
from auditor.stats.significance import MIN_IMAGE_COUNT


class ClassAp(NamedTuple):
    """Each has shape `[class_count, 1 + resample_count]`."""

    ap: Floats
    ap50: Floats


class _PartList(NamedTuple):
    pairs: ClassPairs
    unknown_class_names: list[str]


class MissingLabelAnalysis:
    """Part pairs, ignore regions and the review queue of one dataset.

    Args:
        dataset: The ground truth.
        evaluator: A detector's results on `dataset`, if there is a detector.
        parts_path: A file of (subject, part) pairs to use in place of mining.

    Raises:
        DataError: If the file has no pair of the dataset's classes, or most of its pairs are reversed.
    """

    def __init__(
        self, dataset: Dataset, evaluator: CocoEvaluator | None = None, parts_path: Path | None = None
    ) -> None:
        self.evaluator = evaluator and evaluator.box_evaluator
        self.label_index = LabelIndex.from_dataset(dataset)
        self.containment = BoxContainment(self.label_index)
        self.unknown_class_names: list[str] = []
        """The names in `parts_path` that are not classes of the dataset."""
        self._has_part_list = parts_path is not None
        if parts_path is None:
            mined_pairs = {
                (subject_class, part_class)
                for subject_class, part_class in self.containment.mine_pairs().to_set()
                if subject_class not in compute_transitive_closure({part_class}, dataset.parent_classes)
            }
            self.pairs = ClassPairs.from_set(mined_pairs | self.label_index.declared_pairs)
        else:
            self.pairs, self.unknown_class_names = _load_part_list(parts_path, dataset, self.label_index.class_names)
            _validate_pair_order(parts_path, self.pairs, self.containment)

    @functools.cached_property
    def part_regions(self) -> IgnoreRegions:
        return build_part_aware_regions(self.label_index, self.pairs)

    @functools.cached_property
    def pseudo_label_regions(self) -> IgnoreRegions | None:
        """None without a detector."""
        if self.evaluator is None:
            return None
        thresholds = compute_precision_thresholds(self.label_index, self.evaluator)
        return build_pseudo_label_regions(self.label_index, self.evaluator.detections, thresholds)

    @functools.cached_property
    def detection_features(self) -> DetectionFeatures | None:
        """None without a detector."""
        if self.evaluator is None:
            return None
        return DetectionFeatures.from_evaluator(self.evaluator, self.label_index, self.pairs)

    @functools.cached_property
    def review_queue(self) -> ReviewQueue:
        """Entries from the labels alone are limited to the part classes that have no detection."""
        is_undetected_class = np.ones(len(self.label_index.class_names), bool)
        queues = []
        if self.detection_features is not None:
            is_undetected_class[self.detection_features.detections.labels] = False
            queues.append(build_false_positive_queue(self.detection_features))
        queues.append(build_missing_part_queue(self.containment, self.part_regions, self.pairs, is_undetected_class))
        return merge_queues(queues)

    @functools.cached_property
    def pair_statistics(self) -> tuple[PartPair, ...]:
        """One entry for each of `pairs`."""
        rates = np.column_stack(
            [
                self.containment.compute_inclusion_rates(self.pairs),
                self.containment.compute_co_occurrence_rates(self.pairs),
                self.containment.compute_containment_rates(self.pairs),
            ]
        ).round(6)
        image_counts = self.containment.count_shared_images(self.pairs)
        return tuple(
            PartPair(
                self.label_index.class_names[subject_class],
                self.label_index.class_names[part_class],
                self._get_pair_source(subject_class, part_class),
                int(image_count),
                *(None if np.isnan(rate) else float(rate) for rate in pair_rates),
            )
            for subject_class, part_class, image_count, pair_rates in zip(
                self.pairs.subject_classes.tolist(), self.pairs.part_classes.tolist(), image_counts, rates, strict=True
            )
        )

    def compute_ap_with_ignore_regions(self) -> ClassAp:
        """Return the AP when false positives in part-aware regions are ignored. This requires a detector.

        Pseudo-label regions are never used, because they come from the model under evaluation.
        """
        evaluator = self.evaluator
        assert evaluator is not None
        is_false_positive = evaluator.matches.statuses == MatchStatus.FALSE_POSITIVE
        is_ignored = is_false_positive & self.part_regions.is_ignored(evaluator.detections)
        if not is_ignored.any():
            return ClassAp(evaluator.class_ap, evaluator.class_ap50)
        statuses = evaluator.matches.statuses.copy()
        statuses[is_ignored] = MatchStatus.IGNORED
        return ClassAp(evaluator.compute_class_ap(statuses), evaluator.compute_class_ap(statuses[:1]))

    def _get_pair_source(self, subject_class: int, part_class: int) -> Literal["mined", "declared", "listed"]:
        if self._has_part_list:
            return "listed"
        return "declared" if (subject_class, part_class) in self.label_index.declared_pairs else "mined"


def _load_part_list(path: Path, dataset: Dataset, class_names: Sequence[str]) -> _PartList:
    """Match the names in a part list to `class_names`, exactly or else after normalization."""
    index_by_exact_name = {name: class_index for class_index, name in enumerate(class_names)}
    index_by_normalized_name = {normalize_class_name(name): class_index for class_index, name in enumerate(class_names)}
    name_pairs = read_part_list(path, dataset.annotation_paths)
    class_indexes: dict[str, int] = {}
    unknown_names = []
    for name in dict.fromkeys(name for name_pair in name_pairs for name in name_pair):
        class_index = index_by_exact_name.get(name, index_by_normalized_name.get(normalize_class_name(name)))
        if class_index is None:
            unknown_names.append(name)
        else:
            class_indexes[name] = class_index
    pairs = {
        (class_indexes[subject], class_indexes[part])
        for subject, part in name_pairs
        if subject in class_indexes and part in class_indexes and class_indexes[subject] != class_indexes[part]
    }
    if not pairs:
        cause = "expected at least one pair of two different dataset classes, got none"
        if unknown_names:
            cause += f" (the dataset lacks {format_list(unknown_names, 4)})"
        fix = f"Use the dataset's class names, such as {format_list(class_names, 4)}."
        if any(name.startswith("/m/") for name in unknown_names):
            fix = "Put the Open Images class-descriptions.csv in the hierarchy's directory, to map its ids to names."
        raise DataError(path, cause, fix)
    return _PartList(ClassPairs.from_set(pairs), unknown_names)


def _validate_pair_order(path: Path, pairs: ClassPairs, containment: BoxContainment) -> None:
    """Raise if the boxes contradict most pairs. A list with no header does not state which column is the subject."""
    is_testable = containment.count_shared_images(pairs) >= MIN_IMAGE_COUNT
    reversed_indexes = np.flatnonzero(is_testable & containment.is_reversed(pairs))
    if 2 * len(reversed_indexes) > is_testable.sum():
        class_names = containment.label_index.class_names
        subject = class_names[pairs.subject_classes[reversed_indexes[0]]]
        part = class_names[pairs.part_classes[reversed_indexes[0]]]
        cause = f"the list declares {part} a part of {subject}, but in the dataset {subject} lies inside {part}"
        raise DataError(path, cause, f"Put the subject first, as in `{part}: {subject}`.")
