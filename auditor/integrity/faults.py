"""Faults that make a detector's metrics meaningless on the images that they affect."""

from dataclasses import dataclass
from enum import StrEnum

from auditor.core.severity import Severity

_CRITICAL_FRACTION = 0.25
_MAJOR_FRACTION = 0.05


class IntegrityFault(StrEnum):
    PLACEHOLDER_BOXES = "placeholder boxes"
    WHOLE_IMAGE_BOXES = "whole-image boxes"
    ONE_PIXEL_BOXES = "one-pixel boxes"
    ABSENT_LABELS = "absent labels"
    ABSENT_RESULTS = "absent results"
    EXIF_ORIENTATION = "EXIF orientation"


@dataclass(frozen=True)
class FaultEvidence:
    fault: IntegrityFault
    image_indexes: tuple[int, ...]
    """The affected images, the clearest first."""
    affected_count: int
    """Boxes for a fault of boxes, and otherwise images."""
    total_count: int
    """In the unit of `affected_count`."""
    class_indexes: tuple[int, ...] = ()
    """The affected classes, the most frequent first."""

    @property
    def affected_fraction(self) -> float:
        return self.affected_count / self.total_count

    @property
    def severity(self) -> Severity:
        if self.affected_fraction >= _CRITICAL_FRACTION:
            return Severity.CRITICAL
        return Severity.MAJOR if self.affected_fraction >= _MAJOR_FRACTION else Severity.MINOR
