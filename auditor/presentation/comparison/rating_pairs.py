"""The pairs of saliency maps for blind rating (Petsiuk et al., 2021)."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.ratings import count_required_images
from auditor.comparison.saliency_agreement import ExplainedItem
from auditor.core.text import format_count
from auditor.execution.serialization import compute_digest
from auditor.reports.records.blocks import Panel
from auditor.reports.records.compare import RatingPair

RATING_PAGE_NAME = "trust.html"
_MAX_PAIR_COUNT = 60

type PanelsByModel = Mapping[ModelUnderComparison, Panel]


def build_rating_pairs(
    panels: Mapping[ExplainedItem, PanelsByModel], models: Sequence[ModelUnderComparison], seed: int
) -> tuple[RatingPair, ...]:
    """Return pairs in random order. Each of two models is on the left equally often, which cancels a side bias."""
    rng = np.random.default_rng(seed)
    model_pairs = list(itertools.combinations(models, 2))
    pairs: list[RatingPair] = []
    for first, second in model_pairs:
        items = [item for item in panels if item.compute_correlation(first, second) is not None]
        indexes = _order_by_image(items, rng)[: _MAX_PAIR_COUNT // len(model_pairs)]
        orders = itertools.cycle([(first, second), (second, first)][:: rng.choice([-1, 1])])
        pairs += [_build_pair(items[index], panels[items[index]], *next(orders)) for index in indexes]
    return tuple({pairs[index].id: pairs[index] for index in rng.permutation(len(pairs))}.values())


def describe_image_shortage(pairs: Sequence[RatingPair]) -> str:
    """Return a warning if no ratings of `pairs` could show a preference between some two models, or else nothing."""
    image_names = defaultdict[frozenset[str], set[str]](set)
    for pair in pairs:
        image_names[frozenset(pair.models)].add(pair.image)
    required_count = count_required_images(len(image_names))
    image_count = min(map(len, image_names.values()), default=required_count)
    if image_count >= required_count:
        return ""
    return (
        f"The trust test has too few images to decide: {format_count(image_count, 'image')} for two models, where a "
        f"preference needs {required_count}, whatever the ratings. Compare again with a higher effort, on more "
        "images or with fewer models."
    )


def _order_by_image(items: Sequence[ExplainedItem], rng: np.random.Generator) -> list[int]:
    """Return a random order in which every image occurs once before any repeats, since the tally counts images."""
    indexes = rng.permutation(len(items)).tolist()
    image_indexes = [items[index].image_index for index in indexes]
    repeat_counts = [image_indexes[:rank].count(image_index) for rank, image_index in enumerate(image_indexes)]
    return [indexes[rank] for rank in np.argsort(repeat_counts, kind="stable")]


def _build_pair(
    item: ExplainedItem, panels: PanelsByModel, left: ModelUnderComparison, right: ModelUnderComparison
) -> RatingPair:
    """The id is a hash of the panels, so a rating of other maps, or of these on swapped sides, never matches it."""
    blind_panels = (structs.replace(panels[left], caption="Left"), structs.replace(panels[right], caption="Right"))
    dataset = left.evaluation.dataset
    class_name = dataset.class_names[item.class_index]
    pair_id = f"pair-{compute_digest(class_name, blind_panels)[:12]}"
    image_name = dataset.samples[item.image_index].name
    return RatingPair(pair_id, image_name, class_name, (left.model_id, right.model_id), blind_panels)
