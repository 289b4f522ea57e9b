"""A rule does not pass on a metric that is undefined, or whose best value says nothing about the model."""

from dataclasses import replace

import numpy as np
import pytest
from support.random_evaluations import build_classifier_evaluation, draw_evaluation

from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.commands.audit_policy import PolicyGate
from auditor.commands.scenario_runner import ScenarioRunner, run_scenario_checks
from auditor.core.class_map import ClassMap
from auditor.core.model import TaskType
from auditor.core.thresholds import Thresholds
from auditor.policy.loading import read_policy
from auditor.policy.metric_keys import MetricKeys


@pytest.fixture
def list_unpassed_keys(tmp_path):
    def evaluate(evaluation, policy_text):
        (tmp_path / "policy.toml").write_text(policy_text)
        policy = read_policy(tmp_path / "policy.toml", lambda: MetricKeys(evaluation.dataset.class_names))
        context = CheckContext(evaluation, EFFORTS["quick"])
        gate = PolicyGate(policy, ScenarioRunner(context, ()), run_scenario_checks(context, {"accuracy"}))
        return {rule.key for rule in gate.decide([]).rules if rule.status != "passed"}

    return evaluate


@pytest.mark.parametrize("task_type", TaskType)
def test_every_new_key_passes_a_loose_bound(list_unpassed_keys, task_type):
    minimums = ["f1", "f1_macro", "f1/*", "precision/*", "recall/*", "true_positives", "true_positives/*"]
    maximums = ["false_positives", "false_positives/*", "false_negatives", "false_negatives/*"]
    if task_type is TaskType.DETECTION:
        maximums += ["false_positives_per_image", "false_positives_per_image/*"]
    else:
        minimums += ["auroc", "auroc/*", "specificity/*"]
    lines = ["[min]", *(f'"{key}" = 0.05' for key in minimums), "[max]", *(f'"{key}" = 500' for key in maximums)]

    assert not list_unpassed_keys(draw_evaluation(task_type), "\n".join(['judge = "interval"', *lines]))


def test_precision_of_a_class_that_is_never_predicted_does_not_pass(list_unpassed_keys):
    evaluation = draw_evaluation(TaskType.DETECTION).with_thresholds(Thresholds(0.5, {0: 2}))

    assert list_unpassed_keys(evaluation, '[min]\n"precision/*" = 0') == {"precision/c0"}


def test_default_threshold_does_not_vouch_for_class_thresholds(list_unpassed_keys):
    evaluation = draw_evaluation(TaskType.DETECTION).with_thresholds(Thresholds(0.5, {0: 0.1}))

    assert list_unpassed_keys(evaluation, '[min]\nthreshold = 0.4\n"threshold/*" = 0.4') == {
        "threshold",
        "threshold/c0",
    }


def test_class_that_the_model_lacks_does_not_pass_on_specificity(list_unpassed_keys):
    evaluation = replace(draw_evaluation(TaskType.MULTI_LABEL), model_class_map=ClassMap(np.arange(3), 4))

    assert list_unpassed_keys(evaluation, '[min]\n"specificity/*" = 0.5') == {"specificity/c3"}


@pytest.mark.parametrize("task_type", [TaskType.SINGLE_LABEL, TaskType.MULTI_LABEL])
def test_sample_of_one_class_does_not_pass_a_constant_model(list_unpassed_keys, task_type):
    evaluation = build_classifier_evaluation(task_type, [[1, 0]] * 20, [[0.9, 0.1]] * 20)
    keys = {"f1", "auroc", "precision/c0", "f1/c0", "auroc/c0", "specificity/c0"}
    policy_text = "[min]\n" + "".join(f'"{key}" = 0.5\n' for key in keys) + '[max]\n"false_negatives/c1" = 0'

    assert list_unpassed_keys(evaluation, policy_text) == {*keys, "false_negatives/c1"}


def test_detector_that_predicts_nothing_does_not_pass_on_false_positives(list_unpassed_keys):
    evaluation = draw_evaluation(TaskType.DETECTION).with_thresholds(Thresholds(2))
    keys = {"false_positives", "false_positives_per_image", "false_positives_per_image/c0"}

    assert list_unpassed_keys(evaluation, "[max]\n" + "".join(f'"{key}" = 0\n' for key in keys)) == keys


@pytest.mark.parametrize("task_type", [TaskType.SINGLE_LABEL, TaskType.MULTI_LABEL])
def test_constant_classifier_passes_neither_specificity_nor_recall(list_unpassed_keys, task_type):
    evaluation = build_classifier_evaluation(task_type, [[1, 0], [0, 1]] * 10, [[0.9, 0.1]] * 20)
    policy_text = '[min]\n"recall/c0" = 0.9\n"specificity/c1" = 0.9\n"precision/c0" = 0.5'

    assert list_unpassed_keys(evaluation, policy_text) == {"recall/c0", "specificity/c1"}
