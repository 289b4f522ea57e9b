"""What a type of finding provides for training."""

import enum
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.core.arrays import Ints, Pixels
from auditor.core.estimate import Estimate
from auditor.datasets import Annotations
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.remedies.base import with_predictions


class EditType(enum.Enum):
    CUE_REMOVED = enum.auto()
    """The cue or context is erased from an image of the class."""
    CUE_INSERTED = enum.auto()
    SUBJECT_REMOVED = enum.auto()
    CONTROL = enum.auto()
    """An edit of the same type with the opposite label, so that the edit's own traces predict nothing."""


class EditedImage(NamedTuple):
    edit_type: EditType
    pixels: Pixels
    annotations: Annotations
    """In the coordinates of `pixels`."""
    removed_classes: frozenset[int] = frozenset()
    added_classes: frozenset[int] = frozenset()


class FindingTest(NamedTuple):
    is_found: bool | None
    """Whether the check makes the finding. None if it could not be run on these images."""
    drop: Estimate | None = None
    """The finding's effect on the class's score, if the check measured one."""


class Intervention(ABC):
    def prepare_edits(self, context: CheckContext) -> None:  # noqa: B027
        """Run any search that `build_edits` needs for the images of `context`."""

    @abstractmethod
    def build_edits(self, context: CheckContext, image_index: int, generator: np.random.Generator) -> list[EditedImage]:
        """Return edited copies of an image to train on. `context` holds the original model."""

    @abstractmethod
    def run_test(self, context: CheckContext) -> FindingTest:
        """Run the finding's check, for its classes only, on the model and images of `context`."""

    @property
    def tested_edit_types(self) -> tuple[EditType, ...]:
        """The edits on which a model with the fault fails. A test image gets the first of them that it has."""
        return EditType.CUE_REMOVED, EditType.CUE_INSERTED


def scale_annotations(image: AnnotatedImage) -> Annotations:
    """Return the boxes of `image` in its own pixels."""
    original = image.annotations
    is_difficult = original.is_difficult | original.is_ignored
    return Annotations(
        image.boxes_xyxy, original.labels, original.areas * image.scale**2, original.is_crowd, is_difficult
    )


def restrict_to_classes(context: CheckContext, class_indexes: Ints) -> CheckContext:
    return with_predictions(context, context.evaluation.predictions.select_classes(class_indexes))
