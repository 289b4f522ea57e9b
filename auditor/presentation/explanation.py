"""Builds `ExplainRecord`."""

from collections.abc import Sequence

from auditor.core.files import get_display_name
from auditor.core.image_file import ImageFile
from auditor.core.text import format_count, format_list
from auditor.engine.prepared_image import PreparedImage
from auditor.presentation.faithfulness import build_faithfulness_blocks, compute_optional_mean
from auditor.presentation.figures import FigureBuilder, describe_evidence_location
from auditor.presentation.image_conversions import describe_image_conversions
from auditor.presentation.outlines import list_polygons
from auditor.presentation.provenance import Setting
from auditor.reports.records.blocks import (
    AnyBlock,
    Column,
    Example,
    ExampleGallery,
    ImageReference,
    KeyValueList,
    Panel,
    PanelBox,
    Polygon,
    Table,
)
from auditor.reports.records.explain import ExplainedTarget, ExplainRecord, MethodRun, SaliencyMapSummary
from auditor.reports.records.provenance import DatasetProvenance, Provenance
from auditor.reports.records.record import Section
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.map_statistics import find_peak_xy
from auditor.saliency.method_results import ExplanationResult, MethodResult, ScoredTarget
from auditor.saliency.registry import SaliencyMethod
from auditor.saliency.rise.rise import get_visible_region
from auditor.saliency.saliency_map import SaliencyMap

_MIN_STABLE_AGREEMENT = 0.9
_IMAGE_SIDE = 960


def build_explain_record(
    result: ExplanationResult,
    image: PreparedImage,
    figures: FigureBuilder,
    provenance: Provenance,
    *,
    selection_notes: Sequence[str],
    has_user_boxes: bool,
) -> ExplainRecord:
    """Present the maps of one image.

    Args:
        result: The maps and their metrics.
        image: The image and its model.
        figures: Receives the images that the record refers to.
        provenance: Of one model and one image.
        selection_notes: Why the default method was not used, if it was not.
        has_user_boxes: Whether the targets' boxes are the user's, and not the model's detections.
    """
    method_results = result.method_results
    (model,) = provenance.models
    image_name = provenance.data.name
    targets = tuple(
        _build_explained_target(image, scored_target, saliency_map)
        for scored_target, saliency_map in zip(result.targets, method_results[0].explanation.maps, strict=True)
    )
    sections = [_build_maps_section(result, targets, image, image_name, figures, has_user_boxes)]
    if result.baseline_faithfulness:
        sections.append(_build_faithfulness_section(result))
    sentences = [_format_summary(method_results, len(targets)), *selection_notes]
    if result.unused_parameter_names:
        titles = format_list(method_result.method.title for method_result in method_results)
        sentences.append(f"The setting of {format_list(result.unused_parameter_names)} has no effect on {titles}.")
    is_comparison = len(method_results) > 1
    return ExplainRecord(
        title=f"{model.name} on {image_name}",
        summary=" ".join([*sentences, model.recipe_basis]),
        sections=tuple(sections),
        provenance=provenance,
        method=method_results[0].method.name,
        queries=sum(method_result.explanation.query_count for method_result in method_results),
        targets=targets,
        methods=tuple(_build_method_run(method_result, image, is_comparison) for method_result in method_results),
        baselines=dict(result.baseline_faithfulness),
        measuring_queries=result.measurement_query_count,
    )


def build_explain_settings(
    methods: Sequence[SaliencyMethod], config: SaliencyConfig, threshold: float | None
) -> dict[str, Setting]:
    """Return the names of `methods`, and the values of `config` and `threshold` that differ from their defaults."""
    settings: dict[str, Setting] = {"method": ",".join(method.name for method in methods), **config.get_overrides()}
    if threshold is not None:
        settings["threshold"] = threshold
    return settings


def build_image_provenance(image_file: ImageFile) -> DatasetProvenance:
    """Describe `image_file` as a dataset of one image."""
    return DatasetProvenance(
        get_display_name(image_file.path),
        "One image",
        1,
        images_sha256=image_file.sha256,
        image_conversions=describe_image_conversions([image_file.path]),
    )


def _build_explained_target(
    image: PreparedImage, scored_target: ScoredTarget, saliency_map: SaliencyMap
) -> ExplainedTarget:
    target = scored_target.target
    box = target.box_xyxy
    return ExplainedTarget(
        label=image.model.get_class_name(target.label),
        class_index=target.label,
        box_xyxy=None if box is None else (round(box[0], 2), round(box[1], 2), round(box[2], 2), round(box[3], 2)),
        score=round(scored_target.score, 6),
        evidence=saliency_map.status == "evidence",
        peak_xy=find_peak_xy(saliency_map, image.transform.image_size),
    )


def _build_method_run(result: MethodResult, image: PreparedImage, is_comparison: bool) -> MethodRun:
    explanation = result.explanation
    map_summaries = tuple(
        SaliencyMapSummary(
            evidence=saliency_map.status == "evidence",
            peak_xy=find_peak_xy(saliency_map, image.transform.image_size),
            agreement=None if saliency_map.standard_errors is None else round(saliency_map.expected_correlation, 3),
            scores=result.faithfulness[index] if result.faithfulness else None,
            survival=result.randomization_correlations[index] if result.randomization_correlations else None,
        )
        for index, saliency_map in enumerate(explanation.maps)
    )
    return MethodRun(
        method=result.method.name,
        queries=explanation.query_count,
        tail_queries=explanation.suffix_query_count,
        layers=explanation.layer_names,
        maps=map_summaries,
        seconds=round(result.elapsed_seconds, 3) if is_comparison else None,
    )


def _count_full_queries(result: MethodResult) -> int:
    return result.explanation.query_count - result.explanation.suffix_query_count


def _format_summary(results: Sequence[MethodResult], target_count: int) -> str:
    if not target_count:
        return "The model has no prediction here to explain."
    cost = f"{format_count(sum(map(_count_full_queries, results)), 'run')} of the model"
    if suffix_query_count := sum(result.explanation.suffix_query_count for result in results):
        cost += f" and {suffix_query_count:,} of its last layers alone"
    titles = format_list((result.method.title for result in results), len(results))
    verb = "explains" if len(results) == 1 else "explain"
    return f"{titles} {verb} {format_count(target_count, 'result')} from {cost}."


def _build_maps_section(
    result: ExplanationResult,
    targets: Sequence[ExplainedTarget],
    image: PreparedImage,
    image_name: str,
    figures: FigureBuilder,
    has_user_boxes: bool,
) -> Section:
    results = result.method_results
    full_image = figures.encode_image(image.pixels, _IMAGE_SIDE)
    examples = [
        _build_example(
            results,
            target_index,
            target,
            image,
            full_image,
            figures,
            has_user_boxes,
            list_polygons(scored.target.shape),
        )
        for target_index, (target, scored) in enumerate(zip(targets, result.targets, strict=True))
    ]
    if not examples:
        advice = "Lower --threshold, or ask about an object with --box and --label."
        examples.append(Example("Nothing detected", advice, image_name, (Panel("The image", full_image),)))
    blocks: list[AnyBlock] = [ExampleGallery(title="Saliency of each prediction", examples=tuple(examples))]
    if layer_names := next(
        (result.explanation.layer_names for result in results if result.explanation.layer_names), ()
    ):
        note = "Choose others with --layer. onnx-audit inspect --layers lists them."
        facts = tuple((f"Layer {ordinal}", name) for ordinal, name in enumerate(layer_names, 1))
        blocks.append(KeyValueList(title="Where the graph was cut", note=note, facts=facts))
    return Section("maps", "Saliency maps", _format_maps_introduction(results, image), tuple(blocks))


def _format_maps_introduction(results: Sequence[MethodResult], image: PreparedImage) -> str:
    sentences = []
    if len(results) == 1:
        sentences.append(f"{results[0].method.title}: {results[0].method.summary}")
    sentences += dict.fromkeys(result.explanation.note for result in results if result.explanation.note)
    sentences.append("Each map is scaled to its own peak.")
    if not get_visible_region(image).all():
        sentences.append("The model is shown only a crop of the image, so the maps end at its edges.")
    if not all(result.method.needs_layers for result in results):
        sentences.append(
            "Random masks leave some noise: what lies outside a map’s thin white line may be no more than that."
        )
    return " ".join(sentences)


def _build_example(
    results: Sequence[MethodResult],
    target_index: int,
    target: ExplainedTarget,
    image: PreparedImage,
    full_image: ImageReference,
    figures: FigureBuilder,
    has_user_boxes: bool,
    polygons: tuple[Polygon, ...],
) -> Example:
    is_comparison = len(results) > 1
    panel_boxes = []
    if target.box_xyxy is None:
        panels = [Panel("The image", full_image)]
        text = f"The probability is {target.score:.1%}."
    else:
        panel_boxes.append(PanelBox(target.box_xyxy, "truth" if has_user_boxes else "prediction", polygons=polygons))
        panels = [figures.build_crop_panel("Close up", image.pixels, *panel_boxes)]
        score_phrase = "The model’s best match to this box has a similarity of" if has_user_boxes else "The score is"
        text = f"{score_phrase} {target.score:.2f}."
        if not is_comparison:
            saliency_map = results[0].explanation.maps[target_index]
            text += f" {describe_evidence_location(saliency_map, target.box_xyxy, image.transform.image_size)}"
    for result in results:
        heading = result.method.title if is_comparison else f"Saliency of {target.label}"
        caption = _format_caption(heading, result, target_index)
        panels.append(
            figures.build_saliency_panel(caption, full_image, result.explanation.maps[target_index], *panel_boxes)
        )
    return Example(target.label, text.strip(), "", tuple(panels), class_name=target.label)


def _format_caption(heading: str, result: MethodResult, target_index: int) -> str:
    caption = heading
    if result.faithfulness:
        scores = result.faithfulness[target_index]
        caption += f": insertion {scores.insertion:.2f}, deletion {scores.deletion:.2f}"
    saliency_map = result.explanation.maps[target_index]
    is_unstable = saliency_map.standard_errors is not None and saliency_map.expected_correlation < _MIN_STABLE_AGREEMENT
    if saliency_map.status == "evidence" and is_unstable:
        caption += ". Still noisy: more --queries would change it."
    return caption


def _build_faithfulness_section(explanation_result: ExplanationResult) -> Section:
    results = explanation_result.method_results
    scores_by_title = {result.method.title: result.faithfulness for result in results}
    correlation_by_title = {
        result.method.title: compute_optional_mean(result.randomization_correlations) for result in results
    }
    blocks = build_faithfulness_blocks(scores_by_title, explanation_result.baseline_faithfulness, correlation_by_title)
    if len(results) > 1:
        blocks.insert(1, _build_cost_table(results))
    introduction = (
        f"These took another {format_count(explanation_result.measurement_query_count, 'run')} of the model. "
        "One image is too few to rank methods in general."
    )
    if any(
        result.randomization_correlations and correlation_by_title[result.method.title] is None for result in results
    ):
        introduction += (
            " The check with shuffled weights is left out where there was no map, or the shuffled model failed."
        )
    return Section("measures", "Faithfulness", introduction, tuple(blocks))


def _build_cost_table(results: Sequence[MethodResult]) -> Table:
    columns = (
        Column("Method"),
        Column("How it works"),
        Column("Runs of the model", "count"),
        Column("Runs of its last layers", "count"),
        Column("Seconds", "number"),
    )
    rows = tuple(
        (
            result.method.title,
            result.method.summary,
            _count_full_queries(result),
            result.explanation.suffix_query_count,
            round(result.elapsed_seconds, 3),
        )
        for result in results
    )
    cam_count = sum(result.method.needs_layers for result in results)
    note = (
        "The first CAM also pays for the work that they all share, such as cutting the graph." if cam_count > 1 else ""
    )
    return Table(id="what-each-method-cost", title="What each method cost", note=note, columns=columns, rows=rows)
