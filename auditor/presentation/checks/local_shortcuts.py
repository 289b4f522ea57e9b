"""Presents a confirmed marker or watermark."""

from collections.abc import Sequence

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.shortcuts import CuePlacement, LocalShortcut
from auditor.checks.subjects import get_item_arguments
from auditor.engine.target import to_box
from auditor.evaluation.base import Evaluation
from auditor.interventions.cue_site import CueCanvas
from auditor.interventions.cue_transfer import CueTransferItem
from auditor.interventions.subject_probe import SubjectProbe, to_scores
from auditor.presentation.checks.counterfactual_advice import COUNTERFACTUAL_ADVICE
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.reports.records.blocks import Column, Example, Panel, PanelBox, Table
from auditor.reports.records.record import Evidence, Finding

_PLACEMENT_TEXTS = {
    CuePlacement.OFF_OBJECT: "The mark lies off the object.",
    CuePlacement.ON_OBJECT: "The mark lies on the object and looks alike in every image: a sticker, or a part.",
    CuePlacement.UNKNOWN: "The labels have no boxes, so the mark may be the object itself.",
}
_MAX_CUE_PANEL_COUNT = 4


def build_local_finding(shortcut: LocalShortcut, evaluation: Evaluation) -> Finding:
    class_name = evaluation.dataset.class_names[shortcut.trial.class_index]
    drop = shortcut.drop
    detail = (
        f"Erasing the mark takes the score from {drop.with_cue.mean():.2f} to {drop.without_cue.mean():.2f}. The same "
        f"mark from another image restores the score in {len(shortcut.transfers)} of {len(shortcut.trial.transfers)} "
        f"images, and other patches do not. {_PLACEMENT_TEXTS[shortcut.placement]}"
    )
    if (insertion := shortcut.insertion) and insertion.causes_false_positives:
        detail += (
            f" Pasted into images with no {class_name}, it causes false positives in "
            f"{insertion.false_positive_rate:.0%}, against {insertion.control_false_positive_rate:.0%} for a control."
        )
    image_indexes = np.array([transfer.subject.image_index for transfer in shortcut.transfers])
    return Finding(
        check="shortcuts",
        code="shortcut_patch",
        severity=shortcut.severity.value,
        title=f"The score for {class_name} depends on a small mark {_describe_position(shortcut)}",
        detail=detail,
        evidence=Evidence(
            "of score owed to the mark",
            drop.mean,
            len(image_indexes),
            "images",
            "change",
            evaluation.get_image_names(image_indexes),
            (class_name,),
        ),
        advice="Look at the images. If the mark will not always be there, the model must be retrained without it."
        + COUNTERFACTUAL_ADVICE,
    )


def build_local_example(shortcut: LocalShortcut, context: CheckContext, figures: FigureBuilder) -> Example:
    engine = context.require_engine()
    class_index = shortcut.trial.class_index
    subject, site, source, result = shortcut.transfers[0]
    transfer_item = CueTransferItem(*get_item_arguments(context, class_index, subject), site, source)
    canvas = CueCanvas(engine, transfer_item)
    boxes = [PanelBox(to_box(np.array(site.region)), "region")]
    boxes += [PanelBox(to_box(box), "truth") for box in canvas.image.boxes_xyxy[list(subject.annotation_indexes[:1])]]
    base = canvas.build_base(site.erased_regions, site.spared_regions)
    views = (
        ("With its other copies erased" if site.erased_regions else "Original", base, site.with_cue),
        ("Without the mark", canvas.erase_site(site), site.without_cue),
        ("With another image’s", transfer_item.build_edits(canvas)[0][0], result.with_cue),
    )
    panels = [
        figures.build_crop_panel(f"{caption}: {to_scores([log_odds])[0]:.2f}", pixels, *boxes)
        for caption, pixels, log_odds in views
    ]
    if (insertion := shortcut.insertion) and insertion.causes_false_positives:
        item = insertion.example_item
        image = figures.encode_image(item.build_edit(SubjectProbe(engine, item), item.patches[0]), PANEL_SIDE)
        panels.append(Panel(f"Pasted where there is none: {insertion.example_score:.2f}", image))
    panels += [
        Panel(
            f"The mark in {context.evaluation.dataset.samples[transfer.subject.image_index].name}",
            figures.encode_image(transfer.site.patch),
        )
        for transfer in shortcut.transfers[:_MAX_CUE_PANEL_COUNT]
    ]
    dataset = context.evaluation.dataset
    class_name = dataset.class_names[class_index]
    return Example(
        f"{class_name}: a mark {_describe_position(shortcut)}",
        f"The numbers are the score for {class_name}.",
        dataset.samples[subject.image_index].name,
        tuple(panels),
        "Shortcut",
        class_name,
    )


def build_cue_table(shortcuts: Sequence[LocalShortcut], evaluation: Evaluation) -> Table:
    dataset = evaluation.dataset
    return Table(
        id="cues",
        title="Where each mark was found",
        note="In the pixels of the image.",
        columns=(
            *map(Column, ("Class", "Cue", "Image")),
            *(Column(title, "count") for title in ("x1", "y1", "x2", "y2")),
        ),
        rows=tuple(
            (
                dataset.class_names[shortcut.trial.class_index],
                f"Mark {_describe_position(shortcut)}",
                dataset.samples[transfer.subject.image_index].name,
                *(round(value / transfer.site.scale) for value in transfer.site.region),
            )
            for shortcut in shortcuts
            for transfer in shortcut.transfers
        ),
    )


def _describe_position(shortcut: LocalShortcut) -> str:
    if shortcut.placement is not CuePlacement.ON_OBJECT and (position_xy := shortcut.trial.fixed_position_xy):
        column_index, row_index = (min(int(3 * value), 2) for value in position_xy)
        position = f"{('top', '', 'bottom')[row_index]} {('left', '', 'right')[column_index]}".strip() or "middle"
        return f"at the {position} of the image"
    return {CuePlacement.OFF_OBJECT: "off the object", CuePlacement.ON_OBJECT: "on the object"}.get(
        shortcut.placement, "in the image"
    )
