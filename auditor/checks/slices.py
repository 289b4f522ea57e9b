"""Subsets of the objects or images on which the model performs significantly worse."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.detection_accuracy import find_small_object_gap
from auditor.checks.discovered_slices import DiscoveryResult, discover_slices
from auditor.checks.not_assessed import NotAssessedError, TooFewLabeledImages
from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.geometry import compute_areas, compute_iou
from auditor.core.severity import Severity
from auditor.datasets.groups import NO_GROUP
from auditor.evaluation.base import Evaluation, ItemOutcomes
from auditor.evaluation.detection import DetectionEvaluation
from auditor.stats.bootstrap import ResampledMetric, compute_bootstrap_interval, compute_resampled_mean
from auditor.stats.gaps import is_significantly_lower
from auditor.stats.significance import is_significantly_positive

MAX_GROUP_COUNT = 40
SLICE_BINS = {
    "size": ("tiny", "small", "medium", "large"),
    "crowding": ("1 to 4 objects", "5 to 14 objects", "15 or more"),
    "overlap": ("clear", "touching", "overlapping"),
    "position": ("centre", "between", "edge"),
    "brightness": ("dark", "medium", "bright"),
}
"""The bins of each built-in attribute. Both are part of the metric keys."""

_MIN_SLICE_IMAGE_COUNT = 10
_MIN_GAP = 0.1
_MAJOR_GAP = 0.25
_MAJOR_METRIC_RATIO = 0.5
_SIZE_QUANTILE_COUNT = 8
_BACKFITTING_PASS_COUNT = 3
_SHRINKAGE_COUNT = 2


class SlicesReason(enum.Enum):
    UNIFORM_SAMPLE = enum.auto()
    """No attribute has more than one slice."""


@dataclass(frozen=True, eq=False)
class SliceGap:
    """A significant gap between a slice and the attribute's other slices."""

    severity: Severity
    other_metric: float
    adjusted_gap: float
    """The gap that remains after adjusting for class and, for objects, for size."""


@dataclass(frozen=True, eq=False)
class SliceResult:
    name: str
    item_count: int
    incorrect_item_indexes: Ints
    """Into the evaluation's `item_outcomes`."""
    metric: Estimate
    """The fraction of its items that are correct."""
    gap: SliceGap | None
    is_testable: bool
    """Whether a total failure on it would be significant."""
    is_unproven: bool
    """Whether it has a gap of major size that is significant alone, but not after the correction for all slices."""


@dataclass(frozen=True)
class AttributeResult:
    name: str
    """A key of `SLICE_BINS`, or a column of the user's groups."""
    slices: tuple[SliceResult, ...]
    """Those that have items."""
    is_user_defined: bool
    unassigned_image_count: int
    """The number of images with an item that is in none of the slices."""
    image_indexes_by_slice: Mapping[str, Ints]
    """For an attribute of whole images, all images of each slice, also those without items. Otherwise empty."""


class SkippedAttribute(NamedTuple):
    """A column of the user's groups that has more than `MAX_GROUP_COUNT` values."""

    name: str
    value_count: int


@dataclass(frozen=True)
class SlicesResult:
    attributes: tuple[AttributeResult, ...]
    skipped_attributes: tuple[SkippedAttribute, ...]
    discovery: DiscoveryResult | None = None
    """None if too few images can be read."""

    @property
    def is_uniform(self) -> bool:
        """Whether no attribute has more than one slice."""
        return not any(len(attribute.slices) > 1 for attribute in self.attributes)

    @property
    def is_conclusive(self) -> bool:
        """Whether the absence of a gap is evidence: every attribute was compared, with enough images to show one."""
        slices = [data_slice for attribute in self.attributes for data_slice in attribute.slices]
        return (
            not self.skipped_attributes
            and (any(data_slice.is_testable for data_slice in slices) or self._is_covered_by_discovery)
            and not any(data_slice.is_unproven for data_slice in slices)
        )

    @property
    def _is_covered_by_discovery(self) -> bool:
        """Whether discovery could find a weak slice in a sample that has no user-defined groups to compare."""
        return (
            self.discovery is not None
            and not self.discovery.is_truncated
            and any(scope.detectable_image_count is not None for scope in self.discovery.scopes)
            and not any(attribute.is_user_defined and len(attribute.slices) > 1 for attribute in self.attributes)
        )


@dataclass(frozen=True, eq=False)
class _Attribute:
    """A partition of the evaluation's items."""

    name: str
    mask_by_slice: dict[str, Bools]
    is_user_defined: bool = False
    is_tested: bool = True
    image_indexes_by_slice: dict[str, Ints] = field(default_factory=dict)

    def to_item_attribute(self, image_indexes: Ints) -> _Attribute:
        """Convert a partition of the images to one of the items that are in `image_indexes`."""
        return replace(
            self,
            mask_by_slice={name: mask[image_indexes] for name, mask in self.mask_by_slice.items()},
            image_indexes_by_slice={name: np.flatnonzero(mask) for name, mask in self.mask_by_slice.items()},
        )


def check_slices(context: CheckContext) -> SlicesResult:
    evaluation = context.evaluation
    items = evaluation.item_outcomes
    if evaluation.clusters.count_distinct(items.image_indexes) < 2 * _MIN_SLICE_IMAGE_COUNT:
        raise NotAssessedError(TooFewLabeledImages(2 * _MIN_SLICE_IMAGE_COUNT))

    attributes: list[_Attribute] = []
    relative_areas: Floats = np.zeros(len(items.image_indexes))
    if isinstance(evaluation, DetectionEvaluation):
        geometry = _ObjectGeometry.from_evaluation(evaluation)
        relative_areas = geometry.compute_relative_areas()
        attributes += _build_object_attributes(
            geometry, relative_areas, items.image_indexes, is_size_tested=find_small_object_gap(evaluation) is None
        )
    if context.identified_model:
        brightness = np.array([prediction.brightness for prediction in evaluation.predictions.image_predictions])
        attributes.append(_bin_attribute("brightness", brightness, (0.3, 0.6)).to_item_attribute(items.image_indexes))
    skipped_attributes = []
    for column_name, group_by_image in context.groups.items():
        image_groups = np.array([group_by_image.get(sample.name, "") for sample in evaluation.dataset.samples])
        group_names = sorted(set(image_groups[items.image_indexes].tolist()) - {""})
        value_count = len(set(group_names) - {NO_GROUP})
        if value_count > MAX_GROUP_COUNT:
            skipped_attributes.append(SkippedAttribute(column_name, value_count))
        elif group_names:
            mask_by_slice = {group_name: image_groups == group_name for group_name in group_names}
            attributes.append(
                _Attribute(column_name, mask_by_slice, is_user_defined=True).to_item_attribute(items.image_indexes)
            )

    comparison_count = sum(len(attribute.mask_by_slice) for attribute in attributes)
    tester = _SliceTester(evaluation, _compute_residuals(items, relative_areas), comparison_count)
    size_tester = replace(tester, residuals=_compute_residuals(items, np.zeros_like(relative_areas)))
    results = tuple(
        (size_tester if attribute.name == "size" else tester).evaluate_attribute(attribute) for attribute in attributes
    )
    result = SlicesResult(results, tuple(skipped_attributes), discover_slices(context))
    if result.is_uniform and not (result.skipped_attributes or result.discovery):
        raise NotAssessedError(SlicesReason.UNIFORM_SAMPLE)
    return result


def _compute_residuals(items: ItemOutcomes, relative_areas: Floats) -> Floats:
    """Return each item's correctness less the additive effects of its size quantile and its class."""
    residuals = items.is_correct.astype(float)
    quantiles = np.quantile(relative_areas, np.arange(1, _SIZE_QUANTILE_COUNT) / _SIZE_QUANTILE_COUNT)
    size_indexes = np.searchsorted(quantiles, relative_areas)
    for level_indexes in (size_indexes, items.class_indexes) * _BACKFITTING_PASS_COUNT:
        effects = np.bincount(level_indexes, residuals) / (np.bincount(level_indexes) + _SHRINKAGE_COUNT)
        residuals -= effects[level_indexes]
    return residuals


@dataclass(frozen=True, eq=False)
class _SliceTester:
    """Each mask has one entry for each item of `evaluation`."""

    evaluation: Evaluation
    residuals: Floats
    comparison_count: int

    def evaluate_attribute(self, attribute: _Attribute) -> AttributeResult:
        is_assigned = np.any(list(attribute.mask_by_slice.values()), axis=0)
        slices = tuple(
            self._evaluate_slice(attribute, slice_name, is_assigned)
            for slice_name, mask in attribute.mask_by_slice.items()
            if mask.any()
        )
        unassigned_image_count = len(np.unique(self.evaluation.item_outcomes.image_indexes[~is_assigned]))
        return AttributeResult(
            attribute.name, slices, attribute.is_user_defined, unassigned_image_count, attribute.image_indexes_by_slice
        )

    def _evaluate_slice(self, attribute: _Attribute, slice_name: str, is_assigned: Bools) -> SliceResult:
        mask = attribute.mask_by_slice[slice_name]
        other_mask = is_assigned & ~mask
        is_correct = self.evaluation.item_outcomes.is_correct
        metric = self._compute_mean(is_correct, mask)
        other_metric = self._compute_mean(is_correct, other_mask)
        gap = uncorrected_gap = None
        if attribute.is_tested:
            uncorrected_gap = self._find_gap(attribute, mask, other_mask, 1)
            gap = uncorrected_gap and self._find_gap(attribute, mask, other_mask, self.comparison_count)
        total_failure = ResampledMetric(np.zeros_like(metric.values), metric.image_count)
        return SliceResult(
            slice_name,
            int(mask.sum()),
            np.flatnonzero(mask & ~is_correct),
            compute_bootstrap_interval(*metric),
            gap,
            is_testable=is_significantly_lower(total_failure, other_metric, self.comparison_count),
            is_unproven=bool(
                uncorrected_gap and not gap and metric.values[0] < _MAJOR_METRIC_RATIO * other_metric.values[0]
            ),
        )

    def _find_gap(
        self, attribute: _Attribute, mask: Bools, other_mask: Bools, comparison_count: int
    ) -> SliceGap | None:
        """A user-defined group is tested on the raw gap alone, because that is the gap that its members experience."""
        items = self.evaluation.item_outcomes
        metric = self._compute_mean(items.is_correct, mask)
        other_metric = self._compute_mean(items.is_correct, other_mask)
        raw_gap = other_metric.values[0] - metric.values[0]
        if not (raw_gap >= _MIN_GAP and is_significantly_lower(metric, other_metric, comparison_count)):
            return None
        adjusted_gap = (
            self._compute_mean(self.residuals, other_mask).values - self._compute_mean(self.residuals, mask).values
        )
        if not attribute.is_user_defined:
            image_count = min(metric.image_count, other_metric.image_count)
            # The t-test has no power on few images, where the adjustment must leave most of the raw gap instead.
            is_confirmed = (
                adjusted_gap[0] >= raw_gap / 2
                if image_count < _MIN_SLICE_IMAGE_COUNT
                else is_significantly_positive(adjusted_gap, image_count, comparison_count)
            )
            if not (adjusted_gap[0] >= _MIN_GAP and is_confirmed):
                return None
        gap = raw_gap if attribute.is_user_defined else adjusted_gap[0]
        is_major = gap >= _MAJOR_GAP or metric.values[0] < _MAJOR_METRIC_RATIO * other_metric.values[0]
        return SliceGap(
            severity=Severity.MAJOR if is_major else Severity.MINOR,
            other_metric=float(other_metric.values[0]),
            adjusted_gap=float(adjusted_gap[0]),
        )

    def _compute_mean(self, values: Array, mask: Bools) -> ResampledMetric:
        image_indexes = self.evaluation.item_outcomes.image_indexes[mask]
        return ResampledMetric(
            compute_resampled_mean(image_indexes, self.evaluation.bootstrap_weights, values[mask]),
            self.evaluation.clusters.count_distinct(image_indexes),
        )


@dataclass(frozen=True, eq=False)
class _ObjectGeometry:
    """One row for each evaluated object."""

    boxes_xyxy: Floats
    image_sizes: Floats
    """The width and height of its image. NaN if they are unknown."""

    @classmethod
    def from_evaluation(cls, evaluation: DetectionEvaluation) -> _ObjectGeometry:
        annotations = evaluation.evaluator.annotations
        image_sizes = np.array([sample.size or (np.nan, np.nan) for sample in evaluation.dataset.samples], float)
        return cls(
            annotations.boxes_xyxy[annotations.is_evaluated], image_sizes[evaluation.item_outcomes.image_indexes]
        )

    def compute_relative_areas(self) -> Floats:
        """Return each box's fraction of its image's area, or 0 if that is unknown."""
        return np.asarray(np.nan_to_num(compute_areas(self.boxes_xyxy) / self.image_sizes.prod(axis=1)))


def _build_object_attributes(
    geometry: _ObjectGeometry, relative_areas: Floats, image_indexes: Array, *, is_size_tested: bool
) -> Iterator[_Attribute]:
    """`is_size_tested` is False if the accuracy check already reports a gap by size."""
    boxes_xyxy = geometry.boxes_xyxy
    known_areas = np.where(np.isfinite(geometry.image_sizes[:, 0]), relative_areas, np.nan)
    yield _bin_attribute("size", known_areas, (0.002, 0.01, 0.1), is_tested=is_size_tested)
    yield _bin_attribute("crowding", np.bincount(image_indexes)[image_indexes], (5, 15))

    max_ious = np.zeros(len(boxes_xyxy))
    for object_indexes in np.split(np.arange(len(boxes_xyxy)), np.flatnonzero(np.diff(image_indexes)) + 1):
        ious = compute_iou(boxes_xyxy[object_indexes], boxes_xyxy[object_indexes]) - np.eye(len(object_indexes))
        max_ious[object_indexes] = ious.max(axis=1, initial=0)
    yield _bin_attribute("overlap", max_ious, (0.1, 0.3))

    center_offsets = np.abs((boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / geometry.image_sizes - 1).max(axis=1)
    yield _bin_attribute("position", center_offsets, (0.4, 0.8))


def _bin_attribute(name: str, values: Array, bin_edges: Sequence[float], *, is_tested: bool = True) -> _Attribute:
    """An item whose value is NaN is in no slice."""
    bin_indexes = np.where(np.isfinite(values), np.digitize(values, bin_edges), -1)
    mask_by_slice = {bin_name: bin_indexes == bin_index for bin_index, bin_name in enumerate(SLICE_BINS[name])}
    return _Attribute(name, mask_by_slice, is_tested=is_tested)


CHECK = Check("slices", check_slices, requirements=(CheckContext.require_labels,))
