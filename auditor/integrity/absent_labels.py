"""Finds images that count as empty, although a detector finds objects in them as it does in labeled images."""

from collections.abc import Sequence

import numpy as np

from auditor.core.arrays import Bools
from auditor.datasets import Sample
from auditor.integrity.box_faults import rank_by_frequency
from auditor.integrity.faults import FaultEvidence, IntegrityFault
from auditor.metrics.coco import CocoEvaluator
from auditor.metrics.matching import MatchStatus
from auditor.stats.clusters import ImageClusters

_MIN_REFERENCE_IMAGE_COUNT = 3
_SIGNIFICANCE_LEVEL = 0.005
_MIN_RATE_RATIO_WITHOUT_FILE = 0.1
_MIN_RATE_RATIO_IF_DECLARED_EMPTY = 0.5
"""An annotator's statement that an image is empty needs more evidence against it than a missing file does."""


def find_absent_labels(
    samples: Sequence[Sample], evaluator: CocoEvaluator, clusters: ImageClusters
) -> FaultEvidence | None:
    """Test whether confident detections are more frequent in empty images than false positives in labeled ones.

    A detection is confident if it scores as high as the median true positive. Images without a label file are tested
    apart from those that are declared empty. Images with verified negative labels are not tested.
    """
    detections = evaluator.detections
    statuses = evaluator.matches.statuses[0]
    is_true_positive = statuses == MatchStatus.TRUE_POSITIVE
    is_labeled = np.array([len(sample.annotations) > 0 for sample in samples])
    is_empty = ~is_labeled & [not (sample.present_classes or sample.absent_classes) for sample in samples]
    if (
        not is_empty.any()
        or clusters.count_distinct(detections.image_indexes[is_true_positive]) < _MIN_REFERENCE_IMAGE_COUNT
    ):
        return None

    def select_images(is_selected: Bools) -> Bools:
        return np.bincount(detections.image_indexes[is_selected], minlength=len(samples)) > 0

    is_confident = detections.scores >= np.median(detections.scores[is_true_positive])
    is_confident_error = is_confident & (statuses == MatchStatus.FALSE_POSITIVE)
    has_error = select_images(is_confident_error)
    object_rate = select_images(is_confident)[is_labeled].mean()
    has_file = np.array([sample.has_label_file for sample in samples])
    is_affected = np.zeros(len(samples), bool)
    for is_tested, min_rate_ratio in (
        (is_empty & ~has_file, _MIN_RATE_RATIO_WITHOUT_FILE),
        (is_empty & has_file, _MIN_RATE_RATIO_IF_DECLARED_EMPTY),
    ):
        hit_count, tested_count = map(clusters.count_distinct, (is_tested & has_error, is_tested))
        if not hit_count:
            continue
        from scipy.stats import hypergeom

        is_pooled = is_tested | is_labeled
        pooled_hit_count, pooled_count = map(clusters.count_distinct, (is_pooled & has_error, is_pooled))
        p_value = hypergeom.sf(hit_count - 1, pooled_count, pooled_hit_count, tested_count)  # Fisher's exact test
        if p_value < _SIGNIFICANCE_LEVEL and hit_count >= min_rate_ratio * object_rate * tested_count:
            is_affected |= is_tested
    if not is_affected.any():
        return None

    # Half of the true positives are not confident, so the affected images are counted at a lower score.
    is_probable = detections.scores >= np.quantile(detections.scores[is_true_positive], 0.1)
    is_listed = is_probable & is_affected[detections.image_indexes]
    ranked_rows = detections.ranking[is_listed[detections.ranking]]
    image_indexes = tuple(dict.fromkeys(detections.image_indexes[ranked_rows].tolist()))
    class_indexes = rank_by_frequency(detections.labels[is_listed])
    return FaultEvidence(IntegrityFault.ABSENT_LABELS, image_indexes, len(image_indexes), len(samples), class_indexes)
