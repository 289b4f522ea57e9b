"""The overall conclusion at the top of an audit report."""

from collections import Counter
from collections.abc import Sequence

from auditor.core.text import format_count, format_list, pluralize_noun
from auditor.reports.records.audit import PolicyResult, Verdict
from auditor.reports.records.record import SEVERITIES, Finding

_RULE_STATUS_PHRASES = {"failed": "failed", "not assessed": "could not be assessed", "passed": "passed"}


def build_verdict(
    findings: Sequence[Finding],
    policy_result: PolicyResult | None,
    skipped_check_count: int,
    *,
    has_labels: bool,
    subject: str = "The model",
) -> Verdict:
    """Derive the verdict from `policy_result` or, if that is None, from the most severe of `findings`."""
    count_by_severity = Counter[str](finding.severity for finding in findings if finding.severity != "info")
    severity_counts = format_list(
        f"{count_by_severity[severity]} {severity}" for severity in SEVERITIES if count_by_severity[severity]
    )
    summary = (
        f"The checks that ran found {severity_counts or 'no'} {pluralize_noun(count_by_severity.total(), 'problem')}."
    )
    if skipped_check_count:
        summary += f" {format_count(skipped_check_count, 'check')} did not run."
    has_critical_finding = count_by_severity["critical"] > 0
    if policy_result is not None:
        return _build_policy_verdict(policy_result, summary, subject, has_critical_finding=has_critical_finding)

    text = f"{summary} No policy was given, so this report neither approves nor rejects the model."
    if has_critical_finding:
        return Verdict("bad", "Serious problems were found", text)
    if not has_labels:
        return Verdict("doubtful", "Accuracy could not be measured", f"The data have no labels. {text}")
    if count_by_severity["major"]:
        return Verdict("doubtful", "Problems were found that need attention", text)
    return Verdict("neutral", "No serious problem was found", text)


def _build_policy_verdict(
    policy_result: PolicyResult, finding_summary: str, subject: str, *, has_critical_finding: bool
) -> Verdict:
    rules = policy_result.rules
    rule_phrase = f"{format_count(len(rules), 'rule')} of {policy_result.name}"
    if policy_result.passed:
        text = f"{subject} meets the {rule_phrase} on this sample, which is all that passing shows. {finding_summary}"
        if has_critical_finding:
            return Verdict("doubtful", "Policy passed, with critical findings", text)
        return Verdict("good", "Policy passed", text)

    if len(rules) == 1:
        text = f"The one rule of {policy_result.name} {_RULE_STATUS_PHRASES[rules[0].status]}."
    else:
        count_by_status = Counter(rule.status for rule in rules)
        status_counts = format_list(
            f"{count:,} {_RULE_STATUS_PHRASES[status]}" for status, count in count_by_status.items()
        )
        text = f"Of the {rule_phrase}, {status_counts}."
    has_failed_rule = any(rule.status == "failed" for rule in rules)
    headline = "Policy failed" if has_failed_rule else "Policy not passed: it could not be assessed"
    return Verdict("bad", headline, f"{text} {finding_summary}")
