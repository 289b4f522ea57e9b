"""How much of the listed data an audit evaluated, and how far the rest could move a metric."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.core.text import format_count, format_list
from auditor.datasets import ExclusionReason, InputType
from auditor.datasets.unusable_labels import is_placeholder_class
from auditor.evaluation.base import Evaluation
from auditor.evaluation.metric_table import format_recall_key
from auditor.metrics.coco import SHAPE_METRIC_KEYS
from auditor.policy.lost_errors import LostErrors, count_lost_errors, divide_loss
from auditor.policy.metric_keys import CLASS_MEAN_KEYS, POOLED_KEYS, is_fraction

MAX_LOST_FRACTION = 0.05
"""Above it, the evaluated data no longer stand for the listed data, and no rule passes."""
MAX_LOST_FRACTION_FOR_FINDINGS = 0.01
"""A finding has no worst case to compute, so its rule tolerates less."""
TOP_K_KEYS = ("top1", "top5", "top1_shared")
_GROUND_TRUTH_METRICS = ("AP", "AP50", "recall", *SHAPE_METRIC_KEYS)
"""The per-class metrics that are means over the ground truth. `LostErrors` bounds the others."""


@dataclass(frozen=True)
class Coverage:
    """The inputs that were listed but could not be evaluated."""

    lost_fraction: float = 0.0
    """The largest fraction among the input types."""
    description: str = ""
    """Such as "3 of 40 images could not be evaluated (missing image)"."""
    lost_fraction_by_key: Mapping[str, float] = field(default_factory=dict)
    """For the metrics of a class or slice, and for means over classes, in which the losses may be concentrated."""
    lost_errors: LostErrors | None = None
    increase_by_key: Mapping[str, float] = field(default_factory=dict)
    """For the metrics that are not fractions, the most that the lost inputs could add."""

    def apply_counts(self, metrics: Mapping[str, Estimate]) -> Coverage:
        """Add the bounds that depend on the numbers of predictions in `metrics`, which differ between scenarios."""
        if self.lost_errors is None:
            return self
        fraction_by_key = dict(self.lost_fraction_by_key)
        for key, fraction in self.lost_errors.compute_fractions(metrics, self.lost_fraction_by_key).items():
            fraction_by_key[key] = min(max(fraction, fraction_by_key.get(key, 0)), 1)
        return replace(self, lost_fraction_by_key=fraction_by_key, increase_by_key=self.lost_errors.list_increases())

    def compute_worst_case(self, key: str, value: float, *, is_minimum: bool) -> float:
        """Return what the metric `key` would be if the model were wrong on everything that was lost."""
        if not is_fraction(key):
            return value if is_minimum else value + self.increase_by_key.get(key, 0)
        lost_fraction = max(self.lost_fraction, self.lost_fraction_by_key.get(key, 0))
        return value * (1 - lost_fraction) + (0 if is_minimum else lost_fraction)


def measure_coverage(evaluation: Evaluation, item_counts: Mapping[str, int]) -> Coverage:
    """Bound the effect of the inputs that the accounts of `evaluation.dataset` list as lost.

    Args:
        evaluation: The evaluation of the whole sample.
        item_counts: The number of ground-truth items behind each metric of a slice, by key.
    """
    coverage = _measure_losses(evaluation, item_counts)
    labeled_samples = [sample for sample in evaluation.dataset.samples if sample.present_classes]
    conflict_count = sum(sample.has_differing_entries and len(sample.present_classes) > 1 for sample in labeled_samples)
    if not conflict_count:
        return coverage
    # A multi-label classifier keeps such images, and top-k accuracy accepts the label of either entry.
    fraction_by_key = dict(coverage.lost_fraction_by_key)
    for key in TOP_K_KEYS:
        lost_fraction = max(coverage.lost_fraction, fraction_by_key.get(key, 0))
        fraction_by_key[key] = min(1, lost_fraction + conflict_count / len(labeled_samples))
    description = f"The entries of {format_count(conflict_count, 'image')} have different labels"
    return replace(coverage, description=coverage.description or description, lost_fraction_by_key=fraction_by_key)


def _measure_losses(evaluation: Evaluation, item_counts: Mapping[str, int]) -> Coverage:
    dataset = evaluation.dataset
    if evaluation.task_type is TaskType.SINGLE_LABEL:  # only here can an image without a class not be a negative
        unlabeled_indexes = [index for index, sample in enumerate(dataset.samples) if not sample.present_classes]
        dataset = dataset.exclude_images(unlabeled_indexes, ExclusionReason.UNLABELED_IMAGE)
    accounts = [account for account in dataset.accounts if account.lost_count]
    if not accounts:
        return Coverage()
    # An image with a placeholder class counts below as unlabeled.
    lost_label_counts = {
        name: count for name, count in dataset.lost_label_counts.items() if not is_placeholder_class(name)
    }
    known_count = sum(lost_label_counts.values())
    # Whatever was lost without a class name may belong to any one class or slice.
    max_label_count = max((len(sample.list_label_classes()) for sample in dataset.samples), default=1)
    unlabeled_count = dataset.get_account(InputType.IMAGE).excluded_counts.get(ExclusionReason.UNLABELED_IMAGE, 0)
    unknown_count = max(
        unlabeled_count * max_label_count,
        dataset.get_account(InputType.DETECTION).lost_count,
        *(account.lost_count - known_count for account in accounts),
    )
    support_by_name = dict(zip(dataset.class_names, evaluation.class_support.tolist(), strict=True))
    item_counts = {**item_counts, **dict.fromkeys(POOLED_KEYS, sum(support_by_name.values()))}
    lost_fraction_by_key = {key: divide_loss(known_count + unknown_count, count) for key, count in item_counts.items()}
    known_fractions = []
    unknown_increases = []
    for name in {*(name for name, support in support_by_name.items() if support), *lost_label_counts}:
        lost_count = lost_label_counts.get(name, 0)
        known_fraction = divide_loss(lost_count, support_by_name.get(name, 0))
        worst_fraction = divide_loss(lost_count + unknown_count, support_by_name.get(name, 0))
        lost_fraction_by_key |= {f"{metric}/{name}": worst_fraction for metric in _GROUND_TRUTH_METRICS}
        known_fractions.append(known_fraction)
        unknown_increases.append(worst_fraction - known_fraction)
    for subclass in dataset.subclasses:
        lost_count = lost_label_counts.get(subclass.merged_class_name, 0) + unknown_count
        image_count = sum(sample.id in subclass.image_ids for sample in dataset.samples)
        lost_fraction_by_key[format_recall_key(subclass.name)] = divide_loss(lost_count, image_count)
    if known_fractions:
        # Spreading the unknown items costs at most what all of them cost each of that many classes.
        total_fraction = sum(known_fractions) + sum(sorted(unknown_increases, reverse=True)[:unknown_count])
        lost_fraction_by_key |= dict.fromkeys(CLASS_MEAN_KEYS, total_fraction / len(known_fractions))

    worst = min(accounts, key=lambda account: account.coverage)
    listed = format_count(worst.used_count + worst.lost_count, worst.input_type)
    reasons = format_list(reason for reason in worst.excluded_counts if reason.is_loss)
    description = f"{worst.lost_count:,} of {listed} could not be evaluated ({reasons})"
    label_counts = {name: lost_label_counts.get(name, 0) + unknown_count for name in dataset.class_names}
    lost_errors = count_lost_errors(evaluation, dataset, label_counts, known_count + unknown_count)
    return Coverage(1 - worst.coverage, description, lost_fraction_by_key, lost_errors)
