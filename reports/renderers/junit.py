"""Renders a policy result as JUnit XML."""

import re
from xml.etree import ElementTree

from auditor.core.files import SIGNATURE
from auditor.reports.records.audit import PolicyResult, RuleResult
from auditor.reports.records.record import Record

JUNIT_HEADER = f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {SIGNATURE} -->'
HEADER_BY_COMMAND = {"audit": JUNIT_HEADER, "compare": f"{JUNIT_HEADER}\n<!-- compare -->"}
"""For the commands that have a policy."""

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render_junit_xml(record: Record, policy: PolicyResult) -> str:
    """Render one test case for each rule. A rule that was not assessed is an error, because CI accepts a skip."""
    statuses = [rule.status for rule in policy.rules]
    totals = {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("not assessed")),
        "time": str(record.provenance.seconds),
    }
    root = ElementTree.Element("testsuites", totals, name="onnx-audit")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=f"{policy.name}: {record.title}", skipped="0")
    suite.extend([_build_test_case(rule) for rule in policy.rules])
    ElementTree.indent(root)
    body = _INVALID_XML_CHARACTER.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f"{HEADER_BY_COMMAND[str(record.__struct_config__.tag)]}\n{body}\n"


def _build_test_case(rule: RuleResult) -> ElementTree.Element:
    test_case = ElementTree.Element("testcase", name=rule.description, classname=f"policy.{rule.table}")
    measurement = f"Measured {rule.formatted_value}." if rule.measured else "Not assessed."
    message = f"{measurement} {rule.reason}".strip()
    if rule.status == "passed":
        ElementTree.SubElement(test_case, "system-out").text = message
    else:
        tag = "failure" if rule.status == "failed" else "error"
        ElementTree.SubElement(test_case, tag, message=message, type=rule.status).text = message
    return test_case
