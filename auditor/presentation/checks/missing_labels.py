"""Presents the `labels` check."""

from collections.abc import Iterator, Sequence

from auditor.checks.base import CheckContext
from auditor.checks.data import MIN_CLASS_SUPPORT
from auditor.checks.missing_label_tests import ConfidentDetections, UnlabeledObjects, UnlabeledParts
from auditor.checks.missing_labels import IgnoreRegionEffect, MissingLabelsReason, MissingLabelsResult
from auditor.checks.not_assessed import NotAssessedReason
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.core.text import format_count, format_list, pluralize_noun
from auditor.evaluation.base import Evaluation
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.figures import FigureBuilder
from auditor.presentation.label_blocks import build_pair_table, build_queue_blocks
from auditor.reports.records.blocks import AnyBlock, Column, Table
from auditor.reports.records.record import Evidence, Finding


class MissingLabelsPresenter(Presenter[CheckContext, MissingLabelsResult]):
    title = "Missing labels"

    def present(self, result: MissingLabelsResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        return present_missing_labels(result, context.evaluation, figures)

    def describe_reason(self, reason: NotAssessedReason) -> str:
        match reason:
            case MissingLabelsReason.NOT_A_DETECTOR:
                return "Finding unlabelled objects needs a detector."
            case MissingLabelsReason.TOO_FEW_IMAGES:
                return f"Finding unlabelled objects needs {MIN_CLASS_SUPPORT} labelled images."
        return super().describe_reason(reason)


def present_missing_labels(result: MissingLabelsResult, evaluation: Evaluation, figures: FigureBuilder) -> CheckReport:
    """Build the section that `audit` and `labels` share."""
    analysis = result.analysis
    introduction = (
        "An object with no label makes a correct detection a false positive, and trains a model to ignore it. Parts go "
        "unlabelled most, so where an image has no label for a part, the boxes of its subjects become ignore regions."
    )
    blocks: list[AnyBlock] = []
    if analysis.pair_statistics:
        blocks.append(build_pair_table(analysis.pair_statistics))
    else:
        introduction += " No class lies inside another reliably enough to count as its part. --parts can name some."
    region_count = len(analysis.part_regions)
    if result.ignore_region_effect is not None and region_count:
        blocks.append(_build_effect_table(result.ignore_region_effect, region_count, evaluation.dataset.class_names))
    blocks += build_queue_blocks(result, evaluation, figures)
    return CheckReport(
        introduction=introduction,
        blocks=blocks,
        findings=tuple(_build_findings(result, evaluation)),
        metrics=_build_metrics(result),
        not_assessed_reasons=tuple(_describe_untested_cases(result)),
    )


def _build_metrics(result: MissingLabelsResult) -> dict[str, Estimate]:
    metrics = {"part_pairs": Estimate(len(result.analysis.pairs))}
    if evidence := result.evidence:
        for class_index, rate in evidence.unlabeled_rate_by_part.items():
            metrics[f"unlabelled/{result.analysis.label_index.class_names[class_index]}"] = rate
        if evidence.unlabeled_rate is not None:
            metrics["unlabelled"] = evidence.unlabeled_rate
    if effect := result.ignore_region_effect:
        metrics["AP_with_ignore_regions"] = effect.ap.with_ignore_regions
        metrics["AP50_with_ignore_regions"] = effect.ap50.with_ignore_regions
    return metrics


def _describe_untested_cases(result: MissingLabelsResult) -> Iterator[str]:
    if unknown_names := result.analysis.unknown_class_names:
        class_count_text = format_count(len(unknown_names), "class")
        yield f"The data lack {class_count_text} of the list of parts: {format_list(unknown_names, 4)}."
    evidence = result.evidence
    if evidence is None:
        yield "Labels alone cannot show that an object was left out. Give a detector with --model."
        return
    if part_names := [
        result.analysis.label_index.class_names[class_index] for class_index in evidence.untested_part_indexes
    ]:
        yield f"Too few true positives to tell whether these parts lack labels: {format_list(part_names, 4)}."
    if evidence.unlabeled_rate is None:
        yield "Too few true positives to tell whether whole objects lack labels."


def _build_effect_table(effect: IgnoreRegionEffect, region_count: int, class_names: Sequence[str]) -> Table:
    named_changes = [
        ("AP, all classes", effect.ap),
        ("AP50, all classes", effect.ap50),
        *((f"AP50, {class_names[class_index]}", change) for class_index, change in effect.ap50_by_class.items()),
    ]
    return Table(
        id="ap-as-labelled-and-with-ignore-regions",
        title="AP as labelled, and with ignore regions",
        note=f"A false positive of a part is excused in {format_count(region_count, 'region')}, which come from the "
        "labels alone. That excuses real mistakes too, so the headline stays as labelled.",
        columns=(
            Column("Measure"),
            Column("As labelled", "score"),
            Column("With ignore regions", "score"),
            Column("Difference", "change"),
        ),
        rows=tuple(
            (name, change.as_labeled, change.with_ignore_regions, change.difference) for name, change in named_changes
        ),
    )


def _build_findings(result: MissingLabelsResult, evaluation: Evaluation) -> Iterator[Finding]:
    if result.evidence is None:
        return
    for parts in result.evidence.unlabeled_parts:
        yield _build_part_finding(parts, result.analysis.label_index.class_names, evaluation)
    if result.evidence.unlabeled_objects is not None:
        yield _build_object_finding(result.evidence.unlabeled_objects, evaluation)


def _build_part_finding(parts: UnlabeledParts, class_names: Sequence[str], evaluation: Evaluation) -> Finding:
    part_name = class_names[parts.part_class_index]
    plural_name = part_name if part_name.endswith("s") else pluralize_noun(2, part_name)
    subject_names = [class_names[class_index] for class_index in parts.subject_class_indexes]
    if parts.is_attributed_to_labels:
        code = "missing_part_labels"
        frequency = "often" if parts.severity is Severity.MAJOR else "sometimes"
        title = f"{plural_name[:1].upper()}{plural_name[1:]} are {frequency} unlabelled"
        conclusion = "the labels are the likelier fault"
    else:
        code = "unlabeled_part_detections"
        title = f"The model finds {plural_name} where none are labelled"
        conclusion = "either side may be at fault"
    detections = parts.detections
    return Finding(
        check="labels",
        code=code,
        severity=parts.severity.value,
        title=title,
        detail=f"Inside the labelled boxes of {format_list(subject_names, 4)}, the model is confident of "
        f"{format_count(len(detections.unlabeled_indexes), 'object')} of this class with no label, in "
        f"{format_count(detections.unlabeled_image_count, 'image')}. In the images where the class was labelled, "
        f"{parts.verified_precision:.0%} of such detections match a label, so {conclusion}.",
        evidence=_build_evidence(
            f"of confident {part_name} detections have no label", detections, (part_name, *subject_names), evaluation
        ),
        advice="Check the examples, and work through the review queue that the labels command writes. Until then, read "
        "this class’s AP with ignore regions, and train with them so that the gaps do not teach the model to "
        "ignore it. `onnx-audit remedy part-aware` fine-tunes the model that way.",
    )


def _build_object_finding(objects: UnlabeledObjects, evaluation: Evaluation) -> Finding:
    class_names = tuple(evaluation.dataset.class_names[class_index] for class_index in objects.class_indexes)
    detections = objects.detections
    return Finding(
        check="labels",
        code="unlabeled_detections",
        severity=objects.severity.value,
        title="Many confident detections have no label",
        detail=f"They number {len(detections.unlabeled_indexes):,}, in "
        f"{format_count(detections.unlabeled_image_count, 'image')}, led by {format_list(class_names)}. "
        "Either labels are missing, and the model is better than its scores, or it is confidently wrong.",
        evidence=_build_evidence("of confident detections have no label", detections, class_names, evaluation),
        advice="Look at the first examples of the review queue to see which. If labels are missing, "
        "`onnx-audit remedy pseudo-label` fine-tunes the model without learning from the gaps.",
    )


def _build_evidence(
    metric_name: str, detections: ConfidentDetections, class_names: tuple[str, ...], evaluation: Evaluation
) -> Evidence:
    return Evidence(
        metric_name,
        detections.unlabeled_rate,
        detections.detection_count,
        "confident detections",
        "share",
        evaluation.get_image_names(detections.unlabeled_image_indexes),
        class_names,
    )


PRESENTER = MissingLabelsPresenter()
