"""Evaluates a policy against a comparison, through the audit's gate."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec

from auditor.checks.base import run_checks
from auditor.checks.data import DataResult, check_dataset
from auditor.commands.audit_policy import PolicyGate
from auditor.commands.compare_drops import DropGate
from auditor.commands.compare_scenarios import ScenarioByModel, iterate_single_changes
from auditor.commands.scenario_runner import ScenarioRunner, run_scenario_checks
from auditor.commands.sensitivity import build_gate, decide_policy
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison, align_models
from auditor.comparison.parity.check import ParityComparison
from auditor.comparison.registry import CHECKS
from auditor.comparison.robustness import RobustnessComparison
from auditor.core.assumptions import Aspect, Assumption
from auditor.core.model import TaskType
from auditor.evaluation.scenarios import Scenario, add_baseline_subset
from auditor.policy.drops import (
    LATENCY_CHECK,
    PREDICTION_DROP_CHECKS,
    ROBUSTNESS_CHECK,
    evaluate_drops,
    merge_inputs,
    select_drops,
)
from auditor.policy.evaluation import PolicyInputs, build_policy_result, evaluate_policy
from auditor.policy.loading import FindingLimits, Policy, PolicyConfig
from auditor.policy.metric_keys import LATENCY_KEY
from auditor.policy.reliability import Unreliability
from auditor.policy.sensitivity import ScenarioResult, combine_scenarios
from auditor.presentation.audit import collect_findings
from auditor.presentation.checks.base import CheckReport, PresentedChecks, present_checks
from auditor.presentation.comparison.record import PRESENTERS
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.audit import PolicyResult, RuleResult
from auditor.stats.quantiles import estimate_median

_SECTIONS_WITHOUT_FINDINGS = frozenset({"cost", "maps"})
_PREDICTION_SECTIONS = frozenset({"accuracy", "changes", "errors"})
_QUERY_SECTIONS = frozenset({"robustness", "context"})
"""They run the models on edited images, so they are not repeated for thresholds."""


class Sections(NamedTuple):
    """The outputs of `run_checks` and `present_checks` for a comparison."""

    results: Mapping[str, Any]
    presented: PresentedChecks


class _SectionRules(NamedTuple):
    model_id: str
    """Empty for the rules on the whole comparison."""
    section_names: frozenset[str]
    evaluate: Callable[[Sections], PolicyResult]


@dataclass(frozen=True, eq=False)
class ComparisonGate:
    policy: Policy
    context: ComparisonContext
    sections: Sections
    assumptions: Mapping[ModelUnderComparison, Sequence[Assumption]]

    def decide(self) -> PolicyResult:
        """Evaluate the rules for every candidate. The policy passes only if all of them pass."""
        rules: list[RuleResult] = []
        for candidate in self.context.candidates:
            rules += _assign_model(self._decide_bounds(candidate), candidate.model_id)
            rules += _assign_model(self._decide_drops(candidate), candidate.model_id)
            rules += _assign_model(self._decide_latency_drop(candidate), candidate.model_id)
        for section_rules, result in self._decide_section_rules().items():
            rules += _assign_model(result, section_rules.model_id)
        return build_policy_result(self.policy, rules)

    @functools.cached_property
    def _data_results(self) -> dict[ModelUnderComparison, DataResult]:
        """Some faults of the data show only against a model's predictions."""
        results = {model: check_dataset(model.unrestricted_context) for model in self.context.candidates}
        return {self.context.baseline: self.sections.results["data"], **results}

    @functools.cached_property
    def _gates(self) -> dict[ModelUnderComparison, PolicyGate]:
        """The gate of an audit of each model for `[min]` and `[max]`, with the checks that any bound depends on."""
        config = self.policy.config
        bounds = replace(self.policy, config=msgspec.structs.replace(config, findings=FindingLimits(), max_drop={}))
        drop_keys = list(select_drops(self.policy, PREDICTION_DROP_CHECKS).config.max)
        gates = {}
        for model in self.context.models:
            keys = drop_keys if model is self.context.baseline else [*drop_keys, *config.min, *config.max]
            check_names = {"accuracy", *filter(None, map(self.policy.metric_keys.find_check, keys))}
            context = model.native_context
            runner = ScenarioRunner(context, self.assumptions[model])
            latencies_ms = self.context.latencies_ms.get(model)
            presented = run_scenario_checks(context, check_names - ({LATENCY_CHECK} if context.engine else set()))
            if latencies_ms is not None:  # the comparison's own timing, in which the models took turns
                report = CheckReport(metrics={LATENCY_KEY: estimate_median(latencies_ms)})
                presented = replace(presented, reports={**presented.reports, LATENCY_CHECK: report})
            gate = build_gate(bounds, runner, presented, self._data_results[model])
            subsets = add_baseline_subset(gate.runner.subsets, self.context.baseline.evaluation.predictions)
            gates[model] = replace(gate, runner=replace(gate.runner, subsets=subsets))
        return gates

    def _decide_bounds(self, candidate: ModelUnderComparison) -> PolicyResult | None:
        if not (self.policy.config.min or self.policy.config.max):
            return None
        gate = self._gates[candidate]
        return decide_policy(gate.policy, gate.runner, gate.presented, self._data_results[candidate])[1]

    def _decide_drops(self, candidate: ModelUnderComparison) -> PolicyResult | None:
        policy = select_drops(self.policy, PREDICTION_DROP_CHECKS)
        if not policy.config.max:
            return None
        gates = (self._gates[self.context.baseline], self._gates[candidate])
        context = ComparisonContext((self.context.baseline, candidate), {})
        return DropGate(policy, context, candidate, *gates, self._build_inputs([candidate])).decide()

    def _decide_latency_drop(self, candidate: ModelUnderComparison) -> PolicyResult:
        models = (self.context.baseline, candidate)
        inputs = PolicyInputs({}, (), {LATENCY_CHECK: "A results file does not show a model’s latency."})
        losses = {}
        if all(model in self.context.latencies_ms for model in models):
            baseline_ms, candidate_ms = (self.context.latencies_ms[model] for model in models)
            losses[LATENCY_KEY] = estimate_median(candidate_ms - baseline_ms)
            assumptions = (item for model in models for item in self.assumptions[model])
            if any(item.aspect is Aspect.INPUT_SIZE and item.alternatives for item in assumptions):
                reason = "The input size is unknown. State the deployment’s with `--recipe`."
                inputs = replace(inputs, unreliability=Unreliability(reason, excuses_failures=True))
        return evaluate_drops(select_drops(self.policy, {LATENCY_CHECK}), inputs, losses)

    def _build_inputs(self, candidates: Sequence[ModelUnderComparison]) -> PolicyInputs:
        """Return the doubts about the baseline and `candidates`."""
        inputs = self._baseline_inputs
        for candidate in candidates:
            gate = self._gates[candidate]
            inputs = merge_inputs(inputs, gate.build_inputs(Scenario(), gate.presented))
        return inputs

    @functools.cached_property
    def _baseline_inputs(self) -> PolicyInputs:
        """Any candidate would pass against a baseline that is run incorrectly."""
        gate = self._gates[self.context.baseline]
        inputs = gate.build_inputs(Scenario(), gate.presented)
        context = gate.runner.context
        setup_findings = collect_findings(run_scenario_checks(context, {"setup"})) if context.engine else ()
        titles = [finding.title for finding in (*setup_findings, *inputs.findings) if finding.severity == "critical"]
        unreliability = inputs.unreliability
        if titles and not unreliability:
            unreliability = Unreliability(f"An audit has the critical finding “{titles[0]}”.")
        if unreliability:
            unreliability = unreliability._replace(reason=f"The baseline is in doubt. {unreliability.reason}")
        return replace(inputs, unreliability=unreliability)

    def _decide_section_rules(self) -> dict[_SectionRules, PolicyResult]:
        """Repeat the sections with one change at a time, and only while a rule that depends on them still passes."""
        nominal = {rules: rules.evaluate(self.sections) for rules in self._iterate_section_rules()}
        decided = dict(nominal)
        results: dict[_SectionRules, list[ScenarioResult]] = {rules: [] for rules in nominal}
        runners = {model: gate.runner for model, gate in self._gates.items()}
        for scenario, scenarios in iterate_single_changes(runners):
            is_threshold = any(choice.aspect is Aspect.THRESHOLD for choice in scenario.choices)
            repeatable_names = _PREDICTION_SECTIONS if is_threshold else _PREDICTION_SECTIONS | _QUERY_SECTIONS
            open_rules = [
                rules
                for rules, result in decided.items()
                if rules.section_names & repeatable_names and any(rule.status == "passed" for rule in result.rules)
            ]
            if not open_rules:
                continue
            names = {name for rules in open_rules for name in rules.section_names & repeatable_names}
            sections = self._repeat_sections(scenarios, names)
            for rules in open_rules:
                results[rules].append(ScenarioResult(scenario, rules.evaluate(sections)))
                decided[rules] = combine_scenarios(self.policy, nominal[rules], results[rules])
        return decided

    def _iterate_section_rules(self) -> Iterator[_SectionRules]:
        limits = self.policy.config.findings
        if limits.max_counts:
            yield _SectionRules("", frozenset(limits.checks or PRESENTERS), self._evaluate_findings)
        policy = select_drops(self.policy, {ROBUSTNESS_CHECK})
        for candidate in self.context.candidates if policy.config.max else ():
            evaluate = functools.partial(self._evaluate_robustness, policy, candidate)
            yield _SectionRules(candidate.model_id, frozenset({ROBUSTNESS_CHECK}), evaluate)

    def _repeat_sections(self, scenarios: ScenarioByModel, names: set[str]) -> Sections:
        contexts = [gate.runner.build_context(scenarios.get(model, Scenario())) for model, gate in self._gates.items()]
        context = ComparisonContext(align_models([model.path for model in self._gates], contexts), {})
        results = run_checks([check for check in CHECKS if check.name in names], context)
        presented = present_checks(results, PRESENTERS, context, FigureBuilder("", include_images=False))
        return Sections({**self.sections.results, **results}, self.sections.presented.replace_checks(presented))

    def _evaluate_findings(self, sections: Sections) -> PolicyResult:
        inapplicable_names = set(_SECTIONS_WITHOUT_FINDINGS)
        if self.context.task_type is not TaskType.DETECTION:
            inapplicable_names |= {"context", "errors"}
        reasons = _collect_reasons(sections.presented)
        parity = sections.results["parity"]
        if not isinstance(parity, ParityComparison) or (parity.has_untraced_difference and "parity" not in reasons):
            inapplicable_names.add("parity")
            reasons.setdefault("parity", "Only two graphs with the same weights can be traced.")
        inputs = replace(
            self._build_inputs(self.context.candidates),
            findings=collect_findings(sections.presented),
            not_run_reasons=reasons,
            inapplicable_checks=inapplicable_names,
        )
        return evaluate_policy(replace(self.policy, config=PolicyConfig(findings=self.policy.config.findings)), inputs)

    def _evaluate_robustness(self, policy: Policy, candidate: ModelUnderComparison, sections: Sections) -> PolicyResult:
        """A comparison measures one strength, so a wildcard omits the others."""
        result = sections.results[ROBUSTNESS_CHECK]
        losses = {}
        for metric in result.metrics if isinstance(result, RobustnessComparison) else ():
            models = {model.model_id: model for model in metric.resampled}
            baseline, other = (models.get(model.model_id) for model in (self.context.baseline, candidate))
            if baseline and other:
                losses[metric.key] = metric.estimate_difference(baseline, other)
        inputs = replace(
            self._build_inputs([candidate]),
            not_run_reasons=_collect_reasons(sections.presented),
            empty_slice_keys=policy.metric_keys.check_by_key.keys() - losses.keys(),
        )
        return evaluate_drops(policy, inputs, losses)


def _collect_reasons(presented: PresentedChecks) -> dict[str, str]:
    """Return the reason for each section that was skipped or inconclusive."""
    conclusive_names = {name for name, report in presented.reports.items() if report.is_conclusive}
    return {entry.check: entry.reason for entry in presented.not_assessed if entry.check not in conclusive_names}


def _assign_model(result: PolicyResult | None, model_id: str) -> list[RuleResult]:
    return [msgspec.structs.replace(rule, model=model_id) for rule in result.rules] if result else []
