"""The mapping from a model's class indexes to a dataset's."""

import functools
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from auditor.core.arrays import Floats, Ints
from auditor.core.geometry import suppress_overlaps
from auditor.core.instances import Detections
from auditor.core.shapes import OrientedBoxes

UNMATCHED = -1
"""The dataset class index of a model class that the dataset lacks."""


class NmsConfig(Protocol):
    """The parameters of non-maximum suppression. A detector's decoder config has them."""

    @property
    def nms_iou(self) -> float: ...

    @property
    def max_detections(self) -> int: ...


@dataclass(frozen=True, eq=False)
class ClassMap:
    """Maps each model class to at most one dataset class. Several model classes may map to the same one."""

    dataset_class_indexes: Ints
    """Shape `[model_class_count]`. Each value is an index into `Dataset.classes`, or `UNMATCHED`."""
    dataset_class_count: int
    """The number of classes in the dataset."""

    @functools.cached_property
    def shared_class_indexes(self) -> Ints:
        """The sorted indexes of the dataset classes that some model class maps to."""
        return np.unique(self.dataset_class_indexes[self.dataset_class_indexes != UNMATCHED])

    def map_class_indexes(self, model_class_indexes: Ints) -> Ints:
        """Return the dataset class index of each model class index. One that is out of range gives `UNMATCHED`."""
        return np.append(self.dataset_class_indexes, UNMATCHED)[
            np.minimum(model_class_indexes, len(self.dataset_class_indexes))
        ]

    def get_model_class_indexes(self, dataset_class_index: int) -> Ints:
        """Return the indexes of the model classes that map to `dataset_class_index`."""
        return np.flatnonzero(self.dataset_class_indexes == dataset_class_index)

    def map_detections(self, detections: Detections, nms_config: NmsConfig) -> Detections:
        """Relabel detections with dataset classes, and drop those of unmatched classes.

        Args:
            detections: Labeled with model classes, in order of descending score.
            nms_config: NMS runs again if several model classes map to one dataset class.
        """
        mapped = replace(detections, labels=self.map_class_indexes(detections.labels))
        mapped = mapped[mapped.labels != UNMATCHED]
        has_merged_classes = len(self.shared_class_indexes) < np.count_nonzero(self.dataset_class_indexes != UNMATCHED)
        if not has_merged_classes:
            return mapped
        corners_xy = mapped.shapes.corners_xy if isinstance(mapped.shapes, OrientedBoxes) else None
        return mapped[
            suppress_overlaps(
                mapped.boxes_xyxy, mapped.labels, nms_config.nms_iou, nms_config.max_detections, corners_xy=corners_xy
            )
        ]

    def map_probabilities(self, scores: Floats, *, multi_label: bool) -> Floats:
        """Map a classifier's probabilities to the dataset classes, followed by the model classes.

        Args:
            scores: Shape `[model_class_count]`.
            multi_label: Merged classes take their maximum probability if True, and their sum if False.

        Returns:
            Shape `[dataset_class_count + model_class_count]`. An entry that cannot be the prediction is -1: a dataset
            class that the model lacks, or a model class that is already counted under a dataset class.
        """
        dataset_class_indexes = self.map_class_indexes(np.arange(len(scores)))
        is_matched = dataset_class_indexes != UNMATCHED
        mapped = np.concatenate([np.full(self.dataset_class_count, -1.0), np.where(is_matched, -1, scores)])
        mapped[self.shared_class_indexes] = 0
        merge = np.maximum if multi_label else np.add
        merge.at(mapped, dataset_class_indexes[is_matched], scores[is_matched])
        return mapped
