"""Part-aware sampling."""

from dataclasses import dataclass, replace

from auditor.adapters.onnx_model import AnyModel
from auditor.checks.base import CheckContext
from auditor.core.errors import DataError, format_parameter
from auditor.evaluation.detection import DetectionEvaluation
from auditor.missing_labels.analysis import ClassAp, MissingLabelAnalysis
from auditor.missing_labels.part_mining import ClassPairs
from auditor.remedies.base import HoldoutMetric, RemedyInputs
from auditor.remedies.methods.ignore_regions import IgnoreRegionResult


@dataclass(frozen=True, eq=False)
class PartAwareResult(IgnoreRegionResult):
    metric_prefix = "part"

    pairs: ClassPairs
    uses_holdout_regions: bool
    """Whether AP applies ignore regions. Holdout annotations with the same gaps would penalize each recovered part."""

    def measure_on_validation_set(self, model: AnyModel, images: CheckContext) -> list[HoldoutMetric]:
        return replace(self, uses_holdout_regions=True).measure_model(model, images)

    def _compute_class_ap(self, evaluation: DetectionEvaluation) -> ClassAp:
        if not self.uses_holdout_regions:
            return super()._compute_class_ap(evaluation)
        analysis = MissingLabelAnalysis(evaluation.dataset, evaluation.evaluator.box_evaluator)
        analysis.pairs = self.pairs
        return analysis.compute_ap_with_ignore_regions()


def train_part_aware(inputs: RemedyInputs) -> PartAwareResult:
    """Ignore the negatives of an unverified part inside an annotated subject (Niitani et al., 2019)."""
    dataset = inputs.evaluation.dataset
    analysis = MissingLabelAnalysis(dataset, parts_path=inputs.training.parts_path)
    pairs = ClassPairs.from_set({pair for pair in analysis.pairs.to_set() if max(pair) < len(dataset.class_names)})
    if not len(pairs):
        cause = "no class lies inside another reliably enough to count as its part"
        fix = f"List subjects and their parts with {format_parameter('parts')}, or try pseudo-label."
        raise DataError(dataset.source, cause, fix)
    return PartAwareResult.from_training(
        inputs, analysis.part_regions, pairs=pairs, uses_holdout_regions=not inputs.has_complete_holdout
    )
