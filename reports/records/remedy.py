"""The record of `remedy`."""

from typing import Literal

import msgspec

from auditor.core.estimate import Estimate
from auditor.reports.records.record import Record

RemedyVerdict = Literal["helps", "no better than a plain refit", "does not help", "harms", "not assessed"]


class RemedyMetric(msgspec.Struct, frozen=True):
    """One metric of the three models, on the same holdout images. The differences are paired."""

    label: str
    images: int
    """Image count."""
    original: Estimate
    plain: Estimate
    """Baseline: the model retrained without the remedy."""
    remedy: Estimate
    over_original: Estimate
    """Gain over the original model."""
    over_plain: Estimate
    """Gain over the baseline."""


class RemedyRetest(msgspec.Struct, frozen=True):
    """The test that made an audit's finding, repeated on the holdout images."""

    finding: str
    """The finding's id in the audit."""
    code: str
    classes: tuple[str, ...]
    found_in_original: bool | None
    """None if the holdout images are too few for the test."""
    found_in_remedy: bool | None
    original_drop: Estimate | None
    """The effect of the cue or context on the class's score, if the test measured one."""
    remedy_drop: Estimate | None


class RemedyRecord(Record, frozen=True, kw_only=True, tag="remedy"):
    """`remedy.json`."""

    remedy: str
    verdict: RemedyVerdict
    aim: str
    """Primary metric: the key of `measures` that determines the verdict."""
    measures: dict[str, RemedyMetric]
    """Metrics by key."""
    model_sha256: str
    """Hash of `model.onnx`."""
    held_out: tuple[str, ...]
    """Names of the holdout images, which no model was trained on."""
    layers: Literal["all", "last"] = "last"
    """The layers that were trained."""
    mixing: float = 1.0
    """`model.onnx` has the weights `(1 - mixing) * original + mixing * trained`, so 0 means the original's."""
    plain_mixing: float = 1.0
    """The same for `plain-refit.onnx`."""
    retest: RemedyRetest | None = None
