import numpy as np
import onnx
import pytest
from support.evaluations import build_context
from support.level_classifier import LEVEL_NAMES, save_level_classifier, write_level_dataset
from support.model_families import LETTERBOX_INPUT, DetectorGraphBuilder, write_detection_dataset
from support.synthetic_audits import (
    CLASS_NAMES,
    REGIONS_XYXY,
    run_quick_audit,
    select_findings,
    write_region_images,
    write_text,
)
from support.toy_models import save_region_classifier

from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.setup import SetupReason, check_model_setup
from auditor.core.model import TaskType


def test_check_model_setup_skips_results_file():
    with pytest.raises(NotAssessedError) as error_info:
        check_model_setup(build_context(TaskType.DETECTION, [0], [0], [0.9]))

    assert error_info.value.reason is SetupReason.RESULTS_FILE


def test_small_log_likelihood_gain_is_no_finding(tmp_path):
    write_region_images(tmp_path, [0, 1, 2] * 15)
    rows = [f"{image_id}.png,{class_name}" for image_id, class_name in enumerate(CLASS_NAMES * 15)]
    data_path = write_text(tmp_path / "tags.csv", "\n".join(["image,label", *rows]))
    model_path = save_region_classifier(tmp_path / "model.onnx", REGIONS_XYXY)

    record = run_quick_audit(tmp_path, model_path, data_path, recipe="imagenet-multilabel", names=CLASS_NAMES)

    assert [finding.severity for finding in record.findings if finding.code == "suboptimal_recipe"] == []


def audit_setup(model_path, data_path, **options):
    record = run_quick_audit(model_path.parent, model_path, data_path, checks="setup", **options)
    return {finding.code: finding for finding in select_findings(record, "setup")}


@pytest.mark.parametrize(
    ("transform_logits", "expected_codes"),
    [
        pytest.param(lambda logits: logits + logits.RandomUniformLike(), ["nondeterministic_model"], id="noise"),
        pytest.param(lambda logits: logits.Dropout(0.3, np.array(True)), ["training_mode_dropout"], id="optimized out"),
        pytest.param(lambda logits: logits.Dropout(0.3, np.array(False)), [], id="evaluation"),
        pytest.param(lambda logits: logits + logits.RandomUniformLike() * 0, [], id="no effect"),
    ],
)
def test_random_operator_is_reported_only_if_it_can_change_outputs(tmp_path, transform_logits, expected_codes):
    model_path = save_level_classifier(tmp_path / "model.onnx", transform_logits=transform_logits)
    recipe_path = write_text(tmp_path / "recipe.toml", '[output]\ndecoder = "classes"')

    findings = audit_setup(model_path, write_level_dataset(tmp_path / "data"), recipe=recipe_path, names=LEVEL_NAMES)

    assert list(findings) == expected_codes


def test_active_dropout_is_reported_as_nondeterminism(tmp_path):
    model_path = save_level_classifier(
        tmp_path / "model.onnx", transform_logits=lambda logits: logits.Dropout(0.3, np.array(True))
    )
    # onnxruntime retains a Dropout that produces a graph output.
    model = onnx.load(model_path)
    identity_node = model.graph.node.pop()
    model.graph.node[-1].output[0] = identity_node.output[0]
    onnx.save(model, model_path)

    findings = audit_setup(model_path, write_level_dataset(tmp_path / "data"), recipe="imagenet", names=LEVEL_NAMES)

    assert findings["nondeterministic_model"].severity == "critical"


def save_nms_detector(path, score_floor, detection_limit):
    """Save a detector whose graph applies NMS to rectangles with the scores 0.9, 0.85 and 0.8."""
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    selected = builder.boxes_xyxy.Unsqueeze([0]).NonMaxSuppression(
        builder.scores.Transpose().Unsqueeze([0]), [detection_limit], [0.7], [score_floor]
    )
    rows = builder.boxes_xyxy.concat_columns(builder.scores, builder.build_labels((0, 1, 2)))
    output = rows.Gather(selected.Gather(2, axis=1), axis=0).Pad([0, 0, 300, 0]).Gather(np.arange(300), axis=0)
    return builder.graph.save(path, {"output0": output.Unsqueeze([0])})


@pytest.mark.parametrize(
    ("score_floor", "detection_limit", "expected_codes"),
    [(0.82, 300, ["frozen_score_floor"]), (0.25, 300, []), (0.001, 2, ["frozen_detection_limit"])],
)
def test_frozen_nms_setting_is_reported_only_if_objects_are_lost(
    tmp_path, score_floor, detection_limit, expected_codes
):
    model_path = save_nms_detector(tmp_path / "model.onnx", score_floor, detection_limit)
    data_path = write_detection_dataset(tmp_path / "data")

    findings = audit_setup(model_path, data_path, recipe="yolo-end2end", names=("person", "dog", "bottle"))

    assert list(findings) == expected_codes
    if "frozen_score_floor" in findings:
        assert findings["frozen_score_floor"].evidence.estimate.value == pytest.approx(1 / 3)
        assert "0.82" in findings["frozen_score_floor"].title
