"""Repeats an audit's checks under the alternatives of its open assumptions, and on cleaner samples."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from auditor.checks.base import CheckContext, run_checks
from auditor.checks.model_variants import apply_model_changes
from auditor.checks.registry import CHECKS
from auditor.core.assumptions import Aspect, Assumption, Source
from auditor.core.progress import logger
from auditor.core.text import format_count, format_list
from auditor.evaluation.scenarios import Choice, Scenario, Subset, enumerate_choices
from auditor.evaluation.thresholds import apply_threshold_alternative
from auditor.presentation.checks.base import PresentedChecks, present_checks
from auditor.presentation.checks.registry import PRESENTERS
from auditor.presentation.figures import FigureBuilder

_MIN_SAMPLED_IMAGE_COUNT = 50


@dataclass(frozen=True, eq=False)
class ScenarioRunner:
    context: CheckContext
    """The audit's own."""
    assumptions: Sequence[Assumption]
    subsets: Mapping[Subset, Sequence[int]] = field(default_factory=dict)
    """The image indexes of each subset that is smaller than the sample."""

    @property
    def model_choices(self) -> list[tuple[Choice, ...]]:
        """The combinations of alternatives that each need a pass of the model over the images."""
        return enumerate_choices(item for item in self.assumptions if item.aspect is not Aspect.THRESHOLD)

    def limit_images(self) -> ScenarioRunner:
        """Return a runner on a random sample of the images, if all passes over all of them would exceed the budget."""
        pass_count = len(self.model_choices) - 1
        evaluation = self.context.evaluation
        total_count = len(evaluation.dataset.samples)
        if not pass_count:
            return self
        # A family's convention is usually right, so the range over its departures gets the smallest sample.
        sources = {
            item.source for item in self.assumptions if item.alternatives and item.aspect is not Aspect.THRESHOLD
        }
        query_budget = 0 if sources == {Source.FAMILY} else self.context.get_query_budget("assumptions")
        image_count = max(query_budget // pass_count, _MIN_SAMPLED_IMAGE_COUNT)
        if image_count >= total_count:
            return self
        image_indexes = np.sort(np.random.default_rng(evaluation.seed).choice(total_count, image_count, replace=False))
        return ScenarioRunner(_select_images(self.context, image_indexes.tolist()), self.assumptions)

    def run_all_scenarios(self, check_names: Collection[str]) -> Iterator[tuple[Scenario, PresentedChecks]]:
        """Run checks that need only predictions in every scenario but the audit's own."""
        for scenario, context in self.iterate_contexts():
            yield scenario, run_scenario_checks(context, check_names)

    def iterate_contexts(self) -> Iterator[tuple[Scenario, CheckContext]]:
        """Yield the context of every scenario but the audit's own."""
        threshold_choices = enumerate_choices(item for item in self.assumptions if item.aspect is Aspect.THRESHOLD)
        self._log_passes(len(self.model_choices) - 1)
        for model_choices in self.model_choices:
            model_context = self._build_model_context(model_choices)
            for subset in (None, *self.subsets):
                context = _select_images(model_context, self.subsets[subset]) if subset else model_context
                for choices in threshold_choices:
                    scenario = Scenario((*model_choices, *choices), subset)
                    if scenario.difference_count:
                        yield scenario, _apply_threshold(context, choices)

    def build_context(self, scenario: Scenario) -> CheckContext:
        """Return the context of one scenario."""
        context = self._build_model_context([item for item in scenario.choices if item.aspect is not Aspect.THRESHOLD])
        if scenario.subset:
            context = _select_images(context, self.subsets[scenario.subset])
        return _apply_threshold(context, [item for item in scenario.choices if item.aspect is Aspect.THRESHOLD])

    def run_single_changes(self, check_names: Collection[str]) -> Iterator[tuple[Scenario, PresentedChecks]]:
        """Run checks that query the model, with one alternative or subset at a time."""
        for subset, image_indexes in self.subsets.items():
            yield Scenario(subset=subset), run_scenario_checks(_select_images(self.context, image_indexes), check_names)
        for choices in self.model_choices:
            if len(choices) == 1:
                aspect, alternative = choices[0]
                logger.info(f"Testing whether the policy holds if the {aspect} is {alternative.value}.")
                yield Scenario(choices), run_scenario_checks(self._build_model_context(choices), check_names)

    def _log_passes(self, pass_count: int) -> None:
        if pass_count:
            names = format_list(dict.fromkeys(choice.aspect for choices in self.model_choices for choice in choices))
            logger.info(
                f"Measuring {format_count(pass_count, 'other choice')} of {names}. `--recipe` would settle them."
            )

    def _build_model_context(self, choices: Sequence[Choice]) -> CheckContext:
        changes = {name: value for choice in choices for name, value in choice.alternative.changes.items()}
        return apply_model_changes(self.context, changes) if choices else self.context


def run_scenario_checks(context: CheckContext, check_names: Collection[str]) -> PresentedChecks:
    """Run and present exactly the checks in `check_names`, with no images or blocks."""
    results = run_checks([check for check in CHECKS if check.name in check_names], context)
    presented = present_checks(results, PRESENTERS, context, FigureBuilder("", include_images=False))
    # The results of all scenarios are held at once, and the blocks grow with the dataset.
    reports = {name: replace(report, blocks=()) for name, report in presented.reports.items()}
    return replace(presented, reports=reports, sections=())


def _select_images(context: CheckContext, image_indexes: Sequence[int]) -> CheckContext:
    evaluation = context.evaluation
    return replace(context, evaluation=evaluation.with_predictions(evaluation.predictions.select_images(image_indexes)))


def _apply_threshold(context: CheckContext, choices: Sequence[Choice]) -> CheckContext:
    if not choices:
        return context
    return replace(context, evaluation=apply_threshold_alternative(context.evaluation, choices[0].alternative))
