"""The conditions under which an audit's metrics do not measure the model, so that no rule can pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from auditor.checks.data import DataResult
from auditor.core.text import format_list
from auditor.evaluation.base import Evaluation
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.identification.result import IdentifiedModel
from auditor.integrity.faults import IntegrityFault

_MIN_VOTE_COUNT = 3
_MAX_PROBABILITY_SUM = 1.1


class Unreliability(NamedTuple):
    reason: str
    excuses_failures: bool = False
    """Whether the cause can make a good model look bad, so that no rule can fail either."""


def find_unreliability(
    identified_model: IdentifiedModel | None, data_result: DataResult, evaluation: Evaluation
) -> Unreliability | None:
    """Return why no metric can be trusted, if there is a reason.

    Args:
        identified_model: None for a results file.
        data_result: The result of the `data` check.
        evaluation: The evaluation of the whole sample.
    """
    if faults := data_result.integrity_faults:
        reason = f"The data cannot measure the model: {format_list(faults)}. See the findings."
        # Results that seem absent may be a model that finds nothing.
        return Unreliability(reason, excuses_failures=set(faults) != {IntegrityFault.ABSENT_RESULTS})
    if identified_model and identified_model.is_preprocessing_suspect:
        reason = "No preprocessing that was tried fits the model well. State the deployment’s with `--recipe`."
        return Unreliability(reason, excuses_failures=True)
    if isinstance(evaluation, SingleLabelEvaluation) and _has_multi_label_scores(evaluation):
        reason = "Some images’ scores sum to over 1, as a multi-label model’s do, but only the top class was evaluated."
        return Unreliability(reason)
    if pairs := list(_find_unmapped_synonyms(evaluation)):
        reason = f"Some classes seem to differ only in name: {format_list(pairs)}. Pair them with `--map`."
        return Unreliability(reason, excuses_failures=True)
    if len(data_result.leaked_image_indexes) == len(evaluation.dataset.samples):
        return Unreliability("Every image is also in the training data. Audit other images.")
    if identified_model and identified_model.is_nondeterministic:
        return Unreliability("The model gives different outputs for the same image, so another run would differ.")
    return None


def _has_multi_label_scores(evaluation: SingleLabelEvaluation) -> bool:
    """A model is taken to be single-label if its scores sum to 1 on a few probe images."""
    predictions = evaluation.predictions.classifier_predictions
    return any(prediction.top_probabilities.sum() > _MAX_PROBABILITY_SUM for prediction in predictions)


def _find_unmapped_synonyms(evaluation: Evaluation) -> Iterator[str]:
    """Yield `MODEL_CLASS=DATA_CLASS` where a class that the model lacks is mostly given one that the data lack."""
    if not isinstance(evaluation, SingleLabelEvaluation):
        return
    dataset = evaluation.dataset
    unmatched_indexes = set(range(len(dataset.class_names))).difference(evaluation.class_map.shared_class_indexes)
    votes = defaultdict[int, Counter[int]](Counter)
    for sample, prediction in zip(dataset.samples, evaluation.predictions.classifier_predictions, strict=True):
        for class_index in sample.present_classes & unmatched_indexes:
            votes[class_index].update(prediction.top_class_indexes[:1].tolist())
    for class_index, counts in votes.items():
        for predicted_index, count in counts.most_common(1):
            if predicted_index >= len(dataset.class_names) and 2 * count > counts.total() >= _MIN_VOTE_COUNT:
                yield f"{evaluation.get_class_name(predicted_index)}={dataset.class_names[class_index]}"
