"""Presents the `context` check."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from auditor.checks.background import BackgroundRetention
from auditor.checks.base import CheckContext
from auditor.checks.co_occurrence import MIN_CO_OCCURRENCE_COUNT, ClassPair, ContextualBias
from auditor.checks.context import ContextReason, ContextResult
from auditor.checks.context_removals import MIN_SHARED_IMAGE_COUNT
from auditor.checks.context_verdicts import ContextVerdict, PairAssessment
from auditor.checks.not_assessed import NotAssessedReason
from auditor.core.arrays import Floats
from auditor.core.estimate import Estimate
from auditor.core.model import TaskType
from auditor.core.text import format_count, format_list
from auditor.evaluation.base import Evaluation
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.checks.context_example import build_context_example
from auditor.presentation.checks.counterfactual_advice import COUNTERFACTUAL_ADVICE
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import (
    AnyBlock,
    Bar,
    BarChart,
    Column,
    ExampleGallery,
    Table,
)
from auditor.reports.records.record import Evidence, Finding
from auditor.stats.significance import MIN_IMAGE_COUNT

_VERDICT_LABELS = {
    ContextVerdict.DEPENDENT: "Depends on it",
    ContextVerdict.CONTEXT_ONLY_EFFECT: "Predicted without it",
    ContextVerdict.NOT_RESTORED: "Not restored by insertion",
    ContextVerdict.INCONCLUSIVE: "Unproven",
    ContextVerdict.NO_EFFECT: "No sign",
}


class ContextPresenter(Presenter[CheckContext, ContextResult]):
    title = "Context"

    def present(self, result: ContextResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        evaluation = context.evaluation
        class_names = evaluation.dataset.class_names
        return CheckReport(
            introduction="A model that finds one object by another fails when they appear apart. Each context was "
            "erased. Where the subject’s score fell, another image’s instance of the context was inserted, and "
            "compared with an unrelated patch in the same rectangle." + _describe_coverage(result),
            blocks=tuple(_build_blocks(result, context, figures)),
            findings=tuple(finding for entry in result.assessments for finding in _build_findings(entry, evaluation)),
            metrics={
                "/".join(("context_drop", *get_pair_names(entry.removal.pair, class_names))): entry.removal.mean_drop
                for entry in result.assessments
                if entry.dependence_severity or len(entry.removal.scores) >= MIN_IMAGE_COUNT
            },
            not_assessed_reasons=tuple(_describe_untested_parts(result, class_names)),
            is_conclusive=result.is_conclusive,
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        match reason:
            case ContextReason.SINGLE_LABEL_WITHOUT_BOXES:
                return "Context can be tested only with boxes, or with several labels an image."
            case ContextReason.NO_FREQUENT_PAIRS:
                return f"No two classes appear together in {MIN_CO_OCCURRENCE_COUNT} images or more."
        return super().describe_reason(reason)


def get_pair_names(pair: ClassPair, class_names: Sequence[str]) -> tuple[str, ...]:
    return tuple(class_names[class_index] for class_index in pair)


def build_bias_table(biases: Iterable[ContextualBias], class_names: Sequence[str]) -> Table:
    return Table(
        id="classes-that-appear-together",
        title="Classes that appear together",
        note="The bias ratio is the subject’s mean score in images with the context over its score in those without. "
        "These figures only observe: they follow object size as much as any dependence, and AP falls with rarity.",
        columns=(
            Column("Subject"),
            Column("Context"),
            Column("Together", "count"),
            Column("Alone", "count"),
            Column("Bias ratio", "number"),
            Column("AP together", "score"),
            Column("AP alone", "score"),
            Column("AUROC together", "score"),
            Column("AUROC alone", "score"),
        ),
        rows=tuple(
            (
                *get_pair_names(bias.pair, class_names),
                bias.co_occurring.image_count,
                bias.exclusive.image_count,
                bias.bias_ratio,
                bias.co_occurring.ap,
                bias.exclusive.ap,
                bias.co_occurring.auroc,
                bias.exclusive.auroc,
            )
            for bias in biases
        ),
    )


def _describe_coverage(result: ContextResult) -> str:
    if not result.assessments:
        return ""
    verdicts = (ContextVerdict.NO_EFFECT, ContextVerdict.NOT_RESTORED)
    cleared_count = sum(entry.verdict in verdicts for entry in result.assessments)
    return (
        f" Of {format_count(len(result.assessments), 'pair')} tested, {cleared_count} showed no dependence that would "
        f"halve the score. For {format_count(len(result.covered_class_indexes), 'class')}, this settles every context "
        f"that accompanies a detection in {MIN_SHARED_IMAGE_COUNT} images or more."
    )


def _describe_untested_parts(result: ContextResult, class_names: Sequence[str]) -> Iterator[str]:
    if not result.has_interventions:
        yield "Removing the context needs the model and boxes, so no dependence was tested."
    if result.untested_pairs:
        names = format_list((" with ".join(get_pair_names(pair, class_names)) for pair in result.untested_pairs), 3)
        pair_count = format_count(len(result.untested_pairs), "pair")
        yield f"{pair_count} had too few usable images or no budget left: {names}."
    if not result.biases and not result.assessments:
        yield f"No two classes appear together often enough to test, in {MIN_CO_OCCURRENCE_COUNT} images or more."


def _build_blocks(result: ContextResult, context: CheckContext, figures: FigureBuilder) -> Iterator[AnyBlock]:
    class_names = context.evaluation.dataset.class_names
    if result.examples:
        examples = tuple(build_context_example(example, context, figures) for example in result.examples)
        yield ExampleGallery(title="Examples", examples=examples)
    if result.assessments:
        yield _build_removal_table(result.assessments, class_names)
    if result.background_retentions:
        yield _build_background_chart(result.background_retentions, class_names)
    if result.biases:
        yield build_bias_table(result.biases, class_names)


def _build_removal_table(assessments: Sequence[PairAssessment], class_names: Sequence[str]) -> Table:
    return Table(
        id="removing-the-context",
        title="Removing the context",
        note="Only images count where the model no longer detected the context. The control erases as much elsewhere, "
        "where there is room. “Restored” is the gain from inserting another instance, over an unrelated patch. The "
        "reverse test removes the subject, and gives the score that the context alone earns it.",
        columns=(
            Column("Subject"),
            Column("Context"),
            Column("Images", "count"),
            Column("Score with the control", "score"),
            Column("Without the context", "score"),
            Column("Drop", "change"),
            Column("Restored", "change"),
            Column("Reverse", "change"),
            Column("Verdict"),
        ),
        rows=tuple(
            (
                *get_pair_names(assessment.removal.pair, class_names),
                len(assessment.removal.scores),
                assessment.removal.mean_scores.control,
                assessment.removal.mean_scores.without_context,
                assessment.removal.mean_drop,
                assessment.insertion.mean_gain if assessment.insertion else None,
                assessment.removal.mean_context_only_effect.value if assessment.has_reverse_test else None,
                _VERDICT_LABELS[assessment.verdict],
            )
            for assessment in assessments
        ),
    )


def _build_background_chart(retentions: Iterable[BackgroundRetention], class_names: Sequence[str]) -> BarChart:
    return BarChart(
        title="Score kept without the background",
        note="Everything but the object is filled with one colour. A low share suggests that a class depends on its "
        "background, but any model loses some score on so unnatural an image.",
        bars=tuple(
            Bar(class_names[entry.class_index], entry.retention, format_count(entry.image_count, "image"))
            for entry in retentions
        ),
        style="share",
        top=None,
    )


def _build_findings(assessment: PairAssessment, evaluation: Evaluation) -> Iterator[Finding]:
    removal = assessment.removal
    means = removal.mean_scores
    pair_names = get_pair_names(removal.pair, evaluation.dataset.class_names)
    subject_name, context_name = pair_names
    has_remedy = evaluation.task_type is TaskType.MULTI_LABEL

    def build_evidence(metric_name: str, effect: Estimate, image_effects: Floats) -> Evidence:
        image_indexes = np.array([subject.image_index for subject in removal.scores])
        image_names = evaluation.get_image_names(image_indexes[np.argsort(-image_effects, kind="stable")])
        return Evidence(metric_name, effect, len(removal.scores), "images", "change", image_names, pair_names)

    if assessment.dependence_severity and assessment.insertion:
        advice = f"Test it on images of {subject_name} without {context_name}, and ask the vendor to train on some."
        if has_remedy:
            advice += " With a few such images, try `onnx-audit remedy feature-split`."
        yield Finding(
            check="context",
            code="context_dependence",
            severity=assessment.dependence_severity.value,
            title=f"The score for {subject_name} depends on {context_name}",
            detail=f"With the {context_name} erased, the score of the {subject_name} falls from {means.control:.2f} "
            f"to {means.without_context:.2f}, which makes it a false negative in "
            f"{assessment.false_negative_rate:.0%} of these images. "
            f"Inserting the {context_name} of another image restores {assessment.insertion.mean_gain:.2f} more than an "
            f"unrelated patch does, over {format_count(len(assessment.insertion.draws), 'insertion')}.",
            evidence=build_evidence("of score owed to the context", removal.mean_drop, removal.drops),
            advice=advice + COUNTERFACTUAL_ADVICE,
        )
    if assessment.context_only_severity:
        advice = f"Expect false positives of {subject_name} near {context_name}, and test on such images."
        if has_remedy:
            advice += " `onnx-audit remedy cam-overlap` refits the head to keep the two apart."
        yield Finding(
            check="context",
            code="context_only_prediction",
            severity=assessment.context_only_severity.value,
            title=f"The model predicts {subject_name} from {context_name} alone",
            detail=f"With the {subject_name} erased, its score is still {means.without_subject:.2f}. "
            f"It falls to {means.without_both:.2f} once the {context_name} goes too.",
            evidence=build_evidence(
                "of score from the context alone", removal.mean_context_only_effect, removal.context_only_effects
            ),
            advice=advice + COUNTERFACTUAL_ADVICE,
        )


PRESENTER = ContextPresenter()
