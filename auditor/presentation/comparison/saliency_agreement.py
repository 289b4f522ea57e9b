"""Presents the `maps` section of a comparison."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.checks.not_assessed import NotAssessedReason
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.saliency_agreement import ExplainedItem, NoSharedCorrectItem, PairAgreement, SaliencyComparison
from auditor.core.text import format_count
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.comparison.base import (
    build_ground_truth_boxes,
    describe_comparison_reason,
    describe_excluded_models,
    format_model_title,
)
from auditor.presentation.comparison.rating_pairs import (
    RATING_PAGE_NAME,
    PanelsByModel,
    build_rating_pairs,
    describe_image_shortage,
)
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Column, Example, ExampleGallery, Table
from auditor.reports.records.compare import RatingPair
from auditor.saliency.registry import BLACK_BOX_DEFAULT

_MAX_EXAMPLE_COUNT = 8
_IMAGE_SIDE = 560


@dataclass(frozen=True)
class SaliencyReport(CheckReport):
    rating_pairs: tuple[RatingPair, ...] = ()


class SaliencyPresenter(Presenter[ComparisonContext, SaliencyComparison]):
    title = "Saliency maps"

    def present(self, result: SaliencyComparison, context: ComparisonContext, figures: FigureBuilder) -> SaliencyReport:
        models = context.runnable_models
        panels = _build_panels(result.explained_items, context, figures)
        rating_pairs = build_rating_pairs(panels, models, models[0].context.seed) if figures.include_images else ()
        introduction = (
            f"A saliency map shows what a model relied on. These are of predictions that every model gets right, "
            f"by {BLACK_BOX_DEFAULT.title}, from {models[0].context.effort.saliency_query_count:,} shared masks."
        )
        if rating_pairs:
            introduction += f" `{RATING_PAGE_NAME}`, beside this report, has {format_count(len(rating_pairs), 'pair')} "
            introduction += f"of them for people to rate blind. {describe_image_shortage(rating_pairs)}".rstrip()
        blocks: list[AnyBlock] = []
        not_assessed_reasons = describe_excluded_models(context)
        if result.agreements:
            blocks.append(_build_agreement_table(result.agreements))
        else:
            not_assessed_reasons.append("No two maps of one prediction both held evidence, so agreement is unknown.")
        blocks.append(_build_gallery(result.ranked_items, panels, models))
        return SaliencyReport(
            introduction, blocks, not_assessed_reasons=not_assessed_reasons, rating_pairs=rating_pairs
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if isinstance(reason, NoSharedCorrectItem):
            return f"There is no {reason.item_type.value} that every model gets right."
        return describe_comparison_reason(reason)


def _build_panels(
    explained_items: Sequence[ExplainedItem], context: ComparisonContext, figures: FigureBuilder
) -> dict[ExplainedItem, PanelsByModel]:
    panels: dict[ExplainedItem, PanelsByModel] = {}
    for image_index, image_items in itertools.groupby(explained_items, key=lambda item: item.image_index):
        image = figures.encode_image(context.runnable_models[0].context.require_image(image_index).read(), _IMAGE_SIDE)
        for item in image_items:
            boxes = build_ground_truth_boxes(context.items, item.item_index)
            panels[item] = {
                model: figures.build_saliency_panel(format_model_title(model), image, saliency_map, *boxes)
                for model, saliency_map in item.maps.items()
            }
    return panels


def _build_agreement_table(agreements: Sequence[PairAgreement]) -> Table:
    return Table(
        id="agreement",
        title="Agreement",
        note="1 is the same map. Maps of one object agree somewhat for that reason alone.",
        columns=(
            Column("Model"),
            Column("With"),
            Column("Maps", "count"),
            Column("Images", "count"),
            Column("Pearson correlation", "score"),
        ),
        rows=tuple(
            (
                format_model_title(agreement.first),
                format_model_title(agreement.second),
                agreement.map_count,
                agreement.image_count,
                agreement.correlation,
            )
            for agreement in agreements
        ),
    )


def _build_gallery(
    ranked_items: Sequence[ExplainedItem],
    panels: Mapping[ExplainedItem, PanelsByModel],
    models: Sequence[ModelUnderComparison],
) -> ExampleGallery:
    dataset = models[0].evaluation.dataset
    examples = tuple(
        Example(
            dataset.class_names[item.class_index],
            " ".join(_describe_correlation(item, models[0], candidate) for candidate in models[1:]),
            dataset.samples[item.image_index].name,
            tuple(panels[item].values()),
            class_name=dataset.class_names[item.class_index],
        )
        for item in ranked_items[:_MAX_EXAMPLE_COUNT]
    )
    note = f"{len(examples)} of {format_count(len(ranked_items), 'prediction')}, those whose maps agree least first."
    return ExampleGallery(title="Side by side", note=note, examples=examples)


def _describe_correlation(item: ExplainedItem, first: ModelUnderComparison, second: ModelUnderComparison) -> str:
    correlation = item.compute_correlation(first, second)
    model_ids = f"{first.model_id} and {second.model_id}"
    if correlation is None:
        return f"{model_ids} cannot be compared."
    return f"{model_ids} correlate at {correlation:z.2f}."


PRESENTER = SaliencyPresenter()
