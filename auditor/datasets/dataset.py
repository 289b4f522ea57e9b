"""`Dataset`, the validated form of every annotation format."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.datasets.accounting import Account, ExclusionReason, InputType
from auditor.datasets.segmentation import Segmentation
from auditor.stats.clusters import ImageClusters

ImageId = int | str
AnnotationType = Literal["boxes", "classes", "none"]


@dataclass(frozen=True, eq=False)
class Annotations:
    """The ground truth objects of one image as parallel arrays, in the pixels of the EXIF-oriented image."""

    boxes_xyxy: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """Shape `[N, 4]`, float64."""
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Shape `[N]`: indexes into `Dataset.class_names`."""
    areas: Floats = field(default_factory=lambda: np.zeros(0))
    """Shape `[N]`: the declared area (in COCO, that of the segmentation), or else the area of the box."""
    is_crowd: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """Shape `[N]`: the box encloses many objects, as with COCO's `iscrowd` and Open Images' `IsGroupOf`."""
    is_difficult: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """Shape `[N]`: Pascal VOC's `difficult`. Such an object is neither a true positive nor a false negative."""
    segmentations: tuple[Segmentation | None, ...] = ()
    """One for each object, or empty if none has one. `build_label_shapes` and `build_object_mask` decode them."""
    is_ignored: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """Shape `[N]`: COCO's `ignore` flag. It acts like `is_difficult`, except in COCO's AP: pycocotools discards it."""

    def __post_init__(self) -> None:
        if not self.is_ignored.any():
            object.__setattr__(self, "is_ignored", np.zeros(len(self.labels), bool))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_evaluated(self) -> Bools:
        """Shape `[N]`: a detector is expected to find the object."""
        return ~(self.is_crowd | self.is_difficult | self.is_ignored)


@dataclass(frozen=True, eq=False)
class PartAnnotations:
    """Pascal VOC's `part` boxes, which no detection protocol counts as objects."""

    boxes_xyxy: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """Shape `[N, 4]`, float64, in the pixels of the EXIF-oriented image."""
    names: tuple[str, ...] = ()
    subject_indexes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Shape `[N]`: the index in `Sample.annotations` of the object that each part belongs to."""

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its ground truth."""

    id: ImageId
    """Unique. The format's image id if it has one, or else the image's index plus 1."""
    name: str
    """The file name to display. It is never an absolute path."""
    path: Path | None
    """None only if images were not required, and this one is missing or unusable."""
    annotations: Annotations = field(default_factory=Annotations)
    present_classes: frozenset[int] = frozenset()
    """The class indexes of the image-level labels and of the boxes."""
    absent_classes: frozenset[int] = frozenset()
    """The class indexes that an annotator verified to be absent."""
    parts: PartAnnotations = field(default_factory=PartAnnotations)
    size: tuple[int, int] | None = None
    """The EXIF-oriented width and height, from the image file or else as declared in the annotations."""
    duplicate_of: ImageId | None = None
    """The id of the first sample that shows the same picture. Intervals count such a group as one image."""
    unverified_classes: frozenset[int] | None = None
    """LVIS's `not_exhaustive_category_ids`: present classes whose unmatched detections are ignored. If it is not None,
    the labels are federated, so detections of a class that is neither present nor absent are ignored too."""
    alias_ids: tuple[ImageId, ...] = ()
    """The ids of further entries that list the same image file. Their labels are merged into this sample."""
    has_label_file: bool = True
    """False if the format has one label file for each image, and this image counts as empty because it has none."""
    has_differing_entries: bool = False
    """Whether several rows or entries list the image, with different image-level labels."""
    unknown_classes: frozenset[int] = frozenset()
    """The class indexes that the labels explicitly leave open. They are neither positives nor negatives."""

    def list_label_classes(self) -> list[int]:
        """Return the class index of each object, and of each present class that has no object."""
        object_classes: list[int] = self.annotations.labels.tolist()
        return [*object_classes, *self.present_classes.difference(object_classes)]


class ProblemType(StrEnum):
    """The category of a `Problem`. Records and reports show the values."""

    MISSING_IMAGE = "missing image"
    UNREADABLE_IMAGE = "unreadable image"
    IMPOSSIBLE_BOX = "impossible box"
    UNUSABLE_LABEL = "unusable label"
    ADJUSTED_LABELS = "adjusted labels"


@dataclass(frozen=True)
class Problem:
    """An input that was excluded or adjusted, for the report to list."""

    problem_type: ProblemType
    file_name: str
    """The display name of the image or annotation file."""
    detail: str
    """For display only."""
    is_repetition: bool = False
    """Whether repeated entries were merged, which loses nothing."""


@dataclass(frozen=True)
class Subclass:
    """A class of the labels that was merged into another, such as one type of defect."""

    name: str
    merged_class_name: str
    image_ids: frozenset[ImageId]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Annotated images, independent of their file format."""

    source: Path
    """The file or directory that the user specified."""
    format_name: str
    """The `FORMAT_NAME` of a module in `auditor.datasets.formats`, such as "COCO"."""
    annotation_type: AnnotationType
    class_names: tuple[str, ...]
    """Sorted by category id if the format has ids, or else by name."""
    category_ids: tuple[int, ...]
    """One for each class: the format's id or index if it has one, or else the class index plus 1."""
    samples: tuple[Sample, ...]
    problems: tuple[Problem, ...] = ()
    annotation_paths: tuple[Path, ...] = ()
    """Every file that the annotations were read from."""
    parent_classes: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """The direct superclasses of each class, if the dataset has a hierarchy."""
    has_class_names: bool = True
    """False if the classes have only numbers, which `class_names` then holds as text."""
    split: str | None = None
    """The split that was read, if it is known: "val", "test", "eval", "train", or a name such as "holdout"."""
    has_pixel_coordinates: bool = True
    """False only if the boxes are normalized and no image was required or found. They then remain in 0..1."""
    part_classes: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """The direct parts of each class, if the dataset has a hierarchy."""
    accounts: tuple[Account, ...] = ()
    """What became of the inputs, for each type that the source has."""
    lost_label_counts: Mapping[str, int] = field(default_factory=dict)
    """By class name, the labels that were excluded for a reason that `is_loss`. A name need not be in `class_names`."""
    image_directory: Path | None = None
    """The image directory that the user specified."""
    training_paths: tuple[Path, ...] = ()
    """The image files and directories that the annotations declare as training data."""
    subclasses: tuple[Subclass, ...] = ()
    """The classes that were merged without the user's request. Each still has its own recall."""
    negative_class_names: frozenset[str] = frozenset()
    """The classes that only mark an image as having no other class. They label no sample."""
    has_unusable_result_shapes: bool = False
    """Whether too many masks or oriented boxes of a results file are invalid, so that only its boxes were read."""

    def build_clusters(self) -> ImageClusters:
        """Group the samples that show the same picture."""
        return ImageClusters.from_keys(
            sample.id if sample.duplicate_of is None else sample.duplicate_of for sample in self.samples
        )

    def get_account(self, input_type: InputType) -> Account:
        """Return the account of `input_type`, which is empty if the source has no such input."""
        accounts = (account for account in self.accounts if account.input_type is input_type)
        return next(accounts, Account(input_type, 0, 0))

    def add_accounts(self, accounts: Iterable[Account]) -> Self:
        """Return the dataset with further accounts, such as that of a results file's detections."""
        return replace(self, accounts=(*self.accounts, *accounts))

    def exclude_images(self, sample_indexes: Iterable[int], reason: ExclusionReason) -> Self:
        """Return the dataset without some samples, whose files, images and labels count as excluded for `reason`."""
        excluded_indexes = set(sample_indexes)
        excluded_samples = [self.samples[index] for index in sorted(excluded_indexes)]
        class_counts = Counter(
            self.class_names[class_index] for sample in excluded_samples for class_index in sample.list_label_classes()
        )
        counts_by_type = {
            InputType.FILE: sum(sample.path is not None for sample in excluded_samples),
            InputType.IMAGE: len(excluded_samples),
            InputType.LABEL: class_counts.total() + sum(len(sample.parts) for sample in excluded_samples),
        }
        lost_label_counts = Counter(self.lost_label_counts) + (class_counts if reason.is_loss else Counter())
        return replace(
            self,
            samples=tuple(sample for index, sample in enumerate(self.samples) if index not in excluded_indexes),
            accounts=tuple(
                account.exclude_used(reason, counts_by_type.get(account.input_type, 0)) for account in self.accounts
            ),
            lost_label_counts=dict(lost_label_counts),
        )
