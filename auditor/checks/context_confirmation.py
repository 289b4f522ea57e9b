"""Allocates insertion draws among the suspected pairs, and decides which gains are large and significant."""

from auditor.checks.co_occurrence import ClassPair
from auditor.checks.context_insertions import InsertionResult, InsertionSampler, InsertionTest, Placement
from auditor.checks.context_removals import ContextRemovalResult
from auditor.checks.context_verdicts import MIN_CONFIRMING_IMAGE_COUNT, MIN_DRAW_COUNT, compute_min_effect
from auditor.stats.significance import SIGNIFICANCE_LEVEL, apply_holm_correction

_ITEMS_PER_ROUND = 2
_INSERTION_ROUND_COUNT = 6


def run_insertions(sampler: InsertionSampler, max_query_count: float) -> None:
    """Give more draws to each pair's better placement while it may yet succeed. Stopping only loses findings."""

    def compute_relative_gain(test: InsertionTest) -> float:
        """Return the gain over the size that a finding needs. While too few draws tell and more may, it is 1."""
        result = sampler.results[test]
        if test not in sampler.applied_tests:
            return 0
        if len(result.draws) < MIN_DRAW_COUNT:
            return float(sampler.item_counts[test] < 3 * _ITEMS_PER_ROUND)
        return result.mean_gain / compute_min_effect(sampler.removals[test.pair])

    def is_open(test: InsertionTest) -> bool:
        result = sampler.results[test]
        relative_gain = compute_relative_gain(test)
        if relative_gain >= 1 and result.p_value < SIGNIFICANCE_LEVEL / len(sampler.applied_tests):
            return not _has_large_gain(result, sampler.removals[test.pair])
        return relative_gain >= (0.4 if len(result.draws) < 2 * MIN_DRAW_COUNT else 0.8)

    sampler.extend_tests(dict.fromkeys(sampler.results, _ITEMS_PER_ROUND), 0.6 * max_query_count)
    for _ in range(_INSERTION_ROUND_COUNT):
        best_tests = [
            max((InsertionTest(pair, placement) for placement in Placement), key=compute_relative_gain)
            for pair in sampler.removals
        ]
        open_tests = sorted(filter(is_open, best_tests), key=lambda test: -compute_relative_gain(test))
        # The clearest third get a double share, so that a small budget confirms some pairs and not none.
        item_counts = {
            test: _ITEMS_PER_ROUND * (2 if 3 * rank < len(open_tests) else 1) for rank, test in enumerate(open_tests)
        }
        sampler.extend_tests(item_counts, max_query_count)


def _has_large_gain(insertion: InsertionResult, removal: ContextRemovalResult) -> bool:
    """Return whether the gain is of a finding's size both on average and in several images."""
    min_effect = compute_min_effect(removal)
    is_large = insertion.image_gains >= min_effect
    return insertion.mean_gain >= min_effect and int(is_large.sum()) >= max(
        MIN_CONFIRMING_IMAGE_COUNT, len(is_large) / 3
    )


def _has_recovery(insertion: InsertionResult, removal: ContextRemovalResult) -> bool:
    """Return whether the instances beat the erased images too. If not, the gain is only harm that the controls do."""
    return sum(draw.scores.with_instance - removal.scores[draw.subject].without_context for draw in insertion.draws) > 0


def confirm_insertions(sampler: InsertionSampler) -> dict[ClassPair, InsertionResult]:
    """Return each pair's best placement among those whose gain is large and significant."""
    results = {test: result for test, result in sampler.results.items() if test in sampler.applied_tests}
    significance = apply_holm_correction([insertion.p_value for insertion in results.values()])
    confirmed = [
        (test.pair, insertion)
        for (test, insertion), is_significant in zip(results.items(), significance, strict=True)
        if is_significant
        and _has_large_gain(insertion, sampler.removals[test.pair])
        and _has_recovery(insertion, sampler.removals[test.pair])
    ]
    return dict(sorted(confirmed, key=lambda entry: entry[1].mean_gain))
