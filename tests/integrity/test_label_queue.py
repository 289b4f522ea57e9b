import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score

from auditor.integrity.label_noise import compute_single_label_error_probabilities
from auditor.integrity.label_queue import rank_multi_labels, rank_single_labels

IMAGE_COUNT = 1000
CLASS_COUNT = 5


def simulate_classifier(separation, confidence=1.0, seed=0):
    """Return the true classes, and probabilities that are calibrated if `confidence` is 1."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(CLASS_COUNT, size=IMAGE_COUNT)
    features = separation * np.eye(CLASS_COUNT)[classes] + rng.normal(size=(IMAGE_COUNT, CLASS_COUNT))
    return classes, softmax(confidence * separation * features, axis=1).astype(np.float32)


def rank_labels(probabilities, labels):
    return rank_single_labels(probabilities, labels, np.arange(len(labels)))


def test_rank_single_labels_puts_planted_errors_first():
    classes, probabilities = simulate_classifier(4)
    labels = np.concatenate([(classes[:50] + 1 + np.arange(50) % 4) % CLASS_COUNT, classes[50:]])

    queue = rank_labels(probabilities, labels)

    assert queue.has_evidence
    assert (queue.image_indexes[:40] < 50).all()
    assert (queue.suggested_classes[:40] == classes[queue.image_indexes[:40]]).all()


@pytest.mark.parametrize("separation", [0.3, 1.5, 2.2, 3, 4])
@pytest.mark.parametrize("confidence", [0.3, 1, 3, 20])
def test_rank_single_labels_finds_no_evidence_in_errors_of_model(separation, confidence):
    classes, probabilities = simulate_classifier(separation, confidence)

    assert not rank_labels(probabilities, classes).has_evidence


def test_rank_single_labels_does_not_suspect_class_that_model_never_predicts():
    labels = np.arange(100) % CLASS_COUNT
    probabilities = 0.002 + 0.99 * np.eye(CLASS_COUNT)[np.where(labels == 1, 0, labels)]

    queue = rank_labels(probabilities, labels)

    assert (queue.disputed_count, queue.suspect_count) == (20, 0)


def test_error_probabilities_beat_self_confidence_under_class_conditional_noise():
    classes, probabilities = simulate_classifier(2.2)
    is_wrong = (classes == 0) & (np.arange(IMAGE_COUNT) % 3 == 0)
    labels = np.where(is_wrong, 1, classes)

    priorities = compute_single_label_error_probabilities(probabilities, labels)

    self_confidence_ap = average_precision_score(is_wrong, -probabilities[np.arange(IMAGE_COUNT), labels])
    assert average_precision_score(is_wrong, priorities) > self_confidence_ap + 0.05


@pytest.mark.parametrize(("separation", "flipped_count"), [(6, 30), (6, 0), (3, 0), (1, 0)])
def test_rank_multi_labels_has_evidence_only_for_planted_errors(separation, flipped_count):
    rng = np.random.default_rng(0)
    is_present = rng.random((400, 4)) < 0.5
    probabilities = expit(separation * (separation * (is_present - 0.5) + rng.normal(size=is_present.shape)))
    is_labeled = is_present.copy()
    is_labeled[:flipped_count, 1] ^= True

    queue = rank_multi_labels(probabilities, is_labeled, np.arange(400), np.array([0, 2, 4, 6]))

    assert queue.has_evidence == bool(flipped_count)
    top_rows = slice(flipped_count * 2 // 3)
    assert (queue.image_indexes[top_rows] < flipped_count).all()
    expected_suggestions = np.where(is_present[queue.image_indexes[top_rows], 1], 2, -1)
    assert (queue.suggested_classes[top_rows] == expected_suggestions).all()


def test_errors_of_model_with_binary_scores_are_no_evidence_of_wrong_labels():
    labels = np.arange(200) % 4
    predicted_classes = np.where(np.arange(200) % 9, labels, (labels + 1) % 4)

    queue = rank_single_labels(np.eye(4)[predicted_classes], labels, np.arange(200))

    assert (queue.disputed_count, queue.has_evidence) == (23, False)
