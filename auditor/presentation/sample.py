"""Describes the sample's size and class imbalance for the reviewer."""

from collections.abc import Iterator, Sequence

from auditor.checks.base import CheckContext
from auditor.checks.data import MIN_CLASS_SUPPORT, LabelStatistics, compute_label_statistics
from auditor.core.text import format_count, format_list
from auditor.presentation.compliance import MIN_DIRECT_IMAGE_COUNT


def describe_sample(context: CheckContext) -> str:
    dataset = context.evaluation.dataset
    image_count = len(dataset.samples)
    labels = compute_label_statistics(context.evaluation)
    if labels is None:
        return f"{format_count(image_count, 'image')}, with no labels."
    sentences = [
        f"{format_count(image_count, 'image')} with {format_count(labels.label_count, 'label')} in "
        f"{format_count(len(labels.class_counts), 'class')}.",
        *_describe_imbalance(labels, dataset.class_names),
    ]
    distinct_count = context.evaluation.clusters.cluster_count
    if distinct_count < image_count:
        sentences.append(f"Duplicates leave {format_count(distinct_count, 'distinct image')}.")
    if distinct_count < MIN_DIRECT_IMAGE_COUNT:
        sentences.append("So small a sample gives only rough figures.")
    return " ".join(sentences)


def _describe_imbalance(labels: LabelStatistics, class_names: Sequence[str]) -> Iterator[str]:
    largest = labels.class_counts[0]
    smallest = labels.class_counts[-1]
    if largest.item_count > smallest.item_count:
        yield (
            f"The most frequent, {class_names[largest.class_index]}, has "
            f"{largest.item_count / labels.label_count:.0%} of them. "
            f"The rarest, {class_names[smallest.class_index]}, has {format_count(smallest.item_count, 'label')}."
        )
    class_count_by_support = {
        f"fewer than {MIN_CLASS_SUPPORT} labels": len(labels.rare_class_indexes),
        "no label at all": len(class_names) - len(labels.class_counts),
    }
    clauses = [
        f"{format_count(class_count, 'class')} {'has' if class_count == 1 else 'have'} {support}"
        for support, class_count in class_count_by_support.items()
        if class_count
    ]
    if clauses:
        yield f"{format_list(clauses)}."
