"""A record holds all results of a command. It is saved as JSON, and every report is rendered from it."""

from collections import Counter
from typing import Literal, get_args

import msgspec

from auditor.core.estimate import Estimate
from auditor.core.files import SIGNATURE
from auditor.reports.records.blocks import AnyBlock, ErrorSubset, NumberFormat, RecordStruct
from auditor.reports.records.explorer import ErrorExplorer
from auditor.reports.records.provenance import Provenance

SCHEMA_VERSION = 1

Severity = Literal["critical", "major", "minor", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class Evidence(RecordStruct, frozen=True):
    """An effect size and its sample size."""

    measure: str
    """Metric name."""
    estimate: Estimate
    count: int
    """Sample size."""
    counted: str
    """Unit of `count`, such as "images"."""
    style: NumberFormat = "score"
    images: tuple[str, ...] = ()
    """Names of example images."""
    classes: tuple[str, ...] = ()
    """Class names, starting with the affected class."""
    errors: ErrorSubset | None = None
    """The errors that the finding is about. By default, those in `images` and those of the affected class."""


class Finding(RecordStruct, frozen=True):
    """A conclusion about the model or the data, with its evidence."""

    check: str
    severity: Severity
    title: str
    detail: str
    evidence: Evidence
    advice: str = ""
    code: str = ""
    """Stable snake_case identifier of the finding's type. Empty in a record that predates this field."""
    id: str = ""
    """For citation: the check's name and the finding's rank in that check, such as `slices-2`. `Record` assigns it."""


class NotAssessed(RecordStruct, frozen=True):
    """A check, or a part of one, that gave no result."""

    check: str
    reason: str


class HeadlineMetric(RecordStruct, frozen=True):
    """A metric shown at the top of the report."""

    label: str
    estimate: Estimate
    style: NumberFormat = "score"
    note: str = ""
    assumption_range: tuple[float, float] | None = None
    """The lowest and highest value over the alternatives of the open assumptions."""


class Section(RecordStruct, frozen=True):
    """The report blocks of one check."""

    check: str
    title: str
    lead: str
    """Introduction."""
    blocks: tuple[AnyBlock, ...]


class Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """The fields common to the records of all commands."""

    generator: str = SIGNATURE
    schema_version: int = SCHEMA_VERSION
    title: str
    summary: str
    figures: tuple[HeadlineMetric, ...] = ()
    """Headline metrics."""
    findings: tuple[Finding, ...] = ()
    not_assessed: tuple[NotAssessed, ...] = ()
    sections: tuple[Section, ...]
    provenance: Provenance
    explorer: ErrorExplorer | None = None
    """Only an audit has one."""

    def __post_init__(self) -> None:
        count_by_check = Counter[str]()
        findings = []
        for finding in self.findings:
            count_by_check[finding.check] += 1
            findings.append(msgspec.structs.replace(finding, id=f"{finding.check}-{count_by_check[finding.check]}"))
        msgspec.structs.force_setattr(self, "findings", tuple(findings))
