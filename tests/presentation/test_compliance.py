import pytest

from auditor.presentation.compliance import build_clauses


@pytest.mark.parametrize(
    ("image_count", "expected"), [(5, "insufficient"), (29, "insufficient"), (30, "partial"), (100, "direct")]
)
def test_build_clauses_rates_only_measured_evidence_by_sample_size(image_count, expected):
    support = {clause.name: clause.support for clause in build_clauses({"accuracy", "provenance"}, image_count)}

    assert support["AI Act, Art. 15(3)"] == expected
    assert support["NIST AI RMF, MEASURE 2.1"] == "direct"
    assert support["NIST AI RMF, MEASURE 2.11"] == "none"
