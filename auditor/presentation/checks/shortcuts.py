"""Presents the `shortcuts` check."""

from collections.abc import Iterator

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.class_averages import ClassAverage, CoordinateFrame
from auditor.checks.local_cues import MIN_SUBJECT_COUNT
from auditor.checks.not_assessed import NotAssessedReason
from auditor.checks.shortcuts import GlobalShortcut, LocalShortcut, ShortcutsReason, ShortcutsResult
from auditor.checks.subjects import load_annotated_image
from auditor.core.model import TaskType
from auditor.core.text import format_count, format_list
from auditor.engine.target import to_box
from auditor.evaluation.base import Evaluation
from auditor.interventions.aligned_saliency import warp_to_box_frame
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.global_shortcuts import build_global_example, build_global_finding
from auditor.presentation.checks.local_shortcuts import build_cue_table, build_local_example, build_local_finding
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import AnyBlock, Column, Example, ExampleGallery, Panel, PanelBox, Table

_AVERAGE_SIDE = 240
_BORDER_INTENSITY = 60
_MAX_AVERAGE_COUNT = 12
_MAX_EXAMPLE_COUNT = 12


class ShortcutsPresenter(Presenter[CheckContext, ShortcutsResult]):
    title = "Shortcuts"

    def present(self, result: ShortcutsResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        evaluation = context.evaluation
        class_names = evaluation.dataset.class_names
        not_assessed_reasons = []
        if names := [class_names[class_index] for class_index in result.untested_class_indexes]:
            not_assessed_reasons.append(
                f"{format_count(len(names), 'class')} had too few examples or no budget left: {format_list(names, 4)}."
            )
        introduction = (
            "A shortcut is a cue that the model uses in place of the object: a marker, a watermark, a colour cast, "
            "brightness, sharpness or a border. It is reported only if removing it lowers the score, and inserting it "
            "elsewhere does not contradict that."
        )
        if result.covered_class_indexes:
            introduction += (
                f" In {format_count(len(result.covered_class_indexes), 'class')}, no such cue was found that most of "
                "the images have and whose loss cuts the score to 40% or less. The search finds most that do."
            )
        shortcuts: list[LocalShortcut | GlobalShortcut] = [*result.local_shortcuts, *result.global_shortcuts]
        shortcuts.sort(key=lambda shortcut: shortcut.drop.mean.value)  # a class's largest drop is written last
        return CheckReport(
            introduction=introduction,
            blocks=tuple(_build_blocks(result, context, figures)),
            findings=(
                *(build_local_finding(shortcut, evaluation) for shortcut in result.local_shortcuts),
                *(build_global_finding(shortcut, evaluation) for shortcut in result.global_shortcuts),
            ),
            metrics={f"shortcut_drop/{class_names[entry.trial.class_index]}": entry.drop.mean for entry in shortcuts},
            not_assessed_reasons=not_assessed_reasons,
            is_conclusive=bool(shortcuts or result.covered_class_indexes),
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        match reason:
            case ShortcutsReason.BUDGET_TOO_SMALL:
                return "The search needs more runs of this model than the effort allows. Raise --effort."
            case ShortcutsReason.TOO_FEW_SUBJECTS:
                return f"No class is found in {MIN_SUBJECT_COUNT} images or more."
        return super().describe_reason(reason)


def _build_blocks(result: ShortcutsResult, context: CheckContext, figures: FigureBuilder) -> Iterator[AnyBlock]:
    if examples := (
        *(build_local_example(entry, context, figures) for entry in result.local_shortcuts[:_MAX_EXAMPLE_COUNT]),
        *(build_global_example(entry, context, figures) for entry in result.global_shortcuts[:_MAX_EXAMPLE_COUNT]),
    ):
        yield ExampleGallery(title="Confirmed shortcuts", examples=examples)
    if result.local_shortcuts:
        yield build_cue_table(result.local_shortcuts, context.evaluation)
    frame: CoordinateFrame = "box" if context.evaluation.task_type is TaskType.DETECTION else "image"
    if averages := result.averages[:_MAX_AVERAGE_COUNT]:
        panels = tuple(_build_average_panel(average, frame, context, figures) for average in averages)
        text = "Each mean saliency map lies over one image. Maps are blurred, so a small object’s extends past its box."
        example = Example("Mean saliency map of each class", text, "", panels)
        yield ExampleGallery(title="Class averages", examples=(example,))
    yield _build_screening_table(result, context.evaluation)


def _build_screening_table(result: ShortcutsResult, evaluation: Evaluation) -> Table:
    verdicts = dict.fromkeys(result.covered_class_indexes, "Ruled out")
    verdicts |= {shortcut.trial.class_index: "Global cue" for shortcut in result.global_shortcuts}
    verdicts |= {shortcut.trial.class_index: "Mark" for shortcut in result.local_shortcuts}
    return Table(
        id="spots-tested",
        title="Classes screened",
        note="A spot is a small region whose erasure makes the score collapse.",
        columns=(
            Column("Class"),
            *(Column(title, "count") for title in ("Images searched", "With a spot", "Restored by another’s spot")),
            Column("Verdict"),
        ),
        rows=tuple(
            (
                evaluation.dataset.class_names[trial.class_index],
                len(trial.searches),
                len(trial.sites),
                trial.restored_count,
                verdicts.get(trial.class_index, "Undecided"),
            )
            for trial in result.local_trials
        ),
    )


def _build_average_panel(
    average: ClassAverage, frame: CoordinateFrame, context: CheckContext, figures: FigureBuilder
) -> Panel:
    """Show the mean map over one of the images that contributed to it."""
    subject = average.averaged_subjects[0]
    image = load_annotated_image(context, subject.image_index)
    weights = average.compute_denoised_map(frame)
    overlay = figures.encode_overlay(weights / weights.max()) if weights.any() else None
    notice = "" if overlay else "Nothing recurs."
    caption = f"{context.evaluation.dataset.class_names[average.class_index]}: {len(average.averaged_subjects)} maps"
    if frame == "image":
        return Panel(caption, figures.encode_image(image.pixels, _AVERAGE_SIDE), (), overlay, notice=notice)
    if overlay:
        caption += f", {average.compute_off_object_fraction():.0%} off the object"
    subject_xyxy = image.boxes_xyxy[subject.annotation_indexes[0]]
    pixels = warp_to_box_frame(image.pixels, subject_xyxy, _AVERAGE_SIDE, _BORDER_INTENSITY)
    box = PanelBox(to_box(np.array([0.25, 0.25, 0.75, 0.75]) * _AVERAGE_SIDE), "truth")
    return Panel(caption, figures.encode_image(pixels), (box,), overlay, notice=notice)


PRESENTER = ShortcutsPresenter()
