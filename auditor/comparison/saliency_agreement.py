"""The correlation between the models' saliency maps of the same correct predictions."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.checks.base import Check
from auditor.checks.explanations import MAP_SIDE, compute_explained_image_count
from auditor.checks.not_assessed import NotAssessedError
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.image_means import estimate_mean_over_images
from auditor.comparison.items import ComparedItems
from auditor.core.estimate import Estimate
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Target
from auditor.evaluation.base import ItemType
from auditor.execution.work_item import WorkItem
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.registry import BLACK_BOX_DEFAULT
from auditor.saliency.saliency_map import Explanation, SaliencyMap

_MAX_ITEMS_PER_IMAGE = 4
"""One set of masks serves all of an image's items, so further items cost no queries."""
_MIN_AREA_FRACTION = 0.015
"""A smaller object fits in one cell of a mask."""
_MAX_AREA_FRACTION = 0.6
"""A larger object leaves the maps no room to differ."""


@dataclass(frozen=True)
class NoSharedCorrectItem:
    item_type: ItemType


@dataclass(frozen=True, eq=False)
class SharedMaskItem(WorkItem[Explanation]):
    """Uses random masks even where a CAM would be cheaper, because only masks can be identical for every model."""

    targets: tuple[Target, ...]
    seed: int
    mask_count: int

    @property
    def query_count(self) -> int:
        return self.mask_count

    def run(self, engine: QueryEngine) -> Explanation:
        config = SaliencyConfig(self.image.derive_seed(self.seed), self.mask_count)
        return BLACK_BOX_DEFAULT.explain(PreparedImage(engine, self.image.read(), MAP_SIDE), self.targets, config)


@dataclass(frozen=True, eq=False)
class ExplainedItem:
    """An item that every runnable model gets correct, with each model's saliency map of it."""

    item_index: int
    image_index: int
    class_index: int
    maps: Mapping[ModelUnderComparison, SaliencyMap]

    def compute_correlation(self, first: ModelUnderComparison, second: ModelUnderComparison) -> float | None:
        """Return the Pearson correlation of two models' maps, or None unless both have evidence."""
        if self.maps[first].status != "evidence" or self.maps[second].status != "evidence":
            return None
        return round(float(np.corrcoef(self.maps[first].values.ravel(), self.maps[second].values.ravel())[0, 1]), 6)


@dataclass(frozen=True)
class PairAgreement:
    first: ModelUnderComparison
    second: ModelUnderComparison
    correlation: Estimate
    """Images have equal weight, since the maps of one image share its masks."""
    map_count: int
    image_count: int


@dataclass(frozen=True, eq=False)
class SaliencyComparison:
    explained_items: tuple[ExplainedItem, ...]
    """Grouped by image."""
    ranked_items: tuple[ExplainedItem, ...]
    """The same items, by increasing correlation with the first runnable model."""
    agreements: tuple[PairAgreement, ...]
    """For each pair of models that has a correlation."""


def compare_saliency(context: ComparisonContext) -> SaliencyComparison:
    """Every model gets the same masks and the same target: the ground-truth class in the ground-truth box."""
    models = context.runnable_models
    items = context.items
    items_by_image = _select_items(models, items, compute_shared_image_count(models))
    if not items_by_image:
        raise NotAssessedError(NoSharedCorrectItem(items.item_type))
    maps = {model: _compute_maps(model, items, items_by_image) for model in models}
    explained_items = tuple(
        ExplainedItem(
            item_index,
            image_index,
            int(items.class_indexes[item_index]),
            {model: maps[model][item_index] for model in models},
        )
        for image_index, item_indexes in items_by_image.items()
        for item_index in item_indexes
    )

    def compute_min_correlation(item: ExplainedItem) -> float:
        correlations = (item.compute_correlation(models[0], candidate) for candidate in models[1:])
        return min((correlation for correlation in correlations if correlation is not None), default=np.inf)

    return SaliencyComparison(
        explained_items,
        ranked_items=tuple(sorted(explained_items, key=compute_min_correlation)),
        agreements=tuple(_measure_agreements(models, explained_items)),
    )


def compute_shared_image_count(models: Sequence[ModelUnderComparison]) -> int:
    """Return the number of images to explain, which the costliest model determines."""
    return min(compute_explained_image_count(model.context) for model in models)


def _select_items(
    models: Sequence[ModelUnderComparison], items: ComparedItems, max_image_count: int
) -> dict[int, list[int]]:
    """Return item indexes by image index. Prefer the images with the most items, and with classes not yet selected."""
    is_eligible = np.all([items.is_correct[model] for model in models], axis=0)
    if items.area_fractions is not None:
        has_suitable_size = (items.area_fractions >= _MIN_AREA_FRACTION) & (items.area_fractions <= _MAX_AREA_FRACTION)
        if (is_eligible & has_suitable_size).any():
            is_eligible &= has_suitable_size
    candidates = defaultdict[int, list[int]](list)
    for item_index in np.random.default_rng(models[0].context.seed).permutation(np.flatnonzero(is_eligible)).tolist():
        candidates[int(items.image_indexes[item_index])].append(item_index)
    for item_indexes in candidates.values():
        _, first_occurrences = np.unique(items.class_indexes[item_indexes], return_index=True)
        first_of_each_class = [item_indexes[index] for index in sorted(first_occurrences)]
        item_indexes[:] = list(dict.fromkeys(first_of_each_class + item_indexes))[:_MAX_ITEMS_PER_IMAGE]
    selected: dict[int, list[int]] = {}
    selected_classes = set[int]()

    def compute_priority(image_index: int) -> int:
        new_classes = set(items.class_indexes[candidates[image_index]].tolist()) - selected_classes
        return len(candidates[image_index]) + len(new_classes)

    for _ in range(min(max_image_count, len(candidates))):
        image_index = max(candidates, key=compute_priority)
        selected[image_index] = candidates.pop(image_index)
        selected_classes.update(items.class_indexes[selected[image_index]].tolist())
    return selected


def _compute_maps(
    model: ModelUnderComparison, items: ComparedItems, items_by_image: Mapping[int, Sequence[int]]
) -> dict[int, SaliencyMap]:
    """Return the maps by item index."""
    context = model.context

    def build_target(item_index: int) -> Target:
        model_classes = model.evaluation.class_map.get_model_class_indexes(items.class_indexes[item_index])
        return Target.from_class_group(model_classes, items.get_box(item_index), shape=items.get_shape(item_index))

    work_items = [
        SharedMaskItem(
            context.require_image(image_index),
            tuple(map(build_target, item_indexes)),
            context.seed,
            context.effort.saliency_query_count,
        )
        for image_index, item_indexes in items_by_image.items()
    ]
    explanations = context.executor.run(context.require_engine(), work_items, f"Computing maps for {model.model_id}")
    maps = (saliency_map for explanation in explanations for saliency_map in explanation.maps)
    return dict(zip(itertools.chain(*items_by_image.values()), maps, strict=True))


def _measure_agreements(
    models: Sequence[ModelUnderComparison], explained_items: Sequence[ExplainedItem]
) -> Iterator[PairAgreement]:
    for first, second in itertools.combinations(models, 2):
        correlations_by_image = defaultdict[int, list[float]](list)
        for item in explained_items:
            if (correlation := item.compute_correlation(first, second)) is not None:
                correlations_by_image[int(first.evaluation.clusters.cluster_indexes[item.image_index])].append(
                    correlation
                )
        if correlations := list(correlations_by_image.values()):
            mean = estimate_mean_over_images(correlations, max_magnitude=1.0)
            yield PairAgreement(first, second, mean, sum(map(len, correlations)), len(correlations))


CHECK = Check("maps", compare_saliency, requirements=(ComparisonContext.require_runnable_models,))
