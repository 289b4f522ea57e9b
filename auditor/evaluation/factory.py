"""Selects the `Evaluation` subclass for a model."""

from auditor.adapters.onnx_model import OnnxDetector
from auditor.core.class_map import ClassMap
from auditor.core.model import Model, TaskType
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.predictions import Predictions
from auditor.evaluation.single_label import SingleLabelEvaluation

_EVALUATION_TYPES: dict[TaskType, type[Evaluation]] = {
    TaskType.DETECTION: DetectionEvaluation,
    TaskType.SINGLE_LABEL: SingleLabelEvaluation,
    TaskType.MULTI_LABEL: MultiLabelEvaluation,
}


def build_evaluation(
    predictions: Predictions,
    model: Model | None = None,
    class_map: ClassMap | None = None,
    *,
    seed: int = 0,
    threshold: float | None = None,
) -> Evaluation:
    """Build the evaluation for the task type of `model`.

    Args:
        predictions: What to evaluate.
        model: The model that made `predictions`. None for a COCO results file.
        class_map: Maps the model's classes to the dataset's.
        seed: Seeds the bootstrap resamples.
        threshold: The minimum score of a positive prediction. None selects the task type's default.
    """
    if isinstance(model, OnnxDetector):
        has_proposals = not model.decoder_config.is_selected_in_graph
        return DetectionEvaluation(
            predictions, model, class_map, seed, threshold, model.decoder_config.nominal_threshold, has_proposals
        )
    task_type = TaskType.DETECTION if model is None else model.task_type
    return _EVALUATION_TYPES[task_type](predictions, model, class_map, seed, threshold)
