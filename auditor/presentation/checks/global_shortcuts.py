"""Presents a confirmed color cast, brightness, sharpness or border."""

import colorsys

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.shortcuts import GlobalShortcut
from auditor.evaluation.base import Evaluation
from auditor.interventions.global_cues import GlobalCue, GlobalCueType
from auditor.interventions.subject_probe import SubjectProbe, to_scores
from auditor.presentation.checks.counterfactual_advice import COUNTERFACTUAL_ADVICE
from auditor.presentation.figures import PANEL_SIDE, FigureBuilder
from auditor.reports.records.blocks import Example, Panel
from auditor.reports.records.record import Evidence, Finding

_HUE_NAMES = ("red", "yellow", "green", "cyan", "blue", "magenta")


def build_global_finding(shortcut: GlobalShortcut, evaluation: Evaluation) -> Finding:
    trial = shortcut.trial
    class_name = evaluation.dataset.class_names[trial.class_index]
    drop = shortcut.drop
    caveat = "The object itself was left unchanged."
    if not trial.subjects[0].annotation_indexes:
        caveat = "The labels have no boxes, so the cue may be a property of the object itself."
    image_indexes = np.array([subject.image_index for subject in trial.removals])[np.argsort(-trial.removal_effects)]
    return Finding(
        check="shortcuts",
        code=f"shortcut_{trial.cue.cue_type.value}",
        severity=shortcut.severity.value,
        title=f"The score for {class_name} depends on {_describe_cue(trial.cue)}",
        detail=f"The median image of {class_name} has more of this cue than {trial.separation:.0%} of the others. "
        f"Bringing the cue to their level takes the score from {drop.with_cue.mean():.2f} "
        f"to {drop.without_cue.mean():.2f}. {caveat}",
        evidence=Evidence(
            "of score owed to the cue",
            drop.mean,
            len(image_indexes),
            "images",
            "change",
            evaluation.get_image_names(image_indexes),
            (class_name,),
        ),
        advice="Find out why this class’s images differ, as from another camera or source. If the deployment’s will "
        "not, the model must be retrained on more varied images." + COUNTERFACTUAL_ADVICE,
    )


def build_global_example(shortcut: GlobalShortcut, context: CheckContext, figures: FigureBuilder) -> Example:
    """Show the image with the median effect."""
    trial = shortcut.trial
    subject = list(trial.removals)[np.argsort(trial.removal_effects)[len(trial.removals) // 2]]
    item = trial.build_item(context, subject)
    probe = SubjectProbe(context.require_engine(), item)
    views = zip(
        ("Original", "Without the cue", "With the control edit"),
        (probe.pixels, *item.build_edits(context.require_engine(), probe)),
        to_scores(trial.removals[subject]),
        strict=True,
    )
    dataset = context.evaluation.dataset
    class_name = dataset.class_names[trial.class_index]
    return Example(
        f"{class_name}: {_describe_cue(trial.cue)}",
        f"The numbers are the score for {class_name}.",
        dataset.samples[subject.image_index].name,
        tuple(
            Panel(f"{caption}: {score:.2f}", figures.encode_image(view, PANEL_SIDE)) for caption, view, score in views
        ),
        "Shortcut",
        class_name,
    )


def _describe_cue(cue: GlobalCue) -> str:
    match cue.cue_type:
        case GlobalCueType.COLOR_CAST:
            hue, _, _ = colorsys.rgb_to_hsv(*(1 + value for value in cue.direction))
            return f"a {_HUE_NAMES[round(hue * len(_HUE_NAMES)) % len(_HUE_NAMES)]} colour cast"
        case GlobalCueType.BRIGHTNESS:
            return f"the image being {'bright' if cue.direction[0] > 0 else 'dark'}"
        case GlobalCueType.SHARPNESS:
            return f"the image being {'sharp' if cue.direction[0] > 0 else 'blurred'}"
        case GlobalCueType.BORDER:
            return "a border around the image"
