"""A presenter turns a check's result into findings, blocks and metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from auditor.checks.base import SkippedCheck
from auditor.checks.not_assessed import CommonReason, ModelFailure, NotAssessedReason, TooFewLabeledImages
from auditor.core.estimate import Estimate
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock
from auditor.reports.records.record import Finding, HeadlineMetric, NotAssessed, Section

_COMMON_REASON_TEXTS = {
    CommonReason.NOT_SELECTED: "Left out by --checks.",
    CommonReason.NO_LABELS: "The data have no labels.",
    CommonReason.NO_MODEL: "This needs the model itself, and only a file of its results was given.",
    CommonReason.NO_IMAGES: "The images were not found.",
}


@dataclass(frozen=True)
class CheckReport:
    """One check's contribution to a record."""

    introduction: str = ""
    blocks: Sequence[AnyBlock] = ()
    findings: Sequence[Finding] = ()
    metrics: Mapping[str, Estimate] = field(default_factory=dict)
    """By the keys that a policy uses."""
    item_counts: Mapping[str, int] = field(default_factory=dict)
    """The number of ground-truth items behind each metric of a slice, by key."""
    headline_metrics: Sequence[HeadlineMetric] = ()
    summary: str = ""
    """A sentence for the top of the report."""
    not_assessed_reasons: Sequence[str] = ()
    """For the parts of the check that could not run."""
    is_conclusive: bool = True
    """False if no finding was possible, so that a policy does not treat the absence of findings as a pass."""


class Presenter[Context, Result](Protocol):
    """Subclass it to inherit the descriptions of the common reasons."""

    title: str

    def present(self, result: Result, context: Context, figures: FigureBuilder) -> CheckReport:
        """Describe `result`. `context` provides names and images, and `figures` collects the encoded images."""

    def describe_reason(self, reason: NotAssessedReason) -> str:
        """Describe why the check did not run. Override it for the reasons that the check itself defines."""
        return describe_common_reason(reason)


@dataclass(frozen=True)
class PresentedChecks:
    """In the order of the checks."""

    reports: Mapping[str, CheckReport]
    """By name, for the checks that ran."""
    sections: tuple[Section, ...]
    not_assessed: tuple[NotAssessed, ...]

    def replace_checks(self, other: PresentedChecks) -> PresentedChecks:
        """Return these results, with those of the checks in `other` in place of their own. Sections are unchanged."""
        names = {*other.reports, *(entry.check for entry in other.not_assessed)}
        return PresentedChecks(
            {**{name: report for name, report in self.reports.items() if name not in names}, **other.reports},
            self.sections,
            (*(entry for entry in self.not_assessed if entry.check not in names), *other.not_assessed),
        )


def describe_common_reason(reason: NotAssessedReason) -> str:
    match reason:
        case CommonReason():
            return _COMMON_REASON_TEXTS[reason]
        case TooFewLabeledImages(required_count):
            return f"It needs {required_count} labelled images or more."
        case ModelFailure(cause):
            return f"On one of this check’s inputs, {cause}."
    raise TypeError(f"no presenter describes the reason {reason!r}")


def present_checks[Context](
    results: Mapping[str, Any],
    presenters: Mapping[str, Presenter[Context, Any]],
    context: Context,
    figures: FigureBuilder,
) -> PresentedChecks:
    """Present every check.

    Args:
        results: The output of `run_checks`.
        presenters: By check name.
        context: The context that the checks ran on.
        figures: Collects the encoded images.
    """
    reports = {}
    sections = []
    not_assessed = []
    for name, result in results.items():
        presenter = presenters[name]
        if isinstance(result, SkippedCheck):
            not_assessed.append(NotAssessed(name, presenter.describe_reason(result.reason)))
            continue
        report = presenter.present(result, context, figures)
        reports[name] = report
        sections.append(Section(name, presenter.title, report.introduction, tuple(report.blocks)))
        not_assessed += [NotAssessed(name, reason) for reason in report.not_assessed_reasons]
    return PresentedChecks(reports, tuple(sections), tuple(not_assessed))
