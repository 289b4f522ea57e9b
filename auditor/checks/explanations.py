"""Saliency maps of a model's most important failures and of correct predictions, and their faithfulness."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.budgets import Effort, scale_to_model
from auditor.checks.failure_cases import FailureCase, LabeledRegion, select_explained_cases
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.subjects import load_annotated_image
from auditor.core.estimate import FaithfulnessScores
from auditor.core.geometry import compute_iou
from auditor.core.model import Model, TaskType
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Target
from auditor.evaluation.base import Evaluation
from auditor.execution.work_item import WorkItem
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.faithfulness import GroundTruthRegion, build_baseline_maps, compute_faithfulness
from auditor.saliency.registry import SaliencyMethod, select_default_method
from auditor.saliency.saliency_map import Explanation
from auditor.saliency.sanity_check import compute_randomization_correlations

MAP_SIDE = 160
"""Maps are stored at the resolution at which a report shows them."""
_FAITHFULNESS_STEP_COUNT = 8
_SCORED_MAP_COUNT = 3
"""The method's map and the two baselines."""
_MIN_GROUND_TRUTH_IOU = 0.1


class ExplanationsReason(enum.Enum):
    NO_PREDICTIONS = enum.auto()
    TOO_COSTLY = enum.auto()


@dataclass(frozen=True)
class MapFaithfulness:
    scores: FaithfulnessScores
    baseline_scores: Mapping[str, FaithfulnessScores]


@dataclass(frozen=True)
class ScoredExplanation:
    method_name: str
    explanation: Explanation
    faithfulness: MapFaithfulness | None
    """Of the first map. None if that has no evidence."""
    randomization_correlations: tuple[float | None, ...]
    """One for each map, or none if the weight randomization test was not run."""


@dataclass(frozen=True)
class ExplanationsResult:
    cases: tuple[FailureCase, ...]
    explanations: tuple[ScoredExplanation, ...]
    """One for each case, with a map for each of its `regions`."""


class _SaliencyRun(NamedTuple):
    image: PreparedImage
    config: SaliencyConfig
    method: SaliencyMethod
    explanation: Explanation


@dataclass(frozen=True, eq=False)
class _SaliencyItem[Result](WorkItem[Result]):
    targets: tuple[Target, ...]
    config: SaliencyConfig

    @property
    def query_count(self) -> int:
        return self.config.queries or 1

    def _run_default_method(self, engine: QueryEngine) -> _SaliencyRun:
        image = PreparedImage(engine, self.image.read(), MAP_SIDE)
        config = replace(self.config, seed=self.image.derive_seed(self.config.seed))
        # The query count is only a budget here, so it must not force a black-box method.
        method = select_default_method(image, replace(config, queries=None)).method
        return _SaliencyRun(image, config, method, method.explain(image, self.targets, config))


@dataclass(frozen=True, eq=False)
class ExplanationItem(_SaliencyItem[Explanation]):
    """Computes the default method's maps of `targets`."""

    def run(self, engine: QueryEngine) -> Explanation:
        return self._run_default_method(engine).explanation


@dataclass(frozen=True, eq=False)
class ScoredExplanationItem(_SaliencyItem[ScoredExplanation]):
    """Computes the default method's maps of `targets`, and scores the first."""

    ground_truth: GroundTruthRegion
    runs_randomization_test: bool

    @property
    def query_count(self) -> int:
        run_count = 2 if self.runs_randomization_test else 1
        return run_count * super().query_count + _SCORED_MAP_COUNT * (2 * _FAITHFULNESS_STEP_COUNT + 1)

    def run(self, engine: QueryEngine) -> ScoredExplanation:
        run = self._run_default_method(engine)
        faithfulness = self._score_first_map(run) if run.explanation.maps[0].status == "evidence" else None
        correlations: list[float | None] = []
        if self.runs_randomization_test:
            explanations = [(run.method, run.explanation)]
            (correlations,) = compute_randomization_correlations(run.image, self.targets, run.config, explanations)
        return ScoredExplanation(run.method.name, run.explanation, faithfulness, tuple(correlations))

    def _score_first_map(self, run: _SaliencyRun) -> MapFaithfulness:
        target = self.targets[0]
        seed = run.config.seed
        baseline_maps = build_baseline_maps(run.image, target, seed)
        scores, *baseline_scores = (
            compute_faithfulness(run.image, target, values, self.ground_truth, _FAITHFULNESS_STEP_COUNT, seed)
            for values in (run.explanation.maps[0].values, *baseline_maps.values())
        )
        return MapFaithfulness(scores, dict(zip(baseline_maps, baseline_scores, strict=True)))


def check_explanations(context: CheckContext) -> ExplanationsResult:
    if is_too_costly_to_explain(context.require_engine().model, context.effort):
        raise NotAssessedError(ExplanationsReason.TOO_COSTLY)
    evaluation = context.evaluation
    cases = select_explained_cases(evaluation, compute_explained_image_count(context))
    if not cases:
        raise NotAssessedError(ExplanationsReason.NO_PREDICTIONS)
    items = [
        ScoredExplanationItem(
            context.require_image(case.image_index),
            tuple(_build_target(evaluation, region) for region in case.regions),
            SaliencyConfig(context.seed, context.effort.saliency_query_count),
            _find_ground_truth(context, case.image_index, case.regions[0]),
            runs_randomization_test=case_index == 0 and context.effort.name != "quick",
        )
        for case_index, case in enumerate(cases)
    ]
    explanations = context.executor.run(context.require_engine(), items, "Computing saliency maps")
    return ExplanationsResult(tuple(cases), tuple(explanations))


def is_too_costly_to_explain(model: Model, effort: Effort) -> bool:
    """One black-box map takes more queries than the rest of a quick audit. A classifier's CAM takes few."""
    return model.task_type is TaskType.DETECTION and model.estimated_gmacs > effort.max_explained_gmacs


def compute_explained_image_count(context: CheckContext) -> int:
    """A costly model gets fewer images and not fewer masks, which would leave only noise in each map."""
    min_count = 1 if context.effort.name == "quick" else 2
    return scale_to_model(context.effort.explained_image_count, context.require_engine().model, min_count)


def _build_target(evaluation: Evaluation, region: LabeledRegion) -> Target:
    class_map = evaluation.model_class_map
    if class_map is None:
        return Target(region.class_index, region.box_xyxy, shape=region.shape)
    if region.class_index >= class_map.dataset_class_count:
        return Target(region.class_index - class_map.dataset_class_count, region.box_xyxy, shape=region.shape)
    model_classes = class_map.get_model_class_indexes(region.class_index)
    return Target.from_class_group(model_classes, region.box_xyxy, shape=region.shape)


def _find_ground_truth(context: CheckContext, image_index: int, region: LabeledRegion) -> GroundTruthRegion:
    """Return the annotation that best overlaps the region's box or, without a box, all those of its class."""
    annotations = context.evaluation.dataset.samples[image_index].annotations
    indexes = np.flatnonzero(annotations.labels == region.class_index)
    if region.box_xyxy is not None and len(annotations.labels):
        ious = compute_iou(np.array([region.box_xyxy]), annotations.boxes_xyxy)[0]
        indexes = ious.argsort()[-1:] if ious.max() >= _MIN_GROUND_TRUTH_IOU else indexes[:0]
    if not len(indexes):
        return GroundTruthRegion()
    image = load_annotated_image(context, image_index)
    has_segmentations = all(map(image.has_segmentation, indexes.tolist()))
    return GroundTruthRegion(
        image.rasterize_boxes(indexes), image.rasterize_objects(indexes) if has_segmentations else None
    )


CHECK = Check("explanations", check_explanations, requirements=(CheckContext.require_engine,))
