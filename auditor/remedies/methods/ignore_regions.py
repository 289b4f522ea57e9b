"""Trains a detector under the masked sigmoid loss, which both sampling rules share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from auditor.adapters.onnx_model import AnyModel
from auditor.checks.base import CheckContext
from auditor.core.arrays import Ints
from auditor.core.errors import DataError
from auditor.evaluation.detection import DetectionEvaluation
from auditor.missing_labels.analysis import ClassAp
from auditor.missing_labels.ignore_regions import IgnoreRegions
from auditor.remedies.base import (
    STAGE_NAMES,
    HoldoutMetric,
    MetricRole,
    MetricType,
    ModelVariant,
    RemedyInputs,
    RemedyResult,
    evaluate_model,
)
from auditor.remedies.fine_tuning.detector_objective import DetectorObjective
from auditor.remedies.head_training.detector import refit_class_layers
from auditor.remedies.targets import TargetCounts
from auditor.remedies.updates import WeightUpdate
from auditor.stats.bootstrap import compute_nanmean


@dataclass(frozen=True, eq=False)
class IgnoreRegionResult(RemedyResult):
    metric_prefix: ClassVar[str]
    """Starts the keys of the trained classes' metrics."""

    class_indexes: Ints
    """The trained classes: those with both annotations and ignore regions. The rule has no effect on the others."""
    region_count: int
    target_counts: TargetCounts
    """Of the sampled proposals in a refit, or of every epoch in fine-tuning."""

    @classmethod
    def from_training(cls, inputs: RemedyInputs, regions: IgnoreRegions, **subclass_fields: Any) -> Self:
        """Train the remedy, which ignores the negatives in `regions`, and the baseline, which does not."""
        class_indexes = _select_classes(inputs, regions)
        region_sets = {ModelVariant.REMEDY: regions, ModelVariant.BASELINE: None}
        fits: list[tuple[WeightUpdate, TargetCounts]] = []
        if inputs.fine_tuner is None:
            fits = refit_class_layers(inputs, class_indexes, list(region_sets.values()))
        else:
            for variant, variant_regions in region_sets.items():
                objective = DetectorObjective(inputs, class_indexes, variant_regions)
                update = inputs.fine_tuner.train_weights(STAGE_NAMES[variant], inputs.image_readers, objective)
                fits.append((update, objective.target_counts))
        (remedy_update, target_counts), (baseline_update, _) = fits
        return cls(remedy_update, baseline_update, class_indexes, len(regions), target_counts, **subclass_fields)

    def measure_model(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        evaluation = evaluate_model(model, images)
        assert isinstance(evaluation, DetectionEvaluation)
        evaluator = evaluation.evaluator.box_evaluator
        class_ap, class_ap50 = self._compute_class_ap(evaluation)
        trained = self.class_indexes
        is_trained = evaluator.is_evaluated & np.isin(evaluator.annotations.labels, trained)
        image_count = evaluator.count_images(is_trained)
        # The recipe's threshold, since the one with the best F1 would follow the missing annotations.
        recall = evaluator.compute_recall(evaluation.fallback_threshold, is_trained)
        prefix = self.metric_prefix
        metrics = [
            HoldoutMetric(
                f"{prefix}_AP",
                MetricType.TRAINED_CLASSES_AP,
                compute_nanmean(class_ap[trained]),
                image_count,
                MetricRole.PRIMARY,
            ),
            HoldoutMetric(
                f"{prefix}_AP50", MetricType.TRAINED_CLASSES_AP50, compute_nanmean(class_ap50[trained]), image_count
            ),
            HoldoutMetric(f"{prefix}_recall", MetricType.TRAINED_CLASSES_RECALL, recall, image_count),
            HoldoutMetric("AP", MetricType.DETECTION_AP, evaluation.primary_metric, len(evaluation.dataset.samples)),
        ]
        other_ap = np.delete(class_ap, trained, axis=0)
        if np.isfinite(other_ap[:, 0]).any():
            image_count = evaluator.count_images(evaluator.is_evaluated & ~is_trained)
            metrics.append(
                HoldoutMetric(
                    "other_AP",
                    MetricType.OTHER_CLASSES_AP,
                    compute_nanmean(other_ap),
                    image_count,
                    MetricRole.GUARDRAIL,
                )
            )
        for class_index in trained.tolist() if len(trained) > 1 else ():
            key = f"{prefix}_AP/{evaluation.dataset.class_names[class_index]}"
            image_count = evaluator.count_images(is_trained & (evaluator.annotations.labels == class_index))
            metrics.append(
                HoldoutMetric(
                    key, MetricType.CLASS_AP, class_ap[class_index], image_count, class_indexes=(class_index,)
                )
            )
        return metrics

    def _compute_class_ap(self, evaluation: DetectionEvaluation) -> ClassAp:
        evaluator = evaluation.evaluator.box_evaluator
        return ClassAp(evaluator.class_ap, evaluator.class_ap50)


def _select_classes(inputs: RemedyInputs, regions: IgnoreRegions) -> Ints:
    class_indexes = np.intersect1d(regions.labels, np.flatnonzero(inputs.evaluation.class_support))
    class_indexes = class_indexes[np.isin(class_indexes, list(inputs.trainable_classes))]
    if not len(class_indexes):
        cause = "the rule ignores nothing for any class that is both annotated and known to the model"
        raise DataError(
            inputs.evaluation.dataset.source, cause, "`onnx-audit labels` shows whether labels are missing."
        )
    return class_indexes
