"""Pairs images with YOLO label files, by the rule of Ultralytics' `img2label_paths` and then by looser ones."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.directories import (
    IMAGE_DIRECTORY_NAMES,
    LABEL_DIRECTORY_NAMES,
    find_common_directory,
    find_parallel_directories,
    get_natural_sort_key,
    list_files,
    list_files_recursively,
    normalize_path,
)
from auditor.datasets.formats.yolo import SampleSource, find_label_files
from auditor.datasets.image_lookup import FileNameIndex, get_relative_stem, resolve_image_paths, split_path_components
from auditor.datasets.output_detection import exclude_output_files
from auditor.datasets.parsing import has_image_suffix, normalize_text
from auditor.datasets.raw import Exclusion, RawSample
from auditor.datasets.splits import detect_path_split, is_strict_split_name, parse_split


def list_label_directories(image_directory: Path) -> list[Path]:
    """Return the existing directories that may hold the labels of `image_directory`, in order of priority."""
    prefix, separator, suffix = f"{image_directory.as_posix()}/".rpartition("/images/")
    candidates = [Path(f"{prefix}/labels/{suffix}")] if separator else []
    for directory in dict.fromkeys([image_directory, image_directory.resolve()]):
        candidates += find_parallel_directories(directory, IMAGE_DIRECTORY_NAMES, LABEL_DIRECTORY_NAMES)
    return [directory for directory in dict.fromkeys([*candidates, image_directory]) if directory.is_dir()]


def pair_image_directory(directory: Path, image_directory: Path | None, split: str | None) -> list[SampleSource]:
    """Return every image under a directory that a configuration lists, and every label file that has no image.

    Args:
        directory: It need not exist if its label directory does.
        image_directory: The user's image directory, which replaces `directory`.
        split: The split of `directory`.
    """
    label_paths: list[Path] = []
    label_root = directory
    for label_root in list_label_directories(directory):
        if label_paths := find_label_files(list_files_recursively(label_root), require_label_row=False):
            break
    image_paths = _list_images(directory) if directory.is_dir() else []
    if image_paths and (image_directory is None or directory.is_relative_to(image_directory)):
        return _pair_paths(image_paths, directory, label_paths, label_root)
    return pair_label_files(label_paths, image_directory, split, label_root) if label_paths else []


def pair_label_files(
    label_paths: list[Path], image_directory: Path | None, split: str | None, label_root: Path | None = None
) -> list[SampleSource]:
    """Find the image of each label file, and add the unlabeled images of the corresponding image directory.

    Args:
        label_paths: At least one label file.
        image_directory: The user's image directory, if any.
        split: The split of `label_paths`, if it is known.
        label_root: The directory of the whole annotation set, if it is known.
    """
    label_root = label_root or _find_label_root(label_paths)
    parallel_directories = find_parallel_directories(label_root, LABEL_DIRECTORY_NAMES, IMAGE_DIRECTORY_NAMES)
    for directory in (*parallel_directories, label_root):
        if image_directory and not directory.is_relative_to(image_directory):
            continue
        sources = _pair_paths(_list_images(directory), directory, label_paths, label_root)
        labeled_directories = {sample.path.parent for sample, path in sources if sample.path and path}
        if labeled_directories:
            # Beside its labels, a directory with no label file may be anything, such as drawn predictions.
            is_complete = directory != label_root or is_strict_split_name(directory.name)
            return [
                source
                for source in sources
                if (path := source.sample.path) is None
                or path.parent in labeled_directories
                or (is_complete and not any(map(is_strict_split_name, path.parent.relative_to(directory).parts)))
            ]
    sources = [SampleSource(RawSample(get_relative_stem(path, label_root)), path) for path in label_paths]
    resolve_image_paths([source.sample for source in sources], label_root, image_directory, split)
    return _sort_sources(sources) + _list_possible_negatives(sources)


def _list_possible_negatives(sources: list[SampleSource]) -> list[SampleSource]:
    """Exclude as a loss the other images of a directory that was found by search, unless it is a larger collection."""
    labeled_paths = {sample.path for sample, _ in sources if sample.path}
    directories = sorted({path.parent for path in labeled_paths})
    file_paths = (path for directory in directories for path in list_files(directory))
    other_paths = [path for path in file_paths if has_image_suffix(path.name) and path not in labeled_paths]
    if len(other_paths) > len(labeled_paths):
        return []
    detail = "it has no label file, and its directory is not the labels' own (add an empty file if it holds no object)"
    exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, detail)
    return [SampleSource(RawSample(path.name, path=path, exclusion=exclusion), None) for path in other_paths]


def read_image_list(
    list_path: Path, roots: Sequence[Path], image_directory: Path | None, split: str | None, ledger: Ledger
) -> list[RawSample]:
    """Return a sample for each distinct line of an image list, with its `path` if the image is found.

    Args:
        list_path: A text file with one image path on each line.
        roots: The bases of relative lines, after the directory of `list_path`.
        image_directory: The user's image directory, if any.
        split: The split of the list, if it is known.
        ledger: Receives the lines.
    """
    lines = [line.strip().strip('"') for line in read_text_file(list_path).splitlines()]
    entries = [line for line in lines if line and not line.startswith("#")]
    samples = [RawSample(name) for name in sorted(set(entries), key=get_natural_sort_key)]
    ledger.add_found(InputType.ROW, len(lines))
    ledger.add_used(InputType.ROW, len(samples))
    ledger.add_excluded(InputType.ROW, ExclusionReason.BLANK_ROW, len(lines) - len(entries))
    ledger.add_excluded(InputType.ROW, ExclusionReason.DUPLICATE, len(entries) - len(samples))

    samples_by_parent: dict[PurePosixPath, list[RawSample]] = {}
    for sample in samples:
        samples_by_parent.setdefault(PurePosixPath(sample.name.replace("\\", "/")).parent, []).append(sample)
    relocated_samples = []
    for parent, parent_samples in samples_by_parent.items():
        candidates = [normalize_path(root / parent) for root in (list_path.parent, *roots)]
        directory = next((path for path in candidates if _has_image(path)), None)
        if image_directory or directory is None:
            relocated_samples += parent_samples
            continue
        # The declared directory exists, so an image that is absent from it is missing.
        image_paths = [path for path in list_files(directory) if has_image_suffix(path.name)]
        names = ["".join(split_path_components(sample.name)[-1:]) for sample in parent_samples]
        name_index = FileNameIndex(path.name for path in image_paths)
        for sample, index in zip(parent_samples, name_index.match_names(names), strict=True):
            sample.path = None if index is None else image_paths[index]
        if not parent.parts and not any(sample.path for sample in parent_samples):
            relocated_samples += parent_samples
    resolve_image_paths(relocated_samples, list_path.parent, image_directory, split)
    return samples


def pair_listed_images(samples: list[RawSample], root: Path, split: str | None) -> list[SampleSource]:
    """Find the label file of each of `samples`, which come from a list.

    Args:
        samples: The result of `read_image_list`.
        root: Searched for the label files of images that are missing, or of all if none is in its usual location.
        split: The split of the list, if it is known.
    """
    paths_by_image = _find_conventional_label_files(sample.path for sample in samples if sample.path)
    label_paths = [paths_by_image.get(sample.path) if sample.path else None for sample in samples]
    has_conventional_location = any(label_paths)
    indexes = [index for index, sample in enumerate(samples) if not has_conventional_location or sample.path is None]
    if indexes:
        listed_splits = {detect_path_split(PurePosixPath(*split_path_components(item.name)[:-1])) for item in samples}
        claimed_paths = set(label_paths)
        candidates = [
            path
            for path in find_label_files(list_files_recursively(root))
            if path not in claimed_paths
            and detect_path_split(path.parent.relative_to(root)) in {None, split, *listed_splits}
        ]
        name_index = FileNameIndex(_strip_standard_directories(get_relative_stem(path, root)) for path in candidates)
        matches = name_index.match_names([_strip_standard_directories(samples[index].name) for index in indexes])
        for index, match in zip(indexes, matches, strict=True):
            label_paths[index] = None if match is None else candidates[match]
    return list(map(SampleSource, samples, label_paths, strict=True))


def require_label_file(sources: list[SampleSource], path: Path) -> None:
    """Raise a `DataError` about `path`, which lists `sources`, unless one of them has a label file."""
    if not any(source.label_path for source in sources):
        fix = "Put the .txt files in a parallel `labels` directory, or beside the images."
        raise DataError(path, f"none of its {len(sources)} image(s) has a label file", fix)


def _has_image(directory: Path) -> bool:
    return "\0" not in str(directory) and any(has_image_suffix(path.name) for path in list_files(directory))


def _list_images(directory: Path) -> list[Path]:
    return [path for path in exclude_output_files(list_files_recursively(directory)) if has_image_suffix(path.name)]


def _find_label_root(label_paths: list[Path]) -> Path:
    """Return `labels/val` for files that are all in `labels/val/defect`, since `images/val/good` needs no labels."""
    root = find_common_directory(label_paths)
    known_paths = set(label_paths)
    while (
        not parse_split(root.name)
        and root.name.lower() not in LABEL_DIRECTORY_NAMES
        and find_parallel_directories(root.parent, LABEL_DIRECTORY_NAMES, IMAGE_DIRECTORY_NAMES)
        and known_paths.issuperset(find_label_files(list_files_recursively(root.parent)))
    ):
        root = root.parent
    return root


def _find_conventional_label_files(image_paths: Iterable[Path]) -> dict[Path, Path]:
    """Map each image to the text file with its stem in one of `list_label_directories`, if there is one."""
    paths_by_directory: dict[Path, dict[str, Path]] = {}
    label_paths = {}
    for image_path in image_paths:
        if image_path.parent not in paths_by_directory:
            paths_by_directory[image_path.parent] = {
                path.stem: path
                for directory in reversed(list_label_directories(image_path.parent))
                for path in list_files(directory)
                if path.suffix.lower() == ".txt"
            }
        paths_by_stem = paths_by_directory[image_path.parent]
        if label_path := paths_by_stem.get(image_path.stem) or paths_by_stem.get(image_path.name):
            label_paths[image_path] = label_path
    return label_paths


def _pair_paths(
    image_paths: list[Path], image_root: Path, label_paths: list[Path], label_root: Path
) -> list[SampleSource]:
    """Return a source for each image, and one without an image for each remaining label file."""
    paths_by_image = _find_conventional_label_files(image_paths)
    claimed_paths = set(paths_by_image.values())
    unlabeled_paths: dict[str, list[Path]] = {}
    for path in image_paths:
        if path not in paths_by_image:
            unlabeled_paths.setdefault(normalize_text(path.stem), []).append(path)
    sources = []
    ambiguous_paths: set[Path] = set()
    for label_path in label_paths:
        if label_path in claimed_paths:
            continue
        # The names may differ in case, or only one of the two trees may have subdirectories.
        label_directory = _get_directory_key(label_path, label_root)
        candidates = [
            path
            for path in unlabeled_paths.get(normalize_text(label_path.stem), ())
            if path not in paths_by_image
            and (not label_directory or _get_directory_key(path, image_root) in ("", label_directory))
        ]
        if len(candidates) == 1:
            paths_by_image[candidates[0]] = label_path
        else:
            sample = RawSample(get_relative_stem(label_path, label_root), is_name_ambiguous=bool(candidates))
            sources.append(SampleSource(sample, label_path))
            ambiguous_paths.update(candidates)
    for path in image_paths:
        sample = RawSample("/".join(path.parts[len(image_root.parts) :]), path=path)
        if path in ambiguous_paths and path not in paths_by_image:
            sample.exclusion = Exclusion(ExclusionReason.AMBIGUOUS_IMAGE, "its label file could be another image's")
        sources.append(SampleSource(sample, paths_by_image.get(path)))
    return _sort_sources(sources)


def _get_directory_key(path: Path, root: Path) -> str:
    return normalize_text(_strip_standard_directories(get_relative_stem(path, root)).rpartition("/")[0])


def _sort_sources(sources: list[SampleSource]) -> list[SampleSource]:
    def get_sort_key(source: SampleSource) -> list[tuple[str, int]]:
        name = source.sample.name
        return get_natural_sort_key(name.rpartition(".")[0] if has_image_suffix(name) else name)

    return sorted(sources, key=get_sort_key)


def _strip_standard_directories(name: str) -> str:
    """Remove components such as `images` and `labels`, in which an image and its label file differ."""
    *directory_names, file_name = split_path_components(name) or [""]
    standard_names = IMAGE_DIRECTORY_NAMES | LABEL_DIRECTORY_NAMES
    return "/".join([*(part for part in directory_names if part.lower() not in standard_names), file_name])
