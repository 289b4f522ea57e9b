"""`onnx-audit audit`."""

from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Unpack

import msgspec

from auditor.checks.base import CheckContext, run_checks
from auditor.checks.budgets import EFFORTS, EffortName, scale_to_model
from auditor.checks.explanations import is_too_costly_to_explain
from auditor.checks.registry import CHECKS, select_check_names
from auditor.commands.filing import Filing
from auditor.commands.options import (
    ModelArguments,
    ModelSource,
    PathLike,
    get_model_path,
    parse_model_options,
    to_optional_path,
    validate_effort,
)
from auditor.commands.policy_inputs import load_groups, load_policy
from auditor.commands.run import start_run
from auditor.commands.scenario_runner import ScenarioRunner
from auditor.commands.sensitivity import decide_policy, measure_sensitivity
from auditor.commands.sources import exclude_unusable_labels, is_results_file, load_prediction_source
from auditor.commands.thresholds import ThresholdArgument, format_threshold_values, validate_thresholds
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.files import get_display_name
from auditor.core.model import TaskType
from auditor.core.progress import logger
from auditor.datasets import list_training_images
from auditor.outputs.directory import OutputDirectory
from auditor.outputs.exports import list_export_names, render_exports
from auditor.outputs.redaction import redact_paths
from auditor.presentation.audit import build_audit_record
from auditor.presentation.checks.base import present_checks
from auditor.presentation.checks.registry import PRESENTERS
from auditor.presentation.execution import format_forecast
from auditor.presentation.explorer.building import add_explorer
from auditor.presentation.provenance import build_audit_command_line, build_audit_settings, build_dataset_provenance
from auditor.reports.records.audit import AuditRecord


def audit(
    model: ModelSource,
    data: PathLike,
    out: PathLike,
    *,
    checks: str | Iterable[str] | None = None,
    effort: EffortName = "standard",
    threshold: ThresholdArgument | None = None,
    split: str | None = None,
    train: PathLike | None = None,
    groups: PathLike | None = None,
    parts: PathLike | None = None,
    policy: PathLike | None = None,
    intended_use: str = "",
    vendor: str = "",
    model_version: str = "",
    report_id: str = "",
    photos: bool = True,
    images: PathLike | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **model_arguments: Unpack[ModelArguments],
) -> AuditRecord:
    """Audit a model, and write `report.html`, `audit.json` and the exports.

    Args:
        model: An ONNX file, a Python function or a COCO results file.
        data: An annotation file or a directory.
        out: The output directory. Finished work is cached in it, so that an interrupted audit resumes.
        checks: The checks to run besides accuracy, as names or one comma-separated string. By default, all.
        effort: The query budget: `quick`, `standard` or `thorough`.
        threshold: The deployment's score threshold. By default, the recipe's, or else a range of common ones.
            A mapping gives one for each class name, and its key `"*"` one for all other classes. A binary classifier
            takes one, for its positive class.
        split: The split of `data` to audit. By default, one that is not training data.
        train: The training data, to test for leakage. By default, the training split in or beside `data`.
        groups: A CSV file that assigns the images to groups to compare.
        parts: A file of subjects and their parts, for the check of missing labels.
        policy: A TOML file of bounds. A violation raises nothing: read `policy.passed` in the record.
        intended_use: Printed in the report as the user's own statement.
        vendor: Who supplied the model, for the report's header.
        model_version: The version of the model, likewise.
        report_id: The identifier under which the report is filed, likewise.
        photos: If False, no image of the dataset is written to any output.
        images: The image directory, if it is not beside the labels.
        scheduler: The address of a Dask scheduler whose workers are to run the model.
        seed: The seed for masks and resampling.
        progress: Whether to write progress to standard error.
        **model_arguments: Any of the following.
            `recipe`: a built-in recipe's name, a TOML file or a `Recipe`. By default it is identified.
            `names`: the model's class names in order, or a file of them.
            `class_map`: maps a model class to a dataset class, where their names differ, or to a list of them.
            `decoder`: a function from a detector's outputs to `Proposals`.
            `device`: `auto`, `cpu`, `cuda` or `cuda:N`.

    Raises:
        InputError: If a file, parameter or device cannot be used.
    """
    inputs = (data, train, groups, parts, policy, images, *model_arguments.values())
    model_path = get_model_path(model)
    OutputDirectory(Path(out), "audit", [model_path], inputs).withdraw_verdict()
    options = parse_model_options(model_arguments)
    # An option that only one check reads selects that check.
    implied_checks = [name for name, option in (("slices", groups), ("labels", parts)) if option is not None]
    check_names = select_check_names(None if checks is None else [*select_check_names(checks), *implied_checks])
    data_path = Path(data)
    image_directory = to_optional_path(images)
    groups_path = to_optional_path(groups)
    train_path = to_optional_path(train)
    filing = Filing.from_arguments(1, vendor, model_version, report_id)
    validate_effort(effort)
    validate_thresholds(threshold, is_unbounded=is_results_file(model_path))
    with start_run(
        "audit",
        out,
        models=[model_path],
        inputs=inputs,
        file_names=list_export_names(has_policy=policy is not None),
        seed=seed,
        show_progress=progress,
        include_images=photos,
        scheduler=scheduler,
        device=options.device,
    ) as run:
        policy_rules = None
        if policy is not None:
            policy_rules = load_policy(Path(policy), data_path, image_directory, options, split, groups_path)
        source = load_prediction_source(
            model,
            data_path,
            image_directory,
            options,
            run.executor,
            split=split,
            cache=run.executor.cache,
            threshold=threshold,
        )
        source = exclude_unusable_labels(source)
        evaluation, threshold_assumption = source.apply_thresholds(seed, threshold)
        context = CheckContext(
            evaluation,
            EFFORTS[effort],
            source.identified_model,
            source.engine,
            run.executor,
            parts_path=to_optional_path(parts),
            groups=load_groups(groups_path, evaluation.dataset),
            training_images=list_training_images(evaluation.dataset, train_path),
        )
        if parts is not None and evaluation.task_type is not TaskType.DETECTION:
            raise ParameterError(format_parameter("parts"), "this applies only to a detector", "Omit it.")
        _log_forecast(context, check_names)
        results = run_checks(CHECKS, context, check_names)
        check_reports = present_checks(results, PRESENTERS, context, run.figures)
        runner = ScenarioRunner(context, source.list_assumptions(threshold_assumption))
        if policy_rules is None:
            sensitivity = measure_sensitivity(runner, check_reports)
            policy_result = None
        else:
            sensitivity, policy_result = decide_policy(policy_rules, runner, check_reports, results["data"])
        arguments = {
            "checks": None if checks is None else ",".join(check_names),
            "effort": effort,
            "threshold": format_threshold_values(threshold) if isinstance(threshold, Mapping) else threshold,
            "split": split,
            "train": train_path,
            "groups": groups_path,
            "parts": context.parts_path,
            "policy": to_optional_path(policy),
            "no-photos": not photos,
            "images": image_directory,
        }
        dataset_provenance = build_dataset_provenance(evaluation.dataset, source.predictions.images)
        command_line = build_audit_command_line(
            model_path, data_path, arguments, options, options.list_class_pairs(), seed
        )
        provenance = msgspec.structs.replace(
            run.build_provenance([source.origin], dataset_provenance, build_audit_settings(arguments, options)),
            command="" if callable(model) else command_line,
        )
        provenance = filing.add_to_provenance(provenance)
        title = f"{get_display_name(model_path)} on {get_display_name(data_path)}"
        record = build_audit_record(title, context, check_reports, provenance, sensitivity, policy_result, intended_use)
        record = redact_paths(add_explorer(record, evaluation, run.figures))
        run.save_record(record, render_exports(record))
    return record


def _log_forecast(context: CheckContext, check_names: Container[str]) -> None:
    """Log the expected duration of the checks, from their budgets and a few timed inferences."""
    engine = context.engine
    if engine is None:
        return
    effort = context.effort
    query_count = 0
    if context.evaluation.has_labels:
        query_count += sum(context.get_query_budget(name) for name in effort.budgets if name in check_names)
    if "explanations" in check_names and not is_too_costly_to_explain(engine.model, effort):
        query_count += effort.saliency_query_count * scale_to_model(effort.explained_image_count, engine.model, 2)
    if query_count:
        forecast = format_forecast(
            context.executor, query_count * engine.measure_query_seconds(context.require_image(0).read())
        )
        logger.info(f"The checks will run the model up to {query_count:,} times, which {forecast}.")
