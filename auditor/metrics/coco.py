"""COCO's detection metrics."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.shapes import Geometry
from auditor.metrics.average_precision import compute_average_precision
from auditor.metrics.instance_tables import AnnotationTable, AreaRange, DetectionTable
from auditor.metrics.matching import AREA_RANGES, IOU_THRESHOLDS, Matches, MatchStatus, match_detections
from auditor.metrics.overlaps import Overlaps, find_overlaps
from auditor.stats.bootstrap import (
    ResampledMetric,
    compute_resampled_mean,
    divide_or_nan,
    sum_by_group,
)
from auditor.stats.class_means import INTERPOLATED_AP_BIAS, UNBIASED, ClassItems
from auditor.stats.clusters import ImageClusters

_IOU_75_INDEX = 5
"""The index of 0.75 in `IOU_THRESHOLDS`."""
SHAPE_METRIC_KEYS = ("AP_mask", "AP50_mask", "AP_oriented", "AP50_oriented")


class PrecisionRecallCurve(NamedTuple):
    """Parallel arrays, in order of descending score threshold."""

    thresholds: Floats
    precision: Floats
    recall: Floats


@dataclass(frozen=True, eq=False)
class CocoEvaluator:
    """Evaluates detections against annotations. Metrics are resampled, as `auditor.stats.bootstrap` describes."""

    annotations: AnnotationTable
    detections: DetectionTable
    class_count: int
    weights: Array
    """From `draw_bootstrap_weights`."""
    area_range: AreaRange = AREA_RANGES["all"]
    clusters: ImageClusters | None = None
    """None if all images are distinct."""
    is_excluded: Bools | None = None
    """Shape `[detection_count]`: those past a limit on the lowest scores of an image. They are ignored."""

    @property
    def geometry(self) -> Geometry:
        """The geometry whose IoU matches detections to annotations."""
        return self.detections.shapes.geometry

    @property
    def box_evaluator(self) -> CocoEvaluator:
        """Matches by axis-aligned boxes, as every metric whose key names no geometry does. It may be this evaluator."""
        return self if self.geometry is Geometry.BOX else self._evaluator_without_shapes

    @property
    def shape_evaluator(self) -> CocoEvaluator:
        """Matches no detection to an evaluated label that has only a box. With many such labels, it matches boxes."""
        if not self.annotations.has_shape_ap:
            return self.box_evaluator
        return self if self.annotations.is_box_only is None else self._evaluator_without_box_matches

    @functools.cached_property
    def _evaluator_without_shapes(self) -> CocoEvaluator:
        return replace(self, annotations=self.annotations.without_shapes(), detections=self.detections.without_shapes())

    @functools.cached_property
    def overlaps(self) -> Overlaps:
        """The pairs that can match."""
        return find_overlaps(self.annotations, self.detections, IOU_THRESHOLDS[0], is_same_class=True)

    @functools.cached_property
    def matches(self) -> Matches:
        matches = match_detections(self.annotations, self.detections, self.area_range, overlaps=self.overlaps)
        if self.is_excluded is not None:
            # Matching is greedy in order of score, so the other detections' matches do not depend on these.
            matches.statuses[:, self.is_excluded] = MatchStatus.IGNORED
            matches.matched_annotation_indexes[self.is_excluded] = -1
        return matches

    @functools.cached_property
    def is_evaluated(self) -> Bools:
        """Shape `[annotation_count]`: whether the annotation must be detected."""
        return self.annotations.is_evaluated_within(self.area_range)

    @functools.cached_property
    def positive_counts(self) -> Floats:
        """Shape `[class_count, 1 + resample_count]`: the number of evaluated annotations."""
        return self.count_annotations_by_class(self.is_evaluated)

    @functools.cached_property
    def class_ap(self) -> Floats:
        """Shape `[class_count, 1 + resample_count]`: the mean AP over IoU 0.5 to 0.95."""
        return self.compute_class_ap(self.matches.statuses)

    @functools.cached_property
    def class_ap50(self) -> Floats:
        """Shape `[class_count, 1 + resample_count]`: the AP at IoU 0.5."""
        return self.compute_class_ap(self.matches.statuses[:1])

    @functools.cached_property
    def matched_scores(self) -> Floats:
        """Shape `[annotation_count]`: the score of the matching detection at IoU 0.5, or negative infinity."""
        annotation_indexes = self.matches.matched_annotation_indexes
        is_matched = annotation_indexes >= 0
        scores = np.full(len(self.annotations), -np.inf)
        scores[annotation_indexes[is_matched]] = self.detections.scores[is_matched]
        return scores

    @functools.cached_property
    def class_items(self) -> ClassItems:
        """The evaluated annotations, for means of AP over the classes."""
        return ClassItems(
            self.annotations.image_indexes[self.is_evaluated],
            self.annotations.labels[self.is_evaluated],
            self.class_count,
            self._image_clusters,
            INTERPOLATED_AP_BIAS,
        )

    @functools.cached_property
    def _image_clusters(self) -> ImageClusters:
        return self.clusters or ImageClusters(np.arange(len(self.weights)))

    def split_by_area(self) -> dict[str, CocoEvaluator]:
        """Return an evaluator for each of `AREA_RANGES`. This one is reused for its own range."""
        return {
            name: self if area_range == self.area_range else self._copy_with(area_range, self.overlaps)
            for name, area_range in AREA_RANGES.items()
        }

    @functools.cached_property
    def _evaluator_without_box_matches(self) -> CocoEvaluator:
        assert self.annotations.is_box_only is not None
        is_matchable = ~(self.annotations.is_box_only & self.annotations.is_evaluated)
        return self._copy_with(self.area_range, self.overlaps.select_annotations(is_matchable))

    def _copy_with(self, area_range: AreaRange, overlaps: Overlaps) -> CocoEvaluator:
        evaluator = replace(self, area_range=area_range)
        vars(evaluator)["overlaps"] = overlaps  # Fills the cached property.
        return evaluator

    def count_annotations_by_class(self, is_selected: Bools) -> Floats:
        """Return shape `[class_count, 1 + resample_count]`, for `is_selected` of shape `[annotation_count]`."""
        return sum_by_group(
            self.annotations.labels[is_selected],
            self.annotations.image_indexes[is_selected],
            self.weights,
            self.class_count,
        )

    def count_images(self, is_selected: Bools) -> int:
        """Return the number of distinct images with a selected annotation. `is_selected` is `[annotation_count]`."""
        return self._image_clusters.count_distinct(self.annotations.image_indexes[is_selected])

    def compute_class_ap(
        self, statuses: Array, labels: Ints | None = None, positive_counts: Floats | None = None
    ) -> Floats:
        """Return the AP for other match statuses, with shape `[class_count, 1 + resample_count]`.

        Args:
            statuses: Shape `[iou_threshold_count, detection_count]`.
            labels: Replaces the detections' class indexes.
            positive_counts: Replaces the number of annotations of each class.
        """
        return compute_average_precision(
            self.detections.ranking,
            self.detections.labels if labels is None else labels,
            self.detections.image_indexes,
            statuses,
            self.positive_counts if positive_counts is None else positive_counts,
            self.weights,
        )

    def compute_average_recall(self, max_detection_count: float = np.inf) -> ResampledMetric:
        """Return the mean recall over classes and IoU thresholds.

        Args:
            max_detection_count: Number of detections that count, for each image and class.
        """
        is_hit = self.matches.statuses == MatchStatus.TRUE_POSITIVE.value
        hit_indexes = np.flatnonzero(is_hit.any(axis=0) & (self.matches.ranks < max_detection_count))
        hit_counts = sum_by_group(
            self.detections.labels[hit_indexes],
            self.detections.image_indexes[hit_indexes],
            self.weights,
            self.class_count,
            is_hit.take(hit_indexes, axis=1).mean(axis=0),
        )
        return replace(self.class_items, bias_model=UNBIASED).compute_mean(
            divide_or_nan(hit_counts, self.positive_counts)
        )

    def compute_recall(self, threshold: float, is_selected: Bools | None = None) -> Floats:
        """Return the recall at IoU 0.5, with all classes pooled.

        Args:
            threshold: Minimum detection score.
            is_selected: Shape `[annotation_count]`. Restricts the recall to these annotations.
        """
        is_included = self.is_evaluated if is_selected is None else self.is_evaluated & is_selected
        is_detected = self.matched_scores[is_included] >= threshold
        return compute_resampled_mean(self.annotations.image_indexes[is_included], self.weights, is_detected)

    def compute_precision(self, threshold: float) -> ResampledMetric:
        """Return the pooled precision at IoU 0.5. Its sample is the images with a score of at least `threshold`."""
        statuses = self.matches.statuses[0]
        is_included = (self.detections.scores >= threshold) & (statuses != MatchStatus.IGNORED)
        image_indexes = self.detections.image_indexes[is_included]
        is_true_positive = statuses[is_included] == MatchStatus.TRUE_POSITIVE
        precision = compute_resampled_mean(image_indexes, self.weights, is_true_positive)
        return ResampledMetric(precision, self._image_clusters.count_distinct(image_indexes))

    def compute_precision_recall_curve(self) -> PrecisionRecallCurve:
        """Return the curve of the observed sample at IoU 0.5, with all classes pooled."""
        statuses = self.matches.statuses[0]
        ranking = self.detections.ranking[statuses[self.detections.ranking] != MatchStatus.IGNORED]
        scores = self.detections.scores[ranking]
        threshold_indexes = np.flatnonzero(np.diff(scores, append=-np.inf))
        true_positive_counts = np.cumsum(statuses[ranking] == MatchStatus.TRUE_POSITIVE)[threshold_indexes]
        return PrecisionRecallCurve(
            thresholds=scores[threshold_indexes],
            precision=true_positive_counts / (threshold_indexes + 1),
            recall=true_positive_counts / max(self.is_evaluated.sum(), 1),
        )

    def find_best_threshold(self) -> float | None:
        """Return the threshold with the highest F1, rounded down to two significant digits, or None at zero recall."""
        thresholds, precision, recall = self.compute_precision_recall_curve()
        if not recall.any():
            return None
        threshold = float(thresholds[np.argmax(precision * recall / np.maximum(precision + recall, 1e-12))])
        step = 10.0 ** (np.floor(np.log10(max(abs(threshold), 1e-12))) - 1)
        return min(threshold, float(f"{np.floor(threshold / step + 1e-9) * step:.2g}"))


def compute_coco_metrics(evaluators: Mapping[str, CocoEvaluator]) -> dict[str, ResampledMetric]:
    """Return COCO's twelve metrics by key. Those of an area range that has no annotation are omitted.

    Args:
        evaluators: From `CocoEvaluator.split_by_area`, with the detections past the limit excluded.
    """
    range_names = [name for name, evaluator in evaluators.items() if evaluator.is_evaluated.any()]
    with ThreadPoolExecutor(len(AREA_RANGES)) as pool:
        results = pool.map(lambda name: _compute_range_metrics(name, evaluators[name]), range_names)
    return {key: metric for metrics in results for key, metric in metrics.items()}


def _compute_range_metrics(range_name: str, evaluator: CocoEvaluator) -> dict[str, ResampledMetric]:
    compute_mean_ap = evaluator.class_items.compute_mean
    if range_name != "all":
        return {
            f"AP_{range_name}": compute_mean_ap(evaluator.class_ap),
            f"AR_{range_name}": evaluator.compute_average_recall(),
        }
    return {
        "AP": compute_mean_ap(evaluator.class_ap),
        "AP50": compute_mean_ap(evaluator.class_ap50),
        "AP75": compute_mean_ap(evaluator.compute_class_ap(evaluator.matches.statuses[[_IOU_75_INDEX]])),
        **{f"AR{count}": evaluator.compute_average_recall(count) for count in (1, 10, 100)},
    }


def format_metric_key(name: str, geometry: Geometry) -> str:
    """Return a key such as `AP_mask`. That of boxes is `name` itself."""
    return name if geometry is Geometry.BOX else f"{name}_{geometry}"


def compute_shape_metrics(evaluator: CocoEvaluator) -> dict[str, ResampledMetric]:
    """Return `AP_mask` and `AP50_mask`, or `AP_oriented` and `AP50_oriented`. Boxes give neither.

    A label that has only a box counts as a false negative, so boxes never raise these metrics.
    """
    evaluator = evaluator.shape_evaluator
    if evaluator.geometry is Geometry.BOX or not evaluator.is_evaluated.any():
        return {}
    return {
        format_metric_key("AP", evaluator.geometry): evaluator.class_items.compute_mean(evaluator.class_ap),
        format_metric_key("AP50", evaluator.geometry): evaluator.class_items.compute_mean(evaluator.class_ap50),
    }


def compute_uncapped_metrics(evaluator: CocoEvaluator) -> dict[str, ResampledMetric]:
    """Return AP and AP50 by key, for an `evaluator` that excludes no detection."""
    evaluator = evaluator.box_evaluator
    return {
        key: evaluator.class_items.compute_mean(class_ap)
        for key, class_ap in (("AP_uncapped", evaluator.class_ap), ("AP50_uncapped", evaluator.class_ap50))
    }
