"""Every built-in recipe, on a model whose predictions are known by construction."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from support.model_families import (
    CAFFE_NORMALIZATION,
    CLASS_NAMES,
    CLASS_SCORES,
    DETECTOR_FAMILIES,
    SIGNED_NORMALIZATION,
    UNIT_NORMALIZATION,
    draw_rectangles,
    draw_square,
    identify_file,
    save_classifier,
    write_classification_dataset,
    write_detection_dataset,
)
from support.toy_models import make_solid_image

from auditor.adapters.recipe_io import load_builtin_recipes
from auditor.core.geometry import compute_areas
from auditor.datasets import read_dataset
from auditor.identification.errors import AmbiguousRecipeError, UnknownLayoutError

METADATA_NAMES = str(dict(enumerate(CLASS_NAMES)))
SECOND_CLASS_LOGITS = np.array([-4, 4, -4])


def apply_softmax(logits):
    return logits.Softmax()


def apply_sigmoid(logits):
    return logits.Sigmoid()


CLASSIFIER_CASES = {
    "logits": ("imagenet", {}),
    "probabilities": ("imagenet", {"transform_logits": apply_softmax}),
    "log probabilities": ("imagenet", {"transform_logits": lambda logits: logits.LogSoftmax()}),
    "decomposed softmax": ("imagenet", {"transform_logits": lambda logits: logits.Exp() / logits.Exp().ReduceSum([1])}),
    "keras": (
        "imagenet",
        {"normalization": SIGNED_NORMALIZATION, "is_channels_last": True, "transform_logits": apply_softmax},
    ),
    "caffe in half precision": (
        "imagenet",
        {
            "normalization": CAFFE_NORMALIZATION,
            "is_bgr": True,
            "dtype": "float16",
            "transform_logits": lambda logits: logits.Softmax().Unsqueeze([2, 3]).cast("float16"),
        },
    ),
    "sigmoids": ("imagenet-multilabel", {"transform_logits": apply_sigmoid}),
    "yolov5": ("yolov5-cls", {"metadata": {"stride": "32", "names": METADATA_NAMES}}),
    "yolov8": (
        "yolov8-cls",
        {
            "normalization": UNIT_NORMALIZATION,
            "metadata": {"task": "classify", "names": METADATA_NAMES},
            "transform_logits": apply_softmax,
        },
    ),
}
"""The expected recipe, and the arguments of `save_classifier`."""


@pytest.fixture(scope="module")
def datasets_by_class_count(tmp_path_factory):
    return {
        len(names): read_dataset(write_detection_dataset(tmp_path_factory.mktemp("boxes"), names, 4))
        for names in (("face",), CLASS_NAMES)
    }


@pytest.fixture(scope="module", params=DETECTOR_FAMILIES)
def family(request):
    return DETECTOR_FAMILIES[request.param]


@pytest.fixture(scope="module")
def model_path(family, tmp_path_factory):
    return family.save(tmp_path_factory.mktemp("family") / "model.onnx")


def assert_detects_rectangles(model, class_indexes):
    example = draw_rectangles(99, range(len(class_indexes)))
    detections = model.detect_objects(example.image)
    assert detections.labels.tolist() == list(class_indexes)
    assert detections.boxes_xyxy == pytest.approx(example.boxes_xyxy, abs=1.5)
    assert detections.scores == pytest.approx(CLASS_SCORES[: len(class_indexes)], abs=1e-3)
    assert detections.geometry is model.geometry
    assert detections.get_shapes().compute_bounding_boxes() == pytest.approx(example.boxes_xyxy, abs=2)
    assert detections.get_shapes().compute_areas() == pytest.approx(compute_areas(example.boxes_xyxy), rel=0.08)


def test_fixtures_cover_every_builtin_recipe():
    detector_recipes = {family.recipe for family in DETECTOR_FAMILIES.values()}
    classifier_recipes = {recipe_name for recipe_name, _ in CLASSIFIER_CASES.values()}

    assert detector_recipes | classifier_recipes == set(load_builtin_recipes())


def test_declared_recipe_decodes_rectangles_and_blank_image(family, model_path):
    model = identify_file(model_path, recipe=family.recipe).model

    assert_detects_rectangles(model, family.class_indexes)
    assert len(model.detect_objects(make_solid_image(128, 256))) == 0


def test_identification_with_labels_selects_recipe_and_class_order(family, model_path, datasets_by_class_count):
    dataset = datasets_by_class_count[len(family.class_indexes)]
    if load_builtin_recipes()[family.recipe].tried == "never":
        with pytest.raises(UnknownLayoutError) as raised:
            identify_file(model_path, dataset)
        assert family.recipe in raised.value.cause
        assert "anchors = " in raised.value.fix
        return

    identified = identify_file(model_path, dataset)

    assert identified.model.recipe.name == family.recipe
    assert identified.selection_method == "measured"
    assert_detects_rectangles(identified.model, family.class_indexes)
    assert [identified.model.get_class_name(index) for index in family.class_indexes] == list(dataset.class_names)


def test_identification_without_labels_recognizes_family_or_raises(family, model_path):
    if not family.is_recognizable:
        with pytest.raises((AmbiguousRecipeError, UnknownLayoutError)) as raised:
            identify_file(model_path)
        assert family.recipe in raised.value.fix
        assert "[input]" in raised.value.fix
        return

    identified = identify_file(model_path)

    assert identified.model.recipe.name == family.recipe
    assert identified.selection_method == "unverified"


@pytest.mark.parametrize(("recipe_name", "options"), CLASSIFIER_CASES.values(), ids=CLASSIFIER_CASES)
def test_classifier_recipe_decodes_probabilities(tmp_path, recipe_name, options):
    model_path = save_classifier(tmp_path / "model.onnx", **options)
    dataset = read_dataset(write_classification_dataset(tmp_path / "data", images_per_class=3))

    model = identify_file(model_path, dataset, names=None if "metadata" in options else CLASS_NAMES).model

    activate = expit if model.is_multi_label else softmax
    assert model.recipe.name == recipe_name
    assert model.class_names == CLASS_NAMES
    assert model.classify_image(draw_square(1)) == pytest.approx(activate(SECOND_CLASS_LOGITS), abs=1e-3)


@pytest.mark.parametrize("transform_logits", [None, apply_sigmoid])
def test_single_column_decodes_as_second_of_two_classes(tmp_path, transform_logits):
    model_path = save_classifier(tmp_path / "model.onnx", transform_logits, class_indexes=(1, 0, 2), class_count=1)
    dataset = read_dataset(write_classification_dataset(tmp_path / "data", ("cat", "dog")))

    model = identify_file(model_path, dataset).model

    assert model.class_names == ("cat", "dog")
    assert model.classify_image(draw_square(1)) == pytest.approx(expit([-4, 4]), abs=1e-6)


@pytest.mark.parametrize("background_count", [0, 1])
def test_imagenet_classes_match_with_or_without_background_column(tmp_path, background_count):
    class_indexes = np.array([1, 130, 954]) + background_count
    names = ("goldfish", "n02007558", "Banana")
    model_path = save_classifier(tmp_path / "model.onnx", None, class_indexes, 1000 + background_count)
    dataset = read_dataset(write_classification_dataset(tmp_path / "data", names, 3))

    class_map = identify_file(model_path, dataset).class_map

    assert [dataset.class_names[index] for index in class_map.map_class_indexes(class_indexes)] == list(names)


def test_logits_decode_as_multi_label_if_images_have_several_classes(tmp_path):
    class_sets = [(0,), (1,), (2,), (0, 2)]
    annotation_path = write_detection_dataset(
        tmp_path / "data", image_count=24, select_classes=lambda image_index: class_sets[image_index % 4]
    )

    model = identify_file(save_classifier(tmp_path / "model.onnx"), read_dataset(annotation_path)).model

    assert model.classify_image(draw_rectangles(99, (0, 1)).image) == pytest.approx(expit([4, 4, -4]))
