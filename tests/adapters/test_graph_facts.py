"""Graph facts and final activations, on graphs in which they are planted."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from support.model_families import identify_file
from support.toy_models import make_solid_image, save_model

from auditor.adapters.graph_facts import GraphFacts
from auditor.adapters.model_file import ModelFile
from auditor.adapters.recipe import ClassificationDecoderConfig, Recipe
from auditor.adapters.recipe_matching import RecipeMatcher
from auditor.core.assumptions import Aspect, Source
from auditor.identification.identify import ModelOptions, identify_model, open_model

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
WEIGHTS = np.array([[20.0, 18.0], [-10.0, -9.0], [-10.0, -9.0]])
CONSTANTS = {
    "weights": WEIGHTS,
    "mean": IMAGENET_MEAN.reshape(3, 1, 1),
    "std": IMAGENET_STD.reshape(3, 1, 1),
    "pixel_max": 255.0,
    "pixel_scale": 1 / 255,
    "half": 0.5,
    "one": 1.0,
    "zero": 0.0,
    "floor": 0.25,
    "iou": 0.45,
    "averaging": np.full((2, 1), 0.5),
    "enabled": True,
    "disabled": False,
    **{f"index_{value}": [value] for value in (0, 1, 2, 50, 300)},
    "unlimited": [2**63 - 1],
}


def save_classifier_graph(path, before="scaled = Identity(image)", after="scores = Identity(logits)"):
    text = f"""classifier (float[N,3,8,8] image) => (float[N,C] scores) {{
        {before}
        means = GlobalAveragePool(scaled)
        pooled = Flatten(means)
        logits = MatMul(pooled, weights)
        {after}
    }}"""
    return save_model(path, text, **CONSTANTS)


@pytest.mark.parametrize(
    ("nodes", "expected_mean", "expected_std", "expected_recipe_std"),
    [
        ("scaled = Div(image, pixel_max)", [0] * 3, [255] * 3, 1),
        ("scaled = Mul(pixel_scale, image)", [0] * 3, [255] * 3, 1),
        ("centered = Sub(image, mean) scaled = Div(centered, std)", IMAGENET_MEAN, IMAGENET_STD, 255),
        (
            "unit = Div(image, pixel_max) centered = Sub(unit, mean) scaled = Div(centered, std)",
            255 * IMAGENET_MEAN,
            255 * IMAGENET_STD,
            1,
        ),
    ],
)
def test_builtin_normalization_determines_input_range(
    tmp_path, nodes, expected_mean, expected_std, expected_recipe_std
):
    path = save_classifier_graph(tmp_path / "model.onnx", before=nodes)

    match = RecipeMatcher(open_model(path, ModelOptions(device="cpu"))).match_builtin_recipes()[0]

    normalization = match.model.file.graph_facts.input_normalization
    assert normalization.mean == pytest.approx(expected_mean, rel=1e-5)
    assert normalization.std == pytest.approx(expected_std, rel=1e-5)
    assert match.model.recipe.input.mean == (0, 0, 0)
    assert match.model.recipe.input.std == (expected_recipe_std,) * 3
    assert match.sources[Aspect.NORMALIZATION] is Source.GRAPH


@pytest.mark.parametrize(
    ("nodes", "expected_operators"),
    [
        ("scores = Identity(logits)", ()),
        ("scores = Dropout(logits)", ()),
        ("scores = Dropout(logits, half, disabled)", ()),
        ("scores = Dropout(logits, zero, enabled)", ()),
        ("scores = Identity(logits) unused = RandomNormalLike(logits)", ()),
        ("scores = Dropout(logits, half, enabled)", ("Dropout",)),
        ("noise = RandomNormalLike(logits) scores = Add(logits, noise)", ("RandomNormalLike",)),
        (
            "scores = If(enabled) <then_branch = then_graph () => (float[N,C] dropped) "
            "{ dropped = Dropout(logits, half, enabled) }, "
            "else_branch = else_graph () => (float[N,C] copied) { copied = Identity(logits) }>",
            ("Dropout",),
        ),
    ],
)
def test_only_active_random_operators_are_reported(tmp_path, nodes, expected_operators):
    file = ModelFile.from_path(save_classifier_graph(tmp_path / "model.onnx", after=nodes))

    assert file.graph_facts == GraphFacts(random_operators=expected_operators)


def test_training_mode_batch_normalization_disables_batching(tmp_path):
    nodes = """vector = Squeeze(std)
        scaled, running_mean, running_variance =
            BatchNormalization<training_mode=1>(image, vector, vector, vector, vector)"""

    model = identify_file(save_classifier_graph(tmp_path / "model.onnx", before=nodes), recipe="imagenet").model

    assert model.file.graph_facts.uses_batch_statistics
    assert not model.may_batch


MASK_NODES = "nonzero = NonZero(mask) kept = Gather(all_scores, nonzero)"


@pytest.mark.parametrize(
    ("nodes", "expected_facts"),
    [
        pytest.param(
            "rows = NonMaxSuppression(boxes, all_scores, index_50, iou, floor)",
            GraphFacts(score_floor=0.25, nms_iou=0.45, detection_limit=50),
            id="NMS inputs",
        ),
        pytest.param(
            f"""mask = Greater(all_scores, floor) {MASK_NODES}
            triples = NonMaxSuppression(boxes, kept, unlimited, iou)
            indexes = Gather<axis=1>(triples, index_2)
            rows = Slice(indexes, index_0, index_300, index_0)""",
            GraphFacts(score_floor=0.25, nms_iou=0.45, detection_limit=300),
            id="PyTorch mask and slice",
        ),
        pytest.param(
            """negated = Neg(all_scores) negated_floor = Constant<value_float=-0.25>()
            mask = Less(negated, negated_floor) rows = Compress(all_scores, mask)""",
            GraphFacts(score_floor=0.25),
            id="mask without NMS",
        ),
        pytest.param(
            f"""widths = Sub(boxes, boxes) mask = Greater(widths, floor) {MASK_NODES}
            rows = NonMaxSuppression(boxes, kept, unlimited, iou)""",
            GraphFacts(nms_iou=0.45),
            id="minimum box size",
        ),
        pytest.param(
            """proposals = NonMaxSuppression(boxes, all_scores, index_50, half, floor)
            features = Gather(all_scores, proposals) refined = Softmax(features)
            rows = NonMaxSuppression(boxes, refined, unlimited, iou)""",
            GraphFacts(nms_iou=0.45),
            id="first stage",
        ),
        pytest.param(
            """queries, query_indexes = TopK(all_scores, index_50) refined = MatMul(queries, weights)
            rows, row_indexes = TopK(refined, index_300)""",
            GraphFacts(detection_limit=300),
            id="final TopK",
        ),
    ],
)
def test_frozen_postprocessing_is_read_from_graph(tmp_path, nodes, expected_facts):
    text = f"detector (float[1,N,4] boxes, float[1,1,N] all_scores) => (float[K,3] rows) {{ {nodes} }}"

    assert ModelFile.from_path(save_model(tmp_path / "model.onnx", text, **CONSTANTS)).graph_facts == expected_facts


@pytest.mark.parametrize("example_color", [(255, 0, 0), (0, 0, 0), (8, 2, 2)])
@pytest.mark.parametrize(
    ("nodes", "compute_expected"),
    [
        pytest.param("scores = Identity(logits)", softmax, id="logits"),
        pytest.param("scores = Mul(logits, pixel_scale)", lambda logits: softmax(logits / 255), id="small logits"),
        pytest.param(
            "members = Sigmoid(logits) scores = MatMul(members, averaging)",
            lambda logits: [1 - expit(logits).mean(), expit(logits).mean()],
            id="weighted ensemble",
        ),
        pytest.param(
            "first = Softmax(logits) halved = Mul(logits, half) second = Softmax(halved) scores = Mean(first, second)",
            lambda logits: (softmax(logits) + softmax(logits / 2)) / 2,
            id="mean of softmaxes",
        ),
        pytest.param("both = Softmax(logits) scores = Gather<axis=1>(both, index_1)", softmax, id="one softmax column"),
        pytest.param(
            """logit = MatMul(logits, averaging) positive = Sigmoid(logit) negative = Sub(one, positive)
            scores = Concat<axis=1>(negative, positive)""",
            lambda logits: [1 - expit(logits.mean()), expit(logits.mean())],
            id="complement",
        ),
        pytest.param(
            """logit = MatMul(logits, averaging) negated = Neg(logit) power = Exp(negated) total = Add(power, one)
            scores = Reciprocal(total)""",
            lambda logits: [1 - expit(logits.mean()), expit(logits.mean())],
            id="decomposed sigmoid",
        ),
        pytest.param(
            "hidden = Sigmoid(pooled) scores = MatMul(hidden, weights)",
            lambda logits: softmax(expit(np.array([51, 17, 17]) / 255) @ WEIGHTS),
            id="hidden sigmoid",
        ),
    ],
)
def test_activation_is_applied_once_whatever_the_example_images(tmp_path, nodes, compute_expected, example_color):
    options = ModelOptions(recipe=Recipe(name="unit", output=ClassificationDecoderConfig()), device="cpu")
    runner = open_model(save_classifier_graph(tmp_path / "model.onnx", after=nodes), options)
    black_image = make_solid_image(8, 8, 0)

    model = identify_model(runner, options, example_images=[black_image + np.uint8(example_color)]).model

    color = np.uint8([51, 17, 17])
    assert model.classify_image(black_image + color) == pytest.approx(compute_expected(color / 255 @ WEIGHTS), abs=1e-5)
