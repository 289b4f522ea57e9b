"""`onnx-audit compare`."""

import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from msgspec import structs

from auditor.checks.base import CheckContext, run_checks
from auditor.checks.budgets import EFFORTS, EffortName
from auditor.commands.compare_policy import ComparisonGate, Sections
from auditor.commands.compare_sources import load_comparison_sources
from auditor.commands.filing import Filing, PerModelText
from auditor.commands.options import (
    CommandOptions,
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
from auditor.commands.sources import (
    is_results_file,
)
from auditor.commands.thresholds import ThresholdArgument, format_threshold_values, validate_thresholds
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import align_models
from auditor.comparison.latency import measure_latencies
from auditor.comparison.names import qualify_file_names
from auditor.comparison.registry import CHECKS
from auditor.comparison.saliency_agreement import compute_shared_image_count
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.files import get_display_name
from auditor.core.progress import logger
from auditor.datasets import list_training_images
from auditor.outputs.directory import OutputDirectory
from auditor.outputs.exports import JUNIT_FILE_NAME, render_exports
from auditor.outputs.redaction import redact_paths
from auditor.policy.drops import validate_drops
from auditor.presentation.checks.base import present_checks
from auditor.presentation.comparison.rating_pairs import RATING_PAGE_NAME
from auditor.presentation.comparison.record import PRESENTERS, build_compare_record
from auditor.presentation.execution import format_forecast
from auditor.presentation.provenance import Setting, build_audit_settings, build_dataset_provenance, format_command_line
from auditor.reports.records.compare import CompareRecord
from auditor.reports.renderers.rating_page import render_rating_page

_MAX_MODEL_COUNT = 7
"""The number of line styles in a chart."""


def compare(
    models: Sequence[ModelSource],
    data: PathLike,
    out: PathLike,
    *,
    each: Sequence[ModelArguments] | None = None,
    effort: EffortName = "standard",
    threshold: ThresholdArgument | None = None,
    split: str | None = None,
    train: PathLike | None = None,
    groups: PathLike | None = None,
    policy: PathLike | None = None,
    vendor: PerModelText = "",
    model_version: PerModelText = "",
    report_id: str = "",
    photos: bool = True,
    images: PathLike | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **shared: Unpack[ModelArguments],
) -> CompareRecord:
    """Compare models on the same images, and write `report.html`, `compare.json` and `trust.html`.

    Args:
        models: ONNX files, Python functions or COCO results files. The first is the baseline.
        data: The labeled dataset.
        out: The output directory.
        each: One entry for each model, which overrides `shared`.
        effort: Selects the query budgets.
        threshold: The score threshold of all models, or one for each class by name. By default, each has its recipe's.
        split: The split of `data` to compare on. By default, one that is not training data.
        train: The training data, to test for leakage. By default, the training split in or beside `data`.
        groups: A CSV file that assigns the images to groups, for rules of `policy`.
        policy: A TOML file of bounds on the candidates. A violation raises nothing: read `policy.passed` in the record.
        vendor: Who supplied the models, for the report's header: one value for all, or one for each.
        model_version: The versions of the models, likewise.
        report_id: The identifier under which the report is filed.
        photos: Whether the outputs may contain the dataset's images. Without them there is no `trust.html`.
        images: The image directory, if it is not beside the labels.
        scheduler: The address of a Dask scheduler.
        seed: Seeds all sampling.
        progress: Whether to write progress to standard error.
        **shared: The options of all models.
    """
    model_sources = [models] if isinstance(models, str | Path) else list(models)
    model_paths = list(map(get_model_path, model_sources))
    option_values = (value for arguments in (shared, *(each or ())) for value in arguments.values())
    inputs = (data, train, groups, policy, images, *option_values)
    OutputDirectory(Path(out), "compare", model_paths, inputs).withdraw_verdict()
    _validate_model_count(model_paths)
    if each is not None and len(each) != len(model_paths):
        raise ValueError(f"`each` has {len(each)} entries, expected one for each of {len(model_paths)} models")
    per_model_options = [
        parse_model_options(shared | overrides) for overrides in each or [ModelArguments()] * len(model_paths)
    ]
    filing = Filing.from_arguments(len(model_paths), vendor, model_version, report_id)
    data_path = Path(data)
    image_directory, train_path, groups_path, policy_path = map(to_optional_path, (images, train, groups, policy))
    if groups is not None and policy is None:
        cause = f"a comparison uses groups only for the rules of {format_parameter('policy')}"
        raise ParameterError(format_parameter("groups"), cause, "Pass both, or neither.")
    validate_effort(effort)
    validate_thresholds(threshold, is_unbounded=all(map(is_results_file, model_paths)))
    with start_run(
        "compare",
        out,
        models=model_paths,
        inputs=inputs,
        file_names=[RATING_PAGE_NAME, *([JUNIT_FILE_NAME] if policy_path else [])],
        seed=seed,
        show_progress=progress,
        include_images=photos,
        scheduler=scheduler,
        device=per_model_options[0].device,
    ) as run:
        policy_rules = None
        if policy_path:
            data_options = per_model_options[0]
            policy_rules = load_policy(
                policy_path, data_path, image_directory, data_options, split, groups_path, list(PRESENTERS)
            )
            validate_drops(policy_path, policy_rules)
        sources = load_comparison_sources(
            model_sources, per_model_options, data_path, image_directory, split, run.executor, threshold
        )
        dataset = sources[0].predictions.dataset
        image_groups = load_groups(groups_path, dataset)
        training_images = list_training_images(dataset, train_path)
        thresholded_sources = [(source, source.apply_thresholds(seed, threshold)) for source in sources]
        model_contexts = [
            CheckContext(
                thresholded.evaluation,
                EFFORTS[effort],
                source.identified_model,
                source.engine,
                run.executor,
                groups=image_groups,
                training_images=training_images,
            )
            for source, thresholded in thresholded_sources
        ]
        if not model_contexts[0].evaluation.has_labels:
            cause = "every object is a crowd or marked difficult, so none is evaluated"
            raise DataError(data, cause, "Pass other labels.")
        aligned_models = align_models(model_paths, model_contexts)
        context = ComparisonContext(aligned_models, measure_latencies(aligned_models))
        _log_forecast(context)
        results = run_checks(CHECKS, context)
        presented = present_checks(results, PRESENTERS, context, run.figures)

        policy_result = None
        if policy_rules:
            assumptions = {
                model: source.list_assumptions(thresholded.assumption)
                for model, (source, thresholded) in zip(context.models, thresholded_sources, strict=True)
            }
            policy_result = ComparisonGate(policy_rules, context, Sections(results, presented), assumptions).decide()

        arguments = {
            "effort": effort,
            "threshold": format_threshold_values(threshold) if isinstance(threshold, Mapping) else threshold,
            "split": split,
            "train": train_path,
            "groups": groups_path,
            "policy": policy_path,
            "no-photos": not photos,
            "images": image_directory,
        }
        predictions = context.baseline.unrestricted_context.evaluation.predictions
        provenance = run.build_provenance(
            [source.origin for source in sources],
            build_dataset_provenance(predictions.dataset, predictions.images),
            _build_settings(context, per_model_options, arguments),
        )
        file_names = qualify_file_names(model_paths)
        command_line = _build_command_line(file_names, data_path, per_model_options, arguments, seed)
        provenance = structs.replace(
            filing.add_to_provenance(provenance), command="" if any(map(callable, model_sources)) else command_line
        )
        renamed_models = (
            structs.replace(model, name=name) for model, name in zip(provenance.models, file_names, strict=True)
        )
        provenance = structs.replace(provenance, models=tuple(renamed_models))
        record = redact_paths(build_compare_record(context, results, presented, provenance, policy_result))
        files = {}
        if record.trust_pairs:
            files[RATING_PAGE_NAME] = render_rating_page(
                record.trust_pairs, run.figures.files.__getitem__, record.trust_warning
            ).encode()
        run.save_record(record, files | render_exports(record))
    return record


def _validate_model_count(paths: Sequence[Path]) -> None:
    if not 2 <= len(paths) <= _MAX_MODEL_COUNT:
        fix = f"Pass 2 to {_MAX_MODEL_COUNT} models or results files, and then the data."
        raise ParameterError("compare", f"the number of models is {len(paths)}", fix)


def _build_settings(
    context: ComparisonContext, per_model_options: Sequence[CommandOptions], arguments: Mapping[str, object]
) -> dict[str, Setting]:
    settings = build_audit_settings(arguments, CommandOptions())
    for model, options in zip(context.models, per_model_options, strict=True):
        for model_class_name, dataset_class_name in options.class_map.items():
            settings[f"map {model.model_id}:{model_class_name}"] = dataset_class_name
    return settings


def _build_command_line(
    file_names: Sequence[str],
    data_path: Path,
    per_model_options: Sequence[CommandOptions],
    arguments: Mapping[str, object],
    seed: int,
) -> str:
    """Values that only Python can express are written as `auto`."""
    flags = [
        (name, item) for name, value in arguments.items() for item in (value if isinstance(value, list) else [value])
    ]
    for flag in ("recipe", "names"):
        values = [getattr(options, flag) for options in per_model_options]
        paths = {value: Path(value) for value in values if isinstance(value, str | Path) and Path(value).is_file()}
        names = dict(zip(paths, qualify_file_names(list(paths.values())), strict=True))
        texts = [names.get(value, value) if isinstance(value, str | Path) else "auto" for value in values]
        if set(texts) != {"auto"}:
            flags += [(flag, text) for text in (texts if len(set(texts)) > 1 else texts[:1])]
    for model_id, options in zip(string.ascii_uppercase, per_model_options, strict=False):
        flags += [("map", f"{model_id}:{name}={target}") for name, target in options.list_class_pairs()]
    return format_command_line("compare", [*file_names, get_display_name(data_path)], flags, seed)


def _log_forecast(context: ComparisonContext) -> None:
    """Log the expected duration of the sections that run the models, from their budgets and a few timed inferences."""
    models = context.runnable_models
    if len(models) < 2:
        return
    query_count = context.get_query_budget("robustness") + context.get_query_budget("context")
    query_count += compute_shared_image_count(models) * models[0].context.effort.saliency_query_count
    pixels = models[0].context.require_image(0).read()
    seconds = query_count * sum(model.context.require_engine().measure_query_seconds(pixels) for model in models)
    forecast = format_forecast(models[0].context.executor, seconds)
    logger.info(f"Each model will run up to {query_count:,} more times, which {forecast}.")
