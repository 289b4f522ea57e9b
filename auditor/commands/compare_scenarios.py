"""Which alternatives of the models' open assumptions a comparison's policy must hold under together."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from auditor.commands.scenario_runner import ScenarioRunner
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.assumptions import Aspect
from auditor.evaluation.scenarios import Choice, Scenario

type ScenarioByModel = Mapping[ModelUnderComparison, Scenario]


def find_shared_aspects(first: ScenarioRunner, second: ScenarioRunner) -> set[Aspect]:
    """Return the open settings that take the same value for both models.

    One model can replace the other in a deployment only if they take the same inputs and have the same decoder.
    Otherwise each has settings of its own, and every combination is open.
    """
    if _describe_interface(first) != _describe_interface(second):
        return set()
    return {
        assumption.aspect
        for assumption in first.assumptions
        for other in second.assumptions
        if assumption.alternatives
        and (assumption.aspect, assumption.value, assumption.alternatives)
        == (other.aspect, other.value, other.alternatives)
    }


def _describe_interface(runner: ScenarioRunner) -> object:
    identified_model = runner.context.identified_model
    return identified_model and (identified_model.model.recipe.input, type(identified_model.model.recipe.output))


def build_pairing_key(scenario: Scenario, shared_aspects: Collection[Aspect]) -> object:
    """Scenarios of two models can occur together only if their keys are equal."""
    choices = frozenset(
        (aspect, alternative.value) for aspect, alternative in scenario.choices if aspect in shared_aspects
    )
    return scenario.subset, choices


def merge_scenarios(scenarios: ScenarioByModel, shared_aspects: Collection[Aspect] = ()) -> Scenario:
    """Return one scenario, for messages, in which each choice that is not shared names its model."""
    choices = {}
    for model, scenario in scenarios.items():
        for aspect, alternative in scenario.choices:
            value = alternative.value if aspect in shared_aspects else f"{alternative.value} for {model.model_id}"
            choices[aspect, value] = Choice(aspect, replace(alternative, value=value))
    return Scenario(tuple(choices.values()), next(iter(scenarios.values())).subset)


def iterate_single_changes(
    runners: Mapping[ModelUnderComparison, ScenarioRunner],
) -> Iterator[tuple[Scenario, ScenarioByModel]]:
    """Yield each subset, and each alternative alone, with the scenarios of the models that it changes."""
    for subset in next(iter(runners.values())).subsets:
        yield Scenario(subset=subset), dict.fromkeys(runners, Scenario(subset=subset))
    for model, runner in runners.items():
        for assumption in runner.assumptions:
            aspect = assumption.aspect
            group = [other for other in runners if aspect in find_shared_aspects(runner, runners[other])]
            if group[:1] != [model]:
                continue
            for alternative in assumption.alternatives:
                scenarios = dict.fromkeys(group, Scenario((Choice(aspect, alternative),)))
                yield merge_scenarios(scenarios, [aspect] if len(group) == len(runners) else []), scenarios
