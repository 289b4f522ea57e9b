"""Losses, each with its gradient. The refit of the last layer and fine-tuning share them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.core.arrays import Array, Bools, Floats

_BOX_WEIGHT = 2
_HUBER_DELTA = 0.1
"""As a fraction of the box's side."""


class LossValue(NamedTuple):
    value: float
    gradient: Floats
    """With respect to the loss's argument."""


Loss = Callable[[Floats], LossValue]


def to_signs(is_present: Bools) -> Array:
    """Return targets of 1 and -1."""
    return np.where(is_present, 1, -1).astype(np.int8)


def compute_masked_sigmoid_loss(logits: Floats, targets: Array, weights: Floats | float = 1.0) -> LossValue:
    """Return the weighted sum of log(1 + exp(-t z)) over the targets t that are 1 or -1. A target of 0 is ignored."""
    margins = -targets * logits
    masked_weights = weights * np.abs(targets)
    terms = np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))
    gradient = -targets * masked_weights * apply_activation(margins, "sigmoid")
    return LossValue(float(np.sum(masked_weights * terms, dtype=np.float64)), gradient)


def compute_cross_entropy(logits: Floats, is_correct: Bools) -> LossValue:
    """Return the sum of -log P(any correct class) under a softmax. Every row needs a correct class."""
    correct_logits = np.where(is_correct, logits, -np.inf)
    terms = np.logaddexp.reduce(logits, axis=1) - np.logaddexp.reduce(correct_logits, axis=1)
    gradient = apply_activation(logits, "softmax") - apply_activation(correct_logits, "softmax")
    return LossValue(float(terms.sum(dtype=np.float64)), gradient)


def compute_sigmoid_distillation_loss(logits: Floats, original_logits: Floats, is_distilled: Bools) -> LossValue:
    """Return the binary cross-entropy against the original's probabilities, over the classes in `is_distilled`."""
    soft_targets = apply_activation(original_logits, "sigmoid")
    terms = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - soft_targets * logits
    gradient = (apply_activation(logits, "sigmoid") - soft_targets) * is_distilled
    return LossValue(float(np.sum(terms, where=is_distilled, dtype=np.float64)), gradient)


def compute_softmax_distillation_loss(logits: Floats, original_logits: Floats, is_distilled: Bools) -> LossValue:
    """Return the cross-entropy against the original's softmax, with the classes outside `is_distilled` merged into one.

    The merged classes can then trade probability among themselves at no cost.
    """
    soft_targets = apply_activation(original_logits, "softmax")
    merged_targets = soft_targets.sum(axis=1, where=~is_distilled, keepdims=True)
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    merged_log_probabilities = np.logaddexp.reduce(log_probabilities[:, ~is_distilled], axis=1, keepdims=True)
    value = -np.sum(soft_targets * np.where(is_distilled, log_probabilities, merged_log_probabilities))
    merged_fractions = apply_activation(np.where(is_distilled, -np.inf, logits), "softmax")
    targets = np.where(is_distilled, soft_targets, merged_targets * merged_fractions)
    return LossValue(float(value), np.exp(log_probabilities) - targets)


def compute_box_loss(boxes_xyxy: Floats, targets_xyxy: Floats, weights: Floats) -> LossValue:
    """Return the weighted smooth L1 distance between corners, in units of the target's sides. Boxes are `[..., 4]`."""
    sides = np.tile(np.maximum(targets_xyxy[..., 2:] - targets_xyxy[..., :2], 1), 2)
    errors = (boxes_xyxy - targets_xyxy) / sides
    slopes = np.clip(errors / _HUBER_DELTA, -1, 1)
    corner_weights = _BOX_WEIGHT * weights[..., None]
    value = np.sum(corner_weights * slopes * (errors - _HUBER_DELTA * slopes / 2))
    return LossValue(float(value), corner_weights * slopes / sides)


def compose_with_linear_layer(features: Floats, logits: Floats, logit_loss: Loss) -> Loss:
    """Return `logit_loss` as a function of a layer's delta: `[feature_count + 1, class_count]`, with the bias last."""

    def compute_loss(delta: Floats) -> LossValue:
        delta = delta.astype(features.dtype)
        value, logit_gradient = logit_loss(logits + features @ delta[:-1] + delta[-1])
        logit_gradient = logit_gradient.astype(features.dtype)
        return LossValue(value, np.vstack([features.T @ logit_gradient, logit_gradient.sum(axis=0)]))

    return compute_loss


def sum_losses(*losses: Loss) -> Loss:
    def compute_loss(delta: Floats) -> LossValue:
        values, gradients = zip(*(loss(delta) for loss in losses), strict=True)
        return LossValue(sum(values), np.sum(gradients, axis=0))

    return compute_loss
