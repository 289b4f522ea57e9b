"""The evaluation of a detector, or of a COCO results file."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from auditor.adapters.onnx_model import OnnxDetector
from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.model import TaskType
from auditor.core.shapes import Geometry
from auditor.datasets.formats import open_images
from auditor.evaluation.base import DEFAULT_THRESHOLD, Evaluation, ItemOutcomes, ItemType, ScoredPredictions
from auditor.evaluation.decision_metrics import DecisionMetrics
from auditor.evaluation.metric_table import MetricId, MetricTable
from auditor.evaluation.miss_reasons import MissReason
from auditor.evaluation.operating_curves import CountCurve, compute_count_curve
from auditor.evaluation.outcomes import BACKGROUND, OutcomeTable
from auditor.metrics.coco import (
    CocoEvaluator,
    compute_coco_metrics,
    compute_shape_metrics,
    compute_uncapped_metrics,
    format_metric_key,
)
from auditor.metrics.matching import MAX_DETECTIONS_PER_CLASS, MAX_FEDERATED_DETECTIONS, MatchStatus
from auditor.metrics.open_images import compute_open_images_ap
from auditor.metrics.shape_tables import ShapeTables, build_shape_tables
from auditor.metrics.tide import TideErrors, TideErrorType, classify_errors
from auditor.stats.bootstrap import ResampledMetric, compute_resampled_mean
from auditor.stats.class_means import ClassItems


@dataclass(frozen=True, eq=False)
class DetectionEvaluation(Evaluation):
    """Items are the evaluated annotations, matched at IoU 0.5 in the model's geometry if the labels have it too."""

    task_type = TaskType.DETECTION
    item_type = ItemType.OBJECT
    uses_threshold = True
    primary_metric_key = "AP"
    item_metric_key = "recall"
    threshold_dependent_properties = Evaluation.threshold_dependent_properties | {
        "is_detected",
        "is_false_positive",
        "miss_reasons",
    }

    fallback_threshold: float = DEFAULT_THRESHOLD
    """The threshold if `requested_threshold` is None."""
    has_proposals: bool = False
    """Whether the model outputs its proposals before NMS."""
    uses_boxes: bool = False
    """Whether to disregard masks and oriented boxes, as in a comparison with a model that lacks them."""

    @property
    def class_metric_key(self) -> str:  # type: ignore[override]
        return format_metric_key("AP50", self.evaluator.shape_evaluator.geometry)

    @property
    def min_score(self) -> float:
        """The score under which the model's decoder discards detections. 0 for a results file."""
        return self.model.decoder_config.min_score if isinstance(self.model, OnnxDetector) else 0.0

    @functools.cached_property
    def shape_tables(self) -> ShapeTables:
        detections = [prediction.detections for prediction in self.predictions.detector_predictions]
        return build_shape_tables(self.dataset.samples, detections, uses_boxes=self.uses_boxes)

    @functools.cached_property
    def evaluator(self) -> CocoEvaluator:
        """Decides every true and false positive. `evaluator.box_evaluator` gives the AP of boxes."""
        annotations, detections, _ = self.shape_tables
        class_count = len(self.dataset.class_names)
        return CocoEvaluator(annotations, detections, class_count, self.bootstrap_weights, clusters=self.clusters)

    @functools.cached_property
    def protocol_evaluator(self) -> CocoEvaluator:
        """Follows pycocotools or, for federated labels, the LVIS API. It matches by boxes."""
        return self._apply_protocol(self.evaluator.box_evaluator)

    def _apply_protocol(self, evaluator: CocoEvaluator) -> CocoEvaluator:
        """Both protocols limit the number of detections, and pycocotools evaluates the annotations flagged `ignore`."""
        tables = [sample.annotations for sample in self.dataset.samples]
        if not self.is_federated and any(table.is_ignored.any() for table in tables):
            is_evaluated = np.concatenate([~(table.is_crowd | table.is_difficult) for table in tables])
            evaluator = replace(evaluator, annotations=replace(evaluator.annotations, is_evaluated=is_evaluated))
        if self.is_over_limit.any():
            evaluator = replace(evaluator, is_excluded=self.is_over_limit)
        return evaluator

    @functools.cached_property
    def evaluator_by_size(self) -> dict[str, CocoEvaluator]:
        """`protocol_evaluator` for each of `AREA_RANGES`."""
        return self.protocol_evaluator.split_by_area()

    @functools.cached_property
    def summary_metrics(self) -> dict[str, ResampledMetric]:
        """AP and AR by metric key: COCO's, the uncapped ones and, where they apply, others."""
        metrics = compute_coco_metrics(self.evaluator_by_size) | compute_uncapped_metrics(self.evaluator)
        # COCO's protocol covers masks. DOTA's has no limit on detections, since an aerial image holds hundreds.
        is_mask = self.evaluator.geometry is Geometry.MASK
        metrics |= compute_shape_metrics(self._apply_protocol(self.evaluator) if is_mask else self.evaluator)
        labeled_classes = np.flatnonzero(self.class_support)
        shared_classes = np.intersect1d(labeled_classes, self.class_map.shared_class_indexes)
        if 0 < len(shared_classes) < len(labeled_classes):
            metrics["AP_shared"] = self.class_items.compute_mean(self.protocol_evaluator.class_ap, shared_classes)
            metrics["AP50_shared"] = self.class_items.compute_mean(self.protocol_evaluator.class_ap50, shared_classes)
        if self.dataset.format_name == open_images.FORMAT_NAME:
            detections = [prediction.detections for prediction in self.predictions.detector_predictions]
            metrics["AP50_open_images"] = compute_open_images_ap(
                self.dataset, detections, self.bootstrap_weights, self.clusters
            )
        return metrics

    @functools.cached_property
    def metric_table(self) -> MetricTable:
        decisions = DecisionMetrics(self)
        return (
            {MetricId(name): metric for name, metric in self.summary_metrics.items()}
            | decisions.compute_pooled_metrics()
            | {MetricId("f1_macro"): decisions.compute_macro_f1()}
            | decisions.compute_false_positive_rates()
            | self._build_class_ap_tables()
            | decisions.compute_class_metrics()
        )

    def _build_class_ap_tables(self) -> MetricTable:
        table: MetricTable = {}
        for evaluator in dict.fromkeys((self.evaluator.box_evaluator, self.evaluator.shape_evaluator)):
            for name, class_ap in (("AP", evaluator.class_ap), ("AP50", evaluator.class_ap50)):
                table |= self._build_class_table(format_metric_key(name, evaluator.geometry), class_ap)
        return table

    @functools.cached_property
    def count_curves(self) -> dict[int | None, CountCurve]:
        detections = self.evaluator.detections
        statuses = self.evaluator.matches.statuses[0]

        def compute_curve(rows: Ints) -> CountCurve:
            scores = detections.scores[rows]
            false_scores = scores[statuses[rows] == MatchStatus.FALSE_POSITIVE]
            return compute_count_curve(scores[statuses[rows] == MatchStatus.TRUE_POSITIVE], [false_scores])

        rows = np.argsort(detections.labels)
        rows_by_class = np.split(rows, np.cumsum(np.bincount(detections.labels, minlength=len(self.class_support))))
        labeled_classes = np.flatnonzero(self.class_support).tolist()
        return {None: compute_curve(rows)} | {index: compute_curve(rows_by_class[index]) for index in labeled_classes}

    @functools.cached_property
    def is_federated(self) -> bool:
        """Whether each image is labeled for only some classes, as in LVIS."""
        return any(sample.unverified_classes is not None for sample in self.dataset.samples)

    @functools.cached_property
    def is_over_limit(self) -> Bools:
        """`[detections]`: whether the protocol's limit on the number of detections excludes it."""
        if not self.is_federated:
            return self.evaluator.matches.ranks >= MAX_DETECTIONS_PER_CLASS
        detections = self.evaluator.detections
        ranks = np.arange(len(detections)) - detections.image_offsets[detections.image_indexes]
        return np.asarray(ranks >= MAX_FEDERATED_DETECTIONS)

    @functools.cached_property
    def tide_errors(self) -> TideErrors:
        return classify_errors(self.evaluator)

    @functools.cached_property
    def has_labels(self) -> bool:
        return any(sample.annotations.is_evaluated.any() for sample in self.dataset.samples)

    @property
    def primary_metric(self) -> Floats:
        return self.class_items.compute_mean(self.evaluator.box_evaluator.class_ap).values

    @property
    def recognition_metric(self) -> Floats:
        return self.class_items.compute_mean(self.evaluator.class_ap50).values

    @property
    def class_metrics(self) -> Floats:
        return self.evaluator.shape_evaluator.class_ap50

    @property
    def class_items(self) -> ClassItems:
        return self.evaluator.class_items

    @property
    def class_support(self) -> Ints:
        return self.evaluator.positive_counts[:, 0].astype(np.int64)

    @functools.cached_property
    def image_scores(self) -> Floats:
        detections = self.evaluator.detections
        scores = np.zeros(self.class_presence.shape, np.float32)
        np.maximum.at(scores, (detections.image_indexes, detections.labels), detections.scores)
        return scores

    @functools.cached_property
    def item_outcomes(self) -> ItemOutcomes:
        annotations = self.evaluator.annotations
        annotation_indexes = np.flatnonzero(annotations.is_evaluated)
        matched_scores = self.evaluator.matched_scores[annotation_indexes]
        is_detected = self.is_detected[annotation_indexes]
        return ItemOutcomes(
            image_indexes=annotations.image_indexes[annotation_indexes],
            class_indexes=annotations.labels[annotation_indexes],
            is_correct=is_detected,
            scores=np.where(is_detected, matched_scores, self.best_scores[annotation_indexes]),
            annotation_indexes=annotation_indexes,
        )

    @functools.cached_property
    def scored_predictions(self) -> ScoredPredictions:
        detections = self.evaluator.detections
        statuses = self.evaluator.matches.statuses[0]
        is_evaluated = statuses != MatchStatus.IGNORED
        return ScoredPredictions(
            detections.image_indexes[is_evaluated],
            detections.scores[is_evaluated],
            statuses[is_evaluated] == MatchStatus.TRUE_POSITIVE,
        )

    @functools.cached_property
    def outcomes(self) -> OutcomeTable:
        """An undetected object shares a row with the best-scored false positive that is a class error on it."""
        annotations = self.evaluator.annotations
        detections = self.evaluator.detections
        errors = self.tide_errors
        annotation_indexes = self.evaluator.matches.matched_annotation_indexes.copy()
        is_true_positive = (annotation_indexes >= 0) & self.thresholds.is_reached(detections.scores, detections.labels)
        class_errors = np.flatnonzero(self.is_false_positive & (errors.error_types == TideErrorType.CLASSIFICATION))
        class_errors = class_errors[~self.is_detected[errors.annotation_indexes[class_errors]]]
        confused_indexes, first_indexes = np.unique(errors.annotation_indexes[class_errors], return_index=True)
        annotation_indexes[class_errors[first_indexes]] = confused_indexes
        rows = np.flatnonzero(is_true_positive | self.is_false_positive)
        predicted = OutcomeTable(
            detections.image_indexes[rows],
            np.append(annotations.labels, BACKGROUND)[annotation_indexes[rows]],
            detections.labels[rows],
            detections.scores[rows],
            annotation_indexes[rows],
            rows,
        )
        rows = np.setdiff1d(np.flatnonzero(annotations.is_evaluated), predicted.annotation_indexes)
        unpredicted = OutcomeTable.from_columns(
            annotations.image_indexes[rows], annotations.labels[rows], BACKGROUND, self.best_scores[rows], rows
        )
        return OutcomeTable.concatenate([predicted, unpredicted])

    @functools.cached_property
    def is_detected(self) -> Bools:
        """`[annotations]`: whether a matching detection reaches the threshold."""
        return self.thresholds.is_reached(self.evaluator.matched_scores, self.evaluator.annotations.labels)

    @functools.cached_property
    def is_false_positive(self) -> Bools:
        """`[detections]`: whether it is unmatched and reaches the threshold."""
        is_unmatched = self.evaluator.matches.statuses[0] == MatchStatus.FALSE_POSITIVE
        detections = self.evaluator.detections
        return np.asarray(is_unmatched & self.thresholds.is_reached(detections.scores, detections.labels))

    @functools.cached_property
    def best_scores(self) -> Floats:
        """`[annotations]`: the best score of its class on it, among the proposals and the matched detection."""
        if self.model is None:
            return np.asarray(np.maximum(0, self.evaluator.matched_scores))
        proposal_scores = np.concatenate(
            [prediction.best_scores for prediction in self.predictions.detector_predictions]
        )
        return np.asarray(np.maximum(proposal_scores, self.evaluator.matched_scores))

    @functools.cached_property
    def miss_reasons(self) -> Ints:
        """`[annotations]`: the `MissReason` at the threshold. Later assignments below take precedence."""
        unscored_reason = MissReason.NO_PROPOSAL if self.has_proposals else MissReason.UNKNOWN
        # The model outputs no detection under its `min_score`, and a best score of 0 stands for no proposal.
        threshold = np.maximum(self.thresholds.get_values(self.evaluator.annotations.labels), self.min_score)
        is_proposed = (self.best_scores > 0) & (self.best_scores >= threshold / 10)
        reasons = np.where(is_proposed, MissReason.BELOW_THRESHOLD, unscored_reason)
        reaches_threshold = is_proposed & (self.best_scores >= threshold)
        reasons[reaches_threshold] = MissReason.SUPPRESSED
        if self.has_proposals:
            is_outranked = np.concatenate(
                [prediction.is_outranked for prediction in self.predictions.detector_predictions]
            )
            reasons[reaches_threshold & is_outranked] = MissReason.OUTRANKED
        errors = self.tide_errors
        for error_type, reason in (
            (TideErrorType.LOCALIZATION, MissReason.POOR_LOCALIZATION),
            (TideErrorType.CLASSIFICATION, MissReason.WRONG_CLASS),
        ):
            reasons[errors.annotation_indexes[self.is_false_positive & (errors.error_types == error_type)]] = reason
        reasons[self.is_detected] = MissReason.DETECTED
        return reasons

    def compute_recall(self, is_selected: Bools) -> Floats:
        """Return the resampled recall of the evaluated annotations among `is_selected`, which is `[annotations]`."""
        is_included = self.evaluator.is_evaluated & is_selected
        image_indexes = self.evaluator.annotations.image_indexes[is_included]
        return compute_resampled_mean(image_indexes, self.bootstrap_weights, self.is_detected[is_included])

    def _get_default_threshold(self) -> float:
        return self.fallback_threshold
