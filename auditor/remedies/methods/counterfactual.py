"""Trains on the interventions that made an audit's finding, and repeats that finding's test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.checks.base import CheckContext
from auditor.core.arrays import Floats, Ints
from auditor.core.errors import DataError, format_parameter
from auditor.core.model import TaskType
from auditor.evaluation.base import Evaluation
from auditor.metrics.classification import compute_ranking_ap
from auditor.remedies.base import (
    STAGE_NAMES,
    AuditFinding,
    HoldoutMetric,
    MetricRole,
    MetricType,
    ModelVariant,
    RemedyInputs,
    RemedyResult,
    evaluate_model,
    with_model,
)
from auditor.remedies.counterfactuals.base import FindingTest, Intervention
from auditor.remedies.counterfactuals.edited_images import EditedImages
from auditor.remedies.counterfactuals.registry import create_intervention
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.fine_tuning.detector_objective import DetectorObjective
from auditor.remedies.fine_tuning.objective import Objective
from auditor.remedies.head_training.classifier import ClassifierTrainer
from auditor.remedies.head_training.detector import refit_class_layers
from auditor.remedies.head_training.features import extract_features
from auditor.remedies.updates import WeightUpdate
from auditor.stats.bootstrap import compute_resampled_mean


class Retest(NamedTuple):
    original: FindingTest
    remedy: FindingTest


@dataclass(frozen=True, eq=False)
class CounterfactualResult(RemedyResult):
    finding: AuditFinding
    intervention: Intervention
    edited_images: EditedImages
    training: CheckContext
    """The training images, followed by their edited copies."""
    source_indexes: Ints
    """The training image of each edited copy."""

    def measure_model(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        class_index = self.finding.class_indexes[0]
        unedited = evaluate_model(model, images)
        edited = evaluate_model(model, self.edited_images.get_test_set(images))
        overall_key = unedited.primary_metric_key
        image_count = len(unedited.dataset.samples)
        positive_count = int(edited.class_presence[:, class_index].sum())
        return [
            HoldoutMetric(
                "edited_soft_accuracy",
                MetricType.EDITED_SOFT_ACCURACY,
                _compute_soft_accuracy(edited, class_index),
                positive_count,
                MetricRole.PRIMARY,
                (class_index,),
            ),
            HoldoutMetric(
                "edited_AP",
                MetricType.EDITED_CLASS_AP,
                _compute_class_ap(edited, class_index),
                positive_count,
                MetricRole.GUARDRAIL,
                (class_index,),
            ),
            HoldoutMetric(
                f"balanced_{overall_key}",
                MetricType.BALANCED_OVERALL,
                (unedited.primary_metric + edited.primary_metric) / 2,
                image_count,
                MetricRole.GUARDRAIL,
            ),
            HoldoutMetric(
                overall_key, MetricType.UNEDITED_OVERALL, unedited.primary_metric, image_count, MetricRole.COST
            ),
        ]

    def repeat_test(self, model: AnyModel | None, holdout: CheckContext) -> Retest:
        """Run the finding's check on the original and on `model`, which is None if it has the original's weights."""
        original = self.intervention.run_test(holdout)
        return Retest(original, self.intervention.run_test(with_model(holdout, model)) if model else original)


def train_counterfactual(inputs: RemedyInputs) -> CounterfactualResult:
    """Also train on each image with the cue or context removed from the class, or inserted without the class."""
    finding = inputs.finding
    assert finding is not None
    class_index = finding.class_indexes[0]
    dataset = inputs.evaluation.dataset
    if class_index not in inputs.trainable_classes:
        cause = f"the model has no single class for {dataset.class_names[class_index]}"
        raise DataError(dataset.source, cause, f"Pair them with {format_parameter('class_map')}.")
    intervention = create_intervention(finding, inputs.training)
    edited_images = EditedImages(intervention, inputs.work_directory)
    training, source_indexes = edited_images.build_training_set(inputs.training)
    # The baseline takes as many steps, on the unedited images.
    epoch_fraction = len(training.evaluation.dataset.samples) / len(dataset.samples)
    return CounterfactualResult(
        _train_variant(inputs.with_training(training), class_index, ModelVariant.REMEDY, 1),
        _train_variant(inputs, class_index, ModelVariant.BASELINE, epoch_fraction),
        finding,
        intervention,
        edited_images,
        training,
        source_indexes,
    )


def _train_variant(
    inputs: RemedyInputs, class_index: int, variant: ModelVariant, epoch_fraction: float
) -> WeightUpdate:
    """Train the dataset's `class_index` or, under a softmax, every labeled class."""
    model = inputs.model
    class_indexes = np.array([class_index])
    model_class_indexes = inputs.get_model_classes(class_indexes)
    objective: Objective
    if isinstance(model, OnnxClassifier):
        targets = inputs.build_class_targets()
        if not model.is_multi_label:
            model_class_indexes = np.flatnonzero((targets > 0).any(axis=0))
        if inputs.fine_tuner is None:
            features = extract_features(inputs)
            trainer = ClassifierTrainer(model, model_class_indexes, features)
            return inputs.to_head_update([trainer.fit_delta(features, targets > 0)])
        objective = ClassifierObjective(model, targets, model_class_indexes)
    elif inputs.fine_tuner is None:
        return refit_class_layers(inputs, class_indexes, [None])[0][0]
    else:
        objective = DetectorObjective(inputs, class_indexes)
    return inputs.fine_tuner.train_weights(
        STAGE_NAMES[variant], inputs.image_readers, objective, epoch_fraction=epoch_fraction
    )


def _compute_soft_accuracy(evaluation: Evaluation, class_index: int) -> Floats:
    """Return the balanced accuracy with scores in place of decisions. AP can reach 1 while a cue still moves scores."""
    scores = evaluation.image_scores[:, class_index]
    is_present = evaluation.class_presence[:, class_index]
    positive_mean, negative_mean = (
        compute_resampled_mean(indexes, evaluation.bootstrap_weights, scores[indexes])
        for indexes in map(np.flatnonzero, (is_present, ~is_present))
    )
    return np.asarray((positive_mean + 1 - negative_mean) / 2)


def _compute_class_ap(evaluation: Evaluation, class_index: int) -> Floats:
    """Return a detector's AP50 or a classifier's AP. A class's recall would not count its false positives."""
    if evaluation.task_type is TaskType.DETECTION:
        return np.asarray(evaluation.class_metrics[class_index])
    return compute_ranking_ap(
        evaluation.image_scores[:, class_index], evaluation.class_presence[:, class_index], evaluation.bootstrap_weights
    )
