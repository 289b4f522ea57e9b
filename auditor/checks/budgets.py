"""Query budgets by effort. They are counts that do not depend on the device, so a run repeats on any machine."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from auditor.core.model import Model

EffortName = Literal["quick", "standard", "thorough"]

_REFERENCE_GMACS = 2.0
"""A model that costs more than this per inference gets proportionally fewer queries."""


class QueryBudget(NamedTuple):
    max_count: int
    """For a model of up to `_REFERENCE_GMACS`."""
    min_count: int
    """For any model."""


@dataclass(frozen=True)
class Effort:
    name: EffortName
    explained_image_count: int
    saliency_query_count: int
    """For the saliency maps of one image."""
    budgets: Mapping[str, QueryBudget]
    """By check name, for the checks that run the model on edited images, and for the ranges under `assumptions`."""
    max_explained_gmacs: float = math.inf
    """A detector that costs more per inference gets no saliency maps."""

    def get_query_budget(self, check_name: str, model: Model) -> int:
        budget = self.budgets[check_name]
        return scale_to_model(budget.max_count, model, budget.min_count)


def scale_to_model(max_count: int, model: Model, min_count: int) -> int:
    """Reduce `max_count` in inverse proportion to the inference cost of `model`, but not below `min_count`."""
    scaled_count = int(max_count * _REFERENCE_GMACS / max(model.estimated_gmacs, 1e-9))
    return min(max_count, max(min_count, scaled_count))


EFFORTS = {
    "quick": Effort(
        "quick",
        explained_image_count=2,
        saliency_query_count=300,
        budgets={
            "context": QueryBudget(300, 100),
            "shortcuts": QueryBudget(0, 0),
            "robustness": QueryBudget(160, 100),
            "assumptions": QueryBudget(2000, 0),
        },
        max_explained_gmacs=20,
    ),
    "standard": Effort(
        "standard",
        explained_image_count=8,
        saliency_query_count=500,
        budgets={
            "context": QueryBudget(2400, 600),
            "shortcuts": QueryBudget(8000, 0),
            "robustness": QueryBudget(1400, 200),
            "assumptions": QueryBudget(4000, 0),
        },
    ),
    "thorough": Effort(
        "thorough",
        explained_image_count=24,
        saliency_query_count=2000,
        budgets={
            "context": QueryBudget(12_000, 3000),
            "shortcuts": QueryBudget(40_000, 4000),
            "robustness": QueryBudget(8800, 1100),
            "assumptions": QueryBudget(24_000, 4000),
        },
    ),
}
