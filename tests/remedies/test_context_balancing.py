"""The sampling, the initial weights and the validation metric that balance a subject and its context."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from auditor.checks.co_occurrence import ClassPair
from auditor.remedies.fine_tuning.sampling import augment_image, build_image_order
from auditor.remedies.methods.context_balancing import compute_sampling_weights, fit_logit_correction
from auditor.remedies.methods.context_pairs import compute_pair_ap

PAIR = ClassPair(0, 1)
GROUPS = np.repeat(np.arange(4), (90, 5, 10, 195))
PRESENCE = np.array([[1, 1], [1, 0], [0, 1], [0, 0]], bool)[GROUPS]


def test_each_class_is_drawn_alone_as_often_as_with_the_other():
    order = build_image_order(compute_sampling_weights(PRESENCE, [PAIR]), 3000, seed=0)
    assert np.bincount(GROUPS[order]) / len(order) == pytest.approx(np.array([90, 90, 90, 195]) / 465, abs=0.004)


def test_equal_weights_draw_each_image_once_in_each_epoch():
    epochs = build_image_order(np.ones(7), 20, seed=0).reshape(3, 7)
    assert np.sort(epochs).tolist() == [list(range(7))] * 3


def test_augmentation_shifts_and_flips():
    pixels = np.zeros((20, 40, 3), np.uint8)
    pixels[10, 5] = 255
    generator = np.random.default_rng(0)
    positions = {tuple(np.argwhere(augment_image(pixels, generator)[..., 0])[0]) for _ in range(600)}
    assert positions == {(y, x) for y in range(8, 13) for x in (*range(3, 8), *range(32, 37))}


def test_logit_correction_matches_weighted_logistic_regression():
    logits = PRESENCE @ [[2.0, 0], [2, 4]] - 2 + np.random.default_rng(0).normal(size=PRESENCE.shape)
    weights = compute_sampling_weights(PRESENCE, [PAIR])
    expected = LogisticRegression().fit(logits, PRESENCE[:, 0], weights)

    actual = fit_logit_correction(logits, PRESENCE[:, 0], weights)

    assert actual + np.array([1, 0, 0]) == pytest.approx([*expected.coef_[0], *expected.intercept_], abs=0.1)
    assert actual[1] < -0.3


def test_balanced_ap_weights_negatives_with_context_to_its_overall_rate():
    scores = PRESENCE @ [1.0, 2] + np.random.default_rng(0).normal(size=len(PRESENCE))
    is_ranked = GROUPS != 1
    weights = np.where(GROUPS == 2, 10, 1)  # a third of the images have the context, and so do 100 of 295 negatives
    expected = average_precision_score(PRESENCE[is_ranked, 0], scores[is_ranked], sample_weight=weights[is_ranked])

    _, actual = compute_pair_ap(scores, PRESENCE, PAIR, np.ones((len(scores), 1), np.uint8), is_balanced=True)

    assert actual[0] == pytest.approx(expected)
