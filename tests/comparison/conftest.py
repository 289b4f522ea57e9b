import pytest

from auditor.commands import compare
from auditor.comparison.registry import CHECKS


@pytest.fixture
def fast_sections(monkeypatch):
    """Omit the sections that run the models on edited images, which take most of a small comparison's time."""
    monkeypatch.setattr(compare, "CHECKS", [check for check in CHECKS if not check.requirements])
