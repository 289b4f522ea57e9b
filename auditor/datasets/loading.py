"""`read_dataset`: detects the format of a file or directory through the table of readers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.white_levels import assign_white_levels
from auditor.datasets.accounting import ExclusionReason
from auditor.datasets.csv_table import TABLE_SUFFIXES, find_image_table
from auditor.datasets.dataset import Dataset, Problem, ProblemType
from auditor.datasets.directories import (
    LABEL_DIRECTORY_NAMES,
    find_common_directory,
    list_files_recursively,
    normalize_path,
)
from auditor.datasets.file_accounting import count_files
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.formats.image_directory import find_image_files, read_image_directory, read_single_image
from auditor.datasets.formats.registry import READERS
from auditor.datasets.output_detection import exclude_output_files
from auditor.datasets.parsing import has_image_suffix, pause_garbage_collection
from auditor.datasets.path_splits import select_split_by_image_paths
from auditor.datasets.raw import RawDataset
from auditor.datasets.splits import (
    TRAINING_SPLIT,
    SplitSelection,
    detect_directory_split,
    detect_path_split,
    find_split_name,
    parse_split,
    require_single_path,
    select_split,
    select_split_by_directory,
    select_split_names,
)
from auditor.datasets.validation import validate_dataset

_ANNOTATION_SUFFIXES = (".json", ".xml", ".txt", ".xlsx", *TABLE_SUFFIXES)
_FORMAT_FIX = (
    "Specify a directory of images, or annotations in one of these formats: "
    f"{', '.join(sorted(reader.format_name for reader in READERS))}."
)


class _AnnotationSet(NamedTuple):
    format_name: str
    read: Callable[[], RawDataset]


@pause_garbage_collection()
def read_dataset(
    source: Path, image_directory: Path | None = None, require_images: bool = True, split: str | None = None
) -> Dataset:
    """Read and validate a dataset in any supported format.

    Args:
        source: An annotation file, a directory or one image.
        image_directory: The only directory to search for images. By default, conventional locations are searched.
        require_images: Exclude each sample whose image is missing or unreadable, and list it in `Dataset.problems`.
            If False, its annotations are retained.
        split: The split to read. By default it is the validation or test split. Training data are read only if this
            names them, or if `source` is their own file or directory.

    Raises:
        DataError: If `source` is missing, corrupt, ambiguous or in no supported format.
        ParameterError: If `split` is not a split of `source`, or is required to choose one.
    """
    raw_dataset = read_raw_dataset(source, image_directory, split)
    require_images = require_images or raw_dataset.annotation_type == "none"
    dataset = validate_dataset(raw_dataset, source, require_images=require_images)
    scaled_paths = assign_white_levels(sample.path for sample in dataset.samples if sample.path)
    samples = tuple(
        replace(sample, path=scaled_paths[sample.path]) if sample.path in scaled_paths else sample
        for sample in dataset.samples
    )
    return replace(dataset, samples=samples, image_directory=image_directory)


def read_raw_dataset(source: Path, image_directory: Path | None, split: str | None) -> RawDataset:
    """Read a dataset without opening its images. The arguments and errors are those of `read_dataset`."""
    path = normalize_path(source)
    if image_directory:
        image_directory = normalize_path(image_directory)
        if not image_directory.is_dir():
            fix = f"Set {format_parameter('images')} to the directory that contains the images."
            raise DataError(image_directory, "there is no such directory", fix)
    if not path.exists():
        raise DataError(source, "there is no such file or directory", "Check the path.")
    if path.is_dir():
        skipped_paths: dict[Path, ExclusionReason] = {}
        listed_paths = list_files_recursively(path, skipped_paths)
        input_paths = exclude_output_files(listed_paths)
        raw_dataset = _read_directory(path, input_paths, image_directory, split)
        raw_dataset.excluded_files |= skipped_paths
        raw_dataset.excluded_files |= dict.fromkeys(
            set(listed_paths) - set(input_paths), ExclusionReason.AUDITOR_OUTPUT
        )
    else:
        listed_paths = [path]
        raw_dataset = _read_file(path, image_directory, split)
    select_split_by_image_paths(raw_dataset, split)
    if split is not None and raw_dataset.split != (parse_split(split) or split):
        select_split_names([raw_dataset.split], split)
    count_files(raw_dataset, path, listed_paths)
    return raw_dataset


def _read_file(path: Path, image_directory: Path | None, split: str | None) -> RawDataset:
    if has_image_suffix(path.name):
        return read_single_image(path)
    for reader in READERS:
        if raw_dataset := reader.try_read_file(path, image_directory, split):
            return raw_dataset
    fix = "Specify the directory that contains all the label files." if path.suffix.lower() == ".txt" else _FORMAT_FIX
    raise DataError(path, "the file is not a dataset in a supported format", fix)


def _read_directory(
    directory: Path, file_paths: list[Path], image_directory: Path | None, split: str | None
) -> RawDataset:
    other_paths = [path for path in file_paths if not has_image_suffix(path.name)]
    annotation_sets = _find_annotation_sets(directory, other_paths, image_directory, split)
    if not annotation_sets:
        return _read_without_annotations(directory, find_image_files(file_paths), other_paths, split)
    # The user can select any other set by its own path, but this one has no other path.
    if directory in annotation_sets:
        return annotation_sets[directory].read()
    return annotation_sets[require_single_path(list(annotation_sets), directory, "annotation sets")].read()


def _find_annotation_sets(
    directory: Path, file_paths: list[Path], image_directory: Path | None, requested_split: str | None
) -> dict[Path, _AnnotationSet]:
    """Return each format's annotation sets in the selected split, by the file or directory that identifies them."""
    annotation_sets: dict[Path, _AnnotationSet] = {}
    split_errors = []
    for reader in sorted(READERS, key=_is_fallback):
        if _is_fallback(reader) and annotation_sets:
            break
        try:
            if dataset_paths := reader.find_dataset_files(file_paths):
                split, paths = _select_dataset_files(dataset_paths, directory, requested_split)
                for path in paths:
                    read = partial(_read_selected_file, reader, path, image_directory, split, requested_split)
                    annotation_sets[path] = _AnnotationSet(reader.format_name, read)
            elif reader.per_image and (per_image_paths := reader.per_image.find_files(file_paths)):
                split, per_image_paths = _select_per_image_files(per_image_paths, directory, requested_split)
                for paths in _group_by_label_directory(per_image_paths, directory):
                    root = find_common_directory(paths)
                    if root in annotation_sets:
                        format_names = f"{annotation_sets[root].format_name} and {reader.format_name}"
                        fix = "Move the files of one format to a separate directory."
                        raise DataError(root, f"the directory has both {format_names} files", fix)
                    root_split = split or detect_directory_split(root)
                    read = partial(reader.per_image.read_files, paths, image_directory, root_split, requested_split)
                    annotation_sets[root] = _AnnotationSet(reader.format_name, read)
        except ParameterError as error:  # Another format may have the split.
            split_errors.append(error)
    if split_errors and not annotation_sets:
        raise split_errors[0]
    return annotation_sets


def _is_fallback(reader: FormatReader) -> bool:
    return bool(reader.per_image and reader.per_image.is_fallback)


def _select_dataset_files(paths: list[Path], directory: Path, requested_split: str | None) -> SplitSelection[Path]:
    """Files whose paths name no split may hold several, so their reader selects `requested_split`."""
    names_by_path = {path: find_split_name(path.relative_to(directory), requested_split) for path in paths}
    try:
        return select_split(paths, names_by_path.get, requested_split)
    except ParameterError:
        if unnamed_paths := [path for path in paths if names_by_path[path] is None]:
            return SplitSelection(None, unnamed_paths)
        if detect_directory_split(directory) == TRAINING_SPLIT and requested_split is None:
            return SplitSelection(TRAINING_SPLIT, paths)
        raise


def _read_selected_file(
    reader: FormatReader, path: Path, image_directory: Path | None, path_split: str | None, requested_split: str | None
) -> RawDataset:
    raw_dataset = (reader.read_found_file or _read_file)(path, image_directory, requested_split)
    raw_dataset.split = raw_dataset.split or path_split
    return raw_dataset


def _select_per_image_files(paths: list[Path], directory: Path, requested_split: str | None) -> SplitSelection[Path]:
    """If no subdirectory names a split, `directory` itself or a list such as Pascal VOC's `ImageSets` may."""
    if not any(detect_path_split(parent.relative_to(directory)) for parent in {path.parent for path in paths}):
        return SplitSelection(None, paths)
    return select_split_by_directory(paths, directory, requested_split)


def _group_by_label_directory(paths: list[Path], directory: Path) -> list[list[Path]]:
    """Per-image files form one annotation set unless they are under different `labels` or `annotations` directories."""
    roots_by_parent = {
        parent: next(
            (ancestor for ancestor in (parent, *parent.parents) if ancestor.name.lower() in LABEL_DIRECTORY_NAMES),
            directory,
        )
        for parent in {path.parent for path in paths}
    }
    paths_by_root: dict[Path, list[Path]] = {}
    for path in paths:
        paths_by_root.setdefault(roots_by_parent[path.parent], []).append(path)
    return list(paths_by_root.values())


def _read_without_annotations(
    directory: Path, image_paths: list[Path], other_paths: list[Path], split: str | None
) -> RawDataset:
    if not image_paths:
        raise DataError(directory, "the directory has no images and no annotations in a supported format", _FORMAT_FIX)
    image_stems = {path.stem for path in image_paths}
    unread_paths = [path for path in other_paths if path.suffix.lower() in _ANNOTATION_SUFFIXES]
    for path in unread_paths:
        if path.stem in image_stems:
            raise DataError(path, "the file appears to annotate an image, but its format is unsupported", _FORMAT_FIX)
    raw_dataset = read_image_directory(directory, image_paths, split)
    raw_dataset.problems += [
        Problem(ProblemType.UNUSABLE_LABEL, path.name, _describe_unread_file(path))
        for path in unread_paths
        if path.suffix.lower() != ".txt"
    ]
    return raw_dataset


def _describe_unread_file(path: Path) -> str:
    if path.suffix.lower() in TABLE_SUFFIXES and find_image_table(path):
        return "the table was not read, as it appears to hold predictions or metadata (if not, specify it as the data)"
    return "the file was not read, as it is not in a known label format"
