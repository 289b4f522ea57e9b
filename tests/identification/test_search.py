"""The search costs a fraction of one pass, finds unlisted normalizations, and says when it has found none."""

import contextlib
from collections import Counter

import numpy as np
import pytest
from support.level_classifier import LEVEL_NAMES, LEVELS, save_level_classifier, write_level_dataset
from support.model_families import (
    BACKGROUND_LEVEL,
    CLASS_NAMES,
    DETECTOR_FAMILIES,
    Normalization,
    identify_file,
    save_yolov8_detector,
    write_detection_dataset,
)
from support.toy_models import save_image

import auditor
from auditor.adapters.runtime.runner import Runner
from auditor.core.errors import DeviceError
from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.demo_data import DETECTOR_PATH
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.predictions import predict_dataset
from auditor.execution.cache import ResultCache
from auditor.execution.executor import LocalExecutor
from auditor.execution.serialization import serialize
from auditor.identification import candidate_scoring
from auditor.identification.identify import ModelOptions, identify_model, open_model

IMAGE_COUNT = 206


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(scope="module")
def detection_dataset(tmp_path_factory):
    return read_dataset(write_detection_dataset(tmp_path_factory.mktemp("boxes"), image_count=IMAGE_COUNT))


@pytest.fixture
def counts(monkeypatch):
    """Counts the calls of `Runner.run` under the key "inferences"."""
    counter = Counter()
    run = Runner.run

    def run_and_count(*arguments, **options):
        counter.update(["inferences"])
        return run(*arguments, **options)

    monkeypatch.setattr(Runner, "run", run_and_count)
    return counter


def predict_with_retained_outputs(identified, dataset, retained_outputs):
    engine = QueryEngine(identified.model)
    return predict_dataset(engine, dataset, identified.class_map, LocalExecutor(), retained_outputs)


def audit_accuracy(model_path, data_path, **options):
    output_directory = model_path.parent / "output"
    record = auditor.audit(model_path, data_path, output_directory, checks="accuracy", progress=False, **options)
    return record.metrics["top1"], [finding.code for finding in record.findings if finding.check == "setup"]


@pytest.mark.parametrize(("family_name", "max_ratio"), [("yolox", 1.15), ("detr with a mask", 1.15), ("paddle", 1.4)])
def test_identification_adds_fraction_of_one_pass(detection_dataset, model_path, counts, family_name, max_ratio):
    DETECTOR_FAMILIES[family_name].save(model_path)

    identified = identify_file(model_path, detection_dataset)
    predict_with_retained_outputs(identified, detection_dataset, identified.retained_outputs)

    assert IMAGE_COUNT <= counts["inferences"] <= max_ratio * IMAGE_COUNT


def test_retained_outputs_give_identical_predictions(scenes):
    dataset = read_dataset(scenes)
    identified = identify_file(DETECTOR_PATH, dataset)

    reused = predict_with_retained_outputs(identified, dataset, identified.retained_outputs)
    recomputed = predict_with_retained_outputs(identified, dataset, None)

    assert identified.retained_outputs
    assert serialize(reused.detector_predictions) == serialize(recomputed.detector_predictions)


def test_repeated_search_reads_predictions_from_cache(model_path, tmp_path, counts):
    DETECTOR_FAMILIES["yolox"].save(model_path)
    dataset = read_dataset(write_detection_dataset(tmp_path / "data"))
    options = ModelOptions(device="cpu")

    run_counts = []

    for _ in range(2):
        counts.clear()
        with contextlib.closing(ResultCache(tmp_path)) as cache:
            identified = identify_model(open_model(model_path, options), options, dataset, cache=cache)
        run_counts.append(counts["inferences"])

    assert identified.recipe.name == "yolox"
    assert run_counts[1] < len(dataset.samples) < run_counts[0]  # Only the trials of recipe matching run again.


@pytest.mark.parametrize(
    ("normalization", "channel_count"),
    [
        pytest.param(Normalization(np.mean(LEVELS), np.std(LEVELS)), 1, id="statistics of the dataset"),
        pytest.param(Normalization(255 * 0.1307, 255 * 0.3081), 3, id="MNIST"),
    ],
)
def test_unlisted_normalization_is_fitted_and_reported(model_path, tmp_path, normalization, channel_count):
    save_level_classifier(model_path, normalization, channel_count=channel_count)

    assert audit_accuracy(model_path, write_level_dataset(tmp_path / "data")) == (1, ["fitted_normalization"])


def test_inverted_polarity_is_found(model_path, tmp_path):
    save_level_classifier(model_path, levels=[255 - level for level in LEVELS], channel_count=1)

    identified = identify_file(model_path, read_dataset(write_level_dataset(tmp_path / "data")), names=LEVEL_NAMES)

    assert identified.recipe.input.invert
    assert not identified.is_preprocessing_suspect


@pytest.mark.parametrize(("spread", "is_suspect"), [(4, False), (30, False), (80, True)])
def test_preprocessing_is_suspect_only_if_nothing_fits(model_path, tmp_path, spread, is_suspect):
    data_path = write_level_dataset(tmp_path / "data", images_per_class=30, spread=spread)
    save_level_classifier(model_path, sharpness=0.001)

    identified = identify_file(model_path, read_dataset(data_path))
    _, codes = audit_accuracy(model_path, data_path)

    assert is_suspect or identified.recipe.input.std == (255, 255, 255)
    assert identified.is_preprocessing_suspect == is_suspect
    assert codes == ["suspect_preprocessing"] * is_suspect


def test_weak_model_with_explicit_names_is_not_blamed_on_their_order(model_path, tmp_path):
    """Class b always gets the prediction c, but the other errors are split, so no permutation explains them."""
    data_path = write_level_dataset(tmp_path / "data", images_per_class=12)
    save_level_classifier(model_path, levels=(40, 145, 80, 146))
    for image_index in range(6):
        (data_path / "c" / f"{image_index}.png").rename(tmp_path / "moved.png")
        (data_path / "d" / f"{image_index}.png").rename(data_path / "c" / f"{image_index}.png")
        (tmp_path / "moved.png").rename(data_path / "d" / f"{image_index}.png")
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('[output]\ndecoder = "classes"')

    _, codes = audit_accuracy(model_path, data_path, recipe=recipe_path, names=LEVEL_NAMES)

    assert "permuted_class_names" not in codes


def test_inverted_binary_model_with_explicit_names_scores_zero(model_path, tmp_path):
    data_path = write_level_dataset(tmp_path / "data", levels=(60, 160))
    save_level_classifier(model_path, levels=(160, 60), channel_count=1)

    assert audit_accuracy(model_path, data_path, names=("a", "b")) == (0, ["permuted_class_names"])


def test_explicit_digit_names_settle_class_order(model_path, tmp_path):
    DETECTOR_FAMILIES["yolox"].save(model_path)
    dataset = read_dataset(write_detection_dataset(tmp_path / "data", names=("1", "2", "3")))
    names = [f"unused {class_index}" for class_index in range(80)]
    names[0], names[16], names[39] = "1", "2", "3"

    identified = identify_file(model_path, dataset, names=names)

    assert np.flatnonzero(identified.class_map.dataset_class_indexes >= 0).tolist() == [0, 16, 39]


def test_underconfident_declared_recipe_has_no_finding(model_path, tmp_path):
    data_path = write_level_dataset(tmp_path / "data", levels=(60, 160), spread=60)
    # Any input with more contrast about the same midpoint would make this model more confident.
    save_level_classifier(model_path, Normalization(110, 255), levels=(60, 160), sharpness=1e-5)
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('[input]\nmean = [110, 110, 110]\n[output]\ndecoder = "classes"')

    assert audit_accuracy(model_path, data_path, recipe=recipe_path)[1] == []


def test_memory_error_in_search_is_device_error(detection_dataset, model_path, monkeypatch):
    def raise_memory_error(path):
        raise MemoryError

    DETECTOR_FAMILIES["yolox"].save(model_path)
    monkeypatch.setattr(candidate_scoring, "read_image", raise_memory_error)

    with pytest.raises(DeviceError):
        identify_file(model_path, detection_dataset)


def test_search_ignores_copies_of_one_misclassified_image(model_path, tmp_path):
    data_path = write_level_dataset(tmp_path / "data")
    for copy_index in range(60):
        (data_path / "a" / f"copy_{copy_index}.png").write_bytes((data_path / "b" / "0.png").read_bytes())

    identified = identify_file(save_level_classifier(model_path), read_dataset(data_path))

    assert identified.candidates[0].images == 41
    assert identified.recipe.input.std == (255, 255, 255)
    assert not identified.is_preprocessing_suspect


@pytest.mark.parametrize(("metadata_names", "is_suspect"), [(None, True), (CLASS_NAMES, False)])
def test_low_accuracy_is_suspect_unless_metadata_confirms_family(model_path, tmp_path, metadata_names, is_suspect):
    dataset = read_dataset(write_detection_dataset(tmp_path / "data", image_count=16))
    for sample in dataset.samples[2:]:
        image = read_image(sample.path)
        save_image(sample.path, np.where(image == BACKGROUND_LEVEL, image, image // 3))

    identified = identify_file(save_yolov8_detector(model_path, names=metadata_names), dataset)

    assert identified.validation_failure is None
    assert identified.is_preprocessing_suspect == is_suspect
