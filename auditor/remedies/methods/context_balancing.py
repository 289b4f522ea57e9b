"""Removes the correlation between a subject and its context from fine-tuning's batches and initial weights.

A network memorizes the few images that show one without the other before it stops relying on the context. So the
reliance is first removed by a fit with too few parameters to memorize them.
"""

from collections.abc import Sequence

import numpy as np

from auditor.adapters.graph.weights import WeightDelta
from auditor.checks.co_occurrence import ClassPair
from auditor.core.arrays import Bools, Floats, Ints
from auditor.interventions.subject_probe import to_log_odds
from auditor.remedies.base import RemedyInputs
from auditor.remedies.head_training.solver import HeadSolver
from auditor.remedies.losses import compose_with_linear_layer, compute_masked_sigmoid_loss, to_signs

MAX_SAMPLING_WEIGHT = 30
LOGIT_OFFSET = 0.5
_MIN_PROBABILITY = 1e-6


def compute_sampling_weights(class_presence: Bools, pairs: Sequence[ClassPair]) -> Floats:
    """Return a weight for each image, so that a pair's classes are each drawn alone as often as together."""
    weights = np.ones(len(class_presence))
    for pair in pairs:
        has_subject, has_context = class_presence[:, list(pair)].T
        for is_alone in (has_subject & ~has_context, has_context & ~has_subject):
            ratio = (has_subject & has_context).sum() / max(is_alone.sum(), 1)
            weights[is_alone] = np.maximum(weights[is_alone], min(ratio, MAX_SAMPLING_WEIGHT))
    return weights


def compute_logit_offsets(class_presence: Bools, pairs: Sequence[ClassPair], class_index: int) -> Floats:
    """Return each image's offset to the class's logit in training: positive if it has a class paired with that one.

    The model then needs a larger margin where the context misleads, as in logit adjustment.
    """
    return np.where(
        class_presence[:, _list_paired_classes(pairs, class_index)].any(axis=1), LOGIT_OFFSET, -LOGIT_OFFSET
    )


def fit_logit_correction(logits: Floats, is_present: Bools, image_weights: Floats) -> Floats:
    """Return the coefficients of the columns of `logits`, and last a constant, to add to its first column.

    They are those of a weighted logistic regression of `is_present`.
    """
    weights, class_logits, targets = image_weights[:, None], logits[:, :1], to_signs(is_present[:, None])
    loss = compose_with_linear_layer(
        logits, class_logits, lambda corrected: compute_masked_sigmoid_loss(corrected, targets, weights)
    )
    return HeadSolver(logits, np.full(class_logits.shape, 0.5), weights).fit_delta(loss)[:, 0]


def fit_initial_delta(inputs: RemedyInputs, pairs: Sequence[ClassPair], class_indexes: Ints) -> WeightDelta:
    """Return the change to the last layer that corrects each class's logit by the logits of the classes paired with it.

    Args:
        inputs: The training set.
        pairs: Its subjects and contexts. A context that the model lacks corrects nothing.
        class_indexes: The dataset's classes to correct.
    """
    presence = inputs.evaluation.class_presence
    image_weights = compute_sampling_weights(presence, pairs)
    logits = to_log_odds(inputs.evaluation.image_scores.astype(np.float64).clip(min=_MIN_PROBABILITY))
    matrix = inputs.head.branches[0].matrix
    activations = inputs.head.compute_activations(inputs.training.require_image(0).read())
    constants = activations.logits[0] - matrix @ activations.extract_features(np.zeros(1, np.int64))[0]
    matrix_deltas, bias_deltas = [], []
    for class_index in class_indexes.tolist():
        paired_indexes = inputs.trainable_classes.keys() & _list_paired_classes(pairs, class_index)
        columns = np.array([class_index, *sorted(paired_indexes)])
        coefficients = fit_logit_correction(logits[:, columns], presence[:, class_index], image_weights)
        rows = inputs.get_model_classes(columns)
        matrix_deltas.append(coefficients[:-1] @ matrix[rows])
        bias_deltas.append(coefficients[:-1] @ constants[rows] + coefficients[-1])
    return WeightDelta(0, inputs.get_model_classes(class_indexes), np.transpose(matrix_deltas), np.array(bias_deltas))


def _list_paired_classes(pairs: Sequence[ClassPair], class_index: int) -> list[int]:
    return [index for pair in pairs if class_index in pair for index in pair if index != class_index]
