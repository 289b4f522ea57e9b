"""Finds the images that a model was trained on, to test the audited images for leakage."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from auditor.core.errors import DataError, ParameterError
from auditor.core.white_levels import assign_white_levels
from auditor.datasets.accounting import ExclusionReason
from auditor.datasets.dataset import Dataset
from auditor.datasets.directories import list_files, list_files_recursively, list_subdirectories, normalize_path
from auditor.datasets.image_lookup import split_path_components
from auditor.datasets.loading import read_raw_dataset
from auditor.datasets.output_detection import exclude_output_files
from auditor.datasets.parsing import has_image_suffix, pause_garbage_collection
from auditor.datasets.raw import RawSample
from auditor.datasets.splits import (
    TRAINING_SPLIT,
    detect_path_split,
    is_strict_split_name,
    list_non_split_words,
    parse_split,
)

_MAX_SPLIT_DEPTH = 3
"""A split is named by one of this many last components of a path, as in `valid/labels/a.json`."""


@pause_garbage_collection()
def list_training_images(dataset: Dataset, train_path: Path | None = None) -> Sequence[Path] | None:
    """Return the image files of the training data.

    Args:
        dataset: The audited data.
        train_path: Training data in any format: its training split if it has one, or else all its images. By
            default, the training split in or beside `dataset.source`.

    Returns:
        None if `train_path` is None, and `dataset` either has no training split or is that split.

    Raises:
        DataError: If `train_path` cannot be read, or none of its images is found.
    """
    image_paths = _find_training_images(dataset, train_path)
    if image_paths is None:
        return None
    scaled_paths = assign_white_levels(image_paths)
    return [scaled_paths.get(path, path) for path in image_paths]


def _find_training_images(dataset: Dataset, train_path: Path | None) -> list[Path] | None:
    if train_path is not None:
        image_paths = _read_image_paths(train_path, None)
        if not image_paths and dataset.image_directory:
            image_paths = _read_image_paths(train_path, dataset.image_directory)
        if not image_paths:
            raise DataError(train_path, "none of the training images was found", "Specify their directory instead.")
        return image_paths
    if parse_split(dataset.split or "") == TRAINING_SPLIT:
        return None
    if dataset.training_paths:
        return _expand_paths(dataset.training_paths) or None
    source = normalize_path(dataset.source)
    has_other_split = any(ExclusionReason.OTHER_SPLIT in account.excluded_counts for account in dataset.accounts)
    if has_other_split and (image_paths := _try_read_training_split(source, dataset.image_directory)):
        return image_paths
    if image_paths := [
        image_path
        for path in _iterate_training_siblings(source)
        for image_path in _try_read_training_split(path, dataset.image_directory) or _expand_paths([path])
    ]:
        return list(dict.fromkeys(image_paths))
    # The training images may be present without their labels.
    directories = sorted({sample.path.parent for sample in dataset.samples if sample.path})
    siblings = {sibling for directory in directories for sibling in _iterate_training_siblings(directory)}
    # A directory that holds audited images is a class named `train`.
    siblings -= {ancestor for directory in directories for ancestor in (directory, *directory.parents)}
    return _expand_paths(sorted(siblings)) or None


def _read_image_paths(path: Path, image_directory: Path | None) -> list[Path]:
    try:
        return _list_sample_paths(read_raw_dataset(path, image_directory, TRAINING_SPLIT).samples)
    except ParameterError:  # There is no training split.
        if path.is_dir() and (image_paths := _expand_paths([path])):
            return image_paths
        return [sample.path for sample in read_raw_dataset(path, image_directory, None).samples if sample.path]
    except DataError:
        if path.is_dir() and (image_paths := _list_images_ignoring_labels(path)):
            return image_paths
        raise


def _list_images_ignoring_labels(directory: Path) -> list[Path]:
    """Return the images in the training subdirectories of `directory` if it has any, or else all its images."""
    image_paths = _expand_paths([directory])
    return [
        path for path in image_paths if detect_path_split(path.parent.relative_to(directory)) == TRAINING_SPLIT
    ] or image_paths


def _try_read_training_split(path: Path, image_directory: Path | None) -> list[Path]:
    """The user did not specify `path`, so a fault in it must not prevent the audit."""
    for directory in dict.fromkeys([image_directory, None]):
        with contextlib.suppress(DataError, ParameterError):
            if image_paths := _list_sample_paths(read_raw_dataset(path, directory, TRAINING_SPLIT).samples):
                return image_paths
    return []


def _list_sample_paths(samples: list[RawSample]) -> list[Path]:
    """Skip a namesake in another split's directory, which a search finds if the training images are absent."""

    def is_namesake(path: Path, name: str) -> bool:
        directory_name = next(filter(is_strict_split_name, reversed(path.parent.parts[-2:])), TRAINING_SPLIT)
        declared_split = detect_path_split(PurePosixPath(*split_path_components(name)[:-1]))
        return parse_split(directory_name) not in (TRAINING_SPLIT, declared_split)

    paths = (sample.path for sample in samples if sample.path and not is_namesake(sample.path, sample.name))
    return list(dict.fromkeys(paths))


def _expand_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the images among `paths` and under the directories in it."""
    file_paths = [file for path in paths for file in (list_files_recursively(path) if path.is_dir() else [path])]
    return [path for path in exclude_output_files(file_paths) if has_image_suffix(path.name) and path.is_file()]


def _iterate_training_siblings(path: Path) -> Iterator[Path]:
    """Yield the training counterparts of `path` at the innermost level that has any, such as `train/labels`."""
    for ancestor in (path, *path.parents)[:_MAX_SPLIT_DEPTH]:
        if parse_split(ancestor.name) == TRAINING_SPLIT:
            continue
        candidates = (list_subdirectories if ancestor.is_dir() else list_files)(ancestor.parent)
        siblings = [sibling for sibling in candidates if _is_training_sibling(sibling, ancestor)]
        for sibling in siblings:
            counterpart = sibling / path.relative_to(ancestor)
            yield counterpart if counterpart.exists() else sibling
        if siblings:
            return


def _is_training_sibling(sibling: Path, path: Path) -> bool:
    """Test whether `sibling` is the training split of the dataset of which `path` is another split."""
    if parse_split(sibling.name) != TRAINING_SPLIT:
        return False
    is_split = parse_split(path.name) is not None
    if is_split and list_non_split_words(sibling.name) == list_non_split_words(path.name):
        return True
    if is_split and is_strict_split_name(sibling.stem) and sibling.suffix == path.suffix:  # `train` for `test_v2`
        return True
    # `train` for `holdout`, or `train_augmented` for `test`, but neither `training_logs` nor another dataset.
    if not (is_strict_split_name(sibling.name) or is_strict_split_name(path.name)):
        return False
    child_names = {child.name for child in list_subdirectories(path)}
    return any(child.name in child_names for child in list_subdirectories(sibling))
