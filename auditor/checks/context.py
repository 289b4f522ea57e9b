"""Whether a model detects an object by the objects around it.

Every pair of classes is screened by erasing the context from one or two images. A suspect gets more images, and is
reported only if inserting another instance of the context also restores the score.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditor.checks.background import BackgroundRetention, measure_background_retention
from auditor.checks.base import Check, CheckContext
from auditor.checks.co_occurrence import ClassPair, ContextualBias, find_frequent_pairs, measure_contextual_bias
from auditor.checks.context_confirmation import confirm_insertions, run_insertions
from auditor.checks.context_examples import ContextExample, build_example
from auditor.checks.context_insertions import InsertionSampler
from auditor.checks.context_removals import RemovalSampler, find_candidate_pairs
from auditor.checks.context_verdicts import (
    MIN_CONFIRMING_IMAGE_COUNT,
    ContextVerdict,
    PairAssessment,
    assess_pair,
    has_context_only_effect,
    has_large_drop,
    has_significant_drop,
)
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.subjects import SubjectsByClass, find_subjects
from auditor.core.model import TaskType
from auditor.stats.significance import MIN_IMAGE_COUNT, apply_holm_correction, run_paired_t_test

_SCREENING_IMAGE_COUNT = 2
_SUSPECT_IMAGE_COUNT = 5
_FINDING_IMAGE_COUNT = 16
_REVERSE_IMAGE_COUNT = 24
"""The reverse test counts each image once, so it needs about a dozen to be significant among many pairs."""
_SCREENING_BUDGET_FRACTION = 0.38
_REMOVAL_BUDGET_FRACTION = 0.55
_SUSPECT_BUDGET_FRACTION = 0.6
_INSERTION_BUDGET_FRACTION = 0.89
_INTERVENTION_BUDGET_FRACTION = 0.93
"""These five are cumulative. The remainder is for backgrounds."""
_MAX_BIAS_COUNT = 40
_MAX_EXAMPLE_COUNT = 12
_MAX_SALIENCY_EXAMPLE_COUNT = 3


class ContextReason(enum.Enum):
    SINGLE_LABEL_WITHOUT_BOXES = enum.auto()
    NO_FREQUENT_PAIRS = enum.auto()


@dataclass(frozen=True, eq=False)
class ContextResult:
    biases: tuple[ContextualBias, ...]
    """For the first `_MAX_BIAS_COUNT` frequent pairs."""
    has_interventions: bool = False
    """False without the model or boxes. The remaining fields are then empty."""
    assessments: tuple[PairAssessment, ...] = ()
    """The findings, then the other pairs, each in order of descending drop."""
    examples: tuple[ContextExample, ...] = ()
    untested_pairs: tuple[ClassPair, ...] = ()
    background_retentions: tuple[BackgroundRetention, ...] = ()
    query_count: int = 0
    """For removal and insertion."""
    covered_class_indexes: tuple[int, ...] = ()
    """The classes whose every candidate pair was tested, and is either reported or cleared."""

    @property
    def is_conclusive(self) -> bool:
        """False if no pair could be tested, or a drop of major size remains unproven."""
        if not self.assessments:
            return self.has_interventions and not self.untested_pairs
        return not any(entry.is_unproven_major_drop for entry in self.assessments)


def check_context(context: CheckContext) -> ContextResult:
    evaluation = context.evaluation
    has_boxes = evaluation.dataset.annotation_type == "boxes"
    if evaluation.task_type is TaskType.SINGLE_LABEL and not has_boxes:
        raise NotAssessedError(ContextReason.SINGLE_LABEL_WITHOUT_BOXES)
    pairs = find_frequent_pairs(evaluation)
    result = ContextResult(tuple(measure_contextual_bias(evaluation, pair) for pair in pairs[:_MAX_BIAS_COUNT]))
    if context.engine is not None and has_boxes:
        subjects = find_subjects(evaluation)
        result = _run_interventions(context, subjects, pairs, result)
        query_budget = context.get_query_budget("context")
        image_budget = min(query_budget - result.query_count, query_budget // 6) // 2
        result = replace(
            result, background_retentions=tuple(measure_background_retention(context, subjects, image_budget))
        )
    if not pairs and not result.assessments and not result.background_retentions:
        raise NotAssessedError(ContextReason.NO_FREQUENT_PAIRS)
    return result


def _run_interventions(
    context: CheckContext, subjects: SubjectsByClass, frequent_pairs: Sequence[ClassPair], result: ContextResult
) -> ContextResult:
    query_budget = context.get_query_budget("context")
    candidates = find_candidate_pairs(context.evaluation, subjects)
    reverse_pairs = dict.fromkeys(pair for pair in frequent_pairs if pair in candidates)
    removals = RemovalSampler(context, candidates, reverse_pairs)
    for image_count in range(1, _SCREENING_IMAGE_COUNT + 1):
        removals.extend_pairs(list(candidates), image_count, _SCREENING_BUDGET_FRACTION * query_budget)
    # Half the size of a finding makes a suspect, since so few images estimate it poorly.
    for image_count in (MIN_CONFIRMING_IMAGE_COUNT, _SUSPECT_IMAGE_COUNT):
        suspects = _rank_large_drops(removals, tolerance=0.5)
        removals.extend_pairs(suspects, image_count, _REMOVAL_BUDGET_FRACTION * query_budget)
    for image_count in (_SUSPECT_IMAGE_COUNT, _REVERSE_IMAGE_COUNT):
        suspects = [pair for pair in reverse_pairs if has_context_only_effect(removals.results[pair], tolerance=0.5)]
        removals.extend_pairs(suspects, image_count, _REMOVAL_BUDGET_FRACTION * query_budget)

    suspects = _rank_large_drops(removals, tolerance=1)
    removals.extend_pairs(suspects, _SUSPECT_IMAGE_COUNT, _SUSPECT_BUDGET_FRACTION * query_budget)
    suspects = _rank_large_drops(removals, tolerance=1)
    targets = {
        pair: removals.results[pair]
        for pair in suspects
        if len(removals.results[pair].scores) >= MIN_CONFIRMING_IMAGE_COUNT
    }
    insertions = InsertionSampler(context, subjects, targets)
    run_insertions(insertions, _INSERTION_BUDGET_FRACTION * query_budget - removals.query_count)
    confirmed = confirm_insertions(insertions)

    # The rest of the budget narrows the intervals of the findings and of the frequent pairs.
    max_query_count = _INTERVENTION_BUDGET_FRACTION * query_budget - insertions.query_count
    uncertain_pairs = [pair for pair in confirmed if not has_significant_drop(removals.results[pair])]
    removals.extend_pairs(uncertain_pairs, _FINDING_IMAGE_COUNT, max_query_count)
    removals.extend_pairs(list(confirmed), _FINDING_IMAGE_COUNT, max_query_count)
    removals.extend_pairs([pair for pair in reverse_pairs if pair not in targets], MIN_IMAGE_COUNT, max_query_count)
    tested = {pair: entry for pair, entry in removals.results.items() if entry.scores}
    reversed_pairs = [pair for pair in reverse_pairs if pair in tested]
    p_values = [run_paired_t_test(tested[pair].context_only_effects).p_value for pair in reversed_pairs]
    reverse_significance = dict(zip(reversed_pairs, apply_holm_correction(p_values), strict=True))
    assessments = [
        assess_pair(
            removal,
            [insertion for test, insertion in insertions.results.items() if test.pair == pair],
            confirmed.get(pair),
            reverse_significance.get(pair),
            context.evaluation.thresholds.get_value(pair.subject_class_index),
        )
        for pair, removal in tested.items()
    ]
    assessments.sort(key=lambda entry: (not entry.has_finding, -entry.removal.mean_drop.value))
    settled_pairs = {entry.removal.pair for entry in assessments if entry.verdict is not ContextVerdict.INCONCLUSIVE}
    open_classes = {pair.subject_class_index for pair in candidates.keys() - settled_pairs}
    map_count = 0 if context.effort.name == "quick" else _MAX_SALIENCY_EXAMPLE_COUNT
    findings = [entry for entry in assessments if entry.has_finding][:_MAX_EXAMPLE_COUNT]
    return replace(
        result,
        has_interventions=True,
        assessments=tuple(assessments),
        examples=tuple(build_example(context, entry, index < map_count) for index, entry in enumerate(findings)),
        untested_pairs=tuple(pair for pair in dict.fromkeys([*frequent_pairs, *candidates]) if pair not in tested),
        query_count=removals.query_count + insertions.query_count,
        covered_class_indexes=tuple(sorted({pair.subject_class_index for pair in settled_pairs} - open_classes)),
    )


def _rank_large_drops(removals: RemovalSampler, tolerance: float) -> list[ClassPair]:
    large = [removal for removal in removals.results.values() if has_large_drop(removal, tolerance)]
    return [removal.pair for removal in sorted(large, key=lambda removal: -removal.mean_drop.value)]


CHECK = Check("context", check_context, requirements=(CheckContext.require_labels,), is_causal=True)
