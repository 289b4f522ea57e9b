"""A model that fails on some images gets a critical finding, and the other checks still run."""

import numpy as np
import pytest
from support.model_families import (
    CLASS_NAMES,
    LETTERBOX_INPUT,
    DetectorGraphBuilder,
    build_yolov8_outputs,
    write_detection_dataset,
)

import auditor


def save_detector(path, fault=None):
    """Save a detector that, with a `fault`, crashes or gives NaN for an image that has a bottle."""
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    output = build_yolov8_outputs(builder, class_indexes=(0, 1, 2), class_count=3)["output0"]
    has_bottle = builder.present.Gather([2], axis=0).Reshape([1])
    if fault == "crash":
        output = output * builder.graph.add_constant(np.ones(2)).Gather((has_bottle * 9).cast("int64"))
    elif fault == "nan":
        output = output * ((has_bottle - 1) / (has_bottle - 1))
    return builder.graph.save(path, {"output0": output})


@pytest.mark.parametrize("fault", ["crash", "nan"])
def test_audit_and_compare_report_failures_and_finish(tmp_path, fault):
    data_path = write_detection_dataset(
        tmp_path / "data", select_classes=lambda image_index: (0, 2) if image_index < 2 else (0, 1)
    )
    model_paths = [save_detector(tmp_path / "sound.onnx"), save_detector(tmp_path / "faulty.onnx", fault)]
    options = {"names": CLASS_NAMES, "effort": "quick", "progress": False}

    audit = auditor.audit(model_paths[1], data_path, tmp_path / "audit", **options)
    comparison = auditor.compare(model_paths, data_path, tmp_path / "comparison", **options)

    for record in (audit, comparison):
        (finding,) = (finding for finding in record.findings if finding.code == "inference_failures")
        assert finding.severity == "critical"
        assert finding.evidence.images == ("0.png", "1.png")
