"""Shows one image of a `context` finding under each intervention."""

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.context_examples import ContextExample
from auditor.checks.context_removals import build_removal_item
from auditor.core.arrays import Pixels
from auditor.engine.target import to_box
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.context_removal import ERASED_BOX_MARGIN, Fill, fill_region, find_context_region
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.reports.records.blocks import Example, Panel, PanelBox


def build_context_example(example: ContextExample, context: CheckContext, figures: FigureBuilder) -> Example:
    dataset = context.evaluation.dataset
    subject = example.subject
    removal = example.assessment.removal
    scores = removal.scores[subject]
    subject_name, context_name = (dataset.class_names[class_index] for class_index in removal.pair)
    item = example.draw.item if example.draw else build_removal_item(context, removal.pair, subject)
    image = AnnotatedImage(context.require_engine().model, item.image, item.annotations)
    fill = removal.fills[subject]
    context_region = find_context_region(image, item.subject_indexes, item.context_indexes, fill)
    subject_box = PanelBox(to_box(image.boxes_xyxy[subject.annotation_indexes[0]]), "truth")
    context_box = PanelBox(to_box(image.boxes_xyxy[example.context_annotation_index]), "region")

    def build_panel(caption: str, score: float, pixels: Pixels, box: PanelBox = context_box) -> Panel:
        return figures.build_crop_panel(f"{caption}: {score:.2f}", pixels, subject_box, box)

    panels = [build_panel("Original", scores.original, image.pixels)]
    if draw := example.draw:
        with_instance, with_control = draw.item.build_edits(image)[2 * draw.insertion_index :][:2]
        pasted_xyxy = np.multiply(draw.item.insertions[draw.insertion_index].box_xyxy, image.scale)
        pasted_box = PanelBox(to_box(pasted_xyxy), "region")
        without_context = fill_region(image, context_region, fill)
        panels += [
            build_panel(f"Without the {context_name}", scores.without_context, without_context),
            build_panel(f"With another {context_name}", draw.scores.with_instance, with_instance, pasted_box),
            build_panel("With an unrelated patch", draw.scores.with_control, with_control, pasted_box),
        ]
    else:
        subject_region = image.rasterize_boxes(subject.annotation_indexes, margin=ERASED_BOX_MARGIN)
        without_subject = fill_region(image, subject_region, fill)
        without_both = fill_region(image, subject_region | context_region, fill)
        panels += [
            build_panel(f"Without the {subject_name}", scores.without_subject, without_subject),
            build_panel("Without both", scores.without_both, without_both),
        ]
    if example.subject_map:
        original = figures.encode_image(image.pixels, PANEL_SIDE)
        caption = f"Saliency map of the {subject_name}"
        panels.append(figures.build_saliency_panel(caption, original, example.subject_map, subject_box, context_box))
    text = f"The numbers are the score for {subject_name}."
    if fill is Fill.TEXTURE:
        text += f" The {context_name} is covered with noise, since the model still detects it under a flat colour."
    if example.map_overlap is not None:
        text += f" The saliency maps of the {subject_name} and the {context_name} "
        text += f"share {example.map_overlap:.0%} of their weight."
    image_name = dataset.samples[subject.image_index].name
    return Example(f"{subject_name} and {context_name}", text, image_name, tuple(panels), "Context", subject_name)
