"""Identification selects the correct recipe and class order, or raises. It never returns a wrong one as certain."""

import json
import re
import shutil
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from support.graph_builder import GraphBuilder
from support.model_families import (
    CLASS_NAMES,
    DETECTOR_FAMILIES,
    DYNAMIC_SHAPE,
    IMAGENET_NORMALIZATION,
    LETTERBOX_INPUT,
    NO_NORMALIZATION,
    SIGNED_NORMALIZATION,
    DetectorGraphBuilder,
    Normalization,
    build_yolov8_outputs,
    draw_rectangles,
    identify_file,
    save_classifier,
    save_yolov8_detector,
    write_classification_dataset,
    write_detection_dataset,
)

import auditor
from auditor.adapters.runtime.runner import Runner
from auditor.core.errors import DeviceError, format_parameter
from auditor.datasets import read_dataset
from auditor.demo_data import DETECTOR_PATH
from auditor.identification.candidate_scoring import CandidateScorer
from auditor.identification.errors import (
    AmbiguousRecipeError,
    ClassCountError,
    ClassOrderError,
    RecipeValidationError,
    UnknownLayoutError,
)

UNKNOWN_NORMALIZATION = Normalization(40, 10)


class SetupAudit(NamedTuple):
    ap50: float | None
    findings: list

    @property
    def severities(self):
        return [finding.severity for finding in self.findings]


@pytest.fixture(scope="module")
def annotation_path(tmp_path_factory):
    return write_detection_dataset(tmp_path_factory.mktemp("boxes"))


@pytest.fixture(scope="module")
def dataset(annotation_path):
    return read_dataset(annotation_path)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


def audit_setup(model_path, data_path, **options):
    record = auditor.audit(
        model_path, data_path, model_path.parent / "output", checks="setup", effort="quick", progress=False, **options
    )
    return SetupAudit(record.metrics.get("AP50"), [finding for finding in record.findings if finding.check == "setup"])


def save_wrapped_demo_detector(model_path, channels, normalization, is_channels_last):
    """Save the demo detector without its metadata, behind nodes that make it require another preprocessing."""
    graph = GraphBuilder()
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in normalization)
    if is_channels_last:
        image = graph.add_input("data", [1, 192, 256, 3]).Transpose(perm=[0, 3, 1, 2])
    else:
        image = graph.add_input("data", [1, 3, 192, 256])
    rgb = ((image.Gather([2, 1, 0], axis=1) if channels == "bgr" else image) * std + mean) / 255
    prefix = onnx.load(graph.save(model_path, {"rgb": rgb}))
    detector = onnx.load(DETECTOR_PATH)
    prefix.opset_import[0].version = detector.opset_import[0].version
    del detector.metadata_props[:]
    onnx.save(onnx.compose.merge_models(prefix, detector, [("rgb", "images")]), model_path)


@pytest.mark.parametrize(
    ("channels", "normalization", "is_channels_last"),
    [("bgr", NO_NORMALIZATION, False), ("bgr", IMAGENET_NORMALIZATION, False), ("rgb", SIGNED_NORMALIZATION, True)],
)
def test_search_selects_channel_order_and_normalization(scenes, model_path, channels, normalization, is_channels_last):
    save_wrapped_demo_detector(model_path, channels, normalization, is_channels_last)

    identified = identify_file(model_path, read_dataset(scenes))

    config = identified.recipe.input
    rgb_step = -1 if channels == "bgr" else 1
    assert identified.selection_method == "measured"
    assert config.channels == channels
    assert config.mean[::rgb_step] == pytest.approx(np.ones(3) * normalization.mean)
    assert config.std[::rgb_step] == pytest.approx(np.ones(3) * normalization.std)
    assert identified.model.class_names == ("person", "dog", "car", "van", "wheel", "hydrant")


@pytest.mark.parametrize("resize", ["stretch", "letterbox-corner"])
def test_search_selects_resize_mode(dataset, model_path, resize):
    assert identify_file(save_yolov8_detector(model_path, resize=resize), dataset).recipe.input.resize == resize


def test_search_selects_and_reports_unspecified_input_size(model_path, tmp_path):
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT, shape=DYNAMIC_SHAPE)
    # The detector misses rectangles that an excessive input size enlarges.
    builder.scores = builder.scores * (builder.sizes_wh.ReduceMax(axes=[1]) < 60)
    builder.graph.save(model_path, build_yolov8_outputs(builder))

    audit = audit_setup(model_path, write_detection_dataset(tmp_path / "data", image_count=4))

    small_sample_finding, size_finding = audit.findings
    assert small_sample_finding.evidence.estimate.value == 4
    assert "256 × 256" in size_finding.detail


def test_declared_recipe_is_used_and_reported_if_another_is_better(annotation_path, model_path):
    save_yolov8_detector(model_path, names=CLASS_NAMES, is_bgr=True)

    audit = audit_setup(model_path, annotation_path, recipe="yolov8")

    assert audit.ap50 == 0
    assert audit.severities == ["critical"]
    assert "BGR" in audit.findings[0].detail


def test_correct_declared_recipe_has_no_findings(annotation_path, model_path):
    audit = audit_setup(save_yolov8_detector(model_path, names=CLASS_NAMES), annotation_path, recipe="yolov8")

    assert audit.ap50 == 1
    assert audit.findings == []


@pytest.mark.parametrize("family_name", ["yolox decoded", "tensorflow", "detr with a mask", "paddle"])
def test_saved_recipe_reproduces_predictions_without_labels(
    annotation_path, model_path, tmp_path, run_cli, family_name
):
    DETECTOR_FAMILIES[family_name].save(model_path)
    recipe_path = tmp_path / "recipe.toml"
    example = draw_rectangles(99)

    result = run_cli("inspect", model_path, annotation_path, "--save-recipe", recipe_path)
    model = identify_file(model_path, recipe=recipe_path).model
    detections = model.detect_objects(example.image)

    assert re.search(r"\b8 labell?ed images", result.stdout)
    assert "pooled AP" in result.stdout
    assert str(recipe_path) in result.stdout
    assert [model.get_class_name(class_index) for class_index in detections.labels] == list(CLASS_NAMES)
    assert detections.boxes_xyxy == pytest.approx(example.boxes_xyxy, abs=1.5)


def test_recipe_template_in_error_is_usable(model_path, tmp_path):
    DETECTOR_FAMILIES["mmdeploy"].save(model_path)
    with pytest.raises(AmbiguousRecipeError) as raised:
        identify_file(model_path)
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(raised.value.fix.partition("\n\n")[2])

    model = identify_file(model_path, recipe=recipe_path).model

    assert len(model.detect_objects(draw_rectangles(0).image)) == 3


def test_unlabeled_images_give_unverified_recipe(annotation_path, model_path, tmp_path):
    image_directory = tmp_path / "images"
    shutil.copytree(annotation_path.parent, image_directory, ignore=shutil.ignore_patterns("*.json"))
    save_yolov8_detector(model_path)

    identified = identify_file(model_path, read_dataset(image_directory))
    audit = audit_setup(model_path, image_directory)

    assert identified.selection_method == "unverified"
    assert audit.ap50 is None
    assert audit.severities == ["minor"]


def test_unknown_layout_raises_unless_decoder_is_passed(annotation_path, dataset, model_path):
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    builder.graph.save(model_path, {"negated": (builder.scores * -100).concat_columns(builder.boxes_xyxy * -1)})

    def decode_outputs(outputs, input_size):
        return auditor.Proposals(-outputs["negated"][:, 1:], outputs["negated"][:, 0] / -100, np.eye(3))

    with pytest.raises(UnknownLayoutError) as raised:
        identify_file(model_path, dataset)
    audit = audit_setup(model_path, annotation_path, recipe="yolov8", decoder=decode_outputs, names=CLASS_NAMES)

    assert "negated: float32 [3, 5]" in raised.value.cause
    assert "[output]" in raised.value.fix
    assert audit.ap50 == 1
    assert audit.findings == []


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("labels.txt", "Bottle\nPERSON\ndog\n"),
        ("model.names", "bottle\r\npeople\r\ndog"),
        ("config.json", '{"id2label": {"0": "bottle", "1": "person", "2": "dog"}}'),
    ],
)
def test_class_names_are_read_from_sidecar_file(dataset, model_path, tmp_path, file_name, content):
    (tmp_path / "labels.txt").write_text("Notes on this delivery")
    (tmp_path / file_name).write_text(content)

    identified = identify_file(save_yolov8_detector(model_path, (1, 2, 0)), dataset)

    assert identified.class_map.dataset_class_indexes.tolist() == [2, 0, 1]
    assert file_name in identified.class_names_source


def test_user_names_override_metadata(annotation_path, dataset, model_path, tmp_path):
    save_yolov8_detector(model_path, (1, 2, 0), names=("a",))
    names_path = tmp_path / "user_names.txt"
    names_path.write_text("bottle\nperson\ndog\n")

    assert audit_setup(model_path, annotation_path, names=names_path).ap50 == 1
    with pytest.raises(ClassCountError, match=r"\b3\b.*\b1\b.*metadata"):
        identify_file(model_path, dataset)


def test_unmatched_classes_are_reported(annotation_path, dataset, model_path):
    save_yolov8_detector(model_path, names=("Person", "hound", "bottle"))

    unmatched = identify_file(model_path, dataset).find_unmatched_classes(dataset.class_names)
    fact_values = [value for _, value in auditor.inspect(model_path, annotation_path, progress=False).facts]
    audit = audit_setup(model_path, annotation_path)

    assert unmatched.only_in_dataset == ["dog"]
    assert unmatched.only_in_model == ["hound"]
    assert "dog" in fact_values
    assert "hound" in fact_values
    assert audit.ap50 == pytest.approx(2 / 3)
    assert ("dog",) in [finding.evidence.classes for finding in audit.findings]


def test_class_map_option_pairs_unmatched_classes(annotation_path, model_path, tmp_path, run_cli):
    save_yolov8_detector(model_path, names=("Person", "hound", "bottle"))
    results_path = tmp_path / "detections.json"

    result = run_cli("predict", model_path, annotation_path, "--map", "hound=dog", "--out", results_path)

    assert result.returncode == 0
    assert {row["category_id"] for row in json.loads(results_path.read_text())} == {1, 2, 3}


def test_permuted_explicit_names_are_critical_finding(annotation_path, dataset, model_path):
    save_yolov8_detector(model_path, (0, 2, 1), names=CLASS_NAMES)

    permuted_classes = identify_file(model_path, dataset).permuted_classes
    audit = audit_setup(model_path, annotation_path)

    assert sorted(permuted_classes) == [(1, 2, 8), (2, 1, 8)]
    assert audit.severities[0] == "critical"
    assert audit.findings[0].evidence.estimate.value == 2


@pytest.mark.parametrize(
    ("class_indexes", "class_count"),
    [
        pytest.param((0, 2, 1), 3, id="swap"),
        pytest.param((1, 2, 0), 3, id="rotation"),
        pytest.param((0, 1, 2), 80, id="80 classes in another order than COCO"),
    ],
)
def test_permuted_assumed_names_raise(dataset, model_path, class_indexes, class_count):
    with pytest.raises(ClassOrderError) as raised:
        identify_file(save_yolov8_detector(model_path, class_indexes, class_count), dataset)

    assert format_parameter("names") in raised.value.fix


def test_swapped_rare_classes_raise(model_path, tmp_path):
    annotation_path = write_detection_dataset(
        tmp_path / "data", select_classes=lambda image_index: (0, 1, 2) if image_index < 2 else (0,)
    )

    with pytest.raises(ClassOrderError):
        identify_file(save_yolov8_detector(model_path, (0, 2, 1)), read_dataset(annotation_path))


def test_detector_with_unknown_normalization_raises(dataset, model_path):
    with pytest.raises(RecipeValidationError) as raised:
        identify_file(save_yolov8_detector(model_path, normalization=UNKNOWN_NORMALIZATION), dataset)

    assert "[input]" in raised.value.fix


def test_classifier_with_unknown_normalization_raises(model_path, tmp_path):
    dataset = read_dataset(write_classification_dataset(tmp_path / "data", "abc"))

    with pytest.raises(RecipeValidationError) as raised:
        identify_file(save_classifier(model_path, normalization=UNKNOWN_NORMALIZATION), dataset)

    assert format_parameter("names") in raised.value.fix


@pytest.mark.parametrize(
    ("options", "dataset_names", "expected_names"),
    [
        pytest.param({"class_indexes": (1, 0, 2)}, "abc", "bac", id="swapped classes"),
        pytest.param({"class_indexes": (1, 0, 2), "class_count": 2}, "ab", "ba", id="swapped binary logits"),
        pytest.param({"class_count": 1}, "ab", "ba", id="inverted binary score"),
    ],
)
def test_classifier_in_another_order_raises_with_usable_names(
    model_path, tmp_path, options, dataset_names, expected_names
):
    data_path = write_classification_dataset(tmp_path / "data", dataset_names)
    save_classifier(model_path, **options)

    with pytest.raises(ClassOrderError) as raised:
        identify_file(model_path, read_dataset(data_path))
    names_path = tmp_path / "suggested.txt"
    names_path.write_text(raised.value.fix.partition("\n\n")[2])
    rows = auditor.predict(model_path, data_path, tmp_path / "predictions.csv", names=names_path, progress=False)

    assert names_path.read_text().split() == list(expected_names)
    assert all(row["file_name"].startswith(row["class_name"]) for row in rows)


def test_classifier_without_labels_raises(model_path):
    with pytest.raises(AmbiguousRecipeError):
        identify_file(save_classifier(model_path, class_count=1000))


def test_argmax_output_is_not_decoded_as_scores(model_path):
    builder = DetectorGraphBuilder("input", IMAGENET_NORMALIZATION, shape=(1, 3, 32, 32))
    logits = builder.present.Transpose() * 8 - 4
    builder.graph.save(model_path, {"label": logits.ArgMax(axis=1), "scores": logits})

    assert identify_file(model_path, recipe="imagenet").model.class_count == 3


@pytest.mark.parametrize("template", ["__import__('pathlib').Path({path!r}).touch()", "[open({path!r}, 'w')]"])
def test_metadata_is_not_executed(model_path, tmp_path, template):
    marker_path = tmp_path / "marker"
    metadata = dict.fromkeys(("names", "imgsz"), template.format(path=str(marker_path)))
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT)
    builder.graph.save(model_path, build_yolov8_outputs(builder, class_indexes=(0, 1, 2), class_count=3), metadata)

    assert identify_file(model_path).model.class_names == ()
    assert not marker_path.exists()


def raise_device_error(*arguments, **options):
    raise DeviceError("cuda:0", "the device failed", "Use the CPU.")


def test_device_error_propagates_from_recipe_matching(dataset, model_path, monkeypatch):
    monkeypatch.setattr(Runner, "run", raise_device_error)

    with pytest.raises(DeviceError):
        identify_file(save_yolov8_detector(model_path), dataset)


def test_device_error_propagates_from_candidate_scoring(dataset, model_path, monkeypatch):
    run_candidates = CandidateScorer.run_candidates

    def run_on_failed_device(*arguments):
        monkeypatch.setattr(Runner, "run", raise_device_error)
        run_candidates(*arguments)

    monkeypatch.setattr(CandidateScorer, "run_candidates", run_on_failed_device)

    with pytest.raises(DeviceError):
        identify_file(save_yolov8_detector(model_path), dataset)
