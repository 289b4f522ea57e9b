"""The errors that lost inputs could hide, and their effect on the metrics that count false positives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.datasets import Dataset, InputType
from auditor.evaluation.base import Evaluation
from auditor.evaluation.classification import ClassificationEvaluation
from auditor.evaluation.metric_table import COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC


class ErrorCounts(NamedTuple):
    false_positives: int
    false_negatives: int


@dataclass(frozen=True)
class LostErrors:
    counts_by_suffix: Mapping[str, ErrorCounts]
    """By what follows a metric's name in its key: nothing for all classes together, and otherwise `/CLASS`."""
    negative_count_by_suffix: Mapping[str, int]
    """For a classifier, the number of evaluated images without each class."""
    lost_image_count: int
    image_count: int
    """The number of evaluated images."""
    task_type: TaskType

    def list_increases(self) -> dict[str, float]:
        """Return, by key, the most that each count could rise."""
        increases: dict[str, float] = {}
        for suffix, (false_positives, false_negatives) in self.counts_by_suffix.items():
            increases[f"false_positives{suffix}"] = false_positives
            increases[f"{FALSE_POSITIVE_RATE_METRIC}{suffix}"] = false_positives / self.image_count
            increases[f"false_negatives{suffix}"] = increases[f"true_positives{suffix}"] = false_negatives
        return increases

    def compute_fractions(
        self, metrics: Mapping[str, Estimate], label_fraction_by_key: Mapping[str, float]
    ) -> dict[str, float]:
        """Return, by key, the share of each rate's denominator that may have been lost.

        Args:
            metrics: The measured metrics, with the counts of `COUNT_METRICS`.
            label_fraction_by_key: The same shares for the metrics whose denominator is the ground truth.
        """
        fractions = {}
        class_f1_fractions = []
        negative_fractions = []
        for suffix, lost in self.counts_by_suffix.items():
            if f"true_positives{suffix}" not in metrics:
                continue
            true_positives, false_positives, false_negatives = (metrics[name + suffix].value for name in COUNT_METRICS)
            f1_denominator = 2 * true_positives + false_positives + false_negatives
            fractions[f"precision{suffix}"] = divide_loss(lost.false_positives, true_positives + false_positives)
            fractions[f"f1{suffix}"] = divide_loss(sum(lost), f1_denominator)
            if suffix and true_positives + false_negatives:
                class_f1_fractions.append(divide_loss(lost.false_positives, f1_denominator))
            if suffix and (negative_count := self.negative_count_by_suffix.get(suffix)):
                fractions[f"specificity{suffix}"] = divide_loss(self.lost_image_count, negative_count)
                # A pair of a positive and a negative is lost if either of them is.
                fractions[f"auroc{suffix}"] = fractions[f"specificity{suffix}"] + label_fraction_by_key.get(
                    f"recall{suffix}", 0
                )
                if f"auroc{suffix}" in metrics:
                    negative_fractions.append(fractions[f"specificity{suffix}"])
        if negative_fractions:
            fractions["auroc"] = label_fraction_by_key.get("auroc", 0) + float(np.mean(negative_fractions))
        if class_f1_fractions:
            # Each lost false positive has one class.
            largest_fractions = sorted(class_f1_fractions, reverse=True)[: self.counts_by_suffix[""].false_positives]
            fractions["f1_macro"] = label_fraction_by_key.get("f1_macro", 0) + sum(largest_fractions) / len(
                class_f1_fractions
            )
            if self.task_type is TaskType.SINGLE_LABEL:
                fractions["f1"] = fractions["f1_macro"]
        return fractions


def count_lost_errors(
    evaluation: Evaluation, dataset: Dataset, label_counts: Mapping[str, int], total_label_count: int
) -> LostErrors:
    """Count each lost label as a false negative, and give each lost image the false positives of the worst one.

    Args:
        evaluation: The evaluation of the whole sample.
        dataset: Its accounts list the lost inputs.
        label_counts: The most labels that each class can have lost, by name.
        total_label_count: The same for all classes together.
    """
    lost_image_count = dataset.get_account(InputType.IMAGE).lost_count
    if dataset.annotation_type == "classes":  # an unreadable row may be the only mention of its image
        lost_image_count = max(lost_image_count, dataset.get_account(InputType.ROW).lost_count)
    lost_detection_count = dataset.get_account(InputType.DETECTION).lost_count
    class_count = len(dataset.class_names)
    max_counts = np.ones(class_count + 1, np.int64)  # the last entry is for all classes together
    negative_counts = {}
    if evaluation.has_labels:
        outcomes = evaluation.outcomes
        image_indexes = outcomes.image_indexes[outcomes.is_false_positive]
        class_indexes = np.minimum(outcomes.predicted_class_indexes[outcomes.is_false_positive], class_count)
        pairs, pair_counts = np.unique([image_indexes, class_indexes], axis=1, return_counts=True)
        np.maximum.at(max_counts, pairs[1], pair_counts)
        max_counts[-1] = np.bincount(image_indexes).max(initial=1)
    if isinstance(evaluation, ClassificationEvaluation):
        negative_counts = {
            f"/{name}": count
            for name, count in zip(dataset.class_names, evaluation.is_negative.sum(axis=0).tolist(), strict=True)
        }
    false_negatives = [*(label_counts[name] for name in dataset.class_names), total_label_count]
    false_positives = (lost_image_count * max_counts + lost_detection_count).tolist()
    suffixes = [*(f"/{name}" for name in dataset.class_names), ""]
    counts = dict(zip(suffixes, map(ErrorCounts, false_positives, false_negatives, strict=True), strict=True))
    return LostErrors(counts, negative_counts, lost_image_count, len(evaluation.dataset.samples), evaluation.task_type)


def divide_loss(lost_count: float, used_count: float) -> float:
    return lost_count / (lost_count + used_count) if lost_count else 0.0
