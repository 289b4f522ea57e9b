import pytest

from auditor.checks.co_occurrence import ClassPair
from auditor.checks.context_insertions import InsertionDraw, InsertionResult, Placement
from auditor.checks.context_removals import ContextRemovalResult
from auditor.checks.context_verdicts import ContextVerdict, assess_pair
from auditor.checks.subjects import Subject
from auditor.interventions.context_insertion import InsertionScores
from auditor.interventions.context_removal import ContextRemovalScores


@pytest.mark.parametrize(
    ("drops", "verdict"),
    [([0.3, 0.25, 0.35, 0.3, 0.3], ContextVerdict.DEPENDENT), ([0.7, 0.7, 0.1, 0, 0], ContextVerdict.INCONCLUSIVE)],
)
def test_assess_pair_needs_a_drop_whose_interval_excludes_zero(drops, verdict):
    scores = {
        Subject(index, (0,)): ContextRemovalScores(0.8, 0.8, 0.8 - drop, 0.9, 0, 0, 0)
        for index, drop in enumerate(drops)
    }
    draws = tuple(InsertionDraw(subject, None, 0, InsertionScores(0.7, 0.45, 0.9, 0)) for subject in scores)
    insertion = InsertionResult(Placement.BESIDE, draws)

    assessment = assess_pair(ContextRemovalResult(ClassPair(0, 1), scores, {}), [insertion], insertion, None, 0.5)

    assert assessment.verdict is verdict
