"""Why a check did not run. A check may define more reasons in its own module, which its presenter describes."""

import enum
from dataclasses import dataclass

type NotAssessedReason = object
"""An enum member, or a frozen dataclass if the reason has values to report."""


class CommonReason(enum.Enum):
    NOT_SELECTED = enum.auto()
    NO_LABELS = enum.auto()
    NO_MODEL = enum.auto()
    """Only a results file was given."""
    NO_IMAGES = enum.auto()


@dataclass(frozen=True)
class TooFewLabeledImages:
    required_count: int


@dataclass(frozen=True)
class ModelFailure:
    """The model crashed or gave an invalid output for one of the check's own inputs."""

    cause: str


class NotAssessedError(Exception):
    """Raised by a check that lacks an input. `run_checks` records `reason` and continues."""

    def __init__(self, reason: NotAssessedReason) -> None:
        super().__init__(reason)
        self.reason = reason
