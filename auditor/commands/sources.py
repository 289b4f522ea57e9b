"""Obtains a dataset's predictions from a model, or from a COCO results file."""

from dataclasses import dataclass, replace
from pathlib import Path

from auditor.adapters.runtime.runner import Runner
from auditor.commands.options import CommandOptions, ModelSource, get_model_path, to_model_source
from auditor.commands.thresholds import (
    ThresholdArgument,
    ThresholdedEvaluation,
    apply_thresholds,
    validate_threshold_classes,
)
from auditor.core.assumptions import Assumption
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.files import get_display_name
from auditor.core.image_file import ImageFile
from auditor.core.model import TaskType
from auditor.core.progress import logger
from auditor.datasets import Dataset, read_dataset
from auditor.datasets.class_merging import merge_classes
from auditor.datasets.coco_results import read_coco_results
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.unusable_labels import drop_rare_conflicts, find_unusable_labels
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.base import Evaluation
from auditor.evaluation.factory import build_evaluation
from auditor.evaluation.image_predictions import DetectorPrediction
from auditor.evaluation.predictions import Predictions, predict_dataset
from auditor.execution.cache import ResultCache
from auditor.execution.executor import Executor
from auditor.identification.class_matching import find_class_indexes
from auditor.identification.identify import ModelOptions, identify_model, open_model
from auditor.identification.image_level_labels import convert_to_image_level, needs_image_level_conversion
from auditor.identification.result import IdentifiedModel
from auditor.integrity.duplicates import mark_duplicates
from auditor.presentation.identification import describe_image_level_rule, describe_selection


@dataclass(frozen=True, eq=False)
class PredictionSource:
    """Predictions, and what produced them."""

    predictions: Predictions
    origin: IdentifiedModel | Path
    """A path is a results file."""
    engine: QueryEngine | None = None
    """None for a results file."""

    @property
    def identified_model(self) -> IdentifiedModel | None:
        return self.origin if isinstance(self.origin, IdentifiedModel) else None

    def list_assumptions(self, threshold_assumption: Assumption | None) -> list[Assumption]:
        """Return the settings that the predictions depend on, and then that of `apply_thresholds`."""
        model_assumptions = self.identified_model.assumptions if self.identified_model else ()
        return [*model_assumptions, *([threshold_assumption] if threshold_assumption else [])]

    def build_evaluation(self, seed: int) -> Evaluation:
        """Evaluate the predictions against their dataset's labels, at the default threshold."""
        return self.apply_thresholds(seed, None).evaluation

    def apply_thresholds(self, seed: int, threshold: ThresholdArgument | None) -> ThresholdedEvaluation:
        """Evaluate the predictions against their dataset's labels, and return the threshold's assumption too.

        Args:
            seed: The seed of the bootstrap.
            threshold: The user's option. It overrides the threshold that a recipe file states.

        Raises:
            ParameterError: If `threshold` names an unknown class, or does not apply to the model.
        """
        model = self.identified_model.model if self.identified_model else None
        class_map = self.identified_model.class_map if self.identified_model else None
        result = apply_thresholds(build_evaluation(self.predictions, model, class_map, seed=seed), model, threshold)
        evaluation, assumption = result
        if threshold is not None and assumption and assumption.alternatives and not evaluation.uses_threshold:
            logger.info(f"The threshold is taken to be {assumption.value}. `--threshold CLASS=VALUE` names the class.")
        return result


def is_results_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def load_dataset(
    path: Path,
    image_directory: Path | None,
    options: CommandOptions,
    *,
    split: str | None = None,
    require_images: bool = True,
) -> Dataset:
    """Call `read_dataset`, and merge the classes that `options` maps one model class to."""
    dataset = read_dataset(path, image_directory, require_images=require_images, split=split)
    for merged_name, class_names in options.merged_classes.items():
        parameter = format_parameter("class_map")
        indexes = [find_class_indexes(name, dataset.class_names, "data", parameter)[0] for name in class_names]
        dataset = merge_classes(dataset, indexes, merged_name)
    return dataset


def load_prediction_source(
    model: ModelSource,
    data_path: Path,
    image_directory: Path | None,
    options: CommandOptions,
    executor: Executor,
    *,
    split: str | None = None,
    cache: ResultCache | None = None,
    validate_declared_recipe: bool = True,
    find_duplicates: bool = True,
    keep_detections: bool = False,
    threshold: ThresholdArgument | None = None,
) -> PredictionSource:
    """Read a dataset, and obtain its predictions.

    Args:
        model: An ONNX file, a Python function or a COCO results file. A results file needs no images.
        data_path: An annotation file or a directory.
        image_directory: Where the images are, if they are not beside the labels.
        options: What the user specified about the model.
        executor: Runs the inference.
        split: The split to read.
        cache: Persists the predictions of the recipe search across runs.
        validate_declared_recipe: Whether to search for a recipe that is better than `options.recipe`.
        find_duplicates: Whether to set `Sample.duplicate_of`.
        keep_detections: As for `predict_with_model`.
        threshold: The user's option, whose class names are validated before the model runs.
    """
    model_path = get_model_path(model)
    if is_results_file(model_path):
        dataset = load_dataset(data_path, image_directory, options, split=split, require_images=False)
        return load_results_file(model_path, mark_duplicates(dataset, cache) if find_duplicates else dataset, options)
    runner = open_model(to_model_source(model), options)
    dataset = load_dataset(data_path, image_directory, options, split=split)
    validate_threshold_classes(threshold, dataset)
    return predict_with_model(
        runner,
        dataset,
        options,
        executor,
        cache=cache,
        validate_declared_recipe=validate_declared_recipe,
        find_duplicates=find_duplicates,
        keep_detections=keep_detections,
    )


def predict_with_model(
    runner: Runner,
    dataset: Dataset,
    options: ModelOptions,
    executor: Executor,
    *,
    cache: ResultCache | None = None,
    validate_declared_recipe: bool = True,
    find_duplicates: bool = False,
    keep_detections: bool = False,
) -> PredictionSource:
    """Identify a model, and run it on every image.

    Args:
        runner: The result of `open_model`.
        dataset: The images, and any labels by which to select the recipe.
        options: What the user specified about the model.
        executor: Runs the inference.
        cache: Persists the predictions of the recipe search across runs.
        validate_declared_recipe: Whether to search for a recipe that is better than `options.recipe`.
        find_duplicates: Whether to set `Sample.duplicate_of`, once the model is known to be usable.
        keep_detections: Whether a detector predicts boxes even for image-level labels, and not a class for each image.
    """
    identified_model = identify_model(
        runner,
        options,
        drop_rare_conflicts(dataset),
        validate_declared_recipe=validate_declared_recipe,
        cache=cache,
    )
    logger.info(describe_selection(identified_model))
    if needs_image_level_conversion(identified_model.model, dataset) and not keep_detections:
        identified_model, dataset = convert_to_image_level(identified_model, dataset, options.class_map)
        logger.info(describe_image_level_rule(identified_model))
    if find_duplicates:
        dataset = mark_duplicates(dataset, cache)
    engine = QueryEngine(identified_model.model)
    predictions = predict_dataset(
        engine, dataset, identified_model.class_map, executor, identified_model.retained_outputs
    )
    return PredictionSource(predictions, identified_model, engine)


def exclude_unusable_labels(source: PredictionSource) -> PredictionSource:
    """Count as lost each image whose labels cannot show whether a classifier is correct.

    Raises:
        DataError: If no image remains.
    """
    identified_model = source.identified_model
    dataset = source.predictions.dataset
    if identified_model is None or identified_model.class_map is None or dataset.annotation_type != "classes":
        return source
    exclusions = find_unusable_labels(
        dataset,
        identified_model.class_map.shared_class_indexes.tolist(),
        is_single_label=identified_model.model.task_type is TaskType.SINGLE_LABEL,
    )
    problems = [
        Problem(ProblemType.UNUSABLE_LABEL, dataset.samples[index].name, exclusion.detail)
        for index, exclusion in exclusions.items()
    ]
    if len(exclusions) == len(dataset.samples):
        cause = f"no image has a usable label ({problems[0].file_name}: {problems[0].detail})"
        raise DataError(dataset.source, cause, "Give each image one row, and separate several labels with `;`.")
    retained_dataset = dataset
    for reason in dict.fromkeys(exclusion.reason for exclusion in exclusions.values()):
        samples = {dataset.samples[index] for index, exclusion in exclusions.items() if exclusion.reason is reason}
        indexes = [index for index, sample in enumerate(retained_dataset.samples) if sample in samples]
        retained_dataset = retained_dataset.exclude_images(indexes, reason)
    predictions = source.predictions.select_images(
        [index for index in range(len(dataset.samples)) if index not in exclusions]
    )
    predictions = replace(predictions, dataset=retained_dataset).with_problems([*dataset.problems, *problems])
    return replace(source, predictions=predictions)


def load_results_file(path: Path, dataset: Dataset, options: CommandOptions) -> PredictionSource:
    """Read the COCO results in `path`, without the images of `dataset` that it shows were not run."""
    for name in ("recipe", "decoder"):
        if getattr(options, name):
            cause = f"this applies to a model, and {get_display_name(path)} is a results file"
            raise ParameterError(format_parameter(name), cause, "Omit it, or pass the model itself.")
    if not path.is_file():
        raise DataError(path, "there is no such file", "Pass an .onnx model or a COCO results file.")
    results = read_coco_results(path, dataset, options.names, options.class_map)
    predictions = Predictions(
        results.dataset,
        tuple(ImageFile(sample.path) if sample.path else None for sample in results.dataset.samples),
        tuple(DetectorPrediction(detections=detections) for detections in results.list_detections()),
        may_omit_images=not results.lists_every_image,
    )
    return PredictionSource(predictions, path)
