"""The result of repeating the test that made an audit's finding."""

from auditor.core.estimate import Estimate
from auditor.remedies.counterfactuals.shortcuts import GlobalCueIntervention, LocalCueIntervention
from auditor.remedies.methods.counterfactual import CounterfactualResult
from auditor.remedies.pipeline import RemedyRun
from auditor.reports.records.blocks import Column, Table
from auditor.reports.records.record import Evidence, Finding, Section
from auditor.reports.records.remedy import RemedyRetest

_OUTCOME_LABELS = {True: "Found", False: "Not found", None: "Too few images"}


def build_retest(run: RemedyRun) -> RemedyRetest | None:
    finding = run.inputs.finding
    if run.retest is None or finding is None:
        return None
    original, remedy = run.retest
    class_names = tuple(run.inputs.evaluation.dataset.class_names[index] for index in finding.class_indexes)
    return RemedyRetest(
        finding.id, finding.code, class_names, original.is_found, remedy.is_found, original.drop, remedy.drop
    )


def build_retest_finding(run: RemedyRun, retest: RemedyRetest) -> Finding:
    """An absent finding counts as a cure only where the same test finds it in the original."""
    subject = f"Finding {retest.finding} on {retest.classes[0]}"
    if retest.found_in_remedy:
        code, title = "finding_remains", f"{subject} remains"
        detail = "On the held-out images, the audit’s test finds it in model.onnx."
        advice = "Try more images or more epochs, and fine-tune all layers."
    elif retest.found_in_original and retest.found_in_remedy is not None:
        code, title = "finding_cured", f"{subject} is gone"
        detail = "On the held-out images, the audit’s test finds it in the original, and not in model.onnx."
        advice = "Confirm it with an audit of model.onnx on other images."
    else:
        code, title = "finding_not_retested", f"{subject} could not be tested again"
        detail = "On the held-out images, the audit’s test does not both find it in the original and clear model.onnx."
        advice = "Give more images of the class with --test, or audit model.onnx on other images."
    drop = retest.remedy_drop or retest.original_drop
    measure = "score drop in model.onnx" if retest.remedy_drop else "score drop in the original"
    image_count = len(run.holdout.evaluation.dataset.samples)
    evidence = Evidence(measure, drop, image_count, "held-out images", classes=retest.classes) if drop else None
    evidence = evidence or Evidence(
        "images of the class",
        Estimate(_count_class_images(run)),
        image_count,
        "held-out images",
        "count",
        classes=retest.classes,
    )
    return Finding("retest", "major" if retest.found_in_remedy else "info", title, detail, evidence, advice, code=code)


def build_retest_section(run: RemedyRun, retest: RemedyRetest) -> Section:
    table = Table(
        id="retest",
        title=f"Finding {retest.finding}",
        note="The score drop is what the class loses without the cue or context, where the test measured it.",
        columns=(Column("Model"), Column("Finding"), Column("Score drop", "score")),
        rows=(
            ("Original", _OUTCOME_LABELS[retest.found_in_original], retest.original_drop),
            ("Remedy", _OUTCOME_LABELS[retest.found_in_remedy], retest.remedy_drop),
        ),
    )
    introduction = (
        f"The check that made the finding was run again on the held-out images, {_count_class_images(run):,} of which "
        f"show {retest.classes[0]}."
    )
    intervention = run.result.intervention if isinstance(run.result, CounterfactualResult) else None
    if isinstance(intervention, LocalCueIntervention):
        introduction += " Where its search missed the cue, the known cue was pasted into the images of other classes."
    elif isinstance(intervention, GlobalCueIntervention):
        introduction += " Where its search missed the cue, the known cue was removed from each of them."
    return Section("retest", "The audit’s test, repeated", introduction, (table,))


def _count_class_images(run: RemedyRun) -> int:
    assert run.inputs.finding is not None
    return int(run.holdout.evaluation.class_presence[:, run.inputs.finding.class_indexes[0]].sum())
