import pytest
from msgspec.structs import replace
from support.model_variants import write_detector_variants
from support.quantized_models import RECIPE, save_residual_classifier, write_self_labeled_images
from support.synthetic_audits import CAR_XYWH, build_box_entries, build_coco_document, write_json

import auditor

pytestmark = pytest.mark.usefixtures("fast_sections")


def list_explanations(record):
    return [finding for finding in record.findings if finding.code.endswith("_explains_difference")]


def test_compare_attributes_difference_to_threshold(tmp_path):
    detectors = write_detector_variants(tmp_path)
    recipe = auditor.inspect(detectors.unbiased_path, recipe="yolov8", progress=False).recipe
    each = [{"recipe": replace(recipe, output=replace(recipe.output, threshold=value))} for value in (0.5, 0.93)]

    record = auditor.compare([detectors.unbiased_path] * 2, detectors.annotation_path, tmp_path / "output", each=each)

    (finding,) = list_explanations(record)
    assert (finding.code, finding.evidence.estimate.value) == ("threshold_explains_difference", 0)


@pytest.mark.parametrize(("seed", "expected_codes"), [(0, ["preprocessing_explains_difference"]), (2, [])])
def test_compare_attributes_difference_to_preprocessing_only_if_it_vanishes(tmp_path, seed, expected_codes):
    paths = [save_residual_classifier(tmp_path / "a.onnx"), save_residual_classifier(tmp_path / "b.onnx", seed)]
    data_path = write_self_labeled_images(tmp_path / "data", paths[0])
    each = [{"recipe": RECIPE}, {"recipe": replace(RECIPE, input=replace(RECIPE.input, invert=True))}]

    record = auditor.compare(paths, data_path, tmp_path / "output", each=each, progress=False)

    assert "lower_accuracy" in [finding.code for finding in record.findings]
    assert [finding.code for finding in list_explanations(record)] == expected_codes


def test_compare_does_not_attribute_difference_to_threshold_that_only_reverses_it(tmp_path):
    """Recall is 0.5 against 1. Every score of the candidate is lower, so at the baseline's threshold it has 0."""
    labels = build_box_entries(CAR_XYWH)
    data_path = write_json(tmp_path / "labels.json", build_coco_document(labels, ["car"]))
    baseline = [entry | {"score": 90 if entry["image_id"] % 2 else 10} for entry in labels]
    paths = [write_json(tmp_path / f"{index}.json", rows) for index, rows in enumerate((baseline, labels))]

    record = auditor.compare(paths, data_path, tmp_path / "output", progress=False)

    assert [model.metrics["recall"] for model in record.models] == [0.5, 1]
    assert not list_explanations(record)
