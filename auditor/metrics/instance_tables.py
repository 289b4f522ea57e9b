"""A dataset's annotations and detections, each as one table of parallel arrays that is ordered by image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints, argsort_stable, compute_offsets
from auditor.core.instances import Detections
from auditor.core.shapes import AxisAlignedBoxes, Shapes
from auditor.datasets import Sample
from auditor.datasets.dataset import Annotations


class AreaRange(NamedTuple):
    """Inclusive bounds on an object's area, in square pixels."""

    min_area: float
    max_area: float


@dataclass(frozen=True, eq=False)
class InstanceTable:
    """The boxes of all images."""

    image_offsets: Ints
    """Shape `[image_count + 1]`: the index of each image's first row, and then the row count."""
    image_indexes: Ints
    """Shape `[N]`."""
    labels: Ints
    """Shape `[N]`: class indexes."""
    boxes_xyxy: Floats
    """Shape `[N, 4]`."""
    exact_shapes: Shapes | None = field(default=None, kw_only=True)
    """The oriented boxes or masks, if detections are matched by those."""

    @property
    def shapes(self) -> Shapes:
        """Each row in the geometry of the matching."""
        return AxisAlignedBoxes(self.boxes_xyxy) if self.exact_shapes is None else self.exact_shapes

    def without_shapes(self) -> Self:
        return replace(self, exact_shapes=None)

    def __len__(self) -> int:
        return len(self.labels)

    def get_image_slice(self, image_index: int) -> slice:
        """Return the rows of one image."""
        return slice(self.image_offsets[image_index], self.image_offsets[image_index + 1])


@dataclass(frozen=True, eq=False)
class AnnotationTable(InstanceTable):
    """The ground truth."""

    areas: Floats
    is_crowd: Bools
    is_evaluated: Bools
    """Whether the annotation must be detected. A detection that matches any other annotation is ignored."""
    is_box_only: Bools | None = field(default=None, kw_only=True)
    """Whether the label lacks the geometry of `exact_shapes`, so that it is matched by its box. None if none does."""
    has_shape_ap: bool = field(default=True, kw_only=True)
    """False if so many labels have only a box that an AP of `exact_shapes` would be biased."""

    def without_shapes(self) -> Self:
        return replace(self, exact_shapes=None, is_box_only=None)

    @classmethod
    def from_annotations(cls, annotations: Sequence[Annotations]) -> Self:
        """Concatenate the annotations of each image."""
        image_offsets = compute_offsets(annotations)
        tables = [Annotations(), *annotations]  # The empty table gives the shapes and dtypes if there is no image.
        return cls(
            image_offsets,
            _expand_offsets(image_offsets),
            _concatenate_column([table.labels for table in tables]),
            _concatenate_column([table.boxes_xyxy for table in tables]),
            _concatenate_column([table.areas for table in tables]),
            _concatenate_column([table.is_crowd for table in tables]),
            _concatenate_column([table.is_evaluated for table in tables]),
        )

    def is_evaluated_within(self, area_range: AreaRange) -> Bools:
        """Return whether each annotation is evaluated and has an area in `area_range`."""
        return self.is_evaluated & (self.areas >= area_range.min_area) & (self.areas <= area_range.max_area)


@dataclass(frozen=True, eq=False)
class DetectionTable(InstanceTable):
    """The predictions. Within an image, rows are in order of descending score."""

    scores: Floats
    ranking: Ints
    """All row indexes, in order of descending score. Ties are ordered by image id, as in pycocotools."""
    is_unverified: Bools | None = None
    """Whether federated labels may omit objects of the detection's class in its image. None if none may."""

    @classmethod
    def from_detections(
        cls, detections: Sequence[Detections], samples: Sequence[Sample], shapes: Shapes | None = None
    ) -> Self:
        """Concatenate the detections of each of `samples`. `shapes` are theirs, concatenated in the same order."""
        image_offsets = compute_offsets(detections)
        image_indexes = _expand_offsets(image_offsets)
        tables = [Detections(), *detections]
        scores = _concatenate_column([table.scores for table in tables])
        order = _order_within_images(scores, image_indexes)
        scores = scores[order]
        is_unverified = _find_unverified_detections(detections, samples)
        id_sort_keys = [(isinstance(sample.id, str), sample.id) for sample in samples]
        id_ranks = np.argsort(sorted(range(len(samples)), key=id_sort_keys.__getitem__))
        rows_by_id = np.argsort(id_ranks[image_indexes], kind="stable")
        return cls(
            image_offsets,
            image_indexes,
            _concatenate_column([table.labels for table in tables])[order],
            _concatenate_column([table.boxes_xyxy for table in tables])[order],
            scores,
            rows_by_id[argsort_stable(-scores[rows_by_id])],
            None if is_unverified is None else is_unverified[order],
            exact_shapes=None if shapes is None else shapes[order],
        )


def _order_within_images(scores: Floats, image_indexes: Ints) -> Ints | slice:
    """Return the index that sorts each image's rows by descending score. A model's rows are already in that order."""
    if ((scores[:-1] >= scores[1:]) | (image_indexes[:-1] != image_indexes[1:])).all():
        return slice(None)
    order = argsort_stable(-scores)
    return order[argsort_stable(image_indexes[order])]


def _find_unverified_detections(detections: Sequence[Detections], samples: Sequence[Sample]) -> Bools | None:
    if all(sample.unverified_classes is None for sample in samples):
        return None
    masks = []
    for table, sample in zip(detections, samples, strict=True):
        if sample.unverified_classes is None:
            masks.append(np.zeros(len(table), bool))
        else:
            verified_classes = (sample.present_classes | sample.absent_classes) - sample.unverified_classes
            masks.append(~np.isin(table.labels, list(verified_classes)))
    return np.concatenate(masks)


def _expand_offsets(image_offsets: Ints) -> Ints:
    """Return the image index of each row."""
    return np.repeat(np.arange(len(image_offsets) - 1), np.diff(image_offsets))


def _concatenate_column(arrays: Sequence[Array]) -> Array:
    return np.ascontiguousarray(np.concatenate(arrays))
