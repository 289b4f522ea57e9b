"""Which clauses of the EU AI Act and the NIST AI RMF a run gives evidence for. All are paraphrased."""

from collections.abc import Container
from typing import Literal, NamedTuple

from auditor.core.text import format_count
from auditor.reports.records.audit import Clause, ClauseSupport

MIN_DIRECT_IMAGE_COUNT = 100
"""With fewer distinct images, the 95% interval of a proportion can be wider than 20 points."""
MIN_PARTIAL_IMAGE_COUNT = 30
"""With fewer, even a model that makes no error may have an error rate of 10%."""
_SAMPLE_INDEPENDENT_KEYS = frozenset({"provenance", "setup"})


class _EvidenceSource(NamedTuple):
    section: str
    """The name of the check whose section shows it, or `provenance`."""
    description: str


_EVIDENCE_SOURCES = {
    "accuracy": _EvidenceSource("accuracy", "Metrics with intervals"),
    "errors": _EvidenceSource("errors", "Error types"),
    "explanations": _EvidenceSource("explanations", "Saliency maps"),
    "shortcuts": _EvidenceSource("shortcuts", "Tests for shortcuts"),
    "context": _EvidenceSource("context", "Context and co-occurrence"),
    "labels": _EvidenceSource("labels", "Suspected missing labels"),
    "slices": _EvidenceSource("slices", "Results by slice"),
    "groups": _EvidenceSource("slices", "Results for your groups"),
    "robustness": _EvidenceSource("robustness", "Robustness to corruptions"),
    "calibration": _EvidenceSource("calibration", "Calibration"),
    "data": _EvidenceSource("data", "Counts by class"),
    "setup": _EvidenceSource("setup", "Inputs and preprocessing"),
    "provenance": _EvidenceSource("provenance", "Hashes, seed and versions"),
}


class _Requirement(NamedTuple):
    clause_name: str
    paraphrase: str
    max_support: Literal["direct", "partial", "conditional"]
    evidence_keys: tuple[str, ...]
    """Keys of `_EVIDENCE_SOURCES`."""
    limitation: str = ""
    """What the clause requires that no audit provides."""


_GROUPS_LIMITATION = "It counts only if your groups are groups of people."
_REQUIREMENTS = (
    _Requirement(
        "AI Act, Art. 10(2)(f), (h)",
        "Look for harmful bias and gaps in the data",
        "partial",
        ("data", "context"),
        "The test sample only, never the training data.",
    ),
    _Requirement(
        "AI Act, Art. 10(3)",
        "Keep data representative, complete and free of errors",
        "partial",
        ("data", "labels"),
        "The test sample only.",
    ),
    _Requirement("AI Act, Art. 10(4)", "Use data that reflect the setting of use", "partial", ("groups",)),
    _Requirement(
        "AI Act, Art. 11(1)",
        "Document the system before release, and keep that current",
        "partial",
        ("provenance",),
        "One attachment, on one component.",
    ),
    _Requirement(
        "AI Act, Art. 13(3)(b)(ii)",
        "State tested accuracy and robustness, and what degrades them",
        "direct",
        ("accuracy", "robustness", "context"),
        "Nothing on cybersecurity.",
    ),
    _Requirement(
        "AI Act, Art. 13(3)(b)(iv), (vii)",
        "Give means to explain and interpret the output",
        "partial",
        ("explanations", "calibration"),
        "These are the audit’s means, and no part of the system.",
    ),
    _Requirement(
        "AI Act, Art. 13(3)(b)(v)",
        "State performance for groups of people",
        "conditional",
        ("groups",),
        _GROUPS_LIMITATION,
    ),
    _Requirement(
        "AI Act, Art. 13(3)(b)(vi)", "Specify the input", "partial", ("setup",), "The vendor should confirm it."
    ),
    _Requirement(
        "AI Act, Art. 15(1), (4)",
        "Be suitably accurate, and resilient to faults",
        "partial",
        ("accuracy", "robustness"),
        "A person must judge what is suitable.",
    ),
    _Requirement("AI Act, Art. 15(3)", "Declare accuracy and its metrics", "direct", ("accuracy",)),
    _Requirement(
        "AI Act, Annex IV 2(g)",
        "Record test procedures, data and metrics in dated, signed reports",
        "direct",
        ("accuracy", "robustness", "provenance"),
        "The signature and the judgement of impact are yours.",
    ),
    _Requirement(
        "AI Act, Annex IV 3", "Describe capabilities and limits", "partial", ("errors", "slices", "shortcuts")
    ),
    _Requirement(
        "AI Act, Annex IV 4",
        "Say why the metrics suit the system",
        "partial",
        ("accuracy",),
        "They are defined here, and a person must justify them.",
    ),
    _Requirement(
        "NIST AI RMF, MEASURE 1.1, 2.13",
        "State what is unmeasured, and check that the measures work",
        "partial",
        ("provenance",),
        "The summary lists what was not assessed.",
    ),
    _Requirement("NIST AI RMF, MEASURE 2.1", "Record test sets, metrics and tools", "direct", ("provenance",)),
    _Requirement(
        "NIST AI RMF, MEASURE 2.3, 2.5",
        "Show performance in realistic conditions, and its limits",
        "conditional",
        ("accuracy", "slices", "robustness"),
        "It counts only if the sample is like the deployment.",
    ),
    _Requirement(
        "NIST AI RMF, MEASURE 2.9", "Explain and validate the model", "partial", ("explanations", "shortcuts")
    ),
    _Requirement(
        "NIST AI RMF, MEASURE 2.11", "Evaluate fairness and bias", "conditional", ("groups",), _GROUPS_LIMITATION
    ),
    _Requirement(
        "ISO/IEC TR 24029-1",
        "Surveys ways to assess robustness",
        "partial",
        ("robustness",),
        "Empirical tests only. The survey sets no requirement.",
    ),
)


def build_clauses(available_keys: Container[str], image_count: int) -> tuple[Clause, ...]:
    """Return every clause, with the support that this run gives it.

    Args:
        available_keys: The evidence that this run has: check names, `groups` and `provenance`.
        image_count: The number of distinct images that were evaluated.
    """
    return tuple(_build_clause(requirement, available_keys, image_count) for requirement in _REQUIREMENTS)


def _build_clause(requirement: _Requirement, available_keys: Container[str], image_count: int) -> Clause:
    available_sources = [_EVIDENCE_SOURCES[key] for key in requirement.evidence_keys if key in available_keys]
    missing_sources = [_EVIDENCE_SOURCES[key] for key in requirement.evidence_keys if key not in available_keys]
    limitations = []
    if missing_sources:
        limitations.append(f"Not in this run: {'; '.join(source.description.lower() for source in missing_sources)}.")
    if available_sources and requirement.limitation:
        limitations.append(requirement.limitation)
    depends_on_sample = any(
        key in available_keys and key not in _SAMPLE_INDEPENDENT_KEYS for key in requirement.evidence_keys
    )
    is_sample_small = depends_on_sample and image_count < MIN_DIRECT_IMAGE_COUNT
    support: ClauseSupport = requirement.max_support
    if not available_sources:
        support = "none"
    elif depends_on_sample and image_count < MIN_PARTIAL_IMAGE_COUNT:
        support = "insufficient"
        limitations.insert(0, f"A sample of {format_count(image_count, 'distinct image')} is too small to be evidence.")
    elif is_sample_small:
        limitations.insert(0, f"A sample of {format_count(image_count, 'distinct image')} gives only rough figures.")
    if support == "direct" and (missing_sources or is_sample_small):
        support = "partial"
    return Clause(
        name=requirement.clause_name,
        asks=requirement.paraphrase,
        support=support,
        evidence=tuple((source.section, source.description) for source in available_sources),
        lacks=" ".join(limitations),
    )
