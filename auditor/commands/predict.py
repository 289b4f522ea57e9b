"""`onnx-audit predict`."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import msgspec

from auditor.commands.options import (
    ModelArguments,
    ModelSource,
    PathLike,
    get_model_path,
    parse_model_options,
    to_optional_path,
)
from auditor.commands.sources import PredictionSource, load_prediction_source
from auditor.core.instances import Detections
from auditor.core.progress import enable_progress, logger
from auditor.core.shapes import Masks, OrientedBoxes
from auditor.core.text import format_count, format_list
from auditor.datasets.output_detection import PREDICTIONS_CSV_HEADER
from auditor.execution.executor import LocalExecutor
from auditor.outputs.output_set import OutputSet
from auditor.presentation.identification import list_warnings
from auditor.presentation.image_conversions import describe_image_conversions
from auditor.reports.renderers.escaping import escape_csv_formula

_MAX_LISTED_PROBLEM_COUNT = 10
_BOX_DECIMAL_COUNT = 3
_SCORE_DECIMAL_COUNT = 7
_LEADING_CSV_COLUMNS = PREDICTIONS_CSV_HEADER.split(",")
"""They identify the file as our own output."""


def predict(
    model: ModelSource,
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    progress: bool = True,
    **model_arguments: Unpack[ModelArguments],
) -> list[dict[str, Any]]:
    """Run a model on every image, write its predictions, and return the rows written.

    Args:
        model: An ONNX file, or a Python function.
        data: An annotation file or a directory. It needs no labels.
        out: The file to write: COCO results with the dataset's ids for a detector, or a CSV for a classifier. A
            mask is a run-length `segmentation`, and an oriented box is the eight coordinates of `poly`.
        split: The split of `data` to read. By default, one that is not training data.
        images: The image directory, if it is not beside the labels.
        progress: Whether to write progress and warnings to standard error.
        **model_arguments: `recipe`, `names`, `class_map`, `decoder` and `device`, as for `audit`.
    """
    output_path = Path(out)
    outputs = OutputSet.for_file(output_path, "predict", [get_model_path(model)])
    outputs.add_inputs((data, *model_arguments.values()))
    outputs.reserve(output_path.name)
    options = parse_model_options(model_arguments)
    with enable_progress(progress):
        source = load_prediction_source(
            model,
            Path(data),
            to_optional_path(images),
            options,
            LocalExecutor(),
            split=split,
            find_duplicates=False,
            keep_detections=True,
            validate_declared_recipe=False,
        )
        _log_warnings(source)
    if source.predictions.detector_predictions:
        rows = list(_iterate_detection_rows(source))
        content = _encode_json_rows(rows)
    else:
        rows = list(_iterate_classification_rows(source))
        content = _encode_csv_rows(rows)
    outputs.add_inputs(source.predictions.dataset.annotation_paths)
    outputs.commit({output_path.name: content})
    return rows


def _log_warnings(source: PredictionSource) -> None:
    dataset = source.predictions.dataset
    if source.identified_model is not None:
        for heading, warning in list_warnings(source.identified_model, dataset.class_names):
            logger.info(f"{heading}: {warning}")
    for sentence in describe_image_conversions(sample.path for sample in dataset.samples):
        logger.info(sentence)
    problems = [f"{problem.file_name}: {problem.problem_type}, {problem.detail}" for problem in dataset.problems]
    problems += [f"{sample.name}: {failure}" for sample, failure in source.predictions.failures]
    if problems:
        logger.info(f"{format_count(len(problems), 'problem')}: {format_list(problems, _MAX_LISTED_PROBLEM_COUNT)}")


def _encode_json_rows(rows: Sequence[dict[str, Any]]) -> bytes:
    return b"[\n\t" + b",\n\t".join(map(msgspec.json.encode, rows)) + b"\n]\n"


def _encode_csv_rows(rows: Sequence[dict[str, Any]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, fieldnames=max(rows, key=len), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: escape_csv_formula(value) for column, value in row.items()} for row in rows)
    return buffer.getvalue().encode()


def _iterate_detection_rows(source: PredictionSource) -> Iterator[dict[str, Any]]:
    dataset = source.predictions.dataset
    identified_model = source.identified_model
    for sample, prediction in zip(dataset.samples, source.predictions.detector_predictions, strict=True):
        detections = prediction.detections
        boxes_xywh = detections.boxes_xyxy.copy()
        boxes_xywh[:, 2:] -= boxes_xywh[:, :2]
        for box_xywh, score, class_index, shape_fields in zip(
            boxes_xywh.round(_BOX_DECIMAL_COUNT).tolist(),
            detections.scores.round(_SCORE_DECIMAL_COUNT).tolist(),
            detections.labels.tolist(),
            _encode_shapes(detections),
            strict=True,
        ):
            row = {"image_id": sample.id, "category_id": class_index, "bbox": box_xywh, "score": score}
            if identified_model is None or identified_model.class_map:
                row["category_id"] = dataset.category_ids[class_index]
            else:  # a dataset without classes defines no ids, so the row names its image and class
                row["file_name"] = sample.name
                row["category_name"] = identified_model.model.get_class_name(class_index)
            yield row | shape_fields


def _encode_shapes(detections: Detections) -> list[dict[str, Any]]:
    """Return each detection's mask as COCO's `segmentation`, or its oriented box as Ultralytics' `poly`."""
    shapes = detections.shapes
    if isinstance(shapes, Masks):
        return [{"segmentation": mask} for mask in shapes.to_coco()]
    if isinstance(shapes, OrientedBoxes):
        return [{"poly": corners} for corners in shapes.corners_xy.reshape(-1, 8).round(_BOX_DECIMAL_COUNT).tolist()]
    return [{}] * len(detections)


def _iterate_classification_rows(source: PredictionSource) -> Iterator[dict[str, Any]]:
    dataset = source.predictions.dataset
    identified_model = source.identified_model
    assert identified_model is not None, "a results file holds only detections"
    class_map = identified_model.class_map
    dataset_class_count = class_map.dataset_class_count if class_map else 0
    for sample, prediction in zip(dataset.samples, source.predictions.classifier_predictions, strict=True):
        row: dict[str, Any] = dict.fromkeys(_LEADING_CSV_COLUMNS, "")
        row["file_name"] = sample.name
        row["image_id"] = sample.id
        top_classes = zip(prediction.top_class_indexes.tolist(), prediction.top_probabilities.tolist(), strict=True)
        for rank, (class_index, probability) in enumerate(top_classes, 1):
            if class_map and class_index < dataset_class_count:
                model_class_index = int(class_map.get_model_class_indexes(class_index)[0])
                class_name = dataset.class_names[class_index]
            else:  # the model's unmatched classes are indexed after the dataset's
                model_class_index = class_index - dataset_class_count
                class_name = identified_model.model.get_class_name(model_class_index)
            suffix = f"_{rank}" if rank > 1 else ""
            row[f"class_index{suffix}"] = model_class_index
            row[f"class_name{suffix}"] = class_name
            row[f"probability{suffix}"] = round(probability, _SCORE_DECIMAL_COUNT)
        yield row
