"""The record of `compare`. A model's id is a letter, and `A` is the baseline."""

import msgspec

from auditor.core.estimate import Estimate
from auditor.reports.records.audit import PolicyResult, Verdict
from auditor.reports.records.blocks import Panel
from auditor.reports.records.record import Record


class ComparedModel(msgspec.Struct, frozen=True):
    letter: str
    """Model id."""
    name: str
    metrics: dict[str, float]
    threshold: float | None
    """Score threshold. None for a single-label classifier."""
    latency_ms: float | None
    """Median for one image, which is never cached. None for a results file."""
    size_bytes: int | None


class Difference(msgspec.Struct, frozen=True):
    """A metric of the second model minus that of the first, on the same images."""

    metric: str
    first: str
    second: str
    estimate: Estimate


class FlipCounts(msgspec.Struct, frozen=True):
    """The contingency table of the items that a model and the baseline predict correctly."""

    model: str
    counted: str
    """Unit: `object`, `label` or `image`."""
    both: int
    lost: int
    """Negative flips: only the baseline is correct."""
    gained: int
    """Positive flips: only `model` is correct."""
    neither: int


class Agreement(msgspec.Struct, frozen=True):
    """The correlation of two models' saliency maps for the same predictions."""

    first: str
    second: str
    correlation: Estimate
    maps: int
    """Map count."""
    images: int
    """Image count."""


class OutputParity(msgspec.Struct, frozen=True):
    """The absolute differences in one raw output tensor."""

    name: str
    images: int
    """Image count."""
    max_difference: float
    mean_difference: float
    relative_error: float


class Divergence(msgspec.Struct, frozen=True):
    """A step that adds more error than the precision explains."""

    is_layer: bool
    layers: tuple[str, ...]
    """The candidate's layer or, for operators between layers, those before and after them."""
    baseline_layers: tuple[str, ...]
    tensor: str
    """The step's output in the candidate."""
    baseline_tensor: str
    error: float | None
    """A fraction of the tensor's standard deviation. None if the tensor is not finite."""
    tolerance: float


class Parity(msgspec.Struct, frozen=True):
    """The differences between the outputs of a candidate and of the baseline."""

    model: str
    equal: bool
    max_score_difference: float
    changed_images: int
    """The count of images with another decision."""
    images: tuple[str, ...]
    """The names of those that differ most, in descending order."""
    outputs: tuple[OutputParity, ...] = ()
    divergences: tuple[Divergence, ...] = ()
    """In the graph's order. Empty if the weights differ throughout."""


class RatingPair(msgspec.Struct, frozen=True):
    """Two saliency maps for blind rating. The model ids are stored here, and never on the rating page."""

    id: str
    image: str
    """Image name."""
    class_name: str
    models: tuple[str, str]
    """Model ids of the left and right panels."""
    panels: tuple[Panel, Panel]


class CompareRecord(Record, frozen=True, kw_only=True, tag="compare"):
    """`compare.json`."""

    models: tuple[ComparedModel, ...]
    differences: tuple[Difference, ...]
    turnovers: tuple[FlipCounts, ...]
    """Flip counts of each candidate against the baseline."""
    agreements: tuple[Agreement, ...]
    trust_pairs: tuple[RatingPair, ...]
    """Rating pairs."""
    trust_warning: str = ""
    """Says so if the rating pairs have too few images for any ratings to show a preference."""
    parities: tuple[Parity, ...] = ()
    policy: PolicyResult | None = None
    verdict: Verdict | None = None
    """None in a record that predates this field."""
