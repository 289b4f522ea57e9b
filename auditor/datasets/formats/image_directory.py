"""Images without an annotation file: one directory for each class, or no labels. Used if no reader finds a file."""

import re
from collections import Counter
from pathlib import Path

from auditor.core.errors import DataError
from auditor.core.images import read_image_header
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.dataset import Problem, ProblemType
from auditor.datasets.directories import IMAGE_DIRECTORY_NAMES, list_subdirectories
from auditor.datasets.parsing import has_image_suffix
from auditor.datasets.raw import Exclusion, RawDataset, RawSample, infer_categories
from auditor.datasets.splits import (
    TRAINING_SPLIT,
    is_strict_split_name,
    list_non_split_words,
    parse_split,
    require_single_path,
    select_split_names,
)

FORMAT_NAME = "class folders"
UNLABELED_FORMAT_NAME = "images"

_OTHER_IMAGE_SUFFIX_PATTERN = re.compile(
    r"(?i)\.(arw|cr[23]|dcm|dds|dicom|dng|exr|fits|hdr|jxl|nef|orf|pcx|pef|pfm|psd|qoi|ra[fw]|rw2|srw|sv[gs]|tga)"
)
"""Image formats that `read_image` does not decode. Such a file is then reported as unreadable."""
_DERIVED_DIRECTORY_PATTERN = re.compile(
    r"(?i)mask|segment|trimap|label|annot|ground.?truth|^gt$|depth|thumb|preview|overlay|resized|backup"
)
"""Directories whose images are derived from those in a sibling `images` directory."""


def find_image_files(file_paths: list[Path]) -> list[Path]:
    """Return the files that are images by their extension or content, except a raw file beside its JPEG."""
    image_stems = {(path.parent, path.stem) for path in file_paths if has_image_suffix(path.name)}

    def is_other_image(path: Path) -> bool:
        if (path.parent, path.stem) in image_stems:
            return False
        return bool(_OTHER_IMAGE_SUFFIX_PATTERN.fullmatch(path.suffix)) or _has_image_header(path)

    return [path for path in file_paths if has_image_suffix(path.name) or is_other_image(path)]


def _has_image_header(path: Path) -> bool:
    try:
        read_image_header(path)
    except DataError:
        return False
    return True


def read_single_image(path: Path) -> RawDataset:
    """Return an unlabeled dataset of one image. An unreadable image is an error here, and not a `Problem`."""
    read_image_header(path)
    raw_dataset = RawDataset(UNLABELED_FORMAT_NAME, "none", [RawSample(path.name, path=path)])
    raw_dataset.ledger.add_found(InputType.IMAGE)
    return raw_dataset


def read_image_directory(directory: Path, image_paths: list[Path], requested_split: str | None) -> RawDataset:
    """Label each image with the outermost directory that differs between images, below any split directory.

    Args:
        directory: The directory that the user specified.
        image_paths: Every image under it.
        requested_split: The user's split, if any.
    """
    split = parse_split(directory.name) if is_strict_split_name(directory.name) else None
    is_split_selected = False
    while True:
        top_level_paths = []
        paths_by_subdirectory: dict[str, list[Path]] = {}
        for path in image_paths:
            first_component, *other_components = path.parts[len(directory.parts) :]
            if other_components:
                paths_by_subdirectory.setdefault(first_component, []).append(path)
            else:
                top_level_paths.append(path)
        if 2 * len(top_level_paths) >= len(image_paths):
            break
        if split_names := _find_split_names(directory, paths_by_subdirectory):
            # `train/train` and `test/test` are common, and the outer directory has settled the split.
            if len(split_names) > 1 or not (is_split_selected or split == parse_split(split_names[0])):
                split, selected_names = select_split_names(split_names, requested_split)
                split_names = list(filter(None, selected_names))
                is_split_selected = True
            directory = require_single_path([directory / name for name in split_names], directory, "image sets")
        elif wrapper_names := _find_wrapper_names(directory, paths_by_subdirectory):
            directory = require_single_path([directory / name for name in wrapper_names], directory, "image sets")
        else:
            break
        image_paths = paths_by_subdirectory[directory.name]

    samples = {path: RawSample(path.relative_to(directory).as_posix(), path=path) for path in image_paths}
    ledger = Ledger()
    ledger.add_found(InputType.IMAGE, len(image_paths))
    if len(paths_by_subdirectory) < 2 or 2 * len(top_level_paths) > len(image_paths):
        return RawDataset(UNLABELED_FORMAT_NAME, "none", list(samples.values()), split=split, ledger=ledger)
    for class_name, paths in paths_by_subdirectory.items():
        for path in paths:
            samples[path].present_labels.append(class_name)
    for path in top_level_paths:
        samples[path].exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, "the image is in no class's directory")
    ledger.add_found(InputType.LABEL, len(image_paths) - len(top_level_paths))
    categories, has_class_names = infer_categories(paths_by_subdirectory)
    return RawDataset(
        FORMAT_NAME,
        "classes",
        sorted(samples.values(), key=lambda sample: sample.exclusion is not None),
        categories=categories,
        split=split,
        has_class_names=has_class_names,
        ledger=ledger,
        problems=[
            Problem(ProblemType.MISSING_IMAGE, subdirectory.name, "the directory has no image, so it is not a class")
            for subdirectory in list_subdirectories(directory)
            if subdirectory.name not in paths_by_subdirectory and not any(subdirectory.glob("[!.]*"))
        ],
    )


def _find_split_names(directory: Path, paths_by_subdirectory: dict[str, list[Path]]) -> list[str]:
    """Return the names of the subdirectories that are splits, or none if they are classes."""
    splits_by_name = {name: split for name in paths_by_subdirectory if (split := parse_split(name))}
    # `pets_train` is a split beside `pets_test`, but `bullet_train` is a class beside `test_tube`.
    stem_counts = Counter(tuple(list_non_split_words(name)) for name in splits_by_name)
    has_split_pair = {TRAINING_SPLIT} < set(splits_by_name.values())
    splits_by_name = {
        name: split
        for name, split in splits_by_name.items()
        if is_strict_split_name(name) or (has_split_pair and stem_counts[tuple(list_non_split_words(name))] > 1)
    }
    if TRAINING_SPLIT not in splits_by_name.values():  # `dev` may be an environment beside `prod`
        splits_by_name = {name: split for name, split in splits_by_name.items() if split != "eval"}
    depth = len(directory.parts)
    # The children of each subdirectory that has no image of its own.
    child_names = {
        name: {path.parts[depth + 1] for path in paths}
        for name, paths in paths_by_subdirectory.items()
        if all(len(path.parts) > depth + 2 for path in paths)
    }
    # A single `train` or `valid` among other directories is a class, unless all its images are in subdirectories.
    split_child_names = {child_name for name in splits_by_name for child_name in child_names.get(name, ())}
    has_multiple_splits = len(set(splits_by_name.values()) - {"eval"}) > 1
    if not (split_child_names or has_multiple_splits or len(splits_by_name) == len(paths_by_subdirectory)):
        return []
    # A directory such as `holdout` is a split if it has the classes of one.
    split_names = [
        name
        for name in paths_by_subdirectory
        if name in splits_by_name or split_child_names & child_names.get(name, set())
    ]
    # `train` is a class beside `bus` and `car` if they are structured alike, and it does not hold most images.
    is_class = (
        [parse_split(name) for name in split_names] == [TRAINING_SPLIT]
        and len(child_names) == len(paths_by_subdirectory) > 2
        and not _has_most_images(split_names[0], paths_by_subdirectory)
    )
    return [] if is_class else split_names


def _find_wrapper_names(directory: Path, paths_by_subdirectory: dict[str, list[Path]]) -> list[str]:
    """Return a subdirectory such as `images`, which is not a class, and each other one that has its classes."""
    if len(paths_by_subdirectory) == 1:
        return list(paths_by_subdirectory)
    plural_names = {name for name in IMAGE_DIRECTORY_NAMES if name.endswith("s")}
    wrapper_name = next((name for name in paths_by_subdirectory if name.lower() in plural_names), None)
    if wrapper_name is None:
        return []
    source_paths = {
        name: paths for name, paths in paths_by_subdirectory.items() if not _DERIVED_DIRECTORY_PATTERN.search(name)
    }
    depth = len(directory.parts)
    child_names = {
        name: {path.parts[depth + 1] for path in paths if len(path.parts) > depth + 2}
        for name, paths in source_paths.items()
    }
    if not child_names[wrapper_name] and len(source_paths) > 2 and not _has_most_images(wrapper_name, source_paths):
        return []  # `images` is a class, as it is beside `tables` and `text`.
    return [name for name in source_paths if name == wrapper_name or child_names[name] & child_names[wrapper_name]]


def _has_most_images(name: str, paths_by_subdirectory: dict[str, list[Path]]) -> bool:
    return 2 * len(paths_by_subdirectory[name]) > sum(map(len, paths_by_subdirectory.values()))
