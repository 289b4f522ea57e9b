"""The record of `labels`."""

import msgspec

from auditor.core.estimate import PartPair
from auditor.reports.records.blocks import Box
from auditor.reports.records.record import Record


class QueueEntry(msgspec.Struct, frozen=True):
    """A probable unlabeled object."""

    image_id: int | str
    category_id: int
    bbox: Box
    """As in COCO: left, top, width and height."""
    priority: float
    score: float | None
    """Detection score. None if only the labels suggest the part, in which case `bbox` is the subject's box."""
    subject: str | None
    """Class name of the labeled subject that contains it."""


class LabelQueueEntry(msgspec.Struct, frozen=True):
    """An image-level label that may be wrong."""

    image_id: int | str
    image: str
    """Image name."""
    label: str | None
    """The given class. None if a multi-label image seems to lack `suggestion`."""
    suggestion: str | None
    """The most probable other class. None if a multi-label image seems not to show `label`."""
    probability: float
    """The model's probability of `label` or, without one, of `suggestion`."""
    priority: float


class LabelsRecord(Record, frozen=True, kw_only=True, tag="labels"):
    """`labels.json`."""

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """The 95% confidence interval of each metric that has one."""
    pairs: tuple[PartPair, ...]
    queue: tuple[QueueEntry, ...]
    """In descending order of priority."""
    label_queue: tuple[LabelQueueEntry, ...] = ()
    """For a classifier, in descending order of priority."""
