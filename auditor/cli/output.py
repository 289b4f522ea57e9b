"""Prints the results of commands."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from auditor.reports.records.audit import PolicyResult, Verdict
    from auditor.reports.records.record import Record

_MAX_PRINTED_RULE_COUNT = 20
_COLOR_BY_SEVERITY = {"critical": "red", "major": "yellow", "minor": None, "info": "blue"}


def replace_control_characters(text: str) -> str:
    """Names come from untrusted files, and must not inject terminal escape sequences."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def print_text(text: str) -> None:
    """Write `text` to standard output, without control characters."""
    click.echo(replace_control_characters(text))


def print_record(record: Record, output_directory: str) -> None:
    """Print the summary, headline metrics and findings of `record`, and the path of its report."""
    from auditor.reports.renderers.formatting import format_interval, format_number

    print_text(record.summary)
    for metric in record.figures:
        value = format_number(metric.estimate.value, metric.style)
        interval = format_interval(metric.estimate, metric.style)
        if metric.assumption_range:
            low, high = (format_number(endpoint, metric.style) for endpoint in metric.assumption_range)
            interval += f"  ({low} to {high} over the unknown settings)"
        print_text(f"  {metric.label:<24}{value:>7}  {interval}".rstrip())
    for finding in record.findings:
        severity = click.style(f"{finding.severity:<9}", fg=_COLOR_BY_SEVERITY[finding.severity])
        click.echo(f"  {severity}{replace_control_characters(finding.title)} [{finding.id}]")
    print_text(f"Report: {Path(output_directory) / 'report.html'}")


def print_policy_result(policy: PolicyResult, verdict: Verdict) -> None:
    """Print `verdict`, and the rules of `policy` that did not pass."""
    headline = click.style(f"{verdict.headline}.", fg="green" if policy.passed else "red", bold=True)
    click.echo(f"{headline} {replace_control_characters(verdict.text)}")
    unmet_rules = [rule for rule in policy.rules if rule.status != "passed"]
    for rule in unmet_rules[:_MAX_PRINTED_RULE_COUNT]:
        measurement = f", measured {rule.formatted_value}" if rule.measured else ""
        print_text(f"  {rule.status:<14}{rule.description}{measurement}. {rule.reason}".rstrip())
    if len(unmet_rules) > _MAX_PRINTED_RULE_COUNT:
        print_text(f"  The report lists {len(unmet_rules) - _MAX_PRINTED_RULE_COUNT:,} more.")
