"""A pytest plugin that reports each skipped test or module as a failure."""

import pytest


def _convert_skip_to_failure(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"{report.nodeid} must not be skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _convert_skip_to_failure((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _convert_skip_to_failure((yield))
