import pytest
from support.evaluations import build_context
from support.toy_models import SIDE, make_solid_image, save_image, save_model

from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.not_assessed import NotAssessedError, TooFewLabeledImages
from auditor.checks.robustness import Condition, Strength, check_robustness, select_images_to_corrupt
from auditor.commands.options import CommandOptions
from auditor.commands.sources import load_prediction_source
from auditor.core.model import TaskType
from auditor.core.severity import Severity
from auditor.execution.executor import LocalExecutor


def test_check_robustness_finds_brightness_classifier_fragile_only_under_darkness(tmp_path):
    class_intensities = {"dim": 70, "lit": 170}
    for class_name, intensity in class_intensities.items():
        for offset in range(0, 40, 2):
            save_image(
                tmp_path / "data" / class_name / f"{offset}.png", make_solid_image(SIDE, SIDE, intensity + offset)
            )
    graph = f"""g (float[1,3,{SIDE},{SIDE}] x) => (float[1,2] y) {{
        means = ReduceMean<axes=[2, 3], keepdims=0>(x)
        y = Gemm(means, weights, bias) }}"""
    model_path = save_model(tmp_path / "model.onnx", graph, weights=[[0.0, 2]] * 3, bias=[2.0, 0])
    options = CommandOptions("imagenet", list(class_intensities))
    source = load_prediction_source(model_path, tmp_path / "data", None, options, LocalExecutor())

    result = check_robustness(CheckContext(source.build_evaluation(0), EFFORTS["standard"], engine=source.engine))

    assert result.fragile_conditions == (Condition("darkness", Strength.MILD),)
    assert result.severity is Severity.MAJOR
    assert result.retentions[Condition("darkness", Strength.MILD)].value == 0.5
    assert result.retentions[Condition("blur", Strength.SEVERE)].value == 1


@pytest.mark.parametrize(("task_type", "expected_count"), [(TaskType.SINGLE_LABEL, 12), (TaskType.MULTI_LABEL, 24)])
def test_select_images_to_corrupt_adds_negatives_only_for_multi_label(task_type, expected_count):
    context = build_context(task_type, [0] * 12 + [None] * 30, [0] * 42, [0.9] * 42)

    assert len(select_images_to_corrupt(context.evaluation, 100)) == expected_count


def test_select_images_to_corrupt_requires_enough_labeled_images():
    context = build_context(TaskType.SINGLE_LABEL, [0] * 11, [0] * 11, [0.9] * 11)

    with pytest.raises(NotAssessedError) as error_info:
        select_images_to_corrupt(context.evaluation, 100)

    assert error_info.value.reason == TooFewLabeledImages(12)
