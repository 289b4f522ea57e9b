"""Obtains the predictions of several models on the same images."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from auditor.adapters.runtime.runner import Runner
from auditor.commands.compare_recipes import find_original, match_function_preprocessing, predict_as_copy
from auditor.commands.options import (
    CommandOptions,
    ModelSource,
    get_model_path,
    to_model_source,
)
from auditor.commands.sources import (
    PredictionSource,
    exclude_unusable_labels,
    is_results_file,
    load_dataset,
    load_results_file,
    predict_with_model,
)
from auditor.commands.thresholds import ThresholdArgument, validate_threshold_classes
from auditor.comparison.names import qualify_file_names
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.progress import logger
from auditor.datasets import Dataset
from auditor.datasets.accounting import ExclusionReason
from auditor.execution.executor import CachingExecutor
from auditor.identification.errors import ClassOrderError, RecipeValidationError
from auditor.identification.identify import open_model
from auditor.integrity.duplicates import mark_duplicates


def load_comparison_sources(
    models: Sequence[ModelSource],
    per_model_options: Sequence[CommandOptions],
    data_path: Path,
    image_directory: Path | None,
    split: str | None,
    executor: CachingExecutor,
    threshold: ThresholdArgument | None = None,
) -> list[PredictionSource]:
    """Every file is opened before any model runs, so that an invalid one fails early."""
    model_paths = list(map(get_model_path, models))
    runners = {
        index: open_model(to_model_source(models[index]), per_model_options[index])
        for index, path in enumerate(model_paths)
        if not is_results_file(path)
    }
    if any(options.merged_classes != per_model_options[0].merged_classes for options in per_model_options):
        cause = "the models merge different classes of the data, so their metrics would not be comparable"
        raise ParameterError(format_parameter("class_map"), cause, "Merge the same classes for every model.")
    dataset = load_dataset(data_path, image_directory, per_model_options[0], split=split, require_images=bool(runners))
    if not any(sample.present_classes for sample in dataset.samples):
        raise DataError(data_path, "the data have no labels to compare on", "Pass labelled images.")
    validate_threshold_classes(threshold, dataset)
    dataset = mark_duplicates(dataset, executor.cache)
    model_options = [per_model_options[index] for index in runners]

    def load_results_files(dataset: Dataset) -> dict[int, PredictionSource]:
        return {
            index: load_results_file(path, dataset, _drop_shared_options(per_model_options[index], model_options))
            for index, path in enumerate(model_paths)
            if index not in runners
        }

    sources = load_results_files(dataset)
    # A paired comparison needs the same images, and a results file may list only some of them.
    id_sets = [{sample.id for sample in source.predictions.dataset.samples} for source in sources.values()]
    omitted_indexes = [
        index for index, sample in enumerate(dataset.samples) if any(sample.id not in ids for ids in id_sets)
    ]
    if len(omitted_indexes) == len(dataset.samples):
        raise DataError(data_path, "the results files have no image in common", "Run the models on the same images.")
    if omitted_indexes:
        dataset = dataset.exclude_images(omitted_indexes, ExclusionReason.NOT_IN_RESULTS)
        sources = load_results_files(dataset)
    names = qualify_file_names(model_paths)
    sources |= _predict_with_models(runners, names, per_model_options, dataset, executor)
    return [exclude_unusable_labels(sources[index]) for index in range(len(model_paths))]


def _predict_with_models(
    runners: Mapping[int, Runner],
    names: Sequence[str],
    per_model_options: Sequence[CommandOptions],
    dataset: Dataset,
    executor: CachingExecutor,
) -> dict[int, PredictionSource]:
    """Identify and run each of `runners`, whose keys are indexes into `names` and `per_model_options`."""

    sources: dict[int, PredictionSource] = {}
    errors = {}
    for index, runner in runners.items():
        logger.info(f"{names[index]}:")
        try:
            sources[index] = predict_with_model(
                runner, dataset, per_model_options[index], executor, cache=executor.cache
            )
        except (RecipeValidationError, ClassOrderError) as error:
            errors[index] = error
    identified_models = {index: model for index, source in sources.items() if (model := source.identified_model)}
    function_sources = [sources[index] for index in identified_models if not runners[index].file.has_graph]
    originals = {names[index]: model for index, model in identified_models.items()}
    for index, runner in runners.items():
        is_unidentified = index in errors or identified_models[index].is_preprocessing_suspect
        if is_unidentified and (name := find_original(runner, originals)):
            predict = functools.partial(
                predict_with_model, runner, dataset, executor=executor, validate_declared_recipe=False
            )
            sources[index] = predict_as_copy(name, originals[name], per_model_options[index], predict)
        if index not in sources:
            raise errors[index]
        if function_sources and runner.file.has_graph:
            sources[index] = match_function_preprocessing(sources[index], function_sources[0], executor)
    return sources


def _drop_shared_options(options: CommandOptions, model_options: Sequence[CommandOptions]) -> CommandOptions:
    """Return a results file's options without those that were given once for all, and so describe the ONNX models."""
    shared_names = [
        name
        for name in ("recipe", "decoder", "names")
        if any(getattr(other, name) == getattr(options, name) for other in model_options)
    ]
    return replace(options, **dict.fromkeys(shared_names))  # type: ignore[arg-type]
