"""Merges classes of a dataset, for a model that does not tell them apart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from auditor.datasets.dataset import Dataset, Sample, Subclass

MERGED_NAME_SEPARATOR = " + "


def merge_classes(dataset: Dataset, class_indexes: Iterable[int], name: str) -> Dataset:
    """Replace the classes at `class_indexes` with one called `name`, which has the category id of the first."""
    first_index, *other_indexes = sorted(set(class_indexes))
    merged_indexes = {first_index, *other_indexes}
    is_retained = np.ones(len(dataset.class_names), bool)
    is_retained[other_indexes] = False
    new_indexes = np.cumsum(is_retained) - 1
    new_indexes[other_indexes] = first_index

    def convert_indexes(indexes: Iterable[int]) -> frozenset[int]:
        return frozenset(new_indexes[list(indexes)].tolist())

    def convert_sample(sample: Sample) -> Sample:
        # The merged class is known to be absent only if all of its members are.
        is_absent = merged_indexes <= sample.absent_classes
        absent_classes = sample.absent_classes if is_absent else sample.absent_classes - merged_indexes
        return replace(
            sample,
            annotations=replace(sample.annotations, labels=new_indexes[sample.annotations.labels]),
            present_classes=convert_indexes(sample.present_classes),
            absent_classes=convert_indexes(absent_classes),
            unknown_classes=convert_indexes(sample.unknown_classes),
            unverified_classes=sample.unverified_classes and convert_indexes(sample.unverified_classes),
        )

    def convert_edges(edges: Mapping[int, frozenset[int]]) -> dict[int, frozenset[int]]:
        converted: dict[int, frozenset[int]] = {}
        for source, targets in edges.items():
            new_source = int(new_indexes[source])
            converted[new_source] = (converted.get(new_source, frozenset()) | convert_indexes(targets)) - {new_source}
        return converted

    merged_names = {dataset.class_names[index] for index in merged_indexes}
    lost_label_counts = Counter[str]()
    for class_name, count in dataset.lost_label_counts.items():
        lost_label_counts[name if class_name in merged_names else class_name] += count
    retained_indexes = np.flatnonzero(is_retained).tolist()
    return replace(
        dataset,
        class_names=tuple(name if index == first_index else dataset.class_names[index] for index in retained_indexes),
        category_ids=tuple(dataset.category_ids[index] for index in retained_indexes),
        samples=tuple(map(convert_sample, dataset.samples)),
        parent_classes=convert_edges(dataset.parent_classes),
        part_classes=convert_edges(dataset.part_classes),
        lost_label_counts=dict(lost_label_counts),
    )


def merge_as_subclasses(dataset: Dataset, class_names: Sequence[str], name: str) -> Dataset:
    """Merge `class_names` as `merge_classes` does, and record the images of each in `Dataset.subclasses`."""
    indexes = list(map(dataset.class_names.index, class_names))
    subclasses = tuple(
        Subclass(class_name, name, frozenset(item.id for item in dataset.samples if index in item.present_classes))
        for class_name, index in zip(class_names, indexes, strict=True)
        if class_name != name
    )
    return replace(merge_classes(dataset, indexes, name), subclasses=(*dataset.subclasses, *subclasses))


def convert_to_negatives(dataset: Dataset, class_indexes: Set[int]) -> Dataset:
    """Remove the labels of `class_indexes`, so that their images are negatives of every other class."""
    names = frozenset(dataset.class_names[index] for index in class_indexes)
    return replace(
        dataset,
        samples=tuple(replace(item, present_classes=item.present_classes - class_indexes) for item in dataset.samples),
        lost_label_counts={name: count for name, count in dataset.lost_label_counts.items() if name not in names},
        negative_class_names=names,
    )
