"""The record of `audit`, with its policy result and its summary for the reviewer."""

from typing import Literal

import msgspec

from auditor.core.assumptions import Aspect, Basis, Source
from auditor.core.estimate import Estimate
from auditor.reports.records.blocks import RecordStruct
from auditor.reports.records.record import Record

RuleStatus = Literal["failed", "not assessed", "passed"]
"""In the order in which rules are reported."""
ClauseSupport = Literal["direct", "partial", "conditional", "insufficient", "none"]
"""`insufficient` means that the sample is too small."""

_MIN_DECIMAL_COUNT = 3
_MAX_DECIMAL_COUNT = 9


class RuleResult(RecordStruct, frozen=True):
    """One bound of a policy, and whether the model meets it."""

    table: Literal["min", "max", "max_drop", "findings"]
    """The TOML table that defines the rule."""
    key: str
    """A key of `metrics`, or a severity."""
    bound: float
    status: RuleStatus
    measured: Estimate | None = None
    reason: str = ""
    model: str = ""
    """In a comparison, the letter of the candidate that the rule bounds."""

    @property
    def description(self) -> str:
        """The rule as text, such as "AP50: at least 0.6"."""
        if self.table == "findings":
            severities = self.key if self.key == "critical" else f"{self.key} or worse"
            limit = f"at most {self.bound:g}" if self.bound else "none"
            return f"Findings, {severities}: {limit}"
        comparison = {"min": "at least", "max": "at most", "max_drop": "worse by at most"}[self.table]
        subject = f"{self.key} of {self.model}" if self.model else self.key
        return f"{subject}: {comparison} {self.bound:g}"

    @property
    def formatted_value(self) -> str:
        """The measured value, with enough decimals to distinguish it from the bound. Empty if there is none."""
        if self.measured is None:
            return ""
        value = float(self.measured.value)
        if value.is_integer():
            return f"{value:,.0f}"
        for decimal_count in range(_MIN_DECIMAL_COUNT, _MAX_DECIMAL_COUNT + 1):
            if value == self.bound or round(value, decimal_count) != round(self.bound, decimal_count):
                break
        return f"{value:.{decimal_count}f}"


class PolicyResult(msgspec.Struct, frozen=True):
    """A policy and the result of each of its rules."""

    name: str
    text: str
    """The complete policy, as TOML."""
    passed: bool
    """True only if every rule passed."""
    rules: tuple[RuleResult, ...]
    """Failed rules first, then those not assessed."""


class AssumptionEntry(RecordStruct, frozen=True):
    """A setting that the results depend on."""

    aspect: Aspect
    basis: Basis
    source: Source
    value: str
    alternatives: tuple[str, ...] = ()
    """The other plausible values. A rule passes only if it holds for each."""


class AccountEntry(RecordStruct, frozen=True):
    """What became of the inputs of one type. `total` is `used` plus the counts in `excluded`."""

    input_type: str
    total: int
    used: int
    excluded: dict[str, int] = msgspec.field(default_factory=dict)
    """By reason."""
    lost: int = 0
    """The excluded inputs that should have been evaluated, unlike blank rows or another split's files."""


class Verdict(RecordStruct, frozen=True):
    """The overall conclusion of an audit."""

    tone: Literal["bad", "doubtful", "good", "neutral"]
    """Status."""
    headline: str
    text: str


class Clause(RecordStruct, frozen=True):
    """The evidence that this run provides for one clause of a regulation or framework."""

    name: str
    asks: str
    """Requirement, in paraphrase."""
    support: ClauseSupport
    evidence: tuple[tuple[str, str], ...]
    """Pairs of a source (a check name, or `provenance`) and a description."""
    lacks: str = ""
    """Limitations of the evidence."""


class Review(RecordStruct, frozen=True):
    """The summary for the reviewer who signs the report."""

    verdict: Verdict
    sample: str
    """Describes the sample's size and class imbalance."""
    fairness: str
    """States whether groups of people were compared."""
    out_of_scope: str
    clauses: tuple[Clause, ...]
    intended_use: str = ""
    """Free text from the user."""


class AuditRecord(Record, frozen=True, kw_only=True, tag="audit"):
    """`audit.json`."""

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """The 95% confidence interval of each metric that has one."""
    review: Review
    policy: PolicyResult | None = None
    assumptions: tuple[AssumptionEntry, ...] = ()
    ranges: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    """The lowest and highest value over the alternatives in `assumptions`, for each metric that they change."""
    accounts: tuple[AccountEntry, ...] = ()
