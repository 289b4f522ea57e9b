"""A check, its inputs, and the loop that runs checks."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from auditor.checks.budgets import Effort
from auditor.checks.not_assessed import CommonReason, ModelFailure, NotAssessedError, NotAssessedReason
from auditor.core.errors import InferenceError, OutputError
from auditor.core.image_file import ImageFile
from auditor.datasets.groups import Groups
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.base import Evaluation
from auditor.execution.executor import Executor, LocalExecutor
from auditor.identification.result import IdentifiedModel


@dataclass(frozen=True, eq=False)
class CheckContext:
    """The inputs of a check on one model. Each `require_` method raises `NotAssessedError` if its input is absent."""

    evaluation: Evaluation
    effort: Effort
    identified_model: IdentifiedModel | None = None
    """None for a results file."""
    engine: QueryEngine | None = None
    """None if the model cannot be run."""
    executor: Executor = field(default_factory=LocalExecutor)
    parts_path: Path | None = None
    """The user's list of subjects and their parts."""
    groups: Groups = field(default_factory=dict)
    """The user's groups of images."""
    training_images: Sequence[Path] | None = None
    """The image files of the training data, or None if it is unknown."""

    @property
    def seed(self) -> int:
        return self.evaluation.seed

    def get_query_budget(self, check_name: str) -> int:
        """Return the maximum number of inferences that the check may run."""
        return self.effort.get_query_budget(check_name, self.require_engine().model)

    def require_labels(self) -> None:
        if not self.evaluation.has_labels:
            raise NotAssessedError(CommonReason.NO_LABELS)

    def require_engine(self) -> QueryEngine:
        if self.engine is None:
            raise NotAssessedError(CommonReason.NO_MODEL)
        return self.engine

    def require_image(self, image_index: int) -> ImageFile:
        image = self.evaluation.predictions.images[image_index]
        if image is None:
            raise NotAssessedError(CommonReason.NO_IMAGES)
        return image


@dataclass(frozen=True)
class Check[Context, Result]:
    """One question about a model. `Context` is `CheckContext` in an audit."""

    name: str
    run: Callable[[Context], Result]
    """Returns a frozen result of numbers, enums, indexes and severities, or raises `NotAssessedError`."""
    requirements: tuple[Callable[[Context], object], ...] = ()
    """Called in order before `run`. Each raises `NotAssessedError` if it is not met."""
    is_mandatory: bool = False
    """The other results cannot be interpreted without it, so it runs even if it is not selected."""
    is_causal: bool = False
    """It finds causes and not symptoms, so its findings precede others of the same severity."""


@dataclass(frozen=True)
class SkippedCheck:
    reason: NotAssessedReason


def run_checks[Context](
    checks: Iterable[Check[Context, Any]], context: Context, selected_names: Container[str] | None = None
) -> dict[str, Any]:
    """Run `checks` in order.

    Args:
        checks: Every check that the record accounts for.
        context: The argument of each check.
        selected_names: The checks to run besides the mandatory ones. None selects all.

    Returns:
        By check name, its result or a `SkippedCheck`.
    """
    results: dict[str, Any] = {}
    for check in checks:
        if not (selected_names is None or check.is_mandatory or check.name in selected_names):
            results[check.name] = SkippedCheck(CommonReason.NOT_SELECTED)
            continue
        try:
            for require in check.requirements:
                require(context)
            results[check.name] = check.run(context)
        except NotAssessedError as error:
            results[check.name] = SkippedCheck(error.reason)
        except (InferenceError, OutputError) as error:
            results[check.name] = SkippedCheck(ModelFailure(error.cause))
    return results
