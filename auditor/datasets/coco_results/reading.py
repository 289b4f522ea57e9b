"""`read_coco_results`: assigns each detection to a sample and a class, or excludes it with a reason."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from auditor.core.arrays import Bools, Floats, Ints
from auditor.core.errors import DataError
from auditor.core.geometry import compute_iou
from auditor.core.instances import Detections
from auditor.core.shapes import Shapes
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.class_lists import read_class_names
from auditor.datasets.coco_results.box_encoding import validate_box_encoding
from auditor.datasets.coco_results.class_join import ClassJoin, join_classes
from auditor.datasets.coco_results.image_join import join_images
from auditor.datasets.coco_results.overlap import measure_overlap
from auditor.datasets.coco_results.shapes import build_result_shapes
from auditor.datasets.coco_results.table import DetectionTable, read_detection_table
from auditor.datasets.coordinate_transform import CoordinateTransform, find_coordinate_transform, format_size
from auditor.datasets.dataset import Dataset, Problem, ProblemType
from auditor.datasets.formats.coco import CocoId
from auditor.datasets.image_lookup import IMAGE_DIRECTORY_FIX, format_image_name
from auditor.datasets.parsing import pause_garbage_collection

_UNMATCHED = -1
_MAX_UNDETECTED_IMAGE_FRACTION = 0.1
_MERGED_CLASS_IOU = 0.7
"""Above this, detections of two model classes that the user mapped to one class are the same object."""


@dataclass(frozen=True, eq=False)
class CocoResults:
    """Detections for each sample of `dataset`, in its order. Within a sample they keep the file's order."""

    boxes_xyxy: tuple[Floats, ...]
    """Each has shape `[N, 4]` and is float64, in the pixels of the EXIF-oriented image."""
    scores: tuple[Floats, ...]
    labels: tuple[Ints, ...]
    """Indexes into `Dataset.class_names`."""
    dataset: Dataset
    """Without the images that the model was not run on, and with the account of the detections and `problems`."""
    problems: tuple[Problem, ...] = ()
    """Those of the results file."""
    lists_every_image: bool = False
    """Whether the file's `images` show that the model was run on every sample of `dataset`."""
    shapes: tuple[Shapes, ...] | None = None
    """The masks or oriented boxes, if the file has them."""

    def list_detections(self) -> list[Detections]:
        """Return the detections of each sample."""
        shapes = self.shapes or [None] * len(self.scores)
        return list(map(Detections, self.boxes_xyxy, self.scores, self.labels, shapes, strict=True))


@dataclass
class _Selection:
    """The detections that are still in use, and the record of the others."""

    is_used: Bools
    ledger: Ledger = field(default_factory=Ledger)
    problems: list[Problem] = field(default_factory=list)

    def exclude_rows(self, rows: Ints | list[int], reason: ExclusionReason) -> None:
        """A row retains the first reason that it is given."""
        self.ledger.add_excluded(InputType.DETECTION, reason, int(self.is_used[rows].sum()))
        self.is_used[rows] = False


@pause_garbage_collection()
def read_coco_results(
    path: Path,
    dataset: Dataset,
    names: Path | Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
) -> CocoResults:
    """Join the detections in `path` to `dataset`: by file name and class name if the file has them, or else by id.

    An image is excluded only if the file has `images` and omits it there. Any other image without detections remains,
    because a list of detections cannot show whether the model was run on it.

    Args:
        path: A list of detections, or an object with `annotations`.
        dataset: The ground truth.
        names: The model's class names by index, or a file that contains them. They replace any in `path`.
        class_map: Maps a model class name or category id to a dataset class name. An empty value excludes the class.

    Raises:
        DataError: If the file is invalid, or evidently numbers its ids or encodes its boxes differently.
        ParameterError: If `names` or `class_map` does not fit the file or `dataset`.
    """
    if dataset.annotation_type != "boxes":
        cause = "the dataset has no boxes to evaluate detections against"
        raise DataError(dataset.source, cause, "Specify box annotations.")
    if not dataset.has_pixel_coordinates:
        cause = "the boxes are normalized by the image size, and no image was found to supply that size"
        raise DataError(dataset.source, cause, IMAGE_DIRECTORY_FIX)
    table = read_detection_table(path)
    selection = _Selection(np.ones(len(table.scores), bool))
    selection.ledger.add_found(InputType.DETECTION, len(table.scores))

    sample_indexes_by_id = join_images(table, dataset)
    transforms_by_id = _rescale_boxes(table, sample_indexes_by_id, dataset, selection.problems)
    validate_box_encoding(table, sample_indexes_by_id, dataset)
    matches = measure_overlap(table, sample_indexes_by_id, dataset).matches
    model_names = read_class_names(names) if isinstance(names, Path) else names
    class_join = join_classes(table, dataset, matches, model_names, class_map or {})

    _exclude_unknown_images(table, sample_indexes_by_id, dataset, selection)
    class_indexes = _assign_classes(table, class_join, selection)
    rows_by_sample = _assign_samples(table, sample_indexes_by_id, dataset, selection)
    if class_join.mapped_ids:
        _suppress_merged_detections(table, rows_by_sample, class_indexes, class_join.mapped_ids, selection)
    rows_by_sample = [rows[selection.is_used[rows]] for rows in rows_by_sample]
    selection.ledger.add_used(InputType.DETECTION, sum(map(len, rows_by_sample)))
    shapes, has_unusable_shapes = build_result_shapes(
        table, sample_indexes_by_id, transforms_by_id, dataset, selection.is_used, selection.problems
    )

    if omitted_indexes := _find_unprocessed_samples(table, sample_indexes_by_id, dataset):
        selection.problems += [
            Problem(ProblemType.MISSING_IMAGE, dataset.samples[index].name, f"{path.name} does not list this image")
            for index in sorted(omitted_indexes)
        ]
        rows_by_sample = [rows for index, rows in enumerate(rows_by_sample) if index not in omitted_indexes]
        dataset = dataset.exclude_images(omitted_indexes, ExclusionReason.NOT_IN_RESULTS)
    dataset = dataset.add_accounts(selection.ledger.build_accounts())
    return CocoResults(
        tuple(table.boxes_xyxy[rows] for rows in rows_by_sample),
        tuple(table.scores[rows] for rows in rows_by_sample),
        tuple(class_indexes[rows] for rows in rows_by_sample),
        replace(
            dataset, problems=(*dataset.problems, *selection.problems), has_unusable_result_shapes=has_unusable_shapes
        ),
        tuple(selection.problems),
        table.has_image_list and len(set(sample_indexes_by_id.values())) == len(dataset.samples),
        None if shapes is None else tuple(shapes[rows] for rows in rows_by_sample),
    )


def _find_unprocessed_samples(
    table: DetectionTable, sample_indexes_by_id: Mapping[CocoId, int], dataset: Dataset
) -> set[int]:
    """Return the indexes of the samples that the file shows the model was not run on."""
    if not table.has_image_list:
        return set()
    omitted_indexes = set(range(len(dataset.samples))).difference(sample_indexes_by_id.values())
    # Converters build `images` from the detections, which omits the images in which the model found nothing.
    may_be_derived = len(table.rows_by_image_id) == len(table.images)
    is_nearly_complete = len(omitted_indexes) <= _MAX_UNDETECTED_IMAGE_FRACTION * len(dataset.samples)
    return set() if may_be_derived and is_nearly_complete else omitted_indexes


def _rescale_boxes(
    table: DetectionTable, sample_indexes_by_id: Mapping[CocoId, int], dataset: Dataset, problems: list[Problem]
) -> dict[CocoId, CoordinateTransform]:
    """Transform in `table` the boxes that were detected on a resized copy of their image, and return the transforms."""
    transforms_by_id = {}
    for image_id, sample_index in sample_indexes_by_id.items():
        image = table.images[image_id]
        sample = dataset.samples[sample_index]
        declared_size = (image.width or 0, image.height or 0)
        rows = table.rows_by_image_id.get(image_id)
        if not rows or not sample.size or min(declared_size) < 1 or declared_size == sample.size:
            continue
        if transform := find_coordinate_transform(declared_size, sample.size):
            transforms_by_id[image_id] = transform
            table.boxes_xyxy[rows] = transform.map_boxes(table.boxes_xyxy[rows])
            detail = f"the detections' {transform.format_description()}"
            problems.append(Problem(ProblemType.ADJUSTED_LABELS, sample.name, detail))
        else:
            detail = (
                f"detections listed for {format_size(declared_size)} pixels "
                f"were used as written on {format_size(sample.size)}"
            )
            problems.append(Problem(ProblemType.UNUSABLE_LABEL, sample.name, detail))
    return transforms_by_id


def _exclude_unknown_images(
    table: DetectionTable, sample_indexes_by_id: Mapping[CocoId, int], dataset: Dataset, selection: _Selection
) -> None:
    """The results may cover more images than the data. They are a loss if all could be misnamed images of the data."""
    unknown_ids = [image_id for image_id in table.rows_by_image_id if image_id not in sample_indexes_by_id]
    unjoined_sample_count = len(dataset.samples) - len(set(sample_indexes_by_id.values()))
    is_superset = len(unknown_ids) > unjoined_sample_count
    for image_id in unknown_ids:
        rows = table.rows_by_image_id[image_id]
        selection.exclude_rows(rows, ExclusionReason.UNLISTED_IMAGE if is_superset else ExclusionReason.UNKNOWN_IMAGE)
        name = format_image_name(table.images[image_id].file_name or str(image_id))
        detail = f"{len(rows)} detection(s) in an image that is not in the data"
        selection.problems.append(Problem(ProblemType.UNUSABLE_LABEL, name, detail))


def _assign_classes(table: DetectionTable, class_join: ClassJoin, selection: _Selection) -> Ints:
    """Return each detection's class index in the dataset, and exclude those that have none."""
    indexes_by_id = class_join.class_indexes_by_id
    class_indexes = np.array([indexes_by_id.get(key, _UNMATCHED) for key in table.category_ids], np.int64)
    unmatched_rows = np.flatnonzero(class_indexes == _UNMATCHED)
    selection.exclude_rows(unmatched_rows, ExclusionReason.UNLISTED_CLASS)
    for category_id, count in Counter(table.category_ids[row] for row in unmatched_rows.tolist()).items():
        if category_id not in class_join.mapped_ids:
            name = class_join.names_by_id.get(category_id, category_id)
            detail = f"{count} detection(s) of class {name!r}, which is not in the data"
            selection.problems.append(Problem(ProblemType.UNUSABLE_LABEL, table.path.name, detail))
    return class_indexes


def _assign_samples(
    table: DetectionTable, sample_indexes_by_id: Mapping[CocoId, int], dataset: Dataset, selection: _Selection
) -> list[Ints]:
    """Return each sample's rows, and exclude those that are not finite. A repeated image contributes only once."""
    # A box with no area is retained, because COCO's evaluator counts it as a false positive.
    is_finite = np.isfinite(table.boxes_xyxy).all(axis=1) & np.isfinite(table.scores)
    rows_by_sample: list[Ints] = [np.zeros(0, np.int64)] * len(dataset.samples)
    for image_id in sorted(sample_indexes_by_id.keys() & table.rows_by_image_id.keys(), key=str):
        sample_index = sample_indexes_by_id[image_id]
        name = dataset.samples[sample_index].name
        rows = np.array(table.rows_by_image_id[image_id], np.int64)
        if len(first_rows := rows_by_sample[sample_index]):
            if _summarize_rows(table, rows) != _summarize_rows(table, first_rows):
                cause = f"it lists {name} under several ids (such as {image_id!r}), with different detections"
                raise DataError(table.path, cause, "Keep one set of detections for each image.")
            selection.exclude_rows(rows, ExclusionReason.DUPLICATE)
            continue
        rows_by_sample[sample_index] = rows
        if len(non_finite_rows := rows[~is_finite[rows]]):
            selection.exclude_rows(non_finite_rows, ExclusionReason.IMPOSSIBLE_BOX)
            detail = f"{len(non_finite_rows)} detection(s) with a non-finite box or score"
            selection.problems.append(Problem(ProblemType.IMPOSSIBLE_BOX, name, detail))
    return rows_by_sample


def _summarize_rows(table: DetectionTable, rows: Ints) -> Counter[CocoId]:
    """Count the rows of each class. Two inferences on one image can differ in the last digits of their values."""
    return Counter(table.category_ids[row] for row in rows.tolist())


def _suppress_merged_detections(
    table: DetectionTable,
    rows_by_sample: Sequence[Ints],
    class_indexes: Ints,
    mapped_ids: frozenset[CocoId],
    selection: _Selection,
) -> None:
    """The model's NMS ran for each of its own classes, so a merged class can have two detections of one object."""
    for sample_rows in rows_by_sample:
        rows = sample_rows[np.argsort(-table.scores[sample_rows], kind="stable")]
        rows = rows[selection.is_used[rows]]
        category_ids = np.array([table.category_ids[row] for row in rows.tolist()], object)
        if mapped_ids.isdisjoint(category_ids):
            continue
        for rank, row in enumerate(rows.tolist()):
            is_merged = (class_indexes[rows[rank:]] == class_indexes[row]) & (category_ids[rank:] != category_ids[rank])
            if selection.is_used[row] and len(other_rows := rows[rank:][is_merged]):
                ious = compute_iou(table.boxes_xyxy[[row]], table.boxes_xyxy[other_rows])[0]
                selection.exclude_rows(other_rows[ious > _MERGED_CLASS_IOU], ExclusionReason.DUPLICATE)
