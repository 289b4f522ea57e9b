"""Analytic gradients against central differences, and each fit against an independent reference."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from auditor.remedies.head_training.classifier import ClassifierTrainer
from auditor.remedies.head_training.features import ImageFeatures, LabeledFeatures
from auditor.remedies.head_training.solver import PRIOR_STD, HeadSolver, regularize_variances
from auditor.remedies.losses import (
    compose_with_linear_layer,
    compute_box_loss,
    compute_cross_entropy,
    compute_masked_sigmoid_loss,
    compute_sigmoid_distillation_loss,
    compute_softmax_distillation_loss,
    sum_losses,
)
from auditor.remedies.methods.cam_overlap import DRIFT_WEIGHT, build_overlap_loss
from auditor.remedies.methods.feature_split import FeatureSplit

GENERATOR = np.random.default_rng(0)
IS_PRESENT = GENERATOR.random((60, 2)) < 0.4
HAS_CONTEXT = np.where(IS_PRESENT, GENERATOR.random((60, 2)) < 0.8, GENERATOR.random((60, 2)) < 0.2)
FEATURES = GENERATOR.random((60, 6)) + np.hstack([IS_PRESENT / 4, HAS_CONTEXT]) @ GENERATOR.random((4, 6))
HEAD_WEIGHTS = GENERATOR.normal(size=(6, 2))
TRAINING_SET = LabeledFeatures(FEATURES, (FEATURES - FEATURES.mean(axis=0)) @ HEAD_WEIGHTS, IS_PRESENT)
TARGETS, LOSS_WEIGHTS = GENERATOR.integers(-1, 2, (60, 2)), GENERATOR.random((60, 1))
GRIDS = [GENERATOR.random((cell_count, 6)) for cell_count in (9, 12, 9)]
IS_CORRECT = np.eye(4, dtype=bool)[GENERATOR.integers(4, size=60)] | (GENERATOR.random((60, 4)) < 0.2)
SPLIT = FeatureSplit.from_features(TRAINING_SET, HEAD_WEIGHTS, HAS_CONTEXT, strength=1)


def compute_numerical_gradient(function, origin, step=1e-6):
    offsets = step * np.eye(origin.size).reshape(-1, *origin.shape)
    return np.reshape([function(origin + offset) - function(origin - offset) for offset in offsets], origin.shape) / (
        2 * step
    )


def build_softmax_loss():
    model = SimpleNamespace(is_multi_label=False, decoder=SimpleNamespace(is_binary=False))
    images = list(map(ImageFeatures, FEATURES, np.random.default_rng(1).normal(size=(60, 4)), strict=True))
    return ClassifierTrainer(model, np.array([0, 2]), images).build_loss(images, IS_CORRECT)


SIGMOID_LOSS = functools.partial(compute_masked_sigmoid_loss, targets=TARGETS, weights=LOSS_WEIGHTS)
OVERLAP_LOSS = build_overlap_loss(GRIDS, HEAD_WEIGHTS, [1, 0], 3.0)
DISTILLATION_ARGUMENTS = {"original_logits": FEATURES[:, :4], "is_distilled": np.array([True, False, True, False])}
TARGET_BOXES = np.tile([-1.0, -1, 1, 2], (60, 1))
LOSSES = {
    "sigmoid distillation": (functools.partial(compute_sigmoid_distillation_loss, **DISTILLATION_ARGUMENTS), (60, 4)),
    "softmax distillation": (functools.partial(compute_softmax_distillation_loss, **DISTILLATION_ARGUMENTS), (60, 4)),
    "box": (functools.partial(compute_box_loss, targets_xyxy=TARGET_BOXES, weights=LOSS_WEIGHTS[:, 0]), (60, 4)),
    "masked sigmoid": (SIGMOID_LOSS, (60, 2)),
    "softmax": (functools.partial(compute_cross_entropy, is_correct=IS_CORRECT), (60, 4)),
    "linear layer": (compose_with_linear_layer(FEATURES, TRAINING_SET.logits, SIGMOID_LOSS), (7, 2)),
    "softmax with frozen classes": (build_softmax_loss(), (7, 2)),
    "overlap": (OVERLAP_LOSS, (7, 2)),
    "overlap and sigmoid": (sum_losses(OVERLAP_LOSS, TRAINING_SET.baseline_loss), (7, 2)),
    "split": (SPLIT.build_loss(np.array([-2.0, -0.5])), (7, 2)),
    "prior": (
        functools.partial(
            HeadSolver(FEATURES, TRAINING_SET.probabilities).compute_objective, TRAINING_SET.baseline_loss
        ),
        (7, 2),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_matches_finite_differences(name):
    loss, shape = LOSSES[name]
    origin = np.random.default_rng(2).normal(size=shape) / 2
    expected = compute_numerical_gradient(lambda point: loss(point)[0], origin)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(loss(origin)[1], expected, rtol=1e-5, atol=1e-6)


def test_masked_loss_matches_formula_with_extreme_logits():
    value, gradient = compute_masked_sigmoid_loss(np.array([2.0, 2.0, 2.0, -900.0]), np.array([1, -1, 0, 1]))
    assert value == pytest.approx(np.log(1 + np.exp(-2)) + np.log(1 + np.exp(2)) + 900)
    assert gradient[2:].tolist() == [0, -1]


def test_overlap_loss_matches_formula():
    delta, expected = np.random.default_rng(3).normal(size=(7, 2)), 0
    for grid in GRIDS:
        new, old = (
            (raw - raw.min(0)) / np.ptp(raw, axis=0)
            for raw in (grid @ (HEAD_WEIGHTS + delta[:-1]), grid @ HEAD_WEIGHTS)
        )
        expected += 3 * (np.mean(new[:, 0] * new[:, 1]) + DRIFT_WEIGHT * np.abs(new - old).mean(axis=0).sum())
    assert OVERLAP_LOSS(delta)[0] == pytest.approx(expected, rel=0.01)


def test_overlap_loss_is_zero_for_constant_map():
    value, gradient = build_overlap_loss([np.ones((4, 6))], HEAD_WEIGHTS, [0, 1], 1.0)(np.zeros((7, 2)))
    assert value == 0
    assert not gradient.any()


def test_solver_matches_scikit_learn_logistic_regression():
    """The solver's sketch of 1,000 rows weights 40 rows equally."""
    features, is_present = FEATURES[:40], IS_PRESENT[:40, :1]
    images = LabeledFeatures(features, np.zeros((40, 1)), is_present)
    design = (features - features.mean(axis=0)) / np.sqrt(6 * regularize_variances(features.var(axis=0)))
    design = np.column_stack([design, np.ones(40)]) * PRIOR_STD
    reference = LogisticRegression(fit_intercept=False, tol=1e-10).fit(design, is_present[:, 0])
    actual_logits = images.compute_logits(HeadSolver(features, images.probabilities).fit_delta(images.baseline_loss))
    np.testing.assert_allclose(actual_logits[:, 0], reference.decision_function(design), atol=0.01)


def compute_reference_loss(delta, frozen_delta):
    """Exclusive images score W_o x_o + W_s m + b, where W_s comes from `frozen_delta` and so gets no gradient."""
    total = 0
    for column in range(2):
        is_exclusive = IS_PRESENT[:, column] & ~HAS_CONTEXT[:, column]
        design = np.column_stack([np.ones(60), IS_PRESENT[:, column], HAS_CONTEXT[:, column]])
        intercept = np.linalg.lstsq(design, FEATURES, rcond=None)[0][0]
        context = np.outer(
            (FEATURES - intercept) @ SPLIT.context_probes[:, column], SPLIT.context_directions[:, column]
        )
        weights, frozen_weights = (
            HEAD_WEIGHTS[:, column] + delta[:-1, column],
            HEAD_WEIGHTS[:, column] + frozen_delta[:-1, column],
        )
        logits = TRAINING_SET.logits[:, column] + FEATURES @ delta[:-1, column] + delta[-1, column]
        logits = np.where(
            is_exclusive, logits - context @ weights + context[~is_exclusive].mean(axis=0) @ frozen_weights, logits
        )
        alpha = max(3, np.sqrt((IS_PRESENT[:, column] & HAS_CONTEXT[:, column]).sum() / is_exclusive.sum()))
        total += np.sum(
            np.where(is_exclusive, alpha, 1) * np.log1p(np.exp(np.where(IS_PRESENT[:, column], -logits, logits)))
        )
    return total


def test_feature_split_converges_to_zero_stopped_gradient():
    solver = HeadSolver(FEATURES, TRAINING_SET.probabilities)
    delta = SPLIT.fit_delta(solver)
    stopped_gradient = compute_numerical_gradient(lambda point: compute_reference_loss(point, delta), delta)
    np.testing.assert_allclose(
        SPLIT.build_loss(SPLIT.compute_stopped_gradient(delta))(delta)[1], stopped_gradient, atol=1e-5
    )
    assert (
        np.abs(
            compute_numerical_gradient(lambda point: compute_reference_loss(point, point), delta) - stopped_gradient
        ).max()
        > 0.1
    )
    np.testing.assert_allclose(
        solver.fit_delta(SPLIT.build_loss(SPLIT.compute_stopped_gradient(delta))), delta, atol=0.03
    )


def test_context_probe_is_orthogonal_to_subject_direction():
    subject, context = np.array([1.0, 1, 0, 0, 0, 0]), np.array([0.0, 2, 2, 2, 0, 0])
    features = 5 + IS_PRESENT[:, :1] * subject + HAS_CONTEXT[:, :1] * context
    split = FeatureSplit.from_features(
        LabeledFeatures(features, TRAINING_SET.logits[:, :1], IS_PRESENT[:, :1]),
        HEAD_WEIGHTS[:, :1],
        HAS_CONTEXT[:, :1],
        1,
    )
    np.testing.assert_allclose(split.context_directions[:, 0], context, atol=1e-9)
    np.testing.assert_allclose([subject, context] @ split.context_probes[:, 0], [0, 1], atol=1e-9)


@pytest.mark.parametrize("compute_loss", [compute_sigmoid_distillation_loss, compute_softmax_distillation_loss])
def test_distillation_has_zero_gradient_at_original_logits(compute_loss):
    np.testing.assert_allclose(compute_loss(FEATURES[:, :4], **DISTILLATION_ARGUMENTS).gradient, 0, atol=1e-12)
