"""Tests the best candidate against chance and for permuted class names, since every candidate may be wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.core.class_map import UNMATCHED, ClassMap
from auditor.core.geometry import compute_iou
from auditor.core.instances import Detections
from auditor.datasets import Sample
from auditor.identification.candidate_metrics import RawPredictions, compute_pooled_ap, map_probabilities
from auditor.identification.result import PermutedClass, ValidationFailure
from auditor.stats.ranks import compute_ranks

MIN_AP50 = 0.08
_SIGNIFICANCE_LEVEL = 0.01
_MIN_VOTE_COUNT = 4
_MIN_VOTE_FRACTION = 0.8
_MIN_ACCURATE_FRACTION = 0.9
_MIN_VOTE_IOU = 0.5
_CONFIRMED_CLASSES_PER_MISMATCH = 10
"""With this many confirmed classes per mismatch, a mismatch that is not a swap counts as the model's own confusion."""


def find_validation_failure(
    model: AnyModel, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap
) -> ValidationFailure | None:
    """Return the model's score if it is no better than incorrect preprocessing gives.

    Args:
        model: The best candidate.
        predictions: One for each of `samples`.
        samples: The ground truth.
        class_map: Maps the predicted classes to the dataset's.
    """
    image_count = len(samples)
    if isinstance(model, OnnxDetector):
        unit_weights = np.ones((image_count, 1), np.uint8)
        ap50 = compute_pooled_ap(model, predictions, samples, class_map, unit_weights, is_lenient=True)[0]
        return None if ap50 >= MIN_AP50 else ValidationFailure(image_count, ap50=float(ap50))
    from scipy.special import bdtrc

    top_classes = [
        class_map.map_class_indexes(np.argmax(prediction, keepdims=True))[0]
        if isinstance(prediction, np.ndarray)
        else UNMATCHED
        for prediction in predictions
    ]
    # The chance level is the accuracy against other images' labels, so that a constant prediction cannot exceed it.
    is_correct = np.array([[top_class in sample.present_classes for sample in samples] for top_class in top_classes])
    correct_count = int(is_correct.trace())
    shuffled_accuracy = (is_correct.sum() - correct_count) / max(image_count * (image_count - 1), 1)
    chance_accuracy = max(shuffled_accuracy, 1 / max(model.class_count or 2, 2))
    if correct_count and bdtrc(correct_count - 1, image_count, chance_accuracy) < _SIGNIFICANCE_LEVEL:
        return None
    if model.is_multi_label and _is_ranking_significant(model, predictions, samples, class_map):
        return None
    has_single_label = len({sample.present_classes for sample in samples}) == 1
    return ValidationFailure(image_count, correct_count=correct_count, has_single_label=has_single_label)


def find_permuted_classes(
    model: AnyModel, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap, *, is_explicit: bool
) -> list[PermutedClass]:
    """Find evidence that the class names are in the wrong order, in order of descending vote count.

    A model class is permuted if nearly all its predictions match one other dataset class, and are nearly all the
    predictions that match that class.

    Args:
        model: The best candidate.
        predictions: One for each of `samples`.
        samples: The ground truth.
        class_map: The mapping to test.
        is_explicit: Whether the user or the file states the names. If not, an unmatched model class can be permuted
            too, and two swapped classes pool their votes. If so, a mismatch beside diffuse errors does not count.
    """
    votes, model_totals, dataset_totals = _count_votes(model, predictions, samples)
    mapped_indexes = class_map.map_class_indexes(np.array(list(model_totals), int)).tolist()
    expected_indexes = dict(zip(model_totals, mapped_indexes, strict=True))

    mismatches = [
        PermutedClass(model_index, dataset_index, vote_count)
        for (model_index, dataset_index), vote_count in votes.most_common()
        if vote_count >= _MIN_VOTE_FRACTION * max(model_totals[model_index], dataset_totals[dataset_index])
        and dataset_index in class_map.shared_class_indexes
        and expected_indexes[model_index] != dataset_index
    ]
    if is_explicit:
        mismatches = _drop_open_chains(mismatches, expected_indexes, model_totals, dataset_totals)
    votes_by_expected_and_actual = {
        (expected_indexes[model_index], dataset_index): vote_count
        for model_index, dataset_index, vote_count in mismatches
    }
    confirmed_count = sum(
        2 * votes[model_index, expected_index] > model_totals[model_index]
        for model_index, expected_index in expected_indexes.items()
    )
    requires_swap = confirmed_count >= _CONFIRMED_CLASSES_PER_MISMATCH * len(mismatches)

    permuted_classes = []
    for mismatch in mismatches:
        expected_index = expected_indexes[mismatch.model_class_index]
        reverse_vote_count = votes_by_expected_and_actual.get((mismatch.dataset_class_index, expected_index), 0)
        if requires_swap and not reverse_vote_count:
            continue
        if is_explicit:
            is_permuted = mismatch.vote_count >= _MIN_VOTE_COUNT and expected_index != UNMATCHED
        else:
            is_permuted = mismatch.vote_count + reverse_vote_count >= _MIN_VOTE_COUNT
        if is_permuted:
            permuted_classes.append(mismatch)
    return permuted_classes


def are_errors_confined(
    model: AnyModel, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap
) -> bool:
    """Test whether at least half of the classes have almost no errors, which incorrect preprocessing does not allow."""
    votes, model_totals, dataset_totals = _count_votes(model, predictions, samples)
    accurate_count = sum(
        vote_count >= max(_MIN_VOTE_COUNT, _MIN_ACCURATE_FRACTION * max(model_totals[index], dataset_totals[label]))
        for (index, label), vote_count in votes.items()
        if class_map.map_class_indexes(np.array([index]))[0] == label
    )
    return 2 * accurate_count >= max(len(dataset_totals), 1)


def _drop_open_chains(
    mismatches: list[PermutedClass],
    expected_indexes: Mapping[int, int],
    model_totals: Counter[int],
    dataset_totals: Counter[int],
) -> list[PermutedClass]:
    """A permutation that displaces one class displaces its neighbors in the cycle just as consistently.

    So drop each mismatch whose neighbor has enough votes to show that, and does not.
    """
    while True:
        displaced_labels = {mismatch.dataset_class_index for mismatch in mismatches}
        displaced_indexes = {mismatch.model_class_index for mismatch in mismatches}
        undisplaced_names = {
            expected_indexes[index]
            for index, vote_count in model_totals.items()
            if vote_count >= _MIN_VOTE_COUNT and index not in displaced_indexes
        }
        undisplaced_labels = {
            label for label, vote_count in dataset_totals.items() if vote_count >= _MIN_VOTE_COUNT
        } - displaced_labels
        retained = [
            mismatch
            for mismatch in mismatches
            if mismatch.dataset_class_index not in undisplaced_names
            and expected_indexes[mismatch.model_class_index] not in undisplaced_labels
        ]
        if len(retained) == len(mismatches):
            return retained
        mismatches = retained


def _count_votes(
    model: AnyModel, predictions: RawPredictions, samples: Sequence[Sample]
) -> tuple[Counter[tuple[int, int]], Counter[int], Counter[int]]:
    """Return the votes for each pair of classes, for each model class and for each dataset class."""
    pairs = list(_generate_votes(model, predictions, samples))
    return Counter(pairs), Counter(pair[0] for pair in pairs), Counter(pair[1] for pair in pairs)


def _is_ranking_significant(
    model: OnnxClassifier, predictions: RawPredictions, samples: Sequence[Sample], class_map: ClassMap
) -> bool:
    """Test whether classes score higher in the images that contain them, with one rank-sum test over all classes."""
    from scipy.special import ndtri

    probabilities = np.array([map_probabilities(model, prediction, class_map) for prediction in predictions])
    centered_ranks = compute_ranks(probabilities[:, class_map.shared_class_indexes]) - (len(samples) + 1) / 2
    is_present = np.array([np.isin(class_map.shared_class_indexes, list(sample.present_classes)) for sample in samples])
    # Sum within each image, or one that scores high for every class would count once per class.
    image_statistics = (centered_ranks * (is_present - is_present.mean(axis=0))).sum(axis=1)
    return bool(image_statistics.sum() > -ndtri(_SIGNIFICANCE_LEVEL) * np.sqrt((image_statistics**2).sum()))


def _generate_votes(
    model: AnyModel, predictions: RawPredictions, samples: Sequence[Sample]
) -> Iterator[tuple[int, int]]:
    """Yield pairs of a predicted model class index and the dataset class index of its ground truth.

    Errors within an image are correlated, so an image casts at most one vote for each pair.
    """
    for sample, prediction in zip(samples, predictions, strict=True):
        if isinstance(prediction, Detections) and isinstance(model, OnnxDetector):
            yield from _match_class_pairs(
                prediction[prediction.scores >= model.decoder_config.nominal_threshold], sample
            )
        elif (
            isinstance(prediction, np.ndarray)
            and isinstance(model, OnnxClassifier)
            and len(sample.present_classes) == 1
        ):
            yield int(prediction.argmax()), min(sample.present_classes)


def _match_class_pairs(detections: Detections, sample: Sample) -> list[tuple[int, int]]:
    """Pair each annotation with its highest-scoring overlapping detection, and return the distinct class pairs."""
    if not len(detections):
        return []
    annotations = sample.annotations
    has_overlap = compute_iou(annotations.boxes_xyxy[annotations.is_evaluated], detections.boxes_xyxy) >= _MIN_VOTE_IOU
    rows = zip(annotations.labels[annotations.is_evaluated].tolist(), has_overlap, strict=True)
    return sorted({(int(detections.labels[row.argmax()]), dataset_index) for dataset_index, row in rows if row.any()})
