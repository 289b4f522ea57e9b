"""`RawDataset`, the unvalidated output of each format's reader, and functions that build its parts."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import nan
from pathlib import Path
from typing import NamedTuple

from auditor.core.shapes import Geometry
from auditor.datasets.accounting import ExclusionReason, Ledger
from auditor.datasets.box_validation import BoxFormat
from auditor.datasets.dataset import AnnotationType, ImageId, Problem
from auditor.datasets.directories import get_natural_sort_key
from auditor.datasets.parsing import is_index

NO_SUBJECT = -1


class RawBox(NamedTuple):
    """One object or part. The coordinates are corners, in the units of the annotation file."""

    label: Hashable
    x1: float
    y1: float
    x2: float
    y2: float
    area: float = nan
    is_crowd: bool = False
    is_difficult: bool = False
    subject_index: int = NO_SUBJECT
    """For a part, the index in `RawSample.boxes` of the object that it belongs to."""
    segmentation: bytes | None = None
    """As in `Segmentation.encoded`."""
    is_ignored: bool = False
    geometry: Geometry = Geometry.MASK
    """What `segmentation` describes."""


class Category(NamedTuple):
    """One class."""

    label: Hashable
    """The key by which boxes and image-level labels refer to the class."""
    name: str
    id: int


class Exclusion(NamedTuple):
    """Why an image is not evaluated."""

    reason: ExclusionReason
    detail: str
    """As in `Problem.detail`."""


@dataclass(slots=True)
class RawSample:
    """One image."""

    name: str
    """As in the annotation file. It may have backslashes, an outdated directory or no extension."""
    id: ImageId | None = None
    size: tuple[float, float] = (0, 0)
    """The declared width and height, or zeros."""
    path: Path | None = None
    boxes: list[RawBox] = field(default_factory=list)
    present_labels: list[Hashable] = field(default_factory=list)
    absent_labels: list[Hashable] = field(default_factory=list)
    is_name_ambiguous: bool = False
    """`name` matches images, but does not identify exactly one."""
    unverified_labels: list[Hashable] | None = None
    """As in `Sample.unverified_classes`."""
    alias_ids: list[ImageId] = field(default_factory=list)
    has_label_file: bool = True
    has_differing_entries: bool = False
    unknown_labels: list[Hashable] = field(default_factory=list)
    exclusion: Exclusion | None = None
    """Set by a reader if the image's labels are missing or damaged, so that it is not evaluated as a negative."""

    def add_entry_labels(self, present_labels: Sequence[Hashable], absent_labels: Sequence[Hashable] = ()) -> None:
        """Add the image-level labels of a row or entry that should describe the whole image."""
        if (self.present_labels or self.absent_labels) and set(self.present_labels) != set(present_labels):
            self.has_differing_entries = True
        self.present_labels += present_labels
        self.absent_labels += absent_labels

    def list_positive_labels(self) -> list[Hashable]:
        """Return the label of each box and part, and each present label. `InputType.LABEL` counts these."""
        return [*(box.label for box in self.boxes), *self.present_labels]

    def list_labels(self) -> list[Hashable]:
        """Return the label of each object and each image-level label. Parts are excluded."""
        object_labels = (box.label for box in self.boxes if box.subject_index == NO_SUBJECT)
        return [*object_labels, *self.present_labels, *self.absent_labels]


@dataclass
class RawDataset:
    """The content of the annotation files. Fields that `Dataset` also has mean the same there."""

    format_name: str
    annotation_type: AnnotationType
    samples: list[RawSample]
    annotation_paths: Sequence[Path] = ()
    categories: Sequence[Category] | None = None
    """None if there is no class list, in which case each label is a class name."""
    split: str | None = None
    box_format: BoxFormat = BoxFormat.XYXY
    """The encoding in the file. `RawBox` always holds corners."""
    has_class_names: bool = True
    parent_labels: Mapping[Hashable, Iterable[Hashable]] = field(default_factory=dict)
    part_labels: Mapping[Hashable, Iterable[Hashable]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    """The reader counts the rows, images and labels that it finds, the rows that it uses, and whatever it does not
    put in `samples`. Validation adds the rest."""
    excluded_files: dict[Path, ExclusionReason] = field(default_factory=dict)
    """Unused files whose reason the reader knows."""
    training_paths: Sequence[Path] = ()


class RawSamplesByName(dict[str, RawSample]):
    """Creates a sample on first access, for tables in which one image can have several rows."""

    def __missing__(self, name: str) -> RawSample:
        sample = self[name] = RawSample(name)
        return sample

    def list_sorted(self) -> list[RawSample]:
        """Return the samples in the natural order of their names."""
        return [self[name] for name in sorted(self, key=get_natural_sort_key)]


class InferredCategories(NamedTuple):
    categories: list[Category]
    has_class_names: bool


def infer_categories(labels: Iterable[str]) -> InferredCategories:
    """Order classes that have no class list: numerically if all labels are distinct indexes, or else by name."""
    names = sorted(set(labels))
    if names and all(map(is_index, names)) and len(set(map(int, names))) == len(names):
        categories = [Category(name, name, int(name)) for name in sorted(names, key=int)]
        return InferredCategories(categories, has_class_names=False)
    categories = [Category(name, name, category_id) for category_id, name in enumerate(names, 1)]
    return InferredCategories(categories, has_class_names=True)


def exclude_untagged_images(samples: Sequence[RawSample]) -> None:
    """If there are several classes and no image has two, an image with none is unlabeled, and not a negative."""
    label_sets = [set(sample.present_labels) for sample in samples]
    if len(set().union(*label_sets)) > 1 and max(map(len, label_sets)) == 1:
        for sample in samples:
            if not sample.present_labels:
                sample.exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, "the image has no label")
