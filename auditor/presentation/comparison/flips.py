"""Presents the `changes` section of a comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence

from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.flips import (
    CandidateFlips,
    FlipComparison,
    FlipExample,
    Flips,
    FlipType,
    find_nearest_detection,
)
from auditor.comparison.items import ComparedItems
from auditor.core.errors import DataError
from auditor.core.text import format_count, format_list, pluralize_noun
from auditor.evaluation.base import ItemType
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.comparison.base import (
    build_detection_box,
    build_ground_truth_boxes,
    describe_top_class,
    format_model_title,
)
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.presentation.miss_reasons import MISS_REASON_LABELS
from auditor.reports.records.blocks import (
    AnyBlock,
    Cell,
    Column,
    Example,
    ExampleGallery,
    Panel,
    Table,
    build_table_id,
)
from auditor.reports.records.record import Evidence, Finding

_MAX_ROW_COUNT = 300
_FLIP_LABELS = {FlipType.NEGATIVE: "Lost", FlipType.POSITIVE: "Gained"}


class FlipsPresenter(Presenter[ComparisonContext, FlipComparison]):
    title = "Gained and lost"

    def present(self, result: FlipComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        items = context.items
        plural_noun = pluralize_noun(2, items.item_type.value)
        blocks: list[AnyBlock] = [
            _build_count_table(result, f"{plural_noun.capitalize()}, against {context.baseline.name}")
        ]
        if result.examples:
            examples = tuple(_build_example(items, example, figures) for example in result.examples)
            blocks.append(ExampleGallery(title="The clearest changes", examples=examples))
        if result.nonempty_flips:
            blocks.append(_build_flip_table(items, result.nonempty_flips))
        return CheckReport(
            introduction=f"Equal totals can hide different {plural_noun}. Lost ones (negative flips) are those "
            f"that {context.baseline.name} gets right and the other model does not, and gained ones the reverse.",
            blocks=blocks,
            findings=tuple(finding for entry in result.candidates for finding in _build_findings(items, entry)),
        )


def _build_count_table(result: FlipComparison, title: str) -> Table:
    return Table(
        id=build_table_id(title),
        title=title,
        columns=(Column("Model"), *(Column(name, "count") for name in ("Both", "Lost", "Gained", "Neither"))),
        rows=tuple(
            (
                format_model_title(entry.negative.candidate),
                entry.both_correct_count,
                len(entry.negative.item_indexes),
                len(entry.positive.item_indexes),
                entry.neither_correct_count,
            )
            for entry in result.candidates
        ),
    )


def _build_findings(items: ComparedItems, entry: CandidateFlips) -> Iterator[Finding]:
    if entry.negative_flip_rate is None:
        return
    flips = entry.negative
    baseline = flips.correct_model
    noun = items.item_type.value
    class_names = baseline.evaluation.dataset.class_names
    class_counts = Counter(class_names[class_index] for class_index in items.class_indexes[flips.item_indexes])
    detail = f"Lost most often: {format_list(f'{name} ({count:,})' for name, count in class_counts.most_common(3))}."
    for miss_reason, count in Counter(flips.miss_reasons).most_common(1):
        detail += f" The commonest cause is “{MISS_REASON_LABELS[miss_reason].title}” ({count:,})."
    correct_count = entry.both_correct_count + len(flips.item_indexes)
    yield Finding(
        check="changes",
        code="negative_flips",
        severity=entry.severity.value,
        title=f"{flips.candidate.name} loses {format_count(len(flips.item_indexes), noun)} that {baseline.name} "
        f"gets right, and gains {len(entry.positive.item_indexes):,}",
        detail=detail,
        evidence=Evidence(
            "are lost",
            entry.negative_flip_rate,
            correct_count,
            pluralize_noun(correct_count, noun),
            "share",
            baseline.evaluation.get_image_names(items.image_indexes[flips.item_indexes]),
            tuple(name for name, _ in class_counts.most_common()),
        ),
    )


def _describe_error(items: ComparedItems, flips: Flips, rank: int) -> str:
    match items.item_type:
        case ItemType.OBJECT:
            return MISS_REASON_LABELS[flips.miss_reasons[rank]].title
        case ItemType.LABEL:
            return "Below the threshold"
        case ItemType.IMAGE:
            image_index = items.image_indexes[flips.item_indexes[rank]]
            return f"Predicted as {describe_top_class(flips.incorrect_model, image_index)}"


def _build_example(items: ComparedItems, example: FlipExample, figures: FigureBuilder) -> Example:
    flips = example.flips
    item_index = int(flips.item_indexes[example.rank])
    dataset = flips.correct_model.evaluation.dataset
    class_name = dataset.class_names[items.class_indexes[item_index]]
    error = _describe_error(items, flips, example.rank)
    models = sorted((flips.correct_model, flips.incorrect_model), key=lambda model: model.model_id)
    return Example(
        f"{class_name}, by {flips.candidate.name}",
        f"{flips.correct_model.name} scores it {items.scores[flips.correct_model][item_index]:.2f}. "
        f"{flips.incorrect_model.name}: {error[0].lower()}{error[1:]}.",
        dataset.samples[items.image_indexes[item_index]].name,
        tuple(_build_panels(items, item_index, models, figures)),
        _FLIP_LABELS[flips.flip_type],
        class_name,
    )


def _build_panels(
    items: ComparedItems, item_index: int, models: Sequence[ModelUnderComparison], figures: FigureBuilder
) -> Iterator[Panel]:
    image_index = int(items.image_indexes[item_index])
    try:
        pixels = models[0].context.require_image(image_index).read()
    except DataError:  # if only results files are compared, this is the first attempt to decode the image
        return
    if items.item_type is not ItemType.OBJECT:
        captions = (f"{format_model_title(model)}, {describe_top_class(model, image_index)}" for model in models)
        yield Panel("; ".join(captions), figures.encode_image(pixels, PANEL_SIDE))
        return
    for model in models:
        boxes = build_ground_truth_boxes(items, item_index)
        if nearest := find_nearest_detection(items, item_index, model):
            boxes.append(build_detection_box(model, nearest, 0))
        yield figures.build_crop_panel(format_model_title(model), pixels, *boxes)


def _build_flip_table(items: ComparedItems, flip_sets: Sequence[Flips]) -> Table:
    columns = [
        Column("Change", facet="kind"),
        Column("Class", facet="class"),
        Column("Image"),
        Column("Score of the correct model", "score"),
        Column("Error of the other model"),
    ]
    if items.item_type is ItemType.OBJECT:
        columns.append(Column("Box (x1, y1, x2, y2)"))
    rows = tuple(
        _build_flip_row(items, flips, rank)
        for flips in flip_sets
        for rank in range(min(len(flips.item_indexes), _MAX_ROW_COUNT // len(flip_sets)))
    )
    flip_count = sum(len(flips.item_indexes) for flips in flip_sets)
    note = f"{len(rows):,} of {flip_count:,}, the clearest of each type first."
    return Table(id="changes", title="Changes", note=note, columns=tuple(columns), rows=rows)


def _build_flip_row(items: ComparedItems, flips: Flips, rank: int) -> tuple[Cell, ...]:
    dataset = flips.correct_model.evaluation.dataset
    item_index = int(flips.item_indexes[rank])
    cells: list[Cell] = [
        f"{_FLIP_LABELS[flips.flip_type]} by {flips.candidate.model_id}",
        dataset.class_names[items.class_indexes[item_index]],
        dataset.samples[items.image_indexes[item_index]].name,
        round(float(items.scores[flips.correct_model][item_index]), 4),
        _describe_error(items, flips, rank),
    ]
    if box_xyxy := items.get_box(item_index):
        cells.append(", ".join(f"{coordinate:.0f}" for coordinate in box_xyxy))
    return tuple(cells)


PRESENTER = FlipsPresenter()
