"""The posterior probability that a label is wrong, given a classifier's scores.

The true class is modeled as a draw from the scores, and the given label as that class after a noise
process. The calibration and the noise rates are fitted together by maximum likelihood, so that overconfidence is not
mistaken for noise.
"""

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints

_MIN_PROBABILITY = 1e-30
_MIN_BINARY_PROBABILITY = 1e-7
_MAX_FITTED_VALUE_COUNT = 1_000_000
_LOG_SCALE_BOUNDS = (-2.0, 1.5)
_LOG_RATE_BOUNDS = (-10.0, -0.7)
_INITIAL_LOG_RATE = -3.0
_MIN_CONFIDENT_PROBABILITY = 0.8
_PAIR_SIGNIFICANCE_LEVEL = 0.5
"""Lenient, because a pair that is selected by chance gets a fitted rate close to the shared one."""
_ROUND_COUNT = 3
_EM_STEP_COUNT = 5


def compute_single_label_error_probabilities(probabilities: Floats, labels: Ints) -> Floats:
    """Return `[images]`: the probability that each label is wrong.

    All pairs of classes share one noise rate, except those that are confused significantly more often.

    Args:
        probabilities: `[images, classes]`. Rows are normalized, so the true class is assumed to have a column.
        labels: `[images]`: the given class indexes.
    """
    from scipy.optimize import minimize

    # Classes without a label share one column, which bounds the transition matrix by the size of `probabilities`.
    class_indexes, labels = np.unique(labels, return_inverse=True)
    unlabeled_probabilities = np.delete(probabilities, class_indexes, axis=1).sum(axis=1)
    columns = np.column_stack([probabilities[:, class_indexes], unlabeled_probabilities])
    log_probabilities = np.log(np.maximum(columns, _MIN_PROBABILITY))
    fitted_count = max(_MAX_FITTED_VALUE_COUNT // columns.shape[1], 1)
    fitted_rows = np.random.default_rng(0).permutation(len(labels))[:fitted_count]
    fitted_log_probabilities = log_probabilities[fitted_rows].astype(np.float64)
    pair_rates: Floats = np.zeros((columns.shape[1], len(class_indexes)))
    is_distinct_pair = np.zeros(pair_rates.shape, bool)

    def compute_loss(parameters: Floats) -> float:
        transitions = _build_transitions(np.exp(parameters[1]), pair_rates)
        joint = _scale_scores(fitted_log_probabilities, parameters[0]) * transitions.T[labels[fitted_rows]]
        return -float(np.log(joint.sum(axis=1)).mean())

    parameters = np.array([0.0, _INITIAL_LOG_RATE])
    for round_index in range(_ROUND_COUNT):
        parameters = minimize(compute_loss, parameters, bounds=[_LOG_SCALE_BOUNDS, _LOG_RATE_BOUNDS]).x
        calibrated = _scale_scores(log_probabilities, parameters[0])
        noise_rate = float(np.exp(parameters[1]))
        if round_index == 0:
            is_distinct_pair = _find_distinct_pairs(calibrated, labels, _build_transitions(noise_rate, pair_rates))
            pair_rates = is_distinct_pair * max(noise_rate, np.exp(_INITIAL_LOG_RATE))
        if not is_distinct_pair.any():
            break
        for _ in range(_EM_STEP_COUNT):
            counts = _sum_by_label(_infer_classes(calibrated, labels, noise_rate, pair_rates), labels)
            pair_rates = is_distinct_pair * counts / (counts.sum(axis=1, keepdims=True) + 1)
    # A fitted temperature absorbs some of the noise, so it would rank the labels worse than the scores themselves.
    posteriors = _infer_classes(_scale_scores(log_probabilities.astype(np.float64), 0), labels, noise_rate, pair_rates)
    posteriors[np.arange(len(labels)), labels] = 0
    return np.asarray(posteriors.sum(axis=1))


def compute_multi_label_error_probabilities(probabilities: Floats, is_labeled: Bools) -> Floats:
    """Return `[images, classes]`: the probability that each label, or its absence, is wrong.

    Args:
        probabilities: `[images, classes]`: independent probabilities.
        is_labeled: `[images, classes]`: the given labels.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    logits = logit(np.clip(probabilities.astype(np.float64), _MIN_BINARY_PROBABILITY, 1 - _MIN_BINARY_PROBABILITY))

    def compute_joint(parameters: Floats, logits: Floats, is_labeled: Bools) -> tuple[Floats, Floats]:
        """Return the probabilities of the given label together with its being right, and its being wrong."""
        presence = expit(np.exp(parameters[0]) * logits + parameters[1])
        deletion_rate, insertion_rate = np.exp(parameters[2:])
        return (
            np.where(is_labeled, presence * (1 - deletion_rate), (1 - presence) * (1 - insertion_rate)),
            np.where(is_labeled, (1 - presence) * insertion_rate, presence * deletion_rate),
        )

    fitted_count = max(_MAX_FITTED_VALUE_COUNT // logits.shape[1], 1)
    fitted_rows = np.random.default_rng(0).permutation(len(logits))[:fitted_count]
    fitted_values = (logits[fitted_rows], is_labeled[fitted_rows])

    def compute_loss(parameters: Floats) -> float:
        return -float(np.log(np.add(*compute_joint(parameters, *fitted_values))).sum() / len(fitted_rows))

    initial_parameters = [0.0, 0.0, _INITIAL_LOG_RATE, _INITIAL_LOG_RATE]
    bounds = [_LOG_SCALE_BOUNDS, (-5.0, 5.0), _LOG_RATE_BOUNDS, _LOG_RATE_BOUNDS]
    right, wrong = compute_joint(minimize(compute_loss, initial_parameters, bounds=bounds).x, logits, is_labeled)
    return np.asarray(wrong / (right + wrong))


def _scale_scores(log_probabilities: Floats, log_scale: float) -> Floats:
    scaled = np.exp(float(np.exp(log_scale)) * (log_probabilities - log_probabilities.max(axis=1, keepdims=True)))
    return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))


def _build_transitions(noise_rate: float, pair_rates: Floats) -> Floats:
    """Return `[true classes, labels]`: the probability of each label. The last true class has no label of its own."""
    transitions = np.where(pair_rates > 0, pair_rates, noise_rate / max(pair_rates.shape[1] - 1, 1))
    np.fill_diagonal(transitions, 0)
    np.fill_diagonal(transitions, np.maximum(1 - transitions[:-1].sum(axis=1), 0.1))
    return transitions


def _infer_classes(calibrated: Floats, labels: Ints, noise_rate: float, pair_rates: Floats) -> Floats:
    """Return `[images, true classes]`: the posterior, given the label."""
    joint = calibrated * _build_transitions(noise_rate, pair_rates).T[labels]
    return np.asarray(joint / joint.sum(axis=1, keepdims=True))


def _sum_by_label(values: Floats, labels: Ints) -> Floats:
    """Return `[true classes, labels]`, for `values` of shape `[images, true classes]`."""
    sums = np.zeros((values.shape[1] - 1, values.shape[1]))
    np.add.at(sums, labels, values)
    return sums.T


def _find_distinct_pairs(calibrated: Floats, labels: Ints, transitions: Floats) -> Bools:
    """Return `[true classes, labels]`: confident predictions have the label more often than `transitions` explains."""
    from scipy.special import pdtrc

    is_confident = calibrated.max(axis=1) >= _MIN_CONFIDENT_PROBABILITY
    predicted_classes = calibrated.argmax(axis=1)[is_confident]
    observed_counts = np.zeros(transitions.shape)
    np.add.at(observed_counts, (predicted_classes, labels[is_confident]), 1)
    class_masses = np.zeros((len(transitions), len(transitions)))
    np.add.at(class_masses, predicted_classes, calibrated[is_confident])
    p_values = pdtrc(np.maximum(observed_counts - 1, 0), class_masses @ transitions)
    is_distinct = (observed_counts > 1) & (p_values < _PAIR_SIGNIFICANCE_LEVEL / transitions.size)
    np.fill_diagonal(is_distinct, False)
    is_distinct[-1] = False
    return np.asarray(is_distinct)
