"""The classes of which the baseline gets some items correct, and a candidate none."""

from dataclasses import dataclass

import numpy as np

from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.core.arrays import Ints
from auditor.core.severity import Severity
from auditor.stats.significance import is_significant

_MIN_IMAGE_COUNT = 2
_MAX_FLIP_RATE = 0.5


@dataclass(frozen=True, eq=False)
class LostClasses:
    candidate: ModelUnderComparison
    image_count_by_class: dict[int, int]
    """The distinct images in which the baseline gets the class correct, in descending order."""
    significant_count: int
    """That many of the first classes are lost beyond chance."""
    image_indexes: Ints
    """The image of each lost item, in the order of the classes and then of the baseline's score."""
    severity: Severity = Severity.MAJOR


def find_lost_classes(context: ComparisonContext, candidate: ModelUnderComparison) -> LostClasses | None:
    """Return None unless some loss is unlikely at the rate at which `candidate` loses items of the other classes."""
    items = context.items
    is_correct = items.is_correct[context.baseline]
    is_lost = is_correct & ~np.isin(items.class_indexes, items.class_indexes[items.is_correct[candidate]])
    is_other = is_correct & ~is_lost
    flip_rate = min(((is_other & ~items.is_correct[candidate]).sum() + 1) / (is_other.sum() + 2), _MAX_FLIP_RATE)
    clusters = context.baseline.evaluation.clusters
    counts = {
        class_index: clusters.count_distinct(items.image_indexes[is_lost & (items.class_indexes == class_index)])
        for class_index in np.unique(items.class_indexes[is_lost]).tolist()
    }
    counts = dict(sorted(counts.items(), key=lambda entry: -entry[1]))
    test_count = len(np.unique(items.class_indexes[is_correct])) * len(context.candidates)
    significant_count = sum(
        count >= _MIN_IMAGE_COUNT and is_significant(flip_rate**count, test_count) for count in counts.values()
    )
    if not significant_count:
        return None
    rank_by_class = {class_index: rank for rank, class_index in enumerate(counts)}
    ranks = np.array([rank_by_class[class_index] for class_index in items.class_indexes[is_lost].tolist()])
    order = np.lexsort((-items.scores[context.baseline][is_lost], ranks))
    return LostClasses(candidate, counts, significant_count, items.image_indexes[is_lost][order])
