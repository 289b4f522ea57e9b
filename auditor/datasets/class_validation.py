"""Builds the class list of a `RawDataset`, and finds the labels that are not in it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.parsing import normalize_text
from auditor.datasets.raw import Category, Exclusion, RawDataset, RawSample, infer_categories

_MIN_CASE_INSENSITIVE_LENGTH = 3
"""Shorter class names, such as `K` and `k`, are distinct."""


class ClassList(NamedTuple):
    categories: Sequence[Category]
    has_class_names: bool
    indexes_by_label: Mapping[Hashable, int]

    def get_indexes(self, labels: Iterable[Hashable]) -> frozenset[int]:
        """Return the class indexes of `labels`. Unknown labels are skipped."""
        return frozenset(self.indexes_by_label[label] for label in labels if label in self.indexes_by_label)

    def get_name(self, label: Hashable) -> str:
        """Return the name of the class of `label`, or else `label` as text."""
        class_index = self.indexes_by_label.get(label)
        return str(label) if class_index is None else self.categories[class_index].name


def build_class_list(raw_dataset: RawDataset, source: Path, problems: list[Problem]) -> ClassList:
    """Use the declared categories, or else infer them from the labels, merging spellings such as `Dog` and `dog`."""
    if raw_dataset.categories is not None:
        indexes_by_label = {category.label: index for index, category in enumerate(raw_dataset.categories)}
        return ClassList(raw_dataset.categories, raw_dataset.has_class_names, indexes_by_label)
    label_counts = Counter(str(label) for sample in raw_dataset.samples for label in sample.list_labels() if label)
    names_by_key: dict[str, str] = {}
    names_by_label = {}
    for label in sorted(label_counts, key=lambda label: (-label_counts[label], label)):
        key = normalize_text(label) if len(label) >= _MIN_CASE_INSENSITIVE_LENGTH else label
        name = names_by_key.setdefault(key, label)
        names_by_label[label] = name
        if name != label:
            detail = f"{label_counts[label]} label(s) of class {label!r} were read as {name!r}"
            problems.append(Problem(ProblemType.ADJUSTED_LABELS, source.name, detail))
    categories, has_class_names = infer_categories(names_by_key.values())
    indexes_by_name = {category.name: index for index, category in enumerate(categories)}
    indexes_by_label = {label: indexes_by_name[name] for label, name in names_by_label.items()}
    return ClassList(categories, has_class_names, indexes_by_label)


def exclude_unknown_class_images(raw_dataset: RawDataset, class_list: ClassList) -> None:
    """An image whose only image-level labels are unknown is not a negative. If all are unknown, that is an error."""
    labeled_samples = [sample for sample in raw_dataset.samples if sample.present_labels]
    unknown_samples = [sample for sample in labeled_samples if not class_list.get_indexes(sample.present_labels)]
    if raw_dataset.annotation_type == "classes" and len(unknown_samples) < len(labeled_samples):
        for sample in unknown_samples:
            detail = f"its class {sample.present_labels[0]!r} is not in the class list"
            sample.exclusion = Exclusion(ExclusionReason.UNKNOWN_CLASS, detail)


def validate_labels(
    source: Path, samples: Sequence[tuple[str, RawSample]], class_list: ClassList, problems: list[Problem]
) -> None:
    """Report the labels that are not in `class_list`, and raise `DataError` if none is.

    `samples` holds each image's display name and its labels.
    """
    has_known_label = False
    unknown_label_counts: list[tuple[str, Hashable, int]] = []
    for image_name, sample in samples:
        labels = sample.list_labels()
        unknown_labels = [label for label in labels if label not in class_list.indexes_by_label]
        has_known_label |= len(unknown_labels) < len(labels)
        if unknown_labels:
            unknown_label_counts += [(image_name, label, count) for label, count in Counter(unknown_labels).items()]
    if unknown_label_counts and not has_known_label:
        image_name, label, _ = unknown_label_counts[0]
        cause = f"no label is in the class list ({image_name} has class {label!r})"
        raise DataError(source, cause, "Add the classes to the class list, or correct the labels.")
    for image_name, label, count in unknown_label_counts:
        detail = f"{count} label(s) of class {label!r}, which is not in the class list"
        problems.append(Problem(ProblemType.UNUSABLE_LABEL, image_name, detail))
