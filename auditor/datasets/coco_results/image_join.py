"""Maps the image ids of a results file to the samples of a dataset."""

from collections import Counter
from pathlib import PurePosixPath

from auditor.core.errors import DataError
from auditor.datasets.coco_results.overlap import is_decisively_greater, measure_overlap
from auditor.datasets.coco_results.table import ID_FIX, DetectionTable, format_range
from auditor.datasets.dataset import Dataset
from auditor.datasets.formats.coco import CocoId, normalize_id
from auditor.datasets.image_lookup import FileNameIndex, format_image_name
from auditor.datasets.parsing import is_index

_FORMATS_WITH_IMAGE_IDS = ("COCO", "CVAT", "LVIS")

type _Join = dict[CocoId, int]


def join_images(table: DetectionTable, dataset: Dataset) -> _Join:
    """Return the sample index of each image id that is in `dataset`: by file name if the file has them, or else by id.

    Raises:
        DataError: If no image matches, or the file could refer to the images in more than one way.
    """
    if not table.images:
        return {}
    indexes_by_sample_id = {
        normalize_id(image_id): index
        for index, sample in enumerate(dataset.samples)
        for image_id in (sample.id, *sample.alias_ids)
    }
    name_index = FileNameIndex(sample.name for sample in dataset.samples)
    if all(image.file_name for image in table.images.values()):
        return _join_by_file_name(table, dataset, name_index, indexes_by_sample_id)

    id_join = {image_id: index for image_id, index in indexes_by_sample_id.items() if image_id in table.images}
    join = _select_join(table, dataset, id_join, _join_ids_as_names(list(table.images), dataset, name_index))
    if not join or _is_join_implausible(table, dataset, join, indexes_by_sample_id):
        cause = (
            f"its `image_id` values ({format_range(table.images)}) follow a different numbering "
            f"from the dataset's ({format_range(indexes_by_sample_id)})"
        )
        raise DataError(table.path, cause, ID_FIX)
    return join


def _join_by_file_name(
    table: DetectionTable, dataset: Dataset, name_index: FileNameIndex, indexes_by_sample_id: _Join
) -> _Join:
    """The id breaks a tie between samples that have the same file name."""
    names = [image.file_name or "" for image in table.images.values()]
    join = {}
    for image_id, name, sample_index in zip(table.images, names, name_index.match_names(names), strict=True):
        candidates = [sample_index] if sample_index is not None else name_index.find_best_matches(name).indexes
        if len(candidates) > 1:
            if table.has_ultralytics_layout or indexes_by_sample_id.get(image_id) not in candidates:
                first_name, second_name = (dataset.samples[index].name for index in candidates[:2])
                cause = f"its image {format_image_name(name)} could be {first_name} or {second_name}"
                raise DataError(table.path, cause, "Include the directory in each `file_name`.")
            sample_index = indexes_by_sample_id[image_id]
        if sample_index is not None:
            join[image_id] = sample_index
    if not join:
        cause = (
            f"none of its images (such as {format_image_name(names[0])}) "
            f"is in the dataset (which has {dataset.samples[0].name})"
        )
        raise DataError(table.path, cause, "Specify the annotations of the images that these results are for.")
    return join


def _join_ids_as_names(image_ids: list[CocoId], dataset: Dataset, name_index: FileNameIndex) -> _Join:
    """Match each id as a file name, or else as the integer value of a stem such as `000042`."""
    stems = [PurePosixPath(sample.name).stem for sample in dataset.samples]
    stem_numbers = {index: int(stem) for index, stem in enumerate(stems) if is_index(stem)}
    number_counts = Counter(stem_numbers.values())
    indexes_by_number: _Join = {number: index for index, number in stem_numbers.items() if number_counts[number] == 1}
    join = {image_id: indexes_by_number[image_id] for image_id in image_ids if image_id in indexes_by_number}
    name_matches = name_index.match_names([str(image_id) for image_id in image_ids])
    return join | {
        image_id: index for image_id, index in zip(image_ids, name_matches, strict=True) if index is not None
    }


def _select_join(table: DetectionTable, dataset: Dataset, id_join: _Join, name_join: _Join) -> _Join:
    """An id is a `Sample.id`, or a file name or stem. A small difference in accuracy never decides which."""
    if name_join.items() <= id_join.items():
        return id_join
    if id_join.items() <= name_join.items():
        return name_join
    for join, other_join in ((id_join, name_join), (name_join, id_join)):
        if is_decisively_greater(_count_matches(table, join, dataset), _count_matches(table, other_join, dataset)):
            return join
    complete_joins = [join for join in (id_join, name_join) if len(join) == len(table.images)]
    if len(complete_joins) == 1:
        return complete_joins[0]
    if dataset.format_name in _FORMATS_WITH_IMAGE_IDS:
        return id_join
    image_id = next(image_id for image_id, index in name_join.items() if id_join.get(image_id) != index)
    cause = (
        f"its `image_id` {image_id!r} could be the name of {dataset.samples[name_join[image_id]].name} "
        "or a position in the dataset"
    )
    raise DataError(table.path, cause, "Give each detection a `file_name`.")


def _is_join_implausible(table: DetectionTable, dataset: Dataset, join: _Join, indexes_by_sample_id: _Join) -> bool:
    """Test whether an off-by-one join matches far more objects, or `join` matches few images and few objects."""
    overlap = measure_overlap(table, join, dataset)
    for offset in (-1, 1):
        shifted_join: _Join = {
            image_id: indexes_by_sample_id[image_id + offset]
            for image_id in table.images
            if isinstance(image_id, int) and image_id + offset in indexes_by_sample_id
        }
        if len(shifted_join) >= len(join) and is_decisively_greater(
            _count_matches(table, shifted_join, dataset), len(overlap.matches)
        ):
            return True
    return 2 * len(join) < len(table.images) and 10 * len(overlap.matches) < overlap.object_count


def _count_matches(table: DetectionTable, join: _Join, dataset: Dataset) -> int:
    return len(measure_overlap(table, join, dataset).matches)
