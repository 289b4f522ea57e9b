"""`onnx-audit remedy`."""

import contextlib
import functools
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Unpack

from auditor.adapters.graph.class_head import ClassHead
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.co_occurrence import ClassPair
from auditor.commands.options import CommandOptions, ModelArguments, PathLike, parse_model_options, to_optional_path
from auditor.commands.remedy_options import parse_training_options, read_finding, resolve_finding
from auditor.commands.run import start_run
from auditor.commands.sources import is_results_file, load_dataset
from auditor.core.arrays import Pixels
from auditor.core.errors import DataError, ModelError, ParameterError, format_parameter
from auditor.core.files import get_display_name
from auditor.core.hashing import compute_file_sha256
from auditor.core.images import read_image
from auditor.core.model import TaskType
from auditor.core.progress import logger
from auditor.core.text import format_list
from auditor.datasets import Dataset, read_dataset
from auditor.datasets.dataset import ProblemType
from auditor.datasets.hierarchy import read_part_list
from auditor.datasets.splits import TRAINING_SPLIT
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.factory import build_evaluation
from auditor.evaluation.predictions import predict_dataset
from auditor.execution.executor import LocalExecutor
from auditor.identification.class_matching import find_class_indexes
from auditor.identification.identify import identify_model, open_model
from auditor.outputs.augmented_images import build_augmented_files, list_augmented_file_names
from auditor.outputs.output_set import FileContent
from auditor.presentation.identification import describe_selection
from auditor.presentation.provenance import build_dataset_provenance
from auditor.presentation.remedy.record import build_remedy_record
from auditor.remedies.base import ModelVariant, RemedyInputs, with_predictions
from auditor.remedies.fine_tuning.checkpoints import CheckpointStore, delete_checkpoints
from auditor.remedies.fine_tuning.selection import Layers, select_trainer
from auditor.remedies.holdout import select_holdout_set, select_training_set
from auditor.remedies.methods.group_cam_augment import AugmentationResult
from auditor.remedies.pipeline import run_remedy
from auditor.remedies.registry import REMEDIES, Remedy, get_remedy
from auditor.reports.records.provenance import Provenance
from auditor.reports.records.remedy import RemedyRecord

DEFAULT_HOLDOUT_FRACTION = 0.3
_MAX_MODEL_BYTES = 2**31 - 2**27
"""A retrained model is one file, which cannot reach 2 GiB."""
_MODEL_FILE_NAMES = {ModelVariant.BASELINE: "plain-refit.onnx", ModelVariant.REMEDY: "model.onnx"}


def remedy(
    kind: str,
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    hold_out: float | None = None,
    test: PathLike | None = None,
    pairs: Iterable[tuple[str, str]] = (),
    parts: PathLike | None = None,
    augment: int | None = None,
    write_images: bool = False,
    audit: PathLike | None = None,
    finding: str | None = None,
    layers: Layers = "auto",
    epochs: int | None = None,
    learning_rate: float | None = None,
    mixing: float | None = None,
    images: PathLike | None = None,
    photos: bool = True,
    seed: int = 0,
    progress: bool = True,
    **shared: Unpack[ModelArguments],
) -> RemedyRecord:
    """Retrain a model, and write `model.onnx`, `plain-refit.onnx`, `report.html` and `remedy.json`.

    Args:
        kind: `feature-split`, `cam-overlap`, `group-cam-augment`, `part-aware`, `pseudo-label` or `counterfactual`.
        model: The ONNX file, which is not changed.
        data: The annotated images to train on.
        out: The output directory.
        split: The split of `data` to train on. By default, the one that `audit` reads, or else the training split.
        hold_out: The fraction of `data` on which the result is evaluated. The default is 0.3.
        test: Annotated images to evaluate on, in place of `hold_out`.
        pairs: Subjects and their contexts, by class name.
        parts: A list of subjects and their parts.
        augment: The number of images to blur.
        write_images: Whether to write the blurred images to `out/blurred`.
        audit: The `audit.json` of the same model, or its directory, whose finding `counterfactual` trains against.
        finding: That finding's id, such as `shortcuts-1`. By default, the first that has an intervention.
        layers: `all` fine-tunes the network with the `train` extra, and `last` refits the last layer. `auto` is `all`
            where that is possible.
        epochs: The length of fine-tuning. The default is 10.
        learning_rate: Its peak step size, relative to the weights' scale. The default is 0.002.
        mixing: The fraction of the trained change to keep, above 0 and up to 1. By default it is selected on validation
            images, and is 0 unless the result beats the original.
        images: The image directory, if it is not beside the annotations.
        photos: Whether the report may contain the images.
        seed: For the split, the sampling and the bootstrap.
        progress: Whether to show progress.
        shared: The options that every command with a model takes.
    """
    options = parse_model_options(shared)
    method = get_remedy(kind)
    named_pairs = list(pairs)
    is_given = {
        "pairs": bool(named_pairs),
        "parts": bool(parts),
        "augment": augment is not None,
        "write_images": write_images,
        "audit": audit is not None,
        "finding": finding is not None,
    }
    _validate_parameters(method, is_given, hold_out, test, augment)
    layers, config = parse_training_options(layers, epochs, learning_rate, mixing, seed)
    parts_path = to_optional_path(parts)
    image_directory = to_optional_path(images)
    with (
        start_run(
            "remedy",
            out,
            models=[model],
            inputs=(data, test, parts, audit, images, *shared.values()),
            file_names=_MODEL_FILE_NAMES.values(),
            seed=seed,
            show_progress=progress,
            include_images=photos,
        ) as run,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work_directory,
    ):
        _validate_paths(Path(out), Path(model), Path(data))
        settings: dict[str, str | float | bool] = {"remedy": method.name}
        settings |= {f"map {model_class}": dataset_class for model_class, dataset_class in options.class_map.items()}
        settings |= {f"pair {subject}": context for subject, context in named_pairs}
        if parts_path is not None:
            read_part_list(parts_path)  # an invalid file fails before the model runs
            settings["parts"] = f"{get_display_name(parts_path)}, SHA-256 {compute_file_sha256(parts_path)}"
        runner = open_model(Path(model), options)
        if runner.file.size_bytes > _MAX_MODEL_BYTES:
            raise ModelError(model, "a retrained copy must be one file, of under 1.9 GiB", "Train it again instead.")
        audit_finding = None
        if "audit" in method.parameter_names:
            audit_finding = read_finding(to_optional_path(audit), finding, runner.file.sha256)
            settings["finding"] = (
                f"{audit_finding.id}, {audit_finding.code}, {', '.join(audit_finding.evidence.classes)}"
            )
        dataset = _read_training_dataset(Path(data), image_directory, options, split)
        test_dataset = None if test is None else _read_test_dataset(Path(test), image_directory, options, dataset)
        run.output_directory.outputs.add_inputs(dataset.annotation_paths)
        run.output_directory.reserve(*(list_augmented_file_names(dataset) if write_images else ()))
        class_pairs = _resolve_pairs(named_pairs, dataset)
        resolved_finding = resolve_finding(audit_finding, dataset) if audit_finding else None
        identified_model = identify_model(runner, options, dataset, validate_declared_recipe=False)
        logger.info(describe_selection(identified_model))
        method.validate_model(identified_model.model)
        if identified_model.model.task_type is TaskType.DETECTION and dataset.annotation_type != "boxes":
            raise DataError(dataset.source, "expected boxes to train a detector, got image-level labels", "Add boxes.")
        example_image = _read_example_image(dataset)
        get_head = functools.cache(lambda: ClassHead(identified_model.model, example_image))
        checkpoints = CheckpointStore(Path(out))
        trainer = select_trainer(layers, identified_model.model, example_image, config, checkpoints, get_head)
        settings["layers"] = "all" if trainer.fine_tuner else "last"
        if trainer.fine_tuner:
            settings |= {"epochs": config.epoch_count, "learning rate": config.learning_rate}
        if mixing is not None:
            settings["mixing"] = mixing
        engine = QueryEngine(identified_model.model)
        executor = LocalExecutor()
        predictions = predict_dataset(engine, dataset, identified_model.class_map, executor)
        evaluation = build_evaluation(predictions, engine.model, identified_model.class_map, seed=seed)
        context = CheckContext(evaluation, EFFORTS["standard"], identified_model, engine, executor, parts_path)
        if test_dataset is None:
            settings["hold out"] = holdout_fraction = DEFAULT_HOLDOUT_FRACTION if hold_out is None else hold_out
            holdout = select_holdout_set(evaluation, holdout_fraction)
        else:
            holdout = predict_dataset(engine, test_dataset, identified_model.class_map, executor)
            test_provenance = build_dataset_provenance(holdout.dataset, holdout.images)
            test_sha256 = test_provenance.labels_sha256 or test_provenance.images_sha256
            settings["test"] = f"{test_provenance.name}, SHA-256 {test_sha256}"
        training = select_training_set(predictions, holdout, seed)
        if augmented_image_count := augment or (len(dataset.samples) if write_images else None):
            settings["augment"] = augmented_image_count
        inputs = RemedyInputs(
            with_predictions(context, training),
            get_head,
            Path(work_directory),
            trainer.fine_tuner,
            class_pairs,
            augmented_image_count,
            test_dataset is not None,
            resolved_finding,
        )
        data_provenance = build_dataset_provenance(predictions.dataset, predictions.images)
        metadata = _build_model_metadata(run.build_provenance([identified_model], data_provenance, settings))
        class_indexes = identified_model.class_map and identified_model.class_map.dataset_class_indexes.tolist()
        checkpoints.set_run_key(metadata, settings, data_provenance, identified_model.model.recipe, class_indexes)
        remedy_run = run_remedy(method, inputs, with_predictions(context, holdout), metadata, mixing)
        provenance = run.build_provenance([identified_model], data_provenance, settings)
        record = build_remedy_record(remedy_run, trainer, provenance, run.figures)
        files: dict[str, FileContent] = {
            name: remedy_run.models[variant].file.path.read_bytes() for variant, name in _MODEL_FILE_NAMES.items()
        }
        if write_images and isinstance(remedy_run.result, AugmentationResult):
            renderers = {index: item.render_image for index, item in remedy_run.result.blurred_images.items()}
            files |= build_augmented_files(remedy_run.inputs.evaluation.dataset, renderers)
        run.save_record(record, files)
        delete_checkpoints(Path(out))
    return record


def _validate_parameters(
    method: Remedy, is_given: Mapping[str, bool], hold_out: float | None, test: PathLike | None, augment: int | None
) -> None:
    for name in is_given:
        if is_given[name] and name not in method.parameter_names:
            remedy_names = format_list(other.name for other in REMEDIES if name in other.parameter_names)
            raise ParameterError(
                format_parameter(name), f"{method.name} does not use this", f"It is for {remedy_names}."
            )
    if hold_out is not None and test is not None:
        cause = f"the images of {format_parameter('test')} replace the holdout fraction"
        raise ParameterError(format_parameter("hold_out"), cause, "Give one or the other.")
    if hold_out is not None and not 0 < hold_out < 1:
        raise ParameterError(
            format_parameter("hold_out", hold_out), "expected a fraction between 0 and 1", "Give one such as 0.3."
        )
    if augment is not None and augment < 1:
        raise ParameterError(
            format_parameter("augment", augment), "expected a positive image count", "Give one such as 200."
        )


def _validate_paths(output_path: Path, model_path: Path, data_path: Path) -> None:
    if is_results_file(model_path):
        raise ModelError(model_path, "a results file has no layer to retrain", "Name the .onnx model.")
    if output_path.resolve() == data_path.resolve():
        raise ParameterError(output_path, "the results would lie among the data", "Choose another output directory.")


def _read_training_dataset(
    path: Path, image_directory: Path | None, options: CommandOptions, split: str | None
) -> Dataset:
    try:
        dataset = _read_labeled_dataset(path, image_directory, options, split)
    except ParameterError:
        if split is not None:
            raise
        with contextlib.suppress(ParameterError):  # training data cannot be audited by default, but can be trained on
            return _read_labeled_dataset(path, image_directory, options, TRAINING_SPLIT)
        raise
    if split is None and dataset.split not in (None, TRAINING_SPLIT):
        logger.info(f"Training on the {dataset.split} split, so an audit of the new model needs other images.")
    return dataset


def _read_labeled_dataset(
    path: Path, image_directory: Path | None, options: CommandOptions, split: str | None = None
) -> Dataset:
    dataset = load_dataset(path, image_directory, options, split=split)
    if not any(sample.present_classes for sample in dataset.samples):
        raise DataError(path, "the images have no labels", "Name an annotation file, or a directory for each class.")
    return dataset


def _read_test_dataset(path: Path, image_directory: Path | None, options: CommandOptions, training: Dataset) -> Dataset:
    """`image_directory` applies only to a test set that lacks its own images, since file names may be the same."""
    with contextlib.suppress(DataError):
        if image_directory and all(
            problem.problem_type is not ProblemType.MISSING_IMAGE for problem in read_dataset(path).problems
        ):
            image_directory = None
    dataset = _read_labeled_dataset(path, image_directory, options)
    if dataset.class_names != training.class_names or dataset.annotation_type != training.annotation_type:
        cause = f"its classes or its annotation type differ from those of {get_display_name(training.source)}"
        fix = f"Both must list the same classes, in this order: {format_list(training.class_names)}."
        raise DataError(path, cause, fix)
    return dataset


def _resolve_pairs(named_pairs: list[tuple[str, str]], dataset: Dataset) -> list[ClassPair]:
    context_by_subject: dict[int, int] = {}
    for pair in named_pairs:
        parameter = format_parameter("pairs", "=".join(pair))
        subject, context = (find_class_indexes(name, dataset.class_names, "data", parameter)[0] for name in pair)
        if subject == context or context_by_subject.setdefault(subject, context) != context:
            raise ParameterError(
                parameter, "a subject takes one context, which is another class", "Name its strongest."
            )
    return list(map(ClassPair._make, context_by_subject.items()))


def _read_example_image(dataset: Dataset) -> Pixels:
    for sample in dataset.samples:
        with contextlib.suppress(DataError):
            if sample.path and sample.present_classes:
                return read_image(sample.path)
    raise DataError(dataset.source, "no labeled image can be read", "Check the images.")


def _build_model_metadata(provenance: Provenance) -> dict[str, str]:
    return {
        "original": provenance.models[0].name,
        "original_sha256": provenance.models[0].sha256,
        "data": provenance.data.name,
        "data_sha256": provenance.data.labels_sha256 or provenance.data.images_sha256 or "",
        "seed": str(provenance.seed),
        "version": provenance.versions["onnx-auditor"],
    }
