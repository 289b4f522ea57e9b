"""The verdict on one pair of classes, from its removals and insertions."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.checks.context_insertions import InsertionResult
from auditor.checks.context_removals import ContextRemovalResult
from auditor.core.severity import Severity

MIN_DRAW_COUNT = 3
MIN_CONFIRMING_IMAGE_COUNT = 3
_MIN_DROP = 0.1
_MIN_RELATIVE_DROP = 0.2
_MAJOR_RELATIVE_DROP = 0.35
_CRITICAL_RELATIVE_DROP = 0.6
_EXPECTED_RESTORED_FRACTION = 0.6
"""Of a drop that is wholly due to the context. A pasted instance fits the scene worse than the original did."""
_MIN_CONTEXT_ONLY_EFFECT = 0.15


class ContextVerdict(enum.Enum):
    """The first that applies."""

    DEPENDENT = enum.auto()
    CONTEXT_ONLY_EFFECT = enum.auto()
    NO_EFFECT = enum.auto()
    """Erasing the context costs too little for a finding."""
    NOT_RESTORED = enum.auto()
    """Erasing the context lowers the score, but another instance restores too little of it."""
    INCONCLUSIVE = enum.auto()
    """A large drop that insertion neither confirmed nor refuted."""


@dataclass(frozen=True, eq=False)
class PairAssessment:
    removal: ContextRemovalResult
    insertion: InsertionResult | None
    """That of the placement with the strongest evidence. None if no inserted instance was detected."""
    verdict: ContextVerdict
    dependence_severity: Severity | None
    """None unless the drop and the gain from insertion are both large and significant."""
    context_only_severity: Severity | None
    """None unless the context-only effect is both large and significant."""
    false_negative_rate: float
    """The fraction of images in which erasing the context, but not the control, takes the score under the threshold."""
    has_reverse_test: bool

    @property
    def has_finding(self) -> bool:
        return bool(self.dependence_severity or self.context_only_severity)

    @property
    def is_unproven_major_drop(self) -> bool:
        removal = self.removal
        is_major = has_significant_drop(removal) and removal.relative_drop >= _MAJOR_RELATIVE_DROP
        return is_major and self.verdict is ContextVerdict.INCONCLUSIVE


def has_significant_drop(removal: ContextRemovalResult) -> bool:
    return (removal.mean_drop.low or 0) > 0


def compute_min_effect(removal: ContextRemovalResult) -> float:
    return max(_MIN_DROP, _MIN_RELATIVE_DROP * removal.mean_scores.control)


def has_large_drop(removal: ContextRemovalResult, tolerance: float = 1) -> bool:
    """`tolerance` scales the size that a finding needs."""
    return bool(removal.scores) and removal.mean_drop.value >= tolerance * compute_min_effect(removal)


def has_context_only_effect(removal: ContextRemovalResult, tolerance: float = 1) -> bool:
    return bool(removal.scores) and removal.mean_context_only_effect.value >= tolerance * _MIN_CONTEXT_ONLY_EFFECT


def assess_pair(
    removal: ContextRemovalResult,
    insertions: Sequence[InsertionResult],
    confirmed_insertion: InsertionResult | None,
    has_significant_reverse_effect: bool | None,
    threshold: float,
) -> PairAssessment:
    """`has_significant_reverse_effect` is None for a pair without the reverse test."""
    dependence_severity = None
    if confirmed_insertion and has_large_drop(removal) and has_significant_drop(removal):
        dependence_severity = _assess_dependence(removal, confirmed_insertion)
    context_only_severity = None
    if has_significant_reverse_effect and has_context_only_effect(removal):
        context_only_severity = Severity.MAJOR if removal.mean_scores.without_subject >= threshold else Severity.MINOR
    measured = [insertion for insertion in insertions if len(insertion.draws) >= MIN_DRAW_COUNT]
    insertion = confirmed_insertion or max(measured, key=lambda entry: entry.mean_gain, default=None)
    if dependence_severity:
        verdict = ContextVerdict.DEPENDENT
    elif context_only_severity:
        verdict = ContextVerdict.CONTEXT_ONLY_EFFECT
    elif not has_large_drop(removal):
        verdict = ContextVerdict.NO_EFFECT
    elif (
        insertion
        and not confirmed_insertion
        and insertion.mean_gain < _MAJOR_RELATIVE_DROP * removal.mean_scores.control
    ):
        verdict = ContextVerdict.NOT_RESTORED
    else:
        verdict = ContextVerdict.INCONCLUSIVE
    is_lost = [scores.without_context < threshold <= scores.control for scores in removal.scores.values()]
    return PairAssessment(
        removal,
        insertion,
        verdict,
        dependence_severity,
        context_only_severity,
        float(np.mean(is_lost)),
        has_reverse_test=has_significant_reverse_effect is not None,
    )


def _assess_dependence(removal: ContextRemovalResult, insertion: InsertionResult) -> Severity:
    """A drop counts only as far as insertion restores it, since the rest may be an artifact of erasing."""
    restorable_drop = min(removal.mean_drop.value, insertion.mean_gain / _EXPECTED_RESTORED_FRACTION)
    relative_drop = restorable_drop / removal.mean_scores.control
    if relative_drop >= _CRITICAL_RELATIVE_DROP:
        return Severity.CRITICAL
    return Severity.MAJOR if relative_drop >= _MAJOR_RELATIVE_DROP else Severity.MINOR
