"""Counts of the inputs that were found, used and excluded, so that none is dropped silently."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self


class InputType(StrEnum):
    """The unit that an `Account` counts. Records and reports show the values."""

    FILE = "file"
    ROW = "row"
    """A row of a table, or a line of a list or label file."""
    IMAGE = "image"
    """An image that the annotations list, or that should have had labels."""
    LABEL = "label"
    """A box, a part or a positive image-level label in the audited split."""
    DETECTION = "detection"
    """An entry of a results file."""


class ExclusionReason(StrEnum):
    """Why an input was not used. Records and reports show the values."""

    BLANK_ROW = "blank or comment"
    HEADER = "header or title"
    OTHER_SPLIT = "another split"
    AUDITOR_OUTPUT = "output of onnx-audit"
    HIDDEN_FILE = "hidden file"
    UNRELATED_FILE = "not an image or label file of this set"
    UNLISTED_IMAGE = "image that the labels do not list"
    UNLISTED_CLASS = "model class that the labels do not list"
    DUPLICATE = "repeated entry"
    NO_AREA = "shape that is not a region"
    NOT_AN_OBJECT = "background or ignored region"

    MISSING_IMAGE = "missing image"
    AMBIGUOUS_IMAGE = "ambiguous image name"
    UNREADABLE_IMAGE = "unreadable image"
    SIZE_MISMATCH = "labels for another image size"
    UNLABELED_IMAGE = "unlabelled image"
    CONFLICTING_LABELS = "conflicting labels"
    UNVERIFIED_LABEL = "label that is neither present nor absent"
    UNREADABLE_FILE = "unreadable file"
    MALFORMED_ROW = "malformed row"
    IMPOSSIBLE_BOX = "impossible box"
    UNKNOWN_CLASS = "unknown class"
    UNKNOWN_IMAGE = "unknown image"
    NOT_IN_RESULTS = "image not in the results file"

    @property
    def is_loss(self) -> bool:
        """Whether the input should have been evaluated, so that its exclusion can bias a metric."""
        return self not in _BENIGN_REASONS


_BENIGN_REASONS = frozenset(
    {
        ExclusionReason.BLANK_ROW,
        ExclusionReason.HEADER,
        ExclusionReason.OTHER_SPLIT,
        ExclusionReason.AUDITOR_OUTPUT,
        ExclusionReason.HIDDEN_FILE,
        ExclusionReason.UNRELATED_FILE,
        ExclusionReason.UNLISTED_IMAGE,
        ExclusionReason.UNLISTED_CLASS,
        ExclusionReason.DUPLICATE,
        ExclusionReason.NO_AREA,
        ExclusionReason.NOT_AN_OBJECT,
    }
)


class UnbalancedAccountError(AssertionError):
    """An input was dropped without a reason, or counted twice. This is a defect of the reader, and not of the data."""


@dataclass(frozen=True)
class Account:
    """What became of the inputs of one type.

    Raises:
        UnbalancedAccountError: If `total_count` is not the sum of `used_count` and `excluded_counts`.
    """

    input_type: InputType
    total_count: int
    used_count: int
    excluded_counts: Mapping[ExclusionReason, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.total_count != self.used_count + sum(self.excluded_counts.values()):
            raise UnbalancedAccountError(f"expected total_count to equal the used and excluded counts, got {self}")

    @property
    def lost_count(self) -> int:
        """The number of inputs that were excluded for a reason that `is_loss`."""
        return sum(count for reason, count in self.excluded_counts.items() if reason.is_loss)

    @property
    def coverage(self) -> float:
        """The used fraction of the inputs that should have been used. It is 1 if there are none."""
        return self.used_count / (self.used_count + self.lost_count) if self.lost_count else 1.0

    def exclude_used(self, reason: ExclusionReason, count: int) -> Self:
        """Return the account with `count` of its used inputs excluded for `reason`."""
        excluded_counts = Counter(self.excluded_counts) + Counter({reason: count})
        return replace(self, used_count=self.used_count - count, excluded_counts=dict(excluded_counts))


class Ledger:
    """The tallies of a reader. Totals come from the source, and never from the other two tallies."""

    def __init__(self) -> None:
        self.total_counts: Counter[InputType] = Counter()
        self.used_counts: Counter[InputType] = Counter()
        self.excluded_counts: dict[InputType, Counter[ExclusionReason]] = {key: Counter() for key in InputType}
        self.lost_label_counts: Counter[str] = Counter()
        """By class name."""

    def add_found(self, input_type: InputType, count: int = 1) -> None:
        """Count inputs that the source holds, before any of them is parsed or filtered."""
        self.total_counts[input_type] += count

    def add_used(self, input_type: InputType, count: int = 1) -> None:
        """Count used rows or detections. Validation counts the used files, images and labels in the `Dataset`."""
        self.used_counts[input_type] += count

    def add_excluded(
        self, input_type: InputType, reason: ExclusionReason, count: int = 1, *, class_name: str | None = None
    ) -> None:
        """Count inputs that were found but are not used. For labels, pass `class_name` if it is known."""
        self.excluded_counts[input_type][reason] += count
        if class_name and reason.is_loss:
            self.lost_label_counts[class_name] += count

    def build_accounts(self) -> tuple[Account, ...]:
        """Return an account for each input type that has a tally, in the order of `InputType`.

        Raises:
            UnbalancedAccountError: If the tallies of a type do not add up.
        """
        accounts = (
            Account(input_type, self.total_counts[input_type], self.used_counts[input_type], dict(+excluded_counts))
            for input_type, excluded_counts in self.excluded_counts.items()
        )
        return tuple(account for account in accounts if account.total_count)
