"""`onnx-audit labels`."""

from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from auditor.checks.data_integrity import assess_integrity
from auditor.checks.missing_labels import assess_missing_labels
from auditor.commands.options import (
    ModelArguments,
    ModelSource,
    PathLike,
    get_model_path,
    parse_model_options,
    to_optional_path,
)
from auditor.commands.run import start_run
from auditor.commands.sources import load_prediction_source
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.files import get_display_name
from auditor.core.hashing import compute_file_sha256
from auditor.core.image_file import ImageFile
from auditor.datasets import read_dataset
from auditor.datasets.hierarchy import read_part_list
from auditor.evaluation.base import Evaluation
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.predictions import Predictions
from auditor.execution.executor import LocalExecutor
from auditor.identification.identify import ModelOptions
from auditor.integrity.duplicates import mark_duplicates
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.outputs.label_files import QUEUE_FILE_NAME, REGIONS_FILE_NAME, build_label_files, build_queue_entries
from auditor.outputs.output_set import FileContent
from auditor.presentation.checks.data_integrity import present_integrity
from auditor.presentation.checks.data_label_queue import build_queue_table, list_queue_entries
from auditor.presentation.checks.missing_labels import present_missing_labels
from auditor.presentation.figures import FigureBuilder
from auditor.presentation.labels import LABEL_QUEUE_FILE_NAME, build_classifier_labels_record, build_labels_record
from auditor.presentation.provenance import build_dataset_provenance
from auditor.reports.records.labels import LabelsRecord
from auditor.reports.records.provenance import Provenance
from auditor.reports.renderers.csv import render_csv

_EXTRA_EXAMPLE_COUNT = 12


def labels(
    data: PathLike,
    out: PathLike,
    *,
    model: ModelSource | None = None,
    parts: PathLike | None = None,
    split: str | None = None,
    photos: bool = True,
    images: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
    **model_arguments: Unpack[ModelArguments],
) -> LabelsRecord:
    """Search a dataset for unlabeled objects, wrong image-level labels and duplicate images.

    Args:
        data: An annotation file or a directory.
        out: The output directory, for `report.html`, `labels.json`, and either `ignore_regions.json` and
            `review_queue.json` or, with a classifier, `label_queue.csv`.
        model: A detector, a COCO results file or a classifier. Without one, only the boxes and images are analyzed.
        parts: A list of subjects and their parts, or the Open Images hierarchy. It replaces the pairs that are
            otherwise mined from the boxes.
        split: The split of `data` to read. By default, one that is not training data.
        photos: If False, no image of the dataset is written to any output.
        images: The image directory, if it is not found from `data`.
        seed: Seeds the bootstrap resamples.
        progress: Whether to write progress to standard error.
        **model_arguments: As in `audit`.
    """
    options = parse_model_options(model_arguments)
    for name in ("recipe", "names", "class_map", "decoder"):
        if model is None and getattr(options, name):
            fix = f"Omit it, or pass {format_parameter('model')}."
            raise ParameterError(format_parameter(name), "this applies to a model, and none was given", fix)
    data_path = Path(data)
    parts_path = to_optional_path(parts)
    image_directory = to_optional_path(images)
    with start_run(
        "labels",
        out,
        models=[] if model is None else [get_model_path(model)],
        inputs=(data, parts, images, *model_arguments.values()),
        file_names=(REGIONS_FILE_NAME, QUEUE_FILE_NAME, LABEL_QUEUE_FILE_NAME),
        seed=seed,
        show_progress=progress,
        include_images=photos,
    ) as run:
        if parts_path is not None:
            read_part_list(parts_path)  # validates the file before the model is run
        settings = _build_settings(options, parts_path)
        if Path(out).resolve() == data_path.resolve():
            cause = f"the outputs would be written into the dataset {data_path}"
            raise ParameterError(format_parameter("out", out), cause, "Select another output directory.")

        source = None
        evaluation: Evaluation
        if model is None:
            evaluation = _load_annotations(data_path, image_directory, split, seed)
        else:
            source = load_prediction_source(model, data_path, image_directory, options, LocalExecutor(), split=split)
            evaluation = source.build_evaluation(seed)
        model_input_images = evaluation.predictions.images if source and source.identified_model else ()

        def build_provenance() -> Provenance:
            dataset_provenance = build_dataset_provenance(evaluation.dataset, model_input_images)
            return run.build_provenance([source.origin] if source else [], dataset_provenance, settings)

        if isinstance(evaluation, DetectionEvaluation):
            record, files = _review_boxes(data_path, evaluation, parts_path, run.figures, build_provenance)
        elif parts_path is not None:
            raise ParameterError(format_parameter("parts"), "this applies only to a detector", "Omit it.")
        else:
            record, files = _review_image_labels(data_path, evaluation, run.figures, build_provenance)
        run.save_record(record, files)
    return record


def _review_boxes(
    data_path: Path,
    evaluation: DetectionEvaluation,
    parts_path: Path | None,
    figures: FigureBuilder,
    build_provenance: Callable[[], Provenance],
) -> tuple[LabelsRecord, dict[str, FileContent]]:
    dataset = evaluation.dataset
    if not any(len(sample.annotations) for sample in dataset.samples):
        fix = f"Pass a dataset with boxes, or a classifier in {format_parameter('model')} to review image-level labels."
        raise DataError(data_path, "expected box annotations, got no boxes", fix)
    evaluator = evaluation.evaluator if evaluation.predictions.detector_predictions else None
    analysis = MissingLabelAnalysis(dataset, evaluator, parts_path)
    result = assess_missing_labels(evaluation, analysis, _EXTRA_EXAMPLE_COUNT)
    report = present_missing_labels(result, evaluation, figures)
    integrity_report = present_integrity(assess_integrity(evaluation), evaluation, figures)
    entries = build_queue_entries(dataset, analysis)
    record = build_labels_record(
        get_display_name(data_path), dataset, result, report, integrity_report, entries, build_provenance()
    )
    return record, build_label_files(dataset, analysis, entries)


def _review_image_labels(
    data_path: Path, evaluation: Evaluation, figures: FigureBuilder, build_provenance: Callable[[], Provenance]
) -> tuple[LabelsRecord, dict[str, FileContent]]:
    dataset = evaluation.dataset
    integrity = assess_integrity(evaluation)
    queue = integrity.label_queue
    if queue is None:
        cause = "expected image-level labels in the classes of the classifier, got none that it can rank"
        raise DataError(
            data_path, cause, "Pass labeled images. A single-label model needs two classes, and one for each image."
        )
    report = present_integrity(integrity, evaluation, figures, is_queue_requested=True)
    entries = list_queue_entries(queue, dataset, range(len(queue)))
    record = build_classifier_labels_record(
        get_display_name(data_path), dataset, queue, report, entries, build_provenance()
    )
    return record, {LABEL_QUEUE_FILE_NAME: render_csv(build_queue_table(entries)).encode()}


def _build_settings(options: ModelOptions, parts_path: Path | None) -> dict[str, str]:
    settings = {f"map {model_name}": dataset_name for model_name, dataset_name in options.class_map.items()}
    if parts_path is not None:
        settings["parts"] = f"{get_display_name(parts_path)}, SHA-256 {compute_file_sha256(parts_path)}"
    return settings


def _load_annotations(
    data_path: Path, image_directory: Path | None, split: str | None, seed: int
) -> DetectionEvaluation:
    """Return an evaluation without predictions. Its `evaluator` must not be used."""
    dataset = mark_duplicates(read_dataset(data_path, image_directory, require_images=False, split=split))
    image_files = tuple(ImageFile(sample.path) if sample.path else None for sample in dataset.samples)
    return DetectionEvaluation(Predictions(dataset, image_files), seed=seed)
