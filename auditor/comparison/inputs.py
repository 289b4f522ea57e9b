"""The audit's `data` and `setup` checks, applied to a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass

from auditor.checks.base import Check
from auditor.checks.data import DataResult, check_dataset
from auditor.checks.setup import SetupResult, check_model_setup
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.settings import ExplainedDifference, explain_differences


@dataclass(frozen=True)
class SetupComparison:
    """Incorrect preprocessing loses every comparison, so each model gets the audit's `setup` check."""

    results: Mapping[ModelUnderComparison, SetupResult]
    """Results files are omitted."""
    explained_differences: tuple[ExplainedDifference, ...]


def check_shared_data(context: ComparisonContext) -> DataResult:
    return check_dataset(context.baseline.unrestricted_context)


def check_setups(context: ComparisonContext) -> SetupComparison:
    results = {model: check_model_setup(model.context) for model in context.runnable_models}
    return SetupComparison(results, tuple(explain_differences(context)))


DATA_CHECK = Check("data", check_shared_data)
SETUP_CHECK = Check("setup", check_setups)
